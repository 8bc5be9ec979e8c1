//! Spring Integration's RedisLockRegistry: a lock in the process, and behind it a key in Redis that
//! names the process. So an expiry lets in another process, but never another thread.

use std::pin::pin;
use std::time::Duration;

use smol_str::{SmolStr, format_smolstr};

use super::LocalLock;
use crate::scripts::{ACQUIRE_FOR_PROCESS, COMPARE_AND_DELETE};
use crate::servers::redis::{Command, Reply, Word};
use crate::{App, Claim, Error, Lock, Plan, PlanError, Result};

const POLL_EVERY: Duration = Duration::from_millis(100);

/// The registry as it is by default: it polls, and renews nothing.
pub struct RedisLockRegistry;

fn client_id(app: &App) -> Word {
    format_smolstr!("app-{}.{}", app.instance(), app.host().life()).into()
}

impl RedisLockRegistry {
    async fn poll(&self, app: &App, claim: &Claim) -> Result<bool> {
        let host = app.host();
        let args = [claim.lease_ms().into(), client_id(app)];
        let script = Command::eval(
            &ACQUIRE_FOR_PROCESS,
            [self.stored_as(&claim.key).into()],
            args,
        );
        // The wait for the local lock does not count.
        let deadline = host.now().wall + claim.wait;
        let mark = host.mark();
        while app.lettuce(script.clone()).await? != Reply::Nil {
            let left = deadline - host.now().wall;
            if left.is_zero() {
                return Ok(false);
            }
            app.forget_since(mark, ());
            host.sleep_to_retry(POLL_EVERY, left).await?;
        }
        Ok(true)
    }
}

impl Lock for RedisLockRegistry {
    type Guard = <LocalLock as Lock>::Guard;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Self::Guard>> {
        let Some(local) = LocalLock.acquire(app, claim).await? else {
            return Ok(None);
        };
        let won = app.host().forgetful(pin!(self.poll(app, claim))).await;
        if won == Ok(true) {
            return Ok(Some(local));
        }
        LocalLock.release(app, claim, local).await?;
        won.map(|_| None)
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(*guard)
    }

    async fn release(&self, app: &App, claim: &Claim, local: Self::Guard) -> Result<()> {
        LocalLock.check_owner(app, claim)?;
        let is_re_entry = local.is_none();
        if is_re_entry {
            return Ok(());
        }
        let script = Command::eval(
            &COMPARE_AND_DELETE,
            [self.stored_as(&claim.key).into()],
            [client_id(app)],
        );
        let deleted = app.lettuce(script).await;
        LocalLock.release(app, claim, local).await?;
        match deleted? {
            Reply::Int(1) => Ok(()),
            _ => Err(Error::LockNotHeld),
        }
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.add_redis_client()
    }

    fn stored_as(&self, key: &SmolStr) -> SmolStr {
        format_smolstr!("locks:{key}")
    }
}
