//! A report for a person: the answer, the story and the other causes, and on request all that held.

use std::fmt;

use locklab_sim::Fault;

use crate::base::text::{columns, listed, printable};
use crate::check::{PropertyReport, Report, Verdict};
use crate::render::causes::under;

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Verdict::Held => "held",
            Verdict::Undecided => "undecided",
            Verdict::Violated => "VIOLATED",
        })
    }
}

/// Gives the command that tells a property's story: the one that the report has, or else one under these faults.
pub(crate) type Teller<'a> = dyn Fn(&PropertyReport, Option<&[Fault]>) -> Option<String> + 'a;

/// A report with what only the command line can add.
#[derive(Clone, Copy)]
pub(crate) struct Presented<'a> {
    pub report: &'a Report,
    /// The command to run next.
    pub next: Option<&'a str>,
    /// The command that shows the story again.
    pub again: Option<&'a str>,
    /// The commands for its other stories.
    pub teller: &'a Teller<'a>,
    /// Whether to add a row for each deciding property, all that held assumes, and how the requests ended.
    pub is_verbose: bool,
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
            teller: &|_, _| None,
            is_verbose: false,
            lists_hazards: false,
            lists_steps: false,
        }
    }

    /// Each other cause as a sentence, with the command that tells its story.
    pub(in crate::render) fn other_causes(&self) -> Vec<(String, Option<String>)> {
        let causes = self.report.other_causes().into_iter().map(|cause| {
            let names = listed(cause.properties.iter().map(|property| &property.name));
            let command = (self.teller)(cause.properties[0], Some(&cause.sets[0]));
            (format!("{names}, {}", under(&cause.sets)), command)
        });
        causes.collect()
    }

    /// All that there is to say of one violation. The whole report is that of the one which it tells.
    pub(in crate::render) fn account_of(&self, property: &PropertyReport) -> String {
        if self
            .report
            .told()
            .is_some_and(|told| told.name == property.name)
        {
            return self.to_string();
        }
        let told = match &property.story {
            Some(story) => story.to_string(),
            None => printable(property.breach.as_deref().unwrap_or_default()) + "\n",
        };
        let again = (self.teller)(property, None).map(|again| format!("Again: {again}\n"));
        told + &again.unwrap_or_default()
    }

    /// What the answer has not said of why the search is not complete, or a property has no verdict or no story.
    fn doubts(&self) -> Vec<String> {
        let (report, answer) = (self.report, self.report.answer().concat());
        let problems = report
            .problems
            .iter()
            .filter(|problem| !answer.contains(*problem));
        let mut doubts =
            Vec::from_iter(problems.map(|problem| format!("Not complete: {problem}.")));
        if report.problems.is_empty() && report.unconfirmed.is_empty() {
            for property in report.deciding(report.verdict) {
                let reason = property
                    .reason
                    .as_ref()
                    .filter(|reason| !answer.contains(*reason));
                doubts.extend(reason.map(|reason| format!("{}: {reason}.", property.name)));
            }
        }
        doubts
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
        writeln!(f, "{}", printable(&self.report.checked()))?;
        for line in self.report.searched().into_iter().chain(self.doubts()) {
            writeln!(f, "{}", printable(&line))?;
        }
        match self.next {
            Some(next) => writeln!(f, "Next: {next}"),
            None => Ok(()),
        }
    }

    fn write_verdicts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.report;
        writeln!(f)?;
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
        match report.assumed() {
            Some(assumed) => writeln!(f, "{}", printable(&assumed)),
            None => Ok(()),
        }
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
            write!(f, "Reduced: {}. ", printable(&story.reduced.join(", ")))?;
        }
        write!(f, "{story}")
    }
}

impl fmt::Display for Presented<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_answer(f)?;
        if self.is_verbose || self.lists_hazards {
            self.write_verdicts(f)?;
        }
        if self.is_verbose {
            self.write_outcomes(f)?;
        }
        if self.lists_steps {
            self.write_coverage(f)?;
        }
        self.write_story(f)?;
        if let Some(again) = self.again {
            writeln!(f, "Again: {again}")?;
        }
        let causes = self.other_causes();
        if !causes.is_empty() {
            writeln!(f, "\nOther causes, from the most ordinary:")?;
        }
        for (cause, command) in causes {
            let command = command.map(|command| format!(": {command}"));
            writeln!(f, "  {}{}", printable(&cause), command.unwrap_or_default())?;
        }
        Ok(())
    }
}

/// `{:#}` gives it as `--verbose --hazards` does.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let presented = Presented {
            is_verbose: f.alternate(),
            lists_hazards: f.alternate(),
            ..Presented::plain(self)
        };
        presented.fmt(f)
    }
}
