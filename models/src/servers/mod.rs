//! Servers: state machines without I/O.

pub mod mysql;
pub mod redis;
