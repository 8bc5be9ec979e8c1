//! Java's `synchronized`: one re-entrant monitor in each process, whatever the key.

use locklab_sim::Semaphore;
use smol_str::SmolStr;

use crate::custody::{Change, Custody};
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result};

const NAME: SmolStr = SmolStr::new_static("the monitor");

/// `synchronized`. It is not fair: any waiter may be next.
pub struct Synchronized;

#[derive(Default, Hash)]
struct State {
    owner: Option<SmolStr>,
    /// The latest first, as HotSpot mostly takes them.
    waiters: Vec<(SmolStr, Semaphore)>,
}

impl Lock for Synchronized {
    /// Whether this is the outermost `synchronized` block.
    type Guard = bool;

    async fn acquire(&self, app: &App, _: &Claim) -> Result<Option<bool>> {
        let (host, me) = (app.host(), app.thread_name());
        let (is_outermost, turn) = host.shared(|State { owner, waiters }| match owner {
            None => {
                *owner = Some(me);
                (true, None)
            }
            Some(owner) if *owner == me => (false, None),
            Some(_) => {
                let turn = Semaphore::new(host, 0);
                waiters.insert(0, (me, turn));
                (true, Some(turn))
            }
        });
        if let Some(turn) = turn {
            turn.acquire_uninterruptibly(host).await;
        }
        if is_outermost {
            host.note(Custody {
                name: NAME,
                change: Change::Taken(host.request()),
            });
        }
        Ok(Some(is_outermost))
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(*guard)
    }

    async fn release(&self, app: &App, _: &Claim, is_outermost: bool) -> Result<()> {
        let (host, me) = (app.host(), Some(app.thread_name()));
        if host.ask_shared(|state: &mut State| state.owner != me) {
            return Err(Error::LockNotHeld);
        }
        if is_outermost {
            host.note(Custody {
                name: NAME,
                change: Change::Released(host.request()),
            });
            host.shared(|State { owner, waiters }| {
                *owner = None;
                if !waiters.is_empty() {
                    let (next, turn) =
                        waiters.remove(host.random("next in the monitor", waiters.len()));
                    *owner = Some(next);
                    turn.release(host);
                }
            });
        }
        Ok(())
    }

    fn prepare(&self, _: &mut Plan<'_>) -> Result<(), PlanError> {
        Ok(())
    }

    fn stored_as(&self, _: &SmolStr) -> SmolStr {
        NAME
    }

    fn profile(&self) -> Profile {
        Profile {
            waits: false,
            ..Profile::UNLEASED
        }
    }

    fn is_impartial(&self) -> bool {
        true
    }
}
