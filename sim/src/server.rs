//! Servers are state machines without I/O, so that every engine can run them.

use std::any::Any;
use std::hash::Hash;
use std::marker::PhantomData;
use std::time::Duration;

use crate::choices::{Choices, Series};
use crate::faults::{Fault, Faults};
use crate::fingerprint::fingerprint;
use crate::footprint::Parts;
use crate::given::{Given, Source};
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::{Message, Note};
use crate::relay::push_with;
use crate::time::{Deadline, Now, Span, Spoken};

/// A model of a server. `Hash` must cover all that can change its future behaviour: exhaustive
/// search takes two states with equal hashes for one.
pub trait Server: Clone + Hash + Send + Sync + 'static {
    /// What clients send.
    type Request: Message;
    /// What it answers or pushes.
    type Reply: Message;

    /// Whether each turn begins by doing all that [`Server::wake`] would. Then no request can get in
    /// between a deadline and its effect, and exhaustive search does not try to put one there.
    const PUNCTUAL: bool = false;

    /// Whether it would act alike if the processes were numbered otherwise. It does not if, say, it
    /// serves waiters in the order of their [`ConnId`]s.
    const IMPARTIAL: bool = false;

    /// Takes a request. The reply may come now, or from any later call of these methods.
    /// A client may send again on a connection before it has its reply.
    fn handle(&mut self, call: Call, request: Self::Request, cx: &mut Context<'_, Self>);

    /// The run begins.
    fn start(&mut self, _cx: &mut Context<'_, Self>) {}

    /// A connection has ended. It may be one that never carried a request.
    fn disconnected(&mut self, _conn: ConnId, _cx: &mut Context<'_, Self>) {}

    /// The next moment at which the server acts unasked.
    fn deadline(&self) -> Option<Deadline> {
        None
    }

    /// That moment has come. The server must clear the deadline or move it on.
    fn wake(&mut self, _cx: &mut Context<'_, Self>) {}

    /// Whether it has taken on work that is still to be done, such as a message that no consumer has
    /// finished. Until then the run is not [at rest](crate::AtRest).
    fn has_work(&self) -> bool {
        false
    }

    /// How long a request takes before its effect shows, beyond the network's latency.
    fn service_time(_request: &Self::Request) -> Span {
        Span::ZERO
    }

    /// Answers a read from committed state and changes nothing. For checkers.
    fn peek(&self, _request: &Self::Request, _now: Now) -> Option<Self::Reply> {
        None
    }

    /// The faults of its own that this server can suffer.
    fn faults(&self) -> Faults {
        Faults::NONE
    }

    /// Suffers one of [`Server::faults`].
    fn strike(&mut self, _fault: Fault, _cx: &mut Context<'_, Self>) -> FaultEffect {
        FaultEffect::Missed
    }

    /// The state that a person stepping through a story should see.
    fn show(&self, _now: Now) -> Vec<StateLine> {
        Vec::new()
    }
}

/// What a server's own fault did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultEffect {
    /// There was nothing to strike, and nothing changed.
    Missed,
    /// The server goes on, with its connections.
    Running,
    /// All connections reset, and the server refuses new ones for a while.
    Outage {
        /// The shortest time for which it stays down.
        at_least: Duration,
    },
}

/// One line of a node's state. `Display` gives it without its heading, as `group:23, 4.2s left`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateLine {
    /// What it stands under, such as `keys`.
    pub heading: String,
    /// The words, without the time left.
    pub line: String,
    /// How long it has until it expires.
    pub left: Option<Duration>,
    /// The wait that it tells of.
    pub wait: Option<Wait>,
}

/// A call that is blocked, and what blocks it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The connection that the call came on.
    pub waiter: ConnId,
    /// The connection in its way.
    pub blocker: ConnId,
    /// The request that used that connection last.
    pub blocker_request: Option<RequestId>,
    /// What it wants, such as `an exclusive lock on 7 in stock.PRIMARY`.
    pub wanted: String,
    /// What the blocker has. It is `None` if the blocker only stands ahead in the queue.
    pub held: Option<String>,
}

impl StateLine {
    /// A line that does not expire, and tells of no wait.
    pub fn new(heading: &str, line: String) -> StateLine {
        StateLine {
            heading: heading.to_owned(),
            line,
            left: None,
            wait: None,
        }
    }
}

impl std::fmt::Display for StateLine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.left {
            Some(left) => write!(f, "{}, {} left", self.line, Spoken(left)),
            None => f.write_str(&self.line),
        }
    }
}

/// What a server has asked its engine to do.
pub enum Output {
    /// Answer a call.
    Reply(Call, Box<dyn Message>),
    /// Send a message that answers no call.
    Push(ConnId, Box<dyn Message>),
    /// End a connection.
    Close(ConnId),
    /// Show a note to the observer.
    Note(Box<dyn Note>),
}

/// What an engine lends a server for one step.
pub struct Turn<'a> {
    /// The server's node.
    pub node: NodeId,
    /// Its own clocks.
    pub now: Now,
    /// The kinds of fault that this search allows.
    pub faults: Faults,
    /// Records what the turn touches.
    pub parts: Parts<'a>,
    /// Answers its choices.
    pub choices: &'a mut Choices,
    /// Collects what it sends.
    pub outputs: &'a mut Vec<Output>,
}

/// A server's view of the world during one step.
pub struct Context<'a, S>(Turn<'a>, PhantomData<fn(&S)>);

impl<'a, S: Server> Context<'a, S> {
    /// A turn, typed for its server.
    pub fn new(turn: Turn<'a>) -> Self {
        Context(turn, PhantomData)
    }

    /// The same turn, for a server that this one wraps.
    pub fn lend<T: Server>(&mut self) -> Context<'_, T> {
        Context::new(Turn {
            choices: self.0.choices,
            outputs: self.0.outputs,
            ..self.0
        })
    }

    /// The server's own clocks.
    pub fn now(&self) -> Now {
        self.0.now
    }

    /// Answers a call, which may be from an earlier turn.
    pub fn reply(&mut self, call: Call, reply: S::Reply) {
        let reply = Box::new(reply);
        push_with(self.0.outputs, || Output::Reply(call, reply));
    }

    /// Sends a message that answers no call, as pub/sub does.
    pub fn push(&mut self, conn: ConnId, message: S::Reply) {
        self.0.outputs.push(Output::Push(conn, Box::new(message)));
    }

    /// Ends a connection. [`Server::disconnected`] is not called for it.
    pub fn close(&mut self, conn: ConnId) {
        self.0.outputs.push(Output::Close(conn));
    }

    /// Reports something to the checkers and the story.
    pub fn note(&mut self, note: impl Note) {
        self.0.outputs.push(Output::Note(Box::new(note)));
    }

    /// Hands a request the `next` value of a counter, or else the one that it [was given](Given) in an
    /// earlier run.
    pub fn give(&mut self, to: Option<RequestId>, counter: u32, next: u64) -> u64 {
        let source = Source::Counter(counter);
        let value = self.0.choices.supply.take(source).unwrap_or(next);
        if let (Some(to), true) = (to, self.0.choices.notes_ids) {
            self.note(Given { to, source, value });
        }
        value
    }

    /// Whether this search allows a kind of fault, so that a server can skip preparing for it.
    pub fn allows(&self, fault: Fault) -> bool {
        self.0.faults.contains(fault)
    }

    /// See [`Parts::are_all`]. A server need not use it.
    pub fn parts(&self) -> Parts<'a> {
        self.0.parts
    }

    /// Settles a race inside the server: one of `0..count`, where 0 is the plain case.
    pub fn pick(&mut self, label: &'static str, count: usize) -> usize {
        let owner = Series::NODES + u32::from(self.0.node.0);
        self.0.choices.pick(Series::new(label, owner), count)
    }

    /// Whether one of the server's threads is held up here, and for how long: in sampling, once in
    /// `odds` times. The server goes on at a deadline that far off, which may be now.
    pub fn hold_up(&mut self, label: &'static str, odds: u64) -> Option<Duration> {
        let owner = Series::NODES + u32::from(self.0.node.0);
        self.0.choices.stall(Series::new(label, owner), odds)
    }
}

/// A [`Server`] with its types erased, as engines hold it.
pub trait AnyServer: Any + Send + Sync {
    /// As [`Server::handle`].
    fn handle(&mut self, call: Call, request: Box<dyn Message>, turn: Turn<'_>);
    /// As [`Server::start`].
    fn start(&mut self, turn: Turn<'_>);
    /// As [`Server::disconnected`].
    fn disconnected(&mut self, conn: ConnId, turn: Turn<'_>);
    /// As [`Server::deadline`].
    fn deadline(&self) -> Option<Deadline>;
    /// As [`Server::wake`].
    fn wake(&mut self, turn: Turn<'_>);
    /// As [`Server::has_work`].
    fn has_work(&self) -> bool;
    /// As [`Server::PUNCTUAL`].
    fn is_punctual(&self) -> bool;
    /// As [`Server::IMPARTIAL`].
    fn is_impartial(&self) -> bool;
    /// As [`Server::peek`].
    fn peek(&self, request: &dyn Message, now: Now) -> Option<Box<dyn Message>>;
    /// As [`Server::faults`].
    fn faults(&self) -> Faults;
    /// As [`Server::strike`].
    fn strike(&mut self, fault: Fault, turn: Turn<'_>) -> FaultEffect;
    /// As [`Server::show`].
    fn show(&self, now: Now) -> Vec<StateLine>;
    /// A hash of its whole state.
    fn fingerprint(&self) -> u128;
    /// A copy of its whole state.
    fn clone_boxed(&self) -> Box<dyn AnyServer>;
}

impl Clone for Box<dyn AnyServer> {
    fn clone(&self) -> Self {
        (**self).clone_boxed()
    }
}

/// Wraps a server for an engine. A wrapper keeps the two traits' method names from clashing.
pub struct Erased<S>(pub S);

impl<S: Server> AnyServer for Erased<S> {
    fn handle(&mut self, call: Call, request: Box<dyn Message>, turn: Turn<'_>) {
        (self.0).handle(call, request.unerase(), &mut Context::new(turn));
    }

    fn start(&mut self, turn: Turn<'_>) {
        self.0.start(&mut Context::new(turn));
    }

    fn disconnected(&mut self, conn: ConnId, turn: Turn<'_>) {
        self.0.disconnected(conn, &mut Context::new(turn));
    }

    fn deadline(&self) -> Option<Deadline> {
        self.0.deadline()
    }

    fn wake(&mut self, turn: Turn<'_>) {
        self.0.wake(&mut Context::new(turn));
    }

    fn has_work(&self) -> bool {
        self.0.has_work()
    }

    fn is_punctual(&self) -> bool {
        S::PUNCTUAL
    }

    fn is_impartial(&self) -> bool {
        S::IMPARTIAL
    }

    fn peek(&self, request: &dyn Message, now: Now) -> Option<Box<dyn Message>> {
        Some(Box::new(self.0.peek(request.downcast()?, now)?))
    }

    fn faults(&self) -> Faults {
        self.0.faults()
    }

    fn strike(&mut self, fault: Fault, turn: Turn<'_>) -> FaultEffect {
        self.0.strike(fault, &mut Context::new(turn))
    }

    fn show(&self, now: Now) -> Vec<StateLine> {
        self.0.show(now)
    }

    fn fingerprint(&self) -> u128 {
        fingerprint(&self.0)
    }

    fn clone_boxed(&self) -> Box<dyn AnyServer> {
        Box::new(Erased(self.0.clone()))
    }
}
