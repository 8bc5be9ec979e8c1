//! The loop in which all of Redisson's locks wait: try, subscribe, try again, and sleep.

use std::time::Duration;

use locklab_sim::{Failure, Span, Wall};
use smol_str::SmolStr;

use crate::clients::Subscription;
use crate::notes::{Locking, Phase};
use crate::servers::redis::Reply;
use crate::{App, Claim, Error, Result};

const SPIN_MAX: Duration = Duration::from_millis(128);
const MILLISECOND: Duration = Duration::from_millis(1);

/// How a refused request waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// Until a release is published, or the holder's TTL has passed.
    PubSub,
    /// Misses a release that falls between the first try and the subscription.
    PubSubWithoutRecheck,
    /// Exponential backoff.
    Spin,
}

#[derive(Hash)]
pub(super) enum Attempt {
    /// With the fencing token, if the lock gives one.
    Won(Option<i64>),
    /// With the holder's TTL, if it has one.
    Refused(Option<Duration>),
}

impl Attempt {
    pub fn of(reply: &Reply) -> Result<Attempt> {
        let refused =
            |ttl: i64| Attempt::Refused(u64::try_from(ttl).ok().map(Duration::from_millis));
        match reply {
            Reply::Nil => Ok(Attempt::Won(None)),
            Reply::Int(ttl) => Ok(refused(*ttl)),
            Reply::List(pair) => match pair[..] {
                [Reply::Int(ttl), Reply::Int(0)] => Ok(refused(ttl)),
                [_, Reply::Int(token)] => Ok(Attempt::Won(Some(token))),
                _ => Err(Error::other("an unexpected reply to the acquire script")),
            },
            _ => Err(Error::other("an unexpected reply to the acquire script")),
        }
    }
}

/// One call of `tryLock` or `tryAcquire`.
pub(super) struct Waiter<'a> {
    pub app: &'a App,
    pub claim: &'a Claim,
    pub waiting: Waiting,
    /// Once it has subscribed, a try that gets no reply makes it return false, and not throw.
    pub is_refused_by_a_time_out: bool,
    /// See [`Subscription::sleep_counted`].
    pub is_counted: bool,
}

impl Waiter<'_> {
    /// Belongs inside [`Host::forgetful`](locklab_sim::Host::forgetful).
    pub async fn try_and_wait(
        &self,
        channel: impl FnOnce() -> SmolStr,
        try_once: impl AsyncFn() -> Result<Attempt>,
    ) -> Result<Attempt> {
        let host = self.app.host();
        let mark = host.mark();
        let deadline = host.now().wall + self.claim.wait;
        let mut attempt = try_once().await?;
        if matches!(attempt, Attempt::Refused(_))
            && host.now().wall < deadline
            && !self.app.redis_client().skips_waits()
        {
            attempt = if self.waiting == Waiting::Spin {
                self.spin(deadline, &try_once).await?
            } else {
                let subscription =
                    Subscription::join(host, self.app.redis_client().server(), channel());
                let result = self
                    .wait_for_messages(&subscription, deadline, attempt, &try_once)
                    .await;
                subscription.leave();
                match result {
                    Err(Error::Host(Failure::TimedOut)) if self.is_refused_by_a_time_out => {
                        Attempt::Refused(None)
                    }
                    result => result?,
                }
            };
        }
        self.app.forget_since(mark, &attempt);
        Ok(attempt)
    }

    async fn wait_for_messages(
        &self,
        subscription: &Subscription<'_>,
        deadline: Wall,
        first: Attempt,
        try_once: &impl AsyncFn() -> Result<Attempt>,
    ) -> Result<Attempt> {
        let host = self.app.host();
        let left = || Some(deadline - host.now().wall).filter(|left| !left.is_zero());
        let note = |phase| {
            let key = self.claim.key.clone();
            host.note(Locking { key, phase });
        };
        let mark = host.mark();
        if !subscription.confirmed(left().unwrap_or_default()).await? {
            return Ok(first);
        }
        let mut attempt = match self.waiting {
            Waiting::PubSubWithoutRecheck => first,
            _ => try_once().await?,
        };
        while let (Attempt::Refused(ttl), Some(limit)) = (&attempt, left()) {
            self.app.forget_since(mark, (ttl, limit));
            let limit = ttl.map_or(limit, |ttl| ttl.max(MILLISECOND).min(limit));
            note(Phase::Asleep);
            let slept = if self.is_counted {
                subscription.sleep_counted(limit).await
            } else {
                subscription.sleep(limit).await
            };
            note(Phase::Awake);
            slept?;
            if left().is_some() {
                attempt = try_once().await?;
            }
        }
        Ok(attempt)
    }

    async fn spin(
        &self,
        deadline: Wall,
        try_once: &impl AsyncFn() -> Result<Attempt>,
    ) -> Result<Attempt> {
        let host = self.app.host();
        let (mut sleep, mut fails) = (MILLISECOND, 0);
        loop {
            host.sleep(sleep).await?;
            let attempt = try_once().await?;
            if matches!(attempt, Attempt::Won(_)) || host.now().wall >= deadline {
                return Ok(attempt);
            }
            sleep = SPIN_MAX.min(sleep * 2 + host.jitter("backoff", Span::millis(0, fails)));
            fails += 1;
        }
    }
}
