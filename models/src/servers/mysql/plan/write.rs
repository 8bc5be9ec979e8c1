//! Binds INSERT, REPLACE, UPDATE and DELETE.

use std::ops::Range;

use super::Result;
use super::binder::{Binder, Block, Slot};
use super::from::slots_of;
use super::join::{Join, Wants};
use super::schema::{IndexId, Schema, Table, TableId, same_name};
use super::select::{Search, Select};
use crate::servers::mysql::{ErrorCode, SqlError};
use crate::sql::tree::{self, Column, Expr, Item, Locking, Name, Op};

/// Columns and their new values, each of which sees those before it.
pub type Assignments = Vec<(usize, Expr)>;

#[derive(Debug)]
pub struct Insert {
    pub table: TableId,
    /// A value for every column. `Expr::Default` is left where a column has no default.
    /// With a `feed` there is one row, which reads the feed's slots.
    pub rows: Vec<Vec<Expr>>,
    pub feed: Option<Feed>,
    pub ignore: bool,
    pub replace: bool,
    pub on_duplicate: Assignments,
    /// It stores the time or a UUID, which it has before it has any lock.
    pub draws_values: bool,
    /// The slots of the row that an upsert updates.
    pub slots: Range<usize>,
}

/// The SELECT of an INSERT.
#[derive(Debug)]
pub struct Feed {
    pub select: Select,
    /// Where each of its rows is put.
    pub slots: Range<usize>,
    /// It reads the table that is written, and so must finish first.
    pub buffered: bool,
}

/// An UPDATE or a DELETE.
#[derive(Debug)]
pub struct Modify {
    pub search: Search,
    pub targets: Vec<Target>,
    /// See [`Insert::draws_values`].
    pub draws_values: bool,
    pub ignore: bool,
}

#[derive(Debug)]
pub struct Target {
    pub table: TableId,
    /// The slots of its row. The one after them identifies the row.
    pub slots: Range<usize>,
    /// With none, its rows are deleted.
    pub assignments: Assignments,
    /// The indexes in which the assignments can move a row.
    pub moves_in: Vec<IndexId>,
    /// The statement has the same table once more.
    pub read_again: bool,
}

impl Binder<'_> {
    pub fn modify(&mut self, modify: &tree::Modify) -> Result<Modify> {
        self.blocks.push(Block::default());
        let mut nest = self.from(&modify.search, &[])?;
        let relations = self.block().relations.clone();
        let limited = modify.search.limit.is_some();
        let flattens = !limited && modify.search.order.is_empty();
        self.filter(&mut nest, modify.search.filter.as_ref(), flattens)?;
        let has_antijoin = flattens && nest.conditions.iter().any(Expr::is_antijoin);
        let order = self.sort_keys(&modify.search.order)?;

        let mut written = Vec::new();
        for (name, value) in &modify.assignments {
            let slot = Binder::find(&relations, name)?.ok_or_else(|| self.unknown(name))?;
            written.push((slot, Some(value)));
        }
        for name in &modify.deleted {
            let relation = relations
                .iter()
                .find(|relation| same_name(&relation.called, name));
            let missing = || {
                SqlError::new(
                    ErrorCode::UNKNOWN_TABLE,
                    format!("no table here is called `{name}`"),
                )
            };
            written.push((relation.ok_or_else(missing)?.start, None));
        }
        if written.is_empty() {
            written.extend(relations.first().map(|only| (only.start, None)));
        }
        let mut targets: Vec<Target> = Vec::new();
        let assigned = Vec::from_iter(written.iter().map(|(slot, _)| *slot));
        for (nth, (slot, value)) in written.into_iter().enumerate() {
            let (used, slots) = nest
                .table_at(slot)
                .ok_or_else(|| SqlError::invalid("a derived table cannot be changed"))?;
            self.uses[used.nth].1 = Some(Locking::EXCLUSIVE);
            let at = targets
                .iter()
                .position(|target| target.slots == slots)
                .unwrap_or_else(|| {
                    let (table, slots) = (used.table, slots.clone());
                    targets.push(Target {
                        table,
                        slots,
                        assignments: Vec::new(),
                        moves_in: Vec::new(),
                        read_again: false,
                    });
                    targets.len() - 1
                });
            if let Some(value) = value {
                let (table, column) = (&self.schema.tables[used.table], slot - slots.start);
                let value = self.stored(value, &table.columns[column])?;
                // In a join, whether one assignment sees another depends on the plan.
                let is_in_doubt = |read: &usize| {
                    assigned.contains(read)
                        && (!slots.contains(read) || assigned[..nth].contains(read))
                };
                if nest.members.len() > 1 && slots_of(&value).iter().any(is_in_doubt) {
                    return Err(SqlError::unsupported(
                        "in a joined UPDATE, reading a column that another assignment changes",
                    ));
                }
                targets[at].assignments.push((column, value.on_row(&slots)));
            }
        }
        for target in &mut targets {
            self.refuse_subquery_on(target.table)?;
            target.moves_in = moves_in(self.schema, target);
            target.read_again = self.uses_of(target.table) > 1;
        }

        let orders: Vec<_> = order.iter().map(|key| key.order.clone()).collect();
        let starts: Vec<_> = targets.iter().map(|target| target.slots.start).collect();
        let wants = Wants {
            order: &orders,
            limited,
            targets: &starts,
            deletes: modify.assignments.is_empty(),
            writes_alone: nest.members.len() == 1 && !has_antijoin,
        };
        let join = Join::plan(nest, wants, self);
        let draws_values = targets.iter().any(|target| {
            stores_drawn_values(&self.schema.tables[target.table], &target.assignments)
        });
        Ok(Modify {
            draws_values,
            search: Search {
                join,
                order,
                limit: modify.search.limit.clone(),
                offset: None,
            },
            targets,
            ignore: modify.ignore,
        })
    }

    fn uses_of(&self, table: TableId) -> usize {
        self.uses.iter().filter(|(used, _)| *used == table).count()
    }

    fn refuse_subquery_on(&self, table: TableId) -> Result<()> {
        if !self.read_in_subqueries.contains(&table) {
            return Ok(());
        }
        let message = format!(
            "MySQL refuses a subquery on `{}` in a write of it (error 1093); read it through a derived table",
            self.schema.tables[table].name
        );
        Err(SqlError::new(ErrorCode::TARGET_IN_SUBQUERY, message))
    }

    fn stored(&mut self, value: &Expr, column: &Column) -> Result<Expr> {
        match (value, &column.default) {
            (Expr::Default, Some(default)) => self.stored(default, column),
            (Expr::Default, None)
                if column.nullable || column.auto_increment || column.generated.is_some() =>
            {
                Ok(Expr::NULL)
            }
            _ if column.generated.is_some() => Err(SqlError::invalid(format!(
                "the generated column `{}` takes no value",
                column.name
            ))),
            _ => {
                let value = self.expr(value)?;
                self.as_type(value, &column.kind)
            }
        }
    }

    pub fn insert(&mut self, insert: &tree::Insert) -> Result<Insert> {
        let id = self.schema.table(&insert.table)?;
        let table = &self.schema.tables[id];
        self.uses.push((id, Some(Locking::EXCLUSIVE)));
        let mut listed = Vec::new();
        for name in &insert.columns {
            let column = table.column(&name.column)?;
            if listed.contains(&column) {
                return Err(SqlError::invalid(format!(
                    "`{}` is listed twice",
                    name.column
                )));
            }
            listed.push(column);
        }
        if listed.is_empty()
            && (insert.select.is_some() || insert.rows.iter().any(|row| !row.is_empty()))
        {
            listed.extend(0..table.columns.len());
        }

        let (mut on_duplicate, mut fed) = (insert.on_duplicate.clone(), Vec::new());
        let mut feed = None;
        if let Some(select) = &insert.select {
            let (made, width) = self.feed(select, table, &mut on_duplicate)?;
            fed.push(made.slots.clone().take(width).map(Expr::Slot).collect());
            feed = Some(Feed {
                buffered: self.uses_of(id) > 1,
                ..made
            });
            self.read_in_subqueries.clear();
        }
        self.blocks.push(Block::default());
        let mut rows: Vec<Vec<Expr>> = Vec::new();
        for row in insert.rows.iter().chain(&fed) {
            if row.len() != listed.len() {
                let message = format!(
                    "{} values for {} columns of `{}`",
                    row.len(),
                    listed.len(),
                    table.name
                );
                return Err(SqlError::new(ErrorCode::COLUMN_COUNT, message));
            }
            let given = |column| {
                listed
                    .iter()
                    .position(|at| *at == column)
                    .map_or(&Expr::Default, |at| &row[at])
            };
            let values = table
                .columns
                .iter()
                .enumerate()
                .map(|(at, column)| self.stored(given(at), column));
            rows.push(values.collect::<Result<_>>()?);
        }

        // Most inserts then need no frame.
        let slots = if on_duplicate.is_empty() {
            0..0
        } else {
            self.add_table(table, &table.name)?
        };
        let mut assignments = Vec::new();
        for (name, value) in &on_duplicate {
            let column = table.column(&name.column)?;
            assignments.push((
                column,
                self.stored(value, &table.columns[column])?.on_row(&slots),
            ));
        }
        self.refuse_subquery_on(id)?;
        let fed = feed.iter().flat_map(|feed: &Feed| &feed.select.items);
        let draws_values = rows.iter().flatten().chain(fed).any(is_drawn)
            || stores_drawn_values(table, &assignments);
        Ok(Insert {
            draws_values,
            table: id,
            rows,
            feed,
            ignore: insert.ignore,
            replace: insert.replace,
            on_duplicate: assignments,
            slots,
        })
    }

    /// The columns of the SELECT's tables that an upsert names are selected too, after the others.
    /// Returns how many those others are.
    fn feed(
        &mut self,
        select: &tree::Select,
        table: &Table,
        on_duplicate: &mut [(Name, Expr)],
    ) -> Result<(Feed, usize)> {
        let is_fed = |name: &Name| match &name.table {
            Some(called) => !same_name(called, &table.name),
            None => table.column(&name.column).is_err(),
        };
        let mut extra = Vec::new();
        for (_, value) in on_duplicate.iter() {
            value.map(&mut |part| {
                if matches!(part, Expr::Name(name) if is_fed(name)) {
                    extra.push(part.clone());
                }
                matches!(part, Expr::Apply(Op::Proposed, ..)).then(|| part.clone())
            });
        }
        let mut select = select.clone();
        select.items.extend(extra.iter().map(|expr| Item {
            expr: expr.clone(),
            label: "".into(),
        }));
        let select = self.select(&select)?;
        let slots = self.slots.len()..self.slots.len() + select.columns.len();
        self.slots.extend(select.columns.iter().map(Slot::clone));
        let width = select.items.len() - extra.len();
        for (_, value) in on_duplicate {
            *value = value.map(&mut |part| {
                let nth = extra.iter().position(|name| name == part)?;
                Some(Expr::Slot(slots.start + width + nth))
            });
        }
        Ok((
            Feed {
                select,
                slots,
                buffered: false,
            },
            width,
        ))
    }
}

fn moves_in(schema: &Schema, target: &Target) -> Vec<IndexId> {
    let table = &schema.tables[target.table];
    let changes = |at: usize| {
        let follows = |column: &Column| column.generated.is_some() || column.on_update.is_some();
        target
            .assignments
            .iter()
            .any(|(assigned, _)| *assigned == at)
            || table.columns.get(at).is_some_and(follows)
    };
    let indexes = table
        .indexes
        .clone()
        .filter(|_| !target.assignments.is_empty());
    indexes
        .filter(|index| schema.indexes[*index].columns().any(changes))
        .collect()
}

fn is_drawn(value: &Expr) -> bool {
    value.any(&|part| matches!(part, Expr::Apply(Op::Now { .. } | Op::Serial, ..)))
}

fn stores_drawn_values(table: &Table, assignments: &Assignments) -> bool {
    let follows = table
        .columns
        .iter()
        .any(|column| column.on_update.is_some());
    assignments
        .iter()
        .any(|(_, value)| follows || is_drawn(value))
}
