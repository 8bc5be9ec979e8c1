//! Servers: state machines without I/O.

pub mod broker;
pub mod database;
mod lag;
pub mod mysql;
pub mod postgresql;
pub mod queue;
pub mod redis;
pub mod zookeeper;
