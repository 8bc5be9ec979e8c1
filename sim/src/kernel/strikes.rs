//! What each fault does, and how it heals. Where and for how long is the scheduler's choice.

use std::time::Duration;

use super::agenda::Step;
use super::network::{Link, Pipe};
use super::{Kernel, Point, Stage};
use crate::event::{Strike, What};
use crate::footprint::Part;
use crate::ids::{NodeId, RequestId};
use crate::process::Failure;
use crate::relay::Relay;
use crate::server::Aftermath;
use crate::time::Time;

/// A fault that has not healed yet.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub number: u32,
    pub strike: Strike,
    pub since: Time,
    /// It cannot heal before this.
    pub earliest_end: Time,
    /// Where a slow request is held.
    pub point: Option<Point>,
}

impl Kernel<'_> {
    pub(super) fn may_strike(&self) -> bool {
        self.strikes < self.setup.max_faults && !self.setup.faults.is_empty()
    }

    /// Whether a process has crashed, or a server is out, and is not back yet.
    #[inline]
    pub(super) fn is_down(&self, node: NodeId) -> bool {
        self.holds.iter().any(|hold| match hold.strike {
            Strike::Crash(down) | Strike::Server(down, _) => down == node,
            _ => false,
        })
    }

    pub(super) fn is_frozen(&self, node: NodeId) -> bool {
        self.is_down(node) || (self.holds.iter()).any(|hold| hold.strike == Strike::Pause(node))
    }

    /// Whether a step must wait for some fault to heal.
    #[inline]
    pub(super) fn is_blocked(&self, step: Step) -> bool {
        !self.holds.is_empty()
            && match step {
                Step::Deliver(pipe) => self.holds.iter().any(|hold| self.stops(hold, pipe)),
                Step::Timer(node, _) | Step::Start(node, _) => self.is_frozen(node),
                Step::Wake(_) | Step::Arrive(_) | Step::Heal(_) => false,
            }
    }

    fn stops(&self, hold: &Hold, pipe: Pipe) -> bool {
        let link = self.network.link(pipe.link);
        let ends = [link.id.client, link.server];
        match hold.strike {
            Strike::Delay {
                conn,
                toward_server,
                ..
            } => conn == link.id && toward_server == pipe.toward_server,
            Strike::Partition { node, from } => {
                ends.contains(&node) && from.is_none_or(|other| ends.contains(&other))
            }
            Strike::Pause(node) => node == link.id.client && !pipe.toward_server,
            _ => false,
        }
    }

    /// The process in which a request could be interrupted now.
    pub(super) fn cancellable(&self, request: RequestId) -> Option<NodeId> {
        let Stage::Running(node) = self.stages[request.index()] else {
            return None;
        };
        (!self.is_frozen(node) && self.process(node).can_interrupt(request)).then_some(node)
    }

    /// Lets a fault strike. Returns its hold, if it lasts. `slow` and `throw` need their `point`.
    pub(super) fn strike(&mut self, strike: Strike, point: Option<Point>) -> Option<Hold> {
        let mut least = Duration::ZERO;
        self.disturb(strike);
        let lasts = match strike {
            Strike::Server(node, fault) => {
                let aftermath = self.turn(node, |server, turn| server.strike(fault, turn));
                if aftermath == Aftermath::Missed {
                    self.settle(node);
                    return None;
                }
                self.announce(strike, point);
                self.settle(node);
                if let Aftermath::Outage { at_least } = aftermath {
                    least = at_least;
                    self.cut_connections_of(node);
                }
                aftermath != Aftermath::Running
            }
            _ => {
                self.announce(strike, point);
                self.inflict(strike, point)
            }
        };
        let hold = lasts.then_some(Hold {
            number: self.strikes,
            strike,
            since: self.now(),
            earliest_end: self.now() + least,
            point,
        });
        self.holds.extend(hold);
        hold
    }

    /// Records what a fault changes as it begins or ends, beyond the steps that it takes itself.
    fn disturb(&self, strike: Strike) {
        let write = |node: NodeId, part| self.parts(node).write(part);
        // Faults stop, open and close one another in many ways, so no two commute.
        self.parts(None).write(Part::Faults);
        match strike {
            Strike::Delay { conn, .. } | Strike::Drop { conn, .. } => {
                write(conn.client, Part::ClientEnd(conn.serial));
                write(conn.client, Part::ServerEnd(conn.serial));
            }
            Strike::Partition { node, .. } => write(node, Part::Reachable),
            Strike::Pause(node) => write(node, Part::Awake),
            Strike::Crash(node) => [Part::Reachable, Part::Awake]
                .into_iter()
                .for_each(|part| write(node, part)),
            Strike::Server(node, _) => [Part::Reachable, Part::Whole]
                .into_iter()
                .for_each(|part| write(node, part)),
            Strike::Jump { node, .. } if self.setup.is_server(node) => write(node, Part::Whole),
            Strike::Jump { node, .. } => write(node, Part::Wall),
            // These strike before the first step.
            Strike::Skew { .. } | Strike::Drift { .. } => {}
            Strike::Slow(_) | Strike::Cancel(_) | Strike::Throw(_) => {}
        }
    }

    fn announce(&mut self, strike: Strike, point: Option<Point>) {
        self.strikes += 1;
        self.struck = self.struck.with(strike.kind());
        self.progress_at = self.now();
        let (node, by) = self.victim(strike, point);
        self.emit(node, by, What::Struck(strike));
    }

    fn victim(&self, strike: Strike, point: Option<Point>) -> (NodeId, Option<RequestId>) {
        match strike {
            Strike::Delay { conn, .. } | Strike::Drop { conn, .. } => {
                let link = self.network.find(conn);
                let by = link.and_then(|link| self.network.link(link).last_by);
                (conn.client, by)
            }
            Strike::Slow(request) | Strike::Cancel(request) | Strike::Throw(request) => {
                let node = point.map(|point| point.node).or(self.cancellable(request));
                (node.unwrap_or(NodeId(0)), Some(request))
            }
            Strike::Partition { node, .. }
            | Strike::Pause(node)
            | Strike::Crash(node)
            | Strike::Skew { node, .. }
            | Strike::Drift { node, .. }
            | Strike::Jump { node, .. }
            | Strike::Server(node, _) => (node, None),
        }
    }

    /// Returns whether the fault lasts.
    fn inflict(&mut self, strike: Strike, point: Option<Point>) -> bool {
        match strike {
            Strike::Delay { .. }
            | Strike::Partition { .. }
            | Strike::Pause(_)
            | Strike::Slow(_)
            | Strike::Server(..) => return true,
            Strike::Crash(node) => {
                self.crash(node);
                return true;
            }
            Strike::Drop { conn, .. } => {
                if let Some(link) = self.network.find(conn) {
                    self.reset(link);
                }
            }
            Strike::Cancel(request) => {
                if let Some(node) = self.cancellable(request) {
                    self.process_mut(node).interrupt(request);
                    self.pump(node);
                }
            }
            Strike::Throw(_) => {
                if let Some(Point { node, ticket, .. }) = point {
                    self.process_mut(node).resolve(ticket, Err(Failure::Thrown));
                    self.pump(node);
                }
            }
            Strike::Drift { node, ppm } => self.world.clocks[node.index()].drift_ppm = ppm,
            Strike::Skew { node, micros } | Strike::Jump { node, micros } => {
                let offset = &mut self.world.clocks[node.index()].offset_micros;
                *offset = offset.saturating_add(micros);
                if self.setup.is_server(node) {
                    self.follow_deadline(node);
                }
            }
        }
        false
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
    pub(super) fn is_spare(&self, link: &Link) -> bool {
        self.process(link.id.client).is_spare(link.id)
    }

    fn crash(&mut self, node: NodeId) {
        self.process_mut(node).restart();
        self.holds.retain(|hold| hold.strike != Strike::Pause(node));
        for link in self.links_where(|link| link.id.client == node) {
            self.close(link, true);
            self.network.discard(Pipe::to_client(link));
        }
        for request in (0..self.setup.requests).map(RequestId) {
            if self.stages[request.index()] == Stage::Running(node) {
                self.end(node, request, What::Killed);
            }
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

    pub(super) fn heal(&mut self, number: u32) {
        let Some(at) = self.holds.iter().position(|hold| hold.number == number) else {
            return;
        };
        let Hold { strike, point, .. } = self.holds.remove(at);
        self.disturb(strike);
        self.progress_at = self.now();
        let (node, by) = self.victim(strike, point);
        self.emit(node, by, What::Healed(strike));
        if let Strike::Crash(node) = strike {
            self.boot(node);
        }
        if let Some(Point { node, ticket, .. }) = point {
            self.process(node).touch_waiter(ticket);
            // As a timer, so that it waits if the process is paused.
            self.agenda.push(self.now(), Step::Timer(node, ticket));
        }
    }
}
