//! What is due when.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::network::Pipe;
use crate::ids::{NodeId, RequestId};
use crate::process::Ticket;
use crate::time::Time;

/// Something that the kernel can do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueuedEvent {
    /// Deliver whatever is first in a pipe. The packet stays in the pipe until then, so no
    /// shuffling of these steps can reorder a connection.
    Deliver(Pipe),
    Timer(NodeId, Ticket),
    /// A server's own deadline.
    Wake(NodeId),
    Arrive(RequestId),
    /// A request that has arrived begins to run.
    Start(NodeId, RequestId),
    /// The fault with this number ends.
    Heal(u32),
    /// A request that was waiting for its turn is let in.
    Call,
}

/// A time, the order of scheduling that breaks ties, and 32 bits that name the step. As one
/// integer it is compared without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key(u128);

impl Key {
    fn at(self) -> Time {
        Time::from_micros((self.0 >> 64) as u64)
    }

    fn order(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn name(self) -> u32 {
        self.0 as u32
    }
}

/// Timers of one length come in order, and so need no heap.
#[derive(Clone, Default)]
struct Queue {
    in_order: VecDeque<Key>,
    rest: BinaryHeap<Reverse<Key>>,
    /// The least of all.
    first: Option<Key>,
}

impl Queue {
    #[inline]
    fn push(&mut self, key: Key) {
        self.first = Some(self.first.map_or(key, |first| first.min(key)));
        match self.in_order.back() {
            Some(last) if key < *last => self.rest.push(Reverse(key)),
            _ => self.in_order.push_back(key),
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Key> {
        let first = self.first?;
        if self
            .in_order
            .pop_front_if(|front| *front == first)
            .is_none()
        {
            self.rest.pop();
        }
        self.find_first();
        Some(first)
    }

    #[inline]
    fn find_first(&mut self) {
        self.first = match (self.in_order.front(), self.rest.peek()) {
            (Some(one), Some(Reverse(other))) => Some(*one.min(other)),
            (one, other) => one.or(other.map(|key| &key.0)).copied(),
        };
    }

    fn len(&self) -> usize {
        self.in_order.len() + self.rest.len()
    }

    fn keys(&self) -> impl Iterator<Item = Key> {
        (self.in_order.iter().copied()).chain(self.rest.iter().map(|key| key.0))
    }

    fn retain(&mut self, mut keep: impl FnMut(Key) -> bool) {
        self.in_order.retain(|key| keep(*key));
        self.rest.retain(|key| keep(key.0));
        self.find_first();
    }
}

/// Deliveries are few and soon; timers are many, far off and mostly given up. Apart, each
/// delivery sifts through a small heap.
#[derive(Clone, Default)]
pub(crate) struct EventQueue {
    /// Named by their pipes.
    deliveries: BinaryHeap<Reverse<Key>>,
    /// Named by their places in `steps`.
    others: Queue,
    steps: Vec<QueuedEvent>,
    vacant: Vec<u32>,
    scheduled: u32,
    /// The size of `others` at which sweeping out dead timers pays.
    sweep_at: usize,
}

impl EventQueue {
    #[inline(always)]
    pub fn push(&mut self, at: Time, step: QueuedEvent) {
        self.scheduled = self.scheduled.wrapping_add(1);
        let when = u128::from(at.as_micros()) << 64 | u128::from(self.scheduled) << 32;
        let key = |name: u32| Key(when | u128::from(name));
        if let QueuedEvent::Deliver(pipe) = step {
            return (self.deliveries)
                .push(Reverse(key(pipe.link << 1 | u32::from(pipe.toward_server))));
        }
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() as u32 - 1
        });
        self.steps[place as usize] = step;
        self.others.push(key(place));
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(Time, QueuedEvent)> {
        if self.deliveries.peek().copied() > self.others.first.map(Reverse) {
            let Reverse(key) = self.deliveries.pop()?;
            let (link, toward_server) = (key.name() >> 1, key.name() & 1 == 1);
            return Some((
                key.at(),
                QueuedEvent::Deliver(Pipe {
                    link,
                    toward_server,
                }),
            ));
        }
        let key = self.others.pop()?;
        self.vacant.push(key.name());
        Some((key.at(), self.steps[key.name() as usize]))
    }

    /// Whether nothing is on its way, and nothing else is due by `now`.
    #[inline]
    pub fn is_idle_at(&self, now: Time) -> bool {
        self.deliveries.is_empty() && self.others.first.is_none_or(|key| key.at() > now)
    }

    /// The timers, live or not, in the order in which they were set.
    pub fn timers(&self) -> Vec<(Time, NodeId, Ticket)> {
        let mut keys: Vec<Key> = self.others.keys().collect();
        keys.sort_unstable_by_key(|key| key.order());
        let timer = |key: Key| match self.steps[key.name() as usize] {
            QueuedEvent::Timer(node, ticket) => Some((key.at(), node, ticket)),
            _ => None,
        };
        keys.into_iter().filter_map(timer).collect()
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.others.len() > self.sweep_at + 64
    }

    pub fn sweep(&mut self, mut is_live: impl FnMut(Time, QueuedEvent) -> bool) {
        self.others.retain(|key| {
            let live = is_live(key.at(), self.steps[key.name() as usize]);
            if !live {
                self.vacant.push(key.name());
            }
            live
        });
        self.sweep_at = 2 * self.others.len();
    }
}
