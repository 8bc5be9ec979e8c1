//! The moves that are open in a state.

use std::time::Duration;

use crate::event::{Ending, Strike};
use crate::fault::{Fault, Faults};
use crate::ids::{NodeId, RequestId};
use crate::kernel::agenda::Step;
use crate::kernel::network::Pipe;
use crate::kernel::{Hold, Kernel, Stage};
use crate::process::Ticket;
use crate::time::{Time, micros};

/// "Just before" a deadline: the resolution of Redis's and Java's clocks.
const MOMENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(super) enum Move {
    Take(Step),
    Advance(Time),
    Strike(Strike),
}

/// Where the parts of a list of moves end and begin.
pub(super) struct Sections {
    /// How many moves must be made before time can move on.
    pub forced: usize,
    pub first_strike: usize,
}

impl Kernel<'_> {
    /// Replies come first, then other things that must happen, then things that may.
    pub(super) fn list_moves(
        &self,
        timers: &[(Time, NodeId, Ticket)],
        moves: &mut Vec<Move>,
    ) -> Result<Sections, Ending> {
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
                return Err(next.map_or(Ending::Quiet, |_| Ending::Horizon));
            }
        }
        let first_strike = moves.len();
        if self.may_strike() {
            self.list_strikes(forced, moves);
        }
        Ok(Sections {
            forced,
            first_strike,
        })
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
}
