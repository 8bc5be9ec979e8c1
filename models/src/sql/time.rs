//! TIME: a time of day, or a length of time.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use super::datetime::{DateTime, MICROS_PER_SECOND, PLACES_MAX, places_of, read_fraction};
use crate::sql::ErrorCode;

/// A TIME, from `-838:59:59` to `838:59:59`.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    micros: i64,
    /// How many places of a second it shows.
    places: u8,
}

impl Time {
    const MAX: i64 = 3_020_399 * MICROS_PER_SECOND;

    /// Reads `09:30`, `9:30:00.25`, `2 09:30:00`, `93000`, or the time of a date.
    pub fn parse(text: &str) -> Option<Time> {
        Time::read(text).ok().flatten()
    }

    /// As [`DateTime::read`].
    pub(crate) fn read(text: &str) -> Result<Option<Time>, ErrorCode> {
        let (text, odd) = (text.trim_matches(' '), ErrorCode::ODD_DATE);
        if let Ok(Some(at)) = DateTime::read(text)
            && text.len() >= "250131093000".len()
            && at.places().is_some()
        {
            let is_plain = !text.contains('T')
                && text
                    .split('.')
                    .nth(1)
                    .is_none_or(|fraction| fraction.len() <= PLACES_MAX.into());
            return is_plain.then_some(Some(at.time())).ok_or(odd);
        }
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (days, clock) = whole
            .split_once(' ')
            .filter(|(_, clock)| clock.contains(':'))
            .unwrap_or(("0", whole));
        let number = |digits: &str| {
            let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit());
            digits
                .parse::<u32>()
                .ok()
                .filter(|_| is_plain)
                .map(i64::from)
                .ok_or(odd)
        };
        let (hours, minutes, seconds) = match clock
            .split(':')
            .map(number)
            .collect::<Result<Vec<_>, _>>()?[..]
        {
            [packed] => (packed / 10_000, packed / 100 % 100, packed % 100),
            [hours, minutes] if fraction.is_empty() => (hours, minutes, 0),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return Err(odd),
        };
        if minutes >= 60 || seconds >= 60 {
            return if hours > 838 { Err(odd) } else { Ok(None) };
        }
        let (micros, places) = read_fraction(fraction).ok_or(odd)?;
        let seconds = ((number(days)? * 24 + hours) * 60 + minutes) * 60 + seconds;
        let micros = seconds
            .saturating_mul(MICROS_PER_SECOND)
            .saturating_add(micros);
        Time::new(
            if text.starts_with('-') {
                -micros
            } else {
                micros
            },
            places,
        )
        .map(Some)
        .ok_or(odd)
    }

    pub(crate) fn new(micros: i64, places: u8) -> Option<Time> {
        (-Time::MAX..=Time::MAX)
            .contains(&micros)
            .then_some(Time { micros, places })
    }

    pub(crate) fn clamped(micros: i64, places: u8) -> Time {
        Time {
            micros: micros.clamp(-Time::MAX, Time::MAX),
            places,
        }
    }

    /// Its length in microseconds.
    pub fn as_micros(self) -> i64 {
        self.micros
    }

    pub(crate) fn places(self) -> u8 {
        self.places
    }

    /// Rounded to the places of another.
    pub(crate) fn like(self, other: Time) -> Time {
        self.round(10_i64.pow((PLACES_MAX - other.places).into()))
    }

    pub(crate) fn round(self, unit: i64) -> Time {
        let units = (self.micros + self.micros.signum() * (unit / 2)) / unit;
        Time::clamped(units * unit, places_of(unit).unwrap_or(0))
    }
}

impl Ord for Time {
    fn cmp(&self, other: &Time) -> Ordering {
        self.micros.cmp(&other.micros)
    }
}

impl PartialOrd for Time {
    fn partial_cmp(&self, other: &Time) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Time {
    fn eq(&self, other: &Time) -> bool {
        self.micros == other.micros
    }
}

impl Eq for Time {}

impl Hash for Time {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.micros.hash(hasher);
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, micros) = (if self.micros < 0 { "-" } else { "" }, self.micros.abs());
        let seconds = micros / MICROS_PER_SECOND;
        write!(
            f,
            "{sign}{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )?;
        if self.places > 0 {
            let fraction =
                micros % MICROS_PER_SECOND / 10_i64.pow((PLACES_MAX - self.places).into());
            write!(f, ".{fraction:00$}", usize::from(self.places))?;
        }
        Ok(())
    }
}
