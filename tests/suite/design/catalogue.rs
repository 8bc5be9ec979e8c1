//! Every workload with every strategy, in every placement.

use locklab::catalogue::{LOCKS, WORKLOADS};
use locklab::model::Placement;
use locklab::model::database::Dialect;
use locklab::{Design, Report, Sampling, Verdict};

use crate::table::effort;

fn run(design: &Design, seeds: u64) -> Report {
    let report = design
        .sample(&Sampling {
            stories: false,
            ..Sampling::of(0..seeds)
        })
        .unwrap();
    assert_eq!(report.problems, [""; 0], "{design:?}");
    assert_eq!(report.runs, seeds);
    report
}

/// A problem is a panic, a run cut short, or a difference on a rerun.
#[test]
#[ignore = "slow; CI runs it"]
fn every_pair_runs_to_its_end_under_all_faults() {
    for workload in WORKLOADS {
        for strategy in workload.strategies() {
            let design = Design::new(workload.name).strategy(strategy);
            let report = run(&design, effort("LOCKLAB_CATALOGUE_SEEDS", 6));
            assert_ne!(
                report.property("progress").unwrap().verdict,
                Verdict::Violated,
                "{design:?}"
            );
        }
    }
}

#[test]
fn every_pair_runs_on_postgresql() {
    for workload in WORKLOADS {
        for strategy in workload.strategies_on(Dialect::Postgresql) {
            let mut design = Design::new(workload.name)
                .strategy(strategy)
                .set("database", "postgresql");
            for (key, value) in workload.small {
                design = design.set(key, value);
            }
            run(&design, effort("LOCKLAB_CATALOGUE_SEEDS", 2));
        }
    }
}

/// The workloads take turns, so that each meets every placement too.
#[test]
#[ignore = "slow; CI runs it"]
fn every_lock_runs_in_every_placement() {
    for (nth, lock) in LOCKS.iter().enumerate() {
        let workloads = WORKLOADS.iter().cycle().skip(nth);
        for (placement, workload) in Placement::ALL.into_iter().zip(workloads) {
            let mut design = Design::new(workload.name)
                .strategy(lock.name)
                .set(
                    "database",
                    lock.database.unwrap_or(Dialect::ALL[nth % 2]).name(),
                )
                .set("placement", placement.name());
            for (key, value) in workload.small {
                design = design.set(key, value);
            }
            run(&design, 16);
        }
    }
}

#[test]
fn sound_locks_keep_every_workload_right_without_faults() {
    for lock in [
        "setnx",
        "redisson",
        "redisson-watchdog",
        "redisson-spin",
        "redisson-fenced",
        "redlock",
        "zookeeper",
        "named-lock",
    ] {
        let designs = [
            Design::new("first-come")
                .set("requests", 6)
                .set("capacity", 3),
            Design::new("duplicate-join").set("requests", 6),
            Design::new("likes").set("requests", 6),
            Design::new("room-entry")
                .set("requests", 8)
                .set("rooms", 2)
                .set("capacity", 2)
                .set("nested", true),
            Design::new("stock-transfer"),
        ];
        for design in designs {
            design
                .strategy(lock)
                .faults("none")
                .seeds(40)
                .assert_holds();
        }
    }
}

#[test]
fn every_strategy_is_explained_and_has_its_own_name() {
    for workload in WORKLOADS {
        let mut names: Vec<_> = workload.strategies().collect();
        let count = names.len();
        names.sort_unstable();
        names.dedup();
        assert_eq!(names.len(), count);
        assert!(workload.own.iter().all(|own| !own.about.is_empty()));
    }
}
