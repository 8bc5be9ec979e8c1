//! Finds the values with which two requests meet on the same keys and rows.
//!
//! Among many values, two that are drawn apart are seldom related: a transfer and its reverse, or two bookings
//! whose slots are spelt alike. So pairs are sorted by *how* they meet, which is by the places in the code at
//! which both have one key. A seed draws a sort first, so the rarest gets as many seeds as any other.
//! Values that are next to each other in their list count as related too, where the keys change between them.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::fingerprint::short_hash;
use crate::keys::Keys;
use crate::survey::{Caller, Meeting};

/// The pairs that are looked at. Those that share the rarest keys come first.
const PAIRS_MAX: usize = 60_000;
/// A sort that has one in so many of all pairs comes by chance.
pub(super) const BY_CHANCE: u32 = 16;

/// Neighbours that meet unlike all but one in so many of them stand at an edge.
const AT_AN_EDGE: usize = 4;

type Sorts<T> = IndexMap<T, Vec<Meeting>, FxBuildHasher>;

/// The rare sorts, each with its pairs. `callers` have each run alone. `strides` has, for each kind, how far
/// apart two combinations are in which one variable has neighbouring values.
pub(super) fn sorted(mut callers: Vec<(Caller, Keys)>, strides: &[Vec<u32>]) -> Vec<Vec<Meeting>> {
    drop_what_never_varies(&mut callers);
    let mut sorts = sharing_keys(&callers);
    for (kind, strides) in strides.iter().enumerate() {
        for range in strides.windows(2) {
            sorts.extend(at_edges(&callers, kind, range[0]..range[1]));
        }
    }
    sorts
}

/// A hash of the places at which both have one key.
fn how_they_meet(Keys(own): &Keys, Keys(others): &Keys) -> u64 {
    let shared = own
        .iter()
        .filter_map(|(key, places)| Some((places, others.get(key)?)));
    let mut shared = Vec::from_iter(shared);
    shared.sort_unstable();
    short_hash(shared)
}

/// `digit` is from the variable's stride to that of the next.
fn at_edges(callers: &[(Caller, Keys)], kind: usize, digit: Range<u32>) -> Vec<Vec<Meeting>> {
    let of_kind = callers.iter().filter(|(own, _)| own.kind == kind);
    let by_values = BTreeMap::from_iter(of_kind.map(|caller| (caller.0.values, caller)));
    let (mut sorts, mut all) = (Sorts::default(), 0);
    for (values, (one, own)) in &by_values {
        let next = values.saturating_add(digit.start);
        if let Some((other, others)) = by_values
            .get(&next)
            .filter(|_| next / digit.end == values / digit.end)
        {
            sorts
                .entry(how_they_meet(own, others))
                .or_default()
                .push([*one, *other]);
            all += 1;
        }
    }
    sorts.retain(|_, pairs| pairs.len() * AT_AN_EDGE <= all);
    sorts.into_values().collect()
}

fn sharing_keys(callers: &[(Caller, Keys)]) -> Vec<Vec<Meeting>> {
    let mut users = BTreeMap::<u64, Vec<usize>>::new();
    for (nth, (_, Keys(keys))) in callers.iter().enumerate() {
        keys.keys()
            .for_each(|key| users.entry(*key).or_default().push(nth));
    }
    let mut groups = Vec::from_iter(users.into_values());
    groups.sort_by_key(Vec::len);
    let pairs = groups.iter().flat_map(|group| {
        let with_the_later = move |nth| group[nth..].iter().map(move |other| (group[nth], *other));
        (0..group.len()).flat_map(with_the_later)
    });
    let (mut known, mut sorts) = (FxHashSet::default(), Sorts::default());
    for (one, other) in pairs.take(PAIRS_MAX).filter(|pair| known.insert(*pair)) {
        let ((one, own), (other, others)) = (&callers[one], &callers[other]);
        let how = how_they_meet(own, others);
        let sort = sorts.entry((one.kind, other.kind, how)).or_default();
        sort.push([*one, *other]);
    }
    let count = |kind| callers.iter().filter(|(own, _)| own.kind == kind).count();
    sorts.retain(|(one, other, _), pairs| {
        pairs.len() * (BY_CHANCE as usize) < count(*one) * count(*other)
    });
    sorts.into_values().collect()
}

/// Also leaves out a caller whose keys are those of an earlier one.
fn drop_what_never_varies(callers: &mut Vec<(Caller, Keys)>) {
    let mut known = FxHashSet::default();
    callers.retain(|(caller, Keys(keys))| known.insert(short_hash((caller.kind, keys))));
    let (mut of_kind, mut uses) = (
        FxHashMap::<_, u32>::default(),
        FxHashMap::<_, u32>::default(),
    );
    for (Caller { kind, .. }, Keys(keys)) in callers.iter() {
        *of_kind.entry(*kind).or_default() += 1;
        for (key, places) in keys {
            *uses.entry((*kind, *key, *places)).or_default() += 1;
        }
    }
    for (Caller { kind, .. }, Keys(keys)) in callers {
        keys.retain(|key, places| uses[&(*kind, *key, *places)] < of_kind[&*kind]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_and_its_reverse_are_a_sort_of_their_own() {
        let transfer = |values| {
            let mut keys = Keys::default();
            keys.add("from", values % 30);
            keys.add("to", values / 30);
            (Caller { kind: 0, values }, keys)
        };
        let sorts = sorted((0..900).map(transfer).collect(), &[]);
        let is_reverse = |[one, other]: &Meeting| {
            one.values != other.values && other.values == one.values % 30 * 30 + one.values / 30
        };
        assert!(sorts.len() < 16);
        assert!(sorts.iter().any(|pairs| pairs.iter().all(is_reverse)));
    }

    #[test]
    fn neighbours_whose_keys_change_between_them_are_a_sort_of_their_own() {
        let booking = |values| {
            let mut keys = Keys::default();
            keys.add("slot", values);
            keys.add("lock", ("shift", values < 11));
            (Caller { kind: 0, values }, keys)
        };
        let sorts = sorted((0..30).map(booking).collect(), &[vec![1, 30]]);
        let values =
            |pairs: &Vec<Meeting>| Vec::from_iter(pairs.iter().flatten().map(|one| one.values));
        assert!(sorts.iter().any(|pairs| values(pairs) == [10, 11]));
    }
}
