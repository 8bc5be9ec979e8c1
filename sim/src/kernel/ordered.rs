//! The scheduler of exhaustive search: messages take no time, and their order is the choice.
//!
//! Time moves only when nothing can be delivered. Arrivals, faults and healing are moves like any
//! other, open at every state, so they fall between any two steps and on both sides of a deadline.

use std::hash::Hash;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::agenda::Step;
use super::network::{Packet, Pipe};
use super::{Kernel, Point, Schedule, Stage, owner, with_kernel};
use crate::choices::{Choices, Series};
use crate::event::{Ending, Observer, Strike};
use crate::fault::{Fault, Faults};
use crate::fingerprint::{digest, fingerprint, unordered};
use crate::ids::{NodeId, RequestId};
use crate::kernel::Run;
use crate::process::Ticket;
use crate::system::System;
use crate::time::{Time, micros};

/// "Just before" a deadline: the resolution of Redis's and Java's clocks.
const MOMENT: Duration = Duration::from_millis(1);

/// What an exhaustive search remembers between runs, and which reductions it uses.
pub(crate) struct Memory {
    /// `None` turns pruning by fingerprint off.
    pub seen: Option<FxHashSet<u128>>,
    pub partial_order: bool,
}

#[derive(Clone, Copy)]
enum Move {
    Take(Step),
    Advance(Time),
    Strike(Strike),
}

pub(crate) fn run(
    system: &dyn System,
    choices: &mut Choices,
    observer: &mut dyn Observer,
    mut memory: Option<&mut Memory>,
) -> Run {
    choices.coarsen();
    let histories = (memory.as_ref()).is_some_and(|m| m.seen.is_some() || m.partial_order);
    with_kernel(
        system,
        Schedule::Ordered,
        histories,
        choices,
        observer,
        |kernel| {
            kernel.detune_clocks();
            kernel.start_nodes();
            let mut moves = Vec::new();
            loop {
                if let Some(ending) = kernel.make_move(&mut moves, memory.as_deref_mut()) {
                    return ending;
                }
            }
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

    fn make_move(&mut self, moves: &mut Vec<Move>, memory: Option<&mut Memory>) -> Option<Ending> {
        if self.budget == 0 {
            return Some(Ending::CutShort);
        }
        self.budget -= 1;
        if !self.points.is_empty() {
            let point = self.points.remove(0);
            self.pass_point(point);
            return None;
        }
        self.sweep_agenda();
        let timers = self.agenda.timers();
        if let Some(ending) = self.list_moves(&timers, moves) {
            return Some(ending);
        }
        let (depth, ahead) = self.choices.borrow().depth();
        let mut reduce = false;
        if let (Some(memory), 2..) = (memory, moves.len()) {
            // Until its path runs out, a run only retraces its way to a new branch.
            let seen = memory.seen.as_mut().filter(|_| ahead == 0);
            if seen.is_some_and(|seen| !seen.insert(self.fingerprint(&timers))) {
                return Some(Ending::Known);
            }
            reduce = memory.partial_order && ahead <= 1;
        }
        let chosen = moves[self.pick("step", Series::NODES, moves.len())];
        let alone = reduce.then(|| self.sole_input(chosen, &timers)).flatten();
        if let Some(node) = alone {
            self.process_mut(node).reached_out();
        }
        self.carry_out(chosen);
        if let Some(node) = alone
            && self.points.is_empty()
            && !self.process_mut(node).reached_out()
        {
            self.choices.borrow_mut().forgo_alternatives(depth);
        }
        None
    }

    /// Partial-order reduction. A reply that is its family's only possible input, and that makes it
    /// touch nothing shared and tell no checker, commutes with every other move. So runs that take
    /// it first stand for all. While a fault may still strike, nothing commutes.
    fn sole_input(&self, chosen: Move, timers: &[(Time, NodeId, Ticket)]) -> Option<NodeId> {
        let Move::Take(Step::Deliver(pipe)) = chosen else {
            return None;
        };
        let Some(Packet::Call(call, _)) = self.network.first(pipe) else {
            return None;
        };
        let node = call.conn.client;
        let due = timers
            .iter()
            .filter(|timer| timer.0 <= self.now() && timer.1 == node);
        let due: Vec<Ticket> = due.map(|timer| timer.2).collect();
        let alone = !pipe.toward_server && self.process(node).waits_only_for(*call, &due);
        (alone && !self.may_strike()).then_some(node)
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

    /// Replies come first, then other things that must happen, then things that may.
    fn list_moves(
        &self,
        timers: &[(Time, NodeId, Ticket)],
        moves: &mut Vec<Move>,
    ) -> Option<Ending> {
        let now = self.now();
        let pipes = [false, true].into_iter().flat_map(|toward_server| {
            (self.network.links()).map(move |(link, _)| Pipe {
                link,
                toward_server,
            })
        });
        let deliveries = pipes.filter(|pipe| self.network.first(*pipe).is_some());
        let wakes = (self.setup.nodes().zip(&self.world.nodes))
            .filter_map(|(node, state)| Some((state.due?, Step::Wake(node))));
        let deadlines = (timers.iter()).map(|&(at, node, ticket)| (at, Step::Timer(node, ticket)));
        let deadlines = wakes.chain(deadlines);
        let due = deadlines.clone().filter(|(at, _)| *at <= now);
        let steps = deliveries
            .map(Step::Deliver)
            .chain(due.map(|(_, step)| step));
        moves.clear();
        moves.extend(steps.filter(|step| !self.is_blocked(*step)).map(Move::Take));
        let forced = moves.len();

        if self.setup.processes().any(|node| !self.is_frozen(node)) {
            let requests = (0..self.setup.requests).map(RequestId);
            let expected = requests.filter(|r| self.stages[r.index()] == Stage::Expected);
            moves.extend(expected.map(|request| Move::Take(Step::Arrive(request))));
        }
        let healable = self.holds.iter().filter(|hold| self.ends_from(hold) <= now);
        moves.extend(healable.map(|hold| Move::Take(Step::Heal(hold.number))));
        if forced == 0 {
            let next = deadlines.map(|(at, _)| at).filter(|at| *at > now).min();
            moves.extend(self.next_moment(next, !moves.is_empty()).map(Move::Advance));
            if moves.is_empty() {
                return Some(next.map_or(Ending::Quiet, |_| Ending::Horizon));
            }
        }
        if self.may_strike() {
            self.list_strikes(forced, moves);
        }
        None
    }

    /// The earliest end of a fault. A stall of no length would be no fault at all.
    fn ends_from(&self, hold: &super::Hold) -> Time {
        match (hold.strike, self.setup.pause) {
            (Strike::Crash(_) | Strike::Server(..), _) => hold.earliest_end,
            (Strike::Pause(_), Some(length)) => hold.since + length.min,
            _ => hold.since + Duration::from_micros(1),
        }
    }

    fn ends_by(&self, hold: &super::Hold) -> Time {
        match (hold.strike, self.setup.pause) {
            (Strike::Pause(_), Some(length)) => hold.since + length.max,
            _ => hold.earliest_end + self.setup.reach(),
        }
    }

    /// Where time may move when nothing can be delivered, given the next deadline and whether an
    /// arrival or a healing is open now.
    fn next_moment(&self, deadline: Option<Time>, options_open: bool) -> Option<Time> {
        let now = self.now();
        if self.holds.is_empty() && !options_open {
            return deadline.filter(|at| *at <= self.horizon());
        }
        let limits = self.holds.iter().map(|hold| self.ends_by(hold));
        let limit = limits
            .min()
            .unwrap_or(self.progress_at + self.setup.reach());
        let before =
            deadline.map(|at| Time::from_micros(at.as_micros().saturating_sub(micros(MOMENT))));
        let near = [before, deadline].into_iter().flatten();
        let near = near.filter(|_| deadline <= Some(limit + MOMENT));
        // A fault that cannot end yet must get to a moment at which it can, deadline or not.
        let firsts = self
            .holds
            .iter()
            .map(|hold| self.ends_from(hold))
            .filter(|at| *at > now);
        let firsts = firsts.map(|at| at.max(now + MOMENT).min(limit));
        let set_ends = (self.holds.iter())
            .filter(|hold| matches!(hold.strike, Strike::Pause(_)) && self.setup.pause.is_some())
            .flat_map(|hold| [self.ends_from(hold), self.ends_by(hold)]);
        let ahead = |at: &Time| *at > now && *at <= limit;
        (near.chain(set_ends).filter(ahead).min()).or(firsts.filter(ahead).min())
    }

    /// A stall that stops nothing yet can as well begin when it first does, so stalls are offered
    /// only against the steps that are open now: the first `forced` of `moves`.
    fn list_strikes(&self, forced: usize, moves: &mut Vec<Move>) {
        let mut strikes = Vec::new();
        for chosen in &moves[..forced] {
            match *chosen {
                Move::Take(Step::Timer(node, _)) => strikes.push(Strike::Pause(node)),
                Move::Take(Step::Deliver(pipe)) => {
                    let link = self.network.link(pipe.link);
                    let (conn, server, toward_server) = (link.id, link.server, pipe.toward_server);
                    strikes.extend((!toward_server).then_some(Strike::Pause(conn.client)));
                    strikes.push(Strike::Delay {
                        conn,
                        server,
                        toward_server,
                    });
                    let cuts = [
                        (conn.client, None),
                        (conn.client, Some(server)),
                        (server, None),
                    ];
                    strikes.extend(cuts.map(|(node, from)| Strike::Partition { node, from }));
                }
                _ => {}
            }
        }
        let intact = self.network.links().filter(|(_, link)| link.intact);
        strikes.extend(intact.map(|(_, link)| Strike::Drop {
            conn: link.id,
            server: link.server,
        }));
        let up = self.setup.processes().filter(|node| !self.is_down(*node));
        strikes.extend(up.map(Strike::Crash));
        if self.allows(Fault::Cancel) {
            let requests = (0..self.setup.requests).map(RequestId);
            strikes.extend(
                requests
                    .filter(|r| self.cancellable(*r).is_some())
                    .map(Strike::Cancel),
            );
        }
        for node in self.setup.nodes().filter(|node| !self.is_down(*node)) {
            let server = self.world.nodes.get(node.index());
            let own = server.map_or(Faults::NONE, |state| state.server.faults());
            strikes.extend(own.iter().map(|fault| Strike::Server(node, fault)));
            let past_deadline = server
                .and_then(|state| state.due)
                .map(|due| due - self.now());
            let skew = micros(self.setup.skew) as i64;
            let sizes = [skew, -skew]
                .into_iter()
                .chain(past_deadline.map(|left| micros(left) as i64));
            strikes.extend(
                sizes
                    .filter(|size| *size != 0)
                    .map(|micros| Strike::Jump { node, micros }),
            );
        }
        strikes.retain(|strike| self.setup.faults.contains(strike.kind()));
        for (nth, strike) in strikes.iter().enumerate() {
            if !strikes[..nth].contains(strike) {
                moves.push(Move::Strike(*strike));
            }
        }
    }

    fn fingerprint(&self, timers: &[(Time, NodeId, Ticket)]) -> u128 {
        let identity = |node, ticket| self.process(node).identity(ticket);
        digest(|digest| {
            (self.now(), self.progress_at, self.longest, self.strikes).hash(digest);
            (&self.stages, &self.world.clocks).hash(digest);
            for state in &self.world.nodes {
                state.server.hash_state(digest);
                state.asked_at.hash(digest);
            }
            for process in &self.processes {
                process.fingerprint().hash(digest);
            }
            self.network.hash_state(digest);
            let timer = |&(at, node, ticket): &(Time, NodeId, Ticket)| {
                fingerprint((at.max(self.now()), node, identity(node, ticket)))
            };
            unordered(timers.iter().map(timer)).hash(digest);
            let hold = |hold: &super::Hold| {
                let held = hold
                    .point
                    .and_then(|point| identity(point.node, point.ticket));
                fingerprint((hold.strike, hold.since, hold.earliest_end, held))
            };
            unordered(self.holds.iter().map(hold)).hash(digest);
            self.observer.hash_state(digest);
        })
    }
}
