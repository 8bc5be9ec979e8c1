//! A lock that one replica acknowledged is lost when the other is promoted.
//! <https://github.com/redisson/redisson/issues/5256>

use locklab::Design;
use locklab::model::redis::{Reply, command};
use locklab::model::{App, Claim, Lock, Result};

use super::parts::*;

struct Replicated {
    /// Of two replicas.
    acknowledgements: i64,
}

impl Replicated {
    async fn try_once(&self, app: &App, claim: &Claim) -> Result<Option<()>> {
        let redis = app.redis_client();
        if redis.send_once(set_nx(app, claim)).await? != Reply::Ok {
            return Ok(None);
        }
        match redis.send_once(command!["WAIT", 2, 100]).await? {
            Reply::Int(count) if count >= self.acknowledgements => Ok(Some(())),
            _ => self.release(app, claim, ()).await.map(|()| None),
        }
    }
}

impl Lock for Replicated {
    type Guard = ();

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<()>> {
        // A try that fails in the outage is just another refusal.
        spin(app, claim, async || {
            Ok(self.try_once(app, claim).await.unwrap_or(None))
        })
        .await
    }

    async fn release(&self, app: &App, claim: &Claim, (): ()) -> Result<()> {
        app.redis(delete_own(app, claim)).await.map(drop)
    }
}

fn sentinel() -> Design {
    joins("failover")
        .set("topology", "sentinel")
        .set("work", "500ms")
}

/// This closes the window only as far as the model goes: it never loses what all replicas have.
#[test]
fn every_replica_that_can_be_promoted_must_acknowledge() {
    caught_and_fixed("mutual-exclusion", |fixed| {
        sentinel().seeds(3000).lock(Replicated {
            acknowledgements: if fixed { 2 } else { 1 },
        })
    });
}

#[test]
fn redissons_own_check_is_satisfied_by_one() {
    sentinel()
        .strategy("redisson")
        .set("work", "3s")
        .seeds(10_000)
        .assert_breaks("mutual-exclusion");
}
