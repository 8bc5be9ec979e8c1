//! The steps `lock` and `unlock`.

use smol_str::{SmolStr, format_smolstr};

use super::exception::{Ended, Exit, Source};
use super::interpreter::Interpreter;
use super::tree::{LockStep, PairId};
use super::variables::Template;
use crate::app::App;
use crate::error::Error;
use crate::lock::{Claim, Detached, Held};
use crate::servers::redis::Redis;
use crate::stack::REDIS;

/// A lock step that has run, and whose unlock has not.
pub(super) struct HeldLock<'a> {
    pair: PairId,
    key: SmolStr,
    frame: u32,
    /// `None` if the lock was not got, or ends by itself. Its unlock must then leave the others of its pair alone.
    held: Option<Held<'a>>,
    /// Async work has the lock, and this is a copy. Only an `unlock` step uses it.
    is_handed_over: bool,
}

impl HeldLock<'_> {
    pub fn is_held(&self) -> bool {
        self.held.is_some() && !self.is_handed_over
    }
}

/// A lock that async work is to unlock.
pub(super) struct HandedOver {
    pair: PairId,
    key: SmolStr,
    /// With its place in [`Flow::lockers`](super::Flow::lockers).
    lock: (usize, Detached),
}

impl<'a> Interpreter<'a> {
    /// Gives the latest lock of a pair up to `heir`, which knows it by its `own` pair. Whether that
    /// thread can release it is for the lock to say: a token goes along, and a thread's name does not.
    pub(super) fn hand_over(
        &mut self,
        (pair, own): (PairId, PairId),
        heir: &App,
    ) -> Option<HandedOver> {
        let kept =
            (self.held.iter_mut()).rfind(|lock| lock.pair == pair && !lock.is_handed_over)?;
        let (key, held) = (kept.key.clone(), kept.held.take()?);
        (kept.held, kept.is_handed_over) = (held.copy(), true);
        let lock = held.detach(self.app, &self.flow.lockers);
        let from = self.app.host().request().expect("only requests lock");
        self.flow.lockers[lock.0].take_over(heir, from, &lock.1);
        Some(HandedOver {
            pair: own,
            key,
            lock,
        })
    }

    /// Call it before [`Interpreter::run`].
    pub(super) fn take_over(
        &mut self,
        HandedOver {
            pair,
            key,
            lock: (locker, lock),
        }: HandedOver,
    ) {
        let held = Some(self.flow.lockers[locker].attach(lock));
        self.held.push(HeldLock {
            pair,
            key,
            frame: self.frame + 1,
            is_handed_over: false,
            held,
        });
    }

    pub(super) async fn lock(&mut self, step: &LockStep) -> Ended {
        let (app, mut held, mut is_got) = (self.app, None, true);
        let key = self.variables.fill(self.place(), &step.key)?;
        if let Some(locker) = step.locker {
            let mut claim = Claim {
                key: key.clone(),
                wait: step.wait,
                lease: step.lease,
            };
            if step.is_for_one_process {
                claim.key = format_smolstr!("{key} of app-{}", app.instance());
            }
            match self.flow.lockers[locker].acquire(app, claim).await {
                Ok(won) => held = Some(won).filter(|won| !won.ends_with_transaction),
                Err(Error::LockTimeout) if step.into.is_some() => is_got = false,
                Err(error) => return Err(self.lock_failed(error)),
            }
        }
        if let Some(variable) = step.into {
            self.set(variable, is_got.into());
        }
        // A polling loop leaves one such entry for each try that missed.
        self.held
            .retain(|lock| lock.is_held() || (lock.pair, &lock.key) != (step.pair, &key));
        self.held.push(HeldLock {
            pair: step.pair,
            key,
            frame: self.frame,
            is_handed_over: false,
            held,
        });
        Ok(())
    }

    fn lock_failed(&self, error: Error) -> Exit {
        match self.app.stack().server::<Redis>(REDIS) {
            Some(_) => Source::Redis.throws(error),
            None => Source::Mysql.throws(error),
        }
    }

    async fn release(&mut self, nth: usize) -> Ended {
        let Some(held) = self.held.remove(nth).held else {
            return Ok(());
        };
        held.release(self.app)
            .await
            .map_err(|error| self.lock_failed(error))
    }

    /// A loop may hold several locks of one pair, and then the key tells which is meant.
    pub(super) async fn unlock(&mut self, pair: PairId, key: &Template) -> Ended {
        let mut nth = self.held.iter().rposition(|lock| lock.pair == pair);
        if self.held.iter().filter(|lock| lock.pair == pair).count() > 1
            && let Ok(key) = self.variables.fill(self.place(), key)
        {
            nth = self
                .held
                .iter()
                .rposition(|lock| lock.pair == pair && lock.key == key)
                .or(nth);
        }
        match nth {
            Some(nth) => self.release(nth).await,
            None => Ok(()),
        }
    }

    /// Releases what the innermost frame has taken of these pairs, the latest first.
    pub(super) async fn release_all(&mut self, pairs: &[PairId], mut ended: Ended) -> Ended {
        let frame = self.frame;
        let is_due = |lock: &HeldLock<'_>| {
            !lock.is_handed_over && lock.frame >= frame && pairs.contains(&lock.pair)
        };
        while let Some(nth) = self.held.iter().rposition(is_due) {
            ended = self.release(nth).await.and(ended);
        }
        ended
    }
}
