//! The trait of locks, and the handle through which a workload takes one.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use locklab_sim::{FOREVER, RequestId};
use smol_str::SmolStr;

use crate::app::App;
use crate::error::{Error, Result};
use crate::notes::{Hazard, Life, Locking, Phase};
use crate::plan::{Plan, PlanError};

/// What a request asks of a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    /// What is to be locked.
    pub key: SmolStr,
    /// How long to keep trying. It may be [`FOREVER`].
    pub wait: Duration,
    /// How long the lock may live.
    pub lease: Duration,
}

impl Claim {
    /// Whether its wait has no limit, as with `lock()` in place of `tryLock`.
    pub fn waits_for_ever(&self) -> bool {
        self.wait == FOREVER
    }

    /// The lease in milliseconds, as Redis takes it.
    pub fn lease_ms(&self) -> i64 {
        self.lease.as_millis() as i64
    }
}

/// A lock strategy. It reads like the client library that it models.
///
/// One value serves all runs and all processes, so it holds no changing state. A process's own
/// state lives in [`Host::shared`](locklab_sim::Host::shared).
pub trait Lock: Send + Sync + 'static {
    /// What the holder keeps until it releases: often the token that it stored.
    type Guard: 'static;

    /// Tries for up to `claim.wait`. `None` means that the wait ran out.
    fn acquire(
        &self,
        app: &App,
        claim: &Claim,
    ) -> impl Future<Output = Result<Option<Self::Guard>>>;

    /// Runs as a `finally` block would. Its error takes the place of the request's outcome: it rolls back a
    /// transaction that it leaves, and else the caller sees a failure after the commit.
    fn release(
        &self,
        app: &App,
        claim: &Claim,
        guard: Self::Guard,
    ) -> impl Future<Output = Result<()>>;

    /// Adds the servers and tables that the lock needs. By default that is one Redis.
    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.add_redis()
    }

    /// The name under which a server keeps the lock, if that is not its key. The checks for leaks,
    /// orphans and foreign releases watch that entry, and are undecided if it never appears.
    fn stored_as(&self, key: &SmolStr) -> SmolStr {
        key.clone()
    }

    /// What the checkers may expect of this lock.
    fn profile(&self) -> Profile {
        Profile::LEASED
    }

    /// A hint to exhaustive search: it compares the names of threads and its tokens only for equality,
    /// and leaves nothing in a pooled session. A wrong hint can cause a false pass.
    fn is_impartial(&self) -> bool {
        false
    }

    /// Whether a refused try leaves nothing behind, and each later try is like a first one. Such a lock
    /// gives up at once if the search [skips waits](locklab_sim::Host::skips_waits).
    fn waits_as_if_late(&self) -> bool {
        false
    }

    /// A second guard, for a flow that unlocks both in async work and on the thread that has locked.
    /// With none, the second of those unlocks does nothing.
    fn copy(&self, _guard: &Self::Guard) -> Option<Self::Guard> {
        None
    }

    /// The holder's fencing token, if [`Profile::fencing`] is set.
    fn token(&self, _guard: &Self::Guard) -> Option<i64> {
        None
    }
}

/// What kind of lock it is: this decides which settings and properties apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// It uses [`Claim::wait`].
    pub waits: bool,
    /// It uses [`Claim::lease`].
    pub leases: bool,
    /// Its waiters sleep until a message comes, and note [`Phase::Asleep`] and [`Phase::Awake`].
    pub wakes_by_message: bool,
    /// On how many servers the holder must have the entry. It is 0 if no entry is known.
    pub quorum: usize,
    /// How its tokens are checked, if it gives any.
    pub fencing: Option<Fencing>,
    /// Its release is called at the end of the work, before the commit, wherever it is placed.
    pub released_inside: bool,
    /// If it is taken in a transaction, the end of that releases it, and an unlock does nothing.
    pub ends_with_transaction: bool,
    /// Who may hold it at once.
    pub sharing: Sharing,
    /// Its key is a list, such as `a,b`, and it takes them all.
    pub takes_a_list: bool,
}

/// Whom a holder admits beside itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sharing {
    /// Nobody.
    Exclusive,
    /// Other readers.
    Readers,
    /// Others with a permit, up to this many in all.
    Permits(u32),
}

impl Sharing {
    /// Whether several may be inside at once.
    pub fn admits_others(self) -> bool {
        !matches!(self, Sharing::Exclusive | Sharing::Permits(1))
    }
}

/// When a fencing token is shown to the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fencing {
    /// Stamped before the read, and checked with the write.
    BeforeTheRead,
    /// Checked with the write alone, so a stale holder's read gets through.
    WithTheWriteOnly,
}

impl Profile {
    /// A lock on one server that lives for its lease.
    pub const LEASED: Profile = Profile {
        waits: true,
        leases: true,
        wakes_by_message: false,
        quorum: 1,
        fencing: None,
        released_inside: false,
        ends_with_transaction: false,
        sharing: Sharing::Exclusive,
        takes_a_list: false,
    };
    /// A lock on one server that takes no lease.
    pub const UNLEASED: Profile = Profile {
        leases: false,
        ..Profile::LEASED
    };

    /// The locks that a claim's key names.
    pub(crate) fn keys(self, key: &SmolStr) -> impl Iterator<Item = SmolStr> {
        let list = self
            .takes_a_list
            .then(|| key.split(',').map(|one| one.trim().into()));
        let single = (!self.takes_a_list).then(|| key.clone());
        single.into_iter().chain(list.into_iter().flatten())
    }
}

/// Stands in for every lock of an unprotected design, and keeps nobody out.
pub(crate) struct Open;

impl Lock for Open {
    type Guard = ();

    async fn acquire(&self, _: &App, _: &Claim) -> Result<Option<()>> {
        Ok(Some(()))
    }

    async fn release(&self, _: &App, _: &Claim, (): ()) -> Result<()> {
        Ok(())
    }
}

/// A guard of any type, with its fencing token.
type Won = Option<(Box<dyn Any>, Option<i64>)>;

/// A [`Lock`] of any type.
pub trait AnyLock: Send + Sync {
    /// As [`Lock::acquire`].
    fn acquire<'a>(&'a self, app: &'a App, claim: &'a Claim) -> LocalBoxFuture<'a, Result<Won>>;
    /// As [`Lock::release`].
    fn release<'a>(
        &'a self,
        app: &'a App,
        claim: &'a Claim,
        guard: Box<dyn Any>,
    ) -> LocalBoxFuture<'a, Result<()>>;
    /// As [`Lock::copy`].
    fn copy(&self, guard: &dyn Any) -> Option<Box<dyn Any>>;
    /// As [`Lock::prepare`].
    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError>;
    /// As [`Lock::stored_as`].
    fn stored_as(&self, key: &SmolStr) -> SmolStr;
    /// As [`Lock::profile`].
    fn profile(&self) -> Profile;
    /// As [`Lock::is_impartial`].
    fn is_impartial(&self) -> bool;
    /// As [`Lock::waits_as_if_late`].
    fn waits_as_if_late(&self) -> bool;
}

impl<L: Lock> AnyLock for L {
    fn acquire<'a>(&'a self, app: &'a App, claim: &'a Claim) -> LocalBoxFuture<'a, Result<Won>> {
        Box::pin(async move {
            Ok(Lock::acquire(self, app, claim).await?.map(|guard| {
                let token = self.token(&guard);
                (Box::new(guard) as Box<dyn Any>, token)
            }))
        })
    }

    fn release<'a>(
        &'a self,
        app: &'a App,
        claim: &'a Claim,
        guard: Box<dyn Any>,
    ) -> LocalBoxFuture<'a, Result<()>> {
        let guard = guard
            .downcast()
            .expect("a guard goes back to the lock that made it");
        Box::pin(Lock::release(self, app, claim, *guard))
    }

    fn copy(&self, guard: &dyn Any) -> Option<Box<dyn Any>> {
        Some(Box::new(Lock::copy(self, guard.downcast_ref()?)?))
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        Lock::prepare(self, plan)
    }

    fn stored_as(&self, key: &SmolStr) -> SmolStr {
        Lock::stored_as(self, key)
    }

    fn profile(&self) -> Profile {
        Lock::profile(self)
    }

    fn is_impartial(&self) -> bool {
        Lock::is_impartial(self)
    }

    fn waits_as_if_late(&self) -> bool {
        Lock::waits_as_if_late(self)
    }
}

/// A lock that is part of a plan. It tells the checkers what the request believes, and shows
/// fencing tokens to the database, so that neither locks nor workloads have to.
pub struct Locker {
    lock: Arc<dyn AnyLock>,
    /// What the checkers may expect of the lock.
    pub profile: Profile,
}

/// A lock that a request believes it holds.
#[must_use = "a held lock is released only by `Held::release`"]
pub struct Held<'a> {
    locker: &'a Locker,
    claim: Claim,
    guard: Box<dyn Any>,
    /// See [`Profile::ends_with_transaction`].
    pub(crate) ends_with_transaction: bool,
}

/// A [`Held`] lock on its way to another thread.
pub(crate) struct Detached {
    claim: Claim,
    guard: Box<dyn Any>,
}

impl Locker {
    /// Tells the checkers that this thread has taken the lock over.
    pub(crate) fn take_over(&self, app: &App, from: RequestId, lock: &Detached) {
        for key in self.profile.keys(&lock.claim.key) {
            app.host().note(Life::TakesOver { key, from });
        }
    }

    pub(crate) fn attach(&self, Detached { claim, guard }: Detached) -> Held<'_> {
        Held {
            locker: self,
            claim,
            guard,
            ends_with_transaction: false,
        }
    }

    pub(crate) fn new(lock: Arc<dyn AnyLock>) -> Locker {
        let profile = lock.profile();
        Locker { lock, profile }
    }

    fn note(&self, app: &App, claim: &Claim, phase: impl Fn(&SmolStr) -> Phase) {
        for key in self.profile.keys(&claim.key) {
            app.host().note(Locking {
                phase: phase(&key),
                key,
            });
        }
    }

    /// Not getting the lock is [`Error::LockTimeout`].
    pub async fn acquire(&self, app: &App, claim: Claim) -> Result<Held<'_>> {
        let Profile {
            quorum, sharing, ..
        } = self.profile;
        self.note(app, &claim, |key| Phase::Wanted {
            entry: self.lock.stored_as(key),
            quorum,
            sharing,
        });
        let (guard, token) = match self.lock.acquire(app, &claim).await {
            Ok(Some(won)) => won,
            missed => {
                self.note(app, &claim, |_| Phase::Missed);
                missed?;
                app.host().note(Hazard::LockTimeout);
                return Err(Error::LockTimeout);
            }
        };
        let lease = self.profile.leases.then_some(claim.lease);
        self.note(app, &claim, |_| Phase::Won {
            lease,
            token,
            sharing,
        });
        let held = Held {
            ends_with_transaction: self.profile.ends_with_transaction
                && app.release_with_transaction(&claim.key),
            locker: self,
            claim,
            guard,
        };
        if let (Some(fencing), Some(token)) = (self.profile.fencing, token)
            && let Err(error) = app.raise_fence(&held.claim.key, token, fencing).await
        {
            return held.release(app).await.and(Err(error));
        }
        Ok(held)
    }
}

impl Held<'_> {
    /// The key that is held.
    pub fn key(&self) -> &SmolStr {
        &self.claim.key
    }

    /// See [`Lock::copy`].
    pub(crate) fn copy(&self) -> Option<Self> {
        let (claim, guard) = (self.claim.clone(), self.locker.lock.copy(&*self.guard)?);
        Some(self.locker.attach(Detached { claim, guard }))
    }

    /// Takes it from this thread. With it comes the place of its locker among these.
    pub(crate) fn detach(self, app: &App, lockers: &[Locker]) -> (usize, Detached) {
        let Held {
            locker,
            claim,
            guard,
            ..
        } = self;
        app.lower_fence(&claim.key);
        let place = lockers.iter().position(|own| std::ptr::eq(own, locker));
        (
            place.expect("it is one of the flow's"),
            Detached { claim, guard },
        )
    }

    /// An error means that the lock was lost before, or that it may still be held.
    pub async fn release(self, app: &App) -> Result<()> {
        let Held {
            locker,
            claim,
            guard,
            ends_with_transaction,
        } = self;
        if ends_with_transaction {
            return Ok(());
        }
        app.lower_fence(&claim.key);
        locker.note(app, &claim, |_| Phase::Releasing);
        let released = locker.lock.release(app, &claim, guard).await;
        locker.note(app, &claim, |_| Phase::Released);
        released
    }
}
