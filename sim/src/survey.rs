//! What a scout's runs show of a system, for the searches to aim at.

use std::sync::LazyLock;
use std::time::Duration;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::choices::Values;
use crate::faults::{Fault, Faults};
use crate::ids::RequestId;

/// Made by [`scout`](crate::scout). It is a function of the system, so a seed still names one run.
#[derive(Debug, Default)]
pub struct Survey {
    pub(crate) sites: Vec<SurveyedSite>,
    pub(crate) known: FxHashSet<SiteName>,
    /// The places in `sites` of those that follow a reply whose content differs between visits.
    pub(crate) after_checks: Vec<usize>,
    /// Of those that come just before a server reports a change.
    pub(crate) before_effects: Vec<usize>,
    /// Of the calls that make such a change.
    pub(crate) effects: Vec<usize>,
    /// For each kind, its requests in order. Spare ones are left out.
    pub(crate) requests: Vec<Vec<RequestId>>,
    pub(crate) boundaries: Vec<Boundary>,
    pub(crate) preludes: Vec<Prelude>,
    pub(crate) handlers: Vec<Handler>,
    /// Whether the models draw values, such as which room a request asks for.
    pub(crate) has_draws: bool,
    /// The messages of a run in which all requests come at once, in those of a race of a few.
    pub(crate) crowd_cost: u64,
    pub(crate) deadlines: Vec<Duration>,
    /// Of `deadlines`, and of all that timers and servers have reported.
    pub(crate) longest: Duration,
    pub(crate) cap: Option<Cap>,
}

/// A limit that ended the search for deadlines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    /// There are more than so many.
    Deadlines(usize),
    /// It took too much work.
    Scouting,
}

/// The shape of the site at which a reply arrives, from those of the call and of the reply.
pub const fn shape_of_reply(call: u32, reply: u32) -> u32 {
    !call.rotate_left(7) ^ reply
}

/// The shape of the site at which a server has taken a call and not answered it yet.
pub(crate) const fn shape_of_unanswered(call: u32) -> u32 {
    call.rotate_left(13) ^ crate::shape_of("unanswered")
}

/// What a site is called in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SiteName {
    pub shape: u32,
    /// The point before a statement has the shape of that statement's message.
    pub is_point: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SurveyedSite {
    pub name: SiteName,
    /// The kinds of fault that can strike there.
    pub offers: Faults,
    /// The kinds of request that get there.
    pub visitors: KindSet,
    /// The most visits by one request.
    pub visits: u32,
}

/// A set of kinds of request. Past 64 they share bits, which only blurs the aim.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KindSet(u64);

impl KindSet {
    pub const ALL: KindSet = KindSet(u64::MAX);

    /// Background work, which has no kind, can go with any.
    pub fn add(&mut self, kind: Option<u16>) {
        self.0 |= kind.map_or(u64::MAX, |kind| 1 << (kind % 64));
    }

    pub fn meets(self, other: KindSet) -> bool {
        self.0 & other.0 != 0
    }
}

/// With requests coming one by one, the first that takes a new path: the one after the last seat.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Boundary {
    pub position: u32,
    /// See [`Choices::bias`](crate::Choices).
    pub bias: Option<u8>,
    /// The time between two requests.
    pub gap: Duration,
}

/// A few requests, after which one more takes a path that it takes after no shorter sequence: an order
/// must be approved, and then paid, before a refund gets past its check.
#[derive(Clone, Debug, Default)]
pub(crate) struct Prelude {
    /// They come one by one, in this order.
    pub requests: Requests,
    pub values: Values,
    /// Of the one that follows, as a place in [`Survey::requests`].
    pub kind: usize,
    /// The values of that one.
    pub combination: u32,
}

impl Prelude {
    /// No request comes before that kind's.
    pub fn of_kind(kind: usize) -> Prelude {
        Prelude {
            kind,
            ..Prelude::default()
        }
    }
}

/// A fault that leads a request to code which no fault-free run reaches.
#[derive(Clone, Debug)]
pub(crate) struct Handler {
    pub prelude: Prelude,
    pub fault: Fault,
    pub site: SiteName,
    /// The sites of that code, each with the kinds of fault that can strike there.
    pub beyond: Vec<(SiteName, Faults)>,
}

pub(crate) type Requests = SmallVec<[RequestId; 6]>;

impl Survey {
    /// The requests of a kind that are not `taken`, in order.
    pub(crate) fn others_of<'a>(
        &'a self,
        kind: usize,
        taken: &'a [RequestId],
    ) -> impl Iterator<Item = RequestId> + 'a {
        self.requests[kind]
            .iter()
            .copied()
            .filter(|request| !taken.contains(request))
    }

    /// Knows nothing.
    pub fn empty() -> &'static Survey {
        static EMPTY: LazyLock<Survey> = LazyLock::new(Survey::default);
        &EMPTY
    }

    /// The deadlines that the application keeps as values, and compares with a clock: each is the
    /// time after which it acts otherwise, though no timer and no server reports it.
    pub fn deadlines(&self) -> &[Duration] {
        &self.deadlines
    }

    /// Why [`Survey::deadlines`] may lack some.
    pub fn cap(&self) -> Option<Cap> {
        self.cap
    }
}
