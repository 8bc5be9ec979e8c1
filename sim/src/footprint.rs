//! What one step reads and writes. Exhaustive search takes two steps to commute unless one writes a
//! part that the other touches.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::hash::Hash;

use crate::fingerprint::short_hash;
use crate::ids::NodeId;

/// One use of a part, which is named by a hash: a collision only makes two steps conflict.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Touch {
    pub part: u64,
    pub writes: bool,
}

impl Touch {
    pub fn name(owner: Option<NodeId>, part: impl Hash) -> u64 {
        short_hash((owner, part))
    }

    /// One for each part, in the order of their first use.
    pub fn merged(touches: &[Touch]) -> Box<[Touch]> {
        let mut merged: Vec<Touch> = Vec::new();
        for touch in touches {
            match merged.iter_mut().find(|earlier| earlier.part == touch.part) {
                Some(earlier) => earlier.writes |= touch.writes,
                None => merged.push(*touch),
            }
        }
        merged.into()
    }
}

/// The touches of the step under way, if they are being recorded.
#[derive(Default)]
pub(crate) struct Footprint {
    recording: Cell<bool>,
    touches: RefCell<Vec<Touch>>,
    /// See [`Parts::are_all`].
    declared: Cell<bool>,
}

/// The parts that the kernel itself knows of. Each belongs to a node, or to the run.
#[derive(Hash)]
pub(crate) enum Part {
    /// All of a server, or of the observer. A step that names its own parts only reads this.
    Whole,
    /// Whether a process runs.
    Awake,
    /// A process's wall clock.
    Wall,
    /// Whether a node can be reached.
    Reachable,
    /// The faults under way, and how many more may strike.
    Faults,
    /// The two ends of a connection, by its serial. Each has the near ends of both pipes.
    ClientEnd(u32),
    ServerEnd(u32),
    /// The counter from which the connections of one lane take their serials.
    Lane(u32),
    Family(u128),
    Shared(TypeId),
    Semaphore(u32),
    SemaphoreCount,
    /// The counter from which new requests take their numbers.
    RequestCount,
}

impl Footprint {
    pub fn begin(&self) {
        self.touches.borrow_mut().clear();
        self.recording.set(true);
    }

    pub fn end<T>(&self, with: impl FnOnce(&[Touch]) -> T) -> T {
        self.recording.set(false);
        with(&self.touches.borrow())
    }

    pub fn add(&self, touches: &[Touch]) {
        if self.recording.get() {
            self.touches.borrow_mut().extend_from_slice(touches);
        }
    }

    #[inline]
    pub fn of(&self, owner: impl Into<Option<NodeId>>) -> Parts<'_> {
        Parts(self.recording.get().then(|| (self, owner.into())))
    }
}

/// Where a server or an observer may say which of its parts a step has used, so that exhaustive
/// search can skip orders of steps that use different ones. Outside that search it does nothing.
#[derive(Clone, Copy, Default)]
pub struct Parts<'a>(Option<(&'a Footprint, Option<NodeId>)>);

impl Parts<'_> {
    /// Records that this step reads a part of the state.
    #[inline]
    pub fn read(self, part: impl Hash) {
        self.touch(part, false);
    }

    /// Records that this step changes a part of the state.
    #[inline]
    pub fn write(self, part: impl Hash) {
        self.touch(part, true);
    }

    /// A server's word that it names, in this turn, all that it writes, and all that it reads of what
    /// other such turns write. Without it the turn counts as a write to the whole server. A part that
    /// is left out can hide a violation.
    #[inline]
    pub fn are_all(self) {
        if let Some((footprint, _)) = self.0 {
            footprint.declared.set(true);
        }
    }

    /// Whether [`Parts::are_all`] has been called since this was last asked.
    #[inline]
    pub(crate) fn were_all(self) -> bool {
        self.0
            .is_some_and(|(footprint, _)| footprint.declared.take())
    }

    /// Whether anybody is listening. If not, there is no need to work out what to say.
    #[inline]
    pub fn are_recorded(self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(crate) fn touch(self, part: impl Hash, writes: bool) {
        #[cold]
        fn record(footprint: &Footprint, owner: Option<NodeId>, part: impl Hash, writes: bool) {
            let part = Touch::name(owner, part);
            footprint.touches.borrow_mut().push(Touch { part, writes });
        }
        if let Some((footprint, owner)) = self.0 {
            record(footprint, owner, part, writes);
        }
    }
}
