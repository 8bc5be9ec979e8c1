//! The built-in workloads, each with the strategies that are particular to it.

mod defence;
pub mod duplicate_join;
pub mod first_come;
pub mod likes;
pub mod room_entry;
pub mod stock_transfer;

pub use defence::Defence;
