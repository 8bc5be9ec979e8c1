//! What an engine is given to run: servers, processes, requests and their conditions.

use std::rc::Rc;
use std::time::Duration;

use crate::choices::Choices;
use crate::fault::Faults;
use crate::ids::NodeId;
use crate::process::{Host, Job};
use crate::server::AnyServer;
use crate::time::Span;

/// A scenario that can be run any number of times, from any thread.
pub trait System: Sync {
    fn setup(&self) -> &Setup;

    /// Fresh servers for one run, in the order of [`Setup::servers`]. What they hold may be a choice.
    fn servers(&self, choices: &mut Choices) -> Vec<Box<dyn AnyServer>>;

    /// The code of the application processes, for one run.
    fn program(&self) -> Rc<dyn Program>;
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
    pub instances: u16,
    pub requests: u32,
    pub arrivals: Arrivals,
    /// One way.
    pub latency: Span,
    pub faults: Faults,
    /// Whether sampling aims its faults. If not, they fall evenly on all messages, last a uniform
    /// time and meet no held-back request: the baseline against which aiming is measured.
    pub aimed: bool,
    /// At most this many faults strike in one run.
    pub max_faults: u32,
    /// The length of a pause; drawn around the pending deadlines if unset.
    pub pause: Option<Span>,
    /// The largest offset of a wall clock.
    pub skew: Duration,
    /// The largest error in a clock's rate, in parts per million.
    pub drift_ppm: u32,
    /// The longest time for which the design means a request to wait or work at one go.
    pub patience: Duration,
}

/// When requests arrive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrivals {
    /// A pattern drawn for each seed, with some requests held back to meet deadlines and faults.
    Aimed,
    /// Uniformly within a window; zero is a burst.
    Window(Duration),
    /// Each request uniformly within its own slot. There is one slot for each request.
    Slots(Vec<Span>),
}

impl Setup {
    /// A fault-free setup with the usual latency of one data centre.
    pub fn new(servers: Vec<String>, instances: u16, requests: u32) -> Setup {
        Setup {
            servers,
            instances,
            requests,
            arrivals: Arrivals::Aimed,
            latency: Span {
                min: Duration::from_micros(200),
                max: Duration::from_millis(2),
            },
            faults: Faults::NONE,
            aimed: true,
            max_faults: u32::MAX,
            pause: None,
            skew: Duration::from_secs(5),
            drift_ppm: 50_000,
            patience: Duration::from_secs(30),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.servers.len() as u16 + self.instances).map(NodeId)
    }

    pub fn processes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        self.nodes().skip(self.servers.len())
    }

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

    /// No fault lasts longer, and no request is held back for longer. A key that lives for a day
    /// is a record, not a lease, and outwaiting it would tell nobody anything.
    pub fn reach(&self) -> Duration {
        let longest = self.patience.max(self.pause.unwrap_or_default().max);
        longest.saturating_mul(2).max(Duration::from_secs(120))
    }

    /// How long a run goes on without progress, given the longest deadline that was set in it. A
    /// request may rightly sit through a few long waits in a row; with none unfinished, only TTLs
    /// and periodic work remain to play out.
    pub fn horizon(&self, unfinished: u32, longest: Duration) -> Duration {
        let idle = match unfinished {
            0 => longest.saturating_mul(2),
            _ => longest.max(self.patience).saturating_mul(8),
        };
        idle.saturating_add(Duration::from_secs(1))
    }

    /// A run that takes more steps than this is stopped, as one that never ends.
    pub fn step_budget(&self) -> u64 {
        2_000_000 + 20_000 * u64::from(self.requests)
    }
}
