//! Which of the ids and times of a run go to each request of an order.
//!
//! Any choice is sound, since requests that come one by one could get any ids and times. A poor one only
//! fails to explain the run.

use std::collections::BTreeMap;
use std::time::Duration;

use locklab_sim::Source;

use super::history::Member;
use super::replay::{Ending, Turn};

/// The ways of matching the tries of requests that make fewer of them one by one.
const ALIGNMENTS_MAX: usize = 8;

/// A place in the order, and whether it is the work that this request set going.
type Thread = (usize, bool);

/// Each request gets its own values, less so many of the first from each source.
fn turns(
    order: &[&Member],
    with_clocks: bool,
    mut skipped: BTreeMap<(Thread, Source), usize>,
) -> Vec<Turn> {
    let turn = |(nth, member): (usize, &&Member)| {
        let mut given = Vec::new();
        for value in member
            .given
            .iter()
            .filter(|value| with_clocks || !value.source.is_clock())
        {
            match skipped.get_mut(&((nth, value.is_aside), value.source)) {
                Some(left @ 1..) => *left -= 1,
                _ => given.push((value.source, value.value)),
            }
        }
        let (request, kind, draws) = (member.request, member.kind, member.draws.clone());
        Turn {
            request,
            kind,
            draws,
            given,
            at: Duration::ZERO,
        }
    };
    order.iter().enumerate().map(turn).collect()
}

pub(super) fn as_given(order: &[&Member], with_clocks: bool) -> Vec<Turn> {
    turns(order, with_clocks, BTreeMap::new())
}

/// What else to try, if an order that was run [`as_given`] has this ending.
pub(super) fn alternatives(
    order: &[&Member],
    ending: &Ending,
    with_clocks: bool,
) -> impl Iterator<Item = Vec<Turn>> {
    // A request that tried three times in the run may try once here, and any of the three may have counted.
    let mut spare = BTreeMap::<(Thread, Source), usize>::new();
    for (nth, (member, serial)) in order.iter().zip(&ending.turns).enumerate() {
        let asked = serial.as_ref().map_or(&[][..], |serial| &serial.given);
        let mut counts = BTreeMap::<_, [usize; 2]>::new();
        for (side, values) in [&member.given, asked].into_iter().enumerate() {
            for value in values
                .iter()
                .filter(|value| with_clocks || !value.source.is_clock())
            {
                counts
                    .entry(((nth, value.is_aside), value.source))
                    .or_default()[side] += 1;
            }
        }
        counts.retain(|_, [had, asked]| (1..*had).contains(asked));
        spare.extend(
            counts
                .into_iter()
                .map(|(key, [had, asked])| (key, had - asked)),
        );
    }
    let mut ways = BTreeMap::<Thread, usize>::new();
    for ((thread, _), count) in &spare {
        let ways = ways.entry(*thread).or_default();
        *ways = (count + 1).min(3).max(*ways);
    }
    let all = ways
        .values()
        .fold(1, |all: usize, ways| all.saturating_mul(*ways));
    // Each digit stands for a thread, and says which try counts: its last, its first or its second.
    let aligned = (0..all.min(ALIGNMENTS_MAX)).filter_map(move |mut digits| {
        let mut skip = |ways: usize| {
            let digit = digits % ways;
            digits /= ways;
            [usize::MAX, 0, 1][digit]
        };
        let skips: BTreeMap<_, _> = ways
            .iter()
            .map(|(thread, ways)| (*thread, skip(*ways)))
            .collect();
        let skipped = spare
            .iter()
            .map(|(key, count)| (*key, skips[&key.0].min(*count)));
        (skips.values().any(|skip| *skip > 0)).then(|| turns(order, with_clocks, skipped.collect()))
    });
    aligned.chain(std::iter::once_with(move || rising(order).filter(|_| with_clocks)).flatten())
}

/// Each clock's readings are dealt out in the order of time, whoever had them: two requests that overlap
/// may each be the last to stamp another row. `None` if that changes nothing.
fn rising(order: &[&Member]) -> Option<Vec<Turn>> {
    let (mut turns, mut readings) = (as_given(order, true), BTreeMap::<_, Vec<u64>>::new());
    for (source, value) in turns.iter().flat_map(|turn| &turn.given) {
        readings.entry(*source).or_default().push(*value);
    }
    readings.retain(|source, values| source.is_clock() && !values.is_sorted());
    (readings.values_mut()).for_each(|values| values.sort_unstable_by(|one, other| other.cmp(one)));
    for (source, value) in turns.iter_mut().flat_map(|turn| &mut turn.given) {
        *value = readings
            .get_mut(source)
            .and_then(Vec::pop)
            .unwrap_or(*value);
    }
    (!readings.is_empty()).then_some(turns)
}
