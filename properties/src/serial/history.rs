//! What is kept of a run: what each request drew and was given, how it ended, and the rows that were
//! committed.

use std::hash::{Hash, Hasher};

use locklab_models::flow::{Introduction, LeavesEffect, Results, WritesKey};
use locklab_models::notes::{LOST_WRITE, Life, Outcome, Phase, Remark};
use locklab_models::servers::mysql::RowChanges;
use locklab_models::servers::redis::Word;
use locklab_sim::{Event, EventKind, Given, RequestId, Source};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::Fact;

/// For each of a request's `with` variables that has a choice, the place of its value.
pub(super) type Draws = SmallVec<[u16; 4]>;

/// A place in the order of a run's events.
pub(super) type Moment = u32;

#[derive(Clone, Default)]
struct Entry {
    kind: u16,
    draws: Draws,
    began: Option<Moment>,
    ended: Option<Moment>,
    outcome: Option<Outcome>,
    /// It was turned away on purpose, after something that it did was there to stay.
    leaves_effect: bool,
    is_partly_done: bool,
    is_deferred: bool,
    /// The request from outside for which this consumer or async step works.
    root: Option<RequestId>,
    /// With those of the work that it set going.
    results: Option<Box<Results>>,
}

/// What an order must do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// It was served, so the order must serve it.
    Served,
    /// It was turned away, and left something behind. The order must turn it away too, or else may leave
    /// it out if it would not turn it away for that reason.
    TurnedAway,
    /// Its caller cannot know what came of it. The order may leave it out, or run it to any end.
    Anything,
    /// It was turned away or failed, and left nothing behind.
    Nothing,
}

/// A value that a request, or the work that it set going, was given.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub source: Source,
    pub value: u64,
    /// Whether it went to a consumer or an async step.
    pub is_aside: bool,
}

/// A request from outside, with the work that it set going.
#[derive(Clone)]
pub(super) struct Member {
    pub request: RequestId,
    pub kind: u16,
    pub draws: Draws,
    pub need: Need,
    /// Whether every order must have it: it was served, or it had ended before anything could go wrong.
    pub is_required: bool,
    pub outcome: Option<Outcome>,
    pub results: Results,
    pub given: Vec<Value>,
    pub began: Moment,
    pub ended: Moment,
    /// Its commits, and its calls of a server whose clock is noted.
    pub acts: SmallVec<[Moment; 4]>,
}

#[derive(Clone, Default)]
pub(crate) struct History {
    entries: Vec<Entry>,
    given: Vec<Given>,
    acts: Vec<(RequestId, Moment)>,
    now: Moment,
    /// When two requests first overlapped, or a fault struck.
    first_risk: Option<Moment>,
    /// How many requests, commits and faults there have been.
    pub changes: u32,
    pub failures: u32,
    pub has_lost_a_write: bool,
    /// What tells one set-up of a design from another.
    pub(super) origin: u64,
    pub(super) commits: Vec<RowChanges>,
    /// The names under which locks are kept.
    locks: FxHashSet<SmolStr>,
    written_keys: FxHashSet<Word>,
}

impl History {
    fn entry(&mut self, request: RequestId) -> &mut Entry {
        if self.entries.len() <= request.index() {
            self.entries.resize(request.index() + 1, Entry::default());
        }
        &mut self.entries[request.index()]
    }

    fn root_of(&self, request: RequestId) -> RequestId {
        let entry = self.entries.get(request.index());
        entry.and_then(|entry| entry.root).unwrap_or(request)
    }

    pub fn give(&mut self, given: Given) {
        if matches!(given.source, Source::ServerClock(..)) {
            self.acts.push((given.to, self.now));
            self.now += 1;
        }
        self.given.push(given);
    }

    pub fn record(&mut self, fact: Fact<'_>, is_at_risk: bool) {
        let now = self.now;
        self.now += 1;
        self.first_risk = self.first_risk.or(is_at_risk.then_some(now));
        match fact {
            Fact::Committed(committed) if self.entries.is_empty() => {
                self.origin |= committed.origin
            }
            Fact::Committed(committed) => {
                self.commits.push(committed.rows.clone());
                self.acts
                    .extend(committed.works.first().map(|by| (*by, now)));
                self.changes += 1;
            }
            Fact::Other(&Event {
                kind: EventKind::Arrived,
                by: Some(request),
                ..
            }) => (self.entry(request).began, self.changes) = (Some(now), self.changes + 1),
            Fact::Other(Event {
                kind: EventKind::Struck(_),
                ..
            }) => self.changes += 1,
            Fact::Life(request, Life::Deferred) => self.entry(request).is_deferred = true,
            Fact::Life(request, Life::PartlyDone) => self.entry(request).is_partly_done = true,
            Fact::Life(request, life @ (Life::Answered(outcome) | Life::Settled(outcome))) => {
                self.failures += u32::from(matches!(life, Life::Answered(Outcome::Failed(_))));
                let entry = self.entry(request);
                if !entry.is_deferred || matches!(life, Life::Settled(_)) {
                    (entry.outcome, entry.ended) = (Some(outcome.clone()), Some(now));
                }
            }
            Fact::Locking(_, locking) => {
                if let Phase::Wanted { entry, .. } = &locking.phase {
                    self.locks.extend([entry, &locking.key].map(SmolStr::clone));
                }
            }
            _ => self.record_note(fact),
        }
    }

    fn record_note(&mut self, fact: Fact<'_>) {
        if let Some((request, LeavesEffect)) = fact.noted() {
            self.entry(request).leaves_effect = true;
        } else if let Some((_, WritesKey(key))) = fact.noted() {
            self.written_keys.insert(key.clone());
        } else if let Some((request, introduction)) = fact.noted::<Introduction>() {
            let root = introduction.parent.map(|parent| self.root_of(parent));
            let entry = self.entry(request);
            (entry.kind, entry.root) = (introduction.kind.unwrap_or_default(), root);
            entry.draws = introduction.draws.iter().copied().collect();
        } else if let Some((request, results)) = fact.noted::<Results>() {
            // A message that comes again reads again.
            let known = self
                .entry(self.root_of(request))
                .results
                .get_or_insert_default();
            (known.unused).retain(|(site, _)| results.unused.iter().all(|(own, _)| own != site));
            known.unused.extend_from_slice(&results.unused);
            known.unused.sort_by_key(|(site, _)| *site);
            known.responses.extend_from_slice(&results.responses);
        } else if let Some((_, remark)) = fact.noted::<Remark>() {
            self.has_lost_a_write |= *remark == LOST_WRITE;
        }
    }

    /// Whether a key in Redis is a lock's. Those have its name, or have that as their hash tag.
    pub(super) fn is_of_a_lock(&self, key: &str) -> bool {
        let tagged = key
            .split_once('{')
            .and_then(|(_, rest)| rest.rsplit_once('}'));
        (self.locks.contains(key) || tagged.is_some_and(|(tag, _)| self.locks.contains(tag)))
            && !self.written_keys.contains(&Word::from(key))
    }

    /// By their numbers. Those that have not come are `None`.
    pub(super) fn members(&self) -> Vec<Option<Member>> {
        let member = |(request, entry): (u32, &Entry)| {
            let need = match (&entry.outcome, entry.leaves_effect, entry.is_partly_done) {
                (Some(Outcome::Succeeded), ..) => Need::Served,
                (Some(Outcome::Refused(_) | Outcome::Failed(_)), true, _) => Need::TurnedAway,
                (Some(Outcome::Refused(_) | Outcome::Failed(_)), _, false) => Need::Nothing,
                _ => Need::Anything,
            };
            let ended = entry.ended.unwrap_or(Moment::MAX);
            Some(Member {
                request: RequestId(request),
                kind: entry.kind,
                draws: entry.draws.clone(),
                need,
                is_required: need == Need::Served || Some(ended) < self.first_risk,
                outcome: entry.outcome.clone(),
                results: entry.results.as_deref().cloned().unwrap_or_default(),
                given: Vec::new(),
                began: entry
                    .began
                    .or(entry.ended)
                    .filter(|_| entry.root.is_none())?,
                // A commit whose answer was lost can land at any later time.
                ended: if need == Need::Anything {
                    Moment::MAX
                } else {
                    ended
                },
                acts: SmallVec::new(),
            })
        };
        let mut members: Vec<_> = (0..).zip(&self.entries).map(member).collect();
        for work in &self.entries {
            if let Some(Some(root)) = work.root.and_then(|root| members.get_mut(root.index())) {
                root.ended = root.ended.max(work.ended.unwrap_or(Moment::MAX));
                root.need = match (root.need, &root.outcome) {
                    (Need::Nothing, Some(Outcome::Refused(_))) => Need::TurnedAway,
                    (Need::Nothing, _) => Need::Anything,
                    (need, _) => need,
                };
            }
        }
        for &Given { to, source, value } in &self.given {
            if let Some(Some(root)) = members.get_mut(self.root_of(to).index()) {
                let is_aside = to != root.request;
                root.given.push(Value {
                    source,
                    value,
                    is_aside,
                });
            }
        }
        for (by, moment) in &self.acts {
            if let Some(Some(root)) = members.get_mut(self.root_of(*by).index()) {
                root.acts.push(*moment);
            }
        }
        members
    }

    /// The data are in the servers' state already. Ids, times and the order of answers are left out: if any
    /// of those explain the data, it is what one-by-one requests could have left.
    pub fn hash_outcomes(&self, hasher: &mut impl Hasher) {
        for entry in self.entries.iter().filter(|entry| entry.root.is_none()) {
            let outcome = entry.outcome.as_ref().map(std::mem::discriminant);
            let effects = (entry.leaves_effect, entry.is_partly_done);
            (entry.kind, &entry.draws, outcome, effects, &entry.results).hash(hasher);
        }
    }
}
