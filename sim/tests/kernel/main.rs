//! The kernel under toy programs that know nothing of locks.

mod faults;
mod reductions;
mod tasks;
mod toy;
