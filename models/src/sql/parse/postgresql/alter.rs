//! PostgreSQL's ALTER TABLE, as dumps and migrations write it.

use sqlparser::ast::{self, AlterColumnOperation as C, AlterTableOperation as O};

use super::super::{Reader, Result};
use super::ddl::{text, unmodelled};
use super::expr::type_name;
use crate::sql::SqlError;
use crate::sql::tree::{ColumnChange, SchemaChange, TableChange};

impl Reader {
    pub(super) fn altered_table(&mut self, alter: ast::AlterTable) -> Result<SchemaChange> {
        let (name, mut changes) = (self.table_name(&alter.name)?, Vec::new());
        for operation in alter.operations {
            let change = match operation {
                O::AddColumn {
                    column_def,
                    if_not_exists,
                    column_position: None,
                    ..
                } => {
                    self.new_column(column_def, if_not_exists, &mut changes)?;
                    continue;
                }
                O::DropColumn { column_names, .. } => {
                    changes.extend(
                        column_names
                            .into_iter()
                            .map(|column| TableChange::Column(text(column), ColumnChange::Drop)),
                    );
                    continue;
                }
                O::OwnerTo { .. }
                | O::ValidateConstraint { .. }
                | O::SetOptionsParens { .. }
                | O::SetLogged
                | O::SetUnlogged => continue,
                O::AddConstraint { constraint, .. } => self.table_constraint(constraint, None)?,
                O::DropConstraint {
                    name, if_exists, ..
                } => TableChange::DropConstraint {
                    name: text(name),
                    if_exists,
                },
                O::RenameColumn {
                    old_column_name,
                    new_column_name,
                } => TableChange::Column(
                    text(old_column_name),
                    ColumnChange::Rename(text(new_column_name)),
                ),
                O::RenameTable {
                    table_name: ast::RenameTableNameKind::To(name),
                } => TableChange::Rename(self.table_name(&name)?),
                O::AlterColumn { column_name, op } => {
                    TableChange::Column(text(column_name), self.column_change(op)?)
                }
                O::EnableRowLevelSecurity | O::ForceRowLevelSecurity => {
                    unmodelled("row-level security")
                }
                O::AttachPartitionOf { partition, .. } => {
                    let changes = vec![unmodelled("partitioning or inheritance")];
                    return Ok(SchemaChange::AlterTable {
                        name: self.table_name(&partition)?,
                        if_exists: false,
                        changes,
                    });
                }
                other => return Err(SqlError::unsupported(format!("`{other}`"))),
            };
            changes.push(change);
        }
        Ok(SchemaChange::AlterTable {
            name,
            if_exists: alter.if_exists,
            changes,
        })
    }

    fn column_change(&mut self, change: C) -> Result<ColumnChange> {
        Ok(match change {
            C::SetNotNull => ColumnChange::Nullable(false),
            C::DropNotNull => ColumnChange::Nullable(true),
            C::SetDefault { value } => ColumnChange::Default(Some(self.lenient(value))),
            C::DropDefault => ColumnChange::Default(None),
            C::SetDataType {
                data_type,
                using: None | Some(ast::Expr::Cast { .. }),
                ..
            } => ColumnChange::Type(type_name(&data_type)?),
            other => return Err(SqlError::unsupported(format!("`{other}`"))),
        })
    }
}
