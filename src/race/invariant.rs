//! An `[[invariant]]`, judged by the real database.

use std::collections::BTreeMap;

use locklab_models::flow::sql_text::{calls_in, operands, replace_placeholders};
use locklab_models::nearest::suggest;
use locklab_models::promise::{OutcomeKind, When};
use locklab_models::servers::database::Dialect;
use locklab_models::servers::mysql::Value;
use locklab_models::servers::redis::{Command, Word};
use locklab_models::settings::one_of;
use locklab_properties::{NO_RACE_ERROR, NO_UNUSED_STALE_READ, ONE_AT_A_TIME};

use super::call::{Call, Content, Role, Server};
use super::data::{Catalog, text_of};
use super::habits::Habits;
use super::stores::Stores;
use crate::base::Error;
use crate::design::scenario::Flaw;
use crate::design::scenario::syntax::{self, Text};

pub(super) const NO_DEADLOCK: &str = "no-deadlock";
/// The properties that every race has, beside its invariants.
pub(super) const BUILT_IN: [&str; 3] = [ONE_AT_A_TIME, NO_DEADLOCK, NO_RACE_ERROR];

/// What stands for a placeholder or a call in the expression.
#[derive(Clone)]
enum Input {
    /// Of one kind or all, and of those that ended so or all.
    Count(Option<usize>, Option<OutcomeKind>),
    Redis(Vec<String>),
}

#[derive(Clone)]
pub(super) struct Invariant {
    pub name: String,
    pub written: Text,
    pub when: When,
    pub is_without_faults: bool,
    /// With a placeholder for each input.
    sql: String,
    inputs: BTreeMap<String, Input>,
}

/// What an invariant comes to at one moment.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reading {
    /// `None` for NULL.
    pub is_true: Option<bool>,
    /// The expression, with the values of its subqueries and inputs in their places.
    pub shown: String,
}

/// Each request's kind, and how it has ended if it has.
pub(super) type Requests<'a> = &'a [(usize, Option<OutcomeKind>)];

impl Invariant {
    pub fn read(written: &syntax::Invariant, kinds: &[&str]) -> Result<Invariant, Flaw> {
        let name = &written.name;
        let [(text, when)] = written.expressions().collect::<Vec<_>>()[..] else {
            return Err(
                name.flaw("an invariant has one of `always`, `at_rest`, `finally` and `sometimes`")
            );
        };
        if BUILT_IN.contains(&name.as_str()) || name.as_str() == NO_UNUSED_STALE_READ {
            return Err(name.flaw("a built-in property has this name; choose another"));
        }
        let outcome = |word: &str| {
            one_of(&word.to_lowercase(), &OutcomeKind::ALL).map_err(|why| text.flaw(why))
        };
        let (mut sql, mut inputs) = (text.to_string(), BTreeMap::new());
        for (nth, call) in calls_in(text, &["REDIS", "REQUESTS"])
            .into_iter()
            .enumerate()
            .rev()
        {
            let input = match (call.name, &call.arguments[..]) {
                ("REDIS", words) => {
                    let command = Command::new(words.iter().map(|word| Word::from(word.as_str())));
                    if command.check().is_err() || !command.is_read() {
                        return Err(text.flaw("REDIS takes a command that only reads, word by word, as REDIS('GET', 'stock')"));
                    }
                    Input::Redis(words.to_vec())
                }
                (_, [kind, end @ ..]) if end.len() < 2 => {
                    let unknown = || text.flaw(format!("there is no request {kind:?}.{}", suggest(kind, kinds.iter().copied())));
                    let kind = kinds.iter().position(|own| own.eq_ignore_ascii_case(kind)).ok_or_else(unknown)?;
                    Input::Count(Some(kind), end.first().map(|word| outcome(word)).transpose()?)
                }
                _ => return Err(text.flaw("write REQUESTS('buy', 'succeeded'), with succeeded, refused, failed or unknown")),
            };
            sql.replace_range(call.bytes, &format!(":locklab_call_{nth}"));
            inputs.insert(format!("locklab_call_{nth}"), input);
        }
        let mut names = Vec::new();
        replace_placeholders(text, |name| {
            names.push(name.to_lowercase());
            None
        });
        for name in names {
            let end = (name != "requests").then(|| outcome(&name)).transpose()?;
            inputs.insert(name, Input::Count(None, end));
        }
        Ok(Invariant {
            name: name.to_string(),
            written: text.clone(),
            is_without_faults: written.without_faults == Some(true),
            when,
            sql,
            inputs,
        })
    }

    pub fn reads_redis(&self) -> bool {
        self.inputs
            .values()
            .any(|input| matches!(input, Input::Redis(_)))
    }

    /// Whether it counts requests, or names a table or reads a Redis that a request writes.
    pub fn reads_what_is_written(&self, habits: &Habits, catalog: &Catalog) -> bool {
        let read = Call::new(Content::Sql(vec![format!("SELECT {}", self.sql)]), catalog);
        let mut writes = habits.all_calls().filter(|call| call.role == Role::Write);
        self.inputs
            .values()
            .any(|input| matches!(input, Input::Count(_, Some(_))))
            || catalog
                .tables
                .iter()
                .any(|table| table.is_indirect && read.names.contains(&table.name))
            || writes.any(|write| {
                write.overlaps(&read) || self.reads_redis() && write.server() == Server::Redis
            })
    }

    pub fn evaluate(&self, stores: &mut Stores, requests: Requests<'_>) -> Result<Reading, Error> {
        let mut literals = BTreeMap::new();
        for (name, input) in &self.inputs {
            let literal = match input {
                Input::Count(kind, end) => {
                    let counts = |own: &&(usize, _)| {
                        kind.is_none_or(|kind| kind == own.0)
                            && end.is_none_or(|end| Some(end) == own.1)
                    };
                    requests.iter().filter(counts).count().to_string()
                }
                Input::Redis(words) => {
                    let redis = stores.redis.as_mut().ok_or(Error::new(
                        "it reads Redis, which the application is not given",
                    ))?;
                    let first = match redis.ask(0, redis::cmd(&words[0]).arg(&words[1..]))? {
                        redis::Value::Array(items) => items.into_iter().next().unwrap_or_default(),
                        other => other,
                    };
                    match redis::from_redis_value::<Option<String>>(first).map_err(Error::new)? {
                        None => "NULL".to_owned(),
                        Some(text) if text.parse::<i64>().is_ok() => text,
                        Some(text) if stores.catalog.dialect == Dialect::Mysql => {
                            mysql_async::Value::from(text).as_sql(false)
                        }
                        Some(text) => format!("'{}'", text.replace('\'', "''")),
                    }
                }
            };
            literals.insert(name, literal);
        }
        let parts = operands(&self.sql);
        let columns = std::iter::once(&self.sql[..])
            .chain(parts.iter().map(|bytes| &self.sql[bytes.clone()]));
        let columns = Vec::from_iter(columns.map(|sql| {
            format!(
                "({})",
                replace_placeholders(sql, |name| literals.get(&name.to_lowercase()).cloned())
            )
        }));
        let values: Vec<Option<String>> = match &mut stores.database {
            // A subquery of IN or EXISTS is no single value.
            Some(database) => (database.peek(&format!("SELECT {}", columns.join(", "))))
                .or_else(|_| database.peek(&format!("SELECT {}", columns[0])))?
                .concat()
                .iter()
                .map(|cell| cell.as_deref().map(text_of))
                .collect(),
            None => columns
                .iter()
                .map(|sql| evaluate_alone(sql))
                .collect::<Result<_, _>>()?,
        };
        let mut shown = self.sql.clone();
        for (bytes, value) in parts.into_iter().zip(&values[1..]).rev() {
            shown.replace_range(bytes, value.as_deref().unwrap_or("NULL"));
        }
        Ok(Reading {
            is_true: values[0]
                .as_deref()
                .map(|value| value == "t" || value.parse::<f64>().is_ok_and(|own| own != 0.0)),
            shown,
        })
    }

    /// As `4 <= 3 is false, in (SELECT ...) <= 3`.
    pub fn breach(&self, reading: &Reading) -> String {
        let result = if reading.is_true.is_none() {
            "NULL"
        } else {
            "false"
        };
        let sentence = match reading.shown == self.sql {
            true => format!("{} is {result}", *self.written),
            false => format!("{} is {result}, in {}", reading.shown, *self.written),
        };
        Vec::from_iter(sentence.split_whitespace()).join(" ")
    }
}

/// For an application that has no database.
fn evaluate_alone(sql: &str) -> Result<Option<String>, Error> {
    let expression = Dialect::Mysql.expression(sql).map_err(Error::new)?;
    if expression.uses_tables() {
        return Err(Error::new(
            "it reads a table, and the application is given no database",
        ));
    }
    let value: Value = expression.evaluate(&[]).map_err(Error::new)?;
    Ok(value.to_text().map(Into::into))
}
