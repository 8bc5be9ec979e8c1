//! What a scenario file tolerates, and what comes of that.
//!
//! A tolerated fault is left out of the search that decides. If it struck there and its runs were excused,
//! they could hide a failure that does not need it.

use locklab_sim::Fault;
use serde::Serialize;

use crate::base::Error;
use crate::check::{Report, Sampling, Verdict};
use crate::design::{Built, Design};

/// The most seeds for the search that only shows what the tolerated faults break.
const SEEDS: u64 = 1000;

/// What a file's `tolerate` has kept from deciding the verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tolerated {
    /// The built-in properties.
    pub properties: Vec<String>,
    /// The faults, which were left out of the search.
    pub faults: Vec<Fault>,
    /// What else broke in a short search with those faults. It is empty if none was made.
    pub broken_by_faults: Vec<String>,
}

impl Tolerated {
    pub(super) fn of(design: &Design, built: &Built) -> Tolerated {
        let file = design.file().filter(|_| design.named.is_empty());
        let names = built
            .properties
            .iter()
            .map(|property| property.name.clone());
        Tolerated {
            properties: names
                .filter(|name| file.is_some_and(|file| file.tolerates(name)))
                .collect(),
            faults: built.tolerated_faults.iter().collect(),
            broken_by_faults: Vec::new(),
        }
    }
}

impl Design {
    /// Adds to a report what the tolerated faults break.
    pub(super) fn try_tolerated_faults(
        &self,
        built: &Built,
        report: &mut Report,
        sampling: &Sampling<'_>,
    ) -> Result<(), Error> {
        if built.tolerated_faults.is_empty() || !report.problems.is_empty() {
            return Ok(());
        }
        let mut design = self.only_what_applies(built.tolerated_faults)?;
        design.needs_no_risk = true;
        let seeds = &sampling.seeds;
        let other = design.sample(&Sampling {
            seeds: seeds.start..seeds.end.min(seeds.start.saturating_add(SEEDS)),
            stories: false,
            ..sampling.clone()
        })?;
        for broken in other.violations() {
            if report.violations().any(|known| known.name == broken.name) {
                continue;
            }
            if !broken.needs.iter().any(Vec::is_empty) {
                report.tolerated.broken_by_faults.push(broken.name.clone());
            } else if report.verdict == Verdict::Held {
                report.verdict = Verdict::Undecided;
                report.reason = Some(format!(
                    "the search with the tolerated faults broke {} without them. Run more seeds, with --faults none",
                    broken.name
                ));
            }
        }
        Ok(())
    }
}
