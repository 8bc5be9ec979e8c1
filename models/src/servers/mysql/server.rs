//! The server: takes statements from sessions, lets woken ones race, and keeps the timeouts.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use locklab_sim::{
    Call, ConnId, Context, Deadline, Fault, FaultEffect, Faults, Mono, Now, Server, Span, StateLine,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::exec::{self, Run};
use super::innodb::entry::{Entry, Sight};
use super::innodb::transaction::TrxId;
use super::innodb::{InnoDb, Stop};
use super::named::NamedLocks;
use super::plan::Plan;
use super::plan::schema::IndexId;
use super::replica::Replica;
use super::session::{Activity, Session};
use super::{Committed, ErrorCode, Query, Reply, RowChange, RowChanges, Stalled, Statement, Value};
use crate::Approximation;
use crate::custody::Change;
use crate::flow::Defect;
use crate::servers::database::parts::Part;
use crate::sql::limits;
use crate::sql::tree::{Command, Variable};

pub(super) type Cx<'a> = Context<'a, Mysql>;

/// A MySQL 8.4 server with one database of InnoDB tables.
///
/// ```
/// use locklab_models::servers::mysql::{Mysql, Query, Reply, sql};
/// use locklab_sim::{Choices, Rig, Sent};
///
/// let setup = ["CREATE TABLE stock (id INT PRIMARY KEY, qty INT)", "INSERT INTO stock VALUES (1, 5)"];
/// let mut rig = Rig::new(Mysql::with_setup(setup)?, Choices::plain());
/// rig.send(0, Query::new(sql!("SELECT qty FROM stock WHERE id = ?"), [1.into()]));
/// assert_eq!(rig.take_sent(), [(0, Sent::Reply(Reply::of(5.into())))]);
/// # Ok::<(), locklab_models::servers::mysql::SqlError>(())
/// ```
#[derive(Clone)]
pub struct Mysql {
    pub(super) db: InnoDb,
    pub(super) origin: Origin,
    /// Each has the slot of its transaction.
    pub(super) sessions: Vec<Session>,
    vacant: Vec<TrxId>,
    slots: FxHashMap<ConnId, TrxId>,
    pub(super) named: NamedLocks,
    timers: BTreeSet<(Mono, ConnId)>,
    /// The clustered indexes of the tables whose rows are locks.
    pub(super) watched: SmallVec<[IndexId; 1]>,
    pub(super) replica: Option<Box<Replica>>,
    /// A statement has run out of steps. The run is void, so the later ones are not tried.
    is_exhausted: bool,
    /// See [`Mysql::count_changed_rows`].
    counts_changed_rows: bool,
}

/// What the set-up left, which every run has in common.
#[derive(Clone)]
pub(super) struct Origin {
    rows: RowChanges,
    pub digest: u64,
    /// See [`Committed::origin`].
    number: u64,
}

impl Mysql {
    pub(super) fn on(mut db: InnoDb) -> Mysql {
        let mut rows = Vec::new();
        for table in &db.schema.tables {
            let stored = db
                .walk(table.indexes.start)
                .filter_map(|(_, entry)| entry.seen(Sight::COMMITTED));
            rows.extend(stored.map(|row| RowChange {
                table: table.name.clone(),
                before: None,
                after: Some(row.clone()),
            }));
        }
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&rows);
        db.entries.share();
        (db.is_set_up, db.room) = (true, limits::RUN_BYTES);
        Mysql {
            db,
            origin: Origin {
                rows: rows.into(),
                digest,
                number: 1,
            },
            sessions: Vec::new(),
            vacant: Vec::new(),
            slots: FxHashMap::default(),
            named: NamedLocks::new(),
            timers: BTreeSet::new(),
            watched: SmallVec::new(),
            replica: None,
            is_exhausted: false,
            counts_changed_rows: false,
        }
    }

    /// Makes every plan possible whatever it costs, as on a server whose statistics are stale.
    pub fn take_any_plan(&mut self) {
        self.db.takes_any_plan = true;
    }

    /// Says which of a design's set-ups it has, from 1.
    pub(crate) fn number_set_up(&mut self, number: u64) {
        self.origin.number = number;
    }

    /// Has `ROW_COUNT()` count as it does for the `mysql` client. For JDBC it counts the rows found.
    pub fn count_changed_rows(&mut self) {
        self.counts_changed_rows = true;
    }

    /// Promises that no statement [probes locks](super::Statement::probes_locks), which saves the
    /// races that only those could see.
    pub fn expect_no_probes(&mut self) {
        self.db.is_probed = false;
    }

    pub(super) fn session(&self, id: TrxId) -> &Session {
        &self.sessions[id.slot()]
    }

    pub(super) fn session_mut(&mut self, id: TrxId) -> &mut Session {
        &mut self.sessions[id.slot()]
    }

    /// The open sessions, in the order of their connections.
    pub(super) fn open_sessions(&self) -> Vec<TrxId> {
        let mut open: Vec<_> = self.slots.values().copied().collect();
        open.sort_unstable_by_key(|id| self.session(*id).conn);
        open
    }

    fn open(&mut self, conn: ConnId) -> TrxId {
        *self
            .slots
            .entry(conn)
            .or_insert_with(|| match self.vacant.pop() {
                Some(id) => {
                    self.sessions[id.slot()] = Session::new(conn);
                    id
                }
                None => {
                    self.sessions.push(Session::new(conn));
                    self.db.add_transaction()
                }
            })
    }

    fn close(&mut self, id: TrxId, cx: &mut Cx<'_>) {
        self.set_timer(id, None, cx);
        self.roll_back(id);
        self.release_names(id, Change::SessionEnded, cx);
        self.slots.remove(&self.sessions[id.slot()].conn);
        self.vacant.push(id);
    }

    pub(super) fn forget_sessions(&mut self) {
        self.sessions.clear();
        self.vacant.clear();
        self.slots.clear();
        self.timers.clear();
    }

    pub(super) fn set_timer(&mut self, id: TrxId, after: Option<Duration>, cx: &Cx<'_>) {
        let session = &mut self.sessions[id.slot()];
        if let Some(at) = session.timer {
            self.timers.remove(&(at, session.conn));
        }
        session.timer = after.map(|after| cx.now().mono + after);
        if let Some(at) = session.timer {
            self.timers.insert((at, session.conn));
        }
    }

    /// Ends a session's statement.
    pub(super) fn answer(&mut self, id: TrxId, call: Call, reply: Reply, cx: &mut Cx<'_>) {
        let session = &mut self.sessions[id.slot()];
        session.row_count = match reply {
            Reply::Done { changed, .. } if self.counts_changed_rows => changed as i64,
            Reply::Done { matched, .. } => matched as i64,
            Reply::Rows(_) | Reply::Error(_) => -1,
        };
        let session = &self.sessions[id.slot()];
        cx.parts().write(Part::Session(session.conn));
        if !session.abandoned {
            cx.reply(call, reply);
        }
        if session.abandoned || !session.inbox.is_empty() {
            self.db.runnable.push_back(id);
        }
        self.set_timer(
            id,
            session.settings.idle_seconds.map(Duration::from_secs),
            cx,
        );
    }

    fn plan(&self, query: &Query) -> Result<&'static Plan, ErrorCode> {
        if query.params.len() != query.statement.parameters().len() {
            return Err(ErrorCode::WRONG_ARGUMENTS);
        }
        (query.statement.plan(self.db.schema)).map_err(|error| error.code)
    }

    fn begin_statement(&mut self, id: TrxId, call: Call, query: Query, cx: &mut Cx<'_>) {
        self.db[id].by = call.by;
        let statement = query.statement;
        match self.dispatch(id, call, query, cx) {
            Ok(None) => {}
            Ok(Some(reply)) => self.answer(id, call, reply, cx),
            Err(code) => {
                self.note_refusal(statement, &Reply::Error(code), cx);
                self.answer(id, call, Reply::Error(code), cx)
            }
        }
    }

    /// Returns the reply, unless the statement has seen to that or will.
    fn dispatch(
        &mut self,
        id: TrxId,
        call: Call,
        query: Query,
        cx: &mut Cx<'_>,
    ) -> Result<Option<Reply>, ErrorCode> {
        let (plan, now) = (self.plan(&query)?, cx.now().wall.into());
        self.db.is_probed |= query.statement.probes_locks();
        for variable in query.statement.asks_for() {
            match variable {
                Variable::RowCount => {
                    self.session_mut(id).settings.row_count = self.session(id).row_count
                }
                _ => drop(self.connection_id(id)),
            }
        }
        match query.statement.command() {
            Command::Control(control) => {
                return self
                    .control(id, control, &query.params, cx)
                    .map(|()| Some(Reply::OK));
            }
            Command::NamedLock {
                call: function,
                args,
                ..
            } => {
                let args = self
                    .session(id)
                    .settings
                    .scope(&query.params, now)
                    .values(args)?;
                if let Some(answer) = self.named_lock(id, (call, &query), *function, &args, cx)? {
                    self.answer_named(id, call, query, answer, cx);
                }
                return Ok(None);
            }
            _ => {}
        }
        if self.is_exhausted {
            return Err(ErrorCode::TOO_MUCH_WORK);
        }
        if self.session(id).settings.current.read_only && plan.locks_exclusively() {
            return Err(ErrorCode::READ_ONLY);
        }
        if let Some(reply) = self.read_replica(id, (&query, plan), cx) {
            self.note_refusal(query.statement, &reply, cx);
            return Ok(Some(reply));
        }
        let settings = &self.sessions[id.slot()].settings;
        let isolation = settings.current.isolation;
        if query.statement.uses_tables() {
            self.db[id].isolation = Some(isolation);
        }
        let mut run = Run::new(call, query, plan, self.db[id].mark(), now, settings);
        let schema = self.db.schema;
        self.offer_purge(
            |entry| run.may_lock(schema, schema.indexes[entry.index].table),
            cx,
        );
        if !self.advance(id, &mut run, cx) {
            self.session_mut(id).activity = Activity::Running(Box::new(run));
        }
        Ok(None)
    }

    /// Ends a statement whose call on a named lock has this answer.
    pub(super) fn answer_named(
        &mut self,
        id: TrxId,
        call: Call,
        mut query: Query,
        answer: Value,
        cx: &mut Cx<'_>,
    ) {
        let (Command::NamedLock { rest: Some(_), .. }, Ok(plan)) =
            (query.statement.command(), self.plan(&query))
        else {
            return self.answer(id, call, Reply::of(answer), cx);
        };
        query.params.push(answer);
        let mut run = Run::new(
            call,
            query,
            plan,
            self.db[id].mark(),
            cx.now().wall.into(),
            &self.session(id).settings,
        );
        assert!(
            self.advance(id, &mut run, cx),
            "a statement with no table never waits"
        );
    }

    fn offer_purge(&mut self, matters: impl Fn(&Entry) -> bool, cx: &mut Cx<'_>) {
        self.db
            .purge(matters, |commits| cx.pick("purge lag", commits + 1));
    }

    /// Runs a statement as far as it goes, and tells whether it has ended.
    fn advance(&mut self, id: TrxId, run: &mut Run, cx: &mut Cx<'_>) -> bool {
        let outcome = if self.db[id].doomed {
            Err(Stop::Fail(ErrorCode::DEADLOCK))
        } else {
            run.advance(&mut self.db, id, &mut self.sessions[id.slot()].settings, cx)
        };
        let is_paged = |table| self.db.pages(table) > 1.0;
        if self.db[id].doomed && (0..self.db.counters.len()).any(is_paged) {
            self.db.approximate(Approximation::Pages);
        }
        // Those of the set-up apply to every run.
        if self.db.is_set_up {
            let met = std::mem::take(&mut self.db.approximations);
            met.iter().for_each(|one| cx.note(one));
        }
        let ended = !matches!(outcome, Err(Stop::Yield | Stop::Wait | Stop::Stall(_)));
        match outcome {
            Ok(reply) => self.end_statement(id, run, reply, cx),
            Err(Stop::Fail(code)) => self.end_statement(id, run, Reply::Error(code), cx),
            Err(Stop::Yield) => self.db.runnable.push_front(id),
            Err(Stop::Stall(length)) => {
                cx.note(Stalled {
                    by: run.call.by,
                    conn: run.call.conn,
                    length,
                });
                self.set_timer(id, Some(length), cx);
            }
            Err(Stop::Wait) => {
                let seconds = self.session(id).settings.lock_wait_seconds;
                self.set_timer(id, Some(Duration::from_secs(seconds)), cx);
            }
        }
        ended
    }

    fn note_refusal(&mut self, statement: Statement, reply: &Reply, cx: &mut Cx<'_>) {
        if let Reply::Error(code) = *reply
            && code.is_beyond_the_model()
        {
            self.is_exhausted |= code == ErrorCode::TOO_MUCH_WORK;
            let message = format!("cannot run `{}`: {code}", statement.text());
            cx.note(Defect {
                message,
                bytes: 0..0,
            });
        }
    }

    fn end_statement(&mut self, id: TrxId, run: &Run, reply: Reply, cx: &mut Cx<'_>) {
        self.note_refusal(run.query.statement, &reply, cx);
        match reply {
            Reply::Error(ErrorCode::DEADLOCK) if !self.session(id).settings.spans_statements() => {
                self.roll_back(id)
            }
            Reply::Error(ErrorCode::DEADLOCK) => {
                // The server keeps the lost transaction's isolation level for the next one.
                let current = self.session(id).settings.current;
                self.roll_back(id);
                self.session_mut(id).settings.current = current;
            }
            Reply::Error(_) => self.db.undo_to(id, run.mark),
            Reply::Done { matched: 1.., .. } if run.query.work => {
                self.db[id].works.extend(run.call.by)
            }
            _ => {}
        }
        self.db.end_statement(id);
        if !self.session(id).settings.spans_statements() && self.db[id].isolation.is_some() {
            self.commit(id, cx);
        }
        self.answer(id, run.call, reply, cx);
    }

    /// Runs every session that can go on, until all are idle or waiting.
    fn settle(&mut self, cx: &mut Cx<'_>) {
        loop {
            while let Some(victim) = self.db.next_victim() {
                cx.note(self.cycle(victim));
                self.db.doom(victim);
            }
            if self.db.runnable.is_empty() && !self.timers.is_empty() {
                // Purge ends the waits on an entry that it removes.
                self.offer_purge(|entry| !entry.waiting.is_empty(), cx);
            }
            let next = match self.db.runnable.len() {
                0 => return,
                1 => 0,
                racers => (self
                    .db
                    .runnable
                    .iter()
                    .position(|id| self.races_with_nobody(*id)))
                .unwrap_or_else(|| cx.pick("woken first", racers)),
            };
            if let Some(id) = self.db.runnable.remove(next) {
                self.resume(id, cx);
            }
        }
    }

    /// Whether all that is left of a woken statement is to use the lock that it was granted.
    fn races_with_nobody(&self, id: TrxId) -> bool {
        let (session, trx) = (self.session(id), &self.db[id]);
        matches!(&session.activity, Activity::Running(run)
            if session.settings.spans_statements() && !trx.doomed && run.needs_no_more_locks(&self.db))
    }

    fn resume(&mut self, id: TrxId, cx: &mut Cx<'_>) {
        let session = self.session_mut(id);
        if let Activity::Running(mut run) = std::mem::take(&mut session.activity) {
            if !self.advance(id, &mut run, cx) {
                self.session_mut(id).activity = Activity::Running(run);
            }
        } else if let Some((call, query)) = session.inbox.pop_front() {
            self.begin_statement(id, call, query, cx);
            self.notice_departure(id, cx);
        } else {
            self.close(id, cx);
        }
    }

    /// A wait for a named lock watches its connection. A wait for a row lock does not.
    fn notice_departure(&mut self, id: TrxId, cx: &mut Cx<'_>) {
        let session = self.session(id);
        if let (true, Activity::AwaitingName { key, .. }) = (session.abandoned, &session.activity) {
            self.stop_awaiting_name(id, &key.clone());
            self.close(id, cx);
        }
    }

    fn is_stalled(&self, id: TrxId) -> bool {
        matches!(self.session(id).activity, Activity::Running(_)) && self.db[id].wait.is_none()
    }

    /// Whether a statement is held up midway. It goes on by itself at the server's next deadline.
    pub fn is_midway(&self) -> bool {
        self.timers
            .iter()
            .any(|(_, conn)| self.is_stalled(self.slots[conn]))
    }

    fn time_out(&mut self, id: TrxId, cx: &mut Cx<'_>) {
        match std::mem::take(&mut self.session_mut(id).activity) {
            Activity::Idle => {
                cx.close(self.session(id).conn);
                self.close(id, cx);
            }
            Activity::Running(run) => {
                self.db.cancel_wait(id);
                self.end_statement(id, &run, Reply::Error(ErrorCode::LOCK_WAIT_TIMEOUT), cx);
            }
            Activity::AwaitingName {
                call, query, key, ..
            } => {
                self.stop_awaiting_name(id, &key);
                self.answer_named(id, call, *query, Value::Int(0), cx);
            }
        }
    }
}

impl Server for Mysql {
    type Request = Query;
    type Reply = Reply;

    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, query: Query, cx: &mut Cx<'_>) {
        let (id, parts) = (self.open(call.conn), cx.parts());
        let before = (parts.are_recorded()).then(|| self.name_parts(id, &query, parts));
        let session = self.session_mut(id);
        if let Activity::Idle = session.activity {
            self.begin_statement(id, call, query, cx);
            self.settle(cx);
        } else {
            session.inbox.push_back((call, query));
        }
        if let Some(before) = before {
            self.name_effects(before, parts);
        }
    }

    fn start(&mut self, cx: &mut Cx<'_>) {
        if !self.origin.rows.is_empty() {
            cx.note(Committed {
                rows: self.origin.rows.clone(),
                origin: self.origin.number,
                ..Committed::default()
            });
        }
    }

    fn disconnected(&mut self, conn: ConnId, cx: &mut Cx<'_>) {
        let Some(&id) = self.slots.get(&conn) else {
            return;
        };
        let session = self.session_mut(id);
        session.abandoned = true;
        match session.activity {
            Activity::Idle => self.close(id, cx),
            _ => self.notice_departure(id, cx),
        }
        self.settle(cx);
    }

    fn has_work(&self) -> bool {
        let is_running = |id: &TrxId| matches!(self.session(*id).activity, Activity::Running(_));
        self.slots.values().any(is_running)
    }

    fn deadline(&self) -> Option<Deadline> {
        self.timers.first().map(|(at, _)| Deadline::Mono(*at))
    }

    fn wake(&mut self, cx: &mut Cx<'_>) {
        while let Some(&(at, _)) = self.timers.first()
            && at <= cx.now().mono
        {
            let tied = || self.timers.iter().take_while(|(other, _)| *other == at);
            let first = tied().nth(cx.pick("timed out first", tied().count()));
            let (_, conn) = first.expect("a pick is below its count");
            let id = self.slots[conn];
            if self.is_stalled(id) {
                // If it is held up again, that must take another turn for others to get in.
                self.resume(id, cx);
                return self.settle(cx);
            }
            self.time_out(id, cx);
            self.settle(cx);
        }
    }

    fn service_time(query: &Query) -> Span {
        query.service_time()
    }

    fn peek(&self, query: &Query, now: Now) -> Option<Reply> {
        match self.plan(query) {
            Ok(plan) => exec::peek(&self.db, plan, &query.params, now.wall.into()),
            Err(code) => Some(Reply::Error(code)),
        }
    }

    fn faults(&self) -> Faults {
        match self.replica {
            Some(_) => Faults::of(&[Fault::Failover]),
            None => Faults::NONE,
        }
    }

    fn strike(&mut self, _: Fault, cx: &mut Cx<'_>) -> FaultEffect {
        self.fail_over(cx)
    }

    fn show(&self, _now: Now) -> Vec<StateLine> {
        self.state_lines()
    }
}
