//! Chooses the instances to search, from the smallest up.
//!
//! Most races need two requests at the right state of the data. So an instance is a history of requests
//! that come one by one, and a few that race after it. The answer rests on those in which each deciding
//! property could break. The others are searched for as long as the budget lasts.

use locklab_properties::{Monitor, Property};
use locklab_sim::{Cast, Choices, Faults, History, Schedule, System, Variant};
use rayon::prelude::*;

use super::search::Search;
use crate::check::Covered;
use crate::check::guarded::unless_it_panics;
use crate::design::{Built, Design};

/// No search of more racers would end.
const RACERS_MAX: u32 = 8;
/// One more racer costs at least so many times the schedules.
const GROWTH: u64 = 8;
/// The random schedules that show whether a property could break in an instance.
const PROBES: u64 = 64;

const NEVER_AT_RISK: &str = "nothing was seen to break it with so few requests at once, even with the design's \
    protection taken away. Give the number of requests with --set";

/// So many requests of any kinds race after a history.
struct Instance {
    racers: u32,
    history: History,
}

impl Search<'_> {
    /// The one that the settings give, or else those that it chooses.
    pub fn cover_instances(&mut self, design: &Design) {
        match design.fixes_the_load(self.built) {
            true => self.cover_all(),
            false => self.climb(design),
        }
    }

    fn climb(&mut self, design: &Design) {
        let blueprint = &self.built.blueprint;
        let requests = blueprint.setup.requests;
        if requests <= 2 {
            return self.cover_all();
        }
        let of_size = |racers| {
            let histories = blueprint.survey().histories(racers).into_iter();
            histories.map(move |history| Instance { racers, history })
        };
        let mut instances: Vec<_> = (2..=requests.min(RACERS_MAX)).flat_map(of_size).collect();
        let (needed, never_at_risk) = self.take_needed(design, &mut instances);
        self.exploration.complete = needed.iter().all(|instance| self.cover_instance(instance));
        let limit = self
            .exploration
            .schedules
            .saturating_add(self.bounds.more_schedules);
        self.limit = Some(limit.min(self.bounds.schedules_max));
        // What the last instance cost, and its racers.
        let mut last = (0, 2);
        for instance in &instances {
            let before = self.exploration.schedules;
            let least = last.0 * GROWTH * u64::from(instance.racers - last.1);
            if !self.exploration.complete
                || before + least >= limit
                || !self.cover_instance(instance)
            {
                break;
            }
            last = (self.exploration.schedules - before, instance.racers);
        }
        let covered = &mut self.exploration.covered;
        if covered.iter().any(|one| one.racers == requests) {
            return covered.clear();
        }
        covered.sort_unstable();
        if requests <= RACERS_MAX && self.bounds.more_schedules > 0 {
            self.limit = Some(self.bounds.schedules_max);
            self.glance_at_all();
        }
        for nth in never_at_risk {
            self.tally.counts[nth].uncovered = Some(NEVER_AT_RISK);
        }
    }

    fn casts(&self, instance: &Instance) -> Vec<Cast> {
        (self.built.blueprint.survey()).casts(&instance.history, instance.racers)
    }

    fn cover_instance(&mut self, instance: &Instance) -> bool {
        let is_complete = self.cover(&Vec::from_iter(self.casts(instance).into_iter().map(Some)));
        self.exploration
            .covered
            .extend(is_complete.then_some(Covered {
                racers: instance.racers,
                after: instance.history.length(),
            }));
        is_complete
    }

    /// Takes out the first instance, and for each deciding property the first in which it could break.
    /// With them come the properties that have none.
    fn take_needed(
        &self,
        design: &Design,
        instances: &mut Vec<Instance>,
    ) -> (Vec<Instance>, Vec<usize>) {
        let built = self.built;
        let unprotected = [false, true]
            .into_iter()
            .filter_map(|keeps_error_handling| {
                let design = Design {
                    is_unprotected: true,
                    keeps_error_handling,
                    ..design.clone()
                };
                design.assemble(Faults::ALL).ok()
            });
        let unprotected = Vec::from_iter(unprotected);
        let mut open: Vec<_> = (0..built.properties.len())
            .filter(|nth| built.decides[*nth] && !self.is_settled())
            .collect();
        let mut is_first = true;
        let needed = instances.extract_if(.., |instance| {
            let before = open.len();
            for cast in self.casts(instance).iter().take_while(|_| before > 0) {
                for variant in unprotected.iter().chain([built]) {
                    let is_real = std::ptr::eq(variant, built);
                    let asked = open.iter().map(|nth| &built.properties[*nth]);
                    let asked = asked.filter(|own| is_real || own.needs_proof_of_risk);
                    let at_risk = at_risk(variant, cast, asked.map(|own| &own.name).collect());
                    open.retain(|nth| !at_risk.contains(&built.properties[*nth].name));
                }
            }
            std::mem::take(&mut is_first) || open.len() < before
        });
        (needed.collect(), open)
    }
}

/// Those of the named properties that some random schedules of a race put to the test.
fn at_risk(built: &Built, cast: &Cast, names: Vec<&String>) -> Vec<String> {
    let asked = built
        .properties
        .iter()
        .filter(|own| names.contains(&&own.name));
    let asked: Vec<&Property> = asked.collect();
    let systems = [0, 1].map(|faults| {
        Variant::new(&built.blueprint, |setup| {
            (setup.cast, setup.max_faults) = (Some(cast.clone()), faults);
        })
    });
    let probe = |seed: u64| {
        let mut monitor = Monitor::new(&built.blueprint, asked.iter().copied());
        let (system, mut choices) = (&systems[seed as usize % 2], Choices::seeded(seed));
        locklab_sim::run(system, Schedule::Ordered, &mut choices, &mut monitor);
        let findings = asked.iter().zip(monitor.findings());
        let tested = findings.filter(|(property, finding)| {
            finding.breach.is_some() || finding.witnessed && !property.needs_proof_of_risk
        });
        Vec::from_iter(tested.map(|(property, _)| property.name.clone()))
    };
    let seeds = (0..PROBES * u64::from(!asked.is_empty())).into_par_iter();
    // Code that counts on its protection may panic without it, which shows nothing.
    seeds
        .flat_map_iter(|seed| unless_it_panics(|| probe(seed)).unwrap_or_default())
        .collect()
}
