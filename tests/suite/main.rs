//! The product from outside: verdicts, checkers, searches and the command line.

mod catalogue;
mod command_line;
mod exploring;
mod misbehaving_models;
mod property_runs;
mod realism;
mod replay;
mod table;
mod undecided;
mod verdicts;
