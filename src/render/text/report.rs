//! A report for a person: the answer, the verdicts, how the requests ended, and the story.

use std::fmt;

use crate::base::text::{columns, printable};
use crate::check::{Report, Verdict};

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Verdict::Held => "held",
            Verdict::Undecided => "undecided",
            Verdict::Violated => "VIOLATED",
        })
    }
}

/// A report with what only the command line can add.
#[derive(Clone, Copy)]
pub(crate) struct Presented<'a> {
    pub report: &'a Report,
    /// The command to run next.
    pub next: Option<&'a str>,
    /// The command that shows the story again.
    pub again: Option<&'a str>,
    /// Whether the properties that decide nothing have a row each.
    pub lists_hazards: bool,
    /// Whether each step has a row, with the runs that got to it.
    pub lists_steps: bool,
}

impl<'a> Presented<'a> {
    pub fn plain(report: &'a Report) -> Presented<'a> {
        Presented {
            report,
            next: None,
            again: None,
            lists_hazards: false,
            lists_steps: false,
        }
    }

    fn write_answer(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.report.verdict {
            Verdict::Held => "Held: ",
            Verdict::Undecided => "Undecided: ",
            Verdict::Violated => "VIOLATED: ",
        })?;
        for sentence in self.report.answer() {
            writeln!(f, "{}", printable(&sentence))?;
        }
        match self.next {
            Some(next) => writeln!(f, "Next: {next}"),
            None => Ok(()),
        }
    }

    fn write_verdicts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.report;
        writeln!(f, "\n{}", printable(&report.heading()))?;
        let mut properties = report.worst_first(true);
        let deciding = properties.len();
        if self.lists_hazards {
            properties.extend(report.worst_first(false));
        }
        let rows = columns(properties.into_iter().map(|property| {
            let verdict = property.verdict.to_string();
            [property.name.clone(), verdict, report.detail(property)]
        }));
        for (nth, row) in rows.iter().enumerate() {
            if nth == deciding {
                writeln!(f, "These decide only when named with --property:")?;
            }
            writeln!(f, "{row}")?;
        }
        if let Some(aside) = report.aside().filter(|_| !self.lists_hazards) {
            writeln!(f, "{}. See --hazards.", printable(&aside))?;
        }
        for line in report.searched().into_iter().chain(report.assumed()) {
            writeln!(f, "{}", printable(&line))?;
        }
        for problem in &report.problems {
            writeln!(f, "Not complete: {}.", printable(problem))?;
        }
        Ok(())
    }

    fn write_outcomes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::new();
        for (kind, ends) in &self.report.outcomes {
            rows.push([kind.clone(), ends.shares()]);
            if !ends.reasons.is_empty() {
                rows.push([String::new(), format!("why: {}", ends.why())]);
            }
        }
        if !rows.is_empty() {
            writeln!(f, "\nHow the requests ended:")?;
        }
        for row in columns(rows) {
            writeln!(f, "  {row}")?;
        }
        match self.report.caveat() {
            Some(caveat) => writeln!(f, "{caveat}"),
            None => Ok(()),
        }
    }

    fn write_coverage(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = &self.report.coverage;
        let mut rows = vec![["line", "step", "reached", "raced", "struck"].map(str::to_owned)];
        for (nth, step) in steps.iter().enumerate() {
            if nth == 0 || steps[nth - 1].kind != step.kind {
                rows.push(["", &step.kind, "", "", ""].map(str::to_owned));
            }
            let name = format!("{}{}", "  ".repeat(step.depth + 1), step.step);
            let [reached, raced, struck] =
                [step.reached, step.raced, step.struck].map(|runs| runs.to_string());
            rows.push([step.line.to_string(), name, reached, raced, struck]);
        }
        writeln!(
            f,
            "\nThe runs that reached each step, raced it, and struck it with a fault:"
        )?;
        columns(rows)
            .iter()
            .try_for_each(|row| writeln!(f, "  {row}"))
    }

    fn write_story(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(property) = self.report.told() else {
            return Ok(());
        };
        let Some(story) = &property.story else {
            return Ok(());
        };
        let which = match property.counterexample {
            Some(_) => "Smallest story",
            None => "Story",
        };
        let seed = property.seed.map(|seed| format!(" (from seed {seed})"));
        let (name, seed) = (printable(&property.name), seed.unwrap_or_default());
        writeln!(f, "\n{which} for {name}: {}{seed}", story.size())?;
        if !story.reduced.is_empty() {
            writeln!(f, "Reduced: {}.", printable(&story.reduced.join(", ")))?;
        }
        write!(f, "{story}")
    }
}

impl fmt::Display for Presented<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_answer(f)?;
        self.write_verdicts(f)?;
        self.write_outcomes(f)?;
        if self.lists_steps {
            self.write_coverage(f)?;
        }
        self.write_story(f)?;
        match self.again {
            Some(again) => writeln!(f, "Again: {again}"),
            None => Ok(()),
        }
    }
}

/// With `{:#}`, each property that decides nothing has a row too.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let presented = Presented {
            lists_hazards: f.alternate(),
            ..Presented::plain(self)
        };
        presented.fmt(f)
    }
}
