//! The page of `tune`: heat maps of lease against wait.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use locklab_sim::Spoken;
use serde::Serialize;

use super::render;
use super::story::Drawn;
use crate::advice::tune::{Pair, Tuned};
use crate::base::Error;

#[derive(Serialize)]
struct HeatMap {
    title: &'static str,
    about: &'static str,
    /// For each lease, a spot for each wait that was tried with it.
    rows: Vec<(String, Vec<Option<Spot>>)>,
}

#[derive(Serialize)]
struct Spot {
    text: String,
    /// From 0 to 100, against the map's worst. An undecided pair has none.
    heat: Option<f64>,
    current: bool,
    recommended: bool,
}

/// How bad a pair is in one respect, as a number and in words.
type Measure = fn(&Pair) -> (f64, String);

fn count(count: u64) -> (f64, String) {
    (count as f64, count.to_string())
}

const NOTHING: &str = "✓ nothing";

const MAPS: [(&str, &str, Measure); 5] = [
    (
        "What one stall breaks",
        "At worst, in a search that also aims the arrivals.",
        |pair| {
            let names = Some(pair.breaks.join(", ")).filter(|names| !names.is_empty());
            (
                pair.breaks.len() as f64,
                names.map_or(NOTHING.to_owned(), |names| format!("✘ {names}")),
            )
        },
    ),
    (
        "Leases that ran out",
        "While the holder was stalled again and again.",
        |pair| {
            let (lapses, stalls) = (pair.stalled.lapses, pair.stalled.strikes);
            (
                lapses as f64 / stalls.max(1) as f64,
                format!("{lapses} in {stalls} stalls"),
            )
        },
    ),
    (
        "Requests that gave up, with no fault",
        "What a load test sees.",
        |pair| count(pair.calm.lock_timeouts),
    ),
    (
        "Requests that gave up, under stalls",
        "They waited behind a stalled holder.",
        |pair| count(pair.stalled.lock_timeouts),
    ),
    (
        "Requests that gave up, after crashes",
        "And for how long a dead holder blocked the others.",
        |pair| {
            let (gave_up, block) = (
                pair.crashed.lock_timeouts,
                Spoken(pair.crashed.longest_block),
            );
            (gave_up as f64, format!("{gave_up} (blocked {block})"))
        },
    ),
];

impl Tuned {
    /// One self-contained page: the recommendation, and each pair's results as heat maps.
    pub fn html(&self) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Page<'a> {
            tuned: &'a Tuned,
            conclusion: String,
            stall: String,
            waits: Vec<String>,
            maps: [HeatMap; 5],
            story: Option<Drawn<'a>>,
        }
        let waits: BTreeSet<_> = self.pairs.iter().map(|pair| pair.wait).collect();
        let page = Page {
            tuned: self,
            conclusion: fmt::from_fn(|f| self.write_conclusion(f)).to_string(),
            stall: Spoken(self.stall).to_string(),
            waits: waits.iter().map(|wait| Spoken(*wait).to_string()).collect(),
            maps: MAPS.map(|(title, about, measure)| HeatMap {
                title,
                about,
                rows: self.spots(&waits, measure),
            }),
            story: self.story.as_ref().map(|story| Drawn::new(story, None)),
        };
        render("tune.html", page)
    }

    fn spots(
        &self,
        waits: &BTreeSet<Duration>,
        measure: Measure,
    ) -> Vec<(String, Vec<Option<Spot>>)> {
        let worst = self
            .pairs
            .iter()
            .map(|pair| measure(pair).0)
            .fold(f64::MIN_POSITIVE, f64::max);
        let spot = |pair: &Pair| {
            let (size, text) = measure(pair);
            // Finding nothing means nothing in runs that were not all made.
            let is_known = pair.complete || size > 0.0;
            let is_still_broken = text == NOTHING
                && !(self.broken_anyway.is_empty() && self.broken_by_faults.is_empty());
            Spot {
                text: match is_known {
                    true if is_still_broken => "nothing more".to_owned(),
                    true => text,
                    false => "? undecided".to_owned(),
                },
                heat: is_known.then(|| (size / worst * 100.0).ceil()),
                current: pair.current,
                recommended: (self.recommended.as_ref())
                    .is_some_and(|best| (best.lease, best.wait) == (pair.lease, pair.wait)),
            }
        };
        let leases: BTreeSet<_> = self.pairs.iter().map(|pair| pair.lease).collect();
        let row = |lease| {
            (
                Spoken(lease).to_string(),
                waits
                    .iter()
                    .map(|wait| self.pair(lease, *wait).map(spot))
                    .collect(),
            )
        };
        leases.into_iter().map(row).collect()
    }
}
