//! Learns [leads](Lead), breadth first: it takes a known one, adds one request or one fault, and keeps
//! what then does something new. So what needs several steps is found one step at a time.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::fault_plan::{FaultPlan, name_of};
use super::meetings::{self, BY_CHANCE};
use super::plan::Plan;
use super::scout::{Scout, observe};
use super::sites;
use super::staging::Staging;
use super::visits::{Scouting, Visit};
use crate::cast::{History, Requests};
use crate::faults::{Fault, Faults};
use crate::survey::{Caller, Lead, NthVisit, SiteName, Survey};
use crate::system::{System, Variant};

/// More would each get too few seeds. Past these, a path is kept only if it takes a new turn.
const USUAL_SEQUENCES: usize = 24;
const USUAL_RECOVERIES: usize = 16;
/// The combinations of a kind's values that are tried.
const COMBINATIONS_MAX: u32 = 1024;
/// What each of the two searches may spend. Past that, a request is still tried with its first values
/// and with those of the one before.
const MESSAGES: u64 = 30_000;
/// What it costs to set a run up, in messages.
const SET_UP: u64 = 10;

/// Faults that lead to like code: an error, a time-out, lost data, and work left half done. Of each
/// group, the first that a site offers is tried.
const ALIKE: [&[Fault]; 4] = {
    use Fault::*;
    [
        &[Throw, Drop],
        &[Delay, Partition, Pause, Slow],
        &[Restart, Evict, Failover],
        &[Crash, Vanish, Cancel],
    ]
};
/// A seed adds one more.
const FAULTS_MAX: usize = 2;
/// So many kinds of request come after a fault, to meet what it has left.
const FOLLOWERS_MAX: usize = 4;

impl Scout<'_> {
    /// Adds each kind with each combination of its values. A history is extended if its last request
    /// took a path that is new for those values, and changed something. Among many values, it also counts
    /// that a comparison goes a new way, and the first requests show which of them meet.
    pub(super) fn add_requests(&mut self) {
        let kinds = self.survey.requests.len();
        let (mut paths, mut calls) = (FxHashSet::default(), FxHashSet::default());
        let (mut histories, mut messages) = (VecDeque::from([History::alike()]), 0);
        self.survey.has_many_values = self
            .combinations
            .iter()
            .flatten()
            .any(|all| *all > BY_CHANCE);
        let (mut callers, mut truths) = (Vec::new(), FxHashSet::default());
        while let Some(before) = histories.pop_front() {
            for kind in 0..kinds {
                let Some(next) = before.leaves(&self.survey.requests[kind]).next() else {
                    continue;
                };
                let like_the_last = before.values.last().map_or(0, |(_, last)| *last);
                for values in self.combinations(kind) {
                    let has_time = messages < MESSAGES;
                    if !has_time && values != 0 && values != like_the_last {
                        continue;
                    }
                    let mut history = before.clone();
                    history.then.push(next);
                    history.values.push((next, values));
                    let known = truths.len();
                    if self.survey.has_many_values && before.length() == 0 {
                        let (more, keys, seen) = self.watch_alone(history.clone());
                        messages += SET_UP + more;
                        callers.push((Caller { kind, values }, keys));
                        truths.extend(seen.truths);
                    } else {
                        messages += SET_UP + self.run_alone(history.clone());
                    }
                    let (path, is_new) = self.last_paths()[next.index()];
                    let has_room = is_new || self.survey.sequences.len() < USUAL_SEQUENCES;
                    let is_news = has_room && (paths.insert((kind, path)) || truths.len() > known);
                    let mut visits = self.runs.last().into_iter().flatten();
                    let has_effect =
                        visits.any(|visit| visit.has_effect && visit.site.by == Some(next));
                    let is_a_step = calls.insert((kind, values, path)) && has_effect && has_time;
                    // Other scouts and seeds come upon what needs neither an order of kinds nor values.
                    let needs_values = history.values.iter().any(|(_, own)| *own != 0);
                    if is_news && (needs_values || kinds > 1 && before.length() > 0) {
                        self.survey.sequences.push(Lead {
                            history: before.clone(),
                            kind,
                            values: Some(values),
                            ..Lead::default()
                        });
                    }
                    histories.extend((is_news || is_a_step).then_some(history));
                    if !is_news {
                        self.runs.pop();
                    }
                }
            }
        }
        self.survey.meetings = meetings::sorted(callers, &self.combinations);
    }

    /// All of a kind's, or else some from all over their range.
    fn combinations(&self, kind: usize) -> impl Iterator<Item = u32> + use<> {
        let all = self
            .combinations
            .get(kind)
            .and_then(|all| all.last())
            .map_or(1, |all| *all);
        // A prime stride gives each variable each of its values.
        let stride = if all > COMBINATIONS_MAX {
            2_654_435_761
        } else {
            1
        };
        (0..all.min(COMBINATIONS_MAX))
            .map(move |nth| (u64::from(nth) * stride % u64::from(all)) as u32)
    }

    /// Adds a fault at each site of each lead, and keeps it if anybody then makes a change that is new: in a
    /// `catch`, in cleaning up after the dead, or for a second time. A retry that does not repeat a change may
    /// owe that to a mark, so it is tried again with data lost. Call it once all other sites are known.
    pub(super) fn add_faults(&mut self, faults: Faults, late_by: Duration) {
        let system = Variant::new(self.system, |setup| setup.max_faults = FAULTS_MAX as u32);
        let calm = self.runs.iter().flat_map(|visits| placed(visits));
        let calm = FxHashSet::from_iter(calm.map(|placed| placed.step));
        let survey = &mut self.survey;
        let known = survey.sequences.iter().chain(&survey.boundaries).cloned();
        let mut leads: VecDeque<_> = survey.beginnings().chain(known).collect();
        let (mut tried, mut seen, mut messages) = (FxHashSet::default(), FxHashSet::default(), 0);
        while let Some(lead) = leads.pop_front() {
            let mut run = |lead: &Lead| {
                // Each further fault has a budget of its own, or a long flow would never get to it.
                let is_spent = messages > MESSAGES * lead.faults.len().max(1) as u64
                    || faults.is_empty()
                    || system.setup().stop.is_set();
                // What a server loses is a matter of chance.
                let seed = if lead.faults.len() > 1 { messages } else { 0 };
                let (more, visits) = (!is_spent)
                    .then(|| follow(&system, with_followers(survey, lead), lead, seed))?;
                messages += SET_UP + more;
                Some(visits)
            };
            let (own, mut found) = (run(&lead).unwrap_or_default(), Vec::new());
            let usual = FxHashSet::from_iter(effects(&own).map(|(effect, _)| effect));
            let mut last_call = FxHashMap::default();
            let is_open = |Placed { visit, step, .. }: &Placed<'_>| {
                if visit.is_call() {
                    last_call.insert(visit.site.by, visit.has_effect);
                }
                // Only the reply to a change is worse to lose than its call.
                let is_telling = !visit.is_reply() || last_call.get(&visit.site.by) == Some(&true);
                let is_of_history = visit.site.by.is_none_or(|by| lead.history.has(by));
                !is_of_history && is_telling && tried.insert(*step)
            };
            let with = |lead: &Lead, kind: Fault, at: NthVisit| {
                let mut harmed = lead.clone();
                harmed.faults.push((kind, at));
                // What the dead have left is mostly taken over once it is old.
                if ALIKE[3].contains(&kind) {
                    harmed.history.gap = late_by;
                }
                harmed
            };
            let mut trials = VecDeque::new();
            for Placed { visit, at, .. } in placed(&own).filter(is_open) {
                let offered = visit.site.place.offers().intersection(faults);
                let kinds = ALIKE
                    .iter()
                    .filter_map(|alike| alike.iter().find(|kind| offered.contains(**kind)));
                trials.extend(kinds.map(|kind| {
                    let loses_a_reply = *kind == Fault::Drop && visit.is_reply();
                    (with(&lead, *kind, at), loses_a_reply)
                }));
            }
            while let Some((mut harmed, loses_a_reply)) = trials.pop_front() {
                let mut beyond = run(&harmed).unwrap_or_default();
                // A handler may be right after one change and wrong after another.
                let has_room = survey.recoveries.len() + found.len() < USUAL_RECOVERIES;
                let is_new = |(effect @ (step, is_again), previous): &(Effect, Option<Step>)| {
                    (!calm.contains(step) || *is_again && !usual.contains(effect))
                        && (seen.insert((*effect, None))
                            | (has_room && seen.insert((*effect, *previous))))
                };
                if effects(&beyond).filter(is_new).count() > 0 {
                    beyond.retain(|visit| !survey.known.contains(&name_of(visit.site)));
                    harmed.sites = sites::listed(&beyond, system.setup());
                    found.push(harmed);
                } else if loses_a_reply && lead.faults.is_empty() {
                    let losses = ALIKE[2].iter().filter(|kind| faults.contains(**kind));
                    if let Some(at) = retried_call(&beyond, harmed.faults[0].1) {
                        trials.extend(losses.clone().map(|kind| (with(&harmed, *kind, at), false)));
                    }
                }
            }
            leads.extend(
                found
                    .iter()
                    .filter(|lead| lead.faults.len() < FAULTS_MAX)
                    .cloned(),
            );
            survey.recoveries.extend(found);
        }
    }
}

/// A site, and the statement or command that its request sent before the one under way. That tells one
/// COMMIT from another.
type Step = (SiteName, Option<SiteName>);

struct Placed<'v> {
    visit: &'v Visit,
    step: Step,
    at: NthVisit,
}

fn placed(visits: &[Visit]) -> impl Iterator<Item = Placed<'_>> {
    let (mut calls, mut counts) = (FxHashMap::default(), FxHashMap::default());
    visits.iter().map(move |visit| {
        let (site, by) = (name_of(visit.site), visit.site.by);
        let [before, last]: &mut [Option<SiteName>; 2] = calls.entry(by).or_default();
        if visit.is_call() && *last != Some(site) {
            *before = last.replace(site);
        }
        let step = (site, if site.is_point { *last } else { *before });
        let nth = counts.entry((by, site)).or_insert(0);
        *nth += 1;
        Placed {
            visit,
            step,
            at: NthVisit { site, nth: *nth },
        }
    })
}

/// A step that has changed something, with whether its request had done so there before.
type Effect = (Step, bool);

/// Each with the one before it in its request.
fn effects(visits: &[Visit]) -> impl Iterator<Item = (Effect, Option<Step>)> {
    let (mut done, mut last) = (FxHashSet::default(), FxHashMap::default());
    let effects = placed(visits).filter(|placed| placed.visit.has_effect);
    effects.map(move |Placed { visit, step, .. }| {
        let by = visit.site.by;
        ((step, !done.insert((by, step))), last.insert(by, step))
    })
}

/// The call whose reply was lost at this visit, if its request then begins again.
fn retried_call(visits: &[Visit], lost: NthVisit) -> Option<NthVisit> {
    let all = Vec::from_iter(placed(visits));
    let nth = all.iter().position(|placed| placed.at == lost)?;
    let calls = |stretch: &[Placed<'_>]| {
        let own = stretch
            .iter()
            .filter(|Placed { visit, .. }| visit.is_call() && visit.site.by == visits[nth].site.by);
        Vec::from_iter(own.map(|placed| placed.at))
    };
    let (before, after) = (calls(&all[..nth]), calls(&all[nth..]));
    let begins_again = after
        .iter()
        .any(|call| before.iter().any(|first| first.site == call.site));
    before.last().copied().filter(|_| begins_again)
}

/// A lead's request, and after it one of each kind.
fn with_followers(survey: &Survey, lead: &Lead) -> Staging {
    let mut staging = Staging::alike(survey, lead, 2);
    let others = (0..survey.requests.len()).filter(|kind| *kind != lead.kind);
    let firsts = others.filter_map(|kind| lead.history.leaves(&survey.requests[kind]).next());
    staging
        .racers
        .extend(firsts.take(FOLLOWERS_MAX - 1).collect::<Requests>());
    Staging {
        is_in_order: true,
        is_patient: true,
        ..staging
    }
}

fn follow(system: &dyn System, staging: Staging, lead: &Lead, seed: u64) -> (u64, Vec<Visit>) {
    let (mut faults, mut scouting) = (FaultPlan::default(), Scouting::default());
    faults.follow(lead, 1);
    let plan = Plan {
        faults,
        ..staging.into()
    };
    (
        observe(system, plan, &mut scouting, seed).0,
        scouting.visits,
    )
}
