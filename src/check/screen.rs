//! One of the many small searches of a table, which asks only what breaks.

use locklab_properties::{NO_UNUSED_STALE_READ, Role};

use super::sample::samplers;
use super::tally::Tally;
use super::{Progress, Report, Sampling};
use crate::base::Error;
use crate::design::{Design, Simulator};

/// The seeds run in so many rounds.
const ROUNDS: u64 = 5;

impl Design {
    /// Judges no hazards and tells no stories. Once a property is broken, here or among those `known` to be,
    /// the search ends with the first round that breaks no other. If any faults are allowed, it leaves out
    /// the later seeds that plan none: the table has a search without faults too.
    pub(crate) fn screen(
        &self,
        seeds: u64,
        known: &[&str],
        progress: &Progress,
    ) -> Result<Report, Error> {
        let design = self.stopped_by(progress.signal());
        let mut built = design.build()?;
        built.retain(|property, decides| {
            decides
                || property.role == Role::Deciding
                || property.decides_without_faults
                || property.name == NO_UNUSED_STALE_READ
        });
        let sampling = Sampling {
            progress,
            ..Sampling::of(0..seeds)
        };
        let (samplers, mut tally) = (samplers(&built), Tally::new(&built));
        let is_wanted = |seed| {
            seed == 0 || built.blueprint.setup.faults.is_empty() || samplers[0].plans_a_fault(seed)
        };
        let broken = |tally: &Tally| {
            let all = built
                .properties
                .iter()
                .zip(&built.decides)
                .zip(&tally.counts);
            all.filter(|((own, decides), count)| {
                **decides && count.failing > 0 || known.contains(&&*own.name)
            })
            .count()
        };
        let round = seeds.div_ceil(ROUNDS);
        for first in (0..seeds).step_by(round as usize) {
            let before = broken(&tally);
            let some = first..seeds.min(first + round);
            sampling.run_some(&built, &samplers, some, is_wanted, &mut tally)?;
            if before > 0 && broken(&tally) == before || !tally.problems.is_empty() {
                break;
            }
        }
        tally.report(&design, &built, &Simulator)
    }
}
