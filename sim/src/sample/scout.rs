//! A few runs that show where a system's sites, boundaries and deadlines are.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::deadlines;
use super::fault_plan::{FaultPlan, name_of};
use super::plan::Plan;
use super::staging::{Staging, USUAL_RACERS};
use super::visits::{Scouting, Visit};
use crate::choices::Choices;
use crate::event::{Event, Observer, View};
use crate::faults::{Faults, Place};
use crate::fingerprint::fingerprint;
use crate::ids::RequestId;
use crate::survey::{Boundary, KindSet, Prelude, SiteName, Survey, SurveyedSite};
use crate::system::{Arrivals, Setup, System, Variant};

/// More would each get too few seeds. Past these, a path is kept only if it takes a turn that none has
/// taken before, and not if it only goes round a loop more often.
const USUAL_BOUNDARIES: usize = 16;
/// How many of the values that a model draws are each tried for all requests at once.
const BIASES: u8 = 4;
const RACES: u64 = 8;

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
        places: FxHashMap::default(),
        replies: FxHashMap::default(),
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
        scout.preludes();
    }
    let mut survey = std::mem::take(&mut scout.survey);
    if setup.reads_clock != Some(false) {
        // A run can have several delays, and each clock can be off.
        let reach = setup
            .delay_max()
            .saturating_add(setup.longest_wait + setup.skew);
        (survey.deadlines, survey.cap) = deadlines::find(&calm, &survey, reach.saturating_mul(16));
    }
    survey.longest = survey
        .deadlines
        .iter()
        .fold(survey.longest, |one, other| one.max(*other));
    scout.survey = survey;
    // Where a lease is left to run out, only requests that outwait it get anywhere.
    let gap = scout.survey.longest + Duration::from_secs(1);
    if setup.reads_clock != Some(false) && gap.saturating_mul(requests) <= setup.delay_max() {
        scout.one_by_one(Some(0), gap);
    }
    scout.races(requests);
    scout.past_deadlines();
    let crowd = Variant::new(&calm, |setup| {
        setup.arrivals = Arrivals::Window(Duration::ZERO)
    });
    let crowded = scout.run(&crowd, None, 0);
    let few = USUAL_RACERS * messages / u64::from(requests.max(1));
    scout.survey.crowd_cost = crowded / few.max(1);
    scout.classify(setup);
    scout.handlers(setup.faults);
    scout.survey
}

/// Runs a system as a scout does: with no jitter, and in a staged run with messages that take no time.
pub(super) fn observe(
    system: &dyn System,
    staging: Option<Staging>,
    faults: FaultPlan,
    scouting: &mut Scouting,
    seed: u64,
) -> (u64, Choices) {
    let mut choices = Choices::seeded(seed);
    choices.coarsen();
    let plan = Plan::of_scout(staging, faults, scouting);
    let run = plan.run(system, None, &mut choices, &mut Content);
    (run.messages, choices)
}

/// Never needs the requests that come last.
struct Content;

impl Observer for Content {
    fn observe(&mut self, _: &Event<'_>, _: &dyn View) {}

    fn is_content(&mut self, _: &dyn View) -> bool {
        true
    }
}

pub(super) struct Scout<'a> {
    pub system: &'a dyn System,
    pub survey: Survey,
    /// Where each site is in the survey.
    places: FxHashMap<SiteName, usize>,
    /// For the shape of each call, its reply; `None` once two have differed.
    replies: FxHashMap<u32, Option<u64>>,
    /// The paths that requests have taken so far.
    paths: FxHashSet<u128>,
    /// Each message that has followed another in a request of some kind, or has been its last.
    turns: FxHashSet<(Option<u16>, u32, Option<u32>)>,
    /// For each kind, from how many combinations it draws its values.
    pub combinations: Vec<u32>,
    pub runs: Vec<Vec<Visit>>,
}

impl Scout<'_> {
    /// Returns the number of messages.
    pub fn run(&mut self, system: &dyn System, staging: Option<Staging>, seed: u64) -> u64 {
        let mut scouting = Scouting::default();
        let (messages, choices) =
            observe(system, staging, FaultPlan::default(), &mut scouting, seed);
        self.survey.has_draws |= !choices.combinations.is_empty();
        if self.combinations.is_empty() {
            let all = |of_kind: &Vec<RequestId>| {
                choices
                    .combinations
                    .get(&of_kind[0].0)
                    .map_or(1, |all| *all)
            };
            self.combinations = self.survey.requests.iter().map(all).collect();
        }
        self.survey.longest = self.survey.longest.max(scouting.longest);
        self.runs.push(scouting.visits);
        messages
    }

    /// Runs all requests one by one, and notes where one first takes a new path.
    fn one_by_one(&mut self, bias: Option<u8>, gap: Duration) -> u64 {
        let (setup, position) = (self.system.setup(), u32::MAX);
        let scene = Boundary {
            position,
            bias,
            gap,
        };
        let staging = Staging {
            scene,
            may_end_early: true,
            ..Staging::default()
        };
        let messages = self.run(self.system, Some(staging), 0);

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
                self.survey.boundaries.push(Boundary {
                    position,
                    bias,
                    gap,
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
    fn races(&mut self, requests: u32) {
        for seed in 0..RACES {
            let kinds = self.survey.requests.iter().cycle().skip(seed as usize);
            let firsts = kinds.take(2).flat_map(|of_kind| of_kind.iter().take(2));
            let mut racers: SmallVec<_> = firsts.copied().collect();
            racers.sort_unstable();
            racers.dedup();
            let staging = Staging {
                scene: Boundary {
                    bias: Some(0),
                    ..Boundary::default()
                },
                racers,
                may_end_early: requests > 0,
                preempts_one_in: Some(2 + seed / 2),
                ..Staging::default()
            };
            self.run(self.system, Some(staging), seed);
        }
    }

    /// Shows the sites that requests reach only in a window of time.
    fn past_deadlines(&mut self) {
        for kind in (0..self.survey.requests.len()).map(Prelude::of_kind) {
            for deadline in &self.survey.deadlines {
                let mut scouting = Scouting {
                    leap: Some((0, *deadline)),
                    ..Scouting::default()
                };
                let staging = Staging::alike_after(&self.survey, &kind, 2);
                observe(
                    self.system,
                    Some(staging),
                    FaultPlan::default(),
                    &mut scouting,
                    0,
                );
                self.runs.push(scouting.visits);
            }
        }
    }

    /// Lists the sites, and marks those that follow a check or precede an effect.
    fn classify(&mut self, setup: &Setup) {
        let runs = std::mem::take(&mut self.runs);
        let is_call = |visit: &Visit| {
            matches!(
                visit.site.place,
                Place::Message {
                    toward_server: true,
                    ..
                }
            )
        };
        for visits in &runs {
            let mut calls = FxHashMap::default();
            for visit in visits {
                if is_call(visit) {
                    calls.insert(visit.site.by, visit.site.shape);
                } else if let (Some(reply), Some(call)) = (visit.reply, calls.get(&visit.site.by)) {
                    let known = self.replies.entry(*call).or_insert(Some(reply));
                    *known = known.filter(|known| *known == reply);
                }
            }
        }
        let [mut after_checks, mut before_effects, mut effects]: [Vec<usize>; 3] =
            Default::default();
        for visits in &runs {
            let mut counts = FxHashMap::default();
            // For each request, its last call and the sites since that call's reply.
            let mut recent = FxHashMap::<_, (Option<u32>, Vec<usize>)>::default();
            for visit in visits {
                let count = counts
                    .entry((visit.site.by, name_of(visit.site)))
                    .or_insert(0);
                *count += 1;
                let place = self.add_site(visit, *count, setup);
                let (call, since) = recent.entry(visit.site.by).or_default();
                since.push(place);
                if is_call(visit) {
                    if call.is_some_and(|call| self.replies.get(&call) == Some(&None)) {
                        after_checks.extend(since.iter());
                    }
                    if visit.has_effect {
                        before_effects.extend(since.iter());
                        effects.push(place);
                    }
                    *call = Some(visit.site.shape);
                    since.clear();
                }
            }
        }
        for class in [&mut after_checks, &mut before_effects, &mut effects] {
            class.sort_unstable();
            class.dedup();
        }
        (self.survey.after_checks, self.survey.before_effects) = (after_checks, before_effects);
        self.survey.effects = effects;
    }

    fn add_site(&mut self, visit: &Visit, count: u32, setup: &Setup) -> usize {
        let (name, survey) = (name_of(visit.site), &mut self.survey);
        let place = *self.places.entry(name).or_insert_with(|| {
            survey.known.insert(name);
            let (offers, visitors) = (visit.site.place.offers(), KindSet::default());
            survey.sites.push(SurveyedSite {
                name,
                offers,
                visitors,
                visits: 1,
            });
            survey.sites.len() - 1
        });
        let site = &mut survey.sites[place];
        // One statement may stand in the work and in its clean-up.
        if name.is_point {
            site.offers = site.offers.union(visit.site.place.offers());
        }
        site.visitors
            .add(visit.site.by.and_then(|by| setup.kind_of(by)));
        site.visits = site.visits.max(count);
        place
    }
}
