//! Names for states and moves that do not depend on the path by which they were reached.

use std::hash::Hash;
use std::time::Duration;

use super::Walk;
use super::moves::{Menu, Move};
use crate::fingerprint::{digest, fingerprint, unordered};
use crate::ids::NodeId;
use crate::kernel::agenda::Step;
use crate::kernel::{Hold, Stage};
use crate::process::Ticket;
use crate::time::Time;

impl Walk<'_, '_> {
    pub fn fingerprint(&self, menu: &Menu) -> u128 {
        let kernel = &*self.kernel;
        let identity = |node, ticket| kernel.process(node).identity(ticket);
        digest(|digest| {
            (kernel.now(), kernel.progress_at, kernel.strikes).hash(digest);
            menu.names.iter().for_each(|name| name.hash.hash(digest));
            (&kernel.stages, &kernel.world.clocks).hash(digest);
            for (stage, home) in kernel.stages.iter().zip(&self.homes) {
                (*stage == Stage::Expected).then_some(home).hash(digest);
            }
            for state in &kernel.world.nodes {
                state.fingerprint().hash(digest);
            }
            for process in &kernel.processes {
                process.fingerprint().hash(digest);
            }
            kernel.network.hash_state(digest);
            let timer = |&(at, node, ticket): &(Time, NodeId, Ticket)| {
                fingerprint((at.max(kernel.now()), node, identity(node, ticket)))
            };
            unordered(self.timers.iter().map(timer)).hash(digest);
            unordered(kernel.holds.iter().map(|hold| self.name_hold(hold))).hash(digest);
            kernel.observer.hash_state(digest);
        })
    }

    /// The one part of a state that its fingerprint leaves out. It only matters to a run that goes on
    /// until its horizon.
    pub fn longest_deadline(&self) -> Duration {
        self.kernel.longest
    }

    fn name_hold(&self, hold: &Hold) -> u128 {
        let held =
            (hold.point).and_then(|point| self.kernel.process(point.node).identity(point.ticket));
        fingerprint((hold.strike, hold.since, hold.earliest_end, held))
    }

    /// Histories hash the names of types, which differ between builds. They go in the low half, so
    /// that moves sort alike in all builds.
    pub(super) fn name(&self, chosen: Move) -> u128 {
        let kernel = &*self.kernel;
        let mut history = 0;
        let stable = digest(|digest| {
            std::mem::discriminant(&chosen).hash(digest);
            let step = match chosen {
                Move::Advance(_) | Move::End(_) => return,
                Move::Strike(strike) => return strike.hash(digest),
                Move::Take(step) => step,
            };
            std::mem::discriminant(&step).hash(digest);
            match step {
                Step::Deliver(pipe) => {
                    (kernel.network.link(pipe.link).id, pipe.toward_server).hash(digest)
                }
                Step::Timer(node, ticket) => {
                    history = kernel.process(node).identity(ticket).unwrap_or(0);
                    (node, kernel.process(node).waiter(ticket)).hash(digest)
                }
                Step::Wake(node) => node.hash(digest),
                Step::Arrive(request) | Step::Start(_, request) => request.hash(digest),
                Step::Heal(number) => {
                    for hold in kernel.holds.iter().filter(|hold| hold.number == number) {
                        history = self.name_hold(hold);
                        hold.strike.hash(digest);
                    }
                }
            }
        });
        stable << 64 | history >> 64
    }
}
