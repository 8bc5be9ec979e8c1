//! What a workload says must stay true of its data. Checkers judge it.

use std::ops::Range;

use crate::servers::mysql::{Statement, Value};
use crate::servers::redis::Command;

/// A rule about committed data, or about who is served.
#[derive(Clone, Debug)]
pub enum Promise {
    /// No place has more live rows than `seats`.
    Capacity {
        /// The rows, by place.
        rows: LiveRows,
        /// The seats of each place.
        seats: u32,
    },
    /// No user has two live rows. `repeats` says that users send more than one request; if not,
    /// only the system can repeat one.
    Uniqueness {
        /// The rows, by user.
        rows: LiveRows,
        /// Whether a user sends several requests.
        repeats: bool,
    },
    /// At the end the stored count equals the result of `rows`.
    NoLostUpdate {
        /// Where the count is kept.
        stored: Counter,
        /// A query for the true count.
        rows: Statement,
    },
    /// A user whose rows are all dead is not refused.
    Rejoin {
        /// The rows, by user.
        rows: LiveRows,
    },
    /// No request fails while seats stay free.
    NoEmptySeat {
        /// The rows, by place.
        rows: LiveRows,
        /// The seats of each place.
        seats: u32,
    },
    /// Nobody is refused as too late while a clearly later request gets in.
    FirstComeOrder,
    /// An SQL expression over committed data is true.
    Invariant(Invariant),
}

/// The rows of a table, counted by one column.
#[derive(Clone, Debug)]
pub struct LiveRows {
    /// The table's name.
    pub table: &'static str,
    /// An integer column: the place, or the user.
    pub by: &'static str,
    /// A row is live while this column is NULL. Without one, all rows are.
    pub deleted: Option<&'static str>,
}

/// Where a count is stored.
#[derive(Clone, Debug)]
pub enum Counter {
    /// A query that gives it.
    Sql(Statement),
    /// A key that holds it.
    RedisKey(&'static str),
}

/// A named SQL expression over committed data.
#[derive(Clone, Debug)]
pub struct Invariant {
    /// As `--property` takes it.
    pub name: String,
    /// What must be true.
    pub expression: Statement,
    /// What each of its parameters stands for.
    pub inputs: Vec<Input>,
    /// When it is judged.
    pub when: When,
    /// Whether it is judged only as long as no fault has struck.
    pub is_without_faults: bool,
    /// What it means when the expression is false, if that is not plain from its text.
    pub meaning: Option<&'static str>,
    /// How its file has it, and where.
    pub written: Option<(String, Range<usize>)>,
}

/// A value in an [`Invariant`] that is not in the database.
#[derive(Clone, Debug)]
pub enum Input {
    /// One of the design's parameters.
    Constant(Value),
    /// The reply to a command that only reads.
    Redis(Command),
    /// How many requests have ended in this way: of one kind, or else of all that come from outside.
    Count(Option<u16>, OutcomeKind),
}

/// How a request has ended, for counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OutcomeKind {
    /// It ran to its last step, or returned.
    Succeeded,
    /// The application turned it away.
    Refused,
    /// An error ended it.
    Failed,
    /// It died in a crash, or a fault ended it after something that it did may have taken effect.
    Unknown,
}

impl OutcomeKind {
    /// Each, with its name.
    pub const ALL: [(&str, OutcomeKind); 4] = [
        ("succeeded", OutcomeKind::Succeeded),
        ("refused", OutcomeKind::Refused),
        ("failed", OutcomeKind::Failed),
        ("unknown", OutcomeKind::Unknown),
    ];
}

/// When an [`Invariant`] is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum When {
    /// After every change to what it reads.
    AfterEveryCommit,
    /// Whenever no request or other work is under way.
    AtRest,
    /// Once all faults have healed and all work has come to rest.
    AtTheEnd,
    /// At the end, but only if no fault ended a request.
    AtAnUnharmedEnd,
    /// It is never broken, but says nothing until it has been true at some moment of some run.
    Sometimes,
}

impl Invariant {
    /// One whose expression has no parameters.
    pub fn new(name: &str, expression: Statement, when: When) -> Invariant {
        let (name, inputs) = (name.to_owned(), Vec::new());
        Invariant {
            name,
            expression,
            inputs,
            when,
            is_without_faults: false,
            meaning: None,
            written: None,
        }
    }
}

impl LiveRows {
    /// All rows of `table`, counted by the column `by`.
    pub const fn new(table: &'static str, by: &'static str) -> LiveRows {
        let deleted = None;
        LiveRows { table, by, deleted }
    }
}
