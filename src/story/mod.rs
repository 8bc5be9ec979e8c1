//! Stories: a failing run told in plain sentences.
//!
//! Hot runs build no text. A [`Narrator`] watches a rerun and keeps every beat; `fold` then drops
//! what a reader does not need, and `words` phrases the faults.

mod fold;
mod narrator;
mod words;

use std::fmt;

use locklab_sim::{Fault, Time};
pub(crate) use narrator::Narrator;
use serde::{Deserialize, Serialize};

use crate::text::columns;

/// How a property was broken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Story {
    pub requests: u32,
    /// One for each fault that strikes, in order.
    pub faults: Vec<Fault>,
    /// How its scenario is smaller than the one that was checked.
    pub reduced: Vec<String>,
    /// Who runs where, and what happened earlier.
    pub opening: String,
    /// The story, line by line. The last says what is wrong.
    pub steps: Vec<String>,
}

/// One line of a story.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    pub at: Time,
    pub actor: String,
    pub text: String,
}

/// One call on a server, or one thing that a server did unasked: what real servers can follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// In microseconds.
    pub time: Time,
    /// A request's letter, or the name of a process or a server.
    pub by: String,
    pub server: String,
    pub call: String,
    /// The reply, or `blocks`. A blocked call has a second step, when it is answered.
    pub reply: String,
}

impl Story {
    /// As `2 requests, 1 fault`.
    pub fn size(&self) -> String {
        let counted = |count: usize, noun: &str| {
            format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
        };
        format!(
            "{}, {}",
            counted(self.requests as usize, "request"),
            counted(self.faults.len(), "fault")
        )
    }
}

fn aligned(lines: &[Line]) -> Vec<String> {
    let width = lines.last().map_or(0, |line| line.at.to_string().len());
    columns(lines.iter().map(|line| {
        [
            format!("{:>width$}", line.at.to_string()),
            line.actor.clone(),
            line.text.clone(),
        ]
    }))
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", crate::text::printable(&self.opening))?;
        self.steps
            .iter()
            .try_for_each(|step| writeln!(f, "  {}", crate::text::printable(step)))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} on {}: {} -> {}",
            self.time, self.by, self.server, self.call, self.reply
        )
    }
}
