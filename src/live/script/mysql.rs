//! Cases of SQL, and running them on the model or on anything else that speaks SQL.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use locklab_models::servers::database::{Dialect, Query, Reply, SqlServer, Statement, Value};
use locklab_models::servers::mysql::Mysql;
use locklab_models::settings::DATABASE;
use locklab_sim::{Choices, Rig, Sent, Server, Wait};
use serde::Deserialize;
use serde_json::Value as Json;
use toml::Spanned;

use super::{CaseError, Connections, Line};

/// How many seeds are tried for an outcome that is not the plain one.
const RACE_SEEDS: u64 = 200;

/// Steps on named connections to a database that a set-up has filled.
#[derive(Clone)]
pub struct Case {
    /// What the case shows.
    pub about: String,
    /// The statements that make its tables and rows.
    pub setup: Vec<Statement>,
    /// Its steps, in order.
    pub steps: Vec<Step>,
    /// The model after the set-up.
    model: SqlServer,
}

/// One action, and what is expected of it.
#[derive(Clone, Debug)]
pub struct Step {
    /// What is done.
    pub action: Action,
    /// The result that it must have.
    pub expect: Option<Expect>,
    /// By connection, the result of a blocked statement that ends during this step.
    pub wakes: BTreeMap<String, Expect>,
}

/// What a step does.
#[derive(Clone, Debug)]
pub enum Action {
    /// Runs a statement.
    Call {
        /// The connection's name.
        on: String,
        /// The statement.
        statement: Statement,
    },
    /// The next step on this name opens a new connection.
    Disconnect {
        /// The connection's name.
        on: String,
    },
    /// Lets time pass.
    Wait(Duration),
}

/// What came of one step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    /// `None` if the step is no statement, or if it blocks.
    pub reply: Option<Reply>,
    /// By connection, the results of blocked statements that ended.
    pub wakes: BTreeMap<String, Reply>,
    /// The waits that began or changed, in words.
    pub waits: Vec<String>,
}

/// An expected result, with the text that it was written as.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Expect(String, Option<Vec<Vec<Json>>>);

impl TryFrom<String> for Expect {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Expect, Self::Error> {
        let rows = match text.split_once(' ') {
            None if text == "blocks" => None,
            Some(("ok" | "error", number)) if number.parse::<u64>().is_ok() => None,
            Some(("error", state))
                if locklab_models::servers::database::ErrorCode::of_sqlstate(state).is_some() =>
            {
                None
            }
            Some(("rows", json)) if let Ok(rows) = serde_json::from_str(json) => Some(rows),
            _ => return Err("expected ok N, rows [[JSON]], error CODE or blocks"),
        };
        Ok(Expect(text, rows))
    }
}

impl Expect {
    fn admits(&self, reply: Option<&Reply>) -> bool {
        let (Some(expected), Some(Reply::Rows(rows))) = (&self.1, reply) else {
            return self.0 == describe(reply);
        };
        let same = |(expected, value): (&Json, &Value)| match (expected, value) {
            (Json::Number(number), Value::Decimal(_) | Value::Double(_)) => {
                number.as_f64() == value.to_string().parse().ok()
            }
            (Json::String(text), Value::DateTime(at)) if *text == at.to_string() => true,
            (Json::Bool(truth), _) => *value == Value::from(*truth),
            _ => *expected == json(value),
        };
        expected.len() == rows.len()
            && (expected.iter().zip(rows.iter())).all(|(cells, row)| {
                cells.len() == row.len() && cells.iter().zip(row.iter()).all(same)
            })
    }
}

/// A result as `expect` writes it.
pub fn describe(reply: Option<&Reply>) -> String {
    match reply {
        None => "blocks".into(),
        Some(Reply::Done { changed, .. }) => format!("ok {changed}"),
        Some(Reply::Error(code)) => format!("error {}", code.number()),
        Some(Reply::Rows(rows)) => {
            let rows: Json = rows
                .iter()
                .map(|row| Json::from_iter(row.iter().map(json)))
                .collect();
            format!("rows {rows}")
        }
    }
}

/// Decimals and dates are JSON strings, which lose no digit.
fn json(value: &Value) -> Json {
    match value {
        Value::Int(int) => (*int).into(),
        other => other.to_text().as_deref().into(),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCase {
    #[serde(default)]
    about: String,
    database: Option<Spanned<String>>,
    #[serde(default)]
    setup: Vec<Spanned<String>>,
    step: Vec<Spanned<WrittenStep>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    on: Option<String>,
    sql: Option<Spanned<String>>,
    #[serde(default)]
    disconnect: bool,
    wait_ms: Option<u32>,
    expect: Option<Expect>,
    #[serde(default)]
    wakes: BTreeMap<String, Expect>,
}

fn parse_sql(sql: &Spanned<String>, dialect: Dialect) -> Result<Statement, CaseError> {
    match dialect.statement(sql.get_ref()) {
        Ok(statement) if statement.parameters().is_empty() => Ok(statement),
        Ok(_) => Err(CaseError::at(
            sql.span(),
            "a case has no values for placeholders",
        )),
        Err(error) => Err(CaseError::at(sql.span(), error)),
    }
}

impl Step {
    fn read(written: Spanned<WrittenStep>, model: &SqlServer) -> Result<Step, CaseError> {
        let (span, step) = (written.span(), written.into_inner());
        let action = match (step.on, step.sql, step.disconnect, step.wait_ms) {
            (Some(on), Some(sql), false, None) => {
                let statement = parse_sql(&sql, model.dialect())?;
                let is_expected = |code| {
                    step.expect
                        .as_ref()
                        .is_some_and(|expect| expect.admits(Some(&Reply::Error(code))))
                };
                if let Some(error) = model
                    .check(statement)
                    .err()
                    .filter(|error| !is_expected(error.code))
                {
                    return Err(CaseError::at(sql.span(), error));
                }
                Action::Call { on, statement }
            }
            (Some(on), None, true, None) => Action::Disconnect { on },
            (None, None, false, Some(ms)) => Action::Wait(Duration::from_millis(ms.into())),
            _ => {
                let forms = "a step is `on` with `sql` or `disconnect = true`, or `wait_ms` alone";
                return Err(CaseError::at(span, forms));
            }
        };
        if step.expect.is_some() && !matches!(action, Action::Call { .. }) {
            return Err(CaseError::at(
                span,
                "only a statement has a result to `expect`",
            ));
        }
        Ok(Step {
            action,
            expect: step.expect,
            wakes: step.wakes,
        })
    }

    fn expects_anything(&self) -> bool {
        self.expect.is_some() || !self.wakes.is_empty()
    }

    /// In a `strict` case, a step that names no woken connection must wake none.
    fn judge(&self, seen: &Seen, strict: bool) -> Line {
        let explain = |reply: Option<&Reply>| match reply {
            Some(Reply::Error(code)) if code.is_beyond_the_model() => format!("refused: {code}"),
            Some(Reply::Error(code)) => format!("error {}: {}", code.number(), code.meaning()),
            other => describe(other),
        };
        let mut line = match &self.action {
            Action::Call { on, statement } => Line::new(on, statement.text()),
            Action::Disconnect { on } => Line::disconnect(on),
            Action::Wait(duration) => Line::wait(*duration),
        };
        let is_call = matches!(self.action, Action::Call { .. });
        line.result = is_call.then(|| explain(seen.reply.as_ref()));
        line.effects = (seen.wakes.iter())
            .map(|(on, reply)| format!("{on} wakes with {}", explain(Some(reply))))
            .chain(seen.waits.iter().cloned())
            .collect();
        line.judged = self.expects_anything() || strict && !is_call;
        let unmet = self
            .expect
            .iter()
            .filter(|expect| !expect.admits(seen.reply.as_ref()));
        line.unmet.extend(unmet.map(|expect| expect.0.clone()));
        for (on, expect) in &self.wakes {
            if !seen
                .wakes
                .get(on)
                .is_some_and(|reply| expect.admits(Some(reply)))
            {
                line.unmet.push(format!("{on} wakes with {}", expect.0));
            }
        }
        for on in seen
            .wakes
            .keys()
            .filter(|on| line.judged && !self.wakes.contains_key(*on))
        {
            line.unmet.push(format!("{on} stays blocked"));
        }
        line
    }
}

/// A connection that waits for another, and for what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    /// The connection that waits.
    pub conn: u32,
    /// The connection that it waits for.
    pub behind: u32,
    /// The lock that it asks for, in words.
    pub wants: String,
}

/// A database that a case can run on, after its set-up. A connection opens when its number is first
/// used, and has one statement in flight at most.
pub trait Stage {
    /// What can go wrong with the server itself.
    type Error: From<CaseError>;

    /// Starts a statement, and does not wait for it.
    fn send(&mut self, conn: u32, statement: Statement) -> Result<(), Self::Error>;
    /// Returns once the server has noticed.
    fn disconnect(&mut self, conn: u32) -> Result<(), Self::Error>;
    /// Lets time pass.
    fn wait(&mut self, duration: Duration) -> Result<(), Self::Error>;
    /// Waits until every statement has ended or is blocked, and takes the replies of the former.
    fn settle(&mut self) -> Result<Vec<(u32, Reply)>, Self::Error>;

    /// Who waits for which lock, as far as this stage can tell.
    fn waiting(&self) -> Vec<Waiting> {
        Vec::new()
    }
}

impl Case {
    /// Reads a case from its TOML.
    pub fn parse(text: &str) -> Result<Case, CaseError> {
        let WrittenCase {
            about,
            database,
            setup,
            step,
        } = toml::from_str(text)?;
        let named = database.map(|name| {
            (DATABASE.parse)(name.get_ref())
                .map_err(|complaint| CaseError::at(name.span(), complaint))
        });
        let dialect = named.transpose()?.unwrap_or_default();
        let mut model = SqlServer::with_setup(dialect, setup.iter().map(Spanned::get_ref))
            .map_err(|error| CaseError {
                span: error.setup_index.map(|index| setup[index].span()),
                message: error.message,
            })?;
        match &mut model {
            SqlServer::Mysql(mysql) => mysql.count_changed_rows(),
            SqlServer::Postgresql(postgresql) => postgresql.answer_in_text(),
        }
        let statements = setup
            .iter()
            .flat_map(|script| dialect.split(script.get_ref()));
        let statements = statements
            .map(|text| dialect.statement(text).expect("the model has run it"))
            .collect();
        let steps = step
            .into_iter()
            .map(|step| Step::read(step, &model))
            .collect::<Result<_, _>>()?;
        Ok(Case {
            about,
            setup: statements,
            steps,
            model,
        })
    }

    /// The model of the database that it is written for, after the set-up.
    pub fn server(&self) -> &SqlServer {
        &self.model
    }

    /// Plays the steps on the model or on a real server.
    pub fn play_on<S: Stage>(&self, stage: &mut S) -> Result<Vec<Seen>, S::Error> {
        let mut connections = Connections::default();
        let mut blocked = BTreeSet::new();
        let mut waiting = Vec::new();
        let play = |(number, step): (usize, &Step)| {
            let mut free = |on: &str| match connections.number(on) {
                conn if blocked.contains(&conn) => Err(CaseError::new(format!(
                    "step {number} uses {on}, which is still blocked"
                ))),
                conn => Ok(conn),
            };
            let mut caller = None;
            match &step.action {
                Action::Call { on, statement } => {
                    stage.send(*caller.insert(free(on)?), *statement)?
                }
                Action::Disconnect { on } => stage.disconnect(free(on)?)?,
                Action::Wait(duration) => stage.wait(*duration)?,
            }
            blocked.extend(caller);
            let mut seen = Seen::default();
            for (conn, reply) in stage.settle()? {
                blocked.remove(&conn);
                if caller == Some(conn) {
                    seen.reply = Some(reply);
                } else {
                    seen.wakes.insert(connections.name(conn), reply);
                }
            }
            let before = std::mem::replace(&mut waiting, stage.waiting());
            for Waiting {
                conn,
                behind,
                wants,
            } in waiting.iter().filter(|wait| !before.contains(wait))
            {
                let [waiter, blocker] = [conn, behind].map(|conn| connections.name(*conn));
                seen.waits
                    .push(format!("{waiter} waits behind {blocker} for {wants}"));
            }
            Ok(seen)
        };
        (1..).zip(&self.steps).map(play).collect()
    }

    /// The model after the set-up, with these answers to its races.
    pub fn model(&self, choices: Choices) -> Rig<SqlServer> {
        Rig::new(self.model.clone(), choices)
    }

    /// Runs on the model. Every race goes the plain way and every plan is the plain one, unless
    /// another outcome is needed to meet the expectations.
    pub fn play(&self) -> Result<Vec<Seen>, CaseError> {
        let play = |choices| self.play_on(&mut self.model(choices));
        let agrees = |played: &Result<Vec<Seen>, CaseError>| {
            played
                .as_ref()
                .is_ok_and(|seen| self.judge(seen).iter().all(|line| line.unmet.is_empty()))
        };
        let plain = play(Choices::plain());
        if agrees(&plain) {
            return plain;
        }
        (0..RACE_SEEDS)
            .map(|seed| play(Choices::seeded(seed)))
            .find(agrees)
            .unwrap_or(plain)
    }

    /// A statement that the model cannot follow makes all that comes after it void.
    pub(super) fn require_followed(&self, seen: &[Seen]) -> Result<(), CaseError> {
        for (number, Seen { reply, wakes, .. }) in (1..).zip(seen) {
            for reply in reply.iter().chain(wakes.values()) {
                if let Reply::Error(code) = reply
                    && code.is_beyond_the_model()
                {
                    return Err(CaseError::new(format!("step {number} is refused: {code}")));
                }
            }
        }
        Ok(())
    }

    /// Sets what was seen against what each step expects.
    pub fn judge(&self, seen: &[Seen]) -> Vec<Line> {
        let strict = self.steps.iter().any(Step::expects_anything);
        (self.steps.iter().zip(seen))
            .map(|(step, seen)| step.judge(seen, strict))
            .collect()
    }
}

/// A model of a database, as a stage.
pub trait Modelled: Server<Request = Query, Reply = Reply> {
    /// See [`SqlServer::is_midway`].
    fn is_midway(&self) -> bool;
    /// See [`SqlServer::lock_waits`].
    fn lock_waits(&self) -> Vec<Wait>;
}

impl Modelled for SqlServer {
    fn is_midway(&self) -> bool {
        SqlServer::is_midway(self)
    }

    fn lock_waits(&self) -> Vec<Wait> {
        SqlServer::lock_waits(self)
    }
}

impl Modelled for Mysql {
    fn is_midway(&self) -> bool {
        Mysql::is_midway(self)
    }

    fn lock_waits(&self) -> Vec<Wait> {
        Mysql::lock_waits(self)
    }
}

impl<S: Modelled> Stage for Rig<S> {
    type Error = CaseError;

    fn send(&mut self, conn: u32, statement: Statement) -> Result<(), CaseError> {
        Rig::send(self, conn, Query::new(statement, []));
        Ok(())
    }

    fn disconnect(&mut self, conn: u32) -> Result<(), CaseError> {
        Rig::disconnect(self, conn);
        Ok(())
    }

    fn wait(&mut self, duration: Duration) -> Result<(), CaseError> {
        Rig::wait(self, duration);
        Ok(())
    }

    fn settle(&mut self) -> Result<Vec<(u32, Reply)>, CaseError> {
        while self.server.is_midway() {
            let deadline = self
                .server
                .deadline()
                .expect("a statement that is held up goes on");
            Rig::wait(self, deadline.left(self.now()));
        }
        self.take_notes();
        let replies = self
            .take_sent()
            .into_iter()
            .filter_map(|(conn, sent)| match sent {
                Sent::Reply(reply) => Some((conn, reply)),
                Sent::Push(_) | Sent::Close => None,
            });
        Ok(replies.collect())
    }

    fn waiting(&self) -> Vec<Waiting> {
        let waits = self.server.lock_waits().into_iter().map(|wait| Waiting {
            conn: wait.waiter.serial,
            behind: wait.blocker.serial,
            wants: wait.wanted,
        });
        waits.collect()
    }
}
