//! Copies of a few states on the search's path, so that a schedule need not start afresh.

use std::cell::RefCell;

use crate::ordered::{Execution, Snapshot};

/// The same for every type of observer, so that the search itself is compiled once.
pub(super) trait Snapshots {
    /// The state is the one after so many transitions.
    fn save(&mut self, depth: usize, execution: &mut Execution<'_, '_>);

    /// Goes back to the last state that was saved at or before `depth`, and returns its depth.
    fn restore(&mut self, depth: usize, execution: &mut Execution<'_, '_>) -> usize;
}

pub(super) struct Saved<'o, O> {
    pub observer: &'o RefCell<O>,
    /// The shallowest first.
    pub states: Vec<(usize, Snapshot, O)>,
}

impl<O: Clone> Snapshots for Saved<'_, O> {
    fn save(&mut self, depth: usize, execution: &mut Execution<'_, '_>) {
        let observer = self.observer.borrow().clone();
        self.states.push((depth, execution.snapshot(), observer));
    }

    fn restore(&mut self, depth: usize, execution: &mut Execution<'_, '_>) -> usize {
        while self.states.pop_if(|(own, ..)| *own > depth).is_some() {}
        let (depth, state, observer) = self.states.last().expect("the first state is saved");
        execution.restore(state);
        self.observer.borrow_mut().clone_from(observer);
        *depth
    }
}
