//! The command line.

mod ci;
mod commands;
mod race;
mod script;
mod writing;
