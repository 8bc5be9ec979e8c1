//! The fixed surroundings of a design's application code.

use std::any::TypeId;
use std::time::Duration;

use locklab_sim::{Addr, NodeId, Server, Span};

use crate::clients::Isolation;
use crate::servers::database::{Dialect, SqlServer, Statement};

/// Every design has a database, as its first server.
pub const DATABASE: Addr<SqlServer> = Addr::new(NodeId(0));

/// The same address, whichever database is there.
pub const MYSQL: Addr<SqlServer> = DATABASE;

/// The name of the Redis that [`Plan::add_redis`](crate::Plan::add_redis) adds.
pub const REDIS: &str = "redis";

/// The servers' addresses, and how the clients are configured.
#[derive(Clone, Debug)]
pub struct Stack {
    pub(crate) servers: Vec<(String, TypeId)>,
    /// Which database it has.
    pub database: Dialect,
    /// The database connections of each process.
    pub pool: u32,
    /// How long a request waits for one.
    pub pool_timeout: Duration,
    /// Of transactions that name none.
    pub isolation: Isolation,
    /// Of every transaction, whatever it names.
    pub(crate) forced_isolation: Option<Isolation>,
    /// Whether a request keeps its database connection until it ends.
    pub(crate) has_connection_per_request: bool,
    /// Whether a pooler in transaction mode stands before the database.
    pub is_pooled: bool,
    /// How long the application computes between a read and its write.
    pub work: Span,
    /// The replicas that the Redis client believes to be connected.
    pub replicas: u32,
    /// How far behind MySQL's replica can be, if it has one.
    pub mysql_replica: Option<Duration>,
    /// Whether a Redis command is sent again after a reconnect, as by Lettuce.
    pub(crate) resends_to_redis: bool,
    /// Whether a process has one connection for all its `redis` and `lua` steps.
    pub(crate) shares_redis_connection: bool,
    /// Whether an interrupted wait for a lock, or sleep, throws a checked exception.
    pub(crate) declares_interrupts: bool,
    /// Whether a request has one Hibernate session for all its transactions.
    pub(crate) is_open_in_view: bool,
    /// See [`Plan::reuse_threads`](crate::Plan::reuse_threads).
    pub reuses_threads: bool,
    /// See [`Plan::unprotect`](crate::Plan::unprotect).
    pub is_unprotected: bool,
    /// See [`Plan::keep_error_handling`](crate::Plan::keep_error_handling).
    pub(crate) handles_errors: bool,
    /// What an unprotected flow sends in place of each of its statements.
    pub(crate) unguarded: Vec<(Statement, Statement)>,
}

impl Stack {
    /// The server that was added under this name.
    pub fn server<S: Server>(&self, name: &str) -> Option<Addr<S>> {
        let is_it = |(known, kind): &(String, TypeId)| *kind == TypeId::of::<S>() && known == name;
        Some(Addr::new(NodeId(
            self.servers.iter().position(is_it)? as u16
        )))
    }

    /// How many servers there are.
    pub fn server_count(&self) -> u16 {
        self.servers.len() as u16
    }
}
