//! The commands that tell a report's stories again.

use locklab_sim::{Fault, Faults};

use super::next;
use super::options::ReportOptions;
use crate::base::text::shell_line;
use crate::check::{PropertyReport, Report};
use crate::design::Design;
use crate::render::{Presented, Teller};

/// How a report was made.
pub(super) struct Search {
    pub subcommand: &'static str,
    /// The options that any repetition needs.
    pub options: Vec<String>,
    /// Those that chose the seeds, if one seed can take their place.
    pub seeds: Option<Vec<String>>,
    /// Whether its runs can be made again at all.
    pub repeats: bool,
}

impl Search {
    fn line(&self, design: &Design, seed: Option<u64>) -> Option<String> {
        let seeds = match (&self.seeds, seed) {
            (Some(_), Some(seed)) => vec!["--seed".to_owned(), seed.to_string()],
            (seeds, _) => seeds.clone().unwrap_or_default(),
        };
        let words = [design.arguments(), self.options.clone(), seeds].concat();
        (self.repeats).then(|| format!("locklab {} {}", self.subcommand, shell_line(&words)))
    }

    /// For the story that a report shows, or else for the seed that stopped its search.
    pub fn again(&self, design: &Design, report: &Report) -> Option<String> {
        match report.told() {
            Some(told) => self.line(design, told.seed),
            None => self.line(design, Some(report.problem_seed?)),
        }
    }

    /// For a property's own story, or for one under other faults.
    pub fn telling(
        &self,
        design: &Design,
        report: &Report,
        property: &PropertyReport,
        faults: Option<&[Fault]>,
    ) -> Option<String> {
        let mut design = match faults {
            Some(faults) => design.only_what_applies(Faults::of(faults)).ok()?,
            None => design.clone(),
        };
        let has_rivals = report.violations().any(|own| own.name != property.name);
        if has_rivals || !property.decides || property.hazard {
            design.named = vec![property.name.clone()];
        }
        self.line(&design, property.seed.filter(|_| faults.is_none()))
    }
}

/// The commands that go with a report.
pub(super) struct Commands<'a> {
    report: &'a Report,
    next: Option<String>,
    again: Option<String>,
    teller: Box<Teller<'a>>,
}

impl<'a> Commands<'a> {
    pub fn new(design: &'a Design, report: &'a Report, search: &'a Search) -> Commands<'a> {
        Commands {
            report,
            next: next::after(design, report),
            again: search.again(design, report),
            teller: Box::new(|property, faults| search.telling(design, report, property, faults)),
        }
    }

    pub fn present(&self, options: &ReportOptions) -> Presented<'_> {
        Presented {
            report: self.report,
            next: self.next.as_deref(),
            again: self.again.as_deref(),
            teller: &*self.teller,
            is_verbose: options.verbose,
            lists_hazards: options.hazards,
            lists_steps: options.coverage,
        }
    }
}
