//! Reads INSERT, REPLACE, UPDATE and DELETE.

use std::mem::take;

use sqlparser::ast::{self, Expr as E, SetExpr};

use super::expr::refuse_columns;
use super::{Reader, Result, each, idents, nothing_left, simple_name};
use crate::sql::tree::{Expr, Insert, Item, Modify, Name, Search, Source};
use crate::sql::{Dialect, SqlError};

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
            None if self.is_postgresql() => rows.push(Vec::new()),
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
        let (on_conflict, on_duplicate) = match insert.on.take() {
            None => (None, Vec::new()),
            Some(ast::OnInsert::DuplicateKeyUpdate(assignments)) if !self.is_postgresql() => {
                (None, self.assignments(assignments)?)
            }
            Some(ast::OnInsert::OnConflict(written)) if self.is_postgresql() => {
                let (on_conflict, assignments) = self.on_conflict(written)?;
                (Some(Box::new(on_conflict)), assignments)
            }
            Some(other) => return Err(SqlError::unsupported(other)),
        };
        let returning = self.returning(&mut insert.returning)?;
        let alias = insert.table_alias.take_if(|_| self.is_postgresql());
        let overriding = insert
            .overriding
            .take_if(|which| self.is_postgresql() && *which == ast::InsertOverriding::System);
        let (ignore, replace) = match self.is_postgresql() {
            true => (false, false),
            false => (take(&mut insert.ignore), take(&mut insert.replace_into)),
        };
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
            on_conflict,
            alias: alias.map(|alias| alias.alias.value.into()),
            overrides_identity: overriding.is_some(),
            returning,
        })
    }

    fn returning(&mut self, items: &mut Option<Vec<ast::SelectItem>>) -> Result<Vec<Item>> {
        let items = items.take_if(|_| self.is_postgresql());
        each(items.into_iter().flatten(), |item| self.item(item))
    }

    pub(super) fn update(&mut self, mut update: ast::Update, ignore: bool) -> Result<Modify> {
        let mut from = vec![update.table.clone()];
        match update.from.take() {
            None => {}
            Some(ast::UpdateTableFromKind::AfterSet(more)) if self.is_postgresql() => {
                from.extend(more)
            }
            Some(_) => return Err(SqlError::postgres("UPDATE ... FROM")),
        }
        if self.is_postgresql() && !update.table.joins.is_empty() {
            return Err(SqlError::of_dialect(Dialect::Mysql, "an UPDATE of a join"));
        }
        let search = self.search(from, update.selection.take())?;
        let returning = self.returning(&mut update.returning)?;
        let search = self.limited(search, take(&mut update.order_by), update.limit.take())?;
        let assignments = self.assignments(take(&mut update.assignments))?;
        nothing_left(&update, &format!("UPDATE {}", update.table))?;
        Ok(Modify {
            search,
            assignments,
            deleted: Vec::new(),
            returning,
            ignore,
        })
    }

    pub(super) fn delete(&mut self, mut delete: ast::Delete, ignore: bool) -> Result<Modify> {
        let ast::FromTable::WithFromKeyword(from) = &mut delete.from else {
            return Err(SqlError::unsupported("DELETE without FROM"));
        };
        let mut from = take(from);
        let mut deleted = each(take(&mut delete.tables), |name| self.table_name(&name))?;
        if self.is_postgresql() {
            if !deleted.is_empty()
                || from.len() > 1
                || from.iter().any(|target| !target.joins.is_empty())
            {
                return Err(SqlError::of_dialect(Dialect::Mysql, "a DELETE from a join"));
            }
            from.extend(delete.using.take().into_iter().flatten());
        } else if let Some(using) = delete.using.take() {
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
        let returning = self.returning(&mut delete.returning)?;
        nothing_left(&delete, "DELETE FROM")?;
        if deleted.is_empty()
            && !self.is_postgresql()
            && !matches!(search.from, Some(Source::Table(_)))
        {
            return Err(SqlError::invalid(
                "a DELETE from a join must list, before FROM, the tables to delete from",
            ));
        }
        Ok(Modify {
            search,
            assignments: Vec::new(),
            deleted,
            returning,
            ignore,
        })
    }

    fn limited(
        &mut self,
        search: Search,
        order: Vec<ast::OrderByExpr>,
        limit: Option<E>,
    ) -> Result<Search> {
        if self.is_postgresql() && (limit.is_some() || !order.is_empty()) {
            return Err(SqlError::of_dialect(
                Dialect::Mysql,
                "ORDER BY or LIMIT in a write",
            ));
        }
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

    pub(super) fn assignments(
        &mut self,
        assignments: Vec<ast::Assignment>,
    ) -> Result<Vec<(Name, Expr)>> {
        let mut pairs = Vec::new();
        for ast::Assignment { target, value } in assignments {
            match (target, value) {
                (ast::AssignmentTarget::ColumnName(column), value) => pairs.push((column, value)),
                (ast::AssignmentTarget::Tuple(columns), E::Tuple(values))
                    if self.is_postgresql() && columns.len() == values.len() =>
                {
                    pairs.extend(columns.into_iter().zip(values))
                }
                (other, _) => return Err(SqlError::unsupported(format!("assigning to {other}"))),
            }
        }
        each(pairs, |(column, value)| {
            Ok((self.name(&idents(&column)?)?, self.stored(value)?))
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
