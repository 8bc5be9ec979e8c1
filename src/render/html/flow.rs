//! A scenario file's steps as a picture, with a bar along each lock and each transaction.

use serde::Serialize;
use toml::{Table, Value};

use crate::base::Error;
use crate::base::text::printable;
use crate::design::Design;
use crate::story::{Mark, Story};

/// The tables of a file that something starts, in the order of an outline's routines.
const ROUTINES: [&str; 3] = ["request", "consumer", "job"];

/// The keys that have steps inside.
#[rustfmt::skip]
const BLOCKS: [&str; 9] = ["then", "else", "do", "try", "catch", "finally", "async", "after_commit", "after_completion"];

/// A request, a consumer or a job.
#[derive(Serialize)]
pub(super) struct Routine {
    kind: &'static str,
    name: String,
    /// Its other keys.
    details: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    /// In the file. A branch or a handler has none of its own.
    line: Option<usize>,
    /// The part that it plays in the story, if any.
    mark: Option<Mark>,
    depth: usize,
    verb: String,
    text: String,
    details: String,
    /// The locks that are held at this step, and the transactions that are open.
    locks: usize,
    transactions: usize,
    /// The other version of the file has no such step here.
    is_changed: bool,
}

/// The routines of a scenario file, with each method's steps in the place of each call.
pub(super) fn routines(design: &Design) -> Result<Vec<Routine>, Error> {
    let Some(file) = design.file() else {
        return Ok(Vec::new());
    };
    let (outline, table) = (design.outline()?, file.as_table());
    let written = ROUTINES
        .iter()
        .flat_map(|kind| tables(table.get(*kind)).map(move |own| (*kind, own)));
    let routine = |(kind, own): (_, &Table)| Routine {
        kind,
        name: own.get("name").map(plain).unwrap_or_default(),
        details: details(own, |key| !["name", "steps"].contains(&key)),
        rows: Vec::new(),
    };
    let mut routines: Vec<_> = written.map(routine).collect();
    let steps = file.steps_as_tables();
    for (id, site) in outline.all() {
        let around = outline.ancestors(id).skip(1);
        let depth = around.filter(|own| outline[*own].is_step).count();
        let row = |depth, verb: &str, text, details| Row {
            line: site.is_step.then(|| file.line_of(&site.bytes)),
            mark: None,
            depth,
            verb: verb.to_owned(),
            text,
            details,
            locks: site.locks,
            transactions: site.transactions,
            is_changed: false,
        };
        let (key, kind) = site.key.split_once(' ').unwrap_or((&site.key, ""));
        routines[site.routine].rows.extend(match key {
            "else" | "catch" | "finally" => {
                Some(row(depth - 1, key, printable(kind), String::new()))
            }
            _ if !site.is_step => None,
            _ => {
                let (verb, subject) = match key {
                    "then" => ("if", "if"),
                    "lock" => ("lock", "key"),
                    _ => (key, key),
                };
                let step = &steps[&site.bytes.start];
                let text = step
                    .get(subject)
                    .filter(|value| !value.is_bool() && !BLOCKS.contains(&subject));
                let details = details(step, |key| key != subject && !BLOCKS.contains(&key));
                Some(row(
                    depth,
                    verb,
                    text.map(plain).unwrap_or_default(),
                    details,
                ))
            }
        });
    }
    Ok(routines)
}

/// The same, with the steps marked that a story names.
pub(super) fn marked(design: &Design, story: Option<&Story>) -> Result<Vec<Routine>, Error> {
    let mut routines = routines(design)?;
    let told = story
        .iter()
        .flat_map(|story| story.lines.iter().zip(&story.diagram.rows));
    for row in routines.iter_mut().flat_map(|routine| &mut routine.rows) {
        let own = told
            .clone()
            .filter(|(line, _)| line.is_some() && **line == row.line);
        let marks = own.map(|(_, told)| told.mark);
        row.mark = marks.max_by_key(|mark| (*mark == Mark::Cause, *mark == Mark::Fault));
    }
    Ok(routines)
}

/// The routines of two versions of a file, with the steps marked that only one of them has.
#[cfg(feature = "fix")]
pub(super) fn compared([before, after]: [&Design; 2]) -> Result<[Vec<Routine>; 2], Error> {
    use similar::{Algorithm, DiffTag, capture_diff_slices};

    let mut versions = [routines(before)?, routines(after)?];
    let [mut before, mut after] = versions.each_mut().map(|routines| {
        let rows = routines.iter_mut().flat_map(|routine| &mut routine.rows);
        rows.collect::<Vec<_>>()
    });
    let [old, new] = [&before, &after].map(|rows| {
        let words = |row: &&mut Row| [&row.verb, &row.text, &row.details].map(String::clone);
        rows.iter().map(words).collect::<Vec<_>>()
    });
    for change in capture_diff_slices(Algorithm::Myers, &old, &new) {
        for row in before[change.old_range()]
            .iter_mut()
            .chain(&mut after[change.new_range()])
        {
            row.is_changed = change.tag() != DiffTag::Equal;
        }
    }
    Ok(versions)
}

fn tables(list: Option<&Value>) -> impl Iterator<Item = &Table> {
    let items = list.and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_table)
}

/// A value without TOML's quotes, on one line.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => printable(&text.split_whitespace().collect::<Vec<_>>().join(" ")),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(" "),
        Value::Table(table) => details(table, |_| true),
        other => other.to_string(),
    }
}

fn details(table: &Table, is_shown: impl Fn(&str) -> bool) -> String {
    let rest = table.iter().filter(|(key, _)| is_shown(key));
    let pairs = rest.map(|(key, value)| match value {
        Value::Table(_) => format!("{} ({})", printable(key), plain(value)),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(plain).collect();
            format!("{} = [{}]", printable(key), items.join(", "))
        }
        _ => format!("{} = {}", printable(key), plain(value)),
    });
    pairs.collect::<Vec<_>>().join(", ")
}
