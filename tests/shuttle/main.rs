//! shuttle's depth-first search as an oracle for `explore`, and its PCT on the thread-level models.
//!
//! It has a binary of its own, because it installs a panic hook for the whole process.

#[expect(dead_code, reason = "some instances are within only loom's reach")]
#[path = "../oracle/mod.rs"]
mod oracle;
mod recorder;

use std::panic::{AssertUnwindSafe, catch_unwind};

use oracle::Instance;
use oracle::races::{Twin, blocking_queue, monitor, waiter_entry, watchdog};
use recorder::Recorder;
use shuttle::scheduler::{DfsScheduler, PctScheduler, ReplayScheduler, Scheduler};
use shuttle::{Config, Runner, sync, thread};

/// Of a thread that runs SQL, in bytes.
const STACK: usize = 1 << 18;
const THREADS: usize = 8;

fn run(scheduler: impl Scheduler + 'static, model: impl Fn() + Send + Sync + 'static) {
    let mut config = Config::new();
    config.stack_size = STACK;
    Runner::new(scheduler, config).run(model);
}

/// It skips no equivalent schedule, so it reaches fewer instances than loom does.
fn every_schedule(model: impl Fn() + Send + Sync + 'static) {
    run(DfsScheduler::new(None, false), model);
}

#[test]
fn shuttle_agrees_with_explore_on_monitors_in_three_processes() {
    Instance::monitor(3).assert_same_outcomes(every_schedule);
}

#[test]
fn shuttle_agrees_with_explore_on_setnx_with_a_retry() {
    Instance::setnx_twice(2).assert_same_outcomes(every_schedule);
}

#[test]
fn shuttle_agrees_with_explore_on_unlock_before_commit() {
    Instance::unlock_before_commit(2).assert_same_outcomes(every_schedule);
}

#[test]
fn shuttle_agrees_with_explore_on_a_named_lock() {
    Instance::named_lock(2).assert_same_outcomes(every_schedule);
}

/// The message with which `run` panics.
fn failure_of(run: impl FnOnce()) -> String {
    let panic = catch_unwind(AssertUnwindSafe(run)).expect_err("no schedule failed");
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    text.unwrap_or_default().to_owned()
}

/// PCT does not break the sound twin. With no more schedules it breaks the other, and the schedule
/// that did so fails in the same way when it is replayed.
fn assert_twins(model: fn(usize, Twin), complaint: &str) {
    let pct = || PctScheduler::new_from_seed(1, 3, 2_000);
    run(pct(), move || model(THREADS, Twin::Sound));

    let broken = move || model(THREADS, Twin::Broken);
    let (recorder, schedule) = Recorder::of(pct());
    let failure = failure_of(|| run(recorder, broken));
    assert!(failure.contains(complaint), "{failure}");
    let replay = ReplayScheduler::new_from_schedule(schedule.take());
    assert_eq!(failure_of(|| run(replay, broken)), failure);
}

#[test]
fn shuttle_finds_a_waiter_on_a_dying_entry() {
    assert_twins(waiter_entry::run, "deadlock");
}

#[test]
fn shuttle_finds_a_renewal_cancelled_by_the_last_holder() {
    assert_twins(watchdog::run, "a held lock is not renewed");
}

#[test]
fn shuttle_finds_a_commit_after_the_monitor() {
    assert_twins(monitor::run, "an update was lost");
}

#[test]
fn shuttle_finds_a_hand_off_that_signals_nobody() {
    assert_twins(blocking_queue::run, "deadlock");
}
