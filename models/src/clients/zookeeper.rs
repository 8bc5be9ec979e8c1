//! A ZooKeeper client after Curator: one session a process, kept alive by pings.

use std::time::Duration;

use locklab_sim::{Addr, Conn, Failure, Host, Semaphore};

use crate::error::{Error, Result};
use crate::servers::zookeeper::{
    Operation, Reply, Request, SESSION_TIMEOUT, SessionId, Zookeeper, Zxid,
};

const PING_EVERY: Duration = Duration::from_secs(10);
const SILENCE_MAX: Duration = Duration::from_millis(SESSION_TIMEOUT.as_millis() as u64 * 2 / 3);

#[derive(Default, Hash)]
struct Shared {
    /// Counts the sessions that have expired.
    session: u32,
    conn: Option<Conn<Zookeeper>>,
    pinging: bool,
    watchers: Vec<(Zxid, Semaphore)>,
}

/// A handle to the process's one session.
#[derive(Clone, Copy, Hash)]
pub struct ZookeeperClient(pub Addr<Zookeeper>);

impl ZookeeperClient {
    /// Sends an operation once. If the session has expired it fails, and the next opens a new one.
    pub async fn call(self, host: &Host, operation: Operation) -> Result<Reply> {
        let (serial, mut conn) = host.shared(|shared: &mut Shared| {
            if !std::mem::replace(&mut shared.pinging, true) {
                host.daemon(ping, self);
            }
            shared.conn.take_if(|conn| !conn.is_open(host));
            let conn = shared.conn.get_or_insert_with(|| {
                let conn = host.connect(self.0);
                host.daemon(listen, conn.share());
                conn
            });
            (shared.session, conn.share())
        });
        let (client, life) = (host.node(), host.life());
        let request = Request(
            SessionId {
                client,
                life,
                serial,
            },
            operation,
        );
        match host.timeout(SILENCE_MAX, conn.call(host, request)).await {
            Ok(Reply::SessionExpired) => {
                host.shared(|shared: &mut Shared| shared.session = shared.session.max(serial + 1));
                Err(Error::other("the ZooKeeper session has expired"))
            }
            Err(Failure::TimedOut) => {
                conn.close(host);
                Err(Failure::TimedOut.into())
            }
            answered => Ok(answered?),
        }
    }

    /// Runs `set_watch`, and if it says that `child` exists, waits for up to `limit` until that goes
    /// or the connection does.
    pub async fn await_deletion(
        self,
        host: &Host,
        child: Zxid,
        limit: Duration,
        set_watch: Operation,
    ) -> Result<()> {
        let fired = Semaphore::new(host, 0);
        host.shared(|shared: &mut Shared| shared.watchers.push((child, fired)));
        let result = match self.call(host, set_watch).await {
            Ok(Reply::Ok) => match host.timeout(limit, fired.acquire(host)).await {
                Ok(()) | Err(Failure::TimedOut) => Ok(()),
                Err(failure) => Err(failure.into()),
            },
            other => other.map(drop),
        };
        host.shared(|shared: &mut Shared| shared.watchers.retain(|(_, other)| *other != fired));
        result
    }
}

async fn ping(host: Host, client: ZookeeperClient) {
    while host.sleep(PING_EVERY).await.is_ok() {
        let _tried_again_soon = client.call(&host, Operation::Ping).await;
    }
}

async fn listen(host: Host, mut conn: Conn<Zookeeper>) {
    loop {
        let event = conn.receive(&host).await;
        host.shared(|shared: &mut Shared| {
            // Every watcher hears of a lost connection, and looks again.
            let concerned =
                |(child, _): &mut (Zxid, _)| event.is_err() || event == Ok(Reply::Deleted(*child));
            for (_, fired) in shared.watchers.extract_if(.., concerned) {
                fired.release(&host);
            }
        });
        if event.is_err() {
            return;
        }
    }
}
