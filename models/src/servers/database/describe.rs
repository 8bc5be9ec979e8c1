//! A schema as plain data, for tools that reason about tables.

use smol_str::SmolStr;

use crate::servers::mysql::same_name;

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
    /// The column whose values the server generates.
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
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| {
            self.columns
                .iter()
                .position(|column| same_name(&column.name, name))
        })
    }
}
