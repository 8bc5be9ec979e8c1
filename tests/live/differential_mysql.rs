//! Generated interleavings give the same replies, waits and row locks on the model and on MySQL.
//!
//! The real server settles each race one way. The test searches the model's choices for a run that
//! shows the same at every step, and fails if there is none.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use locklab::live::Live;
use locklab::script::mysql::{Stage, describe};
use locklab_models::servers::mysql::{ErrorCode, Mysql, Reply, Statement};
use locklab_sim::{Choices, Rig};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use crate::differential_mysql_moves::{DISCONNECT, Interleaving, interleavings};
use crate::mysql_locks::{LockTables, Locks, model_locks};

/// How many seeds try the races of each step. If the first quarter all go the plain way, it has none.
const SEEDS: u64 = 48;
/// The same, before a step counts as a difference.
const SEEDS_TO_BE_SURE: u64 = 1500;
/// A search that has been through this many states without a fit counts as a difference.
const STATES_MAX: usize = 20_000;
const DIFFERENCES_MAX: usize = 40;
/// The connection whose snapshot holds purge back.
const PIN: u32 = 15;

/// What one step showed.
#[derive(Debug, PartialEq)]
struct Observed {
    replies: BTreeMap<u32, Reply>,
    locks: Option<Locks>,
}

#[derive(Debug, Default)]
struct Tally {
    statements: usize,
    waits: usize,
    deadlocks: usize,
    /// Interleavings that agree only if the model takes any plan. The server's statistics go stale
    /// as rows come and go, which the model does not follow.
    other_plans: usize,
    /// Differences that did not show again when the interleaving was rerun.
    fleeting: usize,
}

pub fn play<S: Stage>(
    stage: &mut S,
    conn: u32,
    sql: &str,
) -> Result<BTreeMap<u32, Reply>, S::Error> {
    match sql {
        DISCONNECT => stage.disconnect(conn)?,
        _ => stage.send(conn, Statement::parse(sql).unwrap())?,
    }
    let replies = stage.settle()?.into_iter();
    Ok(replies
        .map(|(conn, reply)| (conn, unordered(reply)))
        .collect())
}

/// The order of rows follows from the plan, which for a read without locks is no choice.
fn unordered(reply: Reply) -> Reply {
    let Reply::Rows(rows) = reply else {
        return reply;
    };
    let mut rows = rows.to_vec();
    rows.sort();
    Reply::Rows(rows.into_iter().collect())
}

/// A move that the server has made.
struct Step<'a> {
    /// Its place among the moves.
    nth: usize,
    conn: u32,
    sql: &'a str,
    real: Observed,
    seeds: u64,
}

struct Search<'a> {
    steps: Vec<Step<'a>>,
    /// Hashes of the states that it has been in, each with its step.
    seen: BTreeSet<(usize, u64)>,
    /// The furthest step that it has come to, and a state before it.
    furthest: (usize, Mysql),
}

impl Search<'_> {
    /// Whether some run from this state shows what the server did, from this step on.
    fn fits(&mut self, at: usize, model: &Mysql) -> bool {
        let Some(&Step {
            conn, sql, seeds, ..
        }) = self.steps.get(at)
        else {
            return true;
        };
        let state = BuildHasherDefault::<DefaultHasher>::new().hash_one(model);
        if self.seen.len() > STATES_MAX || !self.seen.insert((at, state)) {
            return false;
        }
        if at > self.furthest.0 {
            self.furthest = (at, model.clone());
        }
        // With nobody to wake, nobody can get in while a statement is held up.
        let (is_alone, mut tried) = (model.lock_waits().is_empty(), BTreeSet::new());
        for seed in 0..=seeds {
            if seed == seeds / 4 && tried.len() == 1 {
                break;
            }
            let choices = match seed {
                0 => Choices::plain(),
                _ => Choices::seeded(seed).recording(),
            };
            let mut rig = Rig::new(model.clone(), choices);
            let replies = play(&mut rig, conn, sql).unwrap();
            let tape: Vec<_> = (rig.choices.take_tape().iter())
                .filter(|choice| !is_alone || !choice.label.starts_with("statement held up"))
                .map(|choice| (choice.label.clone(), choice.nth, choice.value))
                .collect();
            let real = &self.steps[at].real;
            if tried.insert(tape)
                && replies == real.replies
                && (real.locks.as_ref()).is_none_or(|locks| *locks == model_locks(&rig.server))
                && self.fits(at + 1, &rig.server)
            {
                return true;
            }
        }
        false
    }

    /// Returns whether a run fits. A step at which all fail is given more seeds, once.
    fn run(&mut self, model: &Mysql) -> bool {
        while !self.fits(0, model) {
            let seeds = &mut self.steps[self.furthest.0].seeds;
            if std::mem::replace(seeds, SEEDS_TO_BE_SURE) == SEEDS_TO_BE_SURE {
                return false;
            }
            self.seen.clear();
        }
        true
    }
}

fn name(conn: u32) -> char {
    char::from(b'A' + conn as u8)
}

fn generated_keys(replies: &BTreeMap<u32, Reply>) -> Vec<(u64, Option<i64>)> {
    let done = replies.values().filter_map(|reply| match reply {
        Reply::Done {
            matched,
            generated_key,
            ..
        } => Some((*matched, *generated_key)),
        _ => None,
    });
    done.collect()
}

/// A step as a case file writes it.
fn written(conn: u32, sql: &str, replies: &BTreeMap<u32, Reply>) -> String {
    let mut step = format!("{{ on = \"{}\", ", name(conn));
    match sql {
        DISCONNECT => write!(step, "disconnect = true"),
        _ => write!(
            step,
            "sql = {sql:?}, expect = {:?}",
            describe(replies.get(&conn))
        ),
    }
    .unwrap();
    for (other, reply) in replies.iter().filter(|(other, _)| **other != conn) {
        write!(
            step,
            ", wakes.{} = {:?}",
            name(*other),
            describe(Some(reply))
        )
        .unwrap();
    }
    step + " },"
}

/// On a difference, returns its move's place, and the server's side as a case file.
fn compare(
    live: &Live,
    lock_tables: &mut LockTables,
    case: &Interleaving,
    any_plan: bool,
    tally: &mut Tally,
) -> Result<(), (usize, String)> {
    let setup: Vec<_> = case
        .setup
        .iter()
        .map(|sql| Statement::parse(sql).unwrap())
        .collect();
    let mut server = live.database(&setup).unwrap();
    lock_tables.analyze(server.name());
    let mut model = Mysql::with_setup(&case.setup).unwrap();
    if any_plan {
        model.take_any_plan();
    }
    let pin = case
        .pinned
        .then(|| (PIN, "START TRANSACTION WITH CONSISTENT SNAPSHOT".to_owned()));
    let story = |steps: &[Step<'_>]| {
        let line =
            |step: &Step<'_>| format!("  {}\n", written(step.conn, step.sql, &step.real.replies));
        format!(
            "setup = {:?}\nstep = [\n{}]\n",
            case.setup,
            String::from_iter(steps.iter().map(line))
        )
    };
    let (mut blocked, mut steps) = (BTreeSet::new(), Vec::new());
    for (nth, &(conn, ref sql)) in pin.iter().chain(&case.moves).enumerate() {
        if blocked.contains(&conn) {
            continue;
        }
        let real = Observed {
            replies: play(&mut server, conn, sql).map_err(|error| {
                (
                    nth,
                    format!("{}# {} {sql}: {error}", story(&steps), name(conn)),
                )
            })?,
            locks: case.pinned.then(|| lock_tables.locks(server.name())),
        };
        tally.statements += 1;
        blocked.extend((sql != DISCONNECT).then_some(conn));
        blocked.retain(|conn| !real.replies.contains_key(conn));
        tally.waits += usize::from(blocked.contains(&conn));
        tally.deadlocks += (real.replies.values())
            .filter(|reply| **reply == Reply::Error(ErrorCode::DEADLOCK))
            .count();
        let seeds = SEEDS;
        steps.push(Step {
            nth,
            conn,
            sql,
            real,
            seeds,
        });
    }
    let mut search = Search {
        steps,
        seen: BTreeSet::new(),
        furthest: (0, model.clone()),
    };
    if search.run(&model) {
        return Ok(());
    }
    let (at, model) = &search.furthest;
    let step = &search.steps[*at];
    Err((
        step.nth,
        story(&search.steps[..=*at]) + &difference(step, model),
    ))
}

/// What the model does in the plain case, beside what the server did.
fn difference(
    &Step {
        conn,
        sql,
        ref real,
        ..
    }: &Step<'_>,
    model: &Mysql,
) -> String {
    let mut rig = Rig::new(model.clone(), Choices::plain());
    let replies = play(&mut rig, conn, sql).unwrap();
    let ours = real.locks.as_ref().map(|_| model_locks(&rig.server));
    let [ours, theirs] = [ours, real.locks.clone()].map(Option::unwrap_or_default);
    let only = |these: &Locks, those: &Locks| {
        let mut others: Vec<_> = those.difference(these).flatten().collect();
        let mut locks: Vec<_> = these.difference(those).flatten().collect();
        locks.retain(|lock| {
            let place = others.iter().position(|other| other == lock);
            place.map(|at| others.remove(at)).is_none()
        });
        format!("{locks:?}")
    };
    format!(
        "# matched rows and keys, on the server and the model: {:?}\n# model: {}\n# only the model has: {}\n# only the server has: {}\n",
        [&real.replies, &replies].map(generated_keys),
        written(conn, sql, &replies),
        only(&ours, &theirs),
        only(&theirs, &ours),
    )
}

#[test]
fn generated_interleavings_agree() {
    let live = Live::new(Some(&crate::url("LOCKLAB_MYSQL")), None).unwrap();
    let lock_tables = RefCell::new(LockTables::open());
    let seed = crate::seed();
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: Config::default().max_shrink_iters.min(300),
        failure_persistence: None,
        ..Config::default()
    });
    let compare = |case: &Interleaving, any_plan: bool, tally: &mut Tally| {
        compare(&live, &mut lock_tables.borrow_mut(), case, any_plan, tally)
    };
    let (mut tally, mut differences) = (Tally::default(), 0);
    for nth in 0..crate::generated_cases(25) {
        let tree = interleavings().new_tree(&mut runner).unwrap();
        let Err((_, by_cost)) = compare(&tree.current(), false, &mut tally) else {
            continue;
        };
        let Err((nth_move, first)) = compare(&tree.current(), true, &mut Tally::default()) else {
            tally.other_plans += 1;
            eprintln!("# interleaving {nth} needs another plan\n{by_cost}");
            continue;
        };
        // Threads can interleave inside a step more finely than the model does.
        let again = |mut case: Interleaving| {
            case.moves.truncate(nth_move + 1);
            let twice = compare(&case, true, &mut Tally::default())
                .or_else(|_| compare(&case, true, &mut Tally::default()));
            twice.map_err(|(_, story)| TestCaseError::fail(story))
        };
        match runner.run_one(tree, again) {
            Ok(_) => {
                tally.fleeting += 1;
                eprintln!("# interleaving {nth} differed once\n{first}");
            }
            Err(TestError::Fail(shrunk, _) | TestError::Abort(shrunk)) => {
                differences += 1;
                eprintln!("# interleaving {nth} differs\n{shrunk}");
            }
        }
        if differences == DIFFERENCES_MAX {
            break;
        }
    }
    eprintln!("{tally:?}");
    assert_eq!(differences, 0);
    assert!(
        tally.waits > 0 && tally.deadlocks > 0,
        "nothing was contended"
    );
}
