//! The server: takes statements from sessions, lets woken ones race, and keeps the timeouts.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{Hash, Hasher};

use locklab_sim::{Call, ConnId, Context, Deadline, Mono, Now, Parts, Server, Span, StateLine};
use smallvec::SmallVec;

use super::astray::Astray;
use super::exec::{self, Reach, Run, SUSPENDED};
use super::locks::Locks;
use super::plan::Plan;
use super::pooler::Pooler;
use super::schema::{Schema, TableId};
use super::serializable::Serializable;
use super::session::{Awaited, Memory, Session, Transaction};
use super::storage::{CommitNo, Heaps, Holder, RowMode, Tid};
use crate::Approximations;
use crate::custody::{Change, Custody};
use crate::flow::Defect;
use crate::servers::database::parts::{Part, only_prepares};
use crate::servers::database::{Committed, Query, Reply, Stalled, Statement};
use crate::sql::sqlstate::{
    DEADLOCK, LOCK_NOT_AVAILABLE, QUERY_CANCELED, TRANSACTION_ABORTED, UNDEFINED_PARAMETER,
};
use crate::sql::tree::{Command, Control, Isolation, Utility};
use crate::sql::{Dialect, ErrorCode, SqlError, Value};

pub(super) type Cx<'a> = Context<'a, Postgresql>;

/// A PostgreSQL 18 server with one database.
///
/// ```
/// use locklab_models::servers::database::{Dialect, Query, Reply};
/// use locklab_models::servers::postgresql::Postgresql;
/// use locklab_sim::{Choices, Rig, Sent};
///
/// let mut rig = Rig::new(Postgresql::with_setup(["CREATE TABLE seat (id serial)"])?, Choices::plain());
/// rig.send(0, Query::new(Dialect::Postgresql.statement("INSERT INTO seat DEFAULT VALUES RETURNING id")?, []));
/// assert_eq!(rig.take_sent(), [(0, Sent::Reply(Reply::of(1.into())))]);
/// # Ok::<(), locklab_models::servers::database::SqlError>(())
/// ```
#[derive(Clone)]
pub struct Postgresql {
    pub(super) schema: &'static Schema,
    pub(super) heaps: Heaps,
    pub(super) commits: CommitNo,
    /// The versions that commits have created, or else ended, and that some snapshot may be older than.
    pub(super) recent: VecDeque<(CommitNo, Tid, bool)>,
    /// By each row's first version, in the order in which they were taken.
    pub(super) row_locks: BTreeMap<Tid, SmallVec<[Holder; 2]>>,
    /// For a row that is still held, the strongest mode of those that have let go since it was last locked.
    pub(super) stale_marks: BTreeMap<Tid, RowMode>,
    pub(super) locks: Locks,
    pub(super) serializable: Serializable,
    pub(super) reaches: BTreeMap<TableId, Reach>,
    /// Whether new versions take the space of dead rows. It is chosen when a scan could first tell.
    pub(super) reuses_space: Option<bool>,
    /// The value of each, and whether that has been given out.
    pub(super) sequences: Vec<(i64, bool)>,
    pub(super) serial: i64,
    /// A hash of the set-up's writes, which may spell out random values of another run. It makes this one's differ.
    pub(super) salt: u32,
    pub(super) sessions: BTreeMap<ConnId, Session>,
    pub(super) runnable: VecDeque<ConnId>,
    pub(super) pooler: Option<Pooler>,
    /// The tables whose rows are locks, each with its key.
    pub(super) watched: SmallVec<[(TableId, usize); 1]>,
    /// Notes that this turn has yet to send.
    pub(super) custody: Vec<Custody>,
    pub(super) approximations: Approximations,
    pub(super) astray: Option<Astray>,
    /// See [`Postgresql::expect_borrowed_connections`].
    pub(super) has_borrowers: bool,
    /// Of this turn.
    pub(super) now: Mono,
    /// Without one, the moments at which waiters seek a deadlock can pass unmarked.
    pub(super) has_cycle: bool,
    /// What the set-up has left, and its hash.
    pub(super) origin: (Committed, u64),
    pub(super) is_set_up: bool,
    /// See [`Postgresql::answer_in_text`].
    pub(super) answers_in_text: bool,
    /// See [`Statement::probes_locks`].
    pub(super) is_probed: bool,
    /// How many more bytes may be written.
    pub(super) room: usize,
    /// A statement has run out of steps. The run is void, so the later ones are not tried.
    pub(super) is_exhausted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Timer,
    StatementTimeout,
    LockTimeout,
    DeadlockCheck,
}

impl Postgresql {
    /// Promises that no statement [probes locks](Statement::probes_locks), which saves the races that only
    /// those could see.
    pub fn expect_no_probes(&mut self) {
        self.is_probed = false;
    }

    /// Has it give each value but a whole number or a boolean as `psql` prints it.
    pub fn answer_in_text(&mut self) {
        self.answers_in_text = true;
    }

    pub(crate) fn number_set_up(&mut self, number: u64) {
        self.origin.0.origin = number;
    }

    pub(super) fn plan(
        &self,
        statement: Statement,
        params: &[Value],
    ) -> Result<&'static Plan, SqlError> {
        let statement = statement.in_dialect(Dialect::Postgresql)?;
        if params.len() != statement.parameters().len() {
            return Err(SqlError::new(
                UNDEFINED_PARAMETER,
                "each parameter needs one value",
            ));
        }
        statement
            .postgresql_plans()
            .get(statement, self.schema, params)
    }

    fn begin_statement(&mut self, call: Call, mut query: Query, cx: &mut Cx<'_>) {
        let conn = call.conn;
        query.statement = query
            .statement
            .in_dialect(Dialect::Postgresql)
            .unwrap_or(query.statement);
        self.is_probed |= query.statement.probes_locks();
        if self.session(conn).transaction.is_none() {
            self.take_from_pooler(conn, cx);
        }
        let (session, statement) = (self.session(conn), query.statement);
        (session.by, session.timer) = (call.by, None);
        let transaction = session.transaction.get_or_insert_with(|| {
            Transaction::new(&session.memory.settings, cx.now().wall.into())
        });
        let (is_aborted, number) = (transaction.is_aborted, transaction.command);
        let result = match statement.command() {
            Command::Control(Control::Commit) if is_aborted => {
                self.control(conn, &Control::Rollback, &[])
            }
            Command::Control(control @ (Control::Rollback | Control::RollbackTo(_))) => {
                self.control(conn, control, &[])
            }
            _ if is_aborted => Err(TRANSACTION_ABORTED),
            _ if self.is_exhausted => Err(ErrorCode::TOO_MUCH_WORK),
            Command::Control(control)
                if !matches!(
                    control,
                    Control::Commit
                        | Control::Utility(Utility::Lock { .. } | Utility::Constraints { .. })
                ) =>
            {
                self.control(conn, control, &query.params)
            }
            command => {
                if matches!(command, Command::Control(Control::Commit)) {
                    self.release_savepoints(conn, 0);
                }
                return self.advance(Run::new(call, query, number, cx.now()), cx);
            }
        };
        self.end_statement(call, statement, result, cx);
    }

    fn advance(&mut self, mut run: Run, cx: &mut Cx<'_>) {
        let (call, statement) = (run.call, run.query.statement);
        let result = match self.plan(statement, &run.query.params) {
            Ok(plan) => run.advance(self, plan, cx),
            Err(error) => {
                // The flow was checked with no values, and these do not fit.
                if error.code == ErrorCode::UNSUPPORTED || !run.query.params.is_empty() {
                    cx.note(Defect {
                        message: format!("cannot run `{}`: {error}", run.query),
                        bytes: 0..0,
                    });
                }
                Err(error.code)
            }
        };
        let met = std::mem::take(&mut self.approximations);
        met.iter().for_each(|one| cx.note(one));
        self.astray.take().into_iter().for_each(|one| cx.note(one));
        if result != Err(SUSPENDED) {
            return self.end_statement(call, statement, result, cx);
        }
        if let Some(length) = run.stall {
            cx.note(Stalled {
                by: call.by,
                conn: call.conn,
                length,
            });
            self.session(call.conn).timer = Some(self.now + length);
        } else if !self.has_cycle && self.is_in_a_cycle(call.conn) {
            self.has_cycle = true;
            for Session { wait, memory, .. } in self.sessions.values_mut() {
                wait.iter_mut().for_each(|wait| {
                    wait.has_sought_a_deadlock |=
                        wait.since + memory.settings.deadlock_timeout() < self.now
                });
            }
        }
        self.session(call.conn).run = Some(Box::new(run));
    }

    fn end_statement(
        &mut self,
        call: Call,
        statement: Statement,
        result: Result<Reply, ErrorCode>,
        cx: &mut Cx<'_>,
    ) {
        let conn = call.conn;
        let mut committed = None;
        if let Some(transaction) = &mut self.session(conn).transaction {
            let ends = !transaction.is_explicit
                || matches!(statement.command(), Command::Control(Control::Commit));
            if !transaction.keeps_its_snapshot() {
                transaction.snapshot = None;
            }
            match (&result, ends) {
                (Ok(_), false) => {}
                (Ok(_), true) => committed = self.commit(conn),
                (Err(_), true) => self.roll_back(conn),
                (Err(_), false) => {
                    transaction.is_aborted = true;
                    self.undo_innermost(conn);
                }
            }
        }
        self.vacuum();
        self.custody.drain(..).for_each(|note| cx.note(note));
        committed.into_iter().for_each(|note| cx.note(note));
        let reply = result.unwrap_or_else(|code| Reply::Error(code.in_postgresql()));
        if let Reply::Error(code) = reply
            && code.is_beyond_the_model()
        {
            self.is_exhausted |= code == ErrorCode::TOO_MUCH_WORK;
            cx.note(Defect {
                message: format!("cannot run `{}`: {code}", statement.text()),
                bytes: 0..0,
            });
        }
        cx.parts().write(Part::Session(conn));
        let session = self.session(conn);
        let is_open = session.transaction.is_some();
        let idle_limit = session.memory.settings.limit(if is_open {
            "idle_in_transaction_session_timeout"
        } else {
            "idle_session_timeout"
        });
        session.timer = idle_limit.map(|limit| cx.now().mono + limit);
        if !session.is_abandoned {
            cx.reply(call, reply);
        }
        if session.is_abandoned || !session.inbox.is_empty() {
            self.runnable.push_back(conn);
        }
        if !is_open {
            self.return_to_pooler(conn);
        }
    }

    fn close(&mut self, conn: ConnId) {
        let noted = self.custody.len();
        self.roll_back(conn);
        self.release(conn, Change::SessionEnded, |_| true);
        for note in self.custody[noted..]
            .iter_mut()
            .filter(|note| matches!(note.change, Change::Released(_)))
        {
            note.change = Change::SessionEnded;
        }
        self.sessions.remove(&conn);
        self.vacuum();
    }

    /// Runs every session that can go on, until all are idle, waiting or held up.
    fn settle(&mut self, cx: &mut Cx<'_>) {
        while !self.runnable.is_empty() {
            let next = if self.runnable.len() > 1 {
                cx.pick("woken first", self.runnable.len())
            } else {
                0
            };
            let conn = self
                .runnable
                .remove(next)
                .expect("a pick is below its count");
            let session = self.session(conn);
            if let Some(run) = session.run.take() {
                self.advance(*run, cx);
            } else if let Some((call, query)) = session.inbox.pop_front() {
                self.begin_statement(call, query, cx);
            } else {
                self.close(conn);
            }
        }
        self.custody.drain(..).for_each(|note| cx.note(note));
        self.has_cycle =
            self.has_cycle && self.sessions.keys().any(|conn| self.is_in_a_cycle(*conn));
    }

    fn alarms(&self) -> impl Iterator<Item = (Mono, ConnId, Alarm)> {
        let busy = self
            .sessions
            .iter()
            .filter(|(_, session)| session.timer.is_some() || session.wait.is_some());
        busy.filter_map(
            |(
                conn,
                Session {
                    timer,
                    run,
                    wait,
                    memory: Memory { settings, .. },
                    ..
                },
            )| {
                let waiter = run.as_ref().filter(|_| wait.is_some());
                let lock_wait = wait.filter(|wait| !matches!(wait.on, Awaited::SafeSnapshot));
                let seeker = lock_wait.filter(|wait| self.has_cycle && !wait.has_sought_a_deadlock);
                let alarms = [
                    timer.map(|at| (at, Alarm::Timer)),
                    waiter.and_then(|run| {
                        Some((
                            self.now
                                .max(run.began + settings.limit("statement_timeout")?),
                            Alarm::StatementTimeout,
                        ))
                    }),
                    lock_wait.and_then(|wait| {
                        Some((
                            wait.since + settings.limit("lock_timeout")?,
                            Alarm::LockTimeout,
                        ))
                    }),
                    seeker.map(|wait| {
                        (
                            wait.since + settings.deadlock_timeout(),
                            Alarm::DeadlockCheck,
                        )
                    }),
                ];
                alarms
                    .into_iter()
                    .flatten()
                    .min()
                    .map(|(at, alarm)| (at, *conn, alarm))
            },
        )
    }

    fn ring(&mut self, conn: ConnId, alarm: Alarm, cx: &mut Cx<'_>) {
        let session = self.session(conn);
        let error = match alarm {
            Alarm::Timer if session.run.is_some() => {
                session.timer = None;
                return self.runnable.push_back(conn);
            }
            Alarm::Timer => {
                cx.close(conn);
                return self.close(conn);
            }
            Alarm::StatementTimeout => QUERY_CANCELED,
            Alarm::LockTimeout => LOCK_NOT_AVAILABLE,
            Alarm::DeadlockCheck => {
                session
                    .wait
                    .iter_mut()
                    .for_each(|wait| wait.has_sought_a_deadlock = true);
                if !self.is_deadlocked(conn) {
                    return;
                }
                cx.note(self.cycle(conn));
                DEADLOCK
            }
        };
        self.locks.queue.retain(|lock| lock.conn != conn);
        let session = self.session(conn);
        session.wait = None;
        let run = session.run.take().expect("only a statement waits");
        self.end_statement(run.call, run.query.statement, Err(error), cx);
    }

    /// Whether a statement is held up midway. It goes on by itself at a deadline of the server.
    pub fn is_midway(&self) -> bool {
        self.sessions
            .values()
            .any(|session| session.run.is_some() && session.wait.is_none())
    }

    /// A read that locks nothing commutes with all but a commit, and BEGIN with all. See [`Part`].
    fn name_parts(&self, conn: ConnId, query: &Query, parts: Parts<'_>) {
        let session = &self.sessions[&conn];
        let is_plain = session.run.is_none()
            && self.pooler.is_none()
            && !self.is_probed
            && !query.statement.probes_locks();
        let isolation = session.transaction.as_ref().map_or_else(
            || session.memory.settings.default_isolation(),
            |open| open.isolation,
        );
        let only_reads =
            |plan: &Plan| plan.action.is_some() && !plan.touches_rows() && plan.calls.is_empty();
        parts.are_all();
        parts.write(Part::Session(conn));
        if is_plain
            && isolation != Isolation::Serializable
            && self
                .plan(query.statement, &query.params)
                .is_ok_and(only_reads)
        {
            parts.read(Part::Commits);
        } else if !(is_plain && only_prepares(query)) {
            parts.write(Part::Storage);
            parts.read(Part::Commits);
        }
    }
}

impl Server for Postgresql {
    type Request = Query;
    type Reply = Reply;

    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, query: Query, cx: &mut Cx<'_>) {
        self.now = cx.now().mono;
        let session = self.sessions.entry(call.conn).or_default();
        let is_idle = session.run.is_none();
        if cx.parts().are_recorded() {
            self.name_parts(call.conn, &query, cx.parts());
        }
        if is_idle {
            self.begin_statement(call, query, cx);
            self.settle(cx);
        } else {
            self.session(call.conn).inbox.push_back((call, query));
        }
    }

    fn start(&mut self, cx: &mut Cx<'_>) {
        if !self.origin.0.rows.is_empty() {
            cx.note(self.origin.0.clone());
        }
    }

    fn disconnected(&mut self, conn: ConnId, cx: &mut Cx<'_>) {
        self.now = cx.now().mono;
        match self.sessions.get_mut(&conn) {
            Some(session) if session.run.is_some() => session.is_abandoned = true,
            Some(_) => self.close(conn),
            None => {}
        }
        self.settle(cx);
    }

    fn has_work(&self) -> bool {
        self.sessions.values().any(|session| session.run.is_some())
    }

    fn deadline(&self) -> Option<Deadline> {
        self.alarms().map(|(at, ..)| at).min().map(Deadline::Mono)
    }

    fn wake(&mut self, cx: &mut Cx<'_>) {
        self.now = cx.now().mono;
        while let Some(first) = self
            .alarms()
            .map(|(at, ..)| at)
            .min()
            .filter(|first| *first <= self.now)
        {
            let tied: SmallVec<[_; 2]> = self.alarms().filter(|(at, ..)| *at == first).collect();
            let (_, conn, alarm) = tied[cx.pick("timed out first", tied.len())];
            self.ring(conn, alarm, cx);
            self.settle(cx);
            if alarm == Alarm::Timer {
                // If it is held up again, that must take another turn for others to get in.
                return;
            }
        }
    }

    fn service_time(query: &Query) -> Span {
        query.service_time()
    }

    fn peek(&self, query: &Query, now: Now) -> Option<Reply> {
        match self.plan(query.statement, &query.params) {
            Ok(plan) => exec::peek(self, plan, &query.params, now.wall.into()),
            Err(error) => Some(Reply::Error(error.code)),
        }
    }

    fn show(&self, _now: Now) -> Vec<StateLine> {
        self.state_lines()
    }
}

impl Hash for Postgresql {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for (conn, session) in &self.sessions {
            if session.transaction.is_some()
                || session.memory != Memory::default()
                || session.timer.is_some()
            {
                (
                    true,
                    conn,
                    &session.memory,
                    &session.transaction,
                    &session.run,
                    session.wait,
                )
                    .hash(hasher);
                (&session.inbox, session.is_abandoned, session.timer).hash(hasher);
            }
        }
        (
            false,
            self.origin.1,
            &self.heaps,
            self.commits,
            &self.recent,
            &self.row_locks,
            &self.stale_marks,
            &self.locks,
        )
            .hash(hasher);
        (
            &self.serializable,
            &self.reaches,
            self.reuses_space,
            &self.sequences,
            self.serial,
            &self.pooler,
            self.has_cycle,
            self.is_probed,
        )
            .hash(hasher);
    }
}
