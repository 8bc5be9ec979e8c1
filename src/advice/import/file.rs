//! Puts the scenario file together. It has no time, line number or count of the log, so that another
//! recording of the same calls gives the same file.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use locklab_models::servers::database::Dialect;
use regex::{Captures, Regex};
use smol_str::SmolStr;

use super::database::Database;
use super::dataflow::Flow;
use super::doubts::{self, Changes};
use super::inputs::{self, Inputs, Written};
use super::kinds::Kind;
use super::logs::Position;
use super::recording::Recording;
use super::setup::Setup;
use super::siblings::{self, Siblings};
use super::steps::{self, Draft, quoted};
use super::words::pattern;
use crate::base::text::counted;
use crate::check::Progress;
use crate::design::Design;

const HEADING: &str =
    "# A log shows only the branches that were taken. Compare each guess below with your code.
# `unconfirmed` marks what the log does not show. `locklab check` says which of those points matter.
";

/// A kind, with the request from whose data it starts, and with that data.
struct Part<'a> {
    draft: Draft<'a>,
    start: Position,
    rows: Setup<'a>,
    siblings: Vec<Siblings<'a>>,
}

pub(super) struct File<'a> {
    recording: &'a Recording,
    invented: &'a BTreeSet<SmolStr>,
    changes: Changes,
    parts: Vec<Part<'a>>,
}

/// Numbers the UUIDs that were made up while the log was written, which are those that `known` lacks.
fn with_plain_uuids(text: &str, known: &str) -> String {
    static UUID: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?-u)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"));
    let mut seen: Vec<String> = Vec::new();
    let plain = UUID.replace_all(text, |found: &Captures<'_>| {
        if known.contains(&found[0]) {
            return found[0].to_owned();
        }
        let nth = seen
            .iter()
            .position(|own| *own == found[0])
            .unwrap_or_else(|| {
                seen.push(found[0].to_owned());
                seen.len() - 1
            });
        format!("eeeeeeee-0000-4000-8000-{:012}", nth + 1)
    });
    plain.into_owned()
}

impl<'a> File<'a> {
    pub fn of(
        flows: &'a [Flow<'a>],
        recording: &'a Recording,
        invented: &'a BTreeSet<SmolStr>,
    ) -> File<'a> {
        let schema = &recording.schema;
        let part = |flow: &'a Flow<'a>| {
            let (guards, inputs) = (flow.guards(), Inputs::default());
            Part {
                start: guards.brink.unwrap_or(flow.kind.samples[0].request.at()),
                draft: Draft {
                    flow,
                    guards,
                    inputs,
                },
                rows: Setup::new(schema),
                siblings: Vec::new(),
            }
        };
        let mut parts = Vec::from_iter(flows.iter().map(part));

        let (mut data, mut requests) = (
            Database::new(&schema.server),
            recording.requests.iter().peekable(),
        );
        let (mut in_turn, mut written) = (Vec::from_iter(parts.iter_mut().enumerate()), Vec::new());
        in_turn.sort_by_key(|(_, part)| part.start);
        for (
            nth,
            Part {
                draft,
                start,
                rows,
                siblings,
            },
        ) in in_turn
        {
            while let Some(request) = requests.next_if(|request| request.at() < *start) {
                data.serve(request);
            }
            rows.add(draft.flow, *start, &mut data);
            let first = inputs::from(draft.flow, *start)[0];
            *siblings = siblings::of(draft.flow, first, &mut data, schema);
            for own in &*siblings {
                rows.add_siblings(own, &mut data);
            }
            rows.lower(&draft.guards);
            written.extend(
                Written::by(draft.flow, *start, &mut data, schema)
                    .into_iter()
                    .map(|row| (nth, row)),
            );
        }
        written.sort_by_key(|(nth, _)| *nth);
        for (
            nth,
            Part {
                draft,
                start,
                siblings,
                ..
            },
        ) in parts.iter_mut().enumerate()
        {
            let others = written.iter().filter(|(writer, _)| *writer != nth);
            draft.inputs = Inputs::of(
                draft.flow,
                *start,
                siblings,
                &Vec::from_iter(others.map(|(_, row)| row)),
                schema,
            );
        }
        File {
            recording,
            invented,
            changes: Changes::of(flows.iter()),
            parts,
        }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &'a Kind<'a>> {
        self.parts.iter().map(|part| part.draft.flow.kind)
    }

    /// Takes out the kinds that no scenario file takes, and gives each with why.
    pub fn take_unbuildable(&mut self, progress: &Progress) -> Vec<(&'a Kind<'a>, String)> {
        let mut refused = Vec::new();
        for part in std::mem::take(&mut self.parts)
            .into_iter()
            .take_while(|_| !progress.is_stopped())
        {
            let kind = part.draft.flow.kind;
            match Design::scenario(&kind.name, &self.body(std::slice::from_ref(&part))).build() {
                Ok(_) => self.parts.push(part),
                Err(error) => refused.push((kind, error.message().to_owned())),
            }
        }
        refused
    }

    /// The set-up and the requests.
    fn body(&self, parts: &[Part<'a>]) -> String {
        let schema = &self.recording.schema;
        let (mut common, mut dump) = (Setup::new(schema), Database::new(&schema.server));
        for Part { draft, start, .. } in parts {
            common.add(draft.flow, *start, &mut dump);
            common.add_drawn(draft.flow, &draft.inputs, &mut dump);
        }
        let count = if parts.len() <= 2 { 3 } else { 2 };
        let tables = parts.iter().map(|Part { draft, rows, .. }| {
            let setup = rows.written_after(&common, draft.flow.overview);
            format!(
                "\n{}",
                steps::table(draft, (count, &setup), &self.changes, self.recording)
            )
        });
        let setup = common.written(self.invented);
        let tables = with_plain_uuids(&String::from_iter(tables), &setup);
        let mut database = match schema.server.dialect() {
            Dialect::Mysql => String::new(),
            other => format!("\n[settings]\ndatabase = {}\n", quoted(other.name())),
        };
        if self.recording.has_connection_per_request && !database.is_empty() {
            database += "database-connection = \"per-request\"\n";
        }
        setup + &database + &tables
    }

    /// `refused` are the kinds that stand in it with no steps. It lacks so many `more`.
    pub fn written(&self, refused: &[(&Kind<'_>, String)], more: usize) -> String {
        let mut text = format!("{HEADING}about = \"Imported from an application's log.\"\n");
        if let Some(framework) = self.recording.framework {
            text += &format!("stack = {}\n", quoted(framework.name()));
        }
        let lacking =
            (more > 0).then(|| format!("the file lacks the {}", counted(more, "rarest kind")));
        let doubts = doubts::of_batches(self.recording)
            .into_iter()
            .chain(lacking.as_deref());
        let doubts = Vec::from_iter(doubts.map(quoted));
        if !doubts.is_empty() {
            text += &format!("unconfirmed = [{}]\n", doubts.join(", "));
        }
        text += &self.body(&self.parts);
        for (kind, cause) in refused {
            text += &format!("\n{}", steps::table_left_out(&kind.name, cause));
        }
        text
    }
}
