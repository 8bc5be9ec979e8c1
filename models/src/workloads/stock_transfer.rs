//! `stock-transfer`: one request for each item allocates stock, while others cancel the transfer
//! if nothing is allocated yet. It must never end both allocated and cancelled.

use std::sync::Arc;
use std::time::Duration;

use locklab_sim::Span;
use smol_str::SmolStr;

use crate::clients::Propagation::Required;
use crate::locks::Redisson;
use crate::promise::{Invariant, Promise, When};
use crate::servers::mysql::Statement;
use crate::servers::redis::{Reply, command};
use crate::settings::Size;
use crate::{App, Error, Guard, Placement, Plan, PlanError, Result, Workload, settings, sql};

const KEY: SmolStr = SmolStr::new_static("transfer:1");
const OPERATION_KEY: &str = "transfer:1:operation";
const ALLOCATING: Span = Span::millis(20, 300);

/// What the lock covers. All but the first use Redisson.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// All of both operations, with the strategy's lock.
    AnyLock,
    /// Only an allocation's status update; a cancel takes no lock.
    LockStatusOnly,
    /// All of both operations, but nobody waits for it.
    LockNoWait,
    LockAndWait,
    /// Only a Redis key that names the operation under way, so allocations run in parallel.
    StatusKey,
}

/// See the module's description.
pub struct StockTransfer {
    items: i64,
    stage: Stage,
    guard: Guard,
}

impl StockTransfer {
    pub fn plan(plan: &mut Plan<'_>, stage: Stage) -> Result<StockTransfer, PlanError> {
        let items = plan.settings.size(&settings::ITEMS, 4, Size::Load)?;
        plan.fix_requests(items + plan.settings.size(&settings::CANCELS, 2, Size::Load)?);
        plan.work()?;
        plan.isolation()?;
        plan.setup("CREATE TABLE transfer (id BIGINT PRIMARY KEY, cancelled INT NOT NULL, allocated_items INT NOT NULL)");
        plan.setup("CREATE TABLE allocation (item BIGINT PRIMARY KEY)");
        plan.setup("INSERT INTO transfer VALUES (1, 0, 0)");

        let (cancelled, allocated) = (
            "(SELECT cancelled FROM transfer WHERE id = 1)",
            "(SELECT COUNT(*) FROM allocation)",
        );
        plan.promise(Promise::Invariant(Invariant {
            name: "allocated-xor-cancelled".to_owned(),
            expression: Statement::expression(&format!("{cancelled} = 0 OR {allocated} = 0"))?,
            when: When::AfterEveryCommit,
            meaning: Some("the transfer is cancelled, yet stock is allocated to it"),
        }));
        plan.promise(Promise::Invariant(Invariant {
            name: "batch-completes".to_owned(),
            expression: Statement::expression(&format!(
                "{cancelled} = 1 OR {allocated} = {items}"
            ))?,
            when: When::AtAnUnharmedEnd,
            meaning: Some("the transfer ends neither wholly allocated nor cancelled"),
        }));

        let guard = if stage == Stage::AnyLock {
            plan.guard("5s", "10s")?
        } else {
            let wait = match stage {
                Stage::LockNoWait => Duration::ZERO,
                _ => plan.settings.get(&settings::WAIT, "5s")?,
            };
            let placement = match stage {
                // Its lock guards Redis commands alone, so there is no transaction to place it against.
                Stage::StatusKey => Placement::SelfCall,
                _ => plan.settings.get(&settings::PLACEMENT, "outside")?,
            };
            let lease = plan.settings.get(&settings::LEASE, "10s")?;
            Guard::placed(
                plan,
                Some(Arc::new(Redisson::LEASED)),
                placement,
                wait,
                lease,
            )?
        };
        Ok(StockTransfer {
            items: items.into(),
            stage,
            guard,
        })
    }

    /// Refuses if the other operation is under way, and otherwise names this one for one lease.
    async fn announce(&self, app: &App, operation: &'static str) -> Result<()> {
        let announce = async || match app.redis(command!["GET", OPERATION_KEY]).await? {
            Reply::Text(other) if other != operation => {
                Err(Error::refused("the other operation is under way"))
            }
            _ => {
                let lease = self.guard.lease.as_millis() as i64;
                app.redis(command!["SET", OPERATION_KEY, operation, "PX", lease])
                    .await
                    .map(drop)
            }
        };
        self.guard.run(app, KEY, announce).await
    }
}

async fn allocate(app: &App) -> Result<()> {
    if app
        .read_one(sql!("SELECT cancelled FROM transfer WHERE id = 1"), [])
        .await?
        != [0]
    {
        return Err(Error::refused("the transfer is cancelled"));
    }
    app.spend(ALLOCATING).await?;
    app.work().await?;
    app.write(
        sql!("INSERT INTO allocation VALUES (?)"),
        [app.number().into()],
    )
    .await
    .map(drop)
}

async fn update_status(app: &App) -> Result<()> {
    let update = sql!("UPDATE transfer SET allocated_items = allocated_items + 1 WHERE id = 1");
    app.write(update, []).await.map(drop)
}

async fn cancel(app: &App) -> Result<()> {
    if app
        .read_one(sql!("SELECT COUNT(*) FROM allocation"), [])
        .await?
        != [0]
    {
        return Err(Error::refused("stock is already allocated"));
    }
    app.work().await?;
    app.write(sql!("UPDATE transfer SET cancelled = 1 WHERE id = 1"), [])
        .await
        .map(drop)
}

impl Workload for StockTransfer {
    async fn serve(&self, app: &App) -> Result<()> {
        let allocates = app.number() <= self.items;
        let operation = async || match allocates {
            true => allocate(app).await,
            false => cancel(app).await,
        };
        let with_status = async || {
            operation().await?;
            if allocates {
                update_status(app).await
            } else {
                Ok(())
            }
        };
        match self.stage {
            Stage::AnyLock | Stage::LockNoWait | Stage::LockAndWait => {
                self.guard.run(app, KEY, with_status).await
            }
            Stage::LockStatusOnly => {
                app.transaction(Required, operation).await?;
                if allocates {
                    self.guard
                        .run(app, KEY, async || update_status(app).await)
                        .await
                } else {
                    Ok(())
                }
            }
            Stage::StatusKey => {
                self.announce(app, if allocates { "allocate" } else { "cancel" })
                    .await?;
                app.transaction(Required, with_status).await
            }
        }
    }
}
