//! What lets the search skip schedules: equal states, and steps that commute.

use std::hash::Hash;

use super::moves::Move;
use crate::fingerprint::{digest, fingerprint, unordered};
use crate::ids::NodeId;
use crate::kernel::agenda::Step;
use crate::kernel::network::{Packet, Pipe};
use crate::kernel::{Hold, Kernel};
use crate::process::Ticket;
use crate::time::Time;

impl Kernel<'_> {
    /// A delivery that nobody can tell from its absence: a reply that is no longer awaited, or a
    /// client's own tidying up. It is made at once, and is no choice.
    pub(super) fn inert_delivery(&self) -> Option<Pipe> {
        let both_ways = |(link, _)| {
            [false, true].map(|toward_server| Pipe {
                link,
                toward_server,
            })
        };
        self.network
            .links()
            .flat_map(both_ways)
            .find(|pipe| match self.network.first(*pipe) {
                Some(Packet::Call(call, _)) => {
                    self.process(call.conn.client)
                        .is_inert(*call, pipe.toward_server)
                        && !self.is_blocked(Step::Deliver(*pipe))
                }
                _ => false,
            })
    }

    /// Partial-order reduction. A reply that is its family's only possible input, and that makes it
    /// touch nothing shared and tell no checker, commutes with every other move. So runs that take
    /// it first stand for all. While a fault may still strike, nothing commutes.
    pub(super) fn sole_input(
        &self,
        chosen: Move,
        timers: &[(Time, NodeId, Ticket)],
    ) -> Option<NodeId> {
        let Move::Take(Step::Deliver(pipe)) = chosen else {
            return None;
        };
        let Some(Packet::Call(call, _)) = self.network.first(pipe) else {
            return None;
        };
        let node = call.conn.client;
        let due = timers
            .iter()
            .filter(|timer| timer.0 <= self.now() && timer.1 == node);
        let due: Vec<Ticket> = due.map(|timer| timer.2).collect();
        let alone = !pipe.toward_server && self.process(node).waits_only_for(*call, &due);
        (alone && !self.may_strike()).then_some(node)
    }

    pub(super) fn fingerprint(&self, timers: &[(Time, NodeId, Ticket)]) -> u128 {
        let identity = |node, ticket| self.process(node).identity(ticket);
        digest(|digest| {
            (self.now(), self.progress_at, self.strikes).hash(digest);
            (&self.stages, &self.world.clocks).hash(digest);
            for state in &self.world.nodes {
                state.server.hash_state(digest);
            }
            for process in &self.processes {
                process.fingerprint().hash(digest);
            }
            self.network.hash_state(digest);
            let timer = |&(at, node, ticket): &(Time, NodeId, Ticket)| {
                fingerprint((at.max(self.now()), node, identity(node, ticket)))
            };
            unordered(timers.iter().map(timer)).hash(digest);
            let hold = |hold: &Hold| {
                let held = hold
                    .point
                    .and_then(|point| identity(point.node, point.ticket));
                fingerprint((hold.strike, hold.since, hold.earliest_end, held))
            };
            unordered(self.holds.iter().map(hold)).hash(digest);
            self.observer.hash_state(digest);
        })
    }
}
