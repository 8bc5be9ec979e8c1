//! Several files at once, and the formats that CI reads.

use std::fs;

use tempfile::{TempDir, tempdir};

use crate::binary::{Output, locklab_in};

const BROKEN: &str = include_str!("../../../examples/coupon-lock-inside.toml");
const SOUND: &str = include_str!("../../../examples/coupon-lock-outside.toml");

fn flows() -> TempDir {
    let folder = tempdir().unwrap();
    fs::create_dir_all(folder.path().join("flows/more")).unwrap();
    let vacuous = format!(
        "{SOUND}\n[[invariant]]\nname = 'vacuous'\nalways = '(SELECT COUNT(*) FROM claim) >= 0'"
    );
    for (name, text) in [
        ("flows/broken.toml", BROKEN),
        (
            "flows/more/sound.toml",
            &format!("tolerate = ['no-deadlock']\n{SOUND}"),
        ),
        ("flows/.hidden.toml", "["),
        ("flows/notes.md", "["),
        ("vacuous.toml", &vacuous),
        ("wrong.toml", "about = 'x'\nsetpu = []"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn check(line: &str) -> Output {
    locklab_in(
        flows().path(),
        &format!("check {line} --faults none --seeds 200"),
    )
}

#[test]
fn a_folder_gets_each_report_one_summary_and_the_worst_exit_code() {
    let ran = check("flows flows/broken.toml vacuous.toml");
    assert_eq!(ran.code, 1, "{}", ran.stderr);
    assert!(ran.stdout.contains("Smallest story") && ran.stdout.contains("Tolerated: no-deadlock"));
    assert!(
        ran.stdout
            .ends_with("\n3 files: 1 violated, 1 undecided and 1 held.\n"),
        "{}",
        ran.stdout
    );
    assert_eq!(
        [
            check("flows/more vacuous.toml").code,
            check("flows/more").code
        ],
        [3, 0]
    );
}

#[test]
fn a_wrong_file_exits_2_and_keeps_no_other_from_being_checked() {
    let ran = check("wrong.toml flows/more --json");
    let json = ran.json();
    assert_eq!((ran.code, json["verdict"].as_str()), (2, Some("undecided")));
    assert_eq!(json["errors"][0]["target"], "wrong.toml");
    assert_eq!(json["reports"][0]["verdict"], "held");
}

#[test]
fn what_takes_one_file_and_a_folder_with_none_are_refused() {
    for option in [
        "--each",
        "--html page.html",
        "--save run.json",
        "--format mermaid",
    ] {
        let ran = check(&format!("flows {option}"));
        assert!(
            ran.code == 2 && ran.stderr.contains("take one file"),
            "{option}: {}",
            ran.stderr
        );
    }
    let ran = locklab_in(tempdir().unwrap().path(), "check .");
    assert!(
        ran.code == 2 && ran.stderr.contains("no .toml file"),
        "{}",
        ran.stderr
    );
}

#[test]
fn junit_lets_only_what_held_pass() {
    let xml = check("flows vacuous.toml wrong.toml --format junit").stdout;
    let suites: Vec<_> = xml
        .lines()
        .filter_map(|line| line.trim().strip_prefix("<testsuite name="))
        .collect();
    let counts = suites
        .iter()
        .map(|suite| suite.split_once(" failures=").unwrap().1);
    assert_eq!(
        Vec::from_iter(counts),
        [
            r#""2" errors="0" skipped="0">"#,
            r#""0" errors="0" skipped="1">"#,
            r#""0" errors="1" skipped="0">"#,
            r#""0" errors="1" skipped="0">"#,
        ],
        "{xml}"
    );
    assert!(
        xml.contains(r#"<failure message="quota breaks with no fault">VIOLATED"#),
        "{xml}"
    );
    let alone = check("wrong.toml --format junit");
    assert!(
        alone.code == 2 && alone.stdout.contains("<error message="),
        "{}",
        alone.stdout
    );
}

#[test]
fn an_annotation_stands_at_the_stale_read_or_at_the_mistake() {
    let printed = check("flows vacuous.toml wrong.toml --format github").stdout;
    let read = BROKEN
        .lines()
        .position(|line| line.contains("SELECT issued, quota"))
        .unwrap()
        + 1;
    let starts = [
        &format!(
            "::error file=flows/broken.toml,line={read},title=locklab%3A quota breaks with no fault::VIOLATED"
        ),
        &format!(
            "::error file=flows/broken.toml,line={read},title=locklab%3A issued-matches-claims"
        ),
        "::notice file=flows/more/sound.toml,title=",
        "::error file=vacuous.toml,line=",
        "::error file=wrong.toml,line=2,",
        "4 files: ",
    ];
    assert_eq!(printed.lines().count(), starts.len(), "{printed}");
    for (line, start) in printed.lines().zip(starts) {
        assert!(
            line.starts_with(start),
            "{line}\ndoes not start with\n{start}"
        );
    }
}

#[test]
fn a_summary_says_what_is_tolerated_and_counts_no_requests_for_a_job() {
    let folder = tempdir().unwrap();
    let transfer = include_str!("../../data/stories/transfer-with-no-transaction.toml");
    let tolerated = "'throw', 'crash', 'drop', 'cancel', 'slow', 'pause', 'delay', 'partition', 'failover', \
        'restart', 'evict', 'vanish', 'clock-jump', 'clock-skew', 'clock-drift'";
    let job = r#"
        setup = ["CREATE TABLE t (v INT)", "INSERT INTO t VALUES (0)"]
        invariant = [{ name = "once", always = "(SELECT v FROM t) <= 1" }]
        job = [{ name = "mark", every = "1s", steps = [{ sql = "UPDATE t SET v = v + 1 WHERE v = 0" }] }]"#;
    fs::write(folder.path().join("job.toml"), job).unwrap();
    fs::write(
        folder.path().join("move.toml"),
        format!("tolerate = [{tolerated}]\n{transfer}"),
    )
    .unwrap();
    let text = locklab_in(folder.path(), "check . --seeds 100").stdout;
    assert!(
        text.contains("held  background work only, faults\n"),
        "{text}"
    );
    assert!(text.contains("; it tolerates what breaks total"), "{text}");
}

#[test]
fn a_command_can_be_run_again_whatever_its_file_is_called_and_a_setting_is_named() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("-x.toml"), BROKEN).unwrap();
    let text = locklab_in(
        folder.path(),
        "check --faults none --seeds 50 --set lease=2s -- -x.toml",
    )
    .stdout;
    assert!(text.contains("; lease=2s; no faults."), "{text}");
    let again = text.split_once("Again: locklab ").unwrap().1;
    assert_eq!(locklab_in(folder.path(), again).code, 1, "{again}");
    assert!(
        locklab_in(folder.path(), "check -h")
            .stdout
            .contains("or a folder")
    );
}
