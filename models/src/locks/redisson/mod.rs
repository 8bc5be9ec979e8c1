//! Redisson's RLock and its relatives: a re-entrant hash on one master, taken by
//! `tryLock(wait, lease)` and released by `if (isHeldByCurrentThread()) unlock()`.

mod multi;
mod semaphore;
mod sending;
mod waiting;
mod watchdog;

use std::pin::pin;
use std::time::Duration;

use locklab_sim::Failure;
use smol_str::{SmolStr, format_smolstr};

pub use self::multi::RedissonMulti;
pub use self::semaphore::RedissonSemaphore;
use self::sending::{Resend, send};
pub use self::waiting::Waiting;
use self::waiting::{Attempt, Waiter};
use crate::clients::RedisClient;
use crate::lock::{Fencing, Sharing};
use crate::scripts::*;
use crate::servers::redis::{Command, Reply, Word, command};
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result};

/// Long enough for all resends of one unlock.
const LATCH_MS: i64 = 18_000;
/// How long a fair lock keeps the place of a waiter that named no wait.
const FAIR_WAIT: Duration = Duration::from_secs(300);

/// One of Redisson's locks, and how the application calls it. Its owner is a pooled thread.
#[derive(Clone, Copy, Debug)]
pub struct Redisson {
    /// Which class it is.
    pub kind: RedissonKind,
    /// How a refused request waits.
    pub waiting: Waiting,
    /// No lease is given, so the lock is renewed while its process lives.
    pub watchdog: bool,
    /// Set for RFencedLock.
    pub fencing: Option<Fencing>,
    /// `unlock()` is called with no `isHeldByCurrentThread()` before it, so it throws after an expiry.
    pub bare_unlock: bool,
}

/// The kinds of RLock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedissonKind {
    /// `getLock`.
    Plain,
    /// `getFairLock`.
    Fair,
    /// `getReadWriteLock(key).readLock()`.
    Read,
    /// `getReadWriteLock(key).writeLock()`.
    Write,
}

/// The client's wall clock, as scripts are told it.
fn now_ms(app: &App) -> Word {
    (app.host().now().wall.as_millis() as i64).into()
}

fn queue_keys(key: &str) -> [Word; 2] {
    ["queue", "timeout"].map(|part| format_smolstr!("redisson_lock_{part}:{{{key}}}").into())
}

fn markers_key(key: &str) -> Word {
    format_smolstr!("{{{key}}}:rwlock_timeout").into()
}

fn place_kept_ms(claim: &Claim) -> Word {
    let wait = if claim.wait.is_zero() || claim.waits_for_ever() {
        FAIR_WAIT
    } else {
        claim.wait
    };
    (wait.as_millis() as i64).into()
}

impl Redisson {
    /// `getLock(key).tryLock(wait, lease)`.
    pub const LEASED: Redisson = Redisson {
        kind: RedissonKind::Plain,
        waiting: Waiting::PubSub,
        watchdog: false,
        fencing: None,
        bare_unlock: false,
    };

    fn lease_ms(&self, claim: &Claim) -> Word {
        if self.watchdog {
            watchdog::LEASE_MS
        } else {
            claim.lease_ms()
        }
        .into()
    }

    /// The thread's field in the hash.
    fn owner(&self, app: &App) -> SmolStr {
        match self.kind {
            RedissonKind::Write => format_smolstr!("{}:write", app.thread_name()),
            _ => app.thread_name(),
        }
    }

    fn channel(&self, key: &str) -> SmolStr {
        match self.kind {
            RedissonKind::Plain | RedissonKind::Fair => {
                format_smolstr!("redisson_lock__channel:{{{key}}}")
            }
            RedissonKind::Read | RedissonKind::Write => {
                format_smolstr!("redisson_rwlock:{{{key}}}")
            }
        }
    }

    fn acquire_script(&self, app: &App, claim: &Claim) -> Command {
        let (key, lock) = (&claim.key, Word::from(&claim.key));
        let args = [self.lease_ms(claim), self.owner(app).into()];
        match self.kind {
            RedissonKind::Plain if self.fencing.is_some() => {
                let counter = format_smolstr!("redisson_lock_token:{{{key}}}");
                Command::eval(&ACQUIRE_FENCED, [lock, counter.into()], args)
            }
            RedissonKind::Plain => Command::eval(&ACQUIRE, [lock], args),
            RedissonKind::Fair => {
                let args = args.into_iter().chain([place_kept_ms(claim), now_ms(app)]);
                Command::eval(
                    &ACQUIRE_FAIR,
                    [lock].into_iter().chain(queue_keys(key)),
                    args,
                )
            }
            RedissonKind::Read => Command::eval(&ACQUIRE_READ, [lock, markers_key(key)], args),
            RedissonKind::Write => Command::eval(&ACQUIRE_WRITE, [lock], args),
        }
    }

    fn release_script(&self, app: &App, claim: &Claim, latch: &SmolStr) -> Command {
        let key = &claim.key;
        let keys = [key.into(), latch.into()].into_iter();
        let args = [
            self.channel(key).into(),
            self.lease_ms(claim),
            self.owner(app).into(),
            LATCH_MS.into(),
        ];
        match self.kind {
            RedissonKind::Plain if self.waiting == Waiting::Spin => {
                Command::eval(&RELEASE_QUIETLY, keys, args)
            }
            RedissonKind::Plain => Command::eval(&RELEASE, keys, args),
            RedissonKind::Fair => {
                let args = args.into_iter().chain([now_ms(app)]);
                Command::eval(&RELEASE_FAIR, keys.chain(queue_keys(key)), args)
            }
            RedissonKind::Read => {
                Command::eval(&RELEASE_READ, keys.chain([markers_key(key)]), args)
            }
            RedissonKind::Write => Command::eval(&RELEASE_WRITE, keys, args),
        }
    }

    fn holding(&self, app: &App, claim: &Claim) -> watchdog::Holding {
        watchdog::Holding {
            key: claim.key.clone(),
            is_read: self.kind == RedissonKind::Read,
            owner: self.owner(app),
        }
    }

    async fn try_once(&self, app: &App, claim: &Claim) -> Result<Attempt> {
        let script = Box::new(self.acquire_script(app, claim));
        let reply = match app.stack().replicas {
            0 => send(app.redis_client(), 0, script, Resend::OnlyWithReplicas).await,
            _ => Box::pin(self.acquire_replicated(app, claim, script)).await,
        };
        let attempt = reply.and_then(|reply| Attempt::of(&reply));
        // An interrupt ends only the caller's wait for the reply. A win is renewed all the same.
        if self.watchdog
            && matches!(
                attempt,
                Ok(Attempt::Won(_)) | Err(Error::Host(Failure::Interrupted))
            )
        {
            watchdog::register(app, self.holding(app, claim), attempt.is_ok());
        }
        attempt
    }

    /// It is undone and tried again only if no replica at all acknowledges it.
    async fn acquire_replicated(
        &self,
        app: &App,
        claim: &Claim,
        script: Box<Command>,
    ) -> Result<Reply> {
        let redis = app.redis_client();
        for retry in 0..=RedisClient::RETRIES {
            let (reply, reached_a_replica) =
                sending::with_wait(redis, app.stack().replicas, script.clone()).await?;
            if reached_a_replica {
                return Ok(reply);
            }
            self.send_release(app, claim).await?;
            redis.pause_before_retry(retry).await?;
        }
        Err(Error::other("no replica acknowledged the lock"))
    }

    async fn try_lock(&self, app: &App, claim: &Claim) -> Result<Attempt> {
        let channel = || match self.kind {
            RedissonKind::Fair => {
                format_smolstr!("{}:{}", self.channel(&claim.key), app.thread_name())
            }
            _ => self.channel(&claim.key),
        };
        let waiter = Waiter {
            app,
            claim,
            waiting: self.waiting,
            is_refused_by_a_time_out: !claim.waits_for_ever(),
            is_counted: matches!(self.kind, RedissonKind::Read | RedissonKind::Write),
        };
        app.thread_enters_a_lock();
        let attempts = pin!(waiter.try_and_wait(channel, async || self.try_once(app, claim).await));
        let attempt = app.host().forgetful(attempts).await?;
        if let Attempt::Refused(_) = attempt {
            if self.kind == RedissonKind::Fair {
                let args = [app.thread_name().into(), place_kept_ms(claim)];
                Box::pin(app.redis(Command::eval(&LEAVE_QUEUE, queue_keys(&claim.key), args)))
                    .await?;
            }
            app.thread_leaves_a_lock();
        }
        Ok(attempt)
    }

    /// Returns whether the thread was an owner. The latch makes a resent copy return the first result.
    async fn send_release(&self, app: &App, claim: &Claim) -> Result<bool> {
        let latch = format_smolstr!("redisson_unlock_latch:{{{}}}:{}", claim.key, app.token());
        let script = Box::new(self.release_script(app, claim, &latch));
        let reply = send(
            app.redis_client(),
            app.stack().replicas,
            script,
            Resend::OnlyWithReplicas,
        )
        .await?;
        // Only a resent copy would look at the latch.
        match app.stack().replicas {
            0 => app.redis_client().tidy(command!["DEL", latch]),
            _ => app.redis_client().post(command!["DEL", latch]),
        }
        Ok(reply != Reply::Nil)
    }

    async fn unlock(&self, app: &App, claim: &Claim) -> Result<()> {
        let was_owner = self.send_release(app, claim).await;
        if self.watchdog {
            watchdog::unregister(app, &self.holding(app, claim));
        }
        if !was_owner? {
            return Err(Error::LockNotHeld);
        }
        app.thread_leaves_a_lock();
        Ok(())
    }

    async fn is_held_by_current_thread(&self, app: &App, claim: &Claim) -> Result<bool> {
        Ok(app
            .redis(command!["HEXISTS", &claim.key, self.owner(app)])
            .await?
            == Reply::Int(1))
    }
}

impl Lock for Redisson {
    /// The fencing token.
    type Guard = Option<i64>;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Option<i64>>> {
        Ok(match self.try_lock(app, claim).await? {
            Attempt::Won(token) => Some(token),
            Attempt::Refused(_) => None,
        })
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(*guard)
    }

    async fn release(&self, app: &App, claim: &Claim, _: Option<i64>) -> Result<()> {
        // If this check throws, `unlock()` is never called, and a watchdog goes on renewing.
        if self.bare_unlock || self.is_held_by_current_thread(app, claim).await? {
            return self.unlock(app, claim).await;
        }
        // The lock has gone, and only a watchdog remembers the thread.
        if !self.watchdog {
            app.thread_leaves_a_lock();
        }
        Ok(())
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.reuse_threads();
        plan.add_redis()
    }

    fn profile(&self) -> Profile {
        Profile {
            leases: !self.watchdog,
            wakes_by_message: self.waiting != Waiting::Spin,
            fencing: self.fencing,
            sharing: if self.kind == RedissonKind::Read {
                Sharing::Readers
            } else {
                Sharing::Exclusive
            },
            ..Profile::LEASED
        }
    }

    fn token(&self, token: &Option<i64>) -> Option<i64> {
        *token
    }

    fn waits_as_if_late(&self) -> bool {
        self.kind != RedissonKind::Fair
    }

    fn is_impartial(&self) -> bool {
        // The others keep several owners in Redis, in an order that may go by their names.
        self.kind == RedissonKind::Plain
    }
}
