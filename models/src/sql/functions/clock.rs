//! Functions on times of day and lengths of time.

use super::date::{at, moment, seconds};
use super::{Entry, entry, string, text_of};
use crate::sql::convert::Context;
use crate::sql::datetime::{MICROS_PER_SECOND, places_needed, read_offset};
use crate::sql::decimal::Rounding;
use crate::sql::eval::Outcome;
use crate::sql::{ErrorCode, Time, Value};

pub(super) const ALL: &[Entry] = &[
    entry("TIME", "c a", |args, _| Ok(args[0].clone())),
    entry("HOUR", "c i", |args, _| {
        Ok((micros(&args[0]).abs() / MICROS_PER_SECOND / 3600).into())
    }),
    entry("MINUTE", "c i", |args, _| {
        Ok((micros(&args[0]).abs() / MICROS_PER_SECOND / 60 % 60).into())
    }),
    entry("SECOND", "c i", |args, _| {
        Ok((micros(&args[0]).abs() / MICROS_PER_SECOND % 60).into())
    }),
    entry("MICROSECOND", "c i", |args, _| {
        Ok((micros(&args[0]).abs() % MICROS_PER_SECOND).into())
    }),
    // EXTRACT keeps the sign that the functions above drop.
    entry("not-negative", "a a", |args, _| {
        match text_of(&args[0]).starts_with('-') {
            true => Err(ErrorCode::ODD_DATE),
            false => Ok(args[0].clone()),
        }
    }),
    entry("TIME_TO_SEC", "c i", |args, _| {
        Ok((micros(&args[0]) / MICROS_PER_SECOND).into())
    }),
    entry("SEC_TO_TIME", "a a", |args, cx| {
        let (micros, places) = seconds(&args[0], Rounding::HalfAway, cx)?;
        time(micros, places, cx)
    }),
    entry("TIMEDIFF", "mm a", |args, cx| {
        if std::mem::discriminant(&args[0]) != std::mem::discriminant(&args[1]) {
            return Ok(Value::Null);
        }
        time(
            micros(&args[0]) - micros(&args[1]),
            places(&args[0]).max(places(&args[1])),
            cx,
        )
    }),
    entry("ADDTIME", "am a", |args, cx| add(args, 1, cx)),
    entry("SUBTIME", "am a", |args, cx| add(args, -1, cx)),
    entry("CONVERT_TZ", "dtt a", |args, _| {
        let (start, from) = (at(&args[0]), offset(&args[1])?);
        // MySQL leaves a time as it is if it is no Unix time.
        let is_unix =
            (MICROS_PER_SECOND..super::date::UNIX_MICROS.end).contains(&(start.as_micros() - from));
        let shift = if is_unix { offset(&args[2])? - from } else { 0 };
        moment(start.showing(start.places().or(Some(0))).add(shift))
    }),
];

/// Of a time, or of a moment since 1970.
fn micros(value: &Value) -> i64 {
    match value {
        Value::Time(time) => time.as_micros(),
        other => at(other).as_micros(),
    }
}

fn places(value: &Value) -> u8 {
    match value {
        Value::Time(time) => time.places(),
        other => at(other).places().unwrap_or(0),
    }
}

fn time(micros: i64, places: u8, cx: Context) -> Outcome {
    let nearest = Value::Time(Time::clamped(micros, places));
    if Time::new(micros, places).is_some() {
        Ok(nearest)
    } else {
        cx.warn(ErrorCode::WRONG_VALUE, nearest)
    }
}

/// What was given as text comes back as text.
fn add(args: &[Value], sign: i64, cx: Context) -> Outcome {
    let (start, Value::Time(length)) = (cx.datetime_or_time(&args[0])?, &args[1]) else {
        return Ok(Value::Null);
    };
    if start.is_null() {
        return Ok(start);
    }
    let (shift, keeps_type) = (
        sign * length.as_micros(),
        matches!(args[0], Value::DateTime(_) | Value::Time(_)) || args[0].moment().is_some(),
    );
    let places = if keeps_type {
        places(&start).max(length.places())
    } else {
        places_needed(micros(&start) + shift)
    };
    let end = match start {
        Value::DateTime(at) => Value::DateTime(
            at.showing(Some(places))
                .add(shift)
                .ok_or(ErrorCode::ODD_DATE)?,
        ),
        _ => time(micros(&start) + shift, places, cx)?,
    };
    if keeps_type {
        Ok(end)
    } else {
        string(text_of(&end))
    }
}

fn offset(zone: &Value) -> Result<i64, ErrorCode> {
    match text_of(zone).to_uppercase().as_str() {
        "UTC" | "GMT" | "SYSTEM" => Ok(0),
        other => read_offset(other).ok_or(ErrorCode::NAMED_ZONE),
    }
}
