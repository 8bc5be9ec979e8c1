//! Turns FROM and WHERE into tables and conditions whose order is still open.

use std::ops::Range;

use super::Result;
use super::binder::{Binder, Block, wrong_width};
use super::schema::{IndexId, TableId, same_name};
use crate::servers::mysql::{ErrorCode, SqlError};
use crate::sql::tree::{
    self, Comparison, Expr, HintKind, JoinKind, LockClause, Locking, Name, Op, Source, Subquery,
    TableRef, Usage,
};

/// Tables that are joined, and the conditions that their rows must meet.
#[derive(Clone, Default)]
pub struct Nest {
    pub members: Vec<Member>,
    pub conditions: Vec<Expr>,
}

#[derive(Clone)]
pub struct Member {
    pub kind: Kind,
    /// All of its slots. The last of a table's identifies its row.
    pub span: Range<usize>,
    /// Slots of the members that must be read before it.
    pub after: Vec<usize>,
    /// It comes from an IN or an EXISTS, so its rows only decide whether the others count.
    pub semi: bool,
}

#[derive(Clone)]
pub enum Kind {
    Table(TableUse),
    Derived(usize),
    /// The inner side of an outer join.
    Optional(Nest),
    /// The tables of a semijoin, read once into a temporary table.
    Materialized(Nest),
}

#[derive(Clone)]
pub struct TableUse {
    pub table: TableId,
    /// Its place in `Plan::uses`.
    pub nth: usize,
    /// The indexes that hints leave.
    pub allowed: Vec<IndexId>,
    pub forced: bool,
}

impl Binder<'_> {
    /// Brings a statement's tables into the current block.
    pub fn from(&mut self, search: &tree::Search, locks: &[LockClause]) -> Result<Nest> {
        let tables = search.from.as_ref().map(Source::tables).unwrap_or_default();
        let mut named = locks.iter().flat_map(|lock| &lock.of);
        if let Some(of) = named.find(|of| !tables.iter().any(|table| same_name(table.called(), of)))
        {
            return Err(SqlError::invalid(format!(
                "OF {of} names no table of this SELECT"
            )));
        }
        let mut nest = match &search.from {
            Some(source) => self.source(source, locks)?,
            None => Nest::default(),
        };
        for at in (1..nest.members.len()).filter(|_| search.straight) {
            let previous = nest.members[at - 1].span.start;
            nest.members[at].after.push(previous);
        }
        Ok(nest)
    }

    /// Adds WHERE. If `flattens`, the tables of a plain IN or EXISTS join the others, as in MySQL.
    pub fn filter(&mut self, nest: &mut Nest, filter: Option<&Expr>, flattens: bool) -> Result<()> {
        for term in filter
            .map(|filter| filter.split(Op::And))
            .unwrap_or_default()
        {
            match term {
                Expr::Subquery(subquery) if flattens && is_semijoin(subquery) => {
                    self.semijoin(nest, subquery)?
                }
                _ => {
                    let was_in_a_filter = std::mem::replace(&mut self.is_in_a_filter, true);
                    let term = self.expr(term)?;
                    self.is_in_a_filter = was_in_a_filter;
                    nest.conditions.push(self.as_number(term)?)
                }
            }
        }
        Ok(())
    }

    fn semijoin(
        &mut self,
        nest: &mut Nest,
        Subquery {
            subjects, select, ..
        }: &Subquery,
    ) -> Result<()> {
        let subjects = self.exprs(subjects)?;
        self.blocks.push(Block::default());
        let mut inner = self.from(&select.search, &select.locks)?;
        self.filter(&mut inner, select.search.filter.as_ref(), true)?;
        if !subjects.is_empty() {
            let items = self.items(&select.items)?;
            if items.len() != subjects.len() {
                return Err(wrong_width(subjects.len()));
            }
            for (subject, (_, item)) in subjects.into_iter().zip(items) {
                inner
                    .conditions
                    .push(self.apply(Op::Compare(Comparison::EQUAL), vec![subject, item])?);
            }
        }
        self.blocks.pop();
        nest.members
            .extend(inner.members.into_iter().map(|member| Member {
                semi: true,
                ..member
            }));
        nest.conditions.extend(inner.conditions);
        Ok(())
    }

    fn source(&mut self, source: &Source, locks: &[LockClause]) -> Result<Nest> {
        let (kind, row, after) = match source {
            Source::Join(join) => return self.join(join, locks),
            Source::Table(table) => {
                let applies = |lock: &&LockClause| {
                    lock.of.is_empty() || lock.of.iter().any(|of| same_name(of, table.called()))
                };
                let (used, row) =
                    self.table(table, locks.iter().find(applies).map(|lock| lock.locking))?;
                (Kind::Table(used), row, Vec::new())
            }
            Source::Derived {
                parts,
                alias,
                columns,
                ..
            } => {
                // It sees the outer blocks, but not the tables beside it.
                let beside = std::mem::take(self.block());
                let depth = usize::from(!alias.is_empty());
                self.derived_depth += depth;
                let (id, outer) = self.nest(parts)?;
                self.derived_depth -= depth;
                *self.block() = beside;
                let is_union = parts.len() > 1;
                for part in &mut self.nested[id].parts {
                    part.is_materialized = is_union
                        || part.distinct
                        || part.grouping.is_some()
                        || part.search.limit.is_some()
                        || !part.windows.is_empty();
                }
                let first = &self.nested[id].parts[0];
                if !columns.is_empty() && columns.len() != first.labels.len() {
                    return Err(SqlError::invalid(format!(
                        "`{alias}` needs a name for each of its columns"
                    )));
                }
                let labels = if columns.is_empty() {
                    &first.labels
                } else {
                    columns
                };
                let row = self.add_relation(alias, alias, labels.clone(), first.columns.clone())?;
                (
                    Kind::Derived(id),
                    row,
                    outer.iter().flat_map(slots_of).collect(),
                )
            }
        };
        let member = Member {
            kind,
            span: row.start..row.end + 1,
            after,
            semi: false,
        };
        Ok(Nest {
            members: vec![member],
            conditions: Vec::new(),
        })
    }

    fn table(
        &mut self,
        written: &TableRef,
        locking: Option<Locking>,
    ) -> Result<(TableUse, Range<usize>)> {
        let schema = self.schema;
        let id = schema.table(&written.name)?;
        let table = &schema.tables[id];
        let (mut listed, mut ignored) = (None::<Vec<IndexId>>, Vec::new());
        for hint in &written.hints {
            let list = match hint.kind {
                HintKind::Ignore => &mut ignored,
                HintKind::Use | HintKind::Force => listed.get_or_insert_default(),
            };
            for name in &hint.indexes {
                let names = || {
                    table
                        .indexes
                        .clone()
                        .map(|index| schema.indexes[index].name.as_str())
                };
                let nth = names()
                    .position(|known| same_name(known, name))
                    .ok_or_else(|| {
                        let what = format_args!("table `{}` has no index `{name}`", table.name);
                        SqlError::unknown(ErrorCode::UNKNOWN_INDEX, what, name, names())
                    })?;
                list.push(table.indexes.start + nth);
            }
        }
        let is_allowed = |index: &IndexId| {
            !ignored.contains(index) && listed.as_ref().is_none_or(|listed| listed.contains(index))
        };
        let used = TableUse {
            table: id,
            nth: self.uses.len(),
            allowed: table.indexes.clone().filter(is_allowed).collect(),
            forced: written
                .hints
                .iter()
                .any(|hint| hint.kind == HintKind::Force),
        };
        self.uses.push((id, locking));
        if self.blocks.len() > 1 && self.derived_depth == 0 {
            self.read_in_subqueries.push(id);
        }
        Ok((used, self.add_table(table, written.called())?))
    }

    fn join(&mut self, join: &tree::Join, locks: &[LockClause]) -> Result<Nest> {
        let first_listed = self.block().listed.len();
        let (left_slot, left_relation) = (self.slots.len(), self.block().relations.len());
        let left = self.source(&join.left, locks)?;
        let (right_slot, right_relation) = (self.slots.len(), self.block().relations.len());
        let mut right = self.source(&join.right, locks)?;
        let end_slot = self.slots.len();

        let mut on = Nest::default();
        let mut shared = Vec::new();
        self.filter(&mut on, join.on.as_ref(), false)?;
        for column in &join.using {
            let name = Name {
                table: None,
                column: column.clone(),
            };
            let relations = &self.block().relations;
            let sides = Binder::find(&relations[left_relation..right_relation], &name)?
                .zip(Binder::find(&relations[right_relation..], &name)?);
            let (left, right) = sides.ok_or_else(|| {
                SqlError::new(
                    ErrorCode::UNKNOWN_COLUMN,
                    format!("USING needs a column `{column}` on both sides"),
                )
            })?;
            let merged = if join.kind == JoinKind::Right {
                left
            } else {
                right
            };
            let relation = self
                .block()
                .relations
                .iter_mut()
                .rfind(|relation| relation.start <= merged);
            let relation = relation.expect("the slot was found in one");
            relation.merged.push(merged - relation.start);
            self.block().listed.retain(|slot| *slot != merged);
            shared.push(left + right - merged);
            let sides = vec![self.refer(left), self.refer(right)];
            on.conditions
                .push(self.apply(Op::Compare(Comparison::EQUAL), sides)?);
        }

        // The columns of USING come first, and then the others of the side that is kept.
        let is_second = |slot: usize| (slot >= right_slot) != (join.kind == JoinKind::Right);
        if !shared.is_empty() {
            self.block().listed[first_listed..]
                .sort_by_key(|slot| (!shared.contains(slot), is_second(*slot)));
        }
        let (mut kept, mut optional, span) = match join.kind {
            JoinKind::Left => (left, right, right_slot..end_slot),
            JoinKind::Right => (right, left, left_slot..right_slot),
            JoinKind::Inner | JoinKind::Straight => {
                for member in right
                    .members
                    .iter_mut()
                    .filter(|_| join.kind == JoinKind::Straight)
                {
                    member
                        .after
                        .extend(left.members.iter().map(|earlier| earlier.span.start));
                }
                return Ok(Nest {
                    members: [left.members, right.members].concat(),
                    conditions: [left.conditions, right.conditions, on.conditions].concat(),
                });
            }
        };
        optional.conditions.extend(on.conditions);
        let after = optional.conditions.iter().flat_map(slots_of);
        let after = after.chain(
            optional
                .members
                .iter()
                .flat_map(|member| member.after.clone()),
        );
        let after = after.filter(|slot| !span.contains(slot)).collect();
        kept.members.push(Member {
            kind: Kind::Optional(optional),
            span,
            after,
            semi: false,
        });
        Ok(kept)
    }
}

fn is_semijoin(Subquery { usage, select, .. }: &Subquery) -> bool {
    let aggregates = |item: &tree::Item| item.expr.any(&|part| matches!(part, Expr::Aggregate(_)));
    let is_union =
        matches!(&select.search.from, Some(Source::Derived { alias, .. }) if alias.is_empty());
    // MySQL disregards a LIMIT in EXISTS, where Django and Rails put one.
    let is_unlimited = match (usage, &select.search.limit) {
        (Usage::Exists, Some(Expr::Value(limit))) => {
            limit.is_true() && select.search.offset.is_none()
        }
        (Usage::Exists | Usage::Any(Comparison::EQUAL), None) => true,
        _ => false,
    };
    is_unlimited
        && select.search.from.is_some()
        && !is_union
        && select.group.is_empty()
        && select.having.is_none()
        && !select.items.iter().any(aggregates)
}

/// Every slot that a bound expression reads.
pub fn slots_of(expr: &Expr) -> Vec<usize> {
    match expr {
        Expr::Slot(slot) => vec![*slot],
        Expr::Apply(_, args, _) => args.iter().flat_map(slots_of).collect(),
        _ => Vec::new(),
    }
}

impl Nest {
    /// An outer join is an inner one if a condition refuses the NULLs that it would add.
    pub fn make_joins_inner(&mut self) {
        let refuses_nulls = |condition: &Expr, span: &Range<usize>| {
            let is_column = |arg: &Expr| matches!(arg, Expr::Slot(slot) if span.contains(slot));
            match condition {
                Expr::Apply(Op::Compare(_), args, _) => args.iter().any(is_column),
                Expr::Apply(Op::In | Op::Between | Op::Like, args, _) => is_column(&args[0]),
                Expr::Apply(Op::Not, args, _) => {
                    matches!(&args[0], Expr::Apply(Op::IsNull, args, _) if is_column(&args[0]))
                }
                _ => false,
            }
        };
        while let Some(at) = self.members.iter().position(|member| {
            matches!(member.kind, Kind::Optional(_))
                && self
                    .conditions
                    .iter()
                    .any(|condition| refuses_nulls(condition, &member.span))
        }) {
            let Member {
                kind: Kind::Optional(inner),
                semi,
                ..
            } = self.members.remove(at)
            else {
                unreachable!("it was found as one")
            };
            self.members.splice(
                at..at,
                inner
                    .members
                    .into_iter()
                    .map(|member| Member { semi, ..member }),
            );
            self.conditions.extend(inner.conditions);
        }
    }

    /// The same, with the tables of its semijoins as one member that comes last. They must be tied to
    /// the others by equalities alone.
    pub fn with_semijoin_materialized(&self) -> Option<Nest> {
        let (inner, mut members): (Vec<_>, Vec<_>) =
            self.members.iter().cloned().partition(|member| member.semi);
        let span = inner.first()?.span.start..inner.last()?.span.end;
        let is_inside = |slot: &usize| span.contains(slot);
        let (own, conditions): (Vec<_>, Vec<_>) =
            self.conditions.iter().cloned().partition(|condition| {
                let slots = slots_of(condition);
                !slots.is_empty() && slots.iter().all(is_inside) && !condition.has_effects()
            });
        let can_probe = |condition: &Expr| {
            matches!(condition, Expr::Apply(Op::Compare(Comparison::EQUAL), ..))
                || !slots_of(condition).iter().any(is_inside)
        };
        if members.is_empty()
            || !conditions.iter().all(can_probe)
            || !inner.iter().flat_map(|member| &member.after).all(is_inside)
        {
            return None;
        }
        let inner = inner.into_iter().map(|member| Member {
            semi: false,
            ..member
        });
        members.push(Member {
            kind: Kind::Materialized(Nest {
                members: inner.collect(),
                conditions: own,
            }),
            span,
            after: members.iter().map(|outer| outer.span.start).collect(),
            semi: true,
        });
        Some(Nest {
            members,
            conditions,
        })
    }

    /// From `a = b` and `b = 7` follows `a = 7`, by which an index on `a` can be used.
    pub fn spread_constants(&mut self, binder: &Binder<'_>) {
        let equality = |condition: &Expr| match condition {
            Expr::Apply(Op::Compare(Comparison::EQUAL), args, _) => {
                vec![
                    (args[0].clone(), args[1].clone()),
                    (args[1].clone(), args[0].clone()),
                ]
            }
            _ => Vec::new(),
        };
        let mut known: Vec<_> = self.conditions.iter().flat_map(equality).collect();
        let is_alike = |left: &Expr, right: &Expr| {
            let class = |column| {
                binder
                    .kind(column)
                    .map(|kind| (std::mem::discriminant(kind), kind.collation()))
            };
            class(left).is_some() && class(left) == class(right)
        };
        let links: Vec<_> = known
            .iter()
            .filter(|(left, right)| is_alike(left, right))
            .cloned()
            .collect();
        known.retain(|pair| matches!(pair, (Expr::Slot(_), Expr::Value(_) | Expr::Param(_))));
        let mut next = 0;
        while let Some((column, constant)) = known.get(next).cloned() {
            for (_, other) in links.iter().filter(|(from, _)| *from == column) {
                if !known.iter().any(|(fixed, _)| fixed == other) {
                    known.push((other.clone(), constant.clone()));
                    self.conditions.extend(binder.apply(
                        Op::Compare(Comparison::EQUAL),
                        vec![other.clone(), constant.clone()],
                    ));
                }
            }
            next += 1;
        }
    }

    /// The slots that identify the rows of its tables, other than those of a semijoin.
    pub fn identities(&self) -> Vec<usize> {
        let members = self.members.iter().filter(|member| !member.semi);
        members
            .flat_map(|member| match &member.kind {
                Kind::Optional(inner) | Kind::Materialized(inner) => inner.identities(),
                Kind::Table(_) | Kind::Derived(_) => vec![member.span.end - 1],
            })
            .collect()
    }

    /// The table whose row has this slot.
    pub fn table_at(&self, slot: usize) -> Option<(&TableUse, Range<usize>)> {
        let member = self
            .members
            .iter()
            .find(|member| member.span.contains(&slot))?;
        match &member.kind {
            Kind::Table(used) => Some((used, member.span.start..member.span.end - 1)),
            Kind::Optional(inner) | Kind::Materialized(inner) => inner.table_at(slot),
            Kind::Derived(_) => None,
        }
    }
}
