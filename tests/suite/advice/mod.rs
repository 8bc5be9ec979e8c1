//! Which strategy, and which wait and lease?

mod compare;
mod fix;
mod fix_keeps_the_service;
mod fix_kinds;
mod import;
mod log_to_fix;
mod strategies;
mod tune;
