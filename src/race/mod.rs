//! Races the real application. `docs/reference/race.md` describes it for users.
//!
//! The `harness` starts the application, with the `proxy` between it and its `stores`. The `runner` lets the calls
//! of a few requests through in one order. The `search` takes orders from a `frontier`, and has the `judge` compare
//! each run with the requests served one by one.

mod application;
mod call;
mod command_line;
mod curl;
mod data;
mod file;
mod flow;
mod frontier;
mod habits;
mod harness;
mod http;
mod invariant;
mod judge;
mod likeness;
mod limits;
mod process;
mod proxy;
mod record;
mod report;
mod runner;
mod saved;
mod schedule;
mod search;
mod self_check;
mod session;
mod stores;
mod story;
mod syntax;
mod terms;
mod wording;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use locklab_sim::Faults;

#[cfg(feature = "cli")]
pub(crate) use self::command_line::shown_command;
use self::file::RaceFile;
#[cfg(feature = "cli")]
pub(crate) use self::saved::SAVED_RACE;
pub use self::saved::SavedRace;
pub use self::session::Session;
use self::stores::Urls;
use crate::base::{Error, files};
use crate::check::{Progress, Report, Sampling};
use crate::design::faults_named;
use crate::design::scenario::Beside;
use crate::live::Kind;

#[cfg(feature = "cli")]
pub(crate) const STARTER: &str = include_str!("starter.toml");
const ENGINE: &str = "race";

enum Source {
    Path(PathBuf),
    Saved(Box<SavedRace>),
}

/// A race file, and the command that starts its application.
///
/// ```no_run
/// let race = locklab::Race::new("shop.toml").command(["java", "-jar", "target/shop.jar"]);
/// race.faults("none").assert_holds();
/// ```
pub struct Race {
    source: Source,
    command: Vec<String>,
    faults: Result<Option<Faults>, Error>,
    named: Vec<String>,
    only: Vec<String>,
    given: BTreeMap<String, String>,
    urls: Urls,
    log: Option<PathBuf>,
    seed: u64,
    schedules: u64,
    progress: &'static Progress,
    file: OnceLock<RaceFile>,
}

impl Race {
    /// Its servers are those of `LOCKLAB_MYSQL`, `LOCKLAB_POSTGRESQL` and `LOCKLAB_REDIS`, or else are started from `PATH`.
    pub fn new(file: impl AsRef<Path>) -> Race {
        let url = |name| std::env::var(name).ok().filter(|url| !url.is_empty());
        Race {
            source: Source::Path(file.as_ref().to_owned()),
            command: Vec::new(),
            faults: Ok(None),
            named: Vec::new(),
            only: Vec::new(),
            given: BTreeMap::new(),
            urls: Urls {
                mysql: url("LOCKLAB_MYSQL"),
                postgresql: url("LOCKLAB_POSTGRESQL"),
                redis: url("LOCKLAB_REDIS"),
            },
            log: None,
            seed: 0,
            schedules: 3000,
            progress: Sampling::of(0..0).progress,
            file: OnceLock::new(),
        }
    }

    /// With the settings of a saved race, and with this race file or else the one that it has in it.
    pub fn of_saved(saved: &SavedRace, file: Option<&Path>) -> Race {
        let source = file.map_or_else(
            || Source::Saved(Box::new(saved.clone())),
            |path| Source::Path(path.to_owned()),
        );
        Race {
            source,
            given: saved.settings.clone(),
            ..Race::new("")
        }
    }

    /// The program and its arguments, in which placeholders such as `{port}` may stand.
    pub fn command(self, words: impl IntoIterator<Item = impl ToString>) -> Race {
        Race {
            command: words.into_iter().map(|word| word.to_string()).collect(),
            ..self
        }
    }

    /// `none`, `all`, or some of `drop`, `pause`, `slow` and `crash` with commas between.
    pub fn faults(self, names: &str) -> Race {
        Race {
            faults: faults_named(names),
            ..self
        }
    }

    /// Lets only the properties named in this way decide the verdict.
    pub fn property(mut self, name: &str) -> Race {
        self.named.push(name.to_owned());
        self
    }

    /// Races only these kinds of request.
    pub fn only(self, kinds: impl IntoIterator<Item = impl ToString>) -> Race {
        Race {
            only: kinds.into_iter().map(|kind| kind.to_string()).collect(),
            ..self
        }
    }

    /// Changes `database`, `instances` or `count.NAME`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Race {
        self.given.insert(key.to_owned(), value.to_string());
        Race {
            file: OnceLock::new(),
            ..self
        }
    }

    /// Names a server, in the place of its variable.
    pub fn server(mut self, kind: Kind, url: &str) -> Race {
        *match kind {
            Kind::Mysql => &mut self.urls.mysql,
            Kind::Postgresql => &mut self.urls.postgresql,
            Kind::Redis => &mut self.urls.redis,
        } = Some(url.to_owned());
        self
    }

    /// Adds the application's output to this file, and not to a temporary one.
    pub fn log(self, path: impl Into<PathBuf>) -> Race {
        Race {
            log: Some(path.into()),
            ..self
        }
    }

    /// Chooses the order in which schedules with as many preemptions are tried.
    pub fn seed(self, seed: u64) -> Race {
        Race { seed, ..self }
    }

    /// A search that needs more schedules than this is undecided. The default is 3,000.
    pub fn schedules(self, schedules: u64) -> Race {
        Race { schedules, ..self }
    }

    /// Counts its runs there, and cleans up and ends once that is stopped.
    pub fn stopped_by(self, progress: &'static Progress) -> Race {
        Race { progress, ..self }
    }

    fn file(&self) -> Result<&RaceFile, Error> {
        let file = match &self.source {
            Source::Saved(saved) => RaceFile::read(
                &saved.target,
                &saved.file,
                Beside::Texts(&saved.includes),
                &self.given,
            )?,
            Source::Path(path) => {
                let folder = Beside::Folder(path.parent().unwrap_or(Path::new("")));
                RaceFile::read(
                    &path.display().to_string(),
                    &files::read_text(path)?,
                    folder,
                    &self.given,
                )?
            }
        };
        Ok(self.file.get_or_init(|| file))
    }

    /// Starts the servers and the application. All of that is removed with the session.
    pub fn start(&self) -> Result<Session<'_>, Error> {
        Session::start(self)
    }

    /// Starts the application, searches, and cleans up.
    pub fn run(&self) -> Result<Report, Error> {
        self.start()?.search()
    }
}
