//! `likes`: users, some of them twice, like one post whose count is stored beside the likes.

mod local_queue;

use std::time::Duration;

pub use local_queue::LocalQueue;
use smol_str::SmolStr;

use super::defence::{Defence, Defender};
use crate::promise::{Counter, LiveRows, Promise};
use crate::servers::mysql::Reply;
use crate::servers::redis::command;
use crate::{App, Error, Plan, PlanError, Refusal, Result, Workload, sql};

const COUNTER_KEY: &str = "post:1:likes";
const RECOUNT_EVERY: Duration = Duration::from_secs(1);

/// Who keeps the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Each like updates the post's row.
    InTheRow,
    /// One timer recounts the likes.
    Recounted,
    /// Each like increments a Redis key after its commit.
    InRedis,
}

/// See the module's description.
pub struct Likes {
    count: Count,
    defender: Defender,
}

/// Every second request may be a second click by the user before it.
fn user_of(app: &App) -> i64 {
    let again = app.number() % 2 == 0 && app.host().random("second click", 2) == 1;
    let user = app.number() - i64::from(again);
    app.asks(user, 1);
    user
}

impl Likes {
    pub fn plan(plan: &mut Plan<'_>, defence: Defence, count: Count) -> Result<Likes, PlanError> {
        plan.requests(100)?;
        plan.setup("CREATE TABLE post (id BIGINT PRIMARY KEY, like_count INT NOT NULL, version INT NOT NULL)");
        plan.setup(
            "CREATE TABLE post_like (id BIGINT AUTO_INCREMENT PRIMARY KEY, post_id BIGINT NOT NULL, \
             user_id BIGINT NOT NULL, KEY ix_like (post_id, user_id), FOREIGN KEY (post_id) REFERENCES post (id))",
        );
        plan.setup("INSERT INTO post VALUES (1, 0, 0)");
        let stored = match count {
            Count::InRedis => plan.add_redis().map(|()| Counter::RedisKey(COUNTER_KEY))?,
            _ => Counter::Sql(sql!("SELECT like_count FROM post WHERE id = 1")),
        };
        plan.promise(Promise::Uniqueness {
            rows: LiveRows::new("post_like", "user_id"),
            repeats: true,
        });
        plan.promise(Promise::NoLostUpdate {
            stored,
            rows: sql!("SELECT COUNT(*) FROM post_like"),
        });
        let defender = Defender::plan(plan, defence, "5s", "10s")?;
        Ok(Likes { count, defender })
    }

    async fn like(&self, app: &App, user: i64) -> Result<()> {
        let key = SmolStr::new_static("post:1");
        self.defender
            .run(app, key, async || self.add_and_count(app, user).await)
            .await?;
        if self.count == Count::InRedis {
            app.redis_client()
                .send_once(command!["INCR", COUNTER_KEY])
                .await?;
        }
        Ok(())
    }

    async fn add_and_count(&self, app: &App, user: i64) -> Result<()> {
        match (self.count, self.defender.defence) {
            (Count::Recounted | Count::InRedis, _) => add(app, user).await?,
            (_, Defence::AtomicUpdate) => {
                app.write(
                    sql!("UPDATE post SET like_count = like_count + 1 WHERE id = 1"),
                    [],
                )
                .await?;
                add(app, user).await?;
            }
            (_, Defence::Optimistic) => {
                let [count, version] = app
                    .read_one(
                        sql!("SELECT like_count, version FROM post WHERE id = 1"),
                        [],
                    )
                    .await?;
                add(app, user).await?;
                let update = sql!(
                    "UPDATE post SET like_count = ?, version = version + 1 WHERE id = 1 AND version = ?"
                );
                if app
                    .write(update, [(count + 1).into(), version.into()])
                    .await?
                    == 0
                {
                    return Err(Error::VersionConflict);
                }
            }
            (_, defence) => {
                let read = match defence {
                    Defence::ForUpdate => {
                        sql!("SELECT like_count FROM post WHERE id = 1 FOR UPDATE")
                    }
                    _ => sql!("SELECT like_count FROM post WHERE id = 1"),
                };
                let [count] = app.read_one(read, []).await?;
                add(app, user).await?;
                app.write(
                    sql!("UPDATE post SET like_count = ? WHERE id = 1"),
                    [(count + 1).into()],
                )
                .await?;
            }
        }
        Ok(())
    }
}

async fn add(app: &App, user: i64) -> Result<()> {
    let liked = sql!("SELECT COUNT(*) FROM post_like WHERE post_id = 1 AND user_id = ?");
    if app.read_one(liked, [user.into()]).await? != [0] {
        return Err(Refusal::Duplicate.into());
    }
    app.work().await?;
    let insert = sql!("INSERT INTO post_like (post_id, user_id) VALUES (1, ?)");
    app.write(insert, [user.into()]).await.map(drop)
}

async fn recount(app: &App) -> Result<()> {
    if let Reply::Rows(rows) = app
        .sql(sql!("SELECT COUNT(*) FROM post_like WHERE post_id = 1"), [])
        .await?
    {
        app.sql(
            sql!("UPDATE post SET like_count = ? WHERE id = 1"),
            [rows[0][0].clone()],
        )
        .await?;
    }
    Ok(())
}

impl Workload for Likes {
    async fn serve(&self, app: &App) -> Result<()> {
        self.like(app, user_of(app)).await
    }

    async fn background(&self, app: &App) {
        let is_recounter = self.count == Count::Recounted && app.is_first_instance();
        while is_recounter && app.host().sleep(RECOUNT_EVERY).await.is_ok() {
            let _tried_again_next_round = recount(app).await;
        }
    }
}
