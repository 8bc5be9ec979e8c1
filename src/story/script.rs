//! The commands that explain what a Lua script did.

use locklab_models::servers::redis::{Command, Reply, ScriptCalls};

const COMMANDS_TOLD: usize = 3;

/// The read that it decided on, and what it did from there, as `ZCARD k -> 1; ZADD k 5 a -> 1`.
pub(super) fn decisive(ScriptCalls(calls): &ScriptCalls) -> Option<String> {
    let last_write = calls.iter().rposition(|(command, _)| !command.is_read());
    let mut before = calls.iter().take(last_write.unwrap_or(calls.len()));
    let first = before
        .rposition(|(command, _)| command.is_read())
        .unwrap_or(0);
    let mut told = Vec::from_iter(calls.iter().skip(first).take(COMMANDS_TOLD).map(quote));
    if let untold @ 1.. = calls.len() - first - told.len() {
        told.push(format!("and {untold} more"));
    }
    (!told.is_empty()).then(|| told.join("; "))
}

fn quote((command, reply): &(Command, Reply)) -> String {
    let adds_nothing = matches!(
        (command.name(), reply),
        (Some("ZADD" | "SADD"), Reply::Int(0))
    );
    let remark = if adds_nothing {
        ", which adds no new member"
    } else {
        ""
    };
    format!("{command} -> {reply}{remark}")
}
