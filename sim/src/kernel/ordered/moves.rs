//! The moves that are open in a state.

use super::Walk;
use crate::event::{Ending, Strike};
use crate::fingerprint::fingerprint;
use crate::ids::{NodeId, RequestId};
use crate::kernel::agenda::Step;
use crate::kernel::network::Pipe;
use crate::kernel::{Kernel, Stage};
use crate::process::Ticket;
use crate::time::Time;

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
}
