//! Depth-first search over all choices. Futures cannot be copied, so each run starts afresh and
//! retraces its path to the branch that is new.

mod access;
mod crossing;
mod outlook;

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::access::Bits;
use self::crossing::{Beyond, Crossing, Depth};
use self::outlook::{Outlook, Outlooks};
use crate::choices::{Branch, Choice, Choices};
use crate::event::{Ending, Observer};
use crate::fingerprint::fingerprint;
use crate::kernel::Run;
use crate::kernel::ordered::{self, Placement, Walk};
use crate::process::Transcript;
use crate::system::System;

/// Ways of skipping schedules that cannot differ from one already run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reductions {
    /// Stop a run at a state that has been seen.
    pub fingerprints: bool,
    /// Run only one order of steps that commute.
    pub partial_order: bool,
    /// Skip placements that only renumber the processes, unless a model has told them apart.
    pub renumbering: bool,
}

impl Reductions {
    pub const ALL: Reductions = Reductions {
        fingerprints: true,
        partial_order: true,
        renumbering: true,
    };
    pub const NONE: Reductions = Reductions {
        fingerprints: false,
        partial_order: false,
        renumbering: false,
    };
}

/// A small share of all schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// Those that depart at most this often from the plain order of steps, in which each request runs
    /// on until it must wait.
    Detours(u32),
    /// Those that hold back no reply, and in which requests take turns after the first so many moves.
    Opening(usize),
}

/// A fingerprint in words that need no padding beside an [`Outlook`].
type Key = [u32; 4];

fn key(fingerprint: u128) -> Key {
    [0, 32, 64, 96].map(|shift| (fingerprint >> shift) as u32)
}

/// Runs every schedule of a system, one for each call of [`Explorer::run_next`].
pub struct Explorer<'a> {
    system: &'a dyn System,
    reductions: Reductions,
    shortcut: Option<Shortcut>,
    /// The first is the one under way.
    placements: Range<u64>,
    /// Whether any run has told its processes apart.
    told_apart: bool,
    /// Whether any run has gone on until its horizon.
    has_met_horizon: bool,
    /// The states of the last run, and the choices that were made inside its steps.
    crossings: Vec<Crossing>,
    path: Vec<Branch>,
    histories: Vec<u128>,
    /// Where the last run stopped; `None` before the first.
    end: Option<Beyond>,
    seen: FxHashMap<Key, Outlook>,
    outlooks: Outlooks,
    bits: Bits,
}

impl<'a> Explorer<'a> {
    pub fn new(system: &'a dyn System, reductions: Reductions) -> Explorer<'a> {
        Explorer {
            system,
            reductions,
            shortcut: None,
            placements: 0..Placement::count(system.setup()),
            told_apart: false,
            has_met_horizon: false,
            histories: Vec::new(),
            crossings: Vec::new(),
            path: Vec::new(),
            end: None,
            seen: FxHashMap::default(),
            outlooks: Outlooks::new(),
            bits: Bits::default(),
        }
    }

    /// The same search in pieces that can run side by side: one for each way of grouping the
    /// requests in processes.
    pub fn in_pieces(
        system: &'a dyn System,
        reductions: Reductions,
    ) -> impl Iterator<Item = Explorer<'a>> {
        let size = Placement::renumberings(system.setup());
        let firsts = (0..Placement::count(system.setup())).step_by(size as usize);
        firsts.map(move |first| Explorer {
            placements: first..first.saturating_add(size),
            ..Explorer::new(system, reductions)
        })
    }

    /// Keeps to a few schedules, which have most violations.
    pub fn with_shortcut(mut self, shortcut: Option<Shortcut>) -> Explorer<'a> {
        self.shortcut = shortcut;
        self
    }

    /// Runs the next schedule under a fresh observer, or returns `None` if all have been run.
    /// A run may stop at a known state; what its observer saw until then still counts.
    pub fn run_next(&mut self, observer: &mut dyn Observer) -> Option<Run> {
        if let Some(end) = self.end.take() {
            self.turn_back(end);
        }
        let placement = Placement(self.placements.clone().next()?);
        let mut choices = Choices::following(std::mem::take(&mut self.path));
        let transcript = Rc::new(Transcript::repeating(std::mem::take(&mut self.histories)));
        let run = ordered::walk(
            self.system,
            Some(placement),
            Some(transcript.clone()),
            &mut choices,
            observer,
            |walk| {
                let (ending, end) = self.go_on(walk, &transcript);
                self.told_apart |= walk.has_told_processes_apart();
                self.end = Some(end);
                ending
            },
        );
        (self.path, self.histories) = (choices.into_path(), transcript.take());
        self.has_met_horizon |= run.ending == Ending::Horizon;
        Some(run)
    }

    /// Retraces the crossings, and goes on from the last until the run ends or its state is known.
    fn go_on(&mut self, walk: &mut Walk<'_, '_>, transcript: &Transcript) -> (Ending, Beyond) {
        let Reductions {
            fingerprints,
            partial_order,
            ..
        } = self.reductions;
        let make = |walk: &mut Walk<'_, '_>, crossing: &Crossing| {
            let has_moved = walk.make(crossing.chosen_move());
            while partial_order && let Some(tidying) = walk.tidying() {
                walk.make(tidying);
            }
            has_moved
        };
        for crossing in self.crossings.iter().rev().skip(1).rev() {
            make(walk, crossing);
        }
        loop {
            let mut detours = 0;
            if let Some(last) = self.crossings.last_mut() {
                if partial_order {
                    walk.footprint().begin();
                }
                let has_missed = !make(walk, last);
                last.access = walk.footprint().end(|touches| self.bits.access(touches));
                if has_missed {
                    let (outlook, names) = (Outlook::EMPTY, last.menu.names.clone());
                    return (Ending::Known, Beyond { outlook, names });
                }
                if let Some(Shortcut::Detours(_)) = self.shortcut {
                    detours = last.detours();
                }
            }
            let menu = match walk.menu(partial_order) {
                Ok(menu) => menu,
                Err(ending) => return (ending, Beyond::default()),
            };
            let state = (fingerprints && menu.moves.len() > 1).then(|| {
                let longest = self.has_met_horizon.then(|| walk.longest_deadline());
                key(fingerprint((walk.fingerprint(&menu), detours, longest)))
            });
            if let Some(key) = state {
                if let Some(&outlook) = self.seen.get(&key) {
                    let names = menu.names;
                    return (Ending::Known, Beyond { outlook, names });
                }
                self.seen.insert(key, Outlook::UNKNOWN);
            }
            let depth = Depth {
                moves: self.crossings.len(),
                branches: walk.depth(),
                histories: transcript.len(),
            };
            let crossing = Crossing::new(menu, state, depth, self.crossings.last(), self.shortcut);
            self.crossings.push(crossing);
        }
    }

    /// Goes back to the last choice that has another answer, and gives it.
    fn turn_back(&mut self, mut beyond: Beyond) {
        while let Some(mut crossing) = self.crossings.pop() {
            crossing.learn(&beyond, &mut self.outlooks);
            if Branch::advance(&mut self.path, crossing.depth.branches)
                || crossing.choose_next(self.shortcut)
            {
                self.histories.truncate(crossing.depth.histories);
                return self.crossings.push(crossing);
            }
            let key = crossing.key;
            beyond = crossing.finish();
            (self.seen).extend(key.map(|key| (key, beyond.outlook)));
        }
        self.histories.clear();
        if !Branch::advance(&mut self.path, 0) {
            self.next_placement();
        }
    }

    fn next_placement(&mut self) {
        let (start, renumberings) = (
            self.placements.start,
            Placement::renumberings(self.system.setup()),
        );
        let are_alike =
            self.reductions.renumbering && !self.told_apart && start % renumberings == 0;
        self.placements.start = start.saturating_add(if are_alike { renumberings } else { 1 });
    }

    /// The choices of the last run, for a replay under [`Schedule::Ordered`](crate::Schedule).
    pub fn tape(&self) -> Vec<Choice> {
        let mut choices = Choices::following(self.path.clone()).recording();
        let placement = Some(Placement(self.placements.start));
        ordered::walk(
            self.system,
            placement,
            None,
            &mut choices,
            &mut (),
            |walk| {
                for crossing in &self.crossings {
                    let mut next = Some(crossing.chosen_move());
                    while let (Some(_), Ok(menu)) = (next, walk.menu(false)) {
                        walk.choose_from(&menu, next);
                        next = walk.tidying().filter(|_| self.reductions.partial_order);
                    }
                }
                Ending::Known
            },
        );
        choices.take_tape()
    }

    /// The distinct states seen so far at which there was a choice.
    pub fn states(&self) -> usize {
        self.seen.len()
    }

    /// About how much memory the search takes.
    pub fn bytes(&self) -> usize {
        self.seen.capacity() * size_of::<(Key, Outlook)>() + self.outlooks.bytes()
    }
}
