//! `one-at-a-time` finds a lost update in each type of value, and holds once that is mended.

use locklab::model::sim::Rng;
use locklab::{Design, Sampling, Verdict};

/// A column's type, first values that it may have, and the next value after `:old`.
const COLUMNS: [(&str, &[&str], &str); 19] = [
    ("TINYINT", &["0", "-100"], ":old + 1"),
    ("INT UNSIGNED", &["1", "1767225600"], ":old + :n"),
    ("BIGINT", &["1", "1767225600000", "1800000000"], ":old + 1"),
    ("BIGINT UNIQUE", &["1", "2"], ":old + 1"),
    ("BOOLEAN", &["TRUE", "FALSE"], "NOT :old"),
    ("BIT(8)", &["0", "7"], ":old + 1"),
    ("DECIMAL(20,4)", &["0", "1767225600.5"], ":old + 0.0001"),
    ("DOUBLE", &["0.5", "1767225600"], ":old + 0.25"),
    ("FLOAT", &["0.5"], ":old * 2"),
    ("CHAR(36)", &["''", "'2026-01-01'"], "CONCAT(:old, 'x')"),
    ("VARCHAR(200)", &["''", "'a'"], "CONCAT(:old, UUID())"),
    ("TEXT", &["''", "'1767225600'"], "CONCAT(:old, ',', :now)"),
    ("BLOB", &["''"], "CONCAT(:old, :n)"),
    ("ENUM('a','b','c')", &["'a'"], "IF(:old = 'a', 'b', 'c')"),
    ("SET('a','b')", &["''"], "IF(:old = '', 'a', 'a,b')"),
    ("JSON", &["'[]'", "'0'"], "CONCAT('[', :old, ']')"),
    (
        "DATE",
        &["CURDATE()", "'2030-01-31'"],
        ":old + INTERVAL 1 MONTH",
    ),
    (
        "DATETIME(6)",
        &["NOW(6)", "'2020-01-01'"],
        ":old + INTERVAL 1 MICROSECOND",
    ),
    (
        "TIMESTAMP",
        &["NOW()"],
        "GREATEST(:old, NOW()) + INTERVAL 30 DAY",
    ),
];

/// For each type of key, the command that reads `:old`, and the one that writes what follows from it.
const KEYS: [(&str, &str); 9] = [
    ("'GET', #", "'SET', #, '{old + 1}'"),
    ("'GET', #", "'SET', #, '{old}:{now}'"),
    ("'HGET', #, 'f'", "'HSET', #, 'f', '{old + 1}'"),
    ("'HLEN', #", "'HSET', #, 'f{old}', 1"),
    ("'LLEN', #", "'RPUSH', #, '{old}'"),
    ("'SCARD', #", "'SADD', #, '{old}'"),
    ("'ZSCORE', #, 'm'", "'ZADD', #, '{old + 1}', 'm'"),
    ("'ZCARD', #", "'ZADD', #, '{now}', '{old}'"),
    ("'XLEN', #", "'XADD', #, '*', 'number', '{old}'"),
];

#[track_caller]
fn assert_verdict(top: &str, steps: &str, expected: Verdict) {
    let text = format!("{top}\n[[request]]\nname = 'add'\ncount = 2\nsteps = [{steps}]");
    let sampling = Sampling {
        stop_early: true,
        stories: false,
        ..Sampling::of(0..150)
    };
    let design = Design::scenario("flow", &text).faults("none");
    let report = design.property("one-at-a-time").sample(&sampling);
    let report = report.unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(report.verdict, expected, "{text}\n{report}");
}

#[test]
fn in_each_type_of_column() {
    let mut rng = Rng::new(1);
    for (kind, firsts, next) in COLUMNS.into_iter().chain(COLUMNS) {
        let first = rng.among(firsts);
        let column = rng.among(&["v", "order_id", "updated_at", "token"]);
        let top = format!(
            r#"setup = ["CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, {column} {kind})", "INSERT INTO t VALUES (1, {first})"]"#
        );
        for (lock, expected) in [("", Verdict::Violated), ("FOR UPDATE", Verdict::Held)] {
            let steps = format!(
                r#"{{ begin = "required" }}, {{ sql = "SELECT {column} AS old FROM t WHERE id = 1 {lock}" }},
                {{ sql = "UPDATE t SET {column} = {next} WHERE id = 1" }}, {{ commit = true }}"#
            );
            assert_verdict(&top, &steps, expected);
        }
    }
}

#[test]
fn in_each_type_of_key() {
    let mut rng = Rng::new(1);
    for (read, write) in KEYS {
        for expiry in ["", ", { redis = ['EXPIRE', #, 86400] }"] {
            let key = rng.among(&["'k'", "'l.k:k'", "'redisson_k'", "'{l.k}:k'"]);
            let steps = format!(
                "{{ redis = [{read}], into = 'old' }}, {{ set = {{ old = 'COALESCE(:old, 0)' }} }}, {{ redis = [{write}] }}{expiry}"
            );
            let steps = steps.replace('#', key);
            assert_verdict("", &steps, Verdict::Violated);
            let locked = format!(
                "{{ lock = 'redisson-watchdog', key = 'l.k' }}, {steps}, {{ unlock = 'l.k' }}"
            );
            assert_verdict("", &locked, Verdict::Held);
        }
    }
}

#[test]
fn in_a_key_that_has_the_name_of_a_lock() {
    let steps = "{ lock = 'named-lock', key = 'k' }, { unlock = 'k' }, { redis = ['LLEN', 'k'], into = 'old' }, { redis = ['RPUSH', 'k', '{old}'] }";
    assert_verdict("", steps, Verdict::Violated);
}
