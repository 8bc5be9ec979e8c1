//! All that a flow does for some requests that come one by one, so that two versions of it can be compared.
//!
//! Messages take no time here. So both versions read the same clocks, whatever calls they make.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use locklab_models::flow::{Defect, EFFECTS, Introduction, Origin};
use locklab_models::notes::Outcome;
use locklab_models::servers::broker;
use locklab_models::servers::database::{Query, RowChange, TableInfo};
use locklab_models::servers::redis::{Command, Redis};
use locklab_models::{Blueprint, REDIS};
use locklab_sim::{
    Choices, DynHash, Ending, Event, EventKind, Faults, Given, Observer, RequestId, Schedule, Span,
    View,
};
use smol_str::{SmolStr, format_smolstr};

use super::data::Data;
use super::history::{History, Member};
use super::replay::{InOrder, Turn};
use super::trail::{Gap, Target, Trails};
use crate::Fact;

/// One request of a [`Transcript`].
#[derive(Clone, Debug)]
pub struct Arrival {
    /// Which of the design's requests it is. None comes twice.
    pub request: RequestId,
    /// For each of its `with` variables that has a choice, the place of its value.
    pub draws: Vec<u16>,
    /// From the start of the run. It comes later if the one before it has not ended.
    pub at: Duration,
}

/// The replies, data and messages of one run.
pub struct Transcript {
    turns: Vec<Option<Member>>,
    /// Before the first turn, after each, and once all timers have run out.
    states: Vec<(Data, Vec<SmolStr>)>,
    /// For each turn, whether it did nothing but read Redis, and whether it locked or asked the database.
    needs: Vec<(bool, bool)>,
    trails: Trails,
}

/// How one [`Transcript`] differs from another.
#[derive(Clone, Debug)]
pub struct Departure {
    /// So many of the first requests show it.
    pub requests: usize,
    /// Completes "with requests one by one, ...".
    pub sentence: String,
}

struct Recorder<'a> {
    blueprint: &'a Blueprint,
    tables: &'a [TableInfo],
    arrivals: &'a [Arrival],
    observer: &'a mut dyn Observer,
    history: History,
    states: Vec<(Data, Vec<SmolStr>)>,
    sent: Vec<SmolStr>,
    trails: Trails,
    /// The threads that have done more than read Redis, and those that have locked or asked the database.
    writers: BTreeSet<RequestId>,
    lockers: BTreeSet<RequestId>,
    /// Whose write Redis is about to take, and its keys until then.
    writing: Option<(RequestId, BTreeMap<SmolStr, u128>)>,
    /// Whose statement the database took last. Its commits name nobody.
    asking: Option<RequestId>,
    has_defect: bool,
}

impl Recorder<'_> {
    fn note_state(&mut self, view: &dyn View) {
        let place = (view, self.blueprint.stack());
        let mut sent = std::mem::take(&mut self.sent);
        sent.sort();
        let data = Data::of(&self.history, self.tables, place, true);
        self.states.push((data, sent));
    }

    fn keys(&self, view: &dyn View) -> BTreeMap<SmolStr, u128> {
        let redis = self.blueprint.stack().server::<Redis>(REDIS);
        let Some((redis, now)) = redis.and_then(|redis| view.server(redis)) else {
            return BTreeMap::new();
        };
        (redis.contents().into_iter())
            .filter(|key| key.expires.is_none_or(|at| at >= now.wall))
            .filter(|key| !self.history.is_of_a_lock(&key.name))
            .map(|key| (key.name, (key.digest, key.expires.is_some()).hash_whole()))
            .collect()
    }

    fn commit(&mut self, by: RequestId, rows: &[RowChange]) {
        let mut changes = Vec::new();
        for change in rows {
            if self.blueprint.tables_of_locks.contains(&change.table) {
                continue;
            }
            // Columns that only one version has come last.
            let known = self.tables.iter().find(|table| table.name == change.table);
            let width = known.map_or(0, |table| table.columns.len());
            for (row, count) in [(&change.before, -1), (&change.after, 1)] {
                let Some(row) = row else { continue };
                let target = match change.table == EFFECTS {
                    true => Target::Effect(row[0].to_text().unwrap_or_default()),
                    false => Target::Table(change.table.clone()),
                };
                changes.push((target, row[..width].to_vec().hash_whole(), count));
            }
        }
        self.trails.add(by, changes);
    }

    fn send(&mut self, by: RequestId, topic: SmolStr, message: SmolStr) {
        let change = (Target::Topic(topic), message.hash_whole(), 1);
        self.trails.add(by, vec![change]);
        self.sent.push(message);
    }

    fn call(&mut self, by: RequestId, call: &dyn locklab_sim::Message, view: &dyn View) {
        if let Some(command) = call.downcast::<Command>() {
            if let (Some("PUBLISH"), [_, channel, text]) = (command.name(), command.words()) {
                let message = format_smolstr!("{text} on {channel}");
                self.send(by, format_smolstr!("{channel}"), message);
            } else if command.is_read() {
                return;
            }
            self.writing = Some((by, self.keys(view)));
        } else if let Some(broker::Request::Publish(record)) = call.downcast() {
            let values = record.values.iter();
            let values = Vec::from_iter(values.map(|(name, value)| format!("{name} = {value}")));
            let key = record.key.as_deref().unwrap_or_default();
            let message = format_smolstr!("({}) on {} {key}", values.join(", "), record.topic);
            self.send(by, record.topic.clone(), message.trim_end().into());
        } else if call.downcast::<Query>().is_some() {
            self.lockers.insert(by);
            self.asking = Some(by);
        }
        self.writers.insert(by);
    }
}

impl Observer for Recorder<'_> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        let mut event = *event;
        let is_from_outside = |by: &RequestId| by.0 <= self.blueprint.setup.requests;
        match (event.kind, event.by) {
            // The nth to arrive works under another's number, and those beyond the last turn do nothing.
            (EventKind::Arrived | EventKind::Ended, Some(nth)) if is_from_outside(&nth) => {
                if matches!(event.kind, EventKind::Arrived) && nth.index() <= self.arrivals.len() {
                    self.note_state(view);
                }
                let Some(arrival) = self.arrivals.get(nth.index()) else {
                    return;
                };
                event.by = Some(arrival.request);
            }
            (EventKind::Served(_, call), Some(by)) => return self.call(by, call, view),
            (EventKind::Noted(note), _) => {
                if let Some(given) = note.downcast::<Given>() {
                    return self.history.give(*given);
                }
                self.has_defect |= note.downcast::<Defect>().is_some();
                if let Some(work) = note.downcast::<Introduction>()
                    && let (Origin::AsyncStep, Some(by)) = (work.origin, work.parent)
                {
                    self.trails.add(by, vec![(Target::AsyncWork, 0, 1)]);
                }
            }
            _ => {}
        }
        let fact = crate::monitor::sort(&event);
        match (&fact, event.by.or(self.asking)) {
            (Fact::Committed(committed), Some(by)) => self.commit(by, &committed.rows),
            (Fact::Locking(..), Some(by)) => {
                self.writers.insert(by);
                self.lockers.insert(by);
            }
            _ => {}
        }
        self.history.record(fact, false);
        self.observer.observe(&event, view);
    }

    fn call_handled(&mut self, view: &dyn View) {
        let Some((by, before)) = self.writing.take() else {
            return;
        };
        let sides = [(before, -1), (self.keys(view), 1)];
        let changes = sides.into_iter().flat_map(|(keys, count)| {
            (keys.into_iter()).map(move |(key, digest)| (Target::Key(key), digest, count))
        });
        self.trails.add(by, changes.collect());
    }

    fn finish(&mut self, view: &dyn View) {
        self.note_state(view);
        self.observer.finish(view);
    }

    fn wants_traffic(&self) -> bool {
        true
    }
}

impl Transcript {
    /// Runs the requests in one process, with no fault. Of the rows, only what `tables` describe counts. Each
    /// request is given the ids that it has in the `model`. `None` if the run does not end, or shows a mistake.
    pub fn of(
        blueprint: &Blueprint,
        tables: &[TableInfo],
        arrivals: &[Arrival],
        model: Option<&Transcript>,
        observer: &mut dyn Observer,
    ) -> Option<Transcript> {
        let turn = |(nth, arrival): (usize, &Arrival)| {
            let earlier = model.and_then(|model| model.turns[nth].as_ref());
            let given = earlier.into_iter().flat_map(|member| &member.given);
            let ids = given.filter(|value| !value.source.is_clock());
            Turn {
                request: arrival.request,
                kind: blueprint.setup.kind_of(arrival.request).unwrap_or_default(),
                draws: arrival.draws.iter().copied().collect(),
                given: ids.map(|value| (value.source, value.value)).collect(),
                at: arrival.at,
            }
        };
        let turns: Vec<_> = arrivals.iter().enumerate().map(turn).collect();
        // One more arrives, so that the data are seen after the last turn too.
        let mut system = InOrder::new(blueprint, &turns, blueprint.setup.requests + 1);
        let setup = &mut system.setup;
        (setup.instances, setup.latency, setup.notes_ids) = (1, Span::ZERO, true);
        setup.noted_clocks.clear();
        let mut recorder = Recorder {
            blueprint,
            tables,
            arrivals,
            observer,
            history: History::default(),
            states: Vec::new(),
            sent: Vec::new(),
            trails: Trails::default(),
            writers: BTreeSet::new(),
            lockers: BTreeSet::new(),
            writing: None,
            asking: None,
            has_defect: false,
        };
        let mut choices = Choices::replaying(&system.tape(&[]));
        let run = locklab_sim::run(&system, Schedule::Timed, &mut choices, &mut recorder);
        let mut members = recorder.history.members();
        let member = |turn: &Turn| members.get_mut(turn.request.index())?.take();
        let needs = |Turn { request, .. }: &Turn| {
            let locks = recorder.lockers.contains(request);
            (!recorder.writers.contains(request), locks)
        };
        (run.ending != Ending::CutShort && !recorder.has_defect).then(|| Transcript {
            turns: turns.iter().map(member).collect(),
            needs: turns.iter().map(needs).collect(),
            states: recorder.states,
            trails: recorder.trails,
        })
    }

    fn outcome(&self, nth: usize) -> Option<&Outcome> {
        self.turns.get(nth)?.as_ref()?.outcome.as_ref()
    }

    fn other_reply(&self, old: &Transcript, nth: usize) -> Option<String> {
        use Outcome::*;
        let said = |outcome: Option<&Outcome>| match outcome {
            Some(Succeeded) => "is served",
            Some(Refused(_)) => "is refused",
            Some(_) => "fails",
            None => "never ends",
        };
        let (own, theirs, number) = (self.outcome(nth), old.outcome(nth), nth + 1);
        let is_gentler = matches!((own, theirs), (Some(Refused(_)), Some(Failed(_))));
        if said(own) != said(theirs) && !is_gentler {
            let (own, theirs) = (said(own), said(theirs));
            return Some(format!("request {number} {own}, where now it {theirs}"));
        }
        let [own, theirs] = [self, old].map(|side| {
            let member = side.turns.get(nth).and_then(Option::as_ref);
            member.map(|member| &member.results.responses)
        });
        if own != theirs {
            return Some(format!("request {number} gets another reply"));
        }
        let is_a_hit = old.outcome(nth) == Some(&Succeeded) && old.needs[nth].0;
        (is_a_hit && self.needs[nth].1).then(|| {
            format!("request {number}, which Redis alone answers now, takes a lock or a connection")
        })
    }

    /// The first reply, row, key, TTL, effect or message in which it differs from `old`. A request that
    /// both turn away may be given another reason.
    pub fn departure(&self, old: &Transcript, tables: &[TableInfo]) -> Option<Departure> {
        let count = self.states.len().max(old.states.len());
        (1..count).find_map(|nth| {
            let sentence = self.other_reply(old, nth - 1).or_else(|| {
                let (Some((own, sent)), Some((theirs, old_sent))) =
                    (self.states.get(nth), old.states.get(nth))
                else {
                    return Some("a request never ends".to_owned());
                };
                let difference = own.difference(theirs, Faults::NONE);
                let told = difference.map(|difference| own.tell(theirs, difference, tables));
                told.map(|(own, theirs)| format!("it leaves {own}, where now there is {theirs}"))
                    .or_else(|| (sent != old_sent).then(|| "it sends other messages".to_owned()))
            })?;
            let requests = nth.min(self.turns.len());
            Some(Departure { requests, sentence })
        })
    }

    /// Whether some request ends otherwise than in `old`, if only in its reason.
    pub fn has_other_outcomes(&self, old: &Transcript) -> bool {
        (0..self.turns.len()).any(|nth| self.outcome(nth) != old.outcome(nth))
    }

    /// The worst that a crash could leave half done here, and not in `old`.
    pub fn new_gap(&self, old: &Transcript) -> Option<Gap> {
        self.trails.new_gap(&old.trails)
    }

    /// The TTLs that keys have between two requests.
    pub fn ttls(&self) -> impl Iterator<Item = Duration> {
        self.states.iter().flat_map(|(data, _)| data.ttls())
    }
}
