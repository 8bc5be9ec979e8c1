//! Depth-first search over all choices. Futures cannot be copied, so each run starts afresh and
//! retraces its path to the branch that is new.

use crate::choices::{Branch, Choice, Choices};
use crate::event::Observer;
use crate::kernel::Run;
use crate::kernel::ordered::{self, Memory};
use crate::system::System;

/// Ways of skipping schedules that cannot differ from one already run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reductions {
    /// Stop a run at a state that has been seen.
    pub fingerprints: bool,
    /// Run only one order of steps that commute.
    pub partial_order: bool,
}

impl Reductions {
    pub const ALL: Reductions = Reductions {
        fingerprints: true,
        partial_order: true,
    };
    pub const NONE: Reductions = Reductions {
        fingerprints: false,
        partial_order: false,
    };
}

/// Runs every schedule of a system, one for each call of [`Explorer::run_next`].
pub struct Explorer<'a> {
    system: &'a dyn System,
    memory: Memory,
    /// The path of the last run; `None` before the first.
    path: Option<Vec<Branch>>,
}

impl<'a> Explorer<'a> {
    pub fn new(system: &'a dyn System, reductions: Reductions) -> Explorer<'a> {
        let mut memory = Memory::default();
        memory.seen = reductions.fingerprints.then(Default::default);
        memory.partial_order = reductions.partial_order;
        let path = None;
        Explorer {
            system,
            memory,
            path,
        }
    }

    /// Keeps to the schedules that depart at most `count` times from the plain order of steps, in
    /// which each request runs on until it must wait. These are few, and have most violations.
    pub fn with_detours(mut self, count: Option<u32>) -> Explorer<'a> {
        self.memory.max_detours = count;
        self
    }

    /// Runs the next schedule under a fresh observer, or returns `None` if all have been run.
    /// A run may stop at a known state; what its observer saw until then still counts.
    pub fn run_next(&mut self, observer: &mut dyn Observer) -> Option<Run> {
        let path = match self.path.take() {
            None => Vec::new(),
            Some(mut path) => {
                while path.pop_if(|branch| branch.next > branch.last).is_some() {}
                let Some(branch) = path.last_mut() else {
                    self.path = Some(path);
                    return None;
                };
                (branch.taken, branch.next) = (branch.next, branch.next + 1);
                path
            }
        };
        let mut choices = Choices::following(path);
        let run = ordered::run(self.system, &mut choices, observer, &mut self.memory);
        self.path = Some(choices.into_path());
        Some(run)
    }

    /// The choices of the last run, for a replay under [`Schedule::Ordered`](crate::Schedule).
    pub fn tape(&self) -> Vec<Choice> {
        let mut choices = Choices::following(self.path.clone().unwrap_or_default()).recording();
        ordered::run(self.system, &mut choices, &mut (), &mut Memory::default());
        choices.take_tape()
    }

    /// The distinct states seen so far at which there was a choice.
    pub fn states(&self) -> usize {
        self.memory.seen.as_ref().map_or(0, |seen| seen.len())
    }
}
