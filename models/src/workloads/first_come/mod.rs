//! `first-come`: different members join one group that has a limited number of seats.

mod partitioned_queue;
mod timestamp_queue;

pub use partitioned_queue::PartitionedQueue;
use smol_str::SmolStr;
pub use timestamp_queue::TimestampQueue;

use super::defence::{Defence, Defender};
use crate::promise::{Counter, LiveRows, Promise};
use crate::settings::Size;
use crate::{App, Error, Plan, PlanError, Refusal, Result, Workload, settings, sql};

const GROUP: i64 = 23;

/// Each request joins the group itself.
pub struct FirstCome {
    capacity: i64,
    defender: Defender,
}

impl FirstCome {
    pub fn plan(plan: &mut Plan<'_>, defence: Defence) -> Result<FirstCome, PlanError> {
        plan.requests(45)?;
        let seats = plan.settings.size(&settings::CAPACITY, 20, Size::Room)?;
        plan.setup("CREATE TABLE study_group (id BIGINT PRIMARY KEY, member_count INT NOT NULL, version INT NOT NULL)");
        plan.setup(
            "CREATE TABLE group_member (id BIGINT AUTO_INCREMENT PRIMARY KEY, group_id BIGINT NOT NULL, \
             member_id BIGINT NOT NULL, FOREIGN KEY (group_id) REFERENCES study_group (id))",
        );
        plan.setup("INSERT INTO study_group VALUES (23, 0, 0)");

        let members = |by| LiveRows::new("group_member", by);
        plan.promise(Promise::Capacity {
            rows: members("group_id"),
            seats,
        });
        plan.promise(Promise::Uniqueness {
            rows: members("member_id"),
            repeats: false,
        });
        plan.promise(Promise::NoLostUpdate {
            stored: Counter::Sql(sql!("SELECT member_count FROM study_group WHERE id = 23")),
            rows: sql!("SELECT COUNT(*) FROM group_member"),
        });
        plan.promise(Promise::NoEmptySeat {
            rows: members("group_id"),
            seats,
        });
        plan.promise(Promise::FirstComeOrder);
        Ok(FirstCome {
            capacity: seats.into(),
            defender: Defender::plan(plan, defence, "2s", "5s")?,
        })
    }

    /// The body of the service method.
    async fn join(&self, app: &App) -> Result<()> {
        let insert = async || {
            app.work().await?;
            let insert = sql!("INSERT INTO group_member (group_id, member_id) VALUES (23, ?)");
            app.write(insert, [app.number().into()]).await
        };
        let refuse_if_full = |count| {
            if count < self.capacity {
                Ok(())
            } else {
                Err(Refusal::Full)
            }
        };
        match self.defender.defence {
            Defence::AtomicUpdate => {
                let claim = sql!(
                    "UPDATE study_group SET member_count = member_count + 1 WHERE id = 23 AND member_count < ?"
                );
                if app.write(claim, [self.capacity.into()]).await? == 0 {
                    return Err(Refusal::Full.into());
                }
                insert().await?;
            }
            Defence::Optimistic => {
                let read = sql!("SELECT member_count, version FROM study_group WHERE id = 23");
                let [count, version] = app.read_one(read, []).await?;
                refuse_if_full(count)?;
                insert().await?;
                let update = sql!(
                    "UPDATE study_group SET member_count = ?, version = version + 1 WHERE id = 23 AND version = ?"
                );
                if app
                    .write(update, [(count + 1).into(), version.into()])
                    .await?
                    == 0
                {
                    return Err(Error::VersionConflict);
                }
            }
            defence => {
                let read = match defence {
                    Defence::ForUpdate => {
                        sql!("SELECT member_count FROM study_group WHERE id = 23 FOR UPDATE")
                    }
                    _ => sql!("SELECT member_count FROM study_group WHERE id = 23"),
                };
                let [count] = app.read_one(read, []).await?;
                refuse_if_full(count)?;
                insert().await?;
                let update = sql!("UPDATE study_group SET member_count = ? WHERE id = 23");
                app.write(update, [(count + 1).into()]).await?;
            }
        }
        Ok(())
    }
}

impl Workload for FirstCome {
    async fn serve(&self, app: &App) -> Result<()> {
        app.asks(app.number(), GROUP);
        let key = SmolStr::new_static("group:23");
        self.defender
            .run(app, key, async || self.join(app).await)
            .await
    }
}
