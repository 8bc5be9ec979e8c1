//! A fair `ReentrantLock` for each key, in a map of each process.

use std::collections::BTreeMap;

use locklab_sim::{Failure, Semaphore};
use smol_str::SmolStr;

use crate::custody::{Change, Custody};
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result};

/// Keeps out only the threads of one process that ask for the same key.
pub struct LocalLock;

/// For each key, its queue and its owner.
#[derive(Default, Hash)]
struct Locks(BTreeMap<SmolStr, (Semaphore, Option<SmolStr>)>);

impl LocalLock {
    /// Only the thread that has the lock can unlock it.
    pub(super) fn check_owner(&self, app: &App, claim: &Claim) -> Result<()> {
        let me = Some(app.thread_name());
        let is_mine = |Locks(locks): &mut Locks| locks[&claim.key].1 == me;
        (app.host().ask_shared(is_mine).then_some(())).ok_or(Error::LockNotHeld)
    }
}

impl Lock for LocalLock {
    /// The permit to give back, unless the thread had the lock already.
    type Guard = Option<Semaphore>;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Self::Guard>> {
        let (host, me, name) = (app.host(), Some(app.thread_name()), claim.key.clone());
        let (entry, owner) = host.shared(|Locks(locks)| {
            let new = || (Semaphore::new(host, 1), None);
            locks.entry(name.clone()).or_insert_with(new).clone()
        });
        if owner == me {
            return Ok(Some(None));
        }
        match host.timeout(claim.wait, entry.acquire(host)).await {
            Err(Failure::TimedOut) => return Ok(None),
            entered => entered?,
        }
        host.shared(|Locks(locks)| locks.insert(name.clone(), (entry, me)));
        host.note(Custody {
            name,
            change: Change::Taken(host.request()),
        });
        Ok(Some(Some(entry)))
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(*guard)
    }

    async fn release(&self, app: &App, claim: &Claim, guard: Self::Guard) -> Result<()> {
        self.check_owner(app, claim)?;
        let (host, name) = (app.host(), claim.key.clone());
        if let Some(entry) = guard {
            host.shared(|Locks(locks)| locks.insert(name.clone(), (entry, None)));
            host.note(Custody {
                name,
                change: Change::Released(host.request()),
            });
            entry.release(host);
        }
        Ok(())
    }

    fn prepare(&self, _: &mut Plan<'_>) -> Result<(), PlanError> {
        Ok(())
    }

    fn profile(&self) -> Profile {
        Profile::UNLEASED
    }
}
