//! Sampling: many seeds, each a run with its own arrivals, latencies and faults.

use std::ops::{ControlFlow, Range};

use locklab_properties::Monitor;
use locklab_sim::{Choices, Ending, Sampler, Schedule, sweep};
use rayon::prelude::*;

use super::Progress;
use super::causes::Causes;
use super::guarded::{Trace, unless_it_panics};
use super::shrink::{FailingRun, MustStop, smallest};
use super::tally::{Judged, Tally};
use crate::base::Error;
use crate::check::{PropertyReport, Report};
use crate::design::{Built, Design, Engine, Reruns, Simulator};
use crate::story::{Narrator, Story};

/// The first seeds, and one in this many after them, are run again to see that they repeat.
const RERUN_FIRST: u64 = 4;
const RERUN_EVERY: u64 = 512;

/// Comparing a run with orders costs several runs. Where that decides nothing, it is done for the first
/// seeds, and for one in so many after them.
const ORDERS_FIRST: u64 = 256;
const ORDERS_EVERY: u64 = 16;

/// The most seeds for the other reading of an unconfirmed point.
const SEEDS_OF_A_READING: u64 = 2500;

pub(super) const TIMED_OUT: &str = "the time-out ended the search";

static UNWATCHED: Progress = Progress::new();

/// How to sample. Seeds run on rayon's current pool, and the result does not depend on its size.
#[derive(Clone)]
pub struct Sampling<'a> {
    /// One run is made for each.
    pub seeds: Range<u64>,
    /// Stop at the first seed that breaks a deciding property.
    pub stop_early: bool,
    /// Whether to tell stories. Without them a violation has only its seed.
    pub stories: bool,
    /// Whether hazards that decide nothing get theirs too.
    pub hazard_stories: bool,
    /// What makes the runs.
    pub engine: &'a dyn Engine,
    /// Counts the runs, and can stop them.
    pub progress: &'a Progress,
}

impl Sampling<'_> {
    /// All of these seeds, on the default engine, with stories.
    pub fn of(seeds: Range<u64>) -> Self {
        Sampling {
            seeds,
            stop_early: false,
            stories: true,
            hazard_stories: true,
            engine: &Simulator,
            progress: &UNWATCHED,
        }
    }
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are of the large kind"
)]
enum Sampled {
    /// With a story for each property, from an engine that cannot repeat a run.
    Judged(Judged, Vec<Option<Story>>),
    Problem(String),
    Skipped,
    Interrupted,
    EngineFailed(Error),
}

/// A scene's copy has a monitor in it, so each kind of monitor needs a sampler of its own.
pub(super) type Samplers<'b> = [Sampler<'b, Monitor<'b>>; 2];

pub(super) fn samplers(built: &Built) -> Samplers<'_> {
    [(); 2].map(|()| Sampler::new(&built.blueprint))
}

impl Design {
    /// Runs all seeds, and tells the smallest story of each violated property.
    pub fn check(&self) -> Result<Report, Error> {
        self.sample(&Sampling::of(0..self.seeds))
    }

    /// As [`Design::check`], with more say in how.
    pub fn sample(&self, sampling: &Sampling<'_>) -> Result<Report, Error> {
        if sampling.seeds.is_empty() {
            return Err(Error::new("there are no seeds to run"));
        }
        let design = self.stopped_by(sampling.progress.signal());
        let built = design.build_for(sampling.engine)?;
        let mut tally = Tally::new(&built);
        tally.counts_strikes = sampling.stories && !sampling.stop_early;
        let told = sampling.run(&built, &mut tally)?;
        let mut report = tally.report(&design, &built, sampling.engine)?;
        design.weigh_unconfirmed(&built, &mut report, |other| {
            let end =
                (sampling.seeds.end).min(sampling.seeds.start.saturating_add(SEEDS_OF_A_READING));
            other.sample(&Sampling {
                seeds: sampling.seeds.start..end,
                stop_early: true,
                stories: false,
                ..sampling.clone()
            })
        })?;
        if sampling.stories && !sampling.stop_early && sampling.engine.is_simulator() {
            design.try_tolerated_faults(&built, &mut report, sampling)?;
        }
        let shown = report.told().map(|property| property.name.clone());
        let tells_hazards =
            sampling.hazard_stories && self.named.is_empty() && !sampling.stop_early;
        let properties = report.properties.par_iter_mut().zip(told).enumerate();
        properties.try_for_each(|(nth, (property, story))| {
            let matters =
                property.decides || tells_hazards || shown.as_ref() == Some(&property.name);
            let wanted = sampling.stories && matters && !sampling.progress.is_stopped();
            match (property.seed, sampling.engine.reruns()) {
                (Some(seed), Reruns::ByChoices) if wanted => {
                    design.explain_seed(&built, property, seed, &|| sampling.progress.is_stopped())
                }
                (Some(seed), Reruns::BySeed) if wanted => {
                    property.story = sampling.narrate(&built, seed)?.1.swap_remove(nth)
                }
                _ => property.story = story,
            }
            Ok::<(), Error>(())
        })?;
        Ok(report)
    }

    pub(super) fn explain_seed(
        &self,
        built: &Built,
        property: &mut PropertyReport,
        seed: u64,
        must_stop: MustStop<'_>,
    ) {
        let mut choices = Choices::seeded(seed).recording();
        let rerun = unless_it_panics(|| {
            locklab_sim::run(
                &built.blueprint,
                Schedule::Timed,
                &mut choices,
                &mut built.monitor(),
            )
        });
        if rerun.is_ok() && !built.blueprint.setup.stop.is_set() {
            let setup = &built.blueprint.setup;
            let failing = FailingRun {
                schedule: Schedule::Timed,
                tape: choices.take_tape(),
                mix: (setup.faults, setup.max_faults),
            };
            self.explain(built, property, failing, must_stop);
        }
    }

    pub(super) fn explain(
        &self,
        built: &Built,
        property: &mut PropertyReport,
        failing: FailingRun,
        must_stop: MustStop<'_>,
    ) {
        match unless_it_panics(|| smallest(self, built, property, failing, must_stop)) {
            // A run that is cut short would seem not to repeat.
            _ if self.stop.is_set() => {}
            Ok(Some(counterexample)) => {
                let (mut causes, faults) = (Causes::of(property), &counterexample.story.faults);
                causes.add(faults.iter().copied().collect(), faults.len() as u32, None);
                (property.needs, property.repeated) = (causes.sets(), causes.repeated());
                property.story = Some(counterexample.story.clone());
                property.counterexample = Some(counterexample);
            }
            Ok(None) => {
                property.reason = Some(format!(
                    "it did not fail again on a rerun: {NOT_DETERMINISTIC}"
                ))
            }
            Err(message) => {
                property.reason = Some(format!(
                    "a model panicked while the story was shrunk: {message}"
                ))
            }
        }
    }
}

const NOT_DETERMINISTIC: &str = "a model is not deterministic. Look for real time, outside randomness, \
    the order of a HashMap, or state in a static or in the lock itself. For real code, see \
    \"What locklab cannot control\" in docs/reference/rust.md";

impl Sampling<'_> {
    /// Adds all seeds to `tally`. Returns the stories that had to be told on the way.
    pub(super) fn run(
        &self,
        built: &Built,
        tally: &mut Tally,
    ) -> Result<Vec<Option<Story>>, Error> {
        self.run_some(built, &samplers(built), self.seeds.clone(), |_| true, tally)
    }

    /// The same for those of `seeds` that are wanted.
    pub(super) fn run_some<'b>(
        &self,
        built: &'b Built,
        samplers: &Samplers<'b>,
        seeds: Range<u64>,
        is_wanted: impl Fn(u64) -> bool + Sync,
        tally: &mut Tally,
    ) -> Result<Vec<Option<Story>>, Error> {
        let breaks = |judged: &Judged| self.stop_early && judged.decides(built);
        let one = |seed| match is_wanted(seed) {
            true => self.one(built, samplers, seed),
            false => Sampled::Skipped,
        };
        let run = |seed| match one(seed) {
            Sampled::Skipped => ControlFlow::Continue(Sampled::Skipped),
            Sampled::Judged(judged, stories)
                if judged.run.ending != Ending::CutShort
                    && judged.defect.is_none()
                    && !breaks(&judged) =>
            {
                ControlFlow::Continue(Sampled::Judged(judged, stories))
            }
            last => ControlFlow::Break(last),
        };
        let mut told = Ok(vec![None; built.properties.len()]);
        sweep(seeds, run, |seed, sampled| match sampled {
            Sampled::Skipped => self.progress.count_run(),
            Sampled::Judged(judged, stories) => {
                tally.add(Some(seed), &judged);
                if breaks(&judged) && seed + 1 < self.seeds.end {
                    tally.problems.push(format!(
                        "the search stopped at its first violation, seed {seed}"
                    ));
                }
                for (first, story) in told.iter_mut().flatten().zip(stories) {
                    *first = first.take().or(story);
                }
            }
            Sampled::Problem(problem) => {
                tally.problems.push(problem);
                tally.problem_seed = Some(seed);
            }
            Sampled::Interrupted if !self.progress.is_stopped() => {
                tally.problems.push(TIMED_OUT.to_owned())
            }
            Sampled::Interrupted => tally
                .problems
                .push(format!("the search was interrupted before seed {seed}")),
            Sampled::EngineFailed(error) => told = Err(error),
        });
        told
    }

    fn one<'b>(&self, built: &'b Built, samplers: &Samplers<'b>, seed: u64) -> Sampled {
        let is_stopped = || built.blueprint.setup.stop.is_set();
        if is_stopped() {
            return Sampled::Interrupted;
        }
        self.progress.count_run();
        let sampled = unless_it_panics(|| {
            if self.engine.reruns() == Reruns::Never {
                let (judged, stories) = self.narrate(built, seed)?;
                return Ok(Sampled::Judged(judged, stories));
            }
            let on_engine = || {
                let mut monitor = built.monitor();
                let run = self.engine.run(&built.blueprint, seed, &mut monitor);
                run.map(|run| (run, monitor))
            };
            let nth = seed - self.seeds.start;
            let skips_orders = nth >= ORDERS_FIRST
                && !nth.is_multiple_of(ORDERS_EVERY)
                && built.has_orders_as_hazards();
            let (run, monitor) = match self.engine.is_simulator() {
                true if skips_orders => samplers[1].run(seed, built.monitor().without_orders()),
                true => samplers[0].run(seed, built.monitor()),
                false => on_engine()?,
            };
            // Later seeds may have begun from a copy of their scene, which must make no difference.
            let differs_from_copy = || Ok::<_, Error>(nth >= RERUN_FIRST && on_engine()?.0 != run);
            if (nth < RERUN_FIRST || nth.is_multiple_of(RERUN_EVERY))
                && (self.trace(built, seed)? != self.trace(built, seed)? || differs_from_copy()?)
            {
                return Ok(Sampled::Problem(format!(
                    "seed {seed} ran differently when repeated: {NOT_DETERMINISTIC}"
                )));
            }
            Ok(Sampled::Judged(Judged::new(run, &monitor), Vec::new()))
        });
        match sampled {
            _ if is_stopped() => Sampled::Interrupted,
            Ok(sampled) => sampled.unwrap_or_else(Sampled::EngineFailed),
            Err(message) => Sampled::Problem(format!("a model panicked at seed {seed}: {message}")),
        }
    }

    fn trace(&self, built: &Built, seed: u64) -> Result<u64, Error> {
        let mut trace = Trace::default();
        self.engine.run(&built.blueprint, seed, &mut trace)?;
        Ok(trace.value())
    }

    fn narrate(&self, built: &Built, seed: u64) -> Result<(Judged, Vec<Option<Story>>), Error> {
        let mut narrator = Narrator::new(built);
        let run = self.engine.run(&built.blueprint, seed, &mut narrator)?;
        let stories = (0..built.properties.len())
            .map(|nth| narrator.story(nth))
            .collect();
        Ok((Judged::new(run, &narrator.monitor), stories))
    }
}
