//! Writes a scenario file from an application's logs. `docs/import.md` describes it for users.
//!
//! Logs are read (`logs`), sorted by connection (`sessions`), parted into shapes and values
//! (`timeline`), joined with Redis's (`redis`, `merge`) and cut into `requests`. The models `play` those,
//! and each of their `kinds` gets its `dataflow`, `guards` and `inputs`. `steps` and `setup` write the file.

mod dataflow;
mod guards;
mod inputs;
mod kinds;
mod logs;
mod merge;
mod missing;
mod outline;
mod play;
mod recording;
mod redis;
mod requests;
mod schema;
mod sessions;
mod setup;
mod shape;
mod steps;
mod timeline;
mod values;
mod variables;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use smol_str::SmolStr;

use self::dataflow::Flow;
use self::guards::Guards;
use self::inputs::Inputs;
use self::kinds::Kind;
use self::logs::Position;
use self::recording::Recording;
use self::setup::Setup;
use self::steps::{GUESS, quoted};
use crate::base::text::{counted, listed, printable};
use crate::base::{Error, files};
use crate::check::{Progress, Sampling};
use crate::design::Design;
use crate::design::scenario::STEPS_MAX;

pub use logs::Format;

/// The most kinds of request in one file. More would seldom meet in a run.
const KINDS_MAX: usize = 12;
/// The most omissions of reads that are listed one by one.
const LISTED_MAX: usize = 8;

/// What to import.
#[derive(Clone)]
pub struct Importing<'a> {
    /// Logs of any [`Format`], of the same stretch of time.
    pub logs: Vec<PathBuf>,
    /// SQL files with the tables, and best with their rows as they were before the logs. With none,
    /// the tables are those that a log creates.
    pub schemas: Vec<PathBuf>,
    /// Stops the reading.
    pub progress: &'a Progress,
}

/// A scenario file that was made from logs. `Display` sums it up as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The file's text, for [`Design::scenario`].
    pub text: String,
    /// That of each log.
    pub formats: Vec<Format>,
    /// In the logs, without drivers' chatter.
    pub statements: u64,
    /// Those in the file.
    pub kinds: Vec<ImportedKind>,
    /// The comments that ask for confirmation.
    pub guesses: usize,
    /// What the file lacks.
    pub left_out: Vec<Omission>,
}

/// A kind of request in an imported file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImportedKind {
    /// Its Java method, or else what it writes.
    pub name: String,
    /// How many of them were played.
    pub requests: usize,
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

/// A kind of request, ready to be written.
struct Draft<'a> {
    flow: &'a Flow<'a>,
    guards: Guards,
    start: Position,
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
        let mut recording = Recording::read(self)?;
        let invented = missing::add_missing_rows(&mut recording.schema, &recording.requests);
        play::play(&recording.schema.mysql, &mut recording.requests);
        for request in &mut recording.requests {
            kinds::drop_idle_reads(request);
        }
        let kinds = kinds::kinds(&recording.requests, recording.watched);
        let flow = |kind| {
            let fits = Kind::calls(kind).len() <= STEPS_MAX && !self.progress.is_stopped();
            fits.then(|| Flow::of(kind, &recording.schema))
        };
        let flows: Vec<_> = kinds.iter().take(4 * KINDS_MAX).map(flow).collect();

        let mut left_out = recording.omissions(self);
        let mut drafts: Vec<Draft<'_>> = Vec::new();
        for (nth, kind) in kinds.iter().enumerate() {
            if self.progress.is_stopped() {
                return Err(Error::new(logs::INTERRUPTED));
            }
            let mut cause = match flows.get(nth) {
                Some(None) => format!("a request has at most {STEPS_MAX} steps"),
                _ => {
                    format!("a file gets the {KINDS_MAX} most frequent kinds; import a shorter log")
                }
            };
            if let Some(Some(flow)) = flows.get(nth).filter(|_| drafts.len() < KINDS_MAX) {
                let guards = flow.guards();
                let start = guards.brink.unwrap_or(kind.samples[0].request.at());
                drafts.push(Draft {
                    flow,
                    guards,
                    start,
                });
                let alone = body(&drafts[drafts.len() - 1..], &recording, &invented);
                match Design::scenario(&kind.name, &alone).build() {
                    Ok(_) => continue,
                    Err(error) => cause = error.message().to_owned(),
                }
                drafts.pop();
            }
            left_out.push(self.omission(
                kind.samples[0].request.at(),
                &format!("the kind {}", kind.name),
                &cause,
                true,
            ));
        }
        left_out.sort_by_key(|omission| !omission.writes);
        if drafts.is_empty() {
            return Err(self.nothing_found(&left_out));
        }

        let text = self.heading(&left_out) + &body(&drafts, &recording, &invented);
        let kinds = drafts.iter().map(|draft| ImportedKind {
            name: draft.flow.kind.name.clone(),
            requests: draft.flow.kind.seen,
        });
        Ok(Imported {
            guesses: text
                .lines()
                .filter(|line| line.trim_start().starts_with(GUESS))
                .count(),
            text,
            kinds: kinds.collect(),
            formats: recording.formats.clone(),
            statements: recording.statements,
            left_out,
        })
    }

    fn omission(&self, at: Position, what: &str, cause: &str, writes: bool) -> Omission {
        let words: Vec<_> = what.split_whitespace().take(20).collect();
        let what = printable(&words.join(" ").chars().take(60).collect::<String>());
        Omission {
            log: file_name(&self.logs[at.file]),
            line: at.line,
            what,
            cause: printable(cause),
            writes,
        }
    }

    fn nothing_found(&self, left_out: &[Omission]) -> Error {
        match left_out.first() {
            Some(Omission {
                log, line, cause, ..
            }) => Error::new(format!(
                "{log}:{line}: {cause}\nNo request that writes is left to import."
            )),
            None => Error::new(
                "no request in the log commits a write, so there is nothing that could race",
            ),
        }
    }

    fn heading(&self, left_out: &[Omission]) -> String {
        let logs = listed(self.logs.iter().map(|log| file_name(log)));
        let mut text = "# A log shows only the branches that were taken. Compare each guess below with your code.\n".to_owned();
        let listed = left_out
            .iter()
            .filter(|omission| omission.writes)
            .count()
            .max(LISTED_MAX);
        for Omission {
            log,
            line,
            what,
            cause,
            ..
        } in left_out.iter().take(listed)
        {
            text += &format!("# Left out, from {log}:{line}: {what} ({cause})\n");
        }
        if left_out.len() > listed {
            text += &format!(
                "# Left out: {}.\n",
                counted(left_out.len() - listed, "more read")
            );
        }
        text + &format!("about = {}\n", quoted(&format!("Imported from {logs}.")))
    }
}

/// The set-up and the requests.
fn body(drafts: &[Draft<'_>], recording: &Recording, invented: &BTreeSet<SmolStr>) -> String {
    let mut setup = Setup::new(&recording.schema);
    // The first kind to want a row decides from which moment it is taken.
    let mut by_need: Vec<_> = drafts.iter().collect();
    by_need.sort_by_key(|draft| (draft.guards.brink.is_none(), draft.start));
    for draft in by_need {
        setup.add(draft.flow, &draft.guards, draft.start, &recording.requests);
    }
    let count = if drafts.len() <= 2 { 3 } else { 2 };
    let mut text = setup.written(invented);
    for Draft {
        flow,
        guards,
        start,
    } in drafts
    {
        text += &format!(
            "\n{}",
            steps::table(
                flow,
                guards,
                &Inputs::of(flow, *start, &recording.schema),
                count
            )
        );
    }
    text
}

impl Imported {
    /// Writes the file, unless something is at `path` already.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_new(path.as_ref(), &self.text)
    }
}
