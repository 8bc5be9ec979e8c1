//! Index entries. Each has its own versions and its own lock queue.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::lock::Grant;
use super::transaction::TrxId;
use super::{CommitNo, InnoDb};
use crate::servers::mysql::plan::schema::IndexId;
use crate::servers::mysql::{Row, Value};
use crate::sql::collation::Key;

/// A slot, whose number depends on the past and so must reach no result and no hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryId(pub(super) u32);

impl EntryId {
    /// For a scout, whose runs have one past. Unlike a key, it stays the same as the clock leaps.
    pub fn slot(self) -> u32 {
        self.0
    }
}

impl EntryId {
    pub fn end_of(index: IndexId) -> EntryId {
        EntryId(index as u32)
    }

    pub fn from_value(value: &Value) -> Option<EntryId> {
        value.as_int().map(|slot| EntryId(slot as u32))
    }
}

/// How a statement's frame says which row it has.
impl From<EntryId> for Value {
    fn from(id: EntryId) -> Value {
        Value::Int(id.0.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    /// The writer is still open, and so holds an implicit lock.
    Open(TrxId),
    Committed(CommitNo),
}

#[derive(Clone, Debug)]
pub struct Version {
    /// In a secondary index only the index's columns are kept up to date.
    pub row: Row,
    pub deleted: bool,
    pub stamp: Stamp,
}

/// Which versions a read sees.
#[derive(Clone, Copy)]
pub enum Sight {
    Newest,
    Snapshot { view: CommitNo, own: Option<TrxId> },
}

impl Sight {
    pub const COMMITTED: Sight = Sight::Snapshot {
        view: CommitNo::MAX,
        own: None,
    };
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub index: IndexId,
    pub key: Key,
    /// The row's entry in the clustered index.
    pub home: EntryId,
    /// The entries of an index form a ring with its end marker.
    pub previous: EntryId,
    pub next: EntryId,
    /// Oldest first. An end marker has none.
    pub versions: SmallVec<[Version; 2]>,
    pub granted: SmallVec<[Grant; 2]>,
    pub waiting: VecDeque<TrxId>,
}

impl Entry {
    pub(super) fn end_marker(index: IndexId) -> Entry {
        let id = EntryId::end_of(index);
        Entry {
            index,
            key: Key::new(),
            home: id,
            previous: id,
            next: id,
            versions: SmallVec::new(),
            granted: SmallVec::new(),
            waiting: VecDeque::new(),
        }
    }

    pub fn is_end(&self) -> bool {
        self.key.is_empty()
    }

    pub fn newest(&self) -> &Version {
        self.versions.last().expect("an end marker is never read")
    }

    pub fn writer(&self) -> Option<TrxId> {
        match self.versions.last()?.stamp {
            Stamp::Open(writer) => Some(writer),
            Stamp::Committed(_) => None,
        }
    }

    /// The newest version of this commit or an earlier one. Open versions come last.
    pub fn committed_by(&self, view: CommitNo) -> Option<&Version> {
        let is_old =
            |version: &Version| matches!(version.stamp, Stamp::Committed(commit) if commit <= view);
        self.versions[..self.versions.partition_point(is_old)].last()
    }

    /// The row as a read sees it, if it exists for that read.
    pub fn seen(&self, sight: Sight) -> Option<&Row> {
        let version = match (sight, self.versions.last()?.stamp) {
            (Sight::Newest, _) => self.newest(),
            (Sight::Snapshot { own, .. }, Stamp::Open(writer)) if own == Some(writer) => {
                self.newest()
            }
            (Sight::Snapshot { view, .. }, _) => self.committed_by(view)?,
        };
        (!version.deleted).then_some(&version.row)
    }
}

impl InnoDb {
    /// The first entry at or after a key, or else the end marker.
    pub fn seek(&self, index: IndexId, key: &Key) -> EntryId {
        self.entries
            .seek(index, key)
            .unwrap_or(EntryId::end_of(index))
    }

    /// Adds an entry, with no version yet, in the gap before `next`.
    pub fn link(&mut self, key: Key, next: EntryId) -> EntryId {
        let (index, previous) = (self[next].index, self[next].previous);
        let id = self.entries.add(index, key.clone());
        let entry = &mut self[id];
        (entry.index, entry.key, entry.home) = (index, key, id);
        (entry.previous, entry.next) = (previous, next);
        self[previous].next = id;
        self[next].previous = id;
        self.split_gap(next, id);
        id
    }

    pub(super) fn unlink(&mut self, id: EntryId) {
        self.merge_gap(id);
        let (previous, next) = (self[id].previous, self[id].next);
        self.entries.remove(id);
        self[previous].next = next;
        self[next].previous = previous;
    }
}
