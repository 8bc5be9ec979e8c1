//! What is due when.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::network::Pipe;
use crate::ids::{NodeId, RequestId};
use crate::process::Ticket;
use crate::time::Time;

/// Something that the kernel can do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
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
}

struct Entry {
    at: Time,
    /// Breaks ties in the order of scheduling.
    order: u32,
    step: Step,
}

impl Entry {
    #[inline]
    fn key(&self) -> u128 {
        u128::from(self.at.as_micros()) << 32 | u128::from(self.order)
    }
}

impl Ord for Entry {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(&self.key())
    }
}

impl PartialOrd for Entry {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Entry {}

/// Deliveries are few and soon; timers are many, far off and mostly given up. Apart, each
/// delivery sifts through a small heap.
#[derive(Default)]
pub(super) struct Agenda {
    deliveries: BinaryHeap<Entry>,
    others: BinaryHeap<Entry>,
    scheduled: u32,
    /// The size of `others` at which sweeping out dead timers pays.
    sweep_at: usize,
}

impl Agenda {
    #[inline]
    pub fn push(&mut self, at: Time, step: Step) {
        self.scheduled = self.scheduled.wrapping_add(1);
        let order = self.scheduled;
        let heap = match step {
            Step::Deliver(_) => &mut self.deliveries,
            _ => &mut self.others,
        };
        heap.push(Entry { at, order, step });
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(Time, Step)> {
        let heap = if self.deliveries.peek() > self.others.peek() {
            &mut self.deliveries
        } else {
            &mut self.others
        };
        heap.pop().map(|entry| (entry.at, entry.step))
    }

    /// The timers, live or not, in the order in which they were set.
    pub fn timers(&self) -> Vec<(Time, NodeId, Ticket)> {
        let mut entries: Vec<&Entry> = self.others.iter().collect();
        entries.sort_unstable_by_key(|entry| entry.order);
        let timer = |entry: &Entry| match entry.step {
            Step::Timer(node, ticket) => Some((entry.at, node, ticket)),
            _ => None,
        };
        entries.into_iter().filter_map(timer).collect()
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.others.len() > self.sweep_at + 64
    }

    pub fn sweep(&mut self, mut is_live: impl FnMut(Time, Step) -> bool) {
        self.others.retain(|entry| is_live(entry.at, entry.step));
        self.sweep_at = 2 * self.others.len();
    }
}
