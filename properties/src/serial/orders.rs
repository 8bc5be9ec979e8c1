//! The orders in which a run's requests could have come one by one.

use super::history::{Member, Moment, Need};

/// How many of a request's first acts are each tried as the one that gives it its place.
const ACTS_MAX: usize = 6;

/// The likeliest orders of all members, as places in `members`: that of their ends, in which they are
/// given, and those of their acts. One whose fate is unknown is left out if it was never seen to act.
pub(super) fn guesses(members: &[Member]) -> impl Iterator<Item = Vec<usize>> {
    let by = |moment: &dyn Fn(&Member) -> Option<Moment>| {
        let has_acted =
            |nth: &usize| members[*nth].need != Need::Anything || !members[*nth].acts.is_empty();
        let mut order: Vec<_> = (0..members.len()).filter(has_acted).collect();
        let latest = |member: &Member| member.acts.last().copied().unwrap_or(member.ended);
        order.sort_by_key(|nth| moment(&members[*nth]).unwrap_or(latest(&members[*nth])));
        order
    };
    let acts = members.iter().map(|member| member.acts.len()).max();
    let at_ends = std::iter::once_with(move || {
        by(&|member| Some(member.ended).filter(|at| *at < Moment::MAX))
    });
    let at_last_acts = std::iter::once_with(move || by(&|_| None));
    let at_acts = (0..acts.unwrap_or(0).min(ACTS_MAX))
        .map(move |nth| by(&|member| member.acts.get(nth).copied()));
    at_ends.chain(at_last_acts).chain(at_acts)
}

/// Up to `most` orders, as places in `members`. Each has all that are required, and any of the others.
/// With `in_time`, no request comes before one that had ended when it began.
pub(super) fn orders(members: &[Member], in_time: bool, most: usize) -> Vec<Vec<usize>> {
    let (mut found, mut order) = (Vec::new(), Vec::new());
    // With `in_time` most requests have only one place, so recursion would be as deep as the run is long.
    let mut stack = vec![(Vec::from_iter(0..members.len()), 0)];
    while found.len() < most
        && let Some((left, tried)) = stack.last_mut()
    {
        if *tried == 0 && left.iter().all(|nth| !members[*nth].is_required) {
            found.push(order.clone());
        }
        let required = left.iter().filter(|nth| members[**nth].is_required);
        let first_end = required.map(|nth| members[*nth].ended).min();
        let may_be_next =
            |nth: &usize| !in_time || first_end.is_none_or(|end| members[*nth].began <= end);
        let Some(place) = left[*tried..].iter().position(may_be_next) else {
            stack.pop();
            order.pop();
            continue;
        };
        *tried += place + 1;
        let next = left[*tried - 1];
        let is_later = |other: &usize| {
            *other != next && !(in_time && members[*other].ended < members[next].began)
        };
        let rest = left.iter().copied().filter(is_later).collect();
        order.push(next);
        stack.push((rest, 0));
    }
    found
}

#[cfg(test)]
mod tests {
    use locklab_sim::RequestId;

    use super::*;

    fn member(need: Need, began: u32, ended: u32) -> Member {
        Member {
            request: RequestId(0),
            kind: 0,
            draws: Default::default(),
            need,
            is_required: need == Need::Served,
            outcome: None,
            results: Default::default(),
            given: Vec::new(),
            began,
            ended,
            acts: Default::default(),
        }
    }

    #[test]
    fn only_requests_that_overlapped_change_places_and_only_the_unserved_are_left_out() {
        let members = [
            member(Need::Served, 0, 1),
            member(Need::Served, 2, 4),
            member(Need::Anything, 3, 5),
        ];
        assert_eq!(
            orders(&members, true, 9),
            [vec![0, 1], vec![0, 1, 2], vec![0, 2, 1]]
        );
        assert_eq!(orders(&members, false, 9).len(), 2 + 6);
    }
}
