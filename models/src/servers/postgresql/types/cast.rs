//! Which types become which others, where, and how.

use super::{Type, elements, int, list, micros, string, text};
use crate::sql::datetime::{MICROS_PER_DAY, places_of, resolution};
use crate::sql::decimal::{DIGITS_MAX, PLACES_MAX, Rounding};
use crate::sql::eval::Outcome;
use crate::sql::sqlstate::{INVALID_PARAMETER, OUT_OF_RANGE, TOO_LONG};
use crate::sql::{DateTime, Decimal, Double, ErrorCode, Json, Time, Value, watch};

/// Where a value changes its type. Each allows all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    /// As an operand.
    Implicit,
    /// On its way into a column.
    Assignment,
    Explicit,
}

/// The first place in which one type becomes another.
pub fn needed(from: Type, to: Type) -> Option<Coercion> {
    Some(match (from.unlimited(), to.unlimited()) {
        (Type::Null | Type::Unknown, _) => Coercion::Implicit,
        (from, to) if from == to || from.is_text() && to.is_text() => Coercion::Implicit,
        (from, to)
            if let (Some(from), Some(to)) = (from.rank(), to.rank())
                && from.0 == to.0 =>
        {
            if from.1 <= to.1 {
                Coercion::Implicit
            } else {
                Coercion::Assignment
            }
        }
        (Type::Array(from), Type::Array(to)) => needed(*from, *to)?,
        (_, to) if to.is_text() => Coercion::Assignment,
        (Type::Timestamp { .. }, Type::Time)
        | (Type::Json, Type::Jsonb)
        | (Type::Jsonb, Type::Json) => Coercion::Assignment,
        (from, _) if from.is_text() => Coercion::Explicit,
        (Type::INT, Type::Bool) | (Type::Bool, Type::INT) => Coercion::Explicit,
        (Type::Jsonb, Type::Bool | Type::Int(_) | Type::Numeric(_) | Type::Float(_)) => {
            Coercion::Explicit
        }
        _ => return None,
    })
}

/// A driver sends a variable as what the statement asks for, and a flow has no types to say more. So
/// its whole number can be a boolean or a moment in Unix milliseconds, and any value can be text.
pub fn suits_a_parameter(from: Type, to: Type) -> bool {
    to.is_text()
        || matches!(
            (from, to),
            (
                Type::Int(_),
                Type::Bool | Type::Timestamp { .. } | Type::Date
            )
        )
}

/// Whether each value of one type is a value of the other, just as it is.
pub fn changes_nothing(from: Type, to: Type) -> bool {
    match (from, to) {
        (Type::Null, _)
        | (
            Type::Unknown | Type::Text(_) | Type::Char(_) | Type::Citext,
            Type::TEXT | Type::Citext,
        ) => true,
        (Type::Int(from), Type::Int(to)) => from <= to,
        (Type::Timestamp { .. }, Type::Timestamp { places: None, .. }) => true,
        _ => from == to || from.unlimited() == to,
    }
}

/// A date or a timestamp, from microseconds since 1970.
pub fn moment(micros: i64, kind: Type) -> Outcome {
    let at = DateTime::from_micros(micros).ok_or(ErrorCode::ODD_DATE)?;
    fit(Value::DateTime(at), kind, false)
}

pub fn convert(value: &Value, from: Type, to: Type, coercion: Coercion) -> Outcome {
    let converted = match (from, to, value) {
        (_, _, Value::Null) => return Ok(Value::Null),
        (Type::Array(from), Type::Array(to), _) => list(
            elements(value)
                .map(|item| convert(item, *from, *to, coercion))
                .collect::<Result<Vec<_>, _>>()?,
        ),
        (Type::Bool, _, _) if to.is_text() => (int(value) != 0).to_string().as_str().into(),
        (_, _, Value::Text(_)) if to.is_text() => value.clone(),
        _ if to.is_text() => text::write(value, from).as_str().into(),
        (Type::Unknown | Type::Text(_) | Type::Char(_) | Type::Citext | Type::Json, _, _) => {
            return text::read(string(value), to);
        }
        (Type::Jsonb, Type::Json, _) => value.to_text().into(),
        (Type::Jsonb, _, Value::Json(json)) if to != Type::Jsonb => match (&**json, to) {
            (Json::Bool(truth), Type::Bool) => (*truth).into(),
            (&Json::NULL, _) => Value::Null,
            (Json::Scalar(number), _) if number.is_number() && to != Type::Bool => {
                return convert(number, Type::NUMERIC, to, coercion);
            }
            _ => return Err(INVALID_PARAMETER),
        },
        (_, Type::Bool, _) => value.is_true().into(),
        (_, Type::Int(_), Value::Double(double)) => whole(
            &format!("{}", double.get().round_ties_even())
                .parse()
                .or(Err(OUT_OF_RANGE))?,
        )?,
        (_, Type::Int(_), Value::Decimal(decimal)) => whole(decimal)?,
        (Type::Float(bytes), Type::Numeric(_), _) => {
            let rounded: Decimal =
                format!("{:.1$e}", value.double(), if bytes == 4 { 5 } else { 14 }).parse()?;
            Value::Decimal(rounded.normalized())
        }
        (_, Type::Numeric(_), _) => Value::Decimal(value.exact()?),
        (_, Type::Float(_), _) => Value::from_double(value.double()).ok_or(OUT_OF_RANGE)?,
        (Type::Int(_), Type::Timestamp { .. } | Type::Date, _) => {
            Value::DateTime(value.moment().ok_or(ErrorCode::ODD_DATE)?)
        }
        (_, Type::Time | Type::Date, Value::DateTime(at)) => {
            if watch::is_on() {
                watch::truncated(*at, MICROS_PER_DAY);
            }
            if to == Type::Time {
                Value::Time(Time::clamped(micros(value).rem_euclid(MICROS_PER_DAY), 6))
            } else {
                value.clone()
            }
        }
        _ => value.clone(),
    };
    fit(converted, to, coercion == Coercion::Explicit)
}

fn whole(number: &Decimal) -> Outcome {
    let whole = number
        .round(0, Rounding::HalfAway)
        .and_then(|rounded| rounded.whole()?.try_into().ok());
    whole.map(Value::Int).ok_or(OUT_OF_RANGE)
}

/// Holds a value to its type's limits. A text that is too long is an error, unless it `is_cut`.
pub fn fit(value: Value, kind: Type, is_cut: bool) -> Outcome {
    Ok(match (kind, &value) {
        (Type::Int(2), Value::Int(int)) if i16::try_from(*int).is_err() => {
            return Err(OUT_OF_RANGE);
        }
        (Type::Int(4), Value::Int(int)) if i32::try_from(*int).is_err() => {
            return Err(OUT_OF_RANGE);
        }
        (Type::Numeric(Some((digits, places))), Value::Decimal(number)) => {
            let rounded = number
                .round(places.into(), Rounding::HalfAway)
                .filter(|_| places <= PLACES_MAX);
            let (rounded, greatest) = (
                rounded.ok_or(ErrorCode::TOO_MANY_DIGITS)?,
                Decimal::greatest(digits.min(DIGITS_MAX), places),
            );
            (greatest.negated() <= rounded && rounded <= greatest)
                .then_some(Value::Decimal(rounded))
                .ok_or(OUT_OF_RANGE)?
        }
        (Type::Float(4), Value::Double(double)) => {
            Value::Double(Double::float(double.get()).ok_or(OUT_OF_RANGE)?)
        }
        (Type::Text(limit) | Type::Char(limit), Value::Text(text)) => {
            let end = limit.and_then(|limit| text.char_indices().nth(limit as usize));
            let (kept, rest) = text.split_at(end.map_or(text.len(), |(at, _)| at));
            if !is_cut && !rest.trim_end_matches(' ').is_empty() {
                return Err(TOO_LONG);
            }
            match if matches!(kind, Type::Char(_)) {
                kept.trim_end_matches(' ')
            } else {
                kept
            } {
                kept if kept.len() == text.len() => value,
                kept => kept.into(),
            }
        }
        (Type::Date, Value::DateTime(at)) => Value::DateTime(at.floor(MICROS_PER_DAY)),
        (Type::Timestamp { places, .. }, Value::DateTime(at)) => {
            let unit = places
                .and_then(|places| resolution(places.into()))
                .unwrap_or(1);
            Value::DateTime(
                at.round(unit)
                    .ok_or(ErrorCode::ODD_DATE)?
                    .showing(places_of(1)),
            )
        }
        _ => value,
    })
}
