//! PostgreSQL's tables, indexes and constraints. A definition becomes the changes that build it.

use std::mem::take;

use smol_str::SmolStr;
use sqlparser::ast::{self, ColumnOption, Statement as S, TableConstraint};
use sqlparser::parser::Parser;

use super::super::{Reader, Result, each, nothing_left, simple_name};
use super::expr::{is_by_code_point, type_name};
use crate::sql::tree::{
    ColumnChange, Expr, ForeignKeyDef, IndexDef, IndexRule, Name, Reaction, SchemaChange,
    TableChange, Timing,
};
use crate::sql::{Dialect, SqlError};

pub(super) fn text(ident: ast::Ident) -> SmolStr {
    ident.value.into()
}

pub(super) fn unmodelled(what: &str) -> TableChange {
    TableChange::Unmodelled {
        what: what.into(),
        bears_on_reads: true,
    }
}

fn timing(written: Option<ast::ConstraintCharacteristics>) -> Result<Timing> {
    Ok(match written {
        Some(written) if written.enforced == Some(false) => {
            return Err(SqlError::unsupported("NOT ENFORCED"));
        }
        Some(written) if written.initially == Some(ast::DeferrableInitial::Deferred) => {
            Timing::Deferred
        }
        Some(written) if written.deferrable == Some(true) => Timing::Deferrable,
        _ => Timing::Immediate,
    })
}

fn reaction(action: Option<ast::ReferentialAction>) -> Reaction {
    use ast::ReferentialAction as A;
    match action {
        None | Some(A::NoAction) => Reaction::NoAction,
        Some(A::Restrict) => Reaction::Restrict,
        Some(A::Cascade) => Reaction::Cascade,
        Some(A::SetNull) => Reaction::SetNull,
        Some(A::SetDefault) => Reaction::SetDefault,
    }
}

impl Reader {
    pub(in super::super) fn schema_change(&mut self, statement: S) -> Result<SchemaChange> {
        Ok(match statement {
            S::CreateTable(create) => self.new_table(create)?,
            S::CreateIndex(create) => SchemaChange::AlterTable {
                name: self.table_name(&create.table_name)?,
                if_exists: false,
                changes: vec![TableChange::AddIndex(IndexDef {
                    name: create.name.as_ref().map(simple_name).transpose()?,
                    rule: match create.unique {
                        true => IndexRule::Unique {
                            nulls_collide: create.nulls_distinct == Some(false),
                        },
                        false => IndexRule::Nothing,
                    },
                    parts: self.index_parts(create.columns),
                    included: create.include.into_iter().map(text).collect(),
                    predicate: create.predicate.map(|predicate| self.lenient(predicate)),
                    timing: Timing::Immediate,
                })],
            },
            S::AlterTable(alter) => self.altered_table(alter)?,
            S::Truncate(truncate) if truncate.cascade != Some(ast::CascadeOption::Cascade) => {
                SchemaChange::Truncate {
                    names: each(&truncate.table_names, |table| self.table_name(&table.name))?,
                    restarts_sequences: truncate.identity
                        == Some(ast::TruncateIdentityOption::Restart),
                }
            }
            S::Drop {
                if_exists, names, ..
            } => SchemaChange::Drop {
                names: each(&names, |name| self.table_name(name))?,
                if_exists,
            },
            other => return Err(SqlError::unsupported(format!("`{other}`"))),
        })
    }

    /// An expression of a definition. One outside the subset is refused only when a statement needs it.
    pub(super) fn lenient(&mut self, expr: ast::Expr) -> Expr {
        let written = expr.to_string();
        self.expr(expr)
            .unwrap_or_else(|_| Expr::call(&format!("`{written}`"), []))
    }

    fn index_parts(&mut self, parts: Vec<ast::IndexColumn>) -> Vec<Expr> {
        parts
            .into_iter()
            .map(|part| self.lenient(part.column.expr))
            .collect()
    }

    fn new_table(&mut self, mut create: ast::CreateTable) -> Result<SchemaChange> {
        let (name, if_not_exists) = (
            self.table_name(&create.name)?,
            take(&mut create.if_not_exists),
        );
        let mut changes = Vec::new();
        for column in take(&mut create.columns) {
            self.new_column(column, false, &mut changes)?;
        }
        for constraint in take(&mut create.constraints) {
            changes.push(self.table_constraint(constraint, None)?);
        }
        // A constraint may name a later column, and the primary key's index is made first.
        changes.sort_by_key(|change| match change {
            TableChange::AddColumn { .. } | TableChange::Column(..) => 0,
            TableChange::AddIndex(IndexDef {
                rule: IndexRule::Primary,
                ..
            }) => 1,
            TableChange::AddIndex(_) => 2,
            _ => 3,
        });
        if create.partition_by.is_some()
            || create.partition_of.is_some()
            || create.inherits.is_some()
        {
            changes.push(unmodelled("partitioning or inheritance"));
        } else {
            if let ast::CreateTableOptions::With(_) = create.table_options {
                create.table_options = ast::CreateTableOptions::None;
            }
            create.unlogged = false;
            nothing_left(&create, &format!("CREATE TABLE {} ()", create.name))?;
        }
        Ok(SchemaChange::CreateTable {
            name,
            if_not_exists,
            changes,
        })
    }

    pub(super) fn new_column(
        &mut self,
        def: ast::ColumnDef,
        if_not_exists: bool,
        changes: &mut Vec<TableChange>,
    ) -> Result<()> {
        let (column, mut kind) = (text(def.name), &def.data_type);
        let mut collations = Vec::new();
        if let ast::DataType::Collate(inner, collation) = kind {
            collations.push(collation.clone());
            kind = inner;
        }
        changes.push(TableChange::AddColumn {
            name: column.clone(),
            kind: type_name(kind)?,
            if_not_exists,
        });
        for ast::ColumnOptionDef { name, option } in def.options {
            let own = |change| TableChange::Column(column.clone(), change);
            let mut constraint =
                |constraint| self.table_constraint(constraint, Some((&column, name.clone())));
            changes.push(match option {
                ColumnOption::Null => own(ColumnChange::Nullable(true)),
                ColumnOption::NotNull => own(ColumnChange::Nullable(false)),
                ColumnOption::PrimaryKey(key) => constraint(TableConstraint::PrimaryKey(key))?,
                ColumnOption::Unique(key) => constraint(TableConstraint::Unique(key))?,
                ColumnOption::ForeignKey(key) => constraint(TableConstraint::ForeignKey(key))?,
                ColumnOption::Check(check) => constraint(TableConstraint::Check(check))?,
                ColumnOption::Default(value) => {
                    own(ColumnChange::Default(Some(self.lenient(value))))
                }
                ColumnOption::Generated {
                    generation_expr: Some(value),
                    ..
                } => own(ColumnChange::Generated(self.lenient(value))),
                ColumnOption::Generated {
                    generated_as,
                    sequence_options,
                    ..
                } => {
                    let options: String = sequence_options
                        .iter()
                        .flatten()
                        .map(ToString::to_string)
                        .collect();
                    let options = self.sequence_options(
                        &mut Parser::new(self.dialect.grammar()).try_with_sql(&options)?,
                    )?;
                    own(ColumnChange::Identity {
                        is_always: generated_as == ast::GeneratedAs::Always,
                        options,
                    })
                }
                ColumnOption::Collation(collation) => {
                    collations.push(collation);
                    continue;
                }
                other => return Err(SqlError::unsupported(format!("the column option {other}"))),
            });
        }
        let others = collations
            .iter()
            .filter(|collation| !is_by_code_point(collation));
        changes.extend(others.map(|collation| unmodelled(&format!("the collation {collation}"))));
        Ok(())
    }

    /// `of_column` is the column that it is written beside, and its name there.
    pub(super) fn table_constraint(
        &mut self,
        constraint: TableConstraint,
        of_column: Option<(&SmolStr, Option<ast::Ident>)>,
    ) -> Result<TableChange> {
        let (column, given) = of_column.map_or((None, None), |(column, name)| (Some(column), name));
        let named = |name: Option<ast::Ident>| name.or(given.clone()).map(text);
        let mut index = |name, rule, parts, included: Vec<ast::Ident>, written| {
            let own = column.map(|column| {
                Expr::Name(Name {
                    table: None,
                    column: column.clone(),
                })
            });
            Ok(IndexDef {
                name: named(name),
                rule,
                parts: own.map_or_else(|| self.index_parts(parts), |own| vec![own]),
                included: included.into_iter().map(text).collect(),
                predicate: None,
                timing: timing(written)?,
            })
        };
        let index: Result<IndexDef> = match constraint {
            TableConstraint::PrimaryKey(key) => index(
                key.name,
                IndexRule::Primary,
                key.columns,
                key.include,
                key.characteristics,
            ),
            TableConstraint::Unique(key) if key.index_name.is_none() => {
                let nulls_collide = key.nulls_distinct == ast::NullsDistinctOption::NotDistinct;
                index(
                    key.name,
                    IndexRule::Unique { nulls_collide },
                    key.columns,
                    key.include,
                    key.characteristics,
                )
            }
            TableConstraint::Exclude(key) => {
                let (parts, operators) = key
                    .elements
                    .into_iter()
                    .map(|part| (part.column, SmolStr::from(part.operator.to_string())))
                    .unzip();
                let index = index(
                    key.name,
                    IndexRule::Exclusion(operators),
                    parts,
                    key.include,
                    key.characteristics,
                )?;
                Ok(IndexDef {
                    predicate: key.where_clause.map(|predicate| self.lenient(*predicate)),
                    ..index
                })
            }
            TableConstraint::ForeignKey(key)
                if key.columns.len() <= 1
                    || key.match_kind != Some(ast::ConstraintReferenceMatchKind::Full) =>
            {
                return Ok(TableChange::AddForeignKey(ForeignKeyDef {
                    name: named(key.name),
                    columns: column.map_or_else(
                        || key.columns.into_iter().map(text).collect(),
                        |own| vec![own.clone()],
                    ),
                    parent: self.table_name(&key.foreign_table)?,
                    parent_columns: key.referred_columns.into_iter().map(text).collect(),
                    on_delete: reaction(key.on_delete),
                    on_update: reaction(key.on_update),
                    timing: timing(key.characteristics)?,
                }));
            }
            TableConstraint::Check(check) if check.enforced != Some(false) => {
                return Ok(TableChange::AddCheck {
                    name: named(check.name),
                    condition: self.lenient(*check.expr),
                });
            }
            other @ (TableConstraint::Unique(_) | TableConstraint::Index(_)) => {
                Err(SqlError::of_dialect(Dialect::Mysql, format!("`{other}`")))
            }
            other => Err(SqlError::unsupported(other)),
        };
        index.map(TableChange::AddIndex)
    }
}
