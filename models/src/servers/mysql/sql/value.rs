//! SQL values, and MySQL's conversions between them.

use std::cmp::Ordering;
use std::fmt::{self, Write};

use rust_decimal::{Decimal, RoundingStrategy};
use smol_str::{SmolStr, ToSmolStr};

use super::collation::{Collation, Key};
use super::datetime::DateTime;

const UNIX_MILLIS: std::ops::Range<i64> = 1_000_000_000_000..10_000_000_000_000;

/// A value. `Eq` and `Ord` are exact and for containers; SQL's own comparisons are looser.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// SQL's NULL.
    #[default]
    Null,
    /// Any integer, or a boolean.
    Int(i64),
    /// An exact fraction.
    Decimal(Decimal),
    /// A string.
    Text(SmolStr),
    /// A date and a time of day.
    DateTime(DateTime),
}

impl Value {
    /// The value if it is a whole number, as the SUM of integers is.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Value::Int(int) => Some(*int),
            Value::Decimal(decimal) if decimal.is_integer() => (*decimal).try_into().ok(),
            _ => None,
        }
    }

    /// Whether it is NULL.
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Whether a WHERE clause would pass it.
    pub fn is_true(&self) -> bool {
        match self {
            Value::Int(int) => *int != 0,
            other => !other.number().is_zero(),
        }
    }

    /// The value without quotes, as CONCAT sees it. NULL has none.
    pub fn to_text(&self) -> Option<SmolStr> {
        match self {
            Value::Null => None,
            Value::Text(text) => Some(text.clone()),
            Value::DateTime(at) => Some(at.to_smolstr()),
            number => Some(number.to_smolstr()),
        }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        match self {
            Value::Text(text) => text.len(),
            _ => 0,
        }
    }

    /// The value in a sum. Text counts for the number that it starts with, and NULL for 0.
    pub(crate) fn number(&self) -> Decimal {
        match self {
            Value::Null => Decimal::ZERO,
            Value::Int(int) => (*int).into(),
            Value::Decimal(decimal) => *decimal,
            Value::Text(text) => leading_number(text).0.unwrap_or_default(),
            Value::DateTime(at) => at.digits().into(),
        }
    }

    /// The nearest binary floating-point number.
    pub(crate) fn double(&self) -> f64 {
        self.number()
            .to_smolstr()
            .parse()
            .expect("a decimal prints as a number")
    }

    /// The shortest decimal that stands for a floating-point number, as MySQL prints it.
    pub(crate) fn from_double(double: f64) -> Option<Value> {
        let decimal: Decimal = double.to_smolstr().parse().ok()?;
        Some(Value::Decimal(decimal.normalize()))
    }

    /// Appends bytes that are equal for values that GROUP BY and DISTINCT take for one.
    pub(crate) fn identify(&self, collation: Collation, key: &mut Key) {
        match self {
            Value::Null => key.push(0),
            Value::Int(_) | Value::Decimal(_) => {
                key.push(1);
                key.extend_from_slice(&self.number().normalize().serialize());
            }
            Value::Text(text) => {
                key.push(2);
                collation.weigh(text, key);
                key.push(0);
            }
            Value::DateTime(at) => {
                key.push(3);
                key.extend_from_slice(&at.as_micros().to_be_bytes());
            }
        }
    }

    /// The nearest integer.
    pub(crate) fn rounded(&self) -> i64 {
        if let Value::Int(int) = self {
            return *int;
        }
        let whole = round(self.number(), 0).mantissa();
        whole.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    pub(crate) fn datetime(&self) -> Option<DateTime> {
        match self {
            Value::DateTime(at) => Some(*at),
            other => other
                .moment()
                .or_else(|| DateTime::parse(&other.to_text()?)),
        }
    }

    /// A number of 13 digits is a time in Unix milliseconds. MySQL's own numeric dates have 6, 8,
    /// 12 or 14.
    fn moment(&self) -> Option<DateTime> {
        let millis = self
            .as_int()
            .filter(|millis| UNIX_MILLIS.contains(millis))?;
        DateTime::from_micros(millis * 1000)
    }

    /// Compares as SQL does: nothing is known of NULL, and unlike types meet as dates or numbers.
    pub(crate) fn compare(&self, other: &Value, collation: Collation) -> Option<Ordering> {
        Some(match (self, other) {
            (Value::Int(left), Value::Int(right)) => left.cmp(right),
            (Value::Null, _) | (_, Value::Null) => return None,
            (Value::Text(left), Value::Text(right)) => collation.compare(left, right),
            (Value::DateTime(_), Value::DateTime(_) | Value::Text(_))
            | (Value::Text(_), Value::DateTime(_)) => self.datetime()?.cmp(&other.datetime()?),
            (Value::DateTime(at), _) if let Some(moment) = other.moment() => at.cmp(&moment),
            (_, Value::DateTime(at)) if let Some(moment) = self.moment() => moment.cmp(at),
            _ => self.number().cmp(&other.number()),
        })
    }
}

/// Rounds or pads to exactly this many decimal places.
pub fn round(number: Decimal, scale: u32) -> Decimal {
    let mut rounded = number.round_dp_with_strategy(scale, RoundingStrategy::MidpointAwayFromZero);
    rounded.rescale(scale);
    if rounded.is_zero() {
        rounded.set_sign_positive(true);
    }
    rounded
}

/// The number that a text starts with, and whether anything follows it.
pub fn leading_number(text: &str) -> (Option<Decimal>, bool) {
    let text = text.trim_matches(' ');
    let numeric = |byte: &u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
    let longest = text.bytes().take(80).take_while(numeric).count();
    let found = (1..=longest).rev().find_map(|end| {
        let number = text[..end].parse::<Decimal>().ok()?;
        Some((Some(number), end < text.len()))
    });
    found.unwrap_or((None, true))
}

impl From<i64> for Value {
    fn from(int: i64) -> Value {
        Value::Int(int)
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Value {
        Value::Int(truth.into())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.into())
    }
}

impl From<SmolStr> for Value {
    fn from(text: SmolStr) -> Value {
        Value::Text(text)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}

/// Shows the value as an SQL literal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => f.write_str("NULL"),
            Value::Int(int) => int.fmt(f),
            Value::Decimal(decimal) => decimal.fmt(f),
            Value::DateTime(at) => write!(f, "'{at}'"),
            Value::Text(text) => {
                f.write_char('\'')?;
                for letter in text.chars() {
                    match letter {
                        '\'' => f.write_str("''"),
                        '\\' => f.write_str("\\\\"),
                        '\n' => f.write_str("\\n"),
                        '\r' => f.write_str("\\r"),
                        '\0' => f.write_str("\\0"),
                        _ => f.write_char(letter),
                    }?;
                }
                f.write_char('\'')
            }
        }
    }
}
