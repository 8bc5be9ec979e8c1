//! A connection pool after HikariCP: fixed size, a fair queue, and a thread's last connection first.

use locklab_sim::{Conn, Failure, Host, Semaphore};

use crate::app::App;
use crate::error::{Error, Result};
use crate::notes::{Hazard, Pooling};
use crate::servers::database::{ErrorClass, Query, Reply, SqlServer};
use crate::stack::DATABASE;

/// Each process has these two pools, both of the size that the `pool` setting gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// The application's own pool, which transactions use.
    Work,
    /// A second data source, for locks that pin a connection.
    Locks,
}

#[derive(Default, Hash)]
struct Permits([Option<Semaphore>; 2]);

/// For each pool, oldest first. Connections are opened when first needed.
#[derive(Default, Hash)]
struct Idle([Vec<Conn<SqlServer>>; 2]);

/// A borrowed connection. Dropping it returns it to the pool as it is: named locks stay with it.
pub struct Connection {
    host: Host,
    pool: Pool,
    permits: Semaphore,
    conn: Option<Conn<SqlServer>>,
}

impl App {
    /// One for each connection that is not lent out.
    pub(crate) fn permits(&self, pool: Pool) -> Semaphore {
        let (host, size) = (self.host(), self.stack().pool as usize);
        host.ask_shared(|Permits(permits)| {
            *permits[pool as usize].get_or_insert_with(|| Semaphore::new(host, size))
        })
    }

    /// Borrows a connection, waiting for up to the pool's time-out.
    pub async fn borrow(&self, pool: Pool) -> Result<Connection> {
        let (host, stack) = (self.host(), self.stack());
        let last = &self.thread.last_connection[pool as usize];
        if last.get().is_some() {
            // Another thread can take the connection that this one has just returned.
            host.hold_up().await?;
        }
        let permits = self.permits(pool);
        if !permits.try_acquire(host) {
            host.note(Pooling::Waits);
            let granted = host
                .timeout(stack.pool_timeout, permits.acquire(host))
                .await;
            host.note(Pooling::StopsWaiting);
            if granted == Err(Failure::TimedOut) {
                host.note(Hazard::PoolTimeout);
                return Err(Error::PoolTimeout);
            }
            granted?;
        }
        let conn = host.ask_shared(|Idle(pools)| {
            let idle = &mut pools[pool as usize];
            let mine = idle.iter().position(|conn| Some(conn.id()) == last.get());
            let taken = (!idle.is_empty()).then(|| idle.remove(mine.unwrap_or(0)));
            (taken.filter(|conn| conn.is_open(host))).unwrap_or_else(|| host.connect(DATABASE))
        });
        last.set(Some(conn.id()));
        host.note(Pooling::Borrows);
        Ok(Connection {
            host: host.clone(),
            pool,
            permits,
            conn: Some(conn),
        })
    }
}

impl Connection {
    /// Runs a statement. As with JDBC's defaults, there is no time-out on the reply, and an interrupt does
    /// not end the wait for it.
    pub fn run(&mut self, query: Query) -> impl Future<Output = Result<Reply>> {
        self.run_boxed(Box::new(query))
    }

    pub(super) async fn run_boxed(&mut self, query: Box<Query>) -> Result<Reply> {
        let conn = self.conn.as_mut().ok_or(Failure::Reset)?;
        let would_wait = !query.statement.has_nowait();
        match conn.call_boxed(&self.host, query, false).await? {
            Reply::Error(code) => {
                match code.class() {
                    ErrorClass::Deadlock => self.host.note(Hazard::Deadlock),
                    ErrorClass::LockNotAvailable if would_wait => {
                        self.host.note(Hazard::LockTimeout)
                    }
                    _ => {}
                }
                Err(Error::Sql(code))
            }
            reply => Ok(reply),
        }
    }

    /// Closes the connection, which ends its session. The pool opens another in its place.
    pub fn evict(mut self) {
        if let Some(conn) = self.conn.take() {
            conn.close(&self.host);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(conn) = (self.conn.take()).and_then(|conn| conn.spare_session(&self.host)) {
            self.host.ask_shared(|Idle(pools)| {
                let idle = &mut pools[self.pool as usize];
                idle.insert(idle.partition_point(|older| older.id() < conn.id()), conn);
            });
        }
        self.host.note(Pooling::Returns);
        self.permits.release(&self.host);
    }
}
