//! What is kept of a run: how each request ended, what it drew, and the rows that were committed.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use locklab_models::flow::{Introduction, LeavesEffect};
use locklab_models::notes::{Life, Outcome, Phase};
use locklab_models::servers::mysql::RowChanges;
use locklab_sim::{Event, EventKind, RequestId, Time};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::Fact;

/// For each of a request's `with` variables that has a choice, the place of its value.
pub(super) type Draws = SmallVec<[u16; 4]>;

/// A place in the order of a run's events, and its time.
type Moment = (u32, Duration);

#[derive(Clone, Default)]
struct Entry {
    kind: u16,
    draws: Draws,
    began: Option<Moment>,
    ended: Option<Moment>,
    outcome: Option<Outcome>,
    has_effect: bool,
    is_deferred: bool,
    /// The request from outside for which this consumer or async step works.
    root: Option<RequestId>,
}

/// What an order must do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// It was served, so the order must serve it.
    Served,
    /// It was refused and left something behind. The order may leave it out, or turn it away.
    TurnedAway,
    /// Its caller cannot know what came of it. The order may leave it out, or run it to any end.
    Anything,
}

impl Need {
    pub fn admits(self, outcome: Option<&Outcome>) -> bool {
        self == Need::Anything || (outcome == Some(&Outcome::Succeeded)) == (self == Need::Served)
    }
}

/// A request that took effect, or may have.
pub(super) struct Member {
    pub request: RequestId,
    /// Those with the same class and the same draws do the same.
    pub class: u32,
    pub draws: Draws,
    pub need: Need,
    pub began: u32,
    pub ended: u32,
    pub began_at: Duration,
    pub ended_at: Duration,
}

#[derive(Clone, Default)]
pub(super) struct History {
    entries: Vec<Entry>,
    events: u32,
    /// How many rows the set-up has.
    pub first_rows: usize,
    pub commits: Vec<RowChanges>,
    /// The names under which locks are kept.
    pub locks: Vec<SmolStr>,
}

impl History {
    fn entry(&mut self, request: RequestId) -> &mut Entry {
        if self.entries.len() <= request.index() {
            self.entries.resize(request.index() + 1, Entry::default());
        }
        &mut self.entries[request.index()]
    }

    pub fn outcome(&self, request: RequestId) -> Option<Outcome> {
        self.entries.get(request.index())?.outcome.clone()
    }

    pub fn record(&mut self, fact: Fact<'_>, now: Time) {
        let moment = Some((self.events, now - Time::default()));
        match fact {
            Fact::Committed(committed) if self.entries.is_empty() => {
                self.first_rows += committed.rows.len()
            }
            Fact::Committed(committed) => self.commits.push(committed.rows.clone()),
            Fact::Other(&Event {
                kind: EventKind::Arrived,
                by: Some(request),
                ..
            }) => self.entry(request).began = moment,
            Fact::Life(request, Life::Deferred) => self.entry(request).is_deferred = true,
            Fact::Life(request, Life::PartlyDone) => self.entry(request).has_effect = true,
            Fact::Life(request, life @ (Life::Answered(outcome) | Life::Settled(outcome))) => {
                let entry = self.entry(request);
                if !entry.is_deferred || matches!(life, Life::Settled(_)) {
                    (entry.outcome, entry.ended) = (Some(outcome.clone()), moment);
                }
            }
            Fact::Locking(_, locking) => {
                if let Phase::Wanted { entry, .. } = &locking.phase
                    && !self.locks.contains(entry)
                {
                    self.locks.push(entry.clone());
                }
            }
            _ => {
                if let Some((request, LeavesEffect)) = fact.noted() {
                    self.entry(request).has_effect = true;
                } else if let Some((request, introduction)) = fact.noted::<Introduction>() {
                    let root = introduction
                        .parent
                        .map(|parent| self.entry(parent).root.unwrap_or(parent));
                    let entry = self.entry(request);
                    (entry.kind, entry.root) = (introduction.kind.unwrap_or_default(), root);
                    entry.draws = introduction.draws.iter().copied().collect();
                }
            }
        }
        self.events += 1;
    }

    /// In the order of their ends. One that was turned away and left nothing behind is none.
    pub fn members(&self, uses_numbers: bool) -> Vec<Member> {
        let mut members = Vec::new();
        let mut work = FxHashMap::<_, Vec<_>>::default();
        for entry in &self.entries {
            if let Some(root) = entry.root {
                work.entry(root).or_default().push(entry);
            }
        }
        for (request, entry) in (0..)
            .map(RequestId)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.root.is_none())
        {
            let Some((began, began_at)) = entry.began else {
                continue;
            };
            let work = work.get(&request).into_iter().flatten().copied();
            let need = match (&entry.outcome, entry.has_effect) {
                (Some(Outcome::Succeeded), _) => Need::Served,
                (Some(Outcome::Refused(_) | Outcome::Failed(_)), false)
                    if work.clone().next().is_none() =>
                {
                    continue;
                }
                (Some(Outcome::Refused(_)), _) => Need::TurnedAway,
                _ => Need::Anything,
            };
            // A commit whose answer was lost can land at any later time.
            let ends = work
                .chain([entry])
                .map(|entry| entry.ended.filter(|_| need != Need::Anything));
            let (ended, ended_at) = ends
                .map(|ended| ended.unwrap_or((u32::MAX, began_at)))
                .max()
                .unwrap_or_default();
            let class = if uses_numbers {
                request.0
            } else {
                entry.kind.into()
            };
            members.push(Member {
                request,
                class,
                draws: entry.draws.clone(),
                need,
                began,
                ended,
                began_at,
                ended_at,
            });
        }
        members.sort_by_key(|member| member.ended);
        members
    }

    pub fn hash_outcomes(&self, hasher: &mut impl Hasher) {
        for entry in self.entries.iter().filter(|entry| entry.root.is_none()) {
            let outcome = entry.outcome.as_ref().map(std::mem::discriminant);
            (entry.kind, &entry.draws, outcome, entry.has_effect).hash(hasher);
        }
    }
}
