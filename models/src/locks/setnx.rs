//! The hand-written Lettuce lock: SET NX PX with a token, spin with backoff, compare-and-delete.

use locklab_sim::Span;
use smol_str::SmolStr;
use std::pin::pin;

use crate::scripts::COMPARE_AND_DELETE;
use crate::servers::redis::{Command, Reply, command};
use crate::{App, Claim, Lock, Plan, PlanError, Result};

/// A spin lock by SET NX PX.
pub struct Setnx {
    /// The sleep between tries.
    pub backoff: Span,
    /// A common mistake to make on purpose.
    pub flaw: Option<Flaw>,
}

/// The two classic mistakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// SETNX, then the expiry as a second command.
    ThenExpire,
    /// DEL, with no look at whose key it is.
    BareDelete,
}

impl Setnx {
    async fn try_once(&self, app: &App, claim: &Claim, token: &SmolStr) -> Result<bool> {
        let (key, lease) = (&claim.key, claim.lease_ms());
        if self.flaw == Some(Flaw::ThenExpire) {
            let won = app.lettuce(command!["SETNX", key, token]).await? == Reply::Int(1);
            if won {
                app.lettuce(command!["PEXPIRE", key, lease]).await?;
            }
            return Ok(won);
        }
        Ok(app
            .lettuce(command!["SET", key, token, "NX", "PX", lease])
            .await?
            == Reply::Ok)
    }

    async fn try_until_won(&self, app: &App, claim: &Claim) -> Result<Option<SmolStr>> {
        let (host, token) = (app.host(), app.token());
        let before = host.mark();
        let deadline = host.now().wall + claim.wait;
        let trying = host.mark();
        while !self.try_once(app, claim, &token).await? {
            let left = deadline - host.now().wall;
            if left.is_zero() || app.redis_client().skips_waits() {
                return Ok(None);
            }
            app.forget_since(trying, ());
            host.sleep_to_retry(host.jitter("backoff", self.backoff), left)
                .await?;
        }
        app.forget_since(before, ());
        Ok(Some(token))
    }
}

impl Lock for Setnx {
    type Guard = SmolStr;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<SmolStr>> {
        app.host()
            .forgetful(pin!(self.try_until_won(app, claim)))
            .await
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(guard.clone())
    }

    async fn release(&self, app: &App, Claim { key, .. }: &Claim, token: SmolStr) -> Result<()> {
        let delete = match self.flaw {
            Some(Flaw::BareDelete) => command!["DEL", key],
            _ => Command::eval(&COMPARE_AND_DELETE, [key.into()], [token.into()]),
        };
        app.lettuce(delete).await.map(drop)
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.add_redis_client()
    }

    fn waits_as_if_late(&self) -> bool {
        true
    }

    fn is_impartial(&self) -> bool {
        true
    }
}
