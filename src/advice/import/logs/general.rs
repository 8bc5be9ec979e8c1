//! MySQL's general query log, from 5.5 to 8.4, and MariaDB's: as a file, or as the rows of its table.

use std::sync::LazyLock;

use locklab_models::servers::mysql::DateTime;
use regex::{Captures, Regex};

use super::super::values::from_hex;
use super::super::words::pattern;
use super::{Event, Flaw, Parser, Record, append, record, time_in};

const COMMAND: &str = concat!(
    "(?<command>Query|Execute|Connect|Quit|Prepare|Close stmt|Reset stmt|Long Data|Fetch|Init DB|Field List",
    "|Change user|Statistics|Ping|Refresh|Set option|Reset Connection|Binlog Dump(?: GTID)?)",
);

/// An exporter, as CloudWatch's, may put a time of its own first. A long id touches the time.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)";
    let start =
        format!(r"(?:{time}[ \t]+)??(?:(?<time>{time})|(?<old>\d{{6}} +\d?\d:\d\d:\d\d)?[ \t])");
    pattern(&format!(
        r"(?-u)^{start}[ \t]*(?<id>\d+) +{COMMAND}(?:[ \t]|$)"
    ))
});

/// A row of `mysql.general_log`: with tabs, as CSV, or in the client's box.
static ROW: LazyLock<Regex> = LazyLock::new(|| {
    let (time, gap) = (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[.\d]*", r#"[|",\t ]+"#);
    pattern(&format!(
        r#"^[|" ]*(?<time>{time}){gap}.*?\]{gap}(?<id>\d+){gap}\d+{gap}{COMMAND}"? *(?<separator>[\t,|]|$)"#
    ))
});

fn entry(line: &str) -> Option<Captures<'_>> {
    ENTRY.captures(line).or_else(|| ROW.captures(line))
}

pub(super) fn is_own(line: &str) -> bool {
    entry(line).is_some()
}

/// The statement in the last cell of a row.
fn from_cell(cell: &str, separator: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\\[nrt0"\\]|"""#));
    let cell = cell.trim();
    let cell = match separator {
        "|" => cell.trim_end_matches('|').trim_end(),
        "," => (cell
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"')))
        .unwrap_or(cell),
        _ => cell,
    };
    if let Some(statement) = cell.strip_prefix("0x").and_then(from_hex) {
        return statement;
    }
    let unescaped = |escape: &Captures<'_>| match (&escape[0], separator) {
        (kept, "|") | (kept @ "\"\"", "\t") => kept.to_owned(),
        (r"\n", _) => "\n".to_owned(),
        (r"\r", _) => "\r".to_owned(),
        (r"\t", _) => "\t".to_owned(),
        (r"\0", _) => "\0".to_owned(),
        (other, _) => other[1..].to_owned(),
    };
    ESCAPE.replace_all(cell, unescaped).into_owned()
}

/// The server writes these lines whenever it opens the file.
fn is_heading(line: &str) -> bool {
    line.ends_with("started with:")
        || line.starts_with("+---")
        || line.starts_with("Tcp port:")
        || line.starts_with("TCP Port:")
        || line.starts_with("Time ") && line.ends_with("Argument")
}

/// As `161101  2:04:43`.
fn old_time(text: &str) -> Option<i64> {
    let (date, time) = (&text[..6], text[6..].trim());
    let written = format!("20{}-{}-{} {time:0>8}", &date[..2], &date[2..4], &date[4..]);
    DateTime::parse(&written).map(DateTime::as_micros)
}

#[derive(Default)]
pub(super) struct General {
    /// The last entry, whose statement may go on in the next line.
    open: Option<Record>,
    /// What parts the cells, if that entry is a row.
    separator: Option<String>,
    time: i64,
}

impl Parser for General {
    fn line(&mut self, number: u64, text: &str, out: &mut Vec<Record>) -> Result<(), Flaw> {
        let Some(entry) = entry(text) else {
            if is_heading(text) {
                self.finish(out)?;
            } else if let Some(Record {
                event: Event::Sql(statement),
                ..
            }) = &mut self.open
            {
                append(statement, text);
            }
            return Ok(());
        };
        self.finish(out)?;
        self.separator = entry.name("separator").map(|it| it.as_str().to_owned());
        let time = match (entry.name("time"), entry.name("old")) {
            (Some(time), _) => time_in(time.as_str()),
            (_, Some(time)) => old_time(time.as_str()),
            _ => Some(self.time),
        };
        self.time = time.ok_or(Flaw(number, "this line's time is no valid date and time"))?;
        let event = match &entry["command"] {
            "Query" | "Execute" => Event::Sql(text[entry[0].len()..].to_owned()),
            "Connect" => Event::Connect,
            "Quit" | "Change user" | "Reset Connection" => Event::Quit,
            _ => return Ok(()),
        };
        self.open = Some(record(number, self.time, &entry["id"], event));
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<Record>) -> Result<(), Flaw> {
        if let Some(Event::Sql(cell)) = self.open.as_mut().map(|record| &mut record.event)
            && let Some(separator) = &self.separator
        {
            *cell = from_cell(cell, separator);
        }
        out.extend(self.open.take());
        Ok(())
    }
}
