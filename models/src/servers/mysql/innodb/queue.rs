//! Waiting for row locks, and handing them on.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::entry::EntryId;
use super::lock::{Grant, Lock};
use super::transaction::TrxId;
use super::{InnoDb, Stop};

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub at: EntryId,
    pub lock: Lock,
    /// InnoDB tracks one reason for a wait, and looks again only when that reason ends.
    pub blocker: TrxId,
    pub since: u64,
}

type Waiters = SmallVec<[TrxId; 16]>;

impl InnoDb {
    pub(super) fn enqueue(&mut self, trx: TrxId, at: EntryId, lock: Lock, blocker: TrxId) -> Stop {
        let since = self.tick();
        self[trx].has_waited = true;
        self[trx].wait = Some(Wait {
            at,
            lock,
            blocker,
            since,
        });
        self[blocker].blocking += 1;
        self[at].waiting.push_back(trx);
        self.suspects.push_back(trx);
        Stop::Wait
    }

    /// The caller takes the waiter out of its entry's queue.
    pub(super) fn stop_waiting(&mut self, trx: TrxId) -> Option<Wait> {
        let wait = self[trx].wait.take()?;
        self[wait.blocker].blocking -= 1;
        Some(wait)
    }

    fn dequeue(&mut self, trx: TrxId) -> Option<Wait> {
        let wait = self.stop_waiting(trx)?;
        let waiting = &mut self[wait.at].waiting;
        waiting.remove(waiting.iter().position(|waiter| *waiter == trx)?);
        Some(wait)
    }

    /// Gives up a wait, after a timeout or a deadlock.
    pub fn cancel_wait(&mut self, trx: TrxId) {
        if let Some(wait) = self.dequeue(trx) {
            self.hand_on(wait.at, trx);
        }
    }

    /// Drops one lock early, as READ COMMITTED does for a row that fails the filter.
    pub fn unlock(&mut self, trx: TrxId, at: EntryId, lock: Lock) {
        (self[at].granted).retain(|held| held.owner != trx || held.lock != lock);
        self.hand_on(at, trx);
    }

    pub(super) fn unlock_all(&mut self, trx: TrxId) {
        let mut contended = SmallVec::<[(u64, EntryId); 4]>::new();
        while let Some(at) = self[trx].locked.pop() {
            let entry = &mut self[at];
            if entry.waiting.is_empty() {
                entry.granted.retain(|held| held.owner != trx);
            } else {
                let own = entry.granted.iter().filter(|held| held.owner == trx);
                contended.extend(own.map(|held| (held.age, at)));
            }
        }
        // The newest structure goes first, so a reader can slip in between an upgrade and its shared lock.
        contended.sort_by_key(|(age, at)| (Reverse(*age), &self[*at].key));
        contended.dedup();
        // InnoDB weighs waiters in the background, so not between one release and the next.
        let queues: SmallVec<[_; 2]> = (contended.iter())
            .map(|(_, at)| self.waiting_for(*at, trx))
            .collect();
        for ((age, at), waiters) in contended.into_iter().zip(queues) {
            self[at].granted.retain(|held| held.age != age);
            self.look_again(at, trx, waiters);
        }
    }

    /// Those who wait on an entry because of `blocker`, the one with the most dependants first.
    fn waiting_for(&self, at: EntryId, blocker: TrxId) -> Waiters {
        let is_blocked = |waiter: &TrxId| {
            self[*waiter]
                .wait
                .is_some_and(|wait| wait.blocker == blocker)
        };
        let mut waiters: Waiters = self[at]
            .waiting
            .iter()
            .copied()
            .filter(is_blocked)
            .collect();
        if waiters.len() > 1 && waiters.iter().any(|waiter| self[*waiter].blocking > 0) {
            waiters.sort_by_cached_key(|waiter| Reverse(self.dependants(*waiter)));
        }
        waiters
    }

    fn hand_on(&mut self, at: EntryId, former: TrxId) {
        self.look_again(at, former, self.waiting_for(at, former));
    }

    /// Grants or redirects the waits on an entry that are still because of `former`.
    fn look_again(&mut self, at: EntryId, former: TrxId, waiters: Waiters) {
        for waiter in waiters {
            let wait = self[waiter].wait.filter(|wait| wait.blocker == former);
            let Some(Wait { lock, .. }) = wait else {
                continue;
            };
            let entry = &self[at];
            let oldest = (entry.granted.iter())
                .filter(|held| held.owner != waiter && lock.waits_for(held.lock, entry))
                .min_by_key(|held| held.age);
            match oldest {
                Some(held) => self.redirect(waiter, held.owner),
                None => {
                    self.dequeue(waiter);
                    let age = self.new_lock_set(waiter, self[at].index, lock);
                    self.add_grant(
                        at,
                        Grant {
                            owner: waiter,
                            lock,
                            age,
                        },
                    );
                    self[waiter].exposed = true;
                    self[waiter].woke_empty_handed = lock == Lock::INSERT;
                    self.runnable.push_back(waiter);
                }
            }
        }
    }

    fn redirect(&mut self, waiter: TrxId, blocker: TrxId) {
        let Some(wait) = &mut self[waiter].wait else {
            return;
        };
        let former = std::mem::replace(&mut wait.blocker, blocker);
        self[former].blocking -= 1;
        self[blocker].blocking += 1;
        if self[blocker].wait.is_some() {
            self.suspects.push_back(waiter);
        }
    }

    /// How many transactions wait for this one, directly or through others.
    fn dependants(&self, root: TrxId) -> usize {
        let mut pending: SmallVec<[TrxId; 8]> = SmallVec::from_slice(&[root]);
        let mut count = 0;
        while let Some(trx) = pending.pop() {
            if self[trx].blocking == 0 {
                continue;
            }
            let mut places = self[trx].locked.clone();
            places.extend(self[trx].wait.map(|wait| wait.at));
            places.sort_by_key(|at| at.0);
            places.dedup();
            for waiter in places.iter().flat_map(|at| &self[*at].waiting) {
                if *waiter != root && self[*waiter].wait.is_some_and(|wait| wait.blocker == trx) {
                    pending.push(*waiter);
                    count += 1;
                }
            }
        }
        count
    }
}
