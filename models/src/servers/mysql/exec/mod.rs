//! Runs statements. Each is a small state machine, so that it can wait for a lock and go on.

mod insert;
mod modify;
mod row;
mod scan;
mod select;
mod write;

use std::hash::{Hash, Hasher};

use locklab_sim::Call;

use self::insert::Inserting;
use self::modify::Modifying;
pub use self::row::check;
use self::select::Selecting;
pub use self::select::peek;
use super::innodb::transaction::{Mark, TrxId};
use super::innodb::{InnoDb, Stop};
use super::plan::Plan;
use super::plan::schema::{Schema, TableId};
use super::sql::eval::Scope;
use super::sql::tree::Expr;
use super::{DateTime, ErrorCode, Query, Reply};

/// A shortcut that follows from the state around it, and so is left out of the hash.
#[derive(Clone, Copy, Debug)]
struct Derived<T>(T);

impl<T> Hash for Derived<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// A statement under way.
#[derive(Clone, Hash)]
pub struct Run {
    pub call: Call,
    pub query: Query,
    /// Where the transaction was when the statement began.
    pub mark: Mark,
    /// NOW() is fixed when a statement begins.
    now: DateTime,
    state: State,
}

#[derive(Clone, Hash)]
enum State {
    Select(Selecting),
    Insert(Inserting),
    Modify(Modifying),
}

impl Run {
    /// `None` for a statement that concerns only the session.
    pub fn new(
        call: Call,
        query: Query,
        plan: &'static Plan,
        mark: Mark,
        now: DateTime,
        reads_lock: bool,
    ) -> Option<Run> {
        let state = match plan {
            Plan::Select(selects) => State::Select(Selecting::new(selects, reads_lock)),
            Plan::Insert(insert) => State::Insert(Inserting::new(insert)),
            Plan::Modify(modify) => State::Modify(Modifying::new(modify)),
            Plan::Session => return None,
        };
        Some(Run {
            call,
            query,
            mark,
            now,
            state,
        })
    }

    pub fn advance(&mut self, db: &mut InnoDb, trx: TrxId) -> Result<Reply, Stop> {
        let mut scope = Scope::new(&self.query.params, self.now);
        match &mut self.state {
            State::Select(select) => select.advance(db, trx, &scope),
            State::Insert(insert) => insert.advance(db, trx, &mut scope),
            State::Modify(modify) => modify.advance(db, trx, &mut scope),
        }
    }

    /// Whether the statement could lock or write in a table.
    pub fn may_lock(&self, schema: &Schema, table: TableId) -> bool {
        let has_foreign_keys = || {
            let indexes = &schema.indexes[schema.tables[table].indexes.clone()];
            (indexes.iter()).any(|index| !index.parents.is_empty() || !index.children.is_empty())
        };
        match &self.state {
            State::Select(select) => select.locked_searches().any(|search| search.table == table),
            State::Insert(insert) => insert.plan.0.table == table || has_foreign_keys(),
            State::Modify(modify) => modify.plan.0.search.table == table || has_foreign_keys(),
        }
    }

    /// Whether the lock that it waited for was the last one that it needs.
    pub fn needs_no_more_locks(&self, db: &InnoDb) -> bool {
        match &self.state {
            State::Select(select) => select.needs_no_more_locks(db),
            State::Modify(modify) => modify.needs_no_more_locks(db),
            State::Insert(_) => false,
        }
    }
}

/// The value of a LIMIT or an OFFSET.
fn count(expr: Option<&Expr>, scope: &Scope<'_>) -> Result<Option<usize>, ErrorCode> {
    let count = |expr| {
        (scope.value(expr)?.as_int())
            .and_then(|count| usize::try_from(count).ok())
            .ok_or(ErrorCode::WRONG_ARGUMENTS)
    };
    expr.map(count).transpose()
}
