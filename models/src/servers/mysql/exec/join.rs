//! Runs a join as nested loops. A hash join differs only in when it reads, and what it keeps locked.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::optimizer::{Chosen, address};
use super::{Exec, Flow, Result};
use crate::servers::mysql::plan::join::{Join, JoinedTable, Route, Source};
use crate::servers::mysql::{Rows, Value};
use crate::sql::eval::{Host, Values};

/// Receives each row, which is in the frame.
pub type Emit<'a> = &'a mut dyn FnMut(&mut [Value]) -> Result<Flow>;

/// What a statement and its join tell each other.
pub struct Pass {
    /// After how many rows in the wanted order the statement has enough.
    pub limit: Option<usize>,
    /// Whether the rows come in that order. It is known before the first.
    pub ordered: Cell<bool>,
    /// The first slot of the table that is read outermost, and the index if there is just one.
    pub outermost: Cell<Option<(usize, Option<usize>)>>,
    /// For the inner side of an outer join, how many outer rows are expected.
    outer_rows: Option<u32>,
}

impl Pass {
    pub fn new(limit: Option<usize>) -> Pass {
        Pass {
            limit,
            ordered: Cell::new(true),
            outermost: Cell::new(None),
            outer_rows: None,
        }
    }
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    route: &'static Route,
    chosen: Chosen,
    pass: &'a Pass,
    /// The step at which it began.
    start: usize,
    /// The frames that wait until the earlier steps have been read to their end, each with its step.
    buffered: &'a RefCell<VecDeque<(usize, Vec<Value>)>>,
}

impl Walk<'_> {
    /// How many rows the steps before this one are expected to give, unless that is one at most.
    fn outer_rows(&self, step: &JoinedTable) -> Option<u32> {
        if step.leads {
            self.pass.outer_rows
        } else {
            Some(self.chosen.lookups)
        }
    }
}

impl Exec<'_> {
    pub(super) fn join(
        &self,
        join: &'static Join,
        frame: &mut [Value],
        pass: &Pass,
        emit: Emit<'_>,
    ) -> Result<Flow> {
        if !self.scope(frame).passes(&join.guard)? {
            return Ok(Flow::Next);
        }
        let chosen = self.choose_route(join, frame)?;
        let route = &join.routes[chosen.route];
        let mut met = BTreeSet::new();
        let mut emit_once = |frame: &mut [Value]| {
            let identity = join.identities.iter().map(|slot| frame[*slot].clone());
            if route.repeats && !met.insert(Values::from_iter(identity)) {
                return Ok(Flow::Next);
            }
            emit(frame)
        };
        let buffered = RefCell::default();
        let mut walk = Walk {
            route,
            chosen,
            pass,
            start: 0,
            buffered: &buffered,
        };
        loop {
            let flow = self.steps_from(walk.start, walk, frame, &mut emit_once)?;
            match buffered.borrow_mut().pop_front() {
                Some((at, saved)) if flow != Flow::Enough => {
                    frame.clone_from_slice(&saved);
                    walk.start = at;
                }
                _ => return Ok(flow),
            }
        }
    }

    /// Whether all rows before a step are read first: those of an IN's subquery, or those that a
    /// hash join builds its table of.
    fn is_buffered(&self, at: usize, walk: Walk<'_>, frame: &[Value]) -> Result<bool> {
        let step = &walk.route.steps[at];
        if at == walk.start || at >= walk.route.first_match || step.leads {
            return Ok(false);
        }
        match &step.source {
            _ if at == walk.route.materialized && walk.chosen.materializes => Ok(true),
            Source::Table(lookup) if self.locking(lookup).is_some() => {
                let way = self.choose_way(lookup, None, walk.outer_rows(step), frame)?;
                Ok(way.reads_all(&lookup.access))
            }
            _ => Ok(false),
        }
    }

    fn steps_from(
        &self,
        at: usize,
        walk: Walk<'_>,
        frame: &mut [Value],
        emit: Emit<'_>,
    ) -> Result<Flow> {
        self.spend(1)?;
        if at == walk.route.steps.len() {
            return emit(frame);
        }
        if self.is_buffered(at, walk, frame)? {
            self.keep(frame)?;
            walk.buffered.borrow_mut().push_back((at, frame.to_vec()));
            return Ok(Flow::Next);
        }
        if at != walk.route.first_match {
            return self.step(at, walk, frame, emit);
        }
        let mut flow = Flow::Next;
        self.step(at, walk, frame, &mut |frame| {
            flow = emit(frame)?;
            Ok(Flow::Enough)
        })?;
        Ok(flow)
    }

    fn step(&self, at: usize, walk: Walk<'_>, frame: &mut [Value], emit: Emit<'_>) -> Result<Flow> {
        let step = &walk.route.steps[at];
        let mut next = |frame: &mut [Value]| {
            for condition in &step.then {
                if !self.scope(frame).value(condition)?.is_true() {
                    // A row that a join finds no use for stays locked.
                    return Ok(if condition.is_antijoin() {
                        Flow::Next
                    } else {
                        Flow::Rejected
                    });
                }
            }
            self.steps_from(at + 1, walk, frame, emit)
        };
        if step.leads && !matches!(step.source, Source::Table(_)) {
            walk.pass.ordered.set(false);
        }
        match &step.source {
            Source::Table(lookup) => self.lookup(
                lookup,
                step.leads.then_some(walk.pass),
                walk.outer_rows(step),
                frame,
                &mut next,
            ),
            Source::Derived(id, slots) => {
                for (nth, row) in self.rows(*id, frame)?.iter().enumerate() {
                    frame[slots.clone()].clone_from_slice(row);
                    frame[slots.end] = Value::Int(nth as i64);
                    if next(frame)? == Flow::Enough {
                        return Ok(Flow::Enough);
                    }
                }
                Ok(Flow::Next)
            }
            Source::Materialized(inner, slots) => {
                for row in self.materialize(inner, slots, frame)?.iter() {
                    frame[slots.clone()].clone_from_slice(row);
                    if next(frame)? == Flow::Enough {
                        return Ok(Flow::Enough);
                    }
                }
                Ok(Flow::Next)
            }
            Source::Optional(inner, slots) => {
                let mut matched = false;
                let mut on_match = |frame: &mut [Value]| {
                    matched = true;
                    next(frame).map(Flow::outward)
                };
                let pass = Pass {
                    outer_rows: walk.outer_rows(step),
                    ..Pass::new(None)
                };
                let flow = self.join(inner, frame, &pass, &mut on_match)?;
                if matched {
                    return Ok(flow);
                }
                frame[slots.clone()].fill(Value::Null);
                next(frame).map(Flow::outward)
            }
        }
    }

    /// What these slots hold for each row of a join, which is read only the first time.
    fn materialize(
        &self,
        join: &'static Join,
        slots: &Range<usize>,
        frame: &mut [Value],
    ) -> Result<Rc<Rows>> {
        if let Some(rows) = self.results.get(address(join)) {
            return Ok(rows);
        }
        let mut rows = Rows::default();
        self.join(join, frame, &Pass::new(None), &mut |frame| {
            self.keep(&frame[slots.clone()])?;
            rows.push(frame[slots.clone()].iter().cloned().collect());
            Ok(Flow::Next)
        })?;
        let rows = Rc::new(rows);
        self.results.put(address(join), rows.clone());
        Ok(rows)
    }
}

impl Flow {
    /// A rejection concerns only the table whose row was tested.
    pub(super) fn outward(self) -> Flow {
        if self == Flow::Rejected {
            Flow::Next
        } else {
            self
        }
    }
}
