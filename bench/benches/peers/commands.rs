//! Whole commands under their default options, beside the same on another build.

use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::measure::Effort;

/// A command that takes longer is cut off, and its ratio is a lower bound.
const CPU_SECONDS_MAX: u32 = 120;

/// Of the catalogue's designs, every so manyth is checked.
const STRIDE: usize = 8;
const WORKLOADS: [&str; 5] = [
    "first-come",
    "room-entry",
    "likes",
    "duplicate-join",
    "stock-transfer",
];

const EXAMPLES: [&str; 2] = [
    "check examples/coupon-lock-inside.toml",
    "check examples/coupon-lock-outside.toml",
];

const SEARCHES: [&str; 5] = [
    "--strategy for-update",
    "--strategy for-update --set requests=3",
    "--strategy redisson-fenced --faults pause",
    "--strategy redisson-fenced --faults none --set requests=3",
    "--strategy redisson-fenced --faults pause --set requests=3",
];

/// The strategies of a workload that a build has, as its refusal of another lists them.
fn strategies(binary: &Path, workload: &str) -> Vec<String> {
    let mut command = Command::new(binary);
    let refusal = command
        .args(["check", workload, "--strategy", "?"])
        .output();
    let refusal = String::from_utf8(refusal.unwrap().stderr).unwrap();
    let (_, names) = refusal.split_once("takes:").unwrap();
    let names = names.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    names
        .filter(|name| !name.is_empty())
        .map(Into::into)
        .collect()
}

fn cpu_of_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0
}

fn cpu_seconds(binary: &Path, line: &str) -> f64 {
    let before = cpu_of_children();
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            &format!("ulimit -t {CPU_SECONDS_MAX}; exec \"$@\""),
            "sh",
        ])
        .arg(binary);
    command
        .args(line.split(' '))
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let status = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    assert!(
        !matches!(status.code(), Some(2 | 126 | 127)),
        "{} refuses {line}",
        binary.display()
    );
    cpu_of_children() - before
}

pub fn run(effort: Effort) {
    let binaries = ["LOCKLAB_BINARY", "LOCKLAB_BASELINE"].map(std::env::var_os);
    let ([Some(own), Some(baseline)], Effort::Full) = (binaries, effort) else {
        return println!(
            "set LOCKLAB_BINARY and LOCKLAB_BASELINE to the absolute paths of two release builds"
        );
    };
    let catalogue = WORKLOADS.iter().flat_map(|workload| {
        let all = strategies(Path::new(&baseline), workload).into_iter();
        all.map(move |strategy| format!("check {workload} --strategy {strategy}"))
    });
    let checks = catalogue.step_by(STRIDE).chain(EXAMPLES.map(Into::into));
    let site = std::env::temp_dir().join(format!("locklab-bench-{}", std::process::id()));
    let tables = vec![
        "compare first-come".to_owned(),
        format!("report --out {}", site.display()),
    ];
    let searches = SEARCHES.map(|rest| format!("explore first-come --property capacity {rest}"));
    println!("CPU seconds of this build and of the baseline");
    for group in [checks.collect(), tables, searches.to_vec()] {
        let mut logs = 0.0;
        for line in &group {
            let [own, baseline] =
                [&own, &baseline].map(|binary| cpu_seconds(Path::new(binary), line));
            let ratio = baseline / own;
            println!("  {own:>7.2}{baseline:>8.2}{ratio:>7.1} times  {line}");
            logs += ratio.ln();
        }
        let mean = (logs / group.len() as f64).exp();
        println!("  {mean:>22.1} times, as a geometric mean");
    }
    std::fs::remove_dir_all(site).unwrap();
}
