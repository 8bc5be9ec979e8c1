//! Every row of the verdict table.

use locklab::{Design, Sampling, Verdict};

use crate::table::{effort, rows};

#[test]
fn held_rows_hold() {
    let seeds = effort("LOCKLAB_HELD_SEEDS", 200);
    let wrong = rows("held").into_iter().filter_map(|row| {
        let report = row
            .design()
            .sample(&Sampling {
                stop_early: true,
                ..Sampling::of(0..seeds)
            })
            .unwrap();
        (report.verdict != Verdict::Held).then(|| format!("{row:?}\n{report}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>().join("\n"), "");
}

#[test]
#[ignore = "slow; CI runs it"]
fn violated_rows_break_with_a_small_story_that_replays() {
    let wrong = rows("violated").into_iter().filter_map(|row| {
        let report = row
            .design()
            .sample(&Sampling {
                stop_early: true,
                ..Sampling::of(0..2000)
            })
            .unwrap();
        let is_right = report
            .violation()
            .and_then(|violation| violation.counterexample.as_ref())
            .is_some_and(|found| {
                // Only a majority of Redlock's masters can take more than one fault to lose.
                let faults_max = match (row.faults.as_str(), row.strategy.as_str()) {
                    ("none", _) => 0,
                    (_, "redlock") => 3,
                    _ => 1,
                };
                found.story.requests <= 4
                    && found.story.faults.len() <= faults_max
                    && found.replay().verdict == Verdict::Violated
            });
        (!is_right).then(|| format!("{row:?}\n{report}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>().join("\n"), "");
}

/// So that any 2,000 seeds find each.
#[test]
#[ignore = "slow; CI runs it"]
fn violated_rows_fail_in_100_of_20000_seeds() {
    let rare = rows("violated").into_iter().filter_map(|row| {
        let (mut seeds, mut failing) = (0, 0);
        while seeds < 20_000 && failing < 100 {
            let sampling = Sampling {
                stories: false,
                ..Sampling::of(seeds..seeds + 200)
            };
            failing += row
                .design()
                .sample(&sampling)
                .unwrap()
                .property(&row.property)
                .unwrap()
                .failing_runs;
            seeds += 200;
        }
        println!("{failing} of {seeds}: {:?}", row.design());
        (failing < 100).then(|| format!("{failing}: {row:?}"))
    });
    assert_eq!(rare.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn a_pause_past_the_lease_is_told_in_fifteen_lines() {
    for property in ["mutual-exclusion", "capacity", "no-lost-update"] {
        let story = Design::new("first-come")
            .strategy("redisson")
            .faults("pause")
            .assert_breaks(property);
        assert_eq!(story.size(), "2 requests, 1 fault");
        assert!(story.steps.len() <= 15, "{story}");
        for word in ["pauses", "expires", property] {
            assert!(story.to_string().contains(word), "{story}");
        }
    }
}

#[test]
fn a_story_leaves_out_faults_that_it_does_not_need() {
    let story = Design::new("first-come")
        .strategy("monitor")
        .assert_breaks("capacity");
    assert_eq!(story.size(), "2 requests, 0 faults");
}

/// A refusal whose reply is lost is still a refusal, and no lost write.
#[test]
fn a_durable_queue_loses_no_acknowledged_request() {
    for strategy in ["timestamp-queue", "partitioned-queue-idempotent"] {
        let design = Design::new("first-come")
            .strategy(strategy)
            .faults("crash,drop,throw");
        design
            .set("requests", 5)
            .set("capacity", 2)
            .property("no-lost-ack")
            .seeds(300)
            .assert_holds();
    }
}
