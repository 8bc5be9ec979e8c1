//! A pass that means nothing is never called "held".

use locklab::model::{App, Claim, Lock, Result, SmolStr, locks};
use locklab::{Design, Progress, Sampling, Verdict};

#[track_caller]
fn assert_undecided(design: Design, property: &str, reason: &str) {
    let report = design.property(property).seeds(50).check().unwrap();
    assert_eq!(report.verdict, Verdict::Undecided, "{report}");
    let given = report.property(property).unwrap().reason.clone().unwrap();
    assert!(given.contains(reason), "{given}");
}

fn redisson() -> Design {
    Design::new("first-come")
        .strategy("redisson")
        .faults("none")
}

#[test]
fn one_request_meets_no_witness() {
    let report = redisson().set("requests", 1).seeds(50).check().unwrap();
    assert!(
        report
            .properties
            .iter()
            .all(|property| property.verdict == Verdict::Undecided),
        "{report}"
    );
}

#[test]
fn ten_requests_cannot_overfill_twenty_seats() {
    assert_undecided(
        redisson().set("requests", 10),
        "capacity",
        "more contenders than seats",
    );
}

#[test]
fn members_who_each_join_once_cannot_be_duplicates() {
    let design = Design::new("duplicate-join")
        .faults("none")
        .set("requests", 5)
        .set("members", 5);
    assert_undecided(design, "uniqueness", "of one user");
}

#[test]
fn requests_that_never_meet_contend_for_nothing() {
    assert_undecided(
        redisson().set("requests", 2).set("rate", "0.001"),
        "mutual-exclusion",
        "wanting one lock",
    );
}

#[test]
fn a_design_that_serves_nobody_has_not_held() {
    let design = Design::new("first-come")
        .strategy("redlock")
        .faults("none")
        .set("lease", "1ms")
        .set("wait", "0s");
    assert_undecided(design, "capacity", "no request ever succeeded");
}

#[test]
fn a_named_fault_must_strike() {
    // The counter has no TTL, so there is nothing to evict.
    let design = Design::new("likes")
        .strategy("redis-counter")
        .faults("evict")
        .set("requests", 4);
    assert_undecided(design, "no-lost-update", "evict never struck");
}

/// Keeps its key under a prefix, and does not say so.
struct Prefixed;

impl Lock for Prefixed {
    type Guard = Option<i64>;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Option<i64>>> {
        let key = SmolStr::from(format!("lock:{}", claim.key));
        locks::Redisson::LEASED
            .acquire(app, &Claim { key, ..*claim })
            .await
    }

    async fn release(&self, _: &App, _: &Claim, _: Option<i64>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_lock_that_is_never_seen_cannot_be_cleared_of_leaks() {
    assert_undecided(
        Design::new("first-come").lock(Prefixed).faults("none"),
        "no-orphaned-lock",
        "stored_as",
    );
}

#[test]
fn an_interrupted_search_has_not_held() {
    let progress = Progress::new();
    progress.stop();
    let report = redisson()
        .sample(&Sampling {
            progress: &progress,
            ..Sampling::of(0..100)
        })
        .unwrap();
    assert_eq!((report.verdict, report.runs), (Verdict::Undecided, 0));
}

#[test]
#[should_panic(expected = "more contenders than seats")]
fn the_assertion_fails_on_undecided() {
    redisson().set("requests", 10).seeds(20).assert_holds();
}

#[test]
fn a_generated_key_that_the_flow_fills_in_is_a_protection() {
    let text = r#"
        setup = ["CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, v INT)"]
        request = [{ name = "add", count = 2, steps = [{ sql = "INSERT IGNORE INTO log VALUES (7, 7)" }] }]
        invariant = [{ name = "once", always = "(SELECT COUNT(*) FROM log) <= 1" }]"#;
    let verdict = |text: &str| {
        Design::scenario("flow", text)
            .faults("none")
            .seeds(64)
            .check()
            .unwrap()
            .verdict
    };
    assert_eq!(verdict(text), Verdict::Held);
    // Keys that the server draws differ with or without it.
    let drawn = text
        .replace("(7, 7)", "(NULL, 7)")
        .replace("COUNT(*) FROM", "COUNT(*) - COUNT(DISTINCT id) FROM");
    assert_eq!(verdict(&drawn), Verdict::Undecided);
}
