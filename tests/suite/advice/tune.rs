//! `tune`, on the case of a team that set its lease to 50 times a measured hold of 22 ms.

use std::time::Duration;

use locklab::tune::Obstacle;
use locklab::{Design, Tuned, Tuning, Verdict};

use crate::binary::locklab;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn tune(design: Design, leases: &[u64], waits: &[u64], seeds: u64) -> Tuned {
    let tuning = Tuning {
        leases: leases.iter().copied().map(ms).collect(),
        waits: waits.iter().copied().map(ms).collect(),
        seeds,
        ..Tuning::default()
    };
    design.tune(&tuning).unwrap()
}

fn few_joins() -> Design {
    Design::new("first-come")
        .set("requests", 6)
        .set("capacity", 3)
}

#[test]
fn a_load_test_passes_both_pairs_and_one_pause_overfills_a_room_at_the_shorter() {
    let rooms = Design::new("room-entry")
        .set("stay", "5s")
        .set("work", "5ms..22ms");
    let ramp = rooms
        .set("rate", "2s:10,2s:30,2s:60,2s:100,3s:100")
        .set("pause", "1.2s");
    let tuned = tune(ramp, &[1000, 3000], &[1500, 5000], 100);
    let first = tuned.pair(ms(3000), ms(5000)).unwrap();
    let second = tuned.pair(ms(1000), ms(1500)).unwrap();
    for pair in [first, second] {
        assert_eq!((pair.calm.lock_timeouts, pair.calm.overlaps), (0, 0));
        assert!(pair.complete && pair.stalled.strikes > 0);
    }
    assert_eq!((first.stalled.lapses, first.stalled.overlaps), (0, 0));
    assert!(first.breaks.is_empty());
    assert!(second.current && second.stalled.overlaps > 0);
    assert!(second.breaks.contains(&"capacity".to_owned()));
    let story = tuned.story.as_ref().unwrap().to_string();
    assert!(
        story.contains("pauses for 1.2s") && story.contains("capacity"),
        "{story}"
    );

    let page = tuned.html().unwrap();
    let recommended = tuned.recommended.unwrap();
    assert_eq!((recommended.lease, recommended.wait), (ms(3000), ms(5000)));
    assert_eq!(tuned.broken_anyway, ["uniqueness"]);
    assert_eq!(tuned.verdict, locklab::Verdict::Violated);
    assert!(
        page.contains("conclusion violated\">Broken whatever the lease")
            && !page.contains("✓ nothing")
    );
}

#[test]
fn a_crashed_holder_blocks_for_its_lease_and_a_shorter_wait_gives_up() {
    let tuned = tune(few_joins(), &[2000], &[500, 3000], 20);
    let [short, long] = [500, 3000].map(|wait| &tuned.pair(ms(2000), ms(wait)).unwrap().crashed);
    assert!(
        (ms(1990)..ms(2010)).contains(&short.longest_block),
        "{short:?}"
    );
    assert!(short.lock_timeouts > 0 && long.lock_timeouts == 0);
    assert_eq!(tuned.recommended.unwrap().wait, ms(3000));
}

#[test]
fn a_lease_that_runs_out_is_refused_although_the_load_brings_no_rival() {
    let rare = few_joins().set("rate", "0.01").set("pause", "2s");
    let tuned = tune(rare, &[1500], &[100], 1);
    let stalled = &tuned.pairs[0].stalled;
    assert!(
        stalled.lapses > 100 && stalled.lapses == stalled.strikes,
        "{stalled:?}"
    );
    assert_eq!(tuned.obstacle, Some(Obstacle::NoLeaseIsEnough));
}

#[test]
fn a_lease_with_no_margin_is_not_recommended() {
    let tuned = tune(few_joins(), &[1100, 1500], &[3000], 20);
    assert_eq!(tuned.pairs[0].stalled.lapses, 0);
    assert_eq!(tuned.recommended.unwrap().lease, ms(1500));
}

#[test]
fn an_overloaded_lock_has_no_wait_that_is_enough() {
    let tuned = tune(few_joins().set("work", "1s"), &[5000], &[500], 5);
    assert_eq!(
        (tuned.verdict, tuned.obstacle),
        (Verdict::Violated, Some(Obstacle::NoWaitIsEnough))
    );
}

#[test]
fn no_lease_outlasts_a_very_long_stall_but_fencing_and_a_row_lock_do() {
    let output = locklab("tune first-come --set requests=6 --set pause=5m --waits 2s --seeds 40");
    assert_eq!(output.code, 1, "{}", output.stderr);
    assert!(
        output.stdout.contains("No lease is enough"),
        "{}",
        output.stdout
    );
    assert!(
        output.stdout.contains("redisson-fenced, for-update"),
        "{}",
        output.stdout
    );
}

#[test]
fn a_scenario_file_is_tuned_unless_its_lock_is_in_the_wrong_place() {
    let tuned = |file| {
        locklab(&format!(
            "tune examples/{file} --set pause=6s --leases 5s,10s --waits 2s,15s --seeds 60 --json"
        ))
    };
    let outside = tuned("coupon-lock-outside.toml");
    let json = outside.json();
    assert_eq!(
        (outside.code, &json["recommended"]["lease_ms"]),
        (0, &10_000.0.into())
    );
    assert_eq!(json["pairs"][0]["current"], true);
    assert!(json["pairs"][0]["stalled"]["lapses"].as_u64() > Some(0));
    let inside = tuned("coupon-lock-inside.toml");
    assert_eq!(
        (inside.code, &inside.json()["obstacle"]),
        (1, &"broken-anyway".into())
    );
}

#[test]
fn what_cannot_be_tuned_is_refused() {
    for (line, complaint) in [
        (
            "first-come --strategy redisson-watchdog",
            "has no lease to tune",
        ),
        ("examples/payment-dedupe.toml", "has no lease to tune"),
        ("first-come --leases 0s", "at least 1ms"),
        ("first-come --set skew=1s", "would ignore the setting skew"),
    ] {
        let output = locklab(&format!("tune {line}"));
        assert!(
            output.code == 2 && output.stderr.contains(complaint),
            "{line}: {}",
            output.stderr
        );
    }
}

#[test]
fn what_a_crash_breaks_whatever_the_lease_is_said_unless_it_is_tolerated() {
    let text = include_str!("../../data/stories/transfer-with-no-transaction.toml");
    let tuned = |text: &str| {
        tune(
            Design::scenario("flow.toml", text),
            &[1000, 2000],
            &[3000],
            100,
        )
    };
    let broken = tuned(text);
    assert_eq!(broken.verdict, Verdict::Violated);
    assert_eq!(broken.recommended.as_ref().unwrap().lease, ms(2000));
    // A stall still shows what the lease is for.
    assert!(broken.pairs[0].breaks.contains(&"total".to_owned()));
    let page = broken.html().unwrap();
    assert!(page.contains(
        "conclusion violated\">Broken whatever the lease: total, under a thrown exception"
    ));
    assert!(!page.contains("✓ nothing"));
    let tolerant = tuned(&format!(
        "tolerate = ['throw', 'crash', 'drop', 'cancel']\n{text}"
    ));
    assert_eq!(tolerant.verdict, Verdict::Held, "{tolerant}");
}
