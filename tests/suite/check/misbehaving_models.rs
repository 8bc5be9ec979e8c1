//! A user's model that panics, hangs or does not repeat is reported, with its seed.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use locklab::model::{App, Claim, Lock, Result};
use locklab::{Design, Report, Verdict};

enum Habit {
    PanicsSometimes,
    SpinsWithoutTime,
    CountsAcrossRuns(AtomicU64),
    SleepsForEver,
    WaitsForNothing,
}

impl Lock for Habit {
    type Guard = ();

    async fn acquire(&self, app: &App, _: &Claim) -> Result<Option<()>> {
        let host = app.host();
        match self {
            Habit::PanicsSometimes => assert!(host.random("luck", 40) != 7, "out of luck"),
            Habit::SpinsWithoutTime => loop {
                host.sleep(Duration::ZERO).await?;
            },
            Habit::CountsAcrossRuns(count) => {
                host.sleep(Duration::from_micros(count.fetch_add(1, Ordering::Relaxed)))
                    .await?
            }
            Habit::SleepsForEver => loop {
                host.sleep(Duration::from_secs(1)).await?;
            },
            Habit::WaitsForNothing => std::future::pending().await,
        }
        Ok(Some(()))
    }

    async fn release(&self, _: &App, _: &Claim, (): ()) -> Result<()> {
        Ok(())
    }
}

fn design(habit: Habit) -> Design {
    Design::new("first-come")
        .lock(habit)
        .faults("none")
        .set("requests", 2)
        .property("progress")
}

#[track_caller]
fn assert_problem(report: &Report, problem: &str) {
    assert_eq!(report.verdict, Verdict::Undecided);
    let expected = problem.replace("SEED", &report.problem_seed.unwrap().to_string());
    assert!(report.to_string().contains(&expected), "{report}");
}

#[test]
fn a_panic_is_reported_with_its_seed() {
    let report = design(Habit::PanicsSometimes).check().unwrap();
    assert_problem(&report, "panicked at seed SEED: out of luck");
    assert_eq!(Some(report.runs), report.problem_seed);
}

#[test]
fn a_run_that_never_ends_is_stopped_by_the_step_budget() {
    assert_problem(
        &design(Habit::SpinsWithoutTime).check().unwrap(),
        "seed SEED had not ended when its step budget ran out",
    );
}

#[test]
fn a_model_that_does_not_repeat_is_told_so() {
    let report = design(Habit::CountsAcrossRuns(AtomicU64::new(0)))
        .check()
        .unwrap();
    assert_problem(&report, "seed SEED ran differently when repeated");
}

#[test]
fn a_request_that_never_ends_breaks_progress() {
    for habit in [Habit::SleepsForEver, Habit::WaitsForNothing] {
        assert_eq!(
            design(habit).assert_breaks("progress").size(),
            "1 request, 0 faults"
        );
    }
}

#[test]
#[ignore = "fails on purpose; the next test runs it"]
fn a_failing_assertion() {
    Design::new("first-come")
        .strategy("redisson")
        .faults("pause")
        .property("capacity")
        .assert_holds();
}

#[test]
fn a_failing_assertion_prints_the_story_and_the_line_that_reruns_it() {
    let name = "check::misbehaving_models::a_failing_assertion";
    let output_with = |seed: &str| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        let output = test
            .args(["--ignored", "--exact", name])
            .env("LOCKLAB_SEED", seed)
            .output()
            .unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    let story_of = |output: &str| {
        output[output.find("Smallest story").unwrap()..output.find("is broken").unwrap()].to_owned()
    };
    let first = output_with("");
    let (seed, command) = first
        .split_once("LOCKLAB_SEED=")
        .unwrap()
        .1
        .split_once(' ')
        .unwrap();
    assert!(
        command.starts_with(&format!(
            "cargo test -p locklab --test suite -- --exact {name}\n"
        )),
        "{command}"
    );
    let again = output_with(seed);
    assert!(again.contains(&format!("(from seed {seed})")), "{again}");
    assert_eq!(story_of(&again), story_of(&first));
}
