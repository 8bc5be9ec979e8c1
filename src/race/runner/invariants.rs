//! Judges the file's invariants in the course of a run.

use locklab_models::promise::When;

use super::Runner;
use crate::base::Error;

impl Runner<'_, '_> {
    pub(super) fn judge_invariants(&mut self, is_over: bool) -> Result<(), Error> {
        let file = self.harness.file;
        let member = |racer: &usize| {
            (
                self.stage.lineup.racers[*racer].kind,
                self.run.outcome(*racer),
            )
        };
        let mut requests = Vec::from_iter(self.order.iter().map(member));
        let earlier = self.stage.lineup.earlier.iter();
        requests.extend(
            earlier
                .zip(&self.stage.outcomes)
                .map(|(member, outcome)| (member.kind, *outcome)),
        );
        let mut all = Vec::from_iter(file.invariants.iter().enumerate());
        all.sort_by_key(|(_, invariant)| invariant.when == When::AtTheEnd);
        for (nth, invariant) in all {
            let is_constant = matches!(invariant.when, When::AfterEveryCommit | When::Sometimes);
            let is_excused = invariant.is_without_faults && self.run.fault().is_some()
                || self.stage.excused.contains(&nth);
            if !is_constant && !is_over
                || is_excused
                || self.run.breaches.iter().any(|(own, ..)| *own == nth)
            {
                continue;
            }
            if let Some(redis) = self
                .harness
                .stores
                .redis
                .as_mut()
                .filter(|_| invariant.when == When::AtTheEnd)
            {
                let expiring = self
                    .run
                    .data
                    .keys
                    .iter()
                    .filter(|(_, value)| value.ttl.is_some() && invariant.reads_redis());
                expiring
                    .map(|(key, _)| key)
                    .try_for_each(|key| redis.expire(key))?;
            }
            let reading = match invariant.evaluate(&mut self.harness.stores, &requests) {
                Ok(reading) => reading,
                // A racer may have locked a whole table.
                Err(_) if !is_over && !self.run.trace.is_empty() => continue,
                Err(error) => {
                    let message =
                        format!("the invariant {} cannot be judged: {error}", invariant.name);
                    return Err(file.error_at(&invariant.written, message));
                }
            };
            self.harness.has_been_true[nth] |= reading.is_true == Some(true);
            match reading.is_true {
                Some(true) => self.has_been_true[nth] = true,
                _ if invariant.when == When::Sometimes => {}
                // The SUM of a table that is still empty is NULL.
                None if is_constant && !self.has_been_true[nth] => {}
                _ => {
                    self.run
                        .breaches
                        .push((nth, invariant.breach(&reading), self.run.trace.len()))
                }
            }
        }
        Ok(())
    }
}
