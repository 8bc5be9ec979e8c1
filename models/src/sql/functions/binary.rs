//! Byte strings, and the functions on them. They are kept as text: a byte that is no part of a UTF-8
//! character stands as one of Unicode's private use area.

use smol_str::SmolStr;

use super::{Entry, entry, string, text_of};
use crate::sql::eval::Outcome;
use crate::sql::{ErrorCode, Value};

const PRIVATE: u32 = 0xf700;

pub(super) const ALL: &[Entry] = &[
    entry("LENGTH OCTET_LENGTH", "t i", |args, _| {
        Ok(Value::Int(bytes(&text_of(&args[0])).len() as i64))
    }),
    entry("BIT_LENGTH", "t i", |args, _| {
        Ok(Value::Int(8 * bytes(&text_of(&args[0])).len() as i64))
    }),
    entry("HEX", "a w", |args, cx| match &args[0] {
        Value::Double(_) => Err(ErrorCode::ODD_MIXTURE),
        number if number.is_number() => string(format!("{:X}", cx.integer(number)? as u64)),
        other => string(hex(&bytes(&text_of(other))).to_uppercase()),
    }),
    entry("UNHEX", "t x", |args, cx| {
        let bytes = from_hex(&text_of(&args[0]));
        bytes.map_or_else(
            || cx.warn(ErrorCode::WRONG_FUNCTION_VALUE, Value::Null),
            string,
        )
    }),
    // `x'41'`, which is a number where one is needed.
    entry("hex-literal", "a x", |args, _| Ok(args[0].clone())),
    entry("UUID_TO_BIN", "t[n] x", |args, _| {
        let mut digits = text_of(&args[0]).replace(['-', '{', '}'], "");
        if digits.len() != 32 || !digits.is_ascii() {
            return Err(ErrorCode::WRONG_FUNCTION_VALUE);
        }
        if args.get(1).is_some_and(Value::is_true) {
            digits = [&digits[12..16], &digits[8..12], &digits[..8], &digits[16..]].concat();
        }
        from_hex(&digits)
            .map(Value::Text)
            .ok_or(ErrorCode::WRONG_FUNCTION_VALUE)
    }),
    entry("BIN_TO_UUID", "t[n] w", |args, _| {
        let mut digits = hex(&bytes(&text_of(&args[0])));
        if digits.len() != 32 {
            return Err(ErrorCode::WRONG_FUNCTION_VALUE);
        }
        if args.get(1).is_some_and(Value::is_true) {
            digits = [&digits[8..16], &digits[4..8], &digits[..4], &digits[16..]].concat();
        }
        uuid(&digits)
    }),
    // As in MySQL, it is the first group that counts up.
    entry("uuid", "i w", |args, _| {
        uuid(&format!(
            "{:08x}c7d311ef80000242ac110002",
            args[0].rounded()
        ))
    }),
];

fn uuid(digits: &str) -> Outcome {
    string(
        [
            &digits[..8],
            &digits[8..12],
            &digits[12..16],
            &digits[16..20],
            &digits[20..],
        ]
        .join("-"),
    )
}

fn high_byte(letter: char) -> Option<u8> {
    let byte = u8::try_from(u32::from(letter).checked_sub(PRIVATE)?).ok()?;
    (!byte.is_ascii()).then_some(byte)
}

/// The bytes that a text stands for.
pub fn bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for letter in text.chars() {
        match high_byte(letter) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// The text that stands for bytes. What is UTF-8 stays as it is.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(
            chunk
                .invalid()
                .iter()
                .filter_map(|byte| char::from_u32(PRIVATE + u32::from(*byte))),
        );
    }
    text
}

/// Where a text must end so as to stand for no more than `limit` bytes.
pub fn boundary(text: &str, limit: usize) -> usize {
    let mut size = 0;
    let past = text.char_indices().find(|(_, letter)| {
        size += high_byte(*letter).map_or(letter.len_utf8(), |_| 1);
        size > limit
    });
    past.map_or(text.len(), |(end, _)| end)
}

/// The same bytes, with a character for each.
pub fn byte_by_byte(text: &str) -> SmolStr {
    let letter =
        |byte: u8| char::from_u32(if byte.is_ascii() { 0 } else { PRIVATE } + u32::from(byte));
    bytes(text).into_iter().filter_map(letter).collect()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn from_hex(digits: &str) -> Option<SmolStr> {
    let nibbles: Vec<_> = digits
        .chars()
        .map(|digit| digit.to_digit(16))
        .collect::<Option<_>>()?;
    let pairs = nibbles.rchunks(2).rev();
    let bytes: Vec<_> = pairs
        .map(|pair| {
            pair.iter()
                .fold(0, |byte, nibble| byte * 16 + *nibble as u8)
        })
        .collect();
    Some(text(&bytes).into())
}
