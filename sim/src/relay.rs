//! What servers and processes ask for, turned into the acts that each engine does in its own way.

use std::time::Duration;

use crate::event::EventKind;
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::Message;
use crate::process::{Command, Inbound, Ticket};
use crate::server::Output;
use crate::time::Span;

/// A request that is stopped at a point inside its work.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub node: NodeId,
    pub ticket: Ticket,
    pub by: RequestId,
    pub shape: u32,
    pub is_clean_up: bool,
}

pub(crate) trait Relay {
    fn wants_traffic(&self) -> bool;
    fn emit(&mut self, node: NodeId, by: Option<RequestId>, kind: EventKind<'_>);

    fn send(&mut self, call: Call, server: NodeId, message: Box<dyn Message>, service: Span);
    fn answer(&mut self, conn: ConnId, inbound: Inbound);
    /// The client closes a connection.
    fn hang_up(&mut self, conn: ConnId);
    /// The server does.
    fn turn_away(&mut self, conn: ConnId);

    fn set_timer(&mut self, node: NodeId, ticket: Ticket, after: Duration);
    fn reach_point(&mut self, point: Point);
    fn note_progress(&mut self);
    fn begin(&mut self, node: NodeId, request: RequestId);
    fn end(&mut self, node: NodeId, request: RequestId, how: EventKind<'_>);

    /// Leaves `outputs` empty.
    #[inline]
    fn relay_outputs(&mut self, node: NodeId, outputs: &mut Vec<Output>) {
        for output in take_all(outputs) {
            match output {
                Output::Reply(call, reply) => {
                    if self.wants_traffic() {
                        self.emit(node, call.by, EventKind::Replied(call, &*reply));
                    }
                    self.answer(call.conn, Inbound::Reply(call, reply));
                }
                Output::Push(conn, message) => {
                    if self.wants_traffic() {
                        self.emit(node, None, EventKind::Pushed(conn, &*message));
                    }
                    self.answer(conn, Inbound::Push(message));
                }
                Output::Close(conn) => self.turn_away(conn),
                Output::Note(note) => self.emit(node, None, EventKind::Noted(&*note)),
            }
        }
    }

    /// Leaves `commands` empty.
    #[inline]
    fn relay_commands(&mut self, node: NodeId, commands: &mut Vec<Command>) {
        for command in take_all(commands) {
            self.relay_command(node, command);
        }
    }

    #[inline(always)]
    fn relay_command(&mut self, node: NodeId, command: Command) {
        match command {
            Command::Send {
                call,
                server,
                message,
                service,
            } => self.send(call, server, message, service),
            Command::Close(conn) => self.hang_up(conn),
            Command::Timer { ticket, after } => self.set_timer(node, ticket, after),
            Command::Point {
                ticket,
                by,
                shape,
                is_clean_up,
            } => self.reach_point(Point {
                is_clean_up,
                node,
                ticket,
                by,
                shape,
            }),
            Command::Note { by, note } => self.emit(node, by, EventKind::Noted(&*note)),
            Command::Progress => self.note_progress(),
            Command::Began(request) => self.begin(node, request),
            Command::Ended(request) => self.end(node, request, EventKind::Ended),
        }
    }
}

/// As `drain(..)`, which costs more than the rest of the loop for the usual one item.
#[inline]
fn take_all<T>(items: &mut Vec<T>) -> impl Iterator<Item = T> {
    items.reverse();
    std::iter::from_fn(|| items.pop())
}

/// As `push`, but it makes room first. The item is then built in place, and not built elsewhere and
/// copied at once, which stalls the processor.
#[inline(always)]
pub(crate) fn push_with<T>(items: &mut Vec<T>, item: impl FnOnce() -> T) {
    items.extend(std::iter::once_with(item));
}
