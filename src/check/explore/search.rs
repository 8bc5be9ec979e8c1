//! Covers every schedule of one instance.

use std::time::Instant;

use locklab_properties::Monitor;
use locklab_sim::{Bound, Cast, Setup, System, Variant};

use super::Exploring;
use super::round::{Pass, Round};
use crate::check::Exploration;
use crate::check::guarded::unless_it_panics;
use crate::check::sample::TIMED_OUT;
use crate::check::shrink::FailingRun;
use crate::check::tally::Tally;
use crate::design::Built;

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
const FIRST_SCHEDULES: u64 = 100_000;
/// These then take turns with the whole search, which gets so many times their schedules.
const NARROWEST: [Bound; 2] = [Bound::Delays(0), Bound::Delays(1)];
const WHOLE_TO_NARROW: u64 = 8;

/// With the verdict settled, the other properties are not worth a long wait.
const SCHEDULES_ONCE_VIOLATED: u64 = 50_000;

/// With fewer racers, waits cost so little that they are never left out.
const RACERS_WITHOUT_WAITS: u32 = 3;
const WAITS_LEFT_OUT: &str =
    "the search left out the waits for a lock. To cover this property, name it with --property";

/// The share of the time-out after which no larger instance is tried, in percent.
const TIME_FOR_MORE: u32 = 80;

pub(super) struct Search<'a> {
    pub bounds: &'a Exploring<'a>,
    pub built: &'a Built,
    pub began: Instant,
    pub tally: Tally,
    /// For each property, the first schedule that broke it.
    pub failing: Vec<Option<FailingRun>>,
    pub exploration: Exploration,
    /// Set once there is an answer: the count of schedules at which the search is given up, with no harm.
    pub limit: Option<u64>,
}

impl<'a> Search<'a> {
    pub fn new(bounds: &'a Exploring<'a>, built: &'a Built, began: Instant) -> Search<'a> {
        Search {
            bounds,
            built,
            began,
            tally: Tally::new(built),
            failing: vec![None; built.properties.len()],
            exploration: Exploration {
                max_faults: bounds.max_faults,
                ..Exploration::default()
            },
            limit: None,
        }
    }

    /// Lets all requests race.
    pub fn cover_all(&mut self) {
        self.exploration.complete = self.cover(&[None]);
    }

    /// Returns whether it has covered them all. `None` lets all requests race.
    pub fn cover(&mut self, casts: &[Option<Cast>]) -> bool {
        let mut uncovered = Vec::new();
        let is_complete = casts.iter().all(|cast| {
            let system = Variant::new(&self.built.blueprint, |setup| setup.cast.clone_from(cast));
            let left_out = self.cover_without_waits(&system);
            left_out.map(|more| uncovered.push(more)).is_some() || self.deepen(&system)
        });
        if is_complete && !uncovered.is_empty() {
            self.exploration.skips_waits = true;
            for nth in uncovered.concat() {
                self.tally.counts[nth].uncovered = Some(WAITS_LEFT_OUT);
            }
        }
        is_complete
    }

    /// Returns the hazards that it has not covered, or `None` if the waits must be searched after all.
    /// Its runs are no real ones, so one that breaks a property shows nothing.
    fn cover_without_waits(&mut self, system: &dyn System) -> Option<Vec<usize>> {
        let (built, setup) = (self.built, system.setup());
        let (judged, mut left_out): (Vec<_>, Vec<_>) = (0..built.properties.len())
            // What has failed only under faults may yet decide without.
            .filter(|nth| {
                self.tally.counts[*nth].failing == 0
                    || built.properties[*nth].decides_without_faults
            })
            .partition(|nth| !built.properties[*nth].minds_waits);
        let can_decide =
            |nth: &usize| built.decides[*nth] || built.properties[*nth].decides_without_faults;
        if !(setup.traits.waits_only_at_first && setup.hints.late_arrival)
            || setup.racers() < RACERS_WITHOUT_WAITS
            || left_out.iter().any(can_decide)
        {
            return None;
        }
        let system = Variant::new(system, |setup| setup.skips_waits = true);
        let monitor = Monitor::new(
            &built.blueprint,
            judged.iter().map(|nth| &built.properties[*nth]),
        );
        let mut pass = Pass::new(&system, self.bounds.reductions, None);
        while !pass.is_finished() {
            for run in self
                .run_rounds(&mut pass, &monitor)?
                .iter()
                .flat_map(|round| &round.runs)
            {
                self.tally.add_witnesses(&judged, run);
                for (nth, finding) in judged.iter().zip(&run.findings) {
                    let is_faultless = can_decide(nth) && finding.struck.is_empty();
                    if finding.breach.is_some() && (built.decides[*nth] || is_faultless) {
                        return None;
                    }
                    if finding.breach.is_some() && !left_out.contains(nth) {
                        left_out.push(*nth);
                    }
                }
            }
        }
        self.exploration.states += pass.states();
        (!self.must_stop()).then_some(left_out)
    }

    /// Depth-first search can spend all its time in one corner. So unless the whole search soon ends,
    /// it makes way for cheap passes, with few faults and a bound; they find most violations.
    fn deepen(&mut self, system: &dyn System) -> bool {
        let mut whole = Pass::new(system, self.bounds.reductions, None);
        let mut is_complete = self.go_on(&mut whole, FIRST_SCHEDULES);
        let systems = self.with_ever_more_faults(system);
        if !is_complete && self.limit.is_none() {
            for mut narrow in self.run_cheap_passes(&systems) {
                while !(is_complete || self.must_stop() || self.go_on(&mut narrow, FEW_SCHEDULES)) {
                    is_complete = self.go_on(&mut whole, WHOLE_TO_NARROW * FEW_SCHEDULES);
                }
            }
        }
        is_complete = is_complete || self.go_on(&mut whole, u64::MAX);
        self.exploration.states += whole.states();
        is_complete
    }

    /// Runs only the cheap passes. They prove nothing, but a violation that they find counts.
    pub fn glance_at_all(&mut self) {
        self.run_cheap_passes(&self.with_ever_more_faults(&self.built.blueprint));
    }

    fn with_ever_more_faults<'s>(&self, system: &'s dyn System) -> Vec<Variant<'s>> {
        let most = self.bounds.max_faults * u32::from(!system.setup().faults.is_empty());
        let under = |faults| Variant::new(system, |setup: &mut Setup| setup.max_faults = faults);
        (0..=most.min(FAULTS_OF_CHEAP_PASSES)).map(under).collect()
    }

    /// `systems` allow ever more faults. Returns the narrowest passes that have not ended.
    fn run_cheap_passes<'s>(&mut self, systems: &'s [Variant<'_>]) -> Vec<Pass<'s>> {
        let mut unfinished = Vec::new();
        for bound in BOUNDS {
            for (system, count) in systems.iter().zip(1..) {
                let mut pass = Pass::new(system, self.bounds.reductions, Some(bound));
                if !self.go_on(&mut pass, FEW_SCHEDULES)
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

    /// Whether more runs cannot change the verdict.
    pub fn is_settled(&self) -> bool {
        self.must_stop() || self.deciding_are_broken().any(|is_broken| is_broken)
    }

    fn deciding_are_broken(&self) -> impl Iterator<Item = bool> {
        let counts = self.tally.counts.iter().zip(&self.built.decides);
        counts
            .filter(|(_, decides)| **decides)
            .map(|(count, _)| count.failing > 0)
    }

    /// Runs about `enough` more schedules at most, and returns whether the pass has no more.
    fn go_on(&mut self, pass: &mut Pass<'_>, enough: u64) -> bool {
        let enough = enough.saturating_add(self.exploration.schedules);
        let monitor = Monitor::new(&self.built.blueprint, &self.built.properties);
        while !pass.is_finished() && self.exploration.schedules < enough {
            let Some(rounds) = self.run_rounds(pass, &monitor) else {
                return false;
            };
            for round in rounds {
                for (first, found) in self.failing.iter_mut().zip(round.failing) {
                    *first = first.take().or(found);
                }
                round
                    .runs
                    .iter()
                    .for_each(|judged| self.tally.add(None, judged));
            }
        }
        pass.is_finished() && !self.must_stop()
    }

    /// `None` if the search must end.
    fn run_rounds(&mut self, pass: &mut Pass<'_>, monitor: &Monitor<'_>) -> Option<Vec<Round>> {
        let is_spent = |limit| {
            self.exploration.schedules >= limit
                || self.is_settled()
                || pass.bytes() > BYTES_MAX
                || self.began.elapsed() > self.bounds.timeout / 100 * TIME_FOR_MORE
        };
        if self.must_stop() || self.limit.is_some_and(is_spent) {
            return None;
        }
        let rounds = match self.reason_to_stop(pass) {
            Some(reason) => Err(reason.to_owned()),
            None => unless_it_panics(|| pass.run_rounds(monitor))
                .map_err(|message| format!("a model panicked: {message}")),
        };
        let rounds = rounds
            .map_err(|problem| self.tally.problems.push(problem))
            .ok()?;
        for _ in rounds.iter().flat_map(|round| &round.runs) {
            self.bounds.progress.count_run();
            self.exploration.schedules += 1;
        }
        Some(rounds)
    }

    fn reason_to_stop(&self, pass: &Pass<'_>) -> Option<&'static str> {
        Some(if self.deciding_are_broken().all(|is_broken| is_broken) {
            "the search stopped once every deciding property was violated"
        } else if self.is_settled() && self.exploration.schedules > SCHEDULES_ONCE_VIOLATED {
            "the verdict was settled, so the search stopped. To cover another property, name it with --property"
        } else if self.bounds.progress.is_stopped() {
            "the search was interrupted"
        } else if self.built.blueprint.setup.stop.is_set() {
            TIMED_OUT
        } else if self.exploration.schedules >= self.bounds.schedules_max {
            "the search reached its limit of schedules"
        } else if pass.bytes() > BYTES_MAX {
            "the search reached its limit of 1 GB of states"
        } else {
            return None;
        })
    }
}
