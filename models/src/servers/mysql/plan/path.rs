//! A way through one index: its bounds, what is left to test, and the order that it gives.

use std::cmp::Reverse;

use super::bound::Bound;
use super::from::TableUse;
use super::index::Index;
use super::ranges::{self, Part, Ranges};
use super::schema::{IndexId, Schema};
use crate::sql::eval::Scope;
use crate::sql::tree::{Column, Comparison, Expr, Op, Order};

/// What a statement wants of one of its tables. Its expressions see the table's row as fields.
pub struct Needs<'a> {
    pub used: &'a TableUse,
    /// The conditions that are joined by AND.
    pub filter: &'a [Expr],
    pub order: &'a [Order],
    pub limited: bool,
    /// The columns that it reads. A write needs the whole row.
    pub columns: Option<Vec<usize>>,
    pub writes_alone: bool,
    pub deletes: bool,
}

#[derive(Debug)]
pub struct Path {
    pub index: IndexId,
    parts: Vec<Part>,
    /// Closer bounds, one for each side of an OR, as for `(a, b) IN ((1, 2), (3, 4))`.
    alternatives: Vec<Vec<Part>>,
    /// The conditions that the ranges do not settle, other than those with a subquery.
    pub filter: Vec<Expr>,
    /// The conditions that are tested on a secondary entry before its row is locked, if the
    /// server pushes conditions down at all.
    pub pushed: Option<Vec<Expr>>,
    /// The index has every column that is needed.
    pub covering: bool,
    /// The rows come in the wanted order.
    pub ordered: bool,
    pub backward: bool,
    /// It finds one row at most, by a unique key.
    pub single_row: bool,
    /// Equalities alone bound it, in a statement that MySQL plans as a join. It then costs less.
    pub by_equality: bool,
    /// Constants fix all of a secondary key, so that its entries come in the order of their rows.
    pub in_row_order: bool,
    /// A SELECT's single row, or its MIN or MAX, is fetched while planning, by code of its own.
    pub read_by_optimizer: bool,
    pub selectivity: Selectivity,
}

/// How closely a path's bounds pick rows. Greater is closer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selectivity {
    by_unique_keys: bool,
    /// How many parts are fixed to listed values.
    listed: usize,
    /// How many parts are bounded to what is likely few values.
    narrowed: usize,
}

fn bounded_parts(index: &Index, columns: &[Column], filter: &[Expr], by_range: bool) -> Vec<Part> {
    // Only a key that is not unique is extended by the primary key.
    let usable = if index.unique {
        index.declared
    } else {
        index.parts.len()
    };
    let mut parts = Vec::new();
    for part in &index.parts[..usable] {
        let Some(bound) = Bound::of_all(filter, part.column, &part.kind) else {
            break;
        };
        let is_list = bound.is_list();
        parts.push(Part {
            bound,
            nullable: columns[part.column].nullable,
            by_range,
        });
        if !is_list {
            break;
        }
    }
    parts
}

impl Path {
    pub fn new(schema: &Schema, id: IndexId, needs: &Needs<'_>, bounded: bool) -> Path {
        let index = &schema.indexes[id];
        let columns = &schema.tables[index.table].columns;
        let parts = bounded_parts(
            index,
            columns,
            if bounded { needs.filter } else { &[] },
            needs.writes_alone,
        );
        let is_fixed = |column: usize| {
            let bound = columns
                .get(column)
                .and_then(|def| Bound::of_all(needs.filter, column, &def.kind));
            bound.is_some_and(|bound| bound.is_single())
        };
        let all_fixed = parts.len() >= index.declared
            && parts[..index.declared]
                .iter()
                .all(|part| part.bound.is_single());
        let may_be_cut = needs.writes_alone && index.parts.iter().any(|part| part.prefix.is_some());
        let single_row = index.unique
            && all_fixed
            && !may_be_cut
            && !parts
                .iter()
                .any(|part| matches!(part.bound, Bound::Same(_)));
        let direction = direction(index, needs.order, is_fixed);
        let backward = direction == Some(true) && !single_row;

        let has_whole = |column: &usize| {
            index
                .parts
                .iter()
                .any(|part| part.column == *column && part.prefix.is_none())
        };
        let covering = needs
            .columns
            .as_ref()
            .is_some_and(|needed| needed.iter().all(has_whole));
        let is_left = |condition: &&Expr| {
            !condition.has_subquery()
                && !condition.has_effects()
                && !settles(index, &parts, condition)
        };
        let filter: Vec<_> = needs.filter.iter().filter(is_left).cloned().collect();
        let pushes = needs.columns.is_some()
            && !(index.clustered || covering || single_row || backward || parts.is_empty());
        let is_within = |condition: &&Expr| {
            !condition.any(&|part| matches!(part, Expr::Field(at) if !has_whole(at)))
        };

        let listed = parts.iter().take_while(|part| part.bound.is_list()).count();
        let is_dependent = parts.iter().any(|part| part.bound.is_dependent());
        let is_narrow = |part: &&Part| {
            !part.bound.is_wide() || index.clustered || covering || needs.used.forced
        };
        Path {
            index: id,
            alternatives: alternatives(index, columns, needs.filter, &parts),
            pushed: pushes.then(|| filter.iter().filter(is_within).cloned().collect()),
            filter,
            covering,
            ordered: single_row || direction.is_some(),
            backward,
            single_row,
            by_equality: !needs.writes_alone && parts.iter().all(|part| part.bound.is_single()),
            in_row_order: all_fixed && !index.clustered && !is_dependent,
            read_by_optimizer: single_row && !needs.writes_alone && !is_dependent,
            selectivity: Selectivity {
                by_unique_keys: index.unique && listed == index.declared,
                listed,
                narrowed: parts.iter().filter(is_narrow).count(),
            },
            parts,
        }
    }

    /// `None` if a value's type defeats the index, as a number does in a text column.
    pub fn ranges(&self, schema: &Schema, scope: &Scope<'_>) -> Option<Ranges> {
        let index = &schema.indexes[self.index];
        if self.alternatives.is_empty() {
            return ranges::of(index, &self.parts, scope);
        }
        let all = self
            .alternatives
            .iter()
            .map(|parts| ranges::of(index, parts, scope));
        Some(ranges::merge(
            all.collect::<Option<Vec<_>>>()?
                .into_iter()
                .flatten()
                .collect(),
        ))
    }

    pub fn is_bounded(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Whether it likely leaves out most of the table.
    pub fn narrows(&self) -> bool {
        self.selectivity.narrowed > 0
    }

    /// Whether its bounds come from the row of another table.
    pub fn is_dependent(&self) -> bool {
        self.parts.iter().any(|part| part.bound.is_dependent())
    }

    /// How many of the index's first parts are fixed to listed values.
    pub fn listed(&self) -> usize {
        self.selectivity.listed
    }

    /// The rows that it would read in a large table with selective keys.
    pub fn nominal_rows(&self) -> f64 {
        match self.selectivity {
            _ if self.single_row => 1.0,
            Selectivity {
                by_unique_keys: true,
                ..
            } => 3.0,
            Selectivity { listed: 1.., .. } => 10.0,
            Selectivity { narrowed: 1.., .. } => 100.0,
            _ => 10_000.0,
        }
    }

    /// Greater is better.
    pub fn merit(&self, schema: &Schema, needs: &Needs<'_>) -> impl Ord + use<> {
        let index = &schema.indexes[self.index];
        let is_forced = needs.used.forced && needs.used.allowed.contains(&self.index);
        let sorts = !needs.order.is_empty()
            && self.ordered
            && (needs.limited || self.covering || index.clustered || is_forced);
        let narrow_cover = self.covering && !index.clustered;
        (
            (self.single_row, self.single_row && index.clustered),
            self.selectivity,
            self.narrows() && index.clustered,
            sorts,
            sorts && index.clustered,
            narrow_cover,
            narrow_cover.then_some(Reverse(index.declared)),
        )
    }
}

/// Whether an index must be read backward to give an order. `None` if it cannot give it.
fn direction(index: &Index, order: &[Order], is_fixed: impl Fn(usize) -> bool) -> Option<bool> {
    let mut given = index.parts.iter().filter(|part| !is_fixed(part.column));
    let mut backward = None;
    for wanted in order
        .iter()
        .filter(|order| !matches!(order.by, Expr::Field(column) if is_fixed(column)))
    {
        let Some(part) = given.next() else {
            // The table's rows are in order by now, but not those that a join adds to each.
            if wanted.by.any(&|part| matches!(part, Expr::Slot(_))) {
                return None;
            }
            backward.get_or_insert(wanted.descending);
            continue;
        };
        let against = wanted.descending != part.descending;
        if wanted.by != Expr::Field(part.column)
            || part.prefix.is_some()
            || *backward.get_or_insert(against) != against
        {
            return None;
        }
    }
    Some(backward == Some(true))
}

/// Whether every entry in the ranges meets a condition.
fn settles(index: &Index, parts: &[Part], condition: &Expr) -> bool {
    let Expr::Apply(Op::Compare(Comparison::EQUAL), args, collation) = condition else {
        return false;
    };
    let equalities = parts
        .iter()
        .zip(&index.parts)
        .map_while(|(part, of_index)| match &part.bound {
            Bound::Compare(Comparison::EQUAL, value) if of_index.prefix.is_none() => {
                Some((value, of_index))
            }
            _ => None,
        });
    equalities.into_iter().any(|(value, part)| {
        args.contains(&Expr::Field(part.column))
            && args.contains(value)
            && *collation == part.kind.collation()
    })
}

fn alternatives(
    index: &Index,
    columns: &[Column],
    filter: &[Expr],
    parts: &[Part],
) -> Vec<Vec<Part>> {
    let of_condition = |(at, condition): (usize, &Expr)| {
        let sides = Some(condition.split(Op::Or)).filter(|sides| sides.len() > 1)?;
        let others = filter[..at].iter().chain(&filter[at + 1..]);
        let of_side = |side: &Expr| {
            let filter: Vec<_> = side
                .split(Op::And)
                .into_iter()
                .chain(others.clone())
                .cloned()
                .collect();
            Some(bounded_parts(index, columns, &filter, true))
                .filter(|closer| closer.len() >= parts.len())
        };
        let each: Vec<_> = sides.into_iter().map(of_side).collect::<Option<_>>()?;
        each.iter().any(|closer| closer.len() > 1).then_some(each)
    };
    let conditions = filter.iter().enumerate().filter(|_| !parts.is_empty());
    conditions
        .into_iter()
        .find_map(of_condition)
        .unwrap_or_default()
}
