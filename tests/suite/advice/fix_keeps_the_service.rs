//! Fixes for generated flows, held against their originals by a comparison that shares no code with `fix`: it
//! sends requests far apart, and asks the servers for their data as a client would.

use std::time::Duration;

use locklab::model::mysql::{Query, Reply, Statement};
use locklab::model::notes::{Life, Outcome};
use locklab::model::redis::{self, Redis, command};
use locklab::model::sim::{
    self, Addr, Arrivals, Choice, Choices, Event, EventKind, Observer, Rng, Schedule, Variant, View,
};
use locklab::model::{MYSQL, REDIS, Span};
use locklab::{Design, Fixing};
use locklab_models::flow::{DRAW, Results};

use crate::table::effort;

const REQUESTS: u32 = 12;
const TABLES: &str = "
  'CREATE TABLE account (id INT PRIMARY KEY, amount INT NOT NULL, before_last INT NOT NULL, misses INT NOT NULL)',
  'CREATE TABLE visit (id INT AUTO_INCREMENT PRIMARY KEY, who INT NOT NULL, day DATE NOT NULL)',
  'CREATE TABLE tally (who INT PRIMARY KEY, hits INT NOT NULL)',
  'CREATE TABLE chore (id INT PRIMARY KEY, worker INT)',";
const ROWS: &str = "
  'INSERT INTO account VALUES (1, 3, 0, 0), (2, 1, 0, 0)', 'INSERT INTO chore VALUES (1, NULL), (2, NULL), (3, NULL)',";
/// Without the generated keys, in which an upsert may leave gaps.
const QUESTIONS: [&str; 5] = [
    "SELECT id, amount, before_last, misses FROM account ORDER BY id",
    "SELECT who, day FROM visit ORDER BY id",
    "SELECT who, hits FROM tally ORDER BY who",
    "SELECT id, worker FROM chore ORDER BY id",
    "SELECT name, subject FROM locklab_effect",
];

/// A check and an act with a gap between them. Of the steps in each `<...|...>` one is drawn.
const RACES: [&str; 8] = [
    "{ sql = 'SELECT amount FROM account WHERE id = :who' },
     <|{ refuse_if = ':amount IS NULL' },>
     <|{ sql = 'UPDATE account SET misses = misses + 1 WHERE id = :who', if = ':amount < :size' },>
     <{ refuse_if = ':amount < :size' },|{ return = true, if = ':amount < :size' },|>
     { sql = 'UPDATE account SET amount = :amount - :size<|, before_last = :amount> WHERE id = :who' },
     <|{ respond = ':amount - :size' },|{ effect = 'pay', subject = ':who' },>",
    "{ sql = 'SELECT COUNT(*) AS seen FROM visit WHERE who = :who<| AND day = CURDATE()| AND day = CURDATE()>' },
     { refuse_if = ':seen <= 1|= 2|NOT IN (0, 1)|IN (1, 2, 3)>' },
     { sql = 'INSERT INTO visit (who, day) VALUES (:who, CURDATE())' },",
    "{ sql = 'SELECT MAX(day) AS last FROM visit WHERE who = :who' },
     { refuse_if = ':last + INTERVAL <0|6> DAY BETWEEN CURDATE() AND CURDATE() + INTERVAL 9 DAY' },
     { sql = 'INSERT INTO visit (who, day) VALUES (:who, CURDATE())' },",
    "{ sql = 'SELECT hits FROM tally WHERE who = :who' },
     { if = ':hits IS NULL', then = [{ sql = 'INSERT INTO tally VALUES (:who, :size)' }],
       else = [{ sql = 'UPDATE tally SET hits = <:hits|hits> + :size WHERE who = :who' }] },
     <|{ respond = 'COALESCE(:hits, 0)' },>",
    "{ redis = ['<GET|EXISTS>', 'cool:{who}'], into = 'hot' },
     { refuse_if = ':hot = 1' },
     <|{ effect = 'text', subject = ':who' },>
     { redis = ['SET', 'cool:{who}', 1<|, 'EX', 60|, 'EX', 3600>] },
     { effect = 'log', subject = ':who' },",
    "{ redis = ['GET', 'used:{who}'], into = 'used' },
     <|{ refuse_if = 'COALESCE(:used, 0) + :size NOT BETWEEN 0 AND 3' },|{ refuse_if = ':used = 2' },>
     { redis = ['SET', 'used:{who}', '{COALESCE(used, 0) + size}'<|, 'EX', 60|, 'KEEPTTL'>] },
     <|{ respond = 'COALESCE(:used, 0)' },>",
    "{ sql = 'SELECT id FROM chore WHERE worker IS NULL ORDER BY id LIMIT 1' },
     { return = true, if = ':id IS NULL' },
     <|{ effect = 'run', subject = ':id' },>
     { sql = '<UPDATE chore SET worker = :who|DELETE FROM chore> WHERE id = :id' },
     { respond = ':id' },",
    "{ redis = ['SCARD', 'room'], into = 'inside' },
     { refuse_if = ':inside = <1|2>' },
     { redis = ['SADD', 'room', '{n}'] },
     <|{ redis = ['EXPIRE', 'room', 60] },>",
];

const WRAPPERS: &str = "<STEPS|STEPS|{ begin = 'required' }, STEPS { commit = true }\
    |{ lock = 'monitor', key = 'k' }, STEPS { unlock = 'k' }>";

fn drawn(pattern: &str, rng: &mut Rng) -> String {
    let (mut text, mut rest) = (String::new(), pattern);
    // A `<` before a space is SQL's.
    while let Some((at, _)) = rest
        .match_indices('<')
        .find(|(at, _)| !rest[at + 1..].starts_with(' '))
    {
        let (options, after) = rest[at + 1..].split_once('>').unwrap();
        text.extend([&rest[..at], rng.among(&Vec::from_iter(options.split('|')))]);
        rest = after;
    }
    text + rest
}

fn flow(steps: &str) -> String {
    format!(
        "setup = [{TABLES}{ROWS}\n]\n[[request]]\nname = 'r'\ncount = 3\n\
         with = {{ size = [1, 2], who = [1, 2] }}\nsteps = [\n{steps}\n]\n"
    )
}

#[derive(Default)]
struct Diary {
    redis: Option<Addr<Redis>>,
    entries: Vec<String>,
}

impl Observer for Diary {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        match event.kind {
            EventKind::Noted(note) => {
                if let Some(Life::Answered(outcome)) = note.downcast() {
                    self.entries
                        .push(format!("served: {}", *outcome == Outcome::Succeeded));
                }
                let replies = note.downcast::<Results>().map(|own| &own.responses);
                let replies = replies.into_iter().flatten();
                self.entries
                    .extend(replies.map(|own| format!("told {own}")));
            }
            EventKind::Ended => {
                for question in QUESTIONS {
                    let query = Query::new(Statement::parse(question).unwrap(), []);
                    if let Some(Reply::Rows(rows)) = view.peek(MYSQL, &query) {
                        self.entries.push(format!("{question}: {rows:?}"));
                    }
                }
                let ask = |command| self.redis.and_then(|redis| view.peek(redis, &command));
                for key in ["cool:1", "cool:2", "used:1", "used:2", "room"] {
                    // The calls of one version take a few milliseconds longer.
                    let Some(redis::Reply::Int(ttl @ -1..)) = ask(command!["PTTL", key]) else {
                        continue;
                    };
                    let read = if key == "room" {
                        command!["SMEMBERS", key]
                    } else {
                        command!["GET", key]
                    };
                    let seconds = (ttl + 500).div_euclid(1000);
                    self.entries
                        .push(format!("{key} = {:?} for {seconds}", ask(read)));
                }
            }
            _ => {}
        }
    }
}

fn diary(text: &str, seed: u64) -> Vec<String> {
    let design = Design::scenario("flow", text).faults("none");
    let built = design.set("requests", REQUESTS).build().unwrap();
    let (rng, mut at) = (&mut Rng::new(seed), Duration::ZERO);
    let (mut slots, mut draws) = (Vec::new(), Vec::new());
    for owner in 0..REQUESTS {
        at += Duration::from_secs(rng.among(&[7, 7, 7, 7, 70, 4_000, 90_000, 700_000]));
        slots.push(Span { min: at, max: at });
        draws.extend([0, 1].map(|nth| Choice {
            label: DRAW.into(),
            owner,
            site: 0,
            nth,
            value: rng.up_to(2) % 2,
        }));
    }
    let system = Variant::new(&built.blueprint, |setup| {
        setup.arrivals = Arrivals::Slots(slots)
    });
    let mut diary = Diary {
        redis: built.blueprint.stack().server(REDIS),
        ..Diary::default()
    };
    sim::run(
        &system,
        Schedule::Timed,
        &mut Choices::replaying(&draws),
        &mut diary,
    );
    diary.entries
}

fn difference(old: &str, new: &str) -> Option<String> {
    (0..6).find_map(|seed| {
        let rows = if seed < 4 { ROWS } else { "" };
        let [old, new] = [old, new].map(|text| diary(&text.replace(ROWS, rows), seed));
        let first = old.iter().zip(&new).find(|(old, new)| old != new);
        (old != new).then(|| format!("at seed {seed}: {first:?}"))
    })
}

#[test]
#[ignore = "takes half a minute"]
fn no_fix_differs_from_its_original_when_requests_come_one_by_one() {
    let (flows, mut fixed, mut fixes) = (effort("LOCKLAB_FLOWS", 40), 0, 0);
    for seed in 0..flows {
        let rng = &mut Rng::new(seed);
        let steps = drawn(RACES[seed as usize % RACES.len()], rng);
        let text = flow(&drawn(WRAPPERS, rng).replace("STEPS", &steps));
        let fixing = Fixing {
            seeds: 200,
            changes_max: 2,
            ..Fixing::default()
        };
        let found = Design::scenario("flow", &text).faults("none").fix(&fixing);
        let found = found.unwrap_or_else(|error| panic!("{error}\n{text}"));
        for fix in &found.fixes {
            assert_eq!(
                difference(&text, &fix.text),
                None,
                "flow {seed}:\n{text}\n{found}"
            );
        }
        fixed += u64::from(!found.fixes.is_empty());
        fixes += found.fixes.len();
    }
    println!("{fixes} fixes for {fixed} of {flows} flows");
    assert!(2 * fixed > flows, "only {fixed} of {flows} flows got a fix");
}

#[test]
fn the_comparison_sees_a_key_that_turns_once_a_day_into_once_and_a_cooldown_that_never_ends() {
    let daily = flow(&RACES[2].replace("<0|6>", "0"));
    let once = daily.replace("day DATE NOT NULL", "day DATE NOT NULL, UNIQUE KEY (who)");
    assert!(difference(&daily, &once).is_some());
    let cooldown = flow("{ redis = ['SET', 'cool:{who}', 1, 'NX', 'EX', 60] }");
    assert!(difference(&cooldown, &cooldown.replace(", 'EX', 60", "")).is_some());
}
