//! Turns the races inside a statement into the choices of a run.

use std::fmt;
use std::time::Duration;

use locklab_sim::{Context, Note, RequestId};

use super::exec::{Counter, PlanTaken, RacePoint, Races};
use super::server::Cx;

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

impl Races for Cx<'_> {
    fn plan(&mut self, count: usize, describe: &dyn Fn(usize) -> PlanTaken) -> usize {
        let nth = self.pick("plan", count);
        if nth > 0 {
            self.note(describe(nth));
        }
        nth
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
            Counter::AutoIncrement(table) => 1 + table as u32,
        };
        Context::give(self, to, counter, next as u64) as i64
    }
}
