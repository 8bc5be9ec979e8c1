//! Turns what the kernel reports into a trace.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::custody::{Change, Custody};
use locklab_models::flow::{
    DropsWrite, Introduction, LeavesEffect, Results, SiteId, Visit, WritesKey,
};
use locklab_models::notes::{Life, Locking, Phase, Pooling, Works};
use locklab_models::servers::database::{Committed, Deadlock};
use locklab_models::servers::redis::{DataChanged, ScriptCalls};
use locklab_properties::Custodies;
use locklab_sim::{
    AtRest, Call, CallRole, Event, EventKind, Given, InjectedFault, Message, NodeId, Note,
    RequestId, Setup, Time, View,
};
use smol_str::SmolStr;

use super::exchange::Exchange;
use super::lock_state::{LockState, Stance};
use super::script::Inside;
use super::snapshot::{self, Snapshot};
use super::source::Sources;
use super::stale::StaleReads;
use super::trace::{CustodyChange, Grant, Introduced, Kind, Operation, Recovery, TraceEvent};
use super::words;
use crate::design::Built;
use crate::design::scenario::Starts;

pub(super) struct Recorder<'a> {
    built: &'a Built,
    setup: &'a Setup,
    sources: Sources<'a>,
    pub events: Vec<TraceEvent>,
    /// The state after each event, if it is wanted.
    pub snapshots: Option<Vec<Snapshot>>,
    pub locks: LockState,
    pub stale_reads: StaleReads,
    /// The event of each call that has no reply yet.
    unanswered: BTreeMap<Call, usize>,
    /// The call that a server is acting on, whose reply would be immediate, with its event.
    serving: Option<(Call, usize)>,
    /// The latest turn of a node: which, when, and its first event. All that a server does in a
    /// turn shows in its state from that event on.
    turn: Option<(NodeId, Time, usize)>,
    operations: BTreeMap<RequestId, Operation>,
    /// The keys that a lock library keeps for itself.
    bookkeeping: BTreeSet<String>,
    /// The requests that have arrived and not ended, with their processes.
    running: BTreeMap<RequestId, NodeId>,
    /// The requests that have ended, and have left no work to a queue.
    over: BTreeSet<RequestId>,
    deferred: BTreeSet<RequestId>,
    paused: BTreeSet<NodeId>,
    /// The event of each request's last error, until its next step shows what came of that.
    caught: BTreeMap<RequestId, usize>,
}

impl<'a> Recorder<'a> {
    pub fn new(built: &'a Built) -> Recorder<'a> {
        Recorder {
            built,
            setup: &built.blueprint.setup,
            sources: Sources::new(&built.outline),
            events: Vec::new(),
            snapshots: None,
            locks: LockState::default(),
            stale_reads: StaleReads::default(),
            unanswered: BTreeMap::new(),
            serving: None,
            turn: None,
            operations: BTreeMap::new(),
            bookkeeping: BTreeSet::new(),
            running: BTreeMap::new(),
            over: BTreeSet::new(),
            deferred: BTreeSet::new(),
            paused: BTreeSet::new(),
            caught: BTreeMap::new(),
        }
    }

    /// `custodies` has not taken in this event yet.
    pub fn record(&mut self, event: &Event<'_>, view: &dyn View, custodies: &Custodies) {
        let Event { at, node, by, kind } = *event;
        let is_output = matches!(
            kind,
            EventKind::Noted(_) | EventKind::Replied(..) | EventKind::Pushed(..)
        );
        if !is_output || self.turn.is_none_or(|turn| (turn.0, turn.1) != (node, at)) {
            self.call_handled(view);
            self.turn = Some((node, at, self.events.len()));
        }
        let kind = match kind {
            EventKind::Served(call, message) => return self.served(call, node, message, view),
            EventKind::Replied(call, reply) => return self.replied(call, reply, view),
            EventKind::Arrived => return self.running.extend(by.map(|request| (request, node))),
            EventKind::Ended | EventKind::Killed => return self.ended(by),
            EventKind::Noted(note) if let Some(custody) = note.downcast() => {
                return self.changed_hands(node, custody, custodies, view);
            }
            EventKind::Noted(note) if let Some(Deadlock(cycle)) = note.downcast() => {
                let waiters = cycle
                    .last()
                    .into_iter()
                    .chain(cycle)
                    .map(|wait| wait.blocker_request);
                for (waiter, wait) in waiters.zip(cycle) {
                    self.push(node, None, Kind::Deadlocked(waiter, wait.clone()), view);
                }
                return;
            }
            EventKind::Noted(note) => self.noted(node, by, note, custodies),
            EventKind::Pushed(conn, message) => {
                Some(Kind::Pushed(conn.client, message.to_string()))
            }
            EventKind::Struck(strike) => Some(self.struck(node, strike)),
            EventKind::Healed(strike) => Some(self.healed(strike, at)),
            EventKind::Disconnected(_) => None,
        };
        if let Some(kind) = kind {
            self.push(node, by.filter(|_| !self.setup.is_server(node)), kind, view);
        }
    }

    fn push(&mut self, node: NodeId, by: Option<RequestId>, kind: Kind, view: &dyn View) {
        let before = self.events.last().map_or(0, |last| last.disruptions);
        let mut event = TraceEvent {
            at: view.now(),
            node,
            by,
            site: None,
            operation: by.and_then(|by| self.operations.get(&by).copied()),
            disruptions: before + usize::from(kind.is_disruption()),
            kind,
        };
        event.site = self.sources.of(&event, &self.events);
        if let Some(Phase::Won { .. } | Phase::Missed | Phase::Released) = event.phase() {
            self.operations.retain(|request, _| Some(*request) != by);
        }
        self.events.push(event);
        if let Some(snapshots) = &mut self.snapshots {
            snapshots.push(snapshot::take(view, &self.locks, self.setup));
        }
    }

    fn ended(&mut self, by: Option<RequestId>) {
        self.running.retain(|request, _| Some(*request) != by);
        self.over
            .extend(by.filter(|by| !self.deferred.contains(by)));
        self.stale_reads.forget(|read| self.events[read].by == by);
    }

    fn served(&mut self, call: Call, server: NodeId, message: &dyn Message, view: &dyn View) {
        let mut exchange = Exchange::new(server, call.conn, message);
        if exchange.role == CallRole::Release {
            self.bookkeeping
                .extend(exchange.keys.iter().skip(1).cloned());
        } else if exchange
            .keys
            .iter()
            .any(|key| self.bookkeeping.contains(key))
        {
            exchange.role = CallRole::Housekeeping;
        }
        exchange.overtaken = self.paused.contains(&call.conn.client)
            || call.by.is_some_and(|by| self.over.contains(&by));
        self.push_call(call, exchange, view);
    }

    fn push_call(&mut self, call: Call, mut exchange: Exchange, view: &dyn View) {
        let nth = self.events.len();
        self.unanswered.insert(call, nth);
        (self.serving, self.turn) = (Some((call, nth)), Some((exchange.server, view.now(), nth)));
        exchange.rival = self.acquirer(call).and_then(|by| self.locks.rival(by));
        self.push(call.conn.client, call.by, Kind::Call(exchange), view);
    }

    /// The request that made a call, if that is part of an acquire.
    fn acquirer(&self, call: Call) -> Option<RequestId> {
        call.by
            .filter(|by| matches!(self.operations.get(by), Some(Operation::Acquire(_))))
    }

    /// Fills in the reply of the call that is being served, or records a late one.
    fn replied(&mut self, call: Call, reply: &dyn Message, view: &dyn View) {
        let asked = self
            .unanswered
            .remove(&call)
            .expect("a reply follows its call");
        let mut nth = asked;
        if self.serving.is_none_or(|(served, _)| served != call) {
            let exchange = self.exchange(asked).clone();
            nth = self.events.len();
            self.push(
                call.conn.client,
                call.by,
                Kind::LateReply(exchange, asked),
                view,
            );
        }
        let exchange = self.exchange(nth);
        exchange.answer(reply);
        let server = exchange.server;
        if exchange.is_done()
            && matches!(exchange.role, CallRole::Acquire | CallRole::NamedLock)
            && let Some(by) = self.acquirer(call)
        {
            self.locks.granted(by, server, nth);
        }
        self.exchange(nth).fresher = self.stale_reads.follow(&self.events, nth, view);
    }

    fn exchange(&mut self, nth: usize) -> &mut Exchange {
        match &mut self.events[nth].kind {
            Kind::Call(exchange) | Kind::LateReply(exchange, _) => exchange,
            _ => unreachable!("event {nth} is no call"),
        }
    }

    /// The server has done all that it will do for now about the call that it was served.
    pub fn call_handled(&mut self, view: &dyn View) {
        let Some((call, nth)) = self.serving.take() else {
            return;
        };
        self.turn = None;
        let exchange = self.exchange(nth);
        if exchange.reply.is_none() {
            let mut waits = view
                .show(exchange.server)
                .into_iter()
                .filter_map(|line| line.wait);
            exchange.wait = waits.find(|wait| wait.waiter == call.conn);
        }
        if let Some(snapshots) = &mut self.snapshots {
            snapshots[nth] = snapshot::take(view, &self.locks, self.setup);
        }
    }

    fn changed_hands(
        &mut self,
        node: NodeId,
        custody: &Custody,
        custodies: &Custodies,
        view: &dyn View,
    ) {
        if self.bookkeeping.contains(custody.name.as_str()) {
            return;
        }
        // A server drops what has expired before it acts on a call, so the expiry is told first.
        let is_last = |(_, nth): &(Call, usize)| nth + 1 == self.events.len();
        if let Some((call, nth)) = self.serving.filter(is_last)
            && custody.change == Change::Expired
            && self.unanswered.contains_key(&call)
        {
            let exchange = self.exchange(nth).clone();
            (self.serving, _) = (None, self.events.pop());
            let before_the_call = self.snapshots.as_mut().and_then(Vec::pop);
            self.changed_hands(node, custody, custodies, view);
            if let Some((snapshots, before)) = self.snapshots.as_mut().zip(before_the_call) {
                snapshots[nth] = before;
            }
            return self.push_call(call, exchange, view);
        }
        let from = custodies
            .handover(node, custody)
            .and_then(|handover| handover.from);
        let by = match custody.change {
            Change::Taken(by) | Change::Released(by) => by,
            _ => None,
        };
        let mut change = CustodyChange {
            custody: custody.clone(),
            from,
            unaware: from.is_some_and(|from| self.locks.believes_in(from, &custody.name)),
            cause: None,
        };
        let cause = self
            .serving
            .filter(|(call, _)| call.by == by && !change.is_loss());
        change.cause = cause.map(|(_, nth)| nth);
        self.locks
            .custody(node, custody, self.shown_from(node, custody));
        self.push(node, by, Kind::Custody(change), view);
    }

    /// The first event after which a node's state shows a change that it reports now.
    fn shown_from(&self, node: NodeId, custody: &Custody) -> usize {
        let Some((_, now, first)) = self.turn.filter(|_| self.setup.is_server(node)) else {
            return self.events.len();
        };
        // A key is gone as soon as the clock has jumped past its expiry.
        let jump = self.events.iter().rposition(|event| {
            (event.at, event.node) == (now, node)
                && matches!(event.kind, Kind::Struck(InjectedFault::Jump { .. }, ..))
        });
        jump.filter(|_| custody.change == Change::Expired)
            .map_or(first, |jump| jump + 1)
    }

    fn noted(
        &mut self,
        node: NodeId,
        by: Option<RequestId>,
        note: &dyn Note,
        custodies: &Custodies,
    ) -> Option<Kind> {
        if let Some((request, locking)) = by.zip(note.downcast()) {
            Some(self.locked(request, locking, custodies))
        } else if let Some(&pooling) = note.downcast() {
            self.locks.pooling(node, by, pooling);
            let borrowers = self.locks.pools[&node].borrowers.iter().flatten();
            (pooling == Pooling::Waits).then(|| Kind::PoolWait(borrowers.copied().collect()))
        } else if let Some(life) = note.downcast::<Life>() {
            self.lived(by, life)
        } else if let Some(introduction) = note.downcast::<Introduction>() {
            Some(Kind::Introduced(Introduced {
                origin: introduction.origin,
                parent: introduction.parent,
                text: introduction.to_string(),
            }))
        } else if let Some(&hazard) = note.downcast() {
            Some(Kind::Hazard(hazard))
        } else if let Some(&Works(length)) = note.downcast() {
            Some(Kind::Works(length))
        } else if let Some((by, Visit::Reaches(site))) = by.zip(note.downcast()) {
            self.reached(by, *site)
        } else if let Some(dropped) = note.downcast::<DropsWrite>() {
            Some(Kind::Dropped(
                dropped.site,
                words::one_line(&dropped.to_string()),
            ))
        } else if let Some(calls) = note.downcast::<ScriptCalls>() {
            self.exchange(self.serving?.1).inside = Some(Inside::of(calls));
            None
        } else if note.downcast::<Visit>().is_some()
            || note.downcast::<Results>().is_some()
            || note.downcast::<Given>().is_some()
            || note.downcast::<locklab_models::Approximation>().is_some()
            || note.downcast::<AtRest>().is_some()
            || note.downcast::<LeavesEffect>().is_some()
            || note.downcast::<WritesKey>().is_some()
            || note.downcast::<Committed>().is_some()
            || note.downcast::<DataChanged>().is_some()
        {
            None
        } else if self.setup.is_server(node) {
            Some(Kind::Incident(note.to_string()))
        } else {
            Some(Kind::Said(note.to_string()))
        }
    }

    fn reached(&mut self, by: RequestId, site: SiteId) -> Option<Kind> {
        if let Some(nth) = self.caught.remove(&by)
            && let Kind::Caught(_, recovery) = &mut self.events[nth].kind
        {
            *recovery = self.sources.recovery(site);
        }
        self.sources.reach(by, site);
        let begin = &self.built.outline[site];
        let named = self.built.level(Some(begin.isolation?));
        let joined = self.sources.transaction(by, site);
        let level = match (begin.starts, joined) {
            (Starts::Always, _) | (Starts::UnlessInOne, None) => return None,
            (_, joined) => joined.map(|outer| self.built.level(outer.isolation)),
        };
        (level != Some(named)).then_some(Kind::IgnoredLevel(named, level))
    }

    fn lived(&mut self, by: Option<RequestId>, life: &Life) -> Option<Kind> {
        let is_queued = by.is_some_and(|by| self.deferred.contains(&by));
        match life {
            Life::Answered(outcome) => return Some(Kind::Answered(outcome.clone(), is_queued)),
            Life::Settled(outcome) if !is_queued => {
                return Some(Kind::Answered(outcome.clone(), false));
            }
            Life::Settled(outcome) => return Some(Kind::Settled(outcome.clone())),
            Life::Deferred => self.deferred.extend(by),
            Life::Catches(error) => {
                self.caught.extend(by.map(|by| (by, self.events.len())));
                return Some(Kind::Caught(error.clone(), Recovery::Catch));
            }
            Life::LeavesLocks => return Some(Kind::Said(life.to_string())),
            Life::TakesOver { key, from } => {
                let nth = self.events.len();
                self.locks.end(*from, Stance::Believes, key, nth);
                self.locks.begin(by?, Stance::Believes, key.clone(), nth);
                return Some(Kind::Said(life.to_string()));
            }
            _ => {}
        }
        None
    }

    fn locked(&mut self, request: RequestId, locking: &Locking, custodies: &Custodies) -> Kind {
        let nth = self.events.len();
        match locking.phase {
            Phase::Wanted { .. } => self.operations.insert(request, Operation::Acquire(nth)),
            Phase::Releasing => self.operations.insert(request, Operation::Release(nth)),
            _ => None,
        };
        self.locks.locking(request, locking, nth);
        let grant = if custodies.seen {
            self.locks.grant(request)
        } else {
            Grant::Unknown
        };
        Kind::Locking(locking.clone(), grant)
    }

    fn struck(&mut self, node: NodeId, strike: InjectedFault) -> Kind {
        let nth = self.events.len();
        let inside = self.running.iter().filter(|(_, home)| **home == node);
        let inside: Vec<_> = inside.map(|(request, _)| *request).collect();
        if words::kills(strike) {
            self.locks.crash(node, &inside, nth);
            self.paused.remove(&node);
        } else if let InjectedFault::Pause(_) = strike {
            self.paused.insert(node);
        }
        for request in stalled(strike, &inside) {
            self.locks
                .begin(request, Stance::Stalled, SmolStr::default(), nth);
        }
        Kind::Struck(strike, None, inside)
    }

    fn healed(&mut self, strike: InjectedFault, at: Time) -> Kind {
        let nth = self.events.len();
        if let InjectedFault::Pause(node) = strike {
            self.paused.remove(&node);
        }
        for event in self.events.iter_mut().rev() {
            if let Kind::Struck(struck, end @ None, inside) = &mut event.kind
                && *struck == strike
            {
                *end = Some(at);
                for request in stalled(strike, inside) {
                    self.locks.end(request, Stance::Stalled, "", nth);
                }
                let mut inside = inside.clone();
                inside.retain(|_| !words::kills(strike));
                return Kind::Healed(strike, inside);
            }
        }
        Kind::Healed(strike, Vec::new())
    }
}

/// The requests that a fault holds up until it heals, given those in its victim's process.
fn stalled(strike: InjectedFault, inside: &[RequestId]) -> Vec<RequestId> {
    match strike {
        InjectedFault::Pause(_) | InjectedFault::Partition { from: None, .. } => inside.to_vec(),
        InjectedFault::Slow(request) => vec![request],
        _ => Vec::new(),
    }
}
