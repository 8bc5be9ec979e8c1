//! The kernel's side of the processes: real ones, or in exhaustive search their cached states.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Kernel;
use crate::event::EventKind;
use crate::footprint::Part;
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::process::{
    Command, Input, OpenCall, Outline, PendingWait, Process, ProcessCache, StateId, Surroundings,
    Ticket,
};
use crate::relay::Relay;
use crate::time::Now;

pub(crate) enum ProcessNode {
    Real(Process),
    Cached(CachedProcess),
}

#[derive(Clone)]
pub(crate) struct CachedProcess {
    state: StateId,
    outline: Arc<Outline>,
    /// For each of the outline's waits. Ways to one state meet, but along each way no ticket comes twice.
    tickets: SmallVec<[Ticket; 4]>,
    tickets_made: u32,
}

impl CachedProcess {
    pub fn unbooted(state: StateId, cache: &ProcessCache) -> CachedProcess {
        CachedProcess {
            state,
            outline: cache.outline(state).clone(),
            tickets: SmallVec::new(),
            tickets_made: 0,
        }
    }

    pub fn fingerprint(&self) -> u128 {
        self.outline.fingerprint
    }

    #[inline]
    fn place_of(&self, ticket: Ticket) -> Option<usize> {
        self.tickets.iter().position(|own| *own == ticket)
    }

    #[inline]
    pub fn wait(&self, ticket: Ticket) -> Option<&PendingWait> {
        Some(&self.outline.waits[self.place_of(ticket)?])
    }

    #[inline]
    fn call(&self, call: Call) -> Option<&OpenCall> {
        let mut calls = self.outline.calls.iter();
        calls.find(|open| open.serials == (call.conn.serial, call.serial))
    }
}

impl ProcessNode {
    /// Only exhaustive search may ask.
    #[inline]
    pub fn cached(&self) -> &CachedProcess {
        match self {
            ProcessNode::Cached(cached) => cached,
            ProcessNode::Real(_) => unreachable!("exhaustive search runs on cached processes"),
        }
    }

    /// Whether somebody still waits for this.
    #[inline]
    pub fn awaits(&self, ticket: Ticket) -> bool {
        match self {
            ProcessNode::Real(real) => real.awaits(ticket),
            ProcessNode::Cached(cached) => cached.place_of(ticket).is_some(),
        }
    }

    #[inline]
    pub fn waiter(&self, ticket: Ticket) -> Option<RequestId> {
        match self {
            ProcessNode::Real(real) => real.waiter(ticket),
            ProcessNode::Cached(cached) => cached.wait(ticket)?.by,
        }
    }

    pub fn serves(&self, request: RequestId) -> bool {
        match self {
            ProcessNode::Real(real) => real.serves(request),
            ProcessNode::Cached(cached) => cached.outline.serving.contains(&request),
        }
    }

    #[inline]
    pub fn awaits_reply(&self, call: Call) -> bool {
        match self {
            ProcessNode::Real(real) => real.awaits_reply(call),
            ProcessNode::Cached(cached) => cached.call(call).is_some_and(|open| open.is_awaited),
        }
    }

    #[inline]
    pub fn is_tidying(&self, call: Call) -> bool {
        match self {
            ProcessNode::Real(real) => real.is_tidying(call),
            ProcessNode::Cached(cached) => cached.call(call).is_some_and(|open| open.is_tidying),
        }
    }

    pub fn is_spare(&self, conn: ConnId) -> bool {
        match self {
            ProcessNode::Real(real) => real.is_spare(conn),
            ProcessNode::Cached(cached) => cached.outline.spare.contains(&conn.serial),
        }
    }
}

impl Kernel<'_> {
    #[inline]
    pub fn process(&self, node: NodeId) -> &ProcessNode {
        &self.processes[node.index() - self.world.nodes.len()]
    }

    /// Gives a process an input, lets it run, and does what it asks.
    #[inline(always)]
    pub fn feed(&mut self, node: NodeId, input: Input) {
        if input.may_wake() {
            self.parts(node).read(Part::Awake);
        }
        let now = self.world.clocks[node.index()].read(self.now());
        if !self.input_logs.is_empty() {
            self.log_input(node, &input, now);
        }
        match &mut self.processes[node.index() - self.world.nodes.len()] {
            ProcessNode::Real(process) => {
                if self.is_plain {
                    self.choices.borrow_mut().keep_to(self.setup.history());
                }
                process.take(input, &self.program);
                process.run(now, &mut self.budget, &mut self.commands);
                self.relay_own_commands(node);
            }
            ProcessNode::Cached(_) => self.feed_cached(node, input, now),
        }
    }

    fn relay_own_commands(&mut self, node: NodeId) {
        let mut commands = std::mem::take(&mut self.commands);
        self.relay_commands(node, &mut commands);
        self.commands = commands;
    }

    #[inline(never)]
    fn feed_cached(&mut self, node: NodeId, input: Input, now: Now) {
        let in_use = self.cache.clone().expect("cached processes have a cache");
        let in_use = &mut *in_use.borrow_mut();
        let ProcessNode::Cached(process) =
            &mut self.processes[node.index() - self.world.nodes.len()]
        else {
            unreachable!("it has been matched")
        };
        let Some(input) = input.rename_wait(|ticket| process.place_of(ticket)) else {
            return;
        };
        let mut choices = self.choices.borrow_mut();
        let surroundings = Surroundings {
            now,
            requests_begun: choices.requests_begun,
            is_plain: self.is_plain,
        };
        let (place, cause) = ((self.system, node), (process.state, input));
        let nth = in_use.follow(place, cause, surroundings, &mut choices);
        let (transition, touches) = in_use.cache.transition(nth);
        choices.requests_begun += transition.requests_begun;
        drop(choices);
        self.budget = self.budget.saturating_sub(transition.polls);
        self.world.footprint.add(touches);

        let earlier = std::mem::take(&mut process.tickets);
        for place in &transition.earlier_places {
            process.tickets_made += u32::from(place.is_none());
            let new = Ticket::numbered(process.tickets_made);
            (process.tickets).push(place.map_or(new, |place| earlier[usize::from(place)]));
        }
        process.state = transition.to;
        process.outline = in_use.cache.outline(transition.to).clone();
        for command in &transition.commands {
            if let Command::Note { by, note } = command {
                self.emit(node, *by, EventKind::Noted(&**note));
                continue;
            }
            let mut command = command.copy();
            if let Some(ticket) = command.ticket_mut() {
                let tickets = &self.process(node).cached().tickets;
                *ticket = ticket.place().map_or(Ticket::numbered(0), |at| tickets[at]);
            }
            self.relay_command(node, command);
        }
    }
}
