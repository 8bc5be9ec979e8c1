//! The faults that are enabled in a state.

use super::{Execution, Transition};
use crate::faults::{Fault, Faults, InjectedFault, Place, Site, Targets};
use crate::ids::{NodeId, RequestId};
use crate::kernel::{QueuedEvent, Stage};
use crate::time::micros;

impl Execution<'_, '_> {
    /// A stall that stops nothing yet can as well begin when it first does, so stalls are listed only
    /// against the steps that are enabled now. Each comes with that step.
    pub(super) fn list_faults(
        &self,
        due: impl Iterator<Item = Transition>,
    ) -> Vec<(InjectedFault, Option<Transition>)> {
        let (kernel, mut faults) = (&*self.kernel, Vec::new());
        if !kernel.may_strike() {
            return faults;
        }
        let site = |process, by, place| Site {
            process,
            by,
            shape: 0,
            place,
        };
        let stalls = kernel.setup.faults.intersection(Faults::STALLS);
        for transition in due {
            let (step, site) = match transition {
                Transition::Take(step @ QueuedEvent::Timer(node, _)) => {
                    (step, site(node, None, Place::Timer))
                }
                Transition::Take(step @ QueuedEvent::Deliver(pipe)) => {
                    let client = kernel.network.link(pipe.link).id.client;
                    (step, site(client, None, kernel.place_of(pipe)))
                }
                _ => continue,
            };
            for fault in stalls.iter().flat_map(|kind| kernel.possible(kind, site)) {
                // With one server, all cuts around a process are alike. A replay needs the whole list.
                let is_repeat = matches!(fault, InjectedFault::Partition { from: Some(_), .. })
                    && kernel.server_count() == 1
                    && kernel.cache.is_some();
                if kernel.stops(fault, step) && !is_repeat {
                    faults.push((fault, Some(transition)));
                }
            }
        }
        let mut add = |fault| {
            if !faults.contains(&(fault, None)) {
                faults.push((fault, None));
            }
        };
        for kind in kernel
            .setup
            .faults
            .intersection(Place::Between.offers())
            .iter()
        {
            for (process, by) in self.victims(kind) {
                for fault in kernel.possible(kind, site(process, by, Place::Between)) {
                    match fault {
                        InjectedFault::Jump { node, .. } => self.jumps(node).for_each(&mut add),
                        fault => add(fault),
                    }
                }
            }
        }
        faults
    }

    fn victims(&self, kind: Fault) -> Vec<(NodeId, Option<RequestId>)> {
        if kind != Fault::Cancel {
            return self
                .kernel
                .setup
                .processes()
                .map(|node| (node, None))
                .collect();
        }
        let running = |(nth, stage): (u32, &Stage)| match stage {
            Stage::Running(node) => Some((*node, Some(RequestId(nth)))),
            _ => None,
        };
        (0..).zip(&self.kernel.stages).filter_map(running).collect()
    }

    /// A jump is `skew` either way, or reaches a deadline.
    fn jumps(&self, node: NodeId) -> impl Iterator<Item = InjectedFault> {
        let (kernel, setup) = (&*self.kernel, self.kernel.setup);
        let due = kernel
            .world
            .nodes
            .get(node.index())
            .and_then(|state| state.due);
        let to_due = due.map(|due| due - kernel.now());
        let deadlines = to_due
            .into_iter()
            .chain(self.survey.deadlines.iter().copied());
        let forward = deadlines.filter(|size| *size <= setup.delay_max());
        let skew = micros(setup.skew) as i64;
        let sizes = [skew, -skew]
            .into_iter()
            .chain(forward.map(|size| micros(size) as i64));
        let sizes = sizes.filter(move |size| *size != 0 && !kernel.is_down(node));
        sizes.map(move |micros| InjectedFault::Jump { node, micros })
    }
}
