//! Transition caching: what each state of a process does on each input is worked out once.
//!
//! A future cannot be copied, but the number of a state can. So exhaustive search runs real processes
//! only on a miss, and brings one to the state in question by repeating the inputs that first led there.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::outline::Outline;
use super::{Command, Input, Options, Process, Searched, Ticket};
use crate::choices::{Branch, Choices, NOT_RETRACED};
use crate::fingerprint::fingerprint;
use crate::footprint::{Part, Touch};
use crate::ids::NodeId;
use crate::system::{Program, System};
use crate::time::Now;

/// A fuller cache is emptied. Depth-first search soon fills it again with what it still needs.
const BYTES_MAX: usize = 24 << 20;
/// About what a state or a transition takes, with all that it points to.
const BYTES_EACH: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StateId(u32);

/// What a process can read of the run around it.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Surroundings {
    pub now: Now,
    pub requests_begun: u32,
    /// See [`Kernel::is_plain`](crate::kernel::Kernel).
    pub is_plain: bool,
}

/// All that a transition depends on. A wait is named by its place in [`Outline::waits`].
struct Cause {
    from: StateId,
    input: Input<usize>,
    surroundings: Surroundings,
    choices: Vec<Branch>,
}

struct KnownState {
    outline: Arc<Outline>,
    /// See [`Process::outline`].
    exact: u128,
    /// How it was first reached; `None` for a process that has not booted.
    cause: Option<Cause>,
}

pub(crate) struct ProcessTransition {
    pub to: StateId,
    /// For each wait after it, that wait's place before it, unless it is new.
    pub earlier_places: SmallVec<[Option<u16>; 8]>,
    /// Their tickets are [`Ticket::of_place`].
    pub commands: Box<[Command]>,
    touches: u32,
    pub polls: u64,
    pub requests_begun: u32,
}

/// A node in the tree of all that can come of one input in one state.
#[derive(Clone, Copy)]
enum Node {
    ReadsSurroundings,
    /// With the choice's last answer.
    Chooses(u64),
    Transition(u32),
}

#[derive(Default)]
pub(crate) struct ProcessCache {
    states: Vec<KnownState>,
    by_hash: FxHashMap<u128, StateId>,
    /// Each is under a hash of the way to it.
    nodes: FxHashMap<u128, Node>,
    transitions: Vec<ProcessTransition>,
    footprints: IndexSet<Box<[Touch]>, FxBuildHasher>,
}

impl ProcessCache {
    pub fn bytes(&self) -> usize {
        (self.states.len() + self.transitions.len()) * BYTES_EACH
    }

    pub fn outline(&self, state: StateId) -> &Arc<Outline> {
        &self.states[state.0 as usize].outline
    }

    pub fn transition(&self, nth: u32) -> (&ProcessTransition, &[Touch]) {
        let transition = &self.transitions[nth as usize];
        (transition, &self.footprints[transition.touches as usize])
    }
}

struct RealProcess {
    process: Process,
    program: Rc<dyn Program>,
}

/// A cache with the real processes that fill it, which are bound to one thread.
pub(crate) struct CacheInUse {
    pub cache: ProcessCache,
    /// Whether two ways to equal states may be taken for one.
    merges: bool,
    /// For each node, the real process and the state that it was left in.
    real: FxHashMap<NodeId, (StateId, RealProcess)>,
    choices: Rc<RefCell<Choices>>,
    pub searched: Searched,
}

impl CacheInUse {
    pub fn new(cache: ProcessCache, system: &dyn System, merges: bool) -> CacheInUse {
        let is_full = cache.bytes() > BYTES_MAX;
        CacheInUse {
            cache: if is_full { Default::default() } else { cache },
            merges,
            real: FxHashMap::default(),
            choices: Rc::new(RefCell::new(Choices::plain())),
            searched: Searched::new(system.setup()),
        }
    }

    pub fn unbooted(&mut self, system: &dyn System, node: NodeId) -> StateId {
        let (outline, exact) = self.fresh(system, node).process.outline(&[]);
        self.enter(outline, exact, None).0
    }

    fn fresh(&self, system: &dyn System, node: NodeId) -> RealProcess {
        let options = Options::new(system.setup().requests, system.setup().faults);
        let (choices, searched) = (self.choices.clone(), Some(self.searched.clone()));
        RealProcess {
            process: Process::with(node, choices, options, searched, true),
            program: system.program(),
        }
    }

    /// Returns the state's number, and whether it is new.
    fn enter(&mut self, outline: Outline, exact: u128, cause: Option<Cause>) -> (StateId, bool) {
        let next = StateId(self.cache.states.len() as u32);
        let id = match self.merges || cause.is_none() {
            true => *self.cache.by_hash.entry(exact).or_insert(next),
            false => next,
        };
        if id == next {
            let outline = Arc::new(outline);
            self.cache.states.push(KnownState {
                outline,
                exact,
                cause,
            });
        }
        (id, id == next)
    }

    /// The transition that an input gives, with the answers that `choices` has for its own choices.
    #[inline]
    pub fn follow(
        &mut self,
        (system, node): (&dyn System, NodeId),
        (from, input): (StateId, Input<usize>),
        surroundings: Surroundings,
        choices: &mut Choices,
    ) -> u32 {
        let root = fingerprint((from, &input, surroundings.is_plain));
        let (mut key, mut made, mut passed) = (root, Vec::new(), 0);
        loop {
            match self.cache.nodes.get(&key) {
                Some(Node::Transition(nth)) => return *nth,
                Some(Node::ReadsSurroundings) => key = fingerprint((key, surroundings)),
                Some(Node::Chooses(last)) => {
                    if passed == made.len() {
                        made.push(choices.branch(*last));
                    }
                    key = fingerprint((key, made[passed]));
                    passed += 1;
                }
                None => {
                    let cause = Cause {
                        from,
                        input: input.clone(),
                        surroundings,
                        choices: made.clone(),
                    };
                    self.fill(system, node, root, cause);
                    (key, passed) = (root, 0);
                }
            }
        }
    }

    #[cold]
    fn fill(&mut self, system: &dyn System, node: NodeId, root: u128, mut cause: Cause) {
        let mut real = self.real_at(system, node, cause.from);
        let (before, footprint) = (real.process.pending_waits(), &self.searched.footprint);
        footprint.begin();
        let (mut commands, polls) = self.apply(system, &mut real, &cause);
        let touches = footprint.end(Touch::merged);
        let mut used = self.choices.replace(Choices::plain());
        let requests_begun = used.requests_begun - cause.surroundings.requests_begun;
        cause.choices = used.take_path();

        let (nodes, mut key) = (&mut self.cache.nodes, root);
        let outside = [
            Touch::name(Some(node), Part::Wall),
            Touch::name(None, Part::RequestCount),
        ];
        // Once one of its outcomes has, all of an input's outcomes are filed by the surroundings.
        if touches.iter().any(|touch| outside.contains(&touch.part))
            || matches!(nodes.get(&root), Some(Node::ReadsSurroundings))
        {
            nodes.insert(root, Node::ReadsSurroundings);
            key = fingerprint((key, cause.surroundings));
        }
        for branch in &cause.choices {
            nodes.insert(key, Node::Chooses(branch.last));
            key = fingerprint((key, branch));
        }
        nodes.insert(key, Node::Transition(self.cache.transitions.len() as u32));

        let after = real.process.pending_waits();
        let place = |all: &[Ticket], ticket: Ticket| all.iter().position(|own| *own == ticket);
        for ticket in commands.iter_mut().filter_map(Command::ticket_mut) {
            *ticket = Ticket::of_place(place(&after, *ticket));
        }
        let earlier_place = |ticket: &Ticket| Some(place(&before, *ticket)? as u16);
        let (outline, exact) = real.process.outline(&after);
        let (to, is_new) = self.enter(outline, exact, Some(cause));
        self.cache.transitions.push(ProcessTransition {
            to,
            earlier_places: after.iter().map(earlier_place).collect(),
            commands: commands.into(),
            touches: self.cache.footprints.insert_full(touches).0 as u32,
            polls,
            requests_begun,
        });
        // A state is always entered in the way that first led to it, so that a repeat must be exact.
        if is_new {
            self.real.insert(node, (to, real));
        }
    }

    fn real_at(&mut self, system: &dyn System, node: NodeId, state: StateId) -> RealProcess {
        if let Some((_, real)) = self.real.remove(&node).filter(|(at, _)| *at == state) {
            return real;
        }
        let known = |state: StateId| &self.cache.states[state.0 as usize];
        let earlier = |cause: &&Cause| known(cause.from).cause.as_ref();
        let causes: Vec<_> = std::iter::successors(known(state).cause.as_ref(), earlier).collect();
        let mut real = self.fresh(system, node);
        for cause in causes.iter().rev() {
            self.apply(system, &mut real, cause);
        }
        let (_, exact) = real.process.outline(&real.process.pending_waits());
        assert!(
            exact == known(state).exact,
            "{NOT_RETRACED}: the same inputs have left a process in another state"
        );
        real
    }

    /// Returns its commands, and how many polls it took.
    fn apply(
        &self,
        system: &dyn System,
        RealProcess { process, program }: &mut RealProcess,
        cause: &Cause,
    ) -> (Vec<Command>, u64) {
        let mut choices = Choices::following(cause.choices.clone());
        choices.coarsen();
        choices.keep_to(
            system
                .setup()
                .history()
                .filter(|_| cause.surroundings.is_plain),
        );
        choices.requests_begun = cause.surroundings.requests_begun;
        self.choices.replace(choices);
        let ticket_at = |place| process.pending_waits().get(place).copied();
        let input = cause.input.clone().rename_wait(ticket_at);
        process.take(input.expect(NOT_RETRACED), program);
        let (budget, mut commands) = (system.setup().step_budget(), Vec::new());
        let mut left = budget;
        process.run(cause.surroundings.now, &mut left, &mut commands);
        (commands, budget - left)
    }
}
