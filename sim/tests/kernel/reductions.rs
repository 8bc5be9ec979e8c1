//! Evidence that the reductions of exhaustive search lose nothing: generated programs have the same
//! outcomes with and without them. The programs do the three things that defeat a naive
//! fingerprint: they read clocks, spawn tasks, and share memory.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use locklab_sim::{Conn, Ending, Explorer, Fault, Host, Reductions, Semaphore};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::toy::{COUNTERS, Counter, Log, Number, Toy};

const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
enum Op {
    Call(usize),
    /// On a connection that all requests of the process use.
    SharedCall,
    CallWithTimeout,
    Sleep,
    ReadClock,
    Random,
    SharedMemory,
    /// A task that shares a cell with its parent, as a watchdog shares its stop flag.
    Spawn,
    Daemon,
    Exclusively,
    Point,
}

/// All that a request has learned, in order.
type Memory = Rc<Cell<u64>>;

fn learn(memory: &Memory, what: u64) {
    memory.set(memory.get().wrapping_mul(1009).wrapping_add(what + 1));
}

async fn call(host: &Host, mut conn: Conn<Counter>) -> u64 {
    let me = host.request().map_or(9, |request| request.0 + 1);
    conn.call(host, Number(me.into()))
        .await
        .map_or(1000, |seen| seen.0)
}

fn swap_shared(host: &Host, value: u64) -> u64 {
    host.shared(|cell: &mut u64| std::mem::replace(cell, value))
}

async fn perform(op: Op, host: &Host, memory: &Memory) -> u64 {
    match op {
        Op::Call(server) => call(host, host.connect(COUNTERS[server])).await,
        Op::SharedCall => {
            let share = |conn: &mut Option<Conn<Counter>>| {
                conn.get_or_insert_with(|| host.connect(COUNTERS[0]))
                    .share(host)
            };
            call(host, host.shared(share)).await
        }
        Op::CallWithTimeout => {
            let reply = host.timeout(Duration::ZERO, async {
                Ok(call(host, host.connect(COUNTERS[0])).await)
            });
            reply.await.unwrap_or(2000)
        }
        Op::Sleep => host.sleep(TICK).await.is_ok().into(),
        Op::ReadClock => host.now().wall.as_millis() % 100_000,
        Op::Random => host.random("coin", 2) as u64,
        Op::SharedMemory => swap_shared(host, memory.get()),
        Op::Spawn => {
            let (child, memory) = (host.clone(), memory.clone());
            host.spawn(
                async move { learn(&memory, call(&child, child.connect(COUNTERS[1])).await) },
            );
            0
        }
        Op::Daemon => {
            let body = |host: Host, seen: u64| async move {
                let _ = host.sleep(TICK).await;
                host.note(Number(swap_shared(&host, seen)));
            };
            host.daemon(body, memory.get());
            0
        }
        Op::Exclusively => {
            let permit = host.shared(|permit: &mut Option<Semaphore>| {
                *permit.get_or_insert_with(|| Semaphore::new(host, 1))
            });
            permit.acquire_uninterruptibly(host).await;
            let seen = call(host, host.connect(COUNTERS[1])).await;
            permit.release(host);
            seen
        }
        Op::Point => host.point(0).await.is_ok().into(),
    }
}

fn toy(programs: Vec<Vec<Op>>, instances: u16, fault: Option<Fault>) -> Toy {
    let mut toy = Toy::new(programs.len() as u32, move |host: Host| {
        let program = programs[host.request().unwrap().index()].clone();
        async move {
            let memory = Rc::new(Cell::new(host.request().unwrap().0.into()));
            for op in program {
                learn(&memory, perform(op, &host, &memory).await);
            }
            host.note(Number(memory.get()));
        }
    });
    toy.setup.instances = instances;
    fault.into_iter().fold(toy, Toy::under)
}

/// The outcomes and the number of runs, unless that would pass `limit`.
fn outcomes(toy: &Toy, reductions: Reductions, limit: u64) -> Option<(BTreeSet<Log>, u64)> {
    let (mut explorer, mut outcomes) = (Explorer::new(toy, reductions), BTreeSet::new());
    for runs in 0..limit {
        let mut log = Log::default();
        match explorer.run_next(&mut log).map(|run| run.ending) {
            None => return Some((outcomes, runs)),
            Some(Ending::Known) => {}
            Some(ending) => {
                assert_ne!(ending, Ending::CutShort);
                outcomes.insert(log);
            }
        }
    }
    None
}

fn programs() -> impl Strategy<Value = Vec<Vec<Op>>> {
    use Op::*;
    let ops = [
        Call(0),
        Call(0),
        Call(1),
        SharedCall,
        CallWithTimeout,
        Sleep,
        ReadClock,
        Random,
        SharedMemory,
        SharedMemory,
        Spawn,
        Daemon,
        Exclusively,
        Point,
    ];
    let program = |most| prop::collection::vec(select(ops.to_vec()), 1..=most);
    prop_oneof![3 => prop::collection::vec(program(4), 2), 1 => prop::collection::vec(program(2), 3)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_global_rejects: u32::MAX,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reductions_lose_no_outcome(programs in programs(), instances in 1..=2_u16, fault in prop::option::of(select(Fault::ALL[..11].to_vec()))) {
        let toy = toy(programs, instances, fault);
        let whole = outcomes(&toy, Reductions::NONE, 6_000);
        prop_assume!(whole.is_some());
        let (expected, runs) = whole.unwrap();
        for (fingerprints, partial_order) in [(true, false), (false, true), (true, true)] {
            let reduced = outcomes(&toy, Reductions { fingerprints, partial_order }, runs + 1);
            prop_assert_eq!(reduced.map(|(outcomes, _)| outcomes), Some(expected.clone()));
        }
    }
}

#[test]
fn each_reduction_saves_runs() {
    let toy = toy(
        vec![vec![Op::Call(0), Op::Call(1), Op::Call(0)]; 2],
        1,
        None,
    );
    let runs = |fingerprints, partial_order| {
        outcomes(
            &toy,
            Reductions {
                fingerprints,
                partial_order,
            },
            1_000_000,
        )
        .unwrap()
        .1
    };
    assert!(runs(true, false) < runs(false, false));
    assert!(runs(true, true) <= runs(true, false));
}

/// Two orders leave the same value in the cell, and differ only in what the first two requests read.
/// Generated programs rarely have the three writers that this takes.
#[test]
fn what_a_task_read_from_shared_memory_tells_states_apart() {
    let toy = toy(vec![vec![Op::SharedMemory, Op::Sleep]; 3], 1, None);
    let outcomes = |reductions| outcomes(&toy, reductions, 200_000).unwrap().0;
    assert_eq!(outcomes(Reductions::ALL), outcomes(Reductions::NONE));
}

/// A pause brings requests that arrived at different times to one moment, after the counter has
/// forgotten them. Only their first reading of the clock is then left to differ.
#[test]
fn what_a_task_read_from_the_clock_tells_states_apart() {
    let reader = vec![Op::ReadClock, Op::Call(0), Op::ReadClock];
    let toy = toy(vec![reader, vec![Op::Sleep; 3]], 2, Some(Fault::Pause));
    let outcomes = |reductions| outcomes(&toy, reductions, 200_000).unwrap().0;
    assert_eq!(outcomes(Reductions::ALL), outcomes(Reductions::NONE));
}
