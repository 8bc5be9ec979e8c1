//! Transactions: read views, writes, commit and rollback.

use locklab_sim::RequestId;
use smallvec::SmallVec;

use super::entry::{EntryId, Sight, Stamp, Version};
use super::lock::LockSet;
use super::queue::Wait;
use super::{CommitNo, InnoDb};
use crate::servers::mysql::plan::schema::TableId;
use crate::servers::mysql::{Committed, Row, RowChange};
use crate::sql::tree::Isolation;

/// A session's slot. Like an [`EntryId`], its number must reach no result and no hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrxId(pub(super) u32);

impl TrxId {
    pub fn slot(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Insert,
    Update,
    Delete,
}

/// One version that a transaction has added to an entry.
#[derive(Clone, Copy, Debug)]
pub struct Undo {
    pub entry: EntryId,
    pub effect: Effect,
    pub by: Option<RequestId>,
}

/// A point to roll back to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mark {
    undo: usize,
    works: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// Set by the first statement that uses a table.
    pub isolation: Option<Isolation>,
    /// Whose statement ran last.
    pub by: Option<RequestId>,
    pub view: Option<CommitNo>,
    pub undo: Vec<Undo>,
    pub works: SmallVec<[RequestId; 2]>,
    /// Table intention locks, and whether each is exclusive.
    pub intentions: SmallVec<[(TableId, bool); 2]>,
    /// Oldest first.
    pub lock_sets: Vec<LockSet>,
    /// Includes every entry on which it has a lock.
    pub(super) locked: Vec<EntryId>,
    pub wait: Option<Wait>,
    /// How many waiters have it as their blocker.
    pub(super) blocking: u32,
    /// The statement has checked a unique or foreign key, so its locks are inherited at any level.
    pub checking_keys: bool,
    /// The statement has locked or written something since its last race point.
    pub exposed: bool,
    /// Since then it has learnt something that no lock keeps true.
    pub has_looked: bool,
    /// Its wait was for leave to insert, or for an entry that has vanished. Only until it next runs.
    pub(super) woke_empty_handed: bool,
    /// How many of those it has passed. That bears only on the odds of sampling.
    pub(super) race_points: u32,
    /// It has waited for a row lock. That bears only on caveats.
    pub has_waited: bool,
    /// It has lost a deadlock and is yet to roll back.
    pub doomed: bool,
}

impl Transaction {
    pub fn locks_gaps(&self) -> bool {
        self.isolation >= Some(Isolation::RepeatableRead)
    }

    pub fn mark(&self) -> Mark {
        Mark {
            undo: self.undo.len(),
            works: self.works.len(),
        }
    }
}

impl InnoDb {
    /// What a plain read would see now.
    pub fn next_sight(&self, trx: TrxId) -> Sight {
        if self[trx].isolation == Some(Isolation::ReadUncommitted) {
            return Sight::Newest;
        }
        Sight::Snapshot {
            view: self[trx].view.unwrap_or(self.commits),
            own: Some(trx),
        }
    }

    /// What a plain read sees. The first one of a REPEATABLE READ transaction fixes that.
    pub fn sight(&mut self, trx: TrxId) -> Sight {
        if self[trx].locks_gaps() {
            return self.statement_sight(trx);
        }
        self.next_sight(trx)
    }

    /// As [`InnoDb::sight`], and at READ COMMITTED fixed until the statement ends.
    pub fn statement_sight(&mut self, trx: TrxId) -> Sight {
        if self[trx].view.is_none() {
            self[trx].view = Some(self.commits);
            match self.views.back_mut() {
                Some((newest, sharers)) if *newest == self.commits => *sharers += 1,
                _ => self.views.push_back((self.commits, 1)),
            }
        }
        self.next_sight(trx)
    }

    /// Forgets what lasts for one statement.
    pub fn end_statement(&mut self, trx: TrxId) {
        if !self[trx].locks_gaps() {
            self.close_view(trx);
        }
        let trx = &mut self[trx];
        (trx.checking_keys, trx.exposed, trx.has_looked) = (false, false, false);
        (trx.race_points, trx.woke_empty_handed) = (0, false);
    }

    fn count_row(&mut self, entry: EntryId, effect: Effect, sign: i64) {
        let index = &self.schema.indexes[self[entry].index];
        match effect {
            Effect::Insert if index.clustered => self.counters[index.table].rows += sign,
            Effect::Delete if index.clustered => self.counters[index.table].rows -= sign,
            _ => {}
        }
    }

    /// Adds a version to an entry. The caller has dealt with the locks.
    pub fn write(&mut self, trx: TrxId, entry: EntryId, effect: Effect, row: Row) {
        let deleted = effect == Effect::Delete;
        (self[entry].versions).push(Version {
            row,
            deleted,
            stamp: Stamp::Open(trx),
        });
        self.note_rewrite(entry);
        self.count_row(entry, effect, 1);
        self[trx].exposed = true;
        let by = self[trx].by;
        self[trx].undo.push(Undo { entry, effect, by });
    }

    /// Undoes writes and keeps the locks, as a failed statement or ROLLBACK TO does.
    pub fn undo_to(&mut self, trx: TrxId, mark: Mark) {
        self.undo(trx, mark, self[trx].locks_gaps());
    }

    pub fn roll_back(&mut self, trx: TrxId) {
        self.undo(trx, Mark::default(), false);
        self.close_view(trx);
        self.finish(trx);
    }

    fn undo(&mut self, trx: TrxId, mark: Mark, keep_inserts_locked: bool) {
        self[trx].works.truncate(mark.works);
        while self[trx].undo.len() > mark.undo
            && let Some(Undo { entry, effect, .. }) = self[trx].undo.pop()
        {
            if keep_inserts_locked && effect == Effect::Insert {
                self.make_explicit(entry);
            }
            self.note_rewrite(entry);
            self.count_row(entry, effect, -1);
            self[entry].versions.pop();
            if self[entry].versions.is_empty() || self.purge_has_passed(entry) {
                self.unlink(entry);
            }
        }
    }

    /// Returns what became visible, if anything did.
    pub fn commit(&mut self, trx: TrxId) -> Option<Committed> {
        self.close_view(trx);
        self.commits += u64::from(!self[trx].undo.is_empty());
        let mut rows = Vec::new();
        for at in 0..self[trx].undo.len() {
            let entry = self[trx].undo[at].entry;
            if self[entry].writer().is_none() {
                continue;
            }
            let index = &self.schema.indexes[self[entry].index];
            let [before, after] =
                [Sight::COMMITTED, Sight::Newest].map(|sight| self[entry].seen(sight));
            if index.clustered && before != after {
                rows.push(RowChange {
                    table: self.schema.tables[index.table].name.clone(),
                    before: before.cloned(),
                    after: after.cloned(),
                });
            }
            self.publish(entry);
        }
        let works = std::mem::take(&mut self[trx].works);
        self.finish(trx);
        (!rows.is_empty() || !works.is_empty()).then(|| Committed {
            rows: rows.into(),
            works,
            ..Committed::default()
        })
    }

    /// Stamps an entry's newest version, and drops those that no view will ever see.
    fn publish(&mut self, id: EntryId) {
        let newest_view = self.views.back().map(|(view, _)| *view);
        let versions = &mut self.entries[id].versions;
        let Some(newest) = versions.pop() else { return };
        let is_seen = |version: &Version| matches!(version.stamp, Stamp::Committed(commit) if Some(commit) <= newest_view);
        while versions.last().is_some_and(|version| !is_seen(version)) {
            versions.pop();
        }
        if !versions.is_empty() {
            self.history.push_back((self.commits, id));
        }
        if newest.deleted {
            self.garbage.push_back((self.commits, id));
        }
        versions.push(Version {
            stamp: Stamp::Committed(self.commits),
            ..newest
        });
    }

    fn close_view(&mut self, trx: TrxId) {
        let Some(view) = self[trx].view.take() else {
            return;
        };
        let at = self.views_before(view);
        self.views[at].1 -= 1;
        if self.views[at].1 == 0 {
            self.views.remove(at);
            self.forget_history();
        }
    }

    /// How many open views cannot see a commit. This is all that matters about its number.
    pub fn views_before(&self, commit: CommitNo) -> usize {
        self.views.partition_point(|(view, _)| *view < commit)
    }

    fn finish(&mut self, trx: TrxId) {
        self.unlock_all(trx);
        let trx = &mut self[trx];
        trx.undo.clear();
        trx.intentions.clear();
        trx.lock_sets.clear();
        trx.has_waited = false;
        (trx.isolation, trx.checking_keys, trx.doomed) = (None, false, false);
    }
}
