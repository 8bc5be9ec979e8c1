//! The peak memory of `check first-come`, each time in a process of its own.

use std::process::Command;

use locklab::Design;
use nix::sys::resource::{UsageWho, getrusage};

use crate::measure::Effort;

const SEEDS: &str = "LOCKLAB_BENCH_CHILD_SEEDS";
/// The unit of `max_rss`.
const BYTES: f64 = if cfg!(target_os = "macos") {
    1.0
} else {
    1024.0
};

/// Returns whether this process was started to be measured. If so, it has printed its peak.
pub fn serve_as_child() -> bool {
    let Ok(seeds) = std::env::var(SEEDS) else {
        return false;
    };
    let seeds = seeds.parse().unwrap();
    let report = Design::new("first-come").seeds(seeds).check().unwrap();
    assert_eq!(report.runs, seeds, "{report}");
    print!("{}", getrusage(UsageWho::RUSAGE_SELF).unwrap().max_rss());
    true
}

pub fn run(effort: Effort) {
    println!("peak resident memory of `check first-come`, stories included");
    let mut first = None;
    for seeds in [1, 100].map(|times| times * effort.of(10_000)) {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.env(SEEDS, seeds.to_string()).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let peak = String::from_utf8(output.stdout)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            * BYTES
            / 1e6;
        let (name, ratio) = (format!("{seeds} seeds"), peak / *first.get_or_insert(peak));
        println!("  {name:<24}{peak:>12.1} MB{ratio:>9.2} times");
    }
}
