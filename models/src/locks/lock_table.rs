//! A row as a lock: inserting it wins, a duplicate key means "try again", deleting it releases.

use locklab_sim::Span;

use crate::clients::Propagation;
use crate::servers::mysql::ErrorClass;
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result, sql};

/// A lock that is a row in a table of its own.
pub struct LockTable {
    /// The sleep between tries.
    pub backoff: Span,
    /// When the row is deleted.
    pub release: Release,
}

/// Where the row is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Once the work's transaction has ended.
    AfterTheTransaction,
    /// At the end of the work. If it joins, a rollback keeps the row; if not, it commits first.
    Inside(Propagation),
}

impl Lock for LockTable {
    type Guard = ();

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<()>> {
        let host = app.host();
        let deadline = host.now().wall + claim.wait;
        let insert = async || {
            app.sql(
                sql!("INSERT INTO app_lock VALUES (?)"),
                [claim.key.clone().into()],
            )
            .await
        };
        loop {
            match app.transaction(Propagation::RequiresNew, insert).await {
                Err(Error::Sql(code))
                    if code.class() == ErrorClass::DuplicateKey && host.now().wall >= deadline =>
                {
                    return Ok(None);
                }
                Err(Error::Sql(code)) if code.class() == ErrorClass::DuplicateKey => {
                    let left = deadline - host.now().wall;
                    host.sleep_to_retry(host.jitter("backoff", self.backoff), left)
                        .await?
                }
                inserted => return inserted.map(|_| Some(())),
            }
        }
    }

    fn copy(&self, (): &()) -> Option<()> {
        Some(())
    }

    async fn release(&self, app: &App, claim: &Claim, (): ()) -> Result<()> {
        let propagation = match self.release {
            Release::AfterTheTransaction => Propagation::RequiresNew,
            Release::Inside(propagation) => propagation,
        };
        let delete = async || {
            app.sql(
                sql!("DELETE FROM app_lock WHERE name = ?"),
                [claim.key.clone().into()],
            )
            .await
        };
        app.transaction(propagation, delete).await.map(drop)
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.setup_once("CREATE TABLE app_lock (name VARCHAR(255) PRIMARY KEY)");
        plan.lock_table("app_lock");
        Ok(())
    }

    fn profile(&self) -> Profile {
        Profile {
            released_inside: self.release != Release::AfterTheTransaction,
            ..Profile::UNLEASED
        }
    }
}
