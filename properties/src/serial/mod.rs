//! What a run's requests would have come to if they had come one by one.
//!
//! That is found by running them, so the flow is its own specification. Each request is given the clock
//! readings and the ids that it had, so all that it writes can be compared.

mod data;
mod history;
mod judge;
mod orders;
mod replay;
mod trail;
mod transcript;
mod turns;

use locklab_models::Blueprint;
use locklab_models::flow::SiteId;
use locklab_sim::NodeId;

pub(crate) use self::history::History;
pub(crate) use self::judge::{FEW, Judge, Judgement};
pub(crate) use self::replay::Serial;
pub use self::trail::{Gap, Target};
pub use self::transcript::{Arrival, Departure, Transcript};

/// What must be known of a design to run its requests one by one.
pub struct Reference {
    /// Builds the design with all its protection. It is called once, when the first run is judged.
    pub build: Box<dyn Fn() -> Option<Blueprint> + Send + Sync>,
    /// Whether the flow keeps data in Redis.
    pub uses_redis: bool,
    /// Whether a request's number can matter. If not, requests that drew the same values are alike.
    pub uses_numbers: bool,
    /// The servers whose clocks can reach its data or its path.
    pub clocks: Vec<NodeId>,
    /// The reads whose results no step uses, each with its line.
    pub unused_reads: Vec<(SiteId, usize)>,
    /// Whether only races count, and no fault or lost write. Those would break any flow that has lost its
    /// protection, and so could not show that its checks were put to the test.
    pub minds_only_races: bool,
}
