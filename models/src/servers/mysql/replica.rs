//! An asynchronous replica. It answers read-only transactions from data that may be some commits old,
//! and when it is promoted the commits that it lacks are lost.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use locklab_sim::{FaultEffect, Mono, Note};

use super::innodb::InnoDb;
use super::innodb::transaction::TrxId;
use super::plan::Plan;
use super::server::Cx;
use super::{Committed, Mysql, Query, Reply, RowChange, exec};
use crate::custody::{Change, Custody};
use crate::servers::lag::pick_missed;
use crate::sql::tree::Isolation;

/// The committed data at one moment.
pub(super) struct Snapshot {
    db: InnoDb,
    /// Of the commits that led to it.
    digest: u64,
}

impl Hash for Snapshot {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.digest.hash(hasher);
    }
}

/// A commit that the replica may not have yet.
#[derive(Clone, Hash)]
struct InDoubt {
    /// By then it has.
    until: Mono,
    commit: Committed,
    after: Arc<Snapshot>,
}

#[derive(Clone, Hash)]
pub(super) struct Replica {
    longest_lag: Duration,
    /// The newest data that it is known to have.
    applied: Arc<Snapshot>,
    /// Oldest first.
    in_doubt: VecDeque<InDoubt>,
}

impl Replica {
    /// Settles how far it has come, and returns how many commits it lacks.
    fn catch_up(&mut self, cx: &mut Cx<'_>) -> usize {
        let now = cx.now().mono;
        let recent = self.in_doubt.iter().filter(|commit| commit.until > now);
        let missed = pick_missed(recent.count(), cx);
        if let Some(last) = self
            .in_doubt
            .drain(..self.in_doubt.len() - missed)
            .next_back()
        {
            self.applied = last.after;
        }
        missed
    }
}

enum Incident {
    Lags { missed: usize },
    Promoted { missed: usize },
}

impl Note for Incident {}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, missed) = match *self {
            Incident::Lags { missed } => ("reads from", missed),
            Incident::Promoted { missed } => ("promotes", missed),
        };
        match missed {
            0 => write!(f, "{verb} its replica, which has every commit"),
            1 => write!(f, "{verb} its replica, which lacks the last commit"),
            _ => write!(
                f,
                "{verb} its replica, which lacks the last {missed} commits"
            ),
        }
    }
}

impl Mysql {
    /// Gives the server a replica that is at most so far behind. Call it after the set-up.
    pub fn add_replica(&mut self, longest_lag: Duration) {
        let (db, digest) = (self.db.without_transactions(), self.origin.digest);
        self.replica = Some(Box::new(Replica {
            longest_lag,
            applied: Arc::new(Snapshot { db, digest }),
            in_doubt: VecDeque::new(),
        }));
    }

    pub(super) fn replicate(&mut self, commit: &Committed, cx: &Cx<'_>) {
        let Some(replica) = &mut self.replica else {
            return;
        };
        let before = replica
            .in_doubt
            .back()
            .map_or(&replica.applied, |last| &last.after);
        let history = (
            before.digest,
            &commit.rows,
            &self.db.counters,
            self.db.serial,
        );
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(history);
        let db = self.db.without_transactions();
        replica.in_doubt.push_back(InDoubt {
            until: cx.now().mono + replica.longest_lag,
            commit: commit.clone(),
            after: Arc::new(Snapshot { db, digest }),
        });
    }

    /// Answers a query of a read-only transaction, if there is a replica for it to go to.
    pub(super) fn read_replica(
        &mut self,
        id: TrxId,
        (query, plan): (&Query, &'static Plan),
        cx: &mut Cx<'_>,
    ) -> Option<Reply> {
        let (session, replica) = (&mut self.sessions[id.slot()], self.replica.as_mut()?);
        let current = session.settings.current;
        if !current.read_only || !query.statement.uses_tables() {
            return None;
        }
        let snapshot = session.replica_view.take().unwrap_or_else(|| {
            if let missed @ 1.. = replica.catch_up(cx) {
                cx.note(Incident::Lags { missed });
            }
            replica.applied.clone()
        });
        let reply = exec::peek(&snapshot.db, plan, &query.params, cx.now().wall.into());
        if session.settings.spans_statements() && current.isolation >= Isolation::RepeatableRead {
            session.replica_view = Some(snapshot);
        }
        reply
    }

    /// The replica takes the server's place, and gets a replica of its own.
    pub(super) fn fail_over(&mut self, cx: &mut Cx<'_>) -> FaultEffect {
        let Some(mut replica) = self.replica.take() else {
            return FaultEffect::Missed;
        };
        let missed = replica.catch_up(cx);
        cx.note(Incident::Promoted { missed });
        for lock in std::mem::take(&mut self.named).into_values() {
            cx.note(Custody {
                name: lock.name,
                change: Change::Lost,
            });
        }
        self.forget_sessions();
        self.db = replica.applied.db.clone();
        if missed > 0 {
            let undone = undoing(std::mem::take(&mut replica.in_doubt));
            undone
                .rows
                .iter()
                .for_each(|change| self.note_lock_row(change, cx));
            cx.note(undone);
        }
        self.replica = Some(replica);
        FaultEffect::Outage {
            at_least: Duration::ZERO,
        }
    }

    /// A lost commit may have taken or freed a lock that is a row.
    fn note_lock_row(&self, change: &RowChange, cx: &mut Cx<'_>) {
        let schema = self.db.schema;
        let mut watched = self.watched.iter().map(|index| &schema.indexes[*index]);
        let Some(index) = watched.find(|index| schema.tables[index.table].name == change.table)
        else {
            return;
        };
        let (row, change) = match (&change.before, &change.after) {
            (Some(row), None) => (row, Change::Lost),
            (None, Some(row)) => (row, Change::Taken(None)),
            _ => return,
        };
        let name = row[index.parts[0].column].to_text().unwrap_or_default();
        cx.note(Custody { name, change });
    }
}

/// The changes that take these commits back, the newest first.
fn undoing(lost: VecDeque<InDoubt>) -> Committed {
    let commits = || lost.iter().rev().map(|lost| &lost.commit);
    let changes = commits().flat_map(|commit| commit.rows.iter().rev());
    let reversed = changes.map(|change| RowChange {
        table: change.table.clone(),
        before: change.after.clone(),
        after: change.before.clone(),
    });
    Committed {
        rows: reversed.collect::<Vec<_>>().into(),
        lost_works: commits()
            .flat_map(|commit| &commit.works)
            .copied()
            .collect(),
        ..Committed::default()
    }
}
