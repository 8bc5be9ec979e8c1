//! Times contenders in turn, so that a busy machine slows them alike.

use std::ops::Range;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// Enough to see that a benchmark works. Its figures mean nothing.
    Smoke,
}

impl Effort {
    pub fn of(self, full: u64) -> u64 {
        match self {
            Effort::Full => full,
            Effort::Smoke => full.div_ceil(100),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Clock {
    /// User and system time, of all threads.
    Cpu,
    /// For work that waits, or that is meant to spread over cores.
    Wall,
}

impl Clock {
    pub fn time<T>(self, work: impl FnOnce() -> T) -> (Duration, T) {
        let (cpu, wall) = (cpu_time(), Instant::now());
        let result = work();
        match self {
            Clock::Cpu => (cpu_time() - cpu, result),
            Clock::Wall => (wall.elapsed(), result),
        }
    }
}

fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

/// One side of a comparison.
pub struct Contender<'a> {
    name: String,
    /// For each repetition: enough that it takes a few tenths of a second.
    seeds: u64,
    /// Returns how many units of work these seeds were.
    run: Box<dyn Fn(Range<u64>) -> u64 + 'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: impl ToString, seeds: u64, run: impl Fn(Range<u64>) -> u64 + 'a) -> Self {
        let (name, run) = (name.to_string(), Box::new(run));
        Contender { name, seeds, run }
    }
}

pub fn median<T: PartialOrd + Copy>(values: impl IntoIterator<Item = T>) -> T {
    let mut values = Vec::from_iter(values);
    values.sort_by(|a, b| a.partial_cmp(b).unwrap());
    values[values.len() / 2]
}

/// Prints each contender's median cost for one `unit`, and the median and range of its ratio to the
/// first contender's in the same round.
pub fn compare(effort: Effort, clock: Clock, unit: &str, contenders: &[Contender<'_>]) {
    let mut costs = vec![Vec::new(); contenders.len()];
    for round in 0..effort.of(7) {
        for (contender, costs) in contenders.iter().zip(&mut costs) {
            let count = effort.of(contender.seeds);
            let seeds = round * count..(round + 1) * count;
            let (time, units) = clock.time(|| (contender.run)(seeds));
            costs.push(time.as_nanos() as f64 / units as f64);
        }
    }
    for (contender, own) in contenders.iter().zip(&costs) {
        let ratios = || own.iter().zip(&costs[0]).map(|(own, first)| own / first);
        println!(
            "  {:<24}{:>12.0} ns a {unit}{:>9.2} times  ({:.2} to {:.2})",
            contender.name,
            median(own.iter().copied()),
            median(ratios()),
            ratios().fold(f64::INFINITY, f64::min),
            ratios().fold(0.0, f64::max),
        );
    }
}
