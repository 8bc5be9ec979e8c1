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
    history: u128,
    tasks: u32,
}

/// `None` when histories are not kept, which makes all of this free.
pub(super) struct Families(Option<Vec<Family>>);

impl Families {
    pub fn new(keep: bool) -> Families {
        Families(keep.then(Vec::new))
    }

    /// Begins a family whose first state depends on `origin` alone.
    pub fn found(&mut self, origin: impl Hash) -> FamilyId {
        let Some(families) = &mut self.0 else {
            return FamilyId::default();
        };
        let history = fingerprint(origin);
        families.push(Family { history, tasks: 0 });
        FamilyId(families.len() as u32 - 1)
    }

    fn get(&mut self, family: FamilyId) -> Option<&mut Family> {
        Some(&mut self.0.as_mut()?[family.0 as usize])
    }

    /// Adds to a history, and returns the result.
    #[inline]
    pub fn fold(&mut self, family: FamilyId, learned: impl FnOnce() -> u128) -> u128 {
        self.get(family).map_or(0, |family| {
            family.history = fingerprint((family.history, learned()));
            family.history
        })
    }

    /// A family's history, if it has one task only.
    pub fn of_lone_task(&mut self, family: FamilyId) -> Option<&mut u128> {
        let family = self.get(family).filter(|family| family.tasks == 1)?;
        Some(&mut family.history)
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
        let living = self.0.iter().flatten().filter(|family| family.tasks > 0);
        unordered(living.map(|family| family.history))
    }
}
