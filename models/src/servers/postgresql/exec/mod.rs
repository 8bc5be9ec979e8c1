//! Runs a statement. One that has to wait is run again from its start when it wakes: its snapshot gives
//! it the same rows, and its journal the same outcome for each step that it has taken.

mod calls;
mod constraints;
mod search;
mod select;
mod write;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use locklab_sim::{Call, Mono};
use smol_str::SmolStr;

pub use self::constraints::Event;
pub use self::search::Reach;
use super::Postgresql;
use super::collation::has_sure_order;
use super::locks::{Lock, Tag};
use super::plan::{Action, Plan};
use super::row_locks::{Attempt, Claim};
use super::storage::{CommandNo, Snapshot, Tid, Writer};
use super::types::Type;
use super::types::text::{self, for_client};
use crate::servers::database::races::{RacePoint, Races};
use crate::servers::database::{Query, Reply};
use crate::sql::collation::Collation;
use crate::sql::eval::{Host, Outcome, Scope};
use crate::sql::sqlstate::{LOCK_NOT_AVAILABLE, READ_ONLY};
use crate::sql::tree::{Command, Control, Utility};
use crate::sql::{DateTime, ErrorCode, Row, Rows, Value, limits};
use crate::{Approximation, Approximations};

type Result<T = ()> = std::result::Result<T, ErrorCode>;

/// No error: it unwinds a statement that waits, or is held up.
pub const SUSPENDED: ErrorCode = ErrorCode(0);

/// A statement under way.
#[derive(Clone, Hash)]
pub struct Run {
    pub call: Call,
    pub query: Query,
    pub began: Mono,
    /// Set while it is held up.
    pub stall: Option<Duration>,
    started: DateTime,
    command: CommandNo,
    journal: Vec<Step>,
    /// It takes the snapshot that the rest of its transaction reads.
    is_first_query: bool,
    /// Whether it has locked or written anything.
    has_acted: bool,
    /// Whether its transaction has been told of the request's work.
    has_worked: bool,
    /// Its next step has waited before.
    has_waited: bool,
    /// It has had its chance to be held up before its next step.
    has_paused: bool,
    pauses: u32,
}

/// The outcome of a step.
#[derive(Clone, Hash)]
enum Step {
    Done,
    Number(u32),
    Value(Value),
    Row(Attempt),
}

/// A statement that may change the server.
struct Live<'a> {
    db: &'a mut Postgresql,
    run: &'a mut Run,
    races: &'a mut dyn Races,
    /// How many steps of its journal it has come through.
    cursor: usize,
    /// It has been here before, so its reads are on record.
    is_repeating: bool,
    /// The highest number that it has given to a statement of a foreign key.
    command: CommandNo,
    events: Vec<Event>,
}

enum Store<'a> {
    Live(RefCell<Live<'a>>),
    Committed(&'a Postgresql),
}

/// One statement: a client's, or one that enforces a foreign key for it.
struct Exec<'s, 'a> {
    store: &'s Store<'a>,
    plan: &'static Plan,
    params: &'s [Value],
    snapshot: Snapshot,
    now: DateTime,
    /// A row that has changed since its snapshot is an error.
    keeps_its_snapshot: bool,
    is_serializable: bool,
    /// The transaction's snapshot, where a foreign key looks past it.
    crosscheck: Option<Snapshot>,
    meter: &'s Meter,
    /// The results of the tables of WITH, and then of the subqueries that run once.
    results: RefCell<Vec<Option<Rc<Rows>>>>,
}

/// What a statement has met with since it last began or woke.
#[derive(Default)]
struct Meter {
    steps: Cell<usize>,
    approximations: Cell<Approximations>,
}

/// What an action gives.
#[derive(Default)]
struct Output {
    rows: Rows,
    count: u64,
    generated_key: Option<i64>,
}

impl Step {
    fn attempt(self) -> Attempt {
        match self {
            Step::Row(attempt) => attempt,
            _ => unreachable!("a statement takes the same steps each time"),
        }
    }

    fn number(self) -> u32 {
        match self {
            Step::Number(number) => number,
            _ => unreachable!("a statement takes the same steps each time"),
        }
    }
}

impl Live<'_> {
    fn lock_row(&mut self, me: Writer, tid: Tid, claim: Claim) -> Result<Step> {
        self.db.lock_row(me, tid, claim, self.races).map(Step::Row)
    }

    /// Lets others run here, if the search so chooses.
    fn pause(&mut self, point: RacePoint) -> Result {
        if self.cursor < self.run.journal.len() || std::mem::replace(&mut self.run.has_paused, true)
        {
            return Ok(());
        }
        self.run.pauses += 1;
        self.run.stall = self.races.stall(point, self.run.pauses - 1);
        self.run.stall.map_or(Ok(()), |_| Err(SUSPENDED))
    }
}

impl<'a> Store<'a> {
    fn read<T>(&self, read: impl FnOnce(&Postgresql) -> T) -> T {
        match self {
            Store::Live(live) => read(live.borrow().db),
            Store::Committed(db) => read(db),
        }
    }

    fn live(&self) -> Result<std::cell::RefMut<'_, Live<'a>>> {
        match self {
            Store::Live(live) => Ok(live.borrow_mut()),
            Store::Committed(_) => Err(ErrorCode::UNSUPPORTED),
        }
    }

    /// Takes a step, unless the journal has its outcome. One that waits is taken again.
    fn once(&self, step: impl FnOnce(&mut Live<'a>) -> Result<Step>) -> Result<Step> {
        let live = &mut *self.live()?;
        if live.cursor == live.run.journal.len() {
            if live.run.has_waited {
                live.pause(RacePoint::AfterWaking)?;
            }
            live.is_repeating = false;
            let outcome = step(live);
            (live.run.has_waited, live.run.has_paused) = (outcome.is_err(), false);
            live.run.journal.push(outcome?);
        }
        live.cursor += 1;
        Ok(live.run.journal[live.cursor - 1].clone())
    }

    /// Takes the table locks of a plan.
    fn lock_tables(&self, plan: &Plan, me: Writer, waits: bool) -> Result {
        self.once(|live| {
            for (table, mode) in &plan.table_locks {
                let lock = Lock {
                    tag: Tag::Table(*table),
                    conn: me.conn,
                    mode: *mode,
                    since: Some(me.command),
                    name: SmolStr::default(),
                };
                live.db
                    .acquire(lock, waits)?
                    .then_some(())
                    .ok_or(LOCK_NOT_AVAILABLE)?;
            }
            Ok(Step::Done)
        })
        .map(drop)
    }
}

impl Run {
    pub fn new(call: Call, query: Query, command: CommandNo, now: locklab_sim::Now) -> Run {
        let (began, started, journal) = (now.mono, now.wall.into(), Vec::new());
        Run {
            call,
            query,
            began,
            stall: None,
            started,
            command,
            journal,
            is_first_query: false,
            has_acted: false,
            has_worked: false,
            has_waited: false,
            has_paused: false,
            pauses: 0,
        }
    }

    /// Runs it as far as it goes. One that is to commit has then passed all its checks.
    pub fn advance(
        &mut self,
        db: &mut Postgresql,
        plan: &'static Plan,
        races: &mut dyn Races,
    ) -> Result<Reply> {
        let meter = Meter::default();
        meter.approximations.set(plan.approximations);
        let result = self.run_on(db, plan, races, &meter);
        db.approximations = db.approximations.union(meter.approximations.get());
        result
    }

    fn run_on(
        &mut self,
        db: &mut Postgresql,
        plan: &'static Plan,
        races: &mut dyn Races,
        meter: &Meter,
    ) -> Result<Reply> {
        let (me, params, command) = (
            Writer {
                conn: self.call.conn,
                command: self.command,
            },
            self.query.params.clone(),
            self.query.statement.command(),
        );
        let is_repeating = self.stall.take().is_some() || self.has_waited;
        let store = Store::Live(RefCell::new(Live {
            db,
            run: self,
            races,
            cursor: 0,
            is_repeating,
            command: me.command,
            events: Vec::new(),
        }));
        let latest = Snapshot {
            reader: Some(me),
            ..Snapshot::LATEST
        };
        let (now, isolation, is_explicit, is_read_only) = {
            let mut live = store.live()?;
            let transaction = live.db.transaction(me.conn);
            (
                transaction.began,
                transaction.isolation,
                transaction.is_explicit,
                transaction.state.is_read_only,
            )
        };
        let mut exec = Exec::new(&store, plan, &params, (latest, now), meter);
        exec.keeps_its_snapshot = isolation >= crate::sql::tree::Isolation::RepeatableRead;
        let mut reply = Reply::OK;
        match command {
            Command::Control(Control::Utility(Utility::Lock { waits, .. })) => {
                store.live()?.db.require_block(me.conn)?;
                store.lock_tables(plan, me, *waits)?;
            }
            Command::Control(Control::Utility(Utility::Constraints {
                names,
                are_deferred,
            })) => exec.set_constraints(names, *are_deferred)?,
            Command::Control(_) => {}
            _ => {
                // A snapshot that lasts is taken before the wait for a table, and any other after it.
                if exec.keeps_its_snapshot {
                    {
                        let live = &mut *store.live()?;
                        live.run.is_first_query |= !live.db.transaction(me.conn).has_queried;
                    }
                    exec.take_snapshot()?;
                }
                store.lock_tables(plan, me, true)?;
                exec.take_snapshot()?;
                exec.compute_constants()?;
                if is_read_only && plan.touches_rows() {
                    return Err(READ_ONLY);
                }
                reply = exec.reply()?;
            }
        }
        let commits = !is_explicit || matches!(command, Command::Control(Control::Commit));
        exec.fire_events(commits)?;
        let live = &mut *store.live()?;
        if !is_explicit && live.run.has_acted {
            live.pause(RacePoint::BeforeCommit)?;
        }
        if commits {
            live.db.serializable.prepare(me.conn)?;
        }
        live.db.transaction(me.conn).command = live.command + 1;
        Ok(reply)
    }
}

/// Answers a read from committed rows.
pub fn peek(
    db: &Postgresql,
    plan: &'static Plan,
    params: &[Value],
    now: DateTime,
) -> Option<Reply> {
    let (store, meter) = (Store::Committed(db), Meter::default());
    let only_reads = matches!(plan.action, Some(Action::Select(_))) && !plan.touches_rows();
    only_reads.then(|| {
        Exec::new(&store, plan, params, (Snapshot::LATEST, now), &meter)
            .reply()
            .unwrap_or_else(|code| Reply::Error(code.in_postgresql()))
    })
}

impl<'s, 'a> Exec<'s, 'a> {
    fn new(
        store: &'s Store<'a>,
        plan: &'static Plan,
        params: &'s [Value],
        (snapshot, now): (Snapshot, DateTime),
        meter: &'s Meter,
    ) -> Self {
        let results = RefCell::new(vec![None; plan.common.len() + plan.nested.len()]);
        Exec {
            store,
            plan,
            params,
            snapshot,
            now,
            keeps_its_snapshot: false,
            is_serializable: false,
            crosscheck: None,
            meter,
            results,
        }
    }

    fn me(&self) -> Result<Writer> {
        self.snapshot.reader.ok_or(ErrorCode::UNSUPPORTED)
    }

    fn approximate(&self, how: Approximation) {
        let met = &self.meter.approximations;
        met.set(met.get().with(how));
    }

    /// The planner computes them, so one that fails does so even if no row needs it.
    fn compute_constants(&self) -> Result {
        for constant in &self.plan.constants {
            match self.scope(&[]).value(&constant.expr) {
                Err(code) if code.is_beyond_the_model() => {}
                Err(code) if constant.is_surely_computed => return Err(code),
                Err(_) => self.approximate(Approximation::ConditionOrder),
                Ok(_) => {}
            }
        }
        Ok(())
    }

    fn take_snapshot(&mut self) -> Result {
        let conn = self.me()?.conn;
        self.snapshot.commits = self
            .store
            .once(|live| live.db.snapshot(conn).map(Step::Number))?
            .number();
        self.is_serializable = self.store.read(|db| db.serializable.watches(conn));
        Ok(())
    }

    fn scope<'f>(&'f self, frame: &'f [Value]) -> Scope<'f> {
        Scope {
            frame,
            host: self,
            ..Scope::new(self.params, self.now)
        }
    }

    /// A step that others can notice. They may get in before it, if it is not all that the statement does.
    /// To take a snapshot counts, where the lock does not make up for what that misses.
    fn act(&self, step: impl FnOnce(&mut Live<'a>, Writer) -> Result<Step>) -> Result<Step> {
        let (me, mut live) = (self.me()?, self.store.live()?);
        match (live.run.has_waited, live.run.has_acted) {
            (false, true) => live.pause(RacePoint::BetweenLocks)?,
            (false, false) if self.plan.trusts_its_snapshot || live.run.is_first_query => {
                live.pause(RacePoint::AfterLooking)?
            }
            _ => {}
        }
        drop(live);
        self.store.once(|live| {
            live.run.has_acted = true;
            step(live, me)
        })
    }

    fn reply(&self) -> Result<Reply> {
        let Output {
            rows,
            count,
            generated_key,
        } = self.run()?;
        let kinds = &self.plan.kinds;
        let in_text = self.store.read(|db| db.answers_in_text);
        let is_spelled = |row: &Row| {
            in_text
                || row.iter().zip(kinds).any(|(value, kind)| {
                    matches!(value, Value::Json(_)) || matches!(kind, Type::Char(_))
                })
        };
        let cell = |(value, kind): (&Value, &Type)| match value {
            Value::Null | Value::Int(_) => value.clone(),
            _ if in_text => text::write(value, *kind).as_str().into(),
            _ => for_client(value, *kind),
        };
        let spell = |row: &Row| row.iter().zip(kinds).map(cell).collect();
        Ok(match kinds.is_empty() {
            true => Reply::Done {
                changed: count,
                matched: count,
                generated_key,
            },
            false if rows.iter().any(is_spelled) => Reply::Rows(rows.iter().map(spell).collect()),
            false => Reply::Rows(rows),
        })
    }

    fn run(&self) -> Result<Output> {
        let output = self
            .plan
            .action
            .as_ref()
            .map_or(Ok(Output::default()), |action| self.action(action))?;
        // A table of WITH that writes runs even if nothing reads it.
        for (nth, action) in self.plan.common.iter().enumerate().rev() {
            if !matches!(action, Action::Select(_)) {
                self.common(nth)?;
            }
        }
        Ok(output)
    }

    fn action(&self, action: &Action) -> Result<Output> {
        let frame = &mut vec![Value::Null; self.plan.slots];
        match action {
            Action::Select(select) => {
                let mut rows = Rows::default();
                self.select(select, frame, &mut rows)?;
                Ok(Output {
                    rows,
                    ..Output::default()
                })
            }
            Action::Insert(insert) => self.insert(insert, frame),
            Action::Modify(modify) => self.modify(modify, frame),
        }
    }

    fn remembered(
        &self,
        nth: usize,
        compute: impl FnOnce() -> Result<Rc<Rows>>,
    ) -> Result<Rc<Rows>> {
        let known = self.results.borrow()[nth].clone();
        let rows = known.map_or_else(compute, Ok)?;
        self.results.borrow_mut()[nth] = Some(rows.clone());
        Ok(rows)
    }

    fn common(&self, nth: usize) -> Result<Rc<Rows>> {
        self.remembered(nth, || {
            Ok(Rc::new(self.action(&self.plan.common[nth])?.rows))
        })
    }

    fn nested(&self, id: usize, frame: &[Value]) -> Result<Rc<Rows>> {
        let (mut rows, frame) = (Rows::default(), &mut frame.to_vec());
        self.plan.nested[id]
            .parts
            .iter()
            .try_for_each(|part| self.select(part, frame, &mut rows))?;
        Ok(Rc::new(rows))
    }
}

impl Host for Exec<'_, '_> {
    fn spend(&self, steps: usize) -> Result {
        let spent = &self.meter.steps;
        spent.set(spent.get().saturating_add(steps));
        (spent.get() <= limits::STEPS)
            .then_some(())
            .ok_or(ErrorCode::TOO_MUCH_WORK)
    }

    fn compares(&self, left: &Value, right: &Value, _: Collation) {
        if !has_sure_order(left, right) {
            self.approximate(Approximation::Collation);
        }
    }

    fn call(&self, id: usize, args: &[Value]) -> Outcome {
        self.hosted(self.plan.calls[id], args)
    }

    fn rows(&self, id: usize, frame: &[Value]) -> Result<Rc<Rows>> {
        match self.plan.nested[id].is_correlated {
            true => self.nested(id, frame),
            false => self.remembered(self.plan.common.len() + id, || self.nested(id, frame)),
        }
    }
}
