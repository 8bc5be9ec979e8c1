//! `locklab replay`.

use std::path::PathBuf;

use clap::Args;

use super::output;
use super::servers::Venue;
use crate::{Counterexample, Error, Verdict};

#[derive(Args)]
pub(super) struct Arguments {
    /// A file written by --save
    file: PathBuf,
    #[command(flatten)]
    venue: Venue,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    let replay = arguments
        .venue
        .replay(&Counterexample::load(&arguments.file)?)?;
    match arguments.json {
        true => output::print_json(&replay)?,
        false => output::print_verdicts(&replay.to_string())?,
    }
    Ok(replay.verdict)
}
