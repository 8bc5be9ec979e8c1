//! An application process: its tasks, and all that they wait for.
//!
//! Like a server it does no I/O. An engine feeds it replies and timers, lets it run, and carries
//! out its [`Command`]s. Models see it through [`Host`].

mod conn;
mod history;
mod host;
mod semaphore;
mod shared;
mod tasks;
mod waits;

use std::cell::RefCell;
use std::hash::Hash;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

pub use conn::{Conn, Inbound};
pub use host::{Host, Mark};
pub use semaphore::Semaphore;
pub use waits::{Failure, Ticket};

use crate::choices::Choices;
use crate::fingerprint::{digest, fingerprint};
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::{Message, Note};
use crate::time::{Now, Span};

/// A task's body.
pub type Job = Pin<Box<dyn Future<Output = ()>>>;

/// What a process asks of its engine.
pub enum Command {
    /// Carry a message. The first on a connection opens it.
    Send {
        call: Call,
        server: NodeId,
        message: Box<dyn Message>,
        /// The server's own time for it, which simulated engines add to the latency.
        service: Span,
    },
    /// Close a connection, after what was already sent.
    Close(ConnId),
    /// Call [`Process::resolve`] after this long on the monotonic clock.
    Timer { ticket: Ticket, after: Duration },
    /// A request is at a point where `slow` or `throw` may strike. Call [`Process::resolve`].
    Point {
        ticket: Ticket,
        by: RequestId,
        shape: u32,
    },
    Note {
        by: Option<RequestId>,
        note: Box<dyn Note>,
    },
    /// Background work has got further, so the run is not idle.
    Progress,
    /// A request's own task has returned.
    Ended(RequestId),
}

/// What an engine wants of a process beyond the basics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Stop at the points inside the work, with [`Command::Point`].
    pub points: bool,
    /// Keep what [`Process::fingerprint`] needs.
    pub histories: bool,
}

/// See the module's description.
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
    now: Now,
    /// Counts restarts.
    life: u32,
    waits: waits::Waits,
    links: conn::Links,
    semaphores: Vec<semaphore::Permits>,
    families: history::Families,
    running: tasks::Running,
    spawned: Vec<tasks::Spawned>,
    commands: Vec<Command>,
    /// Whether a task has touched anything that another family or a checker can see.
    reached_out: bool,
}

impl Process {
    pub fn new(node: NodeId, choices: Rc<RefCell<Choices>>, options: Options) -> Process {
        let state = RefCell::new(State {
            now: Now::after(Duration::ZERO),
            life: 0,
            waits: waits::Waits::default(),
            links: conn::Links::default(),
            semaphores: Vec::new(),
            families: history::Families::new(options.histories),
            running: tasks::Running::default(),
            spawned: Vec::new(),
            commands: Vec::new(),
            reached_out: false,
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
        let fresh = Process::new(self.core.node, self.core.choices.clone(), self.core.options);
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
    pub fn resolve(&mut self, ticket: Ticket, outcome: Result<(), Failure>) {
        (self.core.state.borrow_mut()).complete(ticket, outcome.map(|()| None));
    }

    /// Whether somebody still waits for this.
    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.core.state.borrow().waits.pending(ticket).is_some()
    }

    pub(crate) fn waiter(&self, ticket: Ticket) -> Option<RequestId> {
        self.core.state.borrow().waits.pending(ticket)?.by
    }

    pub fn receive(&mut self, conn: ConnId, inbound: Inbound) {
        self.core.state.borrow_mut().receive(conn, inbound);
    }

    /// Whether [`Process::interrupt`] would find the request in a wait that it can end.
    pub fn can_interrupt(&self, request: RequestId) -> bool {
        !self.interruptible(request).is_empty()
    }

    /// Java's interrupt: the request's pending sleep, call or wait fails.
    pub fn interrupt(&mut self, request: RequestId) {
        for ticket in self.interruptible(request) {
            self.resolve(ticket, Err(Failure::Interrupted));
        }
    }

    fn interruptible(&self, request: RequestId) -> Vec<Ticket> {
        let task = self.tasks.of_request(request);
        let state = self.core.state.borrow();
        let waits = state.waits.all_pending();
        let mut tickets: Vec<Ticket> = waits
            .filter(|(_, wait)| Some(wait.task) == task && wait.kind.interruptible())
            .map(|(ticket, _)| ticket)
            .collect();
        // Slots are reused in no meaningful order.
        tickets.sort_by_key(|ticket| ticket.serial());
        tickets
    }

    /// Whether, since the last time this was asked, a task touched anything beyond its own family.
    pub(crate) fn reached_out(&mut self) -> bool {
        std::mem::take(&mut self.core.state.borrow_mut().reached_out)
    }

    /// Whether the arrival of this call, or of its reply, can make no difference to anybody.
    pub(crate) fn is_inert(&self, call: Call, toward_server: bool) -> bool {
        let open = self.core.state.borrow().links.unanswered(call);
        open.is_some_and(|open| {
            if toward_server {
                open.inert
            } else {
                !self.awaits(open.ticket)
            }
        })
    }

    /// Whether the reply to `call` is the only thing, timers aside, that can move its family on.
    pub(crate) fn waits_only_for(&self, call: Call, due: &[Ticket]) -> bool {
        let state = self.core.state.borrow();
        let ticket = state.links.unanswered(call).map(|open| open.ticket);
        let Some(family) = ticket.and_then(|ticket| Some(state.waits.pending(ticket)?.family))
        else {
            return false;
        };
        state.waits.all_pending().all(|(other, wait)| {
            wait.family != family
                || Some(other) == ticket
                || (wait.kind.is_timer() && !due.contains(&other))
        })
    }

    /// Names a wait in a way that does not depend on what other families did.
    pub(crate) fn identity(&self, ticket: Ticket) -> Option<u128> {
        self.core.state.borrow().waits.identity(ticket)
    }

    /// Equal only for processes that will behave alike. Needs [`Options::histories`].
    pub fn fingerprint(&self) -> u128 {
        let state = self.core.state.borrow();
        digest(|digest| {
            (state.life, state.families.fingerprint()).hash(digest);
            self.core.cells.fingerprint().hash(digest);
            state.links.hash_state(&state.waits, digest);
            for permits in &state.semaphores {
                permits.hash_state(&state.waits, digest);
            }
        })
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
    /// Records that the running task has learned something.
    fn learn(&mut self, what: impl Hash) {
        self.families
            .fold(self.running.family, || fingerprint(what));
    }
}
