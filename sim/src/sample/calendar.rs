//! Finds the moments at which a value that is computed from the calendar acts out of the ordinary.
//!
//! Such a value may be stored with no comparison, and only an invariant looks at it. So each way in which
//! it can move is a deadline the first time that it does: a week's number rises on a Monday and falls at new
//! year, and "a year from now" stands still on 29 February.

use std::cmp::Ordering;

use rustc_hash::FxHashSet;

use crate::watch::{Place, Seen};

#[derive(Default)]
pub(super) struct Moves {
    known: FxHashSet<(Place, Ordering)>,
    /// Those whose results have moved at each stride of this sweep.
    steady: Vec<Place>,
}

impl Moves {
    /// Those of one stride that are new. What a sweep's first stride shows is the ordinary.
    pub fn news(&mut self, short: &Seen, long: &Seen, is_first: bool) -> Vec<(Place, Ordering)> {
        let moves = Vec::from_iter(long.moves_since(short));
        if is_first {
            let moving = moves.iter().filter(|(_, way)| way.is_ne());
            self.steady = moving.map(|(place, _)| *place).collect();
        }
        let is_news = |(place, way): &(Place, Ordering)| {
            let stops = way.is_eq() && self.steady.extract_if(.., |own| own == place).count() > 0;
            (way.is_ne() || stops) && self.known.insert((*place, *way)) && !is_first
        };
        moves.into_iter().filter(is_news).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn news(results: &[i128]) -> Vec<usize> {
        let seen = |nth: usize| Seen {
            dates: vec![(Place::ANY, results[nth])],
            ..Seen::default()
        };
        let mut moves = Moves::default();
        let is_news = |nth: &usize| {
            !moves
                .news(&seen(nth - 1), &seen(*nth), *nth == 1)
                .is_empty()
        };
        (1..results.len()).filter(is_news).collect()
    }

    #[test]
    fn the_first_rise_the_first_fall_and_a_halt_are_news() {
        assert_eq!(news(&[51, 51, 52, 52, 1, 1, 2, 1]), [2, 4]);
        assert_eq!(news(&[26, 27, 28, 28, 30, 30]), [3]);
    }
}
