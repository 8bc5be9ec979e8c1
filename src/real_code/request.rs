//! The handle that the user's code is given.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisResult};
use smol_str::SmolStr;
use tokio::sync::oneshot;

use super::mailbox::{Mailbox, Output};
use super::stream::Stream;

/// What tells one request from another, before it has done anything.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    /// From 0.
    pub index: u32,
    pub seed: u64,
    pub masters: usize,
}

/// One request's way to Redis, and to the checkers. Clone it to use it in another task.
#[derive(Clone)]
pub struct Request {
    pub(super) mailbox: Mailbox,
    pub(super) identity: Identity,
}

impl Request {
    /// Its number, from 1. Stories call the requests A, B, C and so on.
    pub fn number(&self) -> u32 {
        self.identity.index + 1
    }

    /// A seed for the code's own random numbers, such as a backoff's. It follows the run's seed.
    pub fn seed(&self) -> u64 {
        self.identity.seed
    }

    /// Opens a connection to Redis, with the defaults of redis-rs: a reply may take 500 ms.
    ///
    /// Once it has been reset it stays broken, as a real one does. Open another then.
    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        self.connect_with(AsyncConnectionConfig::new()).await
    }

    /// As [`Request::connect`], with another time-out, for one.
    pub async fn connect_with(
        &self,
        config: AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        multiplexed(self.stream(), config).await
    }

    /// Opens a connection to each of the independent masters that the setting `masters` asks for.
    pub async fn connect_masters(&self) -> RedisResult<Vec<MultiplexedConnection>> {
        let mut connections = Vec::new();
        for stream in self.master_streams() {
            connections.push(multiplexed(stream, AsyncConnectionConfig::new()).await?);
        }
        Ok(connections)
    }

    /// Opens a connection to Redis for subscriptions.
    pub async fn pubsub(&self) -> RedisResult<PubSub> {
        PubSub::new(&connection_info(), self.stream()).await
    }

    /// Opens a bare connection to Redis, for `MultiplexedConnection::new` of any version of redis-rs.
    pub fn stream(&self) -> Stream {
        Stream::open(&self.mailbox, 0)
    }

    /// As [`Request::stream`], to each master.
    pub fn master_streams(&self) -> Vec<Stream> {
        if self.identity.masters == 0 {
            let problem = "it connects to masters, and there are none: add .set(\"masters\", 5)";
            self.mailbox.complain(problem);
        }
        let servers = 1..=self.identity.masters;
        servers.map(|at| Stream::open(&self.mailbox, at)).collect()
    }

    /// Runs `work`, and tells the checkers that no other request may be in a section of this name
    /// meanwhile. Name it after the lock's key, and they also watch who holds that key.
    ///
    /// The section first takes the time of the setting `work`, so an empty one can be broken into
    /// too. The fault `slow` stretches it, and `throw` unwinds the request from inside it.
    pub fn critical_section<F: IntoFuture>(
        &self,
        name: &str,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let (mailbox, name) = (self.mailbox.clone(), SmolStr::new(name));
        async move {
            let (door, opened) = oneshot::channel();
            let _inside = Inside::new(mailbox, name, door);
            if let Ok(duration) = opened.await {
                // tokio would not wait at all for no time, and `cancel` needs a wait to strike in.
                tokio::time::sleep(duration.max(Duration::from_micros(1))).await;
            }
            work.await
        }
    }
}

fn connection_info() -> RedisConnectionInfo {
    RedisConnectionInfo::default().set_skip_set_lib_name()
}

async fn multiplexed(
    stream: Stream,
    config: AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let mailbox = stream.mailbox.clone();
    let (connection, driver) =
        MultiplexedConnection::new_with_config(&connection_info(), stream, config).await?;
    tokio::spawn(drive(driver, mailbox));
    Ok(connection)
}

/// redis-rs's `Client` aborts a connection's driver when the last clone is dropped, and so loses the
/// commands that are still queued. It offers nobody else that moment. But a driver that lives on
/// sends those commands and ends in one poll, so what that poll sends is taken back.
async fn drive(driver: impl Future<Output = ()>, mailbox: Mailbox) {
    let mut driver = pin!(driver);
    poll_fn(|cx| {
        let before = mailbox.open().outputs.len();
        ready!(driver.as_mut().poll(cx));
        let outputs = &mut mailbox.open().outputs;
        let is_sent = |output: &mut Output| matches!(output, Output::Send { .. });
        outputs.extract_if(before.., is_sent).for_each(drop);
        Poll::Ready(())
    })
    .await;
}

/// A section is left when its future ends or is dropped.
struct Inside(Mailbox, SmolStr);

impl Inside {
    fn new(mailbox: Mailbox, name: SmolStr, door: oneshot::Sender<Duration>) -> Inside {
        let mut contents = mailbox.open();
        let section = contents.doors.len();
        contents.doors.push(Some(door));
        contents.outputs.push(Output::Enter {
            section,
            name: name.clone(),
        });
        drop(contents);
        Inside(mailbox, name)
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        let name = self.1.clone();
        self.0.post(Output::Leave { name });
    }
}
