//! The scheduler of sampled runs: drawn latencies order the steps, and faults strike at sites.

mod sites;

use std::time::Duration;

use super::Kernel;
use super::agenda::Step;
use super::aim::{self, Aim};
use super::arrivals::Waiting;
use crate::choices::Series;
use crate::event::Ending;
use crate::ids::{NodeId, RequestId};
use crate::rng::Rng;
use crate::time::{Span, Time};

struct Timed<'k, 'a> {
    kernel: &'k mut Kernel<'a>,
    aim: Aim,
    /// See [`Choices::are_only_drawn`](crate::Choices::are_only_drawn).
    is_only_drawn: bool,
    waiting: Waiting,
    /// Steps that wait for a fault to heal.
    parked: Vec<Step>,
}

pub(super) fn run(kernel: &mut Kernel<'_>) -> Ending {
    let setup = kernel.setup;
    let draw = |rng: &mut Rng| (Aim::draw(rng, setup), aim::stragglers(rng, setup));
    let odds = kernel.choices.borrow_mut().rng().map(draw);
    let (aim, stragglers) = odds.unwrap_or_default();
    kernel.stragglers = stragglers;
    let is_only_drawn = kernel.choices.borrow().are_only_drawn();
    let mut timed = Timed {
        waiting: Waiting::plan(kernel, !aim.mix.is_empty()),
        kernel,
        aim,
        is_only_drawn,
        parked: Vec::new(),
    };
    timed.detune_clocks();
    timed.kernel.start_nodes();
    loop {
        if let Some(ending) = timed.advance() {
            return ending;
        }
    }
}

impl Timed<'_, '_> {
    #[inline]
    fn advance(&mut self) -> Option<Ending> {
        if self.kernel.budget == 0 {
            return Some(Ending::CutShort);
        }
        self.kernel.budget -= 1;
        if !self.kernel.points.is_empty() {
            let point = self.kernel.points.remove(0);
            self.pass_point(point);
            return None;
        }
        if self.kernel.agenda.is_crowded() {
            self.kernel.sweep_agenda();
        }
        let Some((at, step)) = self.kernel.agenda.pop() else {
            return self.run_out(Ending::Quiet);
        };
        if !self.kernel.is_live(at, step) {
            return None;
        }
        if !matches!(step, Step::Deliver(_)) && self.is_idle_until(at) {
            self.kernel.agenda.push(at, step);
            return self.run_out(Ending::Horizon);
        }
        self.kernel.world.now = at;
        if self.may_aim() && !self.kernel.is_blocked(step) {
            self.offer_faults_before(step);
        }
        if self.kernel.is_blocked(step) {
            self.parked.push(step);
        } else {
            self.take(step);
        }
        if self.kernel.traffic {
            self.allow_ambush();
        }
        None
    }

    #[inline]
    fn may_aim(&self) -> bool {
        !(self.is_only_drawn && self.aim.is_spent()) && self.kernel.may_strike()
    }

    fn allow_ambush(&mut self) {
        if let Some((strike, length)) = self.kernel.observer.ambush()
            && let Some(hold) = self.kernel.strike(strike, None)
        {
            (self.kernel.agenda).push(hold.earliest_end + length, Step::Heal(hold.number));
            self.unpark();
        }
    }

    fn is_idle_until(&self, at: Time) -> bool {
        let kernel = &*self.kernel;
        let kept_too_long =
            || self.waiting.holds_back_any() && at > kernel.progress_at + kernel.setup.reach();
        at - kernel.progress_at > Duration::from_secs(1)
            && self.waiting.coming == 0
            && kernel.holds.is_empty()
            && (at > kernel.horizon() || kept_too_long())
    }

    fn run_out(&mut self, ending: Ending) -> Option<Ending> {
        if !self.waiting.holds_back_any() {
            return Some(ending);
        }
        self.waiting.let_all_in(self.kernel);
        None
    }

    #[inline]
    fn take(&mut self, step: Step) {
        match step {
            Step::Deliver(pipe) => self.kernel.deliver(pipe),
            Step::Timer(node, ticket) => self.kernel.fire(node, ticket),
            Step::Wake(node) => {
                self.kernel.wake(node);
                self.waiting.cue(self.kernel, "late, at a deadline", 7);
            }
            Step::Arrive(request) => self.route(request),
            Step::Start(node, request) => self.kernel.start(node, request),
            Step::Heal(number) => {
                self.kernel.heal(number);
                self.unpark();
                self.waiting.cue(self.kernel, "late, after a fault", 4);
            }
        }
    }

    /// The load balancer: any process that is up. In the plain case they take turns.
    fn route(&mut self, request: RequestId) {
        self.waiting.arrived(self.kernel, request);
        let setup = self.kernel.setup;
        let count = usize::from(setup.instances);
        let series = Series::new("instance", request.0);
        let first = request.index() + self.kernel.choices.borrow_mut().pick(series, count);
        let nth = |turn: usize| NodeId((setup.servers.len() + turn % count) as u16);
        let mut candidates = (first..first + count).map(nth);
        let node = candidates.find(|node| !self.kernel.is_down(*node));
        let node = node.unwrap_or(nth(first));
        self.kernel.arrive(request, node);
        if self.kernel.is_frozen(node) {
            self.parked.push(Step::Start(node, request));
        } else {
            self.kernel.start(node, request);
        }
    }

    /// Threads wake in no set order, so an overdue time-out races with the reply that it guards.
    fn unpark(&mut self) {
        let kernel = &mut *self.kernel;
        for step in std::mem::take(&mut self.parked) {
            if kernel.is_blocked(step) {
                self.parked.push(step);
                continue;
            }
            let series = Series::new("resume", Series::NODES);
            let lag = (kernel.choices.borrow_mut()).jitter(series, Span::millis(0, 1));
            kernel.agenda.push(kernel.now() + lag, step);
        }
    }
}
