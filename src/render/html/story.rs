//! A story as a sequence diagram, with the state after each step.

use std::collections::BTreeSet;

use locklab_sim::{Spoken, StateLine};
use serde::Serialize;

use crate::base::text::{listed, printable};
use crate::check::{Counterexample, PropertyReport};
use crate::design::Design;
use crate::story::{Bar, Diagram, Lane, Mark, Narrator, Snapshot, Stance, Story};

#[derive(Serialize)]
pub(super) struct Drawn<'a> {
    size: String,
    opening: &'a str,
    reduced: &'a [String],
    lanes: &'a [Lane],
    /// The kinds of bar that it has, for the legend.
    kinds: BTreeSet<&'static str>,
    rows: Vec<Row<'a>>,
    /// Whether the servers' state is known.
    has_state: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    time: String,
    actor: &'a str,
    text: String,
    /// As `order.toml:35`, and that line.
    source: Option<String>,
    line: Option<usize>,
    mark: Mark,
    lanes: &'a [usize],
    to: &'a [usize],
    label: &'a str,
    /// How long nothing happened before it, if that is long.
    idle: Option<String>,
    /// The bars as they come into the row, and as they leave it.
    above: Vec<Segment>,
    below: Vec<Segment>,
    /// Two requests believe that they hold one lock.
    contested: bool,
    panels: Vec<Panel>,
}

#[derive(Serialize)]
struct Segment {
    lane: usize,
    kind: &'static str,
    /// How many bars of its stance lie between it and the lane's line.
    track: usize,
}

#[derive(Serialize)]
struct Panel {
    name: String,
    /// Headings, each with its lines and whether this step changed them.
    sections: Vec<(String, Vec<(String, bool)>)>,
}

impl<'a> Drawn<'a> {
    /// The story of a property that a search of `design` found violated.
    pub fn of(property: &'a PropertyReport, design: &Design) -> Option<Drawn<'a>> {
        let run = property
            .counterexample
            .as_ref()
            .map(|saved| (saved, design));
        Some(Drawn::new(property.story.as_ref()?, run))
    }

    /// The servers' state is shown if today's models tell this story of `run`.
    pub fn new(story: &'a Story, run: Option<(&Counterexample, &Design)>) -> Drawn<'a> {
        let diagram = &story.diagram;
        let snapshots = run.and_then(|(saved, design)| {
            let built = saved.build(design).ok()?;
            let mut narrator = Narrator::new(&built).with_snapshots();
            saved.run(&built, &mut narrator);
            narrator.snapshots(0).filter(|_| {
                narrator
                    .story(0)
                    .is_some_and(|told| told.diagram == *diagram)
            })
        });
        let (mut rows, mut before) = (Vec::new(), None);
        for (nth, row) in diagram.rows.iter().enumerate() {
            let mut state = lock_state(diagram, nth);
            state.extend(snapshots.iter().flat_map(|all| all[nth].clone()));
            let panels = state
                .iter()
                .map(|node| panel(node, before.as_ref()))
                .collect();
            before = Some(state);
            rows.push(Row {
                time: row.time.to_string(),
                actor: &row.actor,
                text: printable(&row.text),
                source: story.source(nth),
                line: story.lines.get(nth).copied().flatten(),
                mark: row.mark,
                lanes: &row.lanes,
                to: &row.to,
                label: &row.label,
                idle: diagram
                    .idle_before(nth)
                    .map(|idle| Spoken(idle).to_string()),
                above: (nth.checked_sub(1))
                    .map_or_else(Vec::new, |before| segments(diagram, before)),
                below: segments(diagram, nth),
                contested: diagram.is_shaded(nth),
                panels,
            });
        }
        Drawn {
            size: story.size(),
            opening: &story.opening,
            reduced: &story.reduced,
            lanes: &diagram.lanes,
            kinds: rows
                .iter()
                .flat_map(|row| &row.below)
                .map(|segment| segment.kind)
                .collect(),
            rows,
            has_state: snapshots.is_some(),
        }
    }
}

fn segments(diagram: &Diagram, row: usize) -> Vec<Segment> {
    let segment = |(nth, bar): (usize, &Bar)| {
        let is_beside = |other: &&Bar| {
            (other.lane, other.stance) == (bar.lane, bar.stance) && other.lasts_past(bar.from)
        };
        Segment {
            lane: bar.lane,
            kind: match bar.stance {
                Stance::Believes if diagram.is_mistaken(bar, row) => "mistaken",
                Stance::Believes => "believes",
                Stance::Holds => "holds",
                Stance::Stalled => "stalled",
            },
            track: diagram.bars[..nth].iter().filter(is_beside).count(),
        }
    };
    (diagram.bars.iter().enumerate())
        .filter(|(_, bar)| bar.lasts_past(row))
        .map(segment)
        .collect()
}

/// Who believes that it holds each lock after a row, and who does, as a node of its own.
fn lock_state(diagram: &Diagram, row: usize) -> Snapshot {
    let locks = || {
        diagram
            .bars
            .iter()
            .filter(|bar| bar.stance != Stance::Stalled)
    };
    let mut lines = Vec::new();
    for key in locks().map(|bar| &bar.key).collect::<BTreeSet<_>>() {
        let who = |stance| {
            let bars = diagram.after(row, stance).filter(|bar| bar.key == *key);
            let names: BTreeSet<_> = bars
                .filter_map(|bar| Some(&diagram.lanes.get(bar.lane)?.name))
                .collect();
            match names.len() {
                0 => "nobody".to_owned(),
                _ => listed(names),
            }
        };
        lines.push(StateLine::new(
            key,
            format!("believed to be held by {}", who(Stance::Believes)),
        ));
        if locks().any(|bar| bar.stance == Stance::Holds && bar.key == *key) {
            let holder = who(Stance::Holds);
            lines.push(StateLine::new(key, format!("really held by {holder}")));
        }
    }
    if lines.is_empty() {
        Vec::new()
    } else {
        vec![("locks".to_owned(), lines)]
    }
}

fn panel((name, lines): &(String, Vec<StateLine>), before: Option<&Snapshot>) -> Panel {
    // A TTL that only runs down is no news.
    let is_new = |line: &StateLine| {
        before.is_some_and(|before| {
            let own = before.iter().filter(|(node, _)| node == name);
            !own.flat_map(|(_, lines)| lines)
                .any(|old| (&old.heading, &old.line) == (&line.heading, &line.line))
        })
    };
    let section = |lines: &[StateLine]| {
        let shown = lines
            .iter()
            .map(|line| (printable(&line.to_string()), is_new(line)));
        (printable(&lines[0].heading), shown.collect())
    };
    Panel {
        name: name.clone(),
        sections: lines
            .chunk_by(|a, b| a.heading == b.heading)
            .map(section)
            .collect(),
    }
}
