//! Names the models' known differences from the real things, and the search's blind spots, where they bear
//! on a verdict.

use locklab_models::settings::STATISTICS;
use locklab_models::{Approximation, Approximations};
use locklab_sim::{Fault, System};

use crate::design::{Built, Design};

/// Other plans get one seed for so many runs of the search itself.
const RUNS_PER_SEED: u64 = 8;

/// A default search seldom repeats a fault more often.
const TRIES_MAX: u32 = 256;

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

/// What a search that found nothing has not tried.
pub(super) fn of_the_search(built: &Built) -> Vec<String> {
    let (setup, mut caveats) = (&built.blueprint.setup, Vec::new());
    if built.blueprint.survey().joins_date_and_time() {
        caveats.push(
            "the flow takes both a date and a time of day from the clock. Each was tried by itself, so a key that \
             matches only at one hour of one date can be missed"
                .to_owned(),
        );
    }
    if (TRIES_MAX..=setup.max_faults).contains(&setup.tries) && !setup.faults.is_empty() {
        caveats.push(format!(
            "a step is tried {} times, and faults seldom last so long. To see what follows the last try, allow fewer",
            setup.tries
        ));
    }
    caveats
}
