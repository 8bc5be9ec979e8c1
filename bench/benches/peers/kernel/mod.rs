//! Workload W: 45 requests on three nodes spin for one lock, and 20 get in.

#[cfg(madsim)]
mod on_madsim;
mod on_turmoil;

use std::ops::Range;
use std::time::Duration;

use locklab_sim::{Choices, Schedule};

use crate::measure::{Clock, Contender, Effort, compare};
use crate::on_kernel::{Fates, Problem};
use crate::problem::{Fate, Terms};

const NODES: u8 = 3;
const REQUESTS: u8 = 45;
/// One way. madsim makes it at least 1 ms, and turmoil rounds it to its tick.
const LATENCY: Range<Duration> = Duration::from_micros(200)..Duration::from_millis(2);
const TERMS: Terms = Terms {
    capacity: 20,
    attempts: u32::MAX,
    backoff: Some(Duration::from_millis(5)),
};

/// Each request's fate, and the messages of all.
type Ran = (Vec<Fate>, u64);

fn gather(requests: Vec<(Fate, u64)>) -> Ran {
    let messages = requests.iter().map(|(_, messages)| messages).sum();
    (
        requests.into_iter().map(|(fate, _)| fate).collect(),
        messages,
    )
}

/// Counts who got in, since the stored count cannot pass the capacity even without a lock.
fn contender<'a>(name: &str, seeds: u64, run: impl Fn(u64) -> Ran + 'a) -> Contender<'a> {
    let checked = move |seed| {
        let (fates, messages) = run(seed);
        let admitted = fates.iter().filter(|fate| **fate == Fate::Admitted).count();
        assert_eq!(
            (fates.len(), admitted),
            (REQUESTS.into(), TERMS.capacity.into())
        );
        messages
    };
    Contender::new(name, seeds, move |seeds| seeds.map(&checked).sum())
}

pub fn run(effort: Effort) {
    println!("CPU time of workload W, written directly on each simulator");
    let problem = Problem::new(NODES, REQUESTS, TERMS);
    let on_kernel = |seed| {
        let (mut choices, mut fates) = (Choices::seeded(seed), Fates::of(REQUESTS));
        let run = locklab_sim::run(&problem, Schedule::Timed, &mut choices, &mut fates);
        (fates.0.into_iter().flatten().collect(), run.messages)
    };
    let contenders = [
        contender("locklab", 1_500, on_kernel),
        #[cfg(madsim)]
        contender("madsim, datagrams", 100, on_madsim::over_datagrams),
        #[cfg(madsim)]
        contender("madsim, streams", 200, on_madsim::over_streams),
        contender("turmoil", 100, on_turmoil::run),
    ];
    compare(effort, Clock::Cpu, "message", &contenders);
}
