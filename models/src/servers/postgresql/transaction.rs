//! How a transaction gets its snapshot, and how it ends.

use locklab_sim::ConnId;

use super::Postgresql;
use super::session::{Awaited, Logged};
use super::storage::{CommandNo, CommitNo, Stamp, Tid, Writer};
use crate::custody::{Change, Custody};
use crate::servers::database::{Committed, RowChange};
use crate::sql::tree::Isolation;
use crate::sql::{ErrorCode, Row};

impl Postgresql {
    /// That of a new statement.
    pub(super) fn snapshot(&mut self, conn: ConnId) -> Result<CommitNo, ErrorCode> {
        let commits = self.commits;
        if self.serializable.drop_if_unsafe(conn) {
            self.transaction(conn).snapshot = None;
        }
        let transaction = self.transaction(conn);
        transaction.has_queried = true;
        let is_first = transaction.snapshot.is_none();
        let first = *transaction.snapshot.get_or_insert(commits);
        if !transaction.keeps_its_snapshot() {
            return Ok(commits);
        }
        if is_first && transaction.isolation == Isolation::Serializable {
            let (is_read_only, is_deferrable) =
                (transaction.state.is_read_only, transaction.is_deferrable);
            if !self
                .serializable
                .begin(conn, first, is_read_only, is_deferrable)
            {
                return Err(self.wait(conn, Awaited::SafeSnapshot));
            }
        }
        Ok(first)
    }

    /// Returns what it has changed, if anything.
    pub(super) fn commit(&mut self, conn: ConnId) -> Option<Committed> {
        let session = self.session(conn);
        let (transaction, by) = (session.transaction.take()?, session.by);
        session.memory.settings = transaction.state.lasting;
        let (commit, mut rows, mut committed) =
            (self.commits + 1, Vec::new(), Committed::default());
        for (_, logged) in &transaction.log {
            match *logged {
                Logged::Created(tid) if self.heaps[tid].first == tid.at => {
                    self.net_change(tid, None, &mut rows)
                }
                Logged::Ended(tid) if !self.heaps[tid].created.is_by(conn) => {
                    self.net_change(tid, Some(&self.heaps[tid].row), &mut rows)
                }
                Logged::Work(request) => committed.works.push(request),
                _ => {}
            }
        }
        for (_, logged) in transaction.log {
            match logged {
                Logged::Created(tid) => self.heaps[tid].created = Stamp::Committed(commit),
                Logged::Ended(tid) => self.heaps[tid]
                    .ended
                    .iter_mut()
                    .for_each(|ending| ending.by = Stamp::Committed(commit)),
                Logged::Locked(row) => self.unlock_row(row, Writer { conn, command: 0 }, true),
                Logged::Work(_) => {}
            }
            if let Logged::Created(tid) | Logged::Ended(tid) = logged {
                self.recent
                    .push_back((commit, tid, matches!(logged, Logged::Ended(_))));
                self.commits = commit;
            }
        }
        if self.serializable.commit(conn, commit) {
            self.commits = commit;
        }
        for change in &rows {
            let mut watched = self
                .watched
                .iter()
                .filter(|(table, _)| self.schema.table(*table).name == change.table);
            let (column, row, change) = match (watched.next(), &change.before, &change.after) {
                (Some((_, column)), None, Some(row)) => (*column, row, Change::Taken(by)),
                (Some((_, column)), Some(row), None) => (*column, row, Change::Released(by)),
                _ => continue,
            };
            self.custody.push(Custody {
                name: row[column].to_text().unwrap_or_default(),
                change,
            });
        }
        self.free(conn, 0);
        (!rows.is_empty() || !committed.works.is_empty()).then(|| Committed {
            rows: rows.into(),
            ..committed
        })
    }

    fn net_change(&self, tid: Tid, before: Option<&Row>, changes: &mut Vec<RowChange>) {
        let after = self
            .heaps
            .chain(tid)
            .find(|version| version.ended.is_none())
            .map(|version| &version.row);
        let mut push = |before: Option<&Row>, after: Option<&Row>| {
            changes.push(RowChange {
                table: self.schema.table(tid.table).name.clone(),
                before: before.cloned(),
                after: after.cloned(),
            });
        };
        let key = self.schema.primary_key(tid.table).unwrap_or_default();
        if before.zip(after).is_some_and(|(before, after)| {
            key.iter().any(|column| before[*column] != after[*column])
        }) {
            push(before, None);
            push(None, after);
        } else if before != after {
            push(before, after);
        }
    }

    pub(super) fn roll_back(&mut self, conn: ConnId) {
        if let Some(transaction) = &mut self.session(conn).transaction {
            transaction.savepoints.clear();
            self.undo_innermost(conn);
            self.session(conn).transaction = None;
        }
    }

    /// Ends this savepoint and the later ones. Whoever waited for one of them begins a new wait for the transaction.
    pub(super) fn release_savepoints(&mut self, conn: ConnId, nth: usize) {
        let transaction = self.transaction(conn);
        if let Some(command) = transaction.savepoints.get(nth).map(|first| first.command) {
            transaction.savepoints.truncate(nth);
            transaction.released.push(command..transaction.command);
            self.wake_waiters(Writer { conn, command });
        }
    }

    /// Undoes all since the last savepoint, or else the whole transaction. An error does this at once.
    pub(super) fn undo_innermost(&mut self, conn: ConnId) {
        let transaction = self.transaction(conn);
        transaction.queued = None;
        let (command, settings) = match transaction.savepoints.last() {
            Some(savepoint) => {
                transaction.state = savepoint.state.clone();
                (savepoint.command, savepoint.settings.clone())
            }
            None => {
                transaction.snapshot = None;
                (0, transaction.settings_before.clone())
            }
        };
        let undone = transaction
            .log
            .split_off(transaction.log.partition_point(|(own, _)| *own < command));
        self.session(conn).memory.settings = settings;
        for (_, logged) in undone.into_iter().rev() {
            match logged {
                Logged::Created(tid) => self.remove_version(tid),
                Logged::Ended(tid) => self.heaps[tid].ended = None,
                Logged::Locked(row) => self.unlock_row(row, Writer { conn, command }, false),
                Logged::Work(_) => {}
            }
        }
        if command == 0 {
            self.serializable.abort(conn);
        }
        self.free(conn, command);
    }

    /// Lets others have what a transaction has locked from this statement on.
    fn free(&mut self, conn: ConnId, command: CommandNo) {
        self.wake_waiters(Writer { conn, command });
        self.release(conn, Change::Released(self.sessions[&conn].by), |lock| {
            lock.since >= Some(command)
        });
        for reader in self.serializable.take_ready() {
            self.wake_up(reader);
        }
    }

    /// Forgets what no snapshot can tell any more.
    pub(super) fn vacuum(&mut self) {
        if self.commits == 0 {
            return;
        }
        let snapshots = self
            .sessions
            .values()
            .filter_map(|session| session.transaction.as_ref()?.snapshot);
        let horizon = snapshots.min();
        while let Some((_, tid, is_ended)) = self
            .recent
            .pop_front_if(|(commit, ..)| horizon.is_none_or(|horizon| *commit <= horizon))
        {
            if is_ended {
                self.remove_version(tid);
            } else {
                self.heaps[tid].created = Stamp::FROZEN;
            }
        }
        self.serializable.forget(horizon.unwrap_or(CommitNo::MAX));
        if horizon.is_none() {
            self.commits = 0;
        }
    }
}
