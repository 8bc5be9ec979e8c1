//! What a server reports of a Lua script, whose reply alone does not show what it did.

use std::collections::VecDeque;
use std::fmt;

use locklab_sim::Note;

use super::{Answer, Command, Reply};

/// A script may loop for long, and what it does last is what it has decided on.
const CALLS_KEPT: usize = 16;

/// The last commands that a script ran, with their replies.
#[derive(Clone, Default)]
pub struct ScriptCalls(pub VecDeque<(Command, Reply)>);

impl ScriptCalls {
    pub(super) fn push(&mut self, command: Command, answer: &Answer) {
        if self.0.len() == CALLS_KEPT {
            self.0.pop_front();
        }
        self.0.push_back((command, answer.clone().into()));
    }
}

impl Note for ScriptCalls {}

impl fmt::Display for ScriptCalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("has run a script")
    }
}
