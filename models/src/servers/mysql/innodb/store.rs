//! Where entries are kept. Those of the set-up are shared by all runs, and each is copied when a
//! run first changes it, so that a run costs what it touches.

use std::collections::BTreeMap;
use std::ops::{Bound, Index, IndexMut};
use std::sync::Arc;

use super::entry::{Entry, EntryId};
use crate::servers::mysql::plan::schema::IndexId;
use crate::sql::collation::Key;

type Trees = Vec<BTreeMap<Key, EntryId>>;

#[derive(Default)]
struct Shared {
    entries: Vec<Entry>,
    trees: Trees,
}

/// The first ids are those of the shared entries, and the first of all are the end markers.
#[derive(Clone, Default)]
pub struct Store {
    shared: Arc<Shared>,
    shared_count: usize,
    /// The entries that were added, and the copies.
    own: Vec<Entry>,
    /// For a shared entry, one more than the place of its copy in `own`, or else 0.
    copies: Vec<u32>,
    copied: Vec<EntryId>,
    vacant: Vec<EntryId>,
    /// Of the entries that were added.
    trees: Trees,
    /// Shared entries stay in their trees when they vanish. This has the first of each run of them,
    /// and the shared entry after it.
    vanished: BTreeMap<(IndexId, Key), EntryId>,
}

impl Store {
    pub fn new(indexes: usize) -> Store {
        Store {
            own: (0..indexes).map(Entry::end_marker).collect(),
            ..Store::default()
        }
    }

    /// Shares all entries from now on.
    pub fn share(&mut self) {
        assert_eq!(
            self.shared_count, 0,
            "entries are shared once, after the set-up"
        );
        let shared = Shared {
            entries: std::mem::take(&mut self.own),
            trees: std::mem::take(&mut self.trees),
        };
        *self = Store {
            shared_count: shared.entries.len(),
            shared: Arc::new(shared),
            ..Store::default()
        };
    }

    /// The first entry at or after a key.
    pub fn seek(&self, index: IndexId, key: &Key) -> Option<EntryId> {
        let from = (Bound::Included(key), Bound::Unbounded);
        let added = self
            .trees
            .get(index)
            .and_then(|tree| tree.range::<Key, _>(from).next());
        let shared = self
            .shared
            .trees
            .get(index)
            .and_then(|tree| tree.range::<Key, _>(from).next());
        let shared = match shared {
            Some((key, id)) if self[*id].versions.is_empty() => {
                let (_, after) = self
                    .vanished
                    .range(..=(index, key.clone()))
                    .next_back()
                    .expect("it is in a run");
                let entry = &self.shared.entries[after.0 as usize];
                (!entry.is_end()).then_some((&entry.key, after))
            }
            other => other,
        };
        shared
            .into_iter()
            .chain(added)
            .min_by_key(|(key, _)| *key)
            .map(|(_, id)| *id)
    }

    /// Finds a slot for a new entry, which the caller fills.
    pub fn add(&mut self, index: IndexId, key: Key) -> EntryId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.own.push(Entry::end_marker(index));
            EntryId((self.shared_count + self.own.len() - 1) as u32)
        });
        if self.trees.len() <= index {
            self.trees.resize_with(index + 1, BTreeMap::new);
        }
        self.trees[index].insert(key, id);
        id
    }

    pub fn remove(&mut self, id: EntryId) {
        self[id].versions.clear();
        if let Some(at) = (id.0 as usize).checked_sub(self.shared_count) {
            self.trees[self.own[at].index].remove(&self.own[at].key);
            self.vacant.push(id);
            return;
        }
        let first = &self.shared.entries[id.0 as usize];
        let place = |entry: &Entry| (entry.index, entry.key.clone());
        let after = self
            .vanished
            .remove(&place(&self.shared.entries[first.next.0 as usize]))
            .unwrap_or(first.next);
        match self.vanished.range_mut(..place(first)).next_back() {
            Some((_, end)) if *end == id => *end = after,
            _ => drop(self.vanished.insert(place(first), after)),
        }
    }

    /// The shared entries that have been copied, each as it was and as it is, in an order that
    /// does not depend on the past.
    pub fn copies(&self) -> impl Iterator<Item = (&Entry, &Entry)> {
        self.copied
            .iter()
            .map(|id| (&self.shared.entries[id.0 as usize], &self[*id]))
    }

    /// The entries that were added, by index and key.
    pub fn added(&self) -> impl Iterator<Item = &Entry> {
        self.trees
            .iter()
            .flat_map(BTreeMap::values)
            .map(|id| &self[*id])
    }

    #[cold]
    fn copy(&mut self, id: EntryId) -> usize {
        let at = id.0 as usize;
        if self.copies.len() <= at {
            self.copies.resize(at + 1, 0);
        }
        self.own.push(self.shared.entries[at].clone());
        self.copies[at] = self.own.len() as u32;
        self.copied
            .insert(self.copied.partition_point(|other| other.0 < id.0), id);
        self.own.len() - 1
    }

    #[inline]
    fn own_place(&self, id: EntryId) -> Option<usize> {
        let at = id.0 as usize;
        at.checked_sub(self.shared_count)
            .or_else(|| (*self.copies.get(at)? as usize).checked_sub(1))
    }
}

impl Index<EntryId> for Store {
    type Output = Entry;

    #[inline]
    fn index(&self, id: EntryId) -> &Entry {
        match self.own_place(id) {
            Some(at) => &self.own[at],
            None => &self.shared.entries[id.0 as usize],
        }
    }
}

impl IndexMut<EntryId> for Store {
    #[inline]
    fn index_mut(&mut self, id: EntryId) -> &mut Entry {
        let at = self.own_place(id).unwrap_or_else(|| self.copy(id));
        &mut self.own[at]
    }
}
