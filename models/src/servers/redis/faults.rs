//! The faults that are Redis's own: failover, restart and eviction.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use locklab_sim::{FaultEffect, Note};

use super::clients::Clients;
use super::replication::Replication;
use super::server::{Cx, Redis};
use super::store::millis;
use super::word::Word;
use crate::Approximation;
use crate::custody::{Change, Custody};
use crate::servers::lag::pick_missed;

/// Which keys the fault `evict` may take, as Redis's `maxmemory-policy` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Eviction {
    /// Those with a TTL.
    Volatile,
    /// Any.
    AllKeys,
}

/// What happened to the server as a whole; [`Custody`] tells what that did to each key.
pub(super) enum Incident {
    Lags {
        replica: usize,
    },
    Promoted {
        replica: Option<usize>,
        missed: usize,
    },
    LoadsSnapshot {
        missed: usize,
    },
    StartsEmpty,
}

impl Note for Incident {}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Incident::Lags { replica } => write!(f, "hears nothing from replica {}", replica + 1),
            Incident::Promoted { replica, missed } => {
                match replica {
                    Some(replica) => write!(f, "promotes replica {}", replica + 1)?,
                    None => f.write_str("promotes its replica")?,
                }
                write_missed(missed, f)
            }
            Incident::StartsEmpty => f.write_str("has saved nothing, and comes back empty"),
            Incident::LoadsSnapshot { missed } => {
                f.write_str("loads a snapshot")?;
                write_missed(missed, f)
            }
        }
    }
}

fn write_missed(missed: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match missed {
        0 => f.write_str(", which has every write"),
        1 => f.write_str(", which missed the last write"),
        _ => write!(f, ", which missed the last {missed} writes"),
    }
}

impl Redis {
    pub(super) fn fail_over(&mut self, cx: &mut Cx) -> FaultEffect {
        let replica = cx.pick("promoted replica", self.replicas());
        let missed = pick_missed(self.replication.in_doubt(replica), cx);
        let replica = (self.replicas() > 1).then_some(replica);
        cx.note(Incident::Promoted { replica, missed });
        // Without WAIT, what an old master says is no more to be trusted than a write that is then lost.
        if self.replicas_stall.is_some() {
            cx.note(Approximation::TwoMasters);
        }
        self.lose_writes(missed, cx);
        self.replication.trim(cx);
        self.go_down(Duration::ZERO)
    }

    /// It comes back empty, or as it was after any earlier write. Its replicas copy that.
    pub(super) fn restart(&mut self, cx: &mut Cx) -> FaultEffect {
        let unsaved = self.replication.unsaved();
        let had_data = unsaved > 0 || !self.store.is_empty();
        if had_data && cx.pick("loads a snapshot", 2) == 1 {
            let missed = pick_missed(unsaved, cx);
            cx.note(Incident::LoadsSnapshot { missed });
            self.lose_writes(missed, cx);
        } else {
            cx.note(Incident::StartsEmpty);
            for (key, _) in std::mem::take(&mut self.store).sorted() {
                note(key, Change::Lost, cx);
            }
        }
        self.replication = Replication::new(self.replicas());
        self.go_down(self.restart_delay)
    }

    fn go_down(&mut self, at_least: Duration) -> FaultEffect {
        self.clients = Clients::default();
        self.scripts.clear();
        self.store.mark_changed();
        FaultEffect::Outage { at_least }
    }

    fn lose_writes(&mut self, missed: usize, cx: &mut Cx) {
        let now = millis(cx.now().wall);
        // The earliest lost write comes last, so each key ends as it was before that one.
        let mut restored = BTreeMap::new();
        restored.extend(self.replication.rewind(missed));
        for (key, entry) in restored {
            let entry = entry.filter(|entry| entry.is_alive(now));
            let taker = entry.as_ref().map(|entry| entry.taker);
            let old_taker = self.store.replace(&key, entry).map(|old| old.taker);
            if taker != old_taker {
                let changes = [old_taker.map(|_| Change::Lost), taker.map(Change::Taken)];
                for change in changes.into_iter().flatten() {
                    note(&key, change, cx);
                }
            }
        }
    }

    pub(super) fn evict(&mut self, cx: &mut Cx) -> FaultEffect {
        let candidates: Vec<&Word> = match self.eviction {
            Eviction::Volatile => self.store.expiries().iter().map(|(_, key)| key).collect(),
            Eviction::AllKeys => self.store.sorted().iter().map(|(key, _)| *key).collect(),
        };
        let victim = candidates.get(cx.pick("evicted key", candidates.len()));
        let Some(key) = victim.copied().cloned() else {
            return FaultEffect::Missed;
        };
        self.keyspace(None, cx).remove(&key, Change::Evicted);
        self.replicate(None, cx);
        self.unblock(cx);
        FaultEffect::Running
    }
}

fn note(key: &Word, change: Change, cx: &mut Cx) {
    let name = key.text();
    cx.note(Custody { name, change });
}
