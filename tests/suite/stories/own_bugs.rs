//! A report tells the bug that its file's `about` describes, at its lines, and in a screen.

use locklab::Design;
use locklab_sim::Fault;

use super::{assert_tells, story, story_from};
use crate::binary::locklab;

fn path(name: &str) -> String {
    format!("tests/data/stories/{name}.toml")
}

#[track_caller]
fn assert_reports(name: &str, code: i32, in_order: &[&str]) -> String {
    let ran = locklab(&format!("check {} --seeds 1000", path(name)));
    let text = ran.stdout;
    assert!(
        ran.code == code && text.lines().count() <= 30,
        "{text}{}",
        ran.stderr
    );
    in_order
        .iter()
        .fold(&text[..], |rest, phrase| match rest.split_once(phrase) {
            Some((_, rest)) => rest,
            None => panic!("{phrase:?} is missing or out of order in:\n{text}"),
        });
    text
}

fn story_in(report: &str) -> Vec<&str> {
    let from_its_title = report
        .lines()
        .skip_while(|line| !line.starts_with("Smallest story"));
    from_its_title
        .take_while(|line| !line.starts_with("Again"))
        .collect()
}

#[test]
fn the_most_ordinary_cause_is_told_and_each_command_tells_its_own() {
    let report = assert_reports(
        "remove-then-push",
        1,
        &[
            "under a thrown exception, a crash, a dropped connection or a cancelled request.\n",
            "ZREM timetable a -> 1  (remove-then-push.toml:10)",
            "throws an exception",
            "(remove-then-push.toml:11)",
            "is broken",
            "(remove-then-push.toml:17)",
            "Other causes",
            "under a pause",
            "under a failover",
        ],
    );
    let commands = report
        .lines()
        .filter_map(|line| Some(line.split_once(": locklab check ")?.1));
    let told: Vec<_> = commands
        .map(|command| locklab(&format!("check {command}")).stdout)
        .collect();
    assert_eq!(told.len(), 3, "{report}");
    assert_eq!(story_in(&told[0]), story_in(&report));
    assert!(
        told[1].contains("pauses for") && told[2].contains("loses its master"),
        "{told:#?}"
    );
}

#[test]
fn one_exception_is_told_before_a_lease_that_runs_out() {
    assert_reports(
        "one-exception-is-enough",
        1,
        &[
            "SET wallet_sg:1 60",
            "throws an exception",
            "ROLLBACK",
            "GET wallet_sg:1 -> 60",
            "Other causes",
            "mutual-exclusion",
        ],
    );
}

#[test]
fn a_search_that_stops_at_a_rare_cause_still_tells_an_ordinary_one() {
    let design = || Design::new(&path("remove-then-push")).faults("crash,restart");
    for first in 0..12 {
        let story = story_from(first, design(), "each-job-is-somewhere");
        assert_eq!(story.faults, [Fault::Crash], "{story}");
    }
}

#[test]
fn a_deadlock_shows_each_wait_of_its_cycle_at_its_line() {
    let report = assert_reports(
        "claim-by-limit-vs-delete",
        1,
        &["breaks no-deadlock with no fault"],
    );
    let waits: Vec<_> = report
        .lines()
        .filter(|line| line.contains("deadlock: ") && line.contains("waits for"))
        .collect();
    let has = |index, line| {
        waits
            .iter()
            .any(|wait| wait.contains(index) && wait.ends_with(line))
    };
    assert!(
        waits.len() == 2 && has("chore.PRIMARY", ":11)") && has("chore.by_urgency", ":15)"),
        "{report}"
    );

    let gap = "has a shared lock on the gap at the end in hold.PRIMARY";
    assert_reports(
        "hold-after-sum-one-statement",
        1,
        &["waits for an insert", gap, "waits for an insert", gap],
    );
}

#[test]
fn a_cycle_of_three_is_whole_on_either_database() {
    let text = r#"
        setup = ["CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)"]
        [[request]]
        name = "pass"
        count = 3
        steps = [
          { begin = "required" },
          { sql = "UPDATE t SET v = v + 1 WHERE id = :n" },
          { sql = "UPDATE t SET v = v + 1 WHERE id = :n % 3 + 1" },
          { commit = true },
        ]"#;
    for database in ["mysql", "postgresql"] {
        let design = Design::scenario("ring.toml", text)
            .set("database", database)
            .faults("none");
        let story = story(design, "no-deadlock").to_string();
        for (waiter, holder) in [("A", "B"), ("B", "C"), ("C", "A")] {
            let is_its_wait = |line: &&str| line.contains(&format!("deadlock: {waiter} waits for"));
            let wait = story
                .lines()
                .find(is_its_wait)
                .unwrap_or_else(|| panic!("{story}"));
            assert!(
                wait.contains(&format!(" {holder} has")) && wait.ends_with("(ring.toml:9)"),
                "{story}"
            );
        }
    }
}

#[test]
fn a_cycle_of_named_locks_is_whole() {
    let text = r#"
        setup = ["CREATE TABLE t (id INT PRIMARY KEY)"]
        [[request]]
        name = "swap"
        count = 2
        steps = [
          { begin = "required" },
          { sql = "SELECT GET_LOCK(CONCAT('k', :n), 10)" },
          { sql = "SELECT GET_LOCK(CONCAT('k', 3 - :n), 10)" },
          { sql = "INSERT INTO t VALUES (:n)" },
          { sql = "SELECT RELEASE_ALL_LOCKS()" },
          { commit = true },
        ]"#;
    let design = Design::scenario("swap.toml", text).faults("none");
    let story = story(design, "no-deadlock").to_string();
    for wait in [
        "A waits for the named lock 'k2'",
        "B waits for the named lock 'k1'",
    ] {
        let is_it = |line: &str| line.contains(wait) && line.ends_with("(swap.toml:9)");
        assert!(story.lines().any(is_it), "{story}");
    }
}

#[test]
fn a_script_shows_the_command_that_matters() {
    assert_reports(
        "window-entry-named-by-time",
        1,
        &[
            "ZCARD window -> 1; ZADD window ",
            "-> 0, which adds no new member",
        ],
    );
}

#[test]
fn a_dropped_write_is_told_with_why() {
    let dropped = "silently drops INSERT INTO greeting VALUES (";
    let why = "because the transaction that it joined has already ended";
    assert_reports(
        "listener-joins-ended-transaction",
        1,
        &[dropped, why, "COMMIT", dropped, "transaction.toml:12)"],
    );

    let text = r#"
        setup = ["CREATE TABLE t (id INT PRIMARY KEY)"]
        invariant = [{ name = "stored", finally = "(SELECT COUNT(*) FROM t) = :succeeded" }]
        [[request]]
        name = "save"
        count = 2
        steps = [{ begin = "required", read_only = true }, { sql = "INSERT INTO t VALUES (:n)", deferred = true }, { commit = true }]"#;
    let story = story(Design::scenario("save.toml", text).faults("none"), "stored");
    assert_tells(
        &story,
        &[
            "silently drops INSERT INTO t",
            "its transaction is read-only",
        ],
    );
}

#[test]
fn a_deferred_write_has_its_own_line_and_not_that_of_the_commit() {
    let text = r#"
        setup = ["CREATE TABLE t (id INT PRIMARY KEY)"]
        invariant = [{ name = "one", always = "(SELECT COUNT(*) FROM t) <= 1" }]
        [[request]]
        name = "save"
        count = 2
        steps = [
          { begin = "required" },
          { sql = "INSERT INTO t VALUES (:n)", deferred = true },
          { commit = true },
        ]"#;
    let story = story(
        Design::scenario("in/a/folder/save.toml", text).faults("none"),
        "one",
    );
    assert_tells(
        &story,
        &[
            "INSERT INTO t",
            "(save.toml:9)",
            "one is broken",
            "(save.toml:3)",
        ],
    );
}

#[test]
fn safe_data_under_a_lease_holds_with_a_remark() {
    let remark = "Two requests can hold one lock under ";
    assert_reports(
        "safe-data-under-a-lease",
        0,
        &[
            "Held: ",
            remark,
            "no run broke refunded-once or ledger-matches",
        ],
    );
}

#[test]
fn the_longest_reports_of_the_examples_fit_a_screen() {
    for name in ["counter-before-a-queue", "idempotent-top-up"] {
        let text = locklab(&format!("check examples/flows/{name}.toml --seeds 200")).stdout;
        assert!((20..=30).contains(&text.lines().count()), "{text}");
    }
}
