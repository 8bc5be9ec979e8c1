//! proptest strategies for fault mixes and settings. Each shrinks toward the plain case.

use std::ops::RangeInclusive;

use locklab_models::Placement;
use locklab_models::settings::Values;
use locklab_sim::Faults;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

/// Any subset of `kinds`, the empty one too.
pub fn fault_mix(kinds: Faults) -> impl Strategy<Value = Faults> {
    subsequence(Vec::from_iter(kinds.iter()), 0..=kinds.len()).prop_map(Faults::from_iter)
}

/// A duration in this range of milliseconds, as a setting's text.
pub fn millis(range: RangeInclusive<u64>) -> impl Strategy<Value = String> {
    range.prop_map(|millis| format!("{millis}ms"))
}

/// The name of a placement.
pub fn placement() -> impl Strategy<Value = &'static str> {
    select(Placement::ALL.map(Placement::name).to_vec())
}

/// The settings that every workload takes: processes, pools, the network, arrivals and work.
pub fn surroundings() -> impl Strategy<Value = Values> {
    let latency = (100..2_000_u32, 0..20_000_u32)
        .prop_map(|(least, more)| format!("{least}us..{}us", least + more));
    let numbers = (1..=4_u32, 1..=12_u32)
        .prop_map(|(instances, pool)| (instances.to_string(), pool.to_string()));
    let times = (
        millis(50..=30_000),
        millis(0..=200),
        proptest::option::of(millis(0..=500)),
    );
    (numbers, latency, times).prop_map(
        |((instances, pool), latency, (pool_timeout, work, arrival))| {
            let always = [
                ("instances", instances),
                ("pool", pool),
                ("latency", latency),
                ("pool-timeout", pool_timeout),
                ("work", work),
            ];
            let all = always
                .into_iter()
                .chain(arrival.map(|window| ("arrival", window)));
            all.map(|(key, value)| (key.to_owned(), value)).collect()
        },
    )
}
