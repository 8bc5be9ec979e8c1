//! Redisson's watchdog: one timer in each process renews all its locks. It never tells a holder
//! that a lock is lost, and it stops when the process does.

use std::collections::BTreeMap;
use std::time::Duration;

use locklab_sim::{Addr, Host};
use smol_str::SmolStr;

use super::redisson::reached_a_replica;
use crate::App;
use crate::clients::RedisClient;
use crate::scripts::RENEW;
use crate::servers::redis::{Command, Redis, Reply};

pub(super) const LEASE_MS: i64 = 30_000;
const RENEW_EVERY: Duration = Duration::from_millis(LEASE_MS as u64 / 3);

#[derive(Default, Hash)]
struct Renewals {
    /// How often each owner has entered each lock.
    entries: BTreeMap<(SmolStr, SmolStr), u32>,
    running: bool,
}

pub(super) fn register(app: &App, key: &SmolStr, owner: SmolStr) {
    app.host().shared(|renewals: &mut Renewals| {
        *renewals.entries.entry((key.clone(), owner)).or_default() += 1;
        if !std::mem::replace(&mut renewals.running, true) {
            (app.host()).daemon(renew, (app.redis_client().server(), app.stack().replicas));
        }
    });
}

pub(super) fn unregister(app: &App, key: &SmolStr, owner: SmolStr) {
    app.host().shared(|Renewals { entries, .. }| {
        let entry = (key.clone(), owner);
        if let Some(count @ 2..) = entries.remove(&entry) {
            entries.insert(entry, count - 1);
        }
    });
}

async fn renew(host: Host, (server, replicas): (Addr<Redis>, u32)) {
    let redis = RedisClient::new(&host, server);
    while host.sleep(RENEW_EVERY).await.is_ok() {
        let due: Vec<_> = host.shared(|renewals: &mut Renewals| {
            renewals.running = !renewals.entries.is_empty();
            renewals.entries.keys().cloned().collect()
        });
        if due.is_empty() {
            return;
        }
        for entry in due {
            let script = Command::eval(
                &RENEW,
                [(&entry.0).into()],
                [LEASE_MS.into(), (&entry.1).into()],
            );
            // A failed renewal is logged, and the next round still runs.
            if redis.send(script).await == Ok(Reply::Int(0)) {
                host.shared(|renewals: &mut Renewals| renewals.entries.remove(&entry));
            }
            let _logged = reached_a_replica(&redis, replicas).await;
        }
    }
}
