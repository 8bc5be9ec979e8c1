//! Tells a story when a session's advisory lock has gone astray because its request gave the connection back.

use std::fmt;

use locklab_sim::{ConnId, Note};
use smol_str::SmolStr;

use super::Postgresql;
use super::locks::{Lock, Tag};
use crate::settings::DATABASE_CONNECTION;

#[derive(Clone)]
pub enum Astray {
    /// A second request has got this lock on the first one's connection.
    Shared(SmolStr),
    /// Its unlock has come on another connection.
    Left(SmolStr),
}

impl Note for Astray {}

impl fmt::Display for Astray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Astray::Shared(name) => write!(
                f,
                "grants the advisory lock {name} again: another request took it on this pooled connection"
            ),
            Astray::Left(name) => write!(
                f,
                "keeps the advisory lock {name}: it was taken on another pooled connection"
            ),
        }?;
        let setting = DATABASE_CONNECTION.name;
        write!(
            f,
            ". If your requests keep their connections, set {setting} = \"per-request\""
        )
    }
}

impl Postgresql {
    /// Tells it that a request borrows a connection for each transaction, and that a setting can change that.
    pub(crate) fn expect_borrowed_connections(&mut self) {
        self.has_borrowers = true;
    }

    fn session_locks(&self, tag: Tag) -> impl Iterator<Item = &Lock> {
        let held = self.locks.held_on(tag).iter();
        held.filter(|lock| lock.since.is_none())
    }

    /// After a session has taken a lock.
    pub(super) fn note_session_lock(&mut self, conn: ConnId, tag: Tag) {
        let Some(by) = self.sessions[&conn].by.filter(|_| self.has_borrowers) else {
            return;
        };
        let again = self
            .session_locks(tag)
            .filter(|lock| lock.conn == conn)
            .nth(1);
        let again = again
            .filter(|lock| lock.is_custody())
            .map(|lock| lock.name.clone());
        let takers = &mut self.session(conn).takers;
        let is_own = takers.contains(&(tag, by));
        takers.retain(|(own, _)| *own != tag);
        takers.push((tag, by));
        self.astray = again
            .filter(|_| !is_own)
            .map(Astray::Shared)
            .or(self.astray.take());
    }

    pub(super) fn note_failed_unlock(&mut self, conn: ConnId, tag: Tag) {
        let Some(by) = self.sessions[&conn].by.filter(|_| self.has_borrowers) else {
            return;
        };
        let is_its_own = |lock: &&Lock| {
            lock.conn != conn && self.sessions[&lock.conn].takers.contains(&(tag, by))
        };
        let left = self.session_locks(tag).find(is_its_own);
        self.astray = left
            .map(|lock| Astray::Left(lock.name.clone()))
            .or(self.astray.take());
    }
}
