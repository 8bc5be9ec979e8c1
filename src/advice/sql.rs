//! The parts of a statement that `import` and `fix` look at and change.

use std::fmt;

use sqlparser::ast::{
    self, Assignment, AssignmentTarget, BinaryOperator, Expr, FromTable, InTarget, ObjectName,
    Select, SetExpr, TableFactor, TableObject, TableWithJoins,
};
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::Parser;

/// A statement's syntax tree. `Display` gives it on one line.
#[derive(Clone, Debug)]
pub(super) struct Sql(pub ast::Statement);

/// A table that a statement names outside its subqueries.
pub(super) struct Source {
    pub table: String,
    /// Its alias, or else its name.
    pub called: String,
}

/// A column as a statement names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ColumnName {
    pub qualifier: Option<String>,
    pub name: String,
}

impl Sql {
    pub fn parse(text: &str) -> Option<Sql> {
        let mut statements = Parser::parse_sql(&MySqlDialect {}, text).ok()?;
        statements.pop().map(Sql)
    }

    pub fn select(&self) -> Option<&Select> {
        match &self.0 {
            ast::Statement::Query(query) => query.body.as_select(),
            _ => None,
        }
    }

    pub fn select_mut(&mut self) -> Option<&mut Select> {
        let ast::Statement::Query(query) = &mut self.0 else {
            return None;
        };
        match &mut *query.body {
            SetExpr::Select(select) => Some(select),
            _ => None,
        }
    }

    /// What it gives back: the items of a SELECT, or those after RETURNING.
    pub fn results_mut(&mut self) -> Option<&mut Vec<ast::SelectItem>> {
        match &mut self.0 {
            ast::Statement::Insert(insert) => insert.returning.as_mut(),
            ast::Statement::Update(update) => update.returning.as_mut(),
            ast::Statement::Delete(delete) => delete.returning.as_mut(),
            ast::Statement::Query(query) => match &mut *query.body {
                SetExpr::Select(select) => Some(&mut select.projection),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether it is a SELECT with FOR UPDATE or FOR SHARE.
    pub fn is_locking(&self) -> bool {
        matches!(&self.0, ast::Statement::Query(query) if !query.locks.is_empty())
    }

    pub fn sources(&self) -> Vec<Source> {
        let from: &[TableWithJoins] = match &self.0 {
            ast::Statement::Insert(insert) => {
                let TableObject::TableName(name) = &insert.table else {
                    return Vec::new();
                };
                let (table, called) = (last_part(name), last_part(name));
                return vec![Source { table, called }];
            }
            ast::Statement::Update(update) => std::slice::from_ref(&update.table),
            ast::Statement::Delete(delete) => match &delete.from {
                FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from) => from,
            },
            _ => self.select().map_or(&[], |select| &select.from),
        };
        let mut sources = Vec::new();
        for first in from {
            let joined = first.joins.iter().map(|join| &join.relation);
            for factor in std::iter::once(&first.relation).chain(joined) {
                if let TableFactor::Table { name, alias, .. } = factor {
                    let table = last_part(name);
                    let called = alias
                        .as_ref()
                        .map_or(&table, |alias| &alias.name.value)
                        .clone();
                    sources.push(Source { table, called });
                }
            }
        }
        sources
    }

    /// The conditions that its WHERE joins with AND.
    pub fn terms(&self) -> Vec<&Expr> {
        let filter = match &self.0 {
            ast::Statement::Update(update) => update.selection.as_ref(),
            ast::Statement::Delete(delete) => delete.selection.as_ref(),
            _ => self.select().and_then(|select| select.selection.as_ref()),
        };
        filter.map(terms).unwrap_or_default()
    }

    /// The terms of its WHERE that set a column equal to something.
    pub fn equalities(&self) -> Vec<(ColumnName, &Expr)> {
        let mut found = Vec::new();
        for term in self.terms() {
            match term {
                Expr::BinaryOp {
                    left,
                    op: BinaryOperator::Eq,
                    right,
                } => {
                    let sides = [(left, right), (right, left)].into_iter();
                    let mut named =
                        sides.filter_map(|(one, other)| Some((column(one)?, bare(other))));
                    found.extend(named.next());
                }
                Expr::In {
                    expr,
                    target: InTarget::List(list),
                    negated: false,
                    ..
                } if list.len() == 1 => {
                    found.extend(column(expr).map(|name| (name, bare(&list[0]))));
                }
                _ => {}
            }
        }
        found
    }

    /// What an UPDATE sets, or an INSERT stores. `all` are the columns for an INSERT that names none.
    pub fn stored(&self, all: &[String]) -> Vec<(ColumnName, &Expr)> {
        let insert = match &self.0 {
            ast::Statement::Update(update) => return assigned(&update.assignments),
            ast::Statement::Insert(insert) => insert,
            _ => return Vec::new(),
        };
        let mut names: Vec<_> = insert.columns.iter().map(last_part).collect();
        if names.is_empty() {
            names = all.to_vec();
        }
        let mut stored = assigned(&insert.assignments);
        if let Some(SetExpr::Values(values)) = insert.source.as_ref().map(|query| &*query.body) {
            for row in &values.rows {
                for (name, value) in names.iter().cloned().zip(row.iter()) {
                    stored.push((
                        ColumnName {
                            qualifier: None,
                            name,
                        },
                        bare(value),
                    ));
                }
            }
        }
        stored
    }
}

impl fmt::Display for Sql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn assigned(assignments: &[Assignment]) -> Vec<(ColumnName, &Expr)> {
    let mut found = Vec::new();
    for assignment in assignments {
        if let AssignmentTarget::ColumnName(target) = &assignment.target {
            let parts = target.0.iter().filter_map(|part| part.as_ident());
            found.extend(named(parts.collect()).map(|name| (name, bare(&assignment.value))));
        }
    }
    found
}

/// A name without its schema and its quotes.
pub(super) fn last_part(name: &ObjectName) -> String {
    let last = name.0.last().and_then(|part| part.as_ident());
    last.map(|ident| ident.value.clone()).unwrap_or_default()
}

fn named(mut parts: Vec<&ast::Ident>) -> Option<ColumnName> {
    let name = parts.pop()?.value.clone();
    let qualifier = parts.pop().map(|ident| ident.value.clone());
    Some(ColumnName { qualifier, name })
}

/// An expression without the brackets around it.
pub(super) fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Nested(inner) => bare(inner),
        _ => expr,
    }
}

/// An expression without its brackets and its casts.
pub(super) fn uncast(expr: &Expr) -> &Expr {
    match bare(expr) {
        Expr::Cast { expr, .. } => uncast(expr),
        other => other,
    }
}

/// The conditions that an expression joins with AND.
pub(super) fn terms(expr: &Expr) -> Vec<&Expr> {
    match bare(expr) {
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And,
            right,
        } => [terms(left), terms(right)].concat(),
        other => vec![other],
    }
}

/// The column that an expression is.
pub(super) fn column(expr: &Expr) -> Option<ColumnName> {
    match bare(expr) {
        Expr::Identifier(ident) => named(vec![ident]),
        Expr::CompoundIdentifier(parts) => named(parts.iter().collect()),
        _ => None,
    }
}

/// The variable that an expression is, without its colon.
pub(super) fn variable(expr: &Expr) -> Option<&str> {
    match bare(expr) {
        Expr::Value(value) if let ast::Value::Placeholder(name) = &value.value => {
            name.strip_prefix(':')
        }
        _ => None,
    }
}

/// The function that an expression calls, in upper case.
pub(super) fn function(expr: &Expr) -> Option<String> {
    match bare(expr) {
        Expr::Function(call) => Some(last_part(&call.name).to_uppercase()),
        _ => None,
    }
}
