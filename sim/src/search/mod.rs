//! The searches: small drivers of a run's choices.

mod explore;
mod shrink;
mod sweep;

pub use explore::{Explorer, Reductions, Shortcut};
pub use shrink::shrink;
pub use sweep::sweep;
