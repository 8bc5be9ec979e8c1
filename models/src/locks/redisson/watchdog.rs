//! Redisson's watchdog: one timer in each process renews all its locks. It never tells a holder
//! that a lock is lost, and it stops when the process does.

use std::time::Duration;

use locklab_sim::{Addr, Host};
use smol_str::SmolStr;

use super::markers_key;
use super::sending::{Resend, send};
use crate::App;
use crate::clients::RedisClient;
use crate::scripts::{RENEW, RENEW_READ};
use crate::servers::redis::{Command, Redis, Reply};

pub(super) const LEASE_MS: i64 = 30_000;
const RENEW_EVERY: Duration = Duration::from_millis(LEASE_MS as u64 / 3);

/// A lock and a thread that has won it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Holding {
    pub key: SmolStr,
    pub is_read: bool,
    pub owner: SmolStr,
}

#[derive(Clone, Hash)]
struct Entry {
    holding: Holding,
    /// How often the thread has entered.
    count: u32,
    /// If not, the thread was interrupted, and only a renewal will show whether it won.
    has_won: bool,
}

#[derive(Default, Hash)]
struct Renewals {
    /// By key, and for each key the earliest first.
    entries: Vec<Entry>,
    running: bool,
}

pub(super) fn register(app: &App, holding: Holding, has_won: bool) {
    app.host().shared(|Renewals { entries, running }| {
        match entries.iter_mut().find(|entry| entry.holding == holding) {
            Some(entry) if entry.has_won => entry.count += 1,
            Some(entry) => entry.has_won = has_won,
            None => {
                let at = entries.partition_point(|entry| entry.holding.key <= holding.key);
                entries.insert(
                    at,
                    Entry {
                        holding,
                        count: 1,
                        has_won,
                    },
                );
            }
        }
        if !std::mem::replace(running, true) {
            app.host()
                .daemon(renew, (app.redis_client().server(), app.stack().replicas));
        }
    });
}

pub(super) fn unregister(app: &App, holding: &Holding) {
    app.host().shared(|Renewals { entries, .. }| {
        entries.retain_mut(|entry| {
            entry.count -= u32::from(entry.holding == *holding);
            entry.count > 0
        });
    });
}

async fn renew(host: Host, (server, replicas): (Addr<Redis>, u32)) {
    let redis = RedisClient::new(&host, server);
    while host.sleep(RENEW_EVERY).await.is_ok() {
        let due = host.shared(|renewals: &mut Renewals| {
            renewals.running = !renewals.entries.is_empty();
            renewals.entries.clone()
        });
        if due.is_empty() {
            return;
        }
        let mut done = None;
        for Entry {
            holding, has_won, ..
        } in &due
        {
            // Only the earliest thread of a lock is renewed, so one that has lost it costs the holder a round.
            if !holding.is_read && done == Some(&holding.key) {
                continue;
            }
            // A failed renewal is logged, and the next round still runs.
            let is_lost = send(&redis, replicas, Box::new(script(holding)), Resend::Always).await
                == Ok(Reply::Int(0));
            if is_lost {
                host.shared(|Renewals { entries, .. }| {
                    entries.retain(|entry| entry.holding != *holding)
                });
            }
            if !holding.is_read && (*has_won || !is_lost) {
                done = Some(&holding.key);
            }
        }
    }
}

fn script(
    Holding {
        key,
        is_read,
        owner,
    }: &Holding,
) -> Command {
    let args = [LEASE_MS.into(), owner.into()];
    if *is_read {
        Command::eval(&RENEW_READ, [key.into(), markers_key(key)], args)
    } else {
        Command::eval(&RENEW, [key.into()], args)
    }
}
