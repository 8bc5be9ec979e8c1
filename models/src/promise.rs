//! What a workload says must stay true of its data. Checkers judge it.

use crate::servers::mysql::Statement;

/// A rule about committed data, or about who is served.
#[derive(Clone, Debug)]
pub enum Promise {
    /// No place has more live rows than `seats`.
    Capacity { rows: LiveRows, seats: u32 },
    /// No user has two live rows. `repeats` says that users send more than one request; if not,
    /// only the system can repeat one.
    Uniqueness { rows: LiveRows, repeats: bool },
    /// At the end the stored count equals the result of `rows`.
    NoLostUpdate { stored: Counter, rows: Statement },
    /// A user whose rows are all dead is not refused.
    Rejoin { rows: LiveRows },
    /// No request fails while seats stay free.
    NoEmptySeat { rows: LiveRows, seats: u32 },
    /// Nobody is refused as too late while a clearly later request gets in.
    FirstComeOrder,
    /// An SQL expression over committed data is true.
    Invariant(Invariant),
}

/// The rows of a table, counted by one column.
#[derive(Clone, Debug)]
pub struct LiveRows {
    pub table: &'static str,
    /// An integer column: the place, or the user.
    pub by: &'static str,
    /// A row is live while this column is NULL. Without one, all rows are.
    pub deleted: Option<&'static str>,
}

/// Where a count is stored.
#[derive(Clone, Debug)]
pub enum Counter {
    Sql(Statement),
    RedisKey(&'static str),
}

/// A named SQL expression. At the end it may use `:succeeded` and `:unknown`.
#[derive(Clone, Debug)]
pub struct Invariant {
    pub name: String,
    pub expression: Statement,
    pub when: When,
    /// What it means when the expression is false, if that is not plain from its text.
    pub meaning: Option<&'static str>,
}

/// When an [`Invariant`] is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum When {
    AfterEveryCommit,
    AtTheEnd,
    /// At the end, but only if no fault ended a request.
    AtAnUnharmedEnd,
}

impl LiveRows {
    pub const fn new(table: &'static str, by: &'static str) -> LiveRows {
        let deleted = None;
        LiveRows { table, by, deleted }
    }
}
