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

mod assertions;
mod built;
pub mod catalogue;
#[doc(hidden)]
pub mod cli;
pub mod compare;
mod counterexample;
mod design;
mod engine;
mod error;
mod files;
pub mod generate;
pub mod lessons;
#[cfg(feature = "live")]
pub mod live;
mod madsim;
pub mod model;
mod page;
mod report;
mod scenario;
pub mod script;
mod search;
mod story;
mod text;
pub mod tune;

pub use built::Built;
pub use compare::{Comparing, Comparison};
pub use counterexample::{Counterexample, Replay, Scenario};
pub use design::Design;
pub use engine::{Engine, Reruns, Simulator};
pub use error::Error;
pub use madsim::Madsim;
pub use report::{Exploration, PropertyReport, Report, Verdict};
pub use search::{Exploring, Progress, Sampling};
pub use story::{Step, Story};
pub use tune::{Tuned, Tuning};
