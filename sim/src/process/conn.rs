//! The handle by which a model uses a connection.

use std::hash::{Hash, Hasher};

use super::links::{Purpose, Unanswered};
use super::waits::{Kind, Waiting};
use super::{Command, Failure, Host, Ticket};
use crate::footprint::Part;
use crate::ids::{Addr, Call, ConnId};
use crate::message::Message;
use crate::relay::push_with;
use crate::server::Server;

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

impl Host {
    /// Opens a connection. If the server is down, the first call on it fails.
    pub fn connect<S: Server>(&self, server: Addr<S>) -> Conn<S> {
        let mut state = self.core.state.borrow_mut();
        let owner = self.request().filter(|_| !self.core.cells.in_use.get());
        let (client, serial) = (self.core.node, state.open(server.node(), owner));
        let id = ConnId { client, serial };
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
    pub fn call(
        &mut self,
        host: &Host,
        request: S::Request,
    ) -> impl Future<Output = Result<S::Reply, Failure>> {
        self.call_boxed(host, Box::new(request), true)
    }

    /// As [`Conn::call`], for a blocking socket: an interrupt does not end the wait.
    pub fn call_uninterruptibly(
        &mut self,
        host: &Host,
        request: S::Request,
    ) -> impl Future<Output = Result<S::Reply, Failure>> {
        self.call_boxed(host, Box::new(request), false)
    }

    /// Either of those. A client that boxes its request early keeps the futures around this one small.
    pub async fn call_boxed(
        &mut self,
        host: &Host,
        request: Box<S::Request>,
        interruptible: bool,
    ) -> Result<S::Reply, Failure> {
        let ticket = self.send(host, request, Purpose::Call, interruptible)?;
        reply_of::<S>(Waiting::new(&host.core, ticket).await?)
    }

    /// Sends a request whose reply nobody will read.
    pub fn post(&mut self, host: &Host, request: S::Request) -> Result<(), Failure> {
        let ticket = self.send(host, Box::new(request), Purpose::Post, true)?;
        drop(Waiting::new(&host.core, ticket));
        Ok(())
    }

    /// As [`Conn::post`], for a client's own tidying up: its sender vouches that nobody can tell how
    /// late it arrives. Exhaustive search delivers it at once.
    pub fn tidy(&mut self, host: &Host, request: S::Request) {
        if let Ok(ticket) = self.send(host, Box::new(request), Purpose::Tidy, true) {
            drop(Waiting::new(&host.core, ticket));
        }
    }

    #[inline]
    fn send(
        &mut self,
        host: &Host,
        message: Box<S::Request>,
        purpose: Purpose,
        interruptible: bool,
    ) -> Result<Ticket, Failure> {
        let state = &mut *host.core.state.borrow_mut();
        if !state.touch(self.id).open {
            return Err(Failure::Reset);
        }
        let ticket = state.begin(
            Kind::Message {
                serial: self.id.serial,
                interruptible,
            },
            host.request(),
        );
        let link = state.links.of(self.id);
        let serial = link.unanswered.last().map_or(0, |last| last.serial + 1);
        link.unanswered.push(Unanswered {
            serial,
            ticket,
            purpose,
        });
        let service = S::service_time(&message);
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
            let ticket = state.begin(
                Kind::Message {
                    serial: self.id.serial,
                    interruptible: true,
                },
                host.request(),
            );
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
        if !state.takes(|hints| hints.spare) {
            return Some(self);
        }
        state.parts().write(Part::ClientEnd(self.id.serial));
        state.links.of(self.id).spare = true;
        None
    }

    /// As [`Conn::spare`], if the application [has plain sessions](crate::Traits::has_plain_sessions).
    pub fn spare_session(self, host: &Host) -> Option<Conn<S>> {
        let is_plain = (host.core.state.borrow().searched.iter()).any(|own| own.spares_sessions);
        if is_plain {
            self.spare(host)
        } else {
            Some(self)
        }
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
