//! A lock of your own, under the same faults, checks and stories as the built-in ones.
//!
//! This one looks before it leaps: GET, and SET if the key was free. Run it with
//! `cargo run --example own_lock`.

use std::time::Duration;

use locklab::Design;
use locklab::model::redis::{Command, Reply, command};
use locklab::model::scripts::COMPARE_AND_DELETE;
use locklab::model::{App, Claim, Lock, Result, SmolStr};

struct GetThenSet;

impl Lock for GetThenSet {
    /// The token that the holder stored.
    type Guard = SmolStr;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<SmolStr>> {
        let (host, token) = (app.host(), app.token());
        let deadline = host.now().mono + claim.wait;
        while app.redis(command!["GET", &claim.key]).await? != Reply::Nil {
            if host.now().mono >= deadline {
                return Ok(None);
            }
            host.sleep(Duration::from_millis(10)).await?;
        }
        app.redis(command!["SET", &claim.key, &token, "PX", claim.lease_ms()])
            .await?;
        Ok(Some(token))
    }

    async fn release(&self, app: &App, claim: &Claim, token: SmolStr) -> Result<()> {
        let delete = Command::eval(&COMPARE_AND_DELETE, [(&claim.key).into()], [token.into()]);
        app.redis(delete).await.map(drop)
    }
}

fn main() {
    let design = Design::new("first-come").lock(GetThenSet).faults("none");
    print!("{}", design.assert_breaks("mutual-exclusion"));
}
