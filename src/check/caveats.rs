//! Names the models' known differences from the real things, and the search's blind spots, where they bear
//! on a verdict.

use locklab_models::settings::{INTERRUPTS, STATISTICS};
use locklab_models::{Approximation, Approximations};
use locklab_sim::{Fault, System};

use crate::design::{Built, Design};

/// Another setting gets one seed for so many runs of the search itself.
const RUNS_PER_SEED: u64 = 8;

/// A default search seldom repeats a fault more often.
const TRIES_MAX: u32 = 256;

/// The faults under which Redisson cannot connect.
const OUTAGES: [Fault; 3] = [Fault::Partition, Fault::Failover, Fault::Restart];

/// `common` are those that every failing run had, and `needs` the sets of faults that break it.
pub(super) fn of_a_violation(
    built: &Built,
    common: Approximations,
    needs: &[Vec<Fault>],
) -> Vec<String> {
    use Approximation::*;
    let needs_one_of = |kinds: &[Fault]| {
        let has_one = |faults: &Vec<Fault>| faults.iter().any(|fault| kinds.contains(fault));
        needs.iter().all(has_one)
    };
    let can_invent = |one: &Approximation| match one {
        // A story names the plan that it needs. The others only leave out what could happen too.
        Statistics | EndlessRedelivery | GradualRelease | TwoMasters | Interrupt => false,
        // The dead send no heartbeats.
        Heartbeats => !needs.iter().flatten().any(|fault| *fault == Fault::Crash),
        // Threads of two processes have two connections anyway.
        OwnConnection => built.blueprint.setup.processes().count() == 1,
        FailedConnect => needs_one_of(&OUTAGES),
        Pages | LetterOrder | Digits | Collation | ConditionOrder | Listing | StreamNodes
        | FailedSend => true,
    };
    Vec::from_iter(common.iter().filter(can_invent).map(|one| one.to_string()))
}

/// `met` are those that any of so many `runs` had.
pub(super) fn of_held(design: &Design, met: Approximations, runs: u64) -> Vec<String> {
    use Approximation::*;
    // Where a setting has the other behaviour, it is named only if that breaks something.
    let broken_under = |setting: &str, value: &str| {
        let is_open = !design.given.contains_key(setting);
        let other = is_open.then(|| design.clone().set(setting, value))?;
        let broken = other.first_breach(runs / RUNS_PER_SEED).ok()??;
        Some(format!("breaks {broken}: see --set {setting}={value}"))
    };
    let caveat = |one: Approximation| match one {
        // These only make failures come sooner.
        FailedSend | Heartbeats | OwnConnection | FailedConnect => None,
        Statistics => broken_under(STATISTICS.name, "stale")
            .map(|how| format!("{one}. Another plan {how}, and pin the plan with FORCE INDEX")),
        Interrupt => broken_under(INTERRUPTS.name, "declared").map(|how| {
            format!("{one}. A method that declares InterruptedException commits, which {how}")
        }),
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
