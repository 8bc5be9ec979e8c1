//! PgBouncer in transaction mode. Each transaction runs on whichever server connection is free, and
//! so finds there the advisory locks and the settings that another client has left.

use std::fmt;

use locklab_sim::{ConnId, Note};

use super::Postgresql;
use super::server::Cx;
use super::session::Memory;

/// The free server connections that differ from a new one, the last used first. Each has an id that no client has.
#[derive(Clone, Default, Hash)]
pub struct Pooler(Vec<(ConnId, ConnId, Memory)>);

enum Assignment {
    Another,
    Inherited,
}

impl Note for Assignment {}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Assignment::Another => "gets this transaction from the pooler on another session than the client's last",
            Assignment::Inherited => "gets this transaction from the pooler on a session that another client has used, with its locks and settings",
        })
    }
}

impl Postgresql {
    /// Puts a pooler in transaction mode before the server.
    pub fn add_pooler(&mut self) {
        self.pooler = Some(Pooler::default());
    }

    fn hand_over(&mut self, from: ConnId, to: ConnId) {
        self.locks
            .held
            .iter_mut()
            .filter(|lock| lock.conn == from)
            .for_each(|lock| lock.conn = to);
        self.locks.held.sort();
    }

    /// Before a transaction. In the plain case a client gets the connection that it had, or else a new one.
    pub(super) fn take_from_pooler(&mut self, conn: ConnId, cx: &mut Cx<'_>) {
        let Some(Pooler(free)) = self.pooler.as_mut().filter(|pooler| !pooler.0.is_empty()) else {
            return;
        };
        let plain = free
            .iter()
            .position(|(_, client, _)| *client == conn)
            .unwrap_or(free.len());
        let nth = (plain + cx.pick("server connection", free.len() + 1)) % (free.len() + 1);
        if nth != plain {
            cx.note(if nth == free.len() {
                Assignment::Another
            } else {
                Assignment::Inherited
            });
        }
        if nth < free.len() {
            let (id, _, memory) = free.remove(nth);
            self.session(conn).memory = memory;
            self.hand_over(id, conn);
        }
    }

    /// After a transaction.
    pub(super) fn return_to_pooler(&mut self, conn: ConnId) {
        let (Some(Pooler(free)), Some(session)) = (&mut self.pooler, self.sessions.get_mut(&conn))
        else {
            return;
        };
        if session.memory != Memory::default()
            || self.locks.held.iter().any(|lock| lock.conn == conn)
        {
            let mut serials = (0..=u32::MAX).rev();
            let serial = serials
                .find(|serial| free.iter().all(|(id, ..)| id.serial != *serial))
                .unwrap_or_default();
            let id = ConnId { serial, ..conn };
            free.insert(0, (id, conn, std::mem::take(&mut session.memory)));
            self.hand_over(conn, id);
        }
    }

    /// The client that last used a free server connection.
    pub(super) fn last_client(&self, id: ConnId) -> Option<ConnId> {
        self.pooler
            .as_ref()?
            .0
            .iter()
            .find(|(own, ..)| *own == id)
            .map(|(_, client, _)| *client)
    }
}
