//! The ways through a table that a search could take. Which it takes decides what it locks.

use std::cmp::Reverse;

use super::path::{Needs, Path};
use super::schema::Schema;
use crate::sql::tree::{Expr, Op};

#[derive(Debug)]
pub struct Access {
    /// The first is what MySQL picks in a large table with selective keys. The optimizer may find
    /// one of the others cheaper for the rows that there are.
    pub paths: Vec<Path>,
    /// One path for each side of an OR that no one index serves. If there are any, they come first.
    pub union: Vec<Path>,
    /// Through the whole table: for a small one, and for values that an index cannot look up.
    pub scan: Path,
    pub may_scan: bool,
    /// Whether two indexes may be searched side by side.
    pub may_intersect: bool,
    /// Whether ORDER BY asks anything of it.
    pub sorts: bool,
}

impl Access {
    pub fn choose(schema: &Schema, needs: &Needs<'_>) -> Access {
        let mut paths = ranked(schema, needs);
        let mut scans: Vec<_> = usable(schema, needs)
            .map(|index| Path::new(schema, index, needs, false))
            .collect();
        scans.retain(|path| path.covering || schema.indexes[path.index].clustered);
        let scan = scans
            .into_iter()
            .min_by_key(|path| Reverse(path.merit(schema, needs)));
        let sorts = !needs.order.is_empty();
        let (best, is_found_at_once) = (paths[0].index, paths[0].single_row);
        let union = if paths[0].narrows() {
            Vec::new()
        } else {
            union(schema, needs)
        };
        paths.retain(|path| {
            path.index == best
                || !is_found_at_once
                    && (path.is_bounded() || sorts && path.ordered && needs.limited)
        });
        let is_constant = is_found_at_once && !paths[0].is_dependent();
        Access {
            may_scan: !needs.used.forced && !is_constant,
            may_intersect: !(needs.deletes && needs.writes_alone)
                && paths.iter().filter(|path| path.in_row_order).count() > 1,
            paths,
            union,
            scan: scan.expect("the clustered index can always be scanned"),
            sorts,
        }
    }

    /// Whether there is nothing for the optimizer to weigh.
    pub fn is_settled(&self) -> bool {
        let best = &self.paths[0];
        self.paths.len() == 1
            && self.union.is_empty()
            && (!self.may_scan || !best.is_bounded() && best.index == self.scan.index)
    }

    /// For a MIN or a MAX: whether one end of an index has it. If so there is no other way.
    pub fn settle_on_one_end(&mut self) -> bool {
        self.paths.truncate(1);
        self.union.clear();
        self.may_scan = false;
        self.paths[0].read_by_optimizer = true;
        self.paths[0].ordered && self.paths[0].covering
    }

    /// The rows that it would read in a large table with selective keys.
    pub fn nominal_rows(&self) -> f64 {
        if self.union.is_empty() {
            return self.paths[0].nominal_rows();
        }
        self.union.iter().map(Path::nominal_rows).sum()
    }
}

/// The indexes that hints leave, and the clustered one, which is the table itself.
fn usable(schema: &Schema, needs: &Needs<'_>) -> impl Iterator<Item = usize> {
    let all = schema.tables[needs.used.table].indexes.clone();
    all.filter(|index| schema.indexes[*index].clustered || needs.used.allowed.contains(index))
}

/// A path through each usable index, the best first. Among equals the table's first index wins.
fn ranked(schema: &Schema, needs: &Needs<'_>) -> Vec<Path> {
    let path = |index| Path::new(schema, index, needs, needs.used.allowed.contains(&index));
    let mut paths: Vec<_> = usable(schema, needs).map(path).collect();
    paths.sort_by_key(|path| Reverse(path.merit(schema, needs)));
    paths
}

fn union(schema: &Schema, needs: &Needs<'_>) -> Vec<Path> {
    let of_condition = |condition: &Expr| {
        let sides = Some(condition.split(Op::Or)).filter(|sides| sides.len() > 1)?;
        let of_side = |side: &Expr| {
            let filter: Vec<_> = side
                .split(Op::And)
                .into_iter()
                .chain(needs.filter)
                .cloned()
                .collect();
            let needs = Needs {
                filter: &filter,
                order: &[],
                limited: false,
                columns: None,
                ..*needs
            };
            Some(ranked(schema, &needs).swap_remove(0)).filter(Path::narrows)
        };
        sides.into_iter().map(of_side).collect()
    };
    let simple = needs
        .filter
        .iter()
        .filter(|condition| !condition.has_subquery());
    simple
        .into_iter()
        .find_map(of_condition)
        .unwrap_or_default()
}
