//! The indexes that a search could use. The rows that it finds are the same with each, but their
//! order is not, and neither is what SERIALIZABLE remembers of the read.

use std::ops::Range;

use super::super::schema::{Index, Schema};
use super::from::{Joining, Kind, Leaf, Node};
use super::select::SortKey;
use crate::servers::database::PlanTaken;
use crate::sql::tree::{Comparison, Expr, IndexRule, Op};

#[derive(Debug)]
pub struct Path {
    pub index: usize,
    pub bounds: Vec<Bound>,
}

/// A part of an index compares so with at least one of the values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound<T = Expr> {
    pub part: usize,
    pub how: Comparison,
    pub values: Vec<T>,
}

/// An order in which another plan finds rows.
#[derive(Debug)]
pub struct RowOrder {
    pub by: Vec<Expr>,
    pub plan: PlanTaken,
}

impl Path {
    /// How many of the index's first parts have listed values.
    fn equalities(&self) -> usize {
        (0..)
            .take_while(|part| {
                self.bounds
                    .iter()
                    .any(|bound| bound.part == *part && bound.how == Comparison::EQUAL)
            })
            .count()
    }

    fn is_to_one_row(&self, index: &Index) -> bool {
        index.is_unique()
            && self.equalities() == index.parts.len()
            && self.bounds.iter().all(|bound| bound.values.len() == 1)
    }
}

/// What a condition on one row demands of a part of an index.
fn bounds(condition: &Expr, part: usize, key: &Expr) -> Vec<Bound> {
    let is_known =
        |value: &Expr| !value.has_effects() && !value.any(&|part| matches!(part, Expr::Field(_)));
    let bound = |how: Comparison, values: &[Expr]| {
        (values.iter().all(is_known) && !(how.less && how.greater)).then(|| Bound {
            part,
            how,
            values: values.to_vec(),
        })
    };
    let Expr::Apply(op, args, _) = condition else {
        return Vec::new();
    };
    match (op, &args[..]) {
        (Op::Compare(how), [own, _]) if own == key => Vec::from_iter(bound(*how, &args[1..])),
        (Op::Compare(how), [_, own]) if own == key => {
            Vec::from_iter(bound(how.mirrored(), &args[..1]))
        }
        (Op::In, [own, list @ ..]) if own == key => Vec::from_iter(bound(Comparison::EQUAL, list)),
        (Op::Between, [own, ..]) if own == key => bound(Comparison::AT_LEAST, &args[1..2])
            .into_iter()
            .chain(bound(Comparison::AT_MOST, &args[2..]))
            .collect(),
        _ => Vec::new(),
    }
}

fn paths(indexes: &[Index], filter: &[Expr], slots: &Range<usize>) -> Vec<Path> {
    let filter: Vec<_> = filter
        .iter()
        .map(|condition| condition.on_row(slots))
        .collect();
    let path = |(nth, index): (usize, &Index)| {
        let parts = index.parts.iter().enumerate();
        let bounds: Vec<_> = parts
            .flat_map(|(part, key)| {
                filter
                    .iter()
                    .flat_map(move |condition| bounds(condition, part, key))
            })
            .collect();
        let has_the_rows = index.predicate.iter().all(|term| filter.contains(term));
        let narrows = !bounds.is_empty() || !index.predicate.is_empty();
        (has_the_rows && narrows && !matches!(index.rule, IndexRule::Exclusion(_)))
            .then_some(Path { index: nth, bounds })
    };
    let mut paths: Vec<_> = indexes.iter().enumerate().filter_map(path).collect();
    paths.sort_by_key(|path| {
        std::cmp::Reverse((path.is_to_one_row(&indexes[path.index]), path.equalities()))
    });
    paths
}

impl Node {
    pub fn find_paths(&mut self, schema: &Schema) {
        match &mut self.kind {
            Kind::Leaf(Leaf::Table(table, own), slots) => {
                *own = paths(&schema.keys[*table].indexes, &self.filter, slots)
            }
            Kind::Join(_, sides) => sides.iter_mut().for_each(|side| side.find_paths(schema)),
            _ => {}
        }
    }

    /// Whether it finds at most one row, by a unique key and by nothing else.
    pub fn is_by_key(&self, schema: &Schema) -> bool {
        match &self.kind {
            Kind::Unit => true,
            Kind::Leaf(Leaf::Table(table, paths), _) => paths.first().is_some_and(|path| {
                let index = &schema.keys[*table].indexes[path.index];
                path.is_to_one_row(index) && self.filter.len() == index.parts.len()
            }),
            _ => false,
        }
    }

    /// Whether it finds at most one row of each table, or else sorts by the table's primary key.
    pub fn has_one_order(&self, schema: &Schema, order: &[SortKey]) -> bool {
        self.leaves().into_iter().all(|(leaf, slots)| {
            let Leaf::Table(table, paths) = leaf else {
                return true;
            };
            let is_sorted_by = |column: &usize| {
                order
                    .iter()
                    .any(|key| key.by == Expr::Slot(slots.start + column))
            };
            let indexes = &schema.keys[*table].indexes;
            paths
                .iter()
                .any(|path| path.is_to_one_row(&indexes[path.index]))
                || schema
                    .primary_key(*table)
                    .is_some_and(|key| key.iter().all(is_sorted_by))
        })
    }

    /// The plain plan reads each table in the order in which its row versions were written, the left of a join first.
    pub fn other_orders(&self, schema: &Schema) -> Vec<RowOrder> {
        let mut orders = Vec::new();
        match &self.kind {
            Kind::Leaf(Leaf::Table(table, paths), slots) => {
                let is_to_one_row =
                    |path: &Path| path.is_to_one_row(&schema.keys[*table].indexes[path.index]);
                for path in paths.iter().filter(|_| !paths.iter().any(is_to_one_row)) {
                    let index = &schema.keys[*table].indexes[path.index];
                    let in_frame = |part: &Expr| {
                        part.map(&mut |part| {
                            if let Expr::Field(at) = part {
                                Some(Expr::Slot(slots.start + at))
                            } else {
                                None
                            }
                        })
                    };
                    let plan = PlanTaken::Indexes(
                        schema.table(*table).name.clone(),
                        vec![index.name.clone()],
                    );
                    orders.push(RowOrder {
                        by: index.parts.iter().map(in_frame).collect(),
                        plan,
                    });
                }
            }
            Kind::Join(how, sides) => {
                orders = sides[0].other_orders(schema);
                if let (Joining::Inner | Joining::Semi, Some((leaf, slots))) =
                    (how, sides[1].leaves().first())
                {
                    let name = |leaf: &Leaf| match leaf {
                        Leaf::Table(table, _) => schema.table(*table).name.clone(),
                        _ => "a subquery".into(),
                    };
                    let others = sides[0].leaves().into_iter().map(|(leaf, _)| name(leaf));
                    let plan =
                        PlanTaken::JoinOrder([name(leaf)].into_iter().chain(others).collect());
                    orders.push(RowOrder {
                        by: vec![Expr::Slot(slots.end)],
                        plan,
                    });
                    orders.extend(sides[1].other_orders(schema));
                }
            }
            _ => {}
        }
        orders
    }
}
