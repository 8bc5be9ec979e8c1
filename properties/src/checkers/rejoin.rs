//! A member who has left, and has no live row, is not refused.

use locklab_models::notes::{Life, Outcome};

use super::RowCount;
use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct Rejoin(RowCount);

impl Rejoin {
    pub fn new(rows: RowCount) -> Rejoin {
        Rejoin(rows)
    }
}

impl Checker for Rejoin {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Commit, Topic::Answer]
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        match fact {
            Fact::Committed(commit) => drop(self.0.apply(commit, i64::MAX)),
            Fact::Life(request, Life::Answered(Outcome::Refused(_))) => {
                if let Some(user) = scene.ledger.user_of(request)
                    && let tally = self.0.tally(user)
                    && tally.dead > 0
                    && tally.live == 0
                {
                    return Err(Breach(format!(
                        "member {user} has left and has no live row, yet {request} is refused"
                    )));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn witnessed(&self, ledger: &Ledger, _: &Custodies) -> bool {
        ledger.overlapped && self.0.tallies().any(|tally| tally.dead > 0)
    }
}
