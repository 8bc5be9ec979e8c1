//! The weights of characters, by rule and not by table. `tests/live/mysql_letters.rs` holds each
//! known one against the server.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::{decompose_canonical, decompose_compatible};

use super::collation::Key;

/// The least weight. Those below it end a text or a level.
const PLAIN: u8 = 2;

/// The weights of ASCII: the Unicode collation algorithm puts punctuation before digits.
const WEIGHTS: [u8; 128] = {
    let order =
        b"\t\n\x0b\x0c\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";
    let mut weights = [0; 128];
    let mut rank = 0;
    while rank < order.len() {
        weights[order[rank] as usize] = rank as u8 + PLAIN;
        weights[order[rank].to_ascii_uppercase() as usize] = rank as u8 + PLAIN;
        rank += 1;
    }
    weights
};

/// Hangul and Han, which equal only themselves in every collation.
pub fn is_syllable(letter: char) -> bool {
    matches!(letter, '가'..='힣' | '\u{4e00}'..='\u{9fd5}')
}

pub fn is_known(letter: char) -> bool {
    let is_in_a_known_script = matches!(letter,
        // Latin, with Vietnamese and the combining accents.
        '\u{a0}'..='ž' | 'Ơ' | 'ơ' | 'Ư' | 'ư' | 'Ș'..='ț' | '\u{300}'..='\u{30c}' | '\u{323}'..='\u{328}' | 'Ạ'..='ỹ'
        // Greek, Cyrillic, Hebrew, Arabic, Devanagari and Thai.
        | 'Ά'..='ώ' | 'Ѐ'..='џ' | 'א'..='ת' | 'ء'..='غ' | 'ف'..='ي' | '\u{901}'..='\u{94d}' | 'ก'..='\u{e3a}' | 'เ'..='\u{e4b}'
        // Kana, the letters of Hangul, and wide forms.
        | '\u{3000}'..='。' | 'ぁ'..='ゔ' | 'ァ'..='ヴ' | 'ー' | 'ㄱ'..='ㅣ' | '！'..='～'
        // Punctuation, currencies and emoji.
        | '\u{200d}' | '–'..='—' | '‘'..='…' | '₩' | '€' | '☀'..='❧' | '\u{fe0f}' | '\u{1f300}'..='\u{1faff}');
    is_in_a_known_script && !"\u{ad}¨¯´¸·Ŀŀ·".contains(letter)
}

/// Whether it is Hangul, Han, or ASCII with or without accents.
pub fn is_placed(letter: char) -> bool {
    let mut is_latin = true;
    decompose_canonical(letter, |part| {
        is_latin &= part.is_ascii() || is_accent(part)
    });
    is_latin || is_syllable(letter)
}

fn is_accent(letter: char) -> bool {
    matches!(letter, '\u{300}'..='\u{362}' | '\u{901}'..='\u{903}' | '\u{93c}' | '\u{e47}'..='\u{e4c}' | '\u{3099}' | '\u{309a}')
}

fn is_invisible(letter: char) -> bool {
    matches!(letter, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{fe00}'..='\u{fe0f}')
        || letter.is_ascii() && WEIGHTS[letter as usize] == 0
}

/// Shows each letter in lower case, and its accents after it.
fn decompose(text: &str, is_old: bool, mut show: impl FnMut(char)) {
    for letter in text
        .nfc()
        .flat_map(char::to_lowercase)
        .filter(|letter| !is_invisible(*letter))
    {
        // These are letters of their own, and not others with an accent.
        if matches!(letter, 'й' | 'آ'..='ئ')
            || is_old && matches!(letter, 'ѓ' | 'ї' | 'ќ' | 'ў' | '가'..='힣')
        {
            show(letter);
        } else {
            decompose_compatible(letter, |part| part.to_lowercase().for_each(&mut show));
        }
    }
}

/// The letters that one counts as, if they are not itself.
fn spelling(letter: char, is_old: bool) -> Option<&'static str> {
    Some(match letter {
        'ß' => "ss",
        'œ' => "oe",
        _ if is_old => return None,
        'æ' => "ae",
        'ø' => "o",
        'đ' | 'ð' => "d",
        'ħ' => "h",
        'ł' => "l",
        _ => return None,
    })
}

/// Final forms count as the others, katakana as hiragana, and small kana as large.
fn main_form(letter: char) -> char {
    let moved = |by| char::from_u32(u32::from(letter).wrapping_add_signed(by)).unwrap_or(letter);
    match letter {
        'ァ'..='ヴ' => main_form(moved(-0x60)),
        _ if "ςךםןףץぁぃぅぇぉっゃゅょゎ".contains(letter) => moved(1),
        _ => letter,
    }
}

fn push(letter: char, key: &mut Key) {
    key.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
}

/// Scripts other than Latin come after it in the order of their code points, and symbols before digits.
pub fn weigh_letters(text: &str, is_old: bool, key: &mut Key) {
    if text.is_ascii() {
        return key.extend(
            text.bytes()
                .map(|byte| WEIGHTS[usize::from(byte)])
                .filter(|weight| *weight != 0),
        );
    }
    decompose(text, is_old, |letter| match letter {
        _ if letter.is_ascii() => key.push(WEIGHTS[letter as usize]),
        _ if is_accent(letter) => {}
        _ if let Some(letters) = spelling(letter, is_old) => weigh_letters(letters, is_old, key),
        _ if is_old && letter.len_utf16() > 1 => push(char::REPLACEMENT_CHARACTER, key),
        _ => {
            key.extend((!letter.is_alphabetic()).then_some(WEIGHTS[usize::from(b'$')]));
            push(main_form(letter), key);
        }
    });
}

pub fn weigh_accents(text: &str, key: &mut Key) {
    decompose(text, false, |letter| {
        key.extend((!is_accent(letter)).then_some(PLAIN));
        if is_accent(letter) || spelling(letter, false).is_some() {
            push(letter, key);
        }
    });
}

/// Lower case comes first.
pub fn weigh_case(text: &str, key: &mut Key) {
    for letter in text.nfd().filter(|letter| !is_invisible(*letter)) {
        key.push(PLAIN + u8::from(letter.is_uppercase()));
        push(letter, key);
    }
}

/// `general_ci` has one weight for each character, and the same for all beyond the first plane.
pub fn weigh_capitals(text: &str, key: &mut Key) {
    for letter in text.chars() {
        let mut base = None;
        match letter {
            'ß' => base = Some('s'),
            'й' | 'Й' => {}
            '\u{80}'..'\u{500}' | '\u{1e00}'..'\u{2000}' => {
                decompose_canonical(letter, |part| base = base.or(Some(part)))
            }
            _ if letter.len_utf16() > 1 => base = Some(char::REPLACEMENT_CHARACTER),
            _ => {}
        }
        let base = base.unwrap_or(letter);
        let capital = Some(base.to_uppercase())
            .filter(|capitals| capitals.len() == 1)
            .and_then(|mut capitals| capitals.next());
        key.extend(
            capital
                .unwrap_or(base)
                .encode_utf8(&mut [0; 4])
                .bytes()
                .map(|byte| byte + 1),
        );
    }
}
