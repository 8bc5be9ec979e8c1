//! Generated expressions over every type of column give the server's answer, or are refused.
//!
//! Each is made of earlier ones that gave no error and no warning. So a difference names the one
//! operator at fault, and none comes of the order of evaluation, which MySQL does not promise.

use std::collections::BTreeMap;

use locklab::live::Live;
use locklab_models::servers::mysql::{ErrorCode, Mysql, Query, Reply, Statement, Value};
use locklab_sim::{Choices, Rig, Rng, Sent, Wall};

use crate::mysql_client::{Answer, Client};
use crate::mysql_expression_forms::{COLUMNS, FORMS, LITERALS, QUERIES};

const EXPRESSIONS_PER_ROW: usize = 400;
const QUERIES_PER_ROW: usize = 40;
const ROWS_OF_K: usize = 6;
/// A longer expression is made into no others.
const PART_BYTES_MAX: usize = 70;
/// One argument in so many is of any class.
const STRAY_ODDS: u64 = 8;

#[derive(Clone)]
struct Part {
    sql: String,
    class: char,
    is_null: bool,
}

struct Generator {
    rng: Rng,
    leaves: Vec<Part>,
    composed: Vec<Part>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.rng.up_to(all.len() as u64 - 1) as usize].clone()
    }

    fn choose(&mut self, choices: &'static str) -> &'static str {
        self.pick(&Vec::from_iter(choices.split('|')))
    }

    fn literal(&mut self, class: char) -> &'static str {
        self.choose(LITERALS.iter().find(|(own, _)| *own == class).unwrap().1)
    }

    fn row(&mut self, id: usize) -> Vec<String> {
        let values = COLUMNS.iter().map(|(.., values)| {
            if self.rng.one_in(12) {
                "NULL"
            } else {
                self.choose(values)
            }
            .to_owned()
        });
        [id.to_string()].into_iter().chain(values).collect()
    }

    fn part(&mut self, class: char) -> Part {
        if !"antdcj".contains(class) {
            return Part {
                sql: self.literal(class).into(),
                class: 't',
                is_null: false,
            };
        }
        // As dates, text and numbers have forms of their own.
        let class = if class == 'a' || "nt".contains(class) && self.rng.one_in(STRAY_ODDS) {
            self.pick(b"nnnntttdcj") as char
        } else {
            class
        };
        let from = if self.rng.one_in(2) {
            &self.composed
        } else {
            &self.leaves
        };
        let fitting = Vec::from_iter(from.iter().filter(|part| part.class == class).cloned());
        if fitting.is_empty() {
            self.part(class)
        } else {
            self.pick(&fitting)
        }
    }

    /// Its `is_null` says whether any argument is.
    fn fill(&mut self, form: &str, class: char) -> Part {
        let mut pieces = form.split('{');
        let (mut sql, mut last, mut is_null) = (pieces.next().unwrap().to_owned(), 'a', false);
        for piece in pieces {
            let letter = piece.chars().next().unwrap();
            let part = self.part(if letter == '=' { last } else { letter });
            last = if letter == 'a' { part.class } else { last };
            is_null |= part.is_null;
            sql += &(part.sql + &piece[2..]);
        }
        Part {
            sql,
            class: if class == '=' { last } else { class },
            is_null,
        }
    }

    fn query(&mut self) -> String {
        let (name, class, _, values) = self.pick(COLUMNS);
        let form = self.pick(QUERIES);
        let mut sql = self.fill(form, 'n').sql.replace('#', name);
        while sql.contains('~') {
            let literal = match class {
                _ if self.rng.one_in(2) && class != 'j' => self.choose(values),
                'd' => self.literal('s'),
                'c' => self.literal('k'),
                _ => {
                    let class = self.pick(&[class, class, 'n', 't']);
                    self.literal(class)
                }
            };
            sql = sql.replacen('~', literal, 1);
        }
        sql
    }
}

#[derive(Debug, Default)]
struct Tally {
    agreed: usize,
    /// Of those, how many are errors on both.
    errors: usize,
    refused: BTreeMap<String, usize>,
    differences: usize,
}

struct Pair {
    server: Client,
    model: Rig<Mysql>,
    /// The row of `t`, for a report.
    row: Vec<String>,
}

/// A client reads a number and not its spelling, which CONCAT compares, and reads a BIT as a number.
fn is_same(real: &Answer, model: &Reply) -> bool {
    let (real, model) = match (real, model) {
        (Answer::Rows(real), Reply::Rows(model)) => (real, model),
        // Where a value is wrong in two ways, or in one that has two codes, a flow cannot tell which it got.
        (Answer::Error(_), Reply::Error(_)) => return true,
        _ => return *real == Answer::of(model),
    };
    let bare = |number: &str| {
        let number = if number.contains('.') && !number.contains('e') {
            number.trim_end_matches('0').trim_end_matches('.')
        } else {
            number
        };
        number.trim_start_matches('0').to_owned()
    };
    let mut cells = real
        .iter()
        .flatten()
        .zip(model.iter().flat_map(|row| row.iter()));
    real.len() == model.len()
        && cells.all(|(real, model)| match (real, model.to_text()) {
            (Some(real), Some(text)) if model.is_number() => {
                bare(real) == bare(&text)
                    || matches!(model, Value::Double(double) if real.parse() == Ok(double.get()))
                    || matches!(real.as_bytes(), [bits @ ..16] if bits.to_string() == text)
            }
            (real, text) => real.as_deref() == text.as_deref(),
        })
}

impl Pair {
    /// An `Err` is a refusal.
    fn on_the_model(&mut self, sql: &str) -> Result<Reply, String> {
        let statement = Statement::parse(sql).map_err(|error| error.message)?;
        match self.model.server.check(statement) {
            Err(error) if error.code == ErrorCode::UNSUPPORTED => return Err(error.message),
            _ => self.model.send(0, Query::new(statement, [])),
        }
        self.model.take_notes();
        match self.model.take_sent().pop() {
            Some((_, Sent::Reply(Reply::Error(code)))) if code.is_beyond_the_model() => {
                Err(code.to_string())
            }
            Some((_, Sent::Reply(reply))) => Ok(reply),
            other => panic!("{sql} gave {other:?}"),
        }
    }

    /// The server's answer to the last statement, if it agrees on all and fails none.
    fn compare(&mut self, statements: &[&str], tally: &mut Tally) -> Option<Answer> {
        let mut last = None;
        for sql in statements {
            let model = self
                .on_the_model(sql)
                .map_err(|why| *tally.refused.entry(why).or_default() += 1)
                .ok()?;
            let real = self.server.run(sql);
            // The server finds a wrong date while it plans, and the model at the first row that is not NULL.
            if real == Answer::Error(ErrorCode::WRONG_DATETIME.0)
                && (model.scalar() == Some(&Value::Null) || sql.contains("<=>"))
            {
                return None;
            }
            if !is_same(&real, &model) {
                tally.differences += 1;
                let words =
                    Vec::from_iter(statements[0].split(|letter: char| !letter.is_alphanumeric()));
                let used = COLUMNS
                    .iter()
                    .zip(&self.row[1..])
                    .filter(|((name, ..), _)| words.contains(name));
                let used =
                    Vec::from_iter(used.map(|((name, ..), value)| format!("{name} = {value}")));
                eprintln!(
                    "{}  [{}]  server: {real:?}  model: {:?}",
                    statements[0],
                    used.join(", "),
                    Answer::of(&model)
                );
                return None;
            }
            tally.agreed += 1;
            if let Answer::Error(_) = real {
                tally.errors += 1;
                return None;
            }
            last = Some(real);
        }
        last
    }

    fn control(&mut self, sql: &str) {
        self.server.must(sql);
        assert_eq!(self.on_the_model(sql), Ok(Reply::OK));
    }

    fn store(&mut self, value: &Part, generator: &mut Generator, tally: &mut Tally) {
        let fitting = Vec::from_iter(
            COLUMNS
                .iter()
                .filter(|(_, class, ..)| *class == value.class)
                .copied(),
        );
        let (column, ..) = if generator.rng.one_in(3) {
            generator.pick(COLUMNS)
        } else {
            generator.pick(&fitting)
        };
        let ignore = if generator.rng.one_in(4) {
            " IGNORE"
        } else {
            ""
        };
        self.control("BEGIN");
        self.compare(
            &[
                &format!("UPDATE{ignore} t SET {column} = {}", value.sql),
                &format!("SELECT {column} FROM t"),
            ],
            tally,
        );
        self.control("ROLLBACK");
    }
}

fn tables() -> [String; 2] {
    let columns = String::from_iter(
        COLUMNS
            .iter()
            .map(|(name, _, kind, _)| format!(", {name} {kind}")),
    );
    let indexed = COLUMNS
        .iter()
        .filter(|(_, _, kind, _)| !["TEXT", "JSON"].contains(kind));
    let keys = String::from_iter(indexed.map(|(name, ..)| format!(", KEY ({name})")));
    [
        format!("CREATE TABLE t (id INT PRIMARY KEY{columns})"),
        format!("CREATE TABLE k (id INT PRIMARY KEY{columns}{keys})"),
    ]
}

fn compare_on_a_row(database: &str, generator: &mut Generator, tally: &mut Tally) {
    let rows = Vec::from_iter((1..=ROWS_OF_K).map(|id| generator.row(id)));
    let listed = Vec::from_iter(rows.iter().map(|row| format!("({})", row.join(", "))));
    let inserts = [
        format!("INSERT INTO t VALUES {}", listed[0]),
        format!("INSERT INTO k VALUES {}", listed.join(", ")),
    ];
    let mut pair = Pair {
        server: Client::open(database),
        model: Rig::new(
            Mysql::with_setup(tables().iter().chain(&inserts)).unwrap(),
            Choices::plain(),
        ),
        row: rows[0].clone(),
    };
    let clock = format!("SET timestamp = {}", Wall::START.as_micros() / 1_000_000);
    for sql in [
        "DELETE FROM t",
        "DELETE FROM k",
        &inserts[0],
        &inserts[1],
        &clock,
    ] {
        pair.server.must(sql);
    }
    let columns = COLUMNS
        .iter()
        .zip(&rows[0][1..])
        .map(|((name, class, ..), value)| (*name, *class, value == "NULL"));
    let literals = LITERALS[..5]
        .iter()
        .flat_map(|(class, all)| all.split('|').map(|sql| (sql, *class, sql == "NULL")));
    generator.leaves = columns
        .chain(literals)
        .map(|(sql, class, is_null)| Part {
            sql: sql.into(),
            class,
            is_null,
        })
        .collect();
    generator.composed.clear();
    for _ in 0..EXPRESSIONS_PER_ROW {
        let (class, forms) = generator.pick(FORMS);
        let form = generator.choose(forms);
        let mut expression = generator.fill(form, class);
        let Some(answer) = pair.compare(&[&format!("SELECT {} FROM t", expression.sql)], tally)
        else {
            continue;
        };
        let has_warnings = pair.server.has_warnings();
        // Beside a date, the model reads a number of 13 digits as Unix milliseconds on purpose.
        if matches!(&answer, Answer::Rows(rows) if rows[0][0].as_ref().and_then(|text| text.parse().ok()).is_some_and(|number| (1e12..1e13).contains(&number)))
        {
            continue;
        }
        // Whether the others are even converted beside a NULL is a matter of order too.
        if !expression.is_null && generator.rng.one_in(3) {
            pair.store(&expression, generator, tally);
        }
        if !has_warnings && expression.sql.len() <= PART_BYTES_MAX {
            expression.is_null = answer == Answer::Rows(vec![vec![None]]);
            generator.composed.push(expression);
        }
    }
    for _ in 0..QUERIES_PER_ROW {
        pair.compare(&[&generator.query()], tally);
        let (letter, class) = generator.pick(&[('a', '='), ('s', 'd'), ('k', 'c'), ('x', 'j')]);
        let value = generator.fill(&format!("{{{letter}}}"), class);
        pair.store(&value, generator, tally);
    }
}

#[test]
fn generated_expressions_agree_or_are_refused() {
    let live = Live::new(Some(&crate::url("LOCKLAB_MYSQL")), None).unwrap();
    let database = live
        .database(&tables().map(|sql| Statement::parse(&sql).unwrap()))
        .unwrap();
    let mut generator = Generator {
        rng: Rng::new(crate::seed()),
        leaves: Vec::new(),
        composed: Vec::new(),
    };
    let mut tally = Tally::default();
    for _ in 0..crate::generated_cases(25) {
        compare_on_a_row(database.name(), &mut generator, &mut tally);
    }
    eprintln!("{tally:#?}");
    assert_eq!(tally.differences, 0);
    assert!(
        tally.refused.values().sum::<usize>() * 3 < tally.agreed,
        "too much is refused"
    );
}
