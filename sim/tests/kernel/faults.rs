//! What each fault does and does not do.

use std::collections::BTreeSet;
use std::time::Duration;

use locklab_sim::{Choices, Failure, Fault, Host, Schedule, run};

use crate::toy::{COUNTERS, Log, Number, Toy};

/// The distinct logs of those among 400 seeds in which the fault struck.
fn struck(toy: &Toy) -> BTreeSet<Log> {
    let runs = (0..400).map(|seed| toy.sample(seed));
    runs.filter(|(run, _)| run.strikes > 0)
        .map(|(_, log)| log)
        .collect()
}

fn numbers(toy: &Toy) -> Vec<Vec<u64>> {
    struck(toy).iter().map(Log::numbers).collect()
}

/// Notes the order in which the server took three messages that were sent at once.
async fn pipeline(host: Host) {
    let mut conn = host.connect(COUNTERS[0]);
    for digit in [1, 2, 3] {
        conn.post(&host, Number(digit)).unwrap();
    }
    host.note(conn.call(&host, Number(0)).await.unwrap());
}

#[test]
fn no_stall_reorders_a_connection() {
    for fault in [Fault::Delay, Fault::Partition, Fault::Pause] {
        let seen = numbers(&Toy::new(1, pipeline).under(fault)).concat();
        // The counter forgets what came before a long stall.
        assert!(
            seen.contains(&123) && seen.iter().all(|value| [123, 23, 3, 0].contains(value)),
            "{seen:?}"
        );
    }
}

/// Notes, after a call that failed in this way, whether the server had acted on it.
async fn after_failure(host: Host, expected: Failure) {
    let mut conn = host.connect(COUNTERS[0]);
    if conn.call(&host, Number(5)).await == Err(expected) {
        let mut conn = if conn.is_open(&host) {
            conn
        } else {
            host.connect(COUNTERS[0])
        };
        host.note(conn.call(&host, Number(0)).await.unwrap());
    }
}

#[test]
fn after_a_reset_the_outcome_is_unknown() {
    let toy = Toy::new(1, |host| after_failure(host, Failure::Reset));
    assert_eq!(numbers(&toy.under(Fault::Drop)), [[0], [5]]);
}

#[test]
fn a_cancelled_command_still_runs() {
    let toy = Toy::new(1, |host| after_failure(host, Failure::Interrupted));
    assert_eq!(numbers(&toy.under(Fault::Cancel)), [[5]]);
}

#[test]
fn a_crash_kills_the_requests_and_empties_the_process() {
    let toy = Toy::new(2, async |host: Host| {
        let before = host.shared(|arrivals: &mut u64| std::mem::replace(arrivals, *arrivals + 1));
        host.sleep(Duration::from_millis(1)).await.unwrap();
        host.note(Number(10 * u64::from(host.life()) + before));
    });
    let logs = struck(&toy.under(Fault::Crash));
    assert!(
        logs.iter()
            .all(|log| log.killed > 0 && log.killed as usize + log.noted.len() == 2)
    );
    assert!(
        logs.iter().any(|log| log.numbers() == [10])
            && logs.iter().all(|log| !log.numbers().contains(&11))
    );
}

/// Notes by how many milliseconds the two clocks differ over a sleep, then how long that took.
async fn compare_clocks(host: Host) {
    let before = host.now();
    pipeline(host.clone()).await;
    host.sleep(Duration::from_secs(10)).await.unwrap();
    let after = host.now();
    let wall = after.wall.as_millis() as i64 - before.wall.as_millis() as i64;
    host.note(Number(
        wall.abs_diff((after.mono - before.mono).as_millis() as i64),
    ));
}

#[test]
fn only_a_jump_parts_the_wall_clock_from_the_monotonic_one() {
    let widest = |fault| {
        numbers(&Toy::new(1, compare_clocks).under(fault))
            .iter()
            .map(|noted| noted[1])
            .max()
    };
    assert!(widest(Fault::ClockJump) > Some(1000));
    assert!(
        [Fault::ClockSkew, Fault::ClockDrift]
            .map(widest)
            .iter()
            .all(|gap| matches!(gap, Some(0 | 1)))
    );
}

#[test]
fn a_recorded_tape_repeats_its_run_under_every_fault() {
    for fault in Fault::ALL {
        let toy = Toy::new(3, async |host: Host| {
            let mut conn = host.connect(COUNTERS[host.random("server", 2)]);
            while host.point(1).await.is_ok()
                && conn
                    .call(&host, Number(1))
                    .await
                    .is_ok_and(|seen| seen.0 < 2 && host.random("again", 2) == 1)
            {}
            host.note(Number(host.now().wall.as_micros()));
        })
        .under(fault);
        for seed in 0..60 {
            let (mut recording, mut replayed) = (Choices::seeded(seed).recording(), Log::default());
            run(&toy, Schedule::Timed, &mut recording, &mut ());
            let again = run(
                &toy,
                Schedule::Timed,
                &mut Choices::replaying(&recording.take_tape()),
                &mut replayed,
            );
            assert_eq!((again, replayed), toy.sample(seed), "{fault}, seed {seed}");
        }
    }
}
