//! Every schedule of the small lock problem: one seat, two attempts each, and no expiry.

mod on_stateright;
mod on_threads;

use std::collections::BTreeSet;
use std::time::Duration;

use locklab_sim::{Ending, Explorer, Reductions};

use crate::measure::{Clock, Effort, median};
use crate::on_kernel::{Fates, Problem};
use crate::problem::{Fate, Terms};

const TERMS: Terms = Terms {
    capacity: 1,
    attempts: 2,
    backoff: None,
};

/// A search that took longer than this is not repeated.
const QUICK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Bounds {
    clients: u8,
    /// In wall time. A search that meets it gives only a lower bound on its ratio.
    cut_off: Duration,
}

struct Searched {
    /// Each is the fate of every client.
    outcomes: BTreeSet<Vec<Fate>>,
    /// Schedules run; for stateright, states.
    work: usize,
    finished: bool,
}

fn explore(Bounds { clients, .. }: Bounds) -> Searched {
    let problem = Problem::new(clients, 0, TERMS);
    let mut explorer = Explorer::new(&problem, Reductions::ALL);
    let (mut outcomes, mut work) = (BTreeSet::new(), 0);
    let finished = explorer.run_while(&Fates::of(clients), |_, run, fates| {
        if run.ending != Ending::Known {
            outcomes.insert(fates.0.iter().map(|fate| fate.unwrap()).collect());
        }
        work += 1;
        true
    });
    Searched {
        outcomes,
        work,
        finished,
    }
}

pub fn run(effort: Effort) {
    let (clients, cut_off) = match effort {
        Effort::Full => (4, Duration::from_secs(60)),
        Effort::Smoke => (3, Duration::from_secs(1)),
    };
    println!("CPU time for all schedules of {clients} clients, cut off after {cut_off:?}");
    // shuttle comes after loom, whose threads its panic hook would report as failed.
    let engines = [
        ("explore", "schedules", explore as fn(Bounds) -> Searched),
        ("stateright", "states", on_stateright::search),
        ("loom", "schedules", on_threads::under_loom),
        ("shuttle's DFS", "schedules", on_threads::under_shuttle),
    ];
    let mut results = engines.map(|_| Vec::<(Duration, Searched)>::new());
    for _ in 0..effort.of(7) {
        for ((.., search), results) in engines.iter().zip(&mut results) {
            if results.first().is_none_or(|(time, _)| *time < QUICK) {
                results.push(Clock::Cpu.time(|| search(Bounds { clients, cut_off })));
            }
        }
    }
    let time = |results: &[(Duration, Searched)]| median(results.iter().map(|(time, _)| *time));
    let expected = &results[0][0].1.outcomes;
    for ((name, unit, _), own) in engines.iter().zip(&results) {
        let (_, searched) = &own[0];
        match searched.finished {
            true => assert_eq!(&searched.outcomes, expected, "{name}"),
            false => assert!(searched.outcomes.is_subset(expected), "{name}"),
        }
        println!(
            "  {name:<24}{:>12.1} ms{:>11.3} times  {} outcomes in {} {unit}{}",
            time(own).as_secs_f64() * 1e3,
            time(own).div_duration_f64(time(&results[0])),
            searched.outcomes.len(),
            searched.work,
            if searched.finished { "" } else { ", cut off" },
        );
    }
}
