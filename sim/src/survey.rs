//! What a scout's runs show of a system, for the searches to aim at.

use std::sync::LazyLock;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::cast::{Cast, History};
use crate::faults::{Fault, Faults};
use crate::ids::RequestId;

/// Made by [`scout`](crate::scout). It is a function of the system, so a seed still names one run.
#[derive(Debug, Default)]
pub struct Survey {
    pub(crate) sites: Vec<SurveyedSite>,
    pub(crate) known: FxHashSet<SiteName>,
    /// Those that follow a reply whose content differs between visits.
    pub(crate) after_checks: Vec<SurveyedSite>,
    /// Those that come just before a server reports a change.
    pub(crate) before_effects: Vec<SurveyedSite>,
    /// The calls that make such a change.
    pub(crate) effects: Vec<SurveyedSite>,
    /// For each kind, its requests in order. Spare ones are left out.
    pub(crate) requests: Vec<Vec<RequestId>>,
    /// The leads that all requests come upon in their own order, such as the last seat.
    pub(crate) boundaries: Vec<Lead>,
    /// Those that take certain kinds in a certain order, or certain values.
    pub(crate) sequences: Vec<Lead>,
    /// Those that take faults.
    pub(crate) recoveries: Vec<Lead>,
    /// Whether the models draw values, such as which room a request asks for.
    pub(crate) has_draws: bool,
    /// Whether some kind draws from so many that two requests seldom meet by chance.
    pub(crate) has_many_values: bool,
    /// For each rare way in which two requests can share keys, the pairs that do.
    pub(crate) meetings: Vec<Vec<Meeting>>,
    /// The messages of a run in which all requests come at once, in those of a race of a few.
    pub(crate) crowd_cost: u64,
    pub(crate) deadlines: Vec<Duration>,
    /// Of `deadlines`, and of all that timers and servers have reported.
    pub(crate) longest: Duration,
    pub(crate) cap: Option<Cap>,
    pub(crate) joins_date_and_time: bool,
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

/// One of a request's visits to a site, from 1. Every COMMIT is the same site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NthVisit {
    pub site: SiteName,
    pub nth: u32,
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

/// A kind of request, as a place in [`Survey::requests`], with one combination of its values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub kind: usize,
    pub values: u32,
}

pub(crate) type Meeting = [Caller; 2];

/// The shortest way found to a path that requests do not take at once: an order must be approved, and
/// then paid, before a refund gets past its check. Seeds begin from it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lead {
    pub history: History,
    /// Of the request that comes next, as a place in [`Survey::requests`].
    pub kind: usize,
    /// The values of that request, unless the history's bias gives them.
    pub values: Option<u32>,
    pub faults: Vec<(Fault, NthVisit)>,
    /// The sites that only those faults lead to.
    pub sites: Vec<SurveyedSite>,
}

impl Survey {
    /// For each kind, a lead to the path that it takes at once.
    pub(crate) fn beginnings(&self) -> impl Iterator<Item = Lead> + use<> {
        (0..self.requests.len()).map(|kind| Lead {
            history: History::alike(),
            kind,
            ..Lead::default()
        })
    }

    /// The histories after which so many requests are worth a race: none at all, each that stops just
    /// short of a boundary, those of the sequences, and the longest.
    pub fn histories(&self, racers: u32) -> Vec<History> {
        let requests = self.requests.iter().map(Vec::len).sum::<usize>() as u32;
        let longest = requests.saturating_sub(racers);
        let near = self.boundaries.iter().map(|Lead { history, kind, .. }| {
            // What changed the path is most likely the work of an earlier request of the same kind.
            let earlier = self.requests[*kind].iter().rfind(|one| history.has(**one));
            History {
                prefix: earlier.map_or(0, |one| one.0).min(longest),
                ..history.clone()
            }
        });
        let last = History {
            prefix: longest,
            ..History::alike()
        };
        let sequences = self.sequences.iter().map(|lead| lead.history.clone());
        let fits = |one: &History| (1..=longest).contains(&one.length()) && one.bias.is_some();
        let mut seen = FxHashSet::default();
        let all = near.chain(sequences).chain([last]).filter(fits);
        let all = all.filter(|one| {
            seen.insert((
                one.requests().collect::<Vec<_>>(),
                one.bias,
                one.gap,
                one.values.clone(),
            ))
        });
        [History::default()].into_iter().chain(all).collect()
    }

    /// The races of so many requests after a history: one for each mix of their kinds.
    pub fn casts(&self, history: &History, racers: u32) -> Vec<Cast> {
        Cast::all(history, &self.requests, racers as usize)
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

    /// Whether a request takes both a date and a time of day from the clock. Each is tried by itself, so
    /// [`Survey::deadlines`] may lack a moment that takes both, and that no comparison leads to.
    pub fn joins_date_and_time(&self) -> bool {
        self.joins_date_and_time
    }

    /// Why [`Survey::deadlines`] may lack some.
    pub fn cap(&self) -> Option<Cap> {
        self.cap
    }
}
