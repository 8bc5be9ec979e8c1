//! Models of servers, clients, locks and workloads.

pub mod custody;
pub mod scripts;
pub mod servers;
