//! What each fault does, and how it heals. Where and for how long is the scheduler's choice.

use std::time::Duration;

use super::network::{Link, Packet, Pipe};
use super::queue::QueuedEvent;
use super::{Kernel, Point, Stage};
use crate::event::EventKind;
use crate::faults::{Faults, InjectedFault, OpenConnection, Place, Site, Targets};
use crate::footprint::Part;
use crate::ids::{NodeId, RequestId};
use crate::process::{Failure, Input};
use crate::relay::Relay;
use crate::server::FaultEffect;
use crate::survey::shape_of_reply;
use crate::time::Time;

/// How long TCP takes, by default, to find that an idle connection's peer is gone.
const KEEPALIVE: Duration = Duration::from_secs(2 * 60 * 60);

/// A fault that has not healed yet.
#[derive(Clone, Copy)]
pub(crate) struct ActiveFault {
    pub number: u32,
    pub strike: InjectedFault,
    pub since: Time,
    /// It cannot heal before this.
    pub earliest_end: Time,
    /// Where a slow request is held.
    pub point: Option<Point>,
}

impl Targets for Kernel<'_> {
    fn server_count(&self) -> u16 {
        self.world.nodes.len() as u16
    }

    #[inline]
    fn active_faults(&self) -> impl Iterator<Item = InjectedFault> {
        self.active.iter().map(|fault| fault.strike)
    }

    fn connections_of(&self, process: NodeId) -> impl Iterator<Item = OpenConnection> {
        let links = self.network.links().map(|(_, link)| link);
        let own = links.filter(move |link| link.id.client == process);
        let in_use = own.filter(|link| link.intact && !self.is_spare(link));
        in_use.map(|link| OpenConnection {
            id: link.id,
            server: link.server,
            last_by: link.last_by,
        })
    }

    fn faults_of(&self, server: NodeId) -> Faults {
        self.world.nodes[server.index()].server.faults()
    }

    fn is_serving(&self, process: NodeId, request: RequestId) -> bool {
        self.stages[request.index()] == Stage::Running(process)
            && self.process(process).serves(request)
    }
}

impl Kernel<'_> {
    pub(crate) fn may_strike(&self) -> bool {
        self.strikes < self.setup.max_faults && !self.setup.faults.is_empty()
    }

    /// The site just before a step, if faults can strike there.
    #[inline]
    pub(crate) fn site_before(&self, step: QueuedEvent) -> Option<Site> {
        let (process, by, shape, place) = match step {
            QueuedEvent::Timer(node, ticket) => {
                (node, self.process(node).waiter(ticket), 0, Place::Timer)
            }
            QueuedEvent::Deliver(pipe) => {
                let link = self.network.link(pipe.link);
                let (by, shape) = match self.network.first(pipe)? {
                    Packet::Call(call, message) if pipe.toward_server => (call.by, message.shape()),
                    Packet::Call(call, reply) => {
                        (call.by, shape_of_reply(link.last_shape, reply.shape()))
                    }
                    Packet::Push(message) => (None, !message.shape()),
                    Packet::End => return None,
                };
                (link.id.client, by, shape, self.place_of(pipe))
            }
            _ => return None,
        };
        Some(Site {
            process,
            by,
            shape,
            place,
        })
    }

    #[inline]
    pub(crate) fn place_of(&self, pipe: Pipe) -> Place {
        let link = self.network.link(pipe.link);
        Place::Message {
            conn: link.id,
            server: link.server,
            toward_server: pipe.toward_server,
        }
    }

    /// Whether a step must wait for some fault to heal.
    #[inline]
    pub(crate) fn is_blocked(&self, step: QueuedEvent) -> bool {
        self.active_faults().any(|fault| self.stops(fault, step))
    }

    pub(crate) fn stops(&self, fault: InjectedFault, step: QueuedEvent) -> bool {
        let pipe = match step {
            QueuedEvent::Deliver(pipe) => pipe,
            QueuedEvent::Timer(node, _) | QueuedEvent::Start(node, _) => {
                return [
                    InjectedFault::Pause(node),
                    InjectedFault::Crash(node),
                    InjectedFault::Vanish(node),
                ]
                .contains(&fault);
            }
            QueuedEvent::Wake(_)
            | QueuedEvent::Arrive(_)
            | QueuedEvent::Heal(_)
            | QueuedEvent::Call => return false,
        };
        let link = self.network.link(pipe.link);
        let ends = [link.id.client, link.server];
        match fault {
            InjectedFault::Delay {
                conn,
                toward_server,
                ..
            } => conn == link.id && toward_server == pipe.toward_server,
            InjectedFault::Partition { node, from } => {
                ends.contains(&node) && from.is_none_or(|other| ends.contains(&other))
            }
            InjectedFault::Pause(node) => node == link.id.client && !pipe.toward_server,
            _ => false,
        }
    }

    fn process_of(&self, request: RequestId) -> NodeId {
        let Stage::Running(node) = self.stages[request.index()] else {
            unreachable!("only a running request is interrupted");
        };
        node
    }

    /// Lets a fault strike. Returns it, if it lasts. `slow` and `throw` need their `point`.
    pub(crate) fn strike(
        &mut self,
        strike: InjectedFault,
        point: Option<Point>,
    ) -> Option<ActiveFault> {
        let mut least = Duration::ZERO;
        self.disturb(strike);
        let lasts = match strike {
            InjectedFault::Server(node, fault) => {
                let effect = self.turn(node, |server, turn| server.strike(fault, turn));
                if effect == FaultEffect::Missed {
                    self.settle(node);
                    return None;
                }
                self.announce(strike, point);
                // What it has lost may show in data that was at rest.
                self.is_stirred |= self.stages.contains(&Stage::Over);
                self.settle(node);
                if let FaultEffect::Outage { at_least } = effect {
                    least = at_least;
                    self.cut_connections_of(node);
                }
                effect != FaultEffect::Running
            }
            _ => {
                self.announce(strike, point);
                self.inflict(strike, point)
            }
        };
        let fault = lasts.then_some(ActiveFault {
            number: self.strikes,
            strike,
            since: self.now(),
            earliest_end: self.now() + least,
            point,
        });
        self.active.extend(fault);
        fault
    }

    /// Records what a fault changes as it begins or ends, beyond the steps that it takes itself.
    fn disturb(&self, strike: InjectedFault) {
        let write = |node: NodeId, part| self.parts(node).write(part);
        // Faults stop, open and close one another in many ways, so no two commute.
        self.parts(None)
            .touch(Part::Faults, self.setup.max_faults > 1);
        match strike {
            InjectedFault::Delay { conn, .. } | InjectedFault::Drop { conn, .. } => {
                write(conn.client, Part::ClientEnd(conn.serial));
                write(conn.client, Part::ServerEnd(conn.serial));
            }
            InjectedFault::Partition { node, .. } => write(node, Part::Reachable),
            InjectedFault::Pause(node) => write(node, Part::Awake),
            InjectedFault::Crash(node) | InjectedFault::Vanish(node) => {
                write(node, Part::Reachable);
                write(node, Part::Awake);
            }
            InjectedFault::Server(node, _) => {
                write(node, Part::Reachable);
                write(node, Part::Whole);
            }
            InjectedFault::Jump { node, .. } if self.setup.is_server(node) => {
                write(node, Part::Whole)
            }
            InjectedFault::Jump { node, .. } => write(node, Part::Wall),
            // These strike before the first step.
            InjectedFault::Skew { .. } | InjectedFault::Drift { .. } => {}
            InjectedFault::Slow(_) | InjectedFault::Cancel(_) | InjectedFault::Throw(_) => {}
        }
    }

    fn announce(&mut self, strike: InjectedFault, point: Option<Point>) {
        self.strikes += 1;
        self.struck = self.struck.with(strike.kind());
        self.progress_at = self.now();
        let (node, by) = self.victim(strike, point);
        self.emit(node, by, EventKind::Struck(strike));
    }

    fn victim(&self, strike: InjectedFault, point: Option<Point>) -> (NodeId, Option<RequestId>) {
        match strike {
            InjectedFault::Delay { conn, .. } | InjectedFault::Drop { conn, .. } => {
                let link = self.network.find(conn);
                let by = link.and_then(|link| self.network.link(link).last_by);
                (conn.client, by)
            }
            InjectedFault::Slow(request)
            | InjectedFault::Cancel(request)
            | InjectedFault::Throw(request) => {
                let node = point.map_or_else(|| self.process_of(request), |point| point.node);
                (node, Some(request))
            }
            InjectedFault::Partition { node, .. }
            | InjectedFault::Pause(node)
            | InjectedFault::Crash(node)
            | InjectedFault::Vanish(node)
            | InjectedFault::Skew { node, .. }
            | InjectedFault::Drift { node, .. }
            | InjectedFault::Jump { node, .. }
            | InjectedFault::Server(node, _) => (node, None),
        }
    }

    /// Returns whether the fault lasts.
    fn inflict(&mut self, strike: InjectedFault, point: Option<Point>) -> bool {
        match strike {
            InjectedFault::Delay { .. }
            | InjectedFault::Partition { .. }
            | InjectedFault::Pause(_)
            | InjectedFault::Slow(_)
            | InjectedFault::Server(..) => return true,
            InjectedFault::Crash(node) | InjectedFault::Vanish(node) => {
                self.crash(node, strike == InjectedFault::Crash(node));
                return true;
            }
            InjectedFault::Drop { conn, .. } => {
                self.reset(
                    self.network
                        .find(conn)
                        .expect("only an open connection resets"),
                );
            }
            InjectedFault::Cancel(request) => {
                let node = self.process_of(request);
                self.feed(node, Input::Interrupt(request));
            }
            InjectedFault::Throw(_) => {
                let Point { node, ticket, .. } = point.expect("`throw` strikes at a point");
                self.feed(node, Input::Resolve(ticket, Err(Failure::Thrown)));
            }
            InjectedFault::Drift { node, ppm } => self.world.clocks[node.index()].drift_ppm = ppm,
            InjectedFault::Skew { node, micros } | InjectedFault::Jump { node, micros } => {
                self.shift_clock(node, micros);
            }
        }
        false
    }

    pub(crate) fn shift_clock(&mut self, node: NodeId, micros: i64) {
        let offset = &mut self.world.clocks[node.index()].offset_micros;
        *offset = offset.saturating_add(micros);
        if self.setup.is_server(node) {
            self.follow_deadline(node);
        }
    }

    /// Loses what is on the wire, and tells both ends.
    fn reset(&mut self, link: u32) {
        for toward_server in [true, false] {
            self.network.discard(Pipe {
                link,
                toward_server,
            });
            self.network.link_mut(link).intact = true;
            self.close(link, toward_server);
        }
    }

    fn links_where(&self, wanted: impl Fn(&Link) -> bool) -> Vec<u32> {
        let links = self.network.links().filter(|(_, link)| wanted(link));
        links.map(|(index, _)| index).collect()
    }

    /// See [`Conn::spare`](crate::Conn::spare).
    pub(crate) fn is_spare(&self, link: &Link) -> bool {
        self.process(link.id.client).is_spare(link.id)
    }

    fn crash(&mut self, node: NodeId, closes_sockets: bool) {
        self.feed(node, Input::Restart);
        self.active
            .retain(|fault| fault.strike != InjectedFault::Pause(node));
        for link in self.links_where(|link| link.id.client == node) {
            if closes_sockets {
                self.close(link, true);
            } else {
                // What it has sent still arrives, and then the server hears nothing more.
                self.use_link(link, true);
                let until = self.now() + KEEPALIVE;
                let link = self.network.link_mut(link);
                if std::mem::take(&mut link.intact) {
                    link.abandoned_until = Some(until);
                }
            }
            self.network.discard(Pipe::to_client(link));
        }
        for request in (0..self.stages.len() as u32).map(RequestId) {
            if self.stages[request.index()] == Stage::Running(node) {
                self.end(node, request, EventKind::Killed);
            }
        }
    }

    /// No run waits for this, so a lock that outlasts all else counts as leaked. It only ends work that
    /// would otherwise be retried for ever.
    #[cold]
    pub(super) fn close_abandoned_links(&mut self) {
        let now = self.now();
        for link in self.links_where(|link| link.abandoned_until.is_some_and(|until| until <= now))
        {
            let state = self.network.link_mut(link);
            (state.intact, state.abandoned_until) = (true, None);
            self.close(link, true);
        }
    }

    /// Replies that a server sent before its outage still arrive; nothing reaches it any more.
    fn cut_connections_of(&mut self, node: NodeId) {
        let mut links = self.links_where(|link| link.server == node && link.served);
        for &link in &links {
            self.use_link(link, false);
        }
        // A spare connection stands for one that is not opened yet.
        links.retain(|link| !self.is_spare(self.network.link(*link)));
        for &link in &links {
            self.close(link, false);
        }
        for link in links {
            self.disconnect(link);
        }
    }

    pub(crate) fn heal(&mut self, number: u32) {
        let at = self.active.iter().position(|fault| fault.number == number);
        let at = at.expect("only an active fault heals");
        let ActiveFault { strike, point, .. } = self.active.remove(at);
        self.disturb(strike);
        self.progress_at = self.now();
        let (node, by) = self.victim(strike, point);
        self.emit(node, by, EventKind::Healed(strike));
        if let InjectedFault::Crash(node) | InjectedFault::Vanish(node) = strike {
            self.feed(node, Input::Boot);
        }
        if let Some(Point { node, ticket, .. }) = point {
            if self.parts(node).are_recorded()
                && let Some(wait) = self.process(node).cached().wait(ticket)
            {
                self.parts(node).write(Part::Family(wait.family));
            }
            // As a timer, so that it waits if the process is paused.
            self.queue
                .push(self.now(), QueuedEvent::Timer(node, ticket));
        }
    }
}
