//! Kinds of row lock, and how they are asked for and inherited.

use smallvec::SmallVec;

use super::entry::{Entry, EntryId};
use super::transaction::TrxId;
use super::{InnoDb, Stop};
use crate::servers::mysql::Value;
use crate::servers::mysql::plan::schema::{IndexId, TableId};
use crate::sql::types::{Limit, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Extent {
    /// The record and the gap before it.
    NextKey,
    Record,
    Gap,
    InsertIntention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock {
    pub exclusive: bool,
    pub extent: Extent,
}

impl Lock {
    /// What changing a record needs, and what an implicit lock amounts to.
    pub const WRITE: Lock = Lock::new(true, Extent::Record);
    pub const INSERT: Lock = Lock::new(true, Extent::InsertIntention);

    pub const fn new(exclusive: bool, extent: Extent) -> Lock {
        Lock { exclusive, extent }
    }

    fn with(self, extent: Extent) -> Lock {
        Lock { extent, ..self }
    }

    fn guards_gap(self) -> bool {
        matches!(self.extent, Extent::NextKey | Extent::Gap)
    }

    fn guards_record(self) -> bool {
        matches!(self.extent, Extent::NextKey | Extent::Record)
    }

    /// Whether a request for this lock must wait for another transaction's lock on an entry.
    pub(super) fn waits_for(self, other: Lock, entry: &Entry) -> bool {
        match self.extent {
            Extent::InsertIntention => other.guards_gap(),
            Extent::Gap => false,
            _ => other.guards_record() && (self.exclusive || other.exclusive) && !entry.is_end(),
        }
    }
}

/// InnoDB keeps a transaction's like locks on a page in one structure, and an index here is one
/// page. The number of structures weighs in a deadlock, and their age orders a lock queue.
#[derive(Clone, Copy, Debug)]
pub struct LockSet {
    pub index: IndexId,
    pub lock: Lock,
    pub age: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub owner: TrxId,
    pub lock: Lock,
    /// That of its [`LockSet`].
    pub age: u64,
}

/// The answer to a request for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    AlreadyHeld,
    Granted,
    Blocked { by: TrxId },
}

impl InnoDb {
    /// Takes a table's intention lock. These never conflict, but they add weight.
    pub fn intend(&mut self, trx: TrxId, table: TableId, exclusive: bool) {
        let held = &mut self[trx].intentions;
        if !held.contains(&(table, true)) && !held.contains(&(table, exclusive)) {
            held.push((table, exclusive));
        }
    }

    /// Takes a lock, or joins the queue for it.
    pub fn lock(&mut self, trx: TrxId, at: EntryId, lock: Lock) -> Result<Answer, Stop> {
        match self.try_lock(trx, at, lock) {
            Answer::Blocked { by } => Err(self.enqueue(trx, at, lock, by)),
            answer => Ok(answer),
        }
    }

    /// Takes a lock if that needs no wait.
    pub fn try_lock(&mut self, trx: TrxId, at: EntryId, lock: Lock) -> Answer {
        self.make_explicit(at);
        let is_next_key = lock.extent == Extent::NextKey && !self[at].is_end();
        if self.holds(
            trx,
            at,
            if is_next_key {
                lock.with(Extent::Record)
            } else {
                lock
            },
        ) {
            if is_next_key && !self.holds(trx, at, lock.with(Extent::Gap)) {
                self.grant(trx, at, lock.with(Extent::Gap));
            }
            return Answer::AlreadyHeld;
        }
        match self.blocker(trx, at, lock) {
            Some(by) => Answer::Blocked { by },
            None => {
                self.grant(trx, at, lock);
                self[trx].exposed = true;
                Answer::Granted
            }
        }
    }

    pub fn would_block(&mut self, trx: TrxId, at: EntryId, lock: Lock) -> bool {
        self.make_explicit(at);
        !self.holds(trx, at, lock) && self.blocker(trx, at, lock).is_some()
    }

    /// Waits until a record may be changed. With nobody in the way, the lock stays implicit.
    pub fn lock_for_write(&mut self, trx: TrxId, at: EntryId) -> Result<(), Stop> {
        if self.holds(trx, at, Lock::WRITE) {
            return Ok(());
        }
        if let Some(by) = self.blocker(trx, at, Lock::WRITE) {
            return Err(self.enqueue(trx, at, Lock::WRITE, by));
        }
        if self
            .waiters(at)
            .any(|(_, wanted)| Lock::WRITE.waits_for(wanted, &self[at]))
        {
            self.grant(trx, at, Lock::WRITE);
        }
        Ok(())
    }

    /// Waits until the gap before an entry may be inserted into.
    pub fn lock_for_insert(&mut self, trx: TrxId, next: EntryId) -> Result<(), Stop> {
        match self.blocker(trx, next, Lock::INSERT) {
            Some(by) => Err(self.enqueue(trx, next, Lock::INSERT, by)),
            None => Ok(()),
        }
    }

    /// Records the implicit lock of an entry's open writer.
    pub(super) fn make_explicit(&mut self, at: EntryId) {
        if let Some(writer) = self[at].writer()
            && !self.holds(writer, at, Lock::WRITE)
        {
            self.grant(writer, at, Lock::WRITE);
        }
    }

    pub fn holds(&self, trx: TrxId, at: EntryId, lock: Lock) -> bool {
        self[at].granted.iter().any(|held| {
            held.owner == trx
                && held.lock.exclusive >= lock.exclusive
                && (held.lock.extent == Extent::NextKey || held.lock.extent == lock.extent)
        })
    }

    pub fn waiters(&self, at: EntryId) -> impl Iterator<Item = (TrxId, Lock)> {
        (self[at].waiting.iter()).filter_map(|waiter| Some((*waiter, self[*waiter].wait?.lock)))
    }

    /// The newest conflicting holder, or else the first conflicting waiter.
    fn blocker(&self, trx: TrxId, at: EntryId, lock: Lock) -> Option<TrxId> {
        let entry = &self[at];
        let holder = (entry.granted.iter())
            .filter(|held| held.owner != trx && lock.waits_for(held.lock, entry))
            .max_by_key(|held| held.age);
        if holder.is_some() || entry.waiting.is_empty() {
            return holder.map(|held| held.owner);
        }
        // A holder passes a writer that is waiting for it anyway.
        let passes_writers = lock.exclusive
            && lock != Lock::INSERT
            && self.holds(trx, at, Lock::new(false, Extent::Record));
        self.waiters(at)
            .find(|(_, wanted)| {
                lock.waits_for(*wanted, entry) && !(passes_writers && wanted.exclusive)
            })
            .map(|(waiter, _)| waiter)
    }

    fn grant(&mut self, trx: TrxId, at: EntryId, mut lock: Lock) {
        let index = self[at].index;
        if self[at].is_end() {
            lock.extent = Extent::NextKey;
        }
        let alike =
            (self[trx].lock_sets.iter().rev()).find(|set| set.index == index && set.lock == lock);
        let age = match alike {
            Some(set) => set.age,
            None => self.new_lock_set(trx, index, lock),
        };
        let is_same = |held: &Grant| held.owner == trx && held.age == age;
        if !self[at].granted.iter().any(is_same) {
            self.add_grant(
                at,
                Grant {
                    owner: trx,
                    lock,
                    age,
                },
            );
        }
    }

    pub(super) fn new_lock_set(&mut self, trx: TrxId, index: IndexId, lock: Lock) -> u64 {
        let age = self.tick();
        self[trx].lock_sets.push(LockSet { index, lock, age });
        age
    }

    pub(super) fn add_grant(&mut self, at: EntryId, grant: Grant) {
        self[at].granted.push(grant);
        self[grant.owner].locked.push(at);
    }

    /// A record that changes its size is moved within its page. Its locks are parked and brought
    /// back, and each of the two moves leaves a waiter with one more lock structure.
    pub(super) fn note_rewrite(&mut self, at: EntryId) {
        let entry = &self[at];
        let ([.., old, new], false) = (&entry.versions[..], entry.waiting.is_empty()) else {
            return;
        };
        let size = |value: &Value| match value {
            Value::Null => None,
            Value::Text(_) | Value::Json(_) => Some(value.text_bytes()),
            _ => Some(0),
        };
        let index = entry.index;
        let columns = &self.schema.tables[self.schema.indexes[index].table].columns;
        let resized =
            (columns.iter().zip(old.row.iter().zip(new.row.iter()))).any(|(column, (old, new))| {
                match column.kind {
                    Type::Text {
                        limit: Limit::Chars(_) | Limit::Bytes(_),
                        ..
                    }
                    | Type::Json => size(old) != size(new),
                    _ => old.is_null() != new.is_null(),
                }
            });
        if resized && self.schema.indexes[index].clustered {
            for (waiter, lock) in self.waiters(at).collect::<Vec<_>>() {
                self.new_lock_set(waiter, index, lock);
                self.new_lock_set(waiter, index, lock);
            }
        }
    }

    /// Every lock that is held or awaited on an entry, in the order of InnoDB's queue.
    fn queue(&self, at: EntryId) -> SmallVec<[(TrxId, Lock); 4]> {
        let mut granted = self[at].granted.clone();
        granted.sort_by_key(|held| std::cmp::Reverse(held.age));
        (granted.iter().map(|held| (held.owner, held.lock)))
            .chain(self.waiters(at))
            .collect()
    }

    /// A new entry divides a gap, and both halves stay locked.
    pub(super) fn split_gap(&mut self, next: EntryId, new: EntryId) {
        if self[next].granted.is_empty() {
            return;
        }
        for (owner, lock) in self.queue(next) {
            if lock.guards_gap() {
                self.grant(owner, new, lock.with(Extent::Gap));
            }
        }
    }

    /// An entry is about to vanish: its locks pass to the gap that takes its place.
    pub(super) fn merge_gap(&mut self, at: EntryId) {
        let heir = self[at].next;
        for (owner, lock) in self.queue(at) {
            if lock != Lock::INSERT && (self[owner].locks_gaps() || self[owner].checking_keys) {
                self.grant(owner, heir, lock.with(Extent::Gap));
            }
        }
        self[at].granted.clear();
        while let Some(waiter) = self[at].waiting.pop_front() {
            if let Some(wait) = self.stop_waiting(waiter) {
                self.new_lock_set(waiter, self[at].index, wait.lock);
            }
            self[waiter].woke_empty_handed = true;
            self.runnable.push_back(waiter);
        }
    }
}
