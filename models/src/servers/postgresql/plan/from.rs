//! Binds FROM and WHERE to a tree of nested loops, with each condition where its columns are first known.
//!
//! As in PostgreSQL, an IN or an EXISTS among the conditions becomes a join. That decides what the
//! re-check after a wait sees: a row meets only the partner that it had.

use std::ops::Range;

use super::super::functions::{Coerce, Typed};
use super::super::schema::TableId;
use super::super::types::Type;
use super::super::types::cast::Coercion;
use super::Result;
use super::binder::{Binder, Origin, renamed};
use super::paths::{Path, RowOrder};
use crate::sql::SqlError;
use crate::sql::sqlstate::UNDEFINED_COLUMN;
use crate::sql::tree::{
    self, Comparison, Expr, JoinKind, Name, Op, Source, Subquery, TableMode, Usage,
};

/// Which rows a statement is about.
#[derive(Debug)]
pub struct Search {
    pub from: Node,
    /// The orders in which other plans would find them.
    pub other_orders: Vec<RowOrder>,
    /// It joins a subquery that locks some rows up to a LIMIT, which a plan may run again for each row.
    pub may_rescan: bool,
    /// Where its rows lie in their tables can decide their order, and that can matter.
    pub follows_the_heap: bool,
}

#[derive(Debug)]
pub struct Node {
    pub kind: Kind,
    pub filter: Vec<Expr>,
    /// If it has several conditions, the places of those that compute with a column, and so may fail.
    pub computing: Vec<usize>,
}

#[derive(Debug)]
pub enum Kind {
    /// One row of no columns.
    Unit,
    /// With the slots of its columns.
    Leaf(Leaf, Range<usize>),
    /// The right side has the join's conditions.
    Join(Joining, Box<[Node; 2]>),
}

#[derive(Debug)]
pub enum Leaf {
    /// With the indexes that its conditions could be searched in, the best first.
    Table(TableId, Vec<Path>),
    Nested {
        id: usize,
        may_rescan: bool,
    },
    Common(usize),
    Producers(Vec<Producer>),
}

#[derive(Debug)]
pub enum Producer {
    Elements(Expr),
    /// From, to, and step.
    Series(Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joining {
    Inner,
    Left,
    /// A row that has a partner, once.
    Semi,
    /// A row that has none.
    Anti,
}

impl Node {
    pub fn new(kind: Kind) -> Node {
        Node {
            kind,
            filter: Vec::new(),
            computing: Vec::new(),
        }
    }

    fn join(self, how: Joining, right: Node) -> Node {
        Node::new(Kind::Join(how, Box::new([self, right])))
    }

    pub fn leaves(&self) -> Vec<(&Leaf, &Range<usize>)> {
        match &self.kind {
            Kind::Unit => Vec::new(),
            Kind::Leaf(leaf, slots) => vec![(leaf, slots)],
            Kind::Join(_, sides) => sides.iter().flat_map(Node::leaves).collect(),
        }
    }

    pub fn is_read_by(&self, expr: &Expr) -> bool {
        let leaves = self.leaves();
        expr.any(&|part| matches!(part, Expr::Slot(slot) if leaves.iter().any(|(_, slots)| slots.contains(slot))))
    }

    fn has_effects(&self) -> bool {
        self.filter.iter().any(Expr::has_effects)
            || matches!(&self.kind, Kind::Join(_, sides) if sides.iter().any(Node::has_effects))
    }

    /// Adds a condition, as far down as it can go.
    fn restrict(&mut self, condition: Expr) {
        match &mut self.kind {
            Kind::Join(_, sides) if !sides[1].is_read_by(&condition) => {
                sides[0].restrict(condition)
            }
            Kind::Join(Joining::Inner, sides) => sides[1].restrict(condition),
            _ => self.filter.push(condition),
        }
    }
}

/// The subquery of a condition that can become a join, and the kind of that join.
fn joinable(term: &Expr) -> Option<(&Subquery, Joining)> {
    let (subquery, how) = match term {
        Expr::Subquery(subquery) => (subquery, Joining::Semi),
        Expr::Apply(Op::Not, args, _) if let Expr::Subquery(subquery) = &args[0] => {
            (subquery, Joining::Anti)
        }
        _ => return None,
    };
    match (subquery.usage, how) {
        (Usage::Exists, _) if is_plain(&subquery.select) => Some((subquery, how)),
        (Usage::Any(Comparison::EQUAL), Joining::Semi) => Some((subquery, how)),
        _ => None,
    }
}

/// Whether it is only a search, which an outer one can take in.
fn is_plain(select: &tree::Select) -> bool {
    let is_plain = |item: &tree::Item| {
        !item
            .expr
            .any(&|part| matches!(part, Expr::Aggregate(_)) || part.called().is_some())
    };
    let search = &select.search;
    search.from.is_some()
        && search.offset.is_none()
        && search
            .limit
            .as_ref()
            .is_none_or(|limit| matches!(limit, Expr::Value(count) if count.as_int() > Some(0)))
        && select.group.is_empty()
        && select.having.is_none()
        && select.locks.is_empty()
        && select.items.iter().all(is_plain)
}

impl Binder<'_> {
    /// Its tables come into sight in the current block. `is_order_seen` if the order of its rows can matter.
    pub fn search(&mut self, search: &tree::Search, is_order_seen: bool) -> Result<Search> {
        let effects = self.repeated_effects;
        let mut from = self.filtered(search)?;
        from.find_paths(self.schema);
        from.find_computing();
        // Where conditions have effects, no row may be read before it is needed.
        let is_lazy = from.has_effects() || self.repeated_effects > effects;
        Ok(Search {
            follows_the_heap: is_order_seen && !from.has_one_order(self.schema, &[]),
            other_orders: if is_order_seen && !is_lazy {
                from.other_orders(self.schema)
            } else {
                Vec::new()
            },
            may_rescan: from.leaves().iter().any(|(leaf, _)| {
                matches!(
                    leaf,
                    Leaf::Nested {
                        may_rescan: true,
                        ..
                    }
                )
            }),
            from,
        })
    }

    fn filtered(&mut self, search: &tree::Search) -> Result<Node> {
        let mut node = search
            .from
            .as_ref()
            .map_or(Ok(Node::new(Kind::Unit)), |from| self.source(from))?;
        let (mut conditions, mut joins) = (Vec::new(), Vec::new());
        for term in search
            .filter
            .iter()
            .flat_map(|filter| filter.split(Op::And))
        {
            match joinable(term).filter(|_| search.from.is_some()) {
                Some((subquery, how)) => joins.push((how, self.joined_subquery(subquery)?)),
                None => conditions.push(self.condition(term)?),
            }
        }
        conditions
            .into_iter()
            .for_each(|condition| node.restrict(condition));
        Ok(joins
            .into_iter()
            .fold(node, |node, (how, right)| node.join(how, right)))
    }

    fn joined_subquery(
        &mut self,
        Subquery {
            usage,
            subjects,
            select,
        }: &Subquery,
    ) -> Result<Node> {
        let subjects = self.exprs(subjects)?;
        let is_taken_in = *usage == Usage::Exists
            || is_plain(select) && select.search.limit.is_none() && select.distinct_on.is_empty();
        self.in_block(|binder| {
            let (mut node, items) = if is_taken_in {
                let node = binder.filtered(&select.search)?;
                (node, binder.items(&select.items)?)
            } else {
                let mut node = binder.derived(std::slice::from_ref(select), &"".into(), &[])?;
                if let Kind::Leaf(Leaf::Nested { may_rescan, .. }, _) = &mut node.kind {
                    *may_rescan = !select.locks.is_empty() && select.search.limit.is_some();
                }
                (node, binder.expand(None)?)
            };
            if *usage != Usage::Exists && items.len() != subjects.len() {
                return Err(SqlError::invalid(format!(
                    "this subquery must select {} column(s)",
                    subjects.len()
                )));
            }
            for (subject, (_, item)) in subjects.into_iter().zip(items) {
                node.restrict(binder.equal(item, subject)?);
            }
            Ok(node)
        })
    }

    fn source(&mut self, source: &Source) -> Result<Node> {
        match source {
            Source::Table(table)
                if let Some(nth) = self
                    .common
                    .iter()
                    .rposition(|(name, _)| *name == table.name) =>
            {
                let slots =
                    self.add_relation(table.called(), Origin::Common, self.common[nth].1.clone())?;
                Ok(Node::new(Kind::Leaf(Leaf::Common(nth), slots)))
            }
            Source::Table(table) => {
                let id = self.use_table(&table.name, TableMode::AccessShare)?;
                Ok(Node::new(Kind::Leaf(
                    Leaf::Table(id, Vec::new()),
                    self.add_table(id, table.called())?,
                )))
            }
            Source::Derived {
                parts,
                alias,
                columns,
                is_lateral,
            } => {
                let neighbours = if *is_lateral {
                    Vec::new()
                } else {
                    std::mem::take(&mut self.block().relations)
                };
                let node = self.derived(parts, alias, columns);
                self.block().relations.splice(0..0, neighbours);
                node
            }
            Source::Join(join) => self.join(join),
        }
    }

    fn derived(
        &mut self,
        parts: &[tree::Select],
        alias: &smol_str::SmolStr,
        names: &[smol_str::SmolStr],
    ) -> Result<Node> {
        let is_order_seen = parts.iter().any(|part| part.search.limit.is_some());
        let (id, columns, _) = self.nest(parts, is_order_seen)?;
        let columns = columns
            .into_iter()
            .map(|(label, kind)| (label, kind.or_text()))
            .collect();
        let slots = self.add_relation(alias, Origin::Derived, renamed(columns, names)?)?;
        Ok(Node::new(Kind::Leaf(
            Leaf::Nested {
                id,
                may_rescan: false,
            },
            slots,
        )))
    }

    fn join(&mut self, join: &tree::Join) -> Result<Node> {
        let first = self.block().relations.len();
        let mut left = self.source(&join.left)?;
        let middle = self.block().relations.len();
        let mut right = self.source(&join.right)?;
        let mut sides = [first..middle, middle..self.block().relations.len()];
        if join.kind == JoinKind::Right {
            std::mem::swap(&mut left, &mut right);
            sides.swap(0, 1);
        }
        let is_outer = matches!(join.kind, JoinKind::Left | JoinKind::Right);
        self.block().relations[sides[1].clone()]
            .iter_mut()
            .for_each(|relation| relation.is_optional |= is_outer);
        let mut conditions = Vec::new();
        for column in &join.using {
            let name = Name {
                table: None,
                column: column.clone(),
            };
            let [kept, merged] = sides
                .clone()
                .map(|side| Binder::find(&self.block().relations[side], &name));
            let missing = || {
                SqlError::new(
                    UNDEFINED_COLUMN,
                    format!("both sides of the join need a column `{column}`"),
                )
            };
            let (kept, merged) = kept?.zip(merged?).ok_or_else(missing)?;
            for relation in self
                .block()
                .relations
                .iter_mut()
                .filter(|relation| relation.slots().contains(&merged))
            {
                relation.hidden.push(merged - relation.start);
            }
            let (kept, merged) = (self.refer(kept), self.refer(merged));
            conditions.push(self.equal(kept, merged)?);
        }
        for term in join.on.iter().flat_map(|on| on.split(Op::And)) {
            conditions.push(self.condition(term)?);
        }
        if is_outer {
            conditions
                .into_iter()
                .for_each(|condition| right.restrict(condition));
            return Ok(left.join(Joining::Left, right));
        }
        let mut node = left.join(Joining::Inner, right);
        conditions
            .into_iter()
            .for_each(|condition| node.restrict(condition));
        Ok(node)
    }

    /// A call of `unnest` or `generate_series`, and the type of its values.
    pub fn producer(&mut self, call: &Expr) -> Result<Option<(Producer, Type)>> {
        let (Some(name @ ("unnest" | "generate_series")), Expr::Apply(_, args, _)) =
            (call.called(), call)
        else {
            return Ok(None);
        };
        let mut args = self.exprs(args)?;
        Ok(Some(match (name, &args[..]) {
            (
                "unnest",
                [
                    Typed {
                        kind: Type::Array(element),
                        ..
                    },
                ],
            ) => {
                let element = **element;
                (Producer::Elements(args.remove(0).expr), element)
            }
            ("generate_series", [_, _] | [_, _, _])
                if args
                    .iter()
                    .all(|arg| matches!(arg.kind, Type::Int(_) | Type::Null)) =>
            {
                let kind = args
                    .iter()
                    .fold(Type::INT, |kind, arg| kind.common(arg.kind).unwrap_or(kind));
                let args = args
                    .into_iter()
                    .map(|arg| self.coerce(arg, kind, Coercion::Implicit));
                (Producer::Series(args.collect::<Result<_>>()?), kind)
            }
            _ => return Err(SqlError::unsupported(format!("{name} of these types"))),
        }))
    }
}
