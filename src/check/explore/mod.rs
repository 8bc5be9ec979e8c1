//! Exhaustive search: every schedule of a small instance, within a bound on faults.

mod round;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use locklab_properties::{NO_UNUSED_STALE_READ, ONE_AT_A_TIME};
use locklab_sim::{Arrivals, Bound, Hints, Reductions, Stop, Variant};
use rayon::prelude::*;

use self::round::{Pass, Round};
use super::guarded::unless_it_panics;
use super::sample::TIMED_OUT;
use super::shrink::FailingRun;
use super::tally::Tally;
use super::{Progress, Sampling};
use crate::base::Error;
use crate::check::{Exploration, PropertyReport, Report};
use crate::design::{Built, Design, Simulator, Target};

/// A table that grows takes half as much again for a moment, and all must fit in 2 GB.
const BYTES_MAX: usize = 1 << 30;

/// The cheap passes. Each is first given a few schedules.
const BOUNDS: [Bound; 6] = [
    Bound::Delays(0),
    Bound::Delays(1),
    Bound::Prefix(10),
    Bound::Delays(2),
    Bound::Prefix(20),
    Bound::Delays(3),
];
const FEW_SCHEDULES: u64 = 3_000;
const FAULTS_OF_CHEAP_PASSES: u32 = 4;
/// What the whole search is given before them.
const FIRST_SCHEDULES: u64 = 20_000;
/// These then take turns with the whole search, which gets so many times their schedules.
const NARROWEST: [Bound; 2] = [Bound::Delays(0), Bound::Delays(1)];
const WHOLE_TO_NARROW: u64 = 8;

/// With the verdict settled, the other properties are not worth a long wait.
const SCHEDULES_ONCE_VIOLATED: u64 = 50_000;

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
            seeds: 1000,
            stories: true,
            reductions: Reductions::ALL,
            hints: Hints::ALL,
            progress: Sampling::of(0..0).progress,
        }
    }
}

struct Search<'a> {
    bounds: &'a Exploring<'a>,
    tally: Tally,
    /// For each property, the first schedule that broke it.
    failing: Vec<Option<FailingRun>>,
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
        let mut search = Search {
            bounds,
            tally: Tally::new(&built),
            failing: vec![None; built.properties.len()],
            exploration: Exploration {
                max_faults: bounds.max_faults,
                ..Exploration::default()
            },
        };
        let progress = bounds.progress;
        let is_past =
            |grace| progress.is_stopped() || began.elapsed().saturating_sub(grace) > bounds.timeout;
        let mut report = stopping_once(
            &design.stop,
            || is_past(Duration::ZERO),
            || {
                let sampling = Sampling {
                    progress,
                    ..Sampling::of(0..bounds.seeds)
                };
                sampling.run(&built, &mut search.tally)?;
                search.exploration.sampled_seeds = search.tally.runs;
                search.deepen(&built);
                std::mem::take(&mut search.tally).report(&design, &built, &Simulator)
            },
        )?;
        report.exploration = Some(search.exploration);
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

impl Search<'_> {
    /// Depth-first search can spend all its time in one corner. So unless the whole search soon ends,
    /// it makes way for cheap passes, with few faults and a bound; they find most violations.
    fn deepen(&mut self, built: &Built) {
        let mut whole = Pass::new(&built.blueprint, self.bounds.reductions, None);
        let mut is_complete = self.go_on(built, &mut whole, FIRST_SCHEDULES);
        let has_faults = !built.blueprint.setup.faults.is_empty();
        let most = self.bounds.max_faults * u32::from(has_faults);
        let under = |faults| Variant::new(&built.blueprint, |setup| setup.max_faults = faults);
        let systems: Vec<_> = (0..=most.min(FAULTS_OF_CHEAP_PASSES)).map(under).collect();
        if !is_complete {
            for mut narrow in self.run_cheap_passes(built, &systems) {
                while !(is_complete
                    || self.must_stop()
                    || self.go_on(built, &mut narrow, FEW_SCHEDULES))
                {
                    is_complete = self.go_on(built, &mut whole, WHOLE_TO_NARROW * FEW_SCHEDULES);
                }
            }
            is_complete = is_complete || self.go_on(built, &mut whole, u64::MAX);
        }
        (self.exploration.complete, self.exploration.states) = (is_complete, whole.states());
    }

    /// `systems` allow ever more faults. Returns the narrowest passes that have not ended.
    fn run_cheap_passes<'s>(&mut self, built: &Built, systems: &'s [Variant<'_>]) -> Vec<Pass<'s>> {
        let mut unfinished = Vec::new();
        for bound in BOUNDS {
            for (system, count) in systems.iter().zip(1..) {
                let mut pass = Pass::new(system, self.bounds.reductions, Some(bound));
                if !self.go_on(built, &mut pass, FEW_SCHEDULES)
                    && count == systems.len()
                    && NARROWEST.contains(&bound)
                {
                    unfinished.push(pass);
                }
            }
        }
        unfinished
    }

    fn must_stop(&self) -> bool {
        !self.tally.problems.is_empty() || self.tally.defect.is_some()
    }

    /// Runs about `enough` more schedules at most, and returns whether the pass has no more.
    fn go_on(&mut self, built: &Built, pass: &mut Pass<'_>, enough: u64) -> bool {
        let enough = enough.saturating_add(self.exploration.schedules);
        while !self.must_stop() && self.exploration.schedules < enough {
            if pass.is_finished() {
                return true;
            }
            if let Some(reason) = self.reason_to_stop(built, pass) {
                self.tally.problems.push(reason);
                break;
            }
            match unless_it_panics(|| pass.run_rounds(built)) {
                Ok(rounds) => rounds.into_iter().for_each(|round| self.add(round)),
                Err(message) => self
                    .tally
                    .problems
                    .push(format!("a model panicked: {message}")),
            }
        }
        false
    }

    fn add(&mut self, round: Round) {
        for (first, found) in self.failing.iter_mut().zip(round.failing) {
            *first = first.take().or(found);
        }
        for judged in &round.runs {
            self.tally.add(None, judged);
            self.bounds.progress.count_run();
            self.exploration.schedules += 1;
        }
    }

    fn why_stopped(&self) -> &'static str {
        if self.bounds.progress.is_stopped() {
            "the search was interrupted"
        } else {
            TIMED_OUT
        }
    }

    fn reason_to_stop(&self, built: &Built, pass: &Pass<'_>) -> Option<String> {
        let counts = self.tally.counts.iter().zip(&built.decides);
        let are_broken = counts
            .filter(|(_, decides)| **decides)
            .map(|(count, _)| count.failing > 0);
        let reason = if are_broken.clone().all(|is_broken| is_broken) {
            "the search stopped once every deciding property was violated"
        } else if are_broken.clone().any(|is_broken| is_broken)
            && self.exploration.schedules > SCHEDULES_ONCE_VIOLATED
        {
            "the verdict was settled, so the search stopped. To cover another property, name it with --property"
        } else if built.blueprint.setup.stop.is_set() {
            self.why_stopped()
        } else if self.exploration.schedules >= self.bounds.schedules_max {
            "the search reached its limit of schedules"
        } else if pass.bytes() > BYTES_MAX {
            "the search reached its limit of 1 GB of states"
        } else {
            return None;
        };
        Some(reason.to_owned())
    }
}
