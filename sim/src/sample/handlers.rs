//! Learns which single faults lead to code that changes something and that no fault-free run reaches,
//! such as a fallback in a `catch`. A second fault, or a rival, can then be aimed at that code.

use rustc_hash::FxHashSet;

use super::fault_plan::{FaultPlan, name_of};
use super::scout::{Scout, observe};
use super::staging::Staging;
use super::visits::Scouting;
use crate::faults::{Fault, Faults, Place};
use crate::survey::{Handler, Prelude};
use crate::system::{System, Variant};

/// These end in an error or lose data. The first few that a site offers are tried.
const KINDS: [Fault; 10] = {
    use Fault::*;
    [
        Throw, Drop, Delay, Restart, Evict, Cancel, Failover, Partition, Pause, Slow,
    ]
};
const KINDS_AT_A_SITE: usize = 3;
const MESSAGES: u64 = 15_000;

impl Scout<'_> {
    /// Call it once all fault-free sites are known.
    pub(super) fn handlers(&mut self, faults: Faults) {
        let system = Variant::new(self.system, |setup| setup.max_faults = 1);
        let plain = (0..self.survey.requests.len()).map(Prelude::of_kind);
        let openings: Vec<_> = plain.chain(self.survey.preludes.iter().cloned()).collect();
        let (mut tried, mut seen, mut messages) = (FxHashSet::default(), FxHashSet::default(), 0);
        for prelude in openings {
            let staging = Staging::alike_after(&self.survey, &prelude, 1);
            let run = |faults: FaultPlan| {
                let mut scouting = Scouting::default();
                let (messages, _) =
                    observe(&system, Some(staging.clone()), faults, &mut scouting, 0);
                (messages, scouting.visits)
            };
            let (_, mut visits) = run(FaultPlan::default());
            visits.retain(|visit| {
                let is_a_reply = matches!(
                    visit.site.place,
                    Place::Message {
                        toward_server: false,
                        ..
                    }
                );
                visit.site.by.is_some_and(|by| staging.racers.contains(&by)) && !is_a_reply
            });
            for visit in visits
                .iter()
                .filter(|visit| tried.insert(name_of(visit.site)))
            {
                let offered = visit.site.place.offers().intersection(faults);
                let kinds = KINDS.into_iter().filter(|kind| offered.contains(*kind));
                for fault in kinds.take(KINDS_AT_A_SITE) {
                    if messages > MESSAGES || system.setup().stop.is_set() {
                        return;
                    }
                    let mut handler = Handler {
                        prelude: prelude.clone(),
                        fault,
                        site: name_of(visit.site),
                        beyond: Vec::new(),
                    };
                    let (more, mut beyond) = run(FaultPlan::toward(&handler, system.setup(), 1));
                    messages += more;
                    beyond.retain(|visit| !self.survey.known.contains(&name_of(visit.site)));
                    let effects = beyond.iter().filter(|visit| visit.has_effect);
                    if effects
                        .filter(|visit| seen.insert(name_of(visit.site)))
                        .count()
                        > 0
                    {
                        let sites = beyond.iter().map(|visit| visit.site);
                        (handler.beyond)
                            .extend(sites.map(|site| (name_of(site), site.place.offers())));
                        self.survey.handlers.push(handler);
                    }
                }
            }
        }
    }
}
