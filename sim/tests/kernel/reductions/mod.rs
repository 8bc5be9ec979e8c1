//! Evidence that the reductions of exhaustive search lose nothing: generated programs have the same
//! outcomes with and without them.

mod board;
mod programs;

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use locklab_sim::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use self::programs::{Op, programs, toy};
use crate::toy::{Log, Toy};

const FINGERPRINTS: Reductions = Reductions {
    fingerprints: true,
    ..Reductions::NONE
};
const PARTIAL_ORDER: Reductions = Reductions {
    partial_order: true,
    ..Reductions::NONE
};

/// A log that may be blind to the order of its lines, as most checkers are.
#[derive(Clone)]
struct Outcome {
    log: Log,
    in_order: bool,
}

impl Observer for Outcome {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        self.log.observe(event, view);
        if !self.in_order {
            self.log.noted.sort_unstable();
        }
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.log.hash(&mut hasher);
    }

    fn names_parts(&self) -> bool {
        !self.in_order
    }
}

/// The outcomes and the number of runs, unless that would pass `limit`.
fn outcomes(
    toy: &Toy,
    in_order: bool,
    reductions: Reductions,
    limit: u64,
) -> Option<(BTreeSet<Log>, u64)> {
    let (log, mut outcomes, mut runs) = (Log::default(), BTreeSet::new(), 0);
    let mut explorer = Explorer::new(toy, reductions);
    let is_whole = explorer.run_while(&Outcome { log, in_order }, |_, run, outcome| {
        assert_ne!(run.ending, Ending::CutShort);
        outcomes.extend((run.ending != Ending::Known).then(|| outcome.log.clone()));
        runs += 1;
        runs < limit
    });
    is_whole.then_some((outcomes, runs))
}

/// Compares searches with one that has `fewer` reductions, if that one is small enough.
fn agree(
    toy: &Toy,
    in_order: bool,
    fewer: Reductions,
    more: &[Reductions],
) -> Result<(), TestCaseError> {
    let whole = outcomes(toy, in_order, fewer, 8_000);
    let (expected, _) = whole.ok_or(TestCaseError::reject("too large"))?;
    for reductions in more {
        let reduced = outcomes(toy, in_order, *reductions, u64::MAX).unwrap().0;
        prop_assert_eq!(&reduced, &expected, "{:?}", reductions);
    }
    Ok(())
}

fn under(mut toy: Toy, faults: &[Fault]) -> Toy {
    (toy.setup.faults, toy.setup.max_faults) = (Faults::of(faults), faults.len() as u32);
    toy
}

fn faults() -> impl Strategy<Value = Vec<Fault>> {
    let kind = || select(Fault::ALL.to_vec());
    prop_oneof![1 => Just(vec![]), 4 => prop::collection::vec(kind(), 1), 1 => prop::collection::vec(kind(), 2)]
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
    fn reductions_lose_no_outcome(programs in programs(3), instances in 1..=2_u16, faults in faults(), in_order in prop::bool::weighted(0.2)) {
        let toy = under(toy(programs, instances), &faults);
        agree(&toy, in_order, Reductions::NONE, &[FINGERPRINTS, PARTIAL_ORDER, Reductions::ALL])?;
    }

    #[test]
    fn hints_lose_no_outcome(programs in programs(3), instances in 1..=2_u16, faults in faults()) {
        let mut toy = under(toy(programs, instances), &faults);
        let hinted = outcomes(&toy, false, Reductions::ALL, 8_000).ok_or(TestCaseError::reject("too large"))?;
        toy.setup.hints = Hints::NONE;
        let plain = outcomes(&toy, false, FINGERPRINTS, 8_000).ok_or(TestCaseError::reject("too large"))?;
        prop_assert_eq!(hinted.0, plain.0);
    }

    /// With one fault, those of two kinds exclude each other, and may be in pieces of their own.
    #[test]
    fn pieces_lose_no_outcome(programs in programs(2), instances in 1..=2_u16, kinds in prop::collection::vec(select(Fault::ALL.to_vec()), 2)) {
        let mut toy = under(toy(programs, instances), &kinds);
        toy.setup.max_faults = 1;
        let (expected, _) = outcomes(&toy, false, FINGERPRINTS, 2_000).ok_or(TestCaseError::reject("too large"))?;
        let mut found = BTreeSet::new();
        for mut piece in Explorer::in_pieces(&toy, Reductions::ALL) {
            piece.run_while(&Outcome { log: Log::default(), in_order: false }, |_, run, outcome| {
                found.extend((run.ending != Ending::Known).then(|| outcome.log.clone()));
                true
            });
        }
        prop_assert_eq!(found, expected);
    }

    /// Fingerprints make room for programs with longer races.
    #[test]
    fn the_other_reductions_lose_no_outcome_of_longer_programs(programs in programs(4), instances in 1..=2_u16, faults in faults()) {
        agree(&under(toy(programs, instances), &faults), false, FINGERPRINTS, &[Reductions::ALL])?;
    }
}

#[test]
fn each_reduction_saves_runs() {
    let toy = toy(vec![vec![Op::Swap(0), Op::Read(1)]; 2], 2);
    let runs = |reductions| outcomes(&toy, false, reductions, u64::MAX).unwrap().1;
    let symmetry = Reductions {
        symmetry: true,
        ..Reductions::NONE
    };
    assert!(runs(FINGERPRINTS) < runs(Reductions::NONE));
    assert!(runs(PARTIAL_ORDER) < runs(Reductions::NONE));
    assert_eq!(2 * runs(symmetry), runs(Reductions::NONE));
}

#[test]
fn steps_that_commute_run_in_one_order() {
    let toy = toy(vec![vec![Op::Read(0); 9], vec![Op::Read(0); 9]], 1);
    let (_, runs) = outcomes(&toy, false, PARTIAL_ORDER, u64::MAX).unwrap();
    assert_eq!(runs, 2, "one for each request that can arrive first");
}

#[test]
fn pieces_cover_the_whole_and_each_run_replays_from_its_tape() {
    let programs = vec![
        vec![Op::WhichProcess, Op::Hurry(0)],
        vec![Op::Random, Op::Swap(0)],
    ];
    let toy = under(toy(programs, 2), &[Fault::Pause]);
    let mut found = BTreeSet::new();
    for mut piece in Explorer::in_pieces(&toy, Reductions::ALL) {
        let mut log = Log::default();
        while let Some(ended) = piece.run_next(&mut log) {
            let (log, mut replayed) = (std::mem::take(&mut log), Log::default());
            if ended.ending != Ending::Known {
                let mut tape = Choices::replaying(&piece.tape());
                run(&toy, Schedule::Ordered, &mut tape, &mut replayed);
                assert_eq!(replayed, log);
                found.insert(log);
            }
        }
    }
    assert_eq!(
        found,
        outcomes(&toy, true, FINGERPRINTS, u64::MAX).unwrap().0
    );
}

fn fingerprints_lose_nothing(toy: &Toy) -> bool {
    let outcomes = |reductions| outcomes(toy, true, reductions, u64::MAX).unwrap().0;
    outcomes(FINGERPRINTS) == outcomes(Reductions::NONE)
}

/// Two orders leave the same value in the cell, and differ only in what the first two requests read.
#[test]
fn what_a_task_read_from_shared_memory_tells_states_apart() {
    let programs = vec![vec![Op::SwapShared, Op::Sleep]; 3];
    assert!(fingerprints_lose_nothing(&toy(programs, 1)));
}

/// A pause brings requests that arrived at different times to one moment, after the counter has
/// forgotten them. Only their first reading of the clock is then left to differ.
#[test]
fn what_a_task_read_from_the_clock_tells_states_apart() {
    let programs = vec![
        vec![Op::ReadClock, Op::Count, Op::ReadClock],
        vec![Op::Sleep; 3],
    ];
    assert!(fingerprints_lose_nothing(&under(
        toy(programs, 2),
        &[Fault::Pause]
    )));
}

/// The clocks pin each outcome to one schedule, and the spawned task leaves a choice after the read.
fn reads_beside(read: Op, write: Op) -> Toy {
    let reader = vec![read, Op::Sleep, Op::Spawn, Op::Read(1), Op::ReadClock];
    toy(vec![reader, vec![write, Op::ReadClock]], 1)
}

#[test]
fn forgetting_keeps_what_a_joined_future_has_learned() {
    assert!(fingerprints_lose_nothing(&reads_beside(
        Op::RetryBesideARead,
        Op::Swap(0)
    )));
}

#[test]
fn an_answer_from_shared_memory_tells_states_apart() {
    assert!(fingerprints_lose_nothing(&reads_beside(
        Op::AskShared,
        Op::SwapShared
    )));
}

#[test]
fn a_partition_can_heal_just_in_time_for_a_reply() {
    let program = vec![Op::Hurry(1), Op::ReadClock, Op::Sleep, Op::Read(0)];
    let toy = under(toy(vec![program], 1), &[Fault::Partition]);
    agree(&toy, false, Reductions::NONE, &[PARTIAL_ORDER]).unwrap();
}

#[test]
fn a_fault_can_strike_after_the_last_step() {
    let toy = under(toy(vec![vec![]], 1), &[Fault::Crash]);
    let mut explorer = Explorer::new(&toy, Reductions::ALL);
    let mut strikes_after_the_end = || {
        let mut events = Events::default();
        explorer.run_next(&mut events)?;
        Some(events.0 == ["ended", "struck"])
    };
    assert!(std::iter::from_fn(&mut strikes_after_the_end).any(|has| has));
}

#[derive(Clone, Default)]
struct Events(Vec<&'static str>);

impl Observer for Events {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        match event.kind {
            EventKind::Ended => self.0.push("ended"),
            EventKind::Struck(_) => self.0.push("struck"),
            _ => {}
        }
    }
}
