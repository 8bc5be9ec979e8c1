//! The state of a run, and what each step does to it. The schedulers in [`sample`](crate::sample) and
//! [`ordered`](crate::ordered) pick the steps.

mod clock;
mod injection;
mod input_log;
mod network;
mod processes;
mod queue;
mod relaying;
mod servers;
mod snapshot;
mod wire;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::clock::Clock;
pub(crate) use self::injection::ActiveFault;
pub(crate) use self::input_log::InputLog;
pub(crate) use self::network::{Network, Packet, Pipe};
use self::processes::CachedProcess;
pub(crate) use self::processes::ProcessNode;
pub(crate) use self::queue::{EventQueue, QueuedEvent};
pub(crate) use self::servers::{ServerNode, Servers};
pub(crate) use self::snapshot::KernelSnapshot;
pub(crate) use self::wire::Pace;
use crate::choices::{Choices, Series};
use crate::event::{AtRest, Ending, EventKind, Observer};
use crate::faults::Faults;
use crate::footprint::{Footprint, Parts};
use crate::ids::{NodeId, RequestId};
use crate::process::{CacheInUse, Command, Input, Options, Process, Searched, Ticket};
use crate::relay::{Point, Relay};
use crate::server::Output;
use crate::system::{Program, Setup, System};
use crate::time::{Time, micros};

/// How the next step of a run is picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    /// Drawn latencies order the steps, as in sampling.
    Timed,
    /// Messages take no time and their order is the choice, as in exhaustive search.
    Ordered,
}

/// What an engine says of one run. What the run meant is for its observer to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Why it stopped.
    pub ending: Ending,
    /// How many messages were delivered.
    pub messages: u64,
    /// The kinds of fault that struck, and how many faults in all.
    pub struck: Faults,
    /// How many faults struck.
    pub strikes: u32,
    /// Whether a delay had to end short of a deadline, because periodic work made it too costly.
    pub fell_short: bool,
    /// Whether all requests came as a load does, and not in an order staged to make a few of them race.
    pub is_crowd: bool,
}

/// How a run's processes are run.
pub(crate) enum Mode {
    Timed,
    /// As `Timed`, with each process's inputs logged.
    Logged,
    Ordered,
    /// As `Ordered`, on cached processes.
    Explored(Rc<RefCell<CacheInUse>>),
}

/// Lends a fresh run to a scheduler. `choices` is left holding its record, if it keeps one.
pub(crate) fn with_kernel<T>(
    system: &dyn System,
    mode: Mode,
    choices: &mut Choices,
    observer: &mut dyn Observer,
    drive: impl FnOnce(&mut Kernel<'_>) -> T,
) -> T {
    let lent = Rc::new(RefCell::new(std::mem::replace(choices, Choices::plain())));
    let mut kernel = Kernel::new(system, mode, lent.clone(), observer);
    let result = drive(&mut kernel);
    *choices = lent.replace(Choices::plain());
    result
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Expected,
    /// It has arrived, but its process cannot run it yet.
    Queued,
    Running(NodeId),
    Over,
}

pub(crate) struct Kernel<'a> {
    system: &'a dyn System,
    pub setup: &'a Setup,
    /// The least and the most.
    latency_micros: (u64, u64),
    pub pace: Pace,
    /// Whether messages take no time for now.
    pub is_instant: bool,
    /// Whether an ordered run is among the requests that come one by one.
    pub is_plain: bool,
    pub schedule: Schedule,
    program: Rc<dyn Program>,
    pub choices: Rc<RefCell<Choices>>,
    pub observer: &'a mut dyn Observer,
    pub traffic: bool,
    /// The time, the clocks and the servers: all that an observer may look at.
    pub world: Servers,
    pub processes: Vec<ProcessNode>,
    pub cache: Option<Rc<RefCell<CacheInUse>>>,
    /// One for each process, while inputs are being logged.
    input_logs: Vec<InputLog>,
    pub network: Network,
    pub queue: EventQueue,
    pub stages: Vec<Stage>,
    /// How many requests have arrived and not ended.
    pub running: u32,
    /// Whether anything has happened since the run last noted [`AtRest`].
    pub is_stirred: bool,
    /// Points for the scheduler to rule on before its next step.
    pub points: Vec<Point>,
    /// The faults that have not healed yet.
    pub active: Vec<ActiveFault>,
    /// When a request last arrived or ended, or a fault healed.
    pub progress_at: Time,
    /// The longest deadline that anybody has set in this run.
    pub longest: Duration,
    pub budget: u64,
    pub messages: u64,
    pub struck: Faults,
    pub strikes: u32,
    pub fell_short: Cell<bool>,
    /// How many notes the servers have made.
    pub server_notes: u64,
    commands: Vec<Command>,
    outputs: Vec<Output>,
}

impl<'a> Kernel<'a> {
    fn new(
        system: &'a dyn System,
        mode: Mode,
        choices: Rc<RefCell<Choices>>,
        observer: &'a mut dyn Observer,
    ) -> Kernel<'a> {
        let setup = system.setup();
        let options = Options::new(setup.requests, setup.faults);
        let is_logged = matches!(mode, Mode::Logged);
        let (schedule, cache) = match mode {
            Mode::Timed | Mode::Logged => (Schedule::Timed, None),
            Mode::Ordered => (Schedule::Ordered, None),
            Mode::Explored(cache) => (Schedule::Ordered, Some(cache)),
        };
        choices.borrow_mut().notes_ids = setup.notes_ids;
        let servers = system.servers(&mut choices.borrow_mut());
        let searched = (schedule == Schedule::Ordered).then(|| {
            let mut searched = Searched::new(setup);
            let series = Series::new("spares sessions", Series::NODES);
            let stated = choices
                .borrow_mut()
                .state(series, searched.spares_sessions.into());
            searched.spares_sessions &= stated > 0;
            searched
        });
        let process = |node| match &cache {
            Some(in_use) => {
                let in_use = &mut *in_use.borrow_mut();
                let state = in_use.unbooted(system, node);
                ProcessNode::Cached(CachedProcess::unbooted(state, &in_use.cache))
            }
            None => ProcessNode::Real(Process::with(
                node,
                choices.clone(),
                options,
                searched.clone(),
                is_logged,
            )),
        };
        Kernel {
            system,
            setup,
            latency_micros: (micros(setup.latency.min), micros(setup.latency.max)),
            pace: Pace::Jitter,
            is_instant: false,
            is_plain: false,
            schedule,
            program: system.program(),
            processes: setup.processes().map(process).collect(),
            cache,
            input_logs: (setup.processes().filter(|_| is_logged))
                .map(|_| InputLog::default())
                .collect(),
            choices,
            traffic: observer.wants_traffic(),
            observer,
            world: Servers {
                now: Time::default(),
                clocks: setup.nodes().map(|_| Clock::default()).collect(),
                nodes: servers.into_iter().map(ServerNode::new).collect(),
                footprint: Footprint::default(),
            },
            network: Network::with_room_for(2 * setup.requests.min(8) as usize + 4),
            queue: EventQueue::default(),
            stages: vec![Stage::Expected; setup.requests as usize],
            running: 0,
            is_stirred: false,
            points: Vec::new(),
            active: Vec::new(),
            progress_at: Time::default(),
            longest: Duration::ZERO,
            budget: setup.step_budget(),
            messages: 0,
            struck: Faults::NONE,
            strikes: 0,
            fell_short: Cell::new(false),
            server_notes: 0,
            commands: Vec::new(),
            outputs: Vec::new(),
        }
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.world.now
    }

    /// Whether the run must end here, cut short.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.budget == 0 || self.setup.stop.is_set()
    }

    /// Comes between any two steps.
    #[inline]
    pub fn note_rest(&mut self) {
        if self.setup.notes_rest
            && self.is_stirred
            && self.running == 0
            && self.network.is_clear_toward_servers()
            && !self.world.nodes.iter().any(|node| node.server.has_work())
        {
            self.is_stirred = false;
            self.emit(NodeId(0), None, EventKind::Noted(&AtRest));
        }
    }

    /// Ends the run.
    pub fn finish(&mut self, ending: Ending) -> Run {
        if matches!(ending, Ending::Quiet | Ending::Horizon) {
            self.observer.finish(&self.world);
        }
        Run {
            ending,
            messages: self.messages,
            struck: self.struck,
            strikes: self.strikes,
            fell_short: self.fell_short.get(),
            is_crowd: false,
        }
    }

    #[inline]
    pub fn parts(&self, owner: impl Into<Option<NodeId>>) -> Parts<'_> {
        self.world.footprint.of(owner)
    }

    pub fn start_nodes(&mut self) {
        for node in self.setup.nodes() {
            if self.setup.is_server(node) {
                self.serve(node, |server, turn| server.start(turn));
            } else {
                self.feed(node, Input::Boot);
            }
        }
    }

    /// Liveness is judged here, once all faults have healed.
    pub fn horizon(&self) -> Time {
        self.progress_at + self.setup.horizon(self.running, self.longest)
    }

    /// Whether a step in the queue still means anything.
    #[inline]
    pub fn is_live(&self, at: Time, step: QueuedEvent) -> bool {
        match step {
            QueuedEvent::Deliver(pipe) => self.network.first(pipe).is_some(),
            QueuedEvent::Timer(node, ticket) => self.process(node).awaits(ticket),
            QueuedEvent::Wake(node) => self.world.nodes[node.index()].due == Some(at),
            QueuedEvent::Heal(number) => self.active.iter().any(|fault| fault.number == number),
            QueuedEvent::Arrive(_) | QueuedEvent::Start(..) | QueuedEvent::Call => true,
        }
    }

    pub fn sweep_queue(&mut self) {
        let mut queue = std::mem::take(&mut self.queue);
        queue.sweep(|at, step| self.is_live(at, step));
        self.queue = queue;
    }

    pub fn arrive(&mut self, request: RequestId, node: NodeId) {
        self.stages[request.index()] = Stage::Queued;
        (self.running, self.is_stirred) = (self.running + 1, true);
        self.progress_at = self.now();
        self.emit(node, Some(request), EventKind::Arrived);
    }

    pub fn start(&mut self, node: NodeId, request: RequestId) {
        self.stages[request.index()] = Stage::Running(node);
        self.feed(node, Input::Start(request));
    }

    pub fn fire(&mut self, node: NodeId, ticket: Ticket) {
        self.feed(node, Input::Resolve(ticket, Ok(())));
    }
}

/// Whose series a choice belongs to.
#[inline]
pub(crate) fn owner(node: NodeId, by: Option<RequestId>) -> u32 {
    by.map_or(Series::NODES + u32::from(node.0), |request| request.0)
}
