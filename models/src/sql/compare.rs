//! Compares values as SQL does: nothing is known of NULL, and unlike types meet as dates or numbers.

use std::cmp::Ordering;

use super::convert::Context;
use super::json::Json;
use super::tree::Expr;
use super::value::Value;
use crate::sql::ErrorCode;

/// A value, with its expression if it has one. MySQL gives a constant the type of the column that it meets.
pub type Operand<'a> = (&'a Value, Option<&'a Expr>);

fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Field(_) | Expr::Slot(_))
}

/// Of two unlike types, the one of higher rank says how they meet.
fn rank(value: &Value) -> u8 {
    match value {
        Value::Json(_) => 4,
        Value::DateTime(_) => 3,
        Value::Time(_) => 2,
        Value::Text(_) => 1,
        _ => 0,
    }
}

fn as_doubles(left: &Value, right: &Value) -> Ordering {
    left.double()
        .partial_cmp(&right.double())
        .expect("numbers are finite")
}

impl Context {
    #[inline]
    pub fn compare(
        self,
        left: Operand<'_>,
        right: Operand<'_>,
    ) -> Result<Option<Ordering>, ErrorCode> {
        Ok(Some(match (left.0, right.0) {
            (Value::Int(left), Value::Int(right)) => left.cmp(right),
            (Value::Null, _) | (_, Value::Null) => return Ok(None),
            (Value::Text(left), Value::Text(right)) => {
                self.collation.compare_surely(left, right)?
            }
            _ if rank(left.0) < rank(right.0) => self.compare_ranked(right, left)?.reverse(),
            _ => self.compare_ranked(left, right)?,
        }))
    }

    fn compare_ranked(
        self,
        (high, high_expr): Operand<'_>,
        (low, low_expr): Operand<'_>,
    ) -> Result<Ordering, ErrorCode> {
        let is_constant = |expr: Option<&Expr>| expr.is_some_and(|expr| !expr.any(&is_column));
        let low_takes_the_type = || high_expr.is_some_and(is_column) && is_constant(low_expr);
        // Which of two ways MySQL goes can turn on its optimizer. Mostly they agree.
        let either = |one: Ordering, other: Ordering| {
            if one == other {
                Ok(one)
            } else {
                Err(ErrorCode::ODD_MIXTURE)
            }
        };
        match (high, low) {
            (Value::Json(json), _) => Ok(json.compare(&Json::of(low))),
            (Value::DateTime(at), Value::Text(_)) => match low.read_datetime()? {
                Some(other) => Ok(at.cmp(&other)),
                None if !matches!(low_expr, Some(Expr::Value(_) | Expr::Param(_))) => {
                    Err(ErrorCode::ODD_DATE)
                }
                None if self.strict => Err(ErrorCode::WRONG_VALUE),
                None => Err(ErrorCode::WRONG_DATETIME),
            },
            (Value::DateTime(at), Value::DateTime(other)) => Ok(at.cmp(other)),
            (Value::DateTime(at), Value::Time(_)) => Ok(Some(*at).cmp(&self.datetime(low)?)),
            (_, _)
                if let Some(moment) = low.moment()
                    && let Some(at) = high
                        .datetime()
                        .filter(|_| rank(high) > 0 && !is_digits(high)) =>
            {
                Ok(at.cmp(&moment))
            }
            (Value::DateTime(at), _) => match low.read_datetime() {
                _ if !is_constant(low_expr) => Ok(as_doubles(high, low)),
                Ok(Some(other)) if low_takes_the_type() => Ok(at.cmp(&other)),
                Ok(Some(other)) => either(at.cmp(&other), as_doubles(high, low)),
                _ if low.double() == 0.0 && !self.strict => Ok(as_doubles(high, low)),
                _ => Err(ErrorCode::ODD_DATE),
            },
            // A constant may be rounded to the places of the column.
            (Value::Time(time), Value::Time(other)) if low_takes_the_type() => {
                either(time.cmp(other), time.cmp(&other.like(*time)))
            }
            (Value::Time(time), Value::Time(other))
                if low_expr.is_some_and(is_column) && is_constant(high_expr) =>
            {
                either(time.cmp(other), time.like(*other).cmp(other))
            }
            (Value::Time(time), Value::Time(other)) => Ok(time.cmp(other)),
            (Value::Time(time), _) => {
                let other = low
                    .read_time()?
                    .filter(|_| low.datetime().is_none_or(|at| at.places().is_none()));
                let other = other.ok_or(ErrorCode::ODD_DATE)?;
                let by_time = time.cmp(&other);
                match low {
                    _ if low_takes_the_type()
                        && matches!(low_expr, Some(Expr::Value(_) | Expr::Param(_))) =>
                    {
                        either(by_time, time.cmp(&other.like(*time)))
                    }
                    Value::Text(text) => {
                        either(by_time, self.collation.compare(&time.to_string(), text))
                    }
                    _ => either(by_time, as_doubles(high, low)),
                }
            }
            (Value::Text(_), _) => {
                if self.strict && matches!(low, Value::Decimal(_)) && high.text_bytes() == 0 {
                    return Err(ErrorCode::ODD_MIXTURE);
                }
                self.check_numeric(high)?;
                let roughly = as_doubles(high, low);
                if roughly.is_ne() || matches!(low, Value::Double(_)) || !is_constant(high_expr) {
                    return Ok(roughly);
                }
                let exactly = high.exact()?.cmp(&low.exact()?);
                if low_expr.is_some_and(is_column) {
                    Ok(exactly)
                } else {
                    either(exactly, roughly)
                }
            }
            (Value::Double(_), _) | (_, Value::Double(_)) => Ok(as_doubles(high, low)),
            _ => Ok(high.exact()?.cmp(&low.exact()?)),
        }
    }
}

/// Such a text is a number first, and a date only if it has to be.
fn is_digits(value: &Value) -> bool {
    matches!(value, Value::Text(text) if text.parse::<f64>().is_ok())
}
