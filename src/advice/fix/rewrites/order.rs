//! The order in which rows and locks are taken. Requests that agree on it cannot deadlock.

use std::collections::BTreeMap;

use locklab_models::servers::database::Verb;
use sqlparser::ast::{self, SetExpr};

use super::{Proposals, reads};
use crate::advice::fix::dialect;
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site, variables_in};
use crate::advice::sql::Sql;

pub(super) fn one_order(flow: &Flow<'_>) -> Proposals {
    let each = |rewrite: fn(&Flow<'_>, &Routine, &mut Edits)| {
        let mut edits = Edits::default();
        for routine in &flow.routines {
            rewrite(flow, routine, &mut edits);
        }
        edits
    };
    vec![
        (
            "go through the rows in the order of their keys".to_owned(),
            each(sorted_loops).described_by("sorted-read"),
        ),
        (
            "list the rows of the INSERT in the order of their keys".to_owned(),
            each(sorted_rows).described_by("sorted-insert"),
        ),
        (
            "take the locks in the order of their keys".to_owned(),
            each(sorted_locks).described_by("sorted-locks"),
        ),
        (
            "make the writes in the same order everywhere".to_owned(),
            each(sorted_writes),
        ),
        (
            "first lock all the rows, in the order of their keys".to_owned(),
            each(rows_locked_in_order).described_by("lock-in-order"),
        ),
    ]
}

fn takes_rows(site: &Site) -> bool {
    site.writes() || site.is_locking()
}

fn sorted_loops(flow: &Flow<'_>, routine: &Routine, edits: &mut Edits) {
    for (turn, list) in routine
        .main()
        .filter_map(|(nth, site)| Some((nth, site.text("for_each")?)))
    {
        let Some(read) = routine.sites[..turn]
            .iter()
            .rfind(|site| site.text("rows") == Some(list))
        else {
            continue;
        };
        let mut inside = routine.all().filter(|(nth, site)| {
            (takes_rows(site) || site.has("lock")) && routine.ancestors(*nth).any(|own| own == turn)
        });
        let Some((_, first)) = inside.next() else {
            continue;
        };
        let key = first
            .text("key")
            .map(str::to_owned)
            .or(flow.row_key(first).map(|(_, value)| value));
        let used = variables_in(key.as_deref().or(first.text("sql")).unwrap_or_default());
        let column = read
            .results(flow)
            .into_iter()
            .find(|(variable, _)| used.contains(variable));
        let sorted = column.and_then(|(variable, _)| {
            dialect::parse(
                flow.dialect,
                &format!("SELECT 1 ORDER BY {}", flow.name(&variable)),
            )
        });
        if let (
            Some(Sql(ast::Statement::Query(mut query))),
            Some(Sql(ast::Statement::Query(sorted))),
        ) = (read.sql.clone(), sorted)
            && query.limit_clause.is_none()
        {
            query.order_by = sorted.order_by;
            edits.add(&read.place, Edit::Set("sql", quoted(&query.to_string())));
        }
    }
}

fn sorted_rows(_: &Flow<'_>, routine: &Routine, edits: &mut Edits) {
    for (_, site) in routine.main() {
        if let Some(Sql(ast::Statement::Insert(mut insert))) = site.sql.clone()
            && let Some(SetExpr::Values(values)) =
                insert.source.as_mut().map(|source| &mut *source.body)
        {
            let key = |row: &[ast::Expr]| {
                row.iter()
                    .map(|value| format!("{:>20}", value.to_string()))
                    .collect::<Vec<_>>()
            };
            if !values.rows.is_sorted_by_key(|row| key(row)) {
                values.rows.sort_by_key(|row| key(row));
                edits.add(&site.place, Edit::Set("sql", quoted(&insert.to_string())));
            }
        }
    }
}

fn sorted_locks(_: &Flow<'_>, routine: &Routine, edits: &mut Edits) {
    let locks: Vec<_> = routine
        .main()
        .filter_map(|(_, site)| Some((site, site.text("key")?)))
        .collect();
    let [(first, one), (second, other)] = locks[..] else {
        return;
    };
    let (left, right) = (variables_in(one), variables_in(other));
    let differing = left.iter().zip(&right).find(|(left, right)| {
        one.to_lowercase()
            .replace(&format!("{{{left}}}"), &format!("{{{right}}}"))
            == other.to_lowercase()
    });
    if let Some((left, right)) = differing.filter(|(left, right)| left != right) {
        let sorted = format!(
            r#"{{ set = {{ lower = "LEAST(:{left}, :{right})", higher = "GREATEST(:{left}, :{right})" }} }}"#
        );
        edits.add(&first.place, Edit::Before(vec![sorted]));
        for (lock, key, old, new) in [
            (first, one, left, "{lower}"),
            (second, other, right, "{higher}"),
        ] {
            let key = quoted(&key.replace(&format!("{{{old}}}"), new));
            edits.add(&lock.place, Edit::Set("key", key.clone()));
            if let Some(unlock) = lock.end {
                edits.add(&routine.sites[unlock].place, Edit::Set("unlock", key));
            }
        }
    } else if other < one && first.place.block == second.place.block {
        edits.add(&second.place, Edit::MoveBefore(first.place.nth));
    }
}

/// Moves a write before another step, with the test of what it matched.
fn move_write(routine: &Routine, write: usize, before: &Site, edits: &mut Edits) {
    let moved = std::iter::once(write).chain(routine.tests_of(write));
    for site in moved.map(|nth| &routine.sites[nth]) {
        edits.add(&site.place, Edit::MoveBefore(before.place.nth));
    }
}

/// Sorts by table, and then by a key that is written out.
fn sorted_writes(flow: &Flow<'_>, routine: &Routine, edits: &mut Edits) {
    let rank = |site: &Site| {
        let table = flow.tables.iter().position(|table| site.uses(&table.name));
        let values = site
            .sql
            .iter()
            .flat_map(Sql::equalities)
            .map(|(_, value)| format!("{:>20}", value.to_string()));
        (
            table,
            values
                .filter(|value| !value.contains(':'))
                .collect::<Vec<_>>(),
        )
    };
    let writes = routine
        .main()
        .filter(|(_, site)| takes_rows(site) && site.verb != Verb::Insert);
    let mut sorted: Vec<(usize, &Site)> = Vec::new();
    for (nth, site) in writes {
        let later = sorted.iter().position(|(_, other)| {
            other.place.block == site.place.block
                && other.transaction == site.transaction
                && rank(other) > rank(site)
        });
        if let Some(later) = later {
            move_write(routine, nth, sorted[later].1, edits);
        }
        sorted.insert(later.unwrap_or(sorted.len()), (nth, site));
    }
}

fn rows_locked_in_order(flow: &Flow<'_>, routine: &Routine, edits: &mut Edits) {
    let mut keys = BTreeMap::<_, (usize, Vec<String>)>::new();
    for (nth, site) in routine.main().filter(|(_, site)| takes_rows(site)) {
        if let (Some(table), Some((column, value))) = (flow.table_of(site), flow.row_key(site)) {
            let (_, values) = keys
                .entry((&table.name, column))
                .or_insert((nth, Vec::new()));
            if !values.contains(&value) {
                values.push(value);
            }
        }
    }
    for ((table, column), (first, values)) in
        keys.into_iter().filter(|(_, (_, values))| values.len() > 1)
    {
        let statement = format!(
            "SELECT 1 AS locked FROM {} WHERE {column} IN ({}) ORDER BY {column} FOR UPDATE",
            flow.name(table),
            values.join(", ")
        );
        reads::put_first(flow, routine, first, &statement, edits);
        // It holds the rows for longer than the flow does.
        edits.reach = 2;
    }
}

/// An INSERT takes a shared lock on its parent, and two that then update it wait for each other.
pub(super) fn parent_first(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for routine in &flow.routines {
        for (nth, update) in routine.main().filter(|(_, site)| site.verb == Verb::Update) {
            let is_its_child = |site: &&Site| {
                let refers = flow.table_of(site).is_some_and(|child| {
                    child
                        .foreign_keys
                        .iter()
                        .any(|key| update.uses(&key.parent))
                });
                refers && site.verb == Verb::Insert && site.place.block == update.place.block
            };
            if let Some(child) = routine.sites[..nth].iter().find(is_its_child) {
                edits.add(&update.place, Edit::Unset("deferred"));
                move_write(routine, nth, child, &mut edits);
            }
        }
    }
    vec![(
        "update the parent before inserting its child".to_owned(),
        edits,
    )]
}

/// Each step that changes something trades places with the one before it that calls a server, if neither needs
/// a value of the other.
pub(super) fn swapped(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, second, site) in flow.main() {
        let sites = &routine.sites;
        let call = |nth: usize| {
            let mut inside = routine.inside(nth).map(|(_, own)| own);
            inside.find(|own| own.acts() || own.reads() || own.calls_redis())
        };
        let acts = |nth: usize| routine.inside(nth).any(|(_, own)| own.acts());
        let earlier = routine
            .list_of(second)
            .into_iter()
            .filter(|nth| *nth < second);
        let is_a_bound =
            |nth: &usize| ["begin", "commit", "lock", "unlock"].contains(&&*sites[*nth].kind);
        let earlier: Vec<_> = earlier.rev().take_while(|nth| !is_a_bound(nth)).collect();
        let first = earlier.iter().copied().find(|nth| call(*nth).is_some());
        let (Some(first), Some(later)) = (first, call(second)) else {
            continue;
        };
        let moved: Vec<_> = std::iter::once(second)
            .chain(routine.tests_of(second))
            .collect();
        let depends =
            |(user, _): (usize, &Site)| (first..second).any(|own| routine.feeds(own, user));
        let touches_a_read = |one: &Site, other: &Site| {
            (one.statement.zip(other.statement))
                .is_some_and(|(one, other)| other.verb() == Verb::Select && one.affects(other))
        };
        let earlier = call(first).unwrap_or(site);
        if !(acts(first) || acts(second))
            || moved
                .iter()
                .flat_map(|nth| routine.inside(*nth))
                .any(depends)
            || touches_a_read(earlier, later)
            || touches_a_read(later, earlier)
        {
            continue;
        }
        let mut edits = Edits::default();
        for nth in moved {
            edits.add(&sites[nth].place, Edit::MoveBefore(sites[first].place.nth));
        }
        // Hibernate would put them back in its own order.
        edits.add(&site.place, Edit::Unset("deferred"));
        edits.advice = (later.sql.is_none() && earlier.sql.is_none()).then_some("swap-calls");
        let what = match (told(later), told(earlier)) {
            (later, earlier) if later == earlier => format!("put {later} before the one above it"),
            (later, earlier) => format!("put {later} before {earlier}"),
        };
        proposals.push((what, edits));
    }
    proposals
}

/// As `the UPDATE of stock`.
fn told(site: &Site) -> String {
    let table = site.table().unwrap_or_default();
    match (site.verb, site.kind.as_str()) {
        (Verb::Select, _) => format!("the read of {table}"),
        (Verb::Insert, _) => format!("the INSERT into {table}"),
        (Verb::Update, _) => format!("the UPDATE of {table}"),
        (Verb::Delete, _) => format!("the DELETE from {table}"),
        (_, "redis") => format!(
            "the {} of {}",
            site.command(),
            site.redis_key().unwrap_or_default()
        ),
        (_, "effect") => format!("the effect {}", site.text("effect").unwrap_or_default()),
        (_, "publish") => "the message".to_owned(),
        (_, "async") => "the async work".to_owned(),
        _ => "the script".to_owned(),
    }
}
