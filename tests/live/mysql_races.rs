//! Generated flows race on real threads, and exhaustive search must reach every outcome that they have.
//!
//! The other comparisons send one statement at a time, and so see no race inside a statement.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use locklab::live::Live;
use locklab_models::MYSQL;
use locklab_models::servers::mysql::{Mysql, Query, Statement};
use locklab_sim::{
    AnyServer, Choices, Ending, Erased, Event, EventKind, Explorer, Host, Job, Note, Observer,
    Program, Reductions, Rng, Setup, System, View,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;

use crate::differential_mysql_moves::{filled, setup};
use crate::differential_mysql_themes::{THEMES, Theme};
use crate::mysql_client::{Answer, Client};

const ROUNDS: usize = 60;
/// A thread waits up to this long before a statement, which is about what one takes.
const JITTER_MICROS: u64 = 150;
/// A flow with more states than this is counted, and not judged.
const STATES_MAX: usize = 200_000;

/// Statements that act on an id or a row which they hold no lock on, and those that can tell.
const UNLOCKED: Theme = Theme {
    tables: &[
        "CREATE TABLE journal (seq INT AUTO_INCREMENT PRIMARY KEY, author INT NOT NULL)",
        "CREATE TABLE ticket (id INT PRIMARY KEY, n INT NOT NULL)",
        "INSERT INTO ticket VALUES (10, 0), (20, 1)",
    ],
    fillers: &[],
    statements: &[
        "INSERT INTO journal (author) VALUES ($)",
        "INSERT INTO journal (author) VALUES ($)",
        "INSERT INTO journal (author) VALUES ($), ($)",
        "INSERT INTO journal (author) SELECT COUNT(*) FROM journal",
        "INSERT INTO journal (author) SELECT 7 FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM journal)",
        "SELECT seq FROM journal @",
        "SELECT seq FROM journal WHERE seq > 0 FOR UPDATE",
        "INSERT INTO ticket SELECT MAX(id) + 1, $ FROM ticket",
        "UPDATE ticket SET n = (SELECT COUNT(*) FROM journal) WHERE id = 10",
        "UPDATE ticket SET n = n + 1",
        "UPDATE ticket SET n = 1 - n WHERE n = $",
        "SELECT id, n FROM ticket @",
    ],
};

#[derive(Clone, Debug)]
struct Race {
    setup: Vec<String>,
    /// The statements of each thread.
    flows: Vec<Vec<String>>,
}

fn flow(theme: &'static Theme, level: &'static str) -> impl Strategy<Value = Vec<String>> {
    // A thread that ends with a named lock would keep the others waiting.
    let statements: Vec<_> = (theme.statements.iter().copied())
        .filter(|sql| !sql.contains("GET_LOCK(~, 60)"))
        .collect();
    let statements = prop::collection::vec(filled(select(statements)), 1..=2);
    let endings = select(&[None, None, Some("COMMIT"), Some("COMMIT"), Some("ROLLBACK")][..]);
    (statements, endings).prop_map(move |(statements, ending)| {
        let mut flow = vec![format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}")];
        flow.extend(ending.map(|_| "BEGIN".to_owned()));
        flow.extend(statements);
        flow.extend(ending.map(String::from));
        flow
    })
}

fn races() -> impl Strategy<Value = Race> {
    let themes = prop_oneof![1 => Just(&UNLOCKED), 2 => select(&THEMES[..])];
    let levels = prop_oneof![
        4 => Just("REPEATABLE READ"),
        3 => Just("READ COMMITTED"),
        1 => Just("SERIALIZABLE"),
        1 => Just("READ UNCOMMITTED"),
    ];
    (themes, levels).prop_flat_map(|(theme, level)| {
        prop::collection::vec(flow(theme, level), 2..=3).prop_map(|flows| Race {
            setup: setup(theme, 0),
            flows,
        })
    })
}

/// What each thread was answered, and the rows that are left.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Outcome {
    answers: BTreeMap<usize, Vec<Answer>>,
    tables: Vec<Answer>,
}

impl Race {
    fn tables(&self) -> impl Iterator<Item = &str> {
        self.setup
            .iter()
            .filter_map(|sql| sql.strip_prefix("CREATE TABLE ")?.split(' ').next())
    }

    fn final_reads(&self) -> Vec<String> {
        self.tables()
            .map(|table| format!("SELECT * FROM {table}"))
            .collect()
    }

    /// TRUNCATE also takes back the ids, and leaves nothing to purge.
    fn refill(&self, owner: &mut Client) {
        for table in self.tables() {
            owner.must(&format!("TRUNCATE {table}"));
        }
        for sql in self.setup.iter().filter(|sql| sql.starts_with("INSERT")) {
            owner.must(sql);
        }
    }

    fn on_the_server(&self, live: &Live, rng: &mut Rng) -> BTreeSet<Outcome> {
        let setup: Vec<_> = self
            .setup
            .iter()
            .map(|sql| Statement::parse(sql).unwrap())
            .collect();
        let database = live.database(&setup).unwrap();
        let mut owner = Client::open(database.name());
        owner.must("SET foreign_key_checks = 0");
        let mut clients: Vec<_> = self
            .flows
            .iter()
            .map(|_| Client::open(database.name()))
            .collect();
        let start = Barrier::new(clients.len());
        let round = |_| {
            self.refill(&mut owner);
            clients.iter_mut().for_each(Client::reset);
            let answers = std::thread::scope(|scope| {
                let threads: Vec<_> = (clients.iter_mut().zip(&self.flows))
                    .map(|(client, flow)| {
                        let (start, rng) = (&start, Rng::new(rng.up_to(u64::MAX >> 1)));
                        scope.spawn(move || run_thread(client, flow, start, rng))
                    })
                    .collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap())
                    .enumerate()
                    .collect()
            });
            let tables = self
                .final_reads()
                .iter()
                .map(|sql| owner.run(sql).unordered())
                .collect();
            Outcome { answers, tables }
        };
        (0..ROUNDS).map(round).collect()
    }

    /// Those of these outcomes that the search does not reach. `None` if it has too many states.
    fn unreached(
        &self,
        mut wanted: BTreeSet<Outcome>,
        any_plan: bool,
    ) -> Option<BTreeSet<Outcome>> {
        let parse = |flow: &Vec<String>| {
            Vec::from_iter(flow.iter().map(|sql| Statement::parse(sql).unwrap()))
        };
        let flows: Arc<[_]> = self.flows.iter().map(parse).collect();
        let mut mysql = Mysql::with_setup(&self.setup).unwrap();
        if !flows
            .iter()
            .flatten()
            .any(|statement| statement.probes_locks())
        {
            mysql.expect_no_probes();
        }
        if any_plan {
            mysql.take_any_plan();
        }
        let mut setup = Setup::new(vec!["mysql".into()], 1, flows.len() as u32);
        setup.kinds = (0..flows.len() as u16).collect();
        let model = Model {
            setup,
            mysql,
            flows,
        };
        let fresh = Watcher {
            final_reads: parse(&self.final_reads()).into(),
            outcome: Outcome::default(),
        };
        let has_ended =
            Explorer::new(&model, Reductions::ALL).run_while(&fresh, |explorer, run, seen| {
                if run.ending == Ending::Quiet {
                    wanted.remove(&seen.outcome);
                }
                !wanted.is_empty() && explorer.states() < STATES_MAX
            });
        (has_ended || wanted.is_empty()).then_some(wanted)
    }
}

/// The first statement only sets the level, and comes before the start.
fn run_thread(client: &mut Client, flow: &[String], start: &Barrier, mut rng: Rng) -> Vec<Answer> {
    let mut answers = vec![client.run(&flow[0])];
    start.wait();
    for sql in &flow[1..] {
        let until = Instant::now() + Duration::from_micros(rng.up_to(JITTER_MICROS));
        while Instant::now() < until {
            std::hint::spin_loop();
        }
        answers.push(client.run(sql).unordered());
    }
    answers
}

struct Model {
    setup: Setup,
    mysql: Mysql,
    flows: Arc<[Vec<Statement>]>,
}

impl System for Model {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn servers(&self, _: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        vec![Box::new(Erased(self.mysql.clone()))]
    }

    fn program(&self) -> Rc<dyn Program> {
        Rc::new(Threads(self.flows.clone()))
    }
}

struct Threads(Arc<[Vec<Statement>]>);

impl Program for Threads {
    fn serve(self: Rc<Self>, host: Host) -> Job {
        Box::pin(async move {
            let nth = host.request().unwrap().index();
            let (mut conn, mut answers) = (host.connect(MYSQL), Vec::new());
            for statement in &self.0[nth] {
                let reply = conn.call(&host, Query::new(*statement, [])).await;
                answers.push(Answer::of(&reply.unwrap()).unordered());
            }
            host.note(Answered(nth, answers));
        })
    }
}

struct Answered(usize, Vec<Answer>);

impl Note for Answered {}

impl fmt::Display for Answered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "was answered {:?}", self.1)
    }
}

#[derive(Clone)]
struct Watcher {
    final_reads: Rc<[Statement]>,
    outcome: Outcome,
}

impl Observer for Watcher {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        if let EventKind::Noted(note) = event.kind
            && let Some(Answered(nth, answers)) = note.downcast()
        {
            self.outcome.answers.insert(*nth, answers.clone());
        }
    }

    fn finish(&mut self, view: &dyn View) {
        let read = |statement: &Statement| {
            Answer::of(&view.peek(MYSQL, &Query::new(*statement, [])).unwrap()).unordered()
        };
        self.outcome.tables = self.final_reads.iter().map(read).collect();
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.outcome.answers.hash(&mut hasher);
    }

    fn names_parts(&self) -> bool {
        true
    }
}

#[derive(Debug, Default)]
struct Tally {
    races: usize,
    outcomes: usize,
    /// Races that need a plan which only stale statistics would give.
    other_plans: usize,
    too_large: usize,
    differences: usize,
}

#[test]
fn exhaustive_search_reaches_every_outcome_of_real_threads() {
    let live = Live::new(Some(&crate::url("LOCKLAB_MYSQL")), None).unwrap();
    let (mut runner, mut rng) = (crate::seeded_runner(), Rng::new(crate::seed()));
    let mut tally = Tally::default();
    for nth in 0..crate::generated_cases(14) {
        let race = races().new_tree(&mut runner).unwrap().current();
        let seen = race.on_the_server(&live, &mut rng);
        tally.races += 1;
        tally.outcomes += seen.len();
        let unreached = match race.unreached(seen, false) {
            Some(unreached) if !unreached.is_empty() => {
                let left = race.unreached(unreached, true);
                tally.other_plans += usize::from(left.as_ref().is_some_and(BTreeSet::is_empty));
                left
            }
            other => other,
        };
        tally.too_large += usize::from(unreached.is_none());
        if let Some(outcome) = unreached.as_ref().and_then(BTreeSet::first) {
            tally.differences += 1;
            eprintln!("# race {nth} differs: {:?}", race.setup);
            for (flow, answers) in race.flows.iter().zip(outcome.answers.values()) {
                flow.iter()
                    .zip(answers)
                    .for_each(|(sql, answer)| eprintln!("  {sql}  -> {answer:?}"));
            }
            eprintln!("  left: {:?}", outcome.tables);
        }
    }
    eprintln!("{tally:?}");
    assert_eq!(tally.differences, 0);
    assert!(tally.outcomes > tally.races, "nothing raced");
    assert!(tally.too_large * 10 <= tally.races, "too few were judged");
}

/// The reader inherits a lock on that row's gap, which makes the REPLACE the lighter of the two.
#[test]
fn a_reader_can_meet_the_row_that_a_duplicate_takes_back() {
    let level = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
    let flow = |sql: &str| vec![level.to_owned(), sql.to_owned()];
    let setup = [
        "CREATE TABLE entry (id INT PRIMARY KEY, code INT NOT NULL, UNIQUE KEY (code))",
        "CREATE TABLE pair (a INT PRIMARY KEY)",
        "INSERT INTO entry VALUES (20, 30), (30, 20)",
    ];
    let mut race = Race {
        setup: setup.map(String::from).into(),
        flows: vec![flow(
            "INSERT INTO pair SELECT code FROM entry FORCE INDEX (PRIMARY) WHERE id >= 20",
        )],
    };
    let live = Live::new(Some(&crate::url("LOCKLAB_MYSQL")), None).unwrap();
    let alone = race.on_the_server(&live, &mut Rng::new(1));
    let mut wanted = alone.first().unwrap().clone();
    race.flows.push(flow("REPLACE INTO entry VALUES (25, 20)"));
    (wanted.answers).insert(1, vec![Answer::Changed(0), Answer::Error(1213)]);
    assert_eq!(race.unreached([wanted].into(), false), Some([].into()));
}
