//! A search stops at its first violation, and that may have a fault which it does not need.

use super::Exploring;
use super::search::Search;
use crate::base::Error;
use crate::check::{PropertyReport, Report, Verdict};
use crate::design::Design;

/// The verdict is settled by now, so this is not worth a long wait.
const SCHEDULES: u64 = 50_000;

impl Search<'_> {
    /// Searches the schedules with no fault for what has so far broken only with one.
    pub fn try_without_faults(
        &mut self,
        design: &Design,
        report: &mut Report,
    ) -> Result<(), Error> {
        let is_blamed = |own: &PropertyReport| {
            own.decides && own.verdict == Verdict::Violated && !own.needs.iter().any(Vec::is_empty)
        };
        let blamed = Vec::from_iter(
            (0..report.properties.len()).filter(|nth| is_blamed(&report.properties[*nth])),
        );
        if blamed.is_empty() || design.stop.is_set() {
            return Ok(());
        }
        let mut built = design.build()?;
        built.retain(|own, _| {
            blamed
                .iter()
                .any(|nth| report.properties[*nth].name == own.name)
        });
        (
            built.blueprint.setup.max_faults,
            built.blueprint.setup.hints,
        ) = (0, self.bounds.hints);
        let bounds = Exploring {
            max_faults: 0,
            schedules_max: self.bounds.schedules_max.min(SCHEDULES),
            more_schedules: self.bounds.more_schedules.min(SCHEDULES / 10),
            ..*self.bounds
        };
        let mut search = Search::new(&bounds, &built, self.began);
        search.cover_instances(design);
        for (nth, failing) in blamed.into_iter().zip(search.failing) {
            if failing.is_some() {
                let property = &mut report.properties[nth];
                (property.needs, property.seed) = (vec![Vec::new()], None);
                self.failing[nth] = failing;
            }
        }
        Ok(())
    }
}
