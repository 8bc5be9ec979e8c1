//! SQL values, and what each is worth as a value of another type.

use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::sync::Arc;

use smol_str::{SmolStr, ToSmolStr};

use super::collation::{Collation, Key};
use super::datetime::DateTime;
use super::decimal::Decimal;
use super::double::Double;
use super::json::Json;
use super::time::Time;
use crate::sql::ErrorCode;

const UNIX_MILLIS: std::ops::Range<i64> = 1_000_000_000_000..10_000_000_000_000;

/// A value. `Eq` and `Ord` are exact and for containers; SQL's own comparisons are looser.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// SQL's NULL.
    #[default]
    Null,
    /// An integer of up to 63 bits, or a boolean.
    Int(i64),
    /// An exact fraction, or a larger integer.
    Decimal(Decimal),
    /// A string.
    Text(SmolStr),
    /// A date, with or without a time of day.
    DateTime(DateTime),
    /// A binary floating-point number.
    Double(Double),
    /// A time of day, or a length of time.
    Time(Time),
    /// A JSON document. A client gets it as text.
    Json(Arc<Json>),
}

impl Value {
    /// The value if it is a whole number, as the SUM of integers is.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Value::Int(int) => Some(*int),
            Value::Decimal(_) | Value::Double(_) => self.exact().ok()?.whole()?.try_into().ok(),
            _ => None,
        }
    }

    /// Whether it is NULL.
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Whether it is a number of any type.
    pub fn is_number(&self) -> bool {
        matches!(self, Value::Int(_) | Value::Decimal(_) | Value::Double(_))
    }

    /// Whether a WHERE clause would pass it.
    pub fn is_true(&self) -> bool {
        match self {
            Value::Int(int) => *int != 0,
            Value::Decimal(decimal) => decimal.sign() != 0,
            other => other.double() != 0.0,
        }
    }

    /// The value without quotes, as CONCAT sees it. NULL has none.
    pub fn to_text(&self) -> Option<SmolStr> {
        match self {
            Value::Null => None,
            Value::Text(text) => Some(text.clone()),
            Value::DateTime(at) => Some(at.text().into()),
            Value::Time(time) => Some(time.to_smolstr()),
            Value::Json(json) => Some(json.to_smolstr()),
            number => Some(number.to_smolstr()),
        }
    }

    pub(crate) fn whole(number: i128) -> Value {
        number
            .try_into()
            .map_or_else(|_| Value::Decimal(Decimal::new(number, 0)), Value::Int)
    }

    pub(crate) fn from_double(double: f64) -> Option<Value> {
        Double::new(double).map(Value::Double)
    }

    /// The number, if it could be a BIGINT or a BIGINT UNSIGNED.
    pub(crate) fn integer(&self) -> Option<i128> {
        match self {
            Value::Int(int) => Some((*int).into()),
            Value::Decimal(decimal) if decimal.places() == 0 => decimal
                .whole()
                .filter(|whole| (1 << 63..1 << 64).contains(whole)),
            _ => None,
        }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        match self {
            Value::Text(text) => text.len(),
            Value::Json(json) => json.bytes(),
            _ => 0,
        }
    }

    /// As a client gets it: with only the digits that it shows, and a document as text.
    pub(crate) fn settle(&mut self) {
        match self {
            Value::Decimal(decimal) => *decimal = decimal.settled(),
            Value::Double(float) if float.is_float() => {
                *self = float
                    .to_string()
                    .parse()
                    .ok()
                    .and_then(Value::from_double)
                    .into()
            }
            Value::Json(_) => *self = self.to_text().into(),
            _ => {}
        }
    }

    /// The value in a sum. Text counts for the number that it starts with, and a date for its digits.
    pub(crate) fn number(&self) -> Value {
        match self {
            Value::Null => Value::Int(0),
            Value::Int(_) | Value::Decimal(_) | Value::Double(_) => self.clone(),
            Value::Text(_) | Value::Json(_) => Value::from_double(self.double()).into(),
            Value::DateTime(_) | Value::Time(_) => {
                let text = self.to_text().unwrap_or_default();
                let sign = if text.starts_with('-') { "-" } else { "" };
                let digits = sign.to_owned() + &text.replace(['-', ':', ' '], "");
                digits.parse().map_or_else(
                    |_| digits.parse().map_or(Value::Null, Value::Decimal),
                    Value::Int,
                )
            }
        }
    }

    /// The same as an exact fraction. For a floating-point number, that is the shortest which stands for it.
    pub(crate) fn exact(&self) -> Result<Decimal, ErrorCode> {
        match self {
            Value::Int(int) => Ok((*int).into()),
            Value::Decimal(decimal) => Ok(decimal.clone()),
            Value::Double(double) => format!("{:e}", double.get()).parse(),
            Value::Text(text) => leading_number(text)
                .0
                .unwrap_or("0")
                .parse()
                .or(Err(ErrorCode::TOO_MANY_DIGITS)),
            Value::Json(json) if let Json::Scalar(value) = &**json => value.exact(),
            other => other.number().exact(),
        }
    }

    /// The same as the nearest floating-point number.
    pub(crate) fn double(&self) -> f64 {
        match self {
            Value::Int(int) => *int as f64,
            Value::Decimal(decimal) => decimal.double(),
            Value::Double(double) => double.get(),
            Value::Text(text) => leading_number(text)
                .0
                .and_then(|number| number.parse::<f64>().ok())
                .map_or(0.0, |double| double.clamp(f64::MIN, f64::MAX)),
            Value::Json(json) => match &**json {
                Json::Scalar(value) => value.double(),
                other => (*other == Json::Bool(true)).into(),
            },
            other => other.number().double(),
        }
    }

    /// The nearest integer.
    pub(crate) fn rounded(&self) -> i64 {
        self.as_int()
            .unwrap_or_else(|| self.double().round() as i64)
    }

    /// Appends bytes that are equal for values that GROUP BY and DISTINCT take for one.
    pub(crate) fn identify(&self, collation: Collation, key: &mut Key) {
        let mut tagged = |tag: u8, bytes: [u8; 8]| key.extend([tag].into_iter().chain(bytes));
        match self {
            Value::Null => key.push(0),
            _ if let Some(int) = self.as_int() => tagged(1, int.to_be_bytes()),
            Value::Int(int) => tagged(1, int.to_be_bytes()),
            Value::Double(double) => tagged(2, double.key()),
            Value::DateTime(at) => tagged(3, at.as_micros().to_be_bytes()),
            Value::Time(time) => tagged(4, time.as_micros().to_be_bytes()),
            Value::Decimal(decimal) => key.extend([5].into_iter().chain(decimal.settled().key())),
            Value::Text(_) | Value::Json(_) => {
                key.push(6);
                collation.weigh(&self.to_text().unwrap_or_default(), key);
                key.push(0);
            }
        }
    }

    /// The date that it is or spells. See [`DateTime::read`].
    pub(crate) fn read_datetime(&self) -> Result<Option<DateTime>, ErrorCode> {
        match self {
            Value::DateTime(at) => Ok(Some(*at)),
            Value::Text(text) => DateTime::read(text),
            _ if let Some(moment) = self.moment() => Ok(Some(moment)),
            _ if self.as_int().is_some_and(|int| int <= 100) => Ok(None),
            // MySQL pads a shorter number with zeros, and so finds dates where none was meant.
            Value::Int(int) if matches!(int.ilog10() + 1, 6 | 8 | 12 | 14) => {
                DateTime::read(&int.to_string())
            }
            _ => Err(ErrorCode::ODD_DATE),
        }
    }

    pub(crate) fn datetime(&self) -> Option<DateTime> {
        self.read_datetime().ok().flatten()
    }

    /// The time that it is, has or spells.
    pub(crate) fn read_time(&self) -> Result<Option<Time>, ErrorCode> {
        match self {
            Value::Time(time) => Ok(Some(*time)),
            Value::DateTime(at) => Ok(Some(at.time())),
            _ if let Some(moment) = self.moment() => Ok(Some(moment.time())),
            Value::Text(_) | Value::Int(_) => Time::read(&self.to_text().unwrap_or_default()),
            _ => Err(ErrorCode::ODD_DATE),
        }
    }

    /// A number of 13 digits is a time in Unix milliseconds. MySQL's own numeric dates have 6, 8,
    /// 12 or 14.
    pub(crate) fn moment(&self) -> Option<DateTime> {
        let millis = self
            .as_int()
            .filter(|millis| UNIX_MILLIS.contains(millis))?;
        DateTime::from_micros(millis * 1000)
    }

    /// The order of ORDER BY, in which NULL comes first.
    pub(crate) fn sort_order(&self, other: &Value, collation: Collation) -> Ordering {
        match (self, other) {
            (Value::Int(left), Value::Int(right)) => left.cmp(right),
            (Value::Text(left), Value::Text(right)) => collation.compare(left, right),
            (Value::Json(left), Value::Json(right)) => left.compare(right),
            _ if self.is_number() && other.is_number() => self
                .double()
                .partial_cmp(&other.double())
                .unwrap_or(Ordering::Equal)
                .then_with(|| self.exact().cmp(&other.exact())),
            // Other mixtures go by type, since converting them would not give a total order.
            _ => other
                .is_null()
                .cmp(&self.is_null())
                .then(other.is_number().cmp(&self.is_number()))
                .then_with(|| self.cmp(other)),
        }
    }
}

/// The number that a text starts with, and whether anything follows it.
pub fn leading_number(text: &str) -> (Option<&str>, bool) {
    let text = text
        .trim_start_matches([' ', '\t'])
        .trim_end_matches([' ', '\t', '\n', '\r']);
    let bytes = text.as_bytes();
    let past_any = |at: usize, marks: &[u8]| {
        at + usize::from(bytes.get(at).is_some_and(|byte| marks.contains(byte)))
    };
    let past_digits = |at: usize| {
        at + bytes[at..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count()
    };
    let mut end = past_digits(past_any(past_digits(past_any(0, b"+-")), b"."));
    if !bytes[..end].iter().any(u8::is_ascii_digit) {
        return (None, !text.is_empty());
    }
    let exponent = past_any(past_any(end, b"eE"), b"+-");
    if past_any(end, b"eE") > end && past_digits(exponent) > exponent {
        end = past_digits(exponent);
    }
    (Some(&text[..end]), end < text.len())
}

impl From<Json> for Value {
    fn from(json: Json) -> Value {
        Value::Json(Arc::new(json))
    }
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
            Value::Double(double) => double.fmt(f),
            Value::Time(time) => write!(f, "'{time}'"),
            Value::Json(_) => Value::from(self.to_text()).fmt(f),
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
