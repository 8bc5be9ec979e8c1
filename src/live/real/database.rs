//! A throw-away database, its sessions, and the knowledge of which of them wait for a lock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use locklab_models::servers::mysql::{ErrorCode, Query, Reply, Statement, Verb};
use mysql_async::Conn;
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::{FromRow, Queryable};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::confine::confine;
use super::mysql::{Address, broken, execute};
use super::sessions::{Finished, Sessions};
use super::{Error, Kind, Live, fresh_name, within};
use crate::live::script::mysql::{Stage, Waiting};

const POLL: Duration = Duration::from_millis(1);
/// The same waits must be seen this many times in a row: the server's tables are not a snapshot.
const QUIET_POLLS: u32 = 3;
/// InnoDB looks for deadlocks in the background, at least once a second.
const DETECTOR: Duration = Duration::from_millis(1500);
/// A foreign key names a table that comes later.
const NO_PARENT_TABLE: ErrorCode = ErrorCode(1824);
const GIVE_UP: Duration = Duration::from_secs(20);

/// Row locks and named locks have separate deadlock detectors, so their waiters get separate names.
/// A waiter's thread is read from its table lock: a row lock that was moved names the mover's.
pub(crate) const WAITS: &str = "
    SELECT t.thread_id, CONCAT('trx ', requesting_engine_transaction_id),
           CONCAT('trx ', blocking_engine_transaction_id)
    FROM performance_schema.data_lock_waits
    JOIN performance_schema.data_locks t
      ON t.engine_transaction_id = requesting_engine_transaction_id AND t.lock_type = 'TABLE'
    UNION ALL
    SELECT w.owner_thread_id, CONCAT('thread ', w.owner_thread_id), CONCAT('thread ', h.owner_thread_id)
    FROM performance_schema.metadata_locks w
    JOIN performance_schema.metadata_locks h USING (object_type, object_name)
    WHERE object_type = 'USER LEVEL LOCK' AND w.lock_status = 'PENDING' AND h.lock_status = 'GRANTED'";

/// The waiting thread, the one in its way, and the lock in words.
const WANTED_LOCKS: &str = "
    SELECT requesting_thread_id, blocking_thread_id,
           CONCAT_WS(' ', lock_mode, 'on', CONCAT_WS('.', object_name, index_name), CONCAT('(', lock_data, ')'))
    FROM performance_schema.data_lock_waits
    JOIN performance_schema.data_locks ON engine_lock_id = requesting_engine_lock_id
    UNION
    SELECT w.owner_thread_id, h.owner_thread_id, 'a named lock'
    FROM performance_schema.metadata_locks w
    JOIN performance_schema.metadata_locks h USING (object_type, object_name)
    WHERE object_type = 'USER LEVEL LOCK' AND w.lock_status = 'PENDING' AND h.lock_status = 'GRANTED'";

/// The waiting thread, and the two ends of its edge in the graph of waits.
pub(crate) type Wait = (u64, String, String);

/// A database of its own on a real MySQL, dropped with this value. Sessions are numbered by the
/// caller, and open at their first statement.
pub struct Database {
    live: Live,
    address: Address,
    name: String,
    monitor: Conn,
    sessions: BTreeMap<u32, Session>,
    reports: (UnboundedSender<Report>, UnboundedReceiver<Report>),
    finished: Vec<Finished>,
    /// Waits that have already been seen to last.
    settled: BTreeSet<Wait>,
    waiting: Vec<Waiting>,
}

struct Session {
    connection_id: u32,
    thread_id: u64,
    /// The connection closes once this is gone and its statements have run.
    statements: Option<UnboundedSender<String>>,
    unanswered: usize,
}

enum Report {
    Finished(Result<Finished, Error>),
    Closed(u32),
}

/// With the name of a schema left in it, a statement would reach the user's own data.
fn confined(statement: Statement) -> Result<Option<Statement>, Error> {
    statement
        .confined()
        .map_err(|error| Error::Refused(error.message))
}

impl Live {
    /// Creates a database, and runs its set-up.
    pub fn database(&self, setup: &[Statement]) -> Result<Database, Error> {
        self.go_on()?;
        let address = self.mysql.as_ref().ok_or(Error::NoUrl(Kind::Mysql))?;
        let mut database = Database {
            live: self.clone(),
            address: address.clone(),
            name: fresh_name(),
            monitor: self.runtime.block_on(address.connect(None))?,
            sessions: BTreeMap::new(),
            reports: unbounded_channel(),
            finished: Vec::new(),
            settled: BTreeSet::new(),
            waiting: Vec::new(),
        };
        let name = database.name.clone();
        database.manage(&format!(
            "CREATE DATABASE {name} COLLATE utf8mb4_0900_ai_ci"
        ))?;
        database.manage(&format!("USE {name}"))?;
        for statement in setup {
            self.go_on()?;
            database.set_up(*statement)?;
        }
        // What the set-up has SET must not bear on what this connection reads later.
        let reopened = self.runtime.block_on(address.connect(Some(&name)))?;
        database.monitor = reopened;
        Ok(database)
    }
}

impl Database {
    /// Its name on the server.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn monitor<T: FromRow + Send + 'static>(
        &mut self,
        sql: &str,
    ) -> Result<Vec<T>, Error> {
        let asking = async { self.monitor.query(sql).await.map_err(broken) };
        self.live
            .runtime
            .block_on(within(GIVE_UP, Kind::Mysql, asking))
    }

    fn manage(&mut self, sql: &str) -> Result<(), Error> {
        self.monitor::<mysql_async::Row>(sql).map(drop)
    }

    /// Reads committed state, outside every session.
    pub fn peek(&mut self, query: &Query) -> Result<Reply, Error> {
        self.read(&self.text_of(query)?)
    }

    fn text_of(&self, query: &Query) -> Result<String, Error> {
        let statement = confined(query.statement)?
            .ok_or_else(|| Error::Refused(format!("{query} is only for a set-up")))?;
        let is_bare_expression = Statement::parse(statement.text()) != Ok(statement);
        let select = if is_bare_expression { "SELECT " } else { "" };
        let query = Query {
            statement,
            ..query.clone()
        };
        confine(&format!("{select}{query}"), &self.name)
    }

    /// Runs a statement of the set-up, as leniently as the model does.
    fn set_up(&mut self, statement: Statement) -> Result<(), Error> {
        let Some(statement) = confined(statement)? else {
            return Ok(());
        };
        let sql = confine(statement.text(), &self.name)?;
        let mut reply = self.read(&sql)?;
        match reply {
            // Hibernate drops foreign keys before their tables exist.
            Reply::Error(ErrorCode::UNKNOWN_TABLE) if statement.verb() == Verb::Other => {
                return Ok(());
            }
            Reply::Error(NO_PARENT_TABLE) => {
                self.manage("SET foreign_key_checks = 0")?;
                reply = self.read(&sql)?;
                self.manage("SET foreign_key_checks = 1")?;
            }
            _ => {}
        }
        match reply {
            Reply::Error(code) => Err(Error::Server(Kind::Mysql, format!("{sql}: {code}"))),
            // The set-up may have begun a transaction.
            _ => self.manage("COMMIT"),
        }
    }

    pub(super) fn read(&mut self, sql: &str) -> Result<Reply, Error> {
        let asking = execute(&mut self.monitor, sql);
        self.live
            .runtime
            .block_on(within(GIVE_UP, Kind::Mysql, asking))
    }

    /// Sends a statement. Its reply comes from [`Database::finish`].
    pub(super) fn submit(&mut self, session: u32, query: &Query) -> Result<(), Error> {
        let sql = self.text_of(query)?;
        if !self.sessions.contains_key(&session) {
            let opened = self.live.runtime.block_on(self.open(session))?;
            self.sessions.insert(session, opened);
        }
        let open = self.sessions.get_mut(&session).filter(|session| {
            (session.statements.as_ref()).is_some_and(|statements| statements.send(sql).is_ok())
        });
        let closed = || Error::Refused("a statement was sent on a closed connection".into());
        open.ok_or_else(closed)?.unanswered += 1;
        Ok(())
    }

    async fn open(&self, number: u32) -> Result<Session, Error> {
        let mut conn = self.address.connect(Some(&self.name)).await?;
        let asking = async {
            conn.query_first("SELECT PS_CURRENT_THREAD_ID()")
                .await
                .map_err(broken)
        };
        let thread_id = within(GIVE_UP, Kind::Mysql, asking)
            .await?
            .unwrap_or_default();
        let connection_id = conn.id();
        let (statements, mut queue) = unbounded_channel::<String>();
        let reports = self.reports.0.clone();
        tokio::spawn(async move {
            while let Some(sql) = queue.recv().await {
                let finished = execute(&mut conn, &sql).await.map(|reply| Finished {
                    session: number,
                    reply,
                    in_transaction: (conn.last_ok_packet()).is_some_and(|ok| {
                        ok.status_flags()
                            .contains(StatusFlags::SERVER_STATUS_IN_TRANS)
                    }),
                });
                if reports.send(Report::Finished(finished)).is_err() {
                    break;
                }
            }
            // The socket closes even if the goodbye fails, and nobody may be left to tell.
            let _ = conn.disconnect().await;
            let _ = reports.send(Report::Closed(number));
        });
        Ok(Session {
            connection_id,
            thread_id,
            statements: Some(statements),
            unanswered: 0,
        })
    }

    /// Closes a session, after the statements that it has sent.
    pub(super) fn close(&mut self, session: u32) -> Result<(), Error> {
        let Some(session) = self.sessions.get_mut(&session) else {
            return Ok(());
        };
        session.statements = None;
        // MySQL ends a wait for a named lock when the socket closes, but the driver cannot close
        // one in mid-statement.
        let (waiter, id) = (
            format!("thread {}", session.thread_id),
            session.connection_id,
        );
        if self
            .settled
            .iter()
            .any(|(_, waiting, _)| *waiting == waiter)
        {
            self.manage(&format!("KILL QUERY {id}"))?;
            self.settled.clear();
        }
        Ok(())
    }

    /// Waits until every statement has finished or waits for a lock, and every closed session is
    /// gone. Returns the replies since the last time, in the order in which they came.
    pub(super) fn finish(&mut self) -> Result<Vec<Finished>, Error> {
        let start = Instant::now();
        let (mut previous, mut polls, mut since) = (BTreeSet::new(), 0, start);
        while start.elapsed() < GIVE_UP {
            self.live.go_on()?;
            while let Ok(report) = self.reports.1.try_recv() {
                self.take(report)?;
                polls = 0;
            }
            let busy: BTreeSet<u64> = (self.sessions.values())
                .filter(|session| session.unanswered > 0 || session.statements.is_none())
                .map(|session| session.thread_id)
                .collect();
            if busy.is_empty() {
                self.settled.clear();
                return Ok(std::mem::take(&mut self.finished));
            }
            // Those who were blocked before are most likely blocked still.
            let known = polls == 0 && busy.is_subset(&waiters(&self.settled));
            if !known && let Some(report) = self.listen() {
                self.take(report)?;
                polls = 0;
                continue;
            }
            let mut waits: BTreeSet<Wait> = self.monitor(WAITS)?.into_iter().collect();
            waits.retain(|(thread, ..)| busy.contains(thread));
            if waits != previous {
                (polls, since) = (0, Instant::now());
            }
            polls += 1;
            let all_wait = busy == waiters(&waits);
            let lasting =
                polls >= QUIET_POLLS && (since.elapsed() > DETECTOR || !has_cycle(&waits));
            if all_wait && self.reports.1.is_empty() && (lasting || waits.is_subset(&self.settled))
            {
                self.settled = waits;
                return Ok(std::mem::take(&mut self.finished));
            }
            previous = waits;
        }
        let stuck = "a statement neither finished nor waited for a lock";
        Err(Error::Server(Kind::Mysql, stuck.into()))
    }

    fn listen(&mut self) -> Option<Report> {
        let listening = async { tokio::time::timeout(POLL, self.reports.1.recv()).await };
        self.live.runtime.block_on(listening).ok()?
    }

    fn take(&mut self, report: Report) -> Result<(), Error> {
        match report {
            Report::Finished(finished) => {
                let finished = finished?;
                self.sessions
                    .entry(finished.session)
                    .and_modify(|session| session.unanswered -= 1);
                self.finished.push(finished);
            }
            // Its locks are free only once its thread has ended.
            Report::Closed(number) => {
                let thread = self
                    .sessions
                    .remove(&number)
                    .map_or(0, |session| session.thread_id);
                let alive =
                    format!("SELECT 1 FROM performance_schema.threads WHERE thread_id = {thread}");
                let start = Instant::now();
                while !self.monitor::<u8>(&alive)?.is_empty() {
                    if start.elapsed() > GIVE_UP {
                        return Err(Error::Server(
                            Kind::Mysql,
                            "a closed session did not end".into(),
                        ));
                    }
                    self.live.sleep(POLL)?;
                }
            }
        }
        Ok(())
    }

    fn describe_waits(&mut self) -> Result<Vec<Waiting>, Error> {
        if self.settled.is_empty() {
            return Ok(Vec::new());
        }
        let waits: Vec<(u64, u64, String)> = self.monitor(WANTED_LOCKS)?;
        let number = |thread| {
            let mut sessions = self.sessions.iter();
            sessions.find_map(|(number, session)| (session.thread_id == thread).then_some(*number))
        };
        let numbered = |(waiter, blocker, wants)| {
            Some(Waiting {
                conn: number(waiter)?,
                behind: number(blocker)?,
                wants,
            })
        };
        Ok(waits.into_iter().filter_map(numbered).collect())
    }
}

impl Sessions for Database {
    fn submit(&mut self, session: u32, query: &Query) -> Result<(), Error> {
        Database::submit(self, session, query)
    }

    fn close(&mut self, session: u32) -> Result<(), Error> {
        Database::close(self, session)
    }

    fn finish(&mut self) -> Result<Vec<Finished>, Error> {
        Database::finish(self)
    }

    fn peek(&mut self, query: &Query) -> Result<Reply, Error> {
        Database::peek(self, query)
    }
}

impl Stage for Database {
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
        let finished = self.finish()?.into_iter();
        self.waiting = self.describe_waits()?;
        Ok(finished.map(|done| (done.session, done.reply)).collect())
    }

    fn waiting(&self) -> Vec<Waiting> {
        self.waiting.clone()
    }
}

fn waiters(waits: &BTreeSet<Wait>) -> BTreeSet<u64> {
    waits.iter().map(|(thread, ..)| *thread).collect()
}

/// Drops edges that lead to one who does not wait, until only cycles can be left.
pub(crate) fn has_cycle(waits: &BTreeSet<Wait>) -> bool {
    let mut edges: Vec<_> = waits.iter().collect();
    loop {
        let waiters: BTreeSet<_> = edges.iter().map(|(_, waiter, _)| waiter).collect();
        let before = edges.len();
        edges.retain(|(_, _, holder)| waiters.contains(holder));
        if edges.len() == before {
            return before > 0;
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        for session in std::mem::take(&mut self.sessions).into_values() {
            if session.unanswered > 0 {
                // It fails only if the session has ended by itself.
                let _ = self.manage(&format!("KILL {}", session.connection_id));
            }
        }
        let removal = format!("DROP DATABASE IF EXISTS {}", self.name);
        let removed = self.manage(&removal).or_else(|_| {
            self.monitor = self.live.runtime.block_on(self.address.connect(None))?;
            self.manage(&removal)
        });
        if let Err(error) = removed {
            eprintln!(
                "warning: the database {} may be left behind: {error}",
                self.name
            );
        }
    }
}
