//! The binary: exit codes, complaints and repeatability.

use std::process::Stdio;

use assert_cmd::cargo::cargo_bin;
use serde_json::Value;

struct Answer {
    code: i32,
    out: String,
    err: String,
}

fn command(line: &str) -> std::process::Command {
    let mut command = std::process::Command::new(cargo_bin!("locklab"));
    command.args(shlex::split(line).unwrap());
    command
}

fn locklab(line: &str) -> Answer {
    let output = command(line).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Answer {
        code: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

#[test]
fn exit_codes_follow_the_verdict() {
    let check = "check first-come --strategy redisson --seeds 40 --faults";
    let rests = [
        "none",
        "pause",
        "pause --property no-leaked-lock",
        "none --set requests=10",
        "pause --set requests=10",
    ];
    assert_eq!(
        rests.map(|rest| locklab(&format!("{check} {rest}")).code),
        [0, 1, 0, 3, 1]
    );
}

#[test]
fn a_hazard_decides_only_when_named() {
    let check = "check first-come --strategy serializable --faults none --seeds 40";
    assert_eq!(
        (
            locklab(check).code,
            locklab(&format!("{check} --property no-deadlock")).code
        ),
        (0, 1)
    );
}

#[test]
fn wrong_usage_exits_2_and_says_what_is_right() {
    let cases = [
        ("frist-come", "\"first-come\""),
        ("first-come --strategy redison", "\"redisson\""),
        ("first-come --faults puase", "\"pause\""),
        ("first-come --property capacty", "\"capacity\""),
        ("first-come --strategy redisson --set leese=1s", "\"lease\""),
        ("first-come --set placement=insde", "\"inside\""),
        (
            "first-come --strategy redisson --set lease=5",
            "with its unit",
        ),
        (
            "first-come --strategy redisson --set lease=0s",
            "at least 1ms",
        ),
        ("first-come --set requests=-1", "from 1 to 100000"),
        (
            "first-come --set requests=99999999999999999999",
            "from 1 to 100000",
        ),
        ("first-come --set requests", "KEY=VALUE"),
        ("first-come --set arrival=1s --set rate=5", "not both"),
        (
            "first-come --strategy local-queue",
            "partitioned-queue-idempotent",
        ),
        (
            "first-come --strategy monitor --set lease=1s",
            "would ignore the setting lease",
        ),
        (
            "first-come --faults crash --set pause=1s",
            "without the fault pause",
        ),
        (
            "first-come --strategy for-update --faults failover",
            "does not apply",
        ),
        ("first-come --property mutual-exclusion", "does not apply"),
        ("first-come --seeds 9..3", "a range such as"),
    ];
    for (arguments, help) in cases {
        let answer = locklab(&format!("check {arguments}"));
        assert_eq!((answer.code, answer.out.as_str()), (2, ""), "{arguments}");
        assert!(answer.err.contains(help), "{arguments}: {}", answer.err);
    }
}

#[test]
fn extreme_settings_neither_panic_nor_overflow() {
    let extremes = [
        "lease=30days --set wait=30days --set work=30days",
        "latency=30days --set pause=30days --set skew=30days --set drift=50%",
        "lease=1ms --set wait=0s --set pool-timeout=0s --set pool=1 --set latency=1us",
        "arrival=30days --set instances=100",
    ];
    for settings in extremes {
        let answer = locklab(&format!(
            "check first-come --strategy redisson --seeds 30 --set requests=3 --set {settings}"
        ));
        assert!(
            answer.err.is_empty() && !answer.out.contains("Not complete"),
            "{settings}: {}{}",
            answer.err,
            answer.out
        );
    }
    assert_ne!(
        locklab("check first-come --seeds 18446744073709551610..18446744073709551615").code,
        101
    );
}

const JSON: &str =
    "check first-come --strategy redisson --set requests=6 --set capacity=2 --seeds 300 --json";

#[test]
fn json_is_the_same_across_processes_and_jobs() {
    let first = locklab(&format!("{JSON} --jobs 1")).out;
    assert_eq!(locklab(&format!("{JSON} --jobs 3")).out, first);
    let report: Value = serde_json::from_str(&first).unwrap();
    assert_eq!(
        (&report["verdict"], &report["runs"]),
        (&"violated".into(), &300.into())
    );
    let capacity = &report["properties"][0];
    assert_eq!(
        (&capacity["name"], &capacity["story"]["requests"]),
        (&"capacity".into(), &2.into())
    );
    assert!(capacity["seed"].is_u64() && capacity["story"]["steps"][0].is_string());
}

#[test]
fn the_again_line_tells_the_same_story() {
    let story = |out: &str| {
        out[out.find("Smallest story").unwrap()..out.find("is broken").unwrap()].to_owned()
    };
    let first = locklab("check first-come --strategy setnx --faults slow,crash --set 'work=5ms .. 9ms' --property capacity --seeds 200").out;
    let again = locklab(first.rsplit_once("Again: locklab ").unwrap().1);
    assert_eq!((again.code, story(&again.out)), (1, story(&first)));
}

#[test]
fn a_saved_story_replays() {
    let folder = tempfile::tempdir().unwrap();
    let file = shlex::try_quote(folder.path().join("이야기.json").to_str().unwrap())
        .unwrap()
        .into_owned();
    assert_eq!(
        locklab(&format!(
            "check duplicate-join --faults none --seeds 20 --save {file}"
        ))
        .code,
        1
    );
    assert_eq!(locklab(&format!("replay {file}")).code, 1);
    assert_eq!(locklab("replay Cargo.toml").code, 2);
}

#[test]
fn the_list_explains_every_name_of_the_verdict_table() {
    let list = locklab("list").out;
    for row in crate::table::rows("held")
        .iter()
        .chain(&crate::table::rows("violated"))
    {
        for name in [&row.target, &row.strategy, &row.property] {
            assert!(list.contains(&format!("\n  {name}  ")), "{name}");
        }
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command("list")
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn colour_is_for_terminals_and_yields_to_no_color() {
    let has_colour = |variables: &[(&str, &str)]| {
        let mut command = command("check first-come --faults none --seeds 5");
        command
            .env_clear()
            .envs(variables.iter().copied())
            .output()
            .unwrap()
            .stdout
            .contains(&0x1b)
    };
    let forced = ("CLICOLOR_FORCE", "1");
    assert_eq!(
        [
            has_colour(&[]),
            has_colour(&[forced]),
            has_colour(&[forced, ("NO_COLOR", "1")])
        ],
        [false, true, false]
    );
}

#[test]
fn version_and_completions_are_there() {
    assert_eq!(
        locklab("--version").out,
        format!("locklab {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert!(locklab("completions bash").out.contains("--max-faults"));
}

#[test]
fn saving_replaces_neither_the_scenario_nor_what_is_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = include_str!("../../../examples/coupon-lock-inside.toml");
    std::fs::write(folder.path().join("flow.toml"), scenario).unwrap();
    for place in ["./flow.toml", "."] {
        let mut check = command(&format!(
            "check flow.toml --faults none --seeds 20 --save {place}"
        ));
        assert_eq!(
            check.current_dir(&folder).output().unwrap().status.code(),
            Some(2)
        );
    }
    assert_eq!(
        std::fs::read_to_string(folder.path().join("flow.toml")).unwrap(),
        scenario
    );
}
