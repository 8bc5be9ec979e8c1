//! An application process: its tasks, and all that they wait for.
//!
//! Like a server it does no I/O. An engine feeds it replies and timers, lets it run, and carries
//! out its [`Command`]s. Models see it through [`Host`].

mod cache;
mod conn;
mod forgetting;
mod history;
mod host;
mod input;
mod links;
mod outline;
mod semaphore;
mod shared;
mod tasks;
mod waits;

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use cache::{CacheInUse, ProcessCache, StateId, Surroundings};
pub use conn::Conn;
pub use history::Mark;
pub use host::Host;
pub(crate) use input::Input;
pub use links::Inbound;
use links::Lanes;
pub(crate) use outline::{OpenCall, Outline, PendingWait};
pub use semaphore::Semaphore;
pub use waits::{Failure, Ticket};

use crate::choices::Choices;
use crate::faults::{Fault, Faults};
use crate::footprint::{Footprint, Part, Parts};
use crate::hints::Hints;
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::{Message, Note};
use crate::system::Setup;
use crate::time::{Now, Span};

/// A task's body.
pub type Job = Pin<Box<dyn Future<Output = ()>>>;

/// What a process asks of its engine.
pub enum Command {
    /// Carry a message. The first on a connection opens it.
    Send {
        /// The call that it makes.
        call: Call,
        /// Where it goes.
        server: NodeId,
        /// The request.
        message: Box<dyn Message>,
        /// The server's own time for it, which simulated engines add to the latency.
        service: Span,
    },
    /// Close a connection, after what was already sent.
    Close(ConnId),
    /// Call [`Process::resolve`] after this long on the monotonic clock.
    Timer {
        /// Whom to wake.
        ticket: Ticket,
        /// How long from now.
        after: Duration,
    },
    /// A request is at a point where `slow` or `throw` may strike. Call [`Process::resolve`].
    Point {
        /// Whom to wake.
        ticket: Ticket,
        /// The request that has reached it.
        by: RequestId,
        /// Tells the place from others in the code.
        shape: u32,
        /// Only `slow` may strike there.
        is_clean_up: bool,
    },
    /// Show a note to the observer.
    Note {
        /// The request that it concerns.
        by: Option<RequestId>,
        /// What the model reports.
        note: Box<dyn Note>,
    },
    /// Background work has got further, so the run is not idle.
    Progress,
    /// See [`Host::begin_request`].
    Began(RequestId),
    /// A request's own task has returned.
    Ended(RequestId),
}

impl Command {
    /// Of any but a note.
    pub(crate) fn copy(&self) -> Command {
        match *self {
            Command::Send {
                call,
                server,
                ref message,
                service,
            } => Command::Send {
                call,
                server,
                message: message.clone(),
                service,
            },
            Command::Close(conn) => Command::Close(conn),
            Command::Timer { ticket, after } => Command::Timer { ticket, after },
            Command::Point {
                ticket,
                by,
                shape,
                is_clean_up,
            } => Command::Point {
                ticket,
                by,
                shape,
                is_clean_up,
            },
            Command::Note { .. } => unreachable!("a note is shown, and not copied"),
            Command::Progress => Command::Progress,
            Command::Began(request) => Command::Began(request),
            Command::Ended(request) => Command::Ended(request),
        }
    }

    pub(crate) fn ticket_mut(&mut self) -> Option<&mut Ticket> {
        match self {
            Command::Timer { ticket, .. } | Command::Point { ticket, .. } => Some(ticket),
            _ => None,
        }
    }
}

/// What an engine wants of a process beyond the basics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Stop at the points inside the work, with [`Command::Point`].
    pub points: bool,
    /// How many requests come from outside.
    pub requests: u32,
}

impl Options {
    /// What a run of so many requests needs, in which these faults may strike.
    pub(crate) fn new(requests: u32, faults: Faults) -> Options {
        let points = faults.contains(Fault::Slow) || faults.contains(Fault::Throw);
        Options { points, requests }
    }
}

/// What exhaustive search wants of a process.
#[derive(Clone)]
pub(crate) struct Searched {
    lanes: Lanes,
    hints: Hints,
    pub spares_sessions: bool,
    skips_waits: bool,
    /// Set once any task has asked which process it is in.
    pub told_apart: Rc<Cell<bool>>,
    footprint: Rc<Footprint>,
}

impl Searched {
    pub fn new(setup: &Setup) -> Searched {
        Searched {
            lanes: Lanes {
                servers: setup.servers.len() as u32,
                requests: setup.requests,
            },
            hints: setup.hints,
            spares_sessions: setup.traits.has_plain_sessions && setup.hints.spare,
            skips_waits: setup.skips_waits,
            told_apart: Rc::default(),
            footprint: Rc::default(),
        }
    }
}

/// An application process: a small executor whose tasks reach the world only through [`Command`]s.
pub struct Process {
    core: Rc<Core>,
    tasks: tasks::Tasks,
}

/// The part of a process that its tasks can reach.
struct Core {
    node: NodeId,
    options: Options,
    choices: Rc<RefCell<Choices>>,
    state: RefCell<State>,
    cells: shared::Cells,
}

struct State {
    node: NodeId,
    searched: Option<Searched>,
    now: Now,
    /// Counts restarts.
    life: u32,
    waits: waits::Waits,
    links: links::Links,
    semaphores: Vec<semaphore::Permits>,
    families: history::Families,
    running: tasks::Running,
    spawned: Vec<tasks::Spawned>,
    commands: Vec<Command>,
}

impl Process {
    /// A process with no task yet.
    pub fn new(node: NodeId, choices: Rc<RefCell<Choices>>, options: Options) -> Process {
        Process::with(node, choices, options, None, false)
    }

    /// [`Process::outline`] needs one that `keeps_histories`.
    pub(crate) fn with(
        node: NodeId,
        choices: Rc<RefCell<Choices>>,
        options: Options,
        searched: Option<Searched>,
        keeps_histories: bool,
    ) -> Process {
        let state = RefCell::new(State {
            node,
            searched,
            now: Now::after(Duration::ZERO),
            life: 0,
            waits: waits::Waits::default(),
            links: links::Links::default(),
            semaphores: Vec::new(),
            families: history::Families::new(keeps_histories),
            running: tasks::Running::default(),
            spawned: Vec::new(),
            commands: Vec::new(),
        });
        let cells = shared::Cells::default();
        Process {
            core: Rc::new(Core {
                node,
                options,
                choices,
                state,
                cells,
            }),
            tasks: tasks::Tasks::default(),
        }
    }

    /// Drops all tasks and state, as a crash does. Old tickets and connections stay dead.
    pub fn restart(&mut self) {
        let (core, searched) = (&self.core, self.core.state.borrow().searched.clone());
        let keeps_histories = core.state.borrow().families.are_kept;
        let fresh = Process::with(
            core.node,
            core.choices.clone(),
            core.options,
            searched,
            keeps_histories,
        );
        {
            let (old, mut new) = (self.core.state.borrow(), fresh.core.state.borrow_mut());
            new.life = old.life + 1;
            new.waits = old.waits.successor();
            new.links = old.links.successor();
        }
        *self = fresh;
    }

    /// Starts a request, or with `None` the process's background work.
    pub fn start(&mut self, by: Option<RequestId>, job: impl FnOnce(Host) -> Option<Job>) {
        let Some(job) = job(Host::new(self.core.clone(), by)) else {
            return;
        };
        let mut state = self.core.state.borrow_mut();
        let family = state.families.found(by);
        state.spawn(job, family, by);
    }

    /// Polls tasks until all wait, and appends their commands. Each poll spends one of `budget`.
    pub fn run(&mut self, now: Now, budget: &mut u64, commands: &mut Vec<Command>) {
        self.core.state.borrow_mut().now = now;
        self.tasks.poll_ready(&self.core.state, budget);
        let mut state = self.core.state.borrow_mut();
        if commands.is_empty() {
            std::mem::swap(commands, &mut state.commands);
        } else {
            commands.append(&mut state.commands);
        }
    }

    /// Ends a timer or a point. Does nothing if nobody waits for it any more.
    #[inline]
    pub fn resolve(&mut self, ticket: Ticket, outcome: Result<(), Failure>) {
        (self.core.state.borrow_mut()).complete(ticket, outcome.map(|()| None));
    }

    /// Whether somebody still waits for this.
    #[inline]
    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.core.state.borrow().waits.pending(ticket).is_some()
    }

    #[inline]
    pub(crate) fn retry(&self, ticket: Ticket) -> Option<waits::Retry> {
        self.core.state.borrow().waits.pending(ticket)?.retry
    }

    pub(crate) fn waiter(&self, ticket: Ticket) -> Option<RequestId> {
        self.core.state.borrow().waits.pending(ticket)?.by
    }

    /// Takes in what has come on a connection.
    #[inline]
    pub fn receive(&mut self, conn: ConnId, inbound: Inbound) {
        self.core.state.borrow_mut().receive(conn, inbound);
    }

    /// Whether the request is under way here.
    pub fn serves(&self, request: RequestId) -> bool {
        self.tasks.of_request(request).is_some()
    }

    /// Java's interrupt: the request's pending sleep, call or wait fails, unless it is one that ignores
    /// interrupts. Java would then fail the next wait, which an interrupt at that wait stands for.
    pub fn interrupt(&mut self, request: RequestId) {
        for ticket in self.interruptible(request) {
            self.resolve(ticket, Err(Failure::Interrupted));
        }
    }

    fn interruptible(&self, request: RequestId) -> Vec<Ticket> {
        let (task, family) = self.tasks.of_request(request).expect("it is under way");
        let state = self.core.state.borrow();
        state.touch_family(family);
        let waits = state.waits.all_pending();
        let mut tickets: Vec<Ticket> = waits
            .filter(|(_, wait)| wait.task == task && wait.kind.interruptible())
            .map(|(ticket, _)| ticket)
            .collect();
        // Slots are reused in no meaningful order.
        tickets.sort_by_key(|ticket| ticket.serial());
        tickets
    }

    /// Whether somebody still waits for the reply to this call.
    pub(crate) fn awaits_reply(&self, call: Call) -> bool {
        let ticket = self.core.state.borrow().links.ticket_of(call);
        ticket.is_some_and(|ticket| self.awaits(ticket))
    }

    /// Whether [`Conn::tidy`] made this call.
    pub(crate) fn is_tidying(&self, call: Call) -> bool {
        self.core.state.borrow().links.is_tidying(call)
    }

    /// Whether a connection is spare, with nothing more to come.
    pub(crate) fn is_spare(&self, conn: ConnId) -> bool {
        self.core.state.borrow().links.is_spare(conn)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Tasks that never ran hold the core that holds them.
        let never_ran =
            (self.core.state.try_borrow_mut()).map(|mut state| std::mem::take(&mut state.spawned));
        drop(never_ran);
    }
}

impl State {
    /// Whether exhaustive search is under way, and takes this hint.
    #[inline]
    fn takes(&self, hint: fn(Hints) -> bool) -> bool {
        self.searched
            .as_ref()
            .is_some_and(|search| hint(search.hints))
    }

    #[inline]
    fn parts(&self) -> Parts<'_> {
        (self.searched.as_ref()).map_or(Parts::default(), |search| search.footprint.of(self.node))
    }

    #[inline]
    fn touch_family(&self, family: history::FamilyId) {
        let parts = self.parts();
        if parts.are_recorded() {
            parts.write(Part::Family(self.families.origin(family)));
        }
    }

    /// Records that the running task has learned something.
    #[inline]
    fn learn(&mut self, what: impl Hash) {
        self.families.count_act(self.running.family);
        self.families.fold(self.running.family, what);
    }
}
