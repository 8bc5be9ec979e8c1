//! The scheduler of exhaustive search: messages take no time, and their order is the choice.
//!
//! Time moves only when nothing can be delivered. Arrivals, faults and healing are moves like any
//! other, open at every state, so they fall between any two steps and on both sides of a deadline.

mod identity;
mod moments;
mod moves;
mod offers;
mod placement;

use std::cell::Cell;
use std::rc::Rc;

pub(crate) use self::moves::{Menu, Move, Name};
pub(crate) use self::placement::Placement;
use super::agenda::Step;
use super::network::Pipe;
use super::servers::ServerNode;
use super::{Kernel, Point, Run, owner, with_kernel};
use crate::choices::{Choices, Series};
use crate::event::{Ending, Observer, Strike};
use crate::fault::Fault;
use crate::footprint::{Footprint, Part};
use crate::ids::{Call, NodeId};
use crate::process::{Lanes, Searched, Ticket, Transcript};
use crate::system::System;
use crate::time::{Time, micros};

/// A run that goes from move to move as its driver says.
pub(crate) struct Walk<'w, 'k> {
    kernel: &'w mut Kernel<'k>,
    /// The process of each request.
    homes: Vec<NodeId>,
    /// The live timers, as of the last [`Walk::menu`].
    timers: Vec<(Time, NodeId, Ticket)>,
    told_apart: Rc<Cell<bool>>,
    /// Set by [`Move::End`].
    ending: Option<Ending>,
}

/// Runs the schedule that `choices` gives.
pub(super) fn run(system: &dyn System, choices: &mut Choices, observer: &mut dyn Observer) -> Run {
    walk(system, None, None, choices, observer, |walk| {
        loop {
            match walk.menu(false) {
                Ok(menu) => walk.choose_from(&menu, None),
                Err(ending) => return ending,
            }
        }
    })
}

/// Starts a run and lends it to `drive`. Fingerprints and footprints need a `transcript`.
pub(crate) fn walk(
    system: &dyn System,
    placement: Option<Placement>,
    transcript: Option<Rc<Transcript>>,
    choices: &mut Choices,
    observer: &mut dyn Observer,
    drive: impl FnOnce(&mut Walk<'_, '_>) -> Ending,
) -> Run {
    choices.coarsen();
    let searched = Searched {
        lanes: Lanes {
            servers: system.setup().servers.len() as u32,
            requests: system.setup().requests,
        },
        transcript,
        told_apart: Rc::default(),
        footprint: Rc::default(),
    };
    let told_apart = searched.told_apart.clone();
    with_kernel(system, Some(searched), choices, observer, |kernel| {
        let homes = kernel.place_requests(placement);
        kernel.detune_clocks();
        kernel.start_nodes();
        kernel.finish_move();
        let timers = Vec::new();
        drive(&mut Walk {
            kernel,
            homes,
            timers,
            told_apart,
            ending: None,
        })
    })
}

impl Walk<'_, '_> {
    pub fn footprint(&self) -> &Footprint {
        &self.kernel.world.footprint
    }

    /// How many choices have been made inside steps.
    pub fn depth(&self) -> usize {
        self.kernel.choices.borrow().depth()
    }

    /// Whether this run might have gone otherwise with the processes numbered otherwise.
    pub fn has_told_processes_apart(&self) -> bool {
        let mut servers = self.kernel.world.nodes.iter();
        self.told_apart.get() || !servers.all(|state| state.server.is_impartial())
    }

    /// The delivery of a [`Conn::tidy`](crate::Conn::tidy), if one is open.
    pub fn tidying(&self) -> Option<Move> {
        let kernel = &*self.kernel;
        let (link, _) = kernel.network.next_calls().find(|&(link, call)| {
            kernel.process(call.conn.client).is_tidying(call)
                && !kernel.is_blocked(Step::Deliver(Pipe::to_server(link)))
        })?;
        Some(Move::Take(Step::Deliver(Pipe::to_server(link))))
    }

    /// Makes the `given` move, or else the one that the run's choices name.
    pub fn choose_from(&mut self, menu: &Menu, given: Option<Move>) {
        let given = given.and_then(|given| menu.moves.iter().position(|open| *open == given));
        let series = Series::new("step", Series::NODES);
        let nth = (self.kernel.choices.borrow_mut()).pick_or(given, series, menu.moves.len());
        self.make(menu.moves[nth]);
    }

    /// Returns false for a fault that found nothing to strike.
    pub fn make(&mut self, chosen: Move) -> bool {
        let kernel = &mut *self.kernel;
        let strikes = kernel.strikes;
        kernel.budget = kernel.budget.saturating_sub(1);
        match chosen {
            Move::End(ending) => self.ending = Some(ending),
            Move::Advance(to) => kernel.world.now = to,
            Move::Strike(strike) => drop(kernel.strike(strike, None)),
            Move::Take(Step::Deliver(pipe)) => kernel.deliver(pipe),
            Move::Take(Step::Timer(node, ticket)) => kernel.fire(node, ticket),
            Move::Take(Step::Wake(node)) => kernel.wake(node),
            Move::Take(Step::Heal(number)) => kernel.heal(number),
            Move::Take(Step::Arrive(request) | Step::Start(_, request)) => {
                let node = self.homes[request.index()];
                kernel.arrive(request, node);
                kernel.start(node, request);
            }
        }
        kernel.finish_move();
        !matches!(chosen, Move::Strike(_)) || kernel.strikes > strikes
    }
}

impl Kernel<'_> {
    fn pick(&mut self, label: &'static str, owner: u32, count: usize) -> usize {
        (self.choices.borrow_mut()).pick(Series::new(label, owner), count)
    }

    fn allows(&self, kind: Fault) -> bool {
        self.may_strike() && self.setup.faults.contains(kind)
    }

    fn place_requests(&mut self, placement: Option<Placement>) -> Vec<NodeId> {
        let (setup, count) = (self.setup, usize::from(self.setup.instances));
        let home = |request: u32| {
            let given = placement.map(|placement| placement.shift(request, setup));
            let series = Series::new("instance", request);
            let shift = self.choices.borrow_mut().pick_or(given, series, count);
            NodeId((setup.servers.len() + (request as usize + shift) % count) as u16)
        };
        (0..setup.requests).map(home).collect()
    }

    fn detune_clocks(&mut self) {
        let (ppm, skew) = (
            i64::from(self.setup.drift_ppm),
            micros(self.setup.skew) as i64,
        );
        for node in self.setup.nodes() {
            for (kind, max) in [(Fault::ClockDrift, ppm), (Fault::ClockSkew, skew)] {
                if !self.allows(kind) || max == 0 {
                    continue;
                }
                let error = [0, max, -max][self.pick(kind.name(), owner(node, None), 3)];
                let strike = match (error, kind) {
                    (0, _) => continue,
                    (ppm, Fault::ClockDrift) => Strike::Drift { node, ppm },
                    (micros, _) => Strike::Skew { node, micros },
                };
                self.strike(strike, None);
            }
        }
    }

    /// Does what is no move of its own: points, punctual deadlines, and replies that nobody awaits.
    fn finish_move(&mut self) {
        while self.budget > 0 {
            if !self.points.is_empty() {
                let point = self.points.remove(0);
                self.pass_point(point);
            } else if let Some(node) = self.punctual_server() {
                self.wake(node);
            } else if let Some(call) = self.take_unawaited_reply() {
                self.messages += 1;
                self.process_mut(call.conn.client).forget_call(call);
            } else {
                return;
            }
            self.budget = self.budget.saturating_sub(1);
        }
    }

    fn punctual_server(&self) -> Option<NodeId> {
        let is_due = |state: &ServerNode| {
            state.due.is_some_and(|due| due <= self.now()) && state.server.is_punctual()
        };
        Some(NodeId(self.world.nodes.iter().position(is_due)? as u16))
    }

    /// No task would run on its arrival, so no fault and no other step can tell when that is.
    fn take_unawaited_reply(&mut self) -> Option<Call> {
        let is_awaited = |call: &Call| self.process(call.conn.client).awaits_reply(*call);
        let call = self.network.replies().find(|call| !is_awaited(call))?;
        let server = self.network.discard_reply(call)?;
        // Had a partition healed first, the reply might have come in time.
        for node in [call.conn.client, server] {
            self.parts(node).read(Part::Reachable);
        }
        Some(call)
    }

    fn pass_point(&mut self, point: Point) {
        if !self.process(point.node).awaits(point.ticket) {
            return;
        }
        let strikes = [Strike::Slow(point.by), Strike::Throw(point.by)];
        let allowed = strikes.into_iter().filter(|one| self.allows(one.kind()));
        let fates: Vec<_> = std::iter::once(None).chain(allowed.map(Some)).collect();
        match fates[self.pick("fault", point.by.0, fates.len())] {
            Some(strike) => drop(self.strike(strike, Some(point))),
            None => self.fire(point.node, point.ticket),
        }
    }
}
