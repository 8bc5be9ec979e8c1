//! `compare`: the trends that were measured on a real stack, and the table's own rules.

use locklab::compare::Costs;
use locklab::model::sim::Fault;
use locklab::{Comparing, Design, Verdict};

use crate::binary::locklab;

fn costs(workload: &str, strategy: &str, settings: &[(&str, &str)]) -> Costs {
    let design = Design::new(workload).strategy(strategy);
    let design = (settings.iter()).fold(design, |design, (key, value)| design.set(key, value));
    design.costs(5).unwrap()
}

fn comparing(strategies: &[&str], seeds: u64) -> Comparing<'static> {
    Comparing {
        strategies: strategies.iter().map(|name| name.to_string()).collect(),
        ..Comparing::with_seeds(seeds)
    }
}

#[test]
fn without_a_lock_a_larger_pool_serves_fewer_requests() {
    let served = ["2", "5", "20"]
        .map(|pool| costs("first-come", "none", &[("pool", pool), ("instances", "1")]).served);
    assert!(served[0] > served[1] && served[1] > served[2], "{served:?}");
}

#[test]
fn named_locks_hold_connections_far_longer_than_redisson() {
    let [named, redisson] =
        ["named-lock", "redisson"].map(|lock| costs("duplicate-join", lock, &[]));
    assert!(named.connection_ms > 10.0 * redisson.connection_ms);
    assert_eq!((named.peak_connections, redisson.peak_connections), (21, 1));
    assert!(named.lock_waits > 90.0 && redisson.lock_waits == 0.0);
}

#[test]
fn pub_sub_sends_fewer_redis_commands_than_spinning() {
    let [pub_sub, spinning] = ["redisson", "setnx"].map(|lock| costs("first-come", lock, &[]));
    assert!(1.5 * pub_sub.redis_commands < spinning.redis_commands);
    assert_eq!((pub_sub.served, spinning.served), (20.0, 20.0));
}

#[test]
fn serializable_deadlocks_unrelated_members() {
    let [serializable, row_lock] = ["serializable", "for-update"]
        .map(|strategy| costs("duplicate-join", strategy, &[("members", "100")]));
    assert!(serializable.deadlocks > 50.0, "{serializable:?}");
    assert_eq!((row_lock.deadlocks, row_lock.failed), (0.0, 0.0));
}

#[test]
fn one_request_costs_what_its_statements_add_up_to() {
    let alone = costs(
        "first-come",
        "for-update",
        &[("requests", "1"), ("work", "1s")],
    );
    // BEGIN, SELECT, INSERT, UPDATE and COMMIT.
    assert_eq!(
        (alone.statements, alone.lock_waits, alone.redis_commands),
        (5.0, 0.0, 0.0)
    );
    for millis in [
        alone.latency_p50_ms,
        alone.latency_p99_ms,
        alone.connection_ms,
    ] {
        assert!((1003.0..1050.0).contains(&millis), "{alone:?}");
    }
}

#[test]
fn queued_work_is_served_once_and_answered_early() {
    let queued = costs("first-come", "partitioned-queue", &[]);
    assert_eq!(
        (queued.served, queued.refused, queued.failed),
        (20.0, 25.0, 0.0)
    );
    assert!(queued.latency_p99_ms < costs("first-come", "for-update", &[]).latency_p50_ms);
}

#[test]
fn cells_keep_the_verdicts_apart_and_their_commands_fail_again() {
    let design = Design::new("first-come")
        .faults("pause,evict")
        .set("lease", "3s");
    let table = design.safety_table(&comparing(&["none", "redisson", "for-update"], 200));
    let table = table.unwrap();
    let verdicts = |strategy| {
        [None, Some(Fault::Pause), Some(Fault::Evict)]
            .map(|fault| table.cell(strategy, fault).unwrap().verdict)
    };
    let (held, violated) = (Some(Verdict::Held), Some(Verdict::Violated));
    assert_eq!(verdicts("none"), [violated, violated, None]);
    assert_eq!(verdicts("redisson"), [held, violated, violated]);
    assert_eq!(verdicts("for-update"), [held, held, None]);

    let paused = |strategy| table.cell(strategy, Some(Fault::Pause)).unwrap();
    assert!(
        !paused("none")
            .breaks("no-lost-update")
            .unwrap()
            .needs_the_fault
    );
    let overlap = paused("redisson").breaks("mutual-exclusion").unwrap();
    assert!(overlap.needs_the_fault && overlap.command.contains("lease=3s"));
    let again = locklab(overlap.command.strip_prefix("locklab ").unwrap());
    assert_eq!(again.code, 1, "{}", again.stdout);
}

#[test]
fn a_cell_that_nothing_could_break_is_undecided() {
    let design = Design::new("first-come").faults("none").set("requests", 1);
    let table = design.safety_table(&comparing(&["none"], 20)).unwrap();
    assert_eq!(table.rows[0].cells[0].verdict, Some(Verdict::Undecided));
    assert!(
        table
            .to_string()
            .contains("no run had more contenders than seats")
    );
}

#[test]
fn the_command_prints_text_markdown_and_the_same_json_on_any_number_of_threads() {
    let line = "compare likes --strategy none,redisson --strategy none --faults crash --seeds 20 --set requests=8";
    let text = locklab(line);
    assert_eq!(text.code, 0, "{}", text.stderr);
    assert!(text.stdout.contains("Simulated, not measured") && text.stdout.contains("arrival=0s"));
    let markdown = locklab(&format!("{line} --format markdown")).stdout;
    assert!(
        markdown.contains("| strategy | no fault | crash |\n"),
        "{markdown}"
    );
    let [one, three] = [1, 3].map(|jobs| locklab(&format!("{line} --json --jobs {jobs}")).json());
    assert_eq!(one, three);
    assert_eq!(one["costs"].as_array().unwrap().len(), 2);
}

#[test]
fn what_no_strategy_would_use_is_refused() {
    for (options, complaint) in [
        (
            "--strategy none,for-update --set lease=1s",
            "would ignore the setting lease",
        ),
        (
            "--strategy redisson --faults crash --set pause=1s",
            "without the fault pause",
        ),
        (
            "--strategy for-update --faults evict",
            "applies to none of these",
        ),
        ("--strategy redison", "Did you mean \"redisson\""),
        ("--set leese=1s", "Did you mean \"lease\""),
    ] {
        let output = locklab(&format!("compare first-come {options}"));
        assert_eq!(output.code, 2, "{options}");
        assert!(output.stderr.contains(complaint), "{}", output.stderr);
    }
}

#[test]
fn a_file_with_no_lock_step_is_one_row() {
    let output = locklab("compare examples/payment-dedupe.toml --faults crash,restart --seeds 100");
    let expected = "as written  VIOLATED  charged-once: by restart\n";
    assert!(
        output.stdout.contains(expected),
        "{}{}",
        output.stdout,
        output.stderr
    );
}

#[test]
fn one_flow_on_both_databases_at_each_level() {
    let comparing = Comparing {
        databases: true,
        cost_seeds: 1,
        ..Comparing::with_seeds(40)
    };
    let compare = |file: &str| {
        Design::new(&format!("tests/data/postgresql/{file}.toml"))
            .faults("none")
            .compare(&comparing)
    };
    let rows = compare("write-back-at-repeatable-read")
        .unwrap()
        .safety
        .rows;
    let broken = rows
        .iter()
        .filter(|row| row.cells[0].breaks("one-at-a-time").is_some());
    assert_eq!(rows.len(), 6);
    assert_eq!(
        Vec::from_iter(broken.map(|row| &row.strategy)),
        [
            "mysql, read-committed",
            "mysql, repeatable-read",
            "postgresql, read-committed"
        ]
    );
    let refusal = compare("rails-claim-by-update-all")
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("suits both, and on MySQL"), "{refusal}");
}
