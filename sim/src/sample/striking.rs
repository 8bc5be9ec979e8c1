//! Carries out a sampled run's faults, as its plan has them.

use std::time::Duration;

use super::arrivals::Entrance;
use super::fault_plan::FaultPlan;
use super::inject::{Sampled, choose_faults};
use super::lengths;
use super::recipe::Course;
use super::scheduler::Scheduler;
use crate::choices::Series;
use crate::faults::{Fault, InjectedFault, Place, Site};
use crate::kernel::{Pipe, QueuedEvent, owner};
use crate::relay::Point;
use crate::rng::Rng;
use crate::survey::shape_of_unanswered;
use crate::system::Aim;
use crate::time::micros;

impl Scheduler<'_, '_> {
    #[inline]
    pub(super) fn may_aim(&self) -> bool {
        let is_planned = !self.faults.is_spent() || self.kernel.setup.aim == Aim::ByObserver;
        (is_planned || !self.is_only_drawn) && self.kernel.may_strike()
    }

    /// Skew and drift last the whole run.
    pub(super) fn detune_clocks(&mut self) {
        let setup = self.kernel.setup;
        let limits = [
            (Fault::ClockDrift, u64::from(setup.drift_ppm)),
            (Fault::ClockSkew, micros(setup.skew)),
        ];
        for (kind, max) in limits {
            let in_mix = self.faults.mix.contains(kind);
            if !setup.faults.contains(kind) || self.is_only_drawn && !in_mix {
                continue;
            }
            for node in setup.nodes() {
                let draw = |rng: &mut Rng| {
                    if in_mix && !rng.one_in(4) {
                        lengths::error(rng, max)
                    } else {
                        0
                    }
                };
                let choice =
                    self.kernel
                        .choose(Series::new(kind.name(), owner(node, None)), 2 * max, draw);
                let strike = match (lengths::signed(choice), kind) {
                    (0, _) => continue,
                    (ppm, Fault::ClockDrift) => InjectedFault::Drift { node, ppm },
                    (micros, _) => InjectedFault::Skew { node, micros },
                };
                if self.kernel.may_strike() {
                    self.kernel.strike(strike, None);
                }
            }
        }
    }

    pub(super) fn pass_point(&mut self, point: Point) {
        if !self.kernel.process(point.node).awaits(point.ticket) {
            return;
        }
        let site = Site::at(point);
        self.log_visit(site, None);
        if !(self.may_aim() && self.offer(site, Some(point))) {
            self.kernel.fire(point.node, point.ticket);
        }
    }

    /// Hands a server what is first in a pipe. If that is a call which it does not answer at once, a
    /// fault can strike meanwhile.
    #[inline]
    pub(super) fn deliver_call(&mut self, pipe: Pipe) {
        let call = self
            .kernel
            .network
            .first(pipe)
            .and_then(|first| first.call());
        let awaits_a_stall = self.faults.follows(Course::LateCall)
            && self.faults.mix.contains(Fault::Drop)
            && self.faults.has_targets()
            && !self.is_setting_the_scene();
        self.kernel.choices.borrow_mut().stalls_often = awaits_a_stall;
        self.kernel.deliver(pipe);
        self.kernel.choices.borrow_mut().stalls_often = false;

        let (network, back) = (&self.kernel.network, Pipe::to_client(pipe.link));
        let link = network.link(pipe.link);
        if let Some(call) = call.filter(|_| link.intact && network.first(back).is_none()) {
            let site = Site {
                process: call.conn.client,
                by: call.by,
                shape: shape_of_unanswered(link.last_shape),
                place: Place::Unanswered(call.conn),
            };
            self.offer(site, None);
        }
    }

    /// Returns whether a fault was chosen.
    #[inline]
    pub(super) fn offer(&mut self, site: Site, point: Option<Point>) -> bool {
        let wanted = match (self.kernel.setup.aim, site.by) {
            (Aim::ByObserver, Some(by)) if point.is_none() => self.kernel.observer.wanted_fault(by),
            _ => None,
        };
        let mut idle = FaultPlan::default();
        let plan = if self.is_setting_the_scene() {
            &mut idle
        } else {
            &mut self.faults
        };
        let chosen = choose_faults(
            self.kernel,
            (plan, self.survey),
            (site, site.place.offers()),
            wanted,
        );
        for &(fault, length) in &chosen {
            if self.kernel.may_strike() {
                self.strike(fault, length, point);
            }
        }
        if !chosen.is_empty() && self.faults.follows(Course::LateCall) {
            self.struck_process = Some(site.process);
        }
        !chosen.is_empty()
    }

    fn strike(&mut self, fault: InjectedFault, length: Duration, point: Option<Point>) {
        let lapse = self.faults.recipe.filter(|one| one.course == Course::Lapse);
        if let Some(lapse) = lapse {
            let away = lapse.deadline(&self.kernel.pending(self.survey));
            self.lapsed_at.set(Some(self.kernel.now() + away));
        }
        let active = self.kernel.strike(fault, point);
        // A delay holds the call up by itself.
        self.has_late_call = self.faults.holds_the_step() && fault.kind() != Fault::Delay;
        if let Some(active) = active {
            self.kernel.queue.push(
                active.earliest_end + length,
                QueuedEvent::Heal(active.number),
            );
        }
        let promise = if active.is_some() { 1 } else { 5 };
        self.waiting.cue(self.kernel, "late, at a fault", promise);
        match fault {
            InjectedFault::Crash(_) | InjectedFault::Vanish(_) => self.unpark(),
            // What a jump has made expire is gone before any other step of this moment.
            InjectedFault::Jump { node, .. } if self.kernel.punctual_server() == Some(node) => {
                self.take_unless_blocked(QueuedEvent::Wake(node))
            }
            _ => {}
        }
    }
}
