//! Binds a SELECT: its items, groups, order and locking clauses.

use std::ops::Range;

use smol_str::SmolStr;

use super::super::functions::{Coerce, Typed};
use super::super::schema::TableId;
use super::super::storage::RowMode;
use super::super::types::Type;
use super::super::types::cast::Coercion;
use super::binder::{Binder, Origin};
use super::from::{Kind, Leaf, Node, Search};
use super::{Columns, Result};
use crate::sql::sqlstate::{
    FEATURE_NOT_SUPPORTED, GROUPING_ERROR, INVALID_COLUMN_REFERENCE, UNDEFINED_FUNCTION,
    UNDEFINED_TABLE,
};
use crate::sql::tree::{self, Aggregate, Expr, Fold, IfLocked, Item, Source, TableMode};
use crate::sql::{SqlError, Value};

#[derive(Debug)]
pub struct Select {
    pub search: Search,
    pub grouping: Option<Grouping>,
    pub windows: Vec<Aggregation>,
    pub order: Vec<SortKey>,
    pub items: Vec<Expr>,
    pub columns: Columns,
    /// Of rows that agree in these, only the first is kept.
    pub distinct: Vec<Expr>,
    pub locks: Vec<RowLock>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Debug)]
pub struct Grouping {
    pub keys: Vec<Expr>,
    pub aggregations: Vec<Aggregation>,
    pub having: Vec<Expr>,
}

#[derive(Debug, PartialEq)]
pub struct Aggregation {
    pub fold: Fold,
    /// Its argument, and what that is compared by. Of a window function, what it partitions by.
    pub args: Vec<Expr>,
    pub is_distinct: bool,
    pub filter: Vec<Expr>,
    pub order: Vec<SortKey>,
    /// Where its result goes.
    pub slot: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub by: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug)]
pub struct RowLock {
    pub table: TableId,
    pub slots: Range<usize>,
    pub mode: RowMode,
    pub if_locked: IfLocked,
}

impl Select {
    /// Its columns, as they leave the statement.
    pub fn settle_types(&mut self) -> Columns {
        self.columns
            .iter_mut()
            .for_each(|(_, kind)| *kind = kind.or_text());
        self.columns.clone()
    }
}

/// A subquery in FROM is run to its end here. PostgreSQL would stop early, or test the outer WHERE first,
/// and so lock fewer rows.
fn locks_without_limit(source: &Source) -> bool {
    match source {
        Source::Table(_) => false,
        Source::Derived { parts, .. } => parts
            .iter()
            .any(|part| !part.locks.is_empty() && part.search.limit.is_none()),
        Source::Join(join) => locks_without_limit(&join.left) || locks_without_limit(&join.right),
    }
}

impl Binder<'_> {
    pub fn select(&mut self, select: &tree::Select, is_order_seen: bool) -> Result<Select> {
        let search = &select.search;
        if (search.limit.is_some() || search.filter.is_some())
            && search.from.as_ref().is_some_and(locks_without_limit)
        {
            return Err(SqlError::unsupported(
                "a WHERE or a LIMIT around a subquery that locks rows and has no LIMIT",
            ));
        }
        self.in_block(|binder| binder.in_its_block(select, is_order_seen))
    }

    fn in_its_block(&mut self, select: &tree::Select, is_order_seen: bool) -> Result<Select> {
        let mut search = self.search(&select.search, is_order_seen || !select.locks.is_empty())?;
        self.block().aggregations = Some(Vec::new());
        let items = match select.search.from {
            None => self.produced(&select.items, &mut search.from)?,
            Some(_) => self.items(&select.items)?,
        };
        let order = select.search.order.iter().map(|order| {
            self.item_or_expr(&order.by, &items, true)
                .and_then(|by| sort_key(by, order))
        });
        let order = order.collect::<Result<Vec<_>>>()?;
        search.follows_the_heap &= !search.from.has_one_order(self.schema, &order);
        let keys: Vec<_> = select
            .group
            .iter()
            .map(|key| self.item_or_expr(key, &items, false))
            .collect::<Result<_>>()?;
        let having: Vec<_> = select
            .having
            .iter()
            .map(|having| self.condition(having))
            .collect::<Result<_>>()?;
        let mut distinct: Vec<_> = select
            .distinct_on
            .iter()
            .map(|key| self.item_or_expr(key, &items, true)?.key())
            .collect::<Result<_>>()?;
        if select.distinct {
            distinct = items
                .iter()
                .map(|(_, item)| item.clone().key())
                .collect::<Result<_>>()?;
            if order.iter().any(|key| !distinct.contains(&key.by)) {
                return Err(SqlError::new(
                    INVALID_COLUMN_REFERENCE,
                    "with DISTINCT, ORDER BY may use only what is selected",
                ));
            }
        }
        let (aggregations, windows) = (
            self.block().aggregations.take().unwrap_or_default(),
            std::mem::take(&mut self.block().windows),
        );
        let mut grouping = None;
        if !keys.is_empty() || !aggregations.is_empty() || !having.is_empty() {
            let shown = items
                .iter()
                .map(|(_, item)| &item.expr)
                .chain(&having)
                .chain(order.iter().map(|key| &key.by));
            shown
                .into_iter()
                .try_for_each(|expr| self.refuse_ungrouped(expr, &keys))?;
            let makes_lists = aggregations
                .iter()
                .any(|one| matches!(one.fold, Fold::Array | Fold::Concat { .. }));
            search.follows_the_heap &= makes_lists;
            if !makes_lists && keys.is_empty() {
                search.other_orders.clear();
            }
            grouping = Some(Grouping {
                keys: keys.into_iter().map(Typed::key).collect::<Result<_>>()?,
                aggregations,
                having,
            });
        }
        if !select.locks.is_empty()
            && (grouping.is_some() || !distinct.is_empty() || !windows.is_empty())
        {
            return Err(SqlError::new(
                FEATURE_NOT_SUPPORTED,
                "PostgreSQL refuses a locking clause with an aggregate, GROUP BY or DISTINCT (0A000)",
            ));
        }
        let mut count = |count: &Option<Expr>| {
            count
                .as_ref()
                .map(|count| {
                    self.expr(count)
                        .and_then(|count| self.coerce(count, Type::BIGINT, Coercion::Assignment))
                })
                .transpose()
        };
        let (limit, offset) = (count(&select.search.limit)?, count(&select.search.offset)?);
        let (columns, items) = items
            .into_iter()
            .map(|(label, item)| ((label, item.kind), item.expr))
            .unzip();
        Ok(Select {
            locks: self.row_locks(&select.locks)?,
            search,
            grouping,
            windows,
            order,
            items,
            columns,
            distinct,
            limit,
            offset,
        })
    }

    pub fn items(&mut self, items: &[Item]) -> Result<Vec<(SmolStr, Typed)>> {
        let mut bound = Vec::new();
        for Item { expr, label } in items {
            match expr {
                Expr::Wildcard(table) => bound.extend(self.expand(table.as_ref())?),
                _ => bound.push((label.clone(), self.expr(expr)?)),
            }
        }
        Ok(bound)
    }

    /// The items of a SELECT with no FROM. Those that give rows become its table.
    fn produced(&mut self, items: &[Item], from: &mut Node) -> Result<Vec<(SmolStr, Typed)>> {
        let found: Vec<_> = items
            .iter()
            .map(|item| self.producer(&item.expr))
            .collect::<Result<_>>()?;
        let (start, mut producers, mut columns) = (self.slots.len(), Vec::new(), Vec::new());
        for one in found {
            columns.push(one.map(|(producer, kind)| {
                producers.push(producer);
                Typed::new(Expr::Slot(self.add_slot(kind)), kind)
            }));
        }
        if !producers.is_empty() {
            from.kind = Kind::Leaf(
                Leaf::Producers(producers),
                start..self.add_slot(Type::BIGINT),
            );
        }
        let each = items.iter().zip(columns).map(|(item, column)| {
            Ok((
                item.label.clone(),
                column.map_or_else(|| self.expr(&item.expr), Ok)?,
            ))
        });
        each.collect()
    }

    /// A number or a label means a selected item. In GROUP BY a column of that name comes first.
    fn item_or_expr(
        &mut self,
        expr: &Expr,
        items: &[(SmolStr, Typed)],
        are_labels_first: bool,
    ) -> Result<Typed> {
        let item = match expr {
            Expr::Value(Value::Int(nth)) => {
                let item = usize::try_from(nth - 1).ok().and_then(|at| items.get(at));
                Some(item.ok_or_else(|| {
                    SqlError::new(
                        INVALID_COLUMN_REFERENCE,
                        format!("there is no selected column {nth}"),
                    )
                })?)
            }
            Expr::Name(name)
                if name.table.is_none()
                    && (are_labels_first
                        || Binder::find(&self.block().relations, name)?.is_none()) =>
            {
                items
                    .iter()
                    .find(|(label, _)| label.split('(').next() == Some(&name.column))
            }
            _ => None,
        };
        item.map_or_else(|| self.expr(expr), |(_, item)| Ok(item.clone()))
    }

    /// A column may be used outside an aggregate if it is grouped by, or if its table's primary key is.
    fn refuse_ungrouped(&mut self, expr: &Expr, keys: &[Typed]) -> Result<()> {
        let is_key = |expr: &Expr| keys.iter().any(|key| key.expr == *expr);
        let schema = self.schema;
        match expr {
            _ if is_key(expr) => Ok(()),
            Expr::Apply(_, args, _) => args
                .iter()
                .try_for_each(|arg| self.refuse_ungrouped(arg, keys)),
            Expr::Slot(slot)
                if let Some(relation) = self
                    .block()
                    .relations
                    .iter()
                    .find(|relation| relation.slots().contains(slot)) =>
            {
                let is_grouped = |key: &[usize]| {
                    key.iter()
                        .all(|column| is_key(&Expr::Slot(relation.start + column)))
                };
                match relation.origin {
                    Origin::Table(table) if schema.primary_key(table).is_some_and(is_grouped) => {
                        Ok(())
                    }
                    _ => Err(SqlError::new(
                        GROUPING_ERROR,
                        format!(
                            "`{}` must be in GROUP BY or in an aggregate",
                            relation.columns[slot - relation.start]
                        ),
                    )),
                }
            }
            _ => Ok(()),
        }
    }

    pub fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Typed> {
        let misplaced = || SqlError::new(GROUPING_ERROR, "an aggregate cannot stand here");
        let is_window = matches!(aggregate.fold, Fold::Number(_));
        let others = if is_window {
            Vec::new()
        } else {
            self.block().aggregations.take().ok_or_else(misplaced)?
        };
        let mut args = self.exprs(&aggregate.args)?;
        let filter = aggregate
            .filter
            .iter()
            .map(|filter| self.condition(filter))
            .collect::<Result<_>>()?;
        let order = aggregate
            .order
            .iter()
            .map(|order| sort_key(self.expr(&order.by)?, order))
            .collect::<Result<_>>()?;
        let kind = match (
            &aggregate.fold,
            args.first().map(|arg| arg.kind.unlimited().or_text()),
        ) {
            (Fold::Count | Fold::Number(_), _) | (Fold::Sum, Some(Type::Int(..8))) => Type::BIGINT,
            (Fold::Sum | Fold::Avg, Some(Type::Int(_) | Type::Numeric(_))) => Type::NUMERIC,
            (Fold::Sum | Fold::Avg, Some(Type::Float(_))) => Type::DOUBLE,
            (Fold::Min | Fold::Max, Some(kind @ (Type::Uuid | Type::Jsonb))) => {
                return Err(SqlError::new(
                    UNDEFINED_FUNCTION,
                    format!("PostgreSQL has no min or max of {kind}"),
                ));
            }
            (Fold::Min | Fold::Max, Some(kind)) | (_, Some(kind @ Type::Null)) => kind,
            (Fold::Concat { .. }, Some(kind)) if kind.is_text() => Type::TEXT,
            (Fold::Array, Some(kind)) if !matches!(kind, Type::Array(_)) => kind.array(),
            (Fold::Sum | Fold::Avg, Some(kind @ Type::Interval)) => {
                return Err(SqlError::unsupported(format!("this aggregate of {kind}")));
            }
            (_, kind) => {
                return Err(SqlError::new(
                    UNDEFINED_FUNCTION,
                    format!(
                        "this aggregate does not take {}",
                        kind.unwrap_or(Type::Void)
                    ),
                ));
            }
        };
        let args = match (&aggregate.fold, args.len()) {
            (Fold::Number(_), _) => args.into_iter().map(Typed::key).collect::<Result<_>>()?,
            (Fold::Sum | Fold::Avg, _) => {
                vec![self.coerce(args.remove(0), kind, Coercion::Implicit)?]
            }
            (_, 2..) => {
                return Err(SqlError::new(
                    UNDEFINED_FUNCTION,
                    "this aggregate takes one argument",
                ));
            }
            (Fold::Min | Fold::Max, 1) => vec![args[0].expr.clone(), args.remove(0).key()?],
            (_, 1) if aggregate.distinct => vec![args[0].expr.clone(), args.remove(0).key()?],
            _ => args.into_iter().map(|arg| arg.expr).collect(),
        };
        let slot = self.add_slot(kind);
        let mut bound = Aggregation {
            fold: aggregate.fold.clone(),
            args,
            is_distinct: aggregate.distinct,
            filter,
            order,
            slot,
        };
        let block = self.block();
        let all = if is_window {
            &mut block.windows
        } else {
            block.aggregations.insert(others)
        };
        // One that is written twice has one slot, so that ORDER BY can be matched with what is selected.
        for known in all.iter() {
            bound.slot = known.slot;
            if bound == *known {
                return Ok(Typed::new(Expr::Slot(known.slot), kind));
            }
        }
        all.push(Aggregation { slot, ..bound });
        Ok(Typed::new(Expr::Slot(slot), kind))
    }

    fn row_locks(&mut self, clauses: &[tree::LockClause]) -> Result<Vec<RowLock>> {
        let (relations, mut locks) = (self.block().relations.clone(), Vec::<RowLock>::new());
        for clause in clauses {
            if let Some(name) = clause
                .of
                .iter()
                .find(|name| relations.iter().all(|relation| relation.called != **name))
            {
                return Err(SqlError::new(
                    UNDEFINED_TABLE,
                    format!("no table in FROM is called `{name}`"),
                ));
            }
            let (mode, if_locked) = (RowMode::of(clause), clause.locking.if_locked);
            for relation in relations
                .iter()
                .filter(|relation| clause.of.is_empty() || clause.of.contains(&relation.called))
            {
                let table = match relation.origin {
                    Origin::Common if clause.of.is_empty() => continue,
                    Origin::Table(table) if !relation.is_optional => table,
                    Origin::Derived => {
                        return Err(SqlError::unsupported(
                            "a locking clause that reaches into a subquery in FROM",
                        ));
                    }
                    _ => {
                        let message = "PostgreSQL cannot lock the optional side of an outer join, or a table of WITH (0A000); name the others after OF";
                        return Err(SqlError::new(FEATURE_NOT_SUPPORTED, message));
                    }
                };
                self.effects += 1;
                let read = self
                    .table_locks
                    .iter()
                    .rposition(|lock| *lock == (table, TableMode::AccessShare));
                read.into_iter()
                    .for_each(|at| self.table_locks[at].1 = TableMode::RowShare);
                match locks
                    .iter_mut()
                    .find(|lock| lock.slots.start == relation.start)
                {
                    Some(lock)
                        if lock.if_locked == IfLocked::Fail || if_locked == IfLocked::Wait =>
                    {
                        lock.mode = lock.mode.max(mode)
                    }
                    Some(lock) => (lock.mode, lock.if_locked) = (lock.mode.max(mode), if_locked),
                    None => locks.push(RowLock {
                        table,
                        slots: relation.slots(),
                        mode,
                        if_locked,
                    }),
                }
            }
        }
        Ok(locks)
    }
}

/// NULL is greater than every value, unless the statement says otherwise.
fn sort_key(by: Typed, order: &tree::Order) -> Result<SortKey> {
    Ok(SortKey {
        by: by.key()?,
        descending: order.descending,
        nulls_first: order.nulls_first.unwrap_or(order.descending),
    })
}
