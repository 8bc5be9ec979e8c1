//! Functions on dates.

use jiff::{Span, civil};

use super::{Entry, entry};
use crate::sql::convert::Context;
use crate::sql::datetime::{
    MICROS_PER_DAY, MICROS_PER_SECOND, PLACES_MAX, full_year, places_needed,
};
use crate::sql::decimal::{Decimal, Rounding};
use crate::sql::eval::Outcome;
use crate::sql::{DateTime, ErrorCode, Time, Value};

/// The days from the year 0 to 1970, as TO_DAYS counts them.
const EPOCH_DAYS: i64 = 719_528;
/// MySQL's Unix times end in the year 3001.
pub(super) const UNIX_MICROS: std::ops::Range<i64> = 0..32_536_771_200 * MICROS_PER_SECOND;

/// The bits of WEEK's mode.
pub(super) const FROM_MONDAY: i64 = 1;
pub(super) const NO_WEEK_ZERO: i64 = 2;
const OTHER_FIRST_WEEK: i64 = 4;
pub(super) const ISO_WEEKS: i64 = FROM_MONDAY | NO_WEEK_ZERO;

pub(super) const ALL: &[Entry] = &[
    entry("DATE", "d d", |args, _| {
        moment(Some(at(&args[0]).floor(MICROS_PER_DAY)))
    }),
    entry("TIMESTAMP", "d[c] a", |args, _| {
        let time = args
            .get(1)
            .map_or(Ok(None), Value::read_time)?
            .unwrap_or(Time::clamped(0, 0));
        let start = at(&args[0]);
        moment(Some(
            start
                .showing(start.places().max(Some(time.places())))
                .add(time.as_micros())
                .ok_or(ErrorCode::ODD_DATE)?,
        ))
    }),
    entry("YEAR", "d u", |args, _| field(args, |at| at.year().into())),
    entry("QUARTER", "d i", |args, _| {
        field(args, |at| (i64::from(at.month()) + 2) / 3)
    }),
    entry("MONTH", "d i", |args, _| {
        field(args, |at| at.month().into())
    }),
    entry("DAY DAYOFMONTH", "d i", |args, _| {
        field(args, |at| at.day().into())
    }),
    entry("DAYOFYEAR", "d i", |args, _| {
        field(args, |at| at.day_of_year().into())
    }),
    entry("DAYOFWEEK", "d i", |args, _| {
        field(args, |at| at.weekday().to_sunday_one_offset().into())
    }),
    entry("WEEKDAY", "d i", |args, _| {
        field(args, |at| at.weekday().to_monday_zero_offset().into())
    }),
    entry("LAST_DAY", "d d", |args, _| {
        moment(date(at(&args[0]).civil().date().last_of_month()))
    }),
    entry("WEEKOFYEAR", "d i", |args, _| {
        field(args, |at| week(at.date(), ISO_WEEKS).1)
    }),
    entry("WEEK", "d[i] i", |args, _| {
        let mode = args.get(1).map_or(0, Value::rounded);
        Ok(week(at(&args[0]).civil().date(), mode).1.into())
    }),
    entry("YEARWEEK", "d[i] i", |args, _| {
        let mode = args.get(1).map_or(0, Value::rounded) | NO_WEEK_ZERO;
        let (year, week) = week(at(&args[0]).civil().date(), mode);
        Ok((year * 100 + week).into())
    }),
    entry("FROM_DAYS", "i d", |args, _| {
        let micros = args[0]
            .rounded()
            .saturating_sub(EPOCH_DAYS)
            .saturating_mul(MICROS_PER_DAY);
        moment(Some(
            DateTime::from_micros(micros)
                .ok_or(ErrorCode::ODD_DATE)?
                .floor(MICROS_PER_DAY),
        ))
    }),
    entry("MAKEDATE", "ii d", |args, _| {
        let (year, day) = (full_year(args[0].rounded()), args[1].rounded());
        let first = year
            .try_into()
            .ok()
            .filter(|year| *year > 0 && day > 0)
            .and_then(|year| date(civil::Date::new(year, 1, 1).ok()?));
        moment(first.and_then(|first| first.add((day - 1).checked_mul(MICROS_PER_DAY)?)))
    }),
    entry("TO_DAYS", "d i", |args, _| {
        Ok((days(&args[0]) + EPOCH_DAYS).into())
    }),
    entry("DATEDIFF", "dd i", |args, _| {
        Ok((days(&args[0]) - days(&args[1])).into())
    }),
    entry("UNIX_TIMESTAMP", "d a", |args, _| {
        let at = at(&args[0]);
        let micros = Some(at.as_micros())
            .filter(|micros| UNIX_MICROS.contains(micros) && *micros >= MICROS_PER_SECOND)
            .unwrap_or(0);
        Ok(match at.places() {
            None | Some(0) => Value::Int(micros / MICROS_PER_SECOND),
            Some(places) if micros % MICROS_PER_SECOND == 0 => {
                Value::Decimal(Decimal::from(micros / MICROS_PER_SECOND).showing(places.into()))
            }
            Some(places) => Value::Decimal(
                Decimal::new(micros.into(), PLACES_MAX.into()).showing(places.into()),
            ),
        })
    }),
    // In these four, the last argument is the unit: so many microseconds, or so many months.
    entry("add-micros", "aai a", |args, cx| {
        let unit = args[2].rounded();
        // Only seconds can have a fraction.
        let (micros, places) = match unit.abs() {
            MICROS_PER_SECOND => seconds(&args[1], Rounding::ToZero, cx)
                .map(|(micros, places)| (micros.checked_mul(unit.signum()), Some(places)))?,
            size => (
                count(&args[1], cx)?.checked_mul(unit),
                if size == 1 {
                    Some(PLACES_MAX)
                } else {
                    (size < MICROS_PER_DAY).then_some(0)
                },
            ),
        };
        if let (Value::Time(time), Some(places)) = (&args[0], places) {
            let end = micros.and_then(|micros| {
                Time::new(
                    time.as_micros().checked_add(micros)?,
                    places.max(time.places()),
                )
            });
            return end.map(Value::Time).ok_or(ErrorCode::ODD_DATE);
        }
        shift(&args[0], cx, |start| {
            start.showing(start.places().max(places)).add(micros?)
        })
    }),
    entry("add-months", "aai a", |args, cx| {
        let months = count(&args[1], cx)?.checked_mul(args[2].rounded());
        shift(&args[0], cx, |start| {
            let end = start
                .civil()
                .checked_add(Span::new().try_months(months?).ok()?)
                .ok()?;
            Some(DateTime::from_civil(end)?.showing(start.places()))
        })
    }),
    entry("micros-between", "ddi i", |args, _| {
        Ok(((at(&args[1]).as_micros() - at(&args[0]).as_micros()) / args[2].rounded()).into())
    }),
    entry("months-between", "ddi i", |args, _| {
        Ok((months_between(at(&args[0]), at(&args[1])) / args[2].rounded()).into())
    }),
];

pub(super) fn at(value: &Value) -> DateTime {
    value.datetime().expect("the signature asks for a date")
}

pub(super) fn moment(at: Option<DateTime>) -> Outcome {
    Ok(at.map_or(Value::Null, Value::DateTime))
}

pub(super) fn date(date: civil::Date) -> Option<DateTime> {
    Some(DateTime::from_civil(date.into())?.floor(MICROS_PER_DAY))
}

/// The year that a day's week belongs to, and the week's number.
pub(super) fn week(day: civil::Date, mode: i64) -> (i64, i64) {
    let from_monday = mode & FROM_MONDAY != 0;
    let weekday = if from_monday {
        day.weekday().to_monday_zero_offset()
    } else {
        day.weekday().to_sunday_zero_offset()
    };
    // A week belongs to the year of its fourth day, or else of its first.
    let deciding = if from_monday == (mode & OTHER_FIRST_WEEK == 0) {
        3
    } else {
        0
    };
    let shift = i64::from(deciding - weekday);
    let (year, nth) = if mode & NO_WEEK_ZERO == 0 {
        (day.year(), i64::from(day.day_of_year()) + shift)
    } else {
        let deciding = day.saturating_add(Span::new().days(shift));
        (deciding.year(), deciding.day_of_year().into())
    };
    (year.into(), (nth + 6) / 7)
}

fn field(args: &[Value], of: fn(civil::DateTime) -> i64) -> Outcome {
    Ok(of(at(&args[0]).civil()).into())
}

fn days(value: &Value) -> i64 {
    at(value).as_micros().div_euclid(MICROS_PER_DAY)
}

fn count(value: &Value, cx: Context) -> Result<i64, ErrorCode> {
    if matches!(value, Value::Double(_)) && value.as_int().is_none() {
        return Err(ErrorCode::ODD_MIXTURE);
    }
    cx.integer(value)?
        .try_into()
        .or(Err(ErrorCode::TOO_MANY_DIGITS))
}

/// A number of seconds as microseconds, and the places of a second that its type has.
pub(super) fn seconds(
    value: &Value,
    rounding: Rounding,
    cx: Context,
) -> Result<(i64, u8), ErrorCode> {
    let places = match value.number() {
        Value::Int(_) => 0,
        Value::Decimal(decimal) if decimal != decimal.settled() => {
            return Err(ErrorCode::ODD_MIXTURE);
        }
        Value::Decimal(decimal) => decimal.places().min(PLACES_MAX.into()) as u8,
        _ => PLACES_MAX,
    };
    let micros = || {
        cx.exact(value).map(|seconds| {
            seconds
                .round(places.into(), rounding)?
                .multiply(&MICROS_PER_SECOND.into())?
                .whole()
        })
    };
    Ok((
        micros()?
            .and_then(|micros| micros.try_into().ok())
            .ok_or(ErrorCode::ODD_DATE)?,
        places,
    ))
}

/// What was given as text comes back as text.
fn shift(start: &Value, cx: Context, by: impl FnOnce(DateTime) -> Option<DateTime>) -> Outcome {
    if let Value::Time(_) = start {
        return Err(ErrorCode::ODD_MIXTURE);
    }
    let Some(at) = cx.datetime(start)? else {
        return Ok(Value::Null);
    };
    let end = by(at).ok_or(ErrorCode::ODD_DATE)?;
    Ok(match start {
        _ if matches!(start, Value::DateTime(_)) || start.moment().is_some() => {
            Value::DateTime(end)
        }
        _ => end
            .showing(end.places().map(|_| places_needed(end.as_micros())))
            .text()
            .as_str()
            .into(),
    })
}

fn months_between(from: DateTime, to: DateTime) -> i64 {
    if to < from {
        return -months_between(to, from);
    }
    let (from, to) = (from.civil(), to.civil());
    let months = |at: civil::DateTime| i64::from(at.year()) * 12 + i64::from(at.month());
    months(to) - months(from) - i64::from((to.day(), to.time()) < (from.day(), from.time()))
}
