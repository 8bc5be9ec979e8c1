//! What clients send, what they get back, and what checkers are told.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use locklab_sim::{CallResult, CallSummary, DynHash, Keys, Message, Note, RequestId, Span};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{ErrorCode, Row, Rows, Statement, Value};
use crate::sql::tree::{Command, Control};

/// The values of a statement's [`Statement::parameters`], in that order.
pub type Params = SmallVec<[Value; 4]>;

/// A statement with its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// The parsed text.
    pub statement: Statement,
    /// A value for each parameter, in order.
    pub params: Params,
    /// Marks the write that does a request's work, for [`Committed::works`].
    pub work: bool,
}

impl Query {
    /// The statement with these values bound.
    pub fn new(statement: Statement, params: impl IntoIterator<Item = Value>) -> Query {
        Query {
            statement,
            params: params.into_iter().collect(),
            work: false,
        }
    }

    pub(crate) fn service_time(&self) -> Span {
        match self.statement.command() {
            Command::Control(Control::Commit) => Span::millis(1, 2),
            _ => Span::ZERO,
        }
    }
}

/// A number meets its text.
fn key(table: &str, value: &Value) -> (String, Option<SmolStr>) {
    (table.to_lowercase(), value.to_text())
}

impl Message for Query {
    fn shape(&self) -> u32 {
        self.statement.shape()
    }

    fn only_reads(&self) -> bool {
        self.statement.verb() == super::Verb::Select && !self.statement.calls_the_session()
    }

    fn is_preliminary(&self) -> bool {
        super::parts::only_prepares(self)
            || self.only_reads() && self.statement.unguarded() == self.statement
    }

    fn keys(&self, keys: &mut Keys) {
        let table = self.statement.tables().first();
        for (nth, value) in self.params.iter().enumerate() {
            keys.add(
                (self.shape(), nth),
                key(table.map_or("", |name| name.as_str()), value),
            );
        }
    }

    fn summary(&self) -> CallSummary {
        super::role::summary(self)
    }

    fn result(&self, reply: &dyn Message) -> CallResult {
        super::role::result(self, reply)
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.statement.write_with(&self.params, f)
    }
}

/// The server's answer to a [`Query`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    /// `changed` is what the `mysql` client prints. `matched` is what JDBC returns: it also counts
    /// rows that were set to the values they had.
    Done {
        /// Rows that now differ.
        changed: u64,
        /// Rows that the statement found, which is what JDBC reports.
        matched: u64,
        /// What JDBC's `getGeneratedKeys` begins with: the first id that AUTO_INCREMENT gave to a
        /// stored row, or else the argument of `LAST_INSERT_ID`, or else the id of the last row
        /// that an INSERT wrote.
        generated_key: Option<i64>,
    },
    /// The result of a query.
    Rows(Rows),
    /// The statement failed.
    Error(ErrorCode),
}

impl Reply {
    /// The answer to a statement that touches no row.
    pub const OK: Reply = Reply::Done {
        changed: 0,
        matched: 0,
        generated_key: None,
    };

    /// A result of one row and one column.
    pub fn of(value: Value) -> Reply {
        Reply::Rows(Rows::from_iter([Row::from_iter([value])]))
    }

    /// The rows that a write has found, as JDBC counts them, or that it gives back.
    pub fn count(&self) -> u64 {
        match self {
            Reply::Done { matched, .. } => *matched,
            Reply::Rows(rows) => rows.len() as u64,
            Reply::Error(_) => 0,
        }
    }

    /// The first column of the first row.
    pub fn scalar(&self) -> Option<&Value> {
        match self {
            Reply::Rows(rows) => rows.first()?.first(),
            _ => None,
        }
    }
}

impl Message for Reply {
    fn shape(&self) -> u32 {
        match self {
            Reply::Done { matched, .. } => u32::from(*matched > 0),
            Reply::Rows(rows) => 2 + u32::from(!rows.is_empty()),
            Reply::Error(code) => code.0,
        }
    }

    /// A new id tells nothing of what was there.
    fn findings(&self) -> u64 {
        match self {
            Reply::Done {
                changed, matched, ..
            } => (changed, matched).hash_whole() as u64,
            _ => self.hash_whole() as u64,
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reply::Done {
                changed, matched, ..
            } => match (changed, matched) {
                (0, 1..) => write!(f, "{}, unchanged", RowCount(*matched)),
                _ => RowCount(*matched).fmt(f),
            },
            Reply::Rows(rows) if (1..=4).contains(&rows.len()) => {
                let rows: Vec<_> = rows.iter().map(Row::to_string).collect();
                f.write_str(&rows.join(", "))
            }
            Reply::Rows(rows) => RowCount(rows.len() as u64).fmt(f),
            Reply::Error(code) => code.fmt(f),
        }
    }
}

struct RowCount(u64);

impl fmt::Display for RowCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => f.write_str("no rows"),
            1 => f.write_str("1 row"),
            count => write!(f, "{count} rows"),
        }
    }
}

/// A transaction's net effect on one row. A changed primary key is a delete and an insert.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowChange {
    /// The table's name.
    pub table: SmolStr,
    /// The old row; none for an insert.
    pub before: Option<Row>,
    /// The new row; none for a delete.
    pub after: Option<Row>,
}

/// A list of changes that is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RowChanges(Arc<[RowChange]>);

impl Deref for RowChanges {
    type Target = [RowChange];

    fn deref(&self) -> &[RowChange] {
        &self.0
    }
}

impl From<Vec<RowChange>> for RowChanges {
    fn from(changes: Vec<RowChange>) -> RowChanges {
        RowChanges(changes.into())
    }
}

impl<'a> IntoIterator for &'a RowChanges {
    type Item = &'a RowChange;
    type IntoIter = std::slice::Iter<'a, RowChange>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// A transaction that changed rows, or did a request's work, has committed. Or a failover has lost some
/// commits, and these changes take them back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Committed {
    /// When a run begins, these are all the rows of the set-up.
    pub rows: RowChanges,
    /// For those, the number of the set-up among those of its design, from 1. Otherwise 0.
    pub origin: u64,
    /// Who sent each write marked [`Query::work`] that matched a row and was not undone. One that
    /// stored the value already there counts, since that is what a lost update looks like.
    pub works: SmallVec<[RequestId; 2]>,
    /// The `works` of the commits that were lost.
    pub lost_works: Vec<RequestId>,
}

impl Note for Committed {
    fn keys(&self, keys: &mut Keys) {
        for change in self.rows.iter().filter(|_| self.origin == 0) {
            let row = change.after.iter().chain(&change.before).take(1);
            for (column, value) in row.flat_map(|row| row.iter().enumerate()) {
                keys.add((&change.table, column), key(&change.table, value));
            }
        }
    }
}

impl fmt::Display for Committed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "commits {}", RowCount(self.rows.len() as u64))
    }
}
