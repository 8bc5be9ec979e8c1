//! Plays a log on the models of the database and Redis, to learn what its reads returned.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use locklab_models::flow::value_of;
use locklab_models::servers::database::{
    Dialect, Query, Reply, Row, SqlServer, Statement, Value, sql,
};
use locklab_models::servers::redis::{Command, Redis, Word};
use locklab_sim::{Choices, Rig, Sent};

use super::database::{Database, no_foreign_key_checks};
use super::logs::Position;
use super::requests::Request;
use super::schema::Schema;
use super::shape::{Call, Form, Outcome, filled};
use super::timeline::{Action, Op};
use super::values::uuid;

/// Longer than any wait for a row lock.
const PATIENCE: Duration = Duration::from_secs(60);

/// Of one read, only so many rows are kept.
const ROWS_MAX: usize = 64;

impl Database {
    pub fn call(&mut self, call: &Call) {
        if let Form::Sql(_, statement) = call.shape.form {
            self.ask(Query::new(statement, call.bound()));
        }
    }

    /// Makes the writes of a request, if it committed them.
    pub fn serve(&mut self, request: &Request) {
        let writes = request.calls().into_iter().filter(|call| call.writes());
        for call in writes.filter(|_| request.is_served()) {
            self.call(call);
        }
    }
}

/// The words of a call to Redis.
pub(super) fn words(call: &Call) -> Vec<String> {
    let Form::Redis(words) = &call.shape.form else {
        return Vec::new();
    };
    let text = |nth: usize| {
        call.values
            .get(nth)
            .and_then(Value::to_text)
            .unwrap_or_default()
            .to_string()
    };
    words.iter().map(|word| filled(word, text)).collect()
}

struct Player {
    database: Rig<SqlServer>,
    redis: Rig<Redis>,
    /// For each connection, the request and the op that each of its next replies belongs to.
    awaited: HashMap<u32, VecDeque<Option<(usize, usize)>>>,
    /// For each request, its connections. A transaction inside another has its own.
    connections: HashMap<usize, Vec<u32>>,
    opened: u32,
    outcomes: Vec<((usize, usize), Outcome)>,
}

impl Player {
    fn open(&mut self, request: usize) {
        self.opened += 1;
        self.connections
            .entry(request)
            .or_default()
            .push(self.opened);
        self.send(request, no_foreign_key_checks(&self.database.server), None);
    }

    fn send(&mut self, request: usize, query: Query, op: Option<usize>) {
        let Some(connection) = self
            .connections
            .get(&request)
            .and_then(|open| open.last())
            .copied()
        else {
            return;
        };
        self.awaited
            .entry(connection)
            .or_default()
            .push_back(op.map(|op| (request, op)));
        self.database.send(connection, query);
        self.collect();
    }

    fn collect(&mut self) {
        self.database.take_notes();
        for (connection, sent) in self.database.take_sent() {
            let Sent::Reply(reply) = sent else { continue };
            let outcome = match reply {
                Reply::Rows(rows) => Outcome::Read(rows.iter().take(ROWS_MAX).cloned().collect()),
                Reply::Done {
                    matched,
                    generated_key,
                    ..
                } => Outcome::Written {
                    matched,
                    generated_key,
                },
                Reply::Error(_) => Outcome::Failed,
            };
            let place = self
                .awaited
                .get_mut(&connection)
                .and_then(VecDeque::pop_front)
                .flatten();
            self.outcomes.extend(place.map(|place| (place, outcome)));
        }
    }

    /// Closes the request's newest connection, unless the model still has it waiting.
    fn close(&mut self, request: usize) {
        let newest = self.connections.get_mut(&request).and_then(Vec::pop);
        if let Some(connection) = newest.filter(|connection| self.awaited[connection].is_empty()) {
            self.database.disconnect(connection);
        }
    }

    fn step(&mut self, request: usize, nth: usize, op: &Op) {
        match &op.action {
            Action::Begin(begin) => {
                self.open(request);
                let level = begin.isolation.map(|level| {
                    format!(
                        "SET TRANSACTION ISOLATION LEVEL {}",
                        level.replace('-', " ")
                    )
                });
                let level = level.and_then(|text| Statement::parse(&text).ok());
                let mut statements = [level, Some(sql!("BEGIN"))];
                if self.database.server.dialect() == Dialect::Postgresql {
                    statements.reverse();
                }
                for statement in statements.into_iter().flatten() {
                    self.send(request, Query::new(statement, []), None);
                }
            }
            Action::Commit | Action::Rollback => {
                let end = if matches!(op.action, Action::Commit) {
                    sql!("COMMIT")
                } else {
                    sql!("ROLLBACK")
                };
                self.send(request, Query::new(end, []), None);
                self.close(request);
            }
            Action::Call(call) if let Form::Sql(_, statement) = call.shape.form => {
                self.send(request, Query::new(statement, call.bound()), Some(nth));
            }
            Action::Call(call) if let Form::Redis(_) = call.shape.form => {
                self.redis
                    .send(0, Command::new(words(call).into_iter().map(Word::from)));
                self.redis.take_notes();
                if let Some((_, Sent::Reply(reply))) = self.redis.take_sent().pop() {
                    let row = Some(value_of(&reply))
                        .filter(|value| !value.is_null())
                        .map(|value| Row::from_iter([value]));
                    self.outcomes
                        .push(((request, nth), Outcome::Read(row.into_iter().collect())));
                }
            }
            Action::Call(_) | Action::Lock(_) | Action::Unlock(_) => {}
        }
    }
}

/// Gives each call its outcome. Calls run in the log's order, so that a read in a race is as stale as it was.
pub(super) fn play(schema: &Schema, requests: &mut [Request]) {
    let mut order = Vec::new();
    for (request, Request { ops, .. }) in requests.iter().enumerate() {
        let mut at = Position::default();
        for (nth, op) in ops.iter().enumerate() {
            at = at.max(op.at);
            order.push((at, request, nth));
        }
    }
    order.sort_unstable();
    let mut player = Player {
        database: Rig::new(schema.server.clone(), Choices::plain()),
        redis: Rig::new(Redis::independent(), Choices::plain()),
        awaited: HashMap::new(),
        connections: HashMap::new(),
        opened: 0,
        outcomes: Vec::new(),
    };
    for (_, request, nth) in order {
        let ops = &requests[request].ops;
        if nth == 0 {
            player.open(request);
        }
        player.step(request, nth, &ops[nth]);
        if nth + 1 == ops.len() {
            player.close(request);
        }
    }
    player.database.wait(PATIENCE);
    player.collect();
    for ((request, nth), outcome) in player.outcomes {
        if let Action::Call(call) = &mut requests[request].ops[nth].action {
            call.outcome = outcome;
            spell_uuids(call, schema);
        }
    }
}

/// Spells the UUIDs that a call has read as those that it sends are spelt.
fn spell_uuids(call: &mut Call, schema: &Schema) {
    let outputs = &call.shape.outline.outputs;
    let is_packed = |nth: usize| {
        let column = outputs.get(nth).and_then(|output| output.column.as_ref());
        column
            .and_then(|column| schema.column(&column.table, &column.name))
            .is_some_and(|info| info.is_uuid)
    };
    if let Outcome::Read(rows) = &mut call.outcome
        && (0..outputs.len()).any(is_packed)
    {
        let spelt = |(nth, value): (usize, &Value)| {
            uuid(value)
                .filter(|_| is_packed(nth))
                .unwrap_or(value.clone())
        };
        *rows = rows
            .iter()
            .map(|row| row.iter().enumerate().map(spelt).collect())
            .collect();
    }
}
