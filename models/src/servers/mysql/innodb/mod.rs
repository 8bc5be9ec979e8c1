//! The storage engine: index entries with versions, transactions, and the lock table.

mod deadlock;
pub mod entry;
pub mod lock;
mod purge;
mod queue;
pub mod transaction;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use self::entry::{Entry, EntryId};
use self::transaction::{Transaction, TrxId};
use super::plan::schema::{IndexId, Schema};
use super::sql::collation::Key;
use super::{ErrorCode, Value};

/// Commits are numbered from 1. A read view is the number of the last one that it sees.
pub type CommitNo = u64;

/// Why a statement cannot go on just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Wait,
    /// Another statement could run at this point, and the order may matter.
    Yield,
    Fail(ErrorCode),
}

impl From<ErrorCode> for Stop {
    fn from(code: ErrorCode) -> Stop {
        Stop::Fail(code)
    }
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Counters {
    pub auto_increment: i64,
    pub row_id: i64,
}

#[derive(Clone)]
pub struct InnoDb {
    pub schema: &'static Schema,
    /// The first ones are the indexes' end markers.
    entries: Vec<Entry>,
    vacant: Vec<EntryId>,
    trees: Vec<BTreeMap<Key, EntryId>>,
    /// The next values to give out, by table.
    pub counters: Vec<Counters>,
    /// One for each session, reused by its transactions.
    transactions: Vec<Transaction>,
    commits: CommitNo,
    /// Orders lock grants and waits.
    ticks: u64,
    /// The open read views, oldest first, and how many transactions share each.
    views: VecDeque<(CommitNo, u32)>,
    /// Entries that keep versions from before a commit, for the sake of a view.
    history: VecDeque<(CommitNo, EntryId)>,
    /// Entries that a commit left delete-marked.
    garbage: VecDeque<(CommitNo, EntryId)>,
    /// Waiters that may have closed a cycle.
    suspects: VecDeque<TrxId>,
    /// Sessions that can go on.
    pub runnable: VecDeque<TrxId>,
}

impl InnoDb {
    pub fn new(schema: &'static Schema) -> InnoDb {
        let counters = Counters {
            auto_increment: 1,
            row_id: 1,
        };
        InnoDb {
            schema,
            entries: (0..schema.indexes.len()).map(Entry::end_marker).collect(),
            vacant: Vec::new(),
            trees: vec![BTreeMap::new(); schema.indexes.len()],
            counters: vec![counters; schema.tables.len()],
            transactions: Vec::new(),
            commits: 0,
            ticks: 0,
            views: VecDeque::new(),
            history: VecDeque::new(),
            garbage: VecDeque::new(),
            suspects: VecDeque::new(),
            runnable: VecDeque::new(),
        }
    }

    pub fn add_transaction(&mut self) -> TrxId {
        self.transactions.push(Transaction::default());
        TrxId(self.transactions.len() as u32 - 1)
    }

    /// Frees all slots, none of which may be in use.
    pub fn forget_transactions(&mut self) {
        self.transactions.clear();
    }

    /// An index's entries in order, and last its end marker.
    pub fn walk(&self, index: IndexId) -> impl Iterator<Item = (EntryId, &Entry)> {
        let end = EntryId::end_of(index);
        std::iter::successors(Some(self[end].next), move |at| {
            (*at != end).then(|| self[*at].next)
        })
        .map(|at| (at, &self[at]))
    }

    /// Marks a point at which another woken statement could overtake this one.
    pub fn give_way(&self) -> Result<(), Stop> {
        if self.runnable.is_empty() {
            Ok(())
        } else {
            Err(Stop::Yield)
        }
    }

    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }
}

macro_rules! indexed_by {
    ($id:ty, $field:ident, $item:ty) => {
        impl Index<$id> for InnoDb {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.0 as usize]
            }
        }

        impl IndexMut<$id> for InnoDb {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$field[id.0 as usize]
            }
        }
    };
}

indexed_by!(EntryId, entries, Entry);
indexed_by!(TrxId, transactions, Transaction);

impl Counters {
    /// Moves AUTO_INCREMENT past a value that was given explicitly.
    pub fn pass(&mut self, value: &Value) {
        if let Value::Int(id) = value {
            self.auto_increment = self.auto_increment.max(id.saturating_add(1));
        }
    }
}
