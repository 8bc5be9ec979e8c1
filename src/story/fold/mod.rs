//! Abridges a run's events to the lines that a reader needs, by one pass after another.

mod calls;
mod cause;
mod cycle;
mod joins;
mod locks;
mod phrase;
mod prune;
mod repeats;
mod scene;

use std::collections::BTreeSet;
use std::time::Duration;

use locklab_properties::Focus;
use locklab_sim::{CallRole, NodeId, RequestId, Setup};
use serde::{Deserialize, Serialize};

pub(crate) use self::cause::STALE_READ;
pub(super) use self::cycle::Cycle;
use super::exchange::Exchange;
use super::lock_state::Interval;
use super::stale::StaleReads;
use super::trace::{Kind, Operation, TraceEvent};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mark {
    Plain,
    Fault,
    /// A server let go of something unasked.
    Loss,
    /// A stale read, the write that it missed, or a write that was dropped.
    Cause,
    /// It sums up requests that only set the scene.
    Scene,
    /// The last line, which says what is broken.
    #[serde(rename = "breach")]
    Violation,
}

/// No line stands for things that lie this far apart, other than repeats.
pub(super) const MOMENT: Duration = Duration::from_millis(100);

/// Only so many of the last are told, since each pass looks back from each line.
const EVENTS_MAX: usize = 6000;

/// One line of a story.
pub(super) struct Line {
    /// The event that gives it its time and its place among the lines.
    pub place: usize,
    /// The event that gives it its subject and its kind.
    pub subject: usize,
    /// All events that it stands for.
    pub tells: Vec<usize>,
    pub text: String,
    pub mark: Mark,
    /// The other nodes that take part.
    pub peers: Vec<NodeId>,
    /// A word for its message.
    pub label: String,
}

impl Line {
    /// Lets this line stand for a later one too.
    fn absorb(&mut self, later: Line) {
        self.tells.extend(later.tells);
        self.peers.extend(later.peers);
        self.peers.sort();
        self.peers.dedup();
    }

    /// Tells a later line as this one's last clause.
    fn append(&mut self, later: Line) {
        self.text = format!("{}; {}", self.text, later.text);
        self.absorb(later);
    }
}

/// The events up to a breach: what every pass works from.
#[derive(Clone, Copy)]
pub(super) struct Trace<'a> {
    pub events: &'a [TraceEvent],
    pub intervals: &'a [Interval],
    pub focus: Focus,
    pub setup: &'a Setup,
    /// The Redis keys that the broken invariant reads.
    pub judged_keys: &'a BTreeSet<&'a String>,
    /// The keys that are both read and changed.
    pub raced_keys: &'a BTreeSet<&'a String>,
}

pub(super) fn raced_keys(events: &[TraceEvent]) -> BTreeSet<&String> {
    let calls = || events.iter().filter_map(TraceEvent::exchange);
    let [read, changed] = [true, false]
        .map(|reads| BTreeSet::from_iter(calls().flat_map(|call| call.touches(reads))));
    &read & &changed
}

/// How a property broke, but for the violation itself.
pub(super) struct Folded {
    pub lines: Vec<Line>,
    /// What they mark as the cause, as a clause.
    pub cause: Option<String>,
    /// The run's requests of which there is nothing to tell.
    pub absent: Vec<RequestId>,
}

impl<'a> Trace<'a> {
    fn event(self, line: &Line) -> &'a TraceEvent {
        &self.events[line.subject]
    }

    fn operation(self, line: &Line) -> Option<Operation> {
        self.event(line).operation
    }

    fn exchanges(self, line: &Line) -> impl Iterator<Item = &'a Exchange> {
        line.tells
            .iter()
            .filter_map(move |nth| self.events[*nth].exchange())
    }

    /// Whether a line is nothing but calls in these roles, which went through.
    fn is_only(self, line: &Line, roles: &[CallRole]) -> bool {
        let fits = |call: &Exchange| roles.contains(&call.role) && call.is_done();
        line.tells
            .iter()
            .all(|nth| self.events[*nth].exchange().is_some_and(fits))
    }

    /// The latest event before `nth` that its actor had a part in.
    fn before(self, nth: usize) -> Option<&'a TraceEvent> {
        let own = |other: &&TraceEvent| other.same_actor(&self.events[nth]);
        self.events[..nth].iter().rfind(own)
    }

    /// Whether anybody has had to wait for a pooled connection.
    fn is_short_of_connections(self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event.kind, Kind::PoolWait(_)))
    }

    /// Whether no disruption lies between two events.
    fn is_calm(self, one: usize, other: usize) -> bool {
        self.events[one].disruptions == self.events[other].disruptions
    }

    /// Whether two events are near enough, with no disruption between them, to share a line.
    fn is_near(self, earlier: usize, later: usize) -> bool {
        self.is_calm(earlier, later) && self.events[later].at - self.events[earlier].at < MOMENT
    }

    /// The place of the latest of `kept` that has the same subject as `line`.
    fn last_own(self, kept: &[Line], line: &Line) -> Option<usize> {
        kept.iter()
            .rposition(|earlier| self.event(earlier).same_actor(self.event(line)))
    }
}

pub(super) fn lines(trace: Trace<'_>, stale_reads: &StaleReads) -> Folded {
    let first = trace.events.len().saturating_sub(EVENTS_MAX);
    let lines = phrase::all(trace, first);
    let lines = calls::join_waits(trace, lines);
    let lines = calls::join_broadcasts(trace, lines);
    let lines = calls::join_transactions(trace, lines);
    let lines = locks::collapse(trace, lines);
    let lines = prune::drop_asides(trace, lines);
    let lines = repeats::fold(trace, lines);
    let mut lines = prune::abridge_work(trace, lines);
    let cause =
        cause::mark(trace, stale_reads, &mut lines).or_else(|| cause::dropped_write(trace, &lines));
    let lines = joins::join_neighbours(trace, lines);
    let untold = first.checked_sub(1).map(|last| Line {
        place: last,
        subject: last,
        tells: Vec::new(),
        text: format!("the first {first} events of this long run are left out"),
        mark: Mark::Scene,
        peers: Vec::new(),
        label: String::new(),
    });
    let present = BTreeSet::from_iter(lines.iter().filter_map(|line| trace.event(line).by));
    let requests = (0..trace.setup.requests).map(RequestId);
    let lines = joins::shorten(trace, scene::fold(trace, stale_reads, lines));
    Folded {
        absent: requests
            .filter(|own| first == 0 && !present.contains(own))
            .collect(),
        lines: untold.into_iter().chain(lines).collect(),
        cause,
    }
}

/// For each line and then for the violation, the event after which the state is shown beside it.
pub(super) fn moments(lines: &[Line], events: usize) -> Vec<usize> {
    let nexts = lines.iter().skip(1).map(|next| next.place).chain([events]);
    let last_told = |(line, next): (&Line, usize)| {
        let told = line.tells.iter().copied().filter(|event| *event < next);
        told.fold(line.place, usize::max)
    };
    lines
        .iter()
        .zip(nexts)
        .map(last_told)
        .chain([events.saturating_sub(1)])
        .collect()
}
