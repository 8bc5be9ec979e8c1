//! The client's end of a connection.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::waits::{Kind, Waiting, Waits};
use super::{Command, Failure, Host, State, Ticket};
use crate::footprint::Part;
use crate::ids::{Addr, Call, ConnId, NodeId, RequestId};
use crate::message::Message;
use crate::relay::push_with;
use crate::server::Server;

/// What arrives on a connection.
pub enum Inbound {
    Reply(Call, Box<dyn Message>),
    Push(Box<dyn Message>),
    Reset,
}

/// An ordered connection to a server. Dropping it leaves it open; [`Conn::close`] ends it.
pub struct Conn<S> {
    id: ConnId,
    server: Addr<S>,
}

impl<S> Hash for Conn<S> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

/// In exhaustive search, serials are dealt from lanes, so that the order in which connections were
/// opened leaves no trace. A request has a lane for its own; the process's have one for each server.
#[derive(Clone, Copy)]
pub(crate) struct Lanes {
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
struct Unanswered {
    serial: u32,
    ticket: Ticket,
    purpose: Purpose,
}

/// Which of [`Conn::call`], [`Conn::post`] and [`Conn::tidy`] sent a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Call,
    Post,
    Tidy,
}

#[derive(Default)]
struct Link {
    /// `None` until a connection has this serial.
    server: Option<NodeId>,
    open: bool,
    /// See [`Conn::spare`].
    spare: bool,
    unanswered: SmallVec<[Unanswered; 1]>,
    listeners: VecDeque<Ticket>,
    unread: VecDeque<Box<dyn Message>>,
}

impl Link {
    /// Whether nothing that happens later can depend on it.
    fn is_spent(&self) -> bool {
        (self.spare || !self.open) && self.unanswered.is_empty() && self.unread.is_empty()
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

    fn index(&self, conn: ConnId) -> Option<usize> {
        Some(conn.serial.checked_sub(self.first_serial)? as usize)
    }

    fn of(&mut self, conn: ConnId) -> &mut Link {
        &mut self.links[(conn.serial - self.first_serial) as usize]
    }

    fn unanswered(&self, call: Call) -> Option<&Unanswered> {
        let mut unanswered = self.links[self.index(call.conn)?].unanswered.iter();
        unanswered.find(|open| open.serial == call.serial)
    }

    pub fn ticket_of(&self, call: Call) -> Option<Ticket> {
        Some(self.unanswered(call)?.ticket)
    }

    pub fn is_tidying(&self, call: Call) -> bool {
        (self.unanswered(call)).is_some_and(|open| open.purpose == Purpose::Tidy)
    }

    pub fn is_spare(&self, conn: ConnId) -> bool {
        (self.index(conn)).is_some_and(|at| self.links[at].spare && self.links[at].is_spent())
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
        let link = self.links.of(conn);
        match inbound {
            Inbound::Reply(call, reply) => {
                let mut serials = link.unanswered.iter().map(|open| open.serial);
                if let Some(at) = serials.position(|serial| serial == call.serial) {
                    let ticket = link.unanswered.remove(at).ticket;
                    self.complete(ticket, Ok(Some(reply)));
                }
            }
            Inbound::Push(message) => self.push(conn, message),
            Inbound::Reset => self.shut(conn),
        }
    }

    pub(super) fn forget_call(&mut self, call: Call) {
        let unanswered = self
            .links
            .index(call.conn)
            .map(|at| &mut self.links.links[at].unanswered);
        let forgotten = unanswered.and_then(|unanswered| {
            let at = unanswered
                .iter()
                .position(|open| open.serial == call.serial)?;
            Some(unanswered.remove(at))
        });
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

    fn shut(&mut self, conn: ConnId) {
        let link = self.links.of(conn);
        link.open = false;
        let callers = std::mem::take(&mut link.unanswered).into_iter();
        let listeners = std::mem::take(&mut link.listeners);
        for ticket in callers.map(|open| open.ticket).chain(listeners) {
            self.complete(ticket, Err(Failure::Reset));
        }
    }

    /// The link, once the running task has learned what it could find out about it.
    #[inline]
    fn touch(&mut self, conn: ConnId) -> &mut Link {
        let open = self.links.of(conn).open;
        self.parts().write(Part::ClientEnd(conn.serial));
        self.learn(open);
        self.links.of(conn)
    }
}

impl Host {
    /// Opens a connection. If the server is down, the first call on it fails.
    pub fn connect<S: Server>(&self, server: Addr<S>) -> Conn<S> {
        let mut state = self.core.state.borrow_mut();
        let owner = self.request().filter(|_| !self.core.cells.in_use.get());
        let lanes = state.searched.as_ref().map(|search| search.lanes);
        let (lane, lanes) = lanes.map_or((0, 1), |lanes| lanes.of(owner, server.node()));
        state.parts().write(Part::Lane(lane));
        let (client, serial) = (self.core.node, state.links.open(server.node(), lane, lanes));
        let id = ConnId { client, serial };
        if state.parts().are_recorded() {
            // It has looked at the earlier connections of its lane for a spare one.
            let earlier = (state.links.first_serial + lane..serial).step_by(lanes as usize);
            earlier.for_each(|passed| state.parts().read(Part::ClientEnd(passed)));
            state.parts().write(Part::ClientEnd(serial));
        }
        state.learn(id);
        Conn { id, server }
    }
}

impl<S: Server> Conn<S> {
    /// For telling a process's connections apart. To learn which process it is, ask [`Host::node`].
    pub fn id(&self) -> ConnId {
        self.id
    }

    /// Sends a request and waits for its reply, for however long.
    pub async fn call(&mut self, host: &Host, request: S::Request) -> Result<S::Reply, Failure> {
        let ticket = self.send(host, request, Purpose::Call)?;
        reply_of::<S>(Waiting::new(&host.core, ticket).await?)
    }

    /// Sends a request whose reply nobody will read.
    pub fn post(&mut self, host: &Host, request: S::Request) -> Result<(), Failure> {
        let ticket = self.send(host, request, Purpose::Post)?;
        drop(Waiting::new(&host.core, ticket));
        Ok(())
    }

    /// As [`Conn::post`], for a client's own tidying up: its sender vouches that nobody can tell how
    /// late it arrives. Exhaustive search delivers it at once.
    pub fn tidy(&mut self, host: &Host, request: S::Request) {
        if let Ok(ticket) = self.send(host, request, Purpose::Tidy) {
            drop(Waiting::new(&host.core, ticket));
        }
    }

    #[inline]
    fn send(
        &mut self,
        host: &Host,
        request: S::Request,
        purpose: Purpose,
    ) -> Result<Ticket, Failure> {
        let state = &mut *host.core.state.borrow_mut();
        if !state.touch(self.id).open {
            return Err(Failure::Reset);
        }
        let ticket = state.begin(Kind::Message(self.id.serial), host.request());
        let link = state.links.of(self.id);
        let serial = link.unanswered.last().map_or(0, |last| last.serial + 1);
        link.unanswered.push(Unanswered {
            serial,
            ticket,
            purpose,
        });
        let (service, message) = (S::service_time(&request), Box::new(request));
        push_with(&mut state.commands, || Command::Send {
            call: Call {
                conn: self.id,
                serial,
                by: host.request(),
            },
            server: self.server.node(),
            service,
            message,
        });
        Ok(ticket)
    }

    /// Waits for a message that answers no call.
    pub async fn receive(&mut self, host: &Host) -> Result<S::Reply, Failure> {
        let ticket = {
            let mut state = host.core.state.borrow_mut();
            let ticket = state.begin(Kind::Message(self.id.serial), host.request());
            let link = state.touch(self.id);
            match link.unread.pop_front() {
                Some(message) => drop(state.complete(ticket, Ok(Some(message)))),
                None if link.open => link.listeners.push_back(ticket),
                None => drop(state.complete(ticket, Err(Failure::Reset))),
            }
            ticket
        };
        reply_of::<S>(Waiting::new(&host.core, ticket).await?)
    }

    /// False once this end has closed it or has seen it reset.
    pub fn is_open(&self, host: &Host) -> bool {
        host.core.state.borrow_mut().touch(self.id).open
    }

    /// A second handle to the same connection.
    pub fn share(&self) -> Conn<S> {
        Conn { ..*self }
    }

    /// For a pool whose idle connections are as good as new ones: it gets this one back, to keep.
    /// Exhaustive search keeps it instead, for the same request's next [`Host::connect`], so that
    /// which connection a request found makes no two states differ.
    pub fn spare(self, host: &Host) -> Option<Conn<S>> {
        let mut state = host.core.state.borrow_mut();
        if state.searched.is_none() {
            return Some(self);
        }
        state.parts().write(Part::ClientEnd(self.id.serial));
        state.links.of(self.id).spare = true;
        None
    }

    /// Ends the connection. What was already sent still arrives.
    pub fn close(self, host: &Host) {
        let mut state = host.core.state.borrow_mut();
        if state.touch(self.id).open {
            state.commands.push(Command::Close(self.id));
            state.shut(self.id);
        }
    }
}

#[inline]
fn reply_of<S: Server>(message: Option<Box<dyn Message>>) -> Result<S::Reply, Failure> {
    message.map(<dyn Message>::unerase).ok_or(Failure::Reset)
}
