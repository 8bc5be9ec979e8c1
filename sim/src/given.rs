//! What a run gives a request and another run would not: clock readings, generated ids.
//!
//! A run can note them, and a later run can hand the same ones out again. Then two runs that did the
//! same leave the very same data, and nothing has to be left out when they are compared.

use std::collections::VecDeque;
use std::fmt;

use crate::ids::{NodeId, RequestId};
use crate::message::{Message, Note};
use crate::time::Wall;

/// Where a value is handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// A server's wall clock as it takes a call of this shape.
    ServerClock(NodeId, u32),
    /// A process's wall clock, at a place in its code.
    ProcessClock(u32),
    /// A counter, which its model numbers.
    Counter(u32),
}

impl Source {
    /// Whether it gives times.
    pub fn is_clock(self) -> bool {
        !matches!(self, Source::Counter(_))
    }
}

/// The note of one such value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Given {
    /// Who got it.
    pub to: RequestId,
    /// Where it comes from.
    pub source: Source,
    /// Microseconds for a clock.
    pub value: u64,
}

impl Given {
    /// The time at which a server takes a call.
    pub(crate) fn time_of(to: RequestId, server: NodeId, call: &dyn Message, at: Wall) -> Given {
        Given {
            to,
            source: Source::ServerClock(server, call.shape()),
            value: at.as_micros(),
        }
    }
}

impl Note for Given {}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gives {} to {}", self.value, self.to)
    }
}

/// The values that are to be handed out again.
#[derive(Default)]
pub(crate) struct Supply {
    pub values: VecDeque<(Source, u64)>,
    /// The servers whose clocks are set back until their next call.
    pub held_back: Vec<NodeId>,
}

impl Supply {
    #[inline]
    pub fn take(&mut self, source: Source) -> Option<u64> {
        let nth = self.values.iter().position(|(own, _)| *own == source)?;
        self.values.remove(nth).map(|(_, value)| value)
    }
}
