//! Binds a statement to a schema and to the types of its parameters, so that running it looks up no
//! name and settles no type.
//!
//! Every column of every table in a statement has a slot in one frame. After a table's columns comes a
//! slot for the place of its current row, which is NULL where an outer join has found none.

mod binder;
mod calls;
pub mod evaluation;
mod expr;
pub mod from;
pub mod paths;
pub mod select;
pub mod write;

use std::sync::OnceLock;

use smallvec::SmallVec;
use smol_str::SmolStr;

use self::binder::Binder;
pub use self::calls::{Advisory, Call};
use self::evaluation::Constant;
use self::select::Select;
use self::write::{Insert, Modify};
use super::functions::Coerce;
use super::schema::{Index, Schema, TableId};
use super::types::Type;
use super::types::cast::Coercion;
use crate::servers::database::Statement;
use crate::sql::tree::{
    Command, Comparison, Control, Expr, IfLocked, IndexDef, IndexRule, Name, Op, TableMode, Utility,
};
use crate::sql::{Dialect, SqlError, Value};
use crate::{Approximation, Approximations};

type Result<T> = std::result::Result<T, SqlError>;

#[derive(Debug)]
pub struct Plan {
    /// `None` for a statement that concerns only the session or its transaction.
    pub action: Option<Action>,
    /// The tables of its WITH.
    pub common: Vec<Action>,
    /// Its subqueries and derived tables.
    pub nested: Vec<Nested>,
    pub calls: Vec<Call>,
    /// The size of its frame.
    pub slots: usize,
    /// The lock that it takes on each table before it reads any.
    pub table_locks: Vec<(TableId, TableMode)>,
    /// Of its result's columns.
    pub labels: Vec<SmolStr>,
    pub kinds: Vec<Type>,
    /// For each parameter, the type that a driver would have to send it as, if not its own.
    pub sent_as: Vec<Option<Type>>,
    /// A commit between its snapshot and its first lock can change its outcome. That is so unless it only
    /// waits for one row that it finds by a key, and then tests that again.
    pub trusts_its_snapshot: bool,
    pub constants: Vec<Constant>,
    /// Those that apply whatever the rows are.
    pub approximations: Approximations,
}

#[derive(Debug)]
pub enum Action {
    Select(Select),
    Insert(Insert),
    Modify(Modify),
}

impl Action {
    fn as_select(&self) -> Option<&Select> {
        match self {
            Action::Select(select) => Some(select),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Nested {
    /// Those of a UNION ALL, or just one.
    pub parts: Vec<Select>,
    /// It reads outer columns. Otherwise it runs once for the statement.
    pub is_correlated: bool,
}

/// The label and the type of each column of a result.
type Columns = Vec<(SmolStr, Type)>;

/// A statement's plans. The list only grows, so that reading it takes no lock.
#[derive(Default)]
pub struct Plans(OnceLock<Box<Binding>>);

struct Binding {
    schema: &'static Schema,
    parameters: Vec<Type>,
    plan: Result<Plan>,
    next: Plans,
}

impl Plans {
    pub(super) fn get(
        &'static self,
        statement: Statement,
        schema: &'static Schema,
        params: &[Value],
    ) -> Result<&'static Plan> {
        let (parameters, mut link): (SmallVec<[_; 4]>, _) =
            (params.iter().map(Type::of).collect(), self);
        loop {
            let bind = || {
                Box::new(Binding {
                    schema,
                    parameters: parameters.to_vec(),
                    plan: Plan::bind(statement, schema, &parameters),
                    next: Plans::default(),
                })
            };
            let binding = link.0.get_or_init(bind);
            if std::ptr::eq(binding.schema, schema) && binding.parameters[..] == parameters[..] {
                return binding.plan.as_ref().map_err(SqlError::clone);
            }
            link = &binding.next;
        }
    }
}

impl Plan {
    fn bind(statement: Statement, schema: &Schema, parameters: &[Type]) -> Result<Plan> {
        calls::refuse_unknown(statement)?;
        let mut binder = Binder::new(schema, parameters);
        let mut common = Vec::new();
        for table in statement.computed() {
            let (action, columns) = binder.action(&table.command)?;
            binder.common.push((
                table.name.clone(),
                binder::renamed(columns, &table.columns)?,
            ));
            common.push(action);
        }
        let (action, columns) = match statement.command() {
            Command::Control(Control::Utility(Utility::Lock { tables, mode, .. })) => {
                for name in tables {
                    binder.use_table(name, *mode)?;
                }
                (None, Vec::new())
            }
            Command::Control(Control::Utility(Utility::Show(name))) => {
                (None, vec![(name.clone(), Type::TEXT)])
            }
            Command::Control(_) => (None, Vec::new()),
            other => binder
                .action(other)
                .map(|(action, columns)| (Some(action), columns))?,
        };
        // Such a table is computed whole here. PostgreSQL stops where its reader does, and so locks fewer rows.
        let locks_all = |action: &Action| matches!(action, Action::Select(select) if !select.locks.is_empty() && select.limit.is_none());
        let mut selects = binder
            .nested
            .iter()
            .flat_map(|nested| &nested.parts)
            .chain(action.iter().chain(&common).filter_map(Action::as_select));
        let stops_early = |select: &Select| {
            let mut leaves = select.search.from.leaves().into_iter();
            select.limit.is_some()
                && select.order.is_empty()
                && select.grouping.is_none()
                && leaves.any(
                    |(leaf, _)| matches!(leaf, from::Leaf::Common(nth) if locks_all(&common[*nth])),
                )
        };
        if selects.any(stops_early) {
            return Err(SqlError::unsupported(
                "a LIMIT or an EXISTS over a table of WITH that locks rows and has no LIMIT",
            ));
        }
        let finds_one_row = match &action {
            Some(Action::Select(Select { search, .. }) | Action::Modify(Modify { search, .. })) => {
                search.from.is_by_key(schema)
            }
            _ => true,
        };
        let only_tries = matches!(&action, Some(Action::Select(select))
            if select.locks.iter().any(|lock| lock.if_locked != IfLocked::Wait));
        let is_advisory = |call: &Call| matches!(call, Call::Advisory(_));
        let locks_beside_rows =
            !binder.table_locks.is_empty() && binder.calls.iter().any(is_advisory);
        let (labels, kinds) = columns.into_iter().unzip();
        let mut plan = Plan {
            trusts_its_snapshot: !finds_one_row
                || !binder.nested.is_empty()
                || !common.is_empty()
                || only_tries
                || locks_beside_rows,
            action,
            common,
            slots: binder.slots.len(),
            nested: binder.nested,
            calls: binder.calls,
            table_locks: binder.table_locks,
            sent_as: binder.sent_as,
            labels,
            kinds,
            constants: Vec::new(),
            approximations: binder.approximations,
        };
        plan.constants = plan.find_constants();
        if plan.depends_on_condition_order() {
            plan.approximations = plan.approximations.with(Approximation::ConditionOrder);
        }
        Ok(plan)
    }

    /// Whether it writes or locks rows, which a read-only transaction refuses.
    pub fn touches_rows(&self) -> bool {
        self.table_locks
            .iter()
            .any(|(_, mode)| *mode > TableMode::AccessShare)
    }
}

impl Binder<'_> {
    fn action(&mut self, command: &Command) -> Result<(Action, Columns)> {
        Ok(match command {
            Command::Select(select) => {
                let mut select = self.select(select, true)?;
                let columns = select.settle_types();
                (Action::Select(select), columns)
            }
            Command::Insert(insert) => self
                .insert(insert)
                .map(|(insert, columns)| (Action::Insert(insert), columns))?,
            Command::Modify(modify) => self
                .modify(modify)
                .map(|(modify, columns)| (Action::Modify(modify), columns))?,
            Command::Define(definition) => {
                return Err(SqlError::unsupported(format!(
                    "{} after the set-up",
                    definition.words()
                )));
            }
            _ => return Err(SqlError::of_dialect(Dialect::Mysql, "this statement")),
        })
    }
}

/// Binds an index of a table.
pub fn index(schema: &Schema, table: TableId, def: &IndexDef) -> Result<Index> {
    let mut binder = Binder::new(schema, &[]);
    let operators = match &def.rule {
        IndexRule::Exclusion(operators) => &operators[..],
        _ => &[],
    };
    // The frame of an exclusion constraint begins with its two rows.
    let conflict = binder.in_block(|binder| {
        for called in ["one", "other"] {
            binder.add_table(table, &called.into())?;
        }
        let of = |row: &str, part: &Expr| {
            part.map(&mut |part| match part {
                Expr::Name(name) => Some(Expr::Name(Name {
                    table: Some(row.into()),
                    ..name.clone()
                })),
                _ => None,
            })
        };
        let tests = def.parts.iter().zip(operators).map(|(part, operator)| {
            let sides = [of("one", part), of("other", part)];
            binder.condition(&match operator.as_str() {
                "=" => Expr::apply(Op::Compare(Comparison::EQUAL), sides),
                "<>" => Expr::apply(Op::Compare(Comparison::EQUAL.negated()), sides),
                other => Expr::call(other, sides),
            })
        });
        tests.collect::<Result<_>>()
    })?;
    let column = |part: &Expr| match part {
        Expr::Name(name) => schema.table(table).column(&name.column).ok(),
        _ => None,
    };
    let (parts, predicate) = binder.index_parts(table, &def.parts, def.predicate.as_ref())?;
    if !binder.calls.is_empty() || !binder.nested.is_empty() {
        return Err(SqlError::invalid("an index may look only at its row"));
    }
    Ok(Index {
        name: def.name.clone().unwrap_or_default(),
        rule: def.rule.clone(),
        timing: def.timing,
        columns: def.parts.iter().map(column).collect(),
        parts,
        predicate,
        conflict,
    })
}

impl Binder<'_> {
    fn index_parts(
        &mut self,
        table: TableId,
        parts: &[Expr],
        predicate: Option<&Expr>,
    ) -> Result<(Vec<Expr>, Vec<Expr>)> {
        let parts = parts
            .iter()
            .map(|part| self.on_row(table, |binder| binder.expr(part)?.key()));
        let parts = parts.collect::<Result<_>>()?;
        let terms = predicate
            .into_iter()
            .flat_map(|predicate| predicate.split(Op::And));
        let terms = terms.map(|term| self.on_row(table, |binder| binder.condition(term)));
        Ok((parts, terms.collect::<Result<_>>()?))
    }

    fn condition(&mut self, condition: &Expr) -> Result<Expr> {
        let bound = self.expr(condition)?;
        self.coerce(bound, Type::Bool, Coercion::Implicit)
    }
}
