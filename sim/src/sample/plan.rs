//! What a seed draws before its run begins, and the run that comes of it.

use super::fault_plan::{FaultPlan, LASTING_ALL_RUN, Racers};
use super::formation::Formation;
use super::preemption::Preemption;
use super::recipe::{Course, Recipe};
use super::scenes::{Recalled, SceneKey, SceneStore};
use super::scheduler::Scheduler;
use super::staging::{RACE_WEIGHT, Staging, USUAL_RACERS, rarest};
use super::swarm::Swarm;
use super::visits::Scouting;
use crate::choices::Choices;
use crate::event::Observer;
use crate::kernel::{Mode, Pace, Run, with_kernel};
use crate::rng::Rng;
use crate::survey::{Lead, Survey};
use crate::system::{Aim, Arrivals, Setup, System};

/// All that a seed has drawn before its run. The default is a crowd that meets no fault.
#[derive(Default)]
pub(super) struct Plan {
    /// `None` is a run of the whole crowd, or one whose choices are not drawn.
    pub staging: Option<Staging>,
    pub formation: Formation,
    pub preemption: Preemption,
    /// Whether nobody is preempted before a fault has struck, so that the race is for what it leaves.
    pub races_after_fault: bool,
    pub faults: FaultPlan,
    /// Of the racers' messages, unless they only have jitter.
    pub pace: Option<Pace>,
    pub swarm: Swarm,
    /// See [`Choices::few_values`].
    pub few_values: Option<u64>,
}

pub(super) fn run(
    system: &dyn System,
    scenes: Option<&dyn SceneStore>,
    choices: &mut Choices,
    observer: &mut dyn Observer,
) -> Run {
    let (plan, survey) = draw(system, choices);
    let is_crowd = plan.staging.is_none();
    let run = plan.run((system, survey), None, scenes, choices, observer);
    Run { is_crowd, ..run }
}

pub(super) fn draw<'s>(system: &'s dyn System, choices: &mut Choices) -> (Plan, &'s Survey) {
    let setup = system.setup();
    let is_aimed = setup.arrivals != Arrivals::OneByOne && setup.aim != Aim::ByObserver;
    let survey = if is_aimed && choices.rng().is_some() {
        system.survey()
    } else {
        Survey::empty()
    };
    let plan = (choices.rng()).map_or_else(Plan::default, |rng| Plan::draw(rng, setup, survey));
    (plan, survey)
}

/// Each sort of lead is half as likely as the plain start, less what its history costs.
fn draw_lead<'s>(rng: &mut Rng, setup: &Setup, survey: &'s Survey) -> Option<&'s Lead> {
    let sorts = [&survey.boundaries, &survey.sequences, &survey.recoveries];
    let mut sorts = sorts.into_iter().filter(|leads| !leads.is_empty());
    let leads = sorts.nth(rng.up_to(sorts.clone().count() as u64 + 1) as usize)?;
    let lead = &leads[rng.up_to(leads.len() as u64 - 1) as usize];
    let can_strike = lead.faults.len() <= setup.max_faults as usize
        && (lead.faults.iter()).all(|(kind, _)| setup.faults.contains(*kind));
    let cost = (u64::from(lead.history.length()) / USUAL_RACERS.pow(2)).min(3);
    (can_strike && rng.one_in(cost)).then_some(lead)
}

impl From<Staging> for Plan {
    fn from(staging: Staging) -> Plan {
        Plan {
            staging: Some(staging),
            ..Plan::default()
        }
    }
}

impl Plan {
    fn draw(rng: &mut Rng, setup: &Setup, survey: &Survey) -> Plan {
        let can_stage = setup.arrivals == Arrivals::Aimed && setup.aim == Aim::Surveyed;
        let crowd_odds = (RACE_WEIGHT * survey.crowd_cost).clamp(5, rarest(setup, 128));
        let is_faultless = setup.faultless_eighths > 0 && rng.up_to(7) < setup.faultless_eighths;
        let plan = match can_stage && !survey.sites.is_empty() && !rng.one_in(crowd_odds) {
            true => Plan::draw_race(rng, setup, survey, is_faultless),
            false if is_faultless => Plan::default(),
            false => Plan {
                faults: FaultPlan::draw(rng, setup, survey, Racers::crowd(setup.requests)),
                ..Plan::default()
            },
        };
        let straggles = can_stage && rng.one_in(4);
        Plan {
            pace: straggles.then(|| Pace::Stragglers(rng.bits() & (rng.bits() | rng.bits()))),
            swarm: Swarm::draw(rng),
            ..plan
        }
    }

    fn draw_race(rng: &mut Rng, setup: &Setup, survey: &Survey, is_faultless: bool) -> Plan {
        let lead =
            draw_lead(rng, setup, survey).filter(|lead| !is_faultless || lead.faults.is_empty());
        let recovery = lead.filter(|lead| !lead.faults.is_empty());
        let recipe =
            Recipe::draw(rng, setup, survey).filter(|_| recovery.is_none() && !is_faultless);
        let (formation, count) = Formation::draw(rng, setup, survey, recipe.is_some());
        // A preemption lets no time pass, so it takes a stall to be overtaken by requests that work for a while.
        let stalls = formation == Formation::Overtaking && !is_faultless && !rng.one_in(4);
        let recipe = recipe.or_else(|| stalls.then(|| Recipe::of_overtaking(rng, setup))?);
        let is_free = formation == Formation::Free;
        let mut staging = Staging::draw(rng, setup, survey, lead, count as u32);
        staging.is_patient = recipe.is_some() || is_free && !rng.one_in(4);
        let mut few_values = None;
        let has_open_values = survey.has_draws && lead.is_none_or(|lead| lead.values.is_none());
        if has_open_values && formation == Formation::InStep && rng.one_in(2) {
            // By chance, many seldom all differ, as those of a ring do.
            (staging.history.values).extend(staging.racers.iter().copied().zip(0..));
        } else if has_open_values && survey.has_many_values {
            let (rng, sorts) = (&mut rng.fork(), &survey.meetings);
            match rng.up_to(7) {
                0..3 if !sorts.is_empty() => {
                    let sort = &sorts[rng.up_to(sorts.len() as u64 - 1) as usize];
                    staging.arrange(survey, rng.among(sort));
                }
                // Scouting has not tried all of very many values, and pairs make no ring.
                3 | 4 => few_values = Some(1 + rng.few(3)),
                _ => {}
            }
        }
        let racers = staging.racers(setup, lead);
        let first = Racers { count: 1, ..racers };
        let mut faults = match recipe {
            Some(recipe) => FaultPlan::of_recipe(rng, survey, first, recipe),
            None if is_faultless || !is_free && formation != Formation::InStep => {
                FaultPlan::default()
            }
            None if (recovery.is_some() || !is_free) && rng.one_in(2) => FaultPlan::default(),
            None => FaultPlan::draw(rng, setup, survey, racers),
        };
        // Several racers may each meet the lead's faults.
        recovery.inspect(|lead| faults.follow(lead, rng.few(racers.count.into())));
        Plan {
            preemption: match (recipe.map(|recipe| recipe.course), formation) {
                // The late call lands where the next racer is preempted.
                (Some(Course::LateCall), _) => Preemption::at(rng, survey, first, 1),
                (Some(Course::Overtaken), _) => Preemption::Nowhere,
                (_, Formation::Overtaking) => Preemption::after_a_check(rng, survey, first),
                (_, Formation::InStep) => Preemption::barriers(rng, survey, racers),
                (_, Formation::AroundADeadline) if rng.one_in(2) => Preemption::Nowhere,
                _ => Preemption::draw(rng, survey, racers),
            },
            races_after_fault: recipe.is_some() || is_free && rng.one_in(2),
            staging: Some(staging),
            formation,
            faults,
            few_values,
            ..Plan::default()
        }
    }

    /// `None` unless many seeds have the same scene.
    fn scene_key(&self) -> Option<SceneKey> {
        let staging = self.staging.as_ref()?;
        let (history, seed) = (&staging.history, staging.history_seed?);
        let mut left_out = staging.racers.clone();
        left_out.retain(|racer| history.has(*racer));
        left_out.sort_unstable();
        Some(SceneKey {
            position: history.prefix,
            bias: history.bias,
            gap: history.gap,
            left_out,
            faults: self.faults.mix.intersection(LASTING_ALL_RUN),
            seed,
        })
    }

    pub fn run(
        self,
        (system, survey): (&dyn System, &Survey),
        scouting: Option<&mut Scouting>,
        scenes: Option<&dyn SceneStore>,
        choices: &mut Choices,
        observer: &mut dyn Observer,
    ) -> Run {
        if let Some(Staging { history, .. }) = &self.staging {
            (choices.bias, choices.values) = (history.bias, history.values.clone());
        }
        let (key, few_values) = (self.scene_key(), self.few_values);
        let own_rng = choices.swap_rng(key.as_ref().map(|key| Rng::new(key.seed)));
        let place = scenes.zip(key);
        let recalled =
            (place.as_ref()).map_or(Recalled::Unknown, |(scenes, key)| scenes.recall(key));
        let mode = match recalled {
            Recalled::Wanted => Mode::Logged,
            _ => Mode::Timed,
        };
        with_kernel(system, mode, choices, observer, |kernel| {
            let mut scheduler = Scheduler::new(kernel, survey, self, scouting);
            let mut ended = None;
            match &recalled {
                Recalled::Set(scene) => scheduler.restore_scene(scene),
                _ => ended = scheduler.set_scene(),
            }
            if let (Recalled::Wanted, None, Some((scenes, key))) = (recalled, ended, place)
                && let Some(scene) = scheduler.save_scene()
            {
                scenes.keep(key, scene);
            }
            scheduler.kernel.choices.borrow_mut().swap_rng(own_rng);
            scheduler.kernel.choices.borrow_mut().few_values = few_values;
            scheduler.finish(ended)
        })
    }
}
