//! The properties of locklab. Each checker is a fold over the facts of one run, and a [`Monitor`]
//! runs them all side by side: a run goes on after a violation, and each gets its own finding.
//!
//! [`properties_of`] gives the built-in ones that apply to a design. One of your own is a [`Checker`]:
//!
//! ```
//! use locklab_properties::{Breach, Checker, Fact, Property, Role, Scene, Topic};
//!
//! #[derive(Clone, Hash)]
//! struct AtMostOneCommit(u32);
//!
//! impl Checker for AtMostOneCommit {
//!     fn heeds(&self) -> &'static [Topic] {
//!         &[Topic::Commit]
//!     }
//!
//!     fn observe(&mut self, _: Fact<'_>, _: &Scene<'_>) -> Result<(), Breach> {
//!         self.0 += 1;
//!         if self.0 > 1 { Err(Breach("a second commit".to_owned())) } else { Ok(()) }
//!     }
//! }
//!
//! assert_eq!(Property::new("one-commit", AtMostOneCommit(0)).role, Role::Deciding);
//! ```

mod checker;
mod checkers;
mod coverage;
mod custodies;
#[cfg(feature = "generators")]
pub mod generators;
mod ledger;
mod monitor;
mod outcomes;
mod property;
mod serial;
mod topic;

pub use checker::{Breach, Checker, Fact, Scene};
pub use coverage::{Coverage, Mark, Marks};
pub use custodies::{Custodies, Handover};
pub use ledger::{Ledger, Status};
pub use monitor::{Finding, Monitor};
pub use outcomes::{End, Outcomes};
pub use property::{
    DESCRIPTIONS, Focus, NO_RACE_ERROR, NO_UNUSED_STALE_READ, Needs, ONE_AT_A_TIME, Property, Role,
    properties_of,
};
pub use serial::{Arrival, Departure, Gap, Reference, Target, Transcript};
pub use topic::Topic;
