//! Options that several subcommands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::base::Error;
use crate::check::SAVED_RUN;
use crate::design::Design;
use crate::render::html::{PAGE, write_page};

#[derive(Args)]
pub(super) struct DesignOptions {
    /// A workload's name, or a scenario file
    pub target: String,
    /// Of a scenario file, take only these kinds of request, with commas between
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub only: Vec<String>,
    /// A lock, or one of the workload's own strategies [default: none]
    #[arg(long, value_name = "NAME")]
    pub strategy: Option<String>,
    /// none, all (every kind that applies), or names with commas between
    #[arg(long, value_name = "KINDS", default_value = "all")]
    pub faults: String,
    /// Let only this property decide the verdict; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub property: Vec<String>,
    #[command(flatten)]
    pub settings: SettingOptions,
}

#[derive(Args)]
pub(super) struct SettingOptions {
    /// Change a setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

#[derive(Args)]
pub(super) struct ReportOptions {
    #[command(flatten)]
    pub show: ShowOptions,
    /// Save the story's run, for `locklab replay`; it replaces only another saved run
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Also list each property that decides, all that "held" assumes, and how the requests ended
    #[arg(long, short)]
    pub verbose: bool,
    /// Give each hazard, and each other property that decides nothing, a row of its own
    #[arg(long)]
    pub hazards: bool,
    /// For each step of a scenario file, count the runs that reached it, raced it and struck it with a fault
    #[arg(long)]
    pub coverage: bool,
}

/// How a result with a story is shown.
#[derive(Args)]
pub(super) struct ShowOptions {
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Print one JSON object
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    pub page: PageOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    /// The story alone, as a diagram to paste into Markdown
    Mermaid,
    /// JUnit XML, with a test case for each property
    Junit,
    /// Annotations for GitHub Actions, at the lines of the file
    Github,
}

#[derive(Args)]
pub(super) struct PageOptions {
    /// Also write the result as a self-contained page; it replaces only a page of locklab's
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct JobOptions {
    /// Threads to use; the result does not depend on it [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
}

impl DesignOptions {
    pub fn design(&self) -> Result<Design, Error> {
        self.design_of(&self.target)
    }

    /// With these options, and another target.
    pub fn design_of(&self, target: &str) -> Result<Design, Error> {
        let design = Design::new(target).faults(&self.faults);
        let design = self
            .strategy
            .iter()
            .fold(design, |design, name| design.strategy(name));
        let design = self
            .property
            .iter()
            .fold(design, |design, name| design.property(name));
        Ok(self.settings.apply(design)?.only_kinds(&self.only))
    }
}

impl SettingOptions {
    pub fn pairs(&self) -> Result<Vec<(&str, &str)>, Error> {
        let pairs = self.set.iter().map(|setting| {
            (setting.split_once('=')).ok_or_else(|| {
                Error::new(format!(
                    "--set takes KEY=VALUE, as lease=3s, not {setting:?}"
                ))
            })
        });
        pairs.collect()
    }

    pub fn apply(&self, design: Design) -> Result<Design, Error> {
        Ok((self.pairs()?.into_iter()).fold(design, |design, (key, value)| design.set(key, value)))
    }
}

impl ShowOptions {
    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format }
    }
}

impl ReportOptions {
    /// Whether any output says more of hazards than their names.
    pub fn shows_hazards(&self) -> bool {
        self.hazards || self.show.format() == Format::Json || self.show.page.html.is_some()
    }

    /// Whether any output has room for only one report.
    pub fn takes_one_report(&self) -> bool {
        self.save.is_some()
            || self.show.page.html.is_some()
            || self.show.format() == Format::Mermaid
    }

    /// Refuses what cannot be delivered, and files that are the user's, before any time is spent on a search.
    pub fn check(&self, design: &Design) -> Result<(), Error> {
        if self.coverage && design.target.is_ok() && design.file().is_none() {
            return Err(Error::new(
                "--coverage counts the steps of a scenario file. `locklab init --from WORKLOAD` writes a workload as one",
            ));
        }
        if let Some(path) = &self.save {
            if self.save == self.show.page.html {
                return Err(Error::new("--save and --html name the same file"));
            }
            SAVED_RUN.check(path)?;
        }
        self.show.page.check()
    }
}

impl PageOptions {
    pub fn path(&self) -> Option<&PathBuf> {
        self.html.as_ref()
    }

    /// Refuses a file that is the user's, before any time is spent on a search.
    pub fn check(&self) -> Result<(), Error> {
        self.html.as_ref().map_or(Ok(()), |path| PAGE.check(path))
    }

    /// Writes the page if one is asked for.
    pub fn write(&self, page: impl FnOnce() -> Result<String, Error>) -> Result<(), Error> {
        self.html
            .as_ref()
            .map_or(Ok(()), |path| write_page(path, &page()?))
    }
}

impl JobOptions {
    /// Runs `work` on this many threads.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.jobs.map_or(0, usize::from));
        pool.build().map_err(Error::new)?.install(work)
    }
}
