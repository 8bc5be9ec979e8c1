//! The verdicts of several files, in one table.

use std::fmt;

use super::Presented;
use crate::base::Error;
use crate::base::text::{columns, counted, listed};
use crate::check::Verdict;

/// A file's name, with its report or with what kept it from being checked.
pub(crate) type Checked<'a> = (&'a str, Result<Presented<'a>, &'a Error>);

pub(crate) struct Summary<'a>(pub &'a [Checked<'a>]);

impl Summary<'_> {
    /// As `3 files: 1 violated and 2 held.`
    pub fn totals(&self) -> String {
        let kinds = [
            (None, "not checked"),
            (Some(Verdict::Violated), "violated"),
            (Some(Verdict::Undecided), "undecided"),
            (Some(Verdict::Held), "held"),
        ];
        let totals = kinds.into_iter().filter_map(|(verdict, word)| {
            let alike = self
                .0
                .iter()
                .filter(|(_, result)| result.ok().map(|shown| shown.report.verdict) == verdict);
            Some(alike.count())
                .filter(|count| *count > 0)
                .map(|count| format!("{count} {word}"))
        });
        format!("{}: {}.", counted(self.0.len(), "file"), listed(totals))
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.iter().map(|(name, result)| {
            let (verdict, gist) = match result {
                Ok(shown) => (shown.report.verdict.to_string(), shown.report.gist()),
                Err(error) => (
                    "ERROR".to_owned(),
                    error
                        .to_string()
                        .lines()
                        .next()
                        .unwrap_or_default()
                        .to_owned(),
                ),
            };
            [(*name).to_owned(), verdict, gist]
        });
        columns(rows)
            .iter()
            .try_for_each(|row| writeln!(f, "{row}"))?;
        writeln!(f, "{}", self.totals())
    }
}
