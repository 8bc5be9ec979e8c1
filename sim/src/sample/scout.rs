//! A few runs that show where a system's sites, boundaries and deadlines are.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::plan::Plan;
use super::preemption::Preemption;
use super::staging::{Staging, USUAL_RACERS};
use super::visits::{Scouting, Visit};
use super::{deadlines, sites};
use crate::cast::{History, Requests};
use crate::choices::Choices;
use crate::event::{Content, Ending, Observer};
use crate::faults::{Faults, Place};
use crate::fingerprint::fingerprint;
use crate::ids::RequestId;
use crate::keys::Keys;
use crate::survey::{Lead, Survey};
use crate::system::{Arrivals, System, Variant};
use crate::watch::{self, Seen};

/// More would each get too few seeds. Past these, a path is kept only if it takes a turn that none has
/// taken before, and not if it only goes round a loop more often.
const USUAL_BOUNDARIES: usize = 16;
/// How many of the values that a model draws are each tried for all requests at once.
const BIASES: u8 = 4;
const RACES: u64 = 8;
/// How much is kept of a run that never ends.
const ENDLESS_VISITS_MAX: usize = 10_000;

/// Surveys a system. It never calls [`System::survey`].
pub fn scout(system: &dyn System) -> Survey {
    let setup = system.setup();
    // With all kinds allowed, every point is passed. None strikes.
    let calm = Variant::new(system, |setup| {
        (setup.faults, setup.max_faults) = (Faults::ALL, 0);
        (setup.arrivals, setup.longest_delay) = (Arrivals::Aimed, None);
    });
    let mut scout = Scout {
        system: &calm,
        survey: Survey::default(),
        paths: FxHashSet::default(),
        turns: FxHashSet::default(),
        combinations: Vec::new(),
        runs: Vec::new(),
    };
    let requests = setup.requests - setup.spare_requests;
    for request in (0..requests).map(RequestId) {
        let kind = usize::from(setup.kind_of(request).unwrap_or(0));
        let all = &mut scout.survey.requests;
        all.resize(all.len().max(kind + 1), Vec::new());
        all[kind].push(request);
    }
    scout.survey.requests.retain(|of_kind| !of_kind.is_empty());

    let messages = scout.one_by_one(Some(0), Duration::ZERO);
    if scout.survey.has_draws {
        for bias in (1..BIASES).map(Some).chain([None]) {
            scout.one_by_one(bias, Duration::ZERO);
        }
    }
    if scout.survey.requests.len() > 1 || scout.survey.has_draws {
        scout.add_requests();
    }
    let mut survey = std::mem::take(&mut scout.survey);
    if setup.reads_clock != Some(false) {
        // A run can have several delays, and each clock can be off.
        let reach = setup
            .delay_max()
            .saturating_add(setup.longest_wait + setup.skew);
        deadlines::find(&calm, &mut survey, reach.saturating_mul(16));
    }
    survey.longest = survey
        .deadlines
        .iter()
        .fold(survey.longest, |one, other| one.max(*other));
    scout.survey = survey;
    // Where a lease is left to run out, only requests that outwait it get anywhere.
    let gap = scout.survey.longest + Duration::from_secs(1);
    let can_wait = gap.saturating_mul(requests) <= setup.delay_max();
    if setup.reads_clock != Some(false) && can_wait {
        scout.one_by_one(Some(0), gap);
    }
    scout.races();
    scout.past_deadlines();
    let crowd = Variant::new(&calm, |setup| {
        setup.arrivals = Arrivals::Window(Duration::ZERO)
    });
    let crowded = scout.run(&crowd, Plan::default(), 0);
    let few = USUAL_RACERS * messages / u64::from(requests.max(1));
    scout.survey.crowd_cost = crowded / few.max(1);
    sites::classify(&mut scout.survey, &scout.runs, setup);
    scout.add_faults(setup.faults, gap * u32::from(can_wait));
    scout.survey
}

/// Runs a system as a scout does: with no jitter, and in a staged run with messages that take no time.
pub(super) fn observe(
    system: &dyn System,
    plan: Plan,
    scouting: &mut Scouting,
    seed: u64,
) -> (u64, Choices) {
    let mut choices = Choices::seeded(seed);
    choices.coarsen();
    let (mut keys, mut content) = (scouting.keys.take(), Content);
    let observer: &mut dyn Observer = match &mut keys {
        Some(keys) => keys,
        None => &mut content,
    };
    let run = plan.run(
        (system, Survey::empty()),
        Some(scouting),
        None,
        &mut choices,
        observer,
    );
    scouting.keys = keys;
    if run.ending == Ending::CutShort {
        // The rest only goes round a loop, and seeds will report that.
        scouting.visits.truncate(ENDLESS_VISITS_MAX);
        return (run.messages.max(system.setup().step_budget()), choices);
    }
    (run.messages, choices)
}

pub(super) struct Scout<'a> {
    pub system: &'a dyn System,
    pub survey: Survey,
    /// The paths that requests have taken so far.
    paths: FxHashSet<u128>,
    /// Each message that has followed another in a request of some kind, or has been its last.
    turns: FxHashSet<(Option<u16>, u32, Option<u32>)>,
    /// For each kind, [`Choices::combinations`].
    pub combinations: Vec<Vec<u32>>,
    pub runs: Vec<Vec<Visit>>,
}

impl Scout<'_> {
    /// Returns the number of messages.
    fn run(&mut self, system: &dyn System, plan: Plan, seed: u64) -> u64 {
        let mut scouting = Scouting::default();
        let (messages, choices) = observe(system, plan, &mut scouting, seed);
        self.survey.has_draws |= !choices.combinations.is_empty();
        if self.combinations.is_empty() {
            let all = |of_kind: &Vec<RequestId>| {
                choices
                    .combinations
                    .get(&of_kind[0].0)
                    .map_or_else(|| vec![1], Vec::clone)
            };
            self.combinations = self.survey.requests.iter().map(all).collect();
        }
        self.survey.longest = self.survey.longest.max(scouting.longest);
        self.runs.push(scouting.visits);
        messages
    }

    /// Runs a history, and no race after it. Returns the number of messages.
    pub fn run_alone(&mut self, history: History) -> u64 {
        self.run(self.system, Staging::of(history, Requests::new()).into(), 0)
    }

    /// The same, with the keys that it has used and what it has compared.
    pub fn watch_alone(&mut self, history: History) -> (u64, Keys, Seen) {
        let mut scouting = Scouting {
            keys: Some(Keys::default()),
            ..Scouting::default()
        };
        let plan = Staging::of(history, Requests::new()).into();
        let (messages, seen) = watch::during(|| observe(self.system, plan, &mut scouting, 0).0);
        self.survey.longest = self.survey.longest.max(scouting.longest);
        self.runs.push(scouting.visits);
        (messages, scouting.keys.unwrap_or_default(), seen)
    }

    /// Runs all requests one by one, and notes where one first takes a new path.
    fn one_by_one(&mut self, bias: Option<u8>, gap: Duration) -> u64 {
        let up_to = |prefix| History {
            prefix,
            bias,
            gap,
            ..History::default()
        };
        let (setup, messages) = (self.system.setup(), self.run_alone(up_to(u32::MAX)));
        let (mut seen, mut kinds) = (FxHashSet::default(), FxHashSet::default());
        for (position, (path, is_new)) in (0..).zip(self.last_paths()) {
            let kind = setup.kind_of(RequestId(position));
            let is_first_of_kind = kinds.insert(kind);
            // With another bias or gap, the same change at the same position is no news.
            if seen.insert((kind, path))
                && !is_first_of_kind
                && self.paths.insert(fingerprint((position, path)))
                && (is_new || self.survey.boundaries.len() < USUAL_BOUNDARIES)
            {
                let is_its_kind = |all: &Vec<_>| all.binary_search(&RequestId(position)).is_ok();
                self.survey.boundaries.push(Lead {
                    history: up_to(position),
                    kind: self
                        .survey
                        .requests
                        .iter()
                        .position(is_its_kind)
                        .expect("each request has a kind"),
                    ..Lead::default()
                });
            }
        }
        messages
    }

    /// For each request, a hash of its messages in the last run, and whether it took a new turn.
    pub fn last_paths(&mut self) -> Vec<(u128, bool)> {
        let setup = self.system.setup();
        let mut paths = vec![Vec::new(); (setup.requests - setup.spare_requests) as usize];
        for Visit { site, .. } in self.runs.last().into_iter().flatten() {
            let path = site.by.and_then(|by| paths.get_mut(by.index()));
            if let (Some(path), Place::Message { .. }) = (path, site.place) {
                path.push(site.shape);
            }
        }
        let judge = |(request, path): (u32, &Vec<u32>)| {
            let (kind, known) = (setup.kind_of(RequestId(request)), self.turns.len());
            let next = path.iter().skip(1).copied().map(Some).chain([None]);
            let turns = path.iter().zip(next).map(|(from, to)| (kind, *from, to));
            self.turns.extend(turns);
            (fingerprint(path), self.turns.len() > known)
        };
        (0..).zip(&paths).map(judge).collect()
    }

    /// Races a few requests, to see the paths of those that wait, lose or retry.
    fn races(&mut self) {
        for seed in 0..RACES {
            let kinds = self.survey.requests.iter().cycle().skip(seed as usize);
            let firsts = kinds.take(2).flat_map(|of_kind| of_kind.iter().take(2));
            let mut racers: Requests = firsts.copied().collect();
            racers.sort_unstable();
            racers.dedup();
            let plan = Plan {
                preemption: Preemption::Evenly(2 + seed / 2),
                ..Staging::of(History::alike(), racers).into()
            };
            if self.run(self.system, plan, seed) >= self.system.setup().step_budget() {
                break;
            }
        }
    }

    /// Shows the sites that requests reach only in a window of time.
    fn past_deadlines(&mut self) {
        for lead in self.survey.beginnings() {
            for deadline in &self.survey.deadlines {
                let mut scouting = Scouting {
                    leap: Some((0, *deadline)),
                    ..Scouting::default()
                };
                observe(
                    self.system,
                    Staging::alike(&self.survey, &lead, 2).into(),
                    &mut scouting,
                    0,
                );
                self.runs.push(scouting.visits);
            }
        }
    }
}
