//! ONLY_FULL_GROUP_BY: which columns have one value in each group. In doubt, a column passes.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Result;
use super::binder::Binder;
use super::from::{Kind, Nest, slots_of};
use crate::servers::mysql::{ErrorCode, SqlError};
use crate::sql::tree::{Comparison, Expr, Op};

/// Whether an expression follows from some others, and from the slots that pass a test.
fn follows(expr: &Expr, known: &[&Expr], is_fixed: &impl Fn(usize) -> bool) -> bool {
    match expr {
        _ if known.contains(&expr) => true,
        Expr::Slot(slot) => is_fixed(*slot),
        // It is ANY_VALUE.
        Expr::Apply(Op::Coalesce, args, _) if args.len() == 1 => true,
        Expr::Apply(_, args, _) => args.iter().all(|arg| follows(arg, known, is_fixed)),
        _ => true,
    }
}

impl Binder<'_> {
    pub fn check_grouping<'e>(
        &self,
        nest: &Nest,
        own: &Range<usize>,
        keys: &[&Expr],
        mut used: impl Iterator<Item = &'e Expr>,
    ) -> Result<()> {
        let mut fixed = BTreeSet::from_iter(
            keys.iter()
                .filter(|key| matches!(key, Expr::Slot(_)))
                .flat_map(|key| slots_of(key)),
        );
        let mut count = usize::MAX;
        while std::mem::replace(&mut count, fixed.len()) != fixed.len() {
            self.spread(nest, own, &mut fixed);
        }
        if used.all(|expr| {
            follows(expr, keys, &|slot| {
                !own.contains(&slot) || fixed.contains(&slot)
            })
        }) {
            return Ok(());
        }
        let message = "MySQL refuses a column that is neither in GROUP BY nor in an aggregate (error 1055); add it, or write ANY_VALUE";
        Err(SqlError::new(ErrorCode::NOT_GROUPED, message))
    }

    /// Adds the slots that an equality or a unique key fixes.
    fn spread(&self, nest: &Nest, own: &Range<usize>, fixed: &mut BTreeSet<usize>) {
        for condition in &nest.conditions {
            let Expr::Apply(Op::Compare(Comparison::EQUAL), sides, _) = condition else {
                continue;
            };
            for (column, value) in [(&sides[0], &sides[1]), (&sides[1], &sides[0])] {
                if let Expr::Slot(slot) = column
                    && follows(value, &[], &|slot| {
                        !own.contains(&slot) || fixed.contains(&slot)
                    })
                {
                    fixed.insert(*slot);
                }
            }
        }
        for member in &nest.members {
            let start = member.span.start;
            match &member.kind {
                Kind::Optional(inner) | Kind::Materialized(inner) => self.spread(inner, own, fixed),
                Kind::Derived(_) => fixed.extend(member.span.clone()),
                Kind::Table(used) => {
                    let table = &self.schema.tables[used.table];
                    let is_tested = |at: usize| {
                        nest.conditions
                            .iter()
                            .any(|condition| slots_of(condition).contains(&(start + at)))
                    };
                    let is_fixed = |at: usize| {
                        fixed.contains(&(start + at))
                            && (!table.columns[at].nullable || is_tested(at))
                    };
                    let mut indexes = self.schema.indexes[table.indexes.clone()].iter();
                    let has_a_key = indexes.any(|index| {
                        index.unique && index.columns().take(index.declared).all(is_fixed)
                    });
                    let columns = table.columns.iter().enumerate();
                    fixed.extend(
                        columns
                            .filter(|(_, column)| has_a_key || column.generated.is_some())
                            .map(|(at, _)| start + at),
                    );
                }
            }
        }
    }
}

pub fn check_distinct<'e>(
    own: &Range<usize>,
    items: &[Expr],
    mut order: impl Iterator<Item = &'e Expr>,
) -> Result<()> {
    let items = Vec::from_iter(items);
    if order.all(|by| follows(by, &items, &|slot| !own.contains(&slot))) {
        return Ok(());
    }
    let message = "with DISTINCT, MySQL orders only by what is selected (error 3065)";
    Err(SqlError::new(ErrorCode::ORDER_NOT_SELECTED, message))
}
