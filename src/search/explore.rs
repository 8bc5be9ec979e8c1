//! Exhaustive search: every schedule of a small instance, within a bound on faults.

use std::time::{Duration, Instant};

use locklab_sim::{Arrivals, Explorer, Reductions, Schedule};
use rayon::prelude::*;

use super::guarded::unless_it_panics;
use super::shrink::Specimen;
use super::tally::{Judged, Tally};
use super::{Progress, Sampling};
use crate::built::Built;
use crate::design::Target;
use crate::engine::Simulator;
use crate::report::{Exploration, Report};
use crate::{Design, Error};

/// About 1.2 GB of fingerprints, at the moment when their table grows.
const STATES_MAX: usize = 25_000_000;

/// The most detours of a cheap pass.
const DETOURS_MAX: u32 = 3;

/// The bounds of an exhaustive search.
#[derive(Clone)]
pub struct Exploring<'a> {
    /// At most this many faults strike in one schedule.
    pub max_faults: u32,
    /// When this has passed, what is not yet violated is undecided.
    pub timeout: Duration,
    /// Messages take no time in the search, so this many seeds are first sampled within its bounds.
    pub seeds: u64,
    pub reductions: Reductions,
    pub progress: &'a Progress,
}

impl Default for Exploring<'_> {
    fn default() -> Self {
        Exploring {
            max_faults: 1,
            timeout: Duration::from_secs(60),
            seeds: 1000,
            reductions: Reductions::ALL,
            progress: Sampling::of(0..0).progress,
        }
    }
}

struct Search<'a> {
    bounds: &'a Exploring<'a>,
    began: Instant,
    tally: Tally,
    /// For each property, the first schedule that broke it.
    failing: Vec<Option<Specimen>>,
    exploration: Exploration,
}

impl Design {
    /// Runs every schedule of the workload's small instance with up to one fault.
    ///
    /// ```
    /// use locklab::{Design, Verdict};
    ///
    /// let design = Design::new("first-come").strategy("for-update").faults("crash");
    /// assert_eq!(design.explore()?.verdict, Verdict::Held);
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn explore(&self) -> Result<Report, Error> {
        self.explore_within(&Exploring::default())
    }

    /// As [`Design::explore`], within other bounds.
    pub fn explore_within(&self, bounds: &Exploring<'_>) -> Result<Report, Error> {
        let design = self.small();
        let mut built = design.build()?;
        if built.blueprint.setup.arrivals != Arrivals::Aimed {
            return Err(Error::new(
                "explore tries all arrivals, and would ignore the settings arrival and rate",
            ));
        }
        if !design.named.is_empty() {
            // Each further checker tells more states apart.
            built.retain(|_, decides| decides);
        }
        built.blueprint.setup.max_faults = bounds.max_faults;
        let mut search = Search {
            bounds,
            began: Instant::now(),
            tally: Tally::new(&built),
            failing: vec![None; built.properties.len()],
            exploration: Exploration {
                max_faults: bounds.max_faults,
                ..Exploration::default()
            },
        };
        let progress = bounds.progress;
        Sampling {
            progress,
            ..Sampling::of(0..bounds.seeds)
        }
        .run(&built, &mut search.tally)?;
        search.exploration.sampled_seeds = search.tally.runs;
        search.deepen(&mut built);

        let mut report = search.tally.report(&design, &built, &Simulator);
        report.exploration = Some(search.exploration);
        let properties = report.properties.par_iter_mut().zip(search.failing);
        properties.for_each(|(property, failing)| match (property.seed, failing) {
            (Some(seed), _) => design.explain_seed(&built, property, seed, progress),
            (None, Some(failing)) => design.explain(&built, property, failing, progress),
            (None, None) => {}
        });
        Ok(report)
    }

    /// With the workload's small instance in place of its usual size.
    pub(crate) fn small(&self) -> Design {
        let mut design = self.clone();
        // The arrivals that a scenario file states are among all those that are tried.
        (design.defaults).retain(|key, _| key != "arrival" && key != "rate");
        if let Ok(Target::Catalogue(entry)) = &self.target {
            (design.defaults).extend(
                entry
                    .small
                    .iter()
                    .map(|(key, value)| (key.to_string(), value.to_string())),
            );
        }
        design
    }
}

impl Search<'_> {
    /// Depth-first search can spend all its time in one corner. So cheap passes come first, with few
    /// faults and few detours; they find most violations. The last pass covers everything.
    fn deepen(&mut self, built: &mut Built) {
        let has_faults = !built.blueprint.setup.faults.is_empty();
        let most = self.bounds.max_faults * u32::from(has_faults);
        let cheap = (0..=DETOURS_MAX)
            .flat_map(|detours| (0..=most).map(move |faults| (faults, Some(detours))));
        for (faults, detours) in cheap.chain([(most, None)]) {
            if !self.tally.problems.is_empty() {
                break;
            }
            built.blueprint.setup.max_faults = faults;
            let stopped = unless_it_panics(|| self.pass(built, detours));
            let stopped =
                stopped.unwrap_or_else(|message| Some(format!("a model panicked: {message}")));
            self.tally.problems.extend(stopped);
            if self.tally.problems.is_empty() && faults == most {
                self.exploration.detours_covered = detours;
            }
        }
        built.blueprint.setup.max_faults = self.bounds.max_faults;
        self.exploration.complete = self.tally.problems.is_empty();
    }

    /// Returns why it stopped short, if the tally does not know already.
    fn pass(&mut self, built: &Built, detours: Option<u32>) -> Option<String> {
        let mut explorer =
            Explorer::new(&built.blueprint, self.bounds.reductions).with_detours(detours);
        while self.tally.problems.is_empty() {
            if let Some(reason) = self.reason_to_stop(built) {
                return Some(reason);
            }
            let mut judge = built.judge();
            let judged = Judged::new(explorer.run_next(&mut judge)?, &judge);
            for (finding, failing) in judged.findings.iter().zip(&mut self.failing) {
                if finding.breach.is_some() && failing.is_none() {
                    let max_faults = built.blueprint.setup.max_faults;
                    *failing = Some(Specimen {
                        schedule: Schedule::Ordered,
                        tape: explorer.tape(),
                        max_faults,
                    });
                }
            }
            self.tally.add(None, &judged);
            self.bounds.progress.count_run();
            self.exploration.schedules += 1;
            self.exploration.states = explorer.states() as u64;
        }
        None
    }

    fn reason_to_stop(&self, built: &Built) -> Option<String> {
        let mut deciding = self
            .tally
            .counts
            .iter()
            .zip(&built.decides)
            .filter(|(_, decides)| **decides);
        let reason = if deciding.all(|(count, _)| count.failing > 0) {
            "the search stopped once every deciding property was violated"
        } else if self.bounds.progress.is_stopped() {
            "the search was interrupted"
        } else if self.began.elapsed() > self.bounds.timeout {
            "the time-out ended the search"
        } else if self.exploration.states as usize > STATES_MAX {
            "the search reached its limit of 25 million states"
        } else {
            return None;
        };
        Some(reason.to_owned())
    }
}
