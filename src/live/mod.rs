//! The models against the real thing: cases recorded from MySQL, PostgreSQL and Redis and, with the feature
//! `live`, the servers themselves.

#[cfg(feature = "live")]
mod real;
pub mod script;

#[cfg(feature = "live")]
pub use real::*;
