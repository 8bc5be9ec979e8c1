//! All logs of an import as one list of requests, with the tables that they use.

use std::collections::BTreeSet;

use locklab_models::servers::database::Dialect;
use locklab_models::settings::DATABASE;

use super::dialect::database_of;
use super::logs::{self, Event, Format, LEVELS, isolation_in};
use super::merge::{Moments, merge};
use super::postgresql::locks::locks_its_session;
use super::redis::Commands;
use super::requests::{Request, requests};
use super::schema::Schema;
use super::script::Script;
use super::sessions::{SILENCE_MICROS, Sessions};
use super::shape::{Shapes, Unusable};
use super::timeline::{Action, resolve};
use super::{Importing, Omission};
use crate::base::{Error, files};
use crate::design::scenario::Framework;

pub(super) struct Recording {
    pub formats: Vec<Format>,
    pub statements: u64,
    pub framework: Option<Framework>,
    /// A request takes a session's lock on the connection that it works on, and keeps that.
    pub has_connection_per_request: bool,
    pub schema: Schema,
    pub requests: Vec<Request>,
    /// The time that MONITOR's output covers.
    pub watched: Option<(i64, i64)>,
    unusable: Vec<Unusable>,
}

/// The tables of the given schemas, or else of the logs' own definitions.
fn load_schema(
    mut scripts: Vec<Script>,
    sessions: &Sessions,
    dialect: Dialect,
    importing: &Importing<'_>,
) -> Result<Schema, Error> {
    if scripts.is_empty() {
        let Some((first, _)) = sessions.definitions.first() else {
            if sessions.statements == 0 {
                return Schema::load(dialect, &[], &BTreeSet::new());
            }
            return Err(Error::new(
                "the log creates no table, so give the schema: the output of `mysqldump DATABASE` or `pg_dump DATABASE`",
            ));
        };
        // Each stays on its line, for messages.
        let (mut text, mut line) = (String::new(), first.line);
        for (at, statement) in &sessions.definitions {
            text += &"\n".repeat(at.line.saturating_sub(line).min(1000) as usize);
            text += &format!("{statement};");
            line = at.line + statement.matches('\n').count() as u64;
        }
        scripts.push(Script {
            file: importing.logs[first.file].display().to_string(),
            first_line: first.line,
            text,
        });
    }
    let mut words = BTreeSet::new();
    for (_, event) in sessions.bursts.iter().flat_map(|burst| &burst.records) {
        if let Event::Sql(statement) = event {
            // A sequence is named in quotes.
            let step = if statement.contains("nextval") { 1 } else { 2 };
            let outside_quotes = statement.split('\'').step_by(step).flat_map(|part| {
                part.split(|letter: char| !letter.is_alphanumeric() && !"_$".contains(letter))
            });
            words.extend(
                outside_quotes
                    .filter(|word| word.contains(char::is_alphabetic))
                    .map(str::to_lowercase),
            );
        }
    }
    Schema::load(dialect, &scripts, &words)
}

impl Recording {
    pub fn read(importing: &Importing<'_>) -> Result<Recording, Error> {
        let isolation = importing.isolation.as_deref().map(|name| {
            isolation_in(name).ok_or_else(|| Error::unknown("isolation level", name, LEVELS))
        });
        let database = importing
            .database
            .as_deref()
            .map(DATABASE.parse)
            .transpose();
        let database =
            database.map_err(|complaint| Error::new(format!("database: {complaint}")))?;
        let (isolation, mut scripts) = (isolation.transpose()?, Vec::new());
        for path in &importing.schemas {
            scripts.push(Script {
                file: path.display().to_string(),
                first_line: 1,
                text: files::read_text(path)?,
            });
        }
        let (mut sessions, mut commands, mut formats) =
            (Sessions::default(), Commands::default(), Vec::new());
        let mut shows_transactions = BTreeSet::new();
        for (file, path) in importing.logs.iter().enumerate() {
            formats.push(logs::read(
                path,
                file,
                importing.progress,
                &mut |format, record| {
                    if format != Format::Hibernate || matches!(record.event, Event::Begin(_)) {
                        shows_transactions.insert(file);
                    }
                    match format {
                        Format::Monitor => commands.add(record),
                        _ => sessions.add(format, record),
                    }
                },
            )?);
            sessions.close_all();
        }
        let dialect = database.unwrap_or_else(|| database_of(&formats, &scripts, &sessions));
        let schema = load_schema(scripts, &sessions, dialect, importing)?;

        let (mut shapes, mut holds, mut unusable) = (Shapes::new(&schema), Vec::new(), Vec::new());
        let locks_sessions = (sessions.bursts.iter().flat_map(|burst| &burst.records))
            .any(|(_, event)| matches!(event, Event::Sql(text) if locks_its_session(text)));
        let bursts = sessions.bursts.into_iter();
        let mut timelines: Vec<_> = bursts
            .map(|burst| resolve(burst, &mut shapes, &mut holds, &mut unusable))
            .collect();
        // In a quiet log a pool, too, gives a thread the same connection each time, so the framework must agree.
        let framework = sessions.clues.framework();
        let has_connection_per_request = locks_sessions
            && holds.is_empty()
            && matches!(framework, Some(Framework::Django | Framework::Rails));
        let moments = Moments::of(&timelines);
        if commands.span().is_some() && !timelines.is_empty() {
            if moments.resolution() > 1000 {
                return Err(Error::new(
                    "MONITOR's output is merged by time, and the SQL log has no fractions of a second",
                ));
            }
            commands.shift(moments.shift_for(&commands).ok_or(Error::new(
                "MONITOR's output and the SQL log are of different times",
            ))?);
        }
        let traffic = commands.traffic(&mut shapes, &mut unusable);
        holds.extend(traffic.holds);
        merge(&mut timelines, &moments, holds, traffic.others);
        let mut requests = requests(&timelines, |file| !shows_transactions.contains(&file));
        for op in requests.iter_mut().flat_map(|request| &mut request.ops) {
            if let Action::Begin(begin) = &mut op.action {
                begin.isolation = begin.isolation.or(isolation);
            }
        }
        let watched = commands
            .span()
            .map(|(from, until)| (from - SILENCE_MICROS / 100, until));
        Ok(Recording {
            formats,
            statements: sessions.statements,
            framework,
            has_connection_per_request,
            schema,
            requests,
            watched,
            unusable,
        })
    }

    /// The first statement that is left out for each cause.
    pub fn omissions(&self, importing: &Importing<'_>) -> Vec<Omission> {
        let mut in_order: Vec<_> = self.unusable.iter().collect();
        in_order.sort_by_key(|unusable| unusable.at);
        let mut causes = BTreeSet::new();
        in_order.retain(|unusable| causes.insert((&unusable.cause, unusable.writes)));
        let omissions = in_order.into_iter().map(
            |Unusable {
                 at,
                 text,
                 cause,
                 writes,
             }| importing.omission(*at, text, cause, *writes),
        );
        omissions.collect()
    }
}
