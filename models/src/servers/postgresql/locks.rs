//! The locks that have a queue: on tables, advisory ones, and the turn to wait for a row.

use locklab_sim::ConnId;
use smol_str::SmolStr;

use super::Postgresql;
use super::schema::TableId;
use super::session::Awaited;
use super::storage::{CommandNo, Tid};
use crate::custody::{Change, Custody};
use crate::sql::ErrorCode;
use crate::sql::sqlstate::DEADLOCK;
use crate::sql::tree::TableMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tag {
    Table(TableId),
    /// Whoever has it is the next to get this row version.
    Turn(Tid),
    /// A key of two integers is not the key of one.
    Advisory(i64, Option<i64>),
}

/// One that is held, or asked for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock {
    pub tag: Tag,
    pub conn: ConnId,
    pub mode: TableMode,
    /// The statement whose rollback frees it. `None` if it belongs to the session.
    pub since: Option<CommandNo>,
    /// What stories call an advisory lock.
    pub name: SmolStr,
}

#[derive(Clone, Default, Hash)]
pub struct Locks {
    /// Sorted. A session's lock is here as often as it was taken.
    pub held: Vec<Lock>,
    pub queue: Vec<Lock>,
}

fn modes_conflict(one: TableMode, other: TableMode) -> bool {
    const CONFLICTS: [u8; 8] = [0x80, 0xc0, 0xf0, 0xf8, 0xec, 0xfc, 0xfe, 0xff];
    CONFLICTS[one as usize] >> other as u8 & 1 == 1
}

impl Lock {
    pub fn blocks(&self, other: &Lock) -> bool {
        self.tag == other.tag && self.conn != other.conn && modes_conflict(self.mode, other.mode)
    }

    fn is_like(&self, other: &Lock) -> bool {
        (self.tag, self.conn, self.mode) == (other.tag, other.conn, other.mode)
    }

    pub fn is_custody(&self) -> bool {
        matches!(self.tag, Tag::Advisory(..)) && self.mode == TableMode::Exclusive
    }
}

impl Locks {
    pub fn held_on(&self, tag: Tag) -> &[Lock] {
        let rest = &self.held[self.held.partition_point(|lock| lock.tag < tag)..];
        &rest[..rest.partition_point(|lock| lock.tag == tag)]
    }

    fn is_grantable(&self, wanted: &Lock, place: usize) -> bool {
        !self
            .held_on(wanted.tag)
            .iter()
            .chain(&self.queue[..place])
            .any(|other| other.blocks(wanted))
    }
}

impl Postgresql {
    /// Whether it has got the lock. If it `waits` and has not, it is in the queue.
    pub(super) fn acquire(&mut self, wanted: Lock, waits: bool) -> Result<bool, ErrorCode> {
        let (held, queue) = (self.locks.held_on(wanted.tag), &self.locks.queue);
        let own = || held.iter().filter(|lock| lock.conn == wanted.conn);
        if own()
            .any(|lock| lock.mode == wanted.mode && lock.since.is_some() && wanted.since.is_some())
        {
            return Ok(true);
        }
        // It goes ahead of the first waiter that waits for it.
        let passed = queue
            .iter()
            .position(|waiter| waiter.tag == wanted.tag && own().any(|lock| lock.blocks(waiter)));
        if own().any(|lock| lock.mode == wanted.mode)
            || self
                .locks
                .is_grantable(&wanted, passed.unwrap_or(queue.len()))
        {
            self.hold(wanted);
            return Ok(true);
        }
        if !waits {
            return Ok(false);
        }
        if passed.is_some_and(|at| {
            held.iter()
                .any(|lock| lock.conn == queue[at].conn && lock.blocks(&wanted))
        }) {
            return Err(DEADLOCK);
        }
        let (conn, place) = (wanted.conn, passed.unwrap_or(queue.len()));
        self.locks.queue.insert(place, wanted);
        Err(self.wait(conn, Awaited::Lock))
    }

    fn hold(&mut self, lock: Lock) {
        if lock.is_custody() && !self.locks.held.iter().any(|other| other.is_like(&lock)) {
            let change = Change::Taken(self.sessions[&lock.conn].by);
            self.custody.push(Custody {
                name: lock.name.clone(),
                change,
            });
        }
        self.locks
            .held
            .insert(self.locks.held.partition_point(|other| *other < lock), lock);
    }

    /// Frees those of a session's locks that pass a test.
    pub(super) fn release(
        &mut self,
        conn: ConnId,
        change: Change,
        mut is_freed: impl FnMut(&Lock) -> bool,
    ) {
        let freed = self
            .locks
            .held
            .extract_if(.., |lock| lock.conn == conn && is_freed(lock));
        let mut freed: Vec<_> = freed.filter(Lock::is_custody).collect();
        freed.dedup_by(|one, other| one.is_like(other));
        freed.retain(|lock| !self.locks.held.iter().any(|other| other.is_like(lock)));
        self.custody.extend(freed.into_iter().map(|lock| Custody {
            name: lock.name,
            change,
        }));
        self.grant();
    }

    /// Wakes each waiter that nothing is in the way of any more.
    pub(super) fn grant(&mut self) {
        let mut place = 0;
        while let Some(wanted) = self.locks.queue.get(place) {
            let follows_a_rival = place > 0 && self.locks.queue[place - 1].blocks(wanted);
            if !follows_a_rival && self.locks.is_grantable(wanted, place) {
                let granted = self.locks.queue.remove(place);
                self.wake_up(granted.conn);
                self.hold(granted);
            } else {
                place += 1;
            }
        }
    }
}
