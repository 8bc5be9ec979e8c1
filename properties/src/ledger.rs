//! Where each request stands, and what kinds of contention a run has had.

use std::hash::{Hash, Hasher};

use locklab_models::flow::Introduction;
use locklab_models::notes::{Life, Locking, Outcome, Phase};
use locklab_sim::{Event, EventKind, Faults, RequestId, Setup};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::checker::Fact;
use crate::outcomes::{End, Outcomes};

/// How far a request has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Status {
    /// It has not arrived yet.
    #[default]
    Expected,
    /// It is under way.
    Running,
    /// Its task has returned.
    Ended,
    /// It died with its process.
    Killed,
}

#[derive(Clone, Default)]
struct Entry {
    status: Status,
    /// Whether its work is still to be done, here or in a queue.
    open: bool,
    deferred: bool,
    kind: Option<u16>,
    is_partly_done: bool,
    is_counted: bool,
    user: Option<i64>,
    /// The async work that it has left its locks to.
    heirs: Vec<RequestId>,
    wants: SmallVec<[SmolStr; 1]>,
}

/// Where each request of a run stands, and what contention the run has had.
#[derive(Clone, Default)]
pub struct Ledger {
    /// Those from outside, and then those that began in a process.
    entries: Vec<Entry>,
    from_outside: u32,
    outcomes: Outcomes,
    /// The kinds of fault that have struck.
    pub struck: Faults,
    open: u32,
    /// How many requests have come from outside.
    arrived: u32,
    /// How often a request has met another, or a fault has struck.
    pub(crate) risks: u32,
    open_by_user: FxHashMap<i64, u32>,
    wanted_by: FxHashMap<SmolStr, u32>,
    /// Each place with each user that has asked for it.
    contenders: FxHashSet<(i64, i64)>,
    contenders_by_place: FxHashMap<i64, usize>,
    /// Two requests were under way at once, queueing included.
    pub overlapped: bool,
    /// Two requests of one user were.
    pub user_overlapped: bool,
    /// Two requests wanted one lock at once.
    pub lock_contended: bool,
    /// Whether any request has done its work.
    pub any_succeeded: bool,
}

impl Ledger {
    pub(crate) fn new(setup: &Setup) -> Ledger {
        let entry = |request| Entry {
            kind: setup.kind_of(RequestId(request)),
            ..Entry::default()
        };
        Ledger {
            entries: (0..setup.requests).map(entry).collect(),
            from_outside: setup.requests,
            ..Ledger::default()
        }
    }

    /// Whether anything has happened that requests which come one by one and meet no fault never see.
    pub fn was_at_risk(&self) -> bool {
        self.overlapped || !self.struck.is_empty()
    }

    /// Whether a request, or work that one left to a queue, is under way.
    pub(crate) fn has_work(&self) -> bool {
        self.open > 0
    }

    pub(crate) fn is_racing(&self) -> bool {
        self.open > 1
    }

    pub(crate) fn have_all_come(&self) -> bool {
        self.arrived == self.from_outside
    }

    /// How the requests have ended so far.
    pub fn outcomes(&self) -> &Outcomes {
        &self.outcomes
    }

    /// Whether a request has left its work to a queue.
    pub fn is_deferred(&self, request: RequestId) -> bool {
        self.entries[request.index()].deferred
    }

    /// Each request, and how far it is.
    pub fn statuses(&self) -> impl Iterator<Item = (RequestId, Status)> {
        (0..)
            .map(RequestId)
            .zip(self.entries.iter().map(|entry| entry.status))
    }

    /// Whether a request has ended by itself, and left no work to a queue.
    pub fn is_done(&self, request: RequestId) -> bool {
        let entry = &self.entries[request.index()];
        let mut heirs = entry.heirs.iter();
        entry.status == Status::Ended && !entry.open && heirs.all(|heir| self.is_done(*heir))
    }

    /// Whether it is the holder itself, or has taken a lock over from it.
    pub(crate) fn acts_for(&self, request: RequestId, holder: RequestId) -> bool {
        let heirs = || &self.entries[holder.index()].heirs;
        request == holder || heirs().iter().any(|heir| self.acts_for(request, *heir))
    }

    /// Whose request it is, if the workload has said so.
    pub fn user_of(&self, request: RequestId) -> Option<i64> {
        self.entries[request.index()].user
    }

    /// The most users that have asked for one place.
    pub fn most_contenders(&self) -> usize {
        self.contenders_by_place
            .values()
            .copied()
            .max()
            .unwrap_or(0)
    }

    pub(crate) fn record(&mut self, fact: Fact<'_>) {
        if let Some((request, introduction)) = fact.noted::<Introduction>() {
            self.entries[request.index()].kind = introduction.kind;
        }
        match fact {
            Fact::Other(&Event {
                kind: EventKind::Struck(fault),
                ..
            }) => (self.struck, self.risks) = (self.struck.with(fault.kind()), self.risks + 1),
            Fact::Life(request, life) => self.record_life(request, life),
            Fact::Locking(request, locking) => self.record_locking(request, locking),
            Fact::Other(&Event {
                by: Some(request),
                kind,
                ..
            }) => {
                if self.entries.len() <= request.index() {
                    self.entries.resize(request.index() + 1, Entry::default());
                }
                let entry = &mut self.entries[request.index()];
                match kind {
                    EventKind::Arrived => {
                        (entry.status, entry.open) = (Status::Running, true);
                        self.open += 1;
                        self.arrived += u32::from(request.0 < self.from_outside);
                        self.overlapped |= self.open > 1;
                        self.risks += u32::from(self.open > 1);
                    }
                    EventKind::Ended => entry.status = Status::Ended,
                    EventKind::Killed => {
                        entry.status = Status::Killed;
                        self.count(request, None);
                        self.close(request);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn record_life(&mut self, request: RequestId, life: &Life) {
        let entry = &mut self.entries[request.index()];
        match life {
            Life::Asks { user, place } => {
                entry.user = Some(*user);
                let open = self.open_by_user.entry(*user).or_default();
                *open += 1;
                self.user_overlapped |= *open > 1;
                let is_new = self.contenders.insert((*place, *user));
                *self.contenders_by_place.entry(*place).or_default() += usize::from(is_new);
            }
            Life::TakesOver { from, .. } => self.entries[from.index()].heirs.push(request),
            Life::Deferred => entry.deferred = true,
            Life::PartlyDone => entry.is_partly_done = true,
            Life::Answered(Outcome::Succeeded) if entry.deferred => {
                self.count(request, Some(Outcome::Succeeded))
            }
            Life::Answered(outcome) | Life::Settled(outcome) => {
                self.any_succeeded |= *outcome == Outcome::Succeeded;
                let outcome = match outcome {
                    // A fault elsewhere ends a request too, as by keeping it waiting for a lock.
                    Outcome::Failed(error) if entry.is_partly_done && !self.struck.is_empty() => {
                        Outcome::Unknown(error.clone())
                    }
                    _ => outcome.clone(),
                };
                self.count(request, Some(outcome));
                self.close(request);
            }
            Life::Wrote
            | Life::LosesWrite
            | Life::Catches(_)
            | Life::LeavesLocks
            | Life::Risks(_)
            | Life::Keeps(_) => {}
        }
    }

    fn count(&mut self, request: RequestId, outcome: Option<Outcome>) {
        let entry = &mut self.entries[request.index()];
        if !std::mem::replace(&mut entry.is_counted, true) {
            let (kind, is_from_outside) = (entry.kind, request.0 < self.from_outside);
            self.outcomes.add(
                &End {
                    kind,
                    is_from_outside,
                    outcome,
                },
                1,
            );
        }
    }

    fn record_locking(&mut self, request: RequestId, Locking { key, phase }: &Locking) {
        let wants = &mut self.entries[request.index()].wants;
        match phase {
            Phase::Wanted { .. } if !wants.contains(key) => {
                wants.push(key.clone());
                let wanted_by = self.wanted_by.entry(key.clone()).or_default();
                *wanted_by += 1;
                self.lock_contended |= *wanted_by > 1;
            }
            Phase::Missed | Phase::Released => {
                if let Some(nth) = wants.iter().position(|wanted| wanted == key) {
                    self.wanted_by
                        .entry(wants.remove(nth))
                        .and_modify(|count| *count -= 1);
                }
            }
            _ => {}
        }
    }

    fn close(&mut self, request: RequestId) {
        let entry = &mut self.entries[request.index()];
        if std::mem::take(&mut entry.open) {
            self.open -= 1;
            if let Some(user) = entry.user {
                self.open_by_user
                    .entry(user)
                    .and_modify(|count| *count -= 1);
            }
        }
        for key in entry.wants.drain(..) {
            self.wanted_by.entry(key).and_modify(|count| *count -= 1);
        }
    }
}

/// Witnesses are left out: they are collected from every run, pruned or not, and decide no breach.
impl Hash for Ledger {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.struck.is_empty().hash(hasher);
        for entry in &self.entries {
            (entry.status, entry.open, entry.user).hash(hasher);
        }
    }
}
