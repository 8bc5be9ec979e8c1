//! A report opens with the answer, and says what each verdict needs or assumes.

use crate::binary::locklab;

fn lines_of(line: &str) -> Vec<String> {
    locklab(line).stdout.lines().map(str::to_owned).collect()
}

#[track_caller]
fn line_with<'a>(lines: &'a [String], start: &str) -> &'a str {
    let found = lines.iter().find(|line| line.trim().starts_with(start));
    found.unwrap_or_else(|| panic!("no line starts with {start:?} in {lines:#?}"))
}

#[test]
fn a_violated_file_gets_what_breaks_its_cause_and_the_command_that_mends_it() {
    let arguments = "examples/coupon-lock-inside.toml --faults pause";
    let lines = lines_of(&format!("check {arguments} --seeds 200 --verbose"));
    assert_eq!(
        lines[0],
        "VIOLATED: examples/coupon-lock-inside.toml breaks quota and issued-matches-claims with no fault. \
        It also breaks mutual-exclusion."
    );
    assert!(lines[1].contains("its SELECT misses"), "{lines:#?}");
    assert!(
        lines[1].ends_with("releases coupon:1 before it commits."),
        "{lines:#?}"
    );
    assert_eq!(lines[3], format!("Next: locklab fix {arguments}"));
    assert!(line_with(&lines, "quota ").contains("VIOLATED  with no fault"));
    assert!(line_with(&lines, "mutual-exclusion ").contains("VIOLATED  needs a pause (in "));
}

#[test]
fn a_built_in_design_gets_the_faults_that_it_needs_and_its_lesson() {
    let check =
        "check first-come --set requests=4 --set capacity=1 --seeds 300 --property capacity";
    let lines = lines_of(&format!(
        "{check} --strategy redisson --faults slow,pause,throw"
    ));
    assert!(
        lines[0].ends_with("breaks capacity under a slow call or a pause."),
        "{lines:#?}"
    );
    assert!(
        lines[1].contains("because group:23 expires while"),
        "{lines:#?}"
    );
    assert_eq!(lines[3], "Next: locklab lesson lease-runs-out");
    let lines = lines_of(&format!("{check} --strategy monitor --faults none"));
    assert_eq!(
        line_with(&lines, "Next"),
        "Next: locklab lesson one-monitor-per-process"
    );
    let lines = lines_of(&format!("{check} --strategy setnx --faults slow"));
    assert!(line_with(&lines, "Next").starts_with("Next: locklab "));
}

#[test]
fn hazards_take_one_line_unless_they_are_asked_for() {
    let check = "check first-come --strategy serializable --faults none --set requests=4 --set capacity=2 --seeds 40";
    let lines = lines_of(&format!("{check} --verbose"));
    assert!(line_with(&lines, "Hazards").contains("no-deadlock"));
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.contains("no-deadlock"))
            .count(),
        1
    );
    assert!(
        lines.iter().all(|line| !line.contains("VIOLATED")),
        "{lines:#?}"
    );
    let lines = lines_of(&format!("{check} --hazards"));
    assert!(line_with(&lines, "no-deadlock ").contains("VIOLATED  with no fault"));
}

#[test]
fn held_says_what_it_assumed_and_how_many_it_turned_away() {
    let lines = lines_of(
        "check first-come --strategy redisson --faults throw --seeds 60 --set requests=10 --set capacity=1 \
        --set longest-delay=3s --verbose",
    );
    assert!(
        lines[0].starts_with("Held: first-come with redisson kept capacity"),
        "{lines:#?}"
    );
    assert!(
        lines[1].starts_with("Only ") && lines[1].ends_with("no seat is left."),
        "{lines:#?}"
    );
    let assumed = line_with(&lines, "Held assumes");
    for part in [
        "10 requests on 2 processes",
        "capacity=1",
        "the fault throw",
        "no delay over 3s",
        "one Redis",
        "pool=10",
    ] {
        assert!(assumed.contains(part), "{assumed}");
    }
    assert!(line_with(&lines, "join ").contains("% refused"));
    assert!(line_with(&lines, "why: ").contains("no seat is left ("));
}

#[test]
fn undecided_opens_with_why() {
    let lines =
        lines_of("check first-come --strategy redisson --faults none --set requests=3 --seeds 5");
    assert!(
        lines[0].starts_with("Undecided: nothing broke"),
        "{lines:#?}"
    );
    assert!(
        lines[0].contains("capacity: no run had more contenders"),
        "{lines:#?}"
    );
}

#[test]
fn the_first_lines_name_the_servers_and_only_the_bounds_that_were_chosen() {
    let checked = |options: &str| {
        let lines = lines_of(&format!("check {options} --seeds 20"));
        line_with(&lines[..5.min(lines.len())], "Checked: ").to_owned()
    };
    let joins = "first-come --strategy redisson --set requests=4";
    assert_eq!(
        checked(&format!("{joins} --faults failover --set pool=3")),
        "Checked: 4 requests on 2 processes; MySQL 8.4 at repeatable read; Redis with a replica; capacity=20 pool=3; \
        the fault failover."
    );
    let on_postgresql = checked(&format!("{joins} --faults none --set database=postgresql"));
    assert!(
        on_postgresql.contains("PostgreSQL 18 at read committed; one Redis;"),
        "{on_postgresql}"
    );
    // Its inner `begin` names no level, and joins the outer one.
    let named = checked("tests/data/stories/safe-data-under-a-lease.toml");
    assert!(named.contains("MySQL 8.4 at read committed;"), "{named}");
    assert!(!checked("tests/data/stories/remove-then-push.toml").contains("MySQL"));
}
