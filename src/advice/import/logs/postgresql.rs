//! PostgreSQL's statement log, as stderr, csvlog or jsonlog write it. A session is a server process.

use std::sync::LazyLock;

use locklab_models::servers::database::Dialect;
use regex::{Captures, Regex};
use serde::Deserialize;

use super::super::words::pattern;
use super::{BYTES_MAX, Event, Flaw, Parser, Record, append, record, time_in};

const NO_PROCESS: &str =
    "this line does not say which connection it is of. Put [%p] in log_line_prefix";
const NO_VALUES: &str =
    "this statement's values are not in the log. Set log_parameter_max_length to -1";
/// With `log_min_duration_statement`, the time comes first. Only `execute` runs what was parsed and bound.
const STATEMENT: &str = r"(?:duration: [\d.]+ ms  )?(?:statement|execute [^ :]+): ";

/// With `log_error_verbosity = verbose`, a SQLSTATE follows the level.
static STDERR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b(LOG|DETAIL|ERROR|STATEMENT|FATAL|HINT|CONTEXT|WARNING|NOTICE|INFO|DEBUG|LOCATION|QUERY)",
        r":  (?:00000: )?"
    ))
});
static CSV: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^\d{4}-\d\d-\d\d [\d:.]+ [^,]+,[^,]*,[^,]*,\d+,[^,]*,\w+\.\w+,"#));

/// One message of the server.
#[derive(Default, Deserialize)]
struct Entry {
    #[serde(skip)]
    line: u64,
    timestamp: String,
    pid: u64,
    error_severity: String,
    message: String,
    detail: Option<String>,
}

impl Entry {
    fn of_json(line: &str) -> Option<Entry> {
        serde_json::from_str(Some(line).filter(|line| line.starts_with('{'))?).ok()
    }

    fn of_csv(row: &str) -> Option<Entry> {
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(row.as_bytes());
        let cells = reader.records().next()?.ok()?;
        Some(Entry {
            line: 0,
            timestamp: cells.get(0)?.to_owned(),
            pid: cells.get(3)?.parse().ok()?,
            error_severity: cells.get(11)?.to_owned(),
            message: cells.get(13)?.to_owned(),
            detail: cells.get(14).map(str::to_owned),
        })
    }

    /// A statement with the values of its `$1`, `$2` and so on in place.
    fn bound(&self, statement: &str) -> String {
        static VALUE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(\$\d+) = (NULL|'(?:[^']|'')*')"));
        static MARK: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?s)'[^']*'|"[^"]*"|/\*.*?\*/|--[^\n]*|\$\d+"#));
        let found = VALUE.captures_iter(self.detail.as_deref().unwrap_or_default());
        let values =
            std::collections::HashMap::<_, _>::from_iter(found.map(|pair| pair.extract().1.into()));
        let filled = MARK.replace_all(statement, |mark: &Captures<'_>| {
            values.get(&mark[0]).copied().unwrap_or(&mark[0]).to_owned()
        });
        filled.into_owned()
    }
}

pub(super) fn is_json(line: &str) -> bool {
    Entry::of_json(line).is_some()
}

pub(super) fn is_own(line: &str) -> bool {
    static OWN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r#"(?:\bLOG:  (?:00000: )?|,LOG,00000,"|"error_severity": ?"LOG",.*"message": ?"){STATEMENT}"#
        ))
    });
    OWN.is_match(line)
}

/// The process id in a line's prefix: the first number in brackets, or that in the session's id.
fn process_in(prefix: &str) -> Option<u64> {
    static PROCESS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?:\[|\bpid[=:] ?)(\d+)\b|\b[0-9a-f]{8}\.([0-9a-f]+)\b"));
    let found = PROCESS.captures(prefix)?;
    match found.get(1) {
        Some(id) => id.as_str().parse().ok(),
        None => u64::from_str_radix(&found[2], 16).ok(),
    }
}

#[derive(Default)]
pub(super) struct ServerLog {
    /// The last message on stderr, which may go on in the next line.
    open: Option<Entry>,
    /// The first line of a row of CSV whose quotes are still open, its text, and how many quotes it has.
    row: Option<(u64, String, usize)>,
    /// The line of the first statement that needs a value.
    first_unbound: Option<u64>,
    has_bound: bool,
}

impl ServerLog {
    fn close(&mut self, out: &mut Vec<Record>) {
        static START: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^{STATEMENT}")));
        let Some(entry) = self
            .open
            .take()
            .filter(|entry| entry.error_severity == "LOG")
        else {
            return;
        };
        let (time, session) = (
            time_in(&entry.timestamp).unwrap_or(0),
            entry.pid.to_string(),
        );
        let mut add = |event| out.push(record(entry.line, time, &session, event));
        if let Some(start) = START.find(&entry.message) {
            let written = &entry.message[start.end()..];
            let text = entry.bound(written);
            self.has_bound |= text != written;
            if start.as_str().contains("execute") && written.contains("$1") {
                self.first_unbound.get_or_insert(entry.line);
            }
            match text.contains(';') {
                true => (Dialect::Postgresql.split(&text).into_iter())
                    .for_each(|one| add(Event::Sql(one.to_owned()))),
                false => add(Event::Sql(text)),
            }
        } else if entry.message.starts_with("connection authorized") {
            add(Event::Connect);
        } else if entry.message.starts_with("disconnection: ") {
            add(Event::Quit);
        }
    }

    fn begin(&mut self, line: u64, entry: Option<Entry>, out: &mut Vec<Record>) {
        self.close(out);
        self.open = entry.map(|entry| Entry { line, ..entry });
    }

    fn stderr(&mut self, number: u64, text: &str, out: &mut Vec<Record>) -> Result<(), Flaw> {
        // `docker compose logs` puts the container's name before each line.
        static LATER_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[\w.-]+ +\| )?\t"));
        let indent = LATER_LINE.find(text);
        let Some(level) = STDERR.captures(text).filter(|_| indent.is_none()) else {
            if let Some(entry) = self
                .open
                .as_mut()
                .filter(|_| indent.is_some() || text.starts_with(' '))
            {
                let rest = &text[indent.map_or(0, |indent| indent.end())..];
                append(entry.detail.as_mut().unwrap_or(&mut entry.message), rest);
            }
            return Ok(());
        };
        let (prefix, message) = (
            &text[..level.get_match().start()],
            &text[level.get_match().end()..],
        );
        match (&mut self.open, &level[1], process_in(prefix)) {
            (Some(entry), "DETAIL", _) => entry.detail = Some(message.to_owned()),
            (.., None) if is_own(text) => return Err(Flaw(number, NO_PROCESS)),
            (_, severity, pid) => {
                let entry = pid.map(|pid| Entry {
                    timestamp: prefix.to_owned(),
                    pid,
                    error_severity: severity.to_owned(),
                    message: message.to_owned(),
                    ..Entry::default()
                });
                self.begin(number, entry, out);
            }
        }
        Ok(())
    }
}

impl Parser for ServerLog {
    fn line(&mut self, number: u64, text: &str, out: &mut Vec<Record>) -> Result<(), Flaw> {
        let quotes = text.matches('"').count();
        let (first, row, quotes) = match self.row.take() {
            _ if CSV.is_match(text) => (number, text.to_owned(), quotes),
            Some((first, mut row, earlier)) => {
                append(&mut row, text);
                (first, row, earlier + quotes)
            }
            None if let Some(entry) = Entry::of_json(text) => {
                self.begin(number, Some(entry), out);
                return Ok(());
            }
            None => return self.stderr(number, text, out),
        };
        match quotes % 2 == 0 || row.len() > BYTES_MAX {
            true => self.begin(first, Entry::of_csv(&row), out),
            false => self.row = Some((first, row, quotes)),
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<Record>) -> Result<(), Flaw> {
        self.close(out);
        match self.first_unbound {
            Some(line) if !self.has_bound => Err(Flaw(line, NO_VALUES)),
            _ => Ok(()),
        }
    }
}
