//! A story leaves out nothing that its bug comes of, and says nothing that did not happen.

use locklab::{Design, Story};
use locklab_sim::Fault;

use super::{assert_tells, story, story_from};

fn text(name: &str) -> String {
    let root = env!("CARGO_MANIFEST_DIR");
    std::fs::read_to_string(format!("{root}/tests/data/stories/{name}.toml")).unwrap()
}

fn told(text: &str, faults: &str, property: &str) -> Story {
    story(Design::scenario("flow.toml", text).faults(faults), property)
}

#[test]
fn a_refused_request_that_frees_the_lock_is_not_summed_up() {
    let story = told(&text("loser-deletes-the-lock"), "none", "once");
    assert_tells(&story, &["-> OK", "-> nil", "DEL lk -> 1", "-> OK"]);
    assert!(!story.to_string().contains("others"), "{story}");
}

#[test]
fn requests_that_are_summed_up_say_what_they_wrote() {
    let file = include_str!("../../../examples/coupon-lock-inside.toml");
    let story = told(file, "none", "quota");
    assert_tells(&story, &["others", "they write to claim and coupon"]);
}

#[test]
fn an_isolation_level_that_does_not_apply_is_told_and_not_claimed() {
    let joined = text("serializable-joins");
    let bare = (joined.replace(r#""required", isolation"#, r#""supports", isolation"#))
        .replace(r#"{ begin = "required" },"#, "")
        .replacen("{ commit = true },", "", 1);
    for (text, why) in [
        (
            &joined,
            "joins its open transaction, which is at read committed",
        ),
        (&bare, "starts no transaction"),
    ] {
        let design = Design::scenario("flow.toml", text).faults("none");
        let report = design.seeds(50).check().unwrap();
        assert_eq!(
            report.database.as_deref(),
            Some("PostgreSQL 18 at read committed")
        );
        let story = report.told().unwrap().story.as_ref().unwrap();
        let ignored = r#"its isolation = "serializable" is ignored"#;
        assert_tells(story, &[why, ignored, "(flow.toml:16)"]);
        assert!(story.cause.as_ref().unwrap().ends_with(ignored), "{story}");
    }
}

#[test]
fn statements_outside_a_transaction_have_the_servers_level() {
    let text = (text("serializable-joins")
        .replace(r#""required", isolation"#, r#""requires-new", isolation"#))
    .replace(
        r#"{ begin = "required" },"#,
        r#"{ sql = "SELECT 1 FROM doctor" },"#,
    )
    .replacen("{ commit = true },", "", 1);
    let report = Design::scenario("flow.toml", &text)
        .faults("none")
        .seeds(1)
        .check();
    assert_eq!(
        report.unwrap().database.unwrap(),
        "PostgreSQL 18 at serializable, and at read committed outside transactions"
    );
}

#[test]
fn a_script_shows_its_commands_on_the_invariants_key_and_counts_the_rest() {
    let story = told(&text("check-and-count-in-two-scripts"), "none", "limit");
    assert_tells(
        &story,
        &[
            "[in it: GET used -> 0; ",
            "; and 2 more]",
            "[in it: INCR used -> 1; EXISTS stats -> 1; HINCRBY",
        ],
    );
}

#[test]
fn one_fault_is_told_before_several_and_each_cause_is_named() {
    let design = Design::scenario("flow.toml", &text("watchdog-outlives-a-cancel"));
    let report = design.faults("drop,delay").seeds(3000).check().unwrap();
    let leak = report.property("no-leaked-lock").unwrap();
    assert_eq!(leak.repeated, [Fault::Drop], "{report:#}");
    assert_eq!(leak.story.as_ref().unwrap().faults, [Fault::Delay]);
    assert_eq!(report.told().unwrap().name, "books");
    let text = report.to_string();
    assert!(text.contains("more than one dropped connection"), "{text}");
}

#[test]
fn the_read_that_misses_an_uncommitted_write_is_blamed_with_the_early_release() {
    for first in [0, 100, 200] {
        let design = Design::scenario("flow.toml", &text("named-lock-inside"));
        let story = story_from(first, design.faults("none"), "one-per-seat");
        assert_tells(
            &story,
            &["[the write that", "RELEASE_LOCK", "GET_LOCK", "[stale read"],
        );
        let cause = story.cause.as_ref().unwrap();
        assert!(
            cause.ends_with("releases seat before it commits"),
            "{cause}"
        );
    }
}

#[test]
fn requests_that_wait_for_each_others_locks_are_a_deadlock() {
    for lock in ["redisson-watchdog", "named-lock"] {
        for property in ["no-leaked-lock", "progress"] {
            let text = text("locks-in-opposite-order").replace("redisson-watchdog", lock);
            let story = told(&text, "none", property);
            assert_tells(
                &story,
                &["is broken", "because A and B wait for each other"],
            );
            let cause = story.cause.unwrap();
            assert!(cause.contains(", which B has; B waits for u:"), "{cause}");
        }
    }
    let leak = told(
        &text("watchdog-outlives-a-cancel"),
        "cancel",
        "no-leaked-lock",
    );
    assert!(!leak.to_string().contains("because"), "{leak}");
}

#[test]
fn only_a_catch_catches() {
    let plain = text("mail-before-its-record");
    let insert = r#"{ sql = "INSERT INTO sent VALUES (:id)" },"#;
    let mail = r#"{ effect = "mail", subject = ":id" },"#;
    let around = |step: String| plain.replace(insert, "").replace(mail, &step);
    for (text, then) in [
        (plain.clone(), "; the message is tried again"),
        (
            around(format!(
                r#"{{ retry = 2, on = ["any"], do = [{mail} {insert}] }},"#
            )),
            "; tries again",
        ),
        (
            around(format!(
                "{{ try = [{mail} {insert}], catch = {{ any = [{mail}] }} }},"
            )),
            "; catches that error",
        ),
    ] {
        assert_tells(&told(&text, "throw", "mail-once"), &["throws", then]);
    }
}

#[test]
fn a_dead_process_starts_again_before_it_serves_and_every_request_is_accounted_for() {
    let text = text("watchdog-outlives-a-cancel")
        .replace(r#""redisson-watchdog""#, r#""redisson", lease = "5s""#);
    let design = Design::scenario("flow.toml", &text).set("instances", 1);
    let story = story(design.faults("vanish"), "mutual-exclusion");
    let is_exact = story.requests == 3;
    assert_ne!(is_exact, story.opening.contains(" no part"), "{story}");
    assert_tells(&story, &["dies", "starts again", "takes the lock"]);
    let after_death = story.steps.iter().skip_while(|step| !step.contains("dies"));
    for step in after_death.take_while(|step| !step.contains("starts again")) {
        assert!(
            !step.contains("runs its") || step.contains("already on its way"),
            "{story}"
        );
    }
}

#[test]
fn a_step_that_is_a_table_has_the_line_of_its_statement() {
    let text = r#"setup = ["CREATE TABLE t (id INT PRIMARY KEY)"]
        invariant = [{ name = "one", always = "(SELECT COUNT(*) FROM t) <= 1" }]
        [[request]]
        name = "save"
        count = 2
        [[request.steps]]
        # a comment
        if = ":n > 0"
        sql = "INSERT INTO t VALUES (:n)""#;
    assert_tells(&told(text, "none", "one"), &["INSERT", "(flow.toml:9)"]);
}
