//! A property that could not have failed has not held, and neither has a write that never ran.
//!
//! One general test serves a misspelt value, a comparison that is always true and a quota that the
//! requests cannot reach alike: take the design's protection away, allow every fault, and search again.

use locklab_models::REDIS;
use locklab_models::promise::{Input, Promise, When};
use locklab_models::servers::redis::{Command, Redis, Reply, command};
use locklab_sim::{Addr, Event, EventKind, Faults, Observer, Sampler, View};
use rayon::prelude::*;

use super::coverage::Counts;
use super::guarded::unless_it_panics;
use crate::design::{Built, Design};

pub(crate) const NOTHING_BREAKS_IT: &str =
    "nothing breaks it even with the design's locks, transactions and checks taken away";

pub(crate) const NO_RUN_REACHES: &str = "no run reaches the";

/// The first hit ends the search, and most come in the first round.
const ROUNDS: [std::ops::Range<u64>; 4] = [0..16, 16..128, 128..SHORT_SEEDS, SHORT_SEEDS..4096];
const SHORT_SEEDS: u64 = 512;

/// What no run has shown so far.
pub(super) struct Unproven {
    /// The properties that none has broken, each with whether it decides.
    pub properties: Vec<(String, bool)>,
    /// The steps that have been reached, if that matters.
    pub coverage: Option<Counts>,
}

impl Unproven {
    /// Searches both without the design's protection and with it. The last round is only for a write, or
    /// for what decides in a search of at least as many `runs`.
    pub fn search(&mut self, design: &Design, original: &Built, runs: u64) {
        // Some break only through what a protection does, as when a handler compensates twice.
        let variants = [(true, false), (false, false), (true, true)];
        let variants = variants.map(|(is_unprotected, keeps_error_handling)| Design {
            is_unprotected,
            keeps_error_handling,
            max_faults: u32::MAX,
            ..design.clone()
        });
        let mut builds = [None, None, None];
        for seeds in ROUNDS {
            for (variant, built) in variants.iter().zip(&mut builds) {
                let is_long = seeds.end > SHORT_SEEDS;
                let lacks_a_write = (self.coverage.iter())
                    .any(|counts| counts.unreached(&original.outline).next().is_some());
                let is_open = |(_, decides): &(_, bool)| !is_long || *decides && seeds.end <= runs;
                if !(lacks_a_write || self.properties.iter().any(is_open)) || design.stop.is_set() {
                    return;
                }
                // Few need a transaction or a retry to break, so that is tried late, and only for what decides.
                let is_deciding_open = self.properties.iter().any(|(_, decides)| *decides);
                if variant.keeps_error_handling && !(is_deciding_open && seeds.start > 0) {
                    continue;
                }
                if let Ok(built) = built.get_or_insert_with(|| variant.assemble(Faults::ALL)) {
                    built.retain(|property, _| {
                        self.properties
                            .iter()
                            .any(|(name, _)| *name == property.name)
                    });
                    built.decides.fill(true);
                    self.sample(built, seeds.clone());
                }
            }
        }
    }

    fn sample(&mut self, built: &Built, seeds: std::ops::Range<u64>) {
        let sampler = Sampler::new(&built.blueprint);
        let run = |seed| {
            let (_, monitor) = sampler.run(seed, built.monitor());
            let breaches = monitor.breaches().zip(&built.properties);
            let broken = breaches.filter_map(|(breach, property)| breach.map(|_| &property.name));
            (Vec::from_iter(broken), monitor.coverage().clone())
        };
        // Code that counts on its protection may panic without it, which shows nothing.
        let results = seeds
            .into_par_iter()
            .flat_map_iter(|seed| unless_it_panics(|| run(seed)));
        for (broken, coverage) in results.collect::<Vec<_>>() {
            self.properties.retain(|(name, _)| !broken.contains(&name));
            self.coverage
                .iter_mut()
                .for_each(|counts| counts.add(&coverage));
        }
    }
}

/// Why nothing could have broken a property.
pub(super) fn reason(built: &Built, property: &str) -> String {
    match expiring_key(built, property) {
        Some(key) => format!(
            "{NOTHING_BREAKS_IT}, since `finally` waits until {key} has expired. Write `at_rest` to judge it before that"
        ),
        None => format!(
            "{NOTHING_BREAKS_IT}. Look for a misspelt value, a comparison that is always true, or a limit that so few \
             requests cannot reach"
        ),
    }
}

/// A key that a `finally` invariant reads, and that has a TTL when some request ends.
fn expiring_key(built: &Built, property: &str) -> Option<String> {
    let inputs = built
        .blueprint
        .promises
        .iter()
        .find_map(|promise| match promise {
            Promise::Invariant(own) if own.name == property && own.when == When::AtTheEnd => {
                Some(&own.inputs)
            }
            _ => None,
        });
    let reads = inputs?.iter().filter_map(|input| match input {
        Input::Redis(read) => Some(command!["PTTL", read.words().get(1)?.clone()]),
        _ => None,
    });
    let mut expiring = Expiring {
        redis: built.blueprint.stack().server(REDIS)?,
        questions: reads.collect(),
        found: None,
    };
    built.run_one_by_one(&mut expiring);
    expiring.found
}

struct Expiring {
    redis: Addr<Redis>,
    questions: Vec<Command>,
    found: Option<String>,
}

impl Observer for Expiring {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        if let (EventKind::Ended, None) = (event.kind, &self.found) {
            let has_ttl = |question: &&Command| {
                matches!(view.peek(self.redis, question), Some(Reply::Int(0..)))
            };
            self.found = self
                .questions
                .iter()
                .find(has_ttl)
                .map(|question| question.words()[1].to_string());
        }
    }
}
