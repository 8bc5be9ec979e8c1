//! Reads SELECT, INSERT, UPDATE and DELETE.

use std::mem::{replace, take};

use smol_str::{SmolStr, ToSmolStr};
use sqlparser::ast::{self, Expr as E, SelectItem, SetExpr};

use super::expr::{Call, name};
use super::{Reader, Result, each, nothing_left, simple_name};
use crate::servers::mysql::sql::tree::{
    Command, Expr, IfLocked, Insert, Item, Locking, Modify, Name, NamedLockCall, Order, Search,
    Select, TableRef,
};
use crate::servers::mysql::{ErrorCode, SqlError, Value};

impl Reader {
    pub(super) fn query(&mut self, query: ast::Query) -> Result<Command> {
        if let Some(command) = self.named_lock(&query)? {
            return Ok(command);
        }
        self.subqueries = Some(Vec::new());
        let select = self.select(query)?;
        self.with_subqueries(select)
    }

    pub(super) fn with_subqueries(&mut self, select: Select) -> Result<Command> {
        let mut selects = self.subqueries.take().unwrap_or_default();
        selects.push(select);
        for select in selects.iter().filter(|select| select.search.from.is_none()) {
            if !select.aggregates.is_empty() {
                return Err(SqlError::unsupported("an aggregate without FROM"));
            }
            (select.items.iter()).try_for_each(|item| refuse_columns(&item.expr))?;
        }
        Ok(Command::Select(selects))
    }

    fn named_lock(&mut self, query: &ast::Query) -> Result<Option<Command>> {
        let SetExpr::Select(select) = &*query.body else {
            return Ok(None);
        };
        let (item, function, label) = match &select.projection[..] {
            [item @ SelectItem::UnnamedExpr(E::Function(function))] => {
                (item, function, function.to_smolstr())
            }
            [
                item @ SelectItem::ExprWithAlias {
                    expr: E::Function(function),
                    alias,
                },
            ] => (item, function, alias.value.as_str().into()),
            _ => return Ok(None),
        };
        let function = Call::new(function.clone())?;
        let (call, count) = match function.name.as_str() {
            "GET_LOCK" => (NamedLockCall::Get, 2),
            "RELEASE_LOCK" => (NamedLockCall::Release, 1),
            "IS_FREE_LOCK" => (NamedLockCall::IsFree, 1),
            "RELEASE_ALL_LOCKS" => (NamedLockCall::ReleaseAll, 0),
            _ => return Ok(None),
        };
        let (printed, bare) = (query.to_string(), format!("SELECT {item}"));
        if printed != bare && !printed.eq_ignore_ascii_case(&format!("{bare} FROM DUAL")) {
            return Ok(None);
        }
        function.takes(count..=count)?;
        let args = each(function.args, |arg| self.expr(arg))?;
        args.iter().try_for_each(refuse_columns)?;
        Ok(Some(Command::NamedLock { call, args, label }))
    }

    pub(super) fn subquery(&mut self, query: ast::Query, exists: bool) -> Result<Expr> {
        if self.subqueries.is_none() {
            return Err(SqlError::unsupported("a subquery outside a SELECT"));
        }
        let outer = self.aggregates.take();
        let mut select = Select {
            exists,
            ..self.select(query)?
        };
        self.aggregates = outer;
        if exists {
            (select.search.limit).get_or_insert(Expr::Value(Value::Int(1)));
        }
        let subqueries = self.subqueries.get_or_insert_default();
        subqueries.push(select);
        Ok(Expr::Subquery(subqueries.len() - 1))
    }

    fn select(&mut self, mut query: ast::Query) -> Result<Select> {
        let SetExpr::Select(body) = &mut *query.body else {
            return Err(SqlError::unsupported(format!("`{query}`")));
        };
        let (projection, from) = (take(&mut body.projection), take(&mut body.from));
        let filter = body.selection.take();
        let order = match query.order_by.take() {
            None => Vec::new(),
            Some(ast::OrderBy {
                kind: ast::OrderByKind::Expressions(order),
                interpolate: None,
            }) => order,
            Some(other) => return Err(SqlError::unsupported(other)),
        };
        let (limit, offset) = match query.limit_clause.take() {
            None => (None, None),
            Some(ast::LimitClause::OffsetCommaLimit { offset, limit }) => {
                (Some(limit), Some(offset))
            }
            Some(ast::LimitClause::LimitOffset {
                limit: limit @ Some(_),
                offset,
                limit_by,
            }) if limit_by.is_empty() => (limit, offset.map(|offset| offset.value)),
            Some(other) => return Err(SqlError::unsupported(other)),
        };
        let lock = query.locks.pop();
        nothing_left(&query, "SELECT")?;

        self.aggregates = Some(Vec::new());
        let items = each(projection, |item| self.item(item))?;
        let aggregates = self.aggregates.take().unwrap_or_default();
        let mut search = self.search(from, filter, order, limit)?;
        search.offset = self.count(offset)?;
        if items.is_empty() {
            return Err(SqlError::invalid("this SELECT selects nothing"));
        }
        let locking = lock.map(|lock| locking(&lock, &search)).transpose()?;
        Ok(Select {
            items,
            aggregates,
            search,
            locking,
            exists: false,
        })
    }

    fn item(&mut self, item: SelectItem) -> Result<Item> {
        let mut label = item.to_smolstr();
        let expr = match item {
            SelectItem::UnnamedExpr(expr) => self.expr(expr)?,
            SelectItem::ExprWithAlias { expr, alias } => {
                return Ok(Item {
                    expr: self.expr(expr)?,
                    label: alias.value.into(),
                });
            }
            SelectItem::Wildcard(_) if label == "*" => Expr::Wildcard(None),
            SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                _,
            ) if label.ends_with(".*") => Expr::Wildcard(Some(simple_name(&table)?)),
            other => return Err(SqlError::unsupported(other)),
        };
        match &expr {
            Expr::Name(name) => label = name.column.clone(),
            Expr::Wildcard(_) => label = "*".into(),
            _ => {}
        }
        Ok(Item { expr, label })
    }

    fn search(
        &mut self,
        mut from: Vec<ast::TableWithJoins>,
        filter: Option<E>,
        order: Vec<ast::OrderByExpr>,
        limit: Option<E>,
    ) -> Result<Search> {
        if from.len() > 1 {
            return Err(SqlError::unsupported("a JOIN of several tables"));
        }
        let from = from.pop().map(table).transpose()?;
        Ok(Search {
            from: from.filter(|from| !from.name.eq_ignore_ascii_case("dual")),
            filter: filter.map(|filter| self.expr(filter)).transpose()?,
            order: each(order, |mut order| {
                let by = replace(&mut order.expr, E::value(ast::Value::Null));
                let descending = order.options.sort == Some(ast::OrderBySort::Desc);
                nothing_left(&order, if descending { "NULL DESC" } else { "NULL ASC" })?;
                Ok(Order {
                    by: self.expr(by)?,
                    descending,
                })
            })?,
            limit: self.count(limit)?,
            offset: None,
        })
    }

    fn count(&mut self, count: Option<E>) -> Result<Option<Expr>> {
        match count.map(|count| self.expr(count)).transpose()? {
            count @ (None | Some(Expr::Param(_) | Expr::Value(Value::Int(0..)))) => Ok(count),
            _ => Err(SqlError::invalid(
                "LIMIT and OFFSET take a whole number or a placeholder",
            )),
        }
    }

    pub(super) fn insert(&mut self, mut insert: ast::Insert) -> Result<Insert> {
        let ast::TableObject::TableName(table) = &insert.table else {
            return Err(SqlError::unsupported(&insert.table));
        };
        let table = TableRef {
            name: simple_name(table)?,
            alias: None,
        };
        let mut columns = each(take(&mut insert.columns), |column| column_name(&column))?;
        let rows = match insert.source.take() {
            Some(source) => each(values(*source)?, |row| {
                each(row, |value| self.stored(value))
            })?,
            None if insert.assignments.is_empty() => return Err(SqlError::unsupported(insert)),
            None => {
                let row;
                (columns, row) = self
                    .assignments(take(&mut insert.assignments))?
                    .into_iter()
                    .unzip();
                vec![row]
            }
        };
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
        let ignore = take(&mut insert.ignore);
        nothing_left(
            &insert,
            &format!("INSERT INTO {} DEFAULT VALUES", insert.table),
        )?;
        Ok(Insert {
            table,
            columns,
            rows,
            ignore,
            on_duplicate,
        })
    }

    pub(super) fn update(&mut self, mut update: ast::Update) -> Result<Modify> {
        let assignments = self.assignments(take(&mut update.assignments))?;
        let search = self.search(
            vec![update.table.clone()],
            update.selection.take(),
            take(&mut update.order_by),
            update.limit.take(),
        )?;
        nothing_left(&update, &format!("UPDATE {}", update.table))?;
        Ok(Modify {
            search,
            assignments,
        })
    }

    pub(super) fn delete(&mut self, mut delete: ast::Delete) -> Result<Modify> {
        let ast::FromTable::WithFromKeyword(from) = &mut delete.from else {
            return Err(SqlError::unsupported("DELETE without FROM"));
        };
        let search = self.search(
            take(from),
            delete.selection.take(),
            take(&mut delete.order_by),
            delete.limit.take(),
        )?;
        // Hibernate writes `delete t1_0 from t t1_0`.
        if let ([target], Some(from)) = (&delete.tables[..], &search.from)
            && simple_name(target)? == *from.alias.as_ref().unwrap_or(&from.name)
        {
            delete.tables.clear();
        }
        nothing_left(&delete, "DELETE FROM")?;
        Ok(Modify {
            search,
            assignments: Vec::new(),
        })
    }

    fn assignments(&mut self, assignments: Vec<ast::Assignment>) -> Result<Vec<(Name, Expr)>> {
        each(assignments, |assignment| match assignment.target {
            ast::AssignmentTarget::ColumnName(column) => {
                Ok((column_name(&column)?, self.stored(assignment.value)?))
            }
            other => Err(SqlError::unsupported(format!("assigning to {other}"))),
        })
    }
}

fn table(mut from: ast::TableWithJoins) -> Result<TableRef> {
    let ast::TableFactor::Table { name, alias, .. } = &mut from.relation else {
        return Err(SqlError::unsupported("a subquery or function in FROM"));
    };
    let alias = alias.take_if(|alias| alias.columns.is_empty() && alias.at.is_none());
    let (table, bare) = (simple_name(name)?, name.to_string());
    nothing_left(&from, &bare)?;
    Ok(TableRef {
        name: table,
        alias: alias.map(|alias| SmolStr::from(alias.name.value)),
    })
}

fn locking(lock: &ast::LockClause, search: &Search) -> Result<Locking> {
    if let Some(of) = lock.of.as_ref().map(simple_name).transpose()?
        && !(search.from.iter())
            .any(|from| of.eq_ignore_ascii_case(from.alias.as_ref().unwrap_or(&from.name)))
    {
        return Err(SqlError::invalid(format!(
            "{lock} names no table of this SELECT"
        )));
    }
    Ok(Locking {
        exclusive: lock.lock_type == ast::LockType::Update,
        if_locked: match lock.nonblock {
            None => IfLocked::Wait,
            Some(ast::NonBlock::Nowait) => IfLocked::Fail,
            Some(ast::NonBlock::SkipLocked) => IfLocked::Skip,
        },
    })
}

fn values(mut source: ast::Query) -> Result<Vec<Vec<E>>> {
    let SetExpr::Values(values) = &mut *source.body else {
        return Err(SqlError::unsupported("INSERT ... SELECT"));
    };
    let rows = take(&mut values.rows);
    values.value_keyword = false;
    nothing_left(&source, "VALUES")?;
    Ok(rows.into_iter().map(|row| row.content).collect())
}

fn column_name(column: &ast::ObjectName) -> Result<Name> {
    name(&each(&column.0, |part| {
        part.as_ident()
            .cloned()
            .ok_or_else(|| SqlError::unsupported(column))
    })?)
}

/// For expressions that have no row to look at.
pub fn refuse_columns(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Name(Name { column, .. }) => Err(SqlError::new(
            ErrorCode::UNKNOWN_COLUMN,
            format!("`{column}` is not a column here; a variable is written `:{column}`"),
        )),
        Expr::Wildcard(_) => Err(SqlError::invalid("`*` needs a table")),
        Expr::Apply(_, args, _) => args.iter().try_for_each(refuse_columns),
        _ => Ok(()),
    }
}
