//! Answers questions about a server's schema, before any run.

use smol_str::SmolStr;

use super::Postgresql;
use super::plan::Plan;
use super::schema::{Column, Index};
use super::types::Type;
use crate::servers::database::{ColumnInfo, ColumnKind, ForeignKeyInfo, Statement, TableInfo};
use crate::sql::tree::Expr;
use crate::sql::{SqlError, Value};

fn describe(column: &Column) -> ColumnInfo {
    let kind = match column.kind {
        Type::Bool => ColumnKind::Flag,
        Type::Int(_) | Type::Numeric(_) | Type::Float(_) => ColumnKind::Number,
        Type::Text(_) | Type::Char(_) | Type::Citext => ColumnKind::Text,
        Type::Enum(_) => ColumnKind::Enum,
        Type::Date | Type::Timestamp { .. } => ColumnKind::Time,
        _ => ColumnKind::Formatted,
    };
    let is_computed = column.generated.is_some();
    ColumnInfo {
        name: column.name.clone(),
        kind,
        is_uuid: false,
        is_required: !column.nullable && column.default.is_none() && !is_computed,
        is_computed,
    }
}

impl Postgresql {
    fn plan_without_values(&self, statement: Statement) -> Result<&'static Plan, SqlError> {
        self.plan(statement, &vec![Value::Null; statement.parameters().len()])
    }

    /// The names of a result's columns, with wildcards expanded. It finds unknown tables and columns.
    pub fn column_names(&self, statement: Statement) -> Result<&'static [SmolStr], SqlError> {
        Ok(&self.plan_without_values(statement)?.labels)
    }

    /// Whether a default reads the clock.
    pub fn has_timestamps(&self) -> bool {
        let columns = self
            .schema
            .catalog
            .tables
            .iter()
            .flat_map(|table| &table.columns);
        columns
            .flat_map(|column| &column.default)
            .any(|default| default.any(&Expr::is_the_time))
    }

    /// Whether a key, a check or a generated column may look at a column.
    pub(crate) fn looks_at(&self, table: usize, column: usize) -> bool {
        let def = self.schema.table(table);
        let mut keys = self
            .schema
            .foreign_keys
            .iter()
            .filter(|key| key.child == table);
        self.schema.keys[table].indexed.contains(&column)
            || keys.any(|key| key.columns.contains(&column))
            || !def.checks.is_empty()
            || def.columns.iter().any(|column| column.generated.is_some())
    }

    /// Has committed inserts and deletes in a table noted as `Custody` of its primary key.
    ///
    /// # Panics
    /// If there is no such table with a primary key of one column.
    pub fn watch_as_locks(&mut self, name: &str) {
        let table = self.schema.catalog.table(name).ok();
        match table.and_then(|table| Some((table, self.schema.primary_key(table)?))) {
            Some((table, [column])) => self.watched.push((table, *column)),
            _ => panic!("`{name}` is no table with a primary key of one column"),
        }
    }

    fn column_at(&self, table: &str, column: usize) -> Option<&'static Column> {
        let table = self.schema.catalog.table(table).ok()?;
        self.schema.table(table).columns.get(column)
    }

    /// The sequence from which a column's default comes.
    pub fn sequence_of(&self, table: &str, column: usize) -> Option<SmolStr> {
        let column = self.column_at(table, column)?;
        let name = std::cell::RefCell::new(column.sequence.clone());
        column.default.as_ref()?.any(&|part| match part {
            Expr::Value(Value::Text(text)) => {
                let last = text.rsplit('.').next().unwrap_or_default();
                name.borrow_mut()
                    .get_or_insert(last.trim_matches('"').into());
                true
            }
            _ => false,
        });
        name.into_inner().filter(|_| column.is_counted())
    }

    /// A value for a column that takes only text of its own form. A UUID differs by `serial`.
    pub fn example_for(&self, table: &str, column: usize, serial: i64) -> Option<Value> {
        let text = match self.column_at(table, column)?.kind {
            Type::Uuid => format!("dddddddd-0000-4000-8000-{serial:012}"),
            Type::Enum(kind) => kind.labels.first()?.to_string(),
            Type::Json | Type::Jsonb | Type::Array(_) => "{}".to_owned(),
            Type::Time | Type::Interval => "00:00:00".to_owned(),
            Type::Range(_) => "empty".to_owned(),
            Type::Opaque("inet" | "cidr") => "192.0.2.1".to_owned(),
            _ => return None,
        };
        Some(text.as_str().into())
    }

    /// All tables, in the order of their definitions.
    pub fn tables(&self) -> Vec<TableInfo> {
        let schema = self.schema;
        let tables = schema.catalog.tables.iter().enumerate().map(|(id, table)| {
            let indexes = schema.keys[id].indexes.iter();
            let plain = indexes.clone().filter(|index| index.whole_key().is_none());
            let foreign_keys = schema
                .foreign_keys
                .iter()
                .filter(|key| key.child == id)
                .map(|key| ForeignKeyInfo {
                    columns: key.columns.clone(),
                    parent: schema.table(key.parent).name.clone(),
                    parent_columns: key.parent_columns.clone(),
                });
            TableInfo {
                name: table.name.clone(),
                columns: table.columns.iter().map(describe).collect(),
                primary_key: schema.primary_key(id).unwrap_or_default().to_vec(),
                unique_keys: indexes
                    .filter_map(Index::whole_key)
                    .map(<[_]>::to_vec)
                    .collect(),
                plain_keys: plain.filter_map(|index| index.columns.clone()).collect(),
                foreign_keys: foreign_keys.collect(),
                auto_increment: table.columns.iter().position(Column::is_counted),
            }
        });
        tables.collect()
    }
}
