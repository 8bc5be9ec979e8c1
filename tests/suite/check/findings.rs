//! What a report says beside its verdicts: what a violation needs, how requests ended, and why a "held"
//! was not earned.

use std::collections::BTreeSet;

use locklab::model::sim::{self, Choices, Fault, Schedule};
use locklab::model::{Breach, Checker, Scene};
use locklab::{Design, Sampling, Verdict};

use crate::binary::locklab;

fn pitfall(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/data/pitfalls/{name}.toml",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

#[test]
fn needs_lists_the_smallest_sets_of_faults() {
    let needs = |file: &str| {
        let line = format!(
            "check examples/{file}.toml --faults pause,slow,crash,throw --property quota --seeds 1500 --json"
        );
        let report = locklab(&line).json();
        let properties = report["properties"].as_array().unwrap();
        properties
            .iter()
            .find(|property| property["name"] == "quota")
            .unwrap()["needs"]
            .to_string()
    };
    assert_eq!(needs("coupon-lock-inside"), "[[]]");
    assert_eq!(needs("coupon-lock-outside"), r#"[["pause"],["slow"]]"#);
}

#[test]
fn outcomes_show_how_many_are_turned_away() {
    let report = locklab("check examples/coupon-lock-outside.toml --faults none --set count.claim=30 --seeds 200 --json").json();
    let claims = &report["outcomes"]["claim"];
    let count = |outcome: &str| claims[outcome].as_u64().unwrap();
    assert_eq!(
        (count("refused"), count("failed")),
        (9 * count("succeeded"), 0)
    );
    assert_eq!(claims["reasons"][":issued >= :quota"], count("refused"));
    assert!(count("succeeded") > 0);
}

#[test]
fn a_long_spin_costs_about_what_a_short_one_does() {
    let run = |wait: &str, skips: bool| {
        let design = Design::new("first-come")
            .strategy("setnx")
            .set("wait", wait)
            .set("lease", wait);
        let mut built = design
            .set("requests", 3)
            .faults("crash,pause")
            .build()
            .unwrap();
        built.blueprint.setup.hints.futile_tries = skips;
        let (mut messages, mut broken) = (0, BTreeSet::new());
        for seed in 0..300 {
            let mut monitor = built.monitor();
            messages += sim::run(
                &built.blueprint,
                Schedule::Timed,
                &mut Choices::seeded(seed),
                &mut monitor,
            )
            .messages;
            broken.extend(
                monitor
                    .breaches()
                    .enumerate()
                    .filter_map(|(nth, breach)| breach.map(|_| nth)),
            );
        }
        (messages, broken)
    };
    let (short, long, whole) = (run("2s", true), run("10m", true), run("2s", false));
    assert!(
        long.0 < 2 * short.0 && 2 * short.0 < whole.0,
        "{short:?} {long:?} {whole:?}"
    );
    assert!(
        short.1.is_superset(&whole.1) && !whole.1.is_empty(),
        "{short:?} {whole:?}"
    );
}

#[test]
fn a_deadlock_decides_a_files_verdict_unless_it_is_tolerated() {
    let text = include_str!("../../data/flows/cart-in-any-order.toml");
    let verdict = |text: &str| {
        Design::scenario("f", text)
            .faults("none")
            .seeds(200)
            .check()
            .unwrap()
            .verdict
    };
    assert_eq!(verdict(text), Verdict::Violated);
    assert_eq!(
        verdict(&format!("tolerate = ['no-deadlock']\n{text}")),
        Verdict::Held
    );
}

#[test]
fn a_checker_that_nothing_can_break_has_not_held() {
    #[derive(Clone, Hash)]
    struct Content(bool);

    impl Checker for Content {
        fn finish(&mut self, _: &Scene<'_>) -> Result<(), Breach> {
            Ok(())
        }

        fn is_proven_by_witness(&self) -> bool {
            self.0
        }
    }

    for (is_proven, expected) in [(false, Verdict::Undecided), (true, Verdict::Held)] {
        let design = Design::new("first-come")
            .strategy("for-update")
            .set("requests", 2)
            .faults("none");
        let design = design.checker("mine", Content(is_proven)).property("mine");
        assert_eq!(design.seeds(20).check().unwrap().verdict, expected);
    }
}

#[test]
fn an_instance_that_is_too_small_to_matter_has_not_held() {
    let design = Design::new("examples/coupon-lock-outside.toml").set("count.claim", 2);
    let report = design.faults("none").property("quota").explore().unwrap();
    assert_eq!(
        (report.verdict, report.exploration.unwrap().complete),
        (Verdict::Undecided, true)
    );
}

/// Two buyers who both crash at once leave a coupon unissued too, but five would not.
#[test]
fn shrinking_keeps_the_cause() {
    let design = Design::scenario("f", &pitfall("shrinking-changes-the-bug"))
        .faults("crash")
        .property("sells-out");
    for first in [0, 1000, 2000] {
        let report = design
            .sample(&Sampling {
                stop_early: true,
                ..Sampling::of(first..first + 1000)
            })
            .unwrap();
        let story = report.violation().unwrap().story.clone().unwrap();
        let told = story.to_string();
        assert!(
            story.faults == [Fault::Crash]
                && story.requests == 3
                && told.contains("1 = 2 is false"),
            "{told}"
        );
    }
}

#[test]
fn no_fault_is_blamed_for_what_mere_latency_does() {
    let text = include_str!("../../data/hidden/bucket-stamp-goes-back.toml");
    let sampling = locklab::Sampling {
        stories: false,
        ..locklab::Sampling::of(0..10_000)
    };
    let report = Design::scenario("bucket", text).sample(&sampling).unwrap();
    assert_eq!(
        report.property("one-a-second").unwrap().needs,
        [[]],
        "{report}"
    );
}

#[test]
fn a_write_that_is_silently_dropped_is_a_lost_acknowledgement() {
    let write = r#"{ sql = "INSERT INTO points VALUES (:n)", deferred = true }"#;
    let read_only = |flag| {
        format!("{{ begin = 'required', read_only = {flag} }}, {write}, {{ commit = true }}")
    };
    let late = |propagation| {
        format!(
            r#"{{ begin = "required" }}, {{ sql = "INSERT INTO orders VALUES (:n)" }},
            {{ after_commit = [{{ begin = "{propagation}" }}, {write}, {{ commit = true }}] }}, {{ commit = true }}"#
        )
    };
    let in_async = format!("{{ async = [{}] }}", read_only(true));
    for (steps, expected) in [
        (read_only(true), Verdict::Violated),
        (read_only(false), Verdict::Held),
        (late("required"), Verdict::Violated),
        (late("requires-new"), Verdict::Held),
        (in_async, Verdict::Violated),
    ] {
        let text = format!(
            r#"setup = ["CREATE TABLE orders (id INT PRIMARY KEY)", "CREATE TABLE points (id INT PRIMARY KEY)"]
            request = [{{ name = "order", count = 2, steps = [{steps}] }}]"#
        );
        let design = Design::scenario("flow", &text).property("no-lost-ack");
        let report = design.faults("none").seeds(32).check().unwrap();
        assert_eq!(report.verdict, expected, "{steps}\n{report}");
    }
}

#[test]
fn a_failover_falls_between_two_firings_of_a_job() {
    let text = r#"
        setup = ["CREATE TABLE invoice (month INT)"]
        invariant = [{ name = "once", always = "(SELECT COUNT(*) FROM invoice) <= 1" }]
        [[job]]
        name = "bill"
        every = "10s"
        steps = [
          { redis = ["SET", "billing", "1", "NX", "PX", 3000], into = "got" },
          { return = true, if = ":got IS NULL" },
          { sql = "SELECT COUNT(*) AS made FROM invoice" },
          { sql = "INSERT INTO invoice VALUES (1)", if = ":made = 0" },
          { redis = ["DEL", "billing"] },
        ]"#;
    for faults in ["failover", "restart"] {
        let report = Design::scenario("flow", text)
            .faults(faults)
            .seeds(2000)
            .check();
        assert_eq!(report.unwrap().verdict, Verdict::Violated, "{faults}");
    }
}
