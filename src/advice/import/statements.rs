//! Writes one statement of a kind: with its terms, with names for its results, and with only the columns
//! that matter.

use std::sync::LazyLock;

use locklab_models::servers::database::{ColumnKind, Dialect, Verb};
use regex::{Captures, Regex};
use sqlparser::ast::{self, Expr, GroupByExpr, Ident, SelectItem};

use super::dataflow::{Flow, Term};
use super::doubts::Changes;
use super::outline::Role;
use super::postgresql::{locks, spelling};
use super::values::is_uuid;
use super::words::pattern;
use crate::advice::sql::{self, Sql};

/// A statement with no more columns keeps them all.
const COLUMNS_TO_KEEP_ALL: usize = 3;

/// The holes of an UPDATE that only store again what nothing ever changes.
pub(super) fn idle_holes(flow: &Flow<'_>, call: usize, changes: &Changes) -> Vec<usize> {
    let outline = flow.kind.calls()[call].outline();
    let is_idle = |hole: &usize| {
        flow.is_unchanged(call, *hole)
            && outline.holes[*hole]
                .column()
                .is_some_and(|column| !changes.has(column))
    };
    let idle = Vec::from_iter((0..outline.holes.len()).filter(is_idle));
    let count = outline.assigned.len();
    let may_go = outline.verb == Verb::Update && count >= COLUMNS_TO_KEEP_ALL && idle.len() < count;
    if may_go { idle } else { Vec::new() }
}

/// What stands in a hole, as SQL.
pub(super) fn operand(flow: &Flow<'_>, call: usize, hole: usize) -> String {
    let (own, term) = (flow.kind.calls()[call], &flow.terms[call][hole]);
    let (outline, written) = (own.outline(), flow.written(term));
    let is_read =
        matches!(term, Term::Variable(variable) if !flow.variables.all[*variable].is_input());
    let is_an_operand = matches!(outline.holes[hole], Role::Subtracted(_) | Role::Other);
    if outline.holds_uuid[hole] && is_uuid(&own.values[hole]) && !is_read {
        format!("UUID_TO_BIN({written})")
    } else if is_an_operand && !matches!(term, Term::Constant(_)) && written.contains(' ') {
        format!("({written})")
    } else {
        written
    }
}

/// The same in PostgreSQL, with the `cast` that follows the hole.
fn typed_operand(flow: &Flow<'_>, call: usize, hole: usize, cast: &str) -> String {
    let column = flow.kind.calls()[call].outline().holes[hole].column();
    let is_boolean = cast == spelling::AS_BOOLEAN;
    let kind = if is_boolean {
        Some(ColumnKind::Flag)
    } else {
        column.map(|column| column.kind)
    };
    let (written, is_typed) = match &flow.terms[call][hole] {
        Term::Constant(value) => (spelling::literal(value, kind), true),
        _ => (
            spelling::with_clock(&operand(flow, call, hole)),
            column.is_some(),
        ),
    };
    match cast {
        _ if cast.is_empty() || is_boolean && is_typed => written,
        _ if written.contains([' ', '-']) && !written.starts_with(['\'', '(']) => {
            format!("({written}){cast}")
        }
        _ => written + cast,
    }
}

/// `names` has a variable's name for each result that is used.
pub(super) fn written(
    flow: &Flow<'_>,
    call: usize,
    sql: &Sql,
    names: &[Option<String>],
    changes: &Changes,
) -> String {
    static HOLE: LazyLock<Regex> = LazyLock::new(|| pattern(r":p(\d{1,4})\b(::\w*)?"));
    let own = flow.kind.calls()[call];
    let (outline, dialect, mut sql) = (
        own.outline(),
        own.dialect().unwrap_or_default(),
        sql.clone(),
    );
    let before = sql.to_string();
    if let ast::Statement::Update(update) = &mut sql.0 {
        let idle = Vec::from_iter(
            idle_holes(flow, call, changes)
                .iter()
                .map(|hole| format!("p{hole}")),
        );
        (update.assignments).retain(|one| {
            !idle
                .iter()
                .any(|hole| sql::variable(sql::uncast(&one.value)) == Some(hole))
        });
    }
    // With fewer columns another index may cover a search, which changes what it locks.
    let keeps_its_locks = !outline.is_locking
        || outline
            .compared()
            .any(|(_, column)| column.is_id && column.name == "id");
    let is_ordered_by_place = before
        .split("ORDER BY ")
        .skip(1)
        .any(|rest| rest.starts_with(char::is_numeric));
    let is_plain = sql.select().is_none_or(|select| {
        select.distinct.is_none()
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            && select.having.is_none()
    });
    if let Some(items) = sql.results_mut() {
        let mut idle = Vec::new();
        for (output, name) in outline.outputs.iter().zip(names) {
            // ORDER BY may name the alias that the item has now.
            let is_free = |nth: &usize| {
                matches!(items[*nth], SelectItem::UnnamedExpr(_))
                    || before.matches(output.label.as_str()).count() == 1
            };
            let place = output.item.filter(is_free);
            let Some(name) = name else {
                let column = output.column.as_ref();
                idle.extend(place.filter(|_| {
                    column.is_some_and(|column| !column.is_id && !changes.has(column))
                }));
                continue;
            };
            let alias =
                match sqlparser::keywords::ALL_KEYWORDS.contains(&name.to_uppercase().as_str()) {
                    true => Ident::new(dialect.quote(name)),
                    false => Ident::new(name),
                };
            let expr = Expr::Identifier(Ident::new(&output.expression));
            match (place, SelectItem::ExprWithAlias { expr, alias }) {
                _ if output.label.eq_ignore_ascii_case(name) => {}
                (Some(nth), item) => items[nth] = item,
                (None, item) => items.push(item),
            }
        }
        let count = items.len();
        if is_plain && keeps_its_locks && !is_ordered_by_place && count > COLUMNS_TO_KEEP_ALL {
            for nth in idle.into_iter().rev().take(count - 1) {
                items.remove(nth);
            }
        }
    }
    let mut text = sql.to_string();
    if dialect == Dialect::Postgresql {
        text = locks::with_clauses_of(&own.shape.text, &text);
    }
    let filled = HOLE.replace_all(&text, |found: &Captures<'_>| match found[1].parse() {
        Ok(hole) if hole < outline.holes.len() => match dialect {
            Dialect::Mysql => operand(flow, call, hole),
            Dialect::Postgresql => typed_operand(
                flow,
                call,
                hole,
                found.get(2).map_or("", |cast| cast.as_str()),
            ),
        },
        _ => found[0].to_owned(),
    });
    filled.into_owned()
}
