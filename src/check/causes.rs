//! The smallest sets of faults under which a property breaks.

use locklab_properties::{Monitor, Property};
use locklab_sim::{Choices, Fault, Faults, Sampler, Schedule, System, Variant};
use rayon::prelude::*;

use super::guarded::unless_it_panics;
use super::severity::rarity;
use crate::design::Built;

/// The search's seeds are divided by these: for each kind alone, or else for all that it has seen only together.
const SHARE_OF_A_KIND: u64 = 2;
const SHARE_OF_ALL_KINDS: u64 = 16;
/// So many seeds run between two looks at whether more are needed.
const BATCH: u64 = 64;

/// No set holds another. Each comes with the first seed that broke the property under it, if any did.
#[derive(Clone, Default)]
pub(super) struct Causes(Vec<(Faults, Option<u64>)>);

impl Causes {
    pub fn of(sets: &[Vec<Fault>]) -> Causes {
        Causes(
            sets.iter()
                .map(|set| (set.iter().copied().collect(), None))
                .collect(),
        )
    }

    /// Whether these are known to be enough.
    fn covers(&self, faults: Faults) -> bool {
        self.0
            .iter()
            .any(|(known, _)| known.difference(faults).is_empty())
    }

    pub fn add(&mut self, struck: Faults, seed: Option<u64>) {
        if !self.covers(struck) {
            self.0
                .retain(|(known, _)| !struck.difference(*known).is_empty());
            self.0.push((struck, seed));
        }
    }

    /// If it breaks with no fault, the seed that shows it.
    pub fn faultless(&self) -> Option<Option<u64>> {
        self.0
            .iter()
            .find(|(set, _)| set.is_empty())
            .map(|(_, seed)| *seed)
    }

    /// The first seed of the most ordinary set that has one.
    pub fn seed(&self) -> Option<u64> {
        let seeded = self
            .0
            .iter()
            .filter_map(|(set, seed)| Some((rarity(&Vec::from_iter(set.iter())), (*seed)?)));
        seeded.min().map(|(_, seed)| seed)
    }

    /// The smallest first.
    pub fn sets(&self) -> Vec<Vec<Fault>> {
        let mut sets: Vec<Vec<Fault>> =
            self.0.iter().map(|(set, _)| set.iter().collect()).collect();
        sets.sort_by_key(|set| {
            (
                set.len(),
                set.iter().map(|kind| *kind as u8).collect::<Vec<_>>(),
            )
        });
        sets
    }

    /// A fault may have struck a failing run and played no part. So each set's run is repeated without
    /// each of its kinds.
    pub fn narrow(&mut self, built: &Built, property: &Property) {
        for (set, seed) in self.0.clone() {
            if let (Some(seed), false) = (seed, set.is_empty())
                && let Ok(needed) = unless_it_panics(|| needed_by(built, property, set, seed))
            {
                // That seed has other faults too, so it cannot show that none is needed.
                self.add(needed, Some(seed).filter(|_| !needed.is_empty()));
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
        seek_under(built, &mut blamed, Faults::NONE, seeds);
    }
    let sets = blamed.iter().flat_map(|(_, causes)| &causes.0);
    let in_company = sets
        .filter(|(set, _)| set.len() > 1)
        .flat_map(|(set, _)| set.iter());
    let (kinds, each) = match (tries_every_kind, Faults::from_iter(in_company)) {
        (true, _) => (setup.faults, seeds / SHARE_OF_A_KIND),
        (false, kinds) => (
            kinds,
            seeds / SHARE_OF_ALL_KINDS / kinds.len().max(1) as u64,
        ),
    };
    for kind in kinds.iter() {
        seek_under(built, &mut blamed, Faults::of(&[kind]), each);
    }
}

fn seek_under(built: &Built, blamed: &mut [(&Property, &mut Causes)], faults: Faults, seeds: u64) {
    let (blueprint, stop) = (&built.blueprint, &built.blueprint.setup.stop);
    let mut open = Vec::from_iter(
        blamed
            .iter_mut()
            .filter(|(_, causes)| !causes.covers(faults)),
    );
    let properties = Vec::from_iter(open.iter().map(|(own, _)| *own));
    let system = Variant::new(blueprint, |setup| setup.faults = faults);
    let sampler = Sampler::new(&system);
    let broken = |seed| {
        let (_, monitor) = sampler.run(seed, Monitor::new(blueprint, properties.iter().copied()));
        let findings = monitor.findings().into_iter().enumerate();
        Vec::from_iter(findings.filter_map(|(nth, own)| own.breach.map(|_| (nth, own.struck))))
    };
    for first in (0..seeds).step_by(BATCH as usize) {
        if stop.is_set() || open.iter().all(|(_, causes)| causes.covers(faults)) {
            return;
        }
        let batch = (first..seeds.min(first + BATCH)).into_par_iter();
        let found: Vec<_> = batch
            .flat_map_iter(|seed| unless_it_panics(|| broken(seed)).unwrap_or_default())
            .collect();
        for (nth, struck) in found.into_iter().filter(|_| !stop.is_set()) {
            open[nth].1.add(struck, None);
        }
    }
}

fn needed_by(built: &Built, property: &Property, mut needed: Faults, seed: u64) -> Faults {
    let mut choices = Choices::seeded(seed).recording();
    locklab_sim::run(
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
        locklab_sim::run(
            &system,
            Schedule::Timed,
            &mut Choices::replaying(&tape),
            &mut monitor,
        );
        if monitor.breaches().any(|breach| breach.is_some()) {
            needed = fewer;
        }
    }
    needed
}
