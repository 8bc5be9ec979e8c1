//! Redlock: one key on a majority of five independent masters, valid for its lease less the time
//! that acquiring took and an allowance for drift.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Duration;

use futures::future::{join, join_all};
use locklab_sim::{Failure, Span};
use smol_str::SmolStr;

use crate::clients::RedisClient;
use crate::scripts::COMPARE_AND_DELETE;
use crate::servers::redis::{Command, Redis, Reply, command};
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result};

const MASTERS: [&str; 5] = ["redis-1", "redis-2", "redis-3", "redis-4", "redis-5"];
const QUORUM: usize = MASTERS.len() / 2 + 1;
const NODE_TIMEOUT: Duration = Duration::from_millis(50);
const RETRY_DELAY: Span = Span::millis(100, 200);

/// A lock on a majority of five Redis masters.
pub struct Redlock {
    /// A restarted master stays out for one lease, so that it cannot grant what it has forgotten.
    pub delayed_restart: bool,
}

/// Sends to all masters at once, and counts those that say OK. Only an interrupt is an error.
async fn ask_all(app: &App, command: Command) -> Result<usize> {
    let host = app.host();
    let masters = MASTERS.map(|name| RedisClient::new(host, app.server(name)));
    let (replies, all_sent) = (
        RefCell::new([const { None }; MASTERS.len()]),
        Cell::new(None),
    );
    let ask = async |(nth, master): (usize, &RedisClient)| {
        let reply = master.send_within(NODE_TIMEOUT, command.clone()).await;
        replies.borrow_mut()[nth] = Some(reply);
        if let Some(mark) = all_sent.get() {
            // The order of the replies makes no difference.
            host.forget_since(mark, &*replies.borrow());
        }
    };
    let mark = async { all_sent.set(Some(host.mark())) };
    host.forgetful(join(join_all(masters.iter().enumerate().map(&ask)), mark))
        .await;
    let replies = replies.into_inner();
    if replies.contains(&Some(Err(Error::Host(Failure::Interrupted)))) {
        return Err(Failure::Interrupted.into());
    }
    let is_ok = |reply: &&Option<_>| **reply == Some(Ok(Reply::Ok));
    Ok(replies.iter().filter(is_ok).count())
}

impl Redlock {
    async fn try_until_won(&self, app: &App, claim: &Claim) -> Result<Option<SmolStr>> {
        let host = app.host();
        let deadline = host.now().mono + claim.wait;
        let drift = claim.lease / 100 + Duration::from_millis(2);
        let mark = host.mark();
        loop {
            app.forget_since(mark, ());
            let (token, began) = (app.token(), host.now().mono);
            let granted = ask_all(
                app,
                command!["SET", &claim.key, &token, "NX", "PX", claim.lease_ms()],
            )
            .await;
            let is_valid = (host.now().mono - began) + drift < claim.lease;
            if is_valid && matches!(granted, Ok(QUORUM..)) {
                app.forget_since(mark, &token);
                return Ok(Some(token));
            }
            granted.and(self.release(app, claim, token).await)?;
            let left = deadline - host.now().mono;
            if left.is_zero() {
                return Ok(None);
            }
            host.sleep_to_retry(host.jitter("retry delay", RETRY_DELAY), left)
                .await?;
        }
    }
}

impl Lock for Redlock {
    type Guard = SmolStr;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<SmolStr>> {
        app.host()
            .forgetful(pin!(self.try_until_won(app, claim)))
            .await
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(guard.clone())
    }

    async fn release(&self, app: &App, claim: &Claim, token: SmolStr) -> Result<()> {
        let delete = Command::eval(&COMPARE_AND_DELETE, [(&claim.key).into()], [token.into()]);
        ask_all(app, delete).await.map(drop)
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        let delay = if self.delayed_restart {
            plan.longest_lease()
        } else {
            Duration::ZERO
        };
        for name in MASTERS {
            plan.add_server(name, Redis::independent().with_restart_delay(delay));
        }
        Ok(())
    }

    fn profile(&self) -> Profile {
        Profile {
            quorum: QUORUM,
            ..Profile::LEASED
        }
    }

    fn is_impartial(&self) -> bool {
        true
    }
}
