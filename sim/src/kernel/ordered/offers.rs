//! The faults that can strike in a state.

use super::Move;
use crate::event::Strike;
use crate::fault::{Fault, Faults};
use crate::ids::{NodeId, RequestId};
use crate::kernel::Kernel;
use crate::kernel::agenda::Step;
use crate::kernel::network::Link;
use crate::time::micros;

impl Kernel<'_> {
    /// A stall that stops nothing yet can as well begin when it first does, so stalls are offered
    /// only against the steps that are open now. Each comes with that step's place in `forced`.
    pub(super) fn list_strikes(&self, forced: &[Move]) -> Vec<(Strike, Option<usize>)> {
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
