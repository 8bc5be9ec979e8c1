//! MySQL's GET_LOCK. The lock belongs to a connection and has no TTL; the number bounds the wait.

use crate::clients::{Connection, Pool};
use crate::servers::database::{Dialect, Query, Reply, Value};
use crate::{App, Claim, Lock, Plan, PlanError, Profile, Result, sql};

/// A lock by MySQL's GET_LOCK.
pub struct NamedLock {
    /// The pool from which one connection is kept from acquire to release. With `None`, each
    /// statement runs on whichever connection the work's pool gives. A request that keeps a connection uses that.
    pub pinned_from: Option<Pool>,
}

async fn run(app: &App, pinned: &mut Option<Connection>, query: Query) -> Result<Reply> {
    let Some(connection) = pinned else {
        return app.sql(query.statement, query.params).await;
    };
    let reply = connection.run(query).await;
    if reply.is_err() {
        // The statement may still win the lock, and then only the session's end would free it.
        pinned.take().into_iter().for_each(Connection::evict);
    }
    reply
}

impl Lock for NamedLock {
    type Guard = Option<Connection>;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Self::Guard>> {
        let mut pinned = match self.pinned_from.filter(|_| !app.keeps_one_connection()) {
            Some(pool) => Some(app.borrow(pool).await?),
            None => None,
        };
        let whole_seconds = match claim.waits_for_ever() {
            true => -1,
            false => claim.wait.as_millis().div_ceil(1000) as i64,
        };
        let query = Query::new(
            sql!("SELECT GET_LOCK(?, ?)"),
            [claim.key.clone().into(), whole_seconds.into()],
        );
        let reply = run(app, &mut pinned, query).await?;
        let won = matches!(&reply, Reply::Rows(rows) if rows[0][0] == Value::Int(1));
        Ok(won.then_some(pinned))
    }

    async fn release(&self, app: &App, claim: &Claim, mut pinned: Self::Guard) -> Result<()> {
        let query = Query::new(sql!("SELECT RELEASE_LOCK(?)"), [claim.key.clone().into()]);
        run(app, &mut pinned, query).await.map(drop)
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.require(Dialect::Mysql, "GET_LOCK")
    }

    fn profile(&self) -> Profile {
        Profile::UNLEASED
    }
}
