//! The searches over a design, from runs to a [`Report`] and its counterexamples.

mod causes;
mod caveats;
mod cost;
mod counterexample;
mod coverage;
mod each;
mod explore;
mod guarded;
mod instance;
mod madsim;
mod recurrence;
mod report;
mod risk;
mod sample;
mod screen;
mod severity;
mod shrink;
mod sizes;
mod tally;
mod tolerated;
mod unconfirmed;
mod variant;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use locklab_sim::Stop;

pub(crate) use counterexample::SAVED_RUN;
pub use counterexample::{Counterexample, Replay, Scenario};
pub use coverage::StepCoverage;
pub use each::{Each, EachRow};
pub use explore::Exploring;
pub use madsim::Madsim;
pub use report::{
    Covered, Exploration, KindOutcomes, PropertyReport, Raced, RacedSize, Report, Verdict,
};
#[cfg(feature = "fix")]
pub(crate) use risk::{NO_RUN_REACHES, NOTHING_BREAKS_IT};
pub use sample::Sampling;
pub(crate) use severity::{Severity, rarity};
pub use tolerated::Tolerated;
pub use unconfirmed::Unconfirmed;

/// Lets another thread follow a search, and stop it.
#[derive(Debug, Default)]
pub struct Progress {
    runs: AtomicU64,
    stop: OnceLock<Stop>,
}

impl Progress {
    /// Nothing done yet, and not stopped.
    pub const fn new() -> Progress {
        Progress {
            runs: AtomicU64::new(0),
            stop: OnceLock::new(),
        }
    }

    /// The runs made so far.
    pub fn runs(&self) -> u64 {
        self.runs.load(Ordering::Relaxed)
    }

    /// Ends the search early. What it has not found by then is undecided.
    pub fn stop(&self) {
        self.signal().set(true);
    }

    /// Whether somebody has asked the search to stop.
    pub fn is_stopped(&self) -> bool {
        self.signal().is_set()
    }

    /// What ends the runs that are under way.
    pub(crate) fn signal(&self) -> &Stop {
        self.stop.get_or_init(Stop::default)
    }

    pub(crate) fn count_run(&self) {
        self.runs.fetch_add(1, Ordering::Relaxed);
    }
}
