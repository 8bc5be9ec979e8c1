//! Tables, indexes and foreign keys, with every name resolved to a number.

use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::binder::on_row_of;
use super::index::{ForeignKey, Index};
use super::keys;
use crate::servers::mysql::{ErrorCode, SqlError};
use crate::sql::tree::{Action, Column, Constraint, Expr, Reference, Routine, TableDef};
use crate::sql::types::Type;

pub type TableId = usize;
pub type IndexId = usize;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Schema {
    /// What it was built from.
    pub definitions: Vec<TableDef>,
    pub tables: Vec<Table>,
    pub indexes: Vec<Index>,
    pub routines: Vec<Routine>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Table {
    pub name: SmolStr,
    pub columns: Vec<Column>,
    /// A table with no key to cluster on has a hidden row id after its columns.
    pub has_row_id: bool,
    pub auto_increment: Option<usize>,
    pub checks: Vec<Expr>,
    /// The first is the clustered one. Writes go through them in this order.
    pub indexes: std::ops::Range<IndexId>,
}

pub fn same_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.to_lowercase() == right.to_lowercase()
}

impl Table {
    pub fn column(&self, name: &str) -> Result<usize, SqlError> {
        let names = || self.columns.iter().map(|column| column.name.as_str());
        names()
            .position(|known| same_name(known, name))
            .ok_or_else(|| {
                let what = format_args!("table `{}` has no column `{name}`", self.name);
                SqlError::unknown(ErrorCode::UNKNOWN_COLUMN, what, name, names())
            })
    }

    fn columns_named(&self, names: &[SmolStr]) -> Result<Vec<usize>, SqlError> {
        names.iter().map(|name| self.column(name)).collect()
    }
}

impl Schema {
    pub fn build(definitions: &[TableDef]) -> Result<Schema, SqlError> {
        let mut schema = Schema {
            definitions: definitions.to_vec(),
            ..Schema::default()
        };
        for definition in definitions {
            schema.add_table(definition)?;
        }
        let mut references = Vec::new();
        for (table, definition) in definitions.iter().enumerate() {
            let mut unnamed = 0;
            for constraint in &definition.constraints {
                let Constraint::Foreign(reference) = constraint else {
                    continue;
                };
                unnamed += usize::from(reference.name.is_none());
                let made_up = || format!("{}_ibfk_{unnamed}", definition.name).into();
                references.push((
                    reference.name.clone().unwrap_or_else(made_up),
                    table,
                    reference,
                ));
            }
        }
        // InnoDB checks foreign keys in the order of their names.
        references.sort_by(|(left, ..), (right, ..)| left.cmp(right));
        for (_, table, reference) in references {
            schema.add_foreign_key(table, reference)?;
        }
        Ok(schema)
    }

    /// Equal schemas share one copy, so that an address tells them apart and they share plans.
    pub fn intern(self) -> &'static Schema {
        static KNOWN: LazyLock<Mutex<FxHashSet<&Schema>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(&self).copied().unwrap_or_else(|| {
            let schema = &*Box::leak(Box::new(self));
            known.insert(schema);
            schema
        })
    }

    pub fn table(&self, name: &str) -> Result<TableId, SqlError> {
        let names = || self.tables.iter().map(|table| table.name.as_str());
        names()
            .position(|known| same_name(known, name))
            .ok_or_else(|| {
                let what = format_args!("there is no table `{name}`");
                SqlError::unknown(ErrorCode::UNKNOWN_TABLE, what, name, names())
            })
    }

    fn add_table(&mut self, definition: &TableDef) -> Result<(), SqlError> {
        let invalid = |what: &str| SqlError::invalid(format!("table `{}` {what}", definition.name));
        let mut table = Table {
            name: definition.name.clone(),
            columns: definition.columns.clone(),
            has_row_id: false,
            auto_increment: (definition.columns.iter()).position(|column| column.auto_increment),
            checks: Vec::new(),
            indexes: 0..0,
        };
        if table.columns.is_empty() {
            return Err(invalid("has no columns"));
        }
        for (at, column) in definition.columns.iter().enumerate() {
            if table.column(&column.name)? != at {
                return Err(invalid(&format!(
                    "has two columns called `{}`",
                    column.name
                )));
            }
            if column.auto_increment
                && (table.auto_increment != Some(at) || !matches!(column.kind, Type::Int { .. }))
            {
                return Err(invalid(
                    "may have one AUTO_INCREMENT column, of an integer type",
                ));
            }
            if let Some(Expr::Value(default)) = &column.default
                && column.kind.fit(default.clone()).is_err()
            {
                // Old schemas have the zero date, which only an INSERT that needs it trips over.
                let is_zero_date = default
                    .to_text()
                    .is_some_and(|text| text.starts_with("0000-00-00"));
                if !is_zero_date {
                    return Err(invalid(&format!(
                        "has a default that does not fit `{}`",
                        column.name
                    )));
                }
            }
            table.columns[at].generated = (column.generated.as_ref())
                .map(|expr| on_row_of(&table, expr))
                .transpose()?;
        }
        for constraint in &definition.constraints {
            if let Constraint::Check { condition, .. } = constraint {
                table.checks.push(on_row_of(&table, condition)?);
            }
        }
        let indexes = keys::indexes(&mut table, self.tables.len(), &definition.constraints)?;
        table.indexes = self.indexes.len()..self.indexes.len() + indexes.len();
        self.indexes.extend(indexes);
        self.tables.push(table);
        Ok(())
    }

    fn add_foreign_key(&mut self, table: TableId, reference: &Reference) -> Result<(), SqlError> {
        let invalid = |what: &str| {
            let (child, parent) = (&self.tables[table].name, &reference.parent);
            SqlError::invalid(format!(
                "the foreign key from `{child}` to `{parent}` {what}"
            ))
        };
        let width = reference.columns.len();
        let index_on = |table: TableId, names: &[SmolStr]| {
            let table = &self.tables[table];
            let columns = table.columns_named(names)?;
            let leads = |index: &IndexId| {
                let parts = self.indexes[*index].parts.iter().take(width);
                let whole = parts.take_while(|part| part.prefix.is_none() && !part.descending);
                whole.map(|part| part.column).eq(columns.iter().copied())
            };
            (table.indexes.clone().find(leads))
                .ok_or_else(|| invalid("must name the columns of a key"))
        };
        let foreign = ForeignKey {
            child: index_on(table, &reference.columns)?,
            parent: index_on(self.table(&reference.parent)?, &reference.parent_columns)?,
            width,
            on_delete: reference.on_delete,
            on_update: reference.on_update,
        };
        let kinds = |index: IndexId| {
            (self.indexes[index].parts.iter().take(width))
                .map(|part| (std::mem::discriminant(&part.kind), part.kind.collation()))
        };
        if !kinds(foreign.child).eq(kinds(foreign.parent)) {
            return Err(invalid("joins columns of unlike types"));
        }
        let mut columns = self.indexes[foreign.child].columns().take(width);
        if [foreign.on_delete, foreign.on_update].contains(&Action::SetNull)
            && columns.any(|at| !self.tables[table].columns[at].nullable)
        {
            return Err(invalid("cannot SET NULL in a NOT NULL column"));
        }
        drop(columns);
        self.indexes[foreign.child].parents.push(foreign);
        self.indexes[foreign.parent].children.push(foreign);
        Ok(())
    }
}
