//! What a statement or a schema reads and writes, taken from its tree.

use smol_str::SmolStr;

use super::plan::schema::same_name;
use super::{Mysql, Statement};
use crate::sql::tree::{
    Command, Control, Expr, NamedLockCall, Op, Search, Select, Setting, Source, Variable,
};

/// Shows an expression and each of its parts, subqueries included.
fn walk(expr: &Expr, see: &mut dyn FnMut(&Expr)) {
    see(expr);
    match expr {
        Expr::Apply(_, args, _) => args.iter().for_each(|arg| walk(arg, see)),
        Expr::Subquery(subquery) => {
            subquery.subjects.iter().for_each(|one| walk(one, see));
            walk_select(&subquery.select, see);
        }
        Expr::Aggregate(aggregate) => {
            let order = aggregate.order.iter().map(|order| &order.by);
            aggregate
                .args
                .iter()
                .chain(order)
                .for_each(|arg| walk(arg, see));
        }
        Expr::Value(_)
        | Expr::Param(_)
        | Expr::Variable(_)
        | Expr::Name(_)
        | Expr::Slot(_)
        | Expr::Field(_)
        | Expr::Wildcard(_)
        | Expr::Default => {}
    }
}

fn walk_select(select: &Select, see: &mut dyn FnMut(&Expr)) {
    let items = select.items.iter().map(|item| &item.expr);
    (items.chain(&select.group).chain(&select.having)).for_each(|expr| walk(expr, see));
    walk_search(&select.search, see);
}

fn walk_search(search: &Search, see: &mut dyn FnMut(&Expr)) {
    search.from.iter().for_each(|from| walk_source(from, see));
    let order = search.order.iter().map(|order| &order.by);
    let bounds = search.limit.iter().chain(&search.offset);
    (search.filter.iter().chain(order).chain(bounds)).for_each(|expr| walk(expr, see));
}

fn walk_source(source: &Source, see: &mut dyn FnMut(&Expr)) {
    match source {
        Source::Table(_) => {}
        Source::Derived { parts, .. } => parts.iter().for_each(|part| walk_select(part, see)),
        Source::Join(join) => {
            walk_source(&join.left, see);
            walk_source(&join.right, see);
            join.on.iter().for_each(|on| walk(on, see));
            if !join.using.is_empty() {
                see(&Expr::Wildcard(None));
            }
        }
    }
}

fn reads_clock(expr: &Expr) -> bool {
    expr.any(&|part| matches!(part, Expr::Apply(Op::Now { .. }, ..)))
}

impl Statement {
    /// How many of its expressions, and of their parts, pass a test.
    fn count(self, test: impl Fn(&Expr) -> bool) -> usize {
        let mut count = 0;
        let see = &mut |expr: &Expr| count += usize::from(test(expr));
        match self.command() {
            Command::Select(select) | Command::Store { select, .. } => walk_select(select, see),
            Command::Insert(insert) => {
                let updates = insert.on_duplicate.iter().map(|(_, value)| value);
                (insert.rows.iter().flatten().chain(updates)).for_each(|expr| walk(expr, see));
                insert
                    .select
                    .iter()
                    .for_each(|select| walk_select(select, see));
            }
            Command::Modify(modify) => {
                (modify.assignments.iter()).for_each(|(_, value)| walk(value, see));
                walk_search(&modify.search, see);
            }
            Command::NamedLock { args, .. } => args.iter().for_each(|arg| walk(arg, see)),
            Command::Control(_) | Command::Define(_) => {}
        }
        count
    }

    /// Whether it is a GET_LOCK alone.
    pub fn takes_named_lock(self) -> bool {
        matches!(
            self.command(),
            Command::NamedLock {
                call: NamedLockCall::Get,
                ..
            }
        )
    }

    /// Whether it sets variables of its session, and leaves its transaction as it is.
    pub fn sets_variables(self) -> bool {
        match self.command() {
            Command::Store { .. } => true,
            Command::Control(Control::Set(assignments)) => (assignments.iter())
                .all(|(variable, _)| *variable != Variable::System(Setting::Autocommit)),
            _ => false,
        }
    }

    /// Whether it can matter which session runs it, or how many ids the server has made up before.
    pub fn depends_on_session(self) -> bool {
        let has_state =
            |expr: &Expr| matches!(expr, Expr::Variable(_) | Expr::Apply(Op::Serial, ..));
        !matches!(
            self.command(),
            Command::Select(_) | Command::Insert(_) | Command::Modify(_)
        ) || self.count(has_state) > 0
    }

    /// Whether it may read a column of this name, of whatever table.
    pub fn reads_column(self, column: &str) -> bool {
        self.count(|expr| match expr {
            Expr::Name(name) => same_name(&name.column, column),
            other => matches!(other, Expr::Wildcard(_)),
        }) > 0
    }

    /// Whether it may change what a `read` gives.
    pub fn affects(self, read: Statement) -> bool {
        let is_read = |table: &SmolStr| read.tables().iter().any(|own| same_name(own, table));
        let assigned = match self.command() {
            Command::Modify(modify) => &modify.assignments[..],
            _ => &[],
        };
        self.writes()
            && self.tables().iter().any(is_read)
            && (assigned.is_empty()
                || assigned
                    .iter()
                    .any(|(name, _)| read.reads_column(&name.column)))
    }

    /// The places of the parameters by which an UPDATE or a DELETE finds its rows.
    pub fn search_parameters(self) -> Vec<usize> {
        let mut places = Vec::new();
        if let Command::Modify(modify) = self.command() {
            walk_search(&modify.search, &mut |expr| {
                if let Expr::Param(place) = expr {
                    places.push(*place);
                }
            });
        }
        places
    }
}

impl Mysql {
    /// Whether a default, or an ON UPDATE, reads the clock.
    pub fn has_timestamps(&self) -> bool {
        let columns = self
            .db
            .schema
            .tables
            .iter()
            .flat_map(|table| &table.columns);
        let mut exprs = columns.flat_map(|column| column.default.iter().chain(&column.on_update));
        exprs.any(reads_clock)
    }

    /// The columns in which an INSERT stores a parameter as it is. `None` if the parameter has any other
    /// use, or if a key, a check or a generated column may look at it there.
    pub fn only_stores(&self, statement: Statement, parameter: usize) -> Option<Vec<SmolStr>> {
        let (Command::Insert(insert), schema) = (statement.command(), self.db.schema) else {
            return None;
        };
        let table = &schema.tables[schema.table(&insert.table).ok()?];
        let values = insert.rows.iter().flat_map(|row| row.iter().enumerate());
        let stored = values.filter(|(_, value)| **value == Expr::Param(parameter));
        let column = |(nth, _): (usize, _)| match insert.columns.get(nth) {
            Some(name) => table.column(&name.column).ok(),
            None => Some(nth),
        };
        let stored: Vec<usize> = stored.map(column).collect::<Option<_>>()?;
        let generated = table.columns.iter().flat_map(|column| &column.generated);
        let is_looked_at = |column: &usize| {
            let mut keys = schema.indexes[table.indexes.clone()].iter();
            keys.any(|index| index.columns().any(|own| own == *column))
                || !table.checks.is_empty()
                || (generated.clone()).any(|expr| expr.any(&|part| *part == Expr::Field(*column)))
        };
        let is_all = stored.len() == statement.count(|expr| *expr == Expr::Param(parameter));
        let name = |column: &usize| Some(table.columns.get(*column)?.name.clone());
        (is_all && !stored.iter().any(is_looked_at)).then(|| stored.iter().map(name).collect())?
    }
}
