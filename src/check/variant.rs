//! A short search of a variant of a design, to see whether a verdict turns on something unknown.

use locklab_sim::Sampler;
use rayon::prelude::*;

use super::guarded::unless_it_panics;
use crate::base::Error;
use crate::design::Design;

const SEEDS_MAX: u64 = 1024;

impl Design {
    /// The first property that one of at most `seeds` seeds breaks so as to decide the verdict.
    pub(super) fn first_breach(&self, seeds: u64) -> Result<Option<String>, Error> {
        let mut built = self.build()?;
        built.retain(|property, decides| decides || property.decides_without_faults);
        let sampler = Sampler::new(&built.blueprint);
        let run = |seed| {
            let findings = sampler.run(seed, built.monitor()).1.findings();
            (0..findings.len()).find(|nth| built.is_decided_by(*nth, &findings[*nth]))
        };
        let broken = (0..seeds.min(SEEDS_MAX))
            .into_par_iter()
            .find_map_first(|seed| unless_it_panics(|| run(seed)).ok()?);
        Ok(broken.map(|nth| built.properties[nth].name.to_string()))
    }
}
