//! Redisson's multi-lock: client code that takes several RLocks one by one.

use std::time::Duration;

use locklab_sim::Failure;

use super::Redisson;
use super::waiting::Attempt;
use crate::notes::{Locking, Phase};
use crate::servers::redis::command;
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result};

/// `lock()` is `tryLock` in a loop, with a wait of this for each member.
const ROUND_PER_MEMBER: Duration = Duration::from_millis(1500);

/// Takes the keys of a list such as `a,b`, in that order, each as this lock.
#[derive(Clone, Copy, Debug)]
pub struct RedissonMulti(pub Redisson);

impl RedissonMulti {
    fn members(&self, claim: &Claim) -> Vec<Claim> {
        let member = |key| Claim { key, ..*claim };
        self.profile().keys(&claim.key).map(member).collect()
    }

    async fn unlock_quietly(&self, app: &App, members: &[Claim]) {
        for member in members {
            let _ignored = self.0.unlock(app, member).await;
        }
    }

    /// A member's failure counts as a refusal.
    async fn try_member(&self, app: &App, member: &Claim) -> Result<bool> {
        let (key, profile) = (member.key.clone(), self.0.profile());
        let phase = Phase::Wanted {
            entry: key.clone(),
            quorum: profile.quorum,
            sharing: profile.sharing,
        };
        app.host().note(Locking { key, phase });
        match self.0.try_lock(app, member).await {
            Ok(attempt) => Ok(matches!(attempt, Attempt::Won(_))),
            Err(Error::Host(failure)) => {
                if failure == Failure::TimedOut {
                    self.unlock_quietly(app, std::slice::from_ref(member)).await;
                }
                Ok(false)
            }
            // Trying again would change nothing.
            Err(error) => Err(error),
        }
    }
}

impl Lock for RedissonMulti {
    type Guard = ();

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<()>> {
        let (host, members) = (app.host(), self.members(claim));
        if claim.waits_for_ever() {
            let (key, wait) = (claim.key.clone(), ROUND_PER_MEMBER * members.len() as u32);
            let round = Claim {
                key,
                wait,
                ..*claim
            };
            while Box::pin(self.acquire(app, &round)).await?.is_none() {}
            return Ok(Some(()));
        }
        let deadline = host.now().wall + claim.wait;
        // Until all are held, each has a lease of twice the wait.
        let lease = if claim.wait.is_zero() {
            claim.lease
        } else {
            claim.wait * 2
        };
        let (mut held, mut wait) = (0, claim.wait);
        while let Some(member) = members.get(held) {
            let key = member.key.clone();
            let won = self.try_member(app, &Claim { key, wait, lease }).await;
            held += usize::from(won == Ok(true));
            wait = claim.wait.min(deadline - host.now().wall);
            let is_late = wait == Duration::ZERO && !claim.wait.is_zero();
            if won != Ok(true) || is_late {
                self.unlock_quietly(app, &members[..held]).await;
                held = 0;
                if won.map(|_| wait.is_zero())? {
                    return Ok(None);
                }
            }
        }
        if !self.0.watchdog {
            for member in &members {
                // Nothing checks that the key is still there, or still this thread's.
                app.redis(command!["PEXPIRE", &member.key, claim.lease_ms()])
                    .await?;
            }
        }
        Ok(Some(()))
    }

    fn copy(&self, (): &()) -> Option<()> {
        Some(())
    }

    /// If one member is lost, the guarded form frees none, and the bare form none after it.
    async fn release(&self, app: &App, claim: &Claim, (): ()) -> Result<()> {
        let members = self.members(claim);
        let mut holds_all = true;
        if !self.0.bare_unlock {
            for member in &members {
                holds_all &= self.0.is_held_by_current_thread(app, member).await?;
            }
        }
        if !holds_all {
            return Ok(());
        }
        for member in &members {
            self.0.unlock(app, member).await?;
        }
        Ok(())
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        self.0.prepare(plan)
    }

    fn profile(&self) -> Profile {
        Profile {
            takes_a_list: true,
            ..self.0.profile()
        }
    }
}
