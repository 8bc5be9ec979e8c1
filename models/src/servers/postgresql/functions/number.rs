//! Arithmetic. An integer keeps its width, and so can overflow; a quotient of integers is whole.

use super::super::types::cast::{self, Coercion};
use super::super::types::{Type, int};
use super::Body::{Built, Own, Shared};
use super::{Overload, Result, apply, native, shared, strict};
use crate::sql::decimal::PLACES_MAX;
use crate::sql::eval::Outcome;
use crate::sql::sqlstate::{DIVISION_BY_ZERO, OUT_OF_RANGE};
use crate::sql::tree::{Arithmetic, Expr, Op};
use crate::sql::{Decimal, ErrorCode, Value};

const SMALL: Type = Type::Int(2);
const INT: Type = Type::INT;
const BIG: Type = Type::BIGINT;
const EXACT: Type = Type::NUMERIC;
const REAL: Type = Type::Float(4);
const DOUBLE: Type = Type::DOUBLE;

macro_rules! with_every_type {
    ($(($name:literal, $body:expr),)* ; $($rest:expr,)*) => {
        &[
            $(
                Overload($name, &[INT, INT], INT, Own($body)),
                Overload($name, &[BIG, BIG], BIG, Own($body)),
                Overload($name, &[SMALL, SMALL], SMALL, Own($body)),
                Overload($name, &[EXACT, EXACT], EXACT, Own($body)),
                Overload($name, &[DOUBLE, DOUBLE], DOUBLE, Own($body)),
                Overload($name, &[REAL, REAL], REAL, Own($body)),
            )*
            $($rest,)*
        ]
    };
}

#[rustfmt::skip]
pub(super) const ALL: &[Overload] = with_every_type![
    ("+", |args| add(&args[0], &args[1])),
    ("-", |args| calculate(&args[0], &args[1], i64::checked_sub, Decimal::subtract, |left, right| left - right)),
    ("*", |args| calculate(&args[0], &args[1], i64::checked_mul, multiply, |left, right| left * right)),
    ("/", |args| divide(&args[0], &args[1])),
    ;
    Overload("-", &[INT], INT, Own(negate)),
    Overload("-", &[BIG], BIG, Own(negate)),
    Overload("-", &[EXACT], EXACT, Own(negate)),
    Overload("-", &[DOUBLE], DOUBLE, Own(negate)),
    Overload("% mod", &[INT, INT], INT, Built(remainder)),
    Overload("% mod", &[BIG, BIG], BIG, Built(remainder)),
    Overload("% mod", &[EXACT, EXACT], EXACT, Built(remainder)),
    Overload("&", &[BIG, BIG], BIG, Own(|args| Ok((int(&args[0]) & int(&args[1])).into()))),
    Overload("|", &[BIG, BIG], BIG, Own(|args| Ok((int(&args[0]) | int(&args[1])).into()))),
    Overload("#", &[BIG, BIG], BIG, Own(|args| Ok((int(&args[0]) ^ int(&args[1])).into()))),
    Overload("<<", &[INT, INT], INT, Own(|args| Ok(i64::from((int(&args[0]) as i32).wrapping_shl(int(&args[1]) as u32)).into()))),
    Overload("<<", &[BIG, INT], BIG, Own(|args| Ok(int(&args[0]).wrapping_shl(int(&args[1]) as u32).into()))),
    Overload(">>", &[BIG, INT], BIG, Own(|args| Ok(int(&args[0]).wrapping_shr(int(&args[1]) as u32).into()))),
    Overload("abs", &[INT], INT, Built(|args| Ok(as_type(shared("ABS", args), INT)))),
    Overload("abs", &[BIG], BIG, Shared("ABS")),
    Overload("abs", &[EXACT], EXACT, Shared("ABS")),
    Overload("abs", &[DOUBLE], DOUBLE, Shared("ABS")),
    Overload("floor", &[EXACT], EXACT, Built(|args| Ok(as_type(shared("FLOOR", args), EXACT)))),
    Overload("floor", &[DOUBLE], DOUBLE, Shared("FLOOR")),
    Overload("ceil ceiling", &[EXACT], EXACT, Built(|args| Ok(as_type(shared("CEIL", args), EXACT)))),
    Overload("ceil ceiling", &[DOUBLE], DOUBLE, Shared("CEIL")),
    Overload("round", &[EXACT], EXACT, Built(|args| Ok(as_type(shared("ROUND", args), EXACT)))),
    Overload("round", &[DOUBLE], DOUBLE, Shared("ROUND")),
    Overload("round", &[EXACT, INT], EXACT, Own(|args| rounded(args, crate::sql::decimal::Rounding::HalfAway))),
    Overload("trunc", &[EXACT], EXACT, Own(|args| rounded(args, crate::sql::decimal::Rounding::ToZero))),
    Overload("trunc", &[EXACT, INT], EXACT, Own(|args| rounded(args, crate::sql::decimal::Rounding::ToZero))),
    Overload("^ power pow", &[DOUBLE, DOUBLE], DOUBLE, Own(|args| Value::from_double(args[0].double().powf(args[1].double())).ok_or(OUT_OF_RANGE))),
];

/// MySQL's function may answer with another type of number.
pub(super) fn as_type(number: Expr, kind: Type) -> Expr {
    native(format!("as {kind}"), [number], move |args| {
        cast::convert(&args[0], Type::of(&args[0]), kind, Coercion::Explicit)
    })
}

/// Both operands have one type.
fn calculate(
    left: &Value,
    right: &Value,
    whole: fn(i64, i64) -> Option<i64>,
    exact: fn(&Decimal, &Decimal) -> Option<Decimal>,
    rough: fn(f64, f64) -> f64,
) -> Outcome {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => {
            whole(*left, *right).map(Value::Int).ok_or(OUT_OF_RANGE)
        }
        (Value::Double(_), _) => {
            Value::from_double(rough(left.double(), right.double())).ok_or(OUT_OF_RANGE)
        }
        _ => exact(&left.exact()?, &right.exact()?)
            .map(Value::Decimal)
            .ok_or(ErrorCode::TOO_MANY_DIGITS),
    }
}

pub fn add(left: &Value, right: &Value) -> Outcome {
    calculate(
        left,
        right,
        i64::checked_add,
        Decimal::add,
        |left, right| left + right,
    )
}

fn multiply(left: &Decimal, right: &Decimal) -> Option<Decimal> {
    left.multiply(right)
        .filter(|_| left.places() + right.places() <= PLACES_MAX)
}

fn negate(args: &[Value]) -> Outcome {
    calculate(
        &args[0],
        &args[0],
        |int, _| int.checked_neg(),
        |exact, _| Some(exact.negated()),
        |rough, _| -rough,
    )
}

pub fn divide(left: &Value, right: &Value) -> Outcome {
    if !right.is_true() {
        return Err(DIVISION_BY_ZERO);
    }
    if let (Value::Int(left), Value::Int(right), true) = (left, right, crate::sql::watch::is_on()) {
        crate::sql::watch::divided(&Expr::NULL, &Value::Int(*left), &Value::Int(*right));
    }
    calculate(
        left,
        right,
        i64::checked_div,
        |left, right| left.divide_to(right, places_of_quotient(left, right)),
        |left, right| left / right,
    )
}

/// Enough for 16 digits, as estimated from the leading groups of four digits, and no fewer than an operand has.
fn places_of_quotient(left: &Decimal, right: &Decimal) -> u32 {
    let leading = |number: &Decimal| {
        let text = number.to_string();
        let (whole, fraction) = text
            .trim_start_matches('-')
            .split_once('.')
            .unwrap_or((text.trim_start_matches('-'), ""));
        let groups = whole.len().div_ceil(4);
        let digits = format!("{whole:0>0$}{fraction}000", groups * 4);
        let mut all = digits.as_bytes().chunks_exact(4).enumerate();
        let first = all.find(|(_, group)| *group != b"0000");
        first.map_or((0, Vec::new()), |(at, group)| {
            (groups as i64 - 1 - at as i64, group.to_vec())
        })
    };
    let ((left_weight, left_group), (right_weight, right_group)) = (leading(left), leading(right));
    let weight = left_weight - right_weight - i64::from(left_group <= right_group);
    ((16 - 4 * weight).max(0) as u32)
        .max(left.places())
        .max(right.places())
}

fn remainder(mut args: Vec<Expr>) -> Result<Expr> {
    let divisor = args.split_off(1);
    args.push(strict("divisor", divisor, |args| {
        args[0]
            .is_true()
            .then(|| args[0].clone())
            .ok_or(DIVISION_BY_ZERO)
    }));
    Ok(apply(Op::Arithmetic(Arithmetic::Remainder), args))
}

fn rounded(args: &[Value], rounding: crate::sql::decimal::Rounding) -> Outcome {
    let rounded = args[0].exact()?.round(args.get(1).map_or(0, int), rounding);
    rounded
        .map(Value::Decimal)
        .ok_or(ErrorCode::TOO_MANY_DIGITS)
}
