//! What the interpreter tells checkers and stories, beyond what the clients do.

use std::fmt;
use std::ops::Range;

use locklab_sim::{Note, RequestId};
use smol_str::SmolStr;

use super::tree::{Routine, SiteId, Trigger};
use crate::servers::mysql::{Query, Rows, Value};
use crate::servers::redis::Word;

/// What sets a request apart from the others.
pub struct Introduction {
    /// Its routine's place in the flow. Async work has none.
    pub kind: Option<u16>,
    /// The request that started it, by a message or by an `async` step.
    pub parent: Option<RequestId>,
    /// What set it going.
    pub origin: Origin,
    /// For each `with` variable that has a choice, the place of the value that it drew.
    pub draws: Vec<u16>,
    name: SmolStr,
    values: Vec<(SmolStr, Value)>,
}

/// What sets a request going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A call from outside.
    Caller,
    /// A message for a consumer.
    Message,
    /// A job's timer.
    Timer,
    /// An `async` step.
    AsyncStep,
}

impl Introduction {
    pub(super) fn of(kind: u16, routine: &Routine, values: Vec<(SmolStr, Value)>) -> Introduction {
        let origin = match routine.trigger {
            Trigger::Request(_) => Origin::Caller,
            Trigger::Consumer(_) => Origin::Message,
            Trigger::Job(_) => Origin::Timer,
        };
        let name = routine.name.clone();
        Introduction {
            kind: Some(kind),
            parent: None,
            origin,
            draws: Vec::new(),
            name,
            values,
        }
    }

    pub(super) fn of_async_work(parent: Option<RequestId>) -> Introduction {
        Introduction {
            kind: None,
            parent,
            origin: Origin::AsyncStep,
            draws: Vec::new(),
            name: SmolStr::default(),
            values: Vec::new(),
        }
    }
}

impl Note for Introduction {}

impl fmt::Display for Introduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let whose = |article: &str| {
            self.parent
                .map_or(article.to_owned(), |parent| format!("{parent}'s"))
        };
        match self.origin {
            Origin::Caller => write!(f, "calls {name}")?,
            Origin::Message => {
                write!(f, "is the consumer {name}, and gets {} message", whose("a"))?
            }
            Origin::Timer => write!(f, "is the job {name}, and its time has come")?,
            Origin::AsyncStep => write!(f, "is {} async work, and starts", whose("some"))?,
        }
        let values = self.values.iter();
        let values: Vec<_> = values
            .map(|(name, value)| format!("{name} = {value}"))
            .collect();
        if !values.is_empty() {
            write!(f, " ({})", values.join(", "))?;
        }
        Ok(())
    }
}

/// A request is refused, or throws, after something that it did was there to stay.
pub struct LeavesEffect;

impl Note for LeavesEffect {}

impl fmt::Display for LeavesEffect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("leaves an effect behind")
    }
}

/// One of the flow's own steps may change this key in Redis. So it is data, even if a lock has that name.
pub struct WritesKey(pub Word);

impl Note for WritesKey {}

impl fmt::Display for WritesKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "writes {}", self.0)
    }
}

/// A deferred write is dropped, and nothing is thrown.
pub struct DropsWrite {
    /// The step that made it.
    pub site: Option<SiteId>,
    pub(super) query: Query,
    pub(super) reason: &'static str,
}

impl Note for DropsWrite {}

impl fmt::Display for DropsWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "silently drops {}, because {}", self.query, self.reason)
    }
}

/// How far a thread has got, for coverage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    /// It runs this step, or enters this branch or handler.
    Reaches(SiteId),
    /// MySQL has taken this write.
    Passes(SiteId),
    /// MySQL has refused it, with an error that is neither a duplicate nor comes of contention.
    IsRejected(SiteId),
}

impl Note for Visit {}

impl fmt::Display for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What a thread has for its caller as it ends. What a failed try of a `retry` had is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Results {
    /// The values of its `respond` steps.
    pub responses: Vec<Value>,
    /// What it has read, and no step uses.
    pub unused: Vec<(SiteId, Rows)>,
}

impl Note for Results {}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The step `respond`, for stories.
pub(super) struct Responds(pub Value);

impl Note for Responds {}

impl fmt::Display for Responds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "responds with {}", self.0)
    }
}

/// A mistake in the design that only a run shows, such as a script that never ends. It is wrong input,
/// and no verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Defect {
    /// What is wrong.
    pub message: String,
    /// Where in the scenario file.
    pub bytes: Range<usize>,
}

impl Note for Defect {}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
