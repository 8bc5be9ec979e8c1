//! What PostgreSQL adds to queries and writes: ON CONFLICT, RETURNING, a WITH that writes, VALUES.

use sqlparser::ast::{self, ConflictTarget, OnConflictAction, SetExpr, TableFactor};
use sqlparser::parser::Parser;

use super::super::respell::Modifiers;
use super::super::{Reader, Result, each, idents, simple_name};
use super::lexing::EXPRESSION;
use crate::sql::SqlError;
use crate::sql::tree::{
    Arbiter, Command, CommonTable, Expr, Item, Name, OnConflict, Select, Source,
};

impl Reader {
    pub(in super::super) fn on_conflict(
        &mut self,
        written: ast::OnConflict,
    ) -> Result<(OnConflict, Vec<(Name, Expr)>)> {
        let arbiter = match written.conflict_target {
            None => Arbiter::All,
            Some(ConflictTarget::OnConstraint(name)) => Arbiter::Constraint(simple_name(&name)?),
            Some(ConflictTarget::Columns { columns, predicate }) => Arbiter::Parts {
                parts: each(columns, |part| match part.value.strip_prefix(EXPRESSION) {
                    Some(text) => self.expr(
                        Parser::new(self.dialect.grammar())
                            .try_with_sql(text)?
                            .parse_expr()?,
                    ),
                    None => self.expr(ast::Expr::Identifier(part)),
                })?,
                predicate: predicate
                    .map(|predicate| self.expr(predicate))
                    .transpose()?,
            },
        };
        let (assignments, filter) = match written.action {
            OnConflictAction::DoNothing => (Vec::new(), None),
            OnConflictAction::DoUpdate(update) => {
                (self.assignments(update.assignments)?, update.selection)
            }
        };
        let filter = filter.map(|filter| self.expr(filter)).transpose()?;
        Ok((OnConflict { arbiter, filter }, assignments))
    }

    /// The WITH of a whole statement.
    pub(in super::super) fn computed_tables(&mut self, with: ast::With) -> Result<()> {
        for table in with.cte_tables {
            let columns = table
                .alias
                .columns
                .into_iter()
                .map(|column| column.name.value.into());
            let command = match *table.query.body {
                SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) => {
                    self.top_query(*table.query, Modifiers::default())?
                }
                _ => Command::Select(self.query(*table.query)?),
            };
            self.computed.push(CommonTable {
                name: table.alias.name.value.into(),
                columns: columns.collect(),
                command,
            });
        }
        Ok(())
    }

    pub(in super::super) fn values_list(&mut self, values: ast::Values) -> Result<Select> {
        let parts = each(values.rows, |row| {
            let items = each((1..).zip(row.content), |(nth, value): (u32, _)| {
                Ok(Item {
                    expr: self.expr(value)?,
                    label: format!("column{nth}").into(),
                })
            })?;
            Ok(Select {
                items,
                ..Select::default()
            })
        })?;
        Ok(Select::over(parts))
    }

    /// `unnest(...)` or `generate_series(...)` in FROM, as a SELECT of those calls.
    pub(in super::super) fn function_table(
        &mut self,
        factor: &TableFactor,
    ) -> Result<Option<Source>> {
        let (name, calls, alias) = match factor.clone() {
            TableFactor::UNNEST {
                alias,
                array_exprs,
                with_offset: false,
                with_ordinality: false,
                ..
            } => (
                "unnest".to_owned(),
                array_exprs.into_iter().map(|array| vec![array]).collect(),
                alias,
            ),
            TableFactor::Table {
                name,
                alias,
                args: Some(list),
                with_ordinality: false,
                ..
            } => {
                let args = each(list.args, |arg| match arg {
                    ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(arg)) => Ok(arg),
                    other => Err(SqlError::unsupported(other)),
                })?;
                (
                    idents(&name)?
                        .pop()
                        .map(|last| last.value)
                        .unwrap_or_default(),
                    vec![args],
                    alias,
                )
            }
            _ => return Ok(None),
        };
        let called = alias.as_ref().map_or(&name, |alias| &alias.name.value);
        let items = each(calls, |args| {
            Ok(Item {
                expr: Expr::call(&name, each(args, |arg| self.expr(arg))?),
                label: called.into(),
            })
        })?;
        let columns = alias.iter().flat_map(|alias| &alias.columns);
        Ok(Some(Source::Derived {
            parts: vec![Select {
                items,
                ..Select::default()
            }],
            alias: called.into(),
            columns: columns
                .map(|column| column.name.value.as_str().into())
                .collect(),
            is_lateral: true,
        }))
    }
}
