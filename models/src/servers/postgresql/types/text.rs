//! Each type's values as text: how PostgreSQL reads them, and how it writes them.

use jiff::fmt::temporal::Pieces;

use super::cast::{fit, moment};
use super::interval::Interval;
use super::range::Range;
use super::{Type, elements, int, list, micros};
use crate::sql::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::sql::eval::Outcome;
use crate::sql::sqlstate::{DATETIME_OVERFLOW, INVALID_DATETIME, INVALID_TEXT, OUT_OF_RANGE};
use crate::sql::{DateTime, ErrorCode, Json, Time, Value};

pub fn read(text: &str, kind: Type) -> Outcome {
    let trimmed = text.trim();
    let is_no_number = || {
        ["nan", "inf", "infinity"].contains(
            &trimmed
                .trim_start_matches(['+', '-'])
                .to_lowercase()
                .as_str(),
        )
    };
    let value = match kind {
        Type::Bool => {
            let word = trimmed.to_lowercase();
            let is = |words: [&str; 2], exact: [&str; 2]| {
                !word.is_empty() && words.iter().any(|whole| whole.starts_with(&word))
                    || exact.contains(&word.as_str())
            };
            let truth = is(["true", "yes"], ["on", "1"]);
            (truth || is(["false", "no"], ["off", "0"]))
                .then_some(truth.into())
                .ok_or(INVALID_TEXT)?
        }
        Type::Int(_) => Value::Int(
            trimmed
                .parse::<i128>()
                .or(Err(INVALID_TEXT))?
                .try_into()
                .or(Err(OUT_OF_RANGE))?,
        ),
        Type::Numeric(_) | Type::Float(_) if is_no_number() => return Err(ErrorCode::ODD_VALUE),
        Type::Numeric(_) => Value::Decimal(trimmed.parse().map_err(|code: ErrorCode| {
            if code.is_beyond_the_model() {
                code
            } else {
                INVALID_TEXT
            }
        })?),
        Type::Float(_) => {
            Value::from_double(trimmed.parse().or(Err(INVALID_TEXT))?).ok_or(OUT_OF_RANGE)?
        }
        Type::Uuid => uuid(
            &text
                .trim_matches(['{', '}'])
                .replace('-', "")
                .to_lowercase(),
        )?,
        Type::Date | Type::Timestamp { .. } => read_moment(trimmed, kind)?,
        Type::Time => {
            let time = Time::parse(trimmed)
                .filter(|_| trimmed.contains(':'))
                .ok_or(ErrorCode::ODD_DATE)?;
            (0..=MICROS_PER_DAY)
                .contains(&time.as_micros())
                .then_some(Value::Time(time))
                .ok_or(DATETIME_OVERFLOW)?
        }
        Type::Interval => Interval::read(trimmed)?.into(),
        Type::Json => Json::parse(text).map(|_| text.into()).ok_or(INVALID_TEXT)?,
        Type::Jsonb => Json::parse_with(text, exact_number)
            .ok_or(INVALID_TEXT)?
            .into(),
        Type::Array(element) => {
            let inner = trimmed
                .strip_prefix('{')
                .and_then(|rest| rest.strip_suffix('}'))
                .ok_or(INVALID_TEXT)?;
            let items = fields(inner)?
                .into_iter()
                .filter(|_| !inner.trim().is_empty());
            let items = items.map(|(item, is_quoted)| {
                match item.eq_ignore_ascii_case("null") && !is_quoted {
                    true => Ok(Value::Null),
                    false => read(&item, *element),
                }
            });
            list(items.collect::<Result<Vec<_>, _>>()?)
        }
        Type::Range(bound) => Range::read(trimmed, *bound)?.into(),
        Type::Enum(own) if !own.labels.iter().any(|label| label == text) => {
            return Err(INVALID_TEXT);
        }
        _ => text.into(),
    };
    fit(value, kind, false)
}

/// From its 32 digits.
pub fn uuid(digits: &str) -> Outcome {
    if digits.len() != 32 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(INVALID_TEXT);
    }
    Ok([0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|group| &digits[group])
        .join("-")
        .as_str()
        .into())
}

/// The numbers of `jsonb` are exact, and keep their places.
fn exact_number(written: &str) -> Option<Value> {
    let exact = written.parse().ok().map(Value::Decimal);
    exact.or_else(|| Value::from_double(written.parse().ok()?))
}

fn read_moment(text: &str, kind: Type) -> Outcome {
    let (plain, is_utc) = text
        .strip_suffix(" UTC")
        .map_or((text, false), |rest| (rest, true));
    let plain = plain.replace(" +", "+").replace(" -", "-");
    let Ok(pieces) = Pieces::parse(&plain) else {
        let words = [
            "now",
            "today",
            "tomorrow",
            "yesterday",
            "epoch",
            "infinity",
            "-infinity",
        ];
        let may_be_one = text.contains(|letter: char| letter.is_ascii_digit())
            || words.contains(&text.to_lowercase().as_str());
        return Err(if may_be_one {
            ErrorCode::ODD_DATE
        } else {
            INVALID_DATETIME
        });
    };
    let time = pieces
        .time()
        .filter(|_| kind != Type::Date)
        .unwrap_or_default();
    let local = DateTime::from_civil(pieces.date().to_datetime(time)).ok_or(ErrorCode::ODD_DATE)?;
    // A type with no time zone ignores the offset.
    let offset = pieces
        .to_numeric_offset()
        .filter(|_| !is_utc && matches!(kind, Type::Timestamp { is_zoned: true, .. }));
    let rounding = i64::from(time.subsec_nanosecond() % 1000 >= 500);
    moment(
        local.as_micros() + rounding
            - offset.map_or(0, |offset| i64::from(offset.seconds())) * MICROS_PER_SECOND,
        kind,
    )
}

/// The parts of an array's or a range's text, each with whether it was in quotes.
pub(super) fn fields(text: &str) -> Result<Vec<(String, bool)>, ErrorCode> {
    let (mut fields, mut letters) = (Vec::new(), text.chars());
    let (mut field, mut is_quoted, mut is_in_quotes) = (String::new(), false, false);
    loop {
        match letters.next() {
            Some('\\') => field.extend(letters.next()),
            Some('"') => (is_quoted, is_in_quotes) = (true, !is_in_quotes),
            Some(letter) if is_in_quotes => field.push(letter),
            Some('{') => return Err(ErrorCode::ODD_VALUE),
            Some(' ') if is_quoted || field.is_empty() => {}
            end @ (Some(',') | None) => {
                let whole = std::mem::take(&mut field);
                fields.push((
                    if is_quoted {
                        whole
                    } else {
                        whole.trim_end().to_owned()
                    },
                    std::mem::take(&mut is_quoted),
                ));
                if end.is_none() {
                    return Ok(fields);
                }
            }
            Some(letter) => field.push(letter),
        }
    }
}

/// In quotes, if it would not be read back as one part without them.
pub(super) fn field(text: String) -> String {
    let is_plain = !text.is_empty()
        && !text.eq_ignore_ascii_case("null")
        && !text.contains(|letter: char| letter.is_whitespace() || "{},\"\\".contains(letter));
    if is_plain {
        text
    } else {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

/// `09:30:00.25`.
pub(super) fn clock(micros: u64) -> String {
    let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!(
        "{:02}:{:02}:{:02}{fraction}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    )
}

/// A value that is not NULL, in a session whose time zone is UTC.
pub fn write(value: &Value, kind: Type) -> String {
    match (kind, value) {
        (Type::Bool, _) => if int(value) == 0 { "f" } else { "t" }.to_owned(),
        (Type::Float(bytes), _) => {
            let (number, digits) = (value.double(), if bytes == 4 { 6 } else { 15 });
            let shortest = if bytes == 4 {
                format!("{:e}", number as f32)
            } else {
                format!("{number:e}")
            };
            let (mantissa, exponent) = shortest.split_once('e').unwrap_or_default();
            match exponent.parse::<i32>().unwrap_or_default() {
                exponent if (-4..digits).contains(&exponent) => {
                    shortest.parse::<f64>().unwrap_or(number).to_string()
                }
                exponent => format!("{mantissa}e{exponent:+03}"),
            }
        }
        (Type::Char(Some(length)), Value::Text(text)) => format!("{text:0$}", length as usize),
        (Type::Time, _) => clock(micros(value).unsigned_abs()),
        (Type::Date, Value::DateTime(at)) => at.civil().date().to_string(),
        (Type::Timestamp { is_zoned, .. }, Value::DateTime(at)) => {
            let time = clock(at.as_micros().rem_euclid(MICROS_PER_DAY).unsigned_abs());
            format!(
                "{} {time}{}",
                at.civil().date(),
                if is_zoned { "+00" } else { "" }
            )
        }
        (Type::Interval, _) => Interval::of(value).to_string(),
        (Type::Range(bound), _) => Range::of(value).write(*bound),
        (Type::Array(element), _) => {
            let item = |item: &Value| {
                if item.is_null() {
                    "NULL".to_owned()
                } else {
                    field(write(item, *element))
                }
            };
            format!(
                "{{{}}}",
                elements(value).map(item).collect::<Vec<_>>().join(",")
            )
        }
        _ => value.to_text().unwrap_or_default().into(),
    }
}

/// As a client gets it: a number, a moment or a text.
pub fn for_client(value: &Value, kind: Type) -> Value {
    match (value, kind) {
        (Value::Json(_), _) | (Value::Text(_), Type::Char(_)) => write(value, kind).as_str().into(),
        _ => value.clone(),
    }
}
