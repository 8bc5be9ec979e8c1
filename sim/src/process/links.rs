//! What a process knows of its connections: the calls that are unanswered, and what is unread.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::waits::Waits;
use super::{Failure, State, Ticket};
use crate::footprint::Part;
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::Message;

/// What arrives on a connection.
#[derive(Clone, Hash)]
pub enum Inbound {
    /// The answer to a call.
    Reply(Call, Box<dyn Message>),
    /// A message that answers no call.
    Push(Box<dyn Message>),
    /// The connection has ended.
    Reset,
}

/// In exhaustive search, serials are dealt from lanes, so that the order in which connections were
/// opened leaves no trace. A request has a lane for its own; the process's have one for each server.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub servers: u32,
    pub requests: u32,
}

impl Lanes {
    /// A connection's lane, and how many there are.
    fn of(self, owner: Option<RequestId>, server: NodeId) -> (u32, u32) {
        let own = owner.filter(|request| request.0 < self.requests);
        let lane = own.map_or(server.0.into(), |request| self.servers + request.0);
        (lane, self.servers + self.requests)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Unanswered {
    pub serial: u32,
    pub ticket: Ticket,
    pub purpose: Purpose,
}

/// Which of a connection's methods sent a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Call,
    Post,
    Tidy,
}

#[derive(Default)]
pub(super) struct Link {
    /// `None` until a connection has this serial.
    pub server: Option<NodeId>,
    pub open: bool,
    /// See [`Conn::spare`](super::Conn::spare).
    pub spare: bool,
    pub unanswered: SmallVec<[Unanswered; 1]>,
    pub listeners: VecDeque<Ticket>,
    pub unread: VecDeque<Box<dyn Message>>,
}

impl Link {
    /// Whether nothing that happens later can depend on it.
    fn is_spent(&self) -> bool {
        (self.spare || !self.open) && self.unanswered.is_empty() && self.unread.is_empty()
    }

    pub fn is_spare(&self) -> bool {
        self.spare && self.is_spent()
    }
}

#[derive(Default)]
pub(super) struct Links {
    /// The connections of earlier lives have the serials below this.
    first_serial: u32,
    links: Vec<Link>,
}

impl Links {
    pub fn successor(&self) -> Links {
        Links {
            first_serial: self.first_serial + self.links.len() as u32,
            links: Vec::new(),
        }
    }

    /// Each with its serial.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Link)> {
        (self.first_serial..).zip(&self.links)
    }

    fn index(&self, conn: ConnId) -> Option<usize> {
        Some(conn.serial.checked_sub(self.first_serial)? as usize)
    }

    #[inline]
    pub fn of(&mut self, conn: ConnId) -> &mut Link {
        &mut self.links[(conn.serial - self.first_serial) as usize]
    }

    fn unanswered(&self, call: Call) -> Option<&Unanswered> {
        let mut unanswered = self.links[self.index(call.conn)?].unanswered.iter();
        unanswered.find(|open| open.serial == call.serial)
    }

    #[inline]
    fn take_unanswered(&mut self, call: Call) -> Option<Unanswered> {
        let link = self.index(call.conn)?;
        let unanswered = &mut self.links[link].unanswered;
        let at = (unanswered.iter()).position(|open| open.serial == call.serial)?;
        Some(unanswered.remove(at))
    }

    pub fn ticket_of(&self, call: Call) -> Option<Ticket> {
        Some(self.unanswered(call)?.ticket)
    }

    pub fn is_tidying(&self, call: Call) -> bool {
        (self.unanswered(call)).is_some_and(|open| open.purpose == Purpose::Tidy)
    }

    pub fn is_spare(&self, conn: ConnId) -> bool {
        (self.index(conn)).is_some_and(|at| self.links[at].is_spare())
    }

    /// Opens a link with the next serial of one of several lanes.
    fn open(&mut self, server: NodeId, lane: u32, lanes: u32) -> u32 {
        let is_free = |at: &usize| {
            self.links.get(*at).is_none_or(|link| {
                (link.server).is_none_or(|peer| peer == server && link.spare && link.open)
            })
        };
        let at = match lanes {
            1 => None,
            _ => (lane as usize..).step_by(lanes as usize).find(is_free),
        };
        let at = at.unwrap_or(self.links.len());
        (self.links).resize_with(self.links.len().max(at + 1), Link::default);
        let link = &mut self.links[at];
        (link.server, link.open, link.spare) = (Some(server), true, false);
        self.first_serial + at as u32
    }

    pub fn hash_state(&self, waits: &Waits, hasher: &mut impl Hasher) {
        self.first_serial.hash(hasher);
        for (at, link) in self.links.iter().enumerate() {
            if link.is_spent() {
                continue;
            }
            (true, at, link.server, link.open, link.spare).hash(hasher);
            (
                link.unanswered.len(),
                link.listeners.len(),
                link.unread.len(),
            )
                .hash(hasher);
            for open in &link.unanswered {
                (open.serial, open.purpose, waits.identity(open.ticket)).hash(hasher);
            }
            for ticket in &link.listeners {
                waits.identity(*ticket).hash(hasher);
            }
            link.unread.iter().for_each(|message| message.hash(hasher));
        }
        false.hash(hasher);
    }
}

impl State {
    #[inline]
    pub(super) fn receive(&mut self, conn: ConnId, inbound: Inbound) {
        if self.links.index(conn).is_none() {
            return;
        }
        self.parts().write(Part::ClientEnd(conn.serial));
        match inbound {
            Inbound::Reply(call, reply) => {
                if let Some(Unanswered { ticket, .. }) = self.links.take_unanswered(call) {
                    self.complete(ticket, Ok(Some(reply)));
                }
            }
            Inbound::Push(message) => self.push(conn, message),
            Inbound::Reset => self.shut(conn),
        }
    }

    pub(super) fn forget_call(&mut self, call: Call) {
        let forgotten = self.links.take_unanswered(call);
        // In another order the reply would have come before its wait was given up.
        if forgotten.is_none_or(|open| open.purpose == Purpose::Call) {
            self.parts().write(Part::ClientEnd(call.conn.serial));
        }
    }

    fn push(&mut self, conn: ConnId, message: Box<dyn Message>) {
        while let Some(listener) = self.links.of(conn).listeners.pop_front() {
            if self.waits.pending(listener).is_some() {
                self.complete(listener, Ok(Some(message)));
                return;
            }
        }
        self.links.of(conn).unread.push_back(message);
    }

    pub(super) fn shut(&mut self, conn: ConnId) {
        let link = self.links.of(conn);
        link.open = false;
        let callers = std::mem::take(&mut link.unanswered).into_iter();
        let listeners = std::mem::take(&mut link.listeners);
        for ticket in callers.map(|open| open.ticket).chain(listeners) {
            self.complete(ticket, Err(Failure::Reset));
        }
    }

    /// Opens a link for a request, or for the process, and returns its serial.
    pub(super) fn open(&mut self, server: NodeId, owner: Option<RequestId>) -> u32 {
        let lanes = self.searched.as_ref().map(|search| search.lanes);
        let (lane, lanes) = lanes.map_or((0, 1), |lanes| lanes.of(owner, server));
        let serial = self.links.open(server, lane, lanes);
        let parts = self.parts();
        if parts.are_recorded() {
            parts.write(Part::Lane(lane));
            parts.write(Part::ClientEnd(serial));
            // It has looked at the earlier connections of its lane for a spare one.
            let earlier = (self.links.first_serial + lane..serial).step_by(lanes as usize);
            earlier.for_each(|passed| parts.read(Part::ClientEnd(passed)));
        }
        serial
    }

    /// The link, once the running task has learned what it could find out about it.
    #[inline]
    pub(super) fn touch(&mut self, conn: ConnId) -> &mut Link {
        let open = self.links.of(conn).open;
        self.parts().write(Part::ClientEnd(conn.serial));
        self.learn(open);
        self.links.of(conn)
    }
}
