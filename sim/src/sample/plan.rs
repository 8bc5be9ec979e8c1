//! What a seed draws before its run begins, and the run that comes of it.

use super::fault_plan::{FaultPlan, LASTING_ALL_RUN, Racers};
use super::scenes::{Recalled, SceneKey, SceneStore};
use super::scheduler::Scheduler;
use super::staging::Staging;
use super::visits::Scouting;
use crate::choices::Choices;
use crate::event::Observer;
use crate::kernel::{Mode, Pace, Run, with_kernel};
use crate::rng::Rng;
use crate::survey::{Boundary, Handler, KindSet, Survey};
use crate::system::{Aim, Arrivals, Setup, System};

pub(super) struct Plan<'a> {
    pub survey: &'a Survey,
    /// `None` is a run of the whole crowd, or one whose choices are not drawn.
    pub staging: Option<Staging>,
    pub faults: FaultPlan,
    /// Of the racers' messages.
    pub pace: Pace,
    pub scouting: Option<&'a mut Scouting>,
}

pub(super) fn run(
    system: &dyn System,
    scenes: Option<&dyn SceneStore>,
    choices: &mut Choices,
    observer: &mut dyn Observer,
) -> Run {
    let plan = (choices.rng()).map_or_else(Plan::empty, |rng| Plan::draw(rng, system));
    let is_crowd = plan.staging.is_none();
    let run = plan.run(system, scenes, choices, observer);
    Run { is_crowd, ..run }
}

impl<'a> Plan<'a> {
    fn empty() -> Plan<'a> {
        Plan {
            survey: Survey::empty(),
            staging: None,
            faults: FaultPlan::default(),
            pace: Pace::Jitter,
            scouting: None,
        }
    }

    pub fn of_scout(
        staging: Option<Staging>,
        faults: FaultPlan,
        scouting: &'a mut Scouting,
    ) -> Plan<'a> {
        Plan {
            staging,
            faults,
            scouting: Some(scouting),
            ..Plan::empty()
        }
    }

    fn draw(rng: &mut Rng, system: &'a dyn System) -> Plan<'a> {
        let (setup, mut plan) = (system.setup(), Plan::empty());
        if setup.arrivals != Arrivals::OneByOne && setup.aim != Aim::ByObserver {
            plan.survey = system.survey();
        }
        if let Some(handler) = plan.draw_handler(rng, setup) {
            let (staging, faults) = (
                Staging::toward(rng, plan.survey, handler),
                FaultPlan::beyond(rng, handler, setup),
            );
            return Plan {
                staging: Some(staging),
                faults,
                ..plan
            };
        }
        let (staging, recipe) = Staging::draw(rng, setup, plan.survey).unzip();
        let crowd = Racers {
            count: setup.requests.max(1),
            kinds: KindSet::ALL,
        };
        let racers = staging.as_ref().map_or(crowd, |plan| plan.racers(setup));
        plan.faults = match recipe.flatten() {
            Some(recipe) => FaultPlan::of_recipe(rng, plan.survey, racers, recipe),
            None => FaultPlan::draw(rng, setup, plan.survey, racers),
        };
        if setup.aim == Aim::Surveyed && setup.arrivals == Arrivals::Aimed && rng.one_in(4) {
            plan.pace = Pace::Stragglers(rng.bits() & (rng.bits() | rng.bits()));
        }
        Plan { staging, ..plan }
    }

    /// Each gets one seed in 64, and all together at most one in 8.
    fn draw_handler(&self, rng: &mut Rng, setup: &Setup) -> Option<&'a Handler> {
        let all = &self.survey.handlers;
        let can_stage = setup.arrivals == Arrivals::Aimed && setup.aim == Aim::Surveyed;
        if all.is_empty() || !can_stage || setup.max_faults == 0 {
            return None;
        }
        let drawn = all.get(rng.up_to(63.max(8 * all.len() as u64)) as usize);
        drawn.filter(|handler| setup.faults.contains(handler.fault))
    }

    /// `None` unless many seeds have the same scene.
    fn scene_key(&self) -> Option<SceneKey> {
        let staging = self.staging.as_ref()?;
        let Boundary {
            position,
            bias,
            gap,
        } = staging.scene;
        let seed = staging.scene_seed?;
        let mut left_out = staging.racers.clone();
        left_out.retain(|racer| racer.0 < position);
        left_out.sort_unstable();
        Some(SceneKey {
            position,
            bias,
            gap,
            left_out,
            faults: self.faults.mix.intersection(LASTING_ALL_RUN),
            seed,
        })
    }

    pub fn run(
        self,
        system: &dyn System,
        scenes: Option<&dyn SceneStore>,
        choices: &mut Choices,
        observer: &mut dyn Observer,
    ) -> Run {
        choices.bias = self.staging.as_ref().and_then(|plan| plan.scene.bias);
        choices.values =
            (self.staging.as_ref()).map_or_else(Default::default, |plan| plan.values.clone());
        let key = self.scene_key();
        let own_rng = choices.swap_rng(key.as_ref().map(|key| Rng::new(key.seed)));
        let place = scenes.zip(key);
        let recalled =
            (place.as_ref()).map_or(Recalled::Unknown, |(scenes, key)| scenes.recall(key));
        let mode = match recalled {
            Recalled::Wanted => Mode::Logged,
            _ => Mode::Timed,
        };
        with_kernel(system, mode, choices, observer, |kernel| {
            let mut scheduler = Scheduler::new(kernel, self);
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
            scheduler.finish(ended)
        })
    }
}
