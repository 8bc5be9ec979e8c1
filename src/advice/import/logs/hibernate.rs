//! The log of Hibernate 5 and 6: statements, their bound values, and what Spring or Hibernate say of
//! transactions. A session is a thread.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use locklab_models::servers::mysql::Value;
use regex::{Captures, Regex};

use super::super::values::hex;
use super::super::words::pattern;
use super::{
    Begin, Event, Flaw, Parser, Record, append, begin_in, begins_an_entry, record, thread_in,
    time_in, without_stray_lines,
};

const THREADS_MAX: usize = 10_000;
const NO_VALUES: &str = "this statement's values are not in the log. Set the logger org.hibernate.orm.jdbc.bind \
    to TRACE, or for Hibernate 5 org.hibernate.type.descriptor.sql.BasicBinder";

static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(Hibernate:|\[Hibernate\])|\b(?:org\.hibernate|o\.hibernate|o\.h)\.SQL\b\]?(?::\d+)? *(?:: ?|--? ?)?",
    )
});
static BINDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?s)binding parameter (?:\[(\d+)\] as \[(\w+)\] -|\((\d+):(\w+)\) <-) \[(.*)\]|Binding \[(.*)\] to parameter: \[(\d+)\]",
    )
});
/// A placeholder, or quoted text in which there is none.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?is)'(?:[^'\\]|\\.)*'|/\*.*?\*/|\blimit\s+\?\s*,\s*\?|\b(?:limit|offset)\s+\?|\?")
});

pub(super) fn is_own(line: &str) -> bool {
    STATEMENT.is_match(line)
}

#[derive(Default)]
struct Thread {
    /// The last statement, which a batch binds several times.
    statement: Option<Record>,
    /// How many values it takes. Hibernate 5 logs none for a LIMIT.
    taken: usize,
    /// As SQL writes them.
    values: Vec<String>,
    is_sent: bool,
    /// A commit is logged before its flush, so it waits here for the writes that follow.
    commit: Option<Record>,
}

#[derive(Default)]
pub(super) struct Hibernate {
    /// The last entry and its line. It may go on in the next line.
    entry: Option<(u64, String)>,
    threads: BTreeMap<String, Thread>,
    /// A statement of `show_sql`, which names no thread. The next entry that does is taken for its own.
    shown: Option<(u64, String)>,
    last: (String, i64),
    has_logger: bool,
    has_spring: bool,
    /// The line of the first statement that needs a value.
    first_unbound: Option<u64>,
    has_bound: bool,
}

fn literal(kind: &str, text: &str) -> String {
    let is_number = ["INT", "NUMERIC", "DECIMAL", "DOUBLE", "FLOAT", "REAL"]
        .iter()
        .any(|part| kind.contains(part));
    match text {
        "null" | "<null>" => Value::Null.to_string(),
        "true" | "false" if !kind.contains("CHAR") => text.to_owned(),
        _ if is_number && let Ok(number) = text.parse() => Value::Decimal(number).to_string(),
        // The two databases read a backslash alike only in hexadecimal digits.
        _ if text.contains('\\') => format!("x'{}'", hex(text)),
        _ => format!("'{}'", text.replace('\'', "''")),
    }
}

impl Thread {
    /// Sends its statement, unless that has been sent with these values. A value that is missing stays `?`.
    fn send(&mut self, out: &mut Vec<Record>) {
        let Some(mut record) = self.statement.clone().filter(|_| !self.is_sent) else {
            return;
        };
        if let Event::Sql(text) = &mut record.event {
            let (mut values, has_limits) = (self.values.iter(), self.values.len() == self.taken);
            let mut next = || values.next().map_or("?".to_owned(), String::clone);
            let filled = PLACEHOLDER.replace_all(text, |found: &Captures<'_>| match &found[0] {
                quoted if !quoted.ends_with('?') => quoted.to_owned(),
                marks if has_limits || marks == "?" => {
                    let parts = marks.split_terminator('?');
                    String::from_iter(parts.map(|part| part.to_owned() + &next()))
                }
                limit if limit.starts_with(['l', 'L']) => "limit 1".to_owned(),
                _ => "offset 0".to_owned(),
            });
            *text = filled.into_owned();
        }
        self.is_sent = true;
        out.push(record);
    }

    fn send_if_bound(&mut self, out: &mut Vec<Record>) {
        if self.values.len() == self.taken {
            self.send(out);
        }
    }
}

impl Hibernate {
    fn thread(&mut self) -> &mut Thread {
        self.threads.entry(self.last.0.clone()).or_default()
    }

    fn record(&self, line: u64, event: Event) -> Record {
        record(line, self.last.1, &self.last.0, event)
    }

    /// Notes whose entry this is, and when it was made.
    fn enter(&mut self, prefix: &str, out: &mut Vec<Record>) {
        self.last = (thread_in(prefix).to_owned(), time_in(prefix).unwrap_or(0));
        if let Some((line, text)) = self.shown.take().filter(|_| !self.has_logger) {
            self.statement(line, &text, out);
        }
    }

    fn statement(&mut self, line: u64, text: &str, out: &mut Vec<Record>) {
        let text = without_stray_lines(text.trim());
        let record = self.record(line, Event::Sql(text.to_owned()));
        let (is_read, has_spring) = (
            text.trim_start().to_lowercase().starts_with("select"),
            self.has_spring,
        );
        let thread = self.thread();
        thread.send(out);
        match &mut thread.commit {
            Some(commit) if has_spring || !is_read => commit.at = record.at,
            commit => out.extend(commit.take()),
        }
        let marks = PLACEHOLDER.find_iter(text).map(|found| found.as_str());
        let marks = Vec::from_iter(marks.filter(|mark| mark.ends_with('?')));
        thread.taken = marks.concat().matches('?').count();
        let unbound = Some(line).filter(|_| marks.contains(&"?"));
        (thread.statement, thread.values, thread.is_sent) = (Some(record), Vec::new(), false);
        thread.send_if_bound(out);
        self.first_unbound = self.first_unbound.or(unbound);
    }

    fn binding(&mut self, found: &Captures<'_>, out: &mut Vec<Record>) {
        let part = |groups: &[usize]| {
            groups
                .iter()
                .find_map(|nth| found.get(*nth))
                .map_or("", |part| part.as_str())
        };
        self.has_bound = true;
        let thread = self.thread();
        if part(&[1, 3, 7]) == "1" {
            (thread.values, thread.is_sent) = (Vec::new(), thread.taken == 0);
        }
        if thread.values.len() < thread.taken {
            thread.values.push(literal(part(&[2, 4]), part(&[5, 6])));
            thread.send_if_bound(out);
        }
    }

    fn transaction(&mut self, line: u64, entry: &str, out: &mut Vec<Record>) {
        static SAID: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"[Cc]reating new transaction with name",
                r"|Initiating transaction (commit|rollback)|(after transaction|Resuming suspended)",
                r"|TransactionImpl\b[ :-]*(begin|committing|rolling back)",
            ))
        });
        let Some(said) = SAID.captures(entry) else {
            return;
        };
        let of_hibernate = said.get(3).map(|word| word.as_str());
        // Where both log a transaction, Spring does so first, and says more.
        if self.has_spring && of_hibernate.is_some() {
            return;
        }
        self.has_spring |= of_hibernate.is_none();
        self.enter(
            entry[..said.get_match().start()]
                .split(" : ")
                .next()
                .unwrap_or_default(),
            out,
        );
        self.thread().send(out);
        let now = self.record(line, Event::Commit);
        if let Some(commit) = self.thread().commit.take() {
            out.push(if said.get(2).is_some() {
                now.clone()
            } else {
                commit
            });
        }
        match said.get(1).map(|word| word.as_str()).or(of_hibernate) {
            Some("commit" | "committing") => self.thread().commit = Some(now),
            Some("rollback" | "rolling back") => out.push(self.record(line, Event::Rollback)),
            _ if said.get(2).is_some() => {}
            _ => {
                let begin = begin_in(entry).map_or_else(Begin::default, |(_, begin)| begin);
                out.push(self.record(line, Event::Begin(begin)));
            }
        }
    }

    fn close_entry(&mut self, out: &mut Vec<Record>) {
        let Some((line, entry)) = self.entry.take() else {
            return;
        };
        // A value seldom goes on after a line that ends as its entry would. What is printed there often does.
        let first_line = entry.lines().next().filter(|line| line.ends_with(']'));
        if let Some(found) = BINDING.captures(first_line.unwrap_or(&entry)) {
            self.enter(&entry[..found.get_match().start()], out);
            self.binding(&found, out);
        } else if let Some(found) = STATEMENT.captures(&entry) {
            let (prefix, text) = entry.split_at(found.get_match().end());
            if found.get(1).is_none() {
                self.has_logger = true;
                self.enter(prefix, out);
                self.statement(line, text, out);
            } else if let Some((line, text)) = self
                .shown
                .replace((line, text.to_owned()))
                .filter(|_| !self.has_logger)
            {
                self.statement(line, &text, out);
            }
        } else {
            self.transaction(line, &entry, out);
        }
    }

    fn close_threads(&mut self, out: &mut Vec<Record>) {
        for mut thread in std::mem::take(&mut self.threads).into_values() {
            thread.send(out);
            out.extend(thread.commit);
        }
    }
}

impl Parser for Hibernate {
    fn line(&mut self, number: u64, text: &str, out: &mut Vec<Record>) -> Result<(), Flaw> {
        if begins_an_entry(text) || is_own(text) || text.contains("binding parameter") {
            self.close_entry(out);
            self.entry = Some((number, text.to_owned()));
        } else if let Some((_, entry)) = &mut self.entry {
            append(entry, text);
        }
        if self.threads.len() > THREADS_MAX {
            self.close_threads(out);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<Record>) -> Result<(), Flaw> {
        self.close_entry(out);
        if let Some((line, text)) = self.shown.take().filter(|_| !self.has_logger) {
            self.statement(line, &text, out);
        }
        self.close_threads(out);
        match self.first_unbound {
            Some(line) if !self.has_bound => Err(Flaw(line, NO_VALUES)),
            _ => Ok(()),
        }
    }
}
