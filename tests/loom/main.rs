//! loom as an oracle for `explore`, and as an exhaustive check of the thread-level models.

#[path = "../oracle/mod.rs"]
mod oracle;

use std::process::{Command, exit};
use std::sync::Arc;

use loom::{sync, thread};
use oracle::Instance;
use oracle::races::{Twin, blocking_queue, monitor, waiter_entry, watchdog};

/// Of a thread that runs SQL. loom counts it in words.
const STACK: usize = 1 << 15;

/// loom's variables can bound a search, which then passes without a word.
fn every_schedule(model: impl Fn() + Send + Sync + 'static) {
    let mut search = loom::model::Builder::new();
    (search.preemption_bound, search.max_permutations) = (None, None);
    (search.max_duration, search.checkpoint_file) = (None, None);
    search.check(model);
}

#[test]
fn loom_agrees_with_explore_on_monitors_in_three_processes() {
    Instance::monitor(3).assert_same_outcomes(every_schedule_of_sql);
}

#[test]
fn loom_agrees_with_explore_on_setnx() {
    Instance::setnx(3).assert_same_outcomes(every_schedule_of_sql);
}

#[test]
fn loom_agrees_with_explore_on_setnx_with_a_retry() {
    Instance::setnx_twice(2).assert_same_outcomes(every_schedule_of_sql);
}

#[test]
fn loom_agrees_with_explore_on_unlock_before_commit() {
    Instance::unlock_before_commit(2).assert_same_outcomes(every_schedule_of_sql);
}

#[test]
fn loom_agrees_with_explore_on_redisson() {
    Instance::redisson(2).assert_same_outcomes(every_schedule_of_sql);
}

#[test]
fn loom_agrees_with_explore_on_a_named_lock() {
    Instance::named_lock(2).assert_same_outcomes(every_schedule_of_sql);
}

#[test]
fn loom_agrees_with_explore_on_serializable() {
    Instance::serializable(2).assert_same_outcomes(every_schedule_of_sql);
}

/// loom's first thread has a small stack.
fn every_schedule_of_sql(model: impl Fn() + Send + Sync + 'static) {
    let model = Arc::new(model);
    every_schedule(move || {
        let (model, builder) = (model.clone(), thread::Builder::new().stack_size(STACK));
        builder.spawn(move || model()).unwrap().join().unwrap();
    });
}

/// No schedule breaks the sound twin, and one breaks the other with this complaint.
///
/// loom aborts if it unwinds a thread that waits on a condition, so the test runs itself again for
/// the broken twin, in a process that exits at the first panic.
fn assert_twins(model: fn(usize, Twin), threads: usize, complaint: &str) {
    const AS_CHILD: &str = "LOCKLAB_BROKEN_TWIN";
    if std::env::var_os(AS_CHILD).is_some() {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{}", panic.payload_as_str().unwrap_or_default());
            exit(1);
        }));
        return every_schedule(move || model(threads, Twin::Broken));
    }
    every_schedule(move || model(threads, Twin::Sound));
    let test = std::thread::current();
    let child = Command::new(std::env::current_exe().unwrap())
        .args([test.name().unwrap(), "--exact", "--nocapture"])
        .env(AS_CHILD, "1")
        .output();
    let failure = String::from_utf8(child.unwrap().stderr).unwrap();
    assert!(failure.contains(complaint), "{failure}");
}

#[test]
fn loom_finds_a_waiter_on_a_dying_entry() {
    assert_twins(waiter_entry::run, 2, "deadlock");
}

#[test]
fn loom_finds_a_renewal_cancelled_by_the_last_holder() {
    assert_twins(watchdog::run, 3, "a held lock is not renewed");
}

#[test]
fn loom_finds_a_commit_after_the_monitor() {
    assert_twins(monitor::run, 3, "an update was lost");
}

#[test]
fn loom_finds_a_hand_off_that_signals_nobody() {
    assert_twins(blocking_queue::run, 3, "deadlock");
}
