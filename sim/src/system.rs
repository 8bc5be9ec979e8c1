//! What an engine is given to run: servers, processes, requests and their conditions.

use std::rc::Rc;
use std::time::Duration;

use crate::cast::{Cast, History};
use crate::choices::Choices;
use crate::faults::Faults;
use crate::hints::{Hints, Traits};
use crate::ids::{NodeId, RequestId};
use crate::process::{Host, Job};
use crate::server::AnyServer;
use crate::stop::Stop;
use crate::survey::Survey;
use crate::time::{Span, YEAR};

/// A scenario that can be run any number of times, from any thread.
pub trait System: Sync {
    /// Its size, and the conditions under which it runs.
    fn setup(&self) -> &Setup;

    /// Fresh servers for one run, in the order of [`Setup::servers`]. What they hold may be a choice.
    fn servers(&self, choices: &mut Choices) -> Vec<Box<dyn AnyServer>>;

    /// The code of the application processes, for one run.
    fn program(&self) -> Rc<dyn Program>;

    /// What [`scout`](crate::scout) has found in it. Without that, searches aim only at what they meet.
    fn survey(&self) -> &Survey {
        Survey::empty()
    }
}

/// A system under other conditions than its own.
pub struct Variant<'a> {
    system: &'a dyn System,
    setup: Setup,
}

impl<'a> Variant<'a> {
    /// `change` must leave the servers as they are, and the requests too unless they come one by one.
    pub fn new(system: &'a dyn System, change: impl FnOnce(&mut Setup)) -> Variant<'a> {
        let mut setup = system.setup().clone();
        change(&mut setup);
        assert!(setup.requests == system.setup().requests || setup.arrivals == Arrivals::OneByOne);
        Variant { system, setup }
    }
}

impl System for Variant<'_> {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn servers(&self, choices: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        self.system.servers(choices)
    }

    fn program(&self) -> Rc<dyn Program> {
        self.system.program()
    }

    fn survey(&self) -> &Survey {
        self.system.survey()
    }
}

/// The code of an application process.
pub trait Program {
    /// Background work, started whenever a process starts.
    fn boot(self: Rc<Self>, _host: Host) -> Option<Job> {
        None
    }

    /// Serves the request that `host` works for.
    fn serve(self: Rc<Self>, host: Host) -> Job;
}

/// The size of a system, and the conditions under which it runs.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The servers' names. They are nodes `0..n`, and the processes follow.
    pub servers: Vec<String>,
    /// How many application processes there are.
    pub instances: u16,
    /// How many requests arrive from outside. [`Host::begin_request`] numbers its own after these.
    pub requests: u32,
    /// For each request, which code it runs. If this is empty, all run the same.
    pub kinds: Vec<u16>,
    /// So many of the last requests always come one by one, after all else has come to rest.
    pub spare_requests: u32,
    /// When the requests arrive.
    pub arrivals: Arrivals,
    /// One way. If it is zero, servers take no time either.
    pub latency: Span,
    /// The kinds of fault that may strike.
    pub faults: Faults,
    /// Where sampling puts them.
    pub aim: Aim,
    /// At most this many faults strike in one run.
    pub max_faults: u32,
    /// The length of a pause; drawn around the pending deadlines if unset.
    pub pause: Option<Span>,
    /// The largest offset of a wall clock.
    pub skew: Duration,
    /// The largest error in a clock's rate, in parts per million.
    pub drift_ppm: u32,
    /// The longest time for which the design means a request to wait or work at one go.
    pub longest_wait: Duration,
    /// If set, no fault lasts longer, no clock jumps further, and no request arrives later.
    pub longest_delay: Option<Duration>,
    /// Whether the application computes with the wall clock, if that is known.
    pub reads_clock: Option<bool>,
    /// Whether some of its code makes comparisons that it does not [report](crate::watch).
    pub has_opaque_code: bool,
    /// Whether each request gives up in the end, however long a fault lasts.
    pub requests_give_up: bool,
    /// The most errors in a row that the code takes before it gives up, as far as that is known.
    pub tries: u32,
    /// How many seeds in 8 are kept free of faults, beside those that draw none, for what is judged only without.
    pub faultless_eighths: u64,
    /// Whether the run notes [`AtRest`](crate::AtRest).
    pub notes_rest: bool,
    /// Whether servers note the ids that they [give](crate::Given).
    pub notes_ids: bool,
    /// The servers whose clocks are [noted](crate::Given) at each call.
    pub noted_clocks: Vec<NodeId>,
    /// Ends its runs early.
    pub stop: Stop,
    /// A hint to exhaustive search: swapping the numbers of two requests of one kind changes nothing
    /// but their names.
    pub are_interchangeable: bool,
    /// Which of the models' hints exhaustive search takes.
    pub hints: Hints,
    /// What is known of the application's code.
    pub traits: Traits,
    /// If set, exhaustive search lets only these requests race.
    pub cast: Option<Cast>,
    /// Whether exhaustive search lets a request that a lock refuses give up at once. To wait, and then to
    /// get in, is to have arrived later; so the data can take every course that it could with waits. But
    /// such runs are no real ones.
    pub skips_waits: bool,
}

/// When requests arrive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrivals {
    /// As each seed draws it: a few that race while the others come one by one, or all in a crowd.
    Aimed,
    /// Uniformly within a window; zero is a burst.
    Window(Duration),
    /// Each request uniformly within its own slot. There is one slot for each request.
    Slots(Vec<Span>),
    /// In the order of their numbers, each once all earlier work has ended.
    OneByOne,
}

/// Where sampling puts its faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// At the sites and deadlines of the [`Survey`].
    Surveyed,
    /// Evenly on all messages, for a uniform time: the baseline against which aiming is measured.
    Even,
    /// Where [`Observer::wanted_fault`](crate::Observer::wanted_fault) says.
    ByObserver,
}

impl Setup {
    /// A fault-free setup with the usual latency of one data centre.
    pub fn new(servers: Vec<String>, instances: u16, requests: u32) -> Setup {
        Setup {
            servers,
            instances,
            requests,
            kinds: Vec::new(),
            spare_requests: 0,
            arrivals: Arrivals::Aimed,
            latency: Span {
                min: Duration::from_micros(200),
                max: Duration::from_millis(2),
            },
            faults: Faults::NONE,
            aim: Aim::Surveyed,
            max_faults: u32::MAX,
            pause: None,
            skew: Duration::from_secs(5),
            drift_ppm: 50_000,
            longest_wait: Duration::from_secs(30),
            longest_delay: None,
            reads_clock: None,
            has_opaque_code: true,
            requests_give_up: false,
            tries: 1,
            faultless_eighths: 0,
            notes_rest: false,
            notes_ids: false,
            noted_clocks: Vec::new(),
            stop: Stop::default(),
            are_interchangeable: false,
            hints: Hints::ALL,
            traits: Traits::default(),
            cast: None,
            skips_waits: false,
        }
    }

    /// How many requests exhaustive search lets race.
    pub fn racers(&self) -> u32 {
        (self.cast.as_ref()).map_or(self.requests, |cast| cast.racers.len() as u32)
    }

    pub(crate) fn history(&self) -> Option<&History> {
        self.cast.as_ref().map(|cast| &cast.history)
    }

    /// The servers, and then the processes.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.servers.len() as u16 + self.instances).map(NodeId)
    }

    /// The nodes that run the application.
    pub fn processes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        self.nodes().skip(self.servers.len())
    }

    /// Whether a node is a server, and no process.
    pub fn is_server(&self, node: NodeId) -> bool {
        node.index() < self.servers.len()
    }

    /// What stories call a node.
    pub fn name(&self, node: NodeId) -> String {
        match self.servers.get(node.index()) {
            Some(name) => name.clone(),
            None => format!("app-{}", node.index() - self.servers.len() + 1),
        }
    }

    /// The kind of a request that arrives from outside.
    pub fn kind_of(&self, request: RequestId) -> Option<u16> {
        (request.0 < self.requests).then(|| self.kinds.get(request.index()).copied().unwrap_or(0))
    }

    /// A delay that outlasts every wait that the design states. Longer ones are tried only to cross
    /// a deadline.
    pub fn long_delay(&self) -> Duration {
        let longest = self.longest_wait.max(self.pause.unwrap_or_default().max);
        let long = longest.saturating_mul(2).max(Duration::from_secs(120));
        long.min(self.delay_max())
    }

    /// No delay is longer, whatever the deadline.
    pub fn delay_max(&self) -> Duration {
        self.longest_delay.unwrap_or(100 * YEAR)
    }

    /// How long a run goes on without progress, given the longest deadline that was set in it. A
    /// request may rightly sit through a few long waits in a row; with none running, only TTLs
    /// and periodic work remain to play out.
    pub(crate) fn horizon(&self, running: u32, longest: Duration) -> Duration {
        let idle = match running {
            0 => longest.saturating_mul(2),
            _ => longest.max(self.longest_wait).saturating_mul(8),
        };
        idle.saturating_add(Duration::from_secs(1))
    }

    /// A run that takes more steps than this is stopped, as one that never ends.
    pub fn step_budget(&self) -> u64 {
        2_000_000 + 20_000 * u64::from(self.requests)
    }
}
