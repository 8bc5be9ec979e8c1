//! Binds a statement to a schema, so that running it looks up no name.
//!
//! Every column of every table in a statement has a slot in one frame. A join fills the slots table
//! by table, and a subquery finds the outer row there.

pub mod access;
mod arguments;
mod binder;
pub mod bound;
mod comparing;
mod converting;
mod dependence;
mod from;
pub mod index;
pub mod join;
mod keys;
mod mixtures;
pub mod path;
pub mod ranges;
pub mod schema;
pub mod select;
mod shape;
mod typing;
pub mod write;

use self::binder::Binder;
pub use self::binder::on_its_own;
use self::schema::{Schema, TableId, same_name};
use self::select::Select;
use self::write::{Insert, Modify};
use super::{ErrorCode, SqlError};
use crate::sql::tree::{self, Command, Locking, Source, Variable};
use crate::sql::types::Type;

type Result<T> = std::result::Result<T, SqlError>;

#[derive(Debug)]
pub struct Plan {
    pub action: Action,
    /// Its subqueries and derived tables.
    pub nested: Vec<Nested>,
    /// The size of its frame.
    pub slots: usize,
    /// Each use of a table, with the lock that it asks for.
    pub uses: Vec<(TableId, Option<Locking>)>,
    pub read_locks: ReadLocks,
    /// See [`Approximation::Digits`](crate::Approximation::Digits).
    pub has_unsure_digits: bool,
}

#[derive(Debug)]
pub enum Action {
    /// With variables to store the one row in, or with none to return the rows.
    Select(Select, Vec<Variable>),
    Insert(Insert),
    Modify(Modify),
    /// The statement concerns only the session.
    Session,
}

/// When a statement takes shared locks on a table that it reads without a locking clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadLocks {
    InSerializableTransaction,
    FromRepeatableRead,
    Always,
}

#[derive(Debug)]
pub struct Nested {
    pub parts: Vec<Select>,
    /// It reads outer columns. Otherwise it runs once for the statement.
    pub correlated: bool,
}

impl Plan {
    pub fn bind(command: &Command, schema: &Schema) -> Result<Plan> {
        let mut binder = Binder::new(schema);
        binder.is_strict = matches!(
            command,
            Command::Insert(tree::Insert { ignore: false, .. })
                | Command::Modify(tree::Modify { ignore: false, .. })
        );
        let (action, read_locks) = match command {
            Command::Select(select) => (
                Action::Select(binder.select(select)?, Vec::new()),
                ReadLocks::InSerializableTransaction,
            ),
            Command::Store {
                select,
                variables,
                by_set,
            } => {
                let select = binder.select(select)?;
                if select.items.len() != variables.len() {
                    return Err(SqlError::new(
                        ErrorCode::COLUMN_COUNT,
                        "INTO needs one variable for each column",
                    ));
                }
                let locks = if *by_set {
                    ReadLocks::Always
                } else {
                    ReadLocks::InSerializableTransaction
                };
                (Action::Select(select, variables.clone()), locks)
            }
            Command::Insert(insert) => {
                let locks = if insert.select.is_some() {
                    ReadLocks::FromRepeatableRead
                } else {
                    ReadLocks::Always
                };
                (Action::Insert(binder.insert(insert)?), locks)
            }
            Command::Modify(modify) => {
                let updates_one = !modify.assignments.is_empty()
                    && matches!(modify.search.from, Some(Source::Table(_)));
                let locks = if updates_one {
                    ReadLocks::FromRepeatableRead
                } else {
                    ReadLocks::Always
                };
                (Action::Modify(binder.modify(modify)?), locks)
            }
            Command::NamedLock {
                rest: Some(rest), ..
            } => return Plan::bind(rest, schema),
            Command::NamedLock { .. } | Command::Control(_) => {
                (Action::Session, ReadLocks::InSerializableTransaction)
            }
            Command::Define(definition) => {
                return Err(SqlError::unsupported(format!(
                    "{} after the set-up",
                    definition.words()
                )));
            }
        };
        let mut read = binder.slots.iter().filter(|slot| slot.used);
        let plan = Plan {
            has_unsure_digits: binder.has_time_from_text.get()
                || read.any(|slot| {
                    matches!(
                        slot.kind,
                        Some(Type::Decimal {
                            is_binary: true,
                            ..
                        })
                    )
                }),
            action,
            slots: binder.slot_count(),
            nested: binder.nested,
            uses: binder.uses,
            read_locks,
        };
        plan.refuse_routines(schema)?;
        Ok(plan)
    }

    /// The tables whose rows it changes itself, and not by a cascade.
    pub fn written(&self) -> impl Iterator<Item = TableId> {
        let (inserted, targets) = match &self.action {
            Action::Insert(insert) => (Some(insert.table), &[][..]),
            Action::Modify(modify) => (None, &modify.targets[..]),
            Action::Select(..) | Action::Session => (None, &[][..]),
        };
        inserted
            .into_iter()
            .chain(targets.iter().map(|target| target.table))
    }

    /// Whether a read-only transaction refuses it.
    pub fn locks_exclusively(&self) -> bool {
        self.uses
            .iter()
            .any(|(_, locking)| locking.is_some_and(|locking| locking.exclusive))
    }

    /// The model runs no routine, so it can tell nothing of a table that one changes.
    fn refuse_routines(&self, schema: &Schema) -> Result<()> {
        for routine in &schema.routines {
            let name = |table: TableId| &schema.tables[table].name;
            let sets_off = |table: &TableId| {
                routine
                    .on
                    .as_ref()
                    .is_some_and(|on| same_name(on, name(*table)))
            };
            let is_changed = |table: &TableId| {
                routine
                    .writes
                    .iter()
                    .any(|word| same_name(word, name(*table)))
            };
            let mut used = self.uses.iter().map(|(table, _)| *table);
            if let Some(table) = self
                .written()
                .find(sets_off)
                .or_else(|| used.find(is_changed))
            {
                let message = format!(
                    "the {} `{}` of the set-up acts on `{}`, and locklab runs no {0}; remove it, and write its statements as steps",
                    routine.kind,
                    routine.name,
                    name(table)
                );
                return Err(SqlError::new(ErrorCode::UNSUPPORTED, message));
            }
        }
        Ok(())
    }
}
