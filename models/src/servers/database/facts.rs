//! What a statement reads and writes, taken from its tree.

use smol_str::SmolStr;

use super::Statement;
use crate::servers::mysql::same_name;
use crate::sql::tree::{
    Command, Control, Expr, NamedLockCall, Op, Search, Select, Setting, Source, Utility, Variable,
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
                .chain(&aggregate.filter)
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
    (items
        .chain(&select.group)
        .chain(&select.having)
        .chain(&select.distinct_on))
    .for_each(|expr| walk(expr, see));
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

pub(super) fn walk_command(command: &Command, see: &mut dyn FnMut(&Expr)) {
    match command {
        Command::Select(select) | Command::Store { select, .. } => walk_select(select, see),
        Command::Insert(insert) => {
            let updates = insert.on_duplicate.iter().map(|(_, value)| value);
            let filter = insert
                .on_conflict
                .iter()
                .flat_map(|conflict| &conflict.filter);
            let returned = insert.returning.iter().map(|item| &item.expr);
            (insert
                .rows
                .iter()
                .flatten()
                .chain(updates)
                .chain(filter)
                .chain(returned))
            .for_each(|expr| walk(expr, see));
            insert
                .select
                .iter()
                .for_each(|select| walk_select(select, see));
        }
        Command::Modify(modify) => {
            let returned = modify.returning.iter().map(|item| &item.expr);
            (modify
                .assignments
                .iter()
                .map(|(_, value)| value)
                .chain(returned))
            .for_each(|expr| walk(expr, see));
            walk_search(&modify.search, see);
        }
        Command::NamedLock { args, .. } => args.iter().for_each(|arg| walk(arg, see)),
        Command::Control(_) | Command::Define(_) => {}
    }
}

impl Statement {
    /// Shows each of its expressions, and each of their parts.
    pub(crate) fn walk(self, see: &mut dyn FnMut(&Expr)) {
        self.commands()
            .for_each(|command| walk_command(command, see));
    }

    /// How many of its expressions, and of their parts, pass a test.
    pub(super) fn count(self, test: impl Fn(&Expr) -> bool) -> usize {
        let mut count = 0;
        self.walk(&mut |expr| count += usize::from(test(expr)));
        count
    }

    /// Whether it may have written a row, if this is its reply. A write in WITH does not show there.
    pub fn has_written(self, reply: &super::Reply) -> bool {
        let mut others = self.commands().skip(1);
        self.writes()
            && (reply.count() > 0 || others.any(|command| !matches!(command, Command::Select(_))))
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

    /// Whether it is a LOCK TABLE.
    pub(crate) fn locks_tables(self) -> bool {
        matches!(
            self.command(),
            Command::Control(Control::Utility(Utility::Lock { .. }))
        )
    }

    /// The function of a SELECT that only takes or frees an advisory lock.
    pub fn advisory_call(self) -> Option<&'static str> {
        let is_advisory = |name: &&str| name.contains("_advisory_");
        self.session_call()
            .filter(is_advisory)
            .filter(|_| !self.uses_tables())
    }

    /// Whether it has a call that reads or changes its session, an advisory lock or a sequence.
    pub fn calls_the_session(self) -> bool {
        self.session_call().is_some()
    }

    /// Whether it sets variables of its session or locks a table, and neither begins nor ends a transaction.
    pub fn sets_variables(self) -> bool {
        match self.command() {
            Command::Store { .. } => true,
            Command::Control(Control::Utility(utility)) => !matches!(utility, Utility::Show(_)),
            Command::Control(Control::Set(assignments)) => (assignments.iter())
                .all(|(variable, _)| *variable != Variable::System(Setting::Autocommit)),
            _ => false,
        }
    }

    /// Whether it can matter which session runs it, or how many ids the server has made up before.
    pub fn depends_on_session(self) -> bool {
        let has_state = |expr: &Expr| {
            matches!(expr, Expr::Variable(_) | Expr::Apply(Op::Serial, ..))
                || expr.calls_the_session()
                || expr.is_random()
        };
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
            Command::Modify(modify) if self.computed().is_empty() => &modify.assignments[..],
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
