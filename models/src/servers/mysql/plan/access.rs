//! Chooses the index that a statement goes through, which decides what it locks.
//!
//! The real optimizer weighs costs. These rules give what it picks when keys are selective.

use smallvec::smallvec;

use super::ranges::{Bound, Part, Range, Ranges, ranges};
use super::schema::{Index, IndexId, Schema, TableId};
use crate::servers::mysql::sql::eval::Scope;
use crate::servers::mysql::sql::tree::{Comparison, Expr, Op, Order};

/// What a statement wants of its table.
pub struct Needs<'a> {
    pub table: TableId,
    /// The conditions that are joined by AND.
    pub filter: &'a [Expr],
    pub order: &'a [Order],
    pub limited: bool,
    /// What a SELECT computes from each row. A write needs the whole row.
    pub outputs: Option<Vec<&'a Expr>>,
}

/// A way through one index.
#[derive(Debug, Default)]
pub struct Path {
    pub index: IndexId,
    parts: Vec<Part>,
    /// The conditions that the ranges do not settle.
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
    /// A SELECT's single row, or its MIN or MAX, is fetched while planning, by code of its own.
    pub read_by_optimizer: bool,
}

#[derive(Debug)]
pub struct Access {
    pub best: Path,
    /// For values that the best index cannot look up, such as a number in a text column.
    scan: Path,
}

impl Access {
    pub fn choose(schema: &Schema, needs: &Needs<'_>) -> Access {
        let indexes = schema.tables[needs.table].indexes.clone();
        let scan = Path::new(schema, indexes.start, needs, false);
        let paths = indexes
            .rev()
            .map(|index| Path::new(schema, index, needs, true));
        Access {
            best: (paths.max_by_key(|path| path.merit(&schema.indexes[path.index], needs)))
                .expect("every table has a clustered index"),
            scan,
        }
    }

    pub fn open(&self, schema: &Schema, scope: &Scope<'_>) -> (&Path, Ranges) {
        match ranges(&schema.indexes[self.best.index], &self.best.parts, scope) {
            Some(ranges) => (&self.best, ranges),
            None => (&self.scan, smallvec![Range::everything()]),
        }
    }
}

impl Path {
    /// Finds a whole row by a unique key, with no condition.
    pub fn lookup(index: IndexId) -> Path {
        Path {
            index,
            single_row: true,
            ordered: true,
            ..Path::default()
        }
    }

    fn new(schema: &Schema, id: IndexId, needs: &Needs<'_>, bounded: bool) -> Path {
        let index = &schema.indexes[id];
        let columns = &schema.tables[index.table].columns;
        // Only a key that is not unique is extended by the primary key.
        let usable = if index.unique {
            index.declared
        } else {
            index.parts.len()
        };
        let mut parts: Vec<Part> = Vec::new();
        for (column, kind) in index.parts.iter().take(if bounded { usable } else { 0 }) {
            let Some(bound) = Bound::of_all(needs.filter, *column, kind) else {
                break;
            };
            let is_list = bound.is_list();
            parts.push(Part {
                bound,
                nullable: columns[*column].nullable,
            });
            if !is_list {
                break;
            }
        }
        let is_fixed = |column: usize| {
            (columns.get(column))
                .and_then(|def| Bound::of_all(needs.filter, column, &def.kind))
                .is_some_and(|bound| bound.is_single())
        };
        let single_row = index.unique
            && parts.len() == index.declared
            && (parts.iter())
                .all(|part| part.bound.is_single() && !matches!(part.bound, Bound::Same(_)));

        let mut wanted = (needs.order.iter())
            .filter(|order| !matches!(order.by, Expr::Field(column) if is_fixed(column)))
            .peekable();
        let descending = wanted.peek().is_some_and(|order| order.descending);
        let mut given = index.columns().filter(|column| !is_fixed(*column));
        let ordered = single_row
            || wanted.all(|order| {
                (given.next()).is_none_or(|column| {
                    order.by == Expr::Field(column) && order.descending == descending
                })
            });
        let backward = ordered && descending && !single_row;

        let within = |expr: &Expr| {
            !expr.any(&|part| matches!(part, Expr::Field(at) if !index.columns().any(|column| column == *at)))
        };
        let covering = (needs.outputs.as_ref()).is_some_and(|outputs| {
            let ordering = needs.order.iter().map(|order| &order.by);
            (outputs.iter().copied().chain(needs.filter).chain(ordering)).all(within)
        });
        let equalities = (parts.iter().zip(index.columns()))
            .take_while(|(part, _)| matches!(part.bound, Bound::Compare(Comparison::EQUAL, _)));
        let settled = |condition: &Expr| {
            equalities.clone().any(|(part, column)| {
                matches!((condition, &part.bound), (Expr::Apply(Op::Compare(Comparison::EQUAL), args, _), Bound::Compare(_, value))
                    if args.contains(&Expr::Field(column)) && args.contains(value))
            })
        };
        let filter: Vec<_> = needs
            .filter
            .iter()
            .filter(|condition| !settled(condition))
            .cloned()
            .collect();
        let pushes = needs.outputs.is_some()
            && !(index.clustered || covering || single_row || backward || parts.is_empty());
        Path {
            index: id,
            pushed: pushes.then(|| {
                filter
                    .iter()
                    .filter(|condition| within(condition))
                    .cloned()
                    .collect()
            }),
            parts,
            filter,
            covering,
            ordered,
            backward,
            single_row,
            read_by_optimizer: single_row && needs.outputs.is_some(),
        }
    }

    /// Greater is better. Among equals the table's first index wins.
    fn merit(&self, index: &Index, needs: &Needs<'_>) -> impl Ord + use<> {
        let listed = self
            .parts
            .iter()
            .take_while(|part| part.bound.is_list())
            .count();
        let by_unique_keys = index.unique && listed == index.declared;
        let narrows = (self.parts.iter())
            .filter(|part| !part.bound.is_wide() || index.clustered || self.covering)
            .count();
        let sorts = !needs.order.is_empty()
            && self.ordered
            && (needs.limited || self.covering || index.clustered);
        let narrow_cover = self.covering && !index.clustered;
        (
            (self.single_row, self.single_row && index.clustered),
            (by_unique_keys, listed, narrows),
            narrows > 0 && index.clustered,
            sorts,
            sorts && index.clustered,
            narrow_cover,
            narrow_cover.then_some(std::cmp::Reverse(index.declared)),
        )
    }
}
