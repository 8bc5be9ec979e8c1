//! Replicas, kept as the writes that they may not have yet. How far each one lags stays open until
//! a WAIT or a failover has to know.

use std::collections::VecDeque;
use std::time::Duration;

use locklab_sim::{ConnId, Mono};

use super::store::Entry;
use super::word::Word;

/// Every replica has a write once it is this old.
pub const LAG_MAX: Duration = Duration::from_secs(10);

/// What each written key held before, in the order of writing.
pub(super) type Undo = Vec<(Word, Option<Entry>)>;

/// A command, script or transaction. A replica gets all of it or none.
#[derive(Clone, Debug, Hash)]
struct Write {
    at: Mono,
    conn: Option<ConnId>,
    undo: Undo,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Replication {
    log: VecDeque<Write>,
    /// For each replica, how many writes at the start of the log it has acknowledged.
    acknowledged: [usize; 2],
    pub replicas: usize,
}

impl Replication {
    pub fn new(replicas: usize) -> Replication {
        Replication {
            log: VecDeque::new(),
            acknowledged: [0; 2],
            replicas,
        }
    }

    pub fn record(&mut self, at: Mono, conn: Option<ConnId>, undo: Undo) {
        if !undo.is_empty() {
            self.trim(at);
            self.log.push_back(Write { at, conn, undo });
        }
    }

    /// Forgets the writes that every replica has.
    pub fn trim(&mut self, now: Mono) {
        let aged = self.log.partition_point(|write| write.at + LAG_MAX <= now);
        let acknowledged = &mut self.acknowledged[..self.replicas];
        let arrived = aged.max(acknowledged.iter().copied().min().unwrap_or(0));
        self.log.drain(..arrived);
        for count in acknowledged {
            *count = count.saturating_sub(arrived);
        }
    }

    /// How much of the log a replica needs in order to have all of a connection's writes.
    fn reach(&self, conn: ConnId) -> usize {
        let last = self.log.iter().rposition(|write| write.conn == Some(conn));
        last.map_or(0, |at| at + 1)
    }

    pub fn has_writes_of(&self, replica: usize, conn: ConnId) -> bool {
        self.acknowledged[replica] >= self.reach(conn)
    }

    pub fn count_with_writes_of(&self, conn: ConnId) -> usize {
        (0..self.replicas)
            .filter(|replica| self.has_writes_of(*replica, conn))
            .count()
    }

    pub fn acknowledge(&mut self, replica: usize, conn: ConnId) {
        self.acknowledged[replica] = self.acknowledged[replica].max(self.reach(conn));
    }

    /// When a connection's writes will have reached every replica, if they may not have yet.
    pub fn caught_up(&self, conn: ConnId) -> Option<Mono> {
        let last = self.reach(conn).checked_sub(1)?;
        Some(self.log[last].at + LAG_MAX)
    }

    /// How many of the latest writes a replica may lack.
    pub fn in_doubt(&self, replica: usize) -> usize {
        self.log.len() - self.acknowledged[replica]
    }

    /// Starts afresh from a new master, and returns what undoes the writes it missed, latest first.
    pub fn promote(
        &mut self,
        missed: usize,
    ) -> impl Iterator<Item = (Word, Option<Entry>)> + use<> {
        let old = std::mem::replace(self, Replication::new(self.replicas));
        (old.log.into_iter().rev().take(missed)).flat_map(|write| write.undo.into_iter().rev())
    }
}
