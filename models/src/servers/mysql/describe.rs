//! A schema as plain data, for tools that reason about tables.

use super::plan::index::Index;
use super::{ColumnInfo, ColumnKind, ForeignKeyInfo, Mysql, TableInfo};
use crate::sql::tree::Expr;
use crate::sql::types::{Limit, Members, Type};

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
    /// Whether a default, or an ON UPDATE, reads the clock.
    pub fn has_timestamps(&self) -> bool {
        let columns = self
            .db
            .schema
            .tables
            .iter()
            .flat_map(|table| &table.columns);
        let mut exprs = columns.flat_map(|column| column.default.iter().chain(&column.on_update));
        exprs.any(|expr| expr.any(&Expr::is_the_time))
    }

    /// Whether a key, a check or a generated column may look at a column.
    pub(crate) fn looks_at(&self, table: usize, column: usize) -> bool {
        let (schema, table) = (self.db.schema, &self.db.schema.tables[table]);
        let mut keys = schema.indexes[table.indexes.clone()].iter();
        let mut generated = table.columns.iter().flat_map(|column| &column.generated);
        keys.any(|index| index.columns().any(|own| own == column))
            || !table.checks.is_empty()
            || generated.any(|expr| expr.any(&|part| *part == Expr::Field(column)))
    }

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
