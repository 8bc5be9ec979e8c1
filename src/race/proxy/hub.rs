//! All connections through the proxy: which calls it holds, and what it has to tell.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::BytesMut;

use super::codec::{Received, Sent};
use super::link::{Awaited, Link, Outgoing};
use super::{Arrival, Event, Instance, LinkId, Ticket};
use crate::race::call::{Call, Content, Role, Server};
use crate::race::data::Catalog;

/// So much of a connection's chatter is kept for the call that follows it.
const CHATTER_MAX: usize = 8;

#[derive(Default)]
pub(in crate::race) struct Hub {
    pub(super) links: BTreeMap<LinkId, Link>,
    pub catalog: Arc<Catalog>,
    /// Whether calls that touch data are held, and told as events.
    is_holding: bool,
    tickets: u64,
    pub events: VecDeque<Event>,
    /// The tables that writes have named, since this was last emptied.
    pub written: BTreeSet<String>,
    /// The servers that the application has connected to.
    pub reached: BTreeSet<Server>,
    /// How many calls have touched data.
    pub calls: u64,
    /// Why a connection was last refused.
    pub complaint: Option<String>,
}

impl Hub {
    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    pub(super) fn read_client(&mut self, id: LinkId, input: &mut BytesMut) -> io::Result<()> {
        loop {
            let ticket = self.ticket();
            let link = self.links.get_mut(&id).ok_or(io::ErrorKind::NotConnected)?;
            let (bytes, held_as, reply) = match link.codec.read_client(input)? {
                None => return Ok(()),
                Some(Sent::Declined(answer)) => {
                    link.answer(answer.into(), None);
                    continue;
                }
                Some(Sent::Relayed(bytes)) => {
                    let _ = link.to_server.send(bytes);
                    continue;
                }
                Some(Sent::Unanswered(bytes)) => (bytes, None, None),
                Some(Sent::Call(bytes, content)) => {
                    let has_statements = matches!(&content, Content::Sql(all) if !all.is_empty());
                    let call = Call::new(content, &self.catalog);
                    if call.role == Role::Chatter || call.ends_a_transaction() && !link.is_at_work {
                        if call.sets_the_isolation_level() {
                            link.isolation = Some(call);
                        } else if has_statements {
                            link.chatter
                                .drain(..link.chatter.len().saturating_sub(CHATTER_MAX));
                            link.chatter.push(call);
                        }
                        (bytes, None, Some(Awaited::Soon))
                    } else {
                        self.calls += 1;
                        if call.role == Role::Write {
                            self.written.extend(call.names.iter().cloned());
                        }
                        let is_sql = link.server == Server::Database;
                        let arrival = Arrival {
                            ticket,
                            link: id,
                            instance: link.instance,
                            session: link.codec.session(),
                            chatter: (link
                                .isolation
                                .clone()
                                .filter(|_| !link.is_at_work)
                                .into_iter())
                            .chain(link.chatter.drain(..))
                            .collect(),
                            continues: std::mem::replace(&mut link.is_at_work, is_sql),
                            call: Arc::new(call),
                        };
                        self.events
                            .extend(self.is_holding.then_some(Event::Arrived(arrival)));
                        (
                            bytes,
                            self.is_holding.then_some(ticket),
                            Some(Awaited::Whenever),
                        )
                    }
                }
            };
            link.outgoing.push_back(Outgoing {
                bytes,
                held_as,
                reply,
            });
            link.flush();
        }
    }

    pub(super) fn read_server(&mut self, id: LinkId, input: &mut BytesMut) -> io::Result<()> {
        loop {
            let ticket = self.ticket();
            let link = self.links.get_mut(&id).ok_or(io::ErrorKind::NotConnected)?;
            match link.codec.read_server(input)? {
                None => return Ok(()),
                Some(Received::Pushed(bytes)) if self.is_holding => {
                    self.events.push_back(Event::Pushed(ticket, link.instance));
                    link.answer(bytes, Some(ticket))
                }
                Some(Received::Relayed(bytes) | Received::Pushed(bytes)) => {
                    link.answer(bytes, None)
                }
                Some(Received::Reply(bytes, reply)) => {
                    let awaited = link.awaited.pop_front();
                    link.is_at_work &= reply.in_transaction
                        || !link.outgoing.is_empty()
                        || !link.awaited.is_empty();
                    match awaited {
                        Some(Awaited::Held(ticket)) => {
                            self.events.push_back(Event::Replied(ticket, reply));
                            link.answer(bytes, Some(ticket))
                        }
                        _ => link.answer(bytes, None),
                    }
                }
            }
        }
    }

    /// One side has closed. What the other was sent before still reaches it.
    pub(super) fn close(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.free(|_| true);
        }
        self.cut(id);
    }

    /// Resets a connection. All that is held on it is lost.
    pub fn cut(&mut self, id: LinkId) {
        if self.links.remove(&id).is_some() && self.is_holding {
            self.events.push_back(Event::Closed(id));
        }
    }

    pub fn cut_all_of(&mut self, instance: Instance) {
        let own = self
            .links
            .iter()
            .filter(|(_, link)| link.instance == instance);
        for id in Vec::from_iter(own.map(|(id, _)| *id)) {
            self.cut(id);
        }
    }

    pub fn hold(&mut self) {
        self.is_holding = true;
    }

    /// Holds nothing from now on.
    pub fn open(&mut self) {
        self.is_holding = false;
        for event in std::mem::take(&mut self.events) {
            if let Event::Arrived(Arrival { call, .. }) = event
                && call.role == Role::Write
            {
                self.written.extend(call.names.iter().cloned());
            }
        }
        self.links.values_mut().for_each(|link| link.free(|_| true));
    }

    /// Sends a call to its server, and holds the reply.
    pub fn forward(&mut self, arrival: &Arrival) {
        let Some(link) = self.links.get_mut(&arrival.link) else {
            return;
        };
        for next in link
            .outgoing
            .iter_mut()
            .filter(|next| next.held_as == Some(arrival.ticket))
        {
            (next.held_as, next.reply) = (None, Some(Awaited::Held(arrival.ticket)));
        }
        link.flush();
    }

    /// Lets a call, its reply or a pushed message go on.
    pub fn free(&mut self, ticket: Ticket) {
        self.links
            .values_mut()
            .for_each(|link| link.free(|own| own == ticket));
    }

    /// The held call or reply that stands in this call's way on its connection.
    pub fn ahead_of(&self, arrival: &Arrival) -> Option<Ticket> {
        let link = self.links.get(&arrival.link)?;
        let calls = link.outgoing.iter().filter_map(|next| next.held_as);
        let mut held = link
            .incoming
            .iter()
            .filter_map(|(_, held)| *held)
            .chain(calls);
        held.next().filter(|first| *first != arrival.ticket)
    }

    /// Whether the application waits for an answer that is on its way.
    pub fn is_busy(&self) -> bool {
        self.links.values().any(Link::is_busy)
    }

    /// Whether a statement or a transaction is under way.
    pub fn is_at_work(&self) -> bool {
        self.links.values().any(|link| link.is_at_work)
    }
}
