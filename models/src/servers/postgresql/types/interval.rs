//! Intervals: months, days and microseconds, which stay apart since their lengths vary.

use std::fmt;

use super::text::clock;
use super::{elements, int, list};
use crate::sql::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::sql::sqlstate::{DATETIME_OVERFLOW, INVALID_DATETIME};
use crate::sql::{DateTime, ErrorCode, Time, Value};

const DAYS_PER_MONTH: i64 = 30;
/// Far beyond any date that the model has, and low enough that no sum of two overflows.
const MICROS_MAX: f64 = 1e18;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

impl Interval {
    pub const fn new(months: i64, days: i64, micros: i64) -> Interval {
        Interval {
            months,
            days,
            micros,
        }
    }

    /// One of a unit, in any of its spellings.
    pub fn unit(name: &str) -> Option<Interval> {
        Some(match name.to_lowercase().as_str() {
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Interval::new(0, 0, 1),
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Interval::new(0, 0, 1000),
            "second" | "seconds" | "s" | "sec" | "secs" => Interval::new(0, 0, MICROS_PER_SECOND),
            "minute" | "minutes" | "m" | "min" | "mins" => {
                Interval::new(0, 0, 60 * MICROS_PER_SECOND)
            }
            "hour" | "hours" | "h" | "hr" | "hrs" => Interval::new(0, 0, 3600 * MICROS_PER_SECOND),
            "day" | "days" | "d" => Interval::new(0, 1, 0),
            "week" | "weeks" | "w" => Interval::new(0, 7, 0),
            "month" | "months" | "mon" | "mons" => Interval::new(1, 0, 0),
            "year" | "years" | "y" | "yr" | "yrs" => Interval::new(12, 0, 0),
            _ => return None,
        })
    }

    pub fn of(value: &Value) -> Interval {
        let mut parts = elements(value).skip(1).map(int);
        let mut next = || parts.next().unwrap_or_default();
        Interval::new(next(), next(), next())
    }

    /// The time between two moments, in days and less.
    pub fn between(micros: i64) -> Interval {
        Interval::new(0, micros / MICROS_PER_DAY, micros % MICROS_PER_DAY)
    }

    /// In microseconds, with months of 30 days. Intervals are compared by it.
    pub fn length(self) -> i64 {
        (self.months * DAYS_PER_MONTH + self.days) * MICROS_PER_DAY + self.micros
    }

    fn checked(self) -> Result<Interval, ErrorCode> {
        let days = self.months.abs() as f64 * DAYS_PER_MONTH as f64 + self.days.abs() as f64;
        (days * MICROS_PER_DAY as f64 + (self.micros as f64).abs() < MICROS_MAX)
            .then_some(self)
            .ok_or(DATETIME_OVERFLOW)
    }

    pub fn plus(self, other: Interval) -> Result<Interval, ErrorCode> {
        Interval::new(
            self.months + other.months,
            self.days + other.days,
            self.micros + other.micros,
        )
        .checked()
    }

    pub fn negated(self) -> Interval {
        Interval::new(-self.months, -self.days, -self.micros)
    }

    /// A fraction of a month becomes days, and one of a day becomes time.
    pub fn times(self, factor: f64) -> Result<Interval, ErrorCode> {
        let within = |number: f64| {
            (number.abs() < MICROS_MAX)
                .then_some(number)
                .ok_or(DATETIME_OVERFLOW)
        };
        let tidy = |number: f64| (number * 1e6).round() / 1e6;
        let (months, days) = (
            within(self.months as f64 * factor)?,
            within(self.days as f64 * factor)?,
        );
        let of_months = tidy(months.fract() * DAYS_PER_MONTH as f64);
        let seconds = tidy((days.fract() + of_months.fract()) * 86_400.0);
        let whole_days = days as i64 + of_months as i64 + (seconds / 86_400.0) as i64;
        let micros = within(self.micros as f64 * factor + seconds % 86_400.0 * 1e6)?;
        Interval::new(months as i64, whole_days, micros.round_ties_even() as i64).checked()
    }

    /// The moment that it leads to. A day past a month's end becomes its last.
    pub fn after(self, start: DateTime) -> Result<i64, ErrorCode> {
        let months = jiff::Span::new().try_months(self.months).ok();
        let moved =
            months.and_then(|months| DateTime::from_civil(start.civil().checked_add(months).ok()?));
        Ok(
            moved.ok_or(ErrorCode::ODD_DATE)?.as_micros()
                + self.days * MICROS_PER_DAY
                + self.micros,
        )
    }

    /// Reads `1 day 02:00:00`, `500ms`, `2 hours ago` or `PT30S`.
    pub fn read(text: &str) -> Result<Interval, ErrorCode> {
        let (text, is_past) = text
            .strip_suffix(" ago")
            .map_or((text, false), |rest| (rest, true));
        let (mut rest, mut sum) = (
            text.trim_start_matches(['@', 'P', ' ']),
            Interval::default(),
        );
        let mut is_in_the_date = text.starts_with('P');
        if !text.contains(|letter: char| letter.is_ascii_digit()) {
            return Err(if text.contains("infinity") {
                ErrorCode::ODD_DATE
            } else {
                INVALID_DATETIME
            });
        }
        while !rest.is_empty() {
            if let Some(time) = rest.strip_prefix('T') {
                (rest, is_in_the_date) = (time, false);
            }
            let (number, after) = rest.split_at(
                rest.find(|letter: char| letter.is_alphabetic() || letter == ' ')
                    .unwrap_or(rest.len()),
            );
            let after = after.trim_start();
            let length = after
                .find(|letter: char| !letter.is_alphabetic())
                .unwrap_or(after.len());
            let (unit, after) = after.split_at(if text.starts_with('P') {
                length.min(1)
            } else {
                length
            });
            let part = match unit {
                "" if number.contains(':') => Interval::new(
                    0,
                    0,
                    Time::parse(number.trim_start_matches('+'))
                        .ok_or(ErrorCode::ODD_DATE)?
                        .as_micros(),
                ),
                _ => {
                    let unit = match unit {
                        "" if after.is_empty() => "second",
                        "" => "day",
                        "M" if is_in_the_date => "month",
                        other => other,
                    };
                    let count: f64 = number.parse().or(Err(ErrorCode::ODD_DATE))?;
                    Interval::unit(unit).ok_or(INVALID_DATETIME)?.times(count)?
                }
            };
            (sum, rest) = (sum.plus(part)?, after.trim_start_matches([' ', ',']));
        }
        Ok(if is_past { sum.negated() } else { sum })
    }
}

/// Its length comes first, so that values sort by that.
impl From<Interval> for Value {
    fn from(interval: Interval) -> Value {
        list(
            [
                interval.length(),
                interval.months,
                interval.days,
                interval.micros,
            ]
            .map(Value::Int),
        )
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut parts, mut follows_a_minus) = (Vec::new(), false);
        let mut sign = |count: i64| match std::mem::replace(&mut follows_a_minus, count < 0) {
            _ if count < 0 => "-",
            true => "+",
            false => "",
        };
        for (count, unit) in [
            (self.months / 12, "year"),
            (self.months % 12, "mon"),
            (self.days, "day"),
        ] {
            if count != 0 {
                parts.push(format!(
                    "{}{} {unit}{}",
                    sign(count),
                    count.abs(),
                    if count == 1 { "" } else { "s" }
                ));
            }
        }
        if self.micros != 0 || parts.is_empty() {
            parts.push(format!(
                "{}{}",
                sign(self.micros),
                clock(self.micros.unsigned_abs())
            ));
        }
        f.write_str(&parts.join(" "))
    }
}
