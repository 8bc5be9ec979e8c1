//! Finds cycles of waiters and chooses who loses.

use super::InnoDb;
use super::entry::EntryId;
use super::transaction::TrxId;

impl InnoDb {
    /// The transaction that loses in the next new cycle.
    pub fn next_victim(&mut self) -> Option<TrxId> {
        loop {
            let suspect = self.suspects.pop_front()?;
            if let Some(victim) = self.victim(suspect) {
                return Some(victim);
            }
        }
    }

    /// Wakes a victim, so that it rolls back.
    pub fn doom(&mut self, victim: TrxId) {
        self[victim].doomed = true;
        self.runnable.push_back(victim);
        self.cancel_wait(victim);
    }

    fn victim(&self, suspect: TrxId) -> Option<TrxId> {
        if self[suspect].blocking == 0 {
            return None;
        }
        let blockers = |from: TrxId| {
            let next = |trx: &TrxId| Some(self[*trx].wait?.blocker);
            // The path may run into another cycle, which has a suspect of its own.
            std::iter::successors(next(&from), next).take(self.transactions.len())
        };
        let length = blockers(suspect).position(|trx| trx == suspect)? + 1;
        let since = |trx: &TrxId| self[*trx].wait.map(|wait| wait.since);
        let latest = blockers(suspect).take(length).max_by_key(since)?;
        // Among equals the last loses, going round the cycle so as to end at the latest waiter.
        (blockers(latest).take(length)).max_by_key(|trx| std::cmp::Reverse(self.weight(*trx)))
    }

    /// Row changes plus lock structures.
    pub fn weight(&self, trx: TrxId) -> usize {
        let trx = &self[trx];
        let is_row = |entry: EntryId| self.schema.indexes[self[entry].index].clustered;
        let changes = trx.undo.iter().filter(|undo| is_row(undo.entry)).count();
        changes + trx.intentions.len() + trx.lock_sets.len() + usize::from(trx.wait.is_some())
    }
}
