//! A second engine: the same processes and servers on madsim's nodes, scheduler, network and timers.
//!
//! It shares with the kernel only the odds of faults and arrivals, and the rule for when a run is
//! over. This file is the supervisor, which lets requests in, heals faults and ends the run.

mod alarm;
mod faults;
mod processes;
mod relaying;
mod servers;
mod wire;

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use madsim::net::Endpoint;
use madsim::runtime::{Handle, NodeHandle, Runtime};
use madsim::time::TimeHandle;
use rustc_hash::FxHashMap;
use scoped_tls_hkt::scoped_thread_local;

use self::alarm::Timetable;
use self::faults::ActiveFault;
use self::processes::ProcessNode;
use self::servers::{ServerNode, Servers};
use self::wire::Link;
use crate::choices::Choices;
use crate::event::{Ending, Observer};
use crate::faults::Faults;
use crate::ids::{ConnId, NodeId, RequestId};
use crate::kernel::Run;
use crate::process::{Command, Options, Process};
use crate::rng::Rng;
use crate::sample::{Entrance, FaultPlan, Racers, Waiting};
use crate::server::Output;
use crate::survey::Survey;
use crate::system::{Program, Setup, System};
use crate::time::Time;

// madsim's tasks must be `'static`, and most of them `Send`. A run has one thread, so they find
// what they share here.
scoped_thread_local!(static WORLD: RefCell<World>);
scoped_thread_local!(static SURVEY: Survey);
scoped_thread_local!(static mut OBSERVER: for<'a> &'a mut (dyn Observer + 'a));

/// Runs a system once on madsim. Clock faults never strike, because all its nodes share one clock.
pub fn run_on_madsim(system: &dyn System, seed: u64, observer: &mut dyn Observer) -> Run {
    let mut rng = Rng::new(seed);
    let latency = system.setup().latency;
    let mut config = madsim::Config::default();
    config.net.send_latency = latency.min..latency.max + Duration::from_nanos(1);
    let runtime = Runtime::with_seed_and_config(rng.bits(), config);
    let (traffic, survey) = (observer.wants_traffic(), system.survey());
    let world = RefCell::new(runtime.block_on(World::new(system, rng, traffic)));
    OBSERVER.set(observer, || {
        SURVEY.set(survey, || {
            WORLD.set(&world, || runtime.block_on(supervise()))
        })
    })
}

/// Takes one step in the run, at madsim's present time.
fn with<T>(step: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with(|world| {
        let world = &mut *world.borrow_mut();
        world.servers.now = Time::default() + (world.clock.elapsed() - world.began);
        step(world)
    })
}

async fn supervise() -> Run {
    with(World::start_nodes);
    let ending = poll_fn(|cx| with(|world| world.poll_ending(cx))).await;
    let run = with(|world| world.finish(ending));
    // Tasks are freed only when madsim gets round to those of the killed nodes.
    madsim::time::sleep(Duration::ZERO).await;
    run
}

/// What the supervisor does at a set time.
enum Duty {
    Arrive(RequestId),
    Unclog(u32),
    Heal(u32),
}

struct World {
    setup: Setup,
    program: Rc<dyn Program>,
    madsim: Handle,
    clock: TimeHandle,
    /// madsim's time when the run began.
    began: Duration,
    choices: Rc<RefCell<Choices>>,
    rng: Rng,
    plan: FaultPlan,
    traffic: bool,
    /// madsim's name for each node.
    machines: Vec<madsim::task::NodeId>,
    servers: Servers,
    processes: Vec<ProcessNode>,
    links: FxHashMap<ConnId, Link>,
    duties: Timetable<Duty>,
    waiting: Waiting,
    /// The process in which each request runs now.
    homes: Vec<Option<NodeId>>,
    /// How many requests have arrived and not ended.
    running: u32,
    active: Vec<ActiveFault>,
    progress_at: Time,
    longest: Duration,
    budget: u64,
    messages: u64,
    struck: Faults,
    strikes: u32,
    commands: Vec<Command>,
    outputs: Vec<Output>,
}

fn address(node: NodeId) -> SocketAddr {
    let first = Ipv4Addr::new(10, 0, 0, 1).to_bits();
    (Ipv4Addr::from_bits(first + u32::from(node.0)), 1).into()
}

async fn bind(node: NodeId) -> Endpoint {
    let bound = Endpoint::bind(address(node)).await;
    bound.expect("each node has an address of its own")
}

impl World {
    /// Returns once all servers listen.
    async fn new(system: &dyn System, mut rng: Rng, traffic: bool) -> World {
        let (setup, madsim) = (system.setup().clone(), Handle::current());
        let mut choices = Choices::seeded(rng.bits());
        choices.notes_ids = setup.notes_ids;
        let (mut machines, mut binding) = (Vec::new(), Vec::new());
        for (node, server) in setup.nodes().zip(system.servers(&mut choices)) {
            let machine = madsim.create_node().ip(address(node).ip()).build();
            machines.push(machine.id());
            binding.push((server, machine.spawn(bind(node))));
        }
        let mut nodes = Vec::new();
        for (server, endpoint) in binding {
            let endpoint = endpoint.await.expect("nothing kills a server's node");
            nodes.push(ServerNode::new(server, endpoint));
        }
        let choices = Rc::new(RefCell::new(choices));
        let options = Options::new(setup.requests, setup.faults);
        let crowd = Racers::crowd(setup.requests);
        let process = |node| ProcessNode::new(Process::new(node, choices.clone(), options));
        let (clock, now) = (TimeHandle::current(), Time::default());
        World {
            program: system.program(),
            madsim,
            began: clock.elapsed(),
            clock,
            plan: FaultPlan::draw(&mut rng, &setup, system.survey(), crowd),
            rng,
            traffic,
            machines,
            servers: Servers { now, nodes },
            processes: setup.processes().map(process).collect(),
            choices,
            links: FxHashMap::default(),
            duties: Timetable::default(),
            waiting: Waiting::default(),
            homes: vec![None; setup.requests as usize],
            running: 0,
            active: Vec::new(),
            progress_at: now,
            longest: Duration::ZERO,
            budget: setup.step_budget(),
            messages: 0,
            struck: Faults::NONE,
            strikes: 0,
            commands: Vec::new(),
            outputs: Vec::new(),
            setup,
        }
    }

    fn start_nodes(&mut self) {
        for node in self.setup.nodes() {
            if self.setup.is_server(node) {
                self.machine(node).spawn(servers::keep_deadlines(node));
                self.serve(node, |server, turn| server.start(turn));
            } else {
                let machine = self.madsim.create_node().ip(address(node).ip());
                let machine = machine.init(move || processes::live(node)).build();
                self.machines.push(machine.id());
            }
        }
        self.waiting = Waiting::plan(self, None, !self.plan.mix.is_empty());
    }

    fn machine(&self, node: NodeId) -> NodeHandle {
        let machine = self.madsim.get_node(self.machines[node.index()]);
        machine.expect("nodes are never removed")
    }

    /// Takes one step from the budget. Returns false once that has run out.
    fn spend(&mut self) -> bool {
        let is_stopped = self.setup.stop.is_set();
        self.budget = if is_stopped {
            0
        } else {
            self.budget.saturating_sub(1)
        };
        if self.budget == 0 {
            self.duties.ring_at(self.now(), self.now());
        }
        self.budget > 0
    }

    fn with_waiting(&mut self, act: impl FnOnce(&mut Waiting, &mut World)) {
        let mut waiting = std::mem::take(&mut self.waiting);
        act(&mut waiting, self);
        self.waiting = waiting;
    }

    /// See [`Waiting::cue`].
    fn cue(&mut self, label: &'static str, promise: u64) {
        self.with_waiting(|waiting, world| waiting.cue(world, label, promise));
    }

    /// When the run ends, or the requests that were held back come in, if nothing happens first.
    fn idle_at(&self) -> Time {
        let idle = self.setup.horizon(self.running, self.longest);
        if self.waiting.holds_back_any() {
            return self.progress_at + idle.min(self.setup.long_delay());
        }
        self.progress_at + idle
    }

    fn poll_ending(&mut self, cx: &Context<'_>) -> Poll<Ending> {
        while let Poll::Ready(duty) = self.duties.poll_due(self.now(), cx, |_| true) {
            match duty {
                Duty::Arrive(request) => {
                    self.with_waiting(|waiting, world| waiting.arrived(world, request));
                    self.route(request);
                }
                Duty::Unclog(number) => self.unclog(number),
                Duty::Heal(number) => self.heal(number),
            }
        }
        if self.budget == 0 {
            return Poll::Ready(Ending::CutShort);
        }
        if self.waiting.coming > 0 || !self.active.is_empty() {
            return Poll::Pending;
        }
        if self.now() < self.idle_at() {
            self.duties.ring_at(self.now(), self.idle_at());
            return Poll::Pending;
        }
        if self.waiting.holds_back_any() {
            self.with_waiting(|waiting, world| waiting.let_the_next_group_in(world));
            return Poll::Pending;
        }
        let busy = self.servers.nodes.iter().any(|node| node.due.is_some())
            || (self.processes.iter()).any(|node| node.timers().next().is_some());
        Poll::Ready(if busy { Ending::Horizon } else { Ending::Quiet })
    }

    fn finish(&mut self, ending: Ending) -> Run {
        if ending != Ending::CutShort {
            OBSERVER.with(|observer| observer.finish(&self.servers));
        }
        for machine in &self.machines {
            self.madsim.kill(machine);
        }
        Run {
            ending,
            messages: self.messages,
            struck: self.struck,
            strikes: self.strikes,
            fell_short: false,
            is_crowd: true,
        }
    }
}

impl Entrance for World {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn choices(&self) -> &Rc<RefCell<Choices>> {
        &self.choices
    }

    fn now(&self) -> Time {
        self.servers.now
    }

    fn expect(&mut self, at: Time, request: RequestId) {
        self.duties.add(self.now(), at, Duty::Arrive(request));
    }
}
