//! No request fails for nothing: if one did, the seats are gone by the end.

use locklab_models::notes::{Life, Outcome};
use locklab_sim::RequestId;

use super::RowCount;
use crate::{Breach, Checker, Fact, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct NoEmptySeat {
    rows: RowCount,
    seats: u32,
    failed: Vec<RequestId>,
    admitted: Vec<RequestId>,
}

impl NoEmptySeat {
    pub fn new(rows: RowCount, seats: u32) -> NoEmptySeat {
        let (failed, admitted) = (Vec::new(), Vec::new());
        NoEmptySeat {
            rows,
            seats,
            failed,
            admitted,
        }
    }
}

impl Checker for NoEmptySeat {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Commit, Topic::Answer, Topic::Death]
    }

    fn observe(&mut self, fact: Fact<'_>, _: &Scene<'_>) -> Result<(), Breach> {
        match fact {
            Fact::Committed(commit) => {
                self.rows.apply(commit, i64::MAX);
                self.admitted.extend(&commit.works);
            }
            Fact::Life(request, Life::Answered(outcome) | Life::Settled(outcome)) => {
                let failed = matches!(outcome, Outcome::Failed(_) | Outcome::Unknown(_));
                self.failed.extend(failed.then_some(request));
            }
            _ => self.failed.extend(fact.killed()),
        }
        Ok(())
    }

    fn finish(&mut self, _: &Scene<'_>) -> Result<(), Breach> {
        let (taken, seats) = (
            self.rows.tallies().map(|tally| tally.live).sum::<i64>(),
            self.seats,
        );
        if taken < i64::from(seats)
            && let Some(request) = self
                .failed
                .iter()
                .find(|request| !self.admitted.contains(request))
        {
            return Err(Breach(format!(
                "{request} failed, though only {taken} of {seats} seats were ever taken"
            )));
        }
        Ok(())
    }
}
