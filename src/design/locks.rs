//! One entry for each lock. Every lock works with every workload, in every placement.

use std::sync::Arc;

use locklab_models::clients::{Pool, Propagation};
use locklab_models::locks::*;
use locklab_models::servers::database::Dialect;
use locklab_models::settings::{BACKOFF, BadValue, PERMITS, Settings, UNLOCK};
use locklab_models::{AnyLock, Fencing, Lock};

type Made = Result<Option<Arc<dyn AnyLock>>, BadValue>;

/// A lock of the catalogue.
pub struct LockEntry {
    /// As `--strategy` and a `lock` step take it.
    pub name: &'static str,
    /// What it is, in a line.
    pub about: &'static str,
    /// The database that has it, if only one does.
    pub database: Option<Dialect>,
    /// Whether it is meant to keep out other processes too.
    pub(crate) is_shared: bool,
    /// Gives `None` for the strategy `none`.
    pub(crate) make: fn(&Settings) -> Made,
}

const fn entry(name: &'static str, about: &'static str, make: fn(&Settings) -> Made) -> LockEntry {
    LockEntry {
        name,
        about,
        database: None,
        is_shared: true,
        make,
    }
}

const fn only_on(database: Dialect, entry: LockEntry) -> LockEntry {
    LockEntry {
        database: Some(database),
        ..entry
    }
}

/// The names of the locks that a design on this database can take.
pub(crate) fn locks_on(database: Dialect) -> impl Iterator<Item = &'static str> {
    let usable = LOCKS
        .iter()
        .filter(move |lock| lock.database.is_none_or(|own| own == database));
    usable.map(|lock| lock.name)
}

const fn of_one_process(entry: LockEntry) -> LockEntry {
    LockEntry {
        is_shared: false,
        ..entry
    }
}

/// Only a scenario file's steps can name it: in the catalogue it would be a second `monitor`.
pub(crate) const LOCAL_LOCK: LockEntry = of_one_process(entry(
    "local-lock",
    "A fair ReentrantLock for each key, in each process",
    |_| made(LocalLock),
));

fn made(lock: impl Lock) -> Made {
    Ok(Some(Arc::new(lock)))
}

fn setnx(settings: &Settings, flaw: Option<Flaw>) -> Made {
    let backoff = settings.get(&BACKOFF, "10ms")?;
    made(Setnx { backoff, flaw })
}

fn redisson(settings: &Settings, lock: Redisson) -> Result<Redisson, BadValue> {
    let bare_unlock = settings.optional(&UNLOCK)?.unwrap_or(false);
    Ok(Redisson {
        bare_unlock,
        ..lock
    })
}

fn of_kind(settings: &Settings, kind: RedissonKind, watchdog: bool) -> Result<Redisson, BadValue> {
    redisson(
        settings,
        Redisson {
            kind,
            watchdog,
            ..Redisson::LEASED
        },
    )
}

fn semaphore(settings: &Settings, expirable: bool) -> Made {
    let permits = settings.get(&PERMITS, "1")?;
    made(RedissonSemaphore { permits, expirable })
}

fn lock_table(settings: &Settings, release: Release) -> Made {
    let backoff = settings.get(&BACKOFF, "10ms")?;
    made(LockTable { backoff, release })
}

/// All built-in locks.
#[rustfmt::skip]
pub const LOCKS: &[LockEntry] = &[
    of_one_process(entry("none", "No lock (the default)",
        |_| Ok(None))),
    of_one_process(entry("monitor", "Java's synchronized: one in each process, whatever the key",
        |_| made(Synchronized))),
    entry("setnx", "SET NX PX with a token, spin with backoff, compare-and-delete",
        |settings| setnx(settings, None)),
    entry("setnx-then-expire", "As setnx, but the expiry is a second command",
        |settings| setnx(settings, Some(Flaw::ThenExpire))),
    entry("setnx-bare-delete", "As setnx, but released by DEL, whoever holds it",
        |settings| setnx(settings, Some(Flaw::BareDelete))),
    entry("redisson", "RLock with a fixed lease; waiters are woken by pub/sub",
        |settings| made(redisson(settings, Redisson::LEASED)?)),
    entry("redisson-watchdog", "RLock with no lease: 30s, renewed every 10s",
        |settings| made(redisson(settings, Redisson { watchdog: true, ..Redisson::LEASED })?)),
    entry("redisson-spin", "RLock with exponential backoff in place of pub/sub",
        |settings| made(redisson(settings, Redisson { waiting: Waiting::Spin, ..Redisson::LEASED })?)),
    entry("pubsub-no-recheck", "A pub/sub lock that does not try again after subscribing",
        |settings| made(redisson(settings, Redisson { waiting: Waiting::PubSubWithoutRecheck, ..Redisson::LEASED })?)),
    entry("redisson-fenced", "RLock with a fencing token, stamped before the read and checked with the write",
        |settings| made(redisson(settings, Redisson { fencing: Some(Fencing::BeforeTheRead), ..Redisson::LEASED })?)),
    entry("redisson-fenced-write-only", "The fencing token is shown only with the write",
        |settings| made(redisson(settings, Redisson { fencing: Some(Fencing::WithTheWriteOnly), ..Redisson::LEASED })?)),
    entry("redisson-fair", "RLock whose waiters queue in Redis, and are served in order",
        |settings| made(of_kind(settings, RedissonKind::Fair, false)?)),
    entry("redisson-read", "The read half of a read-write lock: it keeps out only redisson-write",
        |settings| made(of_kind(settings, RedissonKind::Read, false)?)),
    entry("redisson-write", "The write half of a read-write lock",
        |settings| made(of_kind(settings, RedissonKind::Write, false)?)),
    entry("redisson-multi", "An RLock for each key of a list such as a,b, taken one by one",
        |settings| made(RedissonMulti(of_kind(settings, RedissonKind::Plain, false)?))),
    entry("redisson-semaphore", "RSemaphore: permits with no owner and no lease",
        |settings| semaphore(settings, false)),
    entry("redisson-expirable-semaphore", "RPermitExpirableSemaphore: permits with a lease, by the clients' clocks",
        |settings| semaphore(settings, true)),
    entry("redis-lock-registry", "Spring Integration's: a lock in the process, then a key that names the process",
        |_| made(RedisLockRegistry)),
    entry("redlock", "A majority of five independent Redis masters",
        |_| made(Redlock { delayed_restart: false })),
    entry("redlock-delayed-restart", "Redlock whose restarted masters stay out for one lease",
        |_| made(Redlock { delayed_restart: true })),
    entry("zookeeper", "Ephemeral sequential nodes; the 40s session is the lease",
        |_| made(ZookeeperLock { fencing: None })),
    entry("zookeeper-fenced", "ZooKeeper with the node's transaction id as a fencing token",
        |_| made(ZookeeperLock { fencing: Some(Fencing::BeforeTheRead) })),
    only_on(Dialect::Mysql, entry("named-lock", "MySQL's GET_LOCK on one pinned connection from a pool of its own",
        |_| made(NamedLock { pinned_from: Some(Pool::Locks) }))),
    only_on(Dialect::Mysql, entry("named-lock-shared-pool", "GET_LOCK on a connection from the work's pool, so the holder needs two",
        |_| made(NamedLock { pinned_from: Some(Pool::Work) }))),
    only_on(Dialect::Mysql, entry("named-lock-unpinned", "GET_LOCK and RELEASE_LOCK, each on whichever connection the pool gives",
        |_| made(NamedLock { pinned_from: None }))),
    only_on(Dialect::Postgresql, entry("advisory-lock", "PostgreSQL's pg_advisory_lock on one pinned connection from a pool of its own",
        |_| made(AdvisoryLock))),
    only_on(Dialect::Postgresql, entry("advisory-xact-lock", "pg_advisory_xact_lock, which ends with the open transaction, or else with one of its own",
        |_| made(AdvisoryTransactionLock))),
    entry("lock-table", "A row, inserted before the transaction with retries and deleted after it",
        |settings| lock_table(settings, Release::AfterTheTransaction)),
    entry("lock-table-release-joins", "The row is deleted inside the transaction, with REQUIRED",
        |settings| lock_table(settings, Release::Inside(Propagation::Required))),
    entry("lock-table-release-new", "The row is deleted inside the transaction, with REQUIRES_NEW",
        |settings| lock_table(settings, Release::Inside(Propagation::RequiresNew))),
];

/// What a lock becomes in a step that gives it no lease: Redisson then starts its watchdog.
#[rustfmt::skip]
pub(crate) const WITHOUT_A_LEASE: &[(&str, LockEntry)] = &[
    ("redisson-fair", entry("redisson-fair with the watchdog", "",
        |settings| made(of_kind(settings, RedissonKind::Fair, true)?))),
    ("redisson-read", entry("redisson-read with the watchdog", "",
        |settings| made(of_kind(settings, RedissonKind::Read, true)?))),
    ("redisson-write", entry("redisson-write with the watchdog", "",
        |settings| made(of_kind(settings, RedissonKind::Write, true)?))),
    ("redisson-multi", entry("redisson-multi with the watchdog", "",
        |settings| made(RedissonMulti(of_kind(settings, RedissonKind::Plain, true)?)))),
];
