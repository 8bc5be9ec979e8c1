//! Compares the values of a log with those of the model. Drivers spell one value in several ways.

use locklab_models::servers::mysql::{DateTime, Value, bytes_of_text, text_of_bytes};
use rust_decimal::Decimal;

/// The number that a value is, also in quotes.
pub(super) fn number(value: &Value) -> Option<Decimal> {
    match value {
        Value::Int(int) => Some((*int).into()),
        Value::Decimal(_) | Value::Double(_) => value.to_string().parse().ok(),
        Value::Text(text) => text.parse().ok(),
        _ => None,
    }
}

pub(super) fn of_decimal(number: Decimal) -> Value {
    number
        .to_string()
        .parse()
        .map_or(Value::Null, Value::Decimal)
}

pub(super) fn of_number(number: Decimal) -> Value {
    let whole = of_decimal(number).as_int();
    whole.map_or(of_decimal(number.normalize()), Value::Int)
}

pub(super) fn moment(value: &Value) -> Option<DateTime> {
    match value {
        Value::DateTime(at) => Some(*at),
        Value::Text(text) if text.get(4..5) == Some("-") => DateTime::parse(text),
        _ => None,
    }
}

pub(super) fn same(left: &Value, right: &Value) -> bool {
    if let (Some(left), Some(right)) = (number(left), number(right)) {
        return left == right;
    }
    if let (Some(left), Some(right)) = (moment(left), moment(right)) {
        // A column may keep whole seconds, or milliseconds.
        let [left, right] = [left, right].map(DateTime::as_micros);
        let is_within =
            |step: i64| (left % step == 0 || right % step == 0) && (left - right).abs() < step;
        return left == right || is_within(1000) || is_within(1_000_000);
    }
    left == right
}

/// The values in their order, each once.
pub(super) fn distinct<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
    let mut found: Vec<&Value> = Vec::new();
    for value in values {
        if !found.iter().any(|known| same(known, value)) {
            found.push(value);
        }
    }
    found
}

/// The text that stands for these bytes in the model.
pub(super) fn from_hex(digits: &str) -> Option<String> {
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    let bytes: Option<Vec<_>> = (0..digits.len()).step_by(2).map(byte).collect();
    Some(text_of_bytes(&bytes?))
}

pub(super) fn hex(text: &str) -> String {
    String::from_iter(bytes_of_text(text).iter().map(|byte| format!("{byte:02x}")))
}

/// A UUID with its dashes, from that, from its 32 digits or from its 16 bytes.
pub(super) fn uuid(value: &Value) -> Option<Value> {
    let Value::Text(text) = value else {
        return None;
    };
    let digits = match bytes_of_text(text).len() {
        16 => hex(text),
        _ => text.replace('-', "").to_lowercase(),
    };
    let is_valid = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32];
    is_valid.then(|| groups.map(|group| &digits[group]).join("-").as_str().into())
}

pub(super) fn is_uuid(value: &Value) -> bool {
    uuid(value).as_ref() == Some(value)
}

/// As a column of 16 bytes has it, if it is a UUID.
pub(super) fn packed(value: &Value) -> Value {
    let digits = uuid(value).and_then(|uuid| from_hex(&uuid.to_text()?.replace('-', "")));
    digits.map_or(value.clone(), |bytes| bytes.as_str().into())
}

/// As SQL writes it. Bytes that are no text are in hexadecimal digits.
pub(super) fn literal(value: &Value) -> String {
    match value {
        Value::Text(text) if bytes_of_text(text) != text.as_bytes() => format!("x'{}'", hex(text)),
        _ => value.to_string(),
    }
}

/// Whether it could name a state, as `PAID` does.
pub(super) fn is_a_word(value: &Value) -> bool {
    let is_a_letter = |letter: char| letter.is_alphabetic() || letter == '_';
    (value.to_text())
        .is_some_and(|text| (1..=20).contains(&text.len()) && text.chars().all(is_a_letter))
}

/// Whether it is unlikely to equal another by chance.
pub(super) fn is_rare(value: &Value) -> bool {
    number(value).map_or(
        value.to_text().is_some_and(|text| text.len() > 2),
        |number| number.abs() > Decimal::TEN,
    )
}
