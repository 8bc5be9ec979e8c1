//! Copies of a few states on the search's path, so that a schedule need not start afresh.

use std::cell::RefCell;
use std::hash::Hasher;

use crate::event::{Event, Observer, View};
use crate::ordered::{Execution, Snapshot};

/// Lets a kernel use an observer that is copied and put back between its steps.
pub(super) struct Lent<'o, O>(pub &'o RefCell<O>);

impl<O: Observer> Observer for Lent<'_, O> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        self.0.borrow_mut().observe(event, view);
    }

    fn call_handled(&mut self, view: &dyn View) {
        self.0.borrow_mut().call_handled(view);
    }

    fn finish(&mut self, view: &dyn View) {
        self.0.borrow_mut().finish(view);
    }

    fn wants_traffic(&self) -> bool {
        self.0.borrow().wants_traffic()
    }

    fn hash_state(&self, hasher: &mut dyn Hasher) {
        self.0.borrow().hash_state(hasher);
    }

    fn names_parts(&self) -> bool {
        self.0.borrow().names_parts()
    }
}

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
