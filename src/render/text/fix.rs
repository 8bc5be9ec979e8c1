//! The fixes for a flow, each as a diff.

use std::fmt;

use crate::advice::compare::Costs;
use crate::advice::fix::{Fix, Fixes, Outcome, Weakness};
use crate::base::text::{columns, counted, listed, printable};
use crate::check::{Report, Verdict};

const WIDTH: usize = 110;

fn paragraph(f: &mut fmt::Formatter<'_>, indent: &str, text: &str) -> fmt::Result {
    let options = textwrap::Options::new(WIDTH)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .initial_indent(indent)
        .subsequent_indent("    ");
    writeln!(f, "{}", textwrap::fill(&printable(text), options))
}

/// As `quota with no fault; once under pause or crash`.
fn weaknesses(all: &[Weakness]) -> String {
    let one = |Weakness { property, needs }: &Weakness| {
        if needs.iter().any(Vec::is_empty) {
            return format!("{property} with no fault");
        }
        let sets: Vec<_> = needs
            .iter()
            .map(|faults| {
                faults
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(" + ")
            })
            .collect();
        format!("{property} under {}", sets.join(", "))
    };
    all.iter().map(one).collect::<Vec<_>>().join("; ")
}

fn faults(report: &Report) -> String {
    match report.faults.len() {
        0 => "no fault".to_owned(),
        1..=4 => listed(&report.faults),
        count => format!("{count} kinds of fault"),
    }
}

fn costs(before: &Costs, after: &Costs) -> String {
    format!(
        "Cost, for {} with no fault: {:.1} served (was {:.1}), p99 {:.0} ms (was {:.0}), {:.0} statements (was {:.0}).",
        counted(after.requests, "request"),
        after.served,
        before.served,
        after.latency_p99_ms,
        before.latency_p99_ms,
        after.statements,
        before.statements
    )
}

/// A fix, or the change that came closest, in words.
pub(in crate::render) struct Proposed<'a> {
    pub fix: &'a Fix,
    pub heading: String,
    /// What to do in Spring, and what has been found of it.
    pub remarks: Vec<String>,
}

impl<'a> Proposed<'a> {
    fn new(name: &str, fix: &'a Fix, findings: Vec<String>) -> Proposed<'a> {
        let whats: Vec<_> = fix
            .changes
            .iter()
            .map(|change| change.what.as_str())
            .collect();
        let in_spring = fix
            .changes
            .iter()
            .map(|change| format!("In Spring: {}", change.in_spring));
        Proposed {
            fix,
            heading: format!("{name}: {}.", whats.join("; and ")),
            remarks: in_spring.chain(findings).collect(),
        }
    }
}

impl Fixes {
    /// What the file as it is does.
    pub(in crate::render) fn opening(&self) -> String {
        let (before, target) = (&self.before, &self.before.target);
        match before.verdict {
            Verdict::Held => format!(
                "{target} holds on {} with {}, so there is nothing to fix.",
                counted(before.runs, "seed"),
                faults(before)
            ),
            Verdict::Undecided => {
                let deciding = before.properties.iter().filter(|property| property.decides);
                let mut reasons = deciding.filter_map(|property| property.reason.as_ref());
                let reason = before.reason.as_ref().or(reasons.next());
                let reason = reason.map_or("", String::as_str);
                format!(
                    "The check of {target} is undecided, so no fix could be verified: {reason}."
                )
            }
            Verdict::Violated => {
                format!("{target} breaks {}.", weaknesses(&Weakness::all_of(before)))
            }
        }
    }

    /// How a search ended that has found no fix.
    pub(in crate::render) fn failure(&self) -> Option<String> {
        let tried = counted(self.candidates, "changed file");
        match self.outcome {
            Outcome::NoneFound => Some(format!("No fix was found among {tried}.")),
            Outcome::CutShort
                if self.before.verdict == Verdict::Violated && self.fixes.is_empty() =>
            {
                Some(format!("The search was interrupted after {tried}."))
            }
            _ => None,
        }
    }

    pub(in crate::render) fn proposed(&self) -> Vec<Proposed<'_>> {
        let fixes = (1..)
            .zip(&self.fixes)
            .map(|(nth, fix)| Proposed::new(&format!("Fix {nth}"), fix, self.findings(fix)));
        let closest = self.closest.iter().map(|closest| {
            let left = weaknesses(&closest.still_breaks);
            let advice = format!(
                "It still breaks {left}. If you can accept that, select fewer faults with --faults."
            );
            Proposed::new("Closest", closest, vec![advice])
        });
        fixes.chain(closest).collect()
    }

    fn findings(&self, fix: &Fix) -> Vec<String> {
        let seeds = counted(fix.seeds, "fresh seed");
        let mut findings = vec![format!("Held with {} on {seeds}.", faults(&self.before))];
        if fix.explored {
            findings.push("Also held in every schedule of a small instance.".to_owned());
        }
        findings.extend(
            self.costs_before
                .iter()
                .filter(|before| before.complete && fix.costs.complete)
                .map(|before| costs(before, &fix.costs)),
        );
        findings.push(match &fix.still_breaks[..] {
            [] if !fix.is_complete => {
                "The search for other faults that break it was interrupted.".to_owned()
            }
            [] => "No fault was found that breaks it.".to_owned(),
            left => format!("It still breaks {}.", weaknesses(left)),
        });
        findings
    }
}

impl fmt::Display for Fixes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        paragraph(f, "", &self.opening())?;
        if let Some(failure) = self.failure() {
            writeln!(f, "\n{failure}")?;
            if !self.tried.is_empty() {
                writeln!(f, "Tried alone, and then in combinations:")?;
            }
            let tried = self.tried.iter();
            for line in columns(tried.map(|attempt| [&attempt.change.what, &attempt.outcome])) {
                writeln!(f, "  {line}")?;
            }
        }
        for proposed in self.proposed() {
            writeln!(f)?;
            paragraph(f, "", &proposed.heading)?;
            for line in proposed.fix.diff.lines() {
                writeln!(f, "  {}", printable(&line.replace('\t', "  ")))?;
            }
            for remark in &proposed.remarks {
                paragraph(f, "  ", remark)?;
            }
        }
        Ok(())
    }
}
