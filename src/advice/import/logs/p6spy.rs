//! p6spy's two formats, in a file of their own or among an application's other lines.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use smol_str::SmolStr;

use super::super::words::pattern;
use super::{
    Event, Flaw, Parser, Record, append, begin_in, begins_an_entry, record, thread_in, time_in,
    without_stray_lines,
};

const SESSIONS_MAX: usize = 10_000;

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"([^|# ]*) ?\| ?(?:took )?\d+(?:ms)? ?\| ?([a-z]+) ?\| ?connection (\d+)(?:\| ?url [^|]*)?(\|?)",
    )
});

pub(super) fn is_own(line: &str) -> bool {
    ENTRY.is_match(line)
}

/// p6spy gives a statement twice, first as it was prepared. The two begin alike.
fn with_values(both: &str, separator: char) -> &str {
    let head: String = both
        .chars()
        .take_while(|letter| !['?', separator].contains(letter))
        .take(24)
        .collect();
    let seconds = both.match_indices(separator).map(|(at, _)| at + 1);
    // Of several, as in a UNION, the one nearest the middle.
    let second = seconds
        .filter(|at| both[*at..].starts_with(&head))
        .min_by_key(|at| {
            let (first, second) = both.split_at(*at);
            first
                .matches(separator)
                .count()
                .abs_diff(second.matches(separator).count() + 1)
        });
    &both[second.unwrap_or(0)..]
}

#[derive(Default)]
pub(super) struct P6spy {
    /// The last statement, which may go on in the next line, with what parts its two texts.
    open: Option<(Record, char)>,
    is_batch: bool,
    /// For each session, the statement that was last added to its batch.
    batched: HashMap<SmolStr, Event>,
    /// Where Spring says which thread begins a transaction, a session is a thread, and no connection.
    has_spring: bool,
    /// A transaction that has yet to use its connection.
    begun: HashMap<SmolStr, Record>,
}

impl Parser for P6spy {
    fn line(&mut self, number: u64, text: &str, out: &mut Vec<Record>) -> Result<(), Flaw> {
        let Some(entry) = ENTRY.captures(text) else {
            if let Some((prefix, begin)) = begin_in(text)
                && !thread_in(prefix).is_empty()
            {
                let time = time_in(prefix).unwrap_or(0);
                let begun = record(number, time, thread_in(prefix), Event::Begin(begin));
                self.has_spring = true;
                self.begun.insert(begun.session.clone(), begun);
            }
            if begins_an_entry(text) {
                return self.finish(out);
            }
            if let Some((
                Record {
                    event: Event::Sql(statement),
                    ..
                },
                _,
            )) = &mut self.open
            {
                append(statement, text);
            }
            return Ok(());
        };
        self.finish(out)?;
        let millis = entry[1]
            .parse::<i64>()
            .ok()
            .and_then(|millis| millis.checked_mul(1000));
        let time = millis.or_else(|| time_in(text)).unwrap_or(0);
        let thread = thread_in(&text[..entry.get_match().start()]);
        let is_of_a_thread = self.has_spring && !thread.is_empty();
        let session = if is_of_a_thread { thread } else { &entry[3] };
        let at = |event| record(number, time, session, event);
        if self.batched.len() + self.begun.len() > SESSIONS_MAX {
            (self.batched, self.begun) = Default::default();
        }
        // The two times may be of different zones.
        let begun = self.begun.remove(session);
        let lead = |begun: &Record| Some(time_in(text)? - begun.at.time);
        out.extend(begun.map(|mut begun| {
            begun.at.time = time - lead(&begun).unwrap_or(0);
            begun
        }));
        self.is_batch = &entry[2] == "batch";
        match &entry[2] {
            "commit" => out.push(at(Event::Commit)),
            "rollback" => out.push(at(Event::Rollback)),
            "statement" | "batch" => {
                let rest = text[entry.get_match().end()..].to_owned();
                let separator = if entry[4].is_empty() { '\n' } else { '|' };
                self.open = Some((at(Event::Sql(rest)), separator));
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<Record>) -> Result<(), Flaw> {
        if let Some((mut record, separator)) = self.open.take() {
            if let Event::Sql(both) = &mut record.event {
                *both = without_stray_lines(with_values(both.trim(), separator)).to_owned();
            }
            // When a batch is sent, its last statement is logged once more.
            if self.batched.remove(&record.session).as_ref() != Some(&record.event) {
                if self.is_batch {
                    self.batched
                        .insert(record.session.clone(), record.event.clone());
                }
                out.push(record);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::with_values;

    #[test]
    fn the_second_text_is_found_though_the_separator_is_in_the_statement() {
        assert_eq!(
            with_values("update t set a=?|4|update t set a='x|y'|4", '|'),
            "update t set a='x|y'|4"
        );
        assert_eq!(with_values("|select 1", '|'), "select 1");
        assert_eq!(
            with_values(
                "select a\nfrom t where b=?\nselect a\nfrom t where b=2;",
                '\n'
            ),
            "select a\nfrom t where b=2;"
        );
        assert_eq!(with_values("select a\nfrom t;", '\n'), "select a\nfrom t;");
    }
}
