//! The fixes for a flow, each as a diff.

use std::fmt;

use locklab_sim::Fault;

use crate::advice::compare::Costs;
use crate::advice::fix::{Fix, Fixes, Outcome, Weakness};
use crate::base::text::{columns, counted, listed, printable};
use crate::check::Verdict;
use crate::design::scenario::Framework;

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
        match &sets[..] {
            [rest @ .., last] if !rest.is_empty() => {
                format!("{property} under {} or {last}", rest.join(", "))
            }
            _ => format!("{property} under {}", sets.concat()),
        }
    };
    all.iter().map(one).collect::<Vec<_>>().join("; ")
}

fn faults(all: &[Fault]) -> String {
    match all.len() {
        0 => "no fault".to_owned(),
        1..=4 => listed(all),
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
    /// How to make it, and what has been found of it.
    pub remarks: Vec<String>,
}

impl<'a> Proposed<'a> {
    fn new(name: &str, fix: &'a Fix, stack: Framework, findings: Vec<String>) -> Proposed<'a> {
        let whats = Vec::from_iter(fix.changes.iter().map(|change| change.what.as_str()));
        let mut remarks = Vec::new();
        for change in &fix.changes {
            let in_stack = format!("In {stack}: {}", change.in_stack);
            let new = [change.how.to_owned(), in_stack].into_iter();
            remarks.extend(Vec::from_iter(new.filter(|own| !remarks.contains(own))));
        }
        remarks.extend(findings);
        let trade = fix
            .trade
            .iter()
            .map(|own| format!(" It is a trade: {own}."));
        let trade = String::from_iter(trade);
        Proposed {
            fix,
            heading: format!("{name}: {}.{trade}", whats.join("; and ")),
            remarks,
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
                faults(&before.faults)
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
        let stack = self.stack.unwrap_or(Framework::Spring);
        let fixes = (1..)
            .zip(&self.fixes)
            .map(|(nth, fix)| Proposed::new(&format!("Fix {nth}"), fix, stack, self.findings(fix)));
        let closest = self.closest.iter().map(|closest| {
            let left = format!("It still breaks {}.", weaknesses(&closest.still_breaks));
            Proposed::new("Closest", closest, stack, vec![left])
        });
        fixes.chain(closest).collect()
    }

    /// What is said after the fixes.
    pub(in crate::render) fn closing(&self) -> Vec<String> {
        let reason = self.reason.iter().map(|reason| match self.fixes.len() {
            1 => format!("It is the plainest fix that was found: {reason}."),
            _ => format!("Fix 1 is first because {reason}."),
        });
        let mut lines: Vec<_> = reason.collect();
        let leaves_some = |fix: &Fix| {
            let is_for_the_server =
                |own: &Weakness| fix.needs_a_timeout && own.property == "progress";
            !fix.still_breaks.iter().all(is_for_the_server)
        };
        if self.outcome == Outcome::PartlyFixed && self.fixes.iter().all(leaves_some) {
            lines.push(
                "No plain change that was tried survives all the selected faults.".to_owned(),
            );
        }
        if self.stack.is_none() && !lines.is_empty() {
            let others = Framework::ALL[1..].iter().map(|own| own.name());
            let others = Vec::from_iter(others).join(", ");
            lines.push(format!(
                "For advice in other words than Spring's, use --stack: {others}."
            ));
        }
        lines
    }

    fn findings(&self, fix: &Fix) -> Vec<String> {
        let sequences = counted(fix.sequences, "sequence");
        let mut same = format!("One by one it does what the file does, in {sequences} of requests");
        if !fix.differs_for.is_empty() {
            same += &format!(", up to where the file breaks {}", listed(&fix.differs_for));
        }
        same += match fix.changes_reasons {
            true => ". A request that is turned away may be given another reason.",
            false => ".",
        };
        let seeds = counted(fix.seeds, "fresh seed");
        let mut findings = vec![
            same,
            format!("Held with {} on {seeds}.", faults(&fix.faults)),
        ];
        if fix.explored {
            findings.push("Also held in every schedule of a small instance.".to_owned());
        }
        findings.extend(
            self.costs_before
                .iter()
                .filter(|before| before.requests > 0 && before.complete && fix.costs.complete)
                .map(|before| costs(before, &fix.costs)),
        );
        if !fix.still_breaks.is_empty() {
            findings.push(format!(
                "It still breaks {}.",
                weaknesses(&fix.still_breaks)
            ));
        }
        if fix.needs_a_timeout {
            findings.push(
                "A host that vanishes keeps its locks in PostgreSQL, whichever they are. Set \
                 idle_in_transaction_session_timeout or lock_timeout to end the wait for them."
                    .to_owned(),
            );
        }
        let was_put_to_the_test = |own: &Weakness| {
            (own.needs.iter()).any(|need| need.iter().all(|kind| fix.faults.contains(kind)))
        };
        if !fix.harmless.is_empty() {
            findings.push(format!(
                "Two requests can still hold the lock at once, which breaks {}. {}",
                weaknesses(&fix.harmless),
                match fix.still_breaks.is_empty() && fix.harmless.iter().any(was_put_to_the_test) {
                    true => "That no longer matters: all else in the file held in those runs too.",
                    false => "That alone was not counted against it.",
                }
            ));
        }
        if fix.still_breaks.is_empty() && fix.harmless.is_empty() {
            findings.push("No fault was found that breaks it.".to_owned());
        }
        if !fix.undecided.is_empty() {
            findings.push(format!(
                "`check` will call the changed file undecided: {}.",
                fix.undecided.join("; ")
            ));
        }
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
        for (nth, line) in self.closing().iter().enumerate() {
            if nth == 0 {
                writeln!(f)?;
            }
            paragraph(f, "", line)?;
        }
        Ok(())
    }
}
