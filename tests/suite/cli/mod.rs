//! The command line.

mod ci;
mod commands;
mod script;
mod writing;
