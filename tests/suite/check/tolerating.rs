//! What keeps a failure from deciding a file's verdict, and what must not.

use std::time::Duration;

use locklab::{Design, Exploring, Report, Verdict};
use locklab_sim::Fault;

/// The lock can run out, and the count does not need it.
const COUNTER: &str = r#"
    setup = ["CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0)"]
    [[request]]
    name = "add"
    count = 3
    steps = [
      { lock = "redisson", key = "k", wait = "2s", lease = "1s" },
      { sql = "SELECT v FROM t WHERE id = 1" },
      { refuse_if = ":v >= 2" },
      { sql = "UPDATE t SET v = v + 1 WHERE id = 1 AND v < 2" },
      { unlock = "k" },
    ]
    [[invariant]]
    name = "at-most-two"
    always = "(SELECT v FROM t WHERE id = 1) <= 2"
"#;

fn design(text: &str) -> Design {
    Design::scenario("counter.toml", text).seeds(1000)
}

/// A busy machine must not make it undecided.
fn explored(design: &Design) -> Report {
    let bounds = Exploring {
        timeout: Duration::from_secs(3600),
        more_schedules: 0,
        seeds: 100,
        ..Exploring::default()
    };
    design.explore_within(&bounds).unwrap()
}

fn unguarded() -> String {
    COUNTER.replace(" AND v < 2", "")
}

fn broken(report: &Report) -> Vec<&str> {
    report.violations().map(|own| own.name.as_str()).collect()
}

#[test]
fn two_holders_under_a_fault_are_a_remark_while_the_invariants_hold() {
    let design = design(COUNTER).faults("pause");
    for report in [design.check().unwrap(), explored(&design)] {
        assert_eq!(report.verdict, Verdict::Held, "{report}");
        assert_eq!(report.unharmed_by_two_holders, ["at-most-two"], "{report}");
    }
    design.assert_holds();
    assert_eq!(
        broken(&design.property("mutual-exclusion").check().unwrap()),
        ["mutual-exclusion"]
    );
}

#[test]
fn two_holders_decide_if_data_breaks_or_no_fault_is_needed_or_nothing_judges_the_faults() {
    let check = |text: &str| design(text).faults("pause").check().unwrap();
    assert_eq!(
        broken(&check(&unguarded())),
        ["at-most-two", "mutual-exclusion"]
    );
    let monitors = COUNTER.replace(
        r#""redisson", key = "k", wait = "2s", lease = "1s""#,
        r#""monitor", key = "k""#,
    );
    assert_eq!(broken(&check(&monitors)), ["mutual-exclusion"]);
    assert_eq!(
        broken(&explored(&design(&monitors).faults("pause"))),
        ["mutual-exclusion"]
    );
    assert_eq!(
        broken(&check(&format!("{COUNTER}without_faults = true"))),
        ["mutual-exclusion"]
    );
}

#[test]
fn two_holders_do_not_let_an_invariant_pass_that_cannot_break() {
    let report = design(&COUNTER.replace("<= 2", "<= 200"))
        .faults("pause")
        .check()
        .unwrap();
    assert_eq!(report.verdict, Verdict::Undecided, "{report}");
}

#[test]
fn a_tolerated_fault_is_left_out_unless_it_is_named_and_still_gets_a_line() {
    let text = include_str!("../../data/stories/remove-then-push.toml");
    let others = Fault::ALL
        .into_iter()
        .filter(|fault| *fault != Fault::ClockSkew);
    let names: Vec<_> = others.map(Fault::name).collect();
    let all_but_skew = design(&format!("tolerate = {names:?}\n{text}"));
    let report = all_but_skew.check().unwrap();
    assert_eq!(
        (report.verdict, &report.faults[..]),
        (Verdict::Held, &[Fault::ClockSkew][..]),
        "{report}"
    );
    assert_eq!(report.tolerated.broken_by_faults, ["each-job-is-somewhere"]);
    assert_eq!(
        report.to_string().matches("Tolerated").count(),
        1,
        "{report}"
    );
    assert_eq!(
        all_but_skew.faults("crash").check().unwrap().verdict,
        Verdict::Violated
    );

    let report = design(&format!("tolerate = ['throw', 'restart']\n{text}"))
        .check()
        .unwrap();
    assert_eq!(
        report.violation().unwrap().story.as_ref().unwrap().faults,
        [Fault::Crash]
    );
}

#[test]
fn a_tolerated_property_gets_a_line_and_hides_no_other() {
    let design =
        design(&format!("tolerate = ['mutual-exclusion']\n{}", unguarded())).faults("pause");
    let report = design.check().unwrap();
    assert_eq!(broken(&report), ["at-most-two"]);
    assert!(
        report
            .to_string()
            .contains("Tolerated: mutual-exclusion breaks under a pause.\n"),
        "{report}"
    );
    assert_eq!(
        broken(&design.property("mutual-exclusion").check().unwrap()),
        ["mutual-exclusion"]
    );
}

#[test]
fn only_faults_and_built_in_properties_can_be_tolerated() {
    let error = |name: &str| {
        design(&format!("tolerate = ['{name}']\n{COUNTER}"))
            .check()
            .unwrap_err()
            .to_string()
    };
    assert!(error("at-most-two").contains("an invariant cannot be tolerated"));
    assert!(error("fail-over").contains("Did you mean \"failover\""));
}

#[test]
fn every_mended_example_holds() {
    let files = std::fs::read_dir("examples/flows")
        .unwrap()
        .map(|entry| entry.unwrap().path().display().to_string());
    let mended: Vec<_> = files
        .filter(|path| path.ends_with("-mended.toml"))
        .collect();
    assert!(mended.len() >= 9);
    for path in mended {
        Design::new(&path).seeds(300).assert_holds();
    }
}

#[test]
fn a_wait_of_weeks_does_not_draw_an_outage_out_past_the_step_budget() {
    let design = Design::new("tests/data/stories/safe-data-under-a-lease.toml");
    design.faults("restart").seeds(2500).assert_holds();
}
