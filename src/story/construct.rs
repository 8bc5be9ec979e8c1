//! The calls that stand for a step of a flow, and read better as that step than as what was sent.

use locklab_models::flow::EFFECTS;
use locklab_models::servers::{broker, mysql, redis};
use locklab_sim::Message;

use crate::base::text::listed;

/// The name of a script that is written in its step.
const UNNAMED: &str = "script";

/// Each text is what the step is about.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Construct {
    /// One of the user's Lua scripts, with its keys and arguments.
    Script(String),
    /// A message, with its topic.
    Publish(String),
    /// A consumer asks for its next messages, or keeps those that it has.
    Poll,
    Acknowledge,
    /// Something done to the outside world, which the model keeps as a row.
    Effect(String),
}

impl Construct {
    pub fn of(call: &dyn Message) -> Option<Construct> {
        if let Some(request) = call.downcast::<broker::Request>() {
            return Some(match request {
                broker::Request::Publish(record) => Construct::Publish(record.to_string()),
                broker::Request::Poll { .. }
                | broker::Request::Heartbeat(_)
                | broker::Request::Retry { .. } => Construct::Poll,
                broker::Request::Acknowledge(_) => Construct::Acknowledge,
            });
        }
        match call.downcast::<mysql::Query>() {
            Some(query) => effect(query),
            None => script(call.downcast()?),
        }
    }
}

fn effect(query: &mysql::Query) -> Option<Construct> {
    if query.statement.written_table()? != EFFECTS {
        return None;
    }
    match &query.params[..] {
        [name, mysql::Value::Null] => Some(Construct::Effect(name.to_string())),
        [name, subject] => Some(Construct::Effect(format!("{name} for {subject}"))),
        _ => None,
    }
}

fn script(command: &redis::Command) -> Option<Construct> {
    let (script, keys, arguments) = command.lua_script()?;
    let mut about = match script.name() {
        UNNAMED => "its script".to_owned(),
        name => format!("the script {name}"),
    };
    for (link, words) in [("on", keys), ("with", arguments)] {
        if !words.is_empty() {
            about += &format!(" {link} {}", listed(words.iter().map(|word| word.text())));
        }
    }
    Some(Construct::Script(about))
}
