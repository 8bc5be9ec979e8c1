//! The scheduler of sampled runs: drawn latencies order the steps, and faults strike at sites.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::arrivals::{Entrance, Waiting};
use super::fault_plan::FaultPlan;
use super::formation::Formation;
use super::inject::Sampled;
use super::plan::Plan;
use super::preemption::Preemption;
use super::retries::Retries;
use super::staging::Staging;
use super::swarm::{Decision, Swarm};
use super::visits::Scouting;
use crate::choices::{Choices, Series};
use crate::event::Ending;
use crate::faults::{InjectedFault, Targets};
use crate::ids::{NodeId, RequestId};
use crate::kernel::{Kernel, Pace, QueuedEvent, Run};
use crate::survey::Survey;
use crate::system::{Aim, Arrivals, Setup};
use crate::time::{Span, Time, micros};

/// A long delay may span this many steps of periodic work: as a rule, and in one run of 32.
const IDLE_STEPS_MAX: [u64; 2] = [300_000, 1_000];
/// Clients reconnect throughout an outage, which would use up a run's steps. Other delays cross later deadlines.
const OUTAGE_MAX: Duration = Duration::from_secs(3600);

pub(super) struct Scheduler<'k, 'a> {
    pub kernel: &'k mut Kernel<'a>,
    pub survey: &'k Survey,
    pub faults: FaultPlan,
    pub staging: Staging,
    pub formation: Formation,
    pub preemption: Preemption,
    pub races_after_fault: bool,
    pub swarm: Swarm,
    /// Of the racers' messages.
    pub pace: Pace,
    pub scouting: Option<&'k mut Scouting>,
    /// See [`Choices::are_only_drawn`].
    pub is_only_drawn: bool,
    pub waiting: Waiting,
    pub is_last_of_scene_running: bool,
    /// When the next request that waits for its turn gets it.
    pub call_at: Option<Time>,
    /// When the deadline of a [lapse](super::recipe::Course::Lapse) has passed, once its fault has struck; or that which the
    /// racers straddle. Only draws read it.
    pub lapsed_at: Cell<Option<Time>>,
    /// Whether a fault has struck that [holds its step](FaultPlan::holds_the_step), and that is yet to be held up.
    pub has_late_call: bool,
    /// Where that fault struck.
    pub struck_process: Option<NodeId>,
    pub preempted: Vec<QueuedEvent>,
    /// When the last timer went off, and in which process.
    pub last_timer: Option<(Time, NodeId)>,
    pub retries: Retries,
    /// Steps that wait for a fault to heal.
    parked: Vec<QueuedEvent>,
    /// Whether a step has been taken since the run was last idle.
    has_moved: bool,
    /// The steps taken since a long time has passed with no progress, and how many there may be.
    pub idle_steps: (u64, Option<u64>),
}

impl Entrance for Kernel<'_> {
    fn setup(&self) -> &Setup {
        self.setup
    }

    #[inline]
    fn choices(&self) -> &Rc<RefCell<Choices>> {
        &self.choices
    }

    fn now(&self) -> Time {
        self.world.now
    }

    fn expect(&mut self, at: Time, request: RequestId) {
        self.queue.push(at, QueuedEvent::Arrive(request));
    }
}

impl Sampled for Kernel<'_> {
    fn server_deadlines(&self) -> impl Iterator<Item = Time> {
        self.world.nodes.iter().filter_map(|state| state.due)
    }

    fn timer_deadlines(&self) -> impl Iterator<Item = Time> {
        let timers = self.queue.timers().into_iter();
        timers.filter_map(|(at, node, ticket)| self.process(node).awaits(ticket).then_some(at))
    }
}

impl<'k, 'a> Scheduler<'k, 'a> {
    pub fn new(
        kernel: &'k mut Kernel<'a>,
        survey: &'k Survey,
        plan: Plan,
        scouting: Option<&'k mut Scouting>,
    ) -> Scheduler<'k, 'a> {
        let Plan {
            staging,
            formation,
            preemption,
            races_after_fault,
            faults,
            pace,
            swarm,
            few_values: _,
        } = plan;
        let pace = pace.unwrap_or(Pace::Jitter);
        let waiting = Waiting::plan(kernel, staging.as_ref(), !faults.mix.is_empty());
        kernel.pace = if waiting.first.is_empty() {
            pace
        } else {
            Pace::Plain
        };
        kernel.is_instant = scouting.is_some() && staging.is_some();
        let is_only_drawn = kernel.choices.borrow().are_only_drawn() && scouting.is_none();
        Scheduler {
            kernel,
            survey,
            faults,
            staging: staging.unwrap_or_default(),
            formation,
            preemption,
            races_after_fault,
            swarm,
            pace,
            scouting,
            is_only_drawn,
            waiting,
            is_last_of_scene_running: false,
            call_at: None,
            lapsed_at: Cell::new(None),
            has_late_call: false,
            struck_process: None,
            preempted: Vec::new(),
            last_timer: None,
            retries: Retries::default(),
            parked: Vec::new(),
            has_moved: true,
            idle_steps: (0, None),
        }
    }

    /// Starts the run, and lets those come that set its scene. Returns its ending if it has one by then.
    pub fn set_scene(&mut self) -> Option<Ending> {
        self.detune_clocks();
        self.kernel.start_nodes();
        while self.is_setting_the_scene() {
            if let Some(ending) = self.advance() {
                return Some(ending);
            }
        }
        self.kernel.sweep_queue();
        None
    }

    /// Takes the run to its end, unless it has `ended` already.
    pub fn finish(&mut self, mut ended: Option<Ending>) -> Run {
        let ending = loop {
            match ended {
                Some(ending) => break ending,
                None => ended = self.advance(),
            }
        };
        if let Some(scouting) = &mut self.scouting {
            (scouting.longest, scouting.ended_at) = (self.kernel.longest, self.kernel.progress_at);
        }
        self.kernel.finish(ending)
    }

    fn advance(&mut self) -> Option<Ending> {
        if self.kernel.is_spent() {
            return Some(Ending::CutShort);
        }
        self.kernel.budget -= 1;
        self.kernel.note_rest();
        self.wake_sleepers();
        if !self.kernel.points.is_empty() {
            let point = self.kernel.points.remove(0);
            self.pass_point(point);
            return None;
        }
        if self.has_moved && self.kernel.queue.is_idle_at(self.kernel.now()) {
            self.has_moved = self.when_idle();
            return None;
        }
        if self.kernel.queue.is_crowded() {
            self.kernel.sweep_queue();
        }
        let Some((at, step)) = self.kernel.queue.pop() else {
            return self.run_out(Ending::Quiet);
        };
        if !self.kernel.is_live(at, step) || step == QueuedEvent::Call && self.call_at != Some(at) {
            return None;
        }
        if !matches!(step, QueuedEvent::Deliver(_))
            && at - self.kernel.progress_at > Duration::from_secs(1)
        {
            if self.is_idle_until(at) {
                self.kernel.queue.push(at, step);
                return self.run_out(Ending::Horizon);
            }
            if matches!(step, QueuedEvent::Timer(..)) {
                self.bound_periodic_work(at);
            }
        }
        if self.is_anyone_overdue(at) {
            self.kernel.queue.push(at, step);
            self.kernel.world.now = self
                .kernel
                .now()
                .max(Time::default() + self.kernel.setup.delay_max());
            return self.run_out(Ending::Horizon);
        }
        (self.kernel.world.now, self.has_moved) = (at, true);
        self.pass(step);
        None
    }

    /// Takes a step that is due, unless a fault or a preemption gets in its way.
    #[inline]
    fn pass(&mut self, step: QueuedEvent) {
        let may_preempt = !self.is_only_drawn
            || !self.preemption.is_spent()
            || !self.preempted.is_empty()
            || self.faults.holds_the_step();
        if (may_preempt || self.may_aim())
            && !self.kernel.is_blocked(step)
            && let Some(site) = self.kernel.site_before(step)
        {
            self.log_visit(site, Some(step));
            if self.may_aim() {
                self.offer(site, None);
            }
            if may_preempt && !self.kernel.is_blocked(step) && self.preempts(step, site) {
                return;
            }
        }
        match step {
            QueuedEvent::Heal(_) | QueuedEvent::Call if self.is_prolonged(step) => {}
            QueuedEvent::Heal(_) if self.heals_last(step) => {}
            QueuedEvent::Wake(node) if may_preempt && self.preempts_server(node) => {}
            QueuedEvent::Timer(node, _) if self.preempts_timer(step, node) => {}
            _ => self.take_unless_blocked(step),
        }
    }

    /// Whether nobody is about to arrive, and no fault is active.
    pub fn is_calm(&self) -> bool {
        self.waiting.coming == 0 && self.call_at.is_none() && self.kernel.active.is_empty()
    }

    fn is_idle_until(&self, at: Time) -> bool {
        let kernel = &*self.kernel;
        let kept_too_long =
            self.waiting.holds_back_any() && at > kernel.progress_at + kernel.setup.long_delay();
        self.is_calm() && self.preempted.is_empty() && (at > kernel.horizon() || kept_too_long)
    }

    /// Whether a request is still outside that must arrive before `at`.
    #[inline]
    fn is_anyone_overdue(&self, at: Time) -> bool {
        let latest = self.kernel.setup.longest_delay;
        latest.is_some_and(|latest| at > Time::default() + latest && self.waiting.has_anyone())
            && self.kernel.setup.arrivals == Arrivals::Aimed
    }

    /// Nothing more will happen unless those that are still outside come in.
    fn run_out(&mut self, ending: Ending) -> Option<Ending> {
        if !self.waiting.has_anyone() {
            return Some(ending);
        }
        let is_at_rest = self.kernel.running == 0 && self.is_calm();
        if is_at_rest && self.waiting.has_only_the_last() && self.waiting.last_wait_for_rest {
            if self.kernel.observer.is_content(&self.kernel.world) {
                return Some(Ending::Partial);
            }
            (self.waiting.last_wait_for_rest, self.has_moved) = (false, true);
            return None;
        }
        (self.call_at, self.is_last_of_scene_running) = (None, false);
        self.waiting.let_the_next_group_in(self.kernel);
        None
    }

    /// A delay of days would take millions of heartbeats, so most runs end theirs early.
    fn bound_periodic_work(&mut self, at: Time) {
        let kernel = &mut *self.kernel;
        let idle = at - kernel.progress_at;
        if idle <= kernel.setup.long_delay() || self.call_at.is_none() && kernel.active.is_empty() {
            return;
        }
        let (steps, max) = &mut self.idle_steps;
        let max = *max.get_or_insert_with(|| {
            let series = Series::new("ends early", Series::NODES);
            IDLE_STEPS_MAX[kernel.choose(series, 1, |rng| u64::from(!rng.one_in(32))) as usize]
        });
        *steps += 1;
        if *steps < max {
            return;
        }
        *steps = 0;
        if max == IDLE_STEPS_MAX[0] && idle < kernel.longest.max(self.survey.longest) {
            kernel.fell_short.set(true);
        }
        for fault in &kernel.active {
            kernel
                .queue
                .push(at.max(fault.earliest_end), QueuedEvent::Heal(fault.number));
        }
        if self.call_at.is_some() {
            self.call(at);
        }
    }

    /// A server reports only its next deadline, and a retry sets a new timer. So a delay that has crossed
    /// one deadline may go on to another.
    fn is_prolonged(&mut self, step: QueuedEvent) -> bool {
        let (kernel, now) = (&*self.kernel, self.kernel.now());
        let fault = kernel
            .active
            .iter()
            .find(|fault| QueuedEvent::Heal(fault.number) == step);
        let since = match fault.map(|fault| (fault.strike, fault.since)) {
            Some((InjectedFault::Pause(_), _)) if kernel.setup.pause.is_some() => return false,
            Some((_, since)) => since,
            None if now == kernel.progress_at || self.is_setting_the_scene() => return false,
            None => Time::default(),
        };
        let left = micros(since + kernel.setup.delay_max() - now);
        let more = kernel.choose(Series::new("prolonged", Series::NODES), left, |rng| {
            let is_aimed = kernel.setup.aim == Aim::Surveyed && self.scouting.is_none();
            let awaits_timer = || fault.is_some() && kernel.timer_deadlines().next().is_some();
            let is_pending = kernel.server_deadlines().next().is_some() || awaits_timer();
            if !is_aimed || !is_pending || !self.swarm.seldom(rng, Decision::LastsLonger) {
                return 0;
            }
            let more = kernel.pending(self.survey).draw(rng);
            match fault.map(|fault| fault.strike) {
                Some(InjectedFault::Server(..)) => more.min(micros(OUTAGE_MAX)),
                _ => more,
            }
        });
        let at = now + Duration::from_micros(more);
        match step {
            _ if more == 0 => return false,
            QueuedEvent::Call => self.call(at),
            _ => self.kernel.queue.push(at, step),
        }
        true
    }

    #[inline]
    pub fn take_unless_blocked(&mut self, step: QueuedEvent) {
        if self.kernel.is_blocked(step) {
            return self.parked.push(step);
        }
        match step {
            QueuedEvent::Deliver(pipe) => {
                let notes = self.kernel.server_notes;
                match pipe.toward_server && self.may_aim() {
                    true => self.deliver_call(pipe),
                    false => self.kernel.deliver(pipe),
                }
                if let Some(visit) = self.scouting.as_mut().and_then(|log| log.visits.last_mut()) {
                    visit.has_effect |= self.kernel.server_notes > notes;
                }
            }
            QueuedEvent::Timer(node, ticket) if self.skips_try(node, ticket) => {}
            QueuedEvent::Timer(node, ticket) => self.kernel.fire(node, ticket),
            QueuedEvent::Wake(node) => {
                self.kernel.wake(node);
                self.waiting.cue(self.kernel, "late, at a deadline", 7);
            }
            QueuedEvent::Arrive(request) => {
                self.waiting.arrived(self.kernel, request);
                self.route(request);
            }
            QueuedEvent::Start(node, request) => self.kernel.start(node, request),
            QueuedEvent::Heal(number) => {
                self.kernel.heal(number);
                self.unpark();
                self.waiting.cue(self.kernel, "late, after a fault", 4);
                self.after_healing();
            }
            QueuedEvent::Call => self.pass_turn(),
        }
    }

    /// The load balancer: any process that is up. In the plain case they take turns.
    pub fn route(&mut self, request: RequestId) {
        let (kernel, setup) = (&*self.kernel, self.kernel.setup);
        let count = usize::from(setup.instances);
        let nth =
            |shift: usize| NodeId((setup.servers.len() + (request.index() + shift) % count) as u16);
        let last = count as u64 - 1;
        let first = kernel.choose(Series::new("instance", request.0), last, |rng| {
            if matches!(kernel.pace, Pace::Plain) {
                return 0;
            }
            // The late call's sender has left its thread and its connection to the next in its process.
            if let Some(node) = self.struck_process.filter(|_| rng.one_in(2)) {
                return (0..=last)
                    .find(|shift| nth(*shift as usize) == node)
                    .unwrap_or(0);
            }
            // A paused process would only keep the request waiting.
            let shift = rng.up_to(last);
            let avoids = kernel.is_frozen(nth(shift as usize))
                && !self.swarm.seldom(rng, Decision::MeetsTheFault);
            (shift + u64::from(avoids)) % count as u64
        }) as usize;
        let up = (first..first + count)
            .map(nth)
            .find(|node| !kernel.is_down(*node));
        let node = up.unwrap_or(nth(first));
        self.kernel.arrive(request, node);
        self.take_unless_blocked(QueuedEvent::Start(node, request));
    }

    /// Threads wake in no set order, so an overdue time-out races with the reply that it guards.
    pub fn unpark(&mut self) {
        let kernel = &mut *self.kernel;
        for step in std::mem::take(&mut self.parked) {
            if kernel.is_blocked(step) {
                self.parked.push(step);
                continue;
            }
            let (series, most) = (Series::new("resume", Series::NODES), !kernel.is_instant);
            let lag = kernel
                .choices
                .borrow_mut()
                .jitter(series, Span::millis(0, most.into()));
            kernel.queue.push(kernel.now() + lag, step);
        }
    }
}
