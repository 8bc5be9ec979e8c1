//! Settings: what `--set KEY=VALUE` changes.
//!
//! A design reads the settings that it uses while it is built. So one that was given and never read
//! is known to be ignored, and can be refused, with no table of what applies where.

mod load;
mod values;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

pub use load::{Rate, share_out};
use locklab_sim::Span;
pub use values::{DURATION_MAX, count, duration, flag, one_of, positive_duration, span};

use crate::clients::Isolation;
use crate::placement::Placement;
use crate::servers::redis::Eviction;
use crate::sql::Dialect;

/// A setting's name, and how its text is read.
pub struct Setting<'a, T> {
    /// As `--set` takes it.
    pub name: &'a str,
    /// What it means, in a line.
    pub about: &'a str,
    /// The error says what was expected.
    pub parse: fn(&str) -> Result<T, String>,
}

/// A value that does not fit its setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value}: {expected}")]
pub struct BadValue {
    /// The setting.
    pub name: String,
    /// What was given.
    pub value: String,
    /// What it takes.
    pub expected: String,
}

/// Settings as text, by name.
pub type Values = BTreeMap<String, String>;

/// The settings of one design, and a record of those that it has read.
#[derive(Debug, Default)]
pub struct Settings {
    given: Values,
    read: RefCell<BTreeMap<String, Option<String>>>,
    sizes: RefCell<Vec<(String, Size, u32)>>,
}

/// A count that may be lowered to make a story smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// It counts requests.
    Load,
    /// It counts what they compete for, such as seats.
    Room,
    /// Lowering it can cause failures of its own, so that is a last resort.
    Scarce,
}

impl Settings {
    /// Settings with these given values, none of them read yet.
    pub fn new(given: Values) -> Settings {
        Settings {
            given,
            ..Settings::default()
        }
    }

    /// The value that was given, or else `default`. It records that the setting is used.
    pub fn get<T>(&self, setting: &Setting<'_, T>, default: &str) -> Result<T, BadValue> {
        let text = self.given.get(setting.name).map_or(default, String::as_str);
        (self.read.borrow_mut()).insert(setting.name.to_owned(), Some(text.to_owned()));
        (setting.parse)(text.trim()).map_err(|expected| BadValue {
            name: setting.name.to_owned(),
            value: text.to_owned(),
            expected,
        })
    }

    /// Reads a count that a story may lower.
    pub fn size(
        &self,
        setting: &Setting<'_, u32>,
        default: u32,
        size: Size,
    ) -> Result<u32, BadValue> {
        let count = self.get(setting, &default.to_string())?;
        self.sizes
            .borrow_mut()
            .push((setting.name.to_owned(), size, count));
        Ok(count)
    }

    /// The counts that were read with [`Settings::size`].
    pub fn sizes(&self) -> Vec<(String, Size, u32)> {
        self.sizes.borrow().clone()
    }

    /// Reads a setting that has no default.
    pub fn optional<T>(&self, setting: &Setting<'_, T>) -> Result<Option<T>, BadValue> {
        if self.given.contains_key(setting.name) {
            return self.get(setting, "").map(Some);
        }
        self.read
            .borrow_mut()
            .entry(setting.name.to_owned())
            .or_default();
        Ok(None)
    }

    /// What was given, read or not.
    pub fn given(&self) -> &Values {
        &self.given
    }

    /// The names of all that was read, set or not.
    pub fn consulted(&self) -> Vec<String> {
        self.read.borrow().keys().cloned().collect()
    }

    /// The values that were read, defaults included.
    pub fn in_effect(&self) -> Values {
        let read = self.read.borrow();
        (read.iter())
            .filter_map(|(name, text)| Some((name.clone(), text.clone()?)))
            .collect()
    }
}

/// The most requests that a run may have.
pub const REQUESTS_MAX: u32 = 100_000;

/// How Redis is deployed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One server.
    Single,
    /// A master with replicas, which can fail over.
    Sentinel,
}

macro_rules! settings {
    ($($constant:ident: $type:ty = $name:literal, $parse:expr, $about:literal;)*) => {
        $(
            #[doc = $about]
            pub const $constant: Setting<'static, $type> = Setting { name: $name, about: $about, parse: $parse };
        )*
        /// The names of the built-in settings, each with a line on what it means.
        pub const ALL: &[(&str, &str)] = &[$(($name, $about)),*];
    };
}

settings! {
    REQUESTS: u32 = "requests", count::<1, REQUESTS_MAX>, "How many requests arrive";
    CAPACITY: u32 = "capacity", count::<1, REQUESTS_MAX>, "Seats in the group, or in each room";
    MEMBERS: u32 = "members", count::<1, REQUESTS_MAX>, "How many different members join again and again";
    ROOMS: u32 = "rooms", count::<1, 10_000>, "How many rooms there are";
    ITEMS: u32 = "items", count::<1, 10_000>, "Items in the transfer, each allocated by one request";
    CANCELS: u32 = "cancels", count::<0, 10_000>, "Requests that try to cancel the transfer";
    NESTED: bool = "nested", flag, "true keeps the user lock while the room lock is held";
    STAY: Span = "stay", span, "How long a user stays in a room; for ever if unset";
    TOPOLOGY: Topology = "topology", |text| one_of(text, &[("single", Topology::Single), ("sentinel", Topology::Sentinel)]),
        "single, or sentinel: two replicas, and Redisson uses WAIT and resends an acquire";
    EVICTION: Eviction = "eviction", |text| one_of(text, &[("volatile", Eviction::Volatile), ("allkeys", Eviction::AllKeys)]),
        "What the fault evict may take from Redis: volatile, a key with a TTL (the default), or allkeys";
    REDIS_CLIENT: bool = "redis-client", |text| one_of(text, &[("lettuce", true), ("plain", false)]),
        "lettuce (the default), which sends a command again after a reconnect, or plain, which never does";
    REDIS_CONNECTION: bool = "redis-connection", |text| one_of(text, &[("per-thread", false), ("shared", true)]),
        "per-thread (the default), or shared: a process's redis and lua steps use one connection, WATCH and MULTI too";
    DATABASE: Dialect = "database", |text| one_of(text, &Dialect::ALL.map(|dialect| (dialect.name(), dialect))),
        "mysql (the default) or postgresql: whose SQL the flow has, and whose locks";
    DATABASE_CONNECTION: bool = "database-connection", |text| one_of(text, &[("per-transaction", false), ("per-request", true)]),
        "per-transaction (the default), as in Spring, or per-request: a request keeps its connection, as in Django and Rails";
    POOLER: bool = "pooler", |text| one_of(text, &[("none", false), ("transaction", true)]),
        "none (the default), or transaction: PgBouncer runs each transaction on any connection to PostgreSQL";
    INTERRUPTS: bool = "interrupts", |text| one_of(text, &[("wrapped", false), ("declared", true)]),
        "wrapped (the default), or declared: methods let InterruptedException out, and Spring commits on it";
    OPEN_IN_VIEW: bool = "open-in-view", flag, "true (the default): loaded entities stay loaded until their request ends";
    MYSQL_REPLICA: Duration = "mysql-replica", positive_duration,
        "MySQL has a replica that is at most this far behind. Read-only transactions go there, and failover promotes it";
    STATISTICS: bool = "statistics", |text| one_of(text, &[("fresh", false), ("stale", true)]),
        "fresh (the default), or stale: a locking statement may get any plan that its indexes allow";
    INSTANCES: u32 = "instances", count::<1, 100>, "Application processes (2)";
    POOL: u32 = "pool", count::<1, 10_000>, "Database connections in each process's pool (10)";
    POOL_TIMEOUT: Duration = "pool-timeout", duration, "How long a request waits for a connection (30s)";
    PLACEMENT: Placement = "placement", |text| one_of(text, &Placement::ALL.map(|p| (p.name(), p))),
        "Where the lock stands against the transaction (outside)";
    ISOLATION: Isolation = "isolation", Isolation::parse, "read-committed (PostgreSQL's default), repeatable-read (MySQL's) or serializable";
    FORCE_ISOLATION: Isolation = "force-isolation", Isolation::parse, "The level of every transaction, even of one that names another";
    WAIT: Duration = "wait", values::wait, "How long a request tries to get a lock, or forever";
    LEASE: Duration = "lease", positive_duration, "How long a lock lives unless it is released";
    PERMITS: u32 = "permits", count::<1, REQUESTS_MAX>, "How many requests a semaphore admits at once (1)";
    UNLOCK: bool = "unlock", |text| one_of(text, &[("guarded", false), ("bare", true)]),
        "guarded (the default), or bare: Redisson's unlock() with no isHeldByCurrentThread() before it";
    BACKOFF: Span = "backoff", values::positive_span, "The sleep between two tries of a spin lock (10ms)";
    WORK: Span = "work", span, "Extra time between the read and the write (0s)";
    LATENCY: Span = "latency", values::positive_span, "One-way network latency (200us..2ms)";
    ARRIVAL: Duration = "arrival", duration, "The window in which requests arrive: 0s is a burst; drawn for each seed if unset";
    RATE: Rate = "rate", Rate::parse, "In place of arrival: requests a second, as 100, or ramp stages, as 10s:50,30s:100";
    PAUSE: Span = "pause", values::positive_span, "The length of a pause; drawn around pending deadlines if unset";
    LONGEST_DELAY: Duration = "longest-delay", positive_duration,
        "Assumes that no fault lasts longer and no request comes later; if unset, every deadline is crossed";
    DRIFT: u32 = "drift", values::percent_in_ppm, "The largest error in a clock's rate (5%)";
    SKEW: Duration = "skew", positive_duration, "The largest offset of a wall clock (5s)";
}
