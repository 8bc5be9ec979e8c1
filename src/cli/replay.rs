//! `locklab replay`.

use std::path::PathBuf;

use clap::Args;

use super::options::{Format, ShowOptions};
use super::output;
use super::race::ApplicationOptions;
use super::servers::Venue;
use crate::base::Error;
use crate::base::text::{printable, shell_line};
use crate::check::{Counterexample, Verdict};
use crate::race::SavedRace;

#[derive(Args)]
pub(super) struct Arguments {
    /// A file written by --save
    file: PathBuf,
    #[command(flatten)]
    venue: Venue,
    #[command(flatten)]
    show: ShowOptions,
    /// For a saved race: use this race file in the place of the one that was saved, as after a change of schema
    #[arg(long, value_name = "FILE")]
    race_file: Option<PathBuf>,
    #[command(flatten)]
    application: ApplicationOptions,
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    arguments.show.page.check()?;
    let Arguments {
        file,
        venue,
        show,
        race_file,
        application,
    } = arguments;
    let again = format!(
        "locklab replay {}",
        shell_line(&[file.display().to_string()])
    );
    if let Some(saved) = SavedRace::load(file)? {
        return application.replay(&saved, race_file.as_ref(), &venue.servers, show, &again);
    } else if race_file.is_some() || !application.command.is_empty() {
        return Err(Error::new(
            "only a file that `locklab race` has saved is replayed on an application",
        ));
    }
    let saved = Counterexample::load(file)?;
    let replay = venue.replay(&saved)?;
    output::show(
        show.format(),
        &replay,
        &replay.to_string(),
        Some(&replay.story),
    )?;
    if let (Format::Mermaid, Some(divergence)) = (show.format(), &replay.divergence) {
        output::remark(&format!(
            "This is the story as it was saved. It no longer fits: {}",
            printable(divergence)
        ));
    }
    (show.page).write(|| {
        replay.page(
            &saved.scenario.target,
            Some((&saved, &saved.design())),
            Some(&again),
        )
    })?;
    Ok(replay.verdict)
}
