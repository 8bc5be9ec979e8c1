//! The writes that a replica or a snapshot may lack. How far back either one is stays open until a
//! WAIT, a failover or a restart has to know.

use locklab_sim::{ConnId, Fault};

use super::server::Cx;
use super::store::Entry;
use super::word::Word;

/// What each written key held before, in the order of writing.
pub(super) type Undo = Vec<(Word, Option<Entry>)>;

pub(super) fn undo_weight(undo: &Undo) -> usize {
    let each = undo
        .iter()
        .map(|(key, old)| key.weight() + old.as_ref().map_or(0, Entry::weight));
    each.sum()
}

/// A command, script or transaction. A replica or a snapshot has all of it or none.
#[derive(Clone, Debug, Hash)]
struct Write {
    conn: Option<ConnId>,
    undo: Undo,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Replication {
    log: Vec<Write>,
    /// For each replica, how many writes at the start of the log it has acknowledged.
    acknowledged: [usize; 2],
    pub replicas: usize,
}

impl Replication {
    pub fn new(replicas: usize) -> Replication {
        Replication {
            log: Vec::new(),
            acknowledged: [0; 2],
            replicas,
        }
    }

    /// Replicas lag only where a failover could show it.
    pub fn lags(&self, cx: &Cx) -> bool {
        self.replicas > 0 && cx.allows(Fault::Failover)
    }

    pub fn record(&mut self, conn: Option<ConnId>, undo: Undo, cx: &Cx) {
        if undo.is_empty() {
            return;
        }
        // Only WAIT asks who wrote, and states that differ in nothing else should hash alike.
        let conn = conn.filter(|_| self.lags(cx));
        self.log.push(Write { conn, undo });
    }

    pub fn weight(&self) -> usize {
        self.log.iter().map(|write| undo_weight(&write.undo)).sum()
    }

    /// Forgets the writes that every replica has, unless a restart could still take them back.
    pub fn trim(&mut self, cx: &Cx) {
        if cx.allows(Fault::Restart) {
            return;
        }
        let acknowledged = &mut self.acknowledged[..self.replicas];
        let arrived = acknowledged.iter().copied().min().unwrap_or(0);
        self.log.drain(..arrived);
        for count in acknowledged {
            *count -= arrived;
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

    /// How many of the latest writes a replica may lack.
    pub fn in_doubt(&self, replica: usize) -> usize {
        self.log.len() - self.acknowledged[replica]
    }

    /// How many of the latest writes a snapshot may lack.
    pub fn unsaved(&self) -> usize {
        self.log.len()
    }

    /// Drops the latest writes, and returns what undoes them, latest first. The replicas then copy
    /// what is left.
    pub fn rewind(&mut self, missed: usize) -> impl Iterator<Item = (Word, Option<Entry>)> + use<> {
        let lost = self.log.split_off(self.log.len() - missed);
        self.acknowledged[..self.replicas].fill(self.log.len());
        let writes = lost.into_iter().rev();
        writes.flat_map(|write| write.undo.into_iter().rev())
    }
}
