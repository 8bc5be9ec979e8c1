//! The search for a cycle of waits, which each waiter makes once, after `deadlock_timeout`.

use std::collections::BTreeSet;

use locklab_sim::ConnId;

use super::Postgresql;
use super::locks::Lock;
use super::session::Awaited;
use crate::servers::database::Deadlock;

#[derive(Clone, Copy)]
pub struct Edge {
    pub blocker: ConnId,
    /// If the blocker only stands ahead in a queue, the places of the waiter and of the blocker.
    pub places: Option<(usize, usize)>,
}

impl Postgresql {
    /// Whom a session waits for, holders first.
    pub(super) fn blockers(&self, conn: ConnId) -> Vec<Edge> {
        let (queue, holder) = (&self.locks.queue, |blocker| Edge {
            blocker,
            places: None,
        });
        if let Some(Awaited::Transaction { writer, .. }) = self
            .sessions
            .get(&conn)
            .and_then(|session| Some(session.wait?.on))
        {
            return vec![holder(writer.conn)];
        }
        let Some(place) = queue.iter().position(|lock| lock.conn == conn) else {
            return Vec::new();
        };
        let holders = self
            .locks
            .held_on(queue[place].tag)
            .iter()
            .filter(|lock| lock.blocks(&queue[place]));
        let ahead = (0..place).filter(|at| queue[*at].blocks(&queue[place]));
        let ahead = ahead.map(|at| Edge {
            blocker: queue[at].conn,
            places: Some((place, at)),
        });
        holders.map(|lock| holder(lock.conn)).chain(ahead).collect()
    }

    fn path(
        &self,
        from: ConnId,
        to: ConnId,
        follows_queues: bool,
        seen: &mut BTreeSet<ConnId>,
    ) -> Option<Vec<Edge>> {
        let mut edges = self
            .blockers(from)
            .into_iter()
            .filter(|edge| follows_queues || edge.places.is_none());
        edges.find_map(|edge| {
            let mut rest = match edge.blocker {
                blocker if blocker == to => Vec::new(),
                blocker if seen.insert(blocker) => self.path(blocker, to, follows_queues, seen)?,
                _ => return None,
            };
            rest.push(edge);
            Some(rest)
        })
    }

    pub(super) fn is_in_a_cycle(&self, conn: ConnId) -> bool {
        self.is_awaited(conn) && self.path(conn, conn, true, &mut BTreeSet::new()).is_some()
    }

    /// Few waiters are, and this is quicker to tell than whether one is in a cycle.
    fn is_awaited(&self, conn: ConnId) -> bool {
        let mut waits = self.sessions.values().filter_map(|session| session.wait);
        let queue = &self.locks.queue;
        let own = |lock: &&Lock| lock.conn == conn;
        let behind = queue.iter().skip_while(|lock| lock.conn != conn);
        waits.any(
            |wait| matches!(wait.on, Awaited::Transaction { writer, .. } if writer.conn == conn),
        ) || behind.count() > 1
            || self
                .locks
                .held
                .iter()
                .filter(own)
                .any(|lock| queue.iter().any(|wanted| lock.blocks(wanted)))
    }

    /// The waits that lead from a victim back to it.
    pub(super) fn cycle(&self, victim: ConnId) -> Deadlock {
        let edges = self
            .path(victim, victim, true, &mut BTreeSet::new())
            .unwrap_or_default();
        let mut waiter = victim;
        let waits = edges.into_iter().rev().filter_map(|edge| {
            self.awaited(std::mem::replace(&mut waiter, edge.blocker), edge.blocker)
        });
        Deadlock(waits.collect())
    }

    /// Whether this waiter must give up. A cycle that another order of a queue breaks is broken so.
    pub(super) fn is_deadlocked(&mut self, conn: ConnId) -> bool {
        let before = self.locks.queue.clone();
        let is_solved = self.reorder(&[conn], before.len().pow(2));
        if !is_solved {
            self.locks.queue = before;
        }
        self.grant();
        !is_solved
    }

    /// Lets waiters pass others, until none of these sessions is in a cycle.
    fn reorder(&mut self, concerned: &[ConnId], moves: usize) -> bool {
        let cycle = |follows_queues| {
            concerned
                .iter()
                .find_map(|conn| self.path(*conn, *conn, follows_queues, &mut BTreeSet::new()))
        };
        let Some(edges) = cycle(true) else {
            return true;
        };
        if moves == 0 || cycle(false).is_some() {
            return false;
        }
        let Some((place, ahead)) = edges.iter().find_map(|edge| edge.places) else {
            return false;
        };
        let moved = [place, ahead].map(|at| self.locks.queue[at].conn);
        self.locks.queue[ahead..=place].rotate_right(1);
        self.reorder(&[concerned, &moved].concat(), moves - 1)
    }
}
