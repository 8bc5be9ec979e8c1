//! Exhaustive search over the catalogue's own models.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use locklab::model::notes::Life;
use locklab::model::sim::{
    Choices, Ending, Event, EventKind, Explorer, Hints, Observer, Reductions, Schedule, View, run,
};
use locklab::{Design, Exploring, Verdict};

use crate::table::rows;

fn alone() -> Exploring<'static> {
    Exploring {
        seeds: 0,
        ..Exploring::default()
    }
}

fn joins(strategy: &str, faults: &str) -> Design {
    let design = Design::new("first-come").strategy(strategy).faults(faults);
    design.set("requests", 2).set("capacity", 1)
}

#[test]
fn a_violation_needs_no_seed_and_its_story_replays() {
    let report = joins("redisson", "pause")
        .property("capacity")
        .explore_within(&alone())
        .unwrap();
    let violation = report.violation().unwrap();
    assert_eq!(
        (
            violation.seed,
            violation.story.as_ref().unwrap().size().as_str()
        ),
        (None, "2 requests, 1 fault")
    );
    assert_eq!(
        violation.counterexample.as_ref().unwrap().replay().verdict,
        Verdict::Violated
    );
}

#[test]
fn fencing_holds_in_every_schedule_and_its_flawed_twin_does_not() {
    let report = joins("redisson-fenced", "slow")
        .property("no-lost-update")
        .explore_within(&alone())
        .unwrap();
    assert_eq!(
        (report.verdict, report.exploration.unwrap().complete),
        (Verdict::Held, true)
    );
    let flawed = joins("redisson-fenced-write-only", "slow").property("no-lost-update");
    assert_eq!(
        flawed.explore_within(&alone()).unwrap().verdict,
        Verdict::Violated
    );
}

#[test]
fn a_search_that_is_cut_short_is_undecided() {
    let bounds = Exploring {
        timeout: Duration::ZERO,
        ..Exploring::default()
    };
    assert_eq!(
        joins("for-update", "all")
            .explore_within(&bounds)
            .unwrap()
            .verdict,
        Verdict::Undecided
    );
}

#[test]
fn a_named_fault_that_the_bound_keeps_out_is_undecided() {
    let bounds = Exploring {
        max_faults: 0,
        ..Exploring::default()
    };
    assert_eq!(
        joins("redisson", "pause")
            .explore_within(&bounds)
            .unwrap()
            .verdict,
        Verdict::Undecided
    );
}

/// What the requests were told, in no order: symmetry swaps their parts.
#[derive(Clone, Default)]
struct Answers(Vec<String>);

impl Observer for Answers {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        if let EventKind::Noted(note) = event.kind
            && let Some(answer @ Life::Answered(_)) = note.downcast()
        {
            self.0.push(answer.to_string());
            self.0.sort_unstable();
        }
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.0.hash(&mut hasher);
    }

    /// A set is the same in any order.
    fn names_parts(&self) -> bool {
        true
    }
}

fn outcomes(
    design: &Design,
    reductions: Reductions,
    hints: Hints,
) -> BTreeSet<(Vec<String>, Vec<bool>)> {
    let mut built = design.build().unwrap();
    built.blueprint.setup.max_faults = 1;
    built.blueprint.setup.hints = hints;
    built.retain(|_, decides| decides);
    let mut explorer = Explorer::new(&built.blueprint, reductions);
    let mut outcomes = BTreeSet::new();
    let fresh = (Answers::default(), built.monitor());
    explorer.run_while(&fresh, |_, run, (answers, monitor)| {
        if run.ending != Ending::Known {
            let broken = monitor.breaches().map(|breach| breach.is_some());
            outcomes.insert((answers.0.clone(), broken.collect()));
        }
        true
    });
    outcomes
}

/// Redisson's waiters tidy up, which the search does within a step and a replay as a step of its own.
#[test]
fn every_schedule_replays_from_its_tape() {
    let design = joins("redisson", "slow")
        .set("requests", 2)
        .set("capacity", 1);
    let mut built = design.build().unwrap();
    built.blueprint.setup.max_faults = 1;
    let (mut explorer, mut whole_runs) = (Explorer::new(&built.blueprint, Reductions::ALL), 0);
    explorer.run_while(&Answers::default(), |explorer, explored, answers| {
        if explored.ending != Ending::Known {
            let (mut tape, mut again) = (Choices::replaying(&explorer.tape()), Answers::default());
            let replayed = run(&built.blueprint, Schedule::Ordered, &mut tape, &mut again);
            assert_eq!((replayed, &again.0), (explored, &answers.0));
            whole_runs += 1;
        }
        true
    });
    assert!(whole_runs > 10);
}

const FINGERPRINTS: Reductions = Reductions {
    fingerprints: true,
    ..Reductions::NONE
};

/// Each property is judged by itself, so that no checker keeps steps in order for another.
fn assert_same_outcomes(design: &Design, properties: &[&str], fewer: Reductions) {
    for property in properties {
        let design = design.clone().property(property);
        println!("{design:?}");
        let all = outcomes(&design, Reductions::ALL, Hints::ALL);
        assert!(!all.is_empty(), "{design:?}");
        assert_eq!(all, outcomes(&design, fewer, Hints::ALL), "{design:?}");
    }
}

/// Alone, each must make no difference. With all off, none can hide another's mistake.
#[test]
fn no_hint_loses_an_outcome_of_the_real_models() {
    for design in [
        joins("redisson", "none")
            .set("wait", "50ms")
            .property("no-lost-wakeup"),
        joins("setnx", "none")
            .set("wait", "20ms")
            .property("no-orphaned-lock"),
    ] {
        let all = outcomes(&design, Reductions::ALL, Hints::ALL);
        assert!(!all.is_empty());
        for hints in Hints::each_off().into_iter().chain([Hints::NONE]) {
            assert_eq!(
                all,
                outcomes(&design, Reductions::ALL, hints),
                "{design:?} {hints:?}"
            );
        }
    }
}

#[test]
fn the_reductions_lose_no_outcome_of_the_real_models() {
    let on_one = |design: Design| design.set("instances", 1);
    let inside = on_one(joins("monitor", "none").set("placement", "inside"));
    assert_same_outcomes(&inside, &["no-lost-update"], Reductions::NONE);
    assert_same_outcomes(
        &on_one(joins("for-update", "none")),
        &["capacity"],
        Reductions::NONE,
    );
    assert_same_outcomes(
        &joins("none", "cancel"),
        &["no-deadlock", "no-empty-seat"],
        FINGERPRINTS,
    );
    let impatient = joins("setnx", "throw").set("wait", "20ms");
    assert_same_outcomes(&impatient, &["mutual-exclusion"], FINGERPRINTS);
    assert_same_outcomes(
        &joins("pubsub-no-recheck", "none"),
        &["no-lost-wakeup"],
        FINGERPRINTS,
    );
}

#[test]
#[ignore = "takes a minute; CI runs it"]
fn the_search_loses_no_outcome_by_the_symmetry_of_three_requests() {
    let apart = Hints {
        interchangeable: false,
        ..Hints::ALL
    };
    for design in [
        joins("for-update", "throw"),
        joins("optimistic", "none"),
        joins("monitor", "throw"),
        joins("redisson", "none").set("instances", 1),
        joins("setnx", "none").set("wait", "20ms"),
    ] {
        let design = design.set("requests", 3).set("capacity", 2);
        assert!(
            design.build().unwrap().blueprint.setup.are_interchangeable,
            "{design:?}"
        );
        let [all, with_none] =
            [Hints::ALL, apart].map(|hints| outcomes(&design, Reductions::ALL, hints));
        assert_eq!(all, with_none, "{design:?}");
    }
}

#[test]
#[ignore = "takes minutes; CI runs it"]
fn the_search_loses_no_outcome_of_the_real_models_under_faults() {
    let cases: [(Design, &[&str]); 9] = [
        (
            joins("redisson", "pause"),
            &["mutual-exclusion", "first-come-order"],
        ),
        (
            joins("redisson", "drop"),
            &["no-lost-wakeup", "no-orphaned-lock"],
        ),
        (joins("redisson", "evict"), &["capacity"]),
        (joins("redisson", "cancel"), &["no-leaked-lock"]),
        (
            joins("redisson-fenced-write-only", "slow"),
            &["no-lost-update"],
        ),
        (
            joins("setnx-bare-delete", "restart").set("wait", "20ms"),
            &["no-foreign-release"],
        ),
        (joins("named-lock", "drop"), &["mutual-exclusion"]),
        (joins("for-update", "partition,delay"), &["no-lock-timeout"]),
        (
            joins("lock-table", "crash").set("wait", "20ms"),
            &["no-lost-ack"],
        ),
    ];
    for (design, properties) in cases {
        assert_same_outcomes(&design, properties, FINGERPRINTS);
    }
}

#[test]
#[ignore = "takes half a minute; CI runs it"]
fn the_search_covers_three_fenced_requests_and_a_pause() {
    let bounds = Exploring {
        timeout: Duration::from_secs(1800),
        ..Exploring::default()
    };
    let design = joins("redisson-fenced", "pause")
        .property("capacity")
        .set("requests", 3);
    let report = design.explore_within(&bounds).unwrap();
    assert_eq!(report.verdict, Verdict::Held);
    assert!(report.exploration.unwrap().schedules < 1_500_000);
}

#[test]
#[ignore = "takes minutes; CI runs it"]
fn the_search_alone_finds_the_violated_rows_that_have_small_stories() {
    let missed = rows("violated").into_iter().filter_map(|row| {
        let report = row
            .design()
            .sample(&locklab::Sampling {
                stop_early: true,
                ..locklab::Sampling::of(0..2000)
            })
            .unwrap();
        let found = report.violation().unwrap().counterexample.clone().unwrap();
        let bounds = Exploring {
            max_faults: found.story.faults.len() as u32,
            timeout: Duration::from_secs(900),
            ..alone()
        };
        if found.story.requests > 3 || bounds.max_faults > 2 {
            return None;
        }
        let report = row
            .design()
            .set_all(&found.scenario.settings)
            .explore_within(&bounds)
            .unwrap();
        println!("{:?} {:?}", row.design(), report.exploration);
        (report.verdict != Verdict::Violated).then(|| format!("{row:?}\n{}\n{report}", found.story))
    });
    assert_eq!(missed.collect::<Vec<_>>().join("\n"), "");
}

#[test]
#[ignore = "takes minutes; CI runs it"]
fn the_search_contradicts_no_held_row() {
    let contradicted = rows("held").into_iter().filter_map(|row| {
        let report = row
            .design()
            .explore_within(&Exploring {
                timeout: Duration::from_secs(2),
                ..alone()
            })
            .unwrap();
        println!(
            "{:?} {:?} {:?}",
            report.verdict,
            row.design(),
            report.exploration
        );
        (report.verdict == Verdict::Violated).then(|| format!("{row:?}\n{report}"))
    });
    assert_eq!(contradicted.collect::<Vec<_>>().join("\n"), "");
}
