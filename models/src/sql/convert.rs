//! Converts a value to the type that an operator needs, with MySQL's warnings.

use super::collation::Collation;
use super::datetime::{DateTime, MICROS_PER_DAY};
use super::decimal::{Decimal, Rounding};
use super::double::Double;
use super::eval::Outcome;
use super::json::{DEPTH_MAX, Json};
use super::time::Time;
use super::value::{Value, leading_number};
use super::watch;
use crate::sql::ErrorCode;

/// What an operator's result depends on, beside its arguments.
#[derive(Clone, Copy)]
pub struct Context {
    pub collation: Collation,
    /// In a write, what would be a warning is an error.
    pub strict: bool,
    pub now: DateTime,
}

impl Context {
    pub fn warn<T>(self, code: ErrorCode, instead: T) -> Result<T, ErrorCode> {
        if self.strict { Err(code) } else { Ok(instead) }
    }

    /// Text that is used as a number must be one.
    pub fn check_numeric(self, value: &Value) -> Result<(), ErrorCode> {
        match value {
            Value::Text(text) if self.strict && leading_number(text).1 => {
                match text.ends_with(' ') || !text.is_ascii() && text.chars().count() == 1 {
                    // For some of these MySQL gives no warning.
                    true => Err(ErrorCode::ODD_MIXTURE),
                    false => Err(ErrorCode::WRONG_VALUE),
                }
            }
            Value::Json(json) => match &**json {
                Json::Bool(_) => Ok(()),
                Json::Scalar(number) if number.is_number() => Ok(()),
                Json::Scalar(Value::Text(text))
                    if matches!(leading_number(text), (Some(_), false)) =>
                {
                    Ok(())
                }
                _ => Err(ErrorCode::ODD_JSON),
            },
            _ => Ok(()),
        }
    }

    pub fn number(self, value: &Value) -> Outcome {
        self.check_numeric(value).map(|()| value.number())
    }

    pub fn exact(self, value: &Value) -> Result<Decimal, ErrorCode> {
        match value {
            Value::Text(text) if leading_number(text).0.is_none() => {
                self.warn(ErrorCode::WRONG_VALUE, 0.into())
            }
            _ => self.check_numeric(value).and_then(|()| value.exact()),
        }
    }

    /// A BIGINT or a BIGINT UNSIGNED. Text is read only as far as its point.
    pub fn integer(self, value: &Value) -> Result<i128, ErrorCode> {
        let whole = match value {
            _ if let Some(whole) = value.integer() => return Ok(whole),
            Value::Double(double) => Some(double.get().round_ties_even() as i128),
            Value::Text(text) => {
                let (number, goes_on) = leading_number(text);
                let digits = number.and_then(|number| number.split(['.', 'e', 'E']).next());
                // Whether MySQL minds a fraction depends on where the text comes from.
                if self.strict && digits != number {
                    return Err(ErrorCode::ODD_MIXTURE);
                }
                if goes_on || number.is_none() {
                    self.warn(ErrorCode::WRONG_VALUE, ())?;
                }
                digits
                    .filter(|digits| digits.ends_with(|last: char| last.is_ascii_digit()))
                    .map_or(Some(0), |digits| digits.parse().ok())
            }
            Value::Json(json) => match &**json {
                Json::Scalar(number) if number.is_number() => return self.integer(number),
                Json::Scalar(Value::Text(text)) => Some(text.parse().or(Err(ErrorCode::ODD_JSON))?),
                Json::Bool(truth) => Some((*truth).into()),
                _ => return Err(ErrorCode::ODD_JSON),
            },
            Value::DateTime(at) if at.places() > Some(0) => {
                return self.integer(&at.round(1_000_000).map(Value::DateTime).into());
            }
            Value::Time(time) if time.places() > 0 => {
                return self.integer(&Value::Time(time.round(1_000_000)));
            }
            other => other
                .exact()?
                .round(0, Rounding::HalfAway)
                .and_then(|whole| whole.whole()),
        };
        whole
            .filter(|whole| i64::try_from(*whole).is_ok())
            .ok_or(ErrorCode::TOO_MANY_DIGITS)
    }

    /// A TIME is that of today.
    pub fn datetime(self, value: &Value) -> Result<Option<DateTime>, ErrorCode> {
        if let Value::Time(time) = value {
            if watch::is_on() {
                watch::took_the_date(self.now);
            }
            return Ok(self
                .now
                .floor(MICROS_PER_DAY)
                .showing(Some(time.places()))
                .add(time.as_micros()));
        }
        match value.read_datetime()? {
            Some(at) if at == DateTime::ZERO => Err(ErrorCode::ODD_DATE),
            None if value.is_number() => Err(ErrorCode::ODD_DATE),
            None => self.warn(ErrorCode::WRONG_VALUE, None),
            at => Ok(at),
        }
    }

    pub fn time(self, value: &Value) -> Result<Option<Time>, ErrorCode> {
        value.read_time()?.map_or_else(
            || self.warn(ErrorCode::WRONG_VALUE, None),
            |time| Ok(Some(time)),
        )
    }

    /// A date and a time if it has both, and otherwise a time.
    pub fn datetime_or_time(self, value: &Value) -> Outcome {
        let is_long = value
            .to_text()
            .is_some_and(|text| text.len() >= "250131093000".len());
        match value.datetime() {
            Some(at) if at.places().is_some() && is_long && at != DateTime::ZERO => {
                Ok(Value::DateTime(at))
            }
            Some(_) if matches!(value, Value::DateTime(_)) => Err(ErrorCode::ODD_MIXTURE),
            _ => Ok(self.time(value)?.map(Value::Time).into()),
        }
    }

    pub fn json(self, value: &Value) -> Outcome {
        match value {
            Value::Json(_) => Ok(value.clone()),
            Value::Text(text) => match Json::parse(text) {
                Some(json) if json.depth() > DEPTH_MAX => Err(ErrorCode::JSON_TOO_DEEP),
                json => Ok(json.ok_or(ErrorCode::WRONG_JSON_ARGUMENT)?.into()),
            },
            _ => Err(ErrorCode::WRONG_JSON_TYPE),
        }
    }
}

/// A value of the type that can stand for those of two others, as for the branches of a CASE.
/// `to_compare` is for GREATEST and LEAST, which take a text for a date if they have one.
pub fn common_type(left: &Value, right: &Value, to_compare: bool) -> Outcome {
    use Value as V;
    let places = |value: &Value| {
        if let V::Decimal(decimal) = value {
            decimal.places()
        } else {
            0
        }
    };
    Ok(match (left, right) {
        (V::Null, other) | (other, V::Null) => other.clone(),
        (V::Int(_), V::Int(_)) | (V::Text(_), V::Text(_)) => left.clone(),
        _ if left.integer().is_some() && right.integer().is_some() => V::Int(1),
        (V::Int(_) | V::Decimal(_), V::Int(_) | V::Decimal(_)) => {
            V::Decimal(Decimal::new(1, places(left).max(places(right))))
        }
        (V::Double(one), V::Double(other)) if one.is_float() && other.is_float() => left.clone(),
        // In this order only.
        (V::Double(float), V::Int(_)) if float.is_float() => V::Double(*float),
        _ if left.is_number() && right.is_number() => V::from_double(1.0).into(),
        (V::Json(_), _) | (_, V::Json(_)) if to_compare => return Err(ErrorCode::ODD_JSON),
        (V::Json(_), V::Json(_)) => left.clone(),
        (V::Time(one), V::Time(other)) => {
            V::Time(Time::clamped(0, one.places().max(other.places())))
        }
        (V::Time(_), _) | (_, V::Time(_)) if to_compare => return Err(ErrorCode::ODD_MIXTURE),
        (V::DateTime(_), V::Time(_)) | (V::Time(_), V::DateTime(_)) => {
            return Err(ErrorCode::ODD_MIXTURE);
        }
        (V::DateTime(at), other) | (other, V::DateTime(at))
            if to_compare || matches!(other, V::DateTime(_)) || other.moment().is_some() =>
        {
            let is_date = !other.is_number() || other.moment().is_some();
            let other = other
                .datetime()
                .filter(|_| is_date)
                .ok_or(ErrorCode::ODD_MIXTURE)?;
            V::DateTime(at.showing(at.places().max(other.places())))
        }
        _ => "1".into(),
    })
}

/// Gives a value the type of another, which is a [`common_type`] of it.
pub fn cast_like(value: Value, sample: &Value) -> Outcome {
    Ok(match (&value, sample) {
        (Value::Null, _) => value,
        (Value::Int(_), Value::Decimal(decimal)) if decimal.places() == 0 => value,
        (_, Value::Decimal(decimal)) => Value::Decimal(value.exact()?.showing(decimal.places())),
        (_, Value::Double(double)) if !double.is_float() => {
            Double::new(value.double()).map(Value::Double).into()
        }
        (Value::Int(int), Value::Double(_)) => {
            let float = Double::float(*int as f64).filter(|float| float.get() as i64 == *int);
            Value::Double(float.ok_or(ErrorCode::ODD_MIXTURE)?)
        }
        (_, Value::Text(_)) => value.to_text().into(),
        (_, Value::DateTime(at)) => value
            .datetime()
            .map(|own| Value::DateTime(own.showing(at.places())))
            .into(),
        (Value::Time(own), Value::Time(time)) => {
            Value::Time(Time::clamped(own.as_micros(), time.places()))
        }
        _ => value,
    })
}
