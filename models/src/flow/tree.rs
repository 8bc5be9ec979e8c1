//! A flow, with every name resolved. `docs/reference/scenario-files.md` says what each step means.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use locklab_sim::Span;
use smol_str::SmolStr;

use super::entity::EntityStep;
use super::exception::ErrorKind;
use super::variables::{Bound, ListSlot, Slot, Template, Variable};
use crate::clients::{Isolation, Propagation};
use crate::error::Refusal;
use crate::lock::Locker;
use crate::lua::LuaScript;
use crate::servers::mysql::Value;

/// The most turns of one loop, and the most tries of one retry.
pub const TURNS_MAX: u32 = 10_000;

/// All the code of an application.
#[derive(Default)]
pub struct Flow {
    /// Kinds of request, consumers and jobs. A routine's place here is its *kind*.
    pub routines: Vec<Routine>,
    /// For each request, its kind and its `:n`.
    pub requests: Vec<(u16, i64)>,
    /// The locks that its steps take.
    pub lockers: Vec<Locker>,
    /// The first values of the variables that a process's requests share.
    pub process_variables: Vec<Value>,
    /// Whether stories say which routine a request runs, and what it drew.
    pub is_introduced: bool,
    /// The reads whose results no step uses. They are noted, as [`Results`](super::Results).
    pub unused_reads: Vec<SiteId>,
}

/// Steps, and what makes them run.
pub struct Routine {
    /// As the file has it.
    pub name: SmolStr,
    /// What starts it.
    pub trigger: Trigger,
    /// The first value of each slot. That of [`Slot::NUMBER`] is set for each run of it.
    pub variables: Vec<Value>,
    /// How many [`ListSlot`]s it uses.
    pub lists: usize,
    /// Its steps.
    pub frame: Frame,
}

/// What starts a routine.
pub enum Trigger {
    /// A request from outside, which first draws these.
    Request(Vec<Draw>),
    /// A message.
    Consumer(Consumer),
    /// A timer.
    Job(Job),
}

/// A variable for which each request draws one value.
pub struct Draw {
    /// As stories call it.
    pub name: SmolStr,
    /// Where it is kept.
    pub slot: Slot,
    /// At least one.
    pub values: Vec<Value>,
    /// It takes the value at the place that the draw before it took.
    pub is_tied: bool,
}

/// One listener in each process, all in one group.
pub struct Consumer {
    /// Its group at the broker.
    pub group: u16,
    /// Where each value of a message goes.
    pub fields: Vec<(SmolStr, Slot)>,
    /// How often a message is tried before it is skipped, if it ever is.
    pub attempts: Option<u32>,
    /// When the broker is told that a message is done.
    pub ack: Ack,
}

/// Spring Kafka's `AckMode`, and one more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ack {
    /// After the last message of a poll.
    Batch,
    /// After each message.
    Record,
    /// Before each message, which is at most once.
    Before,
}

/// Work at a fixed rate.
pub struct Job {
    /// The time before the first firing, and between two.
    pub every: Duration,
    /// How often it fires.
    pub ticks: u32,
    /// Where the number of the firing is kept.
    pub tick: Slot,
    /// If not, only the first process has it.
    pub is_in_every_process: bool,
}

/// Steps in the order written.
pub type Block = Vec<Step>;

/// The body of a routine or a method: what `return` leaves.
#[derive(Default)]
pub struct Frame {
    /// Its steps.
    pub steps: Block,
    /// The locks that it unlocks somewhere, callbacks aside. Leaving it early releases those.
    pub unlocks: Vec<PairId>,
}

/// A lock step and its unlocks share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairId(pub u32);

/// Numbers the steps of a flow, and the branches and handlers between them, in the order written. A
/// method's steps have new numbers at each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub usize);

/// One step.
pub struct Step {
    /// What it does.
    pub action: Action,
    /// It is skipped unless this is true.
    pub condition: Option<Bound>,
    /// Tells it from others, so that faults are spread over them.
    pub shape: u32,
    /// Where it stands in its file.
    pub bytes: Range<usize>,
    /// Its number, if its visits are counted.
    pub site: Option<SiteId>,
}

/// The kinds of step.
#[expect(missing_docs, reason = "each is the step of that name")]
pub enum Action {
    /// Does nothing. It stands first in a branch or a handler, so that those are counted too.
    Enter,
    Sql(SqlStep),
    Flush,
    Redis {
        words: Vec<Template>,
        into: Destination,
    },
    Lua(Script, Destination),
    Lock(LockStep),
    Unlock {
        pair: PairId,
        key: Template,
    },
    Begin(Begin),
    /// `depth` is that of its `begin` within the frame.
    Commit {
        depth: usize,
    },
    Callback(Callback),
    Work(Span),
    Set(Vec<(Variable, Bound)>),
    /// With the number of its refusal.
    RefuseIf(Bound, Refusal, Option<SiteId>),
    Respond(Bound),
    Branch {
        condition: Bound,
        then: Block,
        otherwise: Block,
    },
    ForEach {
        list: ListSlot,
        columns: Vec<Variable>,
        body: Block,
    },
    Call(Frame),
    Return,
    Throw {
        name: SmolStr,
        is_checked: bool,
    },
    Rethrow,
    Try(Try),
    Retry(Retry),
    /// With the locks that it unlocks for its starter: that thread's pair, and its own.
    Async(Arc<Frame>, Vec<(PairId, PairId)>),
    Publish(Publish),
    Effect {
        name: SmolStr,
        subject: Option<Bound>,
    },
    /// See [`App::asks`](crate::App::asks). Only built-in workloads have it.
    Asks {
        user: Bound,
        place: Bound,
    },
    /// Rust code, by its place among those that the caller gives.
    Native(usize),
}

/// A statement.
pub struct SqlStep {
    /// With its variables.
    pub query: Bound,
    /// A SELECT's columns; or for a write, `:changed` and then perhaps `:generated_key`.
    pub results: Vec<Variable>,
    /// Where all of a SELECT's rows go, and their number.
    pub rows: Option<(ListSlot, Variable)>,
    /// For a deferred write, the places of the parameters that name its entity.
    pub deferred: Option<Vec<usize>>,
    /// What it does to Hibernate's entities, if that is known and can matter.
    pub entity: Option<Box<EntityStep>>,
    /// Whether matching no row throws `optimistic`.
    pub is_versioned: bool,
    /// Whether it is a GET_LOCK, whose answer 0 is a lock time-out.
    pub takes_named_lock: bool,
    /// Gets the number of rows that a write gives back.
    pub changed: Option<Variable>,
    /// That of its step. A deferred write is sent apart from it.
    pub site: Option<SiteId>,
}

/// Where a reply of Redis goes.
#[derive(Default)]
pub struct Destination {
    /// One takes the reply, or a list's first element. Several take a list's elements.
    pub variables: Vec<Variable>,
    /// Where all elements go, and their number.
    pub rows: Option<(ListSlot, Variable)>,
}

/// An EVAL.
pub struct Script {
    /// What it runs.
    pub lua: LuaScript,
    /// `KEYS`.
    pub keys: Vec<Template>,
    /// `ARGV`.
    pub args: Vec<Template>,
}

/// Takes a lock.
pub struct LockStep {
    /// Shared with its unlocks.
    pub pair: PairId,
    /// Its place in [`Flow::lockers`], unless the lock is `none`.
    pub locker: Option<usize>,
    /// See [`Claim`](crate::Claim).
    pub key: Template,
    /// See [`Claim`](crate::Claim).
    pub wait: Duration,
    /// See [`Claim`](crate::Claim).
    pub lease: Duration,
    /// Whether it is meant to exclude only the requests of one process.
    pub is_for_one_process: bool,
    /// If set, not getting the lock is no error, and this says whether it was got.
    pub into: Option<Variable>,
}

/// `@Transactional`, with its attributes.
pub struct Begin {
    /// How many `begin`s of its frame are open before it.
    pub depth: usize,
    /// Spring's `propagation`.
    pub propagation: Propagation,
    /// Spring's `isolation`.
    pub isolation: Option<Isolation>,
    /// Spring's `readOnly`.
    pub is_read_only: bool,
    /// Spring's `timeout`.
    pub timeout: Option<Duration>,
    /// `rollbackFor` as true, and `noRollbackFor` as false.
    pub rules: Vec<(ErrorKind, bool)>,
}

impl Begin {
    /// With Spring's defaults for all else.
    pub fn new(depth: usize, propagation: Propagation) -> Begin {
        Begin {
            depth,
            propagation,
            isolation: None,
            is_read_only: false,
            timeout: None,
            rules: Vec::new(),
        }
    }
}

/// Sends a message.
pub struct Publish {
    /// In lower case.
    pub topic: SmolStr,
    /// The messages of one key keep their order. NULL is no key.
    pub key: Option<Bound>,
    /// By name.
    pub values: Vec<(SmolStr, Bound)>,
    /// Whether the step ends only once the broker has it.
    pub waits: bool,
}

/// Steps that run at the end of a transaction.
pub struct Callback {
    /// When.
    pub moment: Moment,
    /// Its steps.
    pub frame: Frame,
    /// Where it is told how the transaction has ended.
    pub status: Option<Variable>,
}

/// When a transaction's callback runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Only if it has committed.
    AfterCommit,
    /// However it has ended.
    AfterCompletion,
}

/// Java's `try`.
pub struct Try {
    /// What is tried.
    pub body: Block,
    /// The narrowest kind that fits wins.
    pub catches: Vec<(ErrorKind, Block)>,
    /// Runs however the others end.
    pub finally: Block,
}

/// Runs its body again after an error, or until something is true.
pub struct Retry {
    /// In all.
    pub tries: u32,
    /// The errors after which it tries again.
    pub on: Vec<ErrorKind>,
    /// It also tries again while this is not true.
    pub until: Option<Bound>,
    /// The first pause.
    pub backoff: Span,
    /// Each pause is this many times the one before.
    pub multiplier: u32,
    /// What is tried.
    pub body: Block,
}
