//! A schema as plain data, for tools that reason about tables.

use smol_str::SmolStr;

use super::Mysql;
use super::plan::index::Index;
use super::plan::schema::same_name;
use crate::sql::types::{Limit, Members, Type};

/// A table. Columns go by their place in its rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableInfo {
    /// As its definition spells it.
    pub name: SmolStr,
    /// In the order of its rows.
    pub columns: Vec<ColumnInfo>,
    /// The key that its rows are stored by. It is empty if there is none.
    pub primary_key: Vec<usize>,
    /// The primary key among them.
    pub unique_keys: Vec<Vec<usize>>,
    /// The keys that are not unique.
    pub plain_keys: Vec<Vec<usize>>,
    /// From this table to its parents.
    pub foreign_keys: Vec<ForeignKeyInfo>,
    /// The column whose values MySQL generates.
    pub auto_increment: Option<usize>,
}

/// A column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnInfo {
    /// As its definition spells it.
    pub name: SmolStr,
    /// Its type, roughly.
    pub kind: ColumnKind,
    /// An INSERT must give it a value.
    pub is_required: bool,
    /// It is a generated column, which an INSERT must leave out.
    pub is_computed: bool,
    /// It holds 16 bytes, as a UUID is stored.
    pub is_uuid: bool,
}

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    /// Whole or not.
    Number,
    /// BIT, or an integer of one byte, as BOOLEAN is.
    Flag,
    /// Bytes too.
    Text,
    /// JSON, TIME or SET, which take only text of their own form.
    Formatted,
    /// One of some words.
    Enum,
    /// A date, with or without a time.
    Time,
}

/// A foreign key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKeyInfo {
    /// Of the child.
    pub columns: Vec<usize>,
    /// The table that it refers to.
    pub parent: SmolStr,
    /// Of the parent.
    pub parent_columns: Vec<usize>,
}

impl TableInfo {
    /// A column's place, in whatever letter case it is named.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns
            .iter()
            .position(|column| same_name(&column.name, name))
    }
}

fn kind(of: &Type) -> ColumnKind {
    match of {
        Type::Bit { .. } | Type::Int { max: ..=255, .. } => ColumnKind::Flag,
        Type::Int { .. } | Type::Decimal { .. } | Type::Real { .. } => ColumnKind::Number,
        Type::Text { .. } => ColumnKind::Text,
        Type::Json | Type::Time { .. } | Type::Enum(Members { is_set: true, .. }) => {
            ColumnKind::Formatted
        }
        Type::Enum(_) => ColumnKind::Enum,
        Type::DateTime { .. } => ColumnKind::Time,
    }
}

impl Mysql {
    /// All tables, in the order of their definitions.
    pub fn tables(&self) -> Vec<TableInfo> {
        let schema = self.db.schema;
        let leading = |index: &Index, width| index.columns().take(width).collect::<Vec<_>>();
        let mut tables = Vec::new();
        for table in &schema.tables {
            let indexes = &schema.indexes[table.indexes.clone()][usize::from(table.has_row_id)..];
            let keys = |unique: bool| {
                let wanted = indexes.iter().filter(|index| index.unique == unique);
                wanted
                    .map(|index| leading(index, index.declared))
                    .collect::<Vec<_>>()
            };
            let columns = table.columns.iter().map(|column| ColumnInfo {
                name: column.name.clone(),
                kind: kind(&column.kind),
                is_required: !column.nullable
                    && !column.auto_increment
                    && column.default.is_none()
                    && column.generated.is_none(),
                is_computed: column.generated.is_some(),
                is_uuid: matches!(&column.kind, Type::Text { limit: Limit::Padded(16) | Limit::Chars(16), collation }
                    if collation.is_binary()),
            });
            let foreign_keys =
                indexes
                    .iter()
                    .flat_map(|index| &index.parents)
                    .map(|key| ForeignKeyInfo {
                        columns: leading(&schema.indexes[key.child], key.width),
                        parent: schema.tables[schema.indexes[key.parent].table].name.clone(),
                        parent_columns: leading(&schema.indexes[key.parent], key.width),
                    });
            let clustered = indexes.first().filter(|index| index.clustered);
            tables.push(TableInfo {
                name: table.name.clone(),
                columns: columns.collect(),
                primary_key: clustered
                    .map(|index| leading(index, index.declared))
                    .unwrap_or_default(),
                unique_keys: keys(true),
                plain_keys: keys(false),
                foreign_keys: foreign_keys.collect(),
                auto_increment: table.auto_increment,
            });
        }
        tables
    }
}
