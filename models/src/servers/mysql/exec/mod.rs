//! Runs statements.
//!
//! A statement is a plain recursive function. One that must wait gives up, and later runs again
//! from its start, taking from its [`Journal`] the results of all that it has already done.

mod cost;
mod group;
mod insert;
mod join;
mod journal;
mod lookup;
mod merge;
mod modify;
mod optimizer;
mod row;
mod scan;
mod select;
mod window;
mod write;

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use crate::sql::collation::Collation;
use crate::{Approximation, Approximations};

use locklab_sim::{Call, RequestId};
use smallvec::{SmallVec, smallvec};

use self::journal::{Journal, Live};
use self::optimizer::{Chosen, Way};
pub use self::row::{Draft, check, generate};
use super::innodb::entry::Sight;
use super::innodb::transaction::{Mark, TrxId};
use super::innodb::{InnoDb, Stop};
use super::plan::schema::{Schema, TableId};
use super::plan::{Action, Plan, ReadLocks};
use super::settings::Settings;
use super::{DateTime, ErrorCode, Query, Reply, Rows, Value};
pub use crate::servers::database::races::{Counter, PlanTaken, RacePoint, Races};
use crate::sql::eval::{Host, Outcome, Scope};
use crate::sql::limits;
use crate::sql::tree::{Expr, Isolation, Locking, Variable};

type Result<T, E = ErrorCode> = std::result::Result<T, E>;
type Frame = SmallVec<[Value; 12]>;

/// What IGNORE skips a row for.
const IGNORED: [ErrorCode; 4] = [
    ErrorCode::DUPLICATE_KEY,
    ErrorCode::NO_PARENT_ROW,
    ErrorCode::ROW_IS_REFERENCED,
    ErrorCode::CHECK_VIOLATED,
];

/// A shortcut that follows from the state around it, and so is left out of the hash.
#[derive(Clone, Copy, Debug)]
struct Derived<T>(T);

impl<T> Hash for Derived<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// What the receiver of a row says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    /// The row fails a condition, so below REPEATABLE READ its lock is given back.
    Rejected,
    Enough,
}

/// A statement under way.
#[derive(Clone, Hash)]
pub struct Run {
    pub call: Call,
    pub query: Query,
    /// Where the transaction was when the statement began.
    pub mark: Mark,
    /// NOW() is fixed when a statement begins.
    now: DateTime,
    plan: Derived<&'static Plan>,
    /// What it takes on a table that has no locking clause.
    implied: Derived<Option<Locking>>,
    journal: Journal,
}

impl Run {
    pub fn new(
        call: Call,
        query: Query,
        plan: &'static Plan,
        mark: Mark,
        now: DateTime,
        settings: &Settings,
    ) -> Run {
        let isolation = settings.current.isolation;
        let locks = match plan.read_locks {
            ReadLocks::InSerializableTransaction => {
                isolation == Isolation::Serializable && settings.spans_statements()
            }
            ReadLocks::FromRepeatableRead => isolation >= Isolation::RepeatableRead,
            ReadLocks::Always => true,
        };
        let implied = Derived(locks.then_some(Locking::SHARED));
        Run {
            call,
            query,
            mark,
            now,
            plan: Derived(plan),
            implied,
            journal: Journal::default(),
        }
    }

    /// Goes on until it ends or must stop.
    pub fn advance(
        &mut self,
        db: &mut InnoDb,
        trx: TrxId,
        settings: &mut Settings,
        races: &mut dyn Races,
    ) -> Result<Reply, Stop> {
        db.race_after_waking(trx, races)?;
        let (plan, schema) = (self.plan.0, db.schema);
        // With no snapshot, others can write between one row and the next.
        let reads_dirty = settings.current.isolation == Isolation::ReadUncommitted;
        let store = if reads_dirty || self.locked_tables().next().is_some() {
            Store::Live(RefCell::new(Live::new(db, trx, races, &mut self.journal)))
        } else {
            Store::snapshot(db, db.next_sight(trx), Some((races, db[trx].by)))
        };
        let exec = Exec::new(
            plan,
            schema,
            &self.query.params,
            self.now,
            settings,
            store,
            self.implied.0,
        );
        let outcome = exec
            .run()
            .and_then(|reply| exec.race_to_commit().map(|()| reply));
        let assigned = exec.assigned.into_inner();
        let (approximations, locks_a_range) = (exec.approximations.get(), exec.locks_a_range.get());
        let mut stop = None;
        match exec.store {
            Store::Live(live) => stop = live.into_inner().stop,
            Store::Snapshot {
                has_read, serial, ..
            } => {
                db.serial = serial.get();
                if has_read.get() {
                    db.sight(trx);
                }
            }
        }
        db.approximations = db.approximations.union(approximations);
        if plan.has_unsure_digits {
            db.approximate(Approximation::Digits);
        }
        if locks_a_range && self.locked_tables().any(|table| db.pages(table) > 1.0) {
            db.approximate(Approximation::Pages);
        }
        stop.map_or(Ok(()), Err)?;
        for (variable, value) in assigned {
            settings.remember(variable, value);
        }
        Ok(outcome?)
    }

    fn locked_tables(&self) -> impl Iterator<Item = TableId> {
        let uses = self.plan.0.uses.iter();
        uses.filter(|(_, locking)| locking.or(self.implied.0).is_some())
            .map(|(table, _)| *table)
    }

    /// Whether the statement could lock or write in a table.
    pub fn may_lock(&self, schema: &Schema, table: TableId) -> bool {
        let has_foreign_keys = || {
            let mut indexes = schema.indexes[schema.tables[table].indexes.clone()].iter();
            indexes.any(|index| !index.parents.is_empty() || !index.children.is_empty())
        };
        self.locked_tables().any(|locked| locked == table)
            || self.plan.0.written().next().is_some() && has_foreign_keys()
    }

    /// Whether the lock that it waited for was the last one that it needs.
    pub fn needs_no_more_locks(&self, db: &InnoDb) -> bool {
        let only_searches = match &self.plan.0.action {
            Action::Select(..) => true,
            Action::Modify(modify) => modify
                .targets
                .iter()
                .all(|target| !target.assignments.is_empty() && target.moves_in.is_empty()),
            Action::Insert(_) | Action::Session => false,
        };
        only_searches && self.plan.0.uses.len() == 1 && self.journal.is_at_only_row(db)
    }
}

/// Answers a SELECT from committed data, whatever locks it asks for.
pub fn peek(db: &InnoDb, plan: &'static Plan, params: &[Value], now: DateTime) -> Option<Reply> {
    if !matches!(plan.action, Action::Select(..)) {
        return None;
    }
    let (store, settings) = (
        Store::snapshot(db, Sight::COMMITTED, None),
        Settings::default(),
    );
    let exec = Exec::new(plan, db.schema, params, now, &settings, store, None);
    Some(exec.run().unwrap_or_else(Reply::Error))
}

enum Store<'a> {
    /// For a statement that locks nothing, and so never stops.
    Snapshot {
        db: &'a InnoDb,
        sight: Sight,
        /// A WHERE clause that nothing can meet reads nothing, and makes no snapshot.
        has_read: Cell<bool>,
        serial: Cell<i64>,
        /// Who gives ids, and to whom.
        giver: Option<(RefCell<&'a mut dyn Races>, Option<RequestId>)>,
    },
    Live(RefCell<Live<'a>>),
}

impl<'a> Store<'a> {
    fn snapshot(
        db: &'a InnoDb,
        sight: Sight,
        giver: Option<(&'a mut dyn Races, Option<RequestId>)>,
    ) -> Store<'a> {
        Store::Snapshot {
            db,
            sight,
            has_read: Cell::new(false),
            serial: Cell::new(db.serial),
            giver: giver.map(|(races, to)| (RefCell::new(races), to)),
        }
    }
}

/// What is worked out only once for a statement, each under a number.
struct Memo<T>(RefCell<SmallVec<[(usize, T); 1]>>);

impl<T: Clone> Memo<T> {
    fn new() -> Memo<T> {
        Memo(RefCell::default())
    }

    fn get(&self, wanted: usize) -> Option<T> {
        let known = self.0.borrow();
        let (_, value) = known.iter().find(|(number, _)| *number == wanted)?;
        Some(value.clone())
    }

    fn put(&self, number: usize, value: T) {
        self.0.borrow_mut().push((number, value));
    }
}

/// One attempt at a statement.
struct Exec<'a> {
    plan: &'static Plan,
    schema: &'static Schema,
    params: &'a [Value],
    now: DateTime,
    settings: &'a Settings,
    store: Store<'a>,
    implied: Option<Locking>,
    strict: bool,
    /// The steps that it may yet take.
    fuel: Cell<usize>,
    has_raced_to_commit: Cell<bool>,
    approximations: Cell<Approximations>,
    locks_a_range: Cell<bool>,
    /// What it has stored in variables, which the session gets when it ends.
    assigned: RefCell<SmallVec<[(Variable, Value); 1]>>,
    /// The rows of the subqueries that run only once, each under its number or its join's address.
    results: Memo<Rc<Rows>>,
    /// The optimizer chooses once for each statement. Each choice is under its subject's address.
    ways: Memo<Way>,
    routes: Memo<Chosen>,
}

impl<'a> Exec<'a> {
    fn new(
        plan: &'static Plan,
        schema: &'static Schema,
        params: &'a [Value],
        now: DateTime,
        settings: &'a Settings,
        store: Store<'a>,
        implied: Option<Locking>,
    ) -> Exec<'a> {
        let strict = settings.mode.strict
            && match &plan.action {
                Action::Insert(insert) => !insert.ignore,
                Action::Modify(modify) => !modify.ignore,
                Action::Select(..) | Action::Session => false,
            };
        Exec {
            plan,
            schema,
            params,
            now,
            settings,
            store,
            implied,
            strict,
            fuel: Cell::new(limits::STEPS),
            has_raced_to_commit: Cell::new(false),
            approximations: Cell::default(),
            locks_a_range: Cell::new(false),
            assigned: RefCell::default(),
            results: Memo::new(),
            ways: Memo::new(),
            routes: Memo::new(),
        }
    }

    fn run(&self) -> Result<Reply> {
        let mut frame: Frame = smallvec![Value::Null; self.plan.slots];
        match &self.plan.action {
            Action::Select(select, variables) if variables.is_empty() => {
                Ok(Reply::Rows(self.select(select, &mut frame)?))
            }
            Action::Select(select, variables) => {
                let rows = self.select(select, &mut frame)?;
                for (variable, value) in variables
                    .iter()
                    .zip(rows.first().into_iter().flat_map(|row| row.iter()))
                {
                    self.set(variable, value.clone())?;
                }
                let count =
                    u64::from(self.plan.read_locks != ReadLocks::Always && !rows.is_empty());
                match rows.len() {
                    0 | 1 => Ok(Reply::Done {
                        changed: count,
                        matched: count,
                        generated_key: None,
                    }),
                    _ => Err(ErrorCode::TOO_MANY_ROWS),
                }
            }
            Action::Insert(insert) => self.insert(insert, &mut frame),
            Action::Modify(modify) => self.modify(modify, &mut frame),
            Action::Session => Err(ErrorCode::UNSUPPORTED),
        }
    }

    fn race_to_commit(&self) -> Result<()> {
        if self.settings.spans_statements()
            || self.has_raced_to_commit.get()
            || !matches!(self.store, Store::Live(_))
        {
            return Ok(());
        }
        self.stop_at(|live| live.db.race_before_commit(live.trx, live.races))
    }

    fn approximate(&self, how: Approximation) {
        self.approximations.set(self.approximations.get().with(how));
    }

    /// Pays for values that are kept until the statement ends.
    fn keep(&self, values: &[Value]) -> Result<()> {
        self.spend(limits::STEPS_PER_KEPT_VALUE * values.len())
    }

    fn scope<'s>(&'s self, frame: &'s [Value]) -> Scope<'s> {
        Scope {
            frame,
            host: self,
            strict: self.strict,
            ..Scope::new(self.params, self.now)
        }
    }

    /// The value of a LIMIT or an OFFSET.
    fn count(&self, expr: Option<&Expr>) -> Result<Option<usize>> {
        let count = |expr| {
            let count = self.scope(&[]).value(expr)?.as_int();
            count
                .and_then(|count| usize::try_from(count).ok())
                .ok_or(ErrorCode::WRONG_ARGUMENTS)
        };
        expr.map(count).transpose()
    }

    fn last_assigned(&self, wanted: &Variable) -> Option<Value> {
        let assigned = self.assigned.borrow();
        assigned
            .iter()
            .find(|(variable, _)| variable == wanted)
            .map(|(_, value)| value.clone())
    }

    /// What the statement has passed to `LAST_INSERT_ID`, which the client gets as its key.
    fn chosen_key(&self) -> Option<i64> {
        self.last_assigned(&Variable::LastInsertId)
            .map(|value| value.rounded())
    }
}

impl Host for Exec<'_> {
    #[inline]
    fn spend(&self, steps: usize) -> Result<()> {
        let left = self.fuel.get().checked_sub(steps);
        self.fuel.set(left.unwrap_or(0));
        left.map(drop).ok_or(ErrorCode::TOO_MUCH_WORK)
    }

    fn get(&self, variable: &Variable) -> Outcome {
        self.last_assigned(variable)
            .map_or_else(|| self.settings.get(variable), Ok)
    }

    fn set(&self, variable: &Variable, value: Value) -> Result<()> {
        let mut assigned = self.assigned.borrow_mut();
        assigned.retain(|(earlier, _)| earlier != variable);
        assigned.push((variable.clone(), value));
        Ok(())
    }

    fn orders(&self, value: &Value, collation: Collation) {
        if !collation.surely_places(value) {
            self.approximate(Approximation::LetterOrder);
        }
    }

    fn rounds(&self) {
        self.approximate(Approximation::Digits);
    }

    fn serial(&self) -> Outcome {
        Ok(Value::Int(match &self.store {
            Store::Snapshot { serial, giver, .. } => {
                let next = serial.get() + 1;
                let given = giver.as_ref().map_or(next, |(races, to)| {
                    races.borrow_mut().give(*to, Counter::Serial, next)
                });
                serial.set(given.max(next));
                given
            }
            Store::Live(_) => self.once(|live| {
                let (to, next) = (live.db[live.trx].by, live.db.serial + 1);
                let given = live.races.give(to, Counter::Serial, next);
                live.db.serial = given.max(next);
                Ok(given)
            })?,
        }))
    }

    fn rows(&self, id: usize, frame: &[Value]) -> Result<Rc<Rows>> {
        if let Some(rows) = self.results.get(id) {
            return Ok(rows);
        }
        let nested = &self.plan.nested[id];
        self.spend(frame.len())?;
        let (mut frame, mut rows) = (Frame::from(frame), Rows::default());
        for part in &nested.parts {
            self.each_row(part, &mut frame, &mut |row| {
                rows.push(row);
                Ok(())
            })?;
        }
        let rows = Rc::new(rows);
        if !nested.correlated {
            self.results.put(id, rows.clone());
        }
        Ok(rows)
    }
}
