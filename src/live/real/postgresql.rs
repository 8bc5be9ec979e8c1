//! A throw-away database on a real PostgreSQL, and its sessions. Advisory locks are kept apart by database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use locklab_models::servers::database::{Dialect, ErrorCode, Query, Reply, Statement};
use locklab_models::servers::postgresql::Postgresql;
use locklab_sim::{CallRole, Message};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_postgres::error::Severity;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use super::sessions::{Finished, Sessions};
use super::{Error, Kind, Live, fresh_name, promptly, within};
use crate::live::script::mysql::{Stage, Waiting};

const KIND: Kind = Kind::Postgresql;
const POLL: Duration = Duration::from_millis(1);
/// The same waits must be seen this many times in a row: a session can pass from one lock to the next.
const QUIET_POLLS: u32 = 3;
/// A wait that only its event shows must last this long, since a process that is woken shows it until it runs.
const PATIENT_POLLS: u32 = 400;
const GIVE_UP: Duration = Duration::from_secs(20);
/// The defaults of PostgreSQL 18, which the model follows, whatever this server was configured with.
const OPTIONS: &str = "-c TimeZone=UTC -c DateStyle=ISO -c IntervalStyle=postgres -c search_path=public \
    -c default_transaction_isolation=read\\ committed -c default_transaction_read_only=off -c lock_timeout=0 \
    -c statement_timeout=0 -c idle_in_transaction_session_timeout=0 -c standard_conforming_strings=on";

/// Where a PostgreSQL is. It has no `Debug`, because it holds the password.
#[derive(Clone)]
pub(crate) struct Address(Config);

impl Address {
    pub fn parse(url: &str) -> Result<Address, Error> {
        let config = url
            .parse::<Config>()
            .ok()
            .filter(|config| config.get_hosts().len() == 1);
        config.map(Address).ok_or(Error::BadUrl(KIND))
    }

    /// The same server, under another account.
    pub fn with_login(&self, user: &str, password: &str) -> Address {
        Address(self.0.clone().user(user).password(password).clone())
    }

    pub fn host_and_port(&self) -> (String, u16) {
        let host = match &self.0.get_hosts()[0] {
            tokio_postgres::config::Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            tokio_postgres::config::Host::Unix(path) => path.display().to_string(),
        };
        (host, self.0.get_ports().first().copied().unwrap_or(5432))
    }

    /// The database that the URL names is entered only to create and drop another.
    pub async fn connect(&self, database: Option<&str>) -> Result<Client, Error> {
        let mut config = self.0.clone();
        config.options(OPTIONS).application_name("locklab");
        if let Some(database) = database {
            config.dbname(database);
        }
        let opened = promptly(KIND, async { config.connect(NoTls).await.map_err(broken) }).await;
        let (host, port) = self.host_and_port();
        let (client, connection) = opened.map_err(|error| error.at(&host, port))?;
        tokio::spawn(connection);
        Ok(client)
    }
}

pub(crate) fn broken(error: tokio_postgres::Error) -> Error {
    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
    Error::Server(KIND, cause)
}

/// The cells of each row.
async fn ask(client: &Client, sql: &str) -> Result<Vec<Vec<String>>, Error> {
    let messages = within(GIVE_UP, KIND, async {
        client.simple_query(sql).await.map_err(broken)
    })
    .await?;
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(
            (0..row.len())
                .map(|nth| row.get(nth).unwrap_or_default().to_owned())
                .collect(),
        ),
        _ => None,
    });
    Ok(rows.collect())
}

/// An error of the server's is a reply; only a broken connection is an `Err`.
async fn execute(client: &Client, model: &Postgresql, query: &Query) -> Result<Reply, Error> {
    let mut sql = model
        .text_to_send(query)
        .map_err(|error| Error::Refused(error.message))?;
    let key = model.generated_column(query);
    if let Some(column) = key {
        sql = format!(
            "{}\nRETURNING {}",
            sql.trim_end_matches(';'),
            Dialect::Postgresql.quote(column)
        );
    }
    let messages = match client.simple_query(&sql).await {
        Ok(messages) => messages,
        Err(error) => {
            let answer = error
                .as_db_error()
                .filter(|error| error.parsed_severity() == Some(Severity::Error));
            return answer
                .and_then(|error| ErrorCode::of_sqlstate(error.code().code()))
                .map(Reply::Error)
                .ok_or_else(|| broken(error));
        }
    };
    let (mut rows, mut count) = (None::<Vec<_>>, 0);
    for message in &messages {
        match message {
            SimpleQueryMessage::RowDescription(_) => rows = Some(Vec::new()),
            SimpleQueryMessage::Row(row) => rows.get_or_insert_default().push(row),
            SimpleQueryMessage::CommandComplete(own) => count = *own,
            _ => {}
        }
    }
    Ok(match (rows, key) {
        (Some(rows), None) => Reply::Rows(
            rows.iter()
                .map(|row| model.read_row(query, (0..row.len()).map(|nth| row.get(nth))))
                .collect(),
        ),
        (rows, _) => {
            let generated_key = rows.and_then(|rows| rows.first()?.get(0)?.parse().ok());
            Reply::Done {
                changed: count,
                matched: count,
                generated_key,
            }
        }
    })
}

struct Session {
    process: String,
    /// The connection closes once this is gone and its statements have run.
    queries: Option<UnboundedSender<Query>>,
    unanswered: usize,
}

type Report = Result<Finished, Error>;

/// A database of its own on a real PostgreSQL, dropped with this value.
pub struct PostgresqlDatabase {
    live: Live,
    address: Address,
    name: String,
    /// It knows the types of the statements' values.
    model: Arc<Postgresql>,
    monitor: Client,
    sessions: BTreeMap<u32, Session>,
    reports: (UnboundedSender<Report>, UnboundedReceiver<Report>),
    /// Each waiting process, with one that is in its way.
    waits: BTreeSet<(String, String)>,
}

impl Live {
    /// Creates a database, and runs its set-up. `model` has had the same.
    pub fn postgresql_database(
        &self,
        model: &Postgresql,
        setup: &[Statement],
    ) -> Result<PostgresqlDatabase, Error> {
        self.go_on()?;
        let address = self.postgresql.clone().ok_or(Error::NoUrl(KIND))?;
        let mut database = PostgresqlDatabase {
            live: self.clone(),
            monitor: self.runtime.block_on(address.connect(None))?,
            address,
            name: fresh_name(),
            model: Arc::new(model.clone()),
            sessions: BTreeMap::new(),
            reports: unbounded_channel(),
            waits: BTreeSet::new(),
        };
        // The model sorts text by code point.
        database.ask(&format!("CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C' LOCALE_PROVIDER builtin BUILTIN_LOCALE 'C.UTF-8'", database.name))?;
        database.monitor = self
            .runtime
            .block_on(database.address.connect(Some(&database.name)))?;
        database.set_up(setup)?;
        Ok(database)
    }
}

impl PostgresqlDatabase {
    fn ask(&self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.live.runtime.block_on(ask(&self.monitor, sql))
    }

    /// Runs statements of a set-up, outside every session.
    pub fn set_up(&mut self, setup: &[Statement]) -> Result<(), Error> {
        for sql in setup.iter().copied().filter_map(Postgresql::setup_to_send) {
            self.live.go_on()?;
            self.ask(&sql).map_err(|error| {
                Error::Refused(format!(
                    "{}: {error}",
                    sql.lines().next().unwrap_or_default()
                ))
            })?;
        }
        self.ask("COMMIT; RESET ALL; SELECT pg_advisory_unlock_all()")
            .map(drop)
    }

    async fn open(&self, number: u32) -> Result<Session, Error> {
        let client = self.address.connect(Some(&self.name)).await?;
        let process = ask(&client, "SELECT pg_backend_pid()")
            .await?
            .concat()
            .concat();
        let (queries, mut queue) = unbounded_channel::<Query>();
        let (reports, model) = (self.reports.0.clone(), self.model.clone());
        tokio::spawn(async move {
            let mut in_transaction = false;
            while let Some(query) = queue.recv().await {
                match query.summary() {
                    begin if begin.role == CallRole::Begin && begin.verb == "BEGIN" => {
                        in_transaction = true
                    }
                    other => {
                        in_transaction &=
                            !matches!(other.role, CallRole::Commit | CallRole::Rollback)
                    }
                }
                let finished = execute(&client, &model, &query)
                    .await
                    .map(|reply| Finished {
                        session: number,
                        reply,
                        in_transaction,
                    });
                if reports.send(finished).is_err() {
                    break;
                }
            }
        });
        Ok(Session {
            process,
            queries: Some(queries),
            unanswered: 0,
        })
    }

    /// Forgets the closed sessions whose processes have ended, and so freed their locks.
    fn forget_the_ended(&mut self) -> Result<(), Error> {
        let closed = self
            .sessions
            .iter()
            .filter(|(_, session)| session.queries.is_none() && session.unanswered == 0);
        for (number, process) in
            Vec::from_iter(closed.map(|(number, session)| (*number, session.process.clone())))
        {
            if self.ask(&format!("SELECT 1 FROM pg_stat_activity WHERE pid = {process} UNION ALL SELECT 1 FROM pg_locks WHERE pid = {process}"))?.is_empty() {
                self.sessions.remove(&number);
            }
        }
        Ok(())
    }
}

impl Sessions for PostgresqlDatabase {
    fn submit(&mut self, session: u32, query: &Query) -> Result<(), Error> {
        if !self.sessions.contains_key(&session) {
            let opened = self.live.runtime.block_on(self.open(session))?;
            self.sessions.insert(session, opened);
        }
        let open = self.sessions.get_mut(&session).filter(|session| {
            session
                .queries
                .as_ref()
                .is_some_and(|queries| queries.send(query.clone()).is_ok())
        });
        open.ok_or_else(|| {
            Error::Refused("a statement was sent on a closed connection".into())
        })?
        .unanswered += 1;
        Ok(())
    }

    fn close(&mut self, session: u32) -> Result<(), Error> {
        self.sessions
            .entry(session)
            .and_modify(|session| session.queries = None);
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<Finished>, Error> {
        let (start, mut finished, mut polls) = (Instant::now(), Vec::new(), 0);
        while start.elapsed() < GIVE_UP {
            self.live.go_on()?;
            self.forget_the_ended()?;
            let busy = self
                .sessions
                .values()
                .filter(|session| session.unanswered > 0 || session.queries.is_none());
            let busy = Vec::from_iter(busy.map(|session| session.process.clone()));
            if busy.is_empty() {
                self.waits.clear();
                return Ok(finished);
            }
            if let Ok(Some(report)) = self
                .live
                .runtime
                .block_on(async { tokio::time::timeout(POLL, self.reports.1.recv()).await })
            {
                let report = report?;
                self.sessions
                    .entry(report.session)
                    .and_modify(|session| session.unanswered -= 1);
                finished.push(report);
                polls = 0;
                continue;
            }
            let blockers = "unnest(pg_blocking_pids(pid) || pg_safe_snapshot_blocking_pids(pid))";
            let rows = self.ask(&format!(
                "SELECT pid, {blockers} FROM unnest(ARRAY[{}]) AS pid",
                busy.join(",")
            ))?;
            let waits = BTreeSet::from_iter(
                rows.into_iter()
                    .filter_map(|row| <[String; 2]>::try_from(row).ok().map(Into::into)),
            );
            polls = if waits == self.waits { polls + 1 } else { 1 };
            self.waits = waits;
            let mut unexplained = busy;
            unexplained.retain(|process| self.waits.iter().all(|(waiter, _)| waiter != process));
            if polls >= PATIENT_POLLS {
                // The server names no blocker of a safe snapshot while it remembers an earlier transaction of the waiter.
                let waiters = self
                    .ask("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SafeSnapshot'")?
                    .concat();
                unexplained.retain(|process| !waiters.contains(process));
            }
            if polls >= QUIET_POLLS && self.reports.1.is_empty() && unexplained.is_empty() {
                return Ok(finished);
            }
        }
        Err(Error::Server(
            KIND,
            "a statement neither finished nor waited for a lock".into(),
        ))
    }

    fn peek(&mut self, query: &Query) -> Result<Reply, Error> {
        self.live.runtime.block_on(within(
            GIVE_UP,
            KIND,
            execute(&self.monitor, &self.model, query),
        ))
    }
}

impl Stage for PostgresqlDatabase {
    type Error = Error;

    fn send(&mut self, conn: u32, statement: Statement) -> Result<(), Error> {
        self.submit(conn, &Query::new(statement, []))
    }

    fn disconnect(&mut self, conn: u32) -> Result<(), Error> {
        self.close(conn)
    }

    fn wait(&mut self, duration: Duration) -> Result<(), Error> {
        self.live.sleep(duration)
    }

    fn settle(&mut self) -> Result<Vec<(u32, Reply)>, Error> {
        Ok(self
            .finish()?
            .into_iter()
            .map(|done| (done.session, done.reply))
            .collect())
    }

    fn waiting(&self) -> Vec<Waiting> {
        let number = |process: &String| {
            self.sessions
                .iter()
                .find(|(_, session)| session.process == *process)
                .map(|(number, _)| *number)
        };
        let waits = self.waits.iter().filter_map(|(waiter, blocker)| {
            Some(Waiting {
                conn: number(waiter)?,
                behind: number(blocker)?,
                wants: "a lock".to_owned(),
            })
        });
        waits.collect()
    }
}

impl Drop for PostgresqlDatabase {
    fn drop(&mut self) {
        let removal = format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", self.name);
        let removed = self
            .live
            .runtime
            .block_on(async { ask(&self.address.connect(None).await?, &removal).await });
        if let Err(error) = removed {
            eprintln!(
                "warning: the database {} may be left behind: {error}",
                self.name
            );
        }
    }
}
