//! PostgreSQL's advisory locks. They have no TTL, and belong to a session or to a transaction.

use std::time::Duration;

use crate::clients::{Connection, Pool, Propagation};
use crate::servers::database::{Dialect, Query, Reply, Statement, Value, sqlstate};
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result, sql};

/// `pg_advisory_lock` on a connection that is kept from acquire to release: the request's, if that keeps one.
pub struct AdvisoryLock;

/// `pg_advisory_xact_lock`. In an open transaction it lasts until that ends, whatever unlocks it before.
/// Outside one, it begins a transaction on a connection of its own, which its release ends.
pub struct AdvisoryTransactionLock;

/// Where a lock's statements run: on a connection of its own, or else in the thread's transaction.
async fn run(app: &App, pinned: &mut Option<Connection>, query: Query) -> Result<Reply> {
    match pinned {
        Some(connection) => connection.run(query).await,
        None => app.sql(query.statement, query.params).await,
    }
}

/// Takes a lock with one of these statements, of which the second does not wait. A wait that has a limit ends
/// with an error, which aborts the transaction.
async fn take(
    app: &App,
    pinned: &mut Option<Connection>,
    claim: &Claim,
    [waiting, trying]: [Statement; 2],
) -> Result<bool> {
    let key = || [Value::from(claim.key.clone())];
    if claim.wait == Duration::ZERO {
        return Ok(
            run(app, pinned, Query::new(trying, key())).await?.scalar() == Some(&Value::Int(1))
        );
    }
    let limit = if claim.waits_for_ever() {
        0
    } else {
        claim.wait.as_millis().max(1) as i64
    };
    run(
        app,
        pinned,
        Query::new(
            sql!(Postgresql, "SET LOCAL lock_timeout = ?"),
            [limit.into()],
        ),
    )
    .await?;
    match run(app, pinned, Query::new(waiting, key())).await {
        Err(Error::Sql(sqlstate::LOCK_NOT_AVAILABLE)) => return Ok(false),
        other => other?,
    };
    if pinned.is_none() {
        app.sql(sql!(Postgresql, "SET LOCAL lock_timeout = DEFAULT"), [])
            .await?;
    }
    Ok(true)
}

/// As [`take`], in a transaction on a connection of its own. That stays open if the lock is won and `stays_open`.
async fn take_pinned(
    app: &App,
    claim: &Claim,
    statements: [Statement; 2],
    stays_open: bool,
) -> Result<Option<Connection>> {
    let mut pinned = Some(app.borrow(Pool::Locks).await?);
    let mut attempt = async || {
        run(app, &mut pinned, Query::new(sql!("BEGIN"), [])).await?;
        let is_won = take(app, &mut pinned, claim, statements).await?;
        if !(is_won && stays_open) {
            run(app, &mut pinned, Query::new(sql!("COMMIT"), [])).await?;
        }
        Ok(is_won)
    };
    match attempt().await {
        Ok(is_won) => Ok(pinned.filter(|_| is_won)),
        Err(error) => {
            // The statement may still win the lock, and then only the session's end would free it.
            pinned.into_iter().for_each(Connection::evict);
            Err(error)
        }
    }
}

async fn end(mut connection: Connection, query: Query) -> Result<()> {
    let reply = connection.run(query).await;
    if reply.is_err() {
        connection.evict();
    }
    reply.map(drop)
}

impl Lock for AdvisoryLock {
    type Guard = Option<Connection>;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Self::Guard>> {
        let statements = [
            sql!(Postgresql, "SELECT pg_advisory_lock(hashtext(?))"),
            sql!(Postgresql, "SELECT pg_try_advisory_lock(hashtext(?))"),
        ];
        if !app.keeps_one_connection() {
            return Ok(take_pinned(app, claim, statements, false).await?.map(Some));
        }
        let attempt = async || take(app, &mut None, claim, statements).await;
        let is_won = app.transaction(Propagation::Required, attempt).await?;
        Ok(is_won.then_some(None))
    }

    async fn release(&self, app: &App, claim: &Claim, pinned: Self::Guard) -> Result<()> {
        let unlock = sql!(Postgresql, "SELECT pg_advisory_unlock(hashtext(?))");
        let key = [claim.key.clone().into()];
        match pinned {
            Some(connection) => end(connection, Query::new(unlock, key)).await,
            None => app.sql(unlock, key).await.map(drop),
        }
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.require(Dialect::Postgresql, "an advisory lock")
    }

    fn profile(&self) -> Profile {
        Profile::UNLEASED
    }
}

impl Lock for AdvisoryTransactionLock {
    type Guard = Option<Connection>;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Self::Guard>> {
        let statements = [
            sql!(Postgresql, "SELECT pg_advisory_xact_lock(hashtext(?))"),
            sql!(Postgresql, "SELECT pg_try_advisory_xact_lock(hashtext(?))"),
        ];
        match app.is_in_transaction() {
            true => Ok(take(app, &mut None, claim, statements)
                .await?
                .then_some(None)),
            false => Ok(take_pinned(app, claim, statements, true).await?.map(Some)),
        }
    }

    async fn release(&self, _: &App, _: &Claim, pinned: Self::Guard) -> Result<()> {
        match pinned {
            Some(connection) => end(connection, Query::new(sql!("COMMIT"), [])).await,
            None => Ok(()),
        }
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.require(Dialect::Postgresql, "an advisory lock")
    }

    fn profile(&self) -> Profile {
        Profile {
            ends_with_transaction: true,
            ..Profile::UNLEASED
        }
    }
}
