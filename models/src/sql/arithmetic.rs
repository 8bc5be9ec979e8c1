//! Sums, in the widest type of their operands: integer, exact or floating-point.

use super::convert::Context;
use super::decimal::Rounding;
use super::eval::Outcome;
use super::tree::Arithmetic::{self, Add, Divide, Multiply, Negate, Quotient, Remainder, Subtract};
use super::value::Value;
use crate::sql::ErrorCode;

impl Context {
    /// If it is `unsigned`, an exact result may not be negative, and an integer may have 64 bits.
    pub fn calculate(
        self,
        how: Arithmetic,
        unsigned: bool,
        left: &Value,
        right: &Value,
    ) -> Outcome {
        match (how, left, right) {
            (Add | Subtract, Value::Int(a), Value::Int(b)) if !unsigned => {
                let sum = if how == Add {
                    a.checked_add(*b)
                } else {
                    a.checked_sub(*b)
                };
                sum.map(Value::Int).ok_or(ErrorCode::OVERFLOW)
            }
            (_, Value::Null, _) | (_, _, Value::Null) => Ok(Value::Null),
            _ => self.calculate_slowly(how, unsigned, left, right),
        }
    }

    /// MySQL's decimals have room for far smaller numbers than the model's.
    fn operand_of_div(self, value: &Value) -> Outcome {
        let exact = Value::Decimal(self.exact(value)?);
        match exact.is_true() || value.double() == 0.0 {
            true => Ok(exact),
            false => Err(ErrorCode::TOO_MANY_DIGITS),
        }
    }

    fn calculate_slowly(
        self,
        how: Arithmetic,
        unsigned: bool,
        left: &Value,
        right: &Value,
    ) -> Outcome {
        let (left, right) = match how {
            Quotient => (self.operand_of_div(left)?, self.operand_of_div(right)?),
            _ => (self.number(left)?, self.number(right)?),
        };
        if matches!(how, Divide | Quotient | Remainder) && !right.is_true() {
            return self.warn(ErrorCode::DIVISION_BY_ZERO, Value::Null);
        }
        let integer = |result: Option<i128>| {
            // MySQL's DIV fails on it for some types of operand, and not for others.
            if how == Quotient && result == Some(i64::MIN.into()) {
                return Err(ErrorCode::ODD_MIXTURE);
            }
            let range = if unsigned && how != Negate {
                0..1 << 64
            } else {
                -1 << 63..1 << 63
            };
            result
                .filter(|result| range.contains(result))
                .map(Value::whole)
                .ok_or(ErrorCode::OVERFLOW)
        };
        let as_integer = |value: &Value| {
            value
                .integer()
                .filter(|_| unsigned || matches!(value, Value::Int(_)))
        };
        if let (Some(a), Some(b), false) = (
            as_integer(&left),
            as_integer(&right),
            matches!(how, Divide | Quotient),
        ) {
            return integer(match how {
                Add => a.checked_add(b),
                Multiply => a.checked_mul(b),
                Remainder => a.checked_rem(b),
                _ => a.checked_sub(b),
            });
        }
        if matches!(
            (&left, &right),
            (Value::Double(_), _) | (_, Value::Double(_))
        ) {
            let (a, b) = (left.double(), right.double());
            let result = Value::from_double(match how {
                Add => a + b,
                Subtract => a - b,
                Negate => -b,
                Multiply => a * b,
                Divide | Quotient => a / b,
                Remainder => a % b,
            });
            return result.ok_or(ErrorCode::OVERFLOW);
        }
        let (a, b) = (left.exact()?, right.exact()?);
        let result = match how {
            Add => a.add(&b),
            Subtract => a.subtract(&b),
            Negate => Some(b.negated()),
            Multiply => a.multiply(&b),
            Divide | Quotient => a.divide(&b),
            Remainder => a.remainder(&b),
        };
        let result = result.ok_or(ErrorCode::TOO_MANY_DIGITS)?;
        match how {
            Quotient => integer(
                result
                    .round(0, Rounding::ToZero)
                    .and_then(|whole| whole.whole()),
            ),
            Subtract if unsigned && result.sign() < 0 => Err(ErrorCode::OVERFLOW),
            _ => Ok(Value::Decimal(result)),
        }
    }
}
