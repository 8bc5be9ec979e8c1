//! locklab's planner aims the faults. madsim carries out those that it has (pause, kill, restart and
//! clog), and the process or the server those that are its own.

use std::time::Duration;

use madsim::net::NetSim;

use super::processes::{Chore, ProcessNode};
use super::wire::RETRIES;
use super::{Duty, World};
use crate::event::{Strike, What};
use crate::fault::{Fault, Faults};
use crate::ids::{ConnId, NodeId, RequestId};
use crate::kernel::aim;
use crate::kernel::arrivals::Entrance;
use crate::process::{Failure, Ticket};
use crate::relay::Relay;
use crate::server::Aftermath;
use crate::time::{Time, micros};

const AT_A_POINT: Faults = Faults::of(&[Fault::Slow, Fault::Throw]);
pub(super) const AT_A_TIMER: Faults = Faults::of(&[Fault::Pause, Fault::Crash, Fault::Cancel]);
/// A clog stops only what is sent after it.
pub(super) const ON_DEPARTURE: Faults = Faults::of(&[Fault::Delay, Fault::Partition]);
pub(super) const ON_ARRIVAL: Faults = AT_A_TIMER.with(Fault::Drop).union(Faults::OF_SERVERS);

/// A moment at which a fault can strike.
#[derive(Clone, Copy)]
pub(super) struct Site {
    process: NodeId,
    by: Option<RequestId>,
    shape: u32,
    /// The connection, its server, and whether the message goes toward that.
    wire: Option<(ConnId, NodeId, bool)>,
    /// The wait of a request that is stopped at a point inside its work.
    point: Option<Ticket>,
}

impl Site {
    pub fn in_process(process: NodeId, by: Option<RequestId>, shape: u32) -> Site {
        Site {
            process,
            by,
            shape,
            wire: None,
            point: None,
        }
    }

    pub fn on_wire(
        conn: ConnId,
        server: NodeId,
        toward_server: bool,
        by: Option<RequestId>,
        shape: u32,
    ) -> Site {
        let wire = Some((conn, server, toward_server));
        Site {
            wire,
            ..Site::in_process(conn.client, by, shape)
        }
    }

    /// The planner counts a message's departures apart from its arrivals.
    pub fn departing(self) -> Site {
        let shape = self.shape.rotate_left(13) ^ 1;
        Site { shape, ..self }
    }
}

/// A fault that has not healed yet.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    number: u32,
    strike: Strike,
    site: Site,
    clogs: bool,
}

impl World {
    pub(super) fn may_strike(&self) -> bool {
        !self.aim.mix.is_empty() && self.strikes < self.setup.max_faults
    }

    /// Whether a process has crashed, or a server is out, and is not back yet.
    pub(super) fn is_down(&self, node: NodeId) -> bool {
        self.holds.iter().any(|hold| match hold.strike {
            Strike::Crash(down) | Strike::Server(down, _) => down == node,
            _ => false,
        })
    }

    fn is_frozen(&self, node: NodeId) -> bool {
        self.is_down(node) || (self.holds.iter()).any(|hold| hold.strike == Strike::Pause(node))
    }

    pub(super) fn pass_point(&mut self, site: Site, ticket: Ticket) {
        let point = Some(ticket);
        if !self.offer(Site { point, ..site }, AT_A_POINT) {
            self.process(site.process).process.resolve(ticket, Ok(()));
        }
    }

    /// Returns whether a fault was aimed here. If so, a task of the process must yield before it
    /// goes on, since madsim pauses and kills a task only between two polls.
    pub(super) fn offer(&mut self, site: Site, kinds: Faults) -> bool {
        let kind = (self.may_strike()).then(|| self.aim.at_site(&mut self.rng, site.shape, kinds));
        let Some(Some(kind)) = kind else {
            return false;
        };
        let mut strikes = self.candidates(kind, site);
        while !strikes.is_empty() && self.may_strike() {
            let nth = self.rng.up_to(strikes.len() as u64 - 1);
            self.strike(strikes.remove(nth as usize), site);
            if !(Faults::OF_SERVERS.contains(kind) && self.aim.echo(&mut self.rng)) {
                break;
            }
        }
        true
    }

    /// Where a fault of this kind could fall.
    fn candidates(&mut self, kind: Fault, site: Site) -> Vec<Strike> {
        let node = site.process;
        let one = match (kind, site.wire) {
            (Fault::Pause, _) => (!self.is_frozen(node)).then_some(Strike::Pause(node)),
            (Fault::Crash, _) => (!self.is_down(node)).then_some(Strike::Crash(node)),
            (Fault::Slow, _) => site.by.map(Strike::Slow),
            (Fault::Throw, _) => site.by.map(Strike::Throw),
            (Fault::Cancel, _) => (site.by)
                .filter(|request| self.running[request.index()] == Some(node))
                .filter(|_| !self.is_frozen(node))
                .filter(|request| self.process(node).process.can_interrupt(*request))
                .map(Strike::Cancel),
            (Fault::Delay, Some((conn, server, toward_server))) => Some(Strike::Delay {
                conn,
                server,
                toward_server,
            }),
            (Fault::Partition, Some((_, server, _))) => {
                let cuts = [(node, None), (node, Some(server)), (server, None)];
                return (cuts.map(|(node, from)| Strike::Partition { node, from })).into();
            }
            (Fault::Drop, Some((own, ..))) => {
                // An idle connection may be the one that holds a lock.
                let reach = self.rng.up_to(3);
                let near = self.conns(|conn, link| match reach {
                    _ if conn.client != node || !link.is_intact() => false,
                    0 => conn == own,
                    1 | 2 => link.last_by == site.by,
                    _ => true,
                });
                let drop = |conn| {
                    let server = self.link(conn).server;
                    Strike::Drop { conn, server }
                };
                return near.into_iter().map(drop).collect();
            }
            _ => {
                let servers = self.setup.nodes().zip(&self.servers.nodes);
                return servers
                    .filter(|(node, state)| {
                        state.server.faults().contains(kind) && !self.is_down(*node)
                    })
                    .map(|(node, _)| Strike::Server(node, kind))
                    .collect();
            }
        };
        one.into_iter().collect()
    }

    fn length(&mut self, strike: Strike) -> Duration {
        let (now, reach) = (self.now(), micros(self.setup.reach()));
        let away = |at: Time| Some(micros(at - now)).filter(|away| (1..reach).contains(away));
        Duration::from_micros(match (strike, self.setup.pause) {
            (Strike::Pause(_), Some(span)) => {
                micros(span.min) + self.rng.up_to(micros(span.max.saturating_sub(span.min)))
            }
            (Strike::Server(..) | Strike::Crash(_), _) => aim::outage(&mut self.rng),
            _ => {
                let dues = self.servers.nodes.iter().filter_map(|state| state.due);
                let timers = self.processes.iter().flat_map(ProcessNode::timers);
                let of_servers: Vec<u64> = dues.filter_map(away).collect();
                let of_clients: Vec<u64> = timers.filter_map(away).collect();
                aim::length(&mut self.rng, &of_servers, &of_clients, reach).clamp(1_000, reach)
            }
        })
    }

    fn strike(&mut self, strike: Strike, site: Site) {
        // Drawn first, because a fault can remove the deadlines that it should be aimed at.
        let length = self.length(strike);
        let aftermath = match strike {
            Strike::Server(node, fault) => {
                self.turn(node, |server, turn| server.strike(fault, turn))
            }
            Strike::Drop { .. } | Strike::Cancel(_) | Strike::Throw(_) => Aftermath::Running,
            _ => Aftermath::Outage {
                at_least: Duration::ZERO,
            },
        };
        if aftermath == Aftermath::Missed {
            return;
        }
        self.strikes += 1;
        self.struck = self.struck.with(strike.kind());
        self.announce(strike, site, What::Struck(strike));
        if let Aftermath::Outage { at_least } = aftermath {
            self.hold(strike, site, at_least + length);
        }
        self.inflict(strike, site);
        let promise = if aftermath == Aftermath::Running {
            5
        } else {
            1
        };
        self.cue("late, at a fault", promise);
    }

    fn announce(&mut self, strike: Strike, site: Site, what: What<'_>) {
        self.progress_at = self.now();
        let (node, by) = match strike {
            Strike::Delay { conn, .. } | Strike::Drop { conn, .. } => {
                (conn.client, self.link(conn).last_by)
            }
            Strike::Partition { node, .. } | Strike::Server(node, _) => (node, None),
            Strike::Pause(node) | Strike::Crash(node) => (node, None),
            _ => (site.process, site.by),
        };
        self.emit(node, by, what);
    }

    fn hold(&mut self, strike: Strike, site: Site, length: Duration) {
        let (number, now) = (self.strikes, self.now());
        let clogs = ON_DEPARTURE.contains(strike.kind());
        let mut over = now + length;
        if clogs {
            self.duties.add(now, over, Duty::Unclog(number));
            // What the clog has stalled moves only at its stream's next retry.
            over = over + length.min(RETRIES.max) + 2 * RETRIES.min;
        }
        self.duties.add(now, over, Duty::Heal(number));
        self.holds.push(Hold {
            number,
            strike,
            site,
            clogs,
        });
    }

    fn inflict(&mut self, strike: Strike, site: Site) {
        match (strike, site.point) {
            (Strike::Delay { .. } | Strike::Partition { .. }, _) => self.set_clog(strike, true),
            (Strike::Pause(node), _) => self.madsim.pause(self.machines[node.index()]),
            (Strike::Crash(node), _) => self.crash(node),
            (Strike::Drop { conn, .. }, _) => self.reset(conn),
            (Strike::Cancel(request), _) => {
                self.process(site.process).process.interrupt(request);
                self.pump(site.process);
            }
            (Strike::Throw(_), Some(ticket)) => {
                (self.process(site.process).process).resolve(ticket, Err(Failure::Thrown));
            }
            (Strike::Server(node, _), _) => {
                self.settle(node);
                if self.is_down(node) {
                    self.cut_off(node);
                }
            }
            // A slow request is one whose point is not resolved until the fault heals.
            _ => {}
        }
    }

    fn crash(&mut self, node: NodeId) {
        self.madsim.kill(self.machines[node.index()]);
        self.process(node).process.restart();
        self.holds.retain(|hold| hold.strike != Strike::Pause(node));
        for conn in self.conns(|conn, _| conn.client == node) {
            self.close_client_end(conn);
        }
        for request in (0..self.setup.requests).map(RequestId) {
            if self.running[request.index()] == Some(node) {
                self.end(node, request, What::Killed);
            }
        }
    }

    /// madsim clogs the way between two nodes, so a delay stalls all connections that take it.
    fn set_clog(&self, strike: Strike, clogged: bool) {
        let (net, machine) = (NetSim::current(), |node: NodeId| {
            self.machines[node.index()]
        });
        let link = |from, to| match clogged {
            true => net.clog_link(machine(from), machine(to)),
            false => net.unclog_link(machine(from), machine(to)),
        };
        match strike {
            Strike::Delay {
                conn,
                server,
                toward_server: true,
            } => link(conn.client, server),
            Strike::Delay { conn, server, .. } => link(server, conn.client),
            Strike::Partition {
                node,
                from: Some(other),
            } => {
                link(node, other);
                link(other, node);
            }
            Strike::Partition { node, .. } if clogged => net.clog_node(machine(node)),
            Strike::Partition { node, .. } => net.unclog_node(machine(node)),
            _ => {}
        }
    }

    pub(super) fn unclog(&mut self, number: u32) {
        if let Some(hold) = self.holds.iter_mut().find(|hold| hold.number == number) {
            hold.clogs = false;
            let strike = hold.strike;
            self.set_clog(strike, false);
        }
        // madsim does not count clogs, and another fault may be on the same link.
        for hold in self.holds.iter().filter(|hold| hold.clogs) {
            self.set_clog(hold.strike, true);
        }
    }

    pub(super) fn heal(&mut self, number: u32) {
        let Some(at) = self.holds.iter().position(|hold| hold.number == number) else {
            return;
        };
        let (Hold { strike, site, .. }, now) = (self.holds.remove(at), self.now());
        self.announce(strike, site, What::Healed(strike));
        match (strike, site.point) {
            (Strike::Pause(node), _) => self.madsim.resume(self.machines[node.index()]),
            (Strike::Crash(node), _) => self.madsim.restart(self.machines[node.index()]),
            (_, Some(ticket)) => {
                (self.process(site.process).chores).add(now, now, Chore::Fire(ticket));
            }
            _ => {}
        }
        self.cue("late, after a fault", 4);
    }
}
