//! Exhaustive search: every schedule of a small instance, within a bound on faults.

mod faultless;
mod instances;
mod round;
mod search;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use locklab_models::settings::{self, Size};
use locklab_properties::{NO_UNUSED_STALE_READ, ONE_AT_A_TIME};
use locklab_sim::{Arrivals, Hints, Reductions, Stop};
use rayon::prelude::*;

use self::search::Search;
use super::{Progress, Sampling};
use crate::base::Error;
use crate::check::{PropertyReport, Report};
use crate::design::{Built, Design, Simulator, Target};

/// If only some of the requests have raced, the seeds must cover the rest, and get so many times more.
const MORE_SEEDS: u64 = 10;

/// How long after the time-out a story may still be made smaller. It then has as long again to be told.
const TIME_FOR_STORIES: Duration = Duration::from_millis(400);

/// The bounds of an exhaustive search.
#[derive(Clone)]
pub struct Exploring<'a> {
    /// At most this many faults strike in one schedule.
    pub max_faults: u32,
    /// When this has passed, what is not yet violated is undecided.
    pub timeout: Duration,
    /// The same after about so many schedules, which does not depend on the machine.
    pub schedules_max: u64,
    /// Once it has its answer, it tries larger instances for at most so many schedules.
    pub more_schedules: u64,
    /// Messages take no time in the search, so this many seeds are first sampled within its bounds.
    pub seeds: u64,
    /// Whether to tell stories.
    pub stories: bool,
    /// Which schedules are skipped as equal to others.
    pub reductions: Reductions,
    /// Which of the models' hints are taken. Switching them off checks the search itself.
    pub hints: Hints,
    /// Counts the schedules, and can stop the search.
    pub progress: &'a Progress,
}

impl Default for Exploring<'_> {
    fn default() -> Self {
        Exploring {
            max_faults: 1,
            timeout: Duration::from_secs(60),
            schedules_max: u64::MAX,
            more_schedules: 100_000,
            seeds: 1000,
            stories: true,
            reductions: Reductions::ALL,
            hints: Hints::ALL,
            progress: Sampling::of(0..0).progress,
        }
    }
}

impl Design {
    /// Runs every schedule of a small instance with up to one fault. Unless a setting gives the number of
    /// requests, it chooses how many race.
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
        let (began, design) = (Instant::now(), self.small().stopped_by(&Stop::default()));
        let mut built = design.build()?;
        if built.blueprint.setup.arrivals != Arrivals::Aimed {
            return Err(Error::new(
                "explore tries all arrivals, and would ignore the settings arrival and rate",
            ));
        }
        // Each further checker multiplies the states, and those that compare orders most of all.
        let is_deciding = |name| {
            built
                .properties
                .iter()
                .zip(&built.decides)
                .any(|(own, decides)| own.name == name && *decides)
        };
        let minds_reads = is_deciding(ONE_AT_A_TIME);
        built.retain(|property, decides| {
            let is_cheap = design.named.is_empty() && !property.compares_orders();
            decides || is_cheap || minds_reads && property.name == NO_UNUSED_STALE_READ
        });
        built.blueprint.setup.max_faults = bounds.max_faults;
        built.blueprint.setup.hints = bounds.hints;
        let mut search = Search::new(bounds, &built, began);
        let progress = bounds.progress;
        let is_past =
            |grace| progress.is_stopped() || began.elapsed().saturating_sub(grace) > bounds.timeout;
        let mut report = stopping_once(
            &design.stop,
            || is_past(Duration::ZERO),
            || {
                let sampling = |seeds| Sampling {
                    progress,
                    ..Sampling::of(seeds)
                };
                sampling(0..bounds.seeds).run(&built, &mut search.tally)?;
                search.cover_instances(&design);
                if !(search.exploration.covered.is_empty() || search.is_settled()) {
                    let more = bounds.seeds..bounds.seeds.saturating_mul(MORE_SEEDS);
                    sampling(more).run(&built, &mut search.tally)?;
                }
                search.exploration.sampled_seeds = search.tally.seeds;
                // Those that ask for no story want only the verdict.
                search.tally.tries_every_kind = bounds.stories;
                let mut report =
                    std::mem::take(&mut search.tally).report(&design, &built, &Simulator)?;
                if bounds.stories {
                    search.try_without_faults(&design, &mut report)?;
                }
                Ok::<_, Error>(report)
            },
        )?;
        report.exploration = Some(search.exploration);
        self.weigh_unconfirmed(&built, &mut report, |other| {
            other.explore_within(&Exploring {
                stories: false,
                timeout: bounds.timeout.saturating_sub(began.elapsed()),
                ..*bounds
            })
        })?;
        let must_stop = &|| is_past(TIME_FOR_STORIES);
        let properties = report
            .properties
            .par_iter_mut()
            .zip(search.failing)
            .filter(|_| bounds.stories && !progress.is_stopped());
        let tell = |(property, failing): (&mut PropertyReport, _)| match (property.seed, failing) {
            (Some(seed), _) => design.explain_seed(&built, property, seed, must_stop),
            (None, Some(failing)) => design.explain(&built, property, failing, must_stop),
            (None, None) => {}
        };
        stopping_once(
            &design.stop,
            || is_past(2 * TIME_FOR_STORIES),
            || properties.for_each(tell),
        );
        Ok(report)
    }

    fn fixes_the_load(&self, built: &Built) -> bool {
        let counts = built
            .sizes
            .iter()
            .filter(|(_, size, _)| *size == Size::Load);
        let mut keys = counts
            .map(|(key, ..)| key.as_str())
            .chain([settings::REQUESTS.name]);
        keys.any(|key| self.given.contains_key(key))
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

/// Does some work, and sets `stop` from the moment at which it `is_due` until the work has ended.
fn stopping_once<T>(stop: &Stop, is_due: impl Fn() -> bool + Send, work: impl FnOnce() -> T) -> T {
    let (working, ended) = mpsc::channel::<()>();
    stop.set(is_due());
    let result = std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(20))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                stop.set(is_due());
            }
        });
        let _working = working;
        work()
    });
    stop.set(false);
    result
}
