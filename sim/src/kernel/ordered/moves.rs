//! The moves that are open in a state.

use std::time::Duration;

use super::Walk;
use crate::event::{Ending, Strike};
use crate::fault::{Fault, Faults};
use crate::fingerprint::fingerprint;
use crate::ids::{NodeId, RequestId};
use crate::kernel::agenda::Step;
use crate::kernel::network::{Link, Pipe};
use crate::kernel::{Hold, Kernel, Stage};
use crate::process::Ticket;
use crate::time::{Time, micros};

/// "Just before" a deadline: the resolution of Redis's and Java's clocks.
const MOMENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Move {
    Take(Step),
    Advance(Time),
    /// Nothing is left to happen, unless a fault strikes instead.
    End(Ending),
    Strike(Strike),
}

impl Move {
    pub fn is_reply(self) -> bool {
        matches!(self, Move::Take(Step::Deliver(pipe)) if !pipe.toward_server)
    }
}

/// What a move is called in every state that has it.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub hash: u128,
    /// Its place in the menu.
    pub nth: usize,
}

/// The moves of a state: replies, other things that must happen, things that may, and faults.
pub(crate) struct Menu {
    pub moves: Vec<Move>,
    /// How many of the moves must be made before time can move on.
    pub forced: usize,
    pub first_strike: usize,
    /// The move that lets time pass while a fault lasts.
    pub prolonging: Option<usize>,
    /// Sorted, and empty unless asked for. A stall has one name for each step that it would stop, so
    /// that each name is opened by one cause.
    pub names: Vec<Name>,
}

impl Walk<'_, '_> {
    /// The open moves, or why the run is over.
    pub fn menu(&mut self, named: bool) -> Result<Menu, Ending> {
        if self.kernel.budget == 0 {
            return Err(Ending::CutShort);
        }
        if let Some(ending) = self.ending {
            return Err(ending);
        }
        self.kernel.sweep_agenda();
        self.timers = self.kernel.agenda.timers();
        let mut menu = self.kernel.list_steps(&self.timers, &self.homes);
        if named {
            let name = |(nth, chosen): (usize, &Move)| Name {
                hash: self.name(*chosen),
                nth,
            };
            menu.names = menu.moves.iter().enumerate().map(name).collect();
        }
        for (strike, against) in self.kernel.list_strikes(&menu.moves[..menu.forced]) {
            let strike = Move::Strike(strike);
            let known = menu.moves.iter().position(|other| *other == strike);
            let nth = known.unwrap_or_else(|| {
                menu.moves.push(strike);
                menu.moves.len() - 1
            });
            if named {
                let cause = against.map(|step| menu.names[step].hash);
                let hash = self.name(strike) | fingerprint(cause) >> 64;
                menu.names.push(Name { hash, nth });
            }
        }
        menu.names.sort_unstable_by_key(|name| name.hash);
        Ok(menu)
    }
}

impl Kernel<'_> {
    fn list_steps(&self, timers: &[(Time, NodeId, Ticket)], homes: &[NodeId]) -> Menu {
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
        let mut moves = Vec::with_capacity(8);
        moves.extend(steps.filter(|step| !self.is_blocked(*step)).map(Move::Take));
        let forced = moves.len();

        let can_arrive = |request: &RequestId| {
            self.stages[request.index()] == Stage::Expected
                && !self.is_frozen(homes[request.index()])
        };
        let arrivals = (0..self.setup.requests).map(RequestId).filter(can_arrive);
        moves.extend(arrivals.map(|request| Move::Take(Step::Arrive(request))));
        let healable = self.holds.iter().filter(|hold| self.ends_from(hold) <= now);
        moves.extend(healable.map(|hold| Move::Take(Step::Heal(hold.number))));
        if forced == 0 {
            let next = deadlines.map(|(at, _)| at).filter(|at| *at > now).min();
            moves.extend(self.next_moment(next, !moves.is_empty()).map(Move::Advance));
            if moves.is_empty() {
                moves.push(Move::End(next.map_or(Ending::Quiet, |_| Ending::Horizon)));
            }
        }
        Menu {
            first_strike: moves.len(),
            prolonging: (moves
                .iter()
                .position(|open| matches!(open, Move::Advance(_))))
            .filter(|_| !self.holds.is_empty()),
            moves,
            forced,
            names: Vec::new(),
        }
    }

    /// The earliest end of a fault. A stall of no length would be no fault at all.
    fn ends_from(&self, hold: &Hold) -> Time {
        match (hold.strike, self.setup.pause) {
            (Strike::Crash(_) | Strike::Server(..), _) => hold.earliest_end,
            (Strike::Pause(_), Some(length)) => hold.since + length.min,
            _ => hold.since + Duration::from_micros(1),
        }
    }

    fn ends_by(&self, hold: &Hold) -> Time {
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
    /// only against the steps that are open now. Each comes with that step's place in `forced`.
    fn list_strikes(&self, forced: &[Move]) -> Vec<(Strike, Option<usize>)> {
        if !self.may_strike() {
            return Vec::new();
        }
        let mut strikes = Vec::new();
        let mut offer = |strike: Strike, against| {
            if self.setup.faults.contains(strike.kind()) {
                strikes.push((strike, against));
            }
        };
        for (nth, chosen) in forced.iter().enumerate() {
            let mut stall = |strike| offer(strike, Some(nth));
            match *chosen {
                Move::Take(Step::Timer(node, _)) => stall(Strike::Pause(node)),
                Move::Take(Step::Deliver(pipe)) => {
                    let link = self.network.link(pipe.link);
                    let (conn, server, toward_server) = (link.id, link.server, pipe.toward_server);
                    if !toward_server {
                        stall(Strike::Pause(conn.client));
                    }
                    stall(Strike::Delay {
                        conn,
                        server,
                        toward_server,
                    });
                    for (node, from) in [
                        (conn.client, None),
                        (conn.client, Some(server)),
                        (server, None),
                    ] {
                        stall(Strike::Partition { node, from });
                    }
                }
                _ => {}
            }
        }
        let mut offer = |strike| offer(strike, None);
        let is_in_use = |link: &Link| link.intact && !self.is_spare(link);
        for (_, link) in self.network.links().filter(|(_, link)| is_in_use(link)) {
            let (conn, server) = (link.id, link.server);
            offer(Strike::Drop { conn, server });
        }
        let is_up = |node: &NodeId| !self.is_down(*node);
        (self.setup.processes().filter(is_up)).for_each(|node| offer(Strike::Crash(node)));
        if self.allows(Fault::Cancel) {
            let requests = (0..self.setup.requests).map(RequestId);
            let waiting = requests.filter(|request| self.cancellable(*request).is_some());
            waiting.for_each(|request| offer(Strike::Cancel(request)));
        }
        for node in self.setup.nodes().filter(is_up) {
            let server = self.world.nodes.get(node.index());
            let own = server.map_or(Faults::NONE, |state| state.server.faults());
            own.iter()
                .for_each(|fault| offer(Strike::Server(node, fault)));
            let skew = micros(self.setup.skew) as i64;
            let due = server.and_then(|state| state.due);
            let to_deadline = due.map(|due| micros(due - self.now()) as i64);
            let sizes = [skew, -skew].into_iter();
            let sizes = sizes.chain(to_deadline.filter(|size| *size != skew));
            (sizes.filter(|size| *size != 0))
                .for_each(|micros| offer(Strike::Jump { node, micros }));
        }
        strikes
    }
}
