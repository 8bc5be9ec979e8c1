//! Every request is stored with its process's time, and one marker admits the earliest.

use std::time::Duration;

use locklab_sim::RequestId;

use super::{FirstCome, GROUP};
use crate::clients::Propagation;
use crate::notes::{Life, Outcome};
use crate::servers::mysql::Reply;
use crate::workloads::Defence;
use crate::{App, Error, Plan, PlanError, Result, Workload, sql};

const MARK_EVERY: Duration = Duration::from_secs(1);

/// See the module's description.
pub struct TimestampQueue(FirstCome);

impl TimestampQueue {
    pub fn plan(plan: &mut Plan<'_>) -> Result<TimestampQueue, PlanError> {
        plan.setup("CREATE TABLE join_request (member_id BIGINT PRIMARY KEY, requested_at BIGINT NOT NULL)");
        FirstCome::plan(plan, Defence::Schema).map(TimestampQueue)
    }

    /// Decides each stored request in a transaction of its own. After a failure the rest wait for
    /// the next round, so that none overtakes.
    async fn mark(&self, app: &App) -> Result<()> {
        let pending = sql!("SELECT member_id FROM join_request ORDER BY requested_at, member_id");
        let Reply::Rows(rows) = app.sql(pending, []).await? else {
            return Ok(());
        };
        for member in rows.iter().filter_map(|row| row[0].as_int()) {
            let decide = async |app: &App| {
                let scope = app.begin(Propagation::Required, None).await?;
                let decision = self.decide(app).await;
                app.finish(scope, decision).await?
            };
            let outcome = app.settle(RequestId(member as u32 - 1), decide).await;
            if matches!(outcome, Outcome::Failed(_) | Outcome::Unknown(_)) {
                break;
            }
        }
        Ok(())
    }

    /// A refusal is the inner error, since it too must be committed.
    async fn decide(&self, app: &App) -> Result<Result<()>> {
        // Taking the row first keeps a round that overlaps a crashed one from deciding it twice.
        let take = sql!("DELETE FROM join_request WHERE member_id = ?");
        if matches!(
            app.sql(take, [app.number().into()]).await?,
            Reply::Done { matched: 0, .. }
        ) {
            return Err(Error::other("it was already decided"));
        }
        match self.0.join(app).await {
            Err(error) if !matches!(error, Error::Refused(_)) => Err(error),
            decision => Ok(decision),
        }
    }
}

impl Workload for TimestampQueue {
    async fn serve(&self, app: &App) -> Result<()> {
        app.asks(app.number(), GROUP);
        app.host().note(Life::Deferred);
        let now = app.host().now().wall.as_millis() as i64;
        let store = sql!("INSERT INTO join_request VALUES (?, ?)");
        app.sql(store, [app.number().into(), now.into()])
            .await
            .map(drop)
    }

    async fn background(&self, app: &App) {
        while app.is_first_instance() && app.host().sleep(MARK_EVERY).await.is_ok() {
            let _tried_again_next_round = self.mark(app).await;
        }
    }
}
