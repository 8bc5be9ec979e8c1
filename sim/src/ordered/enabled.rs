//! The transitions that are open in a state.

use super::Execution;
use crate::event::Ending;
use crate::faults::{InjectedFault, Targets};
use crate::fingerprint::short_hash;
use crate::ids::RequestId;
use crate::kernel::{Pipe, QueuedEvent, Stage};
use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transition {
    Take(QueuedEvent),
    Advance(Time),
    /// Nothing is left to happen, unless a fault strikes instead.
    End(Ending),
    InjectedFault(InjectedFault),
}

impl Transition {
    pub fn is_timer(self) -> bool {
        matches!(self, Transition::Take(QueuedEvent::Timer(..)))
    }

    pub fn is_reply(self) -> bool {
        matches!(self, Transition::Take(QueuedEvent::Deliver(pipe)) if !pipe.toward_server)
    }
}

/// What a transition is called in every state that has it.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub hash: u128,
    /// Its place among the transitions.
    pub nth: usize,
}

/// The transitions of a state: replies, other things that must happen, things that may, and faults.
pub(crate) struct Enabled {
    pub transitions: Vec<Transition>,
    /// How many of the transitions must be made before time can move on.
    pub forced: usize,
    pub first_strike: usize,
    /// The transition that lets time pass while a fault lasts.
    pub prolonging: Option<usize>,
    /// Sorted, and empty unless asked for. A stall has one name for each step that it would stop, so
    /// that each name is opened by one cause.
    pub names: Vec<Name>,
}

impl Execution<'_, '_> {
    /// The open transitions, or why the run is over.
    pub fn enabled(&mut self, named: bool) -> Result<Enabled, Ending> {
        if self.kernel.is_spent() {
            return Err(Ending::CutShort);
        }
        if let Some(ending) = self.ending {
            return Err(ending);
        }
        self.list_timers();
        let (mut enabled, held_back) = self.list_steps();
        if named {
            let name = |(nth, chosen): (usize, &Transition)| Name {
                hash: self.name(*chosen),
                nth,
            };
            enabled.names = enabled.transitions.iter().enumerate().map(name).collect();
        }
        let due = enabled.transitions[..enabled.forced]
            .iter()
            .chain(&held_back);
        for (strike, against) in self.list_faults(due.copied()) {
            let strike = Transition::InjectedFault(strike);
            let known = enabled
                .transitions
                .iter()
                .position(|other| *other == strike);
            let nth = known.unwrap_or_else(|| {
                enabled.transitions.push(strike);
                enabled.transitions.len() - 1
            });
            if named {
                let cause = against.map(|step| self.name(step));
                let hash = self.name(strike) | u128::from(short_hash(cause));
                enabled.names.push(Name { hash, nth });
            }
        }
        if enabled.transitions.is_empty() {
            return Err(Ending::Known);
        }
        enabled.names.sort_unstable_by_key(|name| name.hash);
        Ok(enabled)
    }

    pub(super) fn list_timers(&mut self) {
        self.kernel.sweep_queue();
        self.timers = self.kernel.queue.timers();
    }

    /// Of the servers, and then of the timers.
    fn deadlines(&self) -> impl Iterator<Item = (Time, QueuedEvent)> {
        let wakes = (self.kernel.setup.nodes().zip(&self.kernel.world.nodes))
            .filter_map(|(node, state)| Some((state.due?, QueuedEvent::Wake(node))));
        let timers = self.timers.iter();
        wakes.chain(timers.map(|&(at, node, ticket)| (at, QueuedEvent::Timer(node, ticket))))
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        let deadlines = self.deadlines().map(|(at, _)| at);
        deadlines.filter(|at| *at > self.kernel.now()).min()
    }

    /// Those that no fault stops.
    pub(super) fn due_steps(&self) -> impl Iterator<Item = QueuedEvent> {
        let kernel = &*self.kernel;
        let pipes = [false, true].into_iter().flat_map(|toward_server| {
            (kernel.network.links()).map(move |(link, _)| Pipe {
                link,
                toward_server,
            })
        });
        let deliveries = pipes.filter(|pipe| kernel.network.first(*pipe).is_some());
        let due = self.deadlines().filter(|(at, _)| *at <= kernel.now());
        let steps = (deliveries.map(QueuedEvent::Deliver)).chain(due.map(|(_, step)| step));
        steps.filter(|step| !kernel.is_blocked(*step))
    }

    /// With the steps that are due, but held back for symmetry.
    fn list_steps(&self) -> (Enabled, Vec<Transition>) {
        let (kernel, homes, now) = (&*self.kernel, &self.homes, self.kernel.now());
        let (mut transitions, mut held_back) = (Vec::with_capacity(8), Vec::new());
        for step in self.due_steps() {
            match self.is_held_back(step) {
                true => held_back.push(Transition::Take(step)),
                false => transitions.push(Transition::Take(step)),
            }
        }
        let forced = transitions.len();

        let can_arrive = |request: &RequestId| {
            kernel.stages[request.index()] == Stage::Expected
                && !kernel.is_frozen(homes[request.index()])
        };
        let arrivals = self.cast.racers.iter().copied().filter(can_arrive);
        transitions.extend(arrivals.map(|request| Transition::Take(QueuedEvent::Arrive(request))));
        let is_anyone_late = transitions.len() > forced;
        let healable = kernel
            .active
            .iter()
            .filter(|fault| self.ends_from(fault) <= now);
        transitions.extend(healable.map(|fault| Transition::Take(QueuedEvent::Heal(fault.number))));
        if forced == 0 && held_back.is_empty() {
            let next = self.next_deadline();
            transitions.extend(
                self.next_moment(next, is_anyone_late)
                    .map(Transition::Advance),
            );
            if transitions.is_empty() {
                transitions.push(Transition::End(
                    next.map_or(Ending::Quiet, |_| Ending::Horizon),
                ));
            }
        }
        let enabled = Enabled {
            first_strike: transitions.len(),
            prolonging: (transitions
                .iter()
                .position(|open| matches!(open, Transition::Advance(_))))
            .filter(|_| !kernel.active.is_empty()),
            transitions,
            forced,
            names: Vec::new(),
        };
        (enabled, held_back)
    }
}
