//! `locklab race`.

use std::path::PathBuf;

use clap::Args;

use super::options::{SettingOptions, ShowOptions};
use super::output;
use super::servers::ServerOptions;
use crate::base::text::shell_line;
use crate::base::{Error, files};
use crate::check::{Each, Report, Verdict};
use crate::race::{Race, SAVED_RACE, SavedRace, Session, shown_command};
use crate::render::Presented;

#[derive(Args)]
pub(super) struct Arguments {
    /// A race file; `locklab init --race` writes a starter
    file: PathBuf,
    /// Take only these kinds of request, with commas between
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    only: Vec<String>,
    /// Judge each kind of request against itself, and each pair that touches the same data
    #[arg(long, conflicts_with_all = ["save", "html", "hazards", "format"])]
    each: bool,
    /// none, all, or some of drop, pause, slow and crash, with commas between
    #[arg(long, value_name = "KINDS", default_value = "all")]
    faults: String,
    /// Let only this property decide the verdict; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    property: Vec<String>,
    #[command(flatten)]
    settings: SettingOptions,
    /// Try the schedules in another order
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// The most schedules of one search; if it needs more, it is undecided
    #[arg(long, value_name = "N", default_value_t = 3000)]
    schedules: u64,
    #[command(flatten)]
    show: ShowOptions,
    /// Save the story's run, for `locklab replay`; it replaces only another saved race
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Write what the application does as a scenario file, for `check` and `fix`; it never overwrites
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Also list each property that decides, and how the requests ended
    #[arg(long, short)]
    verbose: bool,
    /// Give each property that decides nothing a row of its own
    #[arg(long)]
    hazards: bool,
    #[command(flatten)]
    servers: ServerOptions,
    #[command(flatten)]
    application: ApplicationOptions,
}

#[derive(Args)]
pub(super) struct ApplicationOptions {
    /// Add the application's output to this file [default: a temporary one]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The command that starts the application
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

/// It is printed once the application and the progress bar are gone.
enum Found {
    Each(Each),
    /// With its violation, and the command that finds it again.
    One(Box<(Report, Option<SavedRace>)>, String),
}

impl ApplicationOptions {
    /// Starts the application, asks something of it with a progress bar, and cleans up.
    fn ask<T>(
        &self,
        race: Race,
        servers: &ServerOptions,
        ask: impl FnOnce(&mut Session<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let race = servers
            .named()
            .fold(race, |race, (kind, url)| race.server(kind, url));
        let race = self
            .log
            .iter()
            .fold(race, Race::log)
            .command(&self.command)
            .stopped_by(output::interruptible());
        let (answer, log) = output::watched(None, |_| {
            race.start()
                .map(|mut session| (ask(&mut session), session.log().to_owned()))
        })?;
        if self.log.is_none() && log.exists() && answer.is_ok() {
            output::remark(&format!("The application's output is in {}", log.display()));
        }
        answer
    }

    /// `file` takes the place of the race file that was saved.
    pub fn replay(
        &self,
        saved: &SavedRace,
        file: Option<&PathBuf>,
        servers: &ServerOptions,
        show: &ShowOptions,
        again: &str,
    ) -> Result<Verdict, Error> {
        let race = Race::of_saved(saved, file.map(PathBuf::as_path));
        let replay = self.ask(race, servers, |session| session.replay(saved))?;
        output::show(
            show.format(),
            &replay,
            &replay.to_string(),
            Some(&replay.story),
        )?;
        let again = format!("{again} -- {}", shown_command(&self.command));
        show.page
            .write(|| replay.page(&saved.target, None, Some(&again)))?;
        Ok(replay.verdict)
    }
}

impl Arguments {
    /// Refuses files that are the user's, before the application is started.
    fn check_paths(&self) -> Result<(), Error> {
        let paths = Vec::from_iter(
            [self.save.as_ref(), self.out.as_ref(), self.show.page.path()]
                .into_iter()
                .flatten(),
        );
        if paths
            .iter()
            .enumerate()
            .any(|(nth, path)| paths[..nth].contains(path))
        {
            return Err(Error::new(
                "--save, --out and --html must name different files",
            ));
        }
        self.save
            .iter()
            .try_for_each(|path| SAVED_RACE.check(path))?;
        self.out
            .iter()
            .try_for_each(|path| files::check_new(path))?;
        self.show.page.check()
    }

    fn next(&self, report: &Report) -> Option<String> {
        let line = |name: &str, path: &PathBuf| {
            format!(
                "locklab {name} {}",
                shell_line(&[path.display().to_string()])
            )
        };
        match (report.verdict, &self.out, &self.save) {
            (Verdict::Violated, Some(out), _) => Some(line("fix", out)),
            (Verdict::Violated, None, Some(saved)) => Some(format!(
                "{} -- {}",
                line("replay", saved),
                shown_command(&self.application.command)
            )),
            (Verdict::Violated, None, None) => Some(
                "add --save FILE to replay it, or --out FILE to have `locklab fix` mend it"
                    .to_owned(),
            ),
            (_, out, _) => out.as_ref().map(|out| line("check", out)),
        }
    }

    fn deliver(
        &self,
        report: &Report,
        saved: Option<&SavedRace>,
        again: &str,
    ) -> Result<(), Error> {
        let next = self.next(report);
        let presented = Presented {
            next: next.as_deref(),
            again: saved.map(|_| again),
            is_verbose: self.verbose,
            lists_hazards: self.hazards,
            ..Presented::plain(report)
        };
        output::present(self.show.format(), presented)?;
        match (&self.save, saved) {
            (Some(path), Some(saved)) => saved.save(path)?,
            (Some(path), None) => output::remark(&format!(
                "There is no violation, so {} was not written.",
                path.display()
            )),
            (None, _) => {}
        }
        self.show.page.write(|| presented.page(None))
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    arguments.check_paths()?;
    let race = Race::new(&arguments.file)
        .faults(&arguments.faults)
        .only(&arguments.only);
    let race = arguments
        .property
        .iter()
        .fold(race, |race, name| race.property(name));
    let race = arguments
        .settings
        .pairs()?
        .into_iter()
        .fold(race, |race, (key, value)| race.set(key, value));
    let race = race.seed(arguments.seed).schedules(arguments.schedules);
    let (found, flow) = arguments
        .application
        .ask(race, &arguments.servers, |session| {
            let found = match arguments.each {
                true => Found::Each(session.each()?),
                false => Found::One(
                    Box::new((session.search()?, session.violation().cloned())),
                    session.command_line(),
                ),
            };
            Ok((found, arguments.out.as_ref().map(|_| session.flow())))
        })?;
    let verdict = match found {
        Found::Each(each) => {
            output::show(arguments.show.format(), &each, &each.to_string(), None)?;
            each.verdict
        }
        Found::One(found, again) => {
            arguments.deliver(&found.0, found.1.as_ref(), &again)?;
            found.0.verdict
        }
    };
    if let Some((path, flow)) = arguments.out.as_ref().zip(flow) {
        flow.map_err(|error| error.after(format!("{} was not written", path.display())))?
            .save(path)?;
    }
    Ok(verdict)
}
