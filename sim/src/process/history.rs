//! A future cannot be hashed, so a task's state is named by all that it has learned.
//!
//! A task shares one history with the tasks that it spawns, its *family*, because they may share
//! memory that the kernel cannot see. Between families, state passes only through
//! [`Host::shared`](super::Host::shared), semaphores and connections, and reading it is learning.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::rc::Rc;

use crate::fingerprint::{fingerprint, unordered};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FamilyId(u32);

struct Family {
    /// Its first history, which names it.
    origin: u128,
    history: u128,
    tasks: u32,
}

/// The histories of the last run, in the order in which they were made. The next run retraces most
/// of it, and reads them here in place of hashing again.
#[derive(Default)]
pub(crate) struct Transcript {
    histories: RefCell<Vec<u128>>,
    read: Cell<usize>,
}

impl Transcript {
    /// A transcript of which a run will repeat these histories.
    pub fn repeating(histories: Vec<u128>) -> Transcript {
        let (histories, read) = (RefCell::new(histories), Cell::new(0));
        Transcript { histories, read }
    }

    pub fn len(&self) -> usize {
        self.read.get()
    }

    pub fn take(&self) -> Vec<u128> {
        self.histories.take()
    }

    #[inline]
    fn next(&self, of: impl Hash) -> u128 {
        let (nth, mut histories) = (self.read.get(), self.histories.borrow_mut());
        self.read.set(nth + 1);
        if nth == histories.len() {
            histories.push(fingerprint(of));
        }
        histories[nth]
    }
}

/// Without a transcript no history is kept, which makes all of this free.
pub(super) struct Families {
    all: Vec<Family>,
    transcript: Option<Rc<Transcript>>,
}

impl Families {
    pub fn new(transcript: Option<Rc<Transcript>>) -> Families {
        let all = Vec::new();
        Families { all, transcript }
    }

    /// Begins a family whose first state depends on `origin` alone.
    pub fn found(&mut self, origin: impl Hash) -> FamilyId {
        let Some(transcript) = &self.transcript else {
            return FamilyId::default();
        };
        let origin = transcript.next(origin);
        self.all.push(Family {
            origin,
            history: origin,
            tasks: 0,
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

    /// Replaces a history, and returns the result.
    pub fn rewrite(&mut self, family: FamilyId, from: impl Hash) -> u128 {
        let history = self.transcript.as_ref().map_or(0, |kept| kept.next(from));
        if let Some(family) = self.get(family) {
            family.history = history;
        }
        history
    }

    /// A family's history, if it has one task only.
    #[inline]
    pub fn of_lone_task(&mut self, family: FamilyId) -> Option<u128> {
        let family = self.get(family).filter(|family| family.tasks == 1)?;
        Some(family.history)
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
