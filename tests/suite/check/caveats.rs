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

/// Two requests of one kind, on a table `t` with rows 1 and 2. `rest` may begin with keys of the file.
fn flow(columns: &str, steps: &str, rest: &str) -> String {
    format!(
        r#"setup = ["CREATE TABLE t (id INT PRIMARY KEY, v INT DEFAULT 0{columns})", "INSERT INTO t (id) VALUES (1), (2)"]
        request = [{{ name = "run", count = 2, steps = [{steps}] }}]
        {rest}"#
    )
}

fn short_check(text: &str, faults: &str) -> Report {
    let design = Design::scenario("flow", text).faults(faults);
    design.seeds(64).check().unwrap()
}

const ADD: &str = r#"{ sql = "UPDATE t SET v = v + 1 WHERE id = 1" }"#;

#[test]
fn unsure_digits_are_named_where_a_statement_has_them() {
    let columns =
        ", f FLOAT(10,2) DEFAULT 1, d DECIMAL(10,2) DEFAULT 1, s VARCHAR(20) DEFAULT '10:00:00'";
    for (sql, is_named) in [
        ("SELECT f FROM t", true),
        ("SELECT d, s FROM t", false),
        ("SELECT SUM(d / 3) FROM t GROUP BY id", true),
        ("SELECT SUM(d / 4) FROM t GROUP BY id", false),
        ("SELECT SUM(d / 3) FROM t", false),
        ("SELECT TIME(s) FROM t", true),
        ("SELECT TIME('10:00:00') FROM t", false),
    ] {
        let steps = format!(r#"{{ sql = "{sql}" }}, {ADD}"#);
        let report = short_check(&flow(columns, &steps, ""), "none");
        assert_eq!(names(&report, "last digits"), is_named, "{sql}\n{report}");
    }
}

#[test]
fn the_release_of_locks_is_named_if_a_waiter_then_will_not_wait() {
    let skip = r#"{ sql = "SELECT v FROM t WHERE id = 2 FOR UPDATE SKIP LOCKED" }"#;
    for (first, second, is_named) in [(ADD, skip, true), (skip, ADD, false)] {
        let steps = format!("{{ begin = 'required' }}, {first}, {second}, {{ commit = true }}");
        let report = short_check(&flow("", &steps, ""), "none");
        assert_eq!(names(&report, "one by one, so"), is_named, "{report}");
    }
}

#[test]
fn a_listing_is_named_if_redis_has_no_fixed_order_for_it() {
    let long = "x".repeat(65);
    for (fill, list, is_named) in [
        ("'SADD', 'k', 'a', 'b'", "'SMEMBERS', 'k'", true),
        ("'SADD', 'k', '2', '1'", "'SMEMBERS', 'k'", false),
        ("'SADD', 'k', 'a'", "'SMEMBERS', 'k'", false),
        ("'SADD', 'k', 'a', 'b'", "'SUNION', 'k', 'other'", true),
        ("'SADD', 'k', 'a', 'b'", "'SSCAN', 'k', '0'", true),
        ("'HSET', 'k', 'a', '1', 'b', '2'", "'HKEYS', 'k'", false),
        (
            &format!("'HSET', 'k', 'a', '1', 'b', '{long}'"),
            "'HKEYS', 'k'",
            true,
        ),
        ("'MSET', 'a', '1', 'b', '2'", "'KEYS', '*'", true),
        ("'MSET', 'a', '1', 'b', '2'", "'KEYS', 'a*'", false),
    ] {
        let steps = format!("{{ redis = [{fill}] }}, {{ redis = [{list}] }}, {ADD}");
        let report = short_check(&flow("", &steps, ""), "none");
        assert_eq!(
            names(&report, "no fixed order"),
            is_named,
            "{list}\n{report}"
        );
    }
}

#[test]
fn a_loose_trim_is_named_if_the_entries_that_it_spares_fill_a_node() {
    for (bytes, is_named) in [(3000, true), (30, false)] {
        let value = "x".repeat(bytes);
        let add = format!("{{ redis = ['XADD', 's', 'MAXLEN', '~', '1', '*', 'v', '{value}'] }}");
        let report = short_check(&flow("", &format!("{add}, {ADD}"), ""), "none");
        assert_eq!(names(&report, "trimmed with ~"), is_named, "{report}");
    }
}

#[test]
fn an_old_master_is_named_if_the_flow_waits_for_replicas() {
    for (wait, is_named) in [("{ redis = ['WAIT', '1', '100'] },", true), ("", false)] {
        let steps = format!("{{ redis = ['SET', 'k', '1'] }}, {wait} {ADD}");
        let design = Design::scenario("flow", &flow("", &steps, "")).faults("failover");
        let report = design.property("no-deadlock").seeds(64).check().unwrap();
        assert_eq!(names(&report, "old master"), is_named, "{report}");
    }
}

#[test]
fn a_declared_interrupt_is_named_if_its_commit_breaks_what_held() {
    let transfer = |begin: &str| {
        let steps = format!(
            r#"{{ begin = "required"{begin} }}, {ADD}, {{ work = "5ms" }},
            {{ sql = "UPDATE t SET v = v - 1 WHERE id = 2" }}, {{ commit = true }}"#
        );
        let invariant = r#"invariant = [{ name = "sum", always = "(SELECT SUM(v) FROM t) = 0" }]"#;
        Design::scenario("flow", &flow("", &steps, invariant))
            .faults("cancel")
            .seeds(800)
    };
    let report = transfer("").check().unwrap();
    assert_eq!(report.verdict, Verdict::Held);
    assert!(names(&report, "interrupts=declared"), "{report}");
    let declared = transfer("").set("interrupts", "declared").check().unwrap();
    assert_eq!(declared.verdict, Verdict::Violated);

    let stated = transfer("").set("interrupts", "wrapped");
    for design in [stated, transfer(", rollback_for = ['any']")] {
        let report = design.check().unwrap();
        assert_eq!((report.verdict, report.caveats.len()), (Verdict::Held, 0));
    }
}

#[test]
fn a_shared_connection_is_named_if_one_process_breaks_by_a_late_command() {
    // The INCR that was given up lands between another request's SET and GET.
    let steps = r#"{ lock = "monitor", key = "k" }, { redis = ["SET", "v", "0"] }, { redis = ["GET", "v"], into = "v" },
        { sql = "UPDATE t SET v = :v WHERE id = 1" }, { redis = ["INCR", "v"] }, { unlock = "k" }"#;
    let invariant = r#"invariant = [{ name = "reset", always = "(SELECT SUM(v) FROM t) = 0" }]"#;
    let design = Design::scenario("flow", &flow("", steps, invariant));
    let design = design.set("instances", "1").faults("delay").seeds(3000);
    let report = design.clone().check().unwrap();
    assert_eq!(report.verdict, Verdict::Violated);
    assert!(names(&report, "redis-connection=shared"), "{report}");
    let shared = design.set("redis-connection", "shared").check().unwrap();
    assert_ne!(shared.verdict, Verdict::Violated, "{shared}");
}

#[test]
fn redissons_reconnect_is_named_if_only_an_outage_breaks_it() {
    let steps = format!(
        r#"{{ try = [{{ lock = "redisson", key = "k{{n}}", lease = "5s" }}, {{ unlock = "k{{n}}" }}], catch = {{ lock-not-held = [], any = [{ADD}] }} }}"#
    );
    let invariant = r#"invariant = [{ name = "served", always = "(SELECT SUM(v) FROM t) = 0" }]"#;
    let text = flow("", &steps, invariant) + "\nsettings = { unlock = 'bare' }";
    for (faults, is_named) in [("partition", true), ("drop", false)] {
        let report = check(&text, faults);
        assert_eq!(report.verdict, Verdict::Violated);
        assert_eq!(names(&report, "tries to connect"), is_named, "{report}");
    }
}
