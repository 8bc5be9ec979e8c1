//! Takes the protection out of statements. If a flow cannot break an invariant even
//! then, the invariant has shown nothing about that protection.

use smol_str::SmolStr;

use crate::servers::mysql::same_name;
use crate::sql::tree::{
    Command, Comparison, Expr, Modify, Name, Op, Search, Select, Source, Subquery, Usage,
};

/// See [`super::Statement::unguarded`]. Other statements assign the columns that are `changing`.
pub fn command(command: &mut Command, changing: &[SmolStr]) {
    match command {
        Command::Select(select) | Command::Store { select, .. } => unlock(select),
        Command::Insert(insert) => {
            insert.ignore = false;
            insert.select.iter_mut().for_each(drop_guards);
            insert.rows.iter_mut().flatten().for_each(unlock_within);
        }
        Command::Modify(modify) => {
            modify.ignore = false;
            keep_identifying_terms(modify, changing);
            unlock_search(&mut modify.search);
            modify
                .assignments
                .iter_mut()
                .for_each(|(_, value)| unlock_within(value));
        }
        Command::NamedLock { .. } | Command::Control(_) | Command::Define(_) => {}
    }
}

fn unlock(select: &mut Select) {
    select.locks.clear();
    unlock_search(&mut select.search);
    select
        .items
        .iter_mut()
        .for_each(|item| unlock_within(&mut item.expr));
    select.having.iter_mut().for_each(unlock_within);
}

fn unlock_search(search: &mut Search) {
    search.from.iter_mut().for_each(unlock_source);
    search.filter.iter_mut().for_each(unlock_within);
}

fn unlock_source(source: &mut Source) {
    match source {
        Source::Table(_) => {}
        Source::Derived { parts, .. } => parts.iter_mut().for_each(unlock),
        Source::Join(join) => {
            unlock_source(&mut join.left);
            unlock_source(&mut join.right);
            join.on.iter_mut().for_each(unlock_within);
        }
    }
}

fn unlock_within(expr: &mut Expr) {
    match expr {
        Expr::Subquery(subquery) => unlock(&mut subquery.select),
        Expr::Apply(_, args, _) => args.iter_mut().for_each(unlock_within),
        _ => {}
    }
}

/// Keeps those of the conditions joined by AND that pass a test.
fn keep_terms(filter: &mut Option<Expr>, keeps: impl Fn(&Expr) -> bool) {
    let Some(terms) = filter.as_ref().map(|filter| filter.split(Op::And)) else {
        return;
    };
    if !terms.iter().all(|term| keeps(term)) {
        let kept = terms.into_iter().filter(|term| keeps(term)).cloned();
        *filter = kept.reduce(|left, right| Expr::apply(Op::And, [left, right]));
    }
}

/// For the SELECT of an INSERT.
fn drop_guards(select: &mut Select) {
    unlock(select);
    keep_terms(&mut select.search.filter, |term| {
        !term.any(&|part| matches!(part, Expr::Subquery(_)))
    });
    // `HAVING COUNT(*) = 0` becomes always true, and still gives its one row.
    if let Some(having) = select.having.as_mut().filter(|_| select.group.is_empty()) {
        *having = Expr::apply(Op::Or, [having.clone(), Expr::truth(true)]);
    }
}

fn keep_identifying_terms(modify: &mut Modify, changing: &[SmolStr]) {
    let is_assigned = |name: &Name| {
        changing.iter().any(|column| same_name(column, &name.column)) || modify.assignments.iter().any(|(target, _)| {
            let is_elsewhere = matches!((&target.table, &name.table), (Some(one), Some(other)) if !same_name(one, other));
            same_name(&target.column, &name.column) && !is_elsewhere
        })
    };
    keep_terms(&mut modify.search.filter, |term| {
        let sides = match term {
            Expr::Apply(Op::Compare(Comparison::EQUAL) | Op::NullSafeEqual | Op::In, args, _) => {
                args
            }
            Expr::Subquery(subquery)
                if let Subquery {
                    usage: Usage::Any(Comparison::EQUAL),
                    subjects,
                    ..
                } = &**subquery =>
            {
                subjects
            }
            _ => return false,
        };
        sides.iter().any(|side| matches!(side, Expr::Name(_)))
            && !sides
                .iter()
                .any(|side| side.any(&|part| matches!(part, Expr::Name(name) if is_assigned(name))))
    });
}
