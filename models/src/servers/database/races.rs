//! Turns the races inside a statement into the choices of a run.

use std::fmt;
use std::time::Duration;

use locklab_sim::{Context, Note, RequestId, Server, Wall};
use smol_str::SmolStr;

/// Settles what SQL alone does not.
pub trait Races {
    /// One of `count` plans, where 0 is the plain one. `describe` says what another one does.
    fn plan(&mut self, count: usize, describe: &dyn Fn(usize) -> PlanTaken) -> usize;
    /// How long the statement's thread is held up at its `nth` race point, if it is.
    fn stall(&mut self, point: RacePoint, nth: u32) -> Option<Duration>;
    /// The value that a request gets from a counter whose next is `next`.
    fn give(&mut self, _to: Option<RequestId>, _counter: Counter, next: i64) -> i64 {
        next
    }
    /// For which of several holders of a row a statement waits first. It is the one that began to write first.
    fn first_holder(&mut self, _count: usize) -> usize {
        0
    }
    /// Whether new row versions take the space of dead ones. `known` is the run's answer so far.
    fn reuses_space(&mut self, _by: Option<RequestId>, _known: Option<bool>) -> bool {
        false
    }
    /// The time now.
    fn clock(&self) -> Wall {
        Wall::START
    }
}

/// The counter under which [`Races::reuses_space`] is given.
const PLACEMENT: u32 = locklab_sim::shape_of("space reused");

/// What ids are taken from.
#[derive(Clone, Copy)]
pub enum Counter {
    /// See [`Op::Serial`](crate::sql::tree::Op::Serial).
    Serial,
    /// The AUTO_INCREMENT of this table, or this sequence.
    Key(usize),
}

/// Where a statement's thread can be held up.
#[derive(Clone, Copy)]
pub enum RacePoint {
    /// It has locked or written something, and is about to again.
    BetweenLocks,
    /// It has drawn an id, read the clock or seen a row that it did not lock, and has yet to act on that.
    AfterLooking,
    /// Its wait has ended with no lock that keeps others out, and it has yet to try again.
    AfterWaking,
    /// It commits itself, and has yet to.
    BeforeCommit,
}

/// The optimizer has taken another plan than the plain one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlanTaken {
    /// It reads the whole table.
    Scan(SmolStr),
    /// It searches a table by these indexes, and merges them if there are several.
    Indexes(SmolStr, Vec<SmolStr>),
    /// It joins the tables in this order.
    JoinOrder(Vec<SmolStr>),
    /// It runs a subquery again for each row of the outer table.
    Rescan,
    /// It reads an index from its end, for a descending order.
    Backwards,
    /// The table is so large that rows with different keys are on different pages.
    Large(SmolStr),
    /// New row versions lie in the space of dead ones, before the others.
    ReusedSpace,
}

impl Note for PlanTaken {}

impl fmt::Display for PlanTaken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PlanTaken::Scan(table) => write!(
                f,
                "plans to scan all of {table}, which for these rows costs less than an index"
            ),
            PlanTaken::Indexes(table, indexes) => match &indexes[..] {
                [index] => write!(f, "plans to search {table} by the index {index}"),
                _ => write!(
                    f,
                    "plans to search {table} by merging the indexes {}",
                    indexes.join(" and ")
                ),
            },
            PlanTaken::Backwards => f.write_str("plans to read an index backwards, which gives rows that tie in reverse"),
            PlanTaken::Rescan => f.write_str("plans to run the subquery again for each row, as it may for a table that it takes to be tiny"),
            PlanTaken::Large(table) => write!(f, "finds the rows of {table} on different pages, as in a large table"),
            PlanTaken::ReusedSpace => f.write_str("finds the newest rows first, as it can once they take the space of dead rows"),
            PlanTaken::JoinOrder(tables) => {
                write!(f, "plans to join in the order {}", tables.join(", "))
            }
        }
    }
}

/// Nothing else runs during a set-up.
pub struct Alone;

impl Races for Alone {
    fn plan(&mut self, _: usize, _: &dyn Fn(usize) -> PlanTaken) -> usize {
        0
    }

    fn stall(&mut self, _: RacePoint, _: u32) -> Option<Duration> {
        None
    }
}

/// A statement's thread is held up midway, so that others can run there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stalled {
    /// Whose statement it is.
    pub by: Option<RequestId>,
    /// The connection of the statement.
    pub conn: locklab_sim::ConnId,
    /// For how long.
    pub length: std::time::Duration,
}

impl Note for Stalled {}

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.by {
            Some(request) => write!(f, "is midway through {request}'s statement"),
            None => f.write_str("is midway through a statement"),
        }
    }
}

impl<S: Server> Races for Context<'_, S> {
    fn clock(&self) -> Wall {
        self.now().wall
    }

    fn plan(&mut self, count: usize, describe: &dyn Fn(usize) -> PlanTaken) -> usize {
        let nth = self.pick("plan", count);
        if nth > 0 {
            self.note(describe(nth));
        }
        nth
    }

    fn first_holder(&mut self, count: usize) -> usize {
        if count > 1 {
            self.pick("holder awaited first", count)
        } else {
            0
        }
    }

    fn reuses_space(&mut self, by: Option<RequestId>, known: Option<bool>) -> bool {
        let is_reused = known.unwrap_or_else(|| self.pick("space reused", 2) == 1);
        if is_reused && known.is_none() {
            self.note(PlanTaken::ReusedSpace);
        }
        // A request that is run again by itself must find its rows as it did.
        Context::give(self, by, PLACEMENT, is_reused.into()) == 1
    }

    fn stall(&mut self, point: RacePoint, nth: u32) -> Option<Duration> {
        let label = match point {
            RacePoint::BetweenLocks => "statement held up",
            RacePoint::AfterLooking => "statement held up after looking",
            RacePoint::AfterWaking => "statement held up after waking",
            RacePoint::BeforeCommit => "statement held up before its commit",
        };
        // The odds fall, so that a long statement is held up only a few times, but anywhere.
        self.hold_up(label, 8 + u64::from(nth))
    }

    fn give(&mut self, to: Option<RequestId>, counter: Counter, next: i64) -> i64 {
        let counter = match counter {
            Counter::Serial => 0,
            Counter::Key(nth) => 1 + nth as u32,
        };
        Context::give(self, to, counter, next as u64) as i64
    }
}
