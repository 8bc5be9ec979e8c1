//! The default engine. This file carries out steps; [`timed`] and [`ordered`] pick them.

mod agenda;
pub(crate) mod aim;
pub(crate) mod arrivals;
mod clock;
mod network;
pub(crate) mod ordered;
mod servers;
mod strikes;
mod timed;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::agenda::{Agenda, Step};
use self::clock::Clock;
use self::network::{Link, Network, Packet, Pipe};
use self::servers::{ServerNode, Servers};
use self::strikes::Hold;
use crate::choices::{Choices, HOLD_UP_MICROS, HOLD_UP_ODDS, Series};
use crate::event::{Ending, Event, Observer, What};
use crate::fault::{Fault, Faults};
use crate::footprint::{Part, Parts};
use crate::ids::{Call, NodeId, RequestId};
use crate::message::Message;
use crate::process::{Command, Inbound, Options, Process, Searched, Ticket};
use crate::server::Output;
use crate::system::{Program, Setup, System};
use crate::time::{Span, Time, micros};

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

/// A request that is stopped at a point inside its work.
#[derive(Clone, Copy)]
struct Point {
    node: NodeId,
    ticket: Ticket,
    by: RequestId,
    shape: u32,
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
        let points = setup.faults.contains(Fault::Slow) || setup.faults.contains(Fault::Throw);
        let options = Options { points };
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
            network: Network::default(),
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

    /// The step under way puts something on a connection, or takes something off it.
    #[inline]
    fn use_link(&self, link: u32, at_server: bool) {
        if self.parts(None).are_recorded() {
            let Link { id, server, .. } = *self.network.link(link);
            let end = [Part::ClientEnd, Part::ServerEnd][usize::from(at_server)];
            self.parts(id.client).write(end(id.serial));
            self.parts(id.client).read(Part::Reachable);
            self.parts(server).read(Part::Reachable);
        }
    }

    fn emit(&mut self, node: NodeId, by: Option<RequestId>, what: What<'_>) {
        let (at, parts) = (self.now(), self.parts(None));
        if parts.are_recorded() && !self.observer.names_parts() {
            parts.write(Part::Whole);
        }
        (self.observer).observe(&Event { at, node, by, what }, &self.world);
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

    fn end(&mut self, node: NodeId, request: RequestId, how: What<'_>) {
        self.stages[request.index()] = Stage::Over;
        self.unfinished -= 1;
        self.progress_at = self.now();
        self.emit(node, Some(request), how);
    }

    fn fire(&mut self, node: NodeId, ticket: Ticket) {
        self.process_mut(node).resolve(ticket, Ok(()));
        self.pump(node);
    }

    #[inline]
    fn deliver(&mut self, pipe: Pipe) {
        let Some(packet) = self.network.dequeue(pipe) else {
            return;
        };
        self.use_link(pipe.link, pipe.toward_server);
        self.messages += u64::from(!matches!(packet, Packet::End));
        if pipe.toward_server {
            return self.deliver_to_server(pipe.link, packet);
        }
        let conn = self.network.link(pipe.link).id;
        let inbound = match packet {
            Packet::Call(call, reply) => Inbound::Reply(call, reply),
            Packet::Push(message) => Inbound::Push(message),
            Packet::End => Inbound::Reset,
        };
        self.process_mut(conn.client).receive(conn, inbound);
        self.pump(conn.client);
    }

    /// Lets a process run, and does what it asks.
    fn pump(&mut self, node: NodeId) {
        self.parts(node).read(Part::Awake);
        let (clock, now) = (self.world.clocks[node.index()], self.now());
        let mut commands = std::mem::take(&mut self.commands);
        let process = &mut self.processes[node.index() - self.world.nodes.len()];
        process.run(clock.read(now), &mut self.budget, &mut commands);
        for command in commands.drain(..) {
            match command {
                Command::Send {
                    call,
                    server,
                    message,
                    service,
                } => self.send(call, server, message, service),
                Command::Close(conn) => {
                    if let Some(link) = self.network.find(conn) {
                        self.close(link, true);
                    }
                }
                Command::Timer { ticket, after } => {
                    self.longest = self.longest.max(after);
                    (self.agenda).push(clock.after(now, after), Step::Timer(node, ticket));
                }
                Command::Point { ticket, by, shape } => self.points.push(Point {
                    node,
                    ticket,
                    by,
                    shape,
                }),
                Command::Note { by, note } => self.emit(node, by, What::Noted(&*note)),
                Command::Progress => self.progress_at = now,
                Command::Ended(request) => self.end(node, request, What::Ended),
            }
        }
        self.commands = commands;
    }

    #[inline]
    fn send(&mut self, call: Call, server: NodeId, message: Box<dyn Message>, service: Span) {
        let known = self.network.find(call.conn);
        let link = known.unwrap_or_else(|| self.network.open(call.conn, server));
        let state = self.network.link_mut(link);
        state.last_by = call.by;
        if self.schedule == Schedule::Timed && !self.setup.faults.is_empty() {
            state.last_shape = message.shape();
        }
        self.transmit(Pipe::to_server(link), Packet::Call(call, message), service);
    }

    /// One end closes a connection: what it already sent still arrives.
    fn close(&mut self, link: u32, toward_server: bool) {
        let pipe = Pipe {
            link,
            toward_server,
        };
        self.transmit(pipe, Packet::End, Span::ZERO);
        self.use_link(link, toward_server);
        self.network.link_mut(link).intact = false;
    }

    #[inline]
    fn transmit(&mut self, pipe: Pipe, packet: Packet, service: Span) {
        self.use_link(pipe.link, !pipe.toward_server);
        if !self.network.link(pipe.link).intact {
            return;
        }
        if self.schedule == Schedule::Ordered {
            self.network.enqueue(pipe, packet, self.now());
            return;
        }
        let latency = self.latency(pipe, service);
        let earliest = Time::from_micros(self.now().as_micros().saturating_add(latency));
        let due = self.network.enqueue(pipe, packet, earliest);
        self.agenda.push(due, Step::Deliver(pipe));
    }

    /// In microseconds.
    #[inline]
    fn latency(&mut self, pipe: Pipe, service: Span) -> u64 {
        let (mut least, mut most) = self.latency_micros;
        if !service.max.is_zero() {
            (least, most) = (least + micros(service.min), most + micros(service.max));
        }
        let width = most.saturating_sub(least);
        let link = self.network.link(pipe.link);
        let series = Series::new("latency", owner(link.id.client, link.last_by));
        let hold_up = if pipe.toward_server {
            HOLD_UP_MICROS
        } else {
            0
        };
        let extra = (self.choices.borrow_mut()).choose(series, width + hold_up, |rng| {
            match self
                .stragglers
                .map(|slow| slow >> (series.owner % 64) & 1 == 1)
            {
                Some(true) => width - rng.up_to(width / 4) + rng.up_to(hold_up),
                Some(false) => rng.up_to(width / 4),
                None if hold_up > 0 && rng.one_in(HOLD_UP_ODDS) => {
                    rng.up_to(width) + rng.up_to(hold_up)
                }
                None => rng.up_to(width),
            }
        });
        least + extra
    }
}

/// Whose series a choice belongs to.
#[inline]
fn owner(node: NodeId, by: Option<RequestId>) -> u32 {
    by.map_or(Series::NODES + u32::from(node.0), |request| request.0)
}
