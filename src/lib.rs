//! Can this way of locking go wrong, and if so, how exactly?
//!
//! locklab runs models of lock strategies against models of Redis and MySQL under seeded faults,
//! and tells the shortest story that breaks a property. Start with [`Design`]:
//!
//! ```
//! locklab::Design::new("first-come")
//!     .strategy("redisson-fenced")
//!     .faults("pause,crash")
//!     .seeds(200)
//!     .assert_holds();
//! ```
//!
//! A failing assertion prints the story, and the `cargo test` line that reruns its seed. Sampling
//! finds failures and proves nothing; [`Design::explore`] covers every schedule of a small instance.
//! To check a lock, a workload, a server or a property of your own, see [`model`].

// The lower floors have parts that only the command line uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// The floors, from the bottom up. Each imports only from those before it in this list.
mod base;

mod design;

#[cfg(feature = "redis-rs")]
pub mod real_code;

mod story;

mod check;

pub mod live;

mod advice;

#[cfg(feature = "race")]
pub mod race;

pub mod lessons;

mod render;

mod assertions;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod model;

pub use advice::compare::{self, Comparing, Comparison};
#[cfg(feature = "fix")]
pub use advice::fix::{self, Fixes, Fixing};
#[cfg(feature = "import")]
pub use advice::import::{self, Imported, Importing};
pub use advice::tune::{self, Tuned, Tuning};
pub use base::Error;
pub use check::{
    Counterexample, Covered, Each, EachRow, Exploration, Exploring, KindOutcomes, Madsim, Progress,
    PropertyReport, Raced, RacedSize, Replay, Report, Sampling, Scenario, Tolerated, Unconfirmed,
    Verdict,
};
pub use design::scenario::Framework;
pub use design::{Built, Design, Engine, Reruns, Simulator, catalogue};
pub use live::script;
#[cfg(feature = "race")]
pub use race::Race;
pub use story::{Step, Story};

/// proptest strategies for designs, settings and fault mixes, and an assertion over them.
///
/// ```
/// use locklab::{Design, generate};
/// use proptest::prelude::*;
///
/// let design = Design::new("likes").strategy("for-update").faults("crash").seeds(20);
/// generate::assert_holds(4, generate::surroundings().prop_map(|it| design.clone().set_all(&it)));
/// ```
#[cfg(feature = "generate")]
pub mod generate {
    pub use crate::assertions::generated::assert_holds;
    pub use crate::design::generate::*;
}
