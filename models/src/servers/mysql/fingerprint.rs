//! A hash of all that can change the server's future, and of nothing else.
//!
//! Slots are replaced by connections and keys, and counters by their rank among those still in
//! use, so that two histories that end alike hash alike.

use std::hash::{Hash, Hasher};

use super::Mysql;
use super::innodb::entry::{Entry, Stamp};
use super::innodb::transaction::TrxId;
use super::session::Activity;
use super::settings::Settings;

/// The ages of lock structures and of waits, each sorted.
struct Ages {
    /// By index, since only those of one index meet in a queue.
    lock_sets: Vec<(usize, u64)>,
    waits: Vec<u64>,
}

impl Ages {
    fn rank(&self, index: usize, age: u64) -> usize {
        self.lock_sets
            .partition_point(|other| *other < (index, age))
    }
}

impl Hash for Mysql {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let mut sessions = self.open_sessions();
        sessions.retain(|id| {
            let session = self.session(*id);
            self.db[*id].isolation.is_some()
                || !matches!(session.activity, Activity::Idle)
                || session.settings != Settings::default()
                || self.db.is_probed && session.row_count != 0
        });
        let transactions = || sessions.iter().map(|id| &self.db[*id]);
        let mut ages = Ages {
            lock_sets: (transactions().flat_map(|trx| &trx.lock_sets))
                .map(|set| (set.index, set.age))
                .collect(),
            waits: transactions()
                .filter_map(|trx| Some(trx.wait?.since))
                .collect(),
        };
        ages.lock_sets.sort_unstable();
        ages.waits.sort_unstable();

        sessions.len().hash(hasher);
        for id in sessions {
            self.hash_session(id, &ages, hasher);
        }
        self.named.len().hash(hasher);
        for lock in self.named.values() {
            (
                &lock.name,
                self.session(lock.holder).conn,
                lock.count,
                lock.waiting.len(),
            )
                .hash(hasher);
            (lock.waiting.iter()).for_each(|waiter| self.session(*waiter).conn.hash(hasher));
        }
        (
            self.origin.digest,
            &self.db.counters,
            self.db.serial,
            self.db.is_probed,
            &self.replica,
        )
            .hash(hasher);
        let changed = self
            .db
            .entries
            .copies()
            .filter(|(first, now)| !self.is_as_it_was(first, now));
        for entry in changed.map(|(_, now)| now).chain(self.db.entries.added()) {
            (true, entry.index, &entry.key).hash(hasher);
            self.hash_entry(entry, &ages, hasher);
        }
        false.hash(hasher);
        let mut last = None;
        for (commit, entry) in self.db.garbage() {
            (
                true,
                last.replace(commit) == Some(commit),
                entry.index,
                &entry.key,
            )
                .hash(hasher);
        }
        false.hash(hasher);
    }
}

impl Mysql {
    fn hash_session(&self, id: TrxId, ages: &Ages, hasher: &mut impl Hasher) {
        let (session, trx) = (self.session(id), &self.db[id]);
        (
            session.conn,
            &session.settings,
            &session.activity,
            &session.inbox,
        )
            .hash(hasher);
        (session.abandoned, session.timer, &session.replica_view).hash(hasher);
        if self.db.is_probed {
            session.row_count.hash(hasher);
        }
        (trx.isolation, &trx.works).hash(hasher);
        [trx.checking_keys, trx.exposed, trx.has_looked].hash(hasher);
        trx.view.map(|view| self.db.views_before(view)).hash(hasher);
        (&trx.intentions, trx.undo.len(), trx.lock_sets.len()).hash(hasher);
        for undo in &trx.undo {
            let entry = &self.db[undo.entry];
            (entry.index, &entry.key, undo.effect, undo.by).hash(hasher);
        }
        for set in &trx.lock_sets {
            (set.index, set.lock, ages.rank(set.index, set.age)).hash(hasher);
        }
        let wait = trx.wait.map(|wait| {
            let rank = ages.waits.partition_point(|since| *since < wait.since);
            (wait.lock, self.session(wait.blocker).conn, rank)
        });
        wait.hash(hasher);
    }

    /// Whether nothing can tell an entry of the set-up from what it was then.
    fn is_as_it_was(&self, first: &Entry, now: &Entry) -> bool {
        let is_same = match (&first.versions[..], &now.versions[..]) {
            ([], []) => true,
            ([first], [only]) => {
                let index = &self.db.schema.indexes[now.index];
                matches!(only.stamp, Stamp::Committed(commit) if self.db.views_before(commit) == 0)
                    && !only.deleted
                    && if index.clustered {
                        first.row == only.row
                    } else {
                        !index.differs(&first.row, &only.row, index.parts.len())
                    }
            }
            _ => false,
        };
        is_same && now.granted.is_empty() && now.waiting.is_empty()
    }

    fn hash_entry(&self, entry: &Entry, ages: &Ages, hasher: &mut impl Hasher) {
        let index = &self.db.schema.indexes[entry.index];
        [
            entry.versions.len(),
            entry.granted.len(),
            entry.waiting.len(),
        ]
        .map(|len| len as u32)
        .hash(hasher);
        for version in &entry.versions {
            match version.stamp {
                Stamp::Open(writer) => (0_u8, self.session(writer).conn).hash(hasher),
                Stamp::Committed(commit) => {
                    (1_u8, self.db.views_before(commit) as u32).hash(hasher)
                }
            }
            version.deleted.hash(hasher);
            if index.clustered && !version.deleted {
                version.row.hash(hasher);
            } else {
                index.columns().for_each(|at| version.row[at].hash(hasher));
            }
        }
        // A rank names one lock structure, and so the owner and the kind of lock.
        let mut ranks: smallvec::SmallVec<[usize; 4]> = (entry.granted.iter())
            .map(|held| ages.rank(entry.index, held.age))
            .collect();
        ranks.sort_unstable();
        ranks.iter().for_each(|rank| rank.hash(hasher));
        (entry.waiting.iter()).for_each(|waiter| self.session(*waiter).conn.hash(hasher));
    }
}
