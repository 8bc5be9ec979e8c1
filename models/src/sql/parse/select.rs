//! Reads SELECT, with UNION and WITH.

use std::mem::{replace, take};

use smol_str::ToSmolStr;
use sqlparser::ast::{self, Expr as E, SelectItem, SetExpr, SetQuantifier};

use super::expr::{refuse_columns, user_variable};
use super::respell::Modifiers;
use super::{Reader, Result, each, idents, nothing_left};
use crate::sql::tree::{
    Command, Expr, IfLocked, Item, LockClause, Locking, Op, Order, Overloaded, Search, Select,
    Variable,
};
use crate::sql::{SqlError, Value};

impl Reader {
    pub(super) fn top_query(
        &mut self,
        mut query: ast::Query,
        modifiers: Modifiers,
    ) -> Result<Command> {
        if self.is_postgresql()
            && let Some(with) = query.with.take_if(|with| !with.recursive)
        {
            self.computed_tables(with)?;
        }
        if let SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) =
            &*query.body
            && (self.is_postgresql() || !matches!(*query.body, SetExpr::Insert(_)))
        {
            let (write, bare) = (write.clone(), write.to_string());
            query
                .with
                .take()
                .map(|with| self.common_tables(with))
                .transpose()?;
            nothing_left(&query, &bare)?;
            return self.statement(write, modifiers);
        }
        let into = match &mut *query.body {
            SetExpr::Select(select) if !self.is_postgresql() => select.into.take(),
            _ => None,
        };
        let select = self.query(query)?;
        if select.search.from.is_none() && !self.is_postgresql() {
            select
                .items
                .iter()
                .try_for_each(|item| refuse_columns(&item.expr))?;
        }
        if modifiers.discards {
            let variables = vec![Variable::Discarded; select.items.len()];
            return Ok(Command::Store {
                select,
                variables,
                by_set: true,
            });
        }
        let Some(into) = into.map(|into| into.to_string()) else {
            return Ok(Command::Select(select));
        };
        let targets = into.trim_start_matches("INTO ").split(", ");
        let variables = each(targets, |name| {
            user_variable(name).ok_or_else(|| SqlError::unsupported(&into))
        })?;
        Ok(Command::Store {
            select,
            variables,
            by_set: false,
        })
    }

    pub(super) fn query(&mut self, mut query: ast::Query) -> Result<Select> {
        let in_sight = self.common.len();
        if let Some(with) = query.with.take() {
            self.common_tables(with)?;
        }
        let order = match query.order_by.take() {
            None => Vec::new(),
            Some(ast::OrderBy {
                kind: ast::OrderByKind::Expressions(order),
                interpolate: None,
            }) => order,
            Some(other) => return Err(SqlError::unsupported(other)),
        };
        let (mut limit, offset) = match query.limit_clause.take() {
            None => (None, None),
            Some(ast::LimitClause::OffsetCommaLimit { offset, limit }) if !self.is_postgresql() => {
                (Some(limit), Some(offset))
            }
            Some(ast::LimitClause::LimitOffset {
                limit,
                offset,
                limit_by,
            }) if limit_by.is_empty() && (limit.is_some() || self.is_postgresql()) => {
                (limit, offset.map(|offset| offset.value))
            }
            Some(other) => return Err(SqlError::unsupported(other)),
        };
        if let Some(fetch) = query
            .fetch
            .take_if(|fetch| self.is_postgresql() && !fetch.with_ties && !fetch.percent)
        {
            limit = fetch
                .quantity
                .or(Some(E::value(ast::Value::Number("1".to_owned(), false))));
        }
        let locks = each(take(&mut query.locks), lock_clause)?;
        self.skips_locks |= locks
            .iter()
            .any(|lock| lock.locking.if_locked != IfLocked::Wait);
        let no_rows = ast::Values {
            explicit_row: false,
            value_keyword: false,
            rows: Vec::new(),
        };
        let body = replace(&mut *query.body, SetExpr::Values(no_rows));
        nothing_left(&query, "VALUES")?;

        let is_plain = matches!(body, SetExpr::Select(_));
        if !is_plain && !locks.is_empty() {
            return Err(SqlError::unsupported(
                "a locking clause outside the brackets of its SELECT",
            ));
        }
        let was_in_select = replace(&mut self.in_select, true);
        let mut select = self.body(body)?;
        select.locks.extend(locks);
        if !order.is_empty() || limit.is_some() || offset.is_some() {
            if select.search.limit.is_some() || !select.search.order.is_empty() {
                select = Select::over(vec![select]);
            }
            select.search.order = self.order(order)?;
            select.search.limit = self.count(limit)?;
            select.search.offset = self.count(offset)?;
        }
        self.in_select = was_in_select;
        self.common.truncate(in_sight);
        Ok(select)
    }

    fn common_tables(&mut self, with: ast::With) -> Result<()> {
        if with.recursive {
            return Err(SqlError::unsupported("WITH RECURSIVE"));
        }
        for table in with.cte_tables {
            let columns = table
                .alias
                .columns
                .into_iter()
                .map(|column| column.name.value.into())
                .collect();
            let select = self.query(*table.query)?;
            self.common
                .push((table.alias.name.value.into(), columns, select));
        }
        Ok(())
    }

    fn body(&mut self, body: SetExpr) -> Result<Select> {
        match body {
            SetExpr::Select(select) => self.block(select),
            SetExpr::Query(query) => self.query(*query),
            SetExpr::SetOperation {
                op: ast::SetOperator::Union,
                ..
            } => self.union(body),
            SetExpr::Values(values) if self.is_postgresql() => self.values_list(values),
            SetExpr::SetOperation { op, .. } => Err(SqlError::unsupported(op)),
            other => Err(SqlError::unsupported(format!("`{other}`"))),
        }
    }

    /// A UNION DISTINCT also removes the duplicates of all that is to its left.
    fn union(&mut self, mut body: SetExpr) -> Result<Select> {
        let mut rest = Vec::new();
        while let SetExpr::SetOperation {
            left,
            op: ast::SetOperator::Union,
            set_quantifier,
            right,
        } = body
        {
            rest.push((set_quantifier != SetQuantifier::All, *right));
            body = *left;
        }
        let last_distinct = rest.iter().position(|(distinct, _)| *distinct);
        let mut parts = vec![self.body(body)?];
        while let Some((_, part)) = rest.pop() {
            parts.push(self.body(part)?);
            if Some(rest.len()) == last_distinct {
                parts = vec![Select {
                    distinct: true,
                    ..Select::over(parts)
                }];
            }
        }
        Ok(if parts.len() == 1 {
            parts.remove(0)
        } else {
            Select::over(parts)
        })
    }

    #[inline(never)]
    fn block(&mut self, mut body: Box<ast::Select>) -> Result<Select> {
        let (projection, from) = (take(&mut body.projection), take(&mut body.from));
        let (filter, having) = (body.selection.take(), body.having.take());
        let group = match &mut body.group_by {
            ast::GroupByExpr::Expressions(group, modifiers) if modifiers.is_empty() => take(group),
            other => return Err(SqlError::unsupported(other)),
        };
        let distinct = body
            .distinct
            .take_if(|distinct| self.is_postgresql() || !matches!(distinct, ast::Distinct::On(_)));
        // The other modifiers only tune the server.
        let modifiers = body
            .select_modifiers
            .take_if(|modifiers| !modifiers.sql_calc_found_rows);
        nothing_left(&body, "SELECT")?;
        if projection.is_empty() && !self.is_postgresql() {
            return Err(SqlError::invalid("this SELECT selects nothing"));
        }
        Ok(Select {
            search: Search {
                straight: modifiers.is_some_and(|modifiers| modifiers.straight_join),
                ..self.search(from, filter)?
            },
            items: each(projection, |item| self.item(item))?,
            distinct: distinct == Some(ast::Distinct::Distinct),
            distinct_on: match distinct {
                Some(ast::Distinct::On(on)) => each(on, |by| self.expr(by))?,
                _ => Vec::new(),
            },
            group: each(group, |by| self.expr(by))?,
            having: having.map(|having| self.expr(having)).transpose()?,
            locks: Vec::new(),
        })
    }

    pub(super) fn item(&mut self, item: SelectItem) -> Result<Item> {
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
            ) if label.ends_with(".*") => Expr::Wildcard(Some(self.table_name(&table)?)),
            other => return Err(SqlError::unsupported(other)),
        };
        match &expr {
            Expr::Apply(Op::Overloaded(Overloaded::Cast(_)), args, _)
                if let Expr::Name(name) = &args[0] =>
            {
                label = name.column.clone()
            }
            Expr::Name(name) => label = name.column.clone(),
            Expr::Wildcard(_) => label = "*".into(),
            _ => {}
        }
        Ok(Item { expr, label })
    }

    pub(super) fn search(
        &mut self,
        from: Vec<ast::TableWithJoins>,
        filter: Option<E>,
    ) -> Result<Search> {
        Ok(Search {
            from: self.from(from)?,
            filter: filter.map(|filter| self.expr(filter)).transpose()?,
            ..Search::default()
        })
    }

    pub(super) fn order(&mut self, order: Vec<ast::OrderByExpr>) -> Result<Vec<Order>> {
        each(order, |mut order| {
            let by = replace(&mut order.expr, E::value(ast::Value::Null));
            let descending = order.options.sort == Some(ast::OrderBySort::Desc);
            let nulls_first = order.options.nulls_first.take_if(|_| self.is_postgresql());
            nothing_left(&order, if descending { "NULL DESC" } else { "NULL ASC" })?;
            Ok(Order {
                by: self.expr(by)?,
                descending,
                nulls_first,
            })
        })
    }

    pub(super) fn count(&mut self, count: Option<E>) -> Result<Option<Expr>> {
        match count.map(|count| self.expr(count)).transpose()? {
            count if self.is_postgresql() => Ok(count),
            count @ (None | Some(Expr::Param(_) | Expr::Value(Value::Int(0..)))) => Ok(count),
            // Rails and Django write the largest BIGINT UNSIGNED for no limit.
            Some(Expr::Value(huge @ Value::Decimal(_))) if huge.integer().is_some() => {
                Ok(Some(Expr::Value(i64::MAX.into())))
            }
            _ => Err(SqlError::invalid(
                "LIMIT and OFFSET take a whole number or a placeholder",
            )),
        }
    }
}

fn lock_clause(lock: ast::LockClause) -> Result<LockClause> {
    let mut of = lock
        .of
        .as_ref()
        .map(idents)
        .transpose()?
        .unwrap_or_default();
    let is_weaker = of
        .extract_if(.., |name| name.value == super::postgresql::WEAKER)
        .count()
        > 0;
    Ok(LockClause {
        is_weaker,
        of: of.into_iter().map(|table| table.value.into()).collect(),
        locking: Locking {
            exclusive: lock.lock_type == ast::LockType::Update,
            if_locked: match lock.nonblock {
                None => IfLocked::Wait,
                Some(ast::NonBlock::Nowait) => IfLocked::Fail,
                Some(ast::NonBlock::SkipLocked) => IfLocked::Skip,
            },
        },
    })
}
