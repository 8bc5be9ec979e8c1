//! The command line: one file for each subcommand.

mod again;
mod check;
mod compare;
mod engines;
mod explore;
mod fix;
mod import;
mod init;
mod lesson;
mod list;
mod next;
mod options;
mod output;
mod race;
mod replay;
mod report;
mod script;
mod servers;
mod several;
mod tune;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::base::Error;
use crate::check::Verdict;

/// Runs models of Redis and MySQL lock strategies under seeded faults, and tells the shortest story
/// that breaks them.
#[derive(Parser)]
#[command(name = "locklab", version, after_help = EPILOGUE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EPILOGUE: &str = "Start with: locklab check first-come --strategy redisson\n\
    Exit codes: 0 held, 1 violated, 2 wrong usage or input, 3 undecided";

#[derive(Subcommand)]
enum Command {
    /// Name and explain the workloads, strategies, faults, properties and settings
    List(list::Arguments),
    /// Run a design under seeded faults, and tell the smallest story that breaks it
    Check(check::Arguments),
    /// Run every schedule of a small instance, within stated bounds
    Explore(explore::Arguments),
    /// Search for the smallest change that mends a scenario file, and verify it
    Fix(fix::Arguments),
    /// Start your real application behind a proxy, and search the orders of its statements
    Race(race::Arguments),
    /// Run a saved counterexample again
    Replay(replay::Arguments),
    /// Put strategies side by side: which faults break what, and what each costs
    Compare(compare::Arguments),
    /// List the lessons, or give one: a belief, the story that breaks it, and the fix
    Lesson(lesson::Arguments),
    /// Write a static site of the lessons, and of what breaks each strategy
    Report(report::Arguments),
    /// Find a lease and a wait that survive a stated load and stall
    Tune(tune::Arguments),
    /// Write a commented scenario file, to be made into your own flow
    Init(init::Arguments),
    /// Write a scenario file from the logs of an application
    Import(import::Arguments),
    /// Play SQL or Redis steps on several connections, and compare with what each expects
    Script(script::Arguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command line. What a subcommand returns is its verdict; `Held` is plain success.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::List(arguments) => list::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Explore(arguments) => explore::run(&arguments),
        Command::Race(arguments) => race::run(&arguments),
        Command::Replay(arguments) => replay::run(&arguments),
        Command::Script(arguments) => script::run(&arguments),
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Lesson(arguments) => lesson::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Tune(arguments) => tune::run(&arguments),
        Command::Init(arguments) => init::run(&arguments),
        Command::Fix(arguments) => fix::run(&arguments),
        Command::Import(arguments) => import::run(&arguments),
        Command::Completions { shell } => completions(shell),
    };
    ExitCode::from(match result {
        Ok(Verdict::Held) => 0,
        Ok(Verdict::Violated) => 1,
        Ok(Verdict::Undecided) => 3,
        Err(error) => {
            output::complain(&error);
            2
        }
    })
}

fn completions(shell: clap_complete::Shell) -> Result<Verdict, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "locklab", &mut script);
    output::print(&String::from_utf8_lossy(&script))?;
    Ok(Verdict::Held)
}
