//! Generated interleavings on a real PostgreSQL. Some run of the model must give the same result at every step.
//!
//! `LOCKLAB_CASES=10000 LOCKLAB_SEED=7 .ci/live differential_postgresql` runs more, on other seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use locklab::live::PostgresqlDatabase;
use locklab::script::mysql::{Stage, describe};
use locklab_models::servers::database::{Dialect, Reply, SqlServer, Statement};
use locklab_models::servers::postgresql::Postgresql;
use locklab_sim::{Choices, Rig, Rng};

use crate::differential_postgresql_themes::{THEMES, Theme};

const SESSIONS: u32 = 3;
const STEPS: usize = 18;
const RACE_SEEDS: u64 = 3000;
/// Each waiter has sought its deadlock before the next step, so the one that closes a cycle loses.
const IMPATIENT: &str = "SET deadlock_timeout = 1";
const BEYOND_THAT: Duration = Duration::from_millis(20);

/// A session, its statement, and the results that came by the end of the step.
type Step = (u32, Statement, BTreeMap<u32, String>);

fn parse(sql: &str) -> Statement {
    Dialect::Postgresql
        .statement(sql)
        .unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// One of the words between « and » takes their place, and a digit from 1 to 4 that of `#`.
fn fill(template: &str, rng: &mut Rng) -> String {
    let mut pick = |count: usize| rng.up_to(count as u64 - 1) as usize;
    let mut sql = template.to_owned();
    while let Some((open, close)) = sql.find('«').zip(sql.find('»')) {
        let words = Vec::from_iter(sql[open + '«'.len_utf8()..close].split('|'));
        sql = format!(
            "{}{}{}",
            &sql[..open],
            words[pick(words.len())],
            &sql[close + '»'.len_utf8()..]
        );
    }
    sql.chars()
        .map(|letter| {
            if letter == '#' {
                ['1', '2', '3', '4'][pick(4)]
            } else {
                letter
            }
        })
        .collect()
}

fn results(replies: Vec<(u32, Reply)>) -> impl Iterator<Item = (u32, String)> {
    replies
        .into_iter()
        .map(|(session, reply)| (session, describe(Some(&reply))))
}

fn has_cycle(server: &PostgresqlDatabase) -> bool {
    let mut waits = server.waiting();
    for _ in 0..SESSIONS {
        let waiters = BTreeSet::from_iter(waits.iter().map(|wait| wait.conn));
        waits.retain(|wait| waiters.contains(&wait.behind));
    }
    !waits.is_empty()
}

#[derive(Default)]
struct Recording {
    steps: Vec<Step>,
    blocked: BTreeSet<u32>,
}

impl Recording {
    fn play(&mut self, server: &mut PostgresqlDatabase, session: u32, sql: &str) {
        let statement = parse(sql);
        server.send(session, statement).unwrap();
        let mut seen = BTreeMap::from_iter(results(server.settle().unwrap()));
        while has_cycle(server) {
            seen.extend(results(server.settle().unwrap()));
        }
        self.blocked.insert(session);
        self.blocked.retain(|session| !seen.contains_key(session));
        self.steps.push((session, statement, seen));
    }

    fn free(&self) -> Vec<u32> {
        (0..SESSIONS)
            .filter(|session| !self.blocked.contains(session))
            .collect()
    }
}

fn record(server: &mut PostgresqlDatabase, theme: &Theme, seed: u64) -> Vec<Step> {
    server
        .set_up(&Vec::from_iter(theme.rows.iter().map(|sql| parse(sql))))
        .unwrap();
    let (rng, mut recording, mut open) =
        (&mut Rng::new(seed), Recording::default(), BTreeSet::new());
    let level = fill(theme.levels, rng);
    for _ in 0..STEPS {
        let free = recording.free();
        let Some(&session) = free.get(rng.up_to(free.len().max(1) as u64 - 1) as usize) else {
            break;
        };
        let last = recording
            .steps
            .iter()
            .rev()
            .find_map(|(_, _, seen)| seen.get(&session));
        let has_failed = last.is_some_and(|result| result.starts_with("error"));
        let sql = match (open.contains(&session), rng.up_to(19)) {
            (false, ..16) => format!(
                "BEGIN ISOLATION LEVEL {}",
                if rng.one_in(6) {
                    fill(theme.levels, rng)
                } else {
                    level.clone()
                }
            ),
            (true, ..15) if has_failed => fill("«COMMIT|ROLLBACK|ROLLBACK TO s»", rng),
            (true, ..4) => fill("«COMMIT|COMMIT|COMMIT|ROLLBACK»", rng),
            (true, 4..6) => fill(
                "«SAVEPOINT s|SAVEPOINT s|SAVEPOINT s|ROLLBACK TO s|RELEASE s»",
                rng,
            ),
            _ => fill(
                theme.moves[rng.up_to(theme.moves.len() as u64 - 1) as usize],
                rng,
            ),
        };
        if sql.starts_with("BEGIN") {
            open.insert(session);
        } else if sql == "COMMIT" || sql == "ROLLBACK" {
            open.remove(&session);
        }
        recording.play(server, session, &sql);
    }
    let mut unfinished = BTreeSet::from_iter(0..SESSIONS);
    while let Some(session) = recording
        .free()
        .into_iter()
        .find(|session| unfinished.contains(session))
    {
        if open.remove(&session) {
            recording.play(server, session, "COMMIT");
        } else {
            recording.play(server, session, "SELECT pg_advisory_unlock_all()");
            unfinished.remove(&session);
        }
    }
    assert!(unfinished.is_empty(), "{:#?}", recording.steps);
    for sql in theme.reads {
        recording.play(server, 0, sql);
    }
    recording.steps
}

/// The first step at which this run of the model differs, and what it gave.
fn difference(
    model: &SqlServer,
    choices: Choices,
    steps: &[Step],
) -> Option<(usize, BTreeMap<u32, String>)> {
    let mut rig = Rig::new(model.clone(), choices);
    for session in 0..SESSIONS {
        Stage::send(&mut rig, session, parse(IMPATIENT)).unwrap();
    }
    rig.settle().unwrap();
    steps
        .iter()
        .enumerate()
        .find_map(|(nth, (session, statement, real))| {
            Stage::send(&mut rig, *session, *statement).unwrap();
            let mut seen = BTreeMap::new();
            for _ in 0..2 {
                seen.extend(results(rig.settle().unwrap()));
                rig.wait(BEYOND_THAT);
            }
            seen.extend(results(rig.settle().unwrap()));
            (seen != *real).then_some((nth, seen))
        })
}

#[test]
fn generated_interleavings_agree() {
    let (live, cases) = (crate::postgresql(), u64::from(crate::generated_cases(120)));
    let (mut failures, mut counts) = (Vec::new(), BTreeMap::<String, u64>::new());
    for (nth, theme) in (0..).zip(THEMES) {
        let setup = [theme.tables, theme.rows].concat();
        let mut model = Postgresql::with_setup(&setup).unwrap();
        model.answer_in_text();
        let mut server = live
            .postgresql_database(
                &model,
                &Vec::from_iter(theme.tables.iter().map(|sql| parse(sql))),
            )
            .unwrap();
        let model = SqlServer::from(model);
        for session in 0..SESSIONS {
            Recording::default().play(&mut server, session, IMPATIENT);
        }
        for seed in (nth..cases)
            .step_by(THEMES.len())
            .map(|case| crate::seed() << 32 | case)
        {
            let steps = record(&mut server, theme, seed);
            let mut count = |what: &str| *counts.entry(what.to_owned()).or_default() += 1;
            count("cases");
            for (session, _, seen) in &steps {
                seen.values()
                    .filter(|result| result.starts_with("error"))
                    .for_each(|error| count(error));
                count(if seen.contains_key(session) {
                    "statements"
                } else {
                    "waits"
                });
            }
            let Some(mut furthest) = difference(&model, Choices::plain(), &steps) else {
                continue;
            };
            let is_explained = (0..RACE_SEEDS).any(|race| {
                match difference(&model, Choices::seeded(race), &steps) {
                    Some(other) => {
                        furthest = furthest.clone().max(other);
                        false
                    }
                    None => true,
                }
            });
            if is_explained {
                count("cases that need another plan or order");
                continue;
            }
            let lines = steps[..=furthest.0]
                .iter()
                .map(|(session, statement, seen)| {
                    format!("  {session}: {statement:?} -> {seen:?}\n")
                });
            failures.push(format!(
                "{}, seed {seed}:\n{}  the model: {:?}",
                theme.name,
                String::from_iter(lines),
                furthest.1
            ));
        }
    }
    println!("{counts:?}");
    assert!(
        failures.is_empty(),
        "{} differ\n{}",
        failures.len(),
        failures.join("\n")
    );
    assert!(counts["waits"] > cases / 2, "{counts:?}");
}
