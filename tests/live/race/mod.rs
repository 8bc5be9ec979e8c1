//! `locklab race` on real applications. `.ci/race` installs what those need.

mod measures;
mod safety;
mod tutorial;

use locklab::race::Session;
use locklab::{Race, Report, Verdict};

const NODE: [&str; 2] = ["node", "tests/apps/node/app.js"];

fn python(variables: &[&str]) -> Race {
    let command = [&["env"], variables, &["python", "tests/apps/python/app.py"]].concat();
    Race::new("tests/apps/python/race.toml").command(command)
}

fn node() -> Race {
    Race::new("tests/apps/node/race.toml").command(NODE)
}

fn spring() -> Race {
    let command = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-jar",
        "tests/shop/target/shop-1.jar",
    ];
    Race::new("tests/apps/spring/race.toml").command(command)
}

/// Races each kind against itself. Its report must have the verdict and the words, and a violation must replay
/// 20 times of 20.
fn judge(session: &mut Session<'_>, kinds: &[(&str, Verdict, &str)]) -> Vec<Report> {
    let judged = kinds.iter().map(|(kind, verdict, words)| {
        let report = session.search_only(&[kind]).unwrap();
        assert_eq!(report.verdict, *verdict, "{kind}: {report:#}");
        assert!(
            report.to_string().contains(words),
            "{kind} lacks {words:?}: {report}"
        );
        assert_eq!(session.violation().is_some(), *verdict == Verdict::Violated);
        for saved in std::iter::repeat_n(session.violation().cloned(), 20).flatten() {
            let replay = session.replay(&saved).unwrap();
            assert_eq!(replay.verdict, Verdict::Violated, "{kind}: {replay}");
        }
        report
    });
    judged.collect()
}

#[test]
#[ignore = ".ci/race runs it"]
fn spring_with_jpa_and_redisson_on_mysql() {
    use Verdict::*;
    let race = spring().faults("none");
    let mut session = race.start().unwrap();
    let kinds = [
        ("wallet-racy", Violated, "[stale read: it misses B's UPDATE"),
        ("wallet-mended", Held, "withdrawal.created_at"),
        ("coupon-racy", Violated, "releases coupon:7"),
        (
            "coupon-mended",
            Held,
            "every order of 2 requests with up to 2 preemptions",
        ),
        (
            "course-racy",
            Violated,
            "Before them, 4 requests came one by one",
        ),
        ("course-mended", Held, "of 2 after 4 others"),
    ];
    judge(&mut session, &kinds);
    let mixed = session
        .search_only(&["course-racy", "course-mended"])
        .unwrap();
    assert_eq!(
        mixed.verdict, Violated,
        "only the last seat shows it: {mixed}"
    );
    let flow = session.flow().unwrap();
    let design = locklab::Design::scenario("flow", &flow.text).faults("none");
    let each = design.check_each(&locklab::Sampling::of(0..300)).unwrap();
    for (kind, verdict, _) in &kinds[..4] {
        let row = each.rows.iter().find(|row| row.kinds == [*kind]);
        assert_eq!(
            row.map(|row| row.report.verdict),
            Some(*verdict),
            "{kind}: {each}\n{}",
            flow.text
        );
    }
}

#[test]
#[ignore = ".ci/race runs it"]
fn a_lease_of_redissons_runs_out() {
    let race = spring().faults("pause").set("instances", 2);
    judge(
        &mut race.start().unwrap(),
        &[(
            "coupon-mended",
            Verdict::Violated,
            "loses coupon:7: its lease runs out",
        )],
    );
}

#[test]
#[ignore = ".ci/race runs it"]
fn python_on_postgresql() {
    use Verdict::*;
    let kinds = [
        ("withdraw", Violated, "account (id = 1, balance = 700)"),
        ("withdraw-locked", Held, "entry.token"),
        ("withdraw-in-mutex", Held, "such as a mutex"),
        ("withdraw-in-lock", Held, ""),
        ("withdraw-or-refuse", Held, ""),
        ("withdraw-later", Violated, "answers 202"),
        ("spend", Violated, "as if by 987 more"),
        ("spend-freely", Held, ""),
        ("book-2", Violated, "3 requests"),
        ("book-7", Violated, "6 requests came one by one"),
        ("sign-up", Held, ""),
        ("wrong-pin", Violated, "failures = 1"),
        ("renew", Violated, "paid_until"),
        ("transfer", Violated, "breaks no-deadlock"),
        ("transfer-sorted", Held, ""),
    ];
    judge(&mut python(&[]).faults("none").start().unwrap(), &kinds);
}

#[test]
#[ignore = ".ci/race runs it"]
fn what_cannot_be_known_is_undecided_with_its_cause() {
    use Verdict::Undecided;
    let kinds = [
        ("withdraw-logged-out", Undecided, "answers 401"),
        (
            "withdraw-from-memory",
            Undecided,
            "state that outlives a reset",
        ),
        ("withdraw-or-busy", Undecided, "`refused_when`"),
        ("book-many", Undecided, "reach no limit"),
    ];
    judge(&mut python(&[]).faults("none").start().unwrap(), &kinds);
    let one_thread = python(&["ONE_THREAD=1"]).faults("none");
    judge(
        &mut one_thread.start().unwrap(),
        &[("withdraw", Undecided, "one request at a time")],
    );
}

#[test]
#[ignore = ".ci/race runs it"]
fn a_poller_changes_no_verdict_and_a_mutex_does_not_reach_a_second_process() {
    let kinds = [
        ("withdraw-locked", Verdict::Held, "was kept out of the race"),
        ("withdraw-in-mutex", Verdict::Violated, "B runs on app-2"),
    ];
    judge(
        &mut python(&["POLLS=1"])
            .faults("none")
            .set("instances", 2)
            .start()
            .unwrap(),
        &kinds,
    );
}

#[test]
#[ignore = ".ci/race runs it"]
fn faults_break_only_what_cannot_survive_them() {
    let kinds = [
        ("withdraw-locked", Verdict::Held, "the fault drop"),
        ("withdraw-in-lock", Verdict::Violated, "is paused"),
        ("transfer-in-two", Verdict::Violated, "loses its connection"),
    ];
    judge(&mut python(&[]).start().unwrap(), &kinds);
    let story = python(&[])
        .only(["transfer-in-two"])
        .faults("crash")
        .assert_breaks("one-at-a-time");
    assert!(
        story.to_string().contains("dies with its process"),
        "{story}"
    );
}

#[test]
#[ignore = ".ci/race runs it"]
fn node_with_prepared_statements_and_one_redis_connection() {
    use Verdict::*;
    let kinds = [
        (
            "order",
            Violated,
            "INSERT INTO sale (item_id, price) VALUES (1, '9.50')",
        ),
        ("order-locked", Held, "sale.sold_at"),
        ("checkout", Held, ""),
        ("voucher", Violated, "the key vouchers = 4"),
        ("voucher-atomic", Held, "share a connection"),
        ("visit", Held, ""),
        ("restock", Violated, "2 requests, 0 faults"),
        ("boost", Violated, "with a TTL of 1200 s"),
        ("nothing", Undecided, "touches no table or key"),
    ];
    judge(&mut node().faults("none").start().unwrap(), &kinds);
}
