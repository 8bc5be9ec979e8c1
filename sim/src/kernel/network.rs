//! Connections as TCP keeps them: two ordered pipes, and a reset that loses what is in them.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::Message;
use crate::time::Time;

/// One direction of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pipe {
    pub link: u32,
    pub toward_server: bool,
}

impl Pipe {
    pub const fn to_server(link: u32) -> Pipe {
        let toward_server = true;
        Pipe {
            link,
            toward_server,
        }
    }

    pub const fn to_client(link: u32) -> Pipe {
        let toward_server = false;
        Pipe {
            link,
            toward_server,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Packet {
    /// A request toward the server, a reply toward the client.
    Call(Call, Box<dyn Message>),
    Push(Box<dyn Message>),
    /// The other end has closed, or the connection has reset.
    End,
}

impl Packet {
    pub fn call(&self) -> Option<Call> {
        match self {
            Packet::Call(call, _) => Some(*call),
            Packet::Push(_) | Packet::End => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Link {
    pub id: ConnId,
    pub server: NodeId,
    /// Whether the server takes the connection to be open.
    pub served: bool,
    /// Whether new packets still get through.
    pub intact: bool,
    /// Set if its client has vanished: when the server may notice.
    pub abandoned_until: Option<Time>,
    /// The request that last used it, and the shape of what it sent.
    pub last_by: Option<RequestId>,
    pub last_shape: u32,
    queues: [SmallVec<[Packet; 1]>; 2],
    /// When the last packet in each direction is due. No later one may be due earlier.
    due: [Time; 2],
}

#[derive(Clone)]
pub(crate) struct Network {
    links: Vec<Link>,
    /// Indexes into `links`, by client node and serial.
    index: Vec<Vec<Option<u32>>>,
    /// How many packets are on their way to servers.
    toward_servers: usize,
}

impl Network {
    pub fn with_room_for(links: usize) -> Network {
        let (links, index) = (Vec::with_capacity(links), Vec::new());
        Network {
            links,
            index,
            toward_servers: 0,
        }
    }

    #[inline]
    pub fn find(&self, conn: ConnId) -> Option<u32> {
        *(self.index.get(conn.client.index())?).get(conn.serial as usize)?
    }

    pub fn open(&mut self, id: ConnId, server: NodeId) -> u32 {
        let link = self.links.len() as u32;
        self.links.push(Link {
            id,
            server,
            served: true,
            intact: true,
            abandoned_until: None,
            last_by: None,
            last_shape: 0,
            queues: Default::default(),
            due: Default::default(),
        });
        let (client, serial) = (id.client.index(), id.serial as usize);
        (self.index).resize_with(self.index.len().max(client + 1), Vec::new);
        let serials = &mut self.index[client];
        serials.resize(serials.len().max(serial + 1), None);
        serials[serial] = Some(link);
        link
    }

    #[inline]
    pub fn link(&self, link: u32) -> &Link {
        &self.links[link as usize]
    }

    #[inline]
    pub fn link_mut(&mut self, link: u32) -> &mut Link {
        &mut self.links[link as usize]
    }

    /// All links, in an order that does not depend on which process opened one first.
    pub fn links(&self) -> impl Iterator<Item = (u32, &Link)> {
        (self.index.iter().flatten().flatten()).map(|&link| (link, self.link(link)))
    }

    /// Queues a packet that could arrive at `earliest`, and returns when it will.
    #[inline(always)]
    pub fn enqueue(&mut self, pipe: Pipe, packet: Packet, earliest: Time) -> Time {
        self.toward_servers += usize::from(pipe.toward_server);
        let (link, way) = (self.link_mut(pipe.link), usize::from(pipe.toward_server));
        link.queues[way].push(packet);
        link.due[way] = link.due[way].max(earliest);
        link.due[way]
    }

    #[inline]
    pub fn first(&self, pipe: Pipe) -> Option<&Packet> {
        self.link(pipe.link).queues[usize::from(pipe.toward_server)].first()
    }

    #[inline]
    pub fn dequeue(&mut self, pipe: Pipe) -> Option<Packet> {
        let queue = &mut self.link_mut(pipe.link).queues[usize::from(pipe.toward_server)];
        let packet = match queue.len() {
            0 | 1 => queue.pop(),
            _ => Some(queue.remove(0)),
        };
        self.toward_servers -= usize::from(pipe.toward_server && packet.is_some());
        packet
    }

    pub fn discard(&mut self, pipe: Pipe) {
        while self.dequeue(pipe).is_some() {}
    }

    pub fn is_clear_toward_servers(&self) -> bool {
        self.toward_servers == 0
    }

    /// The calls that are next to reach their servers, with their links.
    pub fn next_calls(&self) -> impl Iterator<Item = (u32, Call)> {
        let links = (0..).zip(&self.links);
        links.filter_map(|(index, link)| Some((index, link.queues[1].first()?.call()?)))
    }

    /// The calls whose replies are on their way.
    pub fn replies(&self) -> impl Iterator<Item = Call> {
        let packets = self.links.iter().flat_map(|link| &link.queues[0]);
        packets.filter_map(Packet::call)
    }

    /// Returns the server that sent it.
    pub fn discard_reply(&mut self, call: Call) -> Option<NodeId> {
        let link = self.link_mut(self.find(call.conn)?);
        link.queues[0].retain(|packet| packet.call() != Some(call));
        Some(link.server)
    }

    pub fn hash_state(&self, hasher: &mut impl Hasher) {
        // Whether a quiet link is open shows at its client's end.
        let is_quiet =
            |link: &Link| link.served == link.intact && link.queues.iter().all(SmallVec::is_empty);
        for (_, link) in self.links().filter(|(_, link)| !is_quiet(link)) {
            (
                true,
                link.id,
                link.server,
                link.served,
                link.intact,
                link.abandoned_until,
            )
                .hash(hasher);
            for queue in &link.queues {
                queue.len().hash(hasher);
                for packet in queue {
                    std::mem::discriminant(packet).hash(hasher);
                    packet.call().hash(hasher);
                    if let Packet::Call(_, message) | Packet::Push(message) = packet {
                        message.hash(hasher);
                    }
                }
            }
        }
        false.hash(hasher);
    }
}
