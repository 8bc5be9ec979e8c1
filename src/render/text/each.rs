//! The table of `check --each`.

use std::fmt;

use crate::base::text::{columns, counted, cut, listed, printable};
use crate::check::{Each, EachRow, Report, Verdict};
use crate::render::causes::likeliest;

/// A reason is cut here. The row's command gives all of it.
const DETAIL_MAX: usize = 100;

impl Report {
    /// The properties that break under a tolerated fault, and the tolerated ones that break.
    fn broken_but_tolerated(&self) -> Vec<&String> {
        let is_broken = |name: &&String| {
            self.property(name)
                .is_some_and(|own| own.verdict == Verdict::Violated)
        };
        let properties = self.tolerated.properties.iter().filter(is_broken);
        let mut names = Vec::from_iter(&self.tolerated.broken_by_faults);
        names.extend(Vec::from_iter(
            properties.filter(|name| !names.contains(name)),
        ));
        names
    }

    /// The gist, for a row of a table.
    pub(super) fn gist(&self) -> String {
        let detail = match (self.violation(), self.unconfirmed.first()) {
            (Some(broken), _) => format!("{}, {}", broken.name, likeliest(broken)),
            (None, Some(point)) => format!("line {}: {}", point.line, point.text),
            (None, None) if self.verdict == Verdict::Held => {
                let faults = if self.faults.is_empty() { "no " } else { "" };
                let broken = self.broken_but_tolerated();
                match broken.is_empty() {
                    true => format!("{}, {faults}faults", self.load()),
                    false => format!(
                        "{}, {faults}faults; it tolerates what breaks {}",
                        self.load(),
                        listed(broken)
                    ),
                }
            }
            (None, None) => {
                let deciding = self.worst_first(true);
                let own = deciding.first().and_then(|first| first.reason.as_ref());
                let reason = self.problems.first().or(self.reason.as_ref()).or(own);
                reason.cloned().unwrap_or_default()
            }
        };
        cut(&detail, DETAIL_MAX)
    }
}

impl fmt::Display for Each {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |test: fn(&&EachRow) -> bool| self.rows.iter().filter(test).count();
        let (kinds, races) = (
            count(|row| row.kinds.len() == 1),
            count(|row| row.is_a_race()),
        );
        let violated = count(|row| row.report.verdict == Verdict::Violated);
        let totals = [
            (races, "violated with no fault"),
            (violated - races, "violated with faults"),
            (
                count(|row| row.report.verdict == Verdict::Undecided),
                "undecided",
            ),
            (count(|row| row.report.verdict == Verdict::Held), "held"),
        ];
        let totals = totals.iter().filter(|(count, _)| *count > 0);
        writeln!(
            f,
            "{}, with {} and {} on the same data: {}.\n",
            printable(&self.target),
            counted(kinds, "kind"),
            counted(self.rows.len() - kinds, "pair"),
            listed(totals.map(|(count, what)| format!("{count} {what}")))
        )?;
        let lines = columns(self.rows.iter().map(|row| {
            let verdict = row.report.verdict.to_string();
            [row.kinds.join(" against "), verdict, row.report.gist()]
        }));
        for (line, row) in lines.iter().zip(&self.rows) {
            writeln!(f, "{line}")?;
            if row.report.verdict != Verdict::Held {
                writeln!(f, "    {}", row.command)?;
            }
        }
        match self.rows.iter().find_map(|row| row.fix.as_ref()) {
            Some(fix) => writeln!(f, "\nNext: {fix}"),
            None => Ok(()),
        }
    }
}
