//! Scenario files: their verdicts, and what their steps mean.

use std::time::Duration;

use locklab::{Comparing, Counterexample, Design, Exploring, Sampling, Verdict};

use crate::binary::{locklab, locklab_in};

pub const OUTSIDE: &str = include_str!("../../../examples/coupon-lock-outside.toml");

const TABLE: &str = r#"setup = ["CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT)"]"#;

/// Three requests of these steps, against the table `t`.
fn flow(steps: &str, invariant: &str) -> Design {
    let request = format!("[[request]]\nname = 'r'\ncount = 3\nsteps = [{steps}]");
    Design::scenario(
        "flow",
        &format!("{TABLE}\n{request}\n[[invariant]]\nname = 'it'\n{invariant}"),
    )
}

#[track_caller]
fn verdict(design: Design, faults: &str, property: &str, seeds: u64) -> Verdict {
    let sampling = Sampling {
        stories: false,
        stop_early: true,
        ..Sampling::of(0..seeds)
    };
    let report = design.faults(faults).property(property).sample(&sampling);
    report.unwrap_or_else(|error| panic!("{error}")).verdict
}

#[track_caller]
fn assert_ends_with(steps: &str, finally: &str) {
    let design = flow(steps, &format!("finally = \"{finally}\""));
    design.faults("none").seeds(20).assert_holds();
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_report() {
    let folder = tempfile::tempdir().unwrap();
    let clean = include_str!("../../../examples/payment-dedupe.toml");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let reports = [clean.as_bytes(), windows.as_bytes(), &utf16].map(|bytes| {
        std::fs::write(folder.path().join("결제.toml"), bytes).unwrap();
        locklab_in(
            folder.path(),
            "check 결제.toml --faults failover --seeds 100",
        )
        .stdout
    });
    assert!(reports[0].contains("'결제 완료 café'"), "{}", reports[0]);
    assert!(reports.iter().all(|report| *report == reports[0]));
}

#[test]
fn pasted_sql_works_as_it_is() {
    let design = Design::scenario("pasted", include_str!("pasted.toml"));
    assert_eq!(verdict(design.clone(), "none", "잔액", 50), Verdict::Held);
    assert_eq!(
        verdict(design.strategy("none"), "none", "잔액", 50),
        Verdict::Violated
    );
}

#[test]
fn init_writes_a_file_whose_advice_works_and_never_overwrites() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scenario.toml");
    assert_eq!(locklab_in(folder.path(), "init").code, 0);
    let starter = std::fs::read_to_string(&path).unwrap();
    let of = |text: &str| Design::scenario("starter", text);
    assert_eq!(
        verdict(of(&starter), "none", "not-oversold", 50),
        Verdict::Violated
    );
    let row_lock = starter.replace(
        "WHERE id = :product\" },\n  # if",
        "WHERE id = :product FOR UPDATE\" },\n  # if",
    );
    assert_eq!(
        verdict(of(&row_lock), "all", "not-oversold", 100),
        Verdict::Held
    );

    std::fs::write(&path, "mine").unwrap();
    let again = locklab_in(folder.path(), "init");
    assert!(again.code == 2 && again.stderr.contains("exists already"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "mine");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_counterexample_replays_when_its_file_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("coupon.toml");
    std::fs::write(&file, OUTSIDE).unwrap();
    let line =
        "check coupon.toml --faults pause --property mutual-exclusion --seeds 60 --save run.json";
    assert_eq!(locklab_in(folder.path(), line).code, 1);
    std::fs::remove_file(&file).unwrap();
    assert_eq!(locklab_in(folder.path(), "replay run.json").code, 1);
    let saved = Counterexample::load(folder.path().join("run.json")).unwrap();
    assert_eq!(
        (saved.story.requests, saved.scenario.file.as_deref()),
        (2, Some(OUTSIDE))
    );
}

#[test]
fn explore_takes_a_file_with_its_own_counts() {
    let text = OUTSIDE
        .replace("count = 6", "count = 2")
        .replace("VALUES (1, 0, 3)", "VALUES (1, 0, 1)")
        .replace("instances = 2", "arrival = '0s'");
    let design = Design::scenario("two", &text)
        .strategy("monitor")
        .set("instances", 1);
    let bounds = Exploring {
        seeds: 0,
        timeout: Duration::MAX,
        ..Exploring::default()
    };
    let report = design.faults("none").explore_within(&bounds).unwrap();
    assert_eq!((report.verdict, report.requests), (Verdict::Held, 2));
}

#[test]
fn settings_override_the_file_and_its_lock_steps() {
    let design = || Design::scenario("coupon", OUTSIDE).set("work", "1s");
    assert_eq!(
        verdict(design(), "none", "mutual-exclusion", 20),
        Verdict::Held
    );
    assert_eq!(
        verdict(design().set("lease", "500ms"), "none", "quota", 20),
        Verdict::Violated
    );
    let times_out = |wait| verdict(design().set("wait", wait), "none", "no-lock-timeout", 20);
    assert_eq!(
        [times_out("1s"), times_out("10s")],
        [Verdict::Violated, Verdict::Held]
    );

    let text = OUTSIDE.replace("instances = 2", "instances = 1\npause = '9s'\nrate = 50");
    let monitor = || {
        Design::scenario("coupon", &text)
            .strategy("monitor")
            .set("arrival", "0s")
    };
    assert_eq!(verdict(monitor(), "none", "quota", 20), Verdict::Held);
    assert_eq!(
        verdict(monitor().set("instances", 2), "none", "quota", 20),
        Verdict::Violated
    );
    let ignored = locklab("check examples/payment-dedupe.toml --set lease=1s");
    assert!(ignored.code == 2 && ignored.stderr.contains("would ignore the setting lease"));
}

#[test]
fn every_lock_can_stand_in_a_file() {
    let comparing = Comparing {
        cost_seeds: 1,
        ..Comparing::with_seeds(20)
    };
    let comparison = Design::scenario("coupon", OUTSIDE)
        .faults("none")
        .compare(&comparing)
        .unwrap();
    let breaks = |strategy, property| {
        comparison
            .safety
            .cell(strategy, None)
            .unwrap()
            .breaks(property)
            .is_some()
    };
    assert_eq!(
        comparison.costs.len(),
        locklab::catalogue::LOCKS
            .iter()
            .filter(|lock| !lock.name.starts_with("advisory"))
            .count()
    );
    assert!(
        breaks("none", "quota")
            && !breaks("redlock", "quota")
            && !breaks("zookeeper-fenced", "quota")
    );
    // Its release is part of the transaction, so a refusal rolls it back.
    assert!(
        breaks("lock-table-release-joins", "no-leaked-lock")
            && !breaks("lock-table", "no-leaked-lock")
    );
}

#[test]
fn variables_come_from_rows_writes_redis_and_the_clock() {
    let insert = |value: &str| format!("{{ sql = 'INSERT INTO t (v) VALUES ({value})' }}");
    let sum_is = |steps: &str, value: &str, sum: i64| {
        assert_ends_with(
            &format!("{steps} {}", insert(value)),
            &format!("(SELECT SUM(v) FROM t) = {sum}"),
        );
    };
    sum_is("", ":n", 6);
    sum_is(
        "{ sql = 'SELECT COUNT(*) + 5 AS N FROM t WHERE id < 0' },",
        ":n",
        15,
    );
    sum_is("{ sql = 'SELECT * FROM t WHERE id < 0' },", ":v IS NULL", 3);
    sum_is("{ sql = 'DELETE FROM t WHERE id < 0' },", ":changed + 1", 3);
    sum_is("{ redis = ['INCRBY', 'k', 10], into = 'k' },", ":k", 60);
    sum_is("{ redis = ['GET', 'k'], into = 'k' },", ":k IS NULL", 3);
    sum_is(
        "{ redis = ['INCR', 'k'], into = 'k', if = ':n = 2' },",
        "COALESCE(:k, 10)",
        21,
    );
    sum_is(
        "{ redis = ['MSET', 'a', 9, 'b', 10] }, { redis = ['GET', 'a'], into = 'a' }, { redis = ['GET', 'b'], into = 'b' },",
        ":a < :b",
        3,
    );
    sum_is(
        "{ sql = 'SELECT :now AS began' }, { work = '2s' },",
        ":now - :began BETWEEN 2000 AND 2020",
        3,
    );
    sum_is(
        "{ sql = 'SELECT NOW() AS began' }, { work = '3s' }, { refuse_if = 'NOW() <= :began' },",
        "1",
        3,
    );
}

#[test]
fn a_refusal_rolls_back_what_is_open_and_releases_what_is_held() {
    let steps = "{ lock = 'setnx', key = 'k' }, { begin = 'required' },
        { sql = 'INSERT INTO t (v) VALUES (1)' },
        { begin = 'REQUIRES_NEW' }, { sql = 'INSERT INTO t (v) VALUES (10)' }, { commit = true },
        { refuse_if = ':n > 1' },
        { begin = 'nested' }, { sql = 'INSERT INTO t (v) VALUES (100)' }, { commit = true },
        { commit = true }, { unlock = 'k' }";
    assert_ends_with(steps, "(SELECT SUM(v) FROM t) = 131 AND :succeeded = 1");
}

#[test]
fn kinds_share_the_numbers_and_the_load() {
    let kind = |name, count, v| {
        format!(
            "[[request]]\nname = '{name}'\ncount = {count}\nsteps = [{{ sql = 'INSERT INTO t VALUES (:n, {v})' }}]\n"
        )
    };
    let invariant = "[[invariant]]\nname = 'it'\nfinally = '(SELECT MAX(id) FROM t WHERE v = 1) * 3 = (SELECT MAX(id) FROM t WHERE v = 2)'";
    let design = Design::scenario(
        "kinds",
        &format!("{TABLE}\n{}{}{invariant}", kind("a", 1, 1), kind("b", 2, 2)),
    );
    let report = design
        .set("requests", 12)
        .faults("none")
        .seeds(10)
        .check()
        .unwrap();
    assert_eq!(
        (report.verdict, report.settings["count.b"].as_str()),
        (Verdict::Held, "8")
    );
}

#[test]
fn succeeded_and_unknown_bound_the_truth_under_every_fault() {
    let bounded =
        |count: &str| format!("finally = '{count} BETWEEN :succeeded AND :succeeded + :unknown'");
    let rows = bounded("(SELECT COUNT(*) FROM t)");
    let insert = "{ sql = 'INSERT INTO t (v) VALUES (1)' }";
    let afterwards = "{ work = '5ms' }, { redis = ['DEL', 'cache'] }";
    for steps in [
        format!("{insert}, {afterwards}"),
        format!("{{ begin = 'required' }}, {insert}, {{ commit = true }}, {afterwards}"),
    ] {
        assert_eq!(
            verdict(flow(&steps, &rows), "all", "it", 500),
            Verdict::Held
        );
        let exact = flow(&steps, "finally = '(SELECT COUNT(*) FROM t) = :succeeded'");
        assert_eq!(verdict(exact, "drop", "it", 500), Verdict::Violated);
    }
    let tickets =
        "{ redis = ['INCR', 'k'], into = 'k' }, { sql = 'INSERT INTO t (v) VALUES (:k)' }";
    let highest = "finally = '(SELECT COALESCE(MAX(v), 0) FROM t) <= :succeeded + :unknown'";
    assert_ne!(
        verdict(flow(tickets, highest), "crash,throw,cancel", "it", 500),
        Verdict::Violated
    );
}

#[test]
fn slow_and_throw_strike_between_any_steps() {
    let locked = flow(
        "{ lock = 'setnx', key = 'k' }, { work = '1ms' }, { unlock = 'k' }",
        "always = '1'",
    );
    assert_eq!(
        verdict(locked, "slow", "mutual-exclusion", 200),
        Verdict::Violated
    );
    let steps =
        "{ sql = 'INSERT INTO t (v) VALUES (1)' }, { sql = 'INSERT INTO t (v) VALUES (-1)' }";
    let balanced = "finally = '(SELECT COALESCE(SUM(v), 0) FROM t) = 0'";
    assert_eq!(
        verdict(flow(steps, balanced), "throw", "it", 200),
        Verdict::Violated
    );
    let atomic = format!("{{ begin = 'required' }}, {steps}, {{ commit = true }}");
    assert_eq!(
        verdict(flow(&atomic, balanced), "throw", "it", 200),
        Verdict::Held
    );
}

#[test]
fn null_is_no_breach_until_an_invariant_has_been_true() {
    let steps =
        "{ sql = 'INSERT INTO t (v) VALUES (NULL)' }, { sql = 'INSERT INTO t (v) VALUES (1)' }";
    let judged = |steps: &str, always| verdict(flow(steps, always), "none", "it", 20);
    assert_eq!(
        judged(
            &format!("{{ begin = 'required' }}, {steps}, {{ commit = true }}"),
            "always = '(SELECT SUM(v) * 2 - COUNT(*) FROM t) = 0'"
        ),
        Verdict::Held
    );
    assert_eq!(
        judged(steps, "always = '(SELECT v FROM t WHERE id = 99) <= 3'"),
        Verdict::Undecided
    );
    let emptied = format!("{steps}, {{ sql = 'DELETE FROM t' }}");
    assert_eq!(
        judged(&emptied, "always = '(SELECT SUM(v) FROM t) <= 3'"),
        Verdict::Violated
    );
}

#[test]
fn a_story_is_not_shrunk_to_too_few_requests_for_its_invariant() {
    let steps = "{ sql = 'SELECT COUNT(*) AS seen FROM t' }, { sql = 'INSERT INTO t (v) VALUES (:seen + 1)' }";
    let design = flow(steps, "finally = '(SELECT MAX(v) FROM t) = 3'");
    assert_eq!(design.faults("none").assert_breaks("it").requests, 3);
}

#[test]
fn the_example_in_the_manual_breaks_as_it_says() {
    let page = include_str!("../../../docs/guide/2-scenario-file.md");
    let example = page
        .split("```")
        .find_map(|block| block.strip_prefix("toml"))
        .unwrap();
    assert_eq!(
        verdict(Design::scenario("manual", example), "none", "quota", 50),
        Verdict::Violated
    );
}
