//! The logs of a Spring Boot shop and of Django, whose methods were each raced with threads on real MySQL.

use locklab::{Design, Imported, Importing, Sampling, Verdict};

use super::shipped;
use crate::binary::locklab_in;

fn imported(logs: &str, schema: &str) -> Result<Imported, locklab::Error> {
    let path = |name| shipped("tests/data/logs").join(name);
    let mut importing = Importing::new("", path(schema));
    importing.logs = logs.split(' ').map(path).collect();
    importing.import()
}

#[test]
fn each_log_gets_its_verdict() {
    let mut table = csv::Reader::from_path(shipped("tests/data/logs/verdicts.csv")).unwrap();
    for row in table.deserialize::<[String; 6]>() {
        let [logs, schema, _, faults, property, expected] = row.unwrap();
        let text = imported(&logs, &schema).unwrap().text;
        let design = Design::scenario(&logs, &text).faults(&faults);
        let design =
            (property.split_whitespace()).fold(design, |design, name| design.property(name));
        let sampling = Sampling {
            stop_early: true,
            stories: false,
            ..Sampling::of(0..100)
        };
        let report = design.sample(&sampling).unwrap();
        let verdict = report.verdict.to_string().to_lowercase();
        assert!(expected.contains(&verdict), "{logs}: {report}");
    }
}

#[test]
fn each_names_the_racy_methods_and_gives_a_command_for_each_story() {
    let folder = tempfile::tempdir().unwrap();
    let shop = imported("spring/all.log spring/all.monitor.log", "spring/dump.sql").unwrap();
    shop.save(folder.path().join("shop.toml")).unwrap();
    let run = locklab_in(
        folder.path(),
        "check shop.toml --each --faults none --seeds 60 --json",
    );
    let (code, each) = (run.code, run.json());
    let rows = each["rows"].as_array().unwrap();
    let named = |verdict: &str| {
        let own = rows
            .iter()
            .filter(|row| row["report"]["verdict"] == verdict);
        Vec::from_iter(own.map(|row| row["kinds"].to_string().replace(['"', '[', ']'], "")))
    };
    assert_eq!(
        named("violated"),
        [
            "insert-booking",
            "insert-event-entry",
            "update-coupon",
            "update-orders-cancelled",
            "update-product",
            "update-stock",
            "update-orders-cancelled,update-orders-paid"
        ]
    );
    assert_eq!(
        named("held")[..5],
        [
            "update-account",
            "update-concert",
            "update-orders-paid",
            "update-post",
            "update-user-point"
        ]
    );
    assert_eq!(code, 1);

    let command = rows[6]["command"].as_str().unwrap();
    let story = locklab_in(folder.path(), command.trim_start_matches("locklab "));
    assert_eq!(story.code, 1);
    assert!(
        story.stdout.contains("calls update-orders-paid"),
        "{}",
        story.stdout
    );
    assert!(story.stdout.contains("o1_0.status") && !story.stdout.contains("o1_0.created_at"));
}

#[test]
fn a_later_recording_of_the_same_calls_gives_the_same_file() {
    let read =
        |name| std::fs::read_to_string(shipped("tests/data/logs/spring").join(name)).unwrap();
    let (log, dump) = (read("all.log"), read("dump.sql"));
    let later = format!("\n\n{log}")
        .replace("2027-01-02", "2027-01-09")
        .replace("12:55:", "16:07:")
        .replace("    9 Query", "   41 Query")
        .replace("bf03a774", "0a1b2c3d");
    let [first, second] = [log, later].map(|log| super::import(&[log.as_bytes()], &dump).unwrap());
    assert_eq!(first.text, second.text);
    assert!(first.text.contains("stack = \"spring\""));
}

#[test]
fn p6spy_takes_the_methods_and_their_transactions_from_springs_lines() {
    let both = imported("spring/hibernate-and-p6spy.log", "spring/dump.sql").unwrap();
    assert_eq!(both.kinds[0].name, "CouponService.issue");
    assert!(!both.text.contains("a transaction begins here"));
    assert_eq!(super::check(&both).verdict, Verdict::Held);
}
