//! Which statements commute, for exhaustive search.
//!
//! One that only prepares its session commutes with those of all others. A read that locks nothing
//! commutes with all but a commit. Every other statement conflicts with its like.

use locklab_sim::{ConnId, Parts};

use super::innodb::CommitNo;
use super::innodb::transaction::TrxId;
use super::session::Activity;
use super::{Mysql, Query};
use crate::sql::tree::{Command, Control, Isolation};

#[derive(Hash)]
pub(super) enum Part {
    Session(ConnId),
    /// All locks, and all rows with their open changes.
    Storage,
    /// What a new snapshot sees.
    Commits,
    /// Whether anything is left to purge. Any statement may then set that off.
    Garbage,
}

/// What tells afterwards whether a turn has changed more than it seemed about to.
#[derive(PartialEq)]
pub(super) struct Counters {
    commits: CommitNo,
    serial: i64,
}

/// Whether it opens a transaction or sets up the next, and leaves the storage alone.
pub(super) fn only_prepares(query: &Query) -> bool {
    !query.statement.probes_locks()
        && matches!(
            query.statement.command(),
            Command::Control(
                Control::Begin {
                    snapshot: false,
                    ..
                } | Control::SetTransaction { .. }
            )
        )
}

impl Mysql {
    fn counters(&self) -> Counters {
        Counters {
            commits: self.db.commits,
            serial: self.db.serial,
        }
    }

    fn reads_a_snapshot(&self, id: TrxId, query: &Query) -> bool {
        let level = self.session(id).settings.current.isolation;
        matches!(query.statement.command(), Command::Select(_))
            && matches!(level, Isolation::ReadCommitted | Isolation::RepeatableRead)
            && (query.statement.plan(self.db.schema))
                .is_ok_and(|plan| plan.uses.iter().all(|(_, locking)| locking.is_none()))
    }

    /// Call it before a session is given a statement, and [`Mysql::name_effects`] after.
    pub(super) fn name_parts(&self, id: TrxId, query: &Query, parts: Parts<'_>) -> Counters {
        let session = self.session(id);
        parts.are_all();
        parts.write(Part::Session(session.conn));
        parts.read(Part::Garbage);
        let has_garbage = self.db.has_garbage();
        let is_plain =
            matches!(session.activity, Activity::Idle) && self.replica.is_none() && !has_garbage;
        if is_plain && self.reads_a_snapshot(id, query) {
            parts.read(Part::Commits);
        } else if !(is_plain && only_prepares(query) && self.db[id].isolation.is_none()) {
            parts.write(Part::Storage);
            // It may make a snapshot too.
            parts.read(Part::Commits);
        }
        if has_garbage {
            parts.write(Part::Garbage);
        }
        self.counters()
    }

    pub(super) fn name_effects(&self, before: Counters, parts: Parts<'_>) {
        if self.counters() != before {
            parts.write(Part::Storage);
            parts.write(Part::Commits);
        }
        if self.db.has_garbage() {
            parts.write(Part::Garbage);
        }
    }
}
