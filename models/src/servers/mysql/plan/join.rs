//! Orders the tables of a join. Each is then searched once for each row of those before it.

use std::ops::Range;

use super::access::Access;
use super::binder::Binder;
use super::from::{Kind, Member, Nest, TableUse, slots_of};
use super::path::Needs;
use super::schema::TableId;
use crate::sql::tree::{Expr, Locking, Order};

/// Only so many orders are weighed, each with another table first.
const ROUTES_MAX: usize = 6;
/// The rows that a derived table is taken to have.
const DERIVED_ROWS: f64 = 5.0;

#[derive(Debug)]
pub struct Join {
    /// The conditions that look at none of its tables.
    pub guard: Vec<Expr>,
    /// The orders that the optimizer could take. The first is the best if the tables are large.
    pub routes: Vec<Route>,
    /// The slots that identify a row of the result.
    pub identities: Vec<usize>,
}

#[derive(Debug)]
pub struct Route {
    pub steps: Vec<JoinedTable>,
    /// The steps from here on are a semijoin's, and stop at their first match.
    pub first_match: usize,
    /// A semijoin's table comes earlier, so that a row of the result can be met twice.
    pub repeats: bool,
    /// So many steps, which end with an IN's subquery, may be read to their end first.
    pub materialized: usize,
    /// The rows that it would read in large tables with selective keys.
    pub nominal_cost: f64,
}

#[derive(Debug)]
pub struct JoinedTable {
    pub source: Source,
    /// The conditions that are tested once its row is in the frame.
    pub then: Vec<Expr>,
    /// The steps before it give one row at most, so that its order is the result's.
    pub leads: bool,
}

#[derive(Debug)]
pub enum Source {
    Table(Lookup),
    /// One of `Plan::nested`, and the slots of its row.
    Derived(usize, Range<usize>),
    /// The inner side of an outer join, and all of its slots.
    Optional(Join, Range<usize>),
    /// A semijoin's tables, which are read whole for the first outer row, and all of their slots.
    Materialized(Join, Range<usize>),
}

#[derive(Debug)]
pub struct Lookup {
    pub table: TableId,
    pub access: Access,
    /// The slots of its row. The one after them identifies the row.
    pub slots: Range<usize>,
    /// The columns that the frame needs.
    pub loads: Vec<usize>,
    pub locking: Option<Locking>,
    /// Below REPEATABLE READ it passes a locked row whose committed version fails the filter.
    pub semi_consistent: bool,
}

/// What a statement wants of a join.
#[derive(Clone, Copy, Default)]
pub struct Wants<'a> {
    pub order: &'a [Order],
    pub limited: bool,
    /// The first slots of the tables that it writes.
    pub targets: &'a [usize],
    pub deletes: bool,
    /// It is a write of one table, which MySQL plans by simpler rules.
    pub writes_alone: bool,
}

struct Planner<'a> {
    binder: &'a Binder<'a>,
    members: &'a [Member],
    /// Each with the members that it looks at.
    conditions: Vec<(&'a Expr, Vec<usize>)>,
    wants: Wants<'a>,
}

impl Join {
    pub fn plan(mut nest: Nest, wants: Wants<'_>, binder: &Binder<'_>) -> Join {
        nest.make_joins_inner();
        nest.spread_constants(binder);
        let mut join = Join::of(&nest, wants, binder);
        if let Some(nest) = nest.with_semijoin_materialized() {
            // With one outer row there is nothing to gain, and with a large outer table much to lose.
            let routes = Join::of(&nest, wants, binder).routes.into_iter();
            let probes_often = |route: &Route| route.steps.last().is_some_and(|last| !last.leads);
            join.routes
                .extend(routes.take(1).filter(probes_often).map(|route| Route {
                    nominal_cost: f64::INFINITY,
                    ..route
                }));
        }
        join
    }

    fn of(nest: &Nest, wants: Wants<'_>, binder: &Binder<'_>) -> Join {
        let members = &nest.members[..];
        let (mut guard, mut conditions) = (Vec::new(), Vec::new());
        for condition in &nest.conditions {
            let slots = slots_of(condition);
            let looks_at = |at: &usize| {
                condition.has_effects() || slots.iter().any(|slot| members[*at].span.contains(slot))
            };
            match Vec::from_iter((0..members.len()).filter(looks_at)) {
                none if none.is_empty() => guard.push(condition.clone()),
                some => conditions.push((condition, some)),
            }
        }
        let planner = Planner {
            binder,
            members,
            conditions,
            wants,
        };
        Join {
            guard,
            routes: planner.routes(),
            identities: nest.identities(),
        }
    }

    /// Whether the table at this slot is read before any other can give a second row, whichever
    /// route is taken.
    pub fn always_leads(&self, slot: usize) -> bool {
        let reads_it = |step: &JoinedTable| match &step.source {
            Source::Table(lookup) => lookup.slots.start == slot,
            Source::Optional(inner, _) => inner.always_leads(slot),
            Source::Derived(..) | Source::Materialized(..) => false,
        };
        let leads_in = |route: &Route| route.steps.iter().any(|step| step.leads && reads_it(step));
        self.routes.iter().all(leads_in)
    }

    /// The search of a join that has only one table.
    pub fn only_lookup(&self) -> Option<&Lookup> {
        match &self.routes[0].steps[..] {
            [
                JoinedTable {
                    source: Source::Table(lookup),
                    ..
                },
            ] => Some(lookup),
            _ => None,
        }
    }
}

impl Planner<'_> {
    fn routes(&self) -> Vec<Route> {
        // Tables that a constant key finds one row in are always read first.
        let mut constant = Vec::new();
        while let Some(&(next, _)) = self
            .candidates(&constant)
            .iter()
            .find(|(at, rows)| *rows <= 1.0 && !self.members[*at].semi)
        {
            constant.push(next);
        }
        let mut orders = Vec::new();
        for (first, _) in self.candidates(&constant).into_iter().take(ROUTES_MAX) {
            let mut order = [&constant[..], &[first]].concat();
            while let Some((next, _)) = self.candidates(&order).first() {
                order.push(*next);
            }
            orders.push(order);
            if matches!(self.members[first].kind, Kind::Optional(_)) {
                break;
            }
        }
        if orders.is_empty() {
            orders.push(constant);
        }
        let mut routes: Vec<_> = orders.iter().map(|order| self.route(order)).collect();
        assert_eq!(
            routes[0].steps.len(),
            self.members.len(),
            "a table waits only for earlier ones"
        );
        routes.sort_by(|left, right| left.nominal_cost.total_cmp(&right.nominal_cost));
        routes
    }

    /// The members that may come next, with the rows that each would read, the best first.
    /// The inner sides of outer joins come last, in the order written.
    fn candidates(&self, done: &[usize]) -> Vec<(usize, f64)> {
        let is_ready = |at: &usize| {
            let awaits = |other: usize| {
                self.members[*at]
                    .after
                    .iter()
                    .any(|slot| self.members[other].span.contains(slot))
            };
            !done.contains(at)
                && (0..self.members.len()).all(|other| done.contains(&other) || !awaits(other))
        };
        let rows = |at: usize| match &self.members[at].kind {
            Kind::Table(used) => self.access(used, at, done, false).nominal_rows(),
            Kind::Derived(_) => DERIVED_ROWS,
            Kind::Optional(_) | Kind::Materialized(_) => f64::INFINITY,
        };
        let mut ready: Vec<_> = (0..self.members.len())
            .filter(is_ready)
            .map(|at| (at, rows(at)))
            .collect();
        ready.sort_by(|(_, left), (_, right)| left.total_cmp(right));
        let inner = ready.iter().filter(|(_, rows)| rows.is_finite()).count();
        ready.truncate(inner.max(1));
        ready
    }

    /// The conditions that can first be tested with this member.
    fn conditions_at(&self, at: usize, done: &[usize]) -> impl Iterator<Item = &Expr> {
        let is_due = move |looks_at: &[usize]| {
            looks_at.contains(&at)
                && looks_at
                    .iter()
                    .all(|other| *other == at || done.contains(other))
        };
        self.conditions
            .iter()
            .filter(move |(_, looks_at)| is_due(looks_at))
            .map(|(condition, _)| *condition)
    }

    fn row_slots(&self, at: usize) -> Range<usize> {
        self.members[at].span.start..self.members[at].span.end - 1
    }

    fn used_columns(&self, at: usize) -> Vec<usize> {
        let slots = self.binder.slots[self.row_slots(at)].iter().enumerate();
        slots
            .filter(|(_, slot)| slot.used)
            .map(|(column, _)| column)
            .collect()
    }

    fn access(&self, used: &TableUse, at: usize, done: &[usize], leads: bool) -> Access {
        let slots = self.row_slots(at);
        let filter: Vec<_> = self
            .conditions_at(at, done)
            .map(|condition| condition.on_row(&slots))
            .collect();
        let order = self.wants.order.iter().filter(|_| leads);
        let order: Vec<_> = order
            .map(|order| Order {
                by: order.by.on_row(&slots),
                ..*order
            })
            .collect();
        let is_target = self.wants.targets.contains(&slots.start);
        let needs = Needs {
            used,
            filter: &filter,
            order: &order,
            limited: self.wants.limited && leads,
            columns: (!is_target).then(|| self.used_columns(at)),
            writes_alone: self.wants.writes_alone,
            deletes: self.wants.deletes,
        };
        Access::choose(self.binder.schema, &needs)
    }

    fn route(&self, order: &[usize]) -> Route {
        let (mut steps, mut leads) = (Vec::new(), true);
        let (mut rows, mut nominal_cost) = (1.0, 0.0);
        for (nth, &at) in order.iter().enumerate() {
            let mut then: Vec<_> = self.conditions_at(at, &order[..nth]).cloned().collect();
            let (source, read) = match &self.members[at].kind {
                Kind::Table(used) => {
                    then.retain(|condition| condition.has_subquery() || condition.has_effects());
                    let access = self.access(used, at, &order[..nth], leads);
                    let read = access.nominal_rows();
                    let lookup = Lookup {
                        table: used.table,
                        access,
                        slots: self.row_slots(at),
                        loads: self.used_columns(at),
                        locking: self.binder.uses[used.nth].1,
                        semi_consistent: self.wants.writes_alone && !self.wants.deletes,
                    };
                    (Source::Table(lookup), read)
                }
                Kind::Derived(id) => (Source::Derived(*id, self.row_slots(at)), DERIVED_ROWS),
                Kind::Optional(inner) | Kind::Materialized(inner) => {
                    let wants = Wants {
                        order: &[],
                        limited: false,
                        ..self.wants
                    };
                    let join = Join::plan(inner.clone(), wants, self.binder);
                    let slots = self.members[at].span.clone();
                    match self.members[at].kind {
                        Kind::Optional(_) => (Source::Optional(join, slots), 1.0),
                        _ => (Source::Materialized(join, slots), 1.0),
                    }
                }
            };
            let gives_one_row = matches!(source, Source::Table(_)) && read <= 1.0;
            rows *= read;
            nominal_cost += rows;
            steps.push(JoinedTable {
                source,
                then,
                leads,
            });
            leads &= gives_one_row;
        }
        let is_semi = |at: &usize| self.members[*at].semi;
        let first_match = order.len() - order.iter().rev().take_while(|at| is_semi(at)).count();
        // A subquery whose table has one row at most for each outer row is a plain join.
        let can_repeat = |at: &usize| {
            let others: Vec<_> = order.iter().copied().filter(|other| other != at).collect();
            is_semi(at)
                && !matches!(&self.members[*at].kind, Kind::Table(used) if self.access(used, *at, &others, false).paths[0].single_row)
        };
        let mut materialized = 0;
        if let Some(first) = order[..first_match]
            .iter()
            .position(can_repeat)
            .filter(|first| steps[*first].leads)
        {
            materialized = first + order[first..].iter().take_while(|at| is_semi(at)).count();
        }
        Route {
            steps,
            materialized,
            first_match,
            repeats: order[..first_match].iter().any(is_semi),
            nominal_cost,
        }
    }
}
