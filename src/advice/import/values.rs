//! Compares the values of a log with those of the model. Drivers spell one value in several ways.

use locklab_models::servers::mysql::{DateTime, Value};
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
        // A column may keep whole seconds.
        return left.as_micros().abs_diff(right.as_micros()) < 1_000_000;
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
