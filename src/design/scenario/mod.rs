//! Scenario files: a flow, in TOML. `docs/reference/scenario-files.md` is the reference.
//!
//! The text is read into its [`syntax`] once. For each set of settings, [`plan`] then has it compiled
//! to the tree that the interpreter in `locklab_models::flow` runs. The built-in workloads are such
//! files too, and their strategies are [`rewrite`]s.

mod compile;
mod flaw;
mod framework;
mod includes;
mod invariant;
mod names;
mod narrow;
mod outline;
mod params;
mod plan;
mod print;
mod read;
pub(super) mod rewrite;
mod schema;
mod symmetry;
pub(crate) mod syntax;
mod traits;
mod unconfirmed;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use locklab_models::Plan;
use locklab_models::flow::Flow;
use locklab_models::promise::When;
use locklab_models::servers::database::Dialect;
use locklab_models::settings;
use locklab_properties::DESCRIPTIONS;
use locklab_sim::{Fault, Faults};

pub(crate) use self::compile::{STEPS_MAX, Strategy};
use self::flaw::at_most;
pub(crate) use self::flaw::{At, Flaw};
pub use self::framework::Framework;
pub(crate) use self::includes::Beside;
use self::includes::includes;
pub(crate) use self::outline::{Access, Outline, Site, Starts};
pub(super) use self::plan::Planning;
pub(crate) use self::schema::{SCHEMA, SCHEMA_FILE};
use self::syntax::{File, Text};
pub(crate) use self::unconfirmed::{Doubt, Point};
#[cfg(feature = "race")]
pub(crate) use self::{includes::setup_text, read::parse_toml};
use crate::base::Error;

/// What `locklab init` writes.
pub(crate) const STARTER: &str = include_str!("starter.toml");

const BYTES_MAX: usize = 1 << 20;
const SETUP_MAX: usize = 100_000;
pub(crate) const REQUEST_KINDS_MAX: usize = 200;
const KINDS_MAX: usize = 32;
const METHODS_MAX: usize = 200;
const INVARIANTS_MAX: usize = 64;
const WAIT_DEFAULT: Duration = Duration::from_secs(2);
const LEASE_DEFAULT: Duration = Duration::from_secs(5);

/// A scenario file that has been read.
#[derive(Clone)]
pub(crate) struct ScenarioFile {
    name: String,
    pub text: String,
    /// It is one way to read another file's unconfirmed points.
    pub is_a_reading: bool,
    line_starts: Vec<usize>,
    /// The texts of the files that it names.
    pub includes: BTreeMap<String, String>,
    pub(super) written: File,
    /// Whose SQL it has been read as.
    pub database: Dialect,
    /// One statement each.
    setup: Vec<Text>,
}

impl ScenarioFile {
    /// `database` takes the place of the one that it names.
    pub(super) fn read(
        name: &str,
        text: &str,
        beside: Beside<'_>,
        database: Option<Dialect>,
    ) -> Result<ScenarioFile, Error> {
        if text.len() > BYTES_MAX {
            return Err(Error::new(format!(
                "{name} is larger than the limit of 1 MiB for a scenario file. Large tables can go into a `setup_file`"
            )));
        }
        let text = text.trim_start_matches('\u{feff}');
        let read = || {
            let written = File::parse(text)?;
            check(&written)?;
            let includes = includes(&written, beside)?;
            let named = written
                .settings
                .iter()
                .find(|(key, _)| ***key == settings::DATABASE.name);
            let named = named.map(|(_, value)| {
                (settings::DATABASE.parse)(&value.to_string())
                    .map_err(|complaint| value.flaw(complaint))
            });
            let database = database.or(named.transpose()?).unwrap_or_default();
            let setup = statements(&written, text, &includes, database)?;
            Ok(ScenarioFile {
                name: name.to_owned(),
                text: text.to_owned(),
                is_a_reading: false,
                line_starts: std::iter::once(0)
                    .chain(text.match_indices('\n').map(|(at, _)| at + 1))
                    .collect(),
                includes,
                written,
                database,
                setup,
            })
        };
        read().map_err(|flaw: Flaw| flaw.in_file(name, text))
    }

    /// `strategy` takes the place of the lock in every lock step.
    pub(super) fn plan(
        &self,
        plan: &mut Plan<'_>,
        strategy: Option<Strategy>,
        spare: &BTreeMap<String, u32>,
    ) -> Result<(Flow, Outline), Error> {
        if strategy.is_some() && !self.takes_a_lock() {
            return Err(Error::new(format!(
                "{} has no lock step, so it would ignore a strategy",
                self.name
            )));
        }
        let (file, setup, includes) = (&self.written, &self.setup[..], &self.includes);
        let planning = Planning {
            file,
            setup,
            includes,
            strategy,
            spare,
            built_in: None,
        };
        planning
            .plan(plan)
            .map_err(|flaw| flaw.in_file(&self.name, &self.text))
    }

    pub fn error(&self, bytes: Range<usize>, message: impl ToString) -> Error {
        Flaw::new(bytes, message).in_file(&self.name, &self.text)
    }

    /// The line on which these bytes begin, from 1. For a step under a `[[header]]`, that of the key which makes it.
    pub fn line_of(&self, bytes: &Range<usize>) -> usize {
        let first = (self.line_starts).partition_point(|start| *start <= bytes.start);
        let table = self
            .text
            .get(bytes.start..)
            .filter(|rest| rest.starts_with("[["));
        let lines = table
            .unwrap_or_default()
            .lines()
            .skip(1)
            .map(str::trim_start);
        let key = lines
            .take_while(|line| !line.starts_with('['))
            .position(|line| {
                (line.split_once('=')).is_some_and(|(key, _)| syntax::makes_a_step(key.trim_end()))
            });
        first + key.map_or(0, |nth| nth + 1)
    }

    /// `[settings]`, with where each stands. `wait` and `lease` are left out: they go into the lock steps.
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, String, Range<usize>)> {
        let settings = self
            .written
            .settings
            .iter()
            .filter(|(key, _)| !matches!(key.as_str(), "wait" | "lease"));
        settings.map(|(key, value)| {
            (
                key.as_str(),
                value.to_string(),
                key.bytes().start..value.bytes().end,
            )
        })
    }

    /// The whole file as plain TOML, with its keys in lower case.
    #[cfg(any(feature = "fix", feature = "html"))]
    pub fn as_table(&self) -> toml::Table {
        read::as_table(&self.text).expect("the file has been read before")
    }

    /// Each step as plain TOML, by the byte at which it begins.
    #[cfg(any(feature = "fix", feature = "html"))]
    pub fn steps_as_tables(&self) -> BTreeMap<usize, toml::Table> {
        let table = |step: &At<syntax::Step>| {
            toml::Table::try_from(&**step).expect("a step was read from TOML")
        };
        let steps = self.written.all_steps().into_iter();
        steps
            .map(|step| (step.bytes().start, table(step)))
            .collect()
    }

    /// The names of its kinds of request.
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.written.request.iter().map(|one| one.name.as_str())
    }

    /// What its `stack` names.
    #[cfg(feature = "fix")]
    pub fn framework(&self) -> Option<Framework> {
        self.written.stack.as_ref()?.parse().ok()
    }

    /// For each kind of request, the setting that is its count.
    #[cfg(feature = "fix")]
    pub fn counts(&self) -> impl Iterator<Item = String> {
        (self.written.request.iter()).map(|request| plan::count_key(&request.name))
    }

    /// Its name without its folders.
    pub fn short_name(&self) -> &str {
        let name = std::path::Path::new(&self.name).file_name();
        name.and_then(|name| name.to_str()).unwrap_or(&self.name)
    }

    /// `name` is a property's or a fault's.
    pub fn tolerates(&self, name: &str) -> bool {
        (self.written.tolerate.iter()).any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn tolerated_faults(&self) -> Faults {
        let all = Fault::ALL.into_iter();
        all.filter(|fault| self.tolerates(fault.name())).collect()
    }

    /// The line of the invariant of this name, and what it says.
    pub fn invariant(&self, name: &str) -> Option<(usize, String)> {
        let own = self
            .written
            .invariant
            .iter()
            .find(|own| *own.name == name)?;
        let (text, when) = own.expressions().next()?;
        let when = match when {
            When::AfterEveryCommit => "After every commit",
            When::AtRest => "At rest",
            When::AtTheEnd | When::AtAnUnharmedEnd => "At the end",
            When::Sometimes => "At some moment",
        };
        let unless = if own.without_faults == Some(true) {
            ", if no fault struck"
        } else {
            ""
        };
        Some((
            self.line_of(&text.bytes()),
            format!("{when}{unless}: {}", text.trim()),
        ))
    }

    /// The names of the invariants that a run with faults can break.
    pub fn invariants_under_faults(&self) -> impl Iterator<Item = &str> {
        let all = self.written.invariant.iter();
        all.filter(|own| own.sometimes.is_none() && own.without_faults != Some(true))
            .map(|own| own.name.as_str())
    }

    pub fn has_invariants(&self) -> bool {
        self.written
            .invariant
            .iter()
            .any(|invariant| invariant.sometimes.is_none())
    }

    pub fn takes_a_lock(&self) -> bool {
        self.written
            .all_steps()
            .iter()
            .any(|step| step.lock.is_some())
    }

    /// The wait and the lease of its lock steps, if they all agree.
    pub fn terms(&self) -> Option<(Duration, Duration)> {
        let term = |own: &Option<At<syntax::Scalar>>, name: &str, default| {
            let fallback = self.written.settings.iter().find(|(key, _)| ***key == name);
            let text = own.as_ref().or(fallback.map(|(_, value)| value));
            text.map_or(Some(default), |text| {
                settings::duration(&text.to_string()).ok()
            })
        };
        let locks = self
            .written
            .all_steps()
            .into_iter()
            .filter(|step| step.lock.is_some());
        let mut terms = locks.map(|step| {
            term(&step.wait, "wait", WAIT_DEFAULT).zip(term(&step.lease, "lease", LEASE_DEFAULT))
        });
        let first = terms.next()?;
        first.filter(|_| terms.all(|other| other == first))
    }
}

/// What can be refused before any setting is known.
fn check(file: &File) -> Result<(), Flaw> {
    at_most(REQUEST_KINDS_MAX, "kinds of request", &file.request)?;
    at_most(KINDS_MAX, "consumers", &file.consumer)?;
    at_most(KINDS_MAX, "jobs", &file.job)?;
    at_most(METHODS_MAX, "methods", &file.method)?;
    at_most(INVARIANTS_MAX, "invariants", &file.invariant)?;
    if file.request.is_empty() && file.job.is_empty() {
        return Err(Flaw::new(
            0..0,
            "there is no [[request]] and no [[job]]. `locklab init` writes an example",
        ));
    }
    if let Some(name) = &file.stack {
        name.parse::<Framework>()
            .map_err(|error| name.flaw(error))?;
    }
    let requests = file.request.iter().map(|one| &one.name);
    check_names(
        requests
            .chain(file.consumer.iter().map(|one| &one.name))
            .chain(file.job.iter().map(|one| &one.name)),
    )?;
    check_names(file.method.iter().map(|one| &one.name))?;
    check_names(file.invariant.iter().map(|one| &one.name))?;
    let tolerable = || {
        let properties = DESCRIPTIONS.iter().map(|(name, ..)| *name);
        properties.chain(Fault::ALL.map(Fault::name))
    };
    for name in &file.tolerate {
        if file
            .invariant
            .iter()
            .any(|own| own.name.eq_ignore_ascii_case(name))
        {
            return Err(name.flaw(
                "an invariant cannot be tolerated. Tolerate the faults that break it, or delete it",
            ));
        }
        if !tolerable().any(|known| known.eq_ignore_ascii_case(name)) {
            return Err(name.flaw(Error::unknown(
                "fault or built-in property",
                name,
                tolerable(),
            )));
        }
    }
    let all = file.all_steps();
    let locks = || all.iter().filter(|step| step.lock.is_some());
    for (key, value) in &file.settings {
        let is_unused = match key.as_str() {
            "wait" => locks().all(|step| step.wait.is_some()),
            "lease" => locks().all(|step| step.lease.is_some()),
            _ => false,
        };
        if is_unused {
            return Err(value.flaw("this setting would be ignored: it is for lock steps that lack their own, and there is none"));
        }
    }
    Ok(())
}

/// Names go on the command line, after `--property` or before the `=` of `--set`.
fn check_names<'a>(names: impl Iterator<Item = &'a Text>) -> Result<(), Flaw> {
    let mut taken = Vec::new();
    for name in names {
        let is_awkward = |c: char| c.is_control() || c == ',' || c == '=';
        if name.is_empty() || name.trim() != **name || name.contains(is_awkward) {
            return Err(name.flaw("a name cannot be empty, begin or end with a space, or hold a comma or an equals sign"));
        }
        if name.chars().count() > 100 {
            return Err(name.flaw("a name has at most 100 characters"));
        }
        if taken.contains(&name) {
            return Err(name.flaw("this name is used twice"));
        }
        taken.push(name);
    }
    Ok(())
}

/// The set-up's statements, of which one string may hold many. `text` is the whole file.
fn statements(
    file: &File,
    text: &str,
    includes: &BTreeMap<String, String>,
    database: Dialect,
) -> Result<Vec<Text>, Flaw> {
    let mut statements = Vec::new();
    if let Some(name) = &file.setup_file {
        let own = database.split(&includes[&**name]).into_iter();
        statements.extend(own.map(|statement| At::new(name.bytes(), statement.to_owned())));
    }
    for script in &file.setup {
        let Range { mut start, end } = script.bytes();
        for statement in database.split(script) {
            // With escapes in it, it is not found as it is written.
            let first_line = statement.lines().next().unwrap_or_default();
            let found = text[start..end].find(first_line);
            let bytes = found.map_or(start..end, |at| start + at..start + at + first_line.len());
            start = if found.is_some() { bytes.end } else { start };
            statements.push(At::new(bytes, statement.to_owned()));
        }
    }
    at_most(SETUP_MAX, "set-up statements", &statements)?;
    Ok(statements)
}
