//! A server on its node: its turns, outputs and deadlines.

use std::future::poll_fn;
use std::task::{Context, Poll};

use madsim::net::Endpoint;

use super::alarm::Alarm;
use super::{World, with};
use crate::event::View;
use crate::footprint::Parts;
use crate::ids::NodeId;
use crate::message::Message;
use crate::relay::Relay;
use crate::sample::Entrance;
use crate::server::{AnyServer, StateLine, Turn};
use crate::time::{Now, Time};

pub(super) struct ServerNode {
    pub server: Box<dyn AnyServer>,
    pub endpoint: Endpoint,
    pub due: Option<Time>,
    /// When it last took a request. Each deadline that it has was set by then.
    pub asked_at: Time,
    alarm: Alarm,
}

impl ServerNode {
    pub fn new(server: Box<dyn AnyServer>, endpoint: Endpoint) -> ServerNode {
        ServerNode {
            server,
            endpoint,
            due: None,
            asked_at: Time::default(),
            alarm: Alarm::default(),
        }
    }
}

/// All that an observer may look at.
pub(super) struct Servers {
    pub now: Time,
    pub nodes: Vec<ServerNode>,
}

impl Servers {
    pub fn clocks(&self) -> Now {
        Now::after(self.now - Time::default())
    }
}

impl View for Servers {
    fn now(&self) -> Time {
        self.now
    }

    fn peek_any(&self, server: NodeId, request: &dyn Message) -> Option<Box<dyn Message>> {
        (self.nodes.get(server.index())?.server).peek(request, self.clocks())
    }

    fn show(&self, server: NodeId) -> Vec<StateLine> {
        let node = self.nodes.get(server.index());
        node.map_or_else(Vec::new, |node| node.server.show(self.clocks()))
    }

    fn any_server(&self, server: NodeId) -> Option<(&dyn AnyServer, Now)> {
        Some((&*self.nodes.get(server.index())?.server, self.clocks()))
    }
}

/// Wakes a server at each of its deadlines, for as long as the run lasts.
pub(super) fn keep_deadlines(node: NodeId) -> impl Future<Output = ()> {
    poll_fn(move |cx| {
        with(|world| world.wake_if_due(node, cx));
        Poll::Pending
    })
}

impl World {
    fn wake_if_due(&mut self, node: NodeId, cx: &Context<'_>) {
        let now = self.now();
        let state = &mut self.servers.nodes[node.index()];
        state.alarm.answer(now, cx);
        if state.due.take_if(|due| *due <= now).is_none() {
            self.settle(node);
        } else if self.spend() {
            self.serve(node, |server, turn| server.wake(turn));
            self.cue("late, at a deadline", 7);
        }
    }

    /// Gives a server a turn, and does what it asks.
    pub(super) fn serve(&mut self, node: NodeId, act: impl FnOnce(&mut dyn AnyServer, Turn<'_>)) {
        self.turn(node, act);
        self.settle(node);
    }

    pub(super) fn turn<T>(
        &mut self,
        node: NodeId,
        act: impl FnOnce(&mut dyn AnyServer, Turn<'_>) -> T,
    ) -> T {
        let turn = Turn {
            node,
            now: self.servers.clocks(),
            faults: self.setup.faults,
            parts: Parts::default(),
            choices: &mut self.choices.borrow_mut(),
            outputs: &mut self.outputs,
        };
        act(&mut *self.servers.nodes[node.index()].server, turn)
    }

    /// Carries out a server's outputs, and follows its next deadline.
    pub(super) fn settle(&mut self, node: NodeId) {
        let mut outputs = std::mem::take(&mut self.outputs);
        self.relay_outputs(node, &mut outputs);
        self.outputs = outputs;

        let (now, clocks) = (self.now(), self.servers.clocks());
        let state = &mut self.servers.nodes[node.index()];
        state.due = (state.server.deadline()).map(|deadline| now + deadline.left(clocks));
        if let Some(due) = state.due {
            self.longest = self.longest.max(due - state.asked_at);
            state.alarm.ring_at(now, due);
        }
    }
}
