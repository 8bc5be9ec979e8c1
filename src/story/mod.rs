//! Stories: a failing run told in plain sentences.
//!
//! Hot runs build no text. A [`Narrator`] watches a rerun and records its trace, and `fold` abridges
//! the trace to the lines that a reader needs. The same lines make the [`Diagram`].

mod construct;
mod diagram;
mod exchange;
mod fold;
mod lock_state;
mod narrator;
mod participants;
mod recorder;
mod script;
mod snapshot;
mod source;
mod stale;
mod trace;
mod words;

use std::fmt;

use locklab_sim::{Fault, Time};
use serde::{Deserialize, Serialize};

pub(crate) use self::diagram::{Bar, Diagram, Lane, Row};
pub(crate) use self::fold::{Mark, STALE_READ};
pub(crate) use self::lock_state::Stance;
pub(crate) use self::narrator::Narrator;
#[cfg(feature = "html")]
pub(crate) use self::snapshot::Snapshot;
use crate::base::text::{counted, printable};

/// How a property was broken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Story {
    /// How many there are in its run.
    pub requests: u32,
    /// One for each fault that strikes, in order.
    pub faults: Vec<Fault>,
    /// How its scenario is smaller than the one that was checked.
    pub reduced: Vec<String>,
    /// Who runs where, and what happened earlier.
    pub opening: String,
    /// The stale read, the dropped write or the cycle of waits that it comes of, as a clause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The story, line by line. The last says what is wrong.
    pub steps: Vec<String>,
    /// The scenario file that it is about, without its folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// For each step, its line in that file, if it has one. It is empty if there is no file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Option<usize>>,
    /// The same lines, laid out for drawing.
    pub(crate) diagram: Diagram,
}

/// One call on a server, or one thing that a server did unasked: what real servers can follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// In microseconds.
    pub time: Time,
    /// A request's letter, or the name of a process or a server.
    pub by: String,
    /// The server's name.
    pub server: String,
    /// The statement or the command, with its values.
    pub call: String,
    /// The reply, or `blocks`. A blocked call has a second step, when it is answered.
    pub reply: String,
}

impl Story {
    /// Where a step is written, as `order.toml:35`.
    pub fn source(&self, step: usize) -> Option<String> {
        Some(format!(
            "{}:{}",
            self.file.as_ref()?,
            (*self.lines.get(step)?)?
        ))
    }

    /// The line to look at first: that of the cause, or else of the fault, or else of the last thing done.
    pub(crate) fn line_at_fault(&self) -> Option<usize> {
        let marked = |mark| {
            let mut rows = self.diagram.rows.iter().zip(&self.lines).rev();
            rows.find_map(|(row, line)| line.filter(|_| row.mark == mark))
        };
        let stale = self.diagram.rows.iter().zip(&self.lines);
        let stale = stale
            .filter(|(row, _)| row.text.contains(STALE_READ))
            .find_map(|(_, line)| *line);
        stale.or([Mark::Cause, Mark::Fault, Mark::Plain]
            .into_iter()
            .find_map(marked))
    }

    /// As `2 requests, 1 fault`.
    pub fn size(&self) -> String {
        let faults = counted(self.faults.len(), "fault");
        match self.requests {
            0 => format!("background work only, {faults}"),
            requests => format!("{}, {faults}", counted(requests, "request")),
        }
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", printable(&self.opening))?;
        for (nth, step) in self.steps.iter().enumerate() {
            let source = self.source(nth).map(|source| format!("  ({source})"));
            writeln!(
                f,
                "  {}",
                printable(&format!("{step}{}", source.unwrap_or_default()))
            )?;
        }
        Ok(())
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
