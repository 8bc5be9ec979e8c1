//! What a command is and what its reply means, for stories.

use locklab_sim::{CallResult, CallRole, CallSummary, Message};

use super::commands::{Action, Session};
use super::{Command, Reply};

/// The commands that have changed nothing if they reply 0.
const COUNTING: [&str; 13] = [
    "SETNX", "HSETNX", "MSETNX", "DEL", "HDEL", "SADD", "SREM", "ZREM", "EXPIRE", "PEXPIRE",
    "RENAMENX", "COPY", "SMOVE",
];

fn role(command: &Command) -> CallRole {
    match (command.script(), command.action()) {
        (Some((script, ..)), _) => script.role(),
        (_, Some(Action::Read(_) | Action::Draw(_))) => CallRole::Read,
        (_, Some(Action::Write(_) | Action::Session(Session::Exec))) => CallRole::Write,
        (_, Some(Action::Session(Session::Subscribe))) => CallRole::Subscribe,
        (_, Some(Action::Session(Session::Unsubscribe | Session::Ping))) => CallRole::Housekeeping,
        _ => CallRole::Other,
    }
}

pub(super) fn summary(command: &Command) -> CallSummary {
    let words = command.words().iter().enumerate();
    let keys = words.filter(|(at, _)| command.names_at(*at));
    CallSummary {
        keys: keys.map(|(_, key)| key.text().into()).collect(),
        ..CallSummary::new(role(command), command.name().unwrap_or("call"))
    }
}

pub(super) fn result(command: &Command, reply: &dyn Message) -> CallResult {
    let reply: &Reply = reply.downcast().expect("Redis answers a command");
    let is_one_of = |names: &[&str]| command.name().is_some_and(|name| names.contains(&name));
    let is_denied = match (role(command), reply) {
        (_, Reply::Error(_)) => return CallResult::Failed,
        (CallRole::Release, Reply::Int(0)) => return CallResult::StillHeld,
        (CallRole::Acquire, Reply::List(ttl_and_token)) => {
            ttl_and_token.last() == Some(&Reply::Int(0))
        }
        (CallRole::Acquire, _) => *reply != Reply::Nil,
        (CallRole::Release | CallRole::Renew, _) => *reply != Reply::Int(1),
        (CallRole::Write, Reply::Int(0)) => is_one_of(&COUNTING),
        // With GET, nil is the value that was there before.
        (CallRole::Write, Reply::Nil) => {
            is_one_of(&["SET", "EXEC", "LPOP", "RPOP", "SPOP"])
                && !command.words().iter().any(|word| word.is("GET"))
        }
        _ => false,
    };
    if is_denied {
        CallResult::Denied
    } else {
        CallResult::Done
    }
}
