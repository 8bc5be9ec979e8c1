//! A story laid out as a sequence diagram: lanes, rows, and bars along the lanes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use locklab_models::flow::{BROKER, Origin};
use locklab_sim::{NodeId, RequestId, Time};
use serde::{Deserialize, Serialize};

use super::exchange::Exchange;
use super::fold::{Line, MOMENT, Mark, moments};
use super::lock_state::{Interval, Stance};
use super::participants::Participants;
use super::trace::{Introduced, Kind, TraceEvent};
use crate::base::text::columns;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Diagram {
    pub lanes: Vec<Lane>,
    /// One for each of the story's steps.
    pub rows: Vec<Row>,
    pub bars: Vec<Bar>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lane {
    pub name: String,
    /// The process, if this is a request's lane.
    pub host: Option<String>,
    /// What that request is, unless it came from outside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Row {
    /// In microseconds.
    pub time: Time,
    pub actor: String,
    pub text: String,
    pub mark: Mark,
    /// Where it happens. What befalls a process happens on its requests' lanes.
    pub lanes: Vec<usize>,
    /// The lanes that it sends a message to.
    pub to: Vec<usize>,
    /// A word for that message.
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bar {
    pub lane: usize,
    pub stance: Stance,
    /// Empty for a stall.
    pub key: String,
    /// As a reader, or with one of several permits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub admits_others: bool,
    /// The rows on which it begins and ends.
    pub from: usize,
    pub to: Option<usize>,
}

impl Bar {
    /// Whether it is still so once that row has happened.
    pub fn lasts_past(&self, row: usize) -> bool {
        self.from <= row && self.to.is_none_or(|to| row < to)
    }
}

/// Whose a lane is: a request's on a process, or a node's own.
type Seat = (Option<RequestId>, NodeId);

/// The one lane of all requests that only set the scene.
const OTHERS: Seat = (Some(RequestId(u32::MAX)), NodeId(0));

/// The lane of the world that effects go to.
const OUTSIDE: Seat = (None, NodeId(u16::MAX));

/// Where a line happens, and where it sends to.
fn seats_of(
    line: &Line,
    event: &TraceEvent,
    participants: &Participants<'_>,
) -> (Vec<Seat>, Vec<Seat>) {
    let within = |node: NodeId| {
        let requests = participants
            .hosts
            .iter()
            .filter(|(_, hosts)| hosts.contains(&node));
        let seats: Vec<_> = requests
            .map(|(request, _)| (Some(*request), node))
            .collect();
        if seats.is_empty() {
            vec![(None, node)]
        } else {
            seats
        }
    };
    if line.mark == Mark::Scene {
        return (vec![OTHERS], Vec::new());
    }
    let own = vec![(event.by, event.node)];
    if event.exchange().is_some_and(Exchange::is_effect) {
        return (own, vec![OUTSIDE]);
    }
    if let Some(starter) = event
        .introduction()
        .and_then(|own| starter(own, event, participants))
    {
        return (vec![starter], own);
    }
    let peers = line.peers.iter().map(|peer| (None, *peer));
    match (
        &event.kind,
        event
            .by
            .filter(|_| !participants.setup.is_server(event.node)),
    ) {
        (Kind::Custody(_), None) => (peers.chain([(None, event.node)]).collect(), Vec::new()),
        (Kind::Struck(_, _, inside) | Kind::Healed(_, inside), None) if !inside.is_empty() => {
            let mut seats = within(event.node);
            seats.retain(|(request, _)| request.is_none_or(|request| inside.contains(&request)));
            (seats, Vec::new())
        }
        (Kind::Struck(..) | Kind::Healed(..), None) => (within(event.node), Vec::new()),
        (_, by) => (vec![(by, event.node)], peers.collect()),
    }
}

/// The lane from which a consumer's message comes, or from which async work is started.
fn starter(
    introduced: &Introduced,
    event: &TraceEvent,
    participants: &Participants<'_>,
) -> Option<Seat> {
    let setup = participants.setup;
    match introduced.origin {
        Origin::Message => {
            let broker = setup.nodes().find(|node| setup.name(*node) == BROKER)?;
            Some((None, broker))
        }
        Origin::AsyncStep => Some((Some(introduced.parent?), event.node)),
        Origin::Caller | Origin::Timer => None,
    }
}

fn lane(seat: Seat, participants: &Participants<'_>) -> Lane {
    let node_name = || participants.setup.name(seat.1);
    let (name, host) = match seat {
        OTHERS => ("others".to_owned(), None),
        OUTSIDE => ("outside".to_owned(), None),
        (Some(request), _) => (request.to_string(), Some(node_name())),
        (None, _) => (node_name(), None),
    };
    let role = match seat
        .0
        .and_then(|request| participants.origins.get(&request))
    {
        Some(Origin::Message) => Some("consumer".to_owned()),
        Some(Origin::Timer) => Some("job".to_owned()),
        Some(Origin::AsyncStep) => Some("async".to_owned()),
        Some(Origin::Caller) | None => None,
    };
    Lane { name, host, role }
}

/// The busiest servers lie between the requests, so that most arrows cross no lane. The other
/// nodes lie to the left.
fn in_order(places: &[(Vec<Seat>, Vec<Seat>)]) -> Vec<Seat> {
    let seats: BTreeSet<Seat> = (places.iter())
        .flat_map(|(on, to)| on.iter().chain(to))
        .copied()
        .collect();
    let (requests, nodes): (Vec<Seat>, Vec<Seat>) =
        seats.into_iter().partition(|(by, _)| by.is_some());
    let calls = |node: &Seat| places.iter().filter(|(_, to)| to.contains(node)).count();
    let most = nodes.iter().map(calls).max().unwrap_or(0);
    let (busy, quiet): (Vec<Seat>, Vec<Seat>) =
        nodes.iter().partition(|node| calls(node) * 2 > most);
    let (left, right) = requests.split_at(requests.len().div_ceil(2));
    [&quiet, left, &busy, right].concat()
}

impl Diagram {
    /// `ending` is the last row's time and text.
    pub(super) fn draw(
        lines: &[Line],
        ending: (Time, String),
        events: &[TraceEvent],
        intervals: &[Interval],
        participants: &Participants<'_>,
    ) -> Diagram {
        let places: Vec<_> = lines
            .iter()
            .map(|line| seats_of(line, &events[line.subject], participants))
            .collect();
        let seats = in_order(&places);
        let lanes_of = |some: &[Seat]| {
            (0..seats.len())
                .filter(|lane| some.contains(&seats[*lane]))
                .collect()
        };

        let row = |(line, (on, to)): (&Line, &(Vec<Seat>, Vec<Seat>))| Row {
            time: events[line.place].at,
            actor: match line.mark {
                Mark::Scene => "others".to_owned(),
                _ => participants.name(events[line.subject].by, events[line.subject].node),
            },
            text: line.text.clone(),
            mark: line.mark,
            lanes: lanes_of(on),
            to: lanes_of(to),
            label: line.label.clone(),
        };
        let mut rows: Vec<_> = lines.iter().zip(&places).map(row).collect();
        rows.push(Row {
            time: ending.0,
            actor: "=>".to_owned(),
            text: ending.1,
            mark: Mark::Violation,
            lanes: Vec::new(),
            to: Vec::new(),
            label: String::new(),
        });

        let told: BTreeMap<usize, usize> = (lines.iter().enumerate())
            .flat_map(|(row, line)| line.tells.iter().map(move |event| (*event, row)))
            .collect();
        let moments = moments(lines, events.len());
        let bar = |interval: &Interval| {
            let own = seats
                .iter()
                .position(|(by, _)| *by == Some(interval.request));
            let lane = own.or(seats.iter().position(|seat| *seat == OTHERS))?;
            // Who really holds a lock goes by the moment whose state a row shows, so the two agree.
            // A belief begins and ends on the line that tells so.
            let row_of = |event| match told.get(&event) {
                Some(row) if interval.stance != Stance::Holds && own.is_some() => *row,
                _ => moments.partition_point(|moment| *moment < event),
            };
            let from = row_of(interval.from);
            let to = interval.to.filter(|to| *to < events.len());
            let (stance, key) = (interval.stance, interval.key.to_string());
            let to = to.map(|to| row_of(to).max(from));
            (own.is_some() || to != Some(from)).then_some(Bar {
                lane,
                stance,
                key,
                admits_others: interval.admits_others,
                from,
                to,
            })
        };
        Diagram {
            lanes: seats.iter().map(|seat| lane(*seat, participants)).collect(),
            bars: (intervals
                .iter()
                .filter(|interval| interval.from < events.len()))
            .filter_map(bar)
            .collect(),
            rows,
        }
    }

    /// The rows as lines of text, in columns.
    pub fn steps(&self) -> Vec<String> {
        let width = self.rows.last().map_or(0, |row| row.time.to_string().len());
        let time = |row: &Row| format!("{:>width$}", row.time.to_string());
        columns((self.rows.iter()).map(|row| [time(row), row.actor.clone(), row.text.clone()]))
    }

    /// The bars of one stance that last past a row.
    pub fn after(&self, row: usize, stance: Stance) -> impl Iterator<Item = &Bar> {
        (self.bars.iter()).filter(move |bar| bar.stance == stance && bar.lasts_past(row))
    }

    /// Whether, after a row, this belief is not true. Unknown custody makes no belief false.
    pub fn is_mistaken(&self, belief: &Bar, row: usize) -> bool {
        let holds = |bar: &&Bar| bar.stance == Stance::Holds && bar.key == belief.key;
        let mut holdings = self.bars.iter().filter(holds).peekable();
        holdings.peek().is_some()
            && !holdings.any(|bar| bar.lane == belief.lane && bar.lasts_past(row))
    }

    /// A lock that two requests believe they hold and may not share, once a row has happened.
    pub fn contested(&self, row: usize) -> Option<&str> {
        let beliefs = || self.after(row, Stance::Believes);
        let is_shared = |one: &&Bar| {
            beliefs().any(|other| {
                one.key == other.key
                    && one.lane != other.lane
                    && !(one.admits_others && other.admits_others)
            })
        };
        beliefs().find(is_shared).map(|bar| bar.key.as_str())
    }

    /// Whether a lock is contested just before a row, or just after it.
    pub fn is_shaded(&self, row: usize) -> bool {
        (row.saturating_sub(1)..=row).any(|row| self.contested(row).is_some())
    }

    /// The time for which nothing happens before a row, if that is long.
    pub fn idle_before(&self, row: usize) -> Option<Duration> {
        let shown = |row: usize| Some(self.rows.get(row)?.time.as_millis());
        let idle = Duration::from_millis(shown(row)?.saturating_sub(shown(row.checked_sub(1)?)?));
        (idle >= MOMENT).then_some(idle)
    }
}
