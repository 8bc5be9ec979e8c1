//! Readers for the kinds of value that settings take. An error says what was expected.

use std::time::Duration;

use locklab_sim::{FOREVER, Span};

use crate::nearest::suggest;

/// The longest duration that a setting may have.
pub const DURATION_MAX: Duration = Duration::from_secs(30 * 24 * 3600);

/// Reads a whole number from `MIN` to `MAX`.
pub fn count<const MIN: u32, const MAX: u32>(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|n| (MIN..=MAX).contains(n));
    number.ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
}

/// Reads `true` or `false`.
pub fn flag(text: &str) -> Result<bool, String> {
    one_of(text, &[("true", true), ("false", false)])
}

/// Reads one of the options' names.
pub fn one_of<T: Copy>(text: &str, options: &[(&str, T)]) -> Result<T, String> {
    let found = options.iter().find(|(name, _)| *name == text);
    let names = || options.iter().map(|(name, _)| *name);
    found.map(|(_, value)| *value).ok_or_else(|| {
        let all = names().collect::<Vec<_>>().join(", ");
        format!("expected one of {all}.{}", suggest(text, names()))
    })
}

/// Reads a duration with its unit, of at most 30 days.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= DURATION_MAX => Ok(duration),
        Ok(_) => Err("expected at most 30 days".to_owned()),
        Err(_) => Err("expected a duration with its unit, such as 500ms or 1.5s".to_owned()),
    }
}

/// A duration, or `forever`.
pub(super) fn wait(text: &str) -> Result<Duration, String> {
    match text {
        "forever" => Ok(FOREVER),
        _ => duration(text).map_err(|expected| format!("{expected}, or forever")),
    }
}

/// At least 1 ms, which is the least that Redis and Java can count.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| *duration >= Duration::from_millis(1))
        .ok_or_else(|| "expected at least 1ms".to_owned())
}

/// A duration, or a range of them as `5ms..22ms`.
pub fn span(text: &str) -> Result<Span, String> {
    let (min, max) = text.split_once("..").unwrap_or((text, text));
    let (min, max) = (duration(min.trim())?, duration(max.trim())?);
    (min <= max)
        .then_some(Span { min, max })
        .ok_or_else(|| "expected the shorter duration first".to_owned())
}

pub(super) fn positive_span(text: &str) -> Result<Span, String> {
    Some(span(text)?)
        .filter(|span| span.min >= Duration::from_micros(1))
        .ok_or_else(|| "expected more than zero".to_owned())
}

pub(super) fn percent_in_ppm(text: &str) -> Result<u32, String> {
    let percent = text
        .strip_suffix('%')
        .and_then(|number| number.trim().parse::<f64>().ok());
    percent
        .filter(|percent| (0.0001..=50.0).contains(percent))
        .map(|percent| (percent * 10_000.0).round() as u32)
        .ok_or_else(|| "expected a percentage above 0% and up to 50%, such as 0.5%".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_people_write_them() {
        assert_eq!(span("5ms .. 1.5s"), Ok(Span::millis(5, 1500)));
        assert_eq!(span("2s"), Ok(Span::millis(2000, 2000)));
        assert_eq!(percent_in_ppm("0.5%"), Ok(5000));
    }

    #[test]
    fn ambiguous_negative_and_huge_values_are_refused() {
        for text in [
            "5",
            "-1s",
            "22ms..5ms",
            "99999999999999999999s",
            "31days",
            "",
        ] {
            assert!(span(text).is_err(), "{text}");
        }
        for text in ["5", "NaN%", "100%", "-1%"] {
            assert!(percent_in_ppm(text).is_err(), "{text}");
        }
    }
}
