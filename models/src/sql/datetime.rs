//! Dates, with or without a time of day. The server's time zone is UTC.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use jiff::{SignedDuration, civil};
use locklab_sim::Wall;

use super::time::Time;
use crate::sql::ErrorCode;

const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// Of a second's fraction.
pub const PLACES_MAX: u8 = 6;

/// A DATETIME or a DATE from the year 1 to 9999. A DATE equals its midnight.
#[derive(Clone, Copy, Debug)]
pub struct DateTime {
    /// Since 1970.
    micros: i64,
    /// How many places of a second it shows. A DATE has no time at all.
    places: Option<u8>,
}

impl PartialEq for DateTime {
    fn eq(&self, other: &DateTime) -> bool {
        self.micros == other.micros
    }
}

impl Eq for DateTime {}

impl PartialOrd for DateTime {
    fn partial_cmp(&self, other: &DateTime) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for DateTime {
    fn cmp(&self, other: &DateTime) -> Ordering {
        self.micros.cmp(&other.micros)
    }
}

impl Hash for DateTime {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.micros.hash(hasher);
    }
}

impl DateTime {
    const MIN: i64 = -719_162 * MICROS_PER_DAY;
    const MAX: i64 = 2_932_897 * MICROS_PER_DAY - 1;
    /// `0000-00-00`, which stands for a wrong date outside strict mode.
    pub(crate) const ZERO: DateTime = DateTime {
        micros: Self::MIN - MICROS_PER_DAY,
        places: None,
    };

    /// From microseconds since 1970, if a DATETIME can hold that.
    pub fn from_micros(micros: i64) -> Option<DateTime> {
        let places = Some(places_needed(micros));
        (Self::MIN..=Self::MAX)
            .contains(&micros)
            .then_some(DateTime { micros, places })
    }

    /// Microseconds since 1970.
    pub fn as_micros(self) -> i64 {
        self.micros
    }

    /// Reads `2025-01-31`, with or without a time such as `09:30:00.25` and an offset.
    pub fn parse(text: &str) -> Option<DateTime> {
        DateTime::read(text).ok().flatten()
    }

    /// `None` for what MySQL takes for no date either, and an error for its rarer spellings.
    pub(crate) fn read(text: &str) -> Result<Option<DateTime>, ErrorCode> {
        let text = text.trim_matches(' ');
        let leading = text.bytes().take_while(u8::is_ascii_digit).count();
        if leading == 0 || text.len() <= 4 {
            return Ok(None);
        }
        let odd = ErrorCode::ODD_DATE;
        let (text, offset) = split_offset(text).ok_or(odd)?;
        let (text, fraction) = text
            .split_once('.')
            .filter(|(_, rest)| !rest.contains('.'))
            .unwrap_or((text, ""));
        let mut fields = if text.len() == leading {
            packed_fields(text)
        } else {
            delimited_fields(text)
        }
        .ok_or(odd)?;
        let (micros, places) = read_fraction(fraction).ok_or(odd)?;
        if fields.len() < 6 && (places > 0 || offset.is_some()) {
            return Err(odd);
        }
        let places = (fields.len() > 3).then_some(places);
        let is_zero = fields
            .iter()
            .all(|field| field.bytes().all(|byte| byte == b'0'));
        fields.resize(6, "0");
        let field = |at: usize| fields[at].parse::<i8>().unwrap_or(i8::MAX);
        let year = match (fields[0].len(), fields[0].parse::<i16>().or(Err(odd))?) {
            _ if is_zero => return Ok(None),
            (2, year) => full_year(year.into()) as i16,
            (_, 0) => return Err(odd),
            (_, year) => year,
        };
        let Ok(civil) =
            civil::DateTime::new(year, field(1), field(2), field(3), field(4), field(5), 0)
        else {
            // Some functions take a month or a day of 0.
            return if field(1) == 0 || field(2) == 0 {
                Err(odd)
            } else {
                Ok(None)
            };
        };
        let at = DateTime::from_civil(civil).and_then(|at| at.add(micros - offset.unwrap_or(0)));
        Ok(Some(DateTime {
            places,
            ..at.ok_or(odd)?
        }))
    }

    pub(crate) fn from_civil(civil: civil::DateTime) -> Option<DateTime> {
        DateTime::from_micros(civil.duration_since(EPOCH).as_micros().try_into().ok()?)
    }

    pub(crate) fn places(self) -> Option<u8> {
        self.places
    }

    pub(crate) fn showing(self, places: Option<u8>) -> DateTime {
        DateTime { places, ..self }
    }

    pub(crate) fn add(self, micros: i64) -> Option<DateTime> {
        Some(DateTime::from_micros(self.micros.checked_add(micros)?)?.showing(self.places))
    }

    pub(crate) fn floor(self, unit: i64) -> DateTime {
        DateTime {
            micros: self.micros - self.micros.rem_euclid(unit),
            places: places_of(unit),
        }
    }

    pub(crate) fn round(self, unit: i64) -> Option<DateTime> {
        Some(self.add(unit / 2)?.floor(unit))
    }

    pub(crate) fn civil(self) -> civil::DateTime {
        EPOCH.saturating_add(SignedDuration::from_micros(self.micros))
    }

    pub(crate) fn time(self) -> Time {
        Time::clamped(
            self.micros.rem_euclid(MICROS_PER_DAY),
            self.places.unwrap_or(0),
        )
    }

    /// As MySQL prints it, with all the places of its type.
    pub(crate) fn text(self) -> String {
        let date = if self == DateTime::ZERO {
            "0000-00-00".to_owned()
        } else {
            self.civil().date().to_string()
        };
        match self.places {
            Some(_) => format!("{date} {}", self.time()),
            None => date,
        }
    }
}

/// Two digits are a year from 1970 to 2069.
pub fn full_year(year: i64) -> i64 {
    match year {
        0..70 => year + 2000,
        70..100 => year + 1900,
        _ => year,
    }
}

/// `250131`, `20250131` or either with a time.
fn packed_fields(text: &str) -> Option<Vec<&str>> {
    let year = match text.len() {
        6 | 12 => 2,
        8 | 14 => 4,
        _ => return None,
    };
    let rest = (year..text.len()).step_by(2).map(|at| &text[at..at + 2]);
    Some([&text[..year]].into_iter().chain(rest).collect())
}

fn delimited_fields(text: &str) -> Option<Vec<&str>> {
    let (date, time) = text
        .split_once([' ', 'T'])
        .map_or((text, None), |(date, time)| (date, Some(time)));
    let mut fields: Vec<_> = date.split(['-', '/', '.']).collect();
    let is_date = fields.len() == 3 && matches!(fields[0].len(), 2 | 4);
    fields.extend(time.into_iter().flat_map(|time| time.split(':')));
    let is_number = |field: &&str| field.bytes().all(|byte| byte.is_ascii_digit());
    let are_short = fields[1..].iter().all(|field| matches!(field.len(), 1 | 2));
    (is_date && fields.len() <= 6 && are_short && fields.iter().all(is_number)).then_some(fields)
}

fn split_offset(text: &str) -> Option<(&str, Option<i64>)> {
    match text
        .len()
        .checked_sub("+09:00".len())
        .and_then(|at| text.split_at_checked(at))
    {
        Some((rest, offset)) if rest.contains(':') && offset.starts_with(['+', '-']) => {
            Some((rest, Some(read_offset(offset)?)))
        }
        _ => Some((text, None)),
    }
}

pub fn has_offset(text: &str) -> bool {
    !matches!(split_offset(text), Some((_, None)))
}

/// A time zone such as `+09:00`, in microseconds.
pub fn read_offset(text: &str) -> Option<i64> {
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_once(':')?;
    let minutes = i64::from(hours.parse::<u8>().ok()?) * 60
        + i64::from(minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?);
    let minutes = if text.starts_with('-') {
        -minutes
    } else {
        minutes
    };
    (-14 * 60 < minutes && minutes <= 14 * 60 && text != "-00:00")
        .then_some(minutes * 60 * MICROS_PER_SECOND)
}

/// The digits after a second's point, as the nearest microseconds and the places that they show.
pub fn read_fraction(digits: &str) -> Option<(i64, u8)> {
    let mut padded = digits.bytes().chain(std::iter::repeat(b'0')).take(7);
    let tenths = padded.try_fold(0, |sum, digit| {
        Some(sum * 10 + i64::from(char::from(digit).to_digit(10)?))
    })?;
    (digits.bytes().all(|byte| byte.is_ascii_digit()))
        .then_some(((tenths + 5) / 10, digits.len().min(PLACES_MAX.into()) as u8))
}

/// The microseconds in the last of this many places of a second.
pub fn resolution(places: u64) -> Option<i64> {
    (places <= PLACES_MAX.into()).then(|| 10_i64.pow(u32::from(PLACES_MAX) - places as u32))
}

pub fn places_of(resolution: i64) -> Option<u8> {
    (resolution < MICROS_PER_DAY).then(|| PLACES_MAX - resolution.ilog10() as u8)
}

/// The places of a time that has no type to say: none, or all.
pub fn places_needed(micros: i64) -> u8 {
    if micros % MICROS_PER_SECOND == 0 {
        0
    } else {
        PLACES_MAX
    }
}

impl From<Wall> for DateTime {
    fn from(wall: Wall) -> DateTime {
        let micros = wall.as_micros().min(Self::MAX as u64) as i64;
        DateTime {
            micros,
            places: Some(places_needed(micros)),
        }
    }
}

/// Leaves out a fraction of zero.
impl fmt::Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .showing(self.places.map(|_| places_needed(self.micros)))
                .text(),
        )
    }
}
