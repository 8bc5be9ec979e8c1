//! Dates, timestamps and intervals, in a session whose time zone is UTC.

use super::super::types::cast::moment;
use super::super::types::interval::Interval;
use super::super::types::{Type, int, micros, string};
use super::Body::{Built, Own};
use super::number::as_type;
use super::{Overload, Result, shared, strict};
use crate::sql::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::sql::eval::Outcome;
use crate::sql::sqlstate::DIVISION_BY_ZERO;
use crate::sql::tree::Expr;
use crate::sql::{DateTime, Decimal, ErrorCode, SqlError, Value, watch};

const ZONED: Type = Type::TIMESTAMPTZ;
const LOCAL: Type = Type::TIMESTAMP;
const DATE: Type = Type::Date;
const SPAN: Type = Type::Interval;
const INT: Type = Type::INT;
const TEXT: Type = Type::TEXT;
const DOUBLE: Type = Type::DOUBLE;

#[rustfmt::skip]
pub(super) const ALL: &[Overload] = &[
    Overload("+", &[ZONED, SPAN], ZONED, Own(|args| later(&args[0], Interval::of(&args[1])))),
    Overload("+", &[LOCAL, SPAN], LOCAL, Own(|args| later(&args[0], Interval::of(&args[1])))),
    Overload("+", &[SPAN, ZONED], ZONED, Own(|args| later(&args[1], Interval::of(&args[0])))),
    Overload("+", &[SPAN, LOCAL], LOCAL, Own(|args| later(&args[1], Interval::of(&args[0])))),
    Overload("-", &[ZONED, SPAN], ZONED, Own(|args| later(&args[0], Interval::of(&args[1]).negated()))),
    Overload("-", &[LOCAL, SPAN], LOCAL, Own(|args| later(&args[0], Interval::of(&args[1]).negated()))),
    Overload("-", &[ZONED, ZONED], SPAN, Own(|args| Ok(Interval::between(micros(&args[0]) - micros(&args[1])).into()))),
    Overload("-", &[LOCAL, LOCAL], SPAN, Own(|args| Ok(Interval::between(micros(&args[0]) - micros(&args[1])).into()))),
    Overload("+", &[DATE, INT], DATE, Own(|args| days_later(&args[0], int(&args[1])))),
    Overload("+", &[INT, DATE], DATE, Own(|args| days_later(&args[1], int(&args[0])))),
    Overload("-", &[DATE, INT], DATE, Own(|args| days_later(&args[0], -int(&args[1])))),
    Overload("-", &[DATE, DATE], INT, Own(|args| Ok(((micros(&args[0]) - micros(&args[1])) / MICROS_PER_DAY).into()))),
    Overload("+", &[DATE, Type::Time], LOCAL, Own(|args| moment(micros(&args[0]) + micros(&args[1]), LOCAL))),
    Overload("+", &[SPAN, SPAN], SPAN, Own(|args| Ok(Interval::of(&args[0]).plus(Interval::of(&args[1]))?.into()))),
    Overload("-", &[SPAN, SPAN], SPAN, Own(|args| Ok(Interval::of(&args[0]).plus(Interval::of(&args[1]).negated())?.into()))),
    Overload("-", &[SPAN], SPAN, Own(|args| Ok(Interval::of(&args[0]).negated().into()))),
    Overload("*", &[SPAN, DOUBLE], SPAN, Own(|args| Ok(Interval::of(&args[0]).times(args[1].double())?.into()))),
    Overload("*", &[DOUBLE, SPAN], SPAN, Own(|args| Ok(Interval::of(&args[1]).times(args[0].double())?.into()))),
    Overload("/", &[SPAN, DOUBLE], SPAN, Own(|args| match args[1].double() {
        0.0 => Err(DIVISION_BY_ZERO),
        divisor => Ok(Interval::of(&args[0]).times(1.0 / divisor)?.into()),
    })),
    Overload("make_interval", &[INT, INT, INT, INT, INT, INT, DOUBLE], SPAN, Own(make_interval)),
    Overload("to_timestamp", &[DOUBLE], ZONED, Own(|args| moment((args[0].double() * 1e6).round() as i64, ZONED))),
    Overload("timezone", &[TEXT, ZONED], LOCAL, Own(in_utc)),
    Overload("timezone", &[TEXT, LOCAL], ZONED, Own(in_utc)),
    Overload("date", &[ZONED], DATE, Own(|args| truncate("day", &args[0]))),
    Overload("date_trunc", &[TEXT, ZONED], ZONED, Own(|args| truncate(string(&args[0]), &args[1]))),
    Overload("date_trunc", &[TEXT, LOCAL], LOCAL, Own(|args| truncate(string(&args[0]), &args[1]))),
    Overload("extract", &[TEXT, ZONED], Type::NUMERIC, Built(extract)),
    Overload("extract", &[TEXT, SPAN], Type::NUMERIC, Built(seconds_of)),
    Overload("date_part", &[TEXT, ZONED], DOUBLE, Built(|args| Ok(as_type(extract(args)?, DOUBLE)))),
    Overload("date_part", &[TEXT, SPAN], DOUBLE, Built(|args| Ok(as_type(seconds_of(args)?, DOUBLE)))),
];

fn datetime(value: &Value) -> std::result::Result<DateTime, ErrorCode> {
    DateTime::from_micros(micros(value)).ok_or(ErrorCode::ODD_DATE)
}

fn later(start: &Value, interval: Interval) -> Outcome {
    let has_months = interval.months != 0;
    let result = moment(interval.after(datetime(start)?)?, ZONED)?;
    if has_months && watch::is_on() {
        watch::moved_by_months(&result);
    }
    Ok(result)
}

fn days_later(start: &Value, days: i64) -> Outcome {
    moment(
        micros(start).saturating_add(days.saturating_mul(MICROS_PER_DAY)),
        DATE,
    )
}

fn make_interval(args: &[Value]) -> Outcome {
    let units = ["year", "month", "week", "day", "hour", "minute", "second"]
        .into_iter()
        .filter_map(Interval::unit);
    let sum = units
        .zip(args)
        .try_fold(Interval::default(), |sum, (unit, count)| {
            sum.plus(unit.times(count.double())?)
        });
    Ok(sum?.into())
}

fn in_utc(args: &[Value]) -> Outcome {
    let is_utc = ["utc", "gmt", "etc/utc"].contains(&string(&args[0]).to_lowercase().as_str());
    is_utc.then(|| args[1].clone()).ok_or(ErrorCode::ODD_VALUE)
}

fn truncate(unit: &str, value: &Value) -> Outcome {
    let (at, unit) = (
        datetime(value)?,
        Interval::unit(unit).ok_or(ErrorCode::ODD_VALUE)?,
    );
    if unit.months > 0 {
        if watch::is_on() {
            watch::truncated_to_months(at, unit.months);
        }
        let date = at.civil().date();
        let first = if unit.months == 1 {
            date.first_of_month()
        } else {
            date.first_of_year()
        };
        return DateTime::from_civil(first.into())
            .map(Value::DateTime)
            .ok_or(ErrorCode::ODD_DATE);
    }
    // A week begins on a Monday, and 1970 began on a Thursday.
    let shifted = at
        .add(if unit.days == 7 {
            3 * MICROS_PER_DAY
        } else {
            0
        })
        .ok_or(ErrorCode::ODD_DATE)?;
    if watch::is_on() {
        watch::truncated(shifted, unit.length());
    }
    moment(
        at.as_micros() - shifted.as_micros().rem_euclid(unit.length()),
        ZONED,
    )
}

fn field(args: &mut Vec<Expr>) -> String {
    match args.remove(0) {
        Expr::Value(name) => string(&name).to_lowercase(),
        _ => "a computed field".to_owned(),
    }
}

fn seconds(micros: i64) -> Outcome {
    Ok(Value::Decimal(Decimal::new(micros.into(), 6)))
}

fn extract(mut args: Vec<Expr>) -> Result<Expr> {
    let part = match field(&mut args).as_str() {
        "epoch" => return Ok(strict("epoch", args, |args| seconds(micros(&args[0])))),
        "dow" => strict("dow", [shared("DAYOFWEEK", args)], |args| {
            Ok((int(&args[0]) - 1).into())
        }),
        "isodow" => strict("isodow", [shared("WEEKDAY", args)], |args| {
            Ok((int(&args[0]) + 1).into())
        }),
        "doy" => shared("DAYOFYEAR", args),
        "week" => shared("WEEKOFYEAR", args),
        name @ ("year" | "quarter" | "month" | "day" | "hour" | "minute") => {
            shared(&name.to_uppercase(), args)
        }
        other => return Err(SqlError::unsupported(format!("extracting {other}"))),
    };
    Ok(as_type(part, Type::NUMERIC))
}

fn seconds_of(mut args: Vec<Expr>) -> Result<Expr> {
    match field(&mut args).as_str() {
        "epoch" => Ok(strict("epoch of an interval", args, |args| {
            // Twelve months of 30 days lack 5¼ days of a year.
            let interval = Interval::of(&args[0]);
            seconds(interval.length() + interval.months / 12 * 126 * 3600 * MICROS_PER_SECOND)
        })),
        other => Err(SqlError::unsupported(format!(
            "extracting {other} from an interval"
        ))),
    }
}
