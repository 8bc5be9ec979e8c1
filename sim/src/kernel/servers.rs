//! The kernel's side of the servers: their turns, outputs and deadlines.

use std::sync::{Arc, OnceLock};

use super::clock::Clock;
use super::network::Packet;
use super::queue::QueuedEvent;
use super::{Kernel, Schedule};
use crate::event::{EventKind, View};
use crate::faults::{Fault, Targets};
use crate::footprint::{Footprint, Part, Parts};
use crate::given::Given;
use crate::ids::{NodeId, RequestId};
use crate::message::Message;
use crate::relay::Relay;
use crate::server::{AnyServer, Output, StateLine, Turn};
use crate::time::{Now, Time};

#[derive(Clone)]
pub(crate) struct ServerNode {
    /// Shared with snapshots until its next turn.
    pub server: Arc<Box<dyn AnyServer>>,
    /// Its next deadline, in true time.
    pub due: Option<Time>,
    /// When it last took a request. Each deadline that it has was set by then.
    asked_at: Time,
    /// Kept until its next turn.
    fingerprint: OnceLock<u128>,
}

impl ServerNode {
    pub fn new(server: Box<dyn AnyServer>) -> ServerNode {
        ServerNode {
            server: Arc::new(server),
            due: None,
            asked_at: Time::default(),
            fingerprint: OnceLock::new(),
        }
    }

    pub fn fingerprint(&self) -> u128 {
        *self.fingerprint.get_or_init(|| self.server.fingerprint())
    }
}

pub(crate) struct Servers {
    pub now: Time,
    /// Of all nodes, processes too.
    pub clocks: Vec<Clock>,
    pub nodes: Vec<ServerNode>,
    pub footprint: Footprint,
}

impl Servers {
    #[inline]
    fn clocks_of(&self, node: NodeId) -> Now {
        self.clocks[node.index()].read(self.now)
    }

    /// A look may see any part of a server, so it must conflict with all of its turns.
    fn look_at(&self, server: NodeId) {
        self.footprint.of(server).write(Part::Whole);
    }
}

impl View for Servers {
    fn now(&self) -> Time {
        self.now
    }

    fn peek_any(&self, server: NodeId, request: &dyn Message) -> Option<Box<dyn Message>> {
        let node = self.nodes.get(server.index())?;
        self.look_at(server);
        node.server.peek(request, self.clocks_of(server))
    }

    fn show(&self, server: NodeId) -> Vec<StateLine> {
        let node = self.nodes.get(server.index());
        self.look_at(server);
        node.map_or_else(Vec::new, |node| node.server.show(self.clocks_of(server)))
    }

    fn any_server(&self, server: NodeId) -> Option<(&dyn AnyServer, Now)> {
        let node = self.nodes.get(server.index())?;
        self.look_at(server);
        Some((&**node.server, self.clocks_of(server)))
    }

    fn parts(&self) -> Parts<'_> {
        self.footprint.of(None)
    }
}

/// A year, in microseconds: longer than any request takes.
const HELD_BACK: i64 = crate::time::YEAR.as_micros() as i64;

impl Kernel<'_> {
    #[inline]
    pub(crate) fn deliver_to_server(&mut self, link: u32, packet: Packet) {
        let state = self.network.link(link);
        let node = state.server;
        self.parts(node).read(Part::Whole);
        if !state.served {
            return;
        }
        if self.is_down(node) {
            self.network.link_mut(link).served = false;
            return self.close(link, false);
        }
        match packet {
            Packet::Call(call, request) => {
                let noted = call.by.filter(|_| self.setup.noted_clocks.contains(&node));
                let is_supplied = noted.is_some_and(|by| self.give_time(by, node, &*request));
                if self.traffic {
                    self.emit(node, call.by, EventKind::Served(call, &*request));
                }
                self.world.nodes[node.index()].asked_at = self.now();
                self.serve(node, |server, turn| server.handle(call, request, turn));
                if self.traffic {
                    self.observer.call_handled(&self.world);
                }
                // The next time to be supplied may be no later, so nothing must expire meanwhile.
                if is_supplied && self.network.first(super::Pipe::to_client(link)).is_some() {
                    self.shift_clock(node, -HELD_BACK);
                    self.choices.borrow_mut().supply.held_back.push(node);
                }
            }
            Packet::Push(_) | Packet::End => self.disconnect(link),
        }
    }

    /// Notes the time at which a server takes a call, after setting its clock to one that is supplied.
    /// Returns whether one is.
    fn give_time(&mut self, to: RequestId, node: NodeId, call: &dyn Message) -> bool {
        let was_held = (self.choices.borrow_mut().supply.held_back)
            .extract_if(.., |held| *held == node)
            .count();
        if was_held > 0 {
            self.shift_clock(node, HELD_BACK);
        }
        let mut given = Given::time_of(to, node, call, self.world.clocks_of(node).wall);
        let supplied = self.choices.borrow_mut().supply.take(given.source);
        if let Some(micros) = supplied {
            self.shift_clock(node, micros as i64 - given.value as i64);
            given.value = micros;
        }
        self.emit(node, Some(to), EventKind::Noted(&given));
        supplied.is_some()
    }

    /// Tells a server that a connection has ended.
    pub(crate) fn disconnect(&mut self, link: u32) {
        let state = self.network.link_mut(link);
        let (node, conn, by) = (state.server, state.id, state.last_by);
        state.served = false;
        if self.traffic {
            self.emit(node, by, EventKind::Disconnected(conn));
        }
        self.serve(node, |server, turn| server.disconnected(conn, turn));
    }

    pub(crate) fn wake(&mut self, node: NodeId) {
        self.world.nodes[node.index()].due = None;
        self.serve(node, |server, turn| server.wake(turn));
    }

    /// Gives a server a turn, and does what it asks.
    #[inline]
    pub(crate) fn serve(&mut self, node: NodeId, act: impl FnOnce(&mut dyn AnyServer, Turn<'_>)) {
        self.turn(node, act);
        self.settle(node);
    }

    #[inline]
    pub(crate) fn turn<T>(
        &mut self,
        node: NodeId,
        act: impl FnOnce(&mut dyn AnyServer, Turn<'_>) -> T,
    ) -> T {
        let (now, parts) = (self.world.clocks_of(node), self.world.footprint.of(node));
        let turn = Turn {
            node,
            now,
            parts,
            faults: self.setup.faults,
            choices: &mut self.choices.borrow_mut(),
            outputs: &mut self.outputs,
        };
        let state = &mut self.world.nodes[node.index()];
        state.fingerprint.take();
        // An observer may have said so since the last turn.
        parts.were_all();
        let result = act(&mut **Arc::make_mut(&mut state.server), turn);
        // Where a clock can jump to depends on all of a server's deadlines.
        let is_partial = parts.were_all()
            && self.setup.hints.server_parts
            && !(self.setup.faults.contains(Fault::ClockJump)
                && self.strikes < self.setup.max_faults);
        parts.touch(Part::Whole, !is_partial);
        result
    }

    /// One whose deadline has come, and that lets no request in before it acts on that.
    pub(crate) fn punctual_server(&self) -> Option<NodeId> {
        let is_due = |state: &ServerNode| {
            state.due.is_some_and(|due| due <= self.now())
                && state.server.is_punctual()
                && self.setup.hints.punctual
        };
        Some(NodeId(self.world.nodes.iter().position(is_due)? as u16))
    }

    /// Carries out a server's outputs, and follows its next deadline.
    #[inline]
    pub(crate) fn settle(&mut self, node: NodeId) {
        let mut outputs = std::mem::take(&mut self.outputs);
        let is_news =
            |one: &Output| matches!(one, Output::Note(note) if note.downcast::<Given>().is_none());
        self.server_notes += u64::from(outputs.iter().any(is_news));
        self.relay_outputs(node, &mut outputs);
        self.outputs = outputs;
        self.follow_deadline(node);
    }

    #[inline]
    pub(crate) fn follow_deadline(&mut self, node: NodeId) {
        let (clock, now) = (self.world.clocks[node.index()], self.now());
        let state = &mut self.world.nodes[node.index()];
        let deadline = state.server.deadline();
        let due = deadline.map(|deadline| clock.after(now, deadline.left(clock.read(now))));
        if std::mem::replace(&mut state.due, due) != due
            && let Some(due) = due
        {
            self.longest = self.longest.max(due - state.asked_at);
            if self.schedule == Schedule::Timed {
                self.queue.push(due, QueuedEvent::Wake(node));
            }
        }
    }
}
