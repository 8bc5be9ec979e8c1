//! Exhaustive search over the catalogue's own models.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use locklab::model::notes::Life;
use locklab::model::sim::{Ending, Event, Explorer, Observer, Reductions, View, What};
use locklab::{Design, Exploring, Verdict};

use crate::table::rows;

fn alone() -> Exploring<'static> {
    Exploring {
        seeds: 0,
        ..Exploring::default()
    }
}

fn joins(strategy: &str, faults: &str) -> Design {
    Design::new("first-come").strategy(strategy).faults(faults)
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

/// What each request was told.
#[derive(Default)]
struct Answers(BTreeSet<String>);

impl Observer for Answers {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        if let What::Noted(note) = event.what
            && let Some(answer @ Life::Answered(_)) = note.downcast()
        {
            self.0.insert(format!("{:?} {answer}", event.by));
        }
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.0.hash(&mut hasher);
    }
}

fn outcomes(design: &Design, reductions: Reductions) -> BTreeSet<(BTreeSet<String>, Vec<bool>)> {
    let mut built = design
        .clone()
        .set("requests", 2)
        .set("capacity", 1)
        .build()
        .unwrap();
    built.blueprint.setup.max_faults = 1;
    let mut explorer = Explorer::new(&built.blueprint, reductions);
    let mut outcomes = BTreeSet::new();
    loop {
        let mut observers = (Answers::default(), built.judge());
        let Some(run) = explorer.run_next(&mut observers) else {
            return outcomes;
        };
        if run.ending != Ending::Known {
            outcomes.insert((
                observers.0.0,
                observers
                    .1
                    .breaches()
                    .map(|breach| breach.is_some())
                    .collect(),
            ));
        }
    }
}

#[test]
fn the_reductions_lose_no_outcome_of_the_real_models() {
    let only_partial_order = Reductions {
        fingerprints: false,
        ..Reductions::ALL
    };
    let only_fingerprints = Reductions {
        partial_order: false,
        ..Reductions::ALL
    };
    let cases = [
        (
            joins("for-update", "none").set("instances", 1),
            only_partial_order,
        ),
        (
            joins("monitor", "none")
                .set("placement", "inside")
                .set("instances", 1),
            Reductions::NONE,
        ),
        (joins("none", "cancel"), only_fingerprints),
        (
            joins("setnx", "throw").set("wait", "20ms"),
            only_fingerprints,
        ),
        (joins("pubsub-no-recheck", "none"), only_fingerprints),
    ];
    for (design, fewer) in cases {
        let all = outcomes(&design, Reductions::ALL);
        assert!(all.len() > 1, "{design:?}");
        assert_eq!(all, outcomes(&design, fewer), "{design:?}");
    }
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
        // Known to be missed: two clients' messages to five masters have too many orders.
        let is_out_of_reach =
            (row.strategy.as_str(), row.faults.as_str()) == ("redlock", "clock-jump");
        if found.story.requests > 3 || bounds.max_faults > 2 || is_out_of_reach {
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
