//! A Redis client with Redisson's defaults for time-outs and retries.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::pin::pin;
use std::time::Duration;

use locklab_sim::{Addr, Conn, Failure, Host, NodeId, Span};

use super::lent::Lent;
use crate::error::{Error, Result};
use crate::notes::Hazard;
use crate::servers::redis::{Command, Redis, Reply};

/// One thread's connection to one Redis, borrowed from its process's unbounded pool.
pub struct RedisClient {
    pub(crate) host: Host,
    server: Addr<Redis>,
    conn: Cell<Option<Conn<Redis>>>,
    /// A command of this thread may still be on its way, or may have run twice.
    has_lost_a_reply: Cell<bool>,
    /// Lettuce has sent one of its commands twice.
    pub(super) has_resent: Cell<bool>,
    /// See [`Host::skips_waits`].
    may_skip_waits: bool,
    /// It uses the process's [`Common`] connection, and none from the pool.
    is_shared: bool,
}

/// The one connection of a process whose threads share it.
#[derive(Default, Hash)]
struct Common(Option<Conn<Redis>>);

/// Sorted, so that the order in which threads ended leaves no trace.
#[derive(Default, Hash)]
struct Idle(Vec<(NodeId, Conn<Redis>)>);

impl RedisClient {
    /// How long a reply may take.
    pub const TIMEOUT: Duration = Duration::from_secs(3);
    /// Sends after the first.
    pub const RETRIES: u32 = 4;

    /// A client of this process for `server`.
    pub fn new(host: &Host, server: Addr<Redis>) -> RedisClient {
        let (host, conn) = (host.clone(), Cell::new(None));
        RedisClient {
            may_skip_waits: host.skips_waits(),
            host,
            server,
            conn,
            has_lost_a_reply: Cell::new(false),
            has_resent: Cell::new(false),
            is_shared: false,
        }
    }

    /// A client whose commands mingle with those of the process's other threads.
    pub(crate) fn shared(host: &Host, server: Addr<Redis>) -> RedisClient {
        let mut client = RedisClient::new(host, server);
        client.is_shared = true;
        client
    }

    /// The server that it talks to.
    pub fn server(&self) -> Addr<Redis> {
        self.server
    }

    /// Sleeps before the retry of this number, from 0.
    pub async fn pause_before_retry(&self, retry: u32) -> Result<()> {
        let span = if retry == 0 {
            Span::millis(500, 1000)
        } else {
            Span::millis(1000, 2000)
        };
        Ok(self
            .host
            .sleep(self.host.jitter("retry delay", span))
            .await?)
    }

    /// Sends a command until a reply comes. One whose reply was lost runs twice.
    pub fn send(&self, command: Command) -> impl Future<Output = Result<Reply>> {
        let command = Box::new(command);
        self.resending(async move || self.send_boxed(Self::TIMEOUT, command.clone()).await)
    }

    /// Runs `batch` again whenever a reply of its does not come, up to [`Self::RETRIES`] times.
    pub(crate) async fn resending<T>(&self, batch: impl AsyncFn() -> Result<T>) -> Result<T> {
        let mut retry = 0;
        loop {
            match batch().await {
                Err(Error::Host(Failure::TimedOut)) if retry < Self::RETRIES => {
                    self.pause_before_retry(retry).await?
                }
                answered => return answered,
            }
            retry += 1;
        }
    }

    /// Sends a command once. After a time-out it may or may not have run, or may still run.
    pub fn send_once(&self, command: Command) -> impl Future<Output = Result<Reply>> {
        self.send_within(Self::TIMEOUT, command)
    }

    /// As [`RedisClient::send_once`], with another time-out.
    pub fn send_within(
        &self,
        limit: Duration,
        command: Command,
    ) -> impl Future<Output = Result<Reply>> {
        self.send_boxed(limit, Box::new(command))
    }

    /// A command is boxed at once, or each future on its way would carry room for it.
    pub(crate) async fn send_boxed(&self, limit: Duration, command: Box<Command>) -> Result<Reply> {
        let call = pin!(async {
            match self.call(command).await {
                // Redisson does not tell a command that its connection has gone.
                Err(Failure::Reset) => self.host.sleep(limit).await.and(Err(Failure::TimedOut)),
                answer => answer,
            }
        });
        let answer = self.host.timeout(limit, call).await;
        if answer == Err(Failure::TimedOut) {
            // A stuck connection goes back to the pool. The next command queues behind the late one,
            // unless another thread has taken that connection.
            let mut lent = Lent::from(&self.conn);
            let is_left = |conn: &mut Conn<Redis>| {
                conn.is_open(&self.host) && self.host.random("another connection", 2) == 1
            };
            if let Some(conn) = lent.value.take_if(is_left) {
                conn.close(&self.host);
            }
        }
        self.conclude(answer)
    }

    /// Sends a command once, and waits for however long.
    pub(super) async fn call(&self, command: Box<Command>) -> Result<Reply, Failure> {
        let mut lent = Lent::from(&self.conn);
        self.open(&mut lent.value)
            .call_boxed(&self.host, command, true)
            .await
    }

    /// Turns the end of a call into what the caller sees.
    pub(super) fn conclude(&self, answer: Result<Reply, Failure>) -> Result<Reply> {
        match answer {
            Ok(Reply::Error(text)) => Err(Error::Other(text)),
            Ok(reply) => Ok(reply),
            Err(failure) => {
                self.has_lost_a_reply.set(true);
                if failure == Failure::TimedOut {
                    self.host.note(Hazard::NoReply);
                }
                Err(failure.into())
            }
        }
    }

    pub(crate) fn has_lost_a_reply(&self) -> bool {
        self.has_lost_a_reply.get()
    }

    /// Sends a command and waits for nothing.
    pub fn post(&self, command: Command) {
        let mut lent = Lent::from(&self.conn);
        let _best_effort = self.open(&mut lent.value).post(&self.host, command);
    }

    /// As [`RedisClient::post`], for a command of which nobody can tell how late it arrives.
    pub(crate) fn tidy(&self, command: Command) {
        let mut lent = Lent::from(&self.conn);
        self.open(&mut lent.value).tidy(&self.host, command);
    }

    /// Whether this thread should give up on a lock that has refused it. It must wait in earnest if one
    /// of its own tries may have won.
    pub(crate) fn skips_waits(&self) -> bool {
        self.may_skip_waits && !self.has_lost_a_reply() && !self.has_resent.get()
    }

    fn open<'c>(&self, slot: &'c mut Option<Conn<Redis>>) -> &'c mut Conn<Redis> {
        let host = &self.host;
        if self.is_shared {
            return slot.insert(host.shared(|Common(conn)| {
                conn.take_if(|conn| !conn.is_open(host));
                conn.get_or_insert_with(|| host.connect(self.server))
                    .share()
            }));
        }
        let from_pool = || {
            host.ask_shared(|Idle(idle)| {
                let first = idle
                    .iter()
                    .position(|(server, _)| *server == self.server.node())?;
                Some(idle.remove(first).1)
            })
        };
        let conn = slot
            .take()
            .or_else(from_pool)
            .filter(|conn| conn.is_open(host));
        slot.insert(conn.unwrap_or_else(|| host.connect(self.server)))
    }
}

impl Hash for RedisClient {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&Lent::from(&self.conn).value, self.has_lost_a_reply.get()).hash(hasher);
        (self.may_skip_waits && self.has_resent.get()).hash(hasher);
    }
}

impl Drop for RedisClient {
    fn drop(&mut self) {
        let Some(conn) = self.conn.take().filter(|_| !self.is_shared) else {
            return;
        };
        // Only connections that are as good as new ones are kept.
        if self.has_lost_a_reply.get() {
            conn.close(&self.host);
        } else if let Some(conn) = conn.spare(&self.host) {
            self.host.ask_shared(|Idle(idle)| {
                let at = idle.partition_point(|(_, older)| older.id() < conn.id());
                idle.insert(at, (self.server.node(), conn));
            });
        }
    }
}
