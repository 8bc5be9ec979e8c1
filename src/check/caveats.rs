//! Names the models' known differences from the real things, where they bear on a verdict.

use locklab_models::settings::STATISTICS;
use locklab_models::{Approximation, Approximations};
use locklab_sim::Fault;

use crate::design::Design;

/// Other plans get one seed for so many runs of the search itself.
const RUNS_PER_SEED: u64 = 8;

/// `common` are those that every failing run had, and `needs` the sets of faults that break it.
pub(super) fn of_a_violation(common: Approximations, needs: &[Vec<Fault>]) -> Vec<String> {
    let can_invent = |one: &Approximation| match one {
        // A story names the plan that it needs, and more deliveries would mend nothing.
        Approximation::Statistics | Approximation::EndlessRedelivery => false,
        // The dead send no heartbeats.
        Approximation::Heartbeats => !needs.iter().flatten().any(|fault| *fault == Fault::Crash),
        _ => true,
    };
    Vec::from_iter(common.iter().filter(can_invent).map(|one| one.to_string()))
}

/// `met` are those that any of so many `runs` had.
pub(super) fn of_held(design: &Design, met: Approximations, runs: u64) -> Vec<String> {
    let caveat = |one: Approximation| match one {
        Approximation::FailedSend | Approximation::Heartbeats => None,
        Approximation::Statistics if design.given.contains_key(STATISTICS.name) => None,
        Approximation::Statistics => {
            let stale = design.clone().set(STATISTICS.name, "stale");
            let broken = stale.first_breach(runs / RUNS_PER_SEED).ok()??;
            Some(format!(
                "{one}. Another plan breaks {broken}: see --set statistics=stale, and pin the plan with FORCE INDEX"
            ))
        }
        _ => Some(one.to_string()),
    };
    met.iter().filter_map(caveat).collect()
}
