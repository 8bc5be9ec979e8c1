//! The names that a statement can see, and the slots that they stand for.

use std::ops::Range;

use smol_str::SmolStr;

use super::super::functions::Typed;
use super::super::schema::{Schema, TableId};
use super::super::types::Type;
use super::select::Aggregation;
use super::{Call, Columns, Nested, Result};
use crate::Approximations;
use crate::sql::sqlstate::{
    AMBIGUOUS_COLUMN, DUPLICATE_ALIAS, INVALID_COLUMN_REFERENCE, UNDEFINED_COLUMN, UNDEFINED_TABLE,
};
use crate::sql::tree::{Expr, Name, TableMode};
use crate::sql::{ErrorCode, SqlError};

const SYSTEM_COLUMNS: [&str; 6] = ["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Table(TableId),
    Common,
    Derived,
}

/// A table or a derived table, as names see it.
#[derive(Clone, Debug)]
pub struct Relation {
    pub called: SmolStr,
    pub origin: Origin,
    pub columns: Vec<SmolStr>,
    pub start: usize,
    /// The columns that only a name with a table can mean, and that `*` leaves out.
    pub hidden: Vec<usize>,
    /// An outer join may find no row of it.
    pub is_optional: bool,
}

impl Relation {
    pub fn slots(&self) -> Range<usize> {
        self.start..self.start + self.columns.len()
    }
}

/// What one SELECT brings into sight.
#[derive(Default)]
pub struct Block {
    pub relations: Vec<Relation>,
    /// `None` where an aggregate is not allowed.
    pub aggregations: Option<Vec<Aggregation>>,
    pub windows: Vec<Aggregation>,
    /// In an INSERT's RETURNING, the slot that is not 0 for a row that was there before.
    pub xmax: Option<usize>,
}

pub struct Binder<'a> {
    pub schema: &'a Schema,
    pub parameters: &'a [Type],
    pub sent_as: Vec<Option<Type>>,
    pub slots: Vec<Type>,
    /// Innermost last.
    pub blocks: Vec<Block>,
    /// Every slot that a name has been resolved to.
    pub references: Vec<usize>,
    pub nested: Vec<Nested>,
    pub common: Vec<(SmolStr, Columns)>,
    pub calls: Vec<Call>,
    pub table_locks: Vec<(TableId, TableMode)>,
    /// How many calls and locking clauses there have been, and how many of those run for each outer row.
    pub effects: usize,
    pub repeated_effects: usize,
    pub approximations: Approximations,
}

/// Gives the first columns these names.
pub fn renamed(mut columns: Columns, names: &[SmolStr]) -> Result<Columns> {
    if names.len() > columns.len() {
        return Err(SqlError::new(
            INVALID_COLUMN_REFERENCE,
            "there are more names than columns",
        ));
    }
    // A call is known by its function's name.
    for (label, _) in &mut columns {
        *label = label
            .split_once('(')
            .map_or(&**label, |(function, _)| function.trim())
            .into();
    }
    columns
        .iter_mut()
        .zip(names)
        .for_each(|((label, _), name)| *label = name.clone());
    Ok(columns)
}

impl<'a> Binder<'a> {
    pub fn new(schema: &'a Schema, parameters: &'a [Type]) -> Binder<'a> {
        Binder {
            schema,
            parameters,
            sent_as: vec![None; parameters.len()],
            slots: Vec::new(),
            blocks: Vec::new(),
            references: Vec::new(),
            nested: Vec::new(),
            common: Vec::new(),
            calls: Vec::new(),
            table_locks: Vec::new(),
            effects: 0,
            repeated_effects: 0,
            approximations: Approximations::default(),
        }
    }

    pub fn block(&mut self) -> &mut Block {
        self.blocks
            .last_mut()
            .expect("every expression is in a block")
    }

    pub fn in_block<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.blocks.push(Block::default());
        let bound = bind(self);
        self.blocks.pop();
        bound
    }

    /// Binds an expression that looks at one row of a table, and at nothing else.
    pub fn on_row(
        &mut self,
        table: TableId,
        bind: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let outer = std::mem::take(&mut self.blocks);
        let bound = self.in_block(|binder| {
            let slots = binder.add_table(table, &binder.schema.table(table).name)?;
            Ok(bind(binder)?.on_row(&slots))
        });
        self.blocks = outer;
        bound
    }

    /// Finds a table, and has the statement lock it.
    pub fn use_table(&mut self, name: &str, mode: TableMode) -> Result<TableId> {
        let table = self.schema.catalog.table(name)?;
        let writes = mode == TableMode::RowExclusive;
        let mut unmodelled = self.schema.table(table).unmodelled.iter();
        if let Some((what, _)) = unmodelled.find(|(_, bears_on_reads)| writes || *bears_on_reads) {
            let message = format!(
                "the table `{name}` has {what}, which locklab does not run; remove that from the set-up, and write what it does as steps"
            );
            return Err(SqlError::new(ErrorCode::UNSUPPORTED, message));
        }
        if let Some(refusal) = self.schema.keys[table].refusal.as_ref().filter(|_| writes) {
            return Err(SqlError::new(
                ErrorCode::UNSUPPORTED,
                format!("in a key of `{name}`, {refusal}"),
            ));
        }
        self.table_locks.push((table, mode));
        Ok(table)
    }

    pub fn add_slot(&mut self, kind: Type) -> usize {
        self.slots.push(kind);
        self.slots.len() - 1
    }

    pub fn add_table(&mut self, table: TableId, called: &SmolStr) -> Result<Range<usize>> {
        let columns = self
            .schema
            .table(table)
            .columns
            .iter()
            .map(|column| (column.name.clone(), column.kind));
        self.add_relation(called, Origin::Table(table), columns.collect())
    }

    pub fn add_relation(
        &mut self,
        called: &SmolStr,
        origin: Origin,
        columns: Columns,
    ) -> Result<Range<usize>> {
        if self
            .block()
            .relations
            .iter()
            .any(|other| other.called == *called)
        {
            return Err(SqlError::new(
                DUPLICATE_ALIAS,
                format!("two tables are called `{called}`; give one an alias"),
            ));
        }
        let (start, (columns, kinds)): (_, (_, Vec<_>)) =
            (self.slots.len(), columns.into_iter().unzip());
        self.slots.extend(kinds);
        self.block().relations.push(Relation {
            called: called.clone(),
            origin,
            columns,
            start,
            hidden: Vec::new(),
            is_optional: false,
        });
        Ok(start..self.add_slot(Type::BIGINT))
    }

    pub fn refer(&mut self, slot: usize) -> Typed {
        self.references.push(slot);
        Typed::new(Expr::Slot(slot), self.slots[slot])
    }

    /// The slot of a column of these relations, if they have it.
    pub fn find(relations: &[Relation], name: &Name) -> Result<Option<usize>> {
        let mut slots = relations.iter().filter_map(|relation| {
            let at = relation
                .columns
                .iter()
                .position(|own| *own == name.column)?;
            let is_meant = name
                .table
                .as_ref()
                .map_or(!relation.hidden.contains(&at), |table| {
                    *table == relation.called
                });
            is_meant.then_some(relation.start + at)
        });
        let first = slots.next();
        match slots.next() {
            None => Ok(first),
            Some(_) => Err(SqlError::new(
                AMBIGUOUS_COLUMN,
                format!(
                    "the column `{0}` could be that of several tables; write table.{0}",
                    name.column
                ),
            )),
        }
    }

    pub fn resolve(&mut self, name: &Name) -> Result<Typed> {
        for block in self.blocks.iter().rev() {
            if let Some(slot) = Binder::find(&block.relations, name)?
                .or(block.xmax.filter(|_| name.column == "xmax"))
            {
                return Ok(self.refer(slot));
            }
        }
        let (column, relations) = (
            &name.column,
            self.blocks.iter().flat_map(|block| &block.relations),
        );
        let meant = relations.clone().filter(|relation| {
            name.table
                .as_ref()
                .is_none_or(|table| *table == relation.called)
        });
        Err(match &name.table {
            _ if SYSTEM_COLUMNS.contains(&column.as_str()) => {
                SqlError::unsupported(format!("the system column {column}"))
            }
            None if meant.clone().any(|relation| relation.called == *column) => {
                SqlError::unsupported(format!("the whole row `{column}` as a value"))
            }
            Some(table) if meant.clone().next().is_none() => {
                let known = relations.map(|relation| relation.called.as_str());
                SqlError::unknown(
                    UNDEFINED_TABLE,
                    format_args!("no table here is called `{table}`"),
                    table,
                    known,
                )
            }
            None if meant.clone().next().is_none() => SqlError {
                code: UNDEFINED_COLUMN,
                ..name.needs_a_table()
            },
            _ => {
                let known = meant
                    .flat_map(|relation| &relation.columns)
                    .map(SmolStr::as_str);
                SqlError::unknown(
                    UNDEFINED_COLUMN,
                    format_args!("no table here has a column `{column}`"),
                    column,
                    known,
                )
            }
        })
    }

    /// The columns that `*` or `table.*` stands for.
    pub fn expand(&mut self, table: Option<&SmolStr>) -> Result<Vec<(SmolStr, Typed)>> {
        let mut relations = self.block().relations.clone();
        relations.retain(|relation| table.is_none_or(|table| *table == relation.called));
        if relations.is_empty() {
            return Err(SqlError::new(
                UNDEFINED_TABLE,
                "`*` needs a table of this name in FROM",
            ));
        }
        let listed = relations.iter().flat_map(|relation| {
            let columns = relation.columns.iter().enumerate();
            columns
                .filter(|(at, _)| table.is_some() || !relation.hidden.contains(at))
                .map(|(at, name)| (name, relation.start + at))
        });
        Ok(listed
            .map(|(name, slot)| (name.clone(), self.refer(slot)))
            .collect())
    }
}
