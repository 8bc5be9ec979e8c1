//! The scheduler of exhaustive search: messages take no time, and their order is the choice.
//!
//! Time moves only when nothing can be delivered. Arrivals, faults and healing are transitions like any
//! other, open at every state, so they fall between any two steps and on both sides of a deadline.

mod enabled;
mod faults;
mod history;
mod identity;
mod moments;
mod routing;
mod symmetry;

use smallvec::SmallVec;

pub(crate) use self::enabled::{Enabled, Name, Transition};
pub(crate) use self::routing::Routing;
use crate::cast::Cast;
use crate::choices::{Branch, Choices, NOT_RETRACED, Series};
use crate::event::{Ending, Observer};
use crate::faults::{Fault, InjectedFault, Site, Targets};
use crate::footprint::{Footprint, Part};
use crate::ids::{Call, NodeId, RequestId};
use crate::kernel::{
    ActiveFault, Kernel, KernelSnapshot, Mode, Pipe, QueuedEvent, Run, owner, with_kernel,
};
use crate::process::{Input, Ticket};
use crate::relay::Point;
use crate::survey::Survey;
use crate::system::System;
use crate::time::{Time, micros};

/// A run that goes from transition to transition as its driver says.
pub(crate) struct Execution<'w, 'k> {
    kernel: &'w mut Kernel<'k>,
    survey: &'w Survey,
    /// When the surveyed deadlines pass that requests may have stored so far, in order.
    stored_deadlines: Vec<Time>,
    cast: Cast,
    /// Whether the requests that are left after the race come, whatever the observer says.
    pub goes_on: bool,
    /// The process of each request.
    homes: Vec<NodeId>,
    /// The live timers, as of the last [`Execution::enabled`].
    timers: Vec<(Time, NodeId, Ticket)>,
    /// Under [`Execution::break_symmetry`], the requests that no server has heard from yet, in order.
    unheard: SmallVec<[RequestId; 8]>,
    /// Set by [`Transition::End`].
    ending: Option<Ending>,
}

/// An execution between two transitions.
pub(crate) struct Snapshot {
    kernel: KernelSnapshot,
    stored_deadlines: Vec<Time>,
    unheard: SmallVec<[RequestId; 8]>,
}

/// Runs the schedule that `choices` gives.
pub(crate) fn run(system: &dyn System, choices: &mut Choices, observer: &mut dyn Observer) -> Run {
    execution(
        system,
        None,
        Mode::Ordered,
        choices,
        observer,
        |execution| {
            loop {
                match execution.enabled(false) {
                    Ok(enabled) => execution.choose_from(&enabled, None),
                    Err(ending) => return execution.finish(ending),
                }
            }
        },
    )
}

/// Starts a run and lends it to `drive`. Fingerprints and footprints need [`Mode::Explored`].
pub(crate) fn execution<T>(
    system: &dyn System,
    routing: Option<Routing>,
    mode: Mode,
    choices: &mut Choices,
    observer: &mut dyn Observer,
    drive: impl FnOnce(&mut Execution<'_, '_>) -> T,
) -> T {
    choices.coarsen();
    with_kernel(system, mode, choices, observer, |kernel| {
        let cast = kernel.state_cast();
        let homes = kernel.place_requests(routing);
        kernel.detune_clocks();
        kernel.start_nodes();
        kernel.finish_transition();
        let mut execution = Execution {
            kernel,
            survey: system.survey(),
            stored_deadlines: Vec::new(),
            cast,
            goes_on: false,
            homes,
            timers: Vec::new(),
            unheard: SmallVec::new(),
            ending: None,
        };
        execution.store_deadlines();
        execution.play_history();
        drive(&mut execution)
    })
}

impl Execution<'_, '_> {
    pub fn footprint(&self) -> &Footprint {
        &self.kernel.world.footprint
    }

    pub fn finish(&mut self, ending: Ending) -> Run {
        self.kernel.finish(ending)
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.kernel.sweep_queue();
        Snapshot {
            kernel: self.kernel.snapshot(),
            stored_deadlines: self.stored_deadlines.clone(),
            unheard: self.unheard.clone(),
        }
    }

    pub fn restore(&mut self, saved: &Snapshot) {
        self.kernel.restore(&saved.kernel);
        self.stored_deadlines.clone_from(&saved.stored_deadlines);
        self.unheard.clone_from(&saved.unheard);
        self.ending = None;
    }

    /// The choices that have been made inside steps.
    pub fn take_path(&mut self) -> Vec<Branch> {
        self.kernel.choices.borrow_mut().take_path()
    }

    /// Makes these choices from now on, of which the first `made` are behind it.
    pub fn follow(&mut self, path: Vec<Branch>, made: usize) {
        self.kernel.choices.borrow_mut().follow(path, made);
    }

    /// How many choices have been made inside steps.
    pub fn depth(&self) -> usize {
        self.kernel.choices.borrow().depth()
    }

    /// Whether this run might have gone otherwise with the processes numbered otherwise.
    pub fn has_told_processes_apart(&self) -> bool {
        let mut servers = self.kernel.world.nodes.iter();
        (self.kernel.cache.iter()).any(|in_use| in_use.borrow().searched.told_apart.get())
            || !self.kernel.setup.hints.impartial
            || !servers.all(|state| state.server.is_impartial())
    }

    /// The delivery of a [`Conn::tidy`](crate::Conn::tidy), if one is open. Or the restart of a process
    /// that only serves requests: those that would wait for it can as well arrive later.
    pub fn tidying(&self) -> Option<Transition> {
        let kernel = &*self.kernel;
        if !kernel.setup.hints.tidy {
            return None;
        }
        let is_down = |fault: &&ActiveFault| {
            matches!(
                fault.strike,
                InjectedFault::Crash(_) | InjectedFault::Vanish(_)
            )
        };
        if let Some(fault) = kernel.active.iter().find(is_down)
            && kernel.setup.traits.boots_idle
            && kernel.setup.reads_clock != Some(true)
        {
            return Some(Transition::Take(QueuedEvent::Heal(fault.number)));
        }
        let (link, _) = kernel.network.next_calls().find(|&(link, call)| {
            kernel.process(call.conn.client).is_tidying(call)
                && !kernel.is_blocked(QueuedEvent::Deliver(Pipe::to_server(link)))
        })?;
        Some(Transition::Take(QueuedEvent::Deliver(Pipe::to_server(
            link,
        ))))
    }

    /// Makes the `given` transition, or else the one that the run's choices name.
    pub fn choose_from(&mut self, enabled: &Enabled, given: Option<Transition>) {
        let given = given.map(|given| {
            let place = enabled.transitions.iter().position(|open| *open == given);
            place.expect(NOT_RETRACED)
        });
        let series = Series::new("step", Series::NODES);
        let nth =
            (self.kernel.choices.borrow_mut()).pick_or(given, series, enabled.transitions.len());
        self.make(enabled.transitions[nth]);
    }

    /// Returns false for a fault that found nothing to strike.
    pub fn make(&mut self, chosen: Transition) -> bool {
        if self.may_store_deadlines(chosen) {
            self.store_deadlines();
        }
        if let Transition::Take(step) = chosen {
            self.hear(step);
        }
        let kernel = &mut *self.kernel;
        let strikes = kernel.strikes;
        kernel.budget = kernel.budget.saturating_sub(1);
        match chosen {
            Transition::End(ending) => {
                self.ending = Some(self.play_the_rest(ending));
                return true;
            }
            Transition::Advance(to) => kernel.world.now = to,
            Transition::InjectedFault(strike) => drop(kernel.strike(strike, None)),
            Transition::Take(QueuedEvent::Deliver(pipe)) => kernel.deliver(pipe),
            Transition::Take(QueuedEvent::Timer(node, ticket)) => kernel.fire(node, ticket),
            Transition::Take(QueuedEvent::Wake(node)) => kernel.wake(node),
            Transition::Take(QueuedEvent::Heal(number)) => kernel.heal(number),
            Transition::Take(QueuedEvent::Start(..) | QueuedEvent::Call) => {
                unreachable!("only sampling has these")
            }
            Transition::Take(QueuedEvent::Arrive(request)) => {
                let node = self.homes[request.index()];
                kernel.arrive(request, node);
                kernel.start(node, request);
            }
        }
        kernel.finish_transition();
        !matches!(chosen, Transition::InjectedFault(_)) || kernel.strikes > strikes
    }
}

impl Kernel<'_> {
    fn pick(&mut self, label: &'static str, owner: u32, count: usize) -> usize {
        (self.choices.borrow_mut()).pick(Series::new(label, owner), count)
    }

    fn allows(&self, kind: Fault) -> bool {
        self.may_strike() && self.setup.faults.contains(kind)
    }

    fn place_requests(&mut self, routing: Option<Routing>) -> Vec<NodeId> {
        let (setup, count) = (self.setup, usize::from(self.setup.instances));
        let home = |request: u32| {
            let given = routing.map(|routing| routing.shift(request, setup));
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
                    (ppm, Fault::ClockDrift) => InjectedFault::Drift { node, ppm },
                    (micros, _) => InjectedFault::Skew { node, micros },
                };
                self.strike(strike, None);
            }
        }
    }

    /// Does what is no transition of its own: points, punctual deadlines, and replies that nobody awaits.
    fn finish_transition(&mut self) {
        while self.budget > 0 {
            if !self.points.is_empty() {
                let point = self.points.remove(0);
                self.pass_point(point);
            } else if let Some(node) = self.punctual_server() {
                self.wake(node);
            } else if let Some(call) = self.take_unawaited_reply() {
                self.messages += 1;
                self.feed(call.conn.client, Input::ForgetCall(call));
            } else {
                return self.note_rest();
            }
            self.budget = self.budget.saturating_sub(1);
        }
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
        let site = Site::at(point);
        let kinds = site.place.offers().iter().filter(|kind| self.allows(*kind));
        let possible = kinds.flat_map(|kind| self.possible(kind, site));
        let fates: Vec<_> = std::iter::once(None).chain(possible.map(Some)).collect();
        match fates[self.pick("fault", point.by.0, fates.len())] {
            Some(strike) => drop(self.strike(strike, Some(point))),
            None => self.fire(point.node, point.ticket),
        }
    }
}
