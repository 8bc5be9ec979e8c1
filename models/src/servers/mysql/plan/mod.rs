//! Binds a statement to a schema, so that running it looks up no name.

pub mod access;
mod names;
pub mod ranges;
pub mod schema;

use smol_str::SmolStr;

use self::access::{Access, Needs, Path};
use self::names::Names;
use self::schema::{Schema, Table, TableId, same_name};
use super::sql::collation::Collation;
use super::sql::tree::{self, Aggregate, Command, Expr, Fold, Locking, Name, Op, Order};
use super::{ErrorCode, SqlError, Value};

type Result<T> = std::result::Result<T, SqlError>;

#[derive(Debug)]
pub enum Plan {
    /// The subqueries, innermost first, and last the SELECT itself.
    Select(Vec<Select>),
    Insert(Insert),
    Modify(Modify),
    /// The statement concerns only the session.
    Session,
}

#[derive(Debug)]
pub struct Search {
    pub table: TableId,
    pub access: Access,
    pub order: Vec<(Order, Collation)>,
}

#[derive(Debug)]
pub struct Select {
    pub search: Option<Search>,
    /// The WHERE clause of a SELECT that has no table.
    pub guard: Vec<Expr>,
    pub items: Vec<Expr>,
    pub labels: Vec<SmolStr>,
    pub aggregates: Vec<(Aggregate, Vec<Collation>)>,
    /// It is a MIN or MAX that the first row of an index answers.
    pub first_row_only: bool,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub locking: Option<Locking>,
    pub exists: bool,
}

#[derive(Debug)]
pub struct Insert {
    pub table: TableId,
    /// A value for every column. `Expr::Default` is left where a column has no default.
    pub rows: Vec<Vec<Expr>>,
    pub ignore: bool,
    pub on_duplicate: Vec<(usize, Expr)>,
    /// For each of the table's indexes, the way to the row that a duplicate is in.
    pub lookups: Vec<Path>,
}

/// An UPDATE, or with no assignments a DELETE.
#[derive(Debug)]
pub struct Modify {
    pub search: Search,
    pub limit: Option<Expr>,
    pub assignments: Vec<(usize, Expr)>,
}

impl Plan {
    pub fn bind(command: &Command, schema: &Schema) -> Result<Plan> {
        Ok(match command {
            Command::Select(selects) => {
                let selects: Vec<_> = (selects.iter().map(|select| bind_select(select, schema)))
                    .collect::<Result<_>>()?;
                if (selects.iter().rev().skip(1))
                    .any(|inner| !inner.exists && inner.items.len() > 1)
                {
                    return Err(SqlError::invalid("a subquery must select one column"));
                }
                Plan::Select(selects)
            }
            Command::Insert(insert) => Plan::Insert(bind_insert(insert, schema)?),
            Command::Modify(modify) => Plan::Modify(bind_modify(modify, schema)?),
            Command::NamedLock { .. } | Command::Control(_) => Plan::Session,
            Command::Define(_) => {
                return Err(SqlError::unsupported("a definition after the set-up"));
            }
        })
    }
}

fn names_in<'a>(
    search: &'a tree::Search,
    schema: &'a Schema,
) -> Result<(Option<TableId>, Names<'a>)> {
    let from = search.from.as_ref();
    let id = from.map(|from| schema.table(&from.name)).transpose()?;
    let alias = from.and_then(|from| from.alias.as_deref());
    Ok((
        id,
        Names {
            table: id.map(|id| &schema.tables[id]),
            alias,
        },
    ))
}

/// The conditions of a WHERE clause that are joined by AND.
fn conditions(search: &tree::Search, names: Names<'_>) -> Result<Vec<Expr>> {
    let mut pending = names.bind_all(search.filter.as_slice())?;
    let mut conditions = Vec::new();
    while let Some(condition) = pending.pop() {
        match condition {
            Expr::Apply(Op::And, args, _) => pending.extend(args.into_iter().rev()),
            other => conditions.push(other),
        }
    }
    Ok(conditions)
}

impl Search {
    fn new(schema: &Schema, names: Names<'_>, needs: &Needs<'_>) -> Search {
        Search {
            table: needs.table,
            access: Access::choose(schema, needs),
            order: (needs.order.iter())
                .map(|order| (order.clone(), names.collation(&order.by)))
                .collect(),
        }
    }
}

fn bind_select(select: &tree::Select, schema: &Schema) -> Result<Select> {
    let (table, names) = names_in(&select.search, schema)?;
    let (mut items, mut labels) = (Vec::new(), Vec::new());
    for item in &select.items {
        if let Expr::Wildcard(qualifier) = &item.expr {
            let columns = &names.table(qualifier.as_deref())?.columns;
            items.extend((0..columns.len()).map(Expr::Field));
            labels.extend(columns.iter().map(|column| column.name.clone()));
        } else {
            items.push(names.bind(&item.expr)?);
            labels.push(item.label.clone());
        }
    }
    let mut aggregates = Vec::new();
    for aggregate in &select.aggregates {
        let args = names.bind_all(&aggregate.args)?;
        let collations = args.iter().map(|arg| names.collation(arg)).collect();
        aggregates.push((Aggregate { args, ..*aggregate }, collations));
    }
    let mut order = bind_order(&select.search.order, names, &items, &labels)?;
    if !aggregates.is_empty() {
        if (items.iter()).any(|item| item.any(&|part| matches!(part, Expr::Field(_)))) {
            return Err(SqlError::unsupported("a plain column beside an aggregate"));
        }
        order.clear();
    }
    if select.exists {
        items = vec![Expr::Value(Value::Int(1))];
    }
    let filter = conditions(&select.search, names)?;
    let mut first_row_only = false;
    let search = table.map(|table| {
        let args = aggregates.iter().flat_map(|(aggregate, _)| &aggregate.args);
        let needs = Needs {
            table,
            filter: &filter,
            order: &order,
            limited: select.search.limit.is_some(),
            outputs: Some(items.iter().chain(args).collect()),
        };
        let Some(order) = extreme_order(&aggregates, &schema.tables[table]) else {
            return Search::new(schema, names, &needs);
        };
        let by_end = Needs {
            order: &[order],
            limited: true,
            outputs: needs.outputs.clone(),
            ..needs
        };
        let mut search = Search::new(schema, names, &by_end);
        search.access.best.read_by_optimizer = true;
        first_row_only = search.access.best.ordered && search.access.best.covering;
        if first_row_only {
            search
        } else {
            Search::new(schema, names, &needs)
        }
    });
    Ok(Select {
        guard: if search.is_none() { filter } else { Vec::new() },
        search,
        items,
        labels,
        aggregates,
        first_row_only,
        limit: select.search.limit.clone(),
        offset: select.search.offset.clone(),
        locking: select.locking,
        exists: select.exists,
    })
}

/// The order in which the first row answers a lone MIN or MAX.
fn extreme_order(aggregates: &[(Aggregate, Vec<Collation>)], table: &Table) -> Option<Order> {
    let [(aggregate, _)] = aggregates else {
        return None;
    };
    let [by @ Expr::Field(at)] = &aggregate.args[..] else {
        return None;
    };
    let column = &table.columns[*at];
    let descending = match aggregate.fold {
        _ if matches!(column.kind, super::sql::types::Type::Enum(_)) => return None,
        Fold::Max => true,
        Fold::Min if !column.nullable => false,
        _ => return None,
    };
    Some(Order {
        by: by.clone(),
        descending,
    })
}

/// ORDER BY may name a selected item by its label or its place.
fn bind_order(
    order: &[Order],
    names: Names<'_>,
    items: &[Expr],
    labels: &[SmolStr],
) -> Result<Vec<Order>> {
    let bind = |by: &Expr| match by {
        Expr::Value(Value::Int(place)) => (usize::try_from(*place).ok())
            .and_then(|place| items.get(place.checked_sub(1)?).cloned())
            .ok_or_else(|| {
                SqlError::new(
                    ErrorCode::UNKNOWN_COLUMN,
                    format!("ORDER BY {place} names no column"),
                )
            }),
        Expr::Name(Name {
            table: None,
            column,
        }) if let Some(at) = labels.iter().position(|label| same_name(label, column)) => {
            Ok(items[at].clone())
        }
        other => names.bind(other),
    };
    (order.iter())
        .map(|order| {
            Ok(Order {
                by: bind(&order.by)?,
                ..*order
            })
        })
        .collect()
}

fn bind_modify(modify: &tree::Modify, schema: &Schema) -> Result<Modify> {
    let (table, names) = names_in(&modify.search, schema)?;
    let needs = Needs {
        table: table.ok_or_else(|| SqlError::invalid("DUAL cannot be changed"))?,
        filter: &conditions(&modify.search, names)?,
        order: &bind_order(&modify.search.order, names, &[], &[])?,
        limited: modify.search.limit.is_some(),
        outputs: None,
    };
    Ok(Modify {
        search: Search::new(schema, names, &needs),
        limit: modify.search.limit.clone(),
        assignments: bind_assignments(&modify.assignments, names)?,
    })
}

fn bind_assignments(assignments: &[(Name, Expr)], names: Names<'_>) -> Result<Vec<(usize, Expr)>> {
    let bind = |(name, value): &(Name, Expr)| {
        let column = names.column(name)?;
        Ok((column, bind_stored(value, column, names)?))
    };
    assignments.iter().map(bind).collect()
}

fn bind_stored(value: &Expr, column: usize, names: Names<'_>) -> Result<Expr> {
    let column = &names.table(None)?.columns[column];
    match (value, &column.default) {
        (Expr::Default, Some(default)) => Ok(default.clone()),
        (Expr::Default, None)
            if column.nullable || column.auto_increment || column.generated.is_some() =>
        {
            Ok(Expr::Value(Value::Null))
        }
        _ if column.generated.is_some() => Err(SqlError::invalid(format!(
            "the generated column `{}` takes no value",
            column.name
        ))),
        _ => names.bind(value),
    }
}

fn bind_insert(insert: &tree::Insert, schema: &Schema) -> Result<Insert> {
    let id = schema.table(&insert.table.name)?;
    let table = &schema.tables[id];
    let names = Names::of(table);
    let mut listed = Vec::new();
    for name in &insert.columns {
        let column = names.column(name)?;
        if listed.contains(&column) {
            return Err(SqlError::invalid(format!(
                "`{}` is listed twice",
                name.column
            )));
        }
        listed.push(column);
    }
    if listed.is_empty() && insert.rows.iter().any(|row| !row.is_empty()) {
        listed.extend(0..table.columns.len());
    }
    let bind_row = |row: &Vec<Expr>| {
        if row.len() != listed.len() {
            let message = format!(
                "{} values for {} columns of `{}`",
                row.len(),
                listed.len(),
                table.name
            );
            return Err(SqlError::new(ErrorCode::COLUMN_COUNT, message));
        }
        let given = |column| {
            listed
                .iter()
                .position(|at| *at == column)
                .map_or(&Expr::Default, |at| &row[at])
        };
        (0..table.columns.len())
            .map(|column| bind_stored(given(column), column, names))
            .collect()
    };
    Ok(Insert {
        table: id,
        rows: insert.rows.iter().map(bind_row).collect::<Result<_>>()?,
        ignore: insert.ignore,
        lookups: table.indexes.clone().map(Path::lookup).collect(),
        on_duplicate: bind_assignments(&insert.on_duplicate, names)?,
    })
}
