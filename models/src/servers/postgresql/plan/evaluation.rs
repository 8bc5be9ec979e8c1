//! When PostgreSQL evaluates an expression. It computes constants as it plans, and tests conditions in an order
//! that turns on the plan. The model tests them as they are written, and says so where that can matter.

use super::from::{Kind, Leaf, Node, Search};
use super::select::Select;
use super::{Action, Call, Plan};
use crate::sql::tree::{Expr, Op};

/// A computation that needs no row.
#[derive(Debug)]
pub struct Constant {
    pub expr: Expr,
    /// Otherwise the planner may have dropped it, with a dead branch or a subquery that is not needed.
    pub is_surely_computed: bool,
}

/// Whether it can be evaluated once more with no consequence.
pub fn is_pure(expr: &Expr) -> bool {
    !expr.has_effects() && !expr.has_subquery()
}

fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        matches!(
            part,
            Expr::Slot(_) | Expr::Field(_) | Expr::Apply(Op::Now { .. }, ..)
        )
    };
    is_pure(expr) && !expr.any(&varies)
}

fn gather(expr: &Expr, mut is_surely_computed: bool, constants: &mut Vec<Constant>) {
    let Expr::Apply(op, args, _) = expr else {
        return;
    };
    if is_constant(expr) {
        let expr = expr.clone();
        return constants.push(Constant {
            expr,
            is_surely_computed,
        });
    }
    for (at, arg) in args.iter().enumerate() {
        gather(arg, is_surely_computed, constants);
        let can_end_it = match op {
            Op::And | Op::Or | Op::Coalesce => true,
            Op::Case { operand } => at % 2 == usize::from(*operand),
            _ => false,
        };
        is_surely_computed &= !(can_end_it && is_constant(arg));
    }
}

impl Node {
    fn conditions(&self) -> Vec<&Expr> {
        let sides = match &self.kind {
            Kind::Join(_, sides) => &sides[..],
            _ => &[],
        };
        let below = sides.iter().flat_map(Node::conditions);
        self.filter.iter().chain(below).collect()
    }

    pub fn find_computing(&mut self) {
        let computes = |part: &Expr| {
            matches!(part, Expr::Apply(Op::Native(_) | Op::Call(_), ..))
                && part.any(&|own| matches!(own, Expr::Slot(_)))
        };
        let filter = &self.filter;
        self.computing = (0..filter.len())
            .filter(|at| filter.len() > 1 && is_pure(&filter[*at]) && filter[*at].any(&computes))
            .collect();
        if let Kind::Join(_, sides) = &mut self.kind {
            sides.iter_mut().for_each(Node::find_computing);
        }
    }
}

impl Search {
    fn gather(&self, is_surely_computed: bool, constants: &mut Vec<Constant>) {
        let conditions = self.from.conditions();
        let may_end_early = conditions.iter().any(|condition| is_constant(condition));
        for condition in conditions {
            gather(condition, is_surely_computed && !may_end_early, constants);
        }
    }
}

impl Select {
    fn gather(&self, is_surely_computed: bool, constants: &mut Vec<Constant>) {
        self.search.gather(is_surely_computed, constants);
        let order = self.order.iter().map(|key| &key.by);
        for expr in self.items.iter().chain(order) {
            gather(expr, is_surely_computed, constants);
        }
    }
}

impl Plan {
    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.action.iter().chain(&self.common)
    }

    /// The SELECTs of its subqueries and of its WITH.
    fn inner_selects(&self) -> impl Iterator<Item = &Select> {
        let nested = self.nested.iter().flat_map(|nested| &nested.parts);
        nested.chain(self.common.iter().filter_map(Action::as_select))
    }

    pub(super) fn find_constants(&self) -> Vec<Constant> {
        let mut constants = Vec::new();
        if let Some(Action::Select(select)) = &self.action {
            select.gather(true, &mut constants);
        }
        for action in self.actions() {
            let mut exprs = Vec::new();
            match action {
                Action::Select(_) => {}
                Action::Modify(modify) => {
                    modify.search.gather(true, &mut constants);
                    exprs.extend(modify.assignments.iter().map(|(_, value)| value));
                }
                // Its VALUES are always needed.
                Action::Insert(insert) => {
                    exprs.extend(insert.source.iter().flat_map(|_| &insert.rows[0]));
                    if let Some(upsert) = &insert.upsert {
                        exprs.extend(upsert.assignments.iter().map(|(_, value)| value));
                    }
                }
            }
            for expr in exprs {
                gather(expr, true, &mut constants);
            }
        }
        for select in self.inner_selects() {
            select.gather(false, &mut constants);
        }
        constants
    }

    /// Whether each evaluation takes or frees a lock, or changes a sequence or a setting.
    fn acts(&self, expr: &Expr) -> bool {
        expr.any(&|part| match part {
            Expr::Apply(Op::Hosted(id), ..) => matches!(
                self.calls[usize::from(*id)],
                Call::Advisory(_)
                    | Call::UnlockAll
                    | Call::NextValue(_)
                    | Call::SetValue(_)
                    | Call::SetConfig
            ),
            Expr::Apply(Op::Subquery { id, .. }, ..) => {
                let nested = &self.nested[usize::from(*id)];
                let acts = |part: &Select| !part.locks.is_empty() || self.acts_for_each_row(part);
                nested.is_correlated && nested.parts.iter().any(acts)
            }
            _ => false,
        })
    }

    fn acts_for_each_row(&self, select: &Select) -> bool {
        let mut exprs = select.items.iter().chain(select.search.from.conditions());
        exprs.any(|expr| self.acts(expr))
    }

    /// The SELECTs that a leaf stands for.
    fn selects_of(&self, leaf: &Leaf) -> Vec<&Select> {
        match leaf {
            Leaf::Nested { id, .. } => self.nested[*id].parts.iter().collect(),
            Leaf::Common(nth) => Vec::from_iter(self.common[*nth].as_select()),
            _ => Vec::new(),
        }
    }

    /// Whether the plan decides for which rows something acts. `select` is the one whose search it is.
    fn acts_by_plan(&self, search: &Search, select: Option<&Select>) -> bool {
        let (conditions, leaves) = (search.from.conditions(), search.from.leaves());
        let inner = Vec::from_iter(leaves.iter().flat_map(|(leaf, _)| self.selects_of(leaf)));
        let limited = select.filter(|select| select.limit.is_some());
        // A condition can be moved into a subquery that has no LIMIT.
        let is_open = |inner: &Select| inner.limit.is_none();
        let is_moved = |inner: &&Select| {
            is_open(inner)
                && (!inner.search.from.conditions().is_empty()
                    || limited.is_some() && !inner.order.is_empty())
        };
        let has_rivals = conditions.len() > 1
            || leaves.len() > 1
            || limited.is_some_and(|select| !select.order.is_empty())
            || inner.iter().any(is_moved);
        // The model runs a subquery to its end, and PostgreSQL only as far as its rows are wanted.
        let is_cut_short = |inner: &&Select| {
            !inner.search.from.leaves().is_empty()
                && (limited.is_some() || is_open(inner) && !conditions.is_empty())
                && self.acts_for_each_row(inner)
        };
        has_rivals && conditions.iter().any(|condition| self.acts(condition))
            || inner.iter().any(is_cut_short)
    }

    pub(super) fn depends_on_condition_order(&self) -> bool {
        let main = self.action.iter().filter_map(Action::as_select);
        let mut selects = main.chain(self.inner_selects());
        selects.any(|select| self.acts_by_plan(&select.search, Some(select)))
            || self.actions().any(|action| matches!(action, Action::Modify(modify) if self.acts_by_plan(&modify.search, None)))
    }
}
