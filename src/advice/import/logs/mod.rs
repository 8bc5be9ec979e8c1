//! Reads a log of any format as a stream of records, in bounded memory.

mod general;
mod hibernate;
mod json;
mod monitor;
mod p6spy;
mod postgresql;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use encoding_rs_io::DecodeReaderBytesBuilder;
use locklab_models::servers::mysql::{DateTime, text_of_bytes};
use regex::Regex;
use serde::Serialize;
use smol_str::SmolStr;

use super::words::pattern;
use crate::advice::sql::Sql;
use crate::base::text::printable;
use crate::base::{Error, files};
use crate::check::Progress;

pub(super) const INTERRUPTED: &str = "interrupted; nothing was written";

/// The rest of a longer line or statement is skipped. The model takes no longer statement.
const BYTES_MAX: usize = 1 << 20;
/// The lines from which a log's format is told, from the first that has one.
const LINES_TO_TELL: usize = 200;

/// The kinds of log. Where one file has lines of several, the first in this order is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// MySQL's general query log.
    General,
    /// PostgreSQL's statement log: stderr, csvlog or jsonlog.
    Postgresql,
    /// The output of Redis's MONITOR.
    Monitor,
    /// p6spy's, in one line or several.
    P6spy,
    /// Hibernate's statements, with their bound values.
    Hibernate,
}

/// Where and when something was logged. The order is that of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// Microseconds since 1970, or 0 in a log with no times.
    pub time: i64,
    /// The log's place among those given.
    pub file: usize,
    pub line: u64,
}

/// One thing that a connection or a thread did.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub at: Position,
    pub session: SmolStr,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Event {
    Connect,
    Quit,
    Begin(Begin),
    Commit,
    Rollback,
    /// With its values in place.
    Sql(String),
    Redis(Vec<String>),
}

/// The start of a transaction.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Begin {
    /// As a `begin` step writes it.
    pub isolation: Option<&'static str>,
    /// The Java method, where the log names it.
    pub method: Option<String>,
    pub evidence: Evidence,
}

/// How much a log shows of a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Evidence {
    #[default]
    BothEnds,
    OnlyItsEnd,
    Nothing,
}

/// Where records go.
pub(super) type Sink<'a> = &'a mut dyn FnMut(Format, Record);

/// What is wrong at a line.
struct Flaw(u64, &'static str);

/// Makes records of the lines of one format.
trait Parser {
    fn line(&mut self, number: u64, text: &str, out: &mut Vec<Record>) -> Result<(), Flaw>;

    fn finish(&mut self, out: &mut Vec<Record>) -> Result<(), Flaw>;
}

impl Format {
    /// Whether the application wrote it, which does not see all that its driver and its pool send.
    pub(super) fn is_the_applications(self) -> bool {
        matches!(self, Format::P6spy | Format::Hibernate)
    }

    fn of(line: &str) -> Option<Format> {
        let tests = [
            (Format::General, general::is_own as fn(&str) -> bool),
            (Format::Postgresql, postgresql::is_own),
            (Format::Monitor, monitor::is_own),
            (Format::P6spy, p6spy::is_own),
            (Format::Hibernate, hibernate::is_own),
        ];
        let found = tests.into_iter().find(|(_, is_own)| is_own(line));
        found.map(|(format, _)| format)
    }

    fn parser(self) -> Box<dyn Parser> {
        match self {
            Format::General => Box::new(general::General::default()),
            Format::Postgresql => Box::new(postgresql::ServerLog::default()),
            Format::Monitor => Box::new(monitor::MonitorLog::default()),
            Format::P6spy => Box::new(p6spy::P6spy::default()),
            Format::Hibernate => Box::new(hibernate::Hibernate::default()),
        }
    }
}

struct Lines<R> {
    reader: R,
    bytes: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// The next line, as plain text, without its end and its colours. Bytes that are no UTF-8, as in a
    /// BLOB, become the text that stands for them in the model.
    fn next(&mut self) -> std::io::Result<Option<String>> {
        static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*m"));
        self.bytes.clear();
        let mut limited = (&mut self.reader).take(BYTES_MAX as u64 + 1);
        if limited.read_until(b'\n', &mut self.bytes)? == 0 {
            return Ok(None);
        }
        if !self.bytes.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
        }
        self.number += 1;
        let text = text_of_bytes(&self.bytes);
        let text = json::as_plain(&text)
            .filter(|_| !postgresql::is_json(&text))
            .unwrap_or(text);
        let text = COLOUR.replace_all(text.trim_end_matches(['\r', '\n']), "");
        Ok(Some(text.into_owned()))
    }
}

/// Gives each record of a log to `sink`. `file` is its place among the logs.
pub(super) fn read(
    path: &Path,
    file: usize,
    progress: &Progress,
    sink: Sink<'_>,
) -> Result<Format, Error> {
    let failed = |cause: std::io::Error| files::failed("read", path, cause);
    let located = |Flaw(line, cause)| Error::new(format!("{}:{line}: {cause}", path.display()));
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(std::fs::File::open(path).map_err(failed)?);
    let mut lines = Lines {
        reader: BufReader::new(decoded),
        bytes: Vec::new(),
        number: 0,
    };

    let (mut format, mut ahead, mut first) = (None::<Format>, Vec::new(), None);
    while ahead.len() < LINES_TO_TELL
        && let Some(line) = lines.next().map_err(failed)?
    {
        let own = Format::of(&line);
        format = format.into_iter().chain(own).min();
        if first.is_none() && !line.trim().is_empty() {
            first = Some((lines.number, line.chars().take(60).collect::<String>()));
        }
        // Of the lines before the first statement, only the last few can matter.
        if format.is_none() && ahead.len() == LINES_TO_TELL / 2 {
            ahead.remove(0);
        }
        ahead.push((lines.number, line));
    }
    let format = format.ok_or_else(|| unknown_format(path, first))?;

    let (mut parser, mut records, mut latest) = (format.parser(), Vec::new(), 0);
    let mut deliver = |records: &mut Vec<Record>| {
        for mut record in records.drain(..) {
            // Threads can log out of turn, and some lines have no time.
            latest = record.at.time.max(latest);
            if record.at.time == 0 || format == Format::General {
                record.at.time = latest;
            }
            record.at.file = file;
            sink(format, record);
        }
    };
    for (number, line) in ahead {
        parser.line(number, &line, &mut records).map_err(located)?;
    }
    while let Some(line) = lines.next().map_err(failed)? {
        if progress.is_stopped() {
            return Err(Error::new(INTERRUPTED));
        }
        parser
            .line(lines.number, &line, &mut records)
            .map_err(located)?;
        deliver(&mut records);
    }
    parser.finish(&mut records).map_err(located)?;
    deliver(&mut records);
    Ok(format)
}

fn unknown_format(path: &Path, first: Option<(u64, String)>) -> Error {
    let Some((line, text)) = first else {
        return files::failed("import", path, "it is empty");
    };
    Error::new(format!(
        "{}:{line}: neither this line nor a later one is from MySQL's general log, PostgreSQL's \
         statement log, Hibernate's SQL log, p6spy or Redis's MONITOR: {}",
        path.display(),
        printable(&text)
    ))
}

fn record(line: u64, time: i64, session: &str, event: Event) -> Record {
    let at = Position {
        time,
        file: 0,
        line,
    };
    Record {
        at,
        session: session.into(),
        event,
    }
}

/// Adds a line to a statement, up to the limit.
fn append(statement: &mut String, line: &str) {
    if statement.len() <= BYTES_MAX {
        statement.push('\n');
        statement.push_str(line);
    }
}

/// The first date and time in a text, in microseconds. With no zone it counts as UTC.
fn time_in(text: &str) -> Option<i64> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?-u)(\d{4}-\d\d-\d\d)?[T ]?(\d\d:\d\d:\d\d)(?:[.,](\d{1,6})\d*)?(?:([+-]\d\d):?(\d\d))?",
        )
    });
    let found = TIME.captures(text)?;
    let part = |nth, absent| found.get(nth).map_or(absent, |part| part.as_str());
    let local = DateTime::parse(&format!(
        "{} {}.{}",
        part(1, "1970-01-02"),
        &found[2],
        part(3, "0")
    ))?;
    let (hours, minutes): (i64, i64) = (part(4, "0").parse().ok()?, part(5, "0").parse().ok()?);
    let east = hours * 60
        + if part(4, "").starts_with('-') {
            -minutes
        } else {
            minutes
        };
    Some(local.as_micros() - east * 60_000_000)
}

/// As a `begin` step writes them.
pub(super) const LEVELS: [&str; 4] = [
    "read-uncommitted",
    "read-committed",
    "repeatable-read",
    "serializable",
];

/// The level that a text names.
pub(super) fn isolation_in(text: &str) -> Option<&'static str> {
    let text = text.to_lowercase().replace([' ', '_'], "-");
    LEVELS.into_iter().find(|level| text.contains(level))
}

/// Whether a line of an application's log begins a new entry.
fn begins_an_entry(line: &str) -> bool {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^\[?(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d|^(\S+ +){0,4}?\[?(TRACE|DEBUG|INFO|WARN|ERROR)\b|^Hibernate:|^\[Hibernate\]",
        )
    });
    ENTRY.is_match(line)
}

/// The last bracket that holds neither a log level nor the ids of a trace.
fn thread_in(prefix: &str) -> &str {
    static OTHER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(TRACE|DEBUG|INFO|-?|[0-9a-f]{16,32}(-[0-9a-f]{16})?)$|[,=]"));
    let brackets = prefix.split('[').skip(1);
    let names = brackets.filter_map(|rest| Some(rest.split_once(']')?.0.trim()));
    names
        .filter(|name| !OTHER.is_match(name))
        .last()
        .unwrap_or_default()
}

/// Spring's word of a new transaction, with what stands before it.
fn begin_in(entry: &str) -> Option<(&str, Begin)> {
    static CREATING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[Cc]reating new transaction with name \[([^\]]*)\]"));
    let said = CREATING.captures(entry)?;
    let (before, after) = entry.split_at(said.get_match().start());
    let begin = Begin {
        isolation: isolation_in(&after[said[0].len()..]),
        method: Some(said[1].to_owned()),
        evidence: Evidence::BothEnds,
    };
    Some((before.split(" : ").next().unwrap_or_default(), begin))
}

/// A statement without the lines that something has printed after it.
fn without_stray_lines(text: &str) -> &str {
    const STRAY_LINES_MAX: usize = 200;
    let ends = text.rmatch_indices('\n').map(|(at, _)| at);
    let may_be_stray = |at: usize| !text[at + 1..].starts_with(' ');
    if !ends.clone().any(may_be_stray) {
        return text;
    }
    let mut heads = std::iter::once(text.len())
        .chain(ends)
        .take(STRAY_LINES_MAX);
    let end = heads.find(|end| {
        let head = &text[..*end];
        Sql::parse(head)
            .or_else(|| super::postgresql::locks::tree(head))
            .is_some()
    });
    &text[..end.unwrap_or(text.len())]
}
