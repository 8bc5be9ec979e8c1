//! Column types, and how their values sort in an index.

use smol_str::SmolStr;

use super::collation::{Collation, Key};
use super::datetime::{DateTime, places_of};
use super::decimal::Decimal;
use super::double::Double;
use super::json::Json;
use super::time::Time;
use super::value::Value;

/// Starts the key of NULL, which sorts first.
pub const NULL_TAG: u8 = 0;
/// Starts the key of every other value.
pub const VALUE_TAG: u8 = 1;
/// Sorts after both tags, so that a key followed by it is past every key that it is a prefix of.
pub const PAST: u8 = 0xff;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Int {
        min: i128,
        max: i128,
        style: Style,
    },
    Bit {
        max: i128,
    },
    Decimal {
        digits: u32,
        scale: u32,
        unsigned: bool,
        /// It stands in for `FLOAT(m,d)` or `DOUBLE(m,d)`.
        is_binary: bool,
    },
    /// DOUBLE or FLOAT.
    Real {
        is_float: bool,
        unsigned: bool,
    },
    Text {
        limit: Limit,
        collation: Collation,
    },
    /// ENUM or SET. A value is kept as its text.
    Enum(Members),
    /// Kept to a multiple of this many microseconds.
    DateTime {
        resolution: i64,
        is_timestamp: bool,
    },
    Time {
        resolution: i64,
    },
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Style {
    Plain,
    /// As text, it is padded with zeros to this width.
    Zerofill(u8),
    Year,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    /// CHAR, which drops trailing spaces, or BINARY, which is filled up with zeros.
    Padded(u64),
    Chars(u64),
    Bytes(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Members {
    pub names: Vec<SmolStr>,
    pub collation: Collation,
    /// A value has any number of them.
    pub is_set: bool,
}

impl Members {
    /// The number that a text stands for: a member's place from 1, or for a SET a bit for each.
    pub fn number(&self, text: &str) -> Option<i64> {
        let place = |name: &str| {
            self.names
                .iter()
                .position(|member| self.collation.compare(member, name).is_eq())
        };
        match (self.is_set, text) {
            (false, _) => place(text)
                .map(|place| place as i64 + 1)
                .or(text.is_empty().then_some(0)),
            (true, "") => Some(0),
            (true, _) => text.split(',').try_fold(0, |bits, name| {
                Some(bits | 1_i64.checked_shl(place(name)? as u32)?)
            }),
        }
    }

    /// The other way round.
    pub fn text(&self, number: i64) -> Option<SmolStr> {
        if !self.is_set {
            return self
                .names
                .get(usize::try_from(number).ok()?.checked_sub(1)?)
                .cloned();
        }
        let chosen = (0..63)
            .zip(&self.names)
            .filter(|(bit, _)| number >> bit & 1 == 1);
        let names: Vec<_> = chosen.map(|(_, name)| name.as_str()).collect();
        (names.len() == number.count_ones() as usize).then(|| names.join(",").into())
    }
}

impl Type {
    pub const BIGINT_UNSIGNED: Type = Type::Int {
        min: 0,
        max: u64::MAX as i128,
        style: Style::Plain,
    };

    pub fn collation(&self) -> Collation {
        match self {
            Type::Text { collation, .. } | Type::Enum(Members { collation, .. }) => *collation,
            Type::Json => Collation::OF_JSON,
            _ => Collation::default(),
        }
    }

    /// That of a type which holds text and not bytes.
    pub fn collation_mut(&mut self) -> Option<&mut Collation> {
        match self {
            Type::Text { collation, .. } | Type::Enum(Members { collation, .. })
                if !collation.is_binary() =>
            {
                Some(collation)
            }
            _ => None,
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(
            self,
            Type::Int { .. } | Type::Bit { .. } | Type::Decimal { .. } | Type::Real { .. }
        )
    }

    /// What INSERT IGNORE stores for a missing value.
    pub fn zero(&self) -> Value {
        match self {
            Type::Int { .. } | Type::Bit { .. } => Value::Int(0),
            Type::Decimal { scale, .. } => Value::Decimal(Decimal::new(0, *scale)),
            Type::Real { is_float: true, .. } => Double::float(0.0).map(Value::Double).into(),
            Type::Real { .. } => Value::from_double(0.0).into(),
            Type::Text { .. } => self.fit("".into()).unwrap_or_default(),
            Type::Enum(members) => members.text(i64::from(!members.is_set)).into(),
            Type::DateTime { resolution, .. } => {
                Value::DateTime(DateTime::ZERO.showing(places_of(*resolution)))
            }
            Type::Time { resolution } => Value::Time(Time::clamped(0, 0).round(*resolution)),
            Type::Json => Json::NULL.into(),
        }
    }

    /// Appends the key of a stored value, or of one that is searched for. Returns false if an
    /// index cannot find the values equal to it, as when a number is compared with text.
    pub fn encode(&self, value: &Value, key: &mut Key) -> bool {
        key.push(if value.is_null() { NULL_TAG } else { VALUE_TAG });
        value.is_null() || self.encode_value(value, key).is_some()
    }

    fn encode_value(&self, value: &Value, key: &mut Key) -> Option<()> {
        let int = |int: i64| (int.cast_unsigned() ^ (1 << 63)).to_be_bytes();
        match (self, value) {
            (Type::Int { .. } | Type::Bit { .. }, Value::Int(value)) if *value < i64::MAX => {
                key.extend_from_slice(&int(*value))
            }
            (Type::Text { collation, .. }, Value::Text(text)) => {
                collation.weigh(text, key);
                key.push(0);
            }
            (Type::Enum(members), Value::Text(text)) => {
                {
                    // The members of a SET are stored in their order, and equal no text that has another.
                    let is_stored_so = |number: &i64| {
                        !members.is_set
                            || members
                                .text(*number)
                                .is_some_and(|own| members.collation.compare(&own, text).is_eq())
                    };
                    key.extend_from_slice(&int(members
                        .number(text)
                        .filter(is_stored_so)
                        .unwrap_or(-1)))
                }
            }
            (Type::Text { .. } | Type::Enum(_) | Type::Json, _) | (_, Value::Json(_)) => {
                return None;
            }
            (Type::Int { .. } | Type::Bit { .. }, _) => {
                let whole = value
                    .exact()
                    .ok()?
                    .whole()
                    .filter(|whole| *whole >= i128::from(i64::MIN))?;
                key.extend_from_slice(&int(whole.min(i64::MAX.into()) as i64));
                // The key of the greatest BIGINT goes on, to tell the greater ones apart.
                if whole >= i128::from(i64::MAX) {
                    key.extend_from_slice(&whole.to_be_bytes());
                }
            }
            (Type::Decimal { .. }, _) => key.extend(value.exact().ok()?.key()),
            (Type::Real { .. }, _) => key.extend_from_slice(&Double::new(value.double())?.key()),
            (Type::DateTime { .. }, _) => {
                key.extend_from_slice(&int(value.datetime()?.as_micros()))
            }
            (Type::Time { .. }, Value::DateTime(_)) => return None,
            (Type::Time { resolution }, _) => {
                let micros = value.read_time().ok()??.as_micros();
                key.extend_from_slice(
                    &int(Some(micros).filter(|micros| micros % resolution == 0)?),
                );
            }
        }
        Some(())
    }
}
