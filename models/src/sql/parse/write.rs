//! Reads INSERT, REPLACE, UPDATE and DELETE.

use std::mem::take;

use sqlparser::ast::{self, Expr as E, SetExpr};

use super::expr::refuse_columns;
use super::{Reader, Result, each, idents, nothing_left, simple_name};
use crate::sql::SqlError;
use crate::sql::tree::{Expr, Insert, Modify, Name, Search, Source};

impl Reader {
    pub(super) fn insert(&mut self, mut insert: ast::Insert) -> Result<Insert> {
        let ast::TableObject::TableName(table) = &insert.table else {
            return Err(SqlError::unsupported(&insert.table));
        };
        let table = self.table_name(table)?;
        self.note_table(&table);
        let mut columns = each(take(&mut insert.columns), |column| {
            self.name(&idents(&column)?)
        })?;
        let (mut rows, mut select) = (Vec::new(), None);
        match insert.source.take() {
            Some(source) if matches!(*source.body, SetExpr::Values(_)) => {
                rows = each(values(*source)?, |row| {
                    each(row, |value| self.stored(value))
                })?;
            }
            Some(source) => select = Some(self.query(*source)?),
            None if insert.assignments.is_empty() => return Err(SqlError::unsupported(insert)),
            None => {
                let row;
                (columns, row) = self
                    .assignments(take(&mut insert.assignments))?
                    .into_iter()
                    .unzip();
                rows.push(row);
            }
        }
        rows.iter().flatten().try_for_each(refuse_columns)?;
        self.upsert = Some(match insert.insert_alias.take() {
            None => None,
            Some(alias) if alias.col_aliases.as_ref().is_none_or(Vec::is_empty) => {
                Some(simple_name(&alias.row_alias)?)
            }
            Some(_) => return Err(SqlError::unsupported("a column alias in an upsert")),
        });
        let on_duplicate = match insert.on.take() {
            None => Vec::new(),
            Some(ast::OnInsert::DuplicateKeyUpdate(assignments)) => {
                self.assignments(assignments)?
            }
            Some(other) => return Err(SqlError::unsupported(other)),
        };
        let (ignore, replace) = (take(&mut insert.ignore), take(&mut insert.replace_into));
        nothing_left(
            &insert,
            &format!("INSERT INTO {} DEFAULT VALUES", insert.table),
        )?;
        if replace && (ignore || !on_duplicate.is_empty()) {
            return Err(SqlError::invalid(
                "REPLACE takes neither IGNORE nor ON DUPLICATE KEY UPDATE",
            ));
        }
        Ok(Insert {
            table,
            columns,
            rows,
            select,
            ignore,
            replace,
            on_duplicate,
        })
    }

    pub(super) fn update(&mut self, mut update: ast::Update, ignore: bool) -> Result<Modify> {
        if update.from.is_some() {
            return Err(SqlError::postgres("UPDATE ... FROM"));
        }
        let search = self.search(vec![update.table.clone()], update.selection.take())?;
        let search = self.limited(search, take(&mut update.order_by), update.limit.take())?;
        let assignments = self.assignments(take(&mut update.assignments))?;
        nothing_left(&update, &format!("UPDATE {}", update.table))?;
        Ok(Modify {
            search,
            assignments,
            deleted: Vec::new(),
            ignore,
        })
    }

    pub(super) fn delete(&mut self, mut delete: ast::Delete, ignore: bool) -> Result<Modify> {
        let ast::FromTable::WithFromKeyword(from) = &mut delete.from else {
            return Err(SqlError::unsupported("DELETE without FROM"));
        };
        let mut from = take(from);
        let mut deleted = each(take(&mut delete.tables), |name| self.table_name(&name))?;
        if let Some(using) = delete.using.take() {
            deleted = each(
                std::mem::replace(&mut from, using),
                |target| match &target.relation {
                    ast::TableFactor::Table {
                        name, alias: None, ..
                    } if target.joins.is_empty() => self.table_name(name),
                    _ => Err(SqlError::postgres(format!("DELETE FROM {target} USING"))),
                },
            )?;
        }
        let search = self.search(from, delete.selection.take())?;
        let search = self.limited(search, take(&mut delete.order_by), delete.limit.take())?;
        nothing_left(&delete, "DELETE FROM")?;
        if deleted.is_empty() && !matches!(search.from, Some(Source::Table(_))) {
            return Err(SqlError::invalid(
                "a DELETE from a join must list, before FROM, the tables to delete from",
            ));
        }
        Ok(Modify {
            search,
            assignments: Vec::new(),
            deleted,
            ignore,
        })
    }

    fn limited(
        &mut self,
        search: Search,
        order: Vec<ast::OrderByExpr>,
        limit: Option<E>,
    ) -> Result<Search> {
        if !matches!(search.from, Some(Source::Table(_))) && (limit.is_some() || !order.is_empty())
        {
            return Err(SqlError::invalid(
                "MySQL takes ORDER BY and LIMIT only in a write of one table",
            ));
        }
        Ok(Search {
            order: self.order(order)?,
            limit: self.count(limit)?,
            ..search
        })
    }

    fn assignments(&mut self, assignments: Vec<ast::Assignment>) -> Result<Vec<(Name, Expr)>> {
        each(assignments, |assignment| match assignment.target {
            ast::AssignmentTarget::ColumnName(column) => Ok((
                self.name(&idents(&column)?)?,
                self.stored(assignment.value)?,
            )),
            other => Err(SqlError::unsupported(format!("assigning to {other}"))),
        })
    }
}

fn values(mut source: ast::Query) -> Result<Vec<Vec<E>>> {
    let mut rows = Vec::new();
    if let SetExpr::Values(values) = &mut *source.body {
        rows = take(&mut values.rows);
        values.value_keyword = false;
    }
    nothing_left(&source, "VALUES")?;
    Ok(rows.into_iter().map(|row| row.content).collect())
}
