//! What a verdict says of steps that never ran, of reads that nothing uses, and of its own limits.

use locklab::{Design, Report, Verdict};

use crate::binary::locklab;

const TABLE: &str =
    "setup = ['CREATE TABLE t (id INT PRIMARY KEY, v INT)', 'INSERT INTO t VALUES (1, 0)']";
const ADD: &str = "sql = 'UPDATE t SET v = v + 1 WHERE id = 1'";

/// The steps begin on line 5.
fn check(steps: &str, rest: &str, faults: &str) -> Report {
    let text = format!("{TABLE}\n[[request]]\nname = 'a'\ncount = 2\nsteps = [{steps}]\n{rest}");
    let design = Design::scenario("flow", &text).faults(faults).seeds(200);
    design.check().unwrap()
}

#[track_caller]
fn assert_undecided(report: &Report, property: &str, words: &str) {
    let reason = report.property(property).unwrap().reason.as_deref();
    let is_told = reason.is_some_and(|reason| reason.contains(words));
    assert!(report.verdict == Verdict::Undecided && is_told, "{report}");
}

#[test]
fn a_write_that_no_run_reaches_is_named_unless_the_step_says_so() {
    let steps = |more: &str| format!("{{ {ADD} }},\n{{ {ADD}, if = ':n > 9'{more} }}");
    let report = check(&steps(""), "", "none");
    assert_undecided(&report, "one-at-a-time", "the write on line 6");
    let report = check(&steps(", unreachable = true"), "", "none");
    assert_eq!(report.verdict, Verdict::Held, "{report}");
}

#[test]
fn a_handler_that_only_a_fault_reaches_needs_no_mark() {
    let steps = format!("{{ try = [{{ {ADD} }}], catch = {{ sql = [{{ {ADD} }}] }} }}");
    let report = check(&steps, "", "none");
    assert_eq!(report.verdict, Verdict::Held, "{report}");
    let handler = |report: &Report| {
        let mut rows = report.coverage.iter();
        rows.find(|row| row.step == "catch sql").unwrap().reached
    };
    assert_eq!(handler(&report), 0);
    let report = check(&steps, "", "drop");
    let first = &report.coverage[1];
    assert!(handler(&report) > 0 && first.struck > 0, "{report:#}");
    assert!(0 < first.raced && first.raced < first.reached);
}

#[test]
fn the_counts_are_printed_on_request_and_are_in_the_json() {
    let line = "check tests/data/hidden/write-never-reached.toml --faults none --seeds 50";
    assert!(!locklab(line).stdout.contains("reached  raced  struck"));
    let printed = locklab(&format!("{line} --coverage")).stdout;
    assert!(printed.contains("reached  raced  struck"), "{printed}");
    let json = locklab(&format!("{line} --json")).json();
    let rows = json["coverage"].as_array().unwrap().iter();
    let writes = rows.filter(|row| row["writes"] == true);
    let counts: Vec<_> = writes.map(|row| row["reached"].as_u64().unwrap()).collect();
    assert_eq!(counts, [0, 50, 50]);
}

#[test]
fn a_stale_read_must_be_used_or_be_said_to_be_unused() {
    let steps =
        |key: &str, then: &str| format!("{{ {ADD} }}, {{ sql = 'SELECT v FROM t'{key} }}{then}");
    let report = check(&steps("", ""), "", "none");
    assert_undecided(&report, "one-at-a-time", "`unused = true`");
    assert!(report.to_string().contains("SELECT v FROM t"), "{report}");
    let verdict = |steps: String| check(&steps, "", "none").verdict;
    assert_eq!(verdict(steps(", unused = true", "")), Verdict::Held);
    assert_eq!(
        verdict(steps("", ", { respond = ':v' }")),
        Verdict::Violated
    );
    assert_eq!(
        verdict(steps("", ", { set = { ticket = ':v + 100' } }")),
        Verdict::Undecided
    );
    // A read under the write's own lock cannot be stale.
    let inside = format!(
        "{{ begin = 'required' }}, {}",
        steps("", ", { commit = true }")
    );
    assert_eq!(verdict(inside), Verdict::Held);
}

#[test]
fn an_error_that_every_order_gives_is_no_race_error() {
    let insert = "{ sql = 'INSERT INTO t VALUES (2, :n)' }";
    let verdict = |steps: &str| {
        let report = check(steps, "", "none");
        report.property("no-race-error").unwrap().verdict
    };
    assert_eq!(verdict(insert), Verdict::Held);
    let look = "{ sql = 'SELECT v FROM t WHERE id = 2' }, { return = true, if = ':v IS NOT NULL' }";
    assert_eq!(verdict(&format!("{look}, {insert}")), Verdict::Violated);
}

#[test]
fn finally_says_that_it_has_waited_for_a_ttl() {
    let steps = format!(
        "{{ {ADD} }}, {{ sql = 'SELECT v FROM t' }}, {{ redis = ['SET', 'v', '{{v}}', 'EX', 60] }}"
    );
    let invariant = |when: &str| {
        format!(
            "[[invariant]]\nname = 'fresh'\n{when} = \"COALESCE(REDIS('GET', 'v') = (SELECT v FROM t), TRUE)\""
        )
    };
    assert_undecided(
        &check(&steps, &invariant("finally"), "none"),
        "fresh",
        "`at_rest`",
    );
    let report = check(&steps, &invariant("at_rest"), "none");
    assert_eq!(report.verdict, Verdict::Violated, "{report}");
}

#[test]
fn more_deadlines_than_are_tried_leave_it_undecided() {
    let rows = Vec::from_iter((1..100).map(|day| format!("(NOW() + INTERVAL {day} DAY)")));
    let text = format!(
        "setup = ['CREATE TABLE t (id INT PRIMARY KEY, v INT)', 'INSERT INTO t VALUES (1, 0)',
          'CREATE TABLE due (at DATETIME)', 'INSERT INTO due VALUES {}']
        [[request]]\nname = 'a'\ncount = 2
        steps = [{{ sql = 'UPDATE t SET v = v + (SELECT COUNT(*) FROM due WHERE at < NOW())' }}]",
        rows.join(", ")
    );
    let design = Design::scenario("flow", &text).faults("none").seeds(50);
    assert_undecided(
        &design.check().unwrap(),
        "one-at-a-time",
        "over 64 deadlines",
    );
    let report = design.set("longest-delay", "1h").check().unwrap();
    assert_eq!(report.verdict, Verdict::Held, "{report}");
}
