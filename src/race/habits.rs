//! What the runs so far have shown of the application. Nothing else tells how long to wait for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, Reply};

/// Where a request is in its code, as far as its traffic shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub kind: usize,
    /// The shape of its last call, with whether that failed and whether it gave nothing.
    pub after: Option<(String, bool, bool)>,
    pub is_a_retry: bool,
    pub is_woken: bool,
    pub has_responded: bool,
}

/// What a request does at a place before it waits again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Burst {
    pub calls: usize,
    pub has_responded: bool,
}

#[derive(Clone, Default)]
pub(super) struct Habit {
    pub visits: u32,
    pub bursts: BTreeSet<Burst>,
    /// The shapes of the calls that have followed.
    pub next: BTreeSet<String>,
    /// The longest that it was idle before one of them, or before its response.
    pub gap: Duration,
    /// It has been seen to wait here for another request.
    pub has_waited: bool,
}

#[derive(Default)]
pub(super) struct Habits {
    pub places: BTreeMap<Place, Habit>,
    /// For each kind, how long to listen for work after a response, at a place that is new.
    pub linger: BTreeMap<usize, Duration>,
    /// For each kind, a call of each shape that it has sent.
    pub calls: BTreeMap<usize, BTreeMap<String, Arc<Call>>>,
    /// A call of each shape that came while no request was running.
    pub background: BTreeMap<String, Arc<Call>>,
    /// How often a request has repeated a call of this shape with no rival about.
    pub repeats: BTreeMap<String, usize>,
    /// The shapes of the calls that are tried again until a rival lets go.
    pub spins: BTreeSet<String>,
    /// The shapes of the keys that a request gives a TTL, and removes itself.
    pub leases: BTreeSet<String>,
    /// For some of those, whether a watchdog renews them.
    pub is_renewed: BTreeMap<String, bool>,
    /// One request's call has had to wait behind another's, on one connection.
    pub shares_a_connection: bool,
}

impl Place {
    pub fn after(kind: usize, call: &Call, reply: &Reply, is_a_retry: bool) -> Place {
        let after = Some((call.shape.clone(), reply.error.is_some(), reply.is_empty()));
        Place {
            kind,
            after,
            is_a_retry,
            ..Place::default()
        }
    }
}

impl Habit {
    /// Whether nothing more has ever followed so much.
    pub fn ends_with(&self, burst: Burst) -> bool {
        let goes_on = |other: &Burst| {
            *other != burst
                && other.calls >= burst.calls
                && other.has_responded >= burst.has_responded
        };
        self.visits >= 2 && self.bursts.contains(&burst) && !self.bursts.iter().any(goes_on)
    }
}

impl Habits {
    pub fn calls_of(&self, kind: usize) -> impl Iterator<Item = &Arc<Call>> + Clone {
        self.calls.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all_calls(&self) -> impl Iterator<Item = &Arc<Call>> + Clone {
        self.calls.values().flat_map(BTreeMap::values)
    }

    pub fn is_on_a_lease(&self, call: &Call) -> bool {
        !call.keys.is_empty() && !call.names.is_disjoint(&self.leases)
    }
}
