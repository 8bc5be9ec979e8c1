//! Functions on numbers.

use super::{Entry, entry};
use crate::sql::convert::Context;
use crate::sql::decimal::Rounding;
use crate::sql::eval::Outcome;
use crate::sql::{ErrorCode, Value};

pub(super) const ALL: &[Entry] = &[
    entry("ABS", "n n", |args, _| match &args[0] {
        Value::Int(int) => int.checked_abs().map(Value::Int).ok_or(ErrorCode::OVERFLOW),
        Value::Decimal(decimal) if decimal.sign() < 0 => Ok(Value::Decimal(decimal.negated())),
        Value::Double(number) => double(number.get().abs()),
        other => Ok(other.clone()),
    }),
    entry("SIGN", "f i", |args, _| {
        Ok(Value::Int(
            args[0]
                .double()
                .partial_cmp(&0.0)
                .map_or(0, |order| order as i64),
        ))
    }),
    entry("FLOOR", "n n", |args, _| to_whole(args, Rounding::Down)),
    entry("CEIL CEILING", "n n", |args, _| {
        to_whole(args, Rounding::Up)
    }),
    entry("ROUND", "n[i] n", |args, _| {
        to_places(args, Rounding::HalfAway)
    }),
    entry("TRUNCATE", "ni n", |args, _| {
        to_places(args, Rounding::ToZero)
    }),
    entry("POW POWER", "ff f", |args, _| {
        double(args[0].double().powf(args[1].double()))
    }),
    entry("SQRT", "f f", |args, _| {
        Ok(Value::from_double(args[0].double().sqrt()).into())
    }),
    entry("EXP", "f f", |args, _| double(args[0].double().exp())),
    entry("LN", "f f", |args, cx| logarithm(args[0].double().ln(), cx)),
    entry("LOG2", "f f", |args, cx| {
        logarithm(args[0].double().log2(), cx)
    }),
    entry("LOG10", "f f", |args, cx| {
        logarithm(args[0].double().log10(), cx)
    }),
    entry("LOG", "f[f] f", |args, cx| match args {
        [base, number] if base.double() > 0.0 => {
            logarithm(number.double().ln() / base.double().ln(), cx)
        }
        [number] => logarithm(number.double().ln(), cx),
        _ => logarithm(f64::NAN, cx),
    }),
    entry("&", "uu u", |args, _| {
        bits(args[0].rounded() & args[1].rounded())
    }),
    entry("|", "uu u", |args, _| {
        bits(args[0].rounded() | args[1].rounded())
    }),
    entry("^", "uu u", |args, _| {
        bits(args[0].rounded() ^ args[1].rounded())
    }),
    entry("~", "u u", |args, _| bits(!args[0].rounded())),
    entry("<<", "uu u", |args, _| shift(args, u64::unbounded_shl)),
    entry(">>", "uu u", |args, _| shift(args, u64::unbounded_shr)),
    entry("BIT_COUNT", "u i", |args, _| {
        Ok(Value::Int(args[0].rounded().count_ones().into()))
    }),
    entry("xor", "nn i", |args, _| {
        Ok((args[0].is_true() != args[1].is_true()).into())
    }),
    // Multiples of the golden ratio spread evenly, and never repeat.
    entry("rand", "f f", |args, _| {
        double((args[0].double() * 0.618_033_988_749_895).fract())
    }),
];

pub(super) fn bits(bits: i64) -> Outcome {
    Ok(Value::whole(bits.cast_unsigned().into()))
}

fn double(double: f64) -> Outcome {
    Value::from_double(double).ok_or(ErrorCode::OVERFLOW)
}

fn logarithm(result: f64, cx: Context) -> Outcome {
    Value::from_double(result).map_or_else(|| cx.warn(ErrorCode::NO_LOGARITHM, Value::Null), Ok)
}

fn shift(args: &[Value], shift: fn(u64, u32) -> u64) -> Outcome {
    let by = u32::try_from(args[1].rounded()).unwrap_or(u32::MAX);
    bits(shift(args[0].rounded().cast_unsigned(), by).cast_signed())
}

fn to_whole(args: &[Value], rounding: Rounding) -> Outcome {
    let rounded = to_places(args, rounding)?;
    Ok(rounded
        .as_int()
        .filter(|_| matches!(rounded, Value::Decimal(_)))
        .map_or(rounded, Value::Int))
}

fn to_places(args: &[Value], rounding: Rounding) -> Outcome {
    let places = args.get(1).map_or(0, Value::rounded);
    if let Value::Double(number) = &args[0] {
        let (number, unit) = (
            number.get(),
            format!("1e{}", places.unsigned_abs())
                .parse()
                .unwrap_or(f64::INFINITY),
        );
        let round = match rounding {
            Rounding::HalfAway => f64::round_ties_even,
            Rounding::ToZero => f64::trunc,
            Rounding::Down => f64::floor,
            Rounding::Up => f64::ceil,
        };
        return double(match places {
            ..0 if unit.is_infinite() => 0.0,
            ..0 => round(number / unit) * unit,
            _ if (number * unit).is_finite() => round(number * unit) / unit,
            _ => number,
        });
    }
    let number = args[0].exact()?;
    let rounded = number
        .round(places.min(number.places().into()), rounding)
        .ok_or(ErrorCode::TOO_MANY_DIGITS)?;
    match args[0] {
        _ if args[0].integer().is_some() && places < 0 => Value::Decimal(rounded)
            .as_int()
            .map(Value::Int)
            .ok_or(ErrorCode::TOO_MANY_DIGITS),
        Value::Int(_) => Ok(args[0].clone()),
        _ => Ok(Value::Decimal(rounded)),
    }
}
