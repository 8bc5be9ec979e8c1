//! The commands that explain what a Lua script did.

use std::collections::BTreeSet;

use locklab_models::servers::redis::{Command, Reply, ScriptCalls};
use locklab_sim::Message;

const COMMANDS_TOLD: usize = 3;

/// The commands that a script ran.
#[derive(Clone)]
pub(super) struct Inside(Vec<Call>);

#[derive(Clone)]
struct Call {
    text: String,
    keys: Vec<String>,
    is_read: bool,
}

impl Inside {
    pub fn of(ScriptCalls(calls): &ScriptCalls) -> Inside {
        let call = |call: &(Command, Reply)| Call {
            text: quote(call),
            keys: call.0.summary().keys,
            is_read: call.0.is_read(),
        };
        Inside(calls.iter().map(call).collect())
    }

    /// The keys that it reads, or else those that it writes.
    pub fn keys(&self, are_read: bool) -> impl Iterator<Item = &String> {
        let calls = self.0.iter().filter(move |call| call.is_read == are_read);
        calls.flat_map(|call| &call.keys)
    }

    /// As `ZCARD k -> 1; ZADD k 5 a -> 1`. Commands on the keys of the first set are chosen first, then those on
    /// the second, and then the read that it decided on and what it did from there.
    pub fn told(&self, keys: [&BTreeSet<&String>; 2]) -> Option<String> {
        let calls = &self.0;
        let last_write = calls.iter().rposition(|call| !call.is_read);
        let mut before = calls.iter().take(last_write.unwrap_or(calls.len()));
        let decisive = before.rposition(|call| call.is_read).unwrap_or(0);
        let mut chosen = Vec::from_iter(0..calls.len());
        chosen.sort_by_key(|nth| {
            let misses = keys.map(|keys| !calls[*nth].keys.iter().any(|key| keys.contains(key)));
            (misses, *nth < decisive, nth.abs_diff(decisive))
        });
        chosen.truncate(COMMANDS_TOLD);
        chosen.sort_unstable();
        let mut told = Vec::from_iter(chosen.iter().map(|nth| calls[*nth].text.clone()));
        if let untold @ 1.. = calls.len() - told.len() {
            told.push(format!("and {untold} more"));
        }
        (!told.is_empty()).then(|| told.join("; "))
    }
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
