//! A future cannot be hashed, so a task's state is named by all that it has learned.
//!
//! A task shares one history with the tasks that it spawns, its *family*, because they may share
//! memory that the kernel cannot see. Between families, state passes only through
//! [`Host::shared`](super::Host::shared), semaphores and connections, and reading it is learning.

use std::hash::Hash;

use crate::fingerprint::{fingerprint, unordered};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FamilyId(u32);

struct Family {
    /// Its first history, which names it.
    origin: u128,
    history: u128,
    tasks: u32,
    /// How often its code has learned something, or seen a wait end.
    acts: u32,
    /// Marks from earlier epochs are void.
    epoch: u32,
}

/// See [`Host::mark`](super::Host::mark).
#[derive(Clone, Copy)]
pub struct Mark(Option<(u128, u32)>);

pub(super) struct Families {
    all: Vec<Family>,
    /// If not, all of this is free.
    pub are_kept: bool,
}

impl Families {
    pub fn new(are_kept: bool) -> Families {
        let all = Vec::new();
        Families { all, are_kept }
    }

    /// Begins a family whose first state depends on `origin` alone.
    pub fn found(&mut self, origin: impl Hash) -> FamilyId {
        if !self.are_kept {
            return FamilyId::default();
        }
        let origin = fingerprint(origin);
        self.all.push(Family {
            origin,
            history: origin,
            tasks: 0,
            acts: 0,
            epoch: 0,
        });
        FamilyId(self.all.len() as u32 - 1)
    }

    #[inline]
    fn get(&mut self, family: FamilyId) -> Option<&mut Family> {
        self.all.get_mut(family.0 as usize)
    }

    pub fn origin(&self, family: FamilyId) -> u128 {
        (self.all.get(family.0 as usize)).map_or(0, |family| family.origin)
    }

    /// Adds to a history, and returns the result.
    #[inline]
    pub fn fold(&mut self, family: FamilyId, learned: impl Hash) -> u128 {
        let earlier = self.get(family).map(|family| family.history);
        earlier.map_or(0, |earlier| self.rewrite(family, (earlier, learned)))
    }

    #[inline(never)]
    fn rewrite(&mut self, family: FamilyId, from: impl Hash) -> u128 {
        let history = fingerprint(from);
        if let Some(family) = self.get(family) {
            family.history = history;
        }
        history
    }

    /// Tasks of one family may share memory, so only a lone one can tell what it may forget.
    #[inline]
    fn of_lone_task(&self, family: FamilyId) -> Option<&Family> {
        (self.all.get(family.0 as usize)).filter(|family| family.tasks == 1)
    }

    #[inline]
    pub fn mark(&self, family: FamilyId) -> Mark {
        Mark((self.of_lone_task(family)).map(|family| (family.history, family.epoch)))
    }

    /// Replaces all that was learned since a mark with what `kept` gives, if it gives anything.
    #[inline]
    pub fn forget<K: Hash>(
        &mut self,
        family: FamilyId,
        mark: Mark,
        kept: impl FnOnce() -> Option<K>,
    ) {
        if let (Mark(Some((earlier, epoch))), Some(now)) = (mark, self.of_lone_task(family))
            && epoch == now.epoch
            && let Some(kept) = kept()
        {
            self.rewrite(family, (earlier, kept));
        }
    }

    #[inline]
    pub fn count_act(&mut self, family: FamilyId) {
        if let Some(family) = self.get(family) {
            family.acts += 1;
        }
    }

    #[inline]
    pub fn acts(&self, family: FamilyId) -> u32 {
        (self.all.get(family.0 as usize)).map_or(0, |family| family.acts)
    }

    pub fn void_marks(&mut self, family: FamilyId) {
        if let Some(family) = self.get(family) {
            family.epoch += 1;
        }
    }

    pub fn task_began(&mut self, family: FamilyId) {
        if let Some(family) = self.get(family) {
            family.tasks += 1;
        }
    }

    pub fn task_ended(&mut self, family: FamilyId) {
        if let Some(family) = self.get(family) {
            family.tasks -= 1;
        }
    }

    /// A family with no task left has no future, so its past is forgotten.
    pub fn fingerprint(&self) -> u128 {
        let living = self.all.iter().filter(|family| family.tasks > 0);
        unordered(living.map(|family| family.history))
    }
}
