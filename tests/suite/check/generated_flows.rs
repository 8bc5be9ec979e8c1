//! Sampling and exhaustive search are written apart, so each is a check on the other.

use std::time::Duration;

use locklab::model::sim::Rng;
use locklab::{Design, Exploring, Sampling, Verdict};

use crate::table::effort;

const DEFAULT_SEEDS: u64 = 10_000;

/// Each reads, or writes, or does both with a gap between.
const WORK: [&str; 10] = [
    "{ sql = 'SELECT v FROM t WHERE id = 1' }, { sql = 'UPDATE t SET v = :v + 1 WHERE id = 1' }",
    "{ sql = 'SELECT v FROM t WHERE id = 1 FOR UPDATE' }, { sql = 'UPDATE t SET v = :v + 1 WHERE id = 1' }",
    "{ sql = 'UPDATE t SET v = v + 1 WHERE id = 1' }",
    "{ sql = 'UPDATE t SET v = v - 1 WHERE id = 2 AND v > 0' }",
    "{ sql = 'SELECT COUNT(*) AS c FROM seat' }, { sql = 'INSERT INTO seat (who) VALUES (:n)', if = ':c = 0' }",
    "{ redis = ['INCR', 'c'], into = 'c' }, { sql = 'INSERT INTO seat (who) VALUES (:n)', if = ':c = 1' }",
    "{ redis = ['SET', 'k', 1, 'NX', 'PX', 900], into = 'ok' }, { sql = 'INSERT INTO seat (who) VALUES (:n)', if = ':ok IS NOT NULL' }",
    "{ sql = 'SELECT v FROM t WHERE id = 2' }, { sql = 'UPDATE t SET v = v - 1 WHERE id = 2', if = ':v > 0' }",
    "{ sql = 'SELECT v FROM t WHERE id = 1' }, { sql = 'UPDATE t SET v = :v + 1 WHERE id = 1 AND v = :v', deferred = true, versioned = true }",
    "{ sql = 'DELETE FROM seat WHERE who = 0' }",
];

/// What stands before and after some steps.
const WRAPPERS: [(&str, &str); 8] = [
    ("{ begin = 'required' }, ", ", { commit = true }"),
    (
        "{ begin = 'required', isolation = 'read-committed' }, ",
        ", { commit = true }",
    ),
    (
        "{ begin = 'required', isolation = 'serializable' }, ",
        ", { commit = true }",
    ),
    (
        "{ lock = 'redisson', key = 'l', lease = '3s', wait = '1s' }, ",
        ", { unlock = 'l' }",
    ),
    ("{ lock = 'named-lock', key = 'm' }, ", ", { unlock = 'm' }"),
    ("{ lock = 'monitor', key = 'o' }, ", ", { unlock = 'o' }"),
    (
        "{ retry = 2, on = ['optimistic', 'deadlock'], do = [",
        "] }",
    ),
    ("{ try = [", "], catch = { sql = [] } }"),
];

/// The same, where a clock decides: a lease in a column, a cooldown, a heartbeat that ages, and a window.
const TIMED: [(&str, &str); 4] = [
    (
        "{ sql = 'UPDATE lease SET ends = NOW(3) + INTERVAL 2 SECOND WHERE ends <= NOW(3)' }, { return = true, if = ':changed = 0' }, ",
        ", { sql = 'UPDATE lease SET ends = NOW(3)' }",
    ),
    (
        "{ set = { t = ':now' } }, { sql = 'UPDATE lease SET stamp = :t WHERE stamp < :t - 4000' }, { return = true, if = ':changed = 0' }, ",
        "",
    ),
    (
        "{ sql = 'SELECT stamp FROM lease' }, { return = true, if = ':now - :stamp < 60000' }, { sql = 'UPDATE lease SET stamp = :now' }, ",
        ", { sql = 'UPDATE lease SET stamp = 0' }",
    ),
    (
        "{ sql = 'SELECT NOW(3) > ends + INTERVAL 1 HOUR AS is_open FROM lease' }, { return = true, if = 'NOT :is_open' }, ",
        "",
    ),
];

const FAULTS: [&str; 9] = [
    "none", "none", "pause", "slow", "crash", "drop", "throw", "cancel", "delay",
];

fn generated(seed: u64, reads_clock: bool) -> (String, &'static str) {
    let mut rng = Rng::new(seed);
    let mut text = "setup = [
        'CREATE TABLE t (id INT PRIMARY KEY, v INT)', 'INSERT INTO t VALUES (1, 0), (2, 1)',
        'CREATE TABLE seat (id INT AUTO_INCREMENT PRIMARY KEY, who INT)',
        'CREATE TABLE lease (ends DATETIME(3), stamp BIGINT)', 'INSERT INTO lease VALUES (NOW(3), 0)']
        invariant = [
          { name = 'one-seat', always = '(SELECT COUNT(*) FROM seat) <= 1' },
          { name = 'in-stock', always = '(SELECT v FROM t WHERE id = 2) >= 0' },
          { name = 'counted', finally = '(SELECT v FROM t WHERE id = 1) <> 1' },
        ]\n"
    .to_owned();
    let kinds = rng.among(&[1, 1, 2]);
    for kind in 0..kinds {
        let work: Vec<_> = (0..=rng.up_to(1)).map(|_| rng.among(&WORK)).collect();
        let mut steps = work.join(", ");
        for _ in 0..rng.up_to(2) {
            let (before, after) = rng.among(&WRAPPERS);
            steps = format!("{before}{steps}{after}");
        }
        if reads_clock {
            let (before, after) = rng.among(&TIMED);
            steps = format!("{before}{steps}{after}");
        }
        text += &format!(
            "[[request]]\nname = 'r{kind}'\ncount = {}\nsteps = [{steps}]\n",
            2 / kinds
        );
    }
    match reads_clock && rng.one_in(4) {
        true => (text, rng.among(&["clock-jump", "clock-skew"])),
        false => (text, rng.among(&FAULTS)),
    }
}

#[test]
fn check_finds_what_explore_finds_and_explore_holds_nothing_that_check_breaks() {
    let (mut broken, mut wrong) = (0, Vec::new());
    let first = effort("LOCKLAB_FIRST_FLOW", 0);
    for seed in first..first + effort("LOCKLAB_FLOWS", 6) {
        let (text, faults) = generated(seed, seed % 3 > 0);
        let design = Design::scenario("flow", &text).faults(faults);
        let bounds = Exploring {
            seeds: 0,
            stories: false,
            timeout: Duration::MAX,
            ..Exploring::default()
        };
        let explored = design
            .explore_within(&bounds)
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
        let is_complete = explored.exploration.as_ref().unwrap().complete;
        let quick = Sampling {
            stories: false,
            ..Sampling::of(0..300)
        };
        let within_bounds = design.clone().max_faults(1).sample(&quick).unwrap();
        for (property, sampled) in explored.properties.iter().zip(&within_bounds.properties) {
            let is_found = || {
                let sampling = Sampling {
                    stop_early: true,
                    ..Sampling {
                        seeds: 0..DEFAULT_SEEDS,
                        ..quick.clone()
                    }
                };
                design
                    .clone()
                    .property(&property.name)
                    .sample(&sampling)
                    .unwrap()
                    .verdict
                    == Verdict::Violated
            };
            broken += u32::from(property.verdict == Verdict::Violated);
            let missed_by = match (property.verdict, sampled.verdict) {
                (Verdict::Violated, Verdict::Violated) => continue,
                (Verdict::Violated, _) if !is_found() => "check",
                (Verdict::Held | Verdict::Undecided, Verdict::Violated) if is_complete => "explore",
                _ => continue,
            };
            wrong.push(format!(
                "{missed_by} misses {} under {faults} in flow {seed}:\n{text}",
                property.name
            ));
        }
    }
    assert!(
        broken > 2 && wrong.is_empty(),
        "{broken} broken\n{}",
        wrong.join("\n")
    );
}

/// In each, a sender gives up on a call, and that takes effect in the midst of the next request.
#[test]
fn check_finds_a_call_that_outlives_its_sender() {
    let release = "no-foreign-release";
    for (seed, property) in [(83, release), (337, release), (414, "one-seat")] {
        let (text, faults) = generated(seed, false);
        let design = Design::scenario("flow", &text).faults(faults);
        let sampling = Sampling {
            stop_early: true,
            ..Sampling::of(0..DEFAULT_SEEDS)
        };
        let report = design.property(property).sample(&sampling).unwrap();
        assert_eq!(report.verdict, Verdict::Violated, "{text}");
        let story = report.property(property).unwrap().story.as_ref().unwrap();
        assert_eq!(story.faults.len(), 1, "{text}");
    }
}

/// The second request reads its process's clock before it sends anything.
#[test]
fn check_finds_a_jump_of_an_idle_process() {
    let (text, _) = generated(50_068, true);
    let design = Design::scenario("flow", &text).faults("clock-jump");
    let report = design.property("mutual-exclusion").seeds(3000).check();
    assert_eq!(report.unwrap().verdict, Verdict::Violated, "{text}");
}
