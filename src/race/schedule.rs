//! Who races, in which order their calls are let through, and what came of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use locklab_models::promise::OutcomeKind;
use locklab_sim::{Fault, RequestId};
use serde::{Deserialize, Serialize};

use super::call::{Call, Reply};
use super::data::{Data, Key};
use super::http::{Caller, Response};
use super::proxy::LinkId;

/// One request of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Member {
    /// Its kind's place in the file.
    pub kind: usize,
    pub n: u32,
    /// Which combination of its kind's `with` values it has.
    pub draw: usize,
}

/// The requests of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lineup {
    /// These come first, one by one.
    pub earlier: Vec<Member>,
    /// The numbers that the last of those has moved are then moved on, as if by so many more.
    pub leap: u64,
    pub racers: Vec<Member>,
}

/// A lineup that is ready to race.
#[derive(Clone)]
pub(super) struct Stage {
    pub lineup: Lineup,
    pub data: Data,
    /// One for each racer.
    pub callers: Vec<Caller>,
    /// How each of the earlier requests ended.
    pub outcomes: Vec<Option<OutcomeKind>>,
    /// The invariants that the leap has broken by itself, since it adds no rows.
    pub excused: Vec<usize>,
}

/// A racer's place in its lineup.
pub(super) type Racer = usize;

/// As stories call it.
pub(super) fn letter(racer: Racer) -> RequestId {
    RequestId(racer as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Action {
    /// Its HTTP request is sent.
    Start,
    /// Its next call runs, and it gets the reply.
    Call,
    /// The same, but the reply is kept back.
    CallOnly,
    /// It gets a reply or a message that was kept back.
    Wake,
    /// It stands still until its leases have run out, watchdog and all.
    Pause,
    /// The same, but a watchdog goes on.
    Slow,
    DropBefore,
    DropAfter,
    Crash,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Move {
    pub racer: Racer,
    pub action: Action,
    /// That of the call, by which a run that goes another way is noticed.
    pub shape: String,
}

/// A moment at which the order was open.
#[derive(Clone)]
pub(super) struct Point {
    pub taken: Move,
    /// What each racer that could go on would have done.
    pub enabled: Vec<Move>,
    /// The racer that moved last could go on, so to take another is a preemption.
    pub is_mid_turn: bool,
    pub holds_a_lease: bool,
    /// Where the trace went on from here.
    pub entry: usize,
}

#[derive(Clone)]
pub(super) struct Exchange {
    pub call: Arc<Call>,
    pub reply: Reply,
    pub link: LinkId,
    pub chatter: Vec<Call>,
    /// It is the first in its transaction to touch data.
    pub opens: bool,
    /// Its transaction had locked or written something before.
    pub had_locks: bool,
    /// Others can see new data from here on. A lease is no data.
    pub publishes: bool,
}

#[derive(Clone)]
pub(super) enum What {
    Starts,
    Exchange(Exchange),
    /// The call has no reply yet.
    Blocks(Arc<Call>),
    /// It sends nothing, and waits for something in its own process or on a channel.
    Waits,
    Responds,
    Struck(Action),
    /// The call before this has given a key a TTL, or has removed a key that had one.
    Ttl(Key, bool),
    Expires(Key),
}

#[derive(Clone)]
pub(super) struct Entry {
    /// Since the run began.
    pub at: Duration,
    pub racer: Racer,
    pub what: What,
}

#[derive(Clone)]
pub(super) struct Run {
    pub began: SystemTime,
    pub length: Duration,
    pub points: Vec<Point>,
    pub trace: Vec<Entry>,
    /// For each racer of the lineup. None if it was left out.
    pub ends: Vec<Option<(OutcomeKind, Response)>>,
    pub data: Data,
    /// For each invariant that broke: its place in the file, how, and the length of the trace then.
    pub breaches: Vec<(usize, String, usize)>,
    /// How many of its points its plan has decided.
    pub planned: usize,
    /// The first point at which it could not go as planned.
    pub divergence: Option<usize>,
    /// Why it shows less than it should.
    pub doubt: Option<String>,
    /// Two requests were at the servers at once.
    pub has_overlap: bool,
    /// A request went on only once this call, which had been taken for background work, was let through.
    pub needed_background: Option<Arc<Call>>,
}

impl Action {
    pub fn fault(self) -> Option<Fault> {
        match self {
            Action::Pause => Some(Fault::Pause),
            Action::Slow => Some(Fault::Slow),
            Action::DropBefore | Action::DropAfter => Some(Fault::Drop),
            Action::Crash => Some(Fault::Crash),
            Action::Start | Action::Call | Action::CallOnly | Action::Wake => None,
        }
    }
}

impl Entry {
    pub fn call(&self) -> Option<&Call> {
        match &self.what {
            What::Exchange(Exchange { call, .. }) | What::Blocks(call) => Some(call),
            _ => None,
        }
    }

    pub fn exchange(&self) -> Option<&Exchange> {
        match &self.what {
            What::Exchange(exchange) => Some(exchange),
            _ => None,
        }
    }
}

impl Run {
    pub fn moves(&self) -> Vec<Move> {
        self.points
            .iter()
            .map(|point| point.taken.clone())
            .collect()
    }

    /// One racer's calls, each with its place in the trace.
    pub fn exchanges(
        &self,
        racer: Racer,
    ) -> impl DoubleEndedIterator<Item = (usize, &Exchange)> + Clone {
        let own = self
            .trace
            .iter()
            .enumerate()
            .filter(move |(_, entry)| entry.racer == racer);
        own.filter_map(|(nth, entry)| Some((nth, entry.exchange()?)))
    }

    pub fn outcome(&self, racer: Racer) -> Option<OutcomeKind> {
        self.ends[racer].as_ref().map(|(outcome, _)| *outcome)
    }

    /// The way that a racer's code went: how it ended, and the shapes of its calls.
    pub fn path(&self, racer: Racer) -> (Option<OutcomeKind>, Vec<&str>) {
        let mut shapes = Vec::from_iter(
            self.exchanges(racer)
                .map(|(_, own)| own.call.shape.as_str()),
        );
        shapes.sort_unstable();
        shapes.dedup();
        (self.outcome(racer), shapes)
    }

    /// The place in the trace at which it last changed data that others see.
    pub fn last_write(&self, racer: Racer) -> Option<usize> {
        self.exchanges(racer)
            .rfind(|(_, own)| own.publishes)
            .map(|(nth, _)| nth)
    }

    /// The fault, and whom it struck.
    pub fn fault(&self) -> Option<(Fault, Racer)> {
        self.trace.iter().find_map(|entry| match entry.what {
            What::Struck(action) => Some((action.fault()?, entry.racer)),
            _ => None,
        })
    }
}
