//! Depth-first search over all choices, with state caching and dynamic partial-order reduction. Each
//! schedule goes on from a copy of a state on the path of the last. `docs/internals/reduction.md` names the
//! algorithm and argues that it is sound.

mod access;
mod frame;
mod pieces;
mod snapshots;
mod summary;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::access::Bits;
use self::frame::{Depth, Frame, Successor};
use self::snapshots::{Saved, Snapshots};
use self::summary::{Summaries, Summary};
use crate::choices::{Branch, Choice, Choices, NOT_RETRACED};
use crate::event::{Content, Ending, Lent, Observer};
use crate::fingerprint::fingerprint;
use crate::kernel::{Mode, Run};
use crate::ordered::{self, Execution, Routing};
use crate::process::{CacheInUse, ProcessCache};
use crate::system::{Setup, System, Variant};

/// A copy of a state costs about as much as retracing so many transitions.
const SNAPSHOT_COST: usize = 4;

/// Ways of skipping schedules that cannot differ from one already run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reductions {
    /// Stop a run at a state that has been seen, and take a process in such a state to do as it did then.
    pub fingerprints: bool,
    /// Run only one order of steps that commute.
    pub partial_order: bool,
    /// Skip routings that only renumber the processes, unless a model has told them apart; and schedules
    /// that only renumber requests that [are interchangeable](crate::Setup::are_interchangeable).
    pub symmetry: bool,
}

impl Reductions {
    /// Every reduction.
    pub const ALL: Reductions = Reductions {
        fingerprints: true,
        partial_order: true,
        symmetry: true,
    };
    /// A plain search of all schedules.
    pub const NONE: Reductions = Reductions {
        fingerprints: false,
        partial_order: false,
        symmetry: false,
    };
}

/// A small share of all schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// Those that depart at most this often from the plain order of steps, in which each request runs
    /// on until it must wait.
    Delays(u32),
    /// Those that hold back no reply, and in which requests take turns after the first so many transitions.
    Prefix(usize),
}

/// A fingerprint in words that need no padding beside a [`Summary`].
type Key = [u32; 4];

fn key(fingerprint: u128) -> Key {
    [0, 32, 64, 96].map(|shift| (fingerprint >> shift) as u32)
}

/// Runs every schedule of a system.
pub struct Explorer<'a> {
    system: Arc<Variant<'a>>,
    reductions: Reductions,
    bound: Option<Bound>,
    /// The first is the one under way.
    routings: Range<u64>,
    /// Whether any run has told its processes apart.
    told_apart: bool,
    /// Whether any run has gone on until its horizon.
    has_met_horizon: bool,
    /// The states of the last run, and the choices that were made inside its steps.
    stack: Vec<Frame>,
    path: Vec<Branch>,
    cache: ProcessCache,
    /// Whether it did without the requests that come last.
    has_ended_early: bool,
    /// Where the last run stopped; `None` before the first.
    end: Option<Successor>,
    seen: FxHashMap<Key, Summary>,
    summaries: Summaries,
    bits: Bits,
}

impl<'a> Explorer<'a> {
    /// A search that has not begun.
    pub fn new(system: &'a dyn System, reductions: Reductions) -> Explorer<'a> {
        Explorer {
            system: Arc::new(Variant::new(system, |_| {})),
            reductions,
            bound: None,
            routings: 0..Routing::count(system.setup()),
            told_apart: false,
            has_met_horizon: false,
            cache: ProcessCache::default(),
            stack: Vec::new(),
            path: Vec::new(),
            has_ended_early: false,
            end: None,
            seen: FxHashMap::default(),
            summaries: Summaries::new(),
            bits: Bits::default(),
        }
    }

    /// The conditions of its runs, which a replay needs too.
    pub fn setup(&self) -> &Setup {
        self.system.setup()
    }

    /// Keeps to a few schedules, which have most violations.
    pub fn with_bound(mut self, bound: Option<Bound>) -> Explorer<'a> {
        self.bound = bound;
        self
    }

    /// Runs the next schedule under a fresh observer, or returns `None` if all have been run.
    /// [`Explorer::run_while`] is several times quicker.
    pub fn run_next<O: Observer + Clone>(&mut self, observer: &mut O) -> Option<Run> {
        let mut next = None;
        self.run_while(&observer.clone(), |_, run, seen| {
            (next, *observer) = (Some(run), seen.clone());
            false
        });
        next
    }

    /// Runs the next schedules, each under a copy of a `fresh` observer, and shows them to `each` for as
    /// long as that returns true. Returns whether it has come to the end of the search. A run may stop at a
    /// known state; what its observer saw until then still counts.
    pub fn run_while<O: Observer + Clone>(
        &mut self,
        fresh: &O,
        mut each: impl FnMut(&Explorer<'_>, Run, &O) -> bool,
    ) -> bool {
        let (cache, merges) = (
            std::mem::take(&mut self.cache),
            self.reductions.fingerprints,
        );
        let in_use = Rc::new(RefCell::new(CacheInUse::new(cache, &*self.system, merges)));
        self.turn_back();
        let mut goes_on = true;
        while goes_on && !self.routings.is_empty() {
            let observer = RefCell::new(fresh.clone());
            let mut saved = Saved {
                observer: &observer,
                states: Vec::new(),
            };
            let mut each = |explorer: &Explorer<'_>, run| each(explorer, run, &observer.borrow());
            let mode = Mode::Explored(in_use.clone());
            goes_on = self.run_from_start(mode, &mut Lent(&observer), &mut saved, &mut each);
        }
        self.cache = std::mem::take(&mut in_use.borrow_mut().cache);
        goes_on
    }

    /// Runs the schedules that share their first state with the next. Returns whether `each` wants more.
    fn run_from_start(
        &mut self,
        mode: Mode,
        observer: &mut dyn Observer,
        saved: &mut dyn Snapshots,
        each: &mut dyn FnMut(&Explorer<'_>, Run) -> bool,
    ) -> bool {
        let (system, routing) = (self.system.clone(), Some(Routing(self.routings.start)));
        let mut choices = Choices::following(std::mem::take(&mut self.path));
        ordered::execution(
            &*system,
            routing,
            mode,
            &mut choices,
            observer,
            |execution| {
                let setup = system.setup();
                if self.reductions.symmetry
                    && setup.are_interchangeable
                    && setup.hints.interchangeable
                {
                    execution.break_symmetry();
                }
                let mut depth = 0;
                saved.save(depth, execution);
                loop {
                    self.retrace(depth, execution, saved);
                    let (ending, end) = self.go_on(execution);
                    let run = execution.finish(ending);
                    self.told_apart |= execution.has_told_processes_apart();
                    self.has_ended_early = ending == Ending::Partial;
                    self.has_met_horizon |= ending == Ending::Horizon;
                    (self.path, self.end) = (execution.take_path(), Some(end));
                    if !each(self, run) {
                        return false;
                    }
                    self.turn_back();
                    let Some(last) = self.stack.len().checked_sub(1) else {
                        return true;
                    };
                    depth = saved.restore(last, execution);
                    let made = self.stack[depth].depth.branches;
                    execution.follow(std::mem::take(&mut self.path), made);
                }
            },
        )
    }

    /// Returns false for a fault that found nothing to strike.
    fn make(execution: &mut Execution<'_, '_>, frame: &Frame, partial_order: bool) -> bool {
        let has_moved = execution.make(frame.chosen_transition());
        while partial_order && let Some(tidying) = execution.tidying() {
            execution.make(tidying);
        }
        has_moved
    }

    /// Goes from the state at this depth to the last on the stack. It saves that one, and ever fewer of
    /// those before it, since the search backs up to them next.
    fn retrace(&self, from: usize, execution: &mut Execution<'_, '_>, saved: &mut dyn Snapshots) {
        let (last, mut saved_at) = (self.stack.len().saturating_sub(1), from);
        for (nth, frame) in self.stack.iter().enumerate().skip(from) {
            assert!(
                frame.depth.branches == execution.depth(),
                "{NOT_RETRACED}: it differs before transition {nth}"
            );
            let (behind, ahead) = (nth - saved_at, last - nth);
            if behind > 0 && ahead == 0 || behind >= ahead && ahead >= SNAPSHOT_COST {
                saved.save(nth, execution);
                saved_at = nth;
            }
            if ahead > 0 {
                Explorer::make(execution, frame, self.reductions.partial_order);
            }
        }
    }

    /// Goes on from the last state on the stack, until the run ends or its state is known.
    fn go_on(&mut self, execution: &mut Execution<'_, '_>) -> (Ending, Successor) {
        let Reductions {
            fingerprints,
            partial_order,
            ..
        } = self.reductions;
        loop {
            let mut delays = 0;
            if let Some(last) = self.stack.last_mut() {
                if partial_order {
                    execution.footprint().begin();
                }
                let has_missed = !Explorer::make(execution, last, partial_order);
                last.access = execution
                    .footprint()
                    .end(|touches| self.bits.access(touches));
                if has_missed {
                    let (summary, names) = (Summary::EMPTY, last.enabled.names.clone());
                    return (Ending::Known, Successor { summary, names });
                }
                if let Some(Bound::Delays(_)) = self.bound {
                    delays = last.delays();
                }
            }
            let enabled = match execution.enabled(partial_order) {
                Ok(enabled) => enabled,
                Err(ending) => return (ending, Successor::default()),
            };
            // Choices inside steps also lead to one state in many ways, as when a statement stalls at any row.
            let has_chosen = |last: &Frame| last.depth.branches < execution.depth();
            let is_junction =
                enabled.transitions.len() > 1 || self.stack.last().is_some_and(has_chosen);
            let state = (fingerprints && is_junction).then(|| {
                let longest = self.has_met_horizon.then(|| execution.longest_deadline());
                key(fingerprint((
                    execution.fingerprint(&enabled),
                    delays,
                    longest,
                )))
            });
            if let Some(key) = state {
                if let Some(&summary) = self.seen.get(&key) {
                    let names = enabled.names;
                    return (Ending::Known, Successor { summary, names });
                }
                self.seen.insert(key, Summary::UNKNOWN);
            }
            let depth = Depth {
                transitions: self.stack.len(),
                branches: execution.depth(),
            };
            let frame = Frame::new(enabled, state, depth, self.stack.last(), self.bound);
            self.stack.push(frame);
        }
    }

    /// Goes back to the last choice that has another answer, and gives it.
    fn turn_back(&mut self) {
        let Some(mut successor) = self.end.take() else {
            return;
        };
        while let Some(mut frame) = self.stack.pop() {
            frame.learn(&successor, &mut self.summaries);
            if Branch::advance(&mut self.path, frame.depth.branches)
                || frame.choose_next(self.bound)
            {
                return self.stack.push(frame);
            }
            let key = frame.key;
            successor = frame.finish();
            if let Some(key) = key {
                self.seen.insert(key, successor.summary);
            }
        }
        if !Branch::advance(&mut self.path, 0) {
            self.next_routing();
        }
    }

    fn next_routing(&mut self) {
        let (start, renumberings) = (
            self.routings.start,
            Routing::renumberings(self.system.setup()),
        );
        let are_alike = self.reductions.symmetry && !self.told_apart && start % renumberings == 0;
        self.routings.start = start.saturating_add(if are_alike { renumberings } else { 1 });
    }

    /// The choices of the last run, for a replay under [`Schedule::Ordered`](crate::Schedule).
    pub fn tape(&self) -> Vec<Choice> {
        let mut choices = Choices::following(self.path.clone()).recording();
        let routing = Some(Routing(self.routings.start));
        ordered::execution(
            &*self.system,
            routing,
            Mode::Ordered,
            &mut choices,
            &mut Content,
            |execution| {
                execution.goes_on = !self.has_ended_early;
                for frame in &self.stack {
                    let enabled = execution.enabled(false).expect(NOT_RETRACED);
                    let chosen = frame.chosen_among(&enabled).expect(NOT_RETRACED);
                    execution.choose_from(&enabled, Some(chosen));
                    while self.reductions.partial_order
                        && let Some(tidying) = execution.tidying()
                    {
                        let enabled = execution.enabled(false).expect(NOT_RETRACED);
                        execution.choose_from(&enabled, Some(tidying));
                    }
                }
            },
        );
        choices.take_tape()
    }

    /// The distinct states seen so far at or just after a choice.
    pub fn states(&self) -> usize {
        self.seen.len()
    }

    /// About how much memory the search takes.
    pub fn bytes(&self) -> usize {
        self.seen.capacity() * size_of::<(Key, Summary)>()
            + self.summaries.bytes()
            + self.cache.bytes()
    }
}
