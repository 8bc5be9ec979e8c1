//! Reads ALTER TABLE.

use smol_str::SmolStr;
use sqlparser::ast::{self, AlterColumnOperation, AlterTableOperation as O, ColumnOption};

use super::{Reader, Result, each};
use crate::sql::SqlError;

use crate::sql::tree::{Alteration, Definition, Place};

fn text(ident: ast::Ident) -> SmolStr {
    ident.value.into()
}

impl Reader {
    pub(super) fn alter(&mut self, alter: ast::AlterTable) -> Result<Definition> {
        let table = self.table_name(&alter.name)?;
        let changes = each(alter.operations, |operation| self.alterations(operation))?.concat();
        Ok(Definition::Alter { table, changes })
    }

    fn alterations(&mut self, operation: O) -> Result<Vec<Alteration>> {
        let column = |name, data_type, options: Vec<ColumnOption>| {
            let options = options
                .into_iter()
                .map(|option| ast::ColumnOptionDef { name: None, option });
            ast::ColumnDef {
                name,
                data_type,
                options: options.collect(),
            }
        };
        Ok(vec![match operation {
            O::AddConstraint {
                constraint,
                not_valid: false,
            } => {
                return Ok(Vec::from_iter(
                    self.constraint(constraint)?.map(Alteration::Constrain),
                ));
            }
            O::AddColumn {
                column_def,
                column_position,
                ..
            } => {
                return self.put_column(None, column_def, column_position);
            }
            O::ModifyColumn {
                col_name,
                data_type,
                options,
                column_position,
            } => {
                let new = column(col_name.clone(), data_type, options);
                return self.put_column(Some(text(col_name)), new, column_position);
            }
            O::ChangeColumn {
                old_name,
                new_name,
                data_type,
                options,
                column_position,
            } => {
                let new = column(new_name, data_type, options);
                return self.put_column(Some(text(old_name)), new, column_position);
            }
            O::DropColumn { column_names, .. } => {
                return Ok(column_names
                    .into_iter()
                    .map(text)
                    .map(Alteration::DropColumn)
                    .collect());
            }
            O::RenameColumn {
                old_column_name,
                new_column_name,
            } => Alteration::RenameColumn {
                from: text(old_column_name),
                to: text(new_column_name),
            },
            O::AlterColumn {
                column_name,
                op: AlterColumnOperation::SetDefault { value },
            } => Alteration::SetDefault {
                column: text(column_name),
                default: Some(self.expr(value)?),
            },
            O::AlterColumn {
                column_name,
                op: AlterColumnOperation::DropDefault,
            } => Alteration::SetDefault {
                column: text(column_name),
                default: None,
            },
            O::DropPrimaryKey { .. } => Alteration::DropPrimaryKey,
            O::DropIndex { name } => Alteration::DropIndex(text(name)),
            O::DropForeignKey { name, .. } => Alteration::DropForeignKey(text(name)),
            O::DropConstraint { name, .. } => Alteration::DropConstraint(text(name)),
            O::RenameTable {
                table_name: ast::RenameTableNameKind::As(name) | ast::RenameTableNameKind::To(name),
            } => Alteration::Rename(self.table_name(&name)?),
            O::AutoIncrement { value, .. } if let Ok(next) = value.to_string().parse() => {
                Alteration::AutoIncrement(next)
            }
            O::Algorithm { .. } | O::Lock { .. } => return Ok(Vec::new()),
            other => return Err(SqlError::unsupported(format!("ALTER TABLE ... {other}"))),
        }])
    }

    fn put_column(
        &mut self,
        former: Option<SmolStr>,
        definition: ast::ColumnDef,
        position: Option<ast::MySQLColumnPosition>,
    ) -> Result<Vec<Alteration>> {
        let mut constraints = Vec::new();
        let column = self.column_def(definition, &mut constraints)?;
        let place = position.map(|position| match position {
            ast::MySQLColumnPosition::First => Place::First,
            ast::MySQLColumnPosition::After(other) => Place::After(text(other)),
        });
        let put = Alteration::PutColumn {
            former,
            column,
            place,
        };
        Ok([put]
            .into_iter()
            .chain(constraints.into_iter().map(Alteration::Constrain))
            .collect())
    }
}
