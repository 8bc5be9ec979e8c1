//! How this engine does what servers and processes ask for.

use std::time::Duration;

use super::processes::Chore;
use super::{OBSERVER, World};
use crate::event::{AtRest, Event, EventKind};
use crate::faults::Site;
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::Message;
use crate::process::{Inbound, Ticket};
use crate::relay::{Point, Relay};
use crate::sample::Entrance;
use crate::time::Span;

impl Relay for World {
    fn wants_traffic(&self) -> bool {
        self.traffic
    }

    fn emit(&mut self, node: NodeId, by: Option<RequestId>, kind: EventKind<'_>) {
        let at = self.now();
        OBSERVER.with(|observer| observer.observe(&Event { at, node, by, kind }, &self.servers));
    }

    fn send(&mut self, call: Call, server: NodeId, message: Box<dyn Message>, service: Span) {
        self.send_request(call, server, message, service);
    }

    fn answer(&mut self, conn: ConnId, inbound: Inbound) {
        self.send_answer(conn, inbound);
    }

    fn hang_up(&mut self, conn: ConnId) {
        self.close_client_end(conn);
    }

    fn turn_away(&mut self, conn: ConnId) {
        self.stop_serving(conn);
    }

    fn set_timer(&mut self, node: NodeId, ticket: Ticket, after: Duration) {
        let now = self.now();
        self.longest = self.longest.max(after);
        (self.process(node).chores).add(now, now + after, Chore::Fire(ticket));
    }

    fn reach_point(&mut self, point: Point) {
        self.pass_point(Site::at(point), point.ticket);
    }

    fn note_progress(&mut self) {
        self.progress_at = self.now();
    }

    fn begin(&mut self, node: NodeId, request: RequestId) {
        assert_eq!(request.index(), self.homes.len());
        self.homes.push(Some(node));
        self.running += 1;
        self.note_progress();
        self.emit(node, Some(request), EventKind::Arrived);
    }

    fn end(&mut self, node: NodeId, request: RequestId, how: EventKind<'_>) {
        self.homes[request.index()] = None;
        self.running -= 1;
        self.note_progress();
        self.emit(node, Some(request), how);
        if self.running == 0 {
            let has_work = self.servers.nodes.iter().any(|node| node.server.has_work());
            if self.setup.notes_rest && !has_work {
                self.emit(node, None, EventKind::Noted(&AtRest));
            }
            // The horizon has come nearer.
            self.duties.ring_at(self.now(), self.idle_at());
        }
    }
}
