//! What a column of each type stores of a value, in strict mode and outside it.

use smol_str::SmolStr;

use super::collation::Collation;
use super::datetime::{DateTime, MICROS_PER_DAY, MICROS_PER_SECOND, full_year};
use super::decimal::{Decimal, Rounding};
use super::double::Double;
use super::functions::binary;
use super::json::{DEPTH_MAX, Json};
use super::types::{Limit, Members, Style, Type};
use super::value::{Value, leading_number};
use crate::sql::ErrorCode;

/// In microseconds since 1970.
const TIMESTAMPS: std::ops::Range<i64> = MICROS_PER_SECOND..(1 << 31) * MICROS_PER_SECOND;

/// Why a value does not fit, and what INSERT IGNORE stores in its place. With nothing, that fails too.
pub struct Misfit(pub ErrorCode, pub Option<Value>);

type Fitted = Result<Value, Misfit>;

impl From<ErrorCode> for Misfit {
    fn from(code: ErrorCode) -> Misfit {
        Misfit(code, None)
    }
}

impl Type {
    /// Converts a value for storing.
    pub fn fit(&self, value: Value) -> Fitted {
        match (self, &value) {
            (_, Value::Null) | (Type::Json, Value::Json(_)) => Ok(value),
            (Type::Int { min, max, style }, Value::Int(int))
                if (*min..=*max).contains(&i128::from(*int)) && *style != Style::Year =>
            {
                Ok(value)
            }
            // How MySQL spells these depends on the column.
            (Type::Text { .. }, Value::Double(double))
                if double.is_float() || double.to_string().contains("e-") =>
            {
                Err(ErrorCode::ODD_MIXTURE.into())
            }
            (Type::Text { limit, collation }, Value::Decimal(decimal)) => {
                limit.fit(decimal.unrounded().to_string().into(), *collation)
            }
            (
                Type::Int {
                    style: Style::Plain | Style::Zerofill(_),
                    ..
                },
                Value::Time(time),
            ) => self.fit_number(&Value::Time(time.round(MICROS_PER_SECOND))),
            (
                Type::Int {
                    style: Style::Plain | Style::Zerofill(_),
                    ..
                },
                Value::DateTime(at),
            ) if at.places() > Some(0) => {
                self.fit(at.round(MICROS_PER_SECOND).map(Value::DateTime).into())
            }
            (Type::Text { limit, collation }, _) => match limit
                .fit(value.to_text().unwrap_or_default(), *collation)
            {
                // MySQL would print it with fewer digits.
                Err(_) if matches!(value, Value::Double(_)) => Err(ErrorCode::ODD_MIXTURE.into()),
                fitted => fitted,
            },
            (Type::Json, Value::Text(text)) => match Json::parse(text) {
                Some(json) if json.depth() > DEPTH_MAX => Err(ErrorCode::JSON_TOO_DEEP.into()),
                json => Ok(json.ok_or(ErrorCode::WRONG_JSON_TEXT)?.into()),
            },
            (Type::Json, _) => Err(ErrorCode::WRONG_JSON_TEXT.into()),
            (_, Value::Json(json)) => match &**json {
                Json::Scalar(number)
                    if number.double().abs() < 9e18
                        && number.is_number()
                        && self.is_number()
                        && !matches!(
                            self,
                            Type::Bit { .. }
                                | Type::Int {
                                    style: Style::Year,
                                    ..
                                }
                        ) =>
                {
                    self.fit(number.clone())
                }
                _ => Err(ErrorCode::ODD_JSON.into()),
            },
            (Type::Enum(members), _) => members.fit(&value),
            (
                Type::DateTime {
                    resolution,
                    is_timestamp,
                },
                _,
            ) => {
                let rounded = |at: DateTime| match *resolution {
                    MICROS_PER_DAY => at
                        .round(MICROS_PER_SECOND)
                        .map(|at| at.floor(MICROS_PER_DAY)),
                    unit => at.round(unit),
                };
                let at = match value.read_datetime()? {
                    Some(at) if at != DateTime::ZERO => {
                        Some(rounded(at).ok_or(ErrorCode::ODD_DATE)?)
                    }
                    _ => None,
                };
                let at = at.filter(|at| !is_timestamp || TIMESTAMPS.contains(&at.as_micros()));
                at.map(Value::DateTime)
                    .ok_or_else(|| self.misfit(ErrorCode::WRONG_VALUE))
            }
            (Type::Time { .. }, Value::DateTime(at)) if at.places().is_none() => {
                Err(ErrorCode::ODD_MIXTURE.into())
            }
            (Type::Time { resolution }, _) => {
                let time = value
                    .read_time()?
                    .ok_or_else(|| self.misfit(ErrorCode::WRONG_VALUE))?;
                Ok(Value::Time(time.round(*resolution)))
            }
            (
                Type::Int {
                    style: Style::Year, ..
                },
                _,
            ) => self.fit_year(&value),
            (Type::Bit { .. }, Value::Text(text)) => {
                let bytes = binary::bytes(text).into_iter();
                self.fit_number(&Value::whole(
                    bytes.fold(0, |bits, byte| (bits << 8 | i128::from(byte)).min(1 << 64)),
                ))
            }
            (_, Value::Text(text)) => {
                let is_real = matches!(self, Type::Real { .. });
                match leading_number(text) {
                    (None, _) if is_real => Err(self.misfit(ErrorCode::TRUNCATED)),
                    (None, _) => Err(self.misfit(ErrorCode::NOT_A_NUMBER)),
                    (Some(_), false) => self.fit_number(&value),
                    // MySQL takes some of these for a number with an empty exponent.
                    (Some(number), true)
                        if text
                            .trim()
                            .strip_prefix(number)
                            .is_some_and(|rest| rest.starts_with(['e', 'E'])) =>
                    {
                        Err(ErrorCode::ODD_MIXTURE.into())
                    }
                    (Some(_), true) if matches!(self, Type::Decimal { .. }) => {
                        value.exact()?;
                        let nearest = self
                            .fit_number(&value)
                            .map_or_else(|Misfit(_, nearest)| nearest, Some);
                        Err(Misfit(ErrorCode::NOT_A_NUMBER, nearest))
                    }
                    (Some(_), true) => {
                        Err(Misfit(ErrorCode::TRUNCATED, Some(self.fit_number(&value)?)))
                    }
                }
            }
            _ => self.fit_number(&value),
        }
    }

    fn misfit(&self, code: ErrorCode) -> Misfit {
        Misfit(code, Some(self.zero()))
    }

    fn fit_year(&self, value: &Value) -> Fitted {
        let year = match value {
            Value::Int(0) => return Ok(Value::Int(0)),

            Value::Text(text) if let Ok(year @ 1..) = text.parse() => year,
            Value::Int(year) => *year,
            _ => return Err(ErrorCode::ODD_MIXTURE.into()),
        };
        match full_year(year) {
            year @ 1901..=2155 => Ok(Value::Int(year)),
            _ => Err(self.misfit(ErrorCode::OUT_OF_RANGE)),
        }
    }

    fn fit_number(&self, value: &Value) -> Fitted {
        let (min, max, scale) = match *self {
            Type::Int { min, max, .. } => (Decimal::new(min, 0), Decimal::new(max, 0), 0),
            // It would take the bits of a negative number.
            Type::Bit { .. } if value.double() < 0.0 || value.integer().is_none() => {
                return Err(ErrorCode::ODD_MIXTURE.into());
            }
            Type::Bit { max } => (0.into(), Decimal::new(max, 0), 0),
            Type::Decimal {
                digits,
                scale,
                unsigned,
                ..
            } => {
                let max = Decimal::greatest(digits, scale);
                (
                    if unsigned {
                        Decimal::new(0, scale)
                    } else {
                        max.negated()
                    },
                    max,
                    scale,
                )
            }
            Type::Real { is_float, unsigned } => {
                // A text such as '1e999' is read as the largest number, but cannot be stored.
                let overflows = matches!(value, Value::Text(_)) && value.double().abs() == f64::MAX;
                let number = value.double() * if overflows { f64::INFINITY } else { 1.0 };
                return fit_real(number, is_float, unsigned);
            }
            _ => unreachable!("it is a type of number"),
        };
        let number = match value {
            // Far beyond any integer, its digits no longer matter.
            Value::Double(double) if !matches!(self, Type::Decimal { .. }) => {
                Decimal::new(double.get().round_ties_even() as i128, 0)
            }
            other => other.exact()?,
        };
        let rounded = number
            .round(scale.into(), Rounding::HalfAway)
            .unwrap_or_else(|| number.clone());
        let is_below_zero = min.sign() == 0
            && number.sign() < 0
            && !matches!((self, value), (Type::Int { .. }, Value::Text(_)));
        let fits = (&min..=&max).contains(&&rounded) && !is_below_zero;
        let nearest = match (self, rounded.clamp(min, max)) {
            (Type::Decimal { .. }, nearest) => Value::Decimal(nearest),
            (_, nearest) => nearest.whole().map(Value::whole).into(),
        };
        match self {
            _ if fits => Ok(nearest),
            Type::Bit { .. } => Err(Misfit(ErrorCode::TOO_LONG, Some(nearest))),
            _ => Err(Misfit(ErrorCode::OUT_OF_RANGE, Some(nearest))),
        }
    }
}

fn fit_real(number: f64, is_float: bool, unsigned: bool) -> Fitted {
    let max = if is_float { f32::MAX.into() } else { f64::MAX };
    let nearest = number.clamp(if unsigned { 0.0 } else { -max }, max);
    let stored = if is_float {
        Double::float(nearest)
    } else {
        Double::new(nearest)
    }
    .map(Value::Double);
    if nearest == number {
        Ok(stored.into())
    } else {
        Err(Misfit(ErrorCode::OUT_OF_RANGE, stored))
    }
}

impl Members {
    fn fit(&self, value: &Value) -> Fitted {
        let number = match value {
            Value::Int(number) => Some(*number),
            Value::Text(text) if str::from_utf8(&binary::bytes(text)).is_err() => {
                return Err(ErrorCode::ODD_MIXTURE.into());
            }
            Value::Text(text)
                if self.number(text).is_none()
                    && ((text.trim().parse())
                        .is_ok_and(|number: i64| number == 0 || text.len() > 5)
                        || self.is_set && text.trim() != text) =>
            {
                return Err(ErrorCode::ODD_MIXTURE.into());
            }
            Value::Text(text) => self
                .number(text.trim_end_matches(' '))
                .or_else(|| text.trim().parse().ok()),
            _ => return Err(ErrorCode::ODD_MIXTURE.into()),
        };
        let Some(text) = number.and_then(|number| self.text(number)) else {
            let kept = match value {
                _ if !self.is_set => Some(0),
                Value::Text(text) => Some(
                    text.split(',')
                        .filter_map(|name| self.number(name))
                        .fold(0, |all, bit| all | bit),
                ),
                _ => number.map(|number| number & i64::MAX >> (63 - self.names.len().min(63))),
            };
            return Err(Misfit(
                ErrorCode::TRUNCATED,
                Some(
                    kept.and_then(|kept| self.text(kept))
                        .unwrap_or_default()
                        .into(),
                ),
            ));
        };
        Ok(text.into())
    }
}

impl Limit {
    fn fit(self, mut text: SmolStr, collation: Collation) -> Fitted {
        if !text.is_ascii()
            && collation.is_utf8()
            && !collation.is_binary()
            && let Err(error) = str::from_utf8(&binary::bytes(&text))
        {
            let nearest = self
                .fit(text[..error.valid_up_to()].into(), collation)
                .map_or_else(|Misfit(_, nearest)| nearest, Some);
            return Err(Misfit(ErrorCode::NOT_A_NUMBER, nearest));
        }
        let is_foreign = !text.is_ascii() && !text.chars().all(|letter| collation.holds(letter));
        if is_foreign {
            text = text
                .chars()
                .map(|letter| if collation.holds(letter) { letter } else { '?' })
                .collect();
        }
        let end = match self {
            Limit::Bytes(most) | Limit::Chars(most) if text.len() as u64 <= most && !is_foreign => {
                return Ok(text.into());
            }
            Limit::Chars(chars) | Limit::Padded(chars) if !collation.is_binary() => {
                (text.char_indices().nth(chars as usize)).map_or(text.len(), |(end, _)| end)
            }
            Limit::Bytes(bytes) | Limit::Chars(bytes) | Limit::Padded(bytes) => {
                binary::boundary(&text, bytes as usize)
            }
        };
        let (kept, cut) = text.split_at(end);
        let kept: Value = match self {
            _ if collation.is_binary() => {
                let (Limit::Bytes(most) | Limit::Chars(most) | Limit::Padded(most)) = self;
                let mut bytes = binary::bytes(&text);
                bytes.resize(
                    if let Limit::Padded(_) = self {
                        most as usize
                    } else {
                        bytes.len().min(most as usize)
                    },
                    0,
                );
                binary::text(&bytes).as_str().into()
            }
            Limit::Padded(_) => kept.trim_end_matches(' ').into(),
            _ => kept.into(),
        };
        if is_foreign && kept.to_text().is_some_and(|kept| kept.contains('?')) {
            Err(Misfit(ErrorCode::NOT_A_NUMBER, Some(kept)))
        } else if cut
            .bytes()
            .all(|byte| byte == b' ' && !collation.is_binary())
        {
            Ok(kept)
        } else {
            Err(Misfit(ErrorCode::TOO_LONG, Some(kept)))
        }
    }
}
