//! The scheduler of exhaustive search: messages take no time, and their order is the choice.
//!
//! Time moves only when nothing can be delivered. Arrivals, faults and healing are moves like any
//! other, open at every state, so they fall between any two steps and on both sides of a deadline.

mod moves;
mod reductions;

use rustc_hash::FxHashSet;

use self::moves::Move;
use super::agenda::Step;
use super::{Kernel, Point, Run, Schedule, owner, with_kernel};
use crate::choices::{Choices, Series};
use crate::event::{Ending, Observer, Strike};
use crate::fault::Fault;
use crate::ids::{NodeId, RequestId};
use crate::system::System;
use crate::time::micros;

/// What an exhaustive search remembers between runs, and what it may skip.
#[derive(Default)]
pub(crate) struct Memory {
    /// `None` turns pruning by fingerprint off.
    pub seen: Option<FxHashSet<u128>>,
    pub partial_order: bool,
    /// How often a run may pass over the first of the moves that must be made.
    pub max_detours: Option<u32>,
    /// The moves of the last run. The next one retraces most of them, without listing the others.
    trail: Vec<Made>,
}

#[derive(Clone, Copy)]
struct Made {
    chosen: Move,
    among: usize,
    /// The branches taken before it.
    depth: usize,
    /// The detours so far, this one included.
    detours: u32,
}

pub(crate) fn run(
    system: &dyn System,
    choices: &mut Choices,
    observer: &mut dyn Observer,
    memory: &mut Memory,
) -> Run {
    choices.coarsen();
    let (_, path_length) = choices.depth();
    // Only the path's last branch differs from the last run's.
    (memory.trail).retain(|made| made.depth + usize::from(made.among > 1) < path_length);
    let histories = memory.seen.is_some() || memory.partial_order;
    with_kernel(
        system,
        Schedule::Ordered,
        histories,
        choices,
        observer,
        |kernel| {
            kernel.detune_clocks();
            kernel.start_nodes();
            let (mut moves, mut nth) = (Vec::new(), 0);
            while kernel.budget > 0 {
                kernel.budget -= 1;
                if !kernel.points.is_empty() {
                    let point = kernel.points.remove(0);
                    kernel.pass_point(point);
                    continue;
                }
                if let Some(made) = memory.trail.get(nth) {
                    kernel.pick("step", Series::NODES, made.among);
                    kernel.carry_out(made.chosen);
                } else if let Err(ending) = kernel.make_move(&mut moves, memory) {
                    return ending;
                }
                nth += 1;
            }
            Ending::CutShort
        },
    )
}

impl Kernel<'_> {
    fn pick(&mut self, label: &'static str, owner: u32, count: usize) -> usize {
        (self.choices.borrow_mut()).pick(Series::new(label, owner), count)
    }

    fn allows(&self, kind: Fault) -> bool {
        self.may_strike() && self.setup.faults.contains(kind)
    }

    fn detune_clocks(&mut self) {
        let (ppm, skew) = (
            i64::from(self.setup.drift_ppm),
            micros(self.setup.skew) as i64,
        );
        for node in self.setup.nodes() {
            for (kind, max) in [(Fault::ClockDrift, ppm), (Fault::ClockSkew, skew)] {
                if !self.allows(kind) || max == 0 {
                    continue;
                }
                let error = [0, max, -max][self.pick(kind.name(), owner(node, None), 3)];
                let strike = match (error, kind) {
                    (0, _) => continue,
                    (ppm, Fault::ClockDrift) => Strike::Drift { node, ppm },
                    (micros, _) => Strike::Skew { node, micros },
                };
                self.strike(strike, None);
            }
        }
    }

    fn make_move(&mut self, moves: &mut Vec<Move>, memory: &mut Memory) -> Result<(), Ending> {
        let (depth, ahead) = self.choices.borrow().depth();
        let mut detours = memory.trail.last().map_or(0, |made| made.detours);
        if let Some(pipe) = self.inert_delivery() {
            let chosen = Move::Take(Step::Deliver(pipe));
            memory.trail.push(Made {
                chosen,
                among: 1,
                depth,
                detours,
            });
            self.carry_out(chosen);
            return Ok(());
        }
        self.sweep_agenda();
        let timers = self.agenda.timers();
        let sections = self.list_moves(&timers, moves)?;
        let among = moves.len();
        // The state at the path's last branch was recorded when that branch was new.
        if let (Some(seen), 0, 2..) = (&mut memory.seen, ahead, among) {
            let spent = memory.max_detours.map_or(0, |_| u128::from(detours));
            if !seen.insert(self.fingerprint(&timers).wrapping_add(spent)) {
                return Err(Ending::Known);
            }
        }
        let nth = self.pick("step", Series::NODES, among);
        if sections.forced > 0 && among > 1 {
            if memory.max_detours == Some(detours) {
                (self.choices.borrow_mut()).skip_alternatives_below(depth, sections.first_strike);
            }
            detours += u32::from((1..sections.first_strike).contains(&nth));
        }
        let chosen = moves[nth];
        memory.trail.push(Made {
            chosen,
            among,
            depth,
            detours,
        });

        let alone = (memory.partial_order && among > 1).then(|| self.sole_input(chosen, &timers));
        if let Some(Some(node)) = alone {
            self.process_mut(node).reached_out();
        }
        self.carry_out(chosen);
        if let Some(Some(node)) = alone
            && self.points.is_empty()
            && self.choices.borrow().depth().0 == depth + 1
            && !self.process_mut(node).reached_out()
        {
            self.choices
                .borrow_mut()
                .skip_alternatives_below(depth, among);
        }
        Ok(())
    }

    fn pass_point(&mut self, point: Point) {
        if !self.process(point.node).awaits(point.ticket) {
            return;
        }
        let mut fates = vec![None];
        fates.extend(
            self.allows(Fault::Slow)
                .then_some(Some(Strike::Slow(point.by))),
        );
        fates.extend(
            self.allows(Fault::Throw)
                .then_some(Some(Strike::Throw(point.by))),
        );
        match fates[self.pick("fault", point.by.0, fates.len())] {
            Some(strike) => drop(self.strike(strike, Some(point))),
            None => self.fire(point.node, point.ticket),
        }
    }

    fn carry_out(&mut self, chosen: Move) {
        match chosen {
            Move::Advance(to) => self.world.now = to,
            Move::Strike(strike) => drop(self.strike(strike, None)),
            Move::Take(Step::Deliver(pipe)) => self.deliver(pipe),
            Move::Take(Step::Timer(node, ticket)) => self.fire(node, ticket),
            Move::Take(Step::Wake(node)) => self.wake(node),
            Move::Take(Step::Heal(number)) => self.heal(number),
            Move::Take(Step::Arrive(request) | Step::Start(_, request)) => self.route(request),
        }
    }

    /// Any process that can run. In the plain case they take turns.
    fn route(&mut self, request: RequestId) {
        let processes = self.setup.processes();
        let mut nodes: Vec<NodeId> = processes.filter(|node| !self.is_frozen(*node)).collect();
        let turn = request.index() % nodes.len();
        nodes.rotate_left(turn);
        let node = nodes[self.pick("instance", request.0, nodes.len())];
        self.arrive(request, node);
        self.start(node, request);
    }
}
