//! The problem written again by hand, as a state machine: one step for each call.

use std::collections::BTreeSet;
use std::sync::Mutex;

use stateright::{Checker, Model, Property};

use super::{Bounds, Searched, TERMS};
use crate::problem::Fate;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Next {
    /// The attempt with this number, from 1.
    Acquire(u32),
    Read,
    Write(u8),
    Release(Fate),
    Done(Fate),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    holder: Option<usize>,
    count: u8,
    clients: Vec<Next>,
}

struct Contention {
    clients: usize,
    outcomes: Mutex<BTreeSet<Vec<Fate>>>,
}

impl Model for Contention {
    type State = State;
    /// The client that takes a step.
    type Action = usize;

    fn init_states(&self) -> Vec<State> {
        vec![State {
            holder: None,
            count: 0,
            clients: vec![Next::Acquire(1); self.clients],
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<usize>) {
        let is_done = |client: &usize| matches!(state.clients[*client], Next::Done(_));
        actions.extend((0..self.clients).filter(|client| !is_done(client)));
    }

    fn next_state(&self, state: &State, client: usize) -> Option<State> {
        let mut state = state.clone();
        state.clients[client] = match state.clients[client] {
            Next::Acquire(_) if *state.holder.get_or_insert(client) == client => Next::Read,
            Next::Acquire(attempt) if attempt < TERMS.attempts => Next::Acquire(attempt + 1),
            Next::Acquire(_) => Next::Done(Fate::GaveUp),
            Next::Read if state.count < TERMS.capacity => Next::Write(state.count + 1),
            Next::Read => Next::Release(Fate::Full),
            Next::Write(count) => {
                state.count = count;
                Next::Release(Fate::Admitted)
            }
            Next::Release(fate) => {
                state.holder.take_if(|holder| *holder == client);
                Next::Done(fate)
            }
            Next::Done(_) => return None,
        };
        Some(state)
    }

    /// A property sees each state, and costs less than a visitor, for which paths are rebuilt.
    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always(
            "outcomes are noted",
            |model: &Self, state: &State| {
                let fate = |next: &Next| match next {
                    Next::Done(fate) => Some(*fate),
                    _ => None,
                };
                if let Some(outcome) = state.clients.iter().map(fate).collect() {
                    model.outcomes.lock().unwrap().insert(outcome);
                }
                true
            },
        )]
    }
}

pub fn search(bounds: Bounds) -> Searched {
    let model = Contention {
        clients: bounds.clients.into(),
        outcomes: Mutex::default(),
    };
    let checker = model.checker().threads(1).spawn_dfs().join();
    Searched {
        outcomes: checker.model().outcomes.lock().unwrap().clone(),
        work: checker.unique_state_count(),
        finished: checker.is_done(),
    }
}
