//! The client's end of a connection.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use smallvec::SmallVec;

use super::waits::{Kind, Waiting, Waits};
use super::{Command, Failure, Host, State, Ticket};
use crate::ids::{Addr, Call, ConnId, NodeId};
use crate::message::Message;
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
    server: PhantomData<fn() -> S>,
}

impl<S> Hash for Conn<S> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Unanswered {
    serial: u32,
    pub ticket: Ticket,
    /// It was sent by [`Conn::tidy`].
    pub inert: bool,
}

struct Link {
    server: NodeId,
    open: bool,
    /// Whether it has more than one handle, so that the order of sends is a race.
    shared: bool,
    unanswered: SmallVec<[Unanswered; 1]>,
    listeners: VecDeque<Ticket>,
    unread: VecDeque<Box<dyn Message>>,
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

    pub fn unanswered(&self, call: Call) -> Option<Unanswered> {
        let mut unanswered = self.links[self.index(call.conn)?].unanswered.iter();
        unanswered.find(|open| open.serial == call.serial).copied()
    }

    pub fn hash_state(&self, waits: &Waits, hasher: &mut impl Hasher) {
        (self.first_serial, self.links.len()).hash(hasher);
        for link in &self.links {
            (link.server, link.open, link.shared).hash(hasher);
            (
                link.unanswered.len(),
                link.listeners.len(),
                link.unread.len(),
            )
                .hash(hasher);
            for open in &link.unanswered {
                (open.serial, open.inert, waits.identity(open.ticket)).hash(hasher);
            }
            for ticket in &link.listeners {
                waits.identity(*ticket).hash(hasher);
            }
            for message in &link.unread {
                message.as_ref().dyn_hash(hasher);
            }
        }
    }
}

impl State {
    #[inline]
    pub(super) fn receive(&mut self, conn: ConnId, inbound: Inbound) {
        if self.links.index(conn).is_none() {
            return;
        }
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
        let Link { open, shared, .. } = *self.links.of(conn);
        self.reached_out |= shared;
        self.learn(open);
        self.links.of(conn)
    }
}

impl Host {
    /// Opens a connection. If the server is down, the first call on it fails.
    pub fn connect<S: Server>(&self, server: Addr<S>) -> Conn<S> {
        let mut state = self.core.state.borrow_mut();
        let id = ConnId {
            client: self.core.node,
            serial: state.links.successor().first_serial,
        };
        state.links.links.push(Link {
            server: server.node(),
            open: true,
            shared: false,
            unanswered: SmallVec::new(),
            listeners: VecDeque::new(),
            unread: VecDeque::new(),
        });
        state.reached_out = true;
        state.learn(id);
        let server = PhantomData;
        Conn { id, server }
    }
}

impl<S: Server> Conn<S> {
    pub fn id(&self) -> ConnId {
        self.id
    }

    /// Sends a request and waits for its reply, for however long.
    pub async fn call(&mut self, host: &Host, request: S::Request) -> Result<S::Reply, Failure> {
        let ticket = self.send(host, request, false)?;
        reply_of::<S>(Waiting::new(&host.core, ticket).await?)
    }

    /// Sends a request whose reply nobody will read.
    pub fn post(&mut self, host: &Host, request: S::Request) -> Result<(), Failure> {
        let ticket = self.send(host, request, false)?;
        drop(Waiting::new(&host.core, ticket));
        Ok(())
    }

    /// As [`Conn::post`], for a client's own tidying up, whose moment of arrival makes no difference
    /// to anybody else. Exhaustive search delivers it at once.
    pub fn tidy(&mut self, host: &Host, request: S::Request) {
        if let Ok(ticket) = self.send(host, request, true) {
            drop(Waiting::new(&host.core, ticket));
        }
    }

    fn send(&mut self, host: &Host, request: S::Request, inert: bool) -> Result<Ticket, Failure> {
        let state = &mut *host.core.state.borrow_mut();
        if !state.touch(self.id).open {
            return Err(Failure::Reset);
        }
        let ticket = state.begin(Kind::Message, host.request());
        let link = state.links.of(self.id);
        let serial = link.unanswered.last().map_or(0, |last| last.serial + 1);
        link.unanswered.push(Unanswered {
            serial,
            ticket,
            inert,
        });
        state.commands.push(Command::Send {
            call: Call {
                conn: self.id,
                serial,
                by: host.request(),
            },
            server: link.server,
            service: S::service_time(&request),
            message: Box::new(request),
        });
        Ok(ticket)
    }

    /// Waits for a message that answers no call.
    pub async fn receive(&mut self, host: &Host) -> Result<S::Reply, Failure> {
        let ticket = {
            let mut state = host.core.state.borrow_mut();
            let ticket = state.begin(Kind::Message, host.request());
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
    pub fn share(&self, host: &Host) -> Conn<S> {
        let mut state = host.core.state.borrow_mut();
        state.links.of(self.id).shared = true;
        state.reached_out = true;
        Conn { ..*self }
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

fn reply_of<S: Server>(message: Option<Box<dyn Message>>) -> Result<S::Reply, Failure> {
    message.map(<dyn Message>::unerase).ok_or(Failure::Reset)
}
