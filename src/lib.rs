//! Deterministic simulation and model checking for lock strategies.

#[cfg(feature = "live")]
pub mod live;
pub mod script;
