//! Packets on their way: sending, latency, and arrival.

use super::network::{Link, Packet, Pipe};
use super::queue::QueuedEvent;
use super::{Kernel, Schedule, owner};
use crate::choices::{HOLD_UP_MICROS, HOLD_UP_ODDS, Series};
use crate::footprint::Part;
use crate::process::{Inbound, Input};
use crate::time::{Span, Time, micros};

/// The odds of a sampled run's latencies.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    Jitter,
    /// Always the least, for requests that only set the scene.
    Plain,
    /// Some requests are always slow and the others always quick: one bit for each of 64. Some races
    /// need one thread to lose several steps in a row, which independent jitter rarely does.
    Stragglers(u64),
}

impl Kernel<'_> {
    /// The step under way puts something on a connection, or takes something off it.
    #[inline]
    pub(crate) fn use_link(&self, link: u32, at_server: bool) {
        if self.parts(None).are_recorded() {
            let Link { id, server, .. } = *self.network.link(link);
            let end = [Part::ClientEnd, Part::ServerEnd][usize::from(at_server)];
            self.parts(id.client).write(end(id.serial));
            self.parts(id.client).read(Part::Reachable);
            self.parts(server).read(Part::Reachable);
        }
    }

    #[inline]
    pub(crate) fn deliver(&mut self, pipe: Pipe) {
        let Some(packet) = self.network.dequeue(pipe) else {
            return;
        };
        self.use_link(pipe.link, pipe.toward_server);
        self.messages += u64::from(!matches!(packet, Packet::End));
        if pipe.toward_server {
            return self.deliver_to_server(pipe.link, packet);
        }
        let conn = self.network.link(pipe.link).id;
        let inbound = match packet {
            Packet::Call(call, reply) => Inbound::Reply(call, reply),
            Packet::Push(message) => Inbound::Push(message),
            Packet::End => Inbound::Reset,
        };
        self.feed(conn.client, Input::Receive(conn, inbound));
    }

    /// One end closes a connection: what it already sent still arrives.
    pub(crate) fn close(&mut self, link: u32, toward_server: bool) {
        let pipe = Pipe {
            link,
            toward_server,
        };
        self.transmit(pipe, Packet::End, Span::ZERO);
        self.use_link(link, toward_server);
        self.network.link_mut(link).intact = false;
    }

    #[inline]
    pub(crate) fn transmit(&mut self, pipe: Pipe, packet: Packet, service: Span) {
        self.use_link(pipe.link, !pipe.toward_server);
        if !self.network.link(pipe.link).intact {
            return;
        }
        if self.schedule == Schedule::Ordered {
            self.network.enqueue(pipe, packet, self.now());
            return;
        }
        let latency = self.latency(pipe, service);
        let earliest = Time::from_micros(self.now().as_micros().saturating_add(latency));
        let due = self.network.enqueue(pipe, packet, earliest);
        self.queue.push(due, QueuedEvent::Deliver(pipe));
    }

    /// In microseconds.
    #[inline]
    fn latency(&mut self, pipe: Pipe, service: Span) -> u64 {
        if self.is_instant || self.latency_micros.1 == 0 {
            return 0;
        }
        let (mut least, mut most) = self.latency_micros;
        if !service.max.is_zero() {
            (least, most) = (least + micros(service.min), most + micros(service.max));
        }
        let width = most.saturating_sub(least);
        let link = self.network.link(pipe.link);
        let series = Series::new("latency", owner(link.id.client, link.last_by));
        let hold_up = if pipe.toward_server {
            HOLD_UP_MICROS
        } else {
            0
        };
        let extra =
            (self.choices.borrow_mut()).choose(series, width + hold_up, |rng| match self.pace {
                Pace::Plain => 0,
                Pace::Stragglers(slow) if slow >> (series.owner % 64) & 1 == 1 => {
                    width - rng.up_to(width / 4) + rng.up_to(hold_up)
                }
                Pace::Stragglers(_) => rng.up_to(width / 4),
                Pace::Jitter if hold_up > 0 && rng.one_in(HOLD_UP_ODDS) => {
                    rng.up_to(width) + rng.up_to(hold_up)
                }
                Pace::Jitter => rng.up_to(width),
            });
        least + extra
    }
}
