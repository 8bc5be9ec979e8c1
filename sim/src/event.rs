//! What happens in a run, as checkers and stories see it.

use std::any::Any;
use std::cell::RefCell;
use std::hash::Hasher;
use std::time::Duration;

use crate::faults::{Fault, InjectedFault};
use crate::footprint::Parts;
use crate::ids::{Addr, Call, ConnId, NodeId, RequestId};
use crate::message::{Message, Note};
use crate::server::{AnyServer, Erased, Server, StateLine};
use crate::time::{Now, Time};

/// One happening.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// The true time.
    pub at: Time,
    /// Where it happened.
    pub node: NodeId,
    /// The request that it concerns.
    pub by: Option<RequestId>,
    /// What happened.
    pub kind: EventKind<'a>,
}

/// The kinds of event. Those from `Served` on are traffic, seen only by observers that ask for it.
#[derive(Clone, Copy)]
pub enum EventKind<'a> {
    /// The request has reached its process.
    Arrived,
    /// The request's own task has returned.
    Ended,
    /// The request died with its process.
    Killed,
    /// A model has reported something.
    Noted(&'a dyn Note),
    /// A fault has struck.
    Struck(InjectedFault),
    /// A fault that lasts is over.
    Healed(InjectedFault),
    /// The server is about to act on a call.
    Served(Call, &'a dyn Message),
    /// The server has answered.
    Replied(Call, &'a dyn Message),
    /// The server has sent a message that answers no call.
    Pushed(ConnId, &'a dyn Message),
    /// The server has seen a connection end.
    Disconnected(ConnId),
}

/// The note that no request is under way, no call is on its way, and no server has work left. Timers and
/// TTLs may still be pending. Only a run that [asks for it](crate::Setup::notes_rest) has it.
pub struct AtRest;

impl Note for AtRest {}

impl std::fmt::Display for AtRest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("has come to rest")
    }
}

/// Why a run stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing was left to run.
    Quiet,
    /// All faults had healed and every deadline had long passed; only periodic work went on.
    Horizon,
    /// The step budget ran out, or the run was [stopped](crate::Stop). Nothing can be said about how the run would have ended.
    CutShort,
    /// Exhaustive search had already been where this run was going.
    Known,
    /// The observer was content before the last requests had come. See [`Observer::is_content`].
    Partial,
}

/// A read-only view of the servers.
pub trait View {
    /// The true time.
    fn now(&self) -> Time;

    /// See [`Server::peek`].
    fn peek_any(&self, server: NodeId, request: &dyn Message) -> Option<Box<dyn Message>>;

    /// See [`Server::show`].
    fn show(&self, server: NodeId) -> Vec<StateLine>;

    /// A server and its clocks, if the engine has it as a model.
    fn any_server(&self, _server: NodeId) -> Option<(&dyn AnyServer, Now)> {
        None
    }

    /// See [`Observer::names_parts`].
    fn parts(&self) -> Parts<'_> {
        Parts::default()
    }
}

impl dyn View + '_ {
    /// Answers a read from a server's committed state.
    pub fn peek<S: Server>(&self, server: Addr<S>, request: &S::Request) -> Option<S::Reply> {
        Some(self.peek_any(server.node(), request)?.unerase())
    }

    /// As [`View::any_server`], with its type.
    pub fn server<S: Server>(&self, server: Addr<S>) -> Option<(&S, Now)> {
        let (server, now) = self.any_server(server.node())?;
        let Erased(server) = (server as &dyn Any).downcast_ref()?;
        Some((server, now))
    }
}

/// A fold over the events of one run.
pub trait Observer {
    /// Takes in one event, with the servers as they are just after it.
    fn observe(&mut self, event: &Event<'_>, view: &dyn View);

    /// A server has acted on the last call that it was served, and may have left it waiting. Only
    /// an observer that wants traffic is told.
    fn call_handled(&mut self, _view: &dyn View) {}

    /// The run is over, and complete: it was not cut short or pruned.
    fn finish(&mut self, _view: &dyn View) {}

    /// Whether to see every message. It costs time, so checkers do without.
    fn wants_traffic(&self) -> bool {
        false
    }

    /// All has come to rest, and the requests that are left would only come one by one. Returns
    /// whether the run may end without them. [`Observer::finish`] is then not called, so this is the
    /// moment to judge what can be judged without them.
    fn is_content(&mut self, _view: &dyn View) -> bool {
        false
    }

    /// Under [`Aim::ByObserver`](crate::Aim): the fault to draw at this request's next step, and its length.
    fn wanted_fault(&mut self, _request: RequestId) -> Option<(Fault, Duration)> {
        None
    }

    /// Hashes all that can change what this observer will conclude from later events.
    fn hash_state(&self, _hasher: &mut dyn Hasher) {}

    /// Whether it tells [`View::parts`] all that each event makes it read and write of its own state.
    /// If not, exhaustive search tries every order of the steps that have events.
    fn names_parts(&self) -> bool {
        false
    }
}

/// Sees nothing.
impl Observer for () {
    fn observe(&mut self, _: &Event<'_>, _: &dyn View) {}

    fn names_parts(&self) -> bool {
        true
    }
}

/// Sees nothing, and never needs the requests that come last.
pub(crate) struct Content;

impl Observer for Content {
    fn observe(&mut self, _: &Event<'_>, _: &dyn View) {}

    fn is_content(&mut self, _: &dyn View) -> bool {
        true
    }
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        self.0.observe(event, view);
        self.1.observe(event, view);
    }

    fn call_handled(&mut self, view: &dyn View) {
        self.0.call_handled(view);
        self.1.call_handled(view);
    }

    fn finish(&mut self, view: &dyn View) {
        self.0.finish(view);
        self.1.finish(view);
    }

    fn wants_traffic(&self) -> bool {
        self.0.wants_traffic() || self.1.wants_traffic()
    }

    fn is_content(&mut self, view: &dyn View) -> bool {
        self.0.is_content(view) && self.1.is_content(view)
    }

    fn wanted_fault(&mut self, request: RequestId) -> Option<(Fault, Duration)> {
        let first = self.0.wanted_fault(request);
        first.or_else(|| self.1.wanted_fault(request))
    }

    fn hash_state(&self, hasher: &mut dyn Hasher) {
        self.0.hash_state(hasher);
        self.1.hash_state(hasher);
    }

    fn names_parts(&self) -> bool {
        self.0.names_parts() && self.1.names_parts()
    }
}

/// Lets a kernel use an observer that is copied and put back between its steps.
pub(crate) struct Lent<'o, O>(pub &'o RefCell<O>);

impl<O: Observer> Observer for Lent<'_, O> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        self.0.borrow_mut().observe(event, view);
    }

    fn call_handled(&mut self, view: &dyn View) {
        self.0.borrow_mut().call_handled(view);
    }

    fn finish(&mut self, view: &dyn View) {
        self.0.borrow_mut().finish(view);
    }

    fn wants_traffic(&self) -> bool {
        self.0.borrow().wants_traffic()
    }

    fn is_content(&mut self, view: &dyn View) -> bool {
        self.0.borrow_mut().is_content(view)
    }

    fn wanted_fault(&mut self, request: RequestId) -> Option<(Fault, Duration)> {
        self.0.borrow_mut().wanted_fault(request)
    }

    fn hash_state(&self, hasher: &mut dyn Hasher) {
        self.0.borrow().hash_state(hasher);
    }

    fn names_parts(&self) -> bool {
        self.0.borrow().names_parts()
    }
}
