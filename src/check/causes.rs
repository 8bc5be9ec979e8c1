//! The smallest sets of faults under which a property breaks.

use locklab_properties::{Monitor, Property};
use locklab_sim::{Choices, Fault, Faults, Sampler, Schedule, System, Variant};
use rayon::prelude::*;

use super::guarded::unless_it_panics;
use super::instance::{Mix, under};
use super::severity::rarity;
use crate::check::PropertyReport;
use crate::design::Built;

/// The search's seeds are divided by these: for each kind alone, or else for all that it has seen only together.
const SHARE_OF_A_KIND: u64 = 2;
const SHARE_OF_ALL_KINDS: u64 = 16;
/// So many seeds run between two looks at whether more are needed.
const BATCH: u64 = 64;
/// Whether one strike of a kind is enough is tried on this share of the search's seeds, and on at least so many.
const SHARE_OF_ONE_STRIKE: u64 = 8;
const SEEDS_OF_ONE_STRIKE: u64 = 256;

#[derive(Clone, Copy)]
struct Cause {
    kinds: Faults,
    /// The first that broke the property under them, if any did. One with a single strike is preferred.
    seed: Option<u64>,
    /// Whether a run with at most one strike did.
    is_one_enough: bool,
    /// Whether such a run was sought in vain.
    is_repeated: bool,
}

impl Cause {
    fn faults(&self) -> Vec<Fault> {
        Vec::from_iter(self.kinds.iter()).repeat(1 + usize::from(self.is_repeated))
    }
}

/// No set of kinds holds another.
#[derive(Clone, Default)]
pub(super) struct Causes(Vec<Cause>);

impl Causes {
    pub fn of(property: &PropertyReport) -> Causes {
        let cause = |set: Vec<Fault>| {
            let kinds = Faults::of(&set);
            Cause {
                kinds,
                seed: None,
                is_one_enough: false,
                is_repeated: set.len() > kinds.len(),
            }
        };
        Causes(property.causes().map(cause).collect())
    }

    /// Whether these are known to be enough.
    fn covers(&self, faults: Faults) -> bool {
        (self.0.iter()).any(|known| known.kinds.difference(faults).is_empty())
    }

    /// Adds a failing run, in which these kinds had struck by the breach, and which had so many strikes in all.
    pub fn add(&mut self, kinds: Faults, strikes: u32, seed: Option<u64>) {
        let cause = Cause {
            kinds,
            seed,
            is_one_enough: strikes <= 1 || kinds.is_empty(),
            is_repeated: false,
        };
        if let Some(known) = self.0.iter_mut().find(|known| known.kinds == kinds) {
            if cause.is_one_enough && !known.is_one_enough {
                let seed = seed.or(known.seed);
                *known = Cause { seed, ..cause };
            }
        } else if !self.covers(kinds) {
            (self.0).retain(|known| !kinds.difference(known.kinds).is_empty());
            self.0.push(cause);
        }
    }

    /// If it breaks with no fault, the seed that shows it.
    pub fn faultless(&self) -> Option<Option<u64>> {
        let faultless = self.0.iter().find(|cause| cause.kinds.is_empty());
        faultless.map(|cause| cause.seed)
    }

    /// The seed of the most ordinary cause that has one.
    pub fn seed(&self) -> Option<u64> {
        let seeded = (self.0.iter()).filter_map(|own| Some((rarity(&own.faults()), own.seed?)));
        seeded.min().map(|(_, seed)| seed)
    }

    /// The smallest first.
    pub fn sets(&self) -> Vec<Vec<Fault>> {
        let mut sets = Vec::from_iter(self.0.iter().map(|own| Vec::from_iter(own.kinds.iter())));
        sets.sort_by_key(|set| {
            (
                set.len(),
                set.iter().map(|kind| *kind as u8).collect::<Vec<_>>(),
            )
        });
        sets
    }

    /// The kinds that broke it only by striking more than once.
    pub fn repeated(&self) -> Vec<Fault> {
        let repeated = self.0.iter().filter(|cause| cause.is_repeated);
        let kinds = Faults::from_iter(repeated.flat_map(|cause| cause.kinds.iter()));
        kinds.iter().collect()
    }

    /// A fault may have struck a failing run and played no part. So each set's run is repeated without
    /// each of its kinds.
    pub fn narrow(&mut self, built: &Built, property: &Property) {
        for Cause { kinds, seed, .. } in self.0.clone() {
            if let (Some(seed), false) = (seed, kinds.is_empty())
                && let Ok((needed, strikes)) =
                    unless_it_panics(|| needed_by(built, property, kinds, seed))
            {
                // That seed has other faults too, so it cannot show that none is needed.
                self.add(needed, strikes, Some(seed).filter(|_| !needed.is_empty()));
            }
        }
    }

    /// Five lost connections in a row are rarer than one pause. So a kind that struck more than once in each
    /// failing run gets seeds in which it strikes once. The search has had `seeds`.
    pub fn try_single_strikes(&mut self, built: &Built, property: &Property, seeds: u64) {
        let is_open = |cause: &Cause| cause.kinds.len() == 1 && !cause.is_one_enough;
        let seeds = SEEDS_OF_ONE_STRIKE.max(seeds / SHARE_OF_ONE_STRIKE);
        for Cause { kinds, .. } in self.0.clone().into_iter().filter(is_open) {
            let mut found = Causes::default();
            seek_under(built, &mut [(property, &mut found)], (kinds, 1), seeds);
            for cause in self.0.iter_mut().filter(|cause| cause.kinds == kinds) {
                cause.is_repeated = found.0.is_empty() && !built.blueprint.setup.stop.is_set();
            }
        }
    }
}

/// A fault that was blamed may only have made the failure likelier, or have been the first to be drawn. So
/// simpler causes get seeds of their own: no fault, and each kind alone. The search has had `seeds`.
pub(super) fn seek_simpler(
    built: &Built,
    mut blamed: Vec<(&Property, &mut Causes)>,
    seeds: u64,
    tries_every_kind: bool,
) {
    let (blueprint, setup) = (&built.blueprint, &built.blueprint.setup);
    blamed.retain(|(_, causes)| !causes.0.is_empty() && causes.faultless().is_none());
    if blamed.is_empty() {
        return;
    }
    // Where a flow compares the clock with its data, mere latency can cross a deadline, though seldom.
    if tries_every_kind
        || setup.reads_clock == Some(true) && !blueprint.survey().deadlines().is_empty()
    {
        seek_under(built, &mut blamed, (Faults::NONE, setup.max_faults), seeds);
    }
    let sets = blamed.iter().flat_map(|(_, causes)| &causes.0);
    let in_company = sets
        .filter(|cause| cause.kinds.len() > 1)
        .flat_map(|cause| cause.kinds.iter());
    let (kinds, each) = match (tries_every_kind, Faults::from_iter(in_company)) {
        (true, _) => (setup.faults, seeds / SHARE_OF_A_KIND),
        (false, kinds) => (
            kinds,
            seeds / SHARE_OF_ALL_KINDS / kinds.len().max(1) as u64,
        ),
    };
    for kind in kinds.iter() {
        seek_under(
            built,
            &mut blamed,
            (Faults::of(&[kind]), setup.max_faults),
            each,
        );
    }
}

fn seek_under(built: &Built, blamed: &mut [(&Property, &mut Causes)], mix: Mix, seeds: u64) {
    let (blueprint, stop, faults) = (&built.blueprint, &built.blueprint.setup.stop, mix.0);
    let mut open = Vec::from_iter(
        blamed
            .iter_mut()
            .filter(|(_, causes)| !causes.covers(faults)),
    );
    let properties = Vec::from_iter(open.iter().map(|(own, _)| *own));
    let system = under(built, mix);
    let sampler = Sampler::new(&system);
    let broken = |seed| {
        let (run, monitor) = sampler.run(seed, Monitor::new(blueprint, properties.iter().copied()));
        let findings = monitor.findings().into_iter().enumerate();
        Vec::from_iter(
            findings.filter_map(|(nth, own)| own.breach.map(|_| (nth, own.struck, run.strikes))),
        )
    };
    for first in (0..seeds).step_by(BATCH as usize) {
        if stop.is_set() || open.iter().all(|(_, causes)| causes.covers(faults)) {
            return;
        }
        let batch = (first..seeds.min(first + BATCH)).into_par_iter();
        let found: Vec<_> = batch
            .flat_map_iter(|seed| unless_it_panics(|| broken(seed)).unwrap_or_default())
            .collect();
        for (nth, struck, strikes) in found.into_iter().filter(|_| !stop.is_set()) {
            open[nth].1.add(struck, strikes, None);
        }
    }
}

/// Returns the kinds that are left, and the strikes of the run that has only those.
fn needed_by(built: &Built, property: &Property, mut needed: Faults, seed: u64) -> (Faults, u32) {
    let mut choices = Choices::seeded(seed).recording();
    let mut failing = locklab_sim::run(
        &built.blueprint,
        Schedule::Timed,
        &mut choices,
        &mut built.monitor(),
    );
    let tape = choices.take_tape();
    for kind in needed.iter() {
        let fewer = needed.difference(Faults::of(&[kind]));
        let system = Variant::new(&built.blueprint, |setup| setup.faults = fewer);
        let mut monitor = Monitor::new(&built.blueprint, [property]);
        let run = locklab_sim::run(
            &system,
            Schedule::Timed,
            &mut Choices::replaying(&tape),
            &mut monitor,
        );
        if monitor.breaches().any(|breach| breach.is_some()) {
            (needed, failing) = (fewer, run);
        }
    }
    (needed, failing.strikes)
}
