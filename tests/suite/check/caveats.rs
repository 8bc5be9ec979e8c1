//! A known difference from the real thing is named in a verdict just when it bears on it.

use locklab::{Design, Report, Verdict};

fn check(text: &str, faults: &str) -> Report {
    let design = Design::scenario("flow", text).faults(faults);
    design.seeds(400).check().unwrap()
}

fn names(report: &Report, words: &str) -> bool {
    assert!(report.caveats.len() <= 1, "{report}");
    report.to_string().contains(words) && !report.caveats.is_empty()
}

/// Two kinds, each of which writes one row of `a` and one of `b`, and none of the other's.
fn crossing(hint: &str) -> String {
    let rows = Vec::from_iter((1..=40).map(|id| format!("({id}, {id}, 0)"))).join(", ");
    let tables = ["a", "b"].map(|table| {
        format!(
            r#""CREATE TABLE {table} (id INT PRIMARY KEY, owner INT, qty INT, KEY (owner))",
            "INSERT INTO {table} VALUES {rows}","#
        )
    });
    let kinds = [("a", "b", 5), ("b", "a", 25)].map(|(first, second, owner)| {
        let update = |table| {
            format!(r#"{{ sql = "UPDATE {table} {hint} SET qty = qty + 1 WHERE owner = {owner}" }}"#)
        };
        let steps = [update(first), update(second)].join(", ");
        format!(
            "[[request]]\nname = '{first}'\ncount = 2\nsteps = [{{ begin = 'required' }}, {steps}, {{ commit = true }}]\n"
        )
    });
    format!("setup = [{}]\n{}", tables.concat(), kinds.concat())
}

#[test]
fn stale_statistics_are_named_if_another_plan_breaks_what_held() {
    let report = check(&crossing(""), "none");
    assert_eq!(report.verdict, Verdict::Held);
    assert!(names(&report, "Another plan breaks no-deadlock"));
    let stale = Design::scenario("flow", &crossing("")).set("statistics", "stale");
    let stale = stale.faults("none").seeds(100).check().unwrap();
    assert_eq!(stale.verdict, Verdict::Violated);

    let pinned = check(&crossing("FORCE INDEX (owner)"), "none");
    assert_eq!((pinned.verdict, pinned.caveats.len()), (Verdict::Held, 0));
}

fn one_statement(rows: impl Iterator<Item = String>, sql: &str) -> Report {
    let rows = Vec::from_iter(rows).join(", ");
    let text = format!(
        r#"setup = ["CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), note VARCHAR(9), qty INT, KEY (name))",
            "INSERT INTO t VALUES {rows}"]
        request = [{{ name = "add", count = 2, steps = [{{ sql = "{sql}" }}] }}]"#
    );
    let report = Design::scenario("flow", &text).faults("none").seeds(16);
    report.check().unwrap()
}

#[test]
fn pages_are_named_if_a_range_of_a_large_table_is_locked() {
    for (count, filter, is_named) in [
        (400, "id < 3", true),
        (400, "id = 3", false),
        (9, "id < 3", false),
    ] {
        let rows = (1..=count).map(|id| format!("({id}, '', '', 0)"));
        let report = one_statement(rows, &format!("UPDATE t SET qty = qty + 1 WHERE {filter}"));
        assert_eq!(
            names(&report, "several pages"),
            is_named,
            "{count} {filter}"
        );
    }
}

#[test]
fn the_order_of_letters_is_named_if_it_is_estimated_and_used() {
    for (name, note, filter, is_named) in [
        ("ђак", "", "", true),
        ("José한", "ђак", "", false),
        ("", "ђак", "AND note <> 'я'", false),
        ("", "ђак", "AND note < 'я'", true),
    ] {
        let rows = [format!("(1, '{name}', '{note}', 0)")].into_iter();
        let sql = format!("UPDATE t SET qty = qty + 1 WHERE id = 1 {filter}");
        let report = one_statement(rows, &sql);
        assert_eq!(names(&report, "their order"), is_named, "{name} {filter}");
    }
}

#[test]
fn kafkas_differences_are_named_where_a_verdict_rests_on_them() {
    let flow = |work: &str| {
        format!(
            r#"setup = ["CREATE TABLE sent (id INT PRIMARY KEY)", "CREATE TABLE got (id INT PRIMARY KEY)"]
            request = [{{ name = "pay", count = 1, steps = [{{ sql = "INSERT INTO sent VALUES (:n)" }}, {{ publish = "paid" }}] }}]
            consumer = [{{ name = "take", topic = "paid", steps = [{{ sql = "INSERT IGNORE INTO got VALUES (1)" }}, {{ work = "{work}" }}] }}]
            invariant = [{{ name = "delivered", finally = "(SELECT COUNT(*) FROM got) = (SELECT COUNT(*) FROM sent)" }}]"#
        )
    };
    let slow = Design::scenario("flow", &flow("6m")).faults("none");
    assert!(names(&slow.seeds(8).check().unwrap(), "Kafka for ever"));
    assert!(check(&flow("1ms"), "none").caveats.is_empty());

    let lost = include_str!("../../data/frameworks/kafka-send-is-asynchronous.toml");
    assert!(names(&check(lost, "drop"), "tries again for two minutes"));
    assert!(check(lost, "crash").caveats.is_empty());

    let listener = include_str!("../../data/frameworks/kafka-slow-listener.toml");
    assert!(names(&check(listener, "pause"), "heartbeat"));
    assert!(check(listener, "crash").caveats.is_empty());
}

#[test]
fn a_key_that_joins_a_date_with_an_hour_is_named() {
    let flow = |layout: &str| {
        format!(
            r#"setup = ["CREATE TABLE report (k VARCHAR(20) PRIMARY KEY)"]
            [[request]]
            name = "run"
            count = 2
            steps = [{{ sql = "INSERT IGNORE INTO report VALUES (DATE_FORMAT(NOW(), '{layout}'))" }}]
            [[invariant]]
            name = "once"
            always = "(SELECT COUNT(*) = COUNT(DISTINCT k) FROM report)""#
        )
    };
    let report = check(&flow("%Y%m%d%H"), "none");
    assert_eq!(report.verdict, Verdict::Held);
    assert!(names(&report, "one hour of one date"));
    assert!(check(&flow("%Y%m%d"), "none").caveats.is_empty());
}
