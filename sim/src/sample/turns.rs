//! Whose turn it is in a staged run.
//!
//! A preempted step waits until no other message is on its way, and meanwhile messages take no time.
//! So a preemption gives another order of steps, as exhaustive search does, and is no fault: it lets
//! no deadline pass.

use std::time::Duration;

use super::arrivals::Entrance;
use super::formation::Formation;
use super::inject::{Sampled, series};
use super::preemption::Preemption;
use super::recipe::Course;
use super::scheduler::Scheduler;
use super::swarm::{Decision, Swarm};
use crate::choices::{Choice, Series};
use crate::faults::{Fault, InjectedFault, Place, Site};
use crate::ids::NodeId;
use crate::kernel::{ActiveFault, Pace, Packet, QueuedEvent, owner};
use crate::rng::Rng;
use crate::time::{Time, micros};

const NEXT_TURN: Series = Series::new("next turn", Series::NODES);
const SCENE_ORDER: Series = Series::new("scene order", Series::NODES);
const WAITS: Series = Series::new("waits", Series::NODES);
const LATE_BY: Series = Series::new("late by", Series::NODES);
const HEALS_LAST: Series = Series::new("heals last", Series::NODES);
const AFTER_HEALING: Series = Series::new("after healing", Series::NODES);
const TOGETHER: Series = Series::new("together", Series::NODES);
const PREEMPTED: &str = "preempted";

impl Choice {
    /// Whether it makes a step wait for others, with no time passing.
    pub fn is_preemption(&self) -> bool {
        [PREEMPTED, HEALS_LAST.label].contains(&&*self.label)
    }
}

impl Scheduler<'_, '_> {
    #[inline]
    pub(super) fn is_setting_the_scene(&self) -> bool {
        !self.waiting.first.is_empty() || self.is_last_of_scene_running
    }

    /// Returns whether the message at this site is preempted.
    #[inline]
    pub(super) fn preempts(&mut self, step: QueuedEvent, site: Site) -> bool {
        if !matches!(site.place, Place::Message { .. }) {
            return false;
        }
        let is_racing = !self.is_setting_the_scene();
        let leaps = is_racing && self.leaps_now();
        let awaits_fault =
            self.races_after_fault && self.kernel.strikes == 0 && self.faults.has_targets();
        // What follows on the connection would otherwise push a preempted message through.
        let is_held = self.preempted.contains(&step)
            || !self.faults.mix.contains(Fault::Drop) && std::mem::take(&mut self.has_late_call);
        let draw = |rng: &mut Rng| {
            let call = match step {
                QueuedEvent::Deliver(pipe) if pipe.toward_server => self.kernel.network.first(pipe),
                _ => None,
            };
            let call = if let Some(Packet::Call(_, call)) = call {
                Some(&**call)
            } else {
                None
            };
            u64::from(
                leaps
                    || is_held
                    || is_racing
                        && !awaits_fault
                        && self.preemption.strikes(rng, self.survey, site, call),
            )
        };
        let is_preempted = self.kernel.choose(series(site, PREEMPTED), 1, draw) == 1;
        if is_preempted {
            self.set_aside(step);
        }
        is_preempted
    }

    /// Returns whether what a server is due to do is preempted, such as the rest of a statement.
    pub(super) fn preempts_server(&mut self, node: NodeId) -> bool {
        let step = QueuedEvent::Wake(node);
        if self.preempted.contains(&step) {
            return true;
        }
        let can_wait = !self.kernel.world.nodes[node.index()].server.is_punctual();
        let max = u64::from(can_wait && self.scouting.is_none() && !self.is_setting_the_scene());
        let series = Series::new(PREEMPTED, owner(node, None));
        let is_preempted = self.kernel.choose(series, max, |rng| {
            let is_late = std::mem::take(&mut self.has_late_call);
            u64::from(
                is_late || matches!(self.preemption, Preemption::Evenly(odds) if rng.one_in(odds)),
            )
        }) == 1;
        if is_preempted {
            self.set_aside(step);
        }
        is_preempted
    }

    /// Returns whether a timer waits for one that went off at the same moment in another process. A job's
    /// firing is then like a racer that has yet to come.
    pub(super) fn preempts_timer(&mut self, step: QueuedEvent, node: NodeId) -> bool {
        if self.scouting.is_some() || self.is_setting_the_scene() {
            return false;
        }
        let now = self.kernel.now();
        let last = self.last_timer.replace((now, node));
        let max = u64::from(last.is_some_and(|(at, other)| at == now && other != node));
        let draw = |rng: &mut Rng| u64::from(!self.preemption.is_spent() && rng.one_in(2));
        let series = Series::new(PREEMPTED, owner(node, None));
        let is_preempted = self.kernel.choose(series, max, draw) == 1;
        if is_preempted {
            self.set_aside(step);
        }
        is_preempted
    }

    /// Returns whether a fault that is due to heal first lets a racer in.
    pub(super) fn heals_last(&mut self, step: QueuedEvent) -> bool {
        let max = u64::from(!self.waiting.racing.is_empty());
        // A racer gains nothing by meeting a node that is still out.
        let is_outage = |fault: &ActiveFault| {
            QueuedEvent::Heal(fault.number) == step
                && matches!(
                    fault.strike,
                    InjectedFault::Server(..) | InjectedFault::Crash(_)
                )
        };
        let draw = |rng: &mut Rng| {
            let is_late_call = self.faults.follows(Course::LateCall);
            let is_usual = self.swarm.often(rng, Decision::ComesBeforeHealing);
            u64::from(is_late_call || is_usual != self.kernel.active.iter().any(is_outage))
        };
        let is_preempted = self.kernel.choose(HEALS_LAST, max, draw) == 1;
        if is_preempted {
            self.set_aside(step);
        }
        is_preempted
    }

    /// The last fault has healed, and those that it struck may still be at work.
    pub(super) fn after_healing(&mut self) {
        if self.kernel.active.is_empty() && self.kernel.running > 0 && self.preempted.is_empty() {
            self.let_a_racer_in(AFTER_HEALING, |swarm, rng| {
                swarm.often(rng, Decision::ComesAfterHealing)
            });
        }
    }

    fn let_a_racer_in(&mut self, series: Series, draw: fn(Swarm, &mut Rng) -> bool) {
        let max = u64::from(
            !self.waiting.racing.is_empty()
                && self.scouting.is_none()
                && !self.is_setting_the_scene(),
        );
        if self
            .kernel
            .choose(series, max, |rng| draw(self.swarm, rng).into())
            == 1
        {
            let request = self.waiting.racing.remove(0);
            self.call_at = None;
            self.route(request);
        }
    }

    fn set_aside(&mut self, step: QueuedEvent) {
        self.preempted.push(step);
        self.kernel.is_instant = true;
    }

    /// Nothing is on its way. Returns whether somebody has got the turn.
    pub(super) fn when_idle(&mut self) -> bool {
        let is_empty = self.kernel.running == 0;
        if is_empty && self.waiting.first.is_empty() && self.is_last_of_scene_running {
            (self.is_last_of_scene_running, self.kernel.pace) = (false, self.pace);
            return true;
        }
        if !self.preempted.is_empty() {
            self.pass_turn();
        } else if self.call_at.is_some() || self.is_setting_the_scene() && !is_empty {
            return false;
        } else if !self.waiting.first.is_empty() {
            self.kernel.log_states();
            let is_the_first = self.kernel.messages == 0;
            let gap = micros(self.staging.history.gap) * u64::from(!is_the_first);
            self.call_after(|_, _| gap);
        } else if !self.waiting.racing.is_empty() {
            if self
                .kernel
                .choose(WAITS, 1, |rng| self.draw_waiting(rng).into())
                == 1
            {
                return false;
            }
            self.call_after(Scheduler::draw_lateness);
        } else if is_empty
            && !self.waiting.last_wait_for_rest
            && self.is_calm()
            && !self.waiting.holds_back_any()
            && let Some(request) = self.waiting.last.pop_front()
        {
            self.kernel.pace = Pace::Plain;
            self.route(request);
        } else {
            return false;
        }
        true
    }

    /// Whether the next racer stays out for now, to meet what is about to happen.
    fn draw_waiting(&self, rng: &mut Rng) -> bool {
        if self.scouting.is_some() {
            return self.kernel.running > 0 && self.staging.is_patient;
        }
        let kernel = &*self.kernel;
        match (self.lapsed_at.get(), self.formation) {
            (Some(at), _) if at > kernel.now() => return false,
            (Some(_), Formation::AroundADeadline) => return false,
            (None, Formation::AroundADeadline) => {
                return kernel.running > 0 && kernel.pending(self.survey).of_data.is_empty();
            }
            (_, Formation::Overtaking) => return kernel.running as usize > kernel.active.len(),
            _ => {}
        }
        if self.faults.follows(Course::LateCall) {
            let is_delayed =
                self.faults.mix.contains(Fault::Delay) && !self.kernel.active.is_empty();
            return is_delayed || self.has_late_call || self.kernel.running > 0;
        }
        if !self.kernel.active.is_empty() {
            return self.swarm.often(rng, Decision::StaysOut);
        }
        let awaits_preemption =
            !self.preemption.is_spent() && self.swarm.throughout(Decision::AwaitsPreemption);
        self.kernel.running > 0
            && (self.staging.is_patient && (self.faults.has_targets() || awaits_preemption)
                || self.swarm.seldom(rng, Decision::StaysOut))
    }

    fn draw_lateness(&self, rng: &mut Rng) -> u64 {
        let now = self.kernel.now();
        match (self.lapsed_at.get(), self.formation) {
            (Some(at), _) if at > now => return micros(at - now),
            (Some(_), Formation::AroundADeadline) | (_, Formation::Overtaking) => return 0,
            (None, Formation::AroundADeadline) => {
                let away = self.kernel.pending(self.survey).of_data;
                let Some(away) = (!away.is_empty()).then(|| rng.among(&away)) else {
                    return 0;
                };
                self.lapsed_at
                    .set(Some(now + Duration::from_micros(away + 1_000)));
                // The deadline is to fall between any two steps, of a short request or a long one.
                let most = rng.among(&[4_000, 16_000, 64_000]);
                return away.saturating_sub(rng.up_to(most));
            }
            _ => {}
        }
        let gap = micros(self.staging.history.gap);
        if gap > 0 && self.kernel.running == 0 && self.swarm.often(rng, Decision::ComesLate) {
            return gap;
        }
        // What a fault has left is mostly of interest once a deadline has passed.
        let has_struck = self.kernel.strikes > 0;
        if self.scouting.is_some() || self.swarm.seldom(rng, Decision::ComesLate) == has_struck {
            return 0;
        }
        self.kernel.pending(self.survey).draw(rng)
    }

    fn call_after(&mut self, draw: impl FnOnce(&Self, &mut Rng) -> u64) {
        let (now, latest) = (
            self.kernel.now(),
            Time::default() + self.kernel.setup.delay_max(),
        );
        let gap = self
            .kernel
            .choose(LATE_BY, micros(latest - now), |rng| draw(self, rng));
        self.call(now + Duration::from_micros(gap));
    }

    pub(super) fn call(&mut self, at: Time) {
        self.call_at = Some(at);
        self.kernel.queue.push(at, QueuedEvent::Call);
    }

    /// Lets the next of the scene in, or else a racer, or resumes a preempted step. In the plain case
    /// all racers come before any of those resumes.
    pub(super) fn pass_turn(&mut self) {
        if self.preempted.is_empty() && !self.waiting.first.is_empty() {
            let first = &mut self.waiting.first;
            let nth = self
                .kernel
                .choose(SCENE_ORDER, first.len() as u64 - 1, |_| {
                    let mut planned = self.staging.history.then.iter();
                    let place = planned.find_map(|next| first.iter().position(|own| own == next));
                    place.unwrap_or(0) as u64
                });
            let request = first
                .remove(nth as usize)
                .expect("a choice is within its range");
            (self.call_at, self.is_last_of_scene_running) = (None, true);
            return self.route(request);
        }
        let (outside, preempted) = (self.waiting.racing.len(), self.preempted.len());
        let last = (outside + preempted - 1) as u64;
        let nth = self.kernel.choose(NEXT_TURN, last, |rng| {
            // The step that was preempted last would only go on as if it had not been.
            let others = last - u64::from(preempted > 0);
            let awaits_racer = self.faults.follows(Course::LateCall) && self.kernel.running == 0;
            let is_in_order =
                self.scouting.is_some() || matches!(self.preemption, Preemption::Barriers(_));
            if is_in_order || awaits_racer || preempted == 0 && rng.one_in(2) {
                0
            } else {
                rng.up_to(others)
            }
        }) as usize;
        if nth < outside {
            let request = self.waiting.racing.remove(nth);
            self.call_at = None;
            self.leaps_now();
            self.route(request);
            // Two that go in step pass every check before either acts on it.
            return self.let_a_racer_in(TOGETHER, |swarm, rng| {
                swarm.seldom(rng, Decision::ComesAlong)
            });
        }
        let step = self.preempted.remove(nth - outside);
        self.kernel.is_instant = !self.preempted.is_empty() || self.scouting.is_some();
        // Messages that were on their way may have let a little time pass.
        let due = match step {
            QueuedEvent::Wake(node) => self.kernel.world.nodes[node.index()].due,
            _ => None,
        };
        let now = self.kernel.now();
        if self
            .kernel
            .is_live(due.map_or(now, |due| due.min(now)), step)
        {
            self.take_unless_blocked(step);
        }
    }
}
