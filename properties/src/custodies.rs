//! Who really holds each lock, by the word of the servers that keep it.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use locklab_models::Sharing;
use locklab_models::custody::{Change, Custody};
use locklab_sim::{NodeId, RequestId};
use smol_str::SmolStr;

/// A change to an entry that stands for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    /// The name under which the lock is kept.
    pub entry: SmolStr,
    /// The server that keeps it.
    pub node: NodeId,
    /// What happened to it.
    pub change: Change,
    /// Whose the entry was.
    pub from: Option<RequestId>,
}

#[derive(Clone, Hash)]
struct Entry {
    quorum: usize,
    /// Several may be inside at once, so the one who made the entry is not its holder.
    is_shared: bool,
    /// The nodes that have it, in order, each with its taker.
    copies: Vec<(NodeId, Option<RequestId>)>,
}

/// The true holders of all locks. An entry is watched from when a request first wants its lock.
#[derive(Clone, Default)]
pub struct Custodies {
    entries: BTreeMap<SmolStr, Entry>,
    /// Whether a watched entry has ever been taken. If not, the lock lives somewhere unknown.
    pub seen: bool,
}

impl Custodies {
    /// Returns whether that changes how it is watched.
    pub fn watch(&mut self, entry: &SmolStr, quorum: usize, sharing: Sharing) -> bool {
        let is_shared = sharing.admits_others();
        let Some(known) = self.entries.get_mut(entry) else {
            let copies = Vec::new();
            self.entries.insert(
                entry.clone(),
                Entry {
                    quorum,
                    is_shared,
                    copies,
                },
            );
            return true;
        };
        let becomes_shared = is_shared && !known.is_shared;
        if becomes_shared {
            known.is_shared = true;
            known.copies.iter_mut().for_each(|(_, taker)| *taker = None);
        }
        becomes_shared
    }

    /// What a server's note means, if it concerns a watched entry.
    pub fn handover(&self, node: NodeId, custody: &Custody) -> Option<Handover> {
        let mut copies = self.entries.get(&custody.name)?.copies.iter();
        Some(Handover {
            entry: custody.name.clone(),
            node,
            change: custody.change,
            from: copies
                .find(|(keeper, _)| *keeper == node)
                .and_then(|(_, taker)| *taker),
        })
    }

    /// Takes in a change that a server has reported.
    pub fn apply(&mut self, handover: &Handover) {
        let Some(Entry {
            copies, is_shared, ..
        }) = self.entries.get_mut(&handover.entry)
        else {
            return;
        };
        copies.retain(|(keeper, _)| *keeper != handover.node);
        if let Change::Taken(by) = handover.change {
            copies.push((handover.node, by.filter(|_| !*is_shared)));
            copies.sort_unstable();
            self.seen = true;
        }
    }

    /// A crashed process's own locks die with it.
    pub fn forget(&mut self, node: NodeId) {
        for entry in self.entries.values_mut() {
            entry.copies.retain(|(keeper, _)| *keeper != node);
        }
    }

    /// Whether enough nodes have the entry to keep a newcomer out.
    pub fn is_taken(&self, entry: &SmolStr) -> bool {
        (self.entries.get(entry)).is_some_and(|entry| entry.copies.len() >= entry.quorum)
    }

    /// The request that has the entry on a quorum of nodes.
    pub fn holder(&self, entry: &SmolStr) -> Option<RequestId> {
        let Entry { quorum, copies, .. } = self.entries.get(entry)?;
        let takers = || copies.iter().filter_map(|(_, taker)| *taker);
        takers().find(|taker| takers().filter(|other| other == taker).count() >= *quorum)
    }

    /// Whether some watched entry has one holder at a time. Only such a one can be told to be a request's.
    pub fn has_an_exclusive_entry(&self) -> bool {
        self.entries.values().any(|entry| !entry.is_shared)
    }

    /// The entries that somebody holds now.
    pub fn taken(&self) -> impl Iterator<Item = &SmolStr> {
        self.entries.keys().filter(|entry| self.is_taken(entry))
    }
}

impl Hash for Custodies {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.entries.hash(hasher);
    }
}
