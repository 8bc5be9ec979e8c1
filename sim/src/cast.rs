//! A small instance inside a large one: a few requests race, and the others come one by one.

use std::time::Duration;

use smallvec::SmallVec;

use crate::choices::Values;
use crate::ids::RequestId;

pub(crate) type Requests = SmallVec<[RequestId; 6]>;

/// Requests that come one by one before a race, with no fault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    /// Those with lower numbers come first, and `then` these.
    pub(crate) prefix: u32,
    pub(crate) then: Requests,
    pub(crate) values: Values,
    /// If set, the requests with no `values` answer each draw with this, so that all want one thing.
    pub(crate) bias: Option<u8>,
    /// The time between two of them.
    pub(crate) gap: Duration,
}

impl History {
    /// Whose requests all draw alike, so that each meets what the others left.
    pub(crate) fn alike() -> History {
        History {
            bias: Some(0),
            ..History::default()
        }
    }

    /// How many requests it has.
    pub fn length(&self) -> u32 {
        self.prefix + self.then.len() as u32
    }

    /// In their order.
    pub(crate) fn requests(&self) -> impl DoubleEndedIterator<Item = RequestId> {
        (0..self.prefix)
            .map(RequestId)
            .chain(self.then.iter().copied())
    }

    pub(crate) fn has(&self, request: RequestId) -> bool {
        request.0 < self.prefix || self.then.contains(&request)
    }

    /// Those of `sorted` that it does not have.
    pub(crate) fn leaves<'a>(
        &'a self,
        sorted: &'a [RequestId],
    ) -> impl Iterator<Item = RequestId> + Clone {
        let later = &sorted[sorted.partition_point(|request| request.0 < self.prefix)..];
        later
            .iter()
            .copied()
            .filter(|request| !self.then.contains(request))
    }
}

/// Who races after which history. The requests that are in neither come last, one by one, unless the
/// observer [is content](crate::Observer::is_content) without them.
#[derive(Clone, Debug, Default)]
pub struct Cast {
    pub(crate) history: History,
    /// In the order of their numbers.
    pub(crate) racers: Requests,
}

impl Cast {
    /// One for each way of filling `count` places from the kinds of request that a history leaves.
    pub(crate) fn all(history: &History, kinds: &[Vec<RequestId>], count: usize) -> Vec<Cast> {
        let mut teams = vec![Requests::new()];
        for of_kind in kinds {
            let left: Requests = history.leaves(of_kind).take(count).collect();
            let with_some = |team: &Requests| {
                let shares = (0..=left.len().min(count - team.len())).rev();
                Vec::from_iter(shares.map(|share| [team, &left[..share]].concat().into()))
            };
            teams = teams.iter().flat_map(with_some).collect();
        }
        let cast = |mut racers: Requests| {
            racers.sort_unstable();
            let history = history.clone();
            (racers.len() == count).then_some(Cast { history, racers })
        };
        teams.into_iter().filter_map(cast).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racers_are_of_every_mix_of_the_kinds_that_are_left() {
        let kinds = [vec![0, 2, 4], vec![1, 3]].map(|all| all.into_iter().map(RequestId).collect());
        let racers = |before: &[u32]| {
            let history = History {
                then: before.iter().copied().map(RequestId).collect(),
                ..History::default()
            };
            let casts = Cast::all(&history, &kinds, 2).into_iter();
            Vec::from_iter(casts.map(|cast| [cast.racers[0].0, cast.racers[1].0]))
        };
        assert_eq!(racers(&[]), [[0, 2], [0, 1], [1, 3]]);
        assert_eq!(racers(&[0, 1]), [[2, 4], [2, 3]]);
    }
}
