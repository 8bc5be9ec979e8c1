//! The terms that pages use. Each is explained under the first part of a page that has it.

use std::sync::Mutex;

use locklab_properties::DESCRIPTIONS;

use crate::design::catalogue::{LOCKS, WORKLOADS};

const GLOSSARY: &str = include_str!("../../../docs/reference/glossary.md");

/// The rows of the glossary's tables.
fn glossary() -> impl Iterator<Item = (&'static str, String)> {
    let rows = GLOSSARY.lines().filter_map(|line| {
        line.strip_prefix("| ")?
            .strip_suffix(" |")?
            .split_once(" | ")
    });
    rows.filter(|(term, _)| !["Term", "---"].contains(term))
        .map(|(term, meaning)| (term, meaning.to_owned()))
}

/// The terms that one page has not explained yet, each with its meaning.
pub(super) struct Terms(Mutex<Vec<(&'static str, String)>>);

impl Terms {
    pub fn new() -> Terms {
        let properties = DESCRIPTIONS
            .iter()
            .map(|row| (row.0, format!("A property. What breaks it: {}", row.2)));
        let locks = LOCKS
            .iter()
            .filter(|lock| lock.name != "none")
            .map(|lock| (lock.name, lock.about.to_owned()));
        let workloads = WORKLOADS
            .iter()
            .map(|entry| (entry.name, entry.about.to_owned()));
        let own = WORKLOADS
            .iter()
            .flat_map(|entry| entry.own)
            .map(|own| (own.name, own.about.to_owned()));
        let mut all: Vec<_> = glossary()
            .chain(properties)
            .chain(locks)
            .chain(workloads)
            .chain(own)
            .collect();
        all.sort_by_key(|(term, _)| term.to_lowercase());
        all.dedup_by_key(|(term, _)| *term);
        Terms(Mutex::new(all))
    }

    /// Takes out those that the text of some HTML has.
    pub fn first_used_in(&self, html: &str) -> Vec<(&'static str, String)> {
        let text: Vec<_> = html.split(['<', '>']).step_by(2).collect();
        // A lock or a connection that is held has no verdict.
        let text = text
            .join(" ")
            .replace("&#x2f;", "/")
            .replace("held by", "")
            .to_lowercase();
        let is_of_a_word = |c: char| c.is_alphanumeric() || "-_".contains(c);
        let is_used = |(term, _): &mut (&str, String)| {
            text.match_indices(&term.to_lowercase()).any(|(at, term)| {
                let after = text[at + term.len()..].trim_start_matches('s');
                !text[..at].ends_with(is_of_a_word) && !after.starts_with(is_of_a_word)
            })
        };
        self.0
            .lock()
            .expect("a page is made on one thread")
            .extract_if(.., is_used)
            .collect()
    }
}
