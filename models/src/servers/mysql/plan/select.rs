//! Binds a SELECT: what it computes from the rows of its join.

use smol_str::SmolStr;

use super::Result;
use super::binder::{Binder, Block, Slot};
use super::dependence::check_distinct;
use super::from::{Nest, slots_of};
use super::join::{Join, Source, Wants};
use super::schema::same_name;
use super::shape::{Shape, plain};
use crate::servers::mysql::{ErrorCode, SqlError, Value};
use crate::sql::collation::Collation;
use crate::sql::tree::{self, Aggregate, Arithmetic, Expr, Fold, Item, Name, Order};
use crate::sql::types::{Members, Type};

#[derive(Debug)]
pub struct Select {
    pub search: Search,
    pub items: Vec<Expr>,
    pub labels: Vec<SmolStr>,
    /// What is known of each item.
    pub columns: Vec<Slot>,
    pub distinct: bool,
    pub grouping: Option<Grouping>,
    pub having: Vec<Expr>,
    pub windows: Vec<Aggregation>,
    /// Its rows pass through a temporary table, which keeps only the digits that a number shows.
    pub is_materialized: bool,
}

/// Which rows a statement is about.
#[derive(Debug)]
pub struct Search {
    pub join: Join,
    pub order: Vec<SortKey>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Debug)]
pub struct SortKey {
    pub order: Order,
    pub collation: Collation,
    /// An ENUM sorts by the order of its members.
    pub members: Option<Members>,
}

#[derive(Debug)]
pub struct Grouping {
    pub keys: Vec<(Expr, Collation)>,
    pub aggregations: Vec<Aggregation>,
    /// It is a MIN or MAX that the first row of an index answers.
    pub first_row_only: bool,
}

#[derive(Debug)]
pub struct Aggregation {
    pub fold: Fold,
    pub distinct: bool,
    pub args: Vec<(Expr, Collation)>,
    pub order: Vec<SortKey>,
    /// Where its result goes.
    pub slot: usize,
}

impl Binder<'_> {
    pub fn select(&mut self, select: &tree::Select) -> Result<Select> {
        self.blocks.push(Block::default());
        let first_slot = self.slots.len();
        let mut nest = self.from(&select.search, &select.locks)?;
        let own_slots = first_slot..self.slots.len();
        self.filter(&mut nest, select.search.filter.as_ref(), true)?;

        self.block().aggregations = Some(Vec::new());
        let labelled = self.items(&select.items)?;
        self.block().labels.clone_from(&labelled);
        let (labels, items): (Vec<_>, Vec<_>) = labelled.into_iter().unzip();
        let mut keys = Vec::new();
        for by in &select.group {
            let key = self.item_or_expr(by, false)?;
            keys.push((key.clone(), self.collation(&key)));
        }
        let mut order = self.sort_keys(&select.search.order)?;
        self.block().labels_first = true;
        let having = self.exprs(select.having.as_slice())?;
        let aggregations = self.block().aggregations.take().unwrap_or_default();
        let windows = std::mem::take(&mut self.block().windows);
        self.blocks.pop();
        let ordered = || order.iter().map(|key| &key.order.by);
        if having
            .iter()
            .flat_map(slots_of)
            .any(|slot| windows.iter().any(|window| window.slot == slot))
        {
            return Err(SqlError::invalid(
                "a window function cannot stand in HAVING; test it in an outer SELECT",
            ));
        }
        if !keys.is_empty() {
            let keys = Vec::from_iter(keys.iter().map(|(key, _)| key));
            self.check_grouping(&nest, &own_slots, &keys, items.iter().chain(ordered()))?;
        }
        if select.distinct {
            check_distinct(&own_slots, &items, ordered())?;
        }
        let is_outer = |aggregation: &Aggregation| {
            let slots = Vec::from_iter(aggregation.args.iter().flat_map(|(arg, _)| slots_of(arg)));
            !slots.is_empty() && slots.iter().all(|slot| *slot < first_slot)
        };
        if aggregations
            .iter()
            .any(|aggregation| self.may_read_an_enum_by_index(&nest, aggregation))
        {
            return Err(SqlError::unsupported(
                "MIN or MAX of an ENUM that an index could answer",
            ));
        }
        if aggregations.iter().any(is_outer) {
            return Err(SqlError::unsupported(
                "in a subquery, an aggregate of only outer columns",
            ));
        }

        let mut grouping = (!keys.is_empty() || !aggregations.is_empty()).then_some(Grouping {
            keys,
            aggregations,
            first_row_only: false,
        });
        let is_one_group = grouping
            .as_ref()
            .is_some_and(|grouping| grouping.keys.is_empty());
        if is_one_group {
            if items
                .iter()
                .flat_map(slots_of)
                .any(|slot| own_slots.contains(&slot))
            {
                return Err(SqlError::invalid(
                    "a plain column beside an aggregate needs a GROUP BY",
                ));
            }
            order.clear();
        }
        let orders: Vec<_> = order.iter().map(|key| key.order.clone()).collect();
        let join = match &mut grouping {
            Some(grouping) => self.grouped_join(nest, grouping),
            None if !windows.is_empty() => Join::plan(nest, Wants::default(), self),
            None => {
                let limited = select.search.limit.is_some();
                Join::plan(
                    nest,
                    Wants {
                        order: &orders,
                        limited,
                        ..Wants::default()
                    },
                    self,
                )
            }
        };
        let column = |item| Slot {
            kind: self.kind(item).cloned(),
            shape: self.shape(item),
            used: false,
        };
        Ok(Select {
            search: Search {
                join,
                order,
                limit: select.search.limit.clone(),
                offset: select.search.offset.clone(),
            },
            columns: items.iter().map(column).collect(),
            items,
            labels,
            distinct: select.distinct,
            grouping,
            having,
            windows,
            is_materialized: false,
        })
    }

    /// The selected items with their labels, and with wildcards expanded.
    pub fn items(&mut self, items: &[Item]) -> Result<Vec<(SmolStr, Expr)>> {
        let mut bound = Vec::new();
        for item in items {
            let Expr::Wildcard(table) = &item.expr else {
                bound.push((item.label.clone(), self.expr(&item.expr)?));
                continue;
            };
            let mut relations = self.block().relations.clone();
            relations.retain(|relation| {
                table
                    .as_ref()
                    .is_none_or(|table| same_name(table, &relation.called))
            });
            if relations.is_empty() {
                return Err(self.unknown(&Name {
                    table: table.clone(),
                    column: "*".into(),
                }));
            }
            let mut slots = self.block().listed.clone();
            if table.is_some() {
                slots = relations
                    .iter()
                    .flat_map(|relation| relation.start..relation.start + relation.columns.len())
                    .collect();
            }
            for slot in slots {
                let relation = relations
                    .iter()
                    .rfind(|relation| relation.start <= slot)
                    .expect("it is a column of one");
                bound.push((
                    relation.columns[slot - relation.start].clone(),
                    self.refer(slot),
                ));
            }
        }
        Ok(bound)
    }

    /// GROUP BY and ORDER BY may name a selected item by its place or its label.
    fn item_or_expr(&mut self, by: &Expr, labels_first: bool) -> Result<Expr> {
        let block = self.block();
        if let Expr::Value(Value::Int(place)) = by {
            let item = usize::try_from(*place)
                .ok()
                .and_then(|place| block.labels.get(place.checked_sub(1)?));
            let missing = || {
                SqlError::new(
                    ErrorCode::UNKNOWN_COLUMN,
                    format!("no column is selected in place {place}"),
                )
            };
            return Ok(item.ok_or_else(missing)?.1.clone());
        }
        let is_label = |name: &Name| {
            block
                .labels
                .iter()
                .any(|(label, _)| same_name(label, &name.column))
        };
        block.labels_first = matches!(by, Expr::Name(name) if is_label(name) && (labels_first || Binder::find(&block.relations, name).is_err()));
        let bound = self.expr(by);
        self.block().labels_first = false;
        bound
    }

    pub fn sort_keys(&mut self, order: &[Order]) -> Result<Vec<SortKey>> {
        let mut keys = Vec::new();
        for Order { by, descending, .. } in order.iter().filter(|order| order.by != Expr::NULL) {
            let by = self.item_or_expr(by, true)?;
            let members = match self.kind(&by) {
                Some(Type::Enum(members)) => Some(members.clone()),
                _ => None,
            };
            keys.push(SortKey {
                collation: self.collation(&by),
                members,
                order: Order {
                    by,
                    descending: *descending,
                    nulls_first: None,
                },
            });
        }
        Ok(keys)
    }

    #[inline(never)]
    pub fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Expr> {
        if let Fold::Number(_) = aggregate.fold
            && self.block().aggregations.is_some()
        {
            let window = self.aggregation(aggregate)?;
            let slot = window.slot;
            self.block().windows.push(window);
            return Ok(Expr::Slot(slot));
        }
        let Some(mut aggregations) = self.block().aggregations.take() else {
            return Err(SqlError::invalid(
                "an aggregate cannot stand here; test one with HAVING",
            ));
        };
        let labels_first = std::mem::take(&mut self.block().labels_first);
        let aggregation = self.aggregation(aggregate)?;
        let slot = aggregation.slot;
        aggregations.push(aggregation);
        let block = self.block();
        (block.aggregations, block.labels_first) = (Some(aggregations), labels_first);
        Ok(Expr::Slot(slot))
    }

    fn aggregation(&mut self, aggregate: &Aggregate) -> Result<Aggregation> {
        let order = self.sort_keys(&aggregate.order)?;
        let (mut args, mut shapes) = (Vec::new(), Vec::new());
        for arg in self.exprs(&aggregate.args)? {
            let arg = match aggregate.fold {
                Fold::Sum | Fold::Avg => self.as_number(arg)?,
                Fold::Concat { .. } => self.as_text(arg)?,
                Fold::Min | Fold::Max
                    if self
                        .shape(&arg)
                        .is(|sample| matches!(sample, Value::Json(_))) =>
                {
                    return Err(SqlError::unsupported("MIN or MAX of JSON"));
                }
                _ => arg,
            };
            shapes.push(self.shape(&arg));
            args.push((arg, shapes[shapes.len() - 1].collation));
        }
        let total = |how| {
            let sample = shapes[0].sample.as_ref().and_then(|sample| {
                plain()
                    .calculate(how, false, sample, &Value::Decimal(1.into()))
                    .ok()
            });
            sample.map(Shape::of).unwrap_or_default()
        };
        let shape = match aggregate.fold {
            Fold::Count => Shape::of(Value::Int(1)),
            Fold::Number(_) => Shape {
                unsigned: true,
                ..Shape::of(Value::Int(1))
            },
            Fold::Sum => total(Arithmetic::Add),
            Fold::Avg => total(Arithmetic::Divide),
            Fold::Min | Fold::Max => shapes.remove(0),
            Fold::Array => Shape::of_column(&Type::Json),
            Fold::Concat { .. } => {
                let (collation, claim) = Shape::collation_of(&shapes);
                Shape {
                    collation,
                    claim,
                    ..Shape::of("1".into())
                }
            }
        };
        self.slots.push(Slot {
            shape,
            ..Slot::default()
        });
        Ok(Aggregation {
            fold: aggregate.fold.clone(),
            distinct: aggregate.distinct,
            args,
            order,
            slot: self.slots.len() - 1,
        })
    }

    /// An index gives an ENUM's first or last member, and a scan the least or greatest text.
    fn may_read_an_enum_by_index(&self, nest: &Nest, aggregation: &Aggregation) -> bool {
        let (Fold::Min | Fold::Max, [(arg @ Expr::Slot(slot), _)]) =
            (&aggregation.fold, &aggregation.args[..])
        else {
            return false;
        };
        let Some((used, slots)) = nest
            .table_at(*slot)
            .filter(|_| matches!(self.kind(arg), Some(Type::Enum(_))))
        else {
            return false;
        };
        let read = || {
            nest.conditions
                .iter()
                .flat_map(slots_of)
                .chain([*slot])
                .filter(|slot| slots.contains(slot))
        };
        let mut indexes =
            self.schema.indexes[self.schema.tables[used.table].indexes.clone()].iter();
        indexes.any(|index| {
            read().all(|slot| {
                index
                    .columns()
                    .take(index.declared)
                    .any(|column| slots.start + column == slot)
            })
        })
    }

    fn grouped_join(&self, nest: Nest, grouping: &mut Grouping) -> Join {
        if let Some(order) = self.extreme_order(&nest, grouping) {
            let wants = Wants {
                order: &[order],
                limited: true,
                ..Wants::default()
            };
            let mut join = Join::plan(nest.clone(), wants, self);
            if let [step] = &mut join.routes[0].steps[..]
                && let Source::Table(lookup) = &mut step.source
                && lookup.access.settle_on_one_end()
            {
                grouping.first_row_only = true;
                return join;
            }
        }
        Join::plan(nest, Wants::default(), self)
    }

    /// The order in which the first row answers a lone MIN or MAX.
    fn extreme_order(&self, nest: &Nest, grouping: &Grouping) -> Option<Order> {
        let ([], [aggregation]) = (&grouping.keys[..], &grouping.aggregations[..]) else {
            return None;
        };
        let [(by @ Expr::Slot(slot), _)] = &aggregation.args[..] else {
            return None;
        };
        let (used, slots) = nest.table_at(*slot)?;
        let column = &self.schema.tables[used.table].columns[slot - slots.start];
        let descending = match aggregation.fold {
            _ if matches!(column.kind, Type::Enum(_)) => return None,
            Fold::Max => true,
            Fold::Min if !column.nullable => false,
            _ => return None,
        };
        Some(Order {
            by: by.clone(),
            descending,
            nulls_first: None,
        })
    }
}
