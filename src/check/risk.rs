//! A property that could not have failed has not held.
//!
//! One general test serves a misspelt value, a comparison that is always true and a quota that the
//! requests cannot reach alike: take the design's protection away, allow every fault, and search again.

use locklab_sim::{Faults, Sampler};
use rayon::prelude::*;

use super::Progress;
use super::guarded::unless_it_panics;
use crate::design::Design;

pub(super) const REASON: &str = "nothing breaks it even with the design's locks, transactions and checks taken away. \
    Look for a misspelt value, a comparison that is always true, or a limit that so few requests cannot reach";

/// The first hit ends the search, and most come in the first round.
const ROUNDS: [std::ops::Range<u64>; 4] = [0..16, 16..128, 128..SHORT_SEEDS, SHORT_SEEDS..4096];
const SHORT_SEEDS: u64 = 512;

/// Those of `names` that no run breaks, neither without the design's protection nor with it. The last
/// round is only for a search of at least as many `runs`, and while one that `decides` is left.
pub(super) fn unproven(
    design: &Design,
    mut names: Vec<String>,
    decides: impl Fn(&str) -> bool,
    runs: u64,
    progress: &Progress,
) -> Vec<String> {
    // Some break only through what a protection does, as when a handler compensates twice.
    let variants = [true, false].map(|is_unprotected| Design {
        is_unprotected,
        max_faults: u32::MAX,
        ..design.clone()
    });
    let mut builds = [None, None];
    for seeds in ROUNDS {
        let is_long = seeds.end > SHORT_SEEDS;
        if is_long && (seeds.end > runs || !names.iter().any(|name| decides(name))) {
            break;
        }
        for (variant, built) in variants.iter().zip(&mut builds) {
            if names.is_empty() || progress.is_stopped() {
                return names;
            }
            let Ok(built) = built.get_or_insert_with(|| variant.assemble(Faults::ALL)) else {
                continue;
            };
            built.retain(|property, _| names.contains(&property.name));
            built.decides.fill(true);
            let built = &*built;
            let sampler = Sampler::new(&built.blueprint);
            let broken_by = |seed| {
                let (_, monitor) = sampler.run(seed, built.monitor());
                let breaches = monitor.breaches().zip(&built.properties);
                Vec::from_iter(
                    breaches.filter_map(|(breach, property)| breach.map(|_| &property.name)),
                )
            };
            // Code that counts on its protection may panic without it, which shows nothing.
            let results = seeds
                .clone()
                .into_par_iter()
                .map(|seed| unless_it_panics(|| broken_by(seed)));
            let broken: Vec<_> = results.flat_map_iter(Result::unwrap_or_default).collect();
            names.retain(|name| !broken.contains(&name));
        }
    }
    names
}
