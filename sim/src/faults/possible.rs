//! The one list of the faults that can strike now. Sampling picks from it, exhaustive search walks
//! it, and each engine carries its entries out.

use smallvec::SmallVec;

use super::{Fault, Faults, InjectedFault};
use crate::ids::{ConnId, NodeId, RequestId};
use crate::relay::Point;

/// A moment at which a fault can strike: just before a step of a process.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub process: NodeId,
    pub by: Option<RequestId>,
    pub shape: u32,
    pub place: Place,
}

impl Site {
    pub fn at(point: Point) -> Site {
        Site {
            process: point.node,
            by: Some(point.by),
            shape: point.shape,
            place: match point.is_clean_up {
                true => Place::CleanUp,
                false => Place::Point,
            },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Message {
        conn: ConnId,
        server: NodeId,
        toward_server: bool,
    },
    /// The server has taken a call, and is still at work on it or lets it wait.
    Unanswered(ConnId),
    Timer,
    /// Inside the work; see [`Host::point`](crate::Host::point).
    Point,
    /// See [`Host::clean_up_point`](crate::Host::clean_up_point).
    CleanUp,
    /// At no step in particular, for the faults that hold up none.
    Between,
}

impl Place {
    /// The kinds of fault that can strike here.
    pub const fn offers(self) -> Faults {
        use Fault::*;
        const BETWEEN: Faults =
            Faults::of(&[Drop, Crash, Vanish, Cancel, ClockJump]).union(Faults::OF_SERVERS);
        match self {
            Place::Message { .. } => BETWEEN.union(Faults::STALLS),
            Place::Unanswered(_) => Faults::of(&[Drop, Crash, Vanish, Cancel]),
            Place::Timer => Faults::of(&[Pause, Crash, Vanish, Cancel]),
            Place::Point => Faults::of(&[Slow, Throw]),
            Place::CleanUp => Faults::of(&[Slow]),
            Place::Between => BETWEEN,
        }
    }
}

/// A connection that could reset.
pub(crate) struct OpenConnection {
    pub id: ConnId,
    pub server: NodeId,
    /// The request that last used it.
    pub last_by: Option<RequestId>,
}

/// An engine's state, as far as it decides which faults are possible.
pub(crate) trait Targets {
    fn server_count(&self) -> u16;
    /// The faults that have not healed yet.
    fn active_faults(&self) -> impl Iterator<Item = InjectedFault>;
    fn connections_of(&self, process: NodeId) -> impl Iterator<Item = OpenConnection>;
    fn faults_of(&self, server: NodeId) -> Faults;
    /// Whether the request is under way in this process.
    fn is_serving(&self, process: NodeId, request: RequestId) -> bool;

    /// Whether a process has crashed, or a server is out, and is not back yet.
    #[inline]
    fn is_down(&self, node: NodeId) -> bool {
        self.active_faults().any(|fault| match fault {
            InjectedFault::Crash(down)
            | InjectedFault::Vanish(down)
            | InjectedFault::Server(down, _) => down == node,
            _ => false,
        })
    }

    fn is_frozen(&self, node: NodeId) -> bool {
        self.is_down(node)
            || self
                .active_faults()
                .any(|one| one == InjectedFault::Pause(node))
    }

    /// The faults of one kind that can strike at a site, the plainest first. Saved choices hold places
    /// in this list. A clock's jump is listed with no size.
    fn possible(&self, kind: Fault, site: Site) -> SmallVec<[InjectedFault; 4]> {
        let (node, mut list) = (site.process, SmallVec::new());
        let servers = (0..self.server_count()).map(NodeId);
        if !site.place.offers().contains(kind) {
            return list;
        }
        match (kind, site.place) {
            (Fault::Pause, _) if !self.is_frozen(node) => list.push(InjectedFault::Pause(node)),
            (Fault::Crash, _) if !self.is_down(node) => list.push(InjectedFault::Crash(node)),
            (Fault::Vanish, _) if !self.is_down(node) => list.push(InjectedFault::Vanish(node)),
            (Fault::Slow, _) => list.extend(site.by.map(InjectedFault::Slow)),
            (Fault::Throw, _) => list.extend(site.by.map(InjectedFault::Throw)),
            (Fault::Cancel, _) if !self.is_frozen(node) => {
                let running = site.by.filter(|by| self.is_serving(node, *by));
                list.extend(running.map(InjectedFault::Cancel));
            }
            (
                Fault::Delay,
                Place::Message {
                    conn,
                    server,
                    toward_server,
                },
            ) => list.push(InjectedFault::Delay {
                conn,
                server,
                toward_server,
            }),
            (Fault::Partition, Place::Message { server, .. }) => {
                let near = [(node, None), (node, Some(server)), (server, None)];
                let others = servers.filter(|other| *other != server);
                let cuts = near.into_iter().chain(others.map(|to| (node, Some(to))));
                list.extend(cuts.map(|(node, from)| InjectedFault::Partition { node, from }));
            }
            // An idle connection may be the one that holds a lock.
            (Fault::Drop, place) => {
                let is_own = |id| matches!(place, Place::Message { conn, .. } | Place::Unanswered(conn) if conn == id);
                let mut all: SmallVec<[_; 4]> = self.connections_of(node).collect();
                all.sort_by_key(|conn| (!is_own(conn.id), conn.last_by != site.by, conn.id));
                for OpenConnection { id, server, .. } in all {
                    list.push(InjectedFault::Drop { conn: id, server });
                }
            }
            (Fault::ClockJump, _) => {
                let nodes = servers.chain([node]);
                list.extend(nodes.map(|node| InjectedFault::Jump { node, micros: 0 }));
            }
            _ if Faults::OF_SERVERS.contains(kind) => {
                let able = servers.filter(|one| self.faults_of(*one).contains(kind));
                let up = able.filter(|server| !self.is_down(*server));
                list.extend(up.map(|server| InjectedFault::Server(server, kind)));
            }
            _ => {}
        }
        list
    }
}
