//! The happenings of a run, unabridged.

use locklab_models::custody::{Change, Custody};
use locklab_models::notes::{Life, Locking, Mishap, Phase};
use locklab_sim::{NodeId, RequestId, Strike, Time};

use super::exchange::Exchange;

/// One happening. Beats refer to each other by their places in the run.
pub(super) struct Beat {
    pub at: Time,
    /// Where it happened; for a call, the process that made it.
    pub node: NodeId,
    pub by: Option<RequestId>,
    pub kind: Kind,
    /// The acquire or release that its request is in the middle of.
    pub episode: Option<Episode>,
    /// How many upsets there have been, this beat included. No line spans an upset.
    pub upsets: usize,
}

/// One acquire or release, named by its first beat.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Episode {
    Acquire(usize),
    Release(usize),
}

pub(super) enum Kind {
    Call(Exchange),
    /// The answer to the call at that beat, which had blocked.
    LateReply(Exchange, usize),
    /// A message that a server sent unasked to this process.
    Pushed(NodeId, String),
    /// With whether the request really has the lock, if the servers tell.
    Locking(Locking, Option<bool>),
    Custody(Shift),
    Life(Life),
    Mishap(Mishap),
    /// The pool is empty, and these requests have its connections.
    PoolWait(Vec<RequestId>),
    /// Any other note of a process.
    Said(String),
    /// Any other note of a server.
    Incident(String),
    /// With its end, once it has healed, and the requests that were in the process.
    Struck(Strike, Option<Time>, Vec<RequestId>),
    /// With the requests that were in the process when it struck.
    Healed(Strike, Vec<RequestId>),
}

/// An entry on a server came or went.
pub(super) struct Shift {
    pub custody: Custody,
    /// Whose it was, if it stood for a lock.
    pub from: Option<RequestId>,
    /// Whether that request still believed that it held the lock.
    pub unaware: bool,
    /// The call that did it.
    pub cause: Option<usize>,
}

impl Shift {
    /// No command did it: it expired, or a fault took it.
    pub fn is_loss(&self) -> bool {
        !matches!(self.custody.change, Change::Taken(_) | Change::Released(_))
    }
}

impl Kind {
    /// A fault, or something that a server did by itself.
    pub fn is_upset(&self) -> bool {
        match self {
            Kind::Custody(shift) => shift.is_loss(),
            Kind::Struck(..) | Kind::Incident(_) => true,
            _ => false,
        }
    }
}

impl Beat {
    pub fn exchange(&self) -> Option<&Exchange> {
        match &self.kind {
            Kind::Call(exchange) | Kind::LateReply(exchange, _) => Some(exchange),
            _ => None,
        }
    }

    pub fn locking(&self) -> Option<&Locking> {
        match &self.kind {
            Kind::Locking(locking, _) => Some(locking),
            _ => None,
        }
    }

    pub fn phase(&self) -> Option<&Phase> {
        Some(&self.locking()?.phase)
    }

    /// The same request on the same process, or the same node's own doing.
    pub fn same_actor(&self, other: &Beat) -> bool {
        (self.by, self.node) == (other.by, other.node)
    }
}
