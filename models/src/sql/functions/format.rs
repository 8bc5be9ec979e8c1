//! Dates to and from text, by a format.

use jiff::civil;

use super::date::{
    FROM_MONDAY, ISO_WEEKS, NO_WEEK_ZERO, UNIX_MICROS, at, date, moment, seconds, week,
};
use super::{Entry, entry, string, text_of};
use crate::sql::decimal::Rounding;
use crate::sql::eval::Outcome;
use crate::sql::{DateTime, ErrorCode, Value};

pub(super) const ALL: &[Entry] = &[
    entry("DAYNAME", "d w", |args, _| formatted(at(&args[0]), "%W")),
    entry("MONTHNAME", "d w", |args, _| formatted(at(&args[0]), "%M")),
    entry("DATE_FORMAT", "dt w", |args, _| {
        formatted(at(&args[0]), &text_of(&args[1]))
    }),
    entry("TIME_FORMAT", "ct w", |args, _| {
        let layout = text_of(&args[1]);
        let is_of_time = layout
            .split('%')
            .skip(1)
            .all(|rest| rest.starts_with(|letter| "fHhIiklprSsT".contains(letter)));
        let at = args[0].read_time()?.and_then(|time| {
            DateTime::from_micros(time.as_micros()).filter(|at| at.time() == time)
        });
        formatted(
            at.filter(|_| is_of_time).ok_or(ErrorCode::ODD_DATE)?,
            &layout,
        )
    }),
    entry("FROM_UNIXTIME", "a[t] a", |args, cx| {
        let (micros, places) = seconds(&args[0], Rounding::HalfAway, cx)?;
        let at = DateTime::from_micros(micros)
            .filter(|_| UNIX_MICROS.contains(&micros) && args[0].double() >= 0.0);
        match (at, args.get(1)) {
            (Some(at), Some(layout)) => formatted(at, &text_of(layout)),
            _ => moment(at.map(|at| at.showing(Some(places)))),
        }
    }),
    entry("STR_TO_DATE", "tt a", |args, _| {
        let layout = text_of(&args[1]);
        let has = |letters: &str| {
            layout
                .split('%')
                .skip(1)
                .any(|rest| rest.starts_with(|letter| letters.contains(letter)))
        };
        // MySQL reads much that does not match, and reads the year 69 otherwise.
        let read = strftime_layout(&layout, |_| None)
            .and_then(|layout| civil::DateTime::strptime(layout, &*text_of(&args[0])).ok());
        let read = read
            .filter(|at| at.year() != 1969 || !has("y"))
            .and_then(|at| match has("HhIklrT") {
                true => DateTime::from_civil(at)
                    .map(|at| at.showing(Some(if has("f") { 6 } else { 0 }))),
                false => date(at.date()),
            });
        read.map(Value::DateTime).ok_or(ErrorCode::ODD_DATE)
    }),
];

fn formatted(at: DateTime, layout: &str) -> Outcome {
    let day = at.civil().date();
    let own = |letter| {
        let suffix = match (day.day() / 10, day.day() % 10) {
            (1, _) | (_, 0 | 4..) => "th",
            (_, 1) => "st",
            (_, 2) => "nd",
            _ => "rd",
        };
        Some(match letter {
            'D' => format!("{}{suffix}", day.day()),
            'U' => format!("{:02}", week(day, 0).1),
            'u' => format!("{:02}", week(day, FROM_MONDAY).1),
            'V' => format!("{:02}", week(day, NO_WEEK_ZERO).1),
            'v' => format!("{:02}", week(day, ISO_WEEKS).1),
            'X' => format!("{:04}", week(day, NO_WEEK_ZERO).0),
            'x' => format!("{:04}", week(day, ISO_WEEKS).0),
            _ => format!("{:02}", day.year() % 100),
        })
    };
    if layout.is_empty() {
        return Ok(Value::Null);
    }
    let text = strftime_layout(layout, own)
        .and_then(|layout| jiff::fmt::strtime::format(layout, at.civil()).ok());
    string(text.ok_or(ErrorCode::ODD_DATE)?)
}

/// Translates MySQL's specifiers. `own` spells out those that strftime lacks.
fn strftime_layout(layout: &str, own: impl Fn(char) -> Option<String>) -> Option<String> {
    let (mut letters, mut translated) = (layout.chars(), String::new());
    while let Some(letter) = letters.next() {
        if letter != '%' {
            translated.push(letter);
            continue;
        }
        match letters.next().unwrap_or('%') {
            same
            @ ('a' | 'b' | 'd' | 'H' | 'I' | 'j' | 'm' | 'p' | 'S' | 'T' | 'w' | 'Y' | '%') => {
                translated.extend(['%', same])
            }
            'c' => translated += "%-m",
            'e' => translated += "%-d",
            'f' => translated += "%6f",
            'h' => translated += "%I",
            'i' => translated += "%M",
            'k' => translated += "%-H",
            'l' => translated += "%-I",
            'M' => translated += "%B",
            'r' => translated += "%I:%M:%S %p",
            's' => translated += "%S",
            'W' => translated += "%A",
            'y' => translated += own('y').as_deref().unwrap_or("%y"),
            other @ ('D' | 'U' | 'u' | 'V' | 'v' | 'X' | 'x') => translated += &own(other)?,
            other => translated.push(other),
        }
    }
    Some(translated)
}
