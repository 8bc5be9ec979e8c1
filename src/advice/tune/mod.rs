//! Which lease and which wait: each pair is run under the stated load, with its holder stalled and
//! crashed on purpose. `docs/reference/tune.md` has the method.

mod grid;
mod sweep;
mod trial;

use std::time::Duration;

use locklab_models::settings::Values;
use locklab_sim::Fault;
use serde::{Serialize, Serializer};

pub(crate) use grid::MARGIN;
pub use trial::Trial;

use crate::check::{Progress, Sampling, Verdict};
use crate::story::Story;

/// Which pairs to try, and how hard. The load, `work` and `pause` are settings of the design.
#[derive(Clone)]
pub struct Tuning<'a> {
    /// If empty, round numbers around what the load needs, and the design's own.
    pub leases: Vec<Duration>,
    /// The waits to try.
    pub waits: Vec<Duration>,
    /// No longer lease or wait is recommended: a crashed holder blocks others for that long.
    pub longest: Duration,
    /// Seeds of each pair's search for the worst that one stall can do.
    pub seeds: u64,
    /// Counts the runs, and can stop them.
    pub progress: &'a Progress,
}

impl Default for Tuning<'_> {
    fn default() -> Self {
        Tuning {
            leases: Vec::new(),
            waits: Vec::new(),
            longest: Duration::from_secs(60),
            seeds: 1000,
            progress: Sampling::of(0..0).progress,
        }
    }
}

/// What came of [`Design::tune`](crate::Design::tune). `Display` gives it as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuned {
    /// Held if a pair is recommended, and violated if none will do or something breaks whatever the lease.
    pub verdict: Verdict,
    /// The workload or file.
    pub target: String,
    /// The strategy; none for a file.
    pub strategy: Option<String>,
    /// All settings in effect but `wait` and `lease`.
    pub settings: Values,
    /// In each run under the load.
    pub requests: u32,
    /// The stall that a holder must survive: the longest that `pause` allows.
    #[serde(rename = "stall_ms", serialize_with = "in_millis")]
    pub stall: Duration,
    /// The load with no fault, a lease that cannot run out, and the longest wait allowed.
    pub baseline: Trial,
    /// The results for each lease with each wait.
    pub pairs: Vec<Pair>,
    /// With the results of fresh seeds, run after it was chosen.
    pub recommended: Option<Pair>,
    /// Why no pair is recommended.
    pub obstacle: Option<Obstacle>,
    /// The deciding properties that break even under a lease that cannot run out.
    pub broken_anyway: Vec<String>,
    /// Those that such a lease does not keep from an exception, a crash or a lost connection. Faults that
    /// the file tolerates are left out.
    pub broken_by_faults: Vec<BrokenByFault>,
    /// The strategies that kept the other properties under stalls longer than their lease.
    pub alternatives: Vec<String>,
    /// How one stall breaks the design's own pair, if it does.
    pub story: Option<Story>,
    /// The command that finds that violation again.
    pub command: Option<String>,
}

/// A property that an everyday fault breaks whatever the lease.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BrokenByFault {
    /// The property's name.
    pub property: String,
    /// Each of these is enough. The most ordinary is first.
    pub faults: Vec<Fault>,
    /// The command that tells its story.
    pub command: String,
}

/// Why no pair is recommended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    /// The data breaks whatever the lease.
    BrokenAnyway,
    /// No lease that was tried, up to the longest allowed, outlasts a hold with a stall in it.
    NoLeaseIsEnough,
    /// With no fault at all, requests give up at every wait that was tried.
    NoWaitIsEnough,
    /// The runs were interrupted or cut short, or nobody won a lock in them.
    NotComplete,
}

/// One lease and one wait.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pair {
    /// The lease that was tried.
    #[serde(rename = "lease_ms", serialize_with = "in_millis")]
    pub lease: Duration,
    /// The wait that was tried.
    #[serde(rename = "wait_ms", serialize_with = "in_millis")]
    pub wait: Duration,
    /// Whether it is the design's own.
    pub current: bool,
    /// The load with no fault: what a load test sees.
    pub calm: Trial,
    /// The same, with a holder's process stalled again and again.
    pub stalled: Trial,
    /// The same, with it crashed.
    pub crashed: Trial,
    /// What one stall broke in a search that also aims the arrivals, beyond [`Tuned::broken_anyway`].
    pub breaks: Vec<String>,
    /// Whether all its runs were made, and a holder was struck in them.
    pub complete: bool,
}

impl Tuned {
    /// The results for this lease and wait, if they were tried.
    pub fn pair(&self, lease: Duration, wait: Duration) -> Option<&Pair> {
        (self.pairs.iter()).find(|pair| (pair.lease, pair.wait) == (lease, wait))
    }
}

fn in_millis<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}
