//! Learns which requests, with which values, open a path that fewer do not.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::scout::Scout;
use super::staging::Staging;
use crate::choices::Values;
use crate::ids::RequestId;
use crate::survey::{Prelude, Requests};

/// More would each get too few seeds. Past these, a path is kept only if it takes a new turn.
const USUAL_PRELUDES: usize = 24;
/// The combinations of a kind's values that are tried.
const COMBINATIONS_MAX: u32 = 1024;
/// Past so many messages, a request is tried only with its first values and with those of the one before.
const MESSAGES: u64 = 30_000;
/// What it costs to set a run up, in messages.
const SET_UP: u64 = 10;

/// Requests that come one by one.
#[derive(Clone, Default)]
struct Sequence {
    requests: Requests,
    values: Values,
}

impl Sequence {
    fn then(&self, request: RequestId, combination: u32) -> Sequence {
        let mut longer = self.clone();
        longer.requests.push(request);
        longer.values.push((request, combination));
        longer
    }
}

impl Scout<'_> {
    /// Tries each kind with each combination of its values after one another, breadth first. A sequence
    /// is extended if its last request took a path that is new for those values, and changed something.
    pub(super) fn preludes(&mut self) {
        let kinds = self.survey.requests.len();
        let (mut paths, mut calls) = (FxHashSet::default(), FxHashSet::default());
        let (mut sequences, mut messages) = (VecDeque::from([Sequence::default()]), 0);
        while let Some(before) = sequences.pop_front() {
            for kind in 0..kinds {
                let Some(next) = self.survey.others_of(kind, &before.requests).next() else {
                    continue;
                };
                let like_the_last = before.values.last().map_or(0, |(_, last)| *last);
                for combination in self.combinations(kind) {
                    let has_time = messages < MESSAGES;
                    if !has_time && combination != 0 && combination != like_the_last {
                        continue;
                    }
                    let sequence = before.then(next, combination);
                    let staging =
                        Staging::after(sequence.requests.clone(), sequence.values.clone());
                    messages += SET_UP + self.run(self.system, Some(staging), 0);
                    let (path, is_new) = self.last_paths()[next.index()];
                    let has_room = is_new || self.survey.preludes.len() < USUAL_PRELUDES;
                    let is_news = has_room && paths.insert((kind, path));
                    let mut visits = self.runs.last().into_iter().flatten();
                    let has_effect =
                        visits.any(|visit| visit.has_effect && visit.site.by == Some(next));
                    let is_a_step =
                        calls.insert((kind, combination, path)) && has_effect && has_time;
                    // Other scouts and seeds come upon what needs neither an order of kinds nor values.
                    let needs_values = sequence.values.iter().any(|(_, own)| *own != 0);
                    if is_news && (needs_values || kinds > 1 && !before.requests.is_empty()) {
                        self.survey.preludes.push(Prelude {
                            requests: before.requests.clone(),
                            values: before.values.clone(),
                            kind,
                            combination,
                        });
                    }
                    if is_news || is_a_step {
                        sequences.push_back(sequence);
                    }
                    if !is_news {
                        self.runs.pop();
                    }
                }
            }
        }
    }

    /// All of a kind's, or else some from all over their range.
    fn combinations(&self, kind: usize) -> impl Iterator<Item = u32> + use<> {
        let all = self.combinations.get(kind).map_or(1, |all| *all);
        // A prime stride gives each variable each of its values.
        let stride = if all > COMBINATIONS_MAX {
            2_654_435_761
        } else {
            1
        };
        (0..all.min(COMBINATIONS_MAX))
            .map(move |nth| (u64::from(nth) * stride % u64::from(all)) as u32)
    }
}
