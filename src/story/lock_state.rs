//! Who believes that it holds a lock, who really does, and who is stalled, from event to event.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::custody::{Change, Custody};
use locklab_models::notes::{Locking, Phase, Pooling};
use locklab_sim::{NodeId, RequestId};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::trace::Grant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stance {
    /// It has won the lock, and not begun to release it.
    Believes,
    /// The servers keep the lock for it.
    Holds,
    /// It is paused, slow or cut off.
    Stalled,
}

/// A stretch of events for which a request has one stance toward one key.
pub(super) struct Interval {
    pub request: RequestId,
    pub stance: Stance,
    /// Empty for a stall.
    pub key: SmolStr,
    /// As a reader, or with one of several permits.
    pub admits_others: bool,
    pub from: usize,
    pub to: Option<usize>,
}

/// A request's claim to a server's entry.
struct Claim {
    key: SmolStr,
    quorum: usize,
    /// As a reader, or with one of several permits.
    admits_others: bool,
    /// The nodes that keep the entry for it.
    keepers: BTreeSet<NodeId>,
    /// The request as which it was let in, if it re-entered another's lock.
    shared_with: Option<RequestId>,
}

#[derive(Default)]
pub(super) struct LockState {
    pub intervals: Vec<Interval>,
    /// The intervals that have not ended, by their places.
    open: Vec<usize>,
    claims: BTreeMap<(SmolStr, RequestId), Claim>,
    /// The entry that each request last asked for.
    wanted: BTreeMap<RequestId, SmolStr>,
    /// For each process, who has a connection, once for each, and who waits for one.
    pub pools: BTreeMap<NodeId, PoolUse>,
}

#[derive(Default)]
pub(super) struct PoolUse {
    pub borrowers: Vec<Option<RequestId>>,
    pub waiters: Vec<Option<RequestId>>,
}

impl LockState {
    pub fn begin(&mut self, request: RequestId, stance: Stance, key: SmolStr, from: usize) {
        self.open.push(self.intervals.len());
        let claim = self.claim(request).filter(|claim| claim.key == key);
        self.intervals.push(Interval {
            admits_others: claim.is_some_and(|claim| claim.admits_others),
            request,
            stance,
            key,
            from,
            to: None,
        });
    }

    /// Ends the latest such interval: a re-entered lock has several.
    pub fn end(&mut self, request: RequestId, stance: Stance, key: &str, event: usize) {
        if let Some(at) = self.find(request, stance, key) {
            self.intervals[self.open.remove(at)].to = Some(event);
        }
    }

    fn find(&self, request: RequestId, stance: Stance, key: &str) -> Option<usize> {
        self.open.iter().rposition(|nth| {
            let interval = &self.intervals[*nth];
            (interval.request, interval.stance, interval.key.as_str()) == (request, stance, key)
        })
    }

    /// A request's claim to the entry that it last asked for.
    fn claim(&self, request: RequestId) -> Option<&Claim> {
        self.claims
            .get(&(self.wanted.get(&request)?.clone(), request))
    }

    /// Whether the request has the entry that it last asked for.
    pub fn grant(&self, request: RequestId) -> Grant {
        match self
            .claim(request)
            .filter(|claim| claim.keepers.len() >= claim.quorum)
        {
            Some(claim) => claim.shared_with.map_or(Grant::Kept, Grant::SharedWith),
            None => Grant::NotKept,
        }
    }

    /// Another request that has the entry which this one last asked for.
    pub fn rival(&self, request: RequestId) -> Option<RequestId> {
        let key = &self.claim(request)?.key;
        let open = self.open.iter().map(|nth| &self.intervals[*nth]);
        let holders = open.filter(|other| other.stance == Stance::Holds && other.key == *key);
        holders
            .map(|other| other.request)
            .find(|other| *other != request)
    }

    /// A server has granted a request's acquire. If the entry is still another's, the server takes
    /// the two for one owner: they use one connection, or one pooled thread.
    pub fn granted(&mut self, request: RequestId, node: NodeId, event: usize) {
        if let (Grant::NotKept, Some(owner)) = (self.grant(request), self.rival(request)) {
            let whose = (self.wanted[&request].clone(), request);
            self.keep(&whose, node, true, event);
            let claim = self.claims.get_mut(&whose).expect("it has asked");
            claim.shared_with = (!claim.admits_others).then_some(owner);
        }
    }

    /// Whether the request believes that it holds the lock that this entry stands for.
    pub fn believes_in(&self, request: RequestId, entry: &SmolStr) -> bool {
        (self.claims.get(&(entry.clone(), request)))
            .is_some_and(|claim| self.find(request, Stance::Believes, &claim.key).is_some())
    }

    pub fn locking(&mut self, request: RequestId, Locking { key, phase }: &Locking, event: usize) {
        match phase {
            Phase::Wanted {
                entry,
                quorum,
                sharing,
            } => {
                self.wanted.insert(request, entry.clone());
                let claim = Claim {
                    key: key.clone(),
                    quorum: *quorum,
                    admits_others: sharing.admits_others(),
                    keepers: BTreeSet::new(),
                    shared_with: None,
                };
                self.claims.entry((entry.clone(), request)).or_insert(claim);
            }
            Phase::Won { .. } => self.begin(request, Stance::Believes, key.clone(), event),
            Phase::Releasing => self.end(request, Stance::Believes, key, event),
            // The entry stays while others are inside, so no server tells that this one has left.
            Phase::Released if self.find(request, Stance::Believes, key).is_none() => {
                let mut claims = self.claims.iter_mut();
                if let Some((_, claim)) = claims.find(|((_, whose), claim)| {
                    *whose == request && claim.key == *key && claim.admits_others
                }) {
                    claim.keepers.clear();
                    self.end(request, Stance::Holds, key, event);
                }
            }
            _ => {}
        }
    }

    /// A node keeps an entry for its taker, if it has one, and for nobody else.
    pub fn custody(&mut self, node: NodeId, Custody { name, change }: &Custody, event: usize) {
        let claims = self.claims.keys().filter(|(entry, _)| entry == name);
        for whose in claims.cloned().collect::<Vec<_>>() {
            let is_own = *change == Change::Taken(Some(whose.1));
            let is_joined =
                !is_own && matches!(change, Change::Taken(_)) && self.claims[&whose].admits_others;
            if !is_joined {
                self.keep(&whose, node, is_own, event);
            }
        }
    }

    fn keep(&mut self, whose: &(SmolStr, RequestId), node: NodeId, keeps: bool, event: usize) {
        let Some(claim) = self.claims.get_mut(whose) else {
            return;
        };
        let held = claim.keepers.len() >= claim.quorum;
        if keeps {
            claim.keepers.insert(node);
        } else {
            claim.keepers.remove(&node);
            claim.shared_with = None;
        }
        let key = claim.key.clone();
        match (held, claim.keepers.len() >= claim.quorum) {
            (false, true) => self.begin(whose.1, Stance::Holds, key, event),
            (true, false) => self.end(whose.1, Stance::Holds, &key, event),
            _ => {}
        }
    }

    /// The dead believe nothing, and a process's own locks and connections die with it.
    pub fn crash(&mut self, node: NodeId, dead: &[RequestId], event: usize) {
        let intervals = &mut self.intervals;
        self.open.retain(|nth| {
            let interval = &mut intervals[*nth];
            let ends = interval.stance != Stance::Holds && dead.contains(&interval.request);
            interval.to = ends.then_some(event);
            !ends
        });
        for whose in self.claims.keys().cloned().collect::<Vec<_>>() {
            self.keep(&whose, node, false, event);
        }
        self.pools.remove(&node);
    }

    pub fn pooling(&mut self, node: NodeId, by: Option<RequestId>, pooling: Pooling) {
        let PoolUse { borrowers, waiters } = self.pools.entry(node).or_default();
        let leave = |queue: &mut Vec<_>| {
            if let Some(at) = queue.iter().position(|other| *other == by) {
                queue.remove(at);
            }
        };
        match pooling {
            Pooling::Waits => waiters.push(by),
            Pooling::StopsWaiting => leave(waiters),
            Pooling::Borrows => borrowers.push(by),
            Pooling::Returns => leave(borrowers),
        }
    }
}
