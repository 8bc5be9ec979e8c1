//! A request that was told that it succeeded has had a write committed.

use std::collections::BTreeMap;

use locklab_models::notes::{Life, Outcome};
use locklab_sim::RequestId;

use crate::{Breach, Checker, Fact, Scene, Topic};

#[derive(Clone, Default, Hash)]
struct Account {
    acknowledged: bool,
    /// It wrote, or left its writing to a queue.
    owed: bool,
    /// Its write was committed, or its queued work was refused on its merits.
    settled: bool,
    /// A failover took a commit of its work back.
    is_lost: bool,
    has_dropped_a_write: bool,
}

#[derive(Clone, Default, Hash)]
pub(crate) struct NoLostAck(BTreeMap<RequestId, Account>);

impl Checker for NoLostAck {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Commit, Topic::Writing, Topic::Answer]
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        match fact {
            Fact::Committed(commit) => {
                for request in &commit.works {
                    self.0.entry(*request).or_default().settled = true;
                }
                for request in &commit.lost_works {
                    self.0.entry(*request).or_default().is_lost = true;
                }
            }
            Fact::Life(request, Life::Wrote | Life::Deferred) => {
                self.0.entry(request).or_default().owed = true
            }
            Fact::Life(request, Life::LosesWrite) => {
                self.0.entry(request).or_default().has_dropped_a_write = true
            }
            // Having handled the error, it no longer claims that its earlier writes stand.
            Fact::Life(request, Life::Catches(_)) => {
                let account = self.0.entry(request).or_default();
                account.owed &= scene.ledger.is_deferred(request);
                account.is_lost = false;
            }
            Fact::Life(request, Life::Answered(Outcome::Succeeded)) => {
                self.0.entry(request).or_default().acknowledged = true
            }
            // Nobody is told how background work ends, but it takes itself to be done.
            Fact::Life(request, Life::Settled(Outcome::Succeeded)) => {
                if let Some(account) = self.0.get_mut(&request) {
                    account.acknowledged |= account.has_dropped_a_write;
                }
            }
            Fact::Life(request, Life::Settled(Outcome::Refused(_))) => {
                self.0.entry(request).or_default().settled = true
            }
            _ => {}
        }
        Ok(())
    }

    fn needs_all_requests(&self) -> bool {
        false
    }

    fn finish(&mut self, _: &Scene<'_>) -> Result<(), Breach> {
        for (request, account) in self.0.iter().filter(|(_, account)| account.acknowledged) {
            let fate = match account {
                Account { is_lost: true, .. } => "its commit was lost",
                Account {
                    has_dropped_a_write: true,
                    ..
                } => "a write of its was silently dropped",
                Account {
                    owed: true,
                    settled: false,
                    ..
                } => "its write was never committed",
                _ => continue,
            };
            return Err(Breach(format!(
                "{request} was told that it succeeded, but {fate}"
            )));
        }
        Ok(())
    }
}
