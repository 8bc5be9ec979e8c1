//! The storage engine: index entries with versions, transactions, and the lock table.

mod deadlock;
pub mod entry;
pub mod lock;
mod purge;
mod queue;
mod store;
pub mod transaction;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use self::entry::{Entry, EntryId};
use self::store::Store;
use self::transaction::{Transaction, TrxId};
use super::exec::{RacePoint, Races};
use super::plan::schema::{IndexId, Schema, TableId};
use super::{ErrorCode, Value};
use crate::sql::limits;
use crate::sql::tree::Column;
use crate::sql::types::Type;
use crate::{Approximation, Approximations};

/// What a page holds, once it has been filled in order.
const PAGE_BYTES: f64 = 15_000.0;
const ROW_HEADER_BYTES: f64 = 18.0;

/// Commits are numbered from 1. A read view is the number of the last one that it sees.
pub type CommitNo = u64;

/// Why a statement cannot go on just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Wait,
    /// Another statement could run at this point, and the order may matter.
    Yield,
    /// Its thread is held up for this long, and statements that arrive meanwhile overtake it.
    Stall(Duration),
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
    /// How many rows the table has, committed or not, as the optimizer is told.
    pub rows: i64,
}

#[derive(Clone)]
pub struct InnoDb {
    pub schema: &'static Schema,
    pub entries: Store,
    /// The last `Op::Serial`.
    pub serial: i64,
    /// See `Mysql::take_any_plan`.
    pub takes_any_plan: bool,
    /// Those that the server has yet to note. Only a report depends on them, so no hash has them.
    pub approximations: Approximations,
    pub is_set_up: bool,
    /// Whether a statement may see a lock or an open change without waiting for it.
    pub is_probed: bool,
    /// How many more bytes may be written. Only a refusal depends on it, so no hash has it.
    pub room: usize,
    /// The next values to give out, by table.
    pub counters: Vec<Counters>,
    /// One for each session, reused by its transactions.
    transactions: Vec<Transaction>,
    pub commits: CommitNo,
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
            rows: 0,
        };
        InnoDb {
            schema,
            entries: Store::new(schema.indexes.len()),
            serial: 0,
            takes_any_plan: false,
            approximations: Approximations::default(),
            is_set_up: false,
            is_probed: true,
            room: limits::SETUP_BYTES,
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

    /// A copy with all open transactions rolled back.
    pub fn without_transactions(&self) -> InnoDb {
        let mut copy = self.clone();
        let all = (0..self.transactions.len() as u32).map(TrxId);
        all.clone().for_each(|trx| copy.cancel_wait(trx));
        all.for_each(|trx| copy.roll_back(trx));
        copy.forget_transactions();
        copy.runnable.clear();
        copy.suspects.clear();
        copy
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

    /// Marks a point before a lock at which a statement's thread can be held up. There is none
    /// unless it has locked, written or looked at something since the last.
    pub fn race_point(&mut self, trx: TrxId, races: &mut dyn Races) -> Result<(), Stop> {
        match (self[trx].exposed, self[trx].has_looked) {
            (true, _) => self.hold_up(trx, RacePoint::BetweenLocks, races),
            (false, true) => self.hold_up(trx, RacePoint::AfterLooking, races),
            (false, false) => Ok(()),
        }
    }

    /// The same, at the end of a statement that commits itself. Others can tell only if they do not
    /// wait for its locks, or if it has not kept locks on all that it read.
    pub fn race_before_commit(&mut self, trx: TrxId, races: &mut dyn Races) -> Result<(), Stop> {
        let holds_locks = !self[trx].undo.is_empty() || !self[trx].locked.is_empty();
        if holds_locks && (self.is_probed || !self[trx].locks_gaps()) {
            return self.hold_up(trx, RacePoint::BeforeCommit, races);
        }
        Ok(())
    }

    /// The same, when a statement goes on after a wait.
    pub fn race_after_waking(&mut self, trx: TrxId, races: &mut dyn Races) -> Result<(), Stop> {
        if !std::mem::take(&mut self[trx].woke_empty_handed) {
            return Ok(());
        }
        races
            .stall(RacePoint::AfterWaking, self[trx].race_points + 1)
            .map_or(Ok(()), |length| Err(Stop::Stall(length)))
    }

    fn hold_up(&mut self, trx: TrxId, point: RacePoint, races: &mut dyn Races) -> Result<(), Stop> {
        let trx = &mut self[trx];
        (trx.exposed, trx.has_looked) = (false, false);
        trx.race_points += 1;
        races
            .stall(point, trx.race_points)
            .map_or(Ok(()), |length| Err(Stop::Stall(length)))
    }

    pub fn approximate(&mut self, how: Approximation) {
        self.approximations = self.approximations.with(how);
    }

    /// Notes it if a row's place in an index is only estimated.
    pub fn heed_letters(&mut self, index: IndexId, row: &[Value]) {
        let mut parts = self.schema.indexes[index].parts.iter();
        if !parts.all(|part| part.kind.collation().surely_places(&row[part.column])) {
            self.approximate(Approximation::LetterOrder);
        }
    }

    /// How many pages a table's rows would fill.
    pub fn pages(&self, table: TableId) -> f64 {
        let width = |column: &Column| match column.kind {
            Type::Int { max, .. } if max <= i128::from(u32::MAX) => 4.0,
            Type::Text { .. } => 16.0,
            _ => 8.0,
        };
        let columns = &self.schema.tables[table].columns;
        let row_bytes = ROW_HEADER_BYTES + columns.iter().map(width).sum::<f64>();
        (self.counters[table].rows.max(1) as f64 * row_bytes / PAGE_BYTES).ceil()
    }

    /// Moves a table's AUTO_INCREMENT past a row's id.
    pub fn pass_id(&mut self, table: TableId, row: &[Value]) {
        if let Some(Value::Int(id)) = self.schema.tables[table].auto_increment.map(|at| &row[at]) {
            let next = &mut self.counters[table].auto_increment;
            *next = id.saturating_add(1).max(*next);
        }
    }

    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }
}

impl Index<EntryId> for InnoDb {
    type Output = Entry;

    #[inline]
    fn index(&self, id: EntryId) -> &Entry {
        &self.entries[id]
    }
}

impl IndexMut<EntryId> for InnoDb {
    #[inline]
    fn index_mut(&mut self, id: EntryId) -> &mut Entry {
        &mut self.entries[id]
    }
}

impl Index<TrxId> for InnoDb {
    type Output = Transaction;

    fn index(&self, id: TrxId) -> &Transaction {
        &self.transactions[id.slot()]
    }
}

impl IndexMut<TrxId> for InnoDb {
    fn index_mut(&mut self, id: TrxId) -> &mut Transaction {
        &mut self.transactions[id.slot()]
    }
}
