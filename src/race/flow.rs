//! Writes what the application does as a scenario file: its requests are served one by one, and `import` gets
//! their log. It is also told where each request begins, and its name.

use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

use locklab_models::promise::OutcomeKind;
use locklab_models::servers::database::Dialect;

use super::call::{Call, Content};
use super::harness::{Harness, Scene};
use super::schedule::{Member, Run};
use crate::advice::import::{Imported, Importing, KnownRequest};
use crate::base::Error;

/// Of each kind, so many are served, or fewer if one is refused.
const SAMPLES: u32 = 12;

#[derive(Default)]
struct Log {
    text: String,
    sessions: usize,
    requests: Vec<KnownRequest>,
}

impl Log {
    /// In the form of MySQL's general log, which `import` reads for either database.
    fn add(&mut self, name: &str, run: &Run) {
        let start = run
            .began
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros() as i64;
        self.requests.push(KnownRequest {
            name: name.to_owned(),
            start,
        });
        let (first, mut open, mut last) = (self.sessions + 1, Vec::new(), Duration::ZERO);
        let mut line = |at: Duration, session: usize, what: &str| {
            let time = humantime::format_rfc3339_micros(run.began + at);
            writeln!(self.text, "{time}\t{session} {what}").expect("a String takes all text");
            self.sessions = self.sessions.max(session);
        };
        let statements = |call: &Call| match &call.content {
            Content::Sql(texts) => texts.clone(),
            Content::Redis(..) => Vec::new(),
        };
        line(
            Duration::ZERO,
            first,
            "Connect\tlocklab@localhost on shop using TCP/IP",
        );
        for (nth, exchange) in run
            .exchanges(0)
            .filter(|(_, own)| !statements(&own.call).is_empty())
        {
            // A transaction that begins inside another has a second connection.
            let depth = open
                .iter()
                .position(|link| *link == exchange.link)
                .unwrap_or(open.len());
            let mut texts =
                Vec::from_iter(exchange.chatter.iter().flat_map(statements).filter(|text| {
                    let text = text.to_lowercase();
                    text.contains("isolation level") || text.contains("savepoint")
                }));
            let own = statements(&exchange.call);
            let begins = |text: &String| {
                ["begin", "start"]
                    .iter()
                    .any(|word| text.trim().to_lowercase().starts_with(word))
            };
            if exchange.opens && !texts.iter().chain(&own).any(begins) {
                texts.push("BEGIN".to_owned());
            }
            texts.extend(own);
            last = run.trace[nth].at;
            texts
                .iter()
                .for_each(|text| line(last, first + depth, &format!("Query\t{text}")));
            open.retain(|link| *link != exchange.link);
            if exchange.reply.in_transaction {
                open.insert(depth, exchange.link);
            }
        }
        line(run.length.max(last), first, "Quit\t");
    }
}

impl Harness<'_> {
    pub fn flow(&mut self, kinds: &[usize]) -> Result<Imported, Error> {
        let (file, mut log) = (self.file, Log::default());
        // The calls of `before` are no part of the flow, so all are made before the log begins.
        let (mut scene, mut members) = (Scene::of(self.origin.clone()), Vec::new());
        for &kind in kinds {
            let own = &file.kinds[kind];
            for nth in 0..if own.before.is_empty() {
                SAMPLES
            } else {
                own.count + 1
            } {
                let member = Member {
                    kind,
                    n: own.first + nth,
                    draw: nth as usize % own.draws.len(),
                };
                members.extend(self.caller(&mut scene, member).ok().map(|_| member));
            }
        }
        let start = scene.data.clone();
        let mut monitor = self
            .stores
            .redis
            .as_mut()
            .map(|redis| redis.monitor())
            .transpose()?;
        for own in members.chunk_by(|one, other| one.kind == other.kind) {
            scene.data = start.clone();
            for member in own {
                let stage = self.stage(Some(&mut scene), &[*member])?;
                let run = self.one_by_one(&stage, &[0])?;
                log.add(&file.kinds[member.kind].name, &run);
                scene.data = run.data.clone();
                if run.outcome(0) != Some(OutcomeKind::Succeeded) {
                    break;
                }
            }
        }
        let mut schema = String::new();
        if let Some(database) = &mut self.stores.database {
            schema = database.definitions()?;
            for (table, rows) in self.stores.catalog.tables.iter().zip(&start.tables) {
                schema += &table.writes(&[], rows, &**database, file.database);
            }
        }
        let commands = monitor
            .as_mut()
            .map(|monitor| monitor.lines())
            .unwrap_or_default();
        let folder = tempfile::tempdir().map_err(Error::new)?;
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            std::fs::write(&path, text)
                .map(|()| path)
                .map_err(Error::new)
        };
        let logs = [("statements", &log.text), ("commands", &commands)].into_iter();
        let logs = logs.filter(|(_, text)| text.contains("Query\t") || text.contains("] \""));
        let usual_level = if file.database == Dialect::Mysql {
            "repeatable-read"
        } else {
            "read-committed"
        };
        let importing = Importing {
            logs: logs
                .map(|(name, text)| write(name, text))
                .collect::<Result<_, _>>()?,
            schemas: vec![write("schema.sql", &schema)?],
            database: Some(file.database.name().to_owned()),
            isolation: Some(usual_level.to_owned()),
            progress: self.progress,
        };
        importing.import_known(&log.requests)
    }
}
