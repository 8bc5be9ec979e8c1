//! Families of bugs, each in many forms that make no difference, and each with a sound twin.
//!
//! `LOCKLAB_FORMS` is how many forms each has, `LOCKLAB_SKIP` leaves out the first families, and `LOCKLAB_RANGE`
//! picks another range of seeds.

mod machinery;
mod patterns;
mod rare;
mod slips;

use locklab::model::sim::Rng;
use locklab::{Design, Sampling, Verdict};

use self::machinery::*;
use self::patterns::*;
use self::rare::*;
use self::slips::*;
use crate::table::effort;

/// One form of a family's flow. All have the table `t (id, v)` with rows 1 and 2 at 0, and `log (who)`.
struct Form {
    /// For each table of steps, what stands before them, and they.
    routines: Vec<(String, String)>,
    invariant: String,
}

fn requests(name: &str, count: u64, with: &str) -> String {
    format!("[[request]]\nname = '{name}'\ncount = {count}\nwith = {{ {with} }}")
}

fn form<const N: usize>(routines: [(String, String); N], when: &str, condition: &str) -> Form {
    Form {
        routines: routines.into(),
        invariant: format!("{when} = \"{condition}\""),
    }
}

fn sql(text: &str) -> String {
    format!("{{ sql = \"{text}\" }}")
}

fn atomic(steps: &str) -> String {
    format!("{{ begin = 'required' }}, {steps}, {{ commit = true }}")
}

fn at_most(limit: u64, routine: String, steps: String) -> Form {
    let condition = format!("(SELECT COUNT(*) FROM log) <= {limit}");
    form([(routine, steps)], "always", &condition)
}

fn list(values: std::ops::Range<u64>) -> String {
    format!("{:?}", Vec::from_iter(values))
}

type Family = (&'static str, fn(&mut Rng, bool) -> Form);

macro_rules! families {
    ($($family:ident),* $(,)?) => { [$((stringify!($family), $family as _)),*] };
}

const FAMILIES: [Family; 48] = families![
    two_faults,
    many_racers,
    cache_that_later_writers_heal,
    rare_values,
    states_reached_by_values,
    window_of_time,
    race_in_a_handler,
    long_history,
    message_that_comes_again,
    job_in_each_process,
    lease_that_lapses,
    write_skew_on_a_rare_pair,
    compensation_that_is_retried,
    unknown_commit_taken_for_a_rollback,
    write_forced_after_the_last_try,
    booking_across_two_locks,
    pool_drained_by_nested_transactions,
    rollup_that_deletes_a_late_row,
    version_that_wraps_around,
    bid_that_lands_after_the_close,
    semaphore_that_expires_in_use,
    fencing_token_issued_twice,
    retry_topic_that_reorders,
    cursor_that_passes_a_late_commit,
    failed_duplicate_that_clears_the_marker,
    undo_value_overwritten_by_a_retry,
    flag_that_survives_a_rollback,
    scratch_keys_that_collide,
    ring_of_lock_waits,
    waiter_that_gives_up_and_unlocks,
    id_block_published_in_two_steps,
    page_shifted_by_a_delete,
    counter_that_expires_before_its_increment,
    clock_read_twice_across_midnight,
    wake_up_lost_before_the_flag_clears,
    snapshot_opened_by_a_cache_miss,
    checkpoint_counted_from_the_resume,
    idempotency_key_renewed_by_the_fallback,
    statement_retried_after_a_deadlock,
    forward_followed_only_once,
    group_commit_that_skips_its_overflow,
    redelivery_older_than_the_dedupe_window,
    marker_that_outlives_its_list,
    straggler_that_turns_the_window_back,
    ghost_message_for_a_reused_number,
    drift_confirmed_by_two_torn_reads,
    lease_shortened_by_a_reentry,
    refill_mark_stepped_over,
];

fn text(family: Family, seed: u64, is_sound: bool) -> String {
    let rng = &mut Rng::new(seed);
    let Form {
        routines,
        invariant,
    } = family.1(rng, is_sound);
    let mut text = "setup = ['CREATE TABLE t (id INT PRIMARY KEY, v INT)', 'INSERT INTO t VALUES (1, 0), (2, 0)',
        'CREATE TABLE log (who INT)', 'CREATE TABLE trail (id INT AUTO_INCREMENT PRIMARY KEY, what INT)']
        tolerate = ['no-deadlock']\n"
        .to_owned();
    for (head, steps) in routines {
        let [before, after] = [0, 100].map(|first| {
            let pad = |nth| match rng.up_to(2) {
                0 => sql(&format!("INSERT INTO trail (what) VALUES ({nth})")) + ", ",
                1 => sql(&format!("SELECT {nth} AS other")) + ", ",
                _ => "{ work = '1ms' }, ".to_owned(),
            };
            (first..first + seed % 4 * 3).map(pad).collect::<String>()
        });
        text += &format!("{head}\nsteps = [{before}{steps}, {after}]\n");
    }
    text + &format!("[[invariant]]\nname = 'bug'\n{invariant}\n")
}

/// The forms that do not get the `expected` verdict from so many seeds.
fn wrong(expected: Verdict, seeds: u64) -> Vec<String> {
    let mut wrong = Vec::new();
    let (skipped, range) = (effort("LOCKLAB_SKIP", 0), effort("LOCKLAB_RANGE", 0));
    for family in FAMILIES.into_iter().skip(skipped as usize) {
        for seed in 1..=effort("LOCKLAB_FORMS", 1) {
            let text = text(family, seed, expected == Verdict::Held);
            // Each form has a range of seeds of its own.
            let first = range * 10_000_000 + seed * 10_000;
            let sampling = Sampling {
                stop_early: true,
                stories: false,
                ..Sampling::of(first..first + seeds)
            };
            let report = Design::scenario("flow", &text)
                .property("bug")
                .sample(&sampling);
            let report = report.unwrap_or_else(|error| panic!("{error}\n{text}"));
            println!(
                "{} {seed}: {} after {} seeds",
                family.0, report.verdict, report.runs
            );
            if report.verdict != expected {
                wrong.push(format!("{} {seed}:\n{text}\n{report}", family.0));
            }
        }
    }
    wrong
}

#[test]
fn a_default_check_finds_each() {
    assert_eq!(wrong(Verdict::Violated, 10_000).join("\n"), "");
}

#[test]
#[ignore = "slow; CI runs it"]
fn each_sound_twin_holds() {
    assert_eq!(wrong(Verdict::Held, 4096).join("\n"), "");
}
