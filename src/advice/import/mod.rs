//! Writes a scenario file from an application's logs. `docs/reference/import.md` describes it for users.
//!
//! Logs are read (`logs`), sorted by connection (`sessions`), parted into shapes and values
//! (`timeline`), joined with Redis's (`redis`, `merge`) and cut into `requests`. The models `play` those,
//! and each of their `kinds` gets its `dataflow`, `guards`, `siblings`, `inputs` and `doubts`. `file` puts
//! together what `setup`, `steps` and `statements` write.

mod amounts;
mod authors;
mod database;
mod dataflow;
mod dialect;
mod doubts;
mod file;
mod guards;
mod inputs;
mod kinds;
mod logs;
mod merge;
mod missing;
mod named_locks;
mod names;
mod outline;
mod overview;
mod play;
mod postgresql;
mod recording;
mod redis;
mod requests;
mod schema;
mod script;
mod sessions;
mod setup;
mod shape;
mod siblings;
mod statements;
mod steps;
mod timeline;
mod values;
mod variables;
pub(crate) mod words;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::dataflow::Flow;
use self::file::File;
use self::logs::Position;
use self::overview::Overview;
use self::recording::Recording;
use self::shape::{Form, start_of};
use self::steps::GUESS;
use crate::base::text::printable;
use crate::base::{Error, files};
use crate::check::{Progress, Sampling};
use crate::design::scenario::{REQUEST_KINDS_MAX, STEPS_MAX};

pub use logs::Format;
pub(crate) use requests::KnownRequest;

/// What to import.
#[derive(Clone)]
pub struct Importing<'a> {
    /// Logs of any [`Format`], of the same stretch of time.
    pub logs: Vec<PathBuf>,
    /// SQL files with the tables, and best with their rows as they were before the logs. With none,
    /// the tables are those that a log creates.
    pub schemas: Vec<PathBuf>,
    /// As the setting `database` names it. With none, it is told from the logs and the schemas.
    pub database: Option<String>,
    /// That of the transactions whose level the log does not show, as a `begin` step writes it.
    pub isolation: Option<String>,
    /// Stops the reading.
    pub progress: &'a Progress,
}

/// A scenario file that was made from logs. `Display` sums it up as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The file's text, for [`Design::scenario`](crate::Design::scenario).
    pub text: String,
    /// That of each log.
    pub formats: Vec<Format>,
    /// In the logs, without drivers' chatter.
    pub statements: u64,
    /// Those in the file.
    pub kinds: Vec<ImportedKind>,
    /// The comments that ask for confirmation.
    pub guesses: usize,
    /// The `unconfirmed` keys.
    pub unconfirmed: usize,
    /// What the file lacks.
    pub left_out: Vec<Omission>,
}

/// A kind of request in an imported file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImportedKind {
    /// Its class and method, the tags of a comment, or else what it writes.
    pub name: String,
    /// How many of them were played.
    pub requests: usize,
    /// Where its log has one of them.
    pub line: u64,
}

/// Statements or requests of one shape that the file lacks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Omission {
    /// The log that has the first of them.
    pub log: String,
    /// Where it has it.
    pub line: u64,
    /// The start of the statement, or the name of the kind.
    pub what: String,
    /// Why it is left out.
    pub cause: String,
    /// If so, a race on what it writes cannot be found.
    pub writes: bool,
}

fn file_name(path: &Path) -> String {
    printable(&path.file_name().unwrap_or_default().to_string_lossy())
}

impl Importing<'_> {
    /// One log and one schema.
    pub fn new(log: impl Into<PathBuf>, schema: impl Into<PathBuf>) -> Self {
        Importing {
            logs: vec![log.into()],
            schemas: vec![schema.into()],
            database: None,
            isolation: None,
            progress: Sampling::of(0..0).progress,
        }
    }

    /// Reads the logs, and makes the file's text.
    ///
    /// ```
    /// use locklab::{Design, Importing};
    ///
    /// let imported = Importing::new("examples/logs/wallet.log", "examples/logs/dump.sql").import()?;
    /// assert!(imported.text.contains("SET balance = :balance - :amount"));
    /// Design::scenario("wallet", &imported.text).build()?;
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn import(&self) -> Result<Imported, Error> {
        self.import_known(&[])
    }

    /// As [`Importing::import`]. If the requests are known, each kind's begin from the schema's rows.
    pub(crate) fn import_known(&self, known: &[KnownRequest]) -> Result<Imported, Error> {
        let mut recording = Recording::read(self)?;
        if !known.is_empty() {
            recording.requests = requests::within(known, recording.requests);
        }
        let invented = missing::add_missing_rows(&mut recording.schema, &recording.requests);
        for part in (recording.requests)
            .chunk_by_mut(|one, other| known.is_empty() || one.method() == other.method())
        {
            play::play(&recording.schema, part);
        }
        kinds::drop_idle_reads(&mut recording.requests);
        let mut kinds = kinds::kinds(&recording.requests, recording.watched);
        names::give(&mut kinds);
        let rarest = kinds.split_off(kinds.len().min(REQUEST_KINDS_MAX));
        kinds.sort_by(|one, other| one.name.cmp(&other.name));
        let overview = Overview::of(&kinds, invented);
        let fits = |kind: &&kinds::Kind<'_>| {
            kind.calls().len() <= STEPS_MAX && !self.progress.is_stopped()
        };
        let flows = kinds
            .iter()
            .filter(fits)
            .map(|kind| Flow::of(kind, &overview, &recording.schema));
        let flows = Vec::from_iter(flows);

        let mut file = File::of(&flows, &recording, &overview.invented);
        let mut refused = file.take_unbuildable(self.progress);
        if self.progress.is_stopped() {
            return Err(Error::new(logs::INTERRUPTED));
        }
        let too_long = kinds.iter().filter(|kind| !fits(kind));
        refused.extend(
            too_long.map(|kind| (kind, format!("a request has at most {STEPS_MAX} steps"))),
        );
        let mut left_out = recording.omissions(self);
        let too_rare = rarest.iter().map(|kind| {
            (
                kind,
                format!("a file has at most {REQUEST_KINDS_MAX} kinds"),
            )
        });
        for (kind, cause) in refused.iter().cloned().chain(too_rare) {
            let what = format!("the kind {}", kind.name);
            left_out.push(self.omission(kind.samples[0].request.at(), &what, &cause, true));
        }
        left_out.sort_by_key(|omission| !omission.writes);
        let mut calls = file.kinds().flat_map(|kind| kind.calls());
        if !calls.any(|call| call.writes() && !matches!(call.shape.form, Form::LeftOut)) {
            return Err(self.nothing_found(&left_out, &recording));
        }

        let text = file.written(&refused, rarest.len());
        let kinds = file.kinds().map(|kind| ImportedKind {
            name: kind.name.clone(),
            requests: kind.seen,
            line: kind
                .ops()
                .iter()
                .find(|op| op.call().is_some())
                .map_or(0, |op| op.at.line),
        });
        let lines = || text.lines().map(str::trim_start);
        Ok(Imported {
            guesses: lines().filter(|line| line.starts_with(GUESS)).count(),
            unconfirmed: lines()
                .filter(|line| line.contains("unconfirmed = "))
                .count(),
            kinds: kinds.collect(),
            formats: recording.formats.clone(),
            statements: recording.statements,
            left_out,
            text,
        })
    }

    fn omission(&self, at: Position, what: &str, cause: &str, writes: bool) -> Omission {
        Omission {
            log: file_name(&self.logs[at.file]),
            line: at.line,
            what: start_of(what),
            cause: printable(cause),
            writes,
        }
    }

    fn nothing_found(&self, left_out: &[Omission], recording: &Recording) -> Error {
        match left_out.first() {
            Some(Omission {
                log, line, cause, ..
            }) => Error::new(format!(
                "{log}:{line}: {cause}\nNo request that writes is left to import."
            )),
            None => Error::new(format!(
                "no request in the log commits a write, so it tells nothing about races: {}",
                doubts::of_batches(recording).unwrap_or(
                    "record methods that write, and let them commit. A test that rolls back shows too little"
                )
            )),
        }
    }
}

impl Imported {
    /// Writes the file, unless something is at `path` already.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_new(path.as_ref(), &self.text)
    }
}
