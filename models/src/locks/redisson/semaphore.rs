//! Redisson's semaphores, used as `trySetPermits(n)`, `tryAcquire(wait)` and `release()`.

use smol_str::{SmolStr, format_smolstr};
use std::pin::pin;

use super::now_ms;
use super::sending::{Resend, send};
use super::waiting::{Attempt, Waiter, Waiting};
use crate::lock::Sharing;
use crate::scripts::*;
use crate::servers::redis::{Command, Reply, Word};
use crate::{App, Claim, Error, Lock, Profile, Result};

/// Admits so many requests at once. A permit belongs to no thread, so there is no re-entry.
#[derive(Clone, Copy, Debug)]
pub struct RedissonSemaphore {
    /// How many.
    pub permits: u32,
    /// RPermitExpirableSemaphore, whose permits have a lease by the clients' clocks. An RSemaphore's
    /// come back only by a release.
    pub expirable: bool,
}

fn channel(key: &str) -> SmolStr {
    format_smolstr!("redisson_sc:{{{key}}}")
}

async fn run(app: &App, script: Command, resend: Resend) -> Result<Reply> {
    send(
        app.redis_client(),
        app.stack().replicas,
        Box::new(script),
        resend,
    )
    .await
}

impl RedissonSemaphore {
    fn keys(&self, key: &SmolStr) -> impl Iterator<Item = Word> + use<> {
        let expiries = self
            .expirable
            .then(|| format_smolstr!("{{{key}}}:timeout").into());
        [key.into(), self.stored_as(key).into()]
            .into_iter()
            .chain(expiries)
    }

    async fn try_once(&self, app: &App, claim: &Claim, token: &SmolStr) -> Result<Attempt> {
        let key = &claim.key;
        let script = if self.expirable {
            let args = [
                channel(key).into(),
                claim.lease_ms().into(),
                token.into(),
                now_ms(app),
            ];
            Command::eval(&ACQUIRE_EXPIRING_PERMIT, self.keys(key), args)
        } else {
            Command::eval(&ACQUIRE_PERMIT, self.keys(key), [])
        };
        Attempt::of(&run(app, script, Resend::OnlyWithReplicas).await?)
    }
}

impl Lock for RedissonSemaphore {
    /// The permit's id.
    type Guard = SmolStr;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<SmolStr>> {
        let (key, token) = (&claim.key, app.token());
        let args = [channel(key).into(), i64::from(self.permits).into()];
        run(
            app,
            Command::eval(&SET_PERMITS, [key.into()], args),
            Resend::Always,
        )
        .await?;
        let waiter = Waiter {
            app,
            claim,
            waiting: Waiting::PubSub,
            is_refused_by_a_time_out: false,
            is_counted: false,
        };
        let attempts = pin!(waiter.try_and_wait(
            || channel(key),
            async || self.try_once(app, claim, &token).await,
        ));
        let attempt = app.host().forgetful(attempts).await?;
        Ok(matches!(attempt, Attempt::Won(_)).then(|| token.clone()))
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(guard.clone())
    }

    async fn release(&self, app: &App, Claim { key, .. }: &Claim, token: SmolStr) -> Result<()> {
        let (script, resend) = if self.expirable {
            let args = [channel(key).into(), token.into(), now_ms(app)];
            (
                Command::eval(&RELEASE_EXPIRING_PERMIT, self.keys(key), args),
                Resend::Always,
            )
        } else {
            (
                Command::eval(&RELEASE_PERMIT, self.keys(key), [channel(key).into()]),
                Resend::OnlyWithReplicas,
            )
        };
        match run(app, script, resend).await? {
            Reply::Nil => Err(Error::LockNotHeld),
            _ => Ok(()),
        }
    }

    fn stored_as(&self, key: &SmolStr) -> SmolStr {
        format_smolstr!("{key}:in-use")
    }

    fn profile(&self) -> Profile {
        Profile {
            leases: self.expirable,
            wakes_by_message: true,
            sharing: Sharing::Permits(self.permits),
            ..Profile::LEASED
        }
    }
}
