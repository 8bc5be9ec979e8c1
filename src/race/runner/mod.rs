//! Runs one schedule. Only one request runs at a time: it is started or given a reply, and then heard out.
//! So what comes next is that request's.

mod faults;
mod invariants;
mod listening;
mod stepping;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::call::{Call, Role};
use super::data::Key;
use super::habits::Place;
use super::harness::{Harness, Scene};
use super::http;
use super::proxy::{Arrival, Event, Instance, LinkId, THREAD, Ticket};
use super::schedule::{
    Action, Entry, Lineup, Member, Move, Point, Racer, Run, Stage, What, letter,
};
use crate::base::Error;

/// A run that has made so many moves will not end.
const MOVES_MAX: usize = 5000;

#[derive(Default)]
struct Request {
    /// Its number among all HTTP requests, once it is sent.
    number: Option<u64>,
    place: Place,
    /// How many calls it has made.
    calls: usize,
    held: VecDeque<Arrival>,
    /// The calls that a server has.
    sent: Vec<Arrival>,
    /// The replies that are kept back, each with the place that it leads to.
    replies: VecDeque<(Ticket, Place)>,
    /// Its calls since a rival last did something that could change their replies, and when they began.
    recent: Vec<(Arc<Call>, Instant)>,
    /// The length of the trace when it last fell silent.
    silent_since: usize,
    is_paused: bool,
}

/// What is known of a connection's open transaction.
#[derive(Clone, Copy)]
struct Transaction {
    owner: Racer,
    has_locks: bool,
    has_written: bool,
}

struct Runner<'a, 'b> {
    harness: &'a mut Harness<'b>,
    stage: &'a Stage,
    /// The racers that take part, in the order in which they go if the plan does not say.
    order: &'a [Racer],
    /// No request starts while another is under way.
    is_one_by_one: bool,
    start: Instant,
    run: Run,
    requests: Vec<Request>,
    /// How many moves of the plan have been dealt with.
    followed: usize,
    /// The one that moved last.
    last: Option<Racer>,
    /// The one that is running now.
    running: Option<Racer>,
    transactions: BTreeMap<LinkId, Transaction>,
    /// The calls that the trace says are blocked.
    known_to_wait: BTreeSet<Ticket>,
    /// Calls that more than one request may have sent.
    unowned: Vec<Arrival>,
    background: Vec<Arrival>,
    messages: Vec<(Ticket, Instance)>,
    /// The keys that have been given a TTL in this run, and by whom.
    expiring: BTreeMap<Key, Racer>,
    /// For each invariant, whether it has been true in this run.
    has_been_true: Vec<bool>,
}

impl Harness<'_> {
    /// Makes the moves of `plan`, and then lets each request run for as long as it can.
    pub fn race(&mut self, stage: &Stage, plan: &[Move]) -> Result<Run, Error> {
        let all = Vec::from_iter(0..stage.callers.len());
        Runner::new(self, stage, &all, false)?.finish(plan)
    }

    pub fn one_by_one(&mut self, stage: &Stage, order: &[Racer]) -> Result<Run, Error> {
        Runner::new(self, stage, order, true)?.finish(&[])
    }

    /// Learns which calls the application makes by itself.
    pub fn watch_idle(&mut self, length: Duration) -> Result<(), Error> {
        let stage = self.stage(None, &[])?;
        let mut runner = Runner::new(self, &stage, &[], true)?;
        while runner.start.elapsed() < length {
            runner.poll()?;
            runner.free_background();
        }
        runner.finish(&[]).map(drop)
    }

    /// Whether an instance answers anything while it waits for the first racer's first call.
    pub fn serves_two_at_once(&mut self, stage: &Stage) -> Result<bool, Error> {
        let mut runner = Runner::new(self, stage, &[0], true)?;
        runner.send(0)?;
        let application = &runner.harness.application;
        let answer = http::get(
            application.address(Instance(0)),
            "/locklab-probe",
            Duration::from_secs(2),
        );
        runner.finish(&[]).map(|_| answer.status.is_some())
    }

    /// Serves a lineup's earlier requests, and makes its racers ready.
    pub fn stage_of(&mut self, lineup: &Lineup) -> Result<Stage, Error> {
        let (mut scene, mut outcomes) = (Scene::of(self.origin.clone()), Vec::new());
        for member in &lineup.earlier {
            let stage = self.stage(Some(&mut scene), &[*member])?;
            let run = self.one_by_one(&stage, &[0])?;
            outcomes.push(run.outcome(0));
            let leap = if outcomes.len() == lineup.earlier.len() {
                lineup.leap
            } else {
                0
            };
            scene.data = run
                .data
                .extrapolated(&stage.data, &self.stores.catalog, leap);
        }
        let stage = self.stage(
            (!lineup.earlier.is_empty()).then_some(&mut scene),
            &lineup.racers,
        )?;
        let mut stage = Stage {
            lineup: lineup.clone(),
            outcomes,
            ..stage
        };
        if lineup.leap > 0 {
            stage.excused = self
                .one_by_one(&stage, &[])?
                .breaches
                .into_iter()
                .map(|(nth, ..)| nth)
                .collect();
        }
        Ok(stage)
    }
}

impl<'a, 'b> Runner<'a, 'b> {
    /// Puts the stage's data in place.
    fn new(
        harness: &'a mut Harness<'b>,
        stage: &'a Stage,
        order: &'a [Racer],
        is_one_by_one: bool,
    ) -> Result<Self, Error> {
        harness.go_on()?;
        harness.revive()?;
        // Background work is held during a run, so it gets its turn now.
        if !harness.habits.background.is_empty() {
            harness.proxy.hub.lock().open();
            harness.await_quiet();
        }
        harness.proxy.hub.lock().hold();
        harness.write(&stage.data)?;
        let request = |member: &Member| Request {
            place: Place {
                kind: member.kind,
                ..Place::default()
            },
            ..Request::default()
        };
        let mut runner = Runner {
            run: Run {
                began: SystemTime::now(),
                length: Duration::ZERO,
                points: Vec::new(),
                trace: Vec::new(),
                ends: vec![None; stage.callers.len()],
                data: stage.data.clone(),
                breaches: Vec::new(),
                planned: 0,
                divergence: None,
                doubt: None,
                has_overlap: false,
                needed_background: None,
            },
            requests: stage.lineup.racers.iter().map(request).collect(),
            has_been_true: vec![false; harness.file.invariants.len()],
            start: Instant::now(),
            followed: 0,
            last: None,
            running: None,
            transactions: BTreeMap::new(),
            known_to_wait: BTreeSet::new(),
            unowned: Vec::new(),
            background: Vec::new(),
            messages: Vec::new(),
            expiring: BTreeMap::new(),
            harness,
            stage,
            order,
            is_one_by_one,
        };
        runner.take_events(Duration::ZERO);
        runner.judge_invariants(false)?;
        Ok(runner)
    }

    fn finish(mut self, plan: &[Move]) -> Result<Run, Error> {
        let mut stuck_since = None;
        while !self.order.iter().all(|racer| self.is_done(*racer)) {
            self.harness.go_on()?;
            let enabled = self.enabled();
            if self.run.points.len() > MOVES_MAX
                || stuck_since.is_some_and(|at: Instant| at.elapsed() > self.harness.file.timeout)
            {
                self.give_up();
                break;
            } else if enabled.is_empty() {
                stuck_since.get_or_insert_with(Instant::now);
                self.let_time_pass()?;
                continue;
            }
            let (chosen, told) = (self.choose(enabled, plan), self.run.trace.len());
            self.make(&chosen)?;
            if !self.harness.habits.spins.contains(&chosen.shape) {
                stuck_since = None;
            }
            let matters = |entry: &Entry| {
                entry
                    .exchange()
                    .map_or(matches!(entry.what, What::Responds), |own| own.publishes)
            };
            if self.run.trace[told..].iter().any(matters) {
                self.judge_invariants(false)?;
            }
        }
        if self.followed < plan.len() {
            self.run.divergence.get_or_insert(self.run.points.len());
        }
        self.run.data = self.harness.read()?;
        self.judge_invariants(true)?;
        self.run.length = self.start.elapsed();
        self.hand_back();
        self.harness.progress.count_run();
        Ok(self.run)
    }

    /// Leaves what is no racer's to the next run.
    fn hand_back(&mut self) {
        let mut hub = self.harness.proxy.hub.lock();
        self.messages
            .drain(..)
            .for_each(|(ticket, _)| hub.free(ticket));
        hub.events
            .extend(self.background.drain(..).map(Event::Arrived));
    }

    fn tell(&mut self, racer: Racer, what: What) {
        self.run.trace.push(Entry {
            at: self.start.elapsed(),
            racer,
            what,
        });
    }

    fn instance_of(&self, racer: Racer) -> Instance {
        Instance(racer % self.harness.file.instances)
    }

    fn is_idle(&self, racer: Racer) -> bool {
        let request = &self.requests[racer];
        request.held.is_empty() && request.sent.is_empty() && request.replies.is_empty()
    }

    fn is_done(&self, racer: Racer) -> bool {
        self.run.ends[racer].is_some() && self.is_idle(racer)
    }

    fn is_under_way(&self, racer: Racer) -> bool {
        self.requests[racer].number.is_some() && !self.is_done(racer)
    }

    /// Those of an instance that wait for something in their process, the longest first.
    fn silent(&self, instance: Instance) -> Vec<Racer> {
        let is_silent = |racer: &Racer| {
            self.is_under_way(*racer) && self.is_idle(*racer) && Some(*racer) != self.running
        };
        let mut silent = Vec::from_iter(self.order.iter().copied().filter(is_silent));
        silent.retain(|racer| self.instance_of(*racer) == instance);
        silent.sort_by_key(|racer| self.requests[*racer].silent_since);
        silent
    }

    /// Whether anybody or anything could make a racer wait.
    fn has_rivals(&self, racer: Racer) -> bool {
        self.order
            .iter()
            .any(|other| *other != racer && self.is_under_way(*other))
            || !self.orphans().is_empty()
    }

    fn enabled(&mut self) -> Vec<Move> {
        let (wanted, unwanted): (Vec<_>, Vec<_>) = self
            .messages
            .iter()
            .partition(|(_, to)| !self.silent(*to).is_empty());
        self.messages = wanted;
        unwanted
            .into_iter()
            .for_each(|(ticket, _)| self.harness.proxy.hub.lock().free(ticket));
        let may_start =
            !self.is_one_by_one || !self.order.iter().any(|racer| self.is_under_way(*racer));
        let mut enabled = Vec::new();
        for &racer in self.order {
            let is_woken = |(_, to): &(Ticket, Instance)| self.silent(*to).first() == Some(&racer);
            let (action, shape) = if self.requests[racer].number.is_none() && may_start {
                (Action::Start, String::new())
            } else if !self.requests[racer].replies.is_empty() || self.messages.iter().any(is_woken)
            {
                (Action::Wake, String::new())
            } else if let Some(nth) = self.next_call(racer) {
                (
                    Action::Call,
                    self.requests[racer].held[nth].call.shape.clone(),
                )
            } else {
                continue;
            };
            enabled.push(Move {
                racer,
                action,
                shape,
            });
        }
        enabled
    }

    fn choose(&mut self, enabled: Vec<Move>, plan: &[Move]) -> Move {
        let rank = |own: &&Move| {
            (
                Some(own.racer) != self.last,
                self.requests[own.racer].is_paused,
                own.action == Action::Start,
            )
        };
        let plain = enabled.iter().min_by_key(rank).expect("somebody can move");
        // A process that is new, or a cache that has run out, reads once what others do not. If nobody writes that,
        // the plan does not depend on it.
        let is_harmless = |own: &Move| {
            let mut calls = self.harness.habits.all_calls();
            own.action == Action::Call
                && calls.any(|call| {
                    call.shape == own.shape
                        && call.role == Role::Read
                        && !self.harness.is_written(call)
                })
        };
        let missing = plan[self.followed..]
            .iter()
            .take_while(|own| is_harmless(own) && !enabled.contains(own));
        let next = self.followed + missing.count();
        let extra = plan.get(next).and_then(|planned| {
            let is_extra = |own: &&Move| {
                own.racer == planned.racer && own.shape != planned.shape && is_harmless(own)
            };
            enabled.iter().find(is_extra)
        });
        let planned = extra.or(plan.get(next));
        self.followed = plan.len().min(next + usize::from(extra.is_none()));
        if planned.is_some() {
            self.run.planned = self.run.points.len() + 1;
        }
        let possible = planned.and_then(|planned| {
            Some((
                planned,
                enabled.iter().find(|own| own.racer == planned.racer)?,
            ))
        });
        let taken = match possible {
            Some((planned, own))
                if own.action == Action::Call
                    && !matches!(planned.action, Action::Start | Action::Wake) =>
            {
                Move {
                    action: planned.action,
                    ..own.clone()
                }
            }
            Some((_, own)) => own.clone(),
            None => plain.clone(),
        };
        if planned.is_some_and(|planned| *planned != taken) {
            self.run.divergence.get_or_insert(self.run.points.len());
        }
        self.run.points.push(Point {
            taken: taken.clone(),
            is_mid_turn: Some(plain.racer) == self.last,
            holds_a_lease: !self.leases_of(taken.racer).is_empty(),
            entry: self.run.trace.len(),
            enabled,
        });
        taken
    }

    fn make(&mut self, chosen: &Move) -> Result<(), Error> {
        let racer = chosen.racer;
        (self.last, self.running) = (Some(racer), Some(racer));
        match chosen.action {
            Action::Start => self.send(racer)?,
            Action::Call => {
                self.call(racer)?;
                // A client sends a script's text once Redis has not known its hash. That is one move.
                let reply = self
                    .run
                    .exchanges(racer)
                    .next_back()
                    .and_then(|(_, own)| own.reply.error.as_ref());
                let is_unknown = reply.is_some_and(|(code, _)| code == "NOSCRIPT");
                self.wake(racer)?;
                if is_unknown {
                    self.call(racer)?;
                    self.wake(racer)?;
                }
            }
            Action::CallOnly => {
                self.call(racer)?;
                (self.last, self.requests[racer].is_paused) = (None, true);
            }
            Action::Wake => self.wake(racer)?,
            fault => self.strike(racer, fault)?,
        }
        self.running = None;
        let is_at_a_server =
            |racer: &&Racer| self.is_under_way(**racer) && self.requests[**racer].calls > 0;
        self.run.has_overlap |= self.order.iter().filter(is_at_a_server).count() > 1;
        Ok(())
    }

    fn send(&mut self, racer: Racer) -> Result<(), Error> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        if self.run.fault().is_some() {
            self.harness.revive()?;
        }
        let kind = &self.harness.file.kinds[self.stage.lineup.racers[racer].kind];
        let outgoing = self.stage.callers[racer].prepare(&kind.http)?;
        let (hub, address) = (
            self.harness.proxy.hub.clone(),
            self.harness.application.address(self.instance_of(racer)),
        );
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        // It needs no time limit: it ends with the application at the latest.
        let sending = move || {
            let response = outgoing.send(address, None);
            hub.change(|hub| hub.events.push_back(Event::Responded(number, response)));
        };
        std::thread::Builder::new()
            .name(THREAD.to_owned())
            .spawn(sending)
            .map_err(Error::new)?;
        (self.requests[racer].number, self.running) = (Some(number), Some(racer));
        self.tell(racer, What::Starts);
        self.listen(racer)
    }

    /// Gives a racer a reply or a message, if there is one for it, and hears it out.
    fn wake(&mut self, racer: Racer) -> Result<(), Error> {
        let instance = self.instance_of(racer);
        let message = self.messages.iter().position(|(_, to)| *to == instance);
        let ticket = match (self.requests[racer].replies.pop_front(), message) {
            (Some((ticket, place)), _) => {
                self.requests[racer].place = place;
                ticket
            }
            (None, Some(nth)) if self.is_idle(racer) => {
                self.requests[racer].place.is_woken = true;
                self.messages.remove(nth).0
            }
            _ => return Ok(()),
        };
        self.harness.proxy.hub.lock().free(ticket);
        self.listen(racer)
    }

    /// Ends a run whose requests do not end. Only a new process is sure to be free of them.
    fn give_up(&mut self) {
        let waiting = self.order.iter().find(|racer| self.is_under_way(**racer));
        let (racer, limit) = (
            *waiting.unwrap_or(&0),
            humantime::format_duration(self.harness.file.timeout),
        );
        let last = self.run.exchanges(racer).next_back();
        let after = last.map_or("it was sent".to_owned(), |(_, own)| {
            super::wording::short(&own.call)
        });
        let name = &self.harness.file.kinds[self.stage.lineup.racers[racer].kind].name;
        self.run.doubt = Some(format!(
            "{name} ({}) had not ended {limit} after {after}. If it needs longer, raise `timeout` under [application]",
            letter(racer)
        ));
        for instance in self.harness.application.instances() {
            self.harness.application.kill(instance);
            self.harness.proxy.hub.lock().cut_all_of(instance);
        }
    }
}
