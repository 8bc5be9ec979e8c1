//! Reads table definitions, as people, `SHOW CREATE TABLE` and Hibernate write them.

use std::mem::take;

use smol_str::SmolStr;
use sqlparser::ast::{self, ColumnOption, DataType, SqlOption, Statement as S, TableConstraint};

use super::expr::refuse_columns;
use super::{Reader, Result, column_type, each, nothing_left, simple_name};
use crate::sql::SqlError;
use crate::sql::collation::Collation;
use crate::sql::tree::{
    Action, Alteration, Column, Constraint, Definition, KeyKind, KeyPart, Reference, TableDef,
};
use crate::sql::types::Type;

impl Reader {
    pub(super) fn definition(&mut self, statement: S) -> Result<Definition> {
        match statement {
            S::CreateTable(mut create) => Ok(Definition::Create {
                if_not_exists: take(&mut create.if_not_exists),
                table: self.create_table(create)?,
            }),
            S::CreateIndex(
                create @ ast::CreateIndex {
                    predicate: None, ..
                },
            ) => {
                let kind = if create.unique {
                    KeyKind::Unique
                } else {
                    KeyKind::Plain
                };
                let name = create.name.as_ref().map(simple_name).transpose()?;
                Ok(Definition::Alter {
                    table: self.table_name(&create.table_name)?,
                    changes: vec![Alteration::Constrain(key(kind, name, &create.columns)?)],
                })
            }
            S::AlterTable(alter) => self.alter(alter),
            S::RenameTable(renames) if renames.len() == 1 => Ok(Definition::Alter {
                table: self.table_name(&renames[0].old_name)?,
                changes: vec![Alteration::Rename(self.table_name(&renames[0].new_name)?)],
            }),
            S::Truncate(truncate) if truncate.table_names.len() == 1 => Ok(Definition::Truncate(
                self.table_name(&truncate.table_names[0].name)?,
            )),
            S::Drop {
                object_type: ast::ObjectType::Table,
                if_exists,
                names,
                temporary: false,
                ..
            } => {
                let tables = each(&names, |name| self.table_name(name))?;
                Ok(Definition::Drop { tables, if_exists })
            }
            S::Drop {
                object_type: ast::ObjectType::Index,
                names,
                table: Some(table),
                ..
            } => Ok(Definition::Alter {
                table: self.table_name(&table)?,
                changes: each(&names, |name| simple_name(name).map(Alteration::DropIndex))?,
            }),
            other => Err(SqlError::unsupported(format!("`{other}`"))),
        }
    }

    fn create_table(&mut self, mut create: ast::CreateTable) -> Result<TableDef> {
        let mut table = TableDef {
            name: self.table_name(&create.name)?,
            collation: Collation::default(),
            columns: Vec::new(),
            constraints: Vec::new(),
            first_id: 1,
        };
        let mut collation = None;
        if let ast::CreateTableOptions::Plain(options) = &mut create.table_options {
            for option in take(options) {
                table_option(&option, &mut collation, &mut table.first_id)?;
            }
        }
        table.collation = collation.unwrap_or(Collation::INHERITED);
        for column in take(&mut create.columns) {
            let column = self.column_def(column, &mut table.constraints)?;
            table.columns.push(column);
        }
        for constraint in take(&mut create.constraints) {
            table.constraints.extend(self.constraint(constraint)?);
        }
        create.comment = None;
        nothing_left(&create, &format!("CREATE TABLE {} ()", create.name))?;
        Ok(table)
    }

    pub(super) fn column_def(
        &mut self,
        def: ast::ColumnDef,
        constraints: &mut Vec<Constraint>,
    ) -> Result<Column> {
        // MySQL would take it for a string wherever a statement names it.
        if def.name.quote_style == Some('"') {
            return Err(SqlError::postgres(format!(
                "the name {} in double quotes",
                def.name
            )));
        }
        let mut collation = Collation::INHERITED;
        let mut column = Column {
            name: def.name.value.into(),
            kind: Type::Json,
            nullable: true,
            auto_increment: false,
            default: None,
            on_update: None,
            generated: None,
        };
        let parts = vec![KeyPart::whole(&column.name)];
        let own_key = |kind| Constraint::Key {
            kind,
            name: None,
            parts: parts.clone(),
        };
        for option in def.options {
            match option.option {
                ColumnOption::Null => column.nullable = true,
                ColumnOption::NotNull => column.nullable = false,
                ColumnOption::Default(value) => column.default = Some(self.expr(value)?),
                ColumnOption::OnUpdate(value) => column.on_update = Some(self.expr(value)?),
                ColumnOption::Generated {
                    generation_expr: Some(value),
                    ..
                } => column.generated = Some(self.expr(value)?),
                ColumnOption::PrimaryKey(_) => constraints.push(own_key(KeyKind::Primary)),
                ColumnOption::Unique(_) => constraints.push(own_key(KeyKind::Unique)),
                ColumnOption::Check(check) => {
                    constraints.extend(self.constraint(TableConstraint::Check(check))?)
                }
                ColumnOption::CharacterSet(name) => {
                    collation = Collation::of_charset(&simple_name(&name)?)
                }
                ColumnOption::Collation(name) => {
                    collation = Collation::named(&simple_name(&name)?)?
                }
                // MySQL 8 reads REFERENCES on a column and makes no foreign key of it.
                ColumnOption::ForeignKey(_) => {}
                ColumnOption::Comment(_) | ColumnOption::Srid(_) => {}
                other if other.to_string().eq_ignore_ascii_case("AUTO_INCREMENT") => {
                    (column.auto_increment, column.nullable) = (true, false);
                }
                other => return Err(SqlError::unsupported(format!("the column option {other}"))),
            }
        }
        (column.default.iter().chain(&column.on_update)).try_for_each(refuse_columns)?;
        let mut kind = &def.data_type;
        if kind.to_string().eq_ignore_ascii_case("serial") {
            kind = &DataType::BigIntUnsigned(None);
            (column.auto_increment, column.nullable) = (true, false);
            constraints.push(own_key(KeyKind::Unique));
        }
        if let DataType::Collate(inner, name) = kind {
            (kind, collation) = (inner, Collation::named(&simple_name(name)?)?);
        }
        column.kind = column_type::read(kind, collation)
            .ok_or_else(|| SqlError::unsupported(format!("the type {kind}")))?;
        Ok(column)
    }

    /// `None` for one that no statement of the subset is affected by.
    pub(super) fn constraint(&mut self, constraint: TableConstraint) -> Result<Option<Constraint>> {
        let text = |ident: ast::Ident| SmolStr::from(ident.value);
        let read = match constraint {
            TableConstraint::FulltextOrSpatial(_) => return Ok(None),
            TableConstraint::Check(check) if check.enforced == Some(false) => return Ok(None),
            TableConstraint::PrimaryKey(primary) => key(KeyKind::Primary, None, &primary.columns),
            TableConstraint::Unique(unique) => key(
                KeyKind::Unique,
                unique.index_name.or(unique.name).map(text),
                &unique.columns,
            ),
            TableConstraint::Index(index) => {
                key(KeyKind::Plain, index.name.map(text), &index.columns)
            }
            TableConstraint::ForeignKey(
                foreign @ ast::ForeignKeyConstraint {
                    match_kind: None | Some(ast::ConstraintReferenceMatchKind::Simple),
                    characteristics: None,
                    ..
                },
            ) => Ok(Constraint::Foreign(Reference {
                name: foreign.name.or(foreign.index_name).map(text),
                columns: foreign.columns.into_iter().map(text).collect(),
                parent: self.table_name(&foreign.foreign_table)?,
                parent_columns: foreign.referred_columns.into_iter().map(text).collect(),
                on_delete: action(foreign.on_delete)?,
                on_update: action(foreign.on_update)?,
            })),
            TableConstraint::Check(check) => Ok(Constraint::Check {
                name: check.name.map(text),
                condition: self.expr(*check.expr)?,
            }),
            other => Err(SqlError::unsupported(other)),
        };
        read.map(Some)
    }
}

fn table_option(
    option: &SqlOption,
    collation: &mut Option<Collation>,
    first_id: &mut i64,
) -> Result<()> {
    let refused = || SqlError::unsupported(format!("the table option {option}"));
    match option {
        SqlOption::Comment(_) | SqlOption::TableSpace(_) => {}
        SqlOption::NamedParenthesizedList(engine)
            if (engine.name.iter()).any(|name| name.value.eq_ignore_ascii_case("InnoDB")) => {}
        SqlOption::KeyValue { key, value } => {
            let value = value.to_string();
            let value = value.trim_matches(['\'', '"', '`']);
            match key
                .to_string()
                .to_uppercase()
                .trim_start_matches("DEFAULT ")
            {
                "CHARSET" | "CHARACTER SET" => {
                    *collation = collation.or(Some(Collation::of_charset(value)))
                }
                "COLLATE" => *collation = Some(Collation::named(value)?),
                "AUTO_INCREMENT" => *first_id = value.parse::<i64>().map_err(|_| refused())?.max(1),
                "ROW_FORMAT" | "KEY_BLOCK_SIZE" | "STATS_PERSISTENT" | "STATS_AUTO_RECALC"
                | "STATS_SAMPLE_PAGES" | "AVG_ROW_LENGTH" | "PACK_KEYS" | "CHECKSUM"
                | "ENCRYPTION" | "COMPRESSION" => {}
                _ => return Err(refused()),
            }
        }
        _ => return Err(refused()),
    }
    Ok(())
}

fn key(kind: KeyKind, name: Option<SmolStr>, parts: &[ast::IndexColumn]) -> Result<Constraint> {
    let parts = each(parts, |part| {
        let refused = || SqlError::unsupported(format!("the index part `{part}`"));
        let (column, prefix) = match &part.column.expr {
            ast::Expr::Identifier(column) => (column.value.as_str().into(), None),
            // `name(9)` reads as a call.
            ast::Expr::Function(call) => {
                let length = call.args.to_string().trim_matches(['(', ')']).parse().ok();
                (
                    simple_name(&call.name)?,
                    Some(length.filter(|length| *length > 0).ok_or_else(refused)?),
                )
            }
            _ => return Err(refused()),
        };
        let descending = part.column.options.sort == Some(ast::OrderBySort::Desc);
        Ok(KeyPart {
            column,
            prefix,
            descending,
        })
    })?;
    Ok(Constraint::Key { kind, name, parts })
}

fn action(action: Option<ast::ReferentialAction>) -> Result<Action> {
    use ast::ReferentialAction as A;
    match action {
        None | Some(A::Restrict | A::NoAction) => Ok(Action::Restrict),
        Some(A::Cascade) => Ok(Action::Cascade),
        Some(A::SetNull) => Ok(Action::SetNull),
        Some(other @ A::SetDefault) => Err(SqlError::unsupported(other)),
    }
}
