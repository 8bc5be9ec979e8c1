//! Where a workload and its lock say what they need, before any run.

use std::any::TypeId;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use locklab_sim::{
    AnyServer, Arrivals, Erased, FOREVER, Fault, Faults, Server, Setup, Span, Traits,
};
use smol_str::SmolStr;

use crate::blueprint::{Blueprint, Database, Deployment, Factory};
use crate::clients::{FENCE_TABLE, Isolation};
use crate::lock::{AnyLock, Locker, Open, Profile};
use crate::promise::Promise;
use crate::servers::database::{Dialect, SqlError, SqlServer, Statement};
use crate::servers::redis::{Command, Eviction, Redis, SetupError};
use crate::settings::{self, BadValue, Rate, Settings, Size, Topology};
use crate::stack::{REDIS, Stack};
use crate::workload::AnyWorkload;

/// See [`Setup::faultless_eighths`]. The built-in properties still need faults.
const FAULTLESS_EIGHTHS: usize = 5;

/// Why a design cannot be built.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// A setting has a value that it cannot take.
    #[error(transparent)]
    Setting(#[from] BadValue),
    /// A statement is wrong, or outside the subset.
    #[error(transparent)]
    Sql(#[from] SqlError),
    /// A command of Redis's set-up failed.
    #[error(transparent)]
    RedisSetup(#[from] SetupError),
    /// Two parts of the design ask for what cannot go together.
    #[error("{0}")]
    Conflict(String),
}

/// A design being built.
pub struct Plan<'a> {
    /// The settings. Reading one records that the design uses it.
    pub settings: &'a Settings,
    strategy_lock: Option<Arc<dyn AnyLock>>,
    guarded: bool,
    stack: Stack,
    servers: Vec<Factory>,
    setup_sql: Vec<String>,
    redis_setup: Vec<Command>,
    watches_redis: bool,
    uses_sql: bool,
    lock_tables: Vec<&'static str>,
    sometimes: Vec<(String, Vec<String>)>,
    requests: u32,
    kinds: (Vec<SmolStr>, Vec<u16>),
    spare_requests: u32,
    reads_clock: Option<bool>,
    may_wait_for_ever: bool,
    tries: u32,
    probes_locks: bool,
    is_opaque: bool,
    are_interchangeable: bool,
    traits: Traits,
    longest_wait: Duration,
    longest_lease: Duration,
    own_faults: Faults,
    locks: Vec<Profile>,
    promises: Vec<Promise>,
}

fn factory<S: Server>(server: S) -> Factory {
    Box::new(move || Box::new(Erased(server.clone())) as Box<dyn AnyServer>)
}

impl<'a> Plan<'a> {
    /// An empty plan, for a design with these settings and this lock.
    pub fn new(settings: &'a Settings, lock: Option<Arc<dyn AnyLock>>) -> Result<Self, PlanError> {
        let pool_timeout = settings.get(&settings::POOL_TIMEOUT, "30s")?;
        let database = settings.optional(&settings::DATABASE)?.unwrap_or_default();
        Ok(Plan {
            settings,
            strategy_lock: lock,
            guarded: false,
            stack: Stack {
                servers: vec![(database.name().to_owned(), TypeId::of::<SqlServer>())],
                database,
                pool: settings.size(&settings::POOL, 10, Size::Scarce)?,
                pool_timeout,
                isolation: Isolation::default_of(database),
                forced_isolation: None,
                has_connection_per_request: false,
                is_pooled: false,
                work: Span::ZERO,
                replicas: 0,
                mysql_replica: None,
                resends_to_redis: true,
                shares_redis_connection: false,
                declares_interrupts: false,
                is_open_in_view: false,
                reuses_threads: false,
                is_unprotected: false,
                handles_errors: true,
                unguarded: Vec::new(),
            },
            servers: Vec::new(),
            setup_sql: Vec::new(),
            redis_setup: Vec::new(),
            watches_redis: false,
            uses_sql: true,
            lock_tables: Vec::new(),
            sometimes: Vec::new(),
            requests: 1,
            kinds: (vec![SmolStr::new_static("request")], Vec::new()),
            spare_requests: 0,
            reads_clock: None,
            may_wait_for_ever: false,
            tries: 1,
            probes_locks: true,
            is_opaque: true,
            are_interchangeable: false,
            traits: Traits::default(),
            longest_wait: pool_timeout.max(Duration::from_secs(30)),
            longest_lease: Duration::ZERO,
            own_faults: Faults::NONE,
            locks: Vec::new(),
            promises: Vec::new(),
        })
    }

    /// The database that the setting `database` names.
    pub fn database(&self) -> Dialect {
        self.stack.database
    }

    /// Refuses a design whose database is not the one that has this thing.
    pub fn require(&self, database: Dialect, what: &str) -> Result<(), PlanError> {
        let complaint = || {
            PlanError::Conflict(format!(
                "{what} is {database}'s, and the database is {}; set database = \"{}\"",
                self.database(),
                database.name()
            ))
        };
        (self.database() == database)
            .then_some(())
            .ok_or_else(complaint)
    }

    /// Takes the design's protection away: its locks, transactions, refusals, guards in WHERE, unique
    /// keys, retries and catches, and the atomicity of its scripts and writes. A property that holds
    /// even then says nothing about the design. Call it before all else.
    pub fn unprotect(&mut self) {
        (self.stack.is_unprotected, self.stack.handles_errors) = (true, false);
    }

    /// Gives an unprotected design its transactions, retries and catches back. Some failures need those, as when
    /// ids commit out of order, or a retry writes twice.
    pub fn keep_error_handling(&mut self) {
        self.stack.handles_errors = true;
    }

    /// Lists a flow's statements, which shows the terms of a WHERE that are guards.
    pub fn set_statements(&mut self, all: &[Statement]) {
        if self.stack.is_unprotected {
            self.stack.unguarded = all
                .iter()
                .map(|own| (*own, own.unguarded_among(all)))
                .collect();
        }
    }

    /// Names the kinds of request, consumer and job, and gives each request its kind. The last `spare`
    /// requests come only after all else has come to rest.
    pub fn set_kinds(&mut self, names: Vec<SmolStr>, of_requests: Vec<u16>, spare: u32) {
        (self.requests, self.spare_requests) = (of_requests.len() as u32, spare);
        self.kinds = (names, of_requests);
    }

    /// See [`Setup::are_interchangeable`].
    pub fn set_interchangeable(&mut self, are_interchangeable: bool) {
        self.are_interchangeable = are_interchangeable;
    }

    /// Says what the workload's code is like. A request has at most so many `connections` at once.
    pub fn set_traits(&mut self, traits: Traits, connections: u32) {
        let apart_up_to = traits.apart_up_to.min(self.stack.pool / connections);
        self.traits = Traits {
            apart_up_to,
            ..traits
        };
    }

    /// See [`SqlServer::expect_no_probes`].
    pub fn set_probes_locks(&mut self, probes_locks: bool) {
        self.probes_locks = probes_locks;
    }

    /// For a flow, whose code [reports](locklab_sim::watch) all that it compares. See [`Setup::reads_clock`].
    pub fn set_reads_clock(&mut self, reads_clock: Option<bool>) {
        (self.reads_clock, self.is_opaque) = (reads_clock, false);
    }

    /// Says that a lock's owner is a thread, so that it matters which request ran on it before.
    pub(crate) fn reuse_threads(&mut self) {
        self.stack.reuses_threads = true;
    }

    /// Adds a server, unless there is one of that name. Each run gets a clone.
    pub fn add_server<S: Server>(&mut self, name: &str, server: S) {
        if self.stack.servers.iter().all(|(known, _)| known != name) {
            self.stack
                .servers
                .push((name.to_owned(), TypeId::of::<S>()));
            self.own_faults = self.own_faults.union(server.faults());
            self.servers.push(factory(server));
        }
    }

    /// Adds the main Redis, as the `topology` setting has it.
    pub fn add_redis(&mut self) -> Result<(), PlanError> {
        let (redis, replicas) = match self.settings.get(&settings::TOPOLOGY, "single")? {
            Topology::Single => (Redis::single(), 0),
            Topology::Sentinel => (Redis::sentinel(), 2),
        };
        let eviction = self.settings.optional(&settings::EVICTION)?;
        let mut redis = redis.with_eviction(eviction.unwrap_or(Eviction::Volatile));
        redis = redis.with_data(&self.redis_setup)?;
        if self.watches_redis {
            redis = redis.noting_changes();
        }
        self.stack.replicas = replicas;
        match self.stack.server::<Redis>(REDIS) {
            // The database is the first server, and has no factory.
            Some(known) => self.servers[known.node().index() - 1] = factory(redis),
            None => self.add_server(REDIS, redis),
        }
        Ok(())
    }

    /// Adds the main Redis, and reads the `redis-client` setting, for [`App::lettuce`](crate::App::lettuce).
    pub fn add_redis_client(&mut self) -> Result<(), PlanError> {
        let resends = self.settings.optional(&settings::REDIS_CLIENT)?;
        self.stack.resends_to_redis = resends.unwrap_or(true);
        self.add_redis()
    }

    /// As [`Plan::add_redis_client`], for a flow's own commands. It reads `redis-connection` too.
    pub fn add_redis_steps(&mut self) -> Result<(), PlanError> {
        let is_shared = self.settings.optional(&settings::REDIS_CONNECTION)?;
        self.stack.shares_redis_connection = is_shared.unwrap_or(false);
        self.add_redis_client()
    }

    /// Reads the `open-in-view` setting, for a flow that loads entities.
    pub fn load_entities(&mut self) -> Result<(), PlanError> {
        self.stack.is_open_in_view = self.settings.get(&settings::OPEN_IN_VIEW, "true")?;
        Ok(())
    }

    /// Adds the main Redis, and runs commands on it before each run. An error's `index` counts the
    /// commands of earlier calls too.
    pub fn redis_setup(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<(), PlanError> {
        self.redis_setup.extend(commands);
        self.add_redis()
    }

    /// Adds the main Redis, and has it note [`DataChanged`](crate::servers::redis::DataChanged).
    pub fn watch_redis(&mut self) -> Result<(), PlanError> {
        self.watches_redis = true;
        self.add_redis()
    }

    /// As [`Plan::redis_setup`], but ahead of the commands of earlier calls.
    pub fn redis_setup_first(&mut self, command: Command) -> Result<(), PlanError> {
        self.redis_setup.insert(0, command);
        self.add_redis()
    }

    /// The commands that give the main Redis its first data.
    pub fn redis_setup_so_far(&self) -> &[Command] {
        &self.redis_setup
    }

    /// Says that the workload never calls the database, so that no property about it applies.
    pub fn do_without_sql(&mut self) {
        self.uses_sql = false;
    }

    /// Says that the workload has a lock of its own making, whose phases it notes itself.
    pub fn declare_lock(&mut self, profile: Profile) {
        self.locks.push(profile);
    }

    /// Runs a statement before each run: a table's definition, or its first rows.
    pub fn setup(&mut self, sql: impl Into<String>) {
        self.setup_sql.push(sql.into());
    }

    /// As [`Plan::setup`], for a table that several parts of a design may each ask for.
    pub fn setup_once(&mut self, sql: &str) {
        if !self.setup_sql.iter().any(|known| known == sql) {
            self.setup(sql);
        }
    }

    /// Runs a statement before some of the runs. `meaning` opens the story of such a run, and the
    /// statements of one meaning go together.
    pub fn sometimes(&mut self, meaning: &str, sql: impl Into<String>) {
        match self.sometimes.iter_mut().find(|(own, _)| own == meaning) {
            Some((_, statements)) => statements.push(sql.into()),
            None => self.sometimes.push((meaning.to_owned(), vec![sql.into()])),
        }
    }

    /// Says that the rows of this table are locks, named by their primary keys.
    pub fn lock_table(&mut self, table: &'static str) {
        self.lock_tables.push(table);
    }

    /// Reads the `requests` setting, which a ramp sets by itself.
    pub fn requests(&mut self, default: u32) -> Result<u32, PlanError> {
        let rate = self.settings.optional(&settings::RATE)?;
        let default = rate.as_ref().and_then(Rate::total).unwrap_or(default);
        self.requests = self
            .settings
            .size(&settings::REQUESTS, default, Size::Load)?;
        Ok(self.requests)
    }

    /// Sets the number of requests where it follows from other things.
    pub fn fix_requests(&mut self, requests: u32) {
        self.requests = requests;
    }

    /// Reads the `work` setting, for [`App::work`](crate::App::work).
    pub fn work(&mut self) -> Result<Span, PlanError> {
        self.stack.work = self.settings.get(&settings::WORK, "0s")?;
        self.allow_for(self.stack.work.max);
        Ok(self.stack.work)
    }

    /// Reads the `isolation` setting, for transactions that name no level.
    pub fn isolation(&mut self) -> Result<(), PlanError> {
        self.stack.isolation = self.settings.get(
            &settings::ISOLATION,
            Isolation::default_of(self.database()).name(),
        )?;
        Ok(())
    }

    /// Reads the `force-isolation` and `interrupts` settings, for a design that has transactions.
    pub fn use_transactions(&mut self) -> Result<(), PlanError> {
        self.stack.forced_isolation = self.settings.optional(&settings::FORCE_ISOLATION)?;
        let declares = self.settings.optional(&settings::INTERRUPTS)?;
        self.stack.declares_interrupts = declares.unwrap_or(false);
        Ok(())
    }

    /// Says that a request may rightly spend this long on one thing. A wait with no limit does not count.
    pub fn allow_for(&mut self, duration: Duration) {
        self.may_wait_for_ever |= duration == FOREVER;
        if duration != FOREVER {
            self.longest_wait = self.longest_wait.max(duration);
        }
    }

    /// See [`Setup::tries`].
    pub fn expect_tries(&mut self, tries: u32) {
        self.tries = self.tries.max(tries);
    }

    /// Says that a lock will be taken with this lease. Call it before installing any lock.
    pub fn expect_lease(&mut self, lease: Duration) {
        self.longest_lease = self.longest_lease.max(lease);
        self.allow_for(lease);
    }

    /// The longest lease of any lock planned so far.
    pub fn longest_lease(&self) -> Duration {
        self.longest_lease
    }

    /// Adds something that must stay true. It becomes a property.
    pub fn promise(&mut self, promise: Promise) {
        self.promises.push(promise);
    }

    /// Adds what a lock needs, and returns the handle by which to take it.
    pub fn install(&mut self, lock: Arc<dyn AnyLock>) -> Result<Locker, PlanError> {
        lock.prepare(self)?;
        let profile = lock.profile();
        if profile.fencing.is_some() {
            self.setup_once(FENCE_TABLE);
        }
        self.locks.push(profile);
        Ok(Locker::new(if self.stack.is_unprotected {
            Arc::new(Open)
        } else {
            lock
        }))
    }

    /// The lock that the design's strategy names, for a workload that is about to use it.
    pub fn take_strategy(&mut self) -> Option<Arc<dyn AnyLock>> {
        self.guarded = true;
        self.strategy_lock.clone()
    }

    /// Reads `wait` and `lease`, each only if such a lock uses it.
    pub fn terms(
        &self,
        lock: Option<Profile>,
        wait: &str,
        lease: &str,
    ) -> Result<(Duration, Duration), BadValue> {
        let mut terms = (Duration::ZERO, Duration::ZERO);
        if lock.is_some_and(|lock| lock.waits) {
            terms.0 = self.settings.get(&settings::WAIT, wait)?;
        }
        if lock.is_some_and(|lock| lock.leases) {
            terms.1 = self.settings.get(&settings::LEASE, lease)?;
        }
        Ok(terms)
    }

    /// Whether the workload has asked for the strategy's lock.
    pub fn uses_the_strategys_lock(&self) -> bool {
        self.guarded
    }

    /// Reads the remaining settings and runs the set-up SQL. Of `faults`, those that apply are kept.
    pub fn finish(
        mut self,
        workload: Box<dyn AnyWorkload>,
        faults: Faults,
    ) -> Result<Blueprint, PlanError> {
        if self.uses_sql {
            self.stack.mysql_replica = self.settings.optional(&settings::MYSQL_REPLICA)?;
        }
        let takes_any_plan =
            self.uses_sql && self.settings.optional(&settings::STATISTICS)? == Some(true);
        let is_pooled = self.uses_sql && self.settings.optional(&settings::POOLER)? == Some(true);
        self.stack.is_pooled = is_pooled;
        self.stack.has_connection_per_request = self.uses_sql
            && !self.is_opaque
            && self.settings.optional(&settings::DATABASE_CONNECTION)? == Some(true);
        match self.database() {
            Dialect::Mysql if is_pooled => {
                return Err(PlanError::Conflict(
                    "a pooler is for database = \"postgresql\"".to_owned(),
                ));
            }
            Dialect::Postgresql if self.stack.mysql_replica.is_some() => {
                return Err(PlanError::Conflict("mysql-replica is for database = \"mysql\"; locklab models no replica of PostgreSQL".to_owned()));
            }
            _ => {}
        }
        if self.stack.mysql_replica.is_some() {
            self.own_faults = self.own_faults.with(Fault::Failover);
        }
        let setup = self.conditions(faults)?;
        let database = |statements: Vec<String>| {
            let mut mysql = database_after(self.stack.database, &statements)?;
            if self.stack.is_unprotected {
                mysql = mysql.unguarded();
            }
            for table in self
                .lock_tables
                .iter()
                .filter(|_| !self.stack.is_unprotected)
            {
                mysql.watch_as_locks(table);
            }
            if let (SqlServer::Mysql(mysql), true) = (&mut mysql, takes_any_plan) {
                mysql.take_any_plan();
            }
            if !self.probes_locks {
                mysql.expect_no_probes();
            }
            match (&mut mysql, self.stack.mysql_replica) {
                (SqlServer::Mysql(mysql), Some(longest_lag)) => mysql.add_replica(longest_lag),
                (SqlServer::Postgresql(postgresql), _) if is_pooled => postgresql.add_pooler(),
                (SqlServer::Postgresql(postgresql), _)
                    if !self.is_opaque && !self.stack.has_connection_per_request =>
                {
                    postgresql.expect_borrowed_connections()
                }
                _ => {}
            }
            Ok::<_, PlanError>(Database { statements, mysql })
        };
        let sometimes = (2..).zip(&self.sometimes).map(|(nth, (meaning, more))| {
            let statements = self.setup_sql.iter().chain(more).cloned().collect();
            let mut database = database(statements)?;
            database.mysql.number_set_up(nth);
            Ok::<_, PlanError>((meaning.clone(), database))
        });
        let sometimes = sometimes.collect::<Result<_, _>>()?;
        let fence = self
            .setup_sql
            .iter()
            .any(|sql| sql == FENCE_TABLE)
            .then_some("fence".into());
        Ok(Blueprint {
            tables_of_locks: self
                .lock_tables
                .iter()
                .map(SmolStr::new)
                .chain(fence)
                .collect(),
            setup,
            database: database(self.setup_sql.clone())?,
            sometimes,
            redis_setup: self.redis_setup,
            watches_redis: self.watches_redis,
            uses_sql: self.uses_sql,
            kinds: self.kinds.0,
            survey: Default::default(),
            promises: self.promises,
            locks: self.locks,
            servers: self.servers,
            deployment: Arc::new(Deployment {
                stack: self.stack,
                workload,
            }),
        })
    }

    fn conditions(&self, faults: Faults) -> Result<Setup, PlanError> {
        let given = self.settings;
        let names = self.stack.servers.iter().map(|(name, _)| name.clone());
        let instances = given.get(&settings::INSTANCES, "2")? as u16;
        let mut setup = Setup::new(names.collect(), instances, self.requests);
        setup.longest_wait = self.longest_wait;
        (setup.kinds, setup.spare_requests) = (self.kinds.1.clone(), self.spare_requests);
        (setup.reads_clock, setup.are_interchangeable) =
            (self.reads_clock, self.are_interchangeable);
        (setup.has_opaque_code, setup.tries) = (self.is_opaque, self.tries);
        let is_faultless = |promise: &&Promise| matches!(promise, Promise::Invariant(own) if own.is_without_faults);
        let faultless = self.promises.iter().filter(is_faultless).count();
        setup.faultless_eighths =
            (FAULTLESS_EIGHTHS * faultless).div_ceil(self.promises.len().max(1)) as u64;
        // Each other wait and each loop of a flow has a limit.
        setup.requests_give_up = !self.is_opaque && !self.may_wait_for_ever;
        setup.longest_delay = given.optional(&settings::LONGEST_DELAY)?;
        setup.traits = self.traits;
        setup.traits.apart_up_to *= u32::from(!self.stack.shares_redis_connection);
        setup.traits.waits_only_at_first &= setup.requests_give_up && setup.longest_delay.is_none();
        setup.latency = given.get(&settings::LATENCY, "200us..2ms")?;
        setup.arrivals = self.arrivals()?;
        setup.faults = faults.difference(Faults::OF_SERVERS.difference(self.own_faults));
        if setup.faults.contains(Fault::Pause) {
            setup.pause = given.optional(&settings::PAUSE)?;
            if setup
                .pause
                .is_some_and(|pause| pause.max > setup.delay_max())
            {
                return Err(PlanError::Conflict(
                    "pause is longer than longest-delay".to_owned(),
                ));
            }
        }
        if setup.faults.contains(Fault::ClockDrift) {
            setup.drift_ppm = given.get(&settings::DRIFT, "5%")?;
        }
        if setup.faults.contains(Fault::ClockSkew) {
            setup.skew = given.get(&settings::SKEW, "5s")?;
        }
        Ok(setup)
    }

    fn arrivals(&self) -> Result<Arrivals, PlanError> {
        let window = self.settings.optional(&settings::ARRIVAL)?;
        let conflict = |text: String| Err(PlanError::Conflict(text));
        match (window, self.settings.optional(&settings::RATE)?) {
            (None, None) => Ok(Arrivals::Aimed),
            (Some(window), None) => Ok(Arrivals::Window(window)),
            (Some(_), Some(_)) => conflict("set arrival or rate, not both".to_owned()),
            (None, Some(rate)) => match rate.total() {
                Some(total) if total < self.requests => conflict(format!(
                    "the stages of rate make {total} requests, too few for {}",
                    self.requests
                )),
                _ => Ok(Arrivals::Slots(rate.slots(self.requests))),
            },
        }
    }
}

/// A database after a set-up. One search plans its design many times, so the last few are remembered.
pub fn database_after(dialect: Dialect, statements: &[String]) -> Result<SqlServer, SqlError> {
    const KEPT: usize = 8;
    static RECENT: Mutex<Vec<(Vec<String>, SqlServer)>> = Mutex::new(Vec::new());

    let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, server)) = recent()
        .iter()
        .find(|(known, server)| known == statements && server.dialect() == dialect)
    {
        return Ok(server.clone());
    }
    let (server, mut recent) = (SqlServer::with_setup(dialect, statements)?, recent());
    recent.truncate(KEPT - 1);
    recent.insert(0, (statements.to_vec(), server.clone()));
    Ok(server)
}
