//! Redisson's pub/sub service: one connection a process, one subscription a channel, and one wake
//! permit for each message, however many threads wait.

use std::collections::BTreeMap;
use std::time::Duration;

use locklab_sim::{Addr, Conn, Failure, Host, Semaphore, Span};
use smol_str::SmolStr;

use crate::error::Result;
use crate::servers::redis::{Redis, Reply, command};

const RECONNECT_FIRST: Duration = Duration::from_millis(100);
const RECONNECT_MAX: Duration = Duration::from_secs(10);

#[derive(Default, Hash)]
struct Service {
    /// Set while the listener runs.
    conn: Option<Conn<Redis>>,
    channels: BTreeMap<SmolStr, Entry>,
    /// Whether the server has confirmed anything on this connection.
    connected: bool,
}

#[derive(Clone, Copy, Hash)]
struct Entry {
    users: u32,
    wake: Semaphore,
    /// A turnstile, which opens when the server confirms the subscription.
    confirmed: Semaphore,
}

/// One thread's share in its process's subscription to a channel.
#[must_use = "a subscription ends only by `Subscription::leave`"]
pub struct Subscription<'a> {
    host: &'a Host,
    channel: SmolStr,
    entry: Entry,
}

impl<'a> Subscription<'a> {
    /// Joins the subscription, or starts it. Messages can be missed until [`Self::confirmed`].
    pub fn join(host: &'a Host, server: Addr<Redis>, channel: SmolStr) -> Subscription<'a> {
        let entry = host.shared(|service: &mut Service| {
            let conn = service.conn.get_or_insert_with(|| {
                let conn = host.connect(server);
                host.daemon(listen, (server, conn.share(host)));
                conn
            });
            let entry = service.channels.entry(channel.clone()).or_insert_with(|| {
                let (wake, confirmed) = (Semaphore::new(host, 0), Semaphore::new(host, 0));
                host.daemon(subscribe, (conn.share(host), channel.clone(), confirmed));
                Entry {
                    users: 0,
                    wake,
                    confirmed,
                }
            });
            entry.users += 1;
            *entry
        });
        Subscription {
            host,
            channel,
            entry,
        }
    }

    /// Whether the server confirmed the subscription within `limit`.
    pub async fn confirmed(&self, limit: Duration) -> Result<bool> {
        let passed = self.take(self.entry.confirmed, limit).await?;
        if passed {
            self.entry.confirmed.release(self.host);
        }
        Ok(passed)
    }

    /// Sleeps until this thread gets a wake permit, for at most `limit`. Returns whether it did.
    pub async fn sleep(&self, limit: Duration) -> Result<bool> {
        self.take(self.entry.wake, limit).await
    }

    async fn take(&self, semaphore: Semaphore, limit: Duration) -> Result<bool> {
        match self.host.timeout(limit, semaphore.acquire(self.host)).await {
            Ok(()) => Ok(true),
            Err(Failure::TimedOut) => Ok(false),
            Err(failure) => Err(failure.into()),
        }
    }

    /// The last to leave unsubscribes, and unused permits are discarded.
    pub fn leave(self) {
        let Subscription {
            host,
            channel,
            entry,
        } = self;
        host.shared(|service: &mut Service| {
            let Some(shared) = service.channels.get_mut(&channel) else {
                return;
            };
            shared.users -= 1;
            if let (0, Some(conn)) = (shared.users, &mut service.conn) {
                service.channels.remove(&channel);
                entry.wake.drain(host);
                entry.confirmed.drain(host);
                conn.tidy(host, command!["UNSUBSCRIBE", channel]);
            }
        });
    }
}

async fn subscribe(host: Host, (mut conn, channel, confirmed): (Conn<Redis>, SmolStr, Semaphore)) {
    // All its users may have left before this task began; the UNSUBSCRIBE is then already sent.
    let is_current = |service: &mut Service| {
        (service.channels.get(&channel)).is_some_and(|entry| entry.confirmed == confirmed)
    };
    if host.shared(is_current)
        && conn
            .call(&host, command!["SUBSCRIBE", &channel])
            .await
            .is_ok()
    {
        host.shared(|service: &mut Service| {
            service.connected = true;
            if is_current(service) {
                confirmed.release(&host);
            }
        });
    }
}

/// Reconnecting resubscribes but wakes nobody: what was published meanwhile is lost.
async fn listen(host: Host, (server, mut conn): (Addr<Redis>, Conn<Redis>)) {
    let mut delay = RECONNECT_FIRST;
    loop {
        while let Ok(Reply::Message { channel, .. }) = conn.receive(&host).await {
            let entry =
                host.shared(|service: &mut Service| service.channels.get(&channel).copied());
            entry.inspect(|entry| entry.wake.release(&host));
        }
        if host.shared(|service: &mut Service| std::mem::take(&mut service.connected)) {
            delay = RECONNECT_FIRST;
        }
        let (min, max) = (delay / 2, delay);
        let _daemons_are_not_interrupted = host
            .sleep(host.jitter("reconnect", Span { min, max }))
            .await;
        delay = RECONNECT_MAX.min(delay * 2);
        let fresh = host.shared(|service: &mut Service| {
            service.conn = (!service.channels.is_empty()).then(|| host.connect(server));
            let conn = service.conn.as_ref()?;
            for (channel, entry) in &service.channels {
                host.daemon(
                    subscribe,
                    (conn.share(&host), channel.clone(), entry.confirmed),
                );
            }
            Some(conn.share(&host))
        });
        let Some(fresh) = fresh else { return };
        conn = fresh;
    }
}
