//! A design as the user states it: what runs, under which faults, judged by which properties.

mod built;
pub mod catalogue;
mod engine;
#[cfg(feature = "generate")]
pub(crate) mod generate;
mod loading;
mod locks;
mod one_at_a_time;
pub(crate) mod scenario;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use locklab_models::servers::database::Dialect;
use locklab_models::settings::{DATABASE, Values};
use locklab_models::{AnyLock, AnyWorkload, Lock, Plan, PlanError, Workload};
use locklab_properties::{Checker, Property};
use locklab_sim::{Fault, Faults, Stop};

use self::catalogue::{WORKLOADS, WorkloadEntry};
use self::scenario::{Beside, ScenarioFile};
use crate::base::{Error, files};

pub use built::Built;
pub(crate) use built::{EXCLUSION, guarantees};
pub use engine::{Engine, Reruns, Simulator};

type Planner = dyn Fn(&mut Plan<'_>) -> Result<Box<dyn AnyWorkload>, PlanError> + Send + Sync;

/// What the requests do.
#[derive(Clone)]
pub(crate) enum Target {
    Catalogue(&'static WorkloadEntry),
    File(Arc<ScenarioFile>),
    Custom(Arc<Planner>),
}

#[derive(Clone)]
pub(crate) enum Strategy {
    Named(String),
    Custom(String, Arc<dyn AnyLock>),
}

/// A workload, a strategy, settings, faults and properties: all that is needed to run a search.
///
/// Names are those of `locklab list`. A wrong one is reported when the search starts.
///
/// ```
/// use locklab::{Design, Verdict};
///
/// let design = Design::new("first-come").strategy("redisson").faults("pause").set("lease", "3s");
/// assert_eq!(design.property("capacity").check()?.verdict, Verdict::Violated);
/// # Ok::<(), locklab::Error>(())
/// ```
#[derive(Clone)]
pub struct Design {
    pub(crate) name: String,
    pub(crate) target: Result<Target, Error>,
    pub(crate) reload: Option<Arc<loading::Reload>>,
    pub(crate) strategy: Option<Strategy>,
    /// What the user set. Each must be used.
    pub(crate) given: Values,
    /// What stands in for the built-in defaults. These may go unused.
    pub(crate) defaults: Values,
    /// `None` is every kind that applies.
    pub(crate) faults: Result<Option<Faults>, Error>,
    pub(crate) named: Vec<String>,
    pub(crate) checkers: Vec<Property>,
    /// The file in which the assertions keep failing runs.
    pub(crate) regressions: Option<std::path::PathBuf>,
    pub(crate) seeds: u64,
    pub(crate) max_faults: u32,
    /// By the key of a kind's count: more requests of a file, which come one by one after all else.
    pub(crate) spare: BTreeMap<String, u32>,
    /// See [`Plan::unprotect`].
    pub(crate) is_unprotected: bool,
    /// See [`Plan::keep_error_handling`].
    pub(crate) keeps_error_handling: bool,
    /// The kinds of request to which its file is narrowed, if it is.
    pub(crate) only: Vec<String>,
    /// Whether a property holds although nothing could have broken it.
    pub(crate) needs_no_risk: bool,
    /// Ends its runs early.
    pub(crate) stop: Stop,
}

/// As the words that state it on the command line.
impl std::fmt::Debug for Design {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Design").field(&self.arguments()).finish()
    }
}

/// The faults that `--faults` names. `None` stands for all that apply.
pub(crate) fn faults_named(names: &str) -> Result<Option<Faults>, Error> {
    let kind = |name: &str| {
        let known = Fault::ALL
            .into_iter()
            .find(|kind| kind.name() == name.trim());
        known.ok_or_else(|| match name.trim() {
            "none" | "all" => Error::new(format!("{name:?} cannot be listed with other faults")),
            name => Error::unknown(
                "fault",
                name,
                Fault::ALL
                    .map(Fault::name)
                    .into_iter()
                    .chain(["none", "all"]),
            ),
        })
    };
    match names.trim() {
        "all" => Ok(None),
        "none" => Ok(Some(Faults::NONE)),
        names => names
            .split(',')
            .map(kind)
            .collect::<Result<_, _>>()
            .map(Some),
    }
}

impl Design {
    /// A workload of the catalogue, with no lock, or the path of a scenario file. All faults strike.
    pub fn new(target: &str) -> Design {
        let (workload, path) = (Design::of_the_catalogue(target), Path::new(target));
        let is_a_path = path.extension().is_some() || path.iter().count() > 1 || path.is_file();
        if workload.target.is_ok() || !is_a_path {
            return workload;
        }
        match files::read_text(path) {
            Ok(text) => Design::scenario_beside(
                target,
                &text,
                Beside::Folder(path.parent().unwrap_or(path)),
            ),
            Err(error) => Design::of(target, Err(error)),
        }
    }

    pub(crate) fn of_the_catalogue(name: &str) -> Design {
        let entry = WORKLOADS.iter().find(|entry| entry.name == name);
        let unknown = || Error::unknown("workload", name, WORKLOADS.iter().map(|entry| entry.name));
        Design::of(name, entry.map(Target::Catalogue).ok_or_else(unknown))
    }

    /// A workload of your own. `plan` gives the [`Plan`] its tables, requests and promises.
    pub fn workload<W: Workload>(
        name: &str,
        plan: impl Fn(&mut Plan<'_>) -> Result<W, PlanError> + Send + Sync + 'static,
    ) -> Design {
        Design::of(
            name,
            Ok(Target::Custom(Arc::new(move |given| {
                Ok(Box::new(plan(given)?))
            }))),
        )
    }

    pub(crate) fn of(name: &str, target: Result<Target, Error>) -> Design {
        Design {
            name: name.to_owned(),
            target,
            reload: None,
            strategy: None,
            given: Values::new(),
            defaults: Values::new(),
            faults: Ok(None),
            named: Vec::new(),
            checkers: Vec::new(),
            regressions: None,
            seeds: 1000,
            max_faults: u32::MAX,
            spare: BTreeMap::new(),
            is_unprotected: false,
            keeps_error_handling: false,
            only: Vec::new(),
            needs_no_risk: false,
            stop: Stop::default(),
        }
    }

    /// A lock of the catalogue, or one of the workload's own strategies. In a scenario file it takes
    /// the place of every lock step's lock.
    pub fn strategy(mut self, name: &str) -> Design {
        self.strategy = Some(Strategy::Named(name.to_owned()));
        self
    }

    /// A lock of your own. It gets the same placements, faults, checks and stories as the others.
    pub fn lock<L: Lock>(mut self, lock: L) -> Design {
        let path = std::any::type_name::<L>()
            .split('<')
            .next()
            .unwrap_or_default();
        let name = path.rsplit("::").next().unwrap_or_default();
        self.strategy = Some(Strategy::Custom(name.to_owned(), Arc::new(lock)));
        self
    }

    /// As `--set KEY=VALUE`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Design {
        if let "arrival" | "rate" = key.trim() {
            // Either takes the place of both of a file's.
            self.defaults
                .retain(|key, _| key != "arrival" && key != "rate");
        }
        if let (true, Ok(database)) = (
            key.trim() == DATABASE.name,
            (DATABASE.parse)(value.to_string().trim()),
        ) {
            self.load_for(database);
        }
        self.given.insert(key.trim().to_owned(), value.to_string());
        self
    }

    /// As [`Design::set`] for each of `settings`.
    pub fn set_all(self, settings: &Values) -> Design {
        settings
            .iter()
            .fold(self, |design, (key, value)| design.set(key, value))
    }

    /// `"none"`, `"all"` (the default), or names with commas between.
    pub fn faults(mut self, names: &str) -> Design {
        self.faults = faults_named(names);
        self
    }

    /// Lets only the properties named in this way decide the verdict. It may be a hazard.
    pub fn property(mut self, name: &str) -> Design {
        self.named.push(name.to_owned());
        self
    }

    /// Adds a property of your own.
    pub fn checker(mut self, name: &str, checker: impl Checker) -> Design {
        self.checkers.push(Property::new(name, checker));
        self
    }

    /// How many seeds [`Design::check`] and the assertions run. The default is 1,000.
    pub fn seeds(mut self, count: u64) -> Design {
        self.seeds = count;
        self
    }

    /// Lets at most this many faults strike in one sampled run. By default there is no limit.
    pub fn max_faults(mut self, most: u32) -> Design {
        self.max_faults = most;
        self
    }

    /// The database that its settings name. A wrong name is refused when it is built.
    pub(crate) fn database(&self) -> Dialect {
        self.settings()
            .optional(&DATABASE)
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    /// The names of the locks that it can take.
    pub(crate) fn locks(&self) -> impl Iterator<Item = &'static str> + use<> {
        locks::locks_on(self.database())
    }

    /// Its scenario file, if it is one.
    pub(crate) fn file(&self) -> Option<&ScenarioFile> {
        match &self.target {
            Ok(Target::File(file)) => Some(file),
            _ => None,
        }
    }

    pub(crate) fn stopped_by(&self, stop: &Stop) -> Design {
        let stop = stop.clone();
        Design {
            stop,
            ..self.clone()
        }
    }

    pub(crate) fn strategy_name(&self) -> Option<&str> {
        match (&self.strategy, &self.target) {
            (Some(Strategy::Named(name) | Strategy::Custom(name, _)), _) => Some(name),
            (None, Ok(Target::Catalogue(_))) => Some("none"),
            (None, _) => None,
        }
    }

    /// The words that state this design on the command line, after the subcommand.
    pub(crate) fn arguments(&self) -> Vec<String> {
        // Or it would be taken for an option.
        let folder = if self.name.starts_with('-') { "./" } else { "" };
        let mut words = vec![format!("{folder}{}", self.name)];
        let mut add = |option: &str, value: String| words.extend([option.to_owned(), value]);
        if !self.only.is_empty() {
            add("--only", self.only.join(","));
        }
        if let Some(Strategy::Named(name)) = &self.strategy {
            add("--strategy", name.clone());
        }
        if let Ok(Some(faults)) = &self.faults {
            add("--faults", faults.to_string());
        }
        for (key, value) in &self.given {
            add("--set", format!("{key}={value}"));
        }
        for name in &self.named {
            add("--property", name.clone());
        }
        words
    }
}
