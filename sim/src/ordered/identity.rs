//! Names for states and transitions that do not depend on the path by which they were reached.

use std::hash::Hash;
use std::time::Duration;

use super::Execution;
use super::enabled::{Enabled, Transition};
use crate::fingerprint::{digest, fingerprint, short_hash, unordered};
use crate::ids::NodeId;
use crate::kernel::{ActiveFault, QueuedEvent, Stage};
use crate::process::Ticket;
use crate::time::Time;

impl Execution<'_, '_> {
    pub fn fingerprint(&self, enabled: &Enabled) -> u128 {
        let kernel = &*self.kernel;
        digest(|digest| {
            (kernel.now(), kernel.progress_at, kernel.strikes).hash(digest);
            enabled.names.iter().for_each(|name| name.hash.hash(digest));
            self.pending_stored_deadlines().hash(digest);
            (&kernel.stages, &kernel.world.clocks, &self.unheard).hash(digest);
            for (stage, home) in kernel.stages.iter().zip(&self.homes) {
                (*stage == Stage::Expected).then_some(home).hash(digest);
            }
            for state in &kernel.world.nodes {
                state.fingerprint().hash(digest);
            }
            for process in &kernel.processes {
                process.cached().fingerprint().hash(digest);
            }
            kernel.network.hash_state(digest);
            let timer = |&(at, node, ticket): &(Time, NodeId, Ticket)| {
                fingerprint((at.max(kernel.now()), node, self.identity(node, ticket)))
            };
            unordered(self.timers.iter().map(timer)).hash(digest);
            unordered(kernel.active.iter().map(|fault| self.name_fault(fault))).hash(digest);
            kernel.observer.hash_state(digest);
        })
    }

    /// The one part of a state that its fingerprint leaves out. It only matters to a run that goes on
    /// until its horizon.
    pub fn longest_deadline(&self) -> Duration {
        self.kernel.longest
    }

    fn identity(&self, node: NodeId, ticket: Ticket) -> Option<u128> {
        Some(self.kernel.process(node).cached().wait(ticket)?.identity)
    }

    fn name_fault(&self, fault: &ActiveFault) -> u128 {
        let held = (fault.point).and_then(|point| self.identity(point.node, point.ticket));
        fingerprint((fault.strike, fault.since, fault.earliest_end, held))
    }

    /// Histories hash the names of types, which differ between builds. They go in the low half, so
    /// that transitions sort alike in all builds.
    pub(super) fn name(&self, chosen: Transition) -> u128 {
        let sort = std::mem::discriminant(&chosen);
        let (stable, history) = match chosen {
            Transition::Advance(_) | Transition::End(_) => (short_hash(sort), 0),
            Transition::InjectedFault(strike) => (short_hash((sort, strike)), 0),
            Transition::Take(step) => {
                let (subject, history) = self.subject_of(step);
                let stable = short_hash((sort, std::mem::discriminant(&step), subject));
                (stable, history)
            }
        };
        u128::from(stable) << 64 | history >> 64
    }

    /// A hash of what a step is about, and one of that subject's history.
    fn subject_of(&self, step: QueuedEvent) -> (u64, u128) {
        let kernel = &*self.kernel;
        match step {
            QueuedEvent::Deliver(pipe) => {
                let conn = kernel.network.link(pipe.link).id;
                (short_hash((conn, pipe.toward_server)), 0)
            }
            QueuedEvent::Timer(node, ticket) => (
                short_hash((node, kernel.process(node).waiter(ticket))),
                self.identity(node, ticket).unwrap_or(0),
            ),
            QueuedEvent::Call => (0, 0),
            QueuedEvent::Wake(node) => (short_hash(node), 0),
            QueuedEvent::Arrive(request) | QueuedEvent::Start(_, request) => {
                (short_hash(request), 0)
            }
            QueuedEvent::Heal(number) => {
                let fault = kernel.active.iter().find(|fault| fault.number == number);
                let fault = fault.expect("only an active fault heals");
                (short_hash(fault.strike), self.name_fault(fault))
            }
        }
    }
}
