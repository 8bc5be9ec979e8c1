//! One connection through the proxy. Both directions keep their order, whatever is held.

use std::collections::VecDeque;

use bytes::BytesMut;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::AbortHandle;

use super::codec::Codec;
use super::{Instance, Ticket};
use crate::race::call::{Call, Server};

/// What becomes of a reply.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    /// It goes on at once. Until it comes, the application is not idle.
    Soon,
    /// It goes on at once, and may be long in coming.
    Whenever,
    Held(Ticket),
}

pub(super) struct Outgoing {
    pub bytes: BytesMut,
    pub held_as: Option<Ticket>,
    pub reply: Option<Awaited>,
}

pub(super) struct Link {
    pub server: Server,
    pub instance: Instance,
    pub codec: Box<dyn Codec>,
    pub to_server: UnboundedSender<BytesMut>,
    pub to_client: UnboundedSender<BytesMut>,
    pub readers: Vec<AbortHandle>,
    /// What the client has sent, from the first call that is held.
    pub outgoing: VecDeque<Outgoing>,
    /// The calls that the server has.
    pub awaited: VecDeque<Awaited>,
    /// What the server has sent, from the first reply that is held.
    pub incoming: VecDeque<(BytesMut, Option<Ticket>)>,
    /// A call that touches data has come since the last transaction ended.
    pub is_at_work: bool,
    /// The statements that touched no data, since the last one that did.
    pub chatter: Vec<Call>,
    /// The last of them that set a level for the whole session.
    pub isolation: Option<Call>,
}

impl Link {
    /// Passes on all that is no longer held. A side that has gone is noticed by its reader.
    pub fn flush(&mut self) {
        while let Some(next) = self.outgoing.pop_front_if(|next| next.held_as.is_none()) {
            self.awaited.extend(next.reply);
            let _ = self.to_server.send(next.bytes);
        }
        while let Some((bytes, _)) = self.incoming.pop_front_if(|(_, held)| held.is_none()) {
            let _ = self.to_client.send(bytes);
        }
    }

    /// Lets go of each call and reply for which `is_free` is true.
    pub fn free(&mut self, is_free: impl Fn(Ticket) -> bool) {
        for next in self
            .outgoing
            .iter_mut()
            .filter(|next| next.held_as.is_some_and(&is_free))
        {
            (next.held_as, next.reply) = (None, Some(Awaited::Whenever));
        }
        for awaited in &mut self.awaited {
            if matches!(awaited, Awaited::Held(ticket) if is_free(*ticket)) {
                *awaited = Awaited::Whenever;
            }
        }
        for (_, held) in &mut self.incoming {
            held.take_if(|ticket| is_free(*ticket));
        }
        self.flush();
    }

    pub fn is_busy(&self) -> bool {
        self.codec.is_logging_in() || self.awaited.front() == Some(&Awaited::Soon)
    }

    pub fn answer(&mut self, bytes: BytesMut, held_as: Option<Ticket>) {
        self.incoming.push_back((bytes, held_as));
        self.flush();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.readers.iter().for_each(AbortHandle::abort);
    }
}
