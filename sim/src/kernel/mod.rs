//! The default engine. This file carries out steps; [`timed`] and [`ordered`] pick them.

mod agenda;
pub(crate) mod aim;
pub(crate) mod arrivals;
mod clock;
mod network;
pub(crate) mod ordered;
mod relaying;
mod servers;
mod strikes;
mod timed;
mod wire;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::agenda::{Agenda, Step};
use self::clock::Clock;
use self::network::Network;
use self::servers::{ServerNode, Servers};
use self::strikes::Hold;
use crate::choices::{Choices, Series};
use crate::event::{Ending, Observer, What};
use crate::fault::Faults;
use crate::footprint::{Part, Parts};
use crate::ids::{NodeId, RequestId};
use crate::process::{Command, Options, Process, Searched, Ticket};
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
    pub ending: Ending,
    pub messages: u64,
    /// The kinds of fault that struck, and how many faults in all.
    pub struck: Faults,
    pub strikes: u32,
}

/// Runs a system once. `choices` is left holding its record, if it keeps one.
pub fn run(
    system: &dyn System,
    schedule: Schedule,
    choices: &mut Choices,
    observer: &mut dyn Observer,
) -> Run {
    match schedule {
        Schedule::Timed => with_kernel(system, None, choices, observer, timed::run),
        Schedule::Ordered => ordered::run(system, choices, observer),
    }
}

fn with_kernel(
    system: &dyn System,
    searched: Option<Searched>,
    choices: &mut Choices,
    observer: &mut dyn Observer,
    drive: impl FnOnce(&mut Kernel<'_>) -> Ending,
) -> Run {
    let lent = Rc::new(RefCell::new(std::mem::replace(choices, Choices::plain())));
    let mut kernel = Kernel::new(system, searched, lent.clone(), observer);
    let ending = drive(&mut kernel);
    if matches!(ending, Ending::Quiet | Ending::Horizon) {
        kernel.observer.finish(&kernel.world);
    }
    *choices = lent.replace(Choices::plain());
    Run {
        ending,
        messages: kernel.messages,
        struck: kernel.struck,
        strikes: kernel.strikes,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Expected,
    /// It has arrived, but its process cannot run it yet.
    Queued,
    Running(NodeId),
    Over,
}

struct Kernel<'a> {
    setup: &'a Setup,
    /// The least and the most.
    latency_micros: (u64, u64),
    /// See [`aim::stragglers`].
    stragglers: Option<u64>,
    schedule: Schedule,
    program: Rc<dyn Program>,
    choices: Rc<RefCell<Choices>>,
    observer: &'a mut dyn Observer,
    traffic: bool,
    /// The time, the clocks and the servers: all that an observer may look at.
    world: Servers,
    processes: Vec<Process>,
    network: Network,
    agenda: Agenda,
    stages: Vec<Stage>,
    unfinished: u32,
    /// Points for the scheduler to rule on before its next step.
    points: Vec<Point>,
    /// The faults that have not healed yet.
    holds: Vec<Hold>,
    /// When a request last arrived or ended, or a fault healed.
    progress_at: Time,
    /// The longest deadline that anybody has set in this run.
    longest: Duration,
    budget: u64,
    messages: u64,
    struck: Faults,
    strikes: u32,
    commands: Vec<Command>,
    outputs: Vec<Output>,
}

impl<'a> Kernel<'a> {
    fn new(
        system: &'a dyn System,
        searched: Option<Searched>,
        choices: Rc<RefCell<Choices>>,
        observer: &'a mut dyn Observer,
    ) -> Kernel<'a> {
        let setup = system.setup();
        let options = Options::under(setup.faults);
        let footprint =
            (searched.as_ref()).map_or_else(Rc::default, |search| search.footprint.clone());
        let schedule = (searched.as_ref()).map_or(Schedule::Timed, |_| Schedule::Ordered);
        let servers = system.servers(&mut choices.borrow_mut());
        let process = |node| Process::searched(node, choices.clone(), options, searched.clone());
        Kernel {
            setup,
            latency_micros: (micros(setup.latency.min), micros(setup.latency.max)),
            stragglers: None,
            schedule,
            program: system.program(),
            processes: setup.processes().map(process).collect(),
            choices,
            traffic: observer.wants_traffic(),
            observer,
            world: Servers {
                now: Time::default(),
                clocks: setup.nodes().map(|_| Clock::default()).collect(),
                nodes: servers.into_iter().map(ServerNode::new).collect(),
                footprint,
            },
            network: Network::with_room_for(2 * setup.requests as usize + 4),
            agenda: Agenda::default(),
            stages: vec![Stage::Expected; setup.requests as usize],
            unfinished: setup.requests,
            points: Vec::new(),
            holds: Vec::new(),
            progress_at: Time::default(),
            longest: Duration::ZERO,
            budget: setup.step_budget(),
            messages: 0,
            struck: Faults::NONE,
            strikes: 0,
            commands: Vec::new(),
            outputs: Vec::new(),
        }
    }

    #[inline]
    fn now(&self) -> Time {
        self.world.now
    }

    #[inline]
    fn process(&self, node: NodeId) -> &Process {
        &self.processes[node.index() - self.world.nodes.len()]
    }

    #[inline]
    fn process_mut(&mut self, node: NodeId) -> &mut Process {
        &mut self.processes[node.index() - self.world.nodes.len()]
    }

    #[inline]
    fn parts(&self, owner: impl Into<Option<NodeId>>) -> Parts<'_> {
        self.world.footprint.of(owner)
    }

    fn start_nodes(&mut self) {
        for node in self.setup.nodes() {
            if self.setup.is_server(node) {
                self.serve(node, |server, turn| server.start(turn));
            } else {
                self.boot(node);
            }
        }
    }

    fn boot(&mut self, node: NodeId) {
        let program = self.program.clone();
        (self.process_mut(node)).start(None, |host| program.boot(host));
        self.pump(node);
    }

    /// Liveness is judged here, once all faults have healed.
    fn horizon(&self) -> Time {
        self.progress_at + self.setup.horizon(self.unfinished, self.longest)
    }

    /// Whether a step on the agenda still means anything.
    #[inline]
    fn is_live(&self, at: Time, step: Step) -> bool {
        match step {
            Step::Deliver(pipe) => self.network.first(pipe).is_some(),
            Step::Timer(node, ticket) => self.process(node).awaits(ticket),
            Step::Wake(node) => self.world.nodes[node.index()].due == Some(at),
            Step::Arrive(_) | Step::Start(..) | Step::Heal(_) => true,
        }
    }

    fn sweep_agenda(&mut self) {
        let mut agenda = std::mem::take(&mut self.agenda);
        agenda.sweep(|at, step| self.is_live(at, step));
        self.agenda = agenda;
    }

    fn arrive(&mut self, request: RequestId, node: NodeId) {
        self.stages[request.index()] = Stage::Queued;
        self.progress_at = self.now();
        self.emit(node, Some(request), What::Arrived);
    }

    fn start(&mut self, node: NodeId, request: RequestId) {
        self.stages[request.index()] = Stage::Running(node);
        let program = self.program.clone();
        (self.process_mut(node)).start(Some(request), |host| Some(program.serve(host)));
        self.pump(node);
    }

    fn fire(&mut self, node: NodeId, ticket: Ticket) {
        self.process_mut(node).resolve(ticket, Ok(()));
        self.pump(node);
    }

    /// Lets a process run, and does what it asks.
    #[inline]
    fn pump(&mut self, node: NodeId) {
        self.parts(node).read(Part::Awake);
        let (clock, now) = (self.world.clocks[node.index()], self.now());
        let mut commands = std::mem::take(&mut self.commands);
        let process = &mut self.processes[node.index() - self.world.nodes.len()];
        process.run(clock.read(now), &mut self.budget, &mut commands);
        self.relay_commands(node, &mut commands);
        self.commands = commands;
    }
}

/// Whose series a choice belongs to.
#[inline]
fn owner(node: NodeId, by: Option<RequestId>) -> u32 {
    by.map_or(Series::NODES + u32::from(node.0), |request| request.0)
}
