//! From a failing run to the smallest story.
//!
//! Editing choices is not enough: overfilling 20 seats takes 21 requests. So the violation is first
//! sought again in smaller scenarios, under no rarer faults than the failing run needs, and
//! then that run's choices are shrunk. Budgets count messages, so the result is the same everywhere.

use std::ops::ControlFlow;
use std::rc::Rc;

use locklab_models::settings::{Size, Values};
use locklab_properties::NO_UNUSED_STALE_READ;
use locklab_sim::{Choice, Choices, Faults, Schedule, shrink};

use super::cost::{Cost, Costing};
use super::instance::{Instance, Mix, renumbered, under};
use super::severity::{Severity, rarity};
use super::sizes::{Resize, candidates};
use crate::check::{Counterexample, PropertyReport};
use crate::design::{Built, Design};

/// A story with this many requests can still be followed.
const FEW_REQUESTS: u32 = 4;
/// Seeds for each scenario: a quick look at all, then a longer one if that found nothing small.
const ROUNDS: [u64; 2] = [96, 1024];
/// Of this many failing runs the cheapest few are shrunk, since each has its own dead ends.
const RUNNERS_UP: usize = 16;
const FINALISTS: usize = 3;
/// The messages that each stage of seeking may spend; shrinking choices gets a quarter of it.
/// A hazard that was not asked about gets less.
const MESSAGES: u64 = 1_200_000;
const MESSAGES_UNASKED: u64 = 100_000;
/// After this many runs that put a property to the test, the report knows which faults it needs.
const TELLING_RUNS: u64 = 1_000;
/// What it costs to set a run up, in messages.
const SET_UP: u64 = 20;

/// Whether the story must be told as it is by now.
pub(super) type MustStop<'a> = &'a (dyn Fn() -> bool + Sync);

/// A run that breaks a property.
#[derive(Clone)]
pub(super) struct FailingRun {
    pub schedule: Schedule,
    pub tape: Vec<Choice>,
    pub mix: Mix,
}

/// A scenario in which the property is broken.
struct Found {
    instance: Rc<Instance>,
    mix: Mix,
    schedule: Schedule,
    /// Failing runs of it, the cheapest first.
    runs: Vec<(Vec<Choice>, Cost)>,
}

struct Shrinker<'a> {
    design: &'a Design,
    original: &'a Built,
    property: &'a str,
    /// Seeds of the smaller scenarios start here.
    first_seed: u64,
    messages: u64,
    budget: u64,
    must_stop: MustStop<'a>,
    /// Each size that has been tried. `None` if it cannot show the same failure.
    instances: Vec<(Resize, Option<Rc<Instance>>)>,
}

/// Returns `None` if `failing` does not fail again.
pub(super) fn smallest(
    design: &Design,
    original: &Built,
    property: &PropertyReport,
    failing: FailingRun,
    must_stop: MustStop<'_>,
) -> Option<Counterexample> {
    let mut shrinker = Shrinker {
        design,
        original,
        property: &property.name,
        first_seed: property.seed.unwrap_or(0).wrapping_mul(ROUNDS[1]),
        messages: 0,
        budget: if property.decides || property.name == NO_UNUSED_STALE_READ {
            MESSAGES
        } else {
            MESSAGES_UNASKED
        },
        must_stop,
        instances: Vec::new(),
    };
    let instance = Rc::new(Instance::new(design.clone(), original, &property.name)?);
    let (mix, schedule) = (failing.mix, failing.schedule);
    let (tape, cost, kinds) = shrinker.replay(&instance, mix, schedule, &failing.tape)?;
    let first = Found {
        instance,
        mix,
        schedule,
        runs: vec![(tape, cost)],
    };
    let allowed = original.blueprint.setup.faults;
    let mut found = shrinker
        .seek(&mixes(property, allowed, kinds, cost.strikes))
        .unwrap_or(first);
    shrinker.shrink_choices(&mut found);
    while let Some(fewer) = shrinker.with_a_fault_less(&found) {
        found = fewer;
    }
    shrinker.drop_bystanders(&mut found);
    shrinker.try_setting(&mut found, "instances", 1);
    shrinker.restore_tries(&mut found);

    let design = &found.instance.design;
    let mut built = design.assemble(found.mix.0).ok()?;
    built.retain(|own, _| own.name == property.name);
    built.blueprint.setup.max_faults = found.mix.1;
    let (reduced, (tape, _)) = (
        reductions(&original.settings, &built.settings),
        found.runs.swap_remove(0),
    );
    Counterexample::record(design, &built, property.seed, found.schedule, tape, reduced)
}

/// The faults to seek a story under, the most ordinary first and then in groups of ever more strikes.
/// `struck` and `strikes` are those of a failing run.
fn mixes(
    property: &PropertyReport,
    allowed: Faults,
    struck: Faults,
    strikes: u32,
) -> Vec<Vec<Mix>> {
    let is_its_own =
        |set: &Vec<_>| !set.is_empty() && Faults::of(set).difference(struck).is_empty();
    let needed = (property.causes().filter(is_its_own)).min_by_key(|set| rarity(set));
    let kinds = needed.map_or(struck, |set| Faults::of(&set));
    let needed = Vec::from_iter(kinds.iter());
    let severity = Severity::of(&needed);
    // A short search may have missed a more ordinary cause.
    let known = property
        .severity()
        .filter(|_| property.contended_runs >= TELLING_RUNS);
    let milder = Severity::ALL.into_iter().filter(|own| {
        *own == Severity::NoFault && strikes == 0
            || *own < severity && known.is_none_or(|known| known <= *own)
    });
    let mut milder = Vec::from_iter(milder.map(|own| own.faults().intersection(allowed)));
    milder.dedup();
    let mut mixes = Vec::from_iter(
        milder
            .into_iter()
            .map(|faults| vec![(faults, u32::from(!faults.is_empty()))]),
    );
    for most in [1, 2, u32::MAX] {
        if strikes < most.min(3) {
            break;
        }
        let mut singles = needed.clone();
        singles.sort_by_key(|kind| rarity(&[*kind]));
        let singles = singles.into_iter().map(|kind| Faults::of(&[kind]));
        let all = (most > 1 && kinds.len() > 1).then_some(kinds);
        mixes.push(singles.chain(all).map(|faults| (faults, most)).collect());
    }
    mixes
}

impl Shrinker<'_> {
    /// If the run breaks the property: the choices that it made, its cost, and the kinds of fault that
    /// struck before.
    fn replay(
        &mut self,
        instance: &Instance,
        mix: Mix,
        schedule: Schedule,
        tape: &[Choice],
    ) -> Option<(Vec<Choice>, Cost, Faults)> {
        let (mut costing, mut choices) = (
            Costing::new(instance.built.monitor()),
            Choices::replaying(tape),
        );
        self.messages += SET_UP
            + locklab_sim::run(
                &under(&instance.built, mix),
                schedule,
                &mut choices,
                &mut costing,
            )
            .messages;
        let tape = choices.take_tape();
        let (cost, kinds) = costing.result(&tape)?;
        let is_the_users = !instance.has_too_few_left(costing.monitor.ledger().outcomes())
            && instance.fails_at_full_size(mix, &tape, &mut self.messages);
        is_the_users.then_some((tape, cost, kinds))
    }

    fn is_spent(&self) -> bool {
        self.messages > self.budget || (self.must_stop)()
    }

    /// Few requests come first, then few faults, then fewer requests still.
    fn seek(&mut self, mixes: &[Vec<Mix>]) -> Option<Found> {
        let requests = self.original.blueprint.setup.requests;
        let few = requests.min(1)..=requests.min(FEW_REQUESTS);
        let can_be_scarce = self
            .original
            .sizes
            .iter()
            .any(|(_, size, count)| *size == Size::Scarce && *count > 1);
        let stages = ROUNDS
            .into_iter()
            .flat_map(|seeds| [(seeds, false), (seeds, true)]);
        for (seeds, scarce) in stages.filter(|(_, scarce)| can_be_scarce || !scarce) {
            for mix in mixes {
                if let Some(found) = few
                    .clone()
                    .find_map(|count| self.seek_among(count, scarce, mix, seeds))
                {
                    return Some(self.seek_fewer(&found, scarce, seeds).unwrap_or(found));
                }
            }
            // More requests with these faults are likelier than a rare run of a few.
            if scarce == can_be_scarce && self.messages > self.budget / 2 {
                break;
            }
        }
        self.messages = 0;
        let larger = [5, 6, 8, 12, 16, 24, 32, 48, 64, 128]
            .into_iter()
            .filter(|count| *count < requests);
        let mut larger = larger.chain(Some(requests).filter(|count| *count > FEW_REQUESTS));
        larger.find_map(|count| {
            mixes
                .iter()
                .find_map(|mix| self.seek_among(count, false, mix, ROUNDS[0]))
        })
    }

    /// A quick look can miss a rare run of a few, and meet a likelier one of more.
    fn seek_fewer(&mut self, found: &Found, scarce: bool, seeds: u64) -> Option<Found> {
        let fewer = 2..found.instance.built.blueprint.setup.requests;
        let may_be_luck = found.mix.1 > 0 && seeds < ROUNDS[1];
        let mut fewer = fewer.filter(|_| may_be_luck);
        fewer.find_map(|count| self.seek_among(count, scarce, &[found.mix], ROUNDS[1]))
    }

    fn seek_among(
        &mut self,
        requests: u32,
        scarce: bool,
        mixes: &[Mix],
        seeds: u64,
    ) -> Option<Found> {
        for resize in candidates(&self.original.sizes, requests, scarce) {
            if self.is_spent() {
                return None;
            }
            let Some(instance) = self.instance(resize) else {
                continue;
            };
            if let Some(found) = mixes
                .iter()
                .find_map(|mix| self.sample(&instance, *mix, seeds))
            {
                return Some(found);
            }
        }
        None
    }

    fn instance(&mut self, resize: Resize) -> Option<Rc<Instance>> {
        if let Some((_, known)) = self.instances.iter().find(|(known, _)| *known == resize) {
            return known.clone();
        }
        let mut design = self.design.clone();
        // A few requests from the start of a long load would never meet.
        for key in ["rate", "arrival"] {
            if self
                .original
                .settings
                .get(key)
                .is_some_and(|value| value != "0s")
            {
                design.given.remove(key);
                design.defaults.remove(key);
            }
        }
        design = design.set("instances", self.original.blueprint.setup.instances.min(2));
        for (key, count) in &resize {
            design = design.set(key, count);
        }
        let instance = Instance::new(design, self.original, self.property).map(Rc::new);
        self.instances.push((resize, instance.clone()));
        instance
    }

    fn sample(
        &mut self,
        instance: &Rc<Instance>,
        (faults, most): Mix,
        seeds: u64,
    ) -> Option<Found> {
        let (built, schedule) = (&instance.built, Schedule::Timed);
        let mix = (faults, most.min(self.original.blueprint.setup.max_faults));
        let system = under(built, mix);
        // One request has few ways to run.
        let seeds = if built.blueprint.setup.requests == 1 {
            seeds / 2
        } else {
            seeds
        };
        let mut runs = Vec::new();
        for nth in 0..seeds * 4 {
            // Only a scenario that has failed earns more than its seeds.
            if nth >= seeds && runs.is_empty() || runs.len() == RUNNERS_UP || self.is_spent() {
                break;
            }
            let (choices, mut monitor) = (
                || Choices::seeded(self.first_seed.wrapping_add(nth)),
                built.monitor(),
            );
            let messages =
                locklab_sim::run(&system, schedule, &mut choices(), &mut monitor).messages;
            if monitor.breaches().any(|breach| breach.is_some()) {
                let mut recorded = choices().recording();
                locklab_sim::run(&system, schedule, &mut recorded, &mut built.monitor());
                runs.extend(
                    self.replay(instance, mix, schedule, &recorded.take_tape())
                        .map(|(tape, cost, _)| (tape, cost)),
                );
            }
            self.messages += SET_UP + messages;
        }
        runs.sort_by_key(|(_, cost)| *cost);
        runs.truncate(FINALISTS);
        (!runs.is_empty()).then(|| Found {
            instance: instance.clone(),
            mix,
            schedule,
            runs,
        })
    }

    fn shrink_choices(&mut self, found: &mut Found) {
        self.messages = 0;
        for (tape, cost) in &mut found.runs {
            (*tape, *cost) = shrink(std::mem::take(tape), *cost, 3000, |candidate| {
                if self.messages > self.budget / 4 || (self.must_stop)() {
                    return ControlFlow::Break(());
                }
                let failing = self.replay(&found.instance, found.mix, found.schedule, candidate);
                ControlFlow::Continue(failing.map(|(tape, cost, _)| (tape, cost)))
            });
        }
        found.runs.sort_by_key(|(tape, cost)| (*cost, tape.len()));
    }

    /// Faults that strike several servers together are chained, so no edit of choices removes the first.
    fn with_a_fault_less(&mut self, found: &Found) -> Option<Found> {
        // One and two have been sought already.
        let most = found.runs[0]
            .1
            .strikes
            .checked_sub(1)
            .filter(|most| *most > 2)?;
        self.messages = 0;
        let mut fewer = self.sample(&found.instance, (found.mix.0, most), ROUNDS[1])?;
        self.shrink_choices(&mut fewer);
        (fewer.runs[0].1.strikes <= most).then_some(fewer)
    }

    /// A story should count a spin lock's tries as they would really be made.
    fn restore_tries(&mut self, found: &mut Found) {
        let mut tape = found.runs[0].0.clone();
        if tape.extract_if(.., |choice| choice.skips_tries()).count() > 0
            && let Some((tape, cost, _)) =
                self.replay(&found.instance, found.mix, found.schedule, &tape)
            && cost.strikes <= found.runs[0].1.strikes
        {
            found.runs = vec![(tape, cost)];
        }
    }

    /// The last requests of a kind may play no part. Bisection finds how many of each kind do.
    fn drop_bystanders(&mut self, found: &mut Found) {
        self.messages = 0;
        for (key, size, count) in found.instance.built.sizes.clone() {
            let (mut least, mut most) = (0, if size == Size::Load { count } else { 0 });
            while least < most && !self.is_spent() {
                let middle = least.midpoint(most);
                if self.try_setting(found, &key, middle) {
                    most = middle;
                } else {
                    least = middle + 1;
                }
            }
        }
    }

    /// Lowers a count, if the same choices still fail and read no worse. Returns whether they do.
    fn try_setting(&mut self, found: &mut Found, key: &str, count: u32) -> bool {
        let design = found.instance.design.clone().set(key, count);
        let Some(instance) = Instance::new(design, self.original, self.property) else {
            return false;
        };
        let [before, after] = [&*found.instance, &instance].map(|one| &one.built.blueprint.setup);
        let tape = renumbered(&found.runs[0].0, before, after);
        match self.replay(&instance, found.mix, found.schedule, &tape) {
            Some((tape, cost, _)) if cost <= found.runs[0].1 => {
                (found.instance, found.runs) = (Rc::new(instance), vec![(tape, cost)]);
                true
            }
            _ => false,
        }
    }
}

/// What a story's scenario has in place of the user's, as `capacity 20 to 1`.
fn reductions(before: &Values, after: &Values) -> Vec<String> {
    let change = |(key, was): (&String, &String)| match after.get(key) {
        Some(now) if now != was => Some(format!("{key} {was} to {now}")),
        None if key == "rate" || key == "arrival" => Some(format!("{key} left open")),
        _ => None,
    };
    before.iter().filter_map(change).collect()
}
