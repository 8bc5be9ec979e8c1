//! How text compares.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::functions::binary;
use super::letters;
use super::value::Value;
use crate::sql::{ErrorCode, SqlError};

/// Bytes that sort as the values they stand for.
pub type Key = SmallVec<[u8; 32]>;

/// Parts the levels of a key, and sorts before every weight.
const NEXT_LEVEL: u8 = 1;

/// The default is `utf8mb4_0900_ai_ci`, which ignores case and accents but not trailing spaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Collation {
    charset: Charset,
    rules: Rules,
    /// It is for one language or one narrow character set, whose letters may go their own way.
    is_tailored: bool,
    ignores_trailing_spaces: bool,
}

/// Where two meet, the earlier prevails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Charset {
    Binary,
    #[default]
    Utf8mb4,
    Utf8mb3,
    /// `euckr`, `sjis` and the like.
    Other,
    Latin1,
    Ascii,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Rules {
    /// The Unicode collation algorithm, by letters alone.
    #[default]
    Letters,
    /// The same, and then by accents.
    Accents,
    /// The same, and then by case.
    Case,
    /// Its version of `unicode_ci`.
    OldLetters,
    /// Each character by its capital, as in `general_ci`.
    Capitals,
    Exact,
    /// Whatever the table or the database has.
    Inherited,
}

impl Collation {
    pub const BINARY: Collation = Collation::new(Charset::Binary, Rules::Exact, false);
    /// `utf8mb4_bin`.
    pub const OF_JSON: Collation = Collation::new(Charset::Utf8mb4, Rules::Exact, true);
    /// By code point, trailing spaces included.
    pub const EXACT: Collation = Collation::new(Charset::Utf8mb4, Rules::Exact, false);
    /// Of a column or a table that names none. The set-up replaces it.
    pub const INHERITED: Collation = Collation::new(Charset::Utf8mb4, Rules::Inherited, false);

    const fn new(charset: Charset, rules: Rules, ignores_trailing_spaces: bool) -> Collation {
        let is_tailored = matches!(charset, Charset::Other | Charset::Latin1);
        Collation {
            charset,
            rules,
            is_tailored,
            ignores_trailing_spaces,
        }
    }

    pub fn named(name: &str) -> Result<Collation, SqlError> {
        let name = name.to_lowercase();
        let (charset, kind) = name.split_once('_').unwrap_or((&name, ""));
        let (language, rules) = [
            ("bin", Rules::Exact),
            ("0900_ai_ci", Rules::Letters),
            ("0900_as_ci", Rules::Accents),
            ("0900_as_cs", Rules::Case),
            ("unicode_520_ci", Rules::Letters),
            ("unicode_ci", Rules::OldLetters),
            ("general_ci", Rules::Capitals),
            (
                "ci",
                if charset.starts_with("utf8") {
                    Rules::OldLetters
                } else {
                    Rules::Capitals
                },
            ),
        ]
        .into_iter()
        .find_map(|(ending, rules)| Some((kind.strip_suffix(ending)?, rules)))
        .or((name == "binary").then_some(("", Rules::Exact)))
        .ok_or_else(|| SqlError::unsupported(format!("the collation {name}")))?;
        let pads = !kind.contains("0900") && name != "binary";
        let mut collation = Collation::new(Collation::of_charset(charset).charset, rules, pads);
        collation.is_tailored |= rules != Rules::Exact && !language.is_empty();
        Ok(collation)
    }

    /// The default collation of a character set.
    pub fn of_charset(name: &str) -> Collation {
        let charset = match name.to_lowercase().as_str() {
            "utf8mb4" => return Collation::default(),
            "binary" => return Collation::BINARY,
            "utf8" | "utf8mb3" => Charset::Utf8mb3,
            "latin1" => Charset::Latin1,
            "ascii" => Charset::Ascii,
            _ => Charset::Other,
        };
        Collation::new(charset, Rules::Capitals, true)
    }

    /// Whether it tells all texts apart that differ in more than trailing spaces.
    pub fn is_exact(self) -> bool {
        self.rules == Rules::Exact
    }

    pub fn is_binary(self) -> bool {
        self.charset == Charset::Binary
    }

    /// Whether its texts are stored in the bytes that the model keeps them in.
    pub fn is_utf8(self) -> bool {
        self.charset <= Charset::Utf8mb3
    }

    /// As LIKE uses it, where a trailing space always counts.
    pub fn unpadded(self) -> Collation {
        Collation {
            ignores_trailing_spaces: false,
            ..self
        }
    }

    /// The one that prevails where two have an equal claim. With none, MySQL refuses to compare.
    pub fn meet(self, other: Collation) -> Option<Collation> {
        match (
            self.charset.cmp(&other.charset),
            self.is_exact(),
            other.is_exact(),
        ) {
            _ if self == other => Some(self),
            (Ordering::Less, ..) | (Ordering::Equal, true, false) => Some(self),
            (Ordering::Greater, ..) | (Ordering::Equal, false, true) => Some(other),
            (Ordering::Equal, ..) => None,
        }
    }

    /// Whether its character set has a character.
    pub fn holds(self, letter: char) -> bool {
        match self.charset {
            Charset::Binary | Charset::Utf8mb4 => true,
            Charset::Utf8mb3 | Charset::Other => letter.len_utf16() == 1,
            Charset::Latin1 => letter <= 'ÿ' || "€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ".contains(letter),
            Charset::Ascii => letter.is_ascii(),
        }
    }

    /// Whether the model knows which other characters this one equals.
    fn knows(self, letter: char) -> bool {
        letter.is_ascii()
            || self.is_exact()
            || letters::is_syllable(letter)
            || !self.is_tailored && letters::is_known(letter)
    }

    pub fn knows_all(self, text: &str) -> bool {
        text.is_ascii() || text.chars().all(|letter| self.knows(letter))
    }

    /// Whether the model puts a value where MySQL does among others of which that is true.
    pub fn surely_places(self, value: &Value) -> bool {
        let Value::Text(text) = value else {
            return true;
        };
        // Accents count in their own order, which the model does not have.
        let is_placed = |letter: char| match self.rules {
            Rules::Accents | Rules::Case => letter.is_ascii() || letters::is_syllable(letter),
            _ => self.knows(letter) && letters::is_placed(letter),
        };
        text.is_ascii() || self.is_exact() || text.chars().all(is_placed)
    }

    /// Appends the weights of a text. None of them is 0, which is left to end the text.
    pub fn weigh(self, mut text: &str, key: &mut Key) {
        if self.ignores_trailing_spaces {
            text = text.trim_end_matches(' ');
        }
        self.weigh_start(text, key);
        if let Rules::Accents | Rules::Case = self.rules {
            key.push(NEXT_LEVEL);
            letters::weigh_accents(text, key);
        }
        if self.rules == Rules::Case {
            key.push(NEXT_LEVEL);
            letters::weigh_case(text, key);
        }
    }

    /// Appends what begins the weights of every text that begins with this one.
    pub fn weigh_start(self, text: &str, key: &mut Key) {
        match self.rules {
            Rules::Exact if self.is_binary() && !text.is_ascii() => {
                for byte in binary::bytes(text) {
                    key.push(byte.min(0xfd) + 1);
                    key.extend(byte.checked_sub(0xfc).filter(|past| *past > 0));
                }
            }
            Rules::Exact => key.extend(text.bytes().map(|byte| byte + 1)),
            Rules::Capitals => letters::weigh_capitals(text, key),
            rules => letters::weigh_letters(text, rules == Rules::OldLetters, key),
        }
    }

    pub fn compare(self, left: &str, right: &str) -> Ordering {
        if left == right {
            return Ordering::Equal;
        }
        let (mut left_key, mut right_key) = (Key::new(), Key::new());
        self.weigh(left, &mut left_key);
        self.weigh(right, &mut right_key);
        left_key.cmp(&right_key)
    }

    /// The same, unless the texts differ only in characters that the model does not know.
    pub fn compare_surely(self, left: &str, right: &str) -> Result<Ordering, ErrorCode> {
        let known =
            |text: &str| String::from_iter(text.chars().filter(|letter| self.knows(*letter)));
        // MySQL pads the shorter with spaces, which these sort before.
        let has_controls = |text: &str| text.bytes().any(|byte| byte < b' ');
        if self.ignores_trailing_spaces
            && [(left, right), (right, left)].iter().any(|(long, short)| {
                let rest = long.strip_prefix(short.trim_end_matches(' '));
                rest.is_some_and(|rest| rest.get(..1).is_some_and(has_controls))
            })
        {
            return Err(ErrorCode::UNKNOWN_LETTER);
        }
        if left != right
            && !(self.knows_all(left) && self.knows_all(right))
            && self.compare(&known(left), &known(right)).is_eq()
        {
            return Err(ErrorCode::UNKNOWN_LETTER);
        }
        Ok(self.compare(left, right))
    }
}
