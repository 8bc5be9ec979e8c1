//! The smallest sets of faults under which a property breaks.

use std::collections::BTreeSet;

use locklab_properties::{Monitor, Property};
use locklab_sim::{Choices, Fault, Faults, Sampler, Schedule, System, Variant};
use rayon::prelude::*;

use super::guarded::unless_it_panics;
use crate::design::Built;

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

    pub fn add(&mut self, struck: Faults, seed: Option<u64>) {
        if self
            .0
            .iter()
            .all(|(known, _)| !known.difference(struck).is_empty())
        {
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
                self.add(needed, None);
            }
        }
    }
}

/// Where a flow compares the clock with its data, mere latency can cross a deadline. A fault crosses it far
/// more often, and so would be blamed unless as many `seeds` were run without.
pub(super) fn seek_without_faults(
    built: &Built,
    mut blamed: Vec<(&Property, &mut Causes)>,
    seeds: u64,
) {
    let (blueprint, setup) = (&built.blueprint, &built.blueprint.setup);
    blamed.retain(|(_, causes)| !causes.0.is_empty() && causes.faultless().is_none());
    if blamed.is_empty()
        || setup.reads_clock != Some(true)
        || blueprint.survey().deadlines().is_empty()
    {
        return;
    }
    let system = Variant::new(blueprint, |setup| setup.faults = Faults::NONE);
    let (sampler, properties) = (
        Sampler::new(&system),
        Vec::from_iter(blamed.iter().map(|(own, _)| *own)),
    );
    let broken = |seed| {
        let (_, monitor) = sampler.run(seed, Monitor::new(blueprint, properties.iter().copied()));
        let breaches = monitor.breaches().enumerate();
        Vec::from_iter(breaches.filter_map(|(nth, breach)| breach.map(|_| nth)))
    };
    let seeds = (0..seeds)
        .into_par_iter()
        .take_any_while(|_| !setup.stop.is_set());
    let broken: BTreeSet<_> = seeds
        .flat_map_iter(|seed| unless_it_panics(|| broken(seed)).unwrap_or_default())
        .collect();
    for nth in broken.into_iter().filter(|_| !setup.stop.is_set()) {
        blamed[nth].1.add(Faults::NONE, None);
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
