//! Tells a scout what the evaluator compares, and which parts of a time it drops. See
//! [`locklab_sim::watch`].

use std::cmp::Ordering;

pub use locklab_sim::watch::is_on;
use locklab_sim::watch::{self, Place};

use super::datetime::{DateTime, MICROS_PER_DAY, MICROS_PER_SECOND};
use super::functions::Function;
use super::tree::Expr;
use super::value::Value;

/// What a part of a time starts over after, and how many of those show all its values.
#[derive(Clone, Copy)]
enum Period {
    Micros(i64, i64),
    Months(i64, i64),
}

const SECOND: Period = Period::Micros(MICROS_PER_SECOND, 1);
const MINUTE: Period = Period::Micros(60 * MICROS_PER_SECOND, 1);
const HOUR: Period = Period::Micros(3600 * MICROS_PER_SECOND, 1);
const DAY: Period = Period::Micros(MICROS_PER_DAY, 1);
const HALF_DAY: Period = Period::Micros(MICROS_PER_DAY / 2, 2);
const WEEK: Period = Period::Micros(MICROS_PER_DAY, 7);
/// Not every month has a 31st.
const MONTH: Period = Period::Months(1, 2);
const YEAR: Period = Period::Months(12, 1);
const YEAR_BY_NAMES: Period = Period::Months(1, 12);

/// Each period, with the functions and the letters of a format that have it.
#[rustfmt::skip]
const PERIODS: [(Period, &[&str], &str); 9] = [
    (SECOND, &["MICROSECOND"], "f"),
    (MINUTE, &["SECOND"], "sS"),
    (HOUR, &["MINUTE"], "i"),
    (HALF_DAY, &[], "hIlrp"),
    (DAY, &["HOUR", "TIME", "whole-time", "TIME_TO_SEC", "DATE", "TO_DAYS", "DATEDIFF"], "HkTdej"),
    (WEEK, &["DAYOFWEEK", "WEEKDAY", "DAYNAME"], "wWa"),
    (MONTH, &["DAY", "LAST_DAY"], "deDmc"),
    (YEAR, &["YEAR", "QUARTER", "MONTH", "DAYOFYEAR", "WEEK", "WEEKOFYEAR", "YEARWEEK"], "YymcjUuVvXx"),
    (YEAR_BY_NAMES, &["MONTHNAME"], "Mb"),
];

fn wrapped(place: Place, at: DateTime, period: Period) {
    let civil = at.civil();
    let months = i64::from(civil.year()) * 12 + i64::from(civil.month()) - 1;
    let (count, unit, turns) = match period {
        Period::Micros(unit, turns) => (at.as_micros(), unit, turns),
        Period::Months(unit, turns) => (months, unit, turns),
    };
    watch::wrapped(place, unit, count.div_euclid(unit), turns);
}

/// `right` is the expression of the second operand.
#[cold]
pub fn compared(right: &Expr, operands: [&Value; 2], ordering: Option<Ordering>, holds: bool) {
    watch::compared(Place::of(right), operands, ordering, holds);
}

#[cold]
pub fn called(call: &Expr, function: Function, args: &[Value]) {
    let name = function.name();
    let at = match (name, args.first()) {
        ("FLOOR" | "CEIL" | "ROUND" | "TRUNCATE", Some(number)) => {
            return watch::wrapped(Place::of(call), 1, number.rounded(), 2);
        }
        // As time goes on these can turn back, which would hide a window between two equal results.
        ("ABS" | "GREATEST" | "LEAST", Some(first)) => {
            let side = first.rounded().cmp(&args.get(1).map_or(0, Value::rounded));
            return watch::compared(Place::of(call), args, side, false);
        }
        ("FROM_UNIXTIME", Some(seconds)) => {
            DateTime::from_micros(seconds.rounded().saturating_mul(MICROS_PER_SECOND))
        }
        (_, first) => first.and_then(Value::datetime),
    };
    if let Some(at) = at {
        periods(name, args).for_each(|period| wrapped(Place::of(call), at, period));
    }
}

/// Those of the parts of a time that a call takes.
fn periods(name: &str, args: &[Value]) -> impl Iterator<Item = Period> {
    let has_layout = ["DATE_FORMAT", "TIME_FORMAT", "FROM_UNIXTIME"].contains(&name);
    let layout = args.get(1).filter(|_| has_layout).and_then(Value::to_text);
    PERIODS
        .into_iter()
        .filter_map(move |(period, names, letters)| {
            let mut specifiers = layout.iter().flat_map(|layout| layout.split('%').skip(1));
            let is_shown = specifiers.any(|rest| rest.starts_with(|one| letters.contains(one)));
            (is_shown || names.contains(&name)).then_some(period)
        })
}

/// What a call has given, which matters if it takes a part of a time or adds months.
#[cold]
pub fn gave(call: &Expr, function: Function, args: &[Value], result: &Value) {
    if function.name() == "add-months" || periods(function.name(), args).next().is_some() {
        dated(Place::of(call), result);
    }
}

/// A moment that lies some months from another.
#[cold]
pub fn moved_by_months(result: &Value) {
    dated(Place::ANY, result);
}

/// A moment counts by its day, and a text by its digits.
fn dated(place: Place, result: &Value) {
    let number = match result {
        Value::Int(int) => Some(i128::from(*int)),
        Value::DateTime(at) => Some(at.as_micros().div_euclid(MICROS_PER_DAY).into()),
        other => other.to_text().and_then(|text| {
            let digits = String::from_iter(text.chars().filter(char::is_ascii_digit));
            digits.parse().ok()
        }),
    };
    if let Some(number) = number {
        watch::dated(place, number);
    }
}

/// `%` and `DIV`.
#[cold]
pub fn divided(divisor: &Expr, left: &Value, right: &Value) {
    if let Some(turn) = left.rounded().checked_div(right.rounded()) {
        watch::wrapped(Place::of(divisor), 1, turn, 1);
    }
}

/// A moment from which all but its whole `unit`s of microseconds are dropped.
#[cold]
pub fn truncated(at: DateTime, unit: i64) {
    wrapped(Place::ANY, at, Period::Micros(unit, 1));
}

/// The same for units of months.
#[cold]
pub fn truncated_to_months(at: DateTime, months: i64) {
    wrapped(Place::ANY, at, Period::Months(months, 1));
}

/// `CURDATE()`.
#[cold]
pub fn took_the_date(now: DateTime) {
    wrapped(Place::ANY, now, DAY);
}
