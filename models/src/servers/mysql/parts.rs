//! Which [`Part`]s of the server a statement touches.

use locklab_sim::Parts;

use super::innodb::CommitNo;
use super::innodb::transaction::TrxId;
use super::session::Activity;
use super::{Mysql, Query};
use crate::servers::database::parts::{Part, only_prepares};
use crate::sql::tree::{Command, Isolation};

/// What tells afterwards whether a turn has changed more than it seemed about to.
#[derive(PartialEq)]
pub(super) struct Counters {
    commits: CommitNo,
    serial: i64,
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
