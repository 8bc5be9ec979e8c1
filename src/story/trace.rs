//! A run's trace: its events, unabridged.

use std::time::Duration;

use locklab_models::Error;
use locklab_models::clients::Isolation;
use locklab_models::custody::{Change, Custody};
use locklab_models::flow::{Origin, SiteId};
use locklab_models::notes::{Hazard, Locking, Outcome, Phase};
use locklab_sim::{InjectedFault, NodeId, RequestId, Time, Wait};

use super::exchange::Exchange;

/// One thing that happened. Events refer to each other by their places in the run.
pub(super) struct TraceEvent {
    pub at: Time,
    /// Where it happened; for a call, the process that made it.
    pub node: NodeId,
    pub by: Option<RequestId>,
    pub kind: Kind,
    /// The step of a scenario file that it belongs to.
    pub site: Option<SiteId>,
    /// The acquire or release that its request is in the middle of.
    pub operation: Option<Operation>,
    /// How many disruptions there have been, this event included. No line spans a disruption.
    pub disruptions: usize,
}

/// One acquire or release, named by its first event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Acquire(usize),
    Release(usize),
}

pub(super) enum Kind {
    Call(Exchange),
    /// The answer to the call at that event, which had blocked.
    LateReply(Exchange, usize),
    /// A message that a server sent unasked to this process.
    Pushed(NodeId, String),
    Locking(Locking, Grant),
    Custody(CustodyChange),
    /// A request's caller gets this outcome. The flag is set if its work is left to a queue.
    Answered(Outcome, bool),
    /// Its queued work ends so.
    Settled(Outcome),
    /// A request begins, and says what it is.
    Introduced(Introduced),
    /// It gets over this error.
    Caught(Error, Recovery),
    /// Its `begin` names this isolation level in vain. It runs at that one, if it is in a transaction.
    IgnoredLevel(Isolation, Option<Isolation>),
    Hazard(Hazard),
    /// One wait of a deadlock's cycle, with its waiter.
    Deadlocked(Option<RequestId>, Wait),
    /// The write of this step is never sent.
    Dropped(Option<SiteId>, String),
    /// The pool is empty, and these requests have its connections.
    PoolWait(Vec<RequestId>),
    /// The work takes this long between two calls.
    Works(Duration),
    /// Any other note of a process.
    Said(String),
    /// Any other note of a server.
    Incident(String),
    /// With its end, once it has healed, and the requests that were in the process.
    Struck(InjectedFault, Option<Time>, Vec<RequestId>),
    /// With the requests that were in the process when it struck.
    Healed(InjectedFault, Vec<RequestId>),
}

/// What comes of an error that does not end its request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recovery {
    Catch,
    Retry,
    /// A consumer's steps run again from the first.
    SameMessage,
}

/// What a request is, and who started it.
pub(super) struct Introduced {
    pub origin: Origin,
    pub parent: Option<RequestId>,
    pub text: String,
}

/// Whether the servers keep a lock for a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grant {
    /// They do not tell.
    Unknown,
    Kept,
    /// They keep it for this other request too, and take the two for one owner.
    SharedWith(RequestId),
    NotKept,
}

/// An entry on a server came or went.
pub(super) struct CustodyChange {
    pub custody: Custody,
    /// Whose it was, if it stood for a lock.
    pub from: Option<RequestId>,
    /// Whether that request still believed that it held the lock.
    pub unaware: bool,
    /// The call that did it.
    pub cause: Option<usize>,
}

impl CustodyChange {
    /// No command did it: it expired, or a fault took it.
    pub fn is_loss(&self) -> bool {
        !matches!(self.custody.change, Change::Taken(_) | Change::Released(_))
    }
}

impl Kind {
    /// A fault, or something that a server did by itself.
    pub fn is_disruption(&self) -> bool {
        match self {
            Kind::Custody(change) => change.is_loss(),
            Kind::Struck(..) | Kind::Incident(_) => true,
            _ => false,
        }
    }
}

impl TraceEvent {
    pub fn exchange(&self) -> Option<&Exchange> {
        match &self.kind {
            Kind::Call(exchange) | Kind::LateReply(exchange, _) => Some(exchange),
            _ => None,
        }
    }

    pub fn custody(&self) -> Option<&CustodyChange> {
        match &self.kind {
            Kind::Custody(change) => Some(change),
            _ => None,
        }
    }

    pub fn locking(&self) -> Option<&Locking> {
        match &self.kind {
            Kind::Locking(locking, _) => Some(locking),
            _ => None,
        }
    }

    pub fn introduction(&self) -> Option<&Introduced> {
        match &self.kind {
            Kind::Introduced(introduced) => Some(introduced),
            _ => None,
        }
    }

    pub fn phase(&self) -> Option<&Phase> {
        Some(&self.locking()?.phase)
    }

    /// The same request on the same process, or the same node's own doing.
    pub fn same_actor(&self, other: &TraceEvent) -> bool {
        (self.by, self.node) == (other.by, other.node)
    }
}
