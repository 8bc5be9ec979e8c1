//! Locks one row version. Each attempt is one step, and after a wait is made again.

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Postgresql;
use super::locks::{Lock, Tag};
use super::session::Logged;
use super::storage::{Holder, RowMode, Stamp, Tid, Writer};
use crate::custody::Change;
use crate::servers::database::races::Races;
use crate::sql::ErrorCode;
use crate::sql::sqlstate::LOCK_NOT_AVAILABLE;
use crate::sql::tree::{IfLocked, TableMode};

type Result<T> = std::result::Result<T, ErrorCode>;

/// What came of an attempt on a row version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Attempt {
    Got(Tid),
    /// A committed update has made this version of it.
    Updated(Tid),
    Deleted,
    /// SKIP LOCKED passes it, or the statement has changed it itself.
    Passed,
}

/// How a statement asks for a row version.
#[derive(Clone, Copy)]
pub struct Claim {
    pub mode: RowMode,
    pub if_locked: IfLocked,
    pub purpose: Purpose,
    /// It has come here from an older version of the row.
    pub is_following: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A locking clause, which also takes the versions that an update has made meanwhile.
    Read,
    /// A write that must test the row first.
    Recheck,
    Write,
}

/// A statement has had to queue for a version.
#[derive(Clone, Hash)]
pub struct Queued {
    tid: Tid,
    /// The version had been updated or deleted by then, and not just locked.
    was_ended: bool,
    /// Those who were in its way then. It looks at the version again when they have all gone.
    blockers: SmallVec<[Writer; 2]>,
}

impl Claim {
    pub fn waiting(mode: RowMode, purpose: Purpose) -> Claim {
        Claim {
            mode,
            if_locked: IfLocked::Wait,
            purpose,
            is_following: false,
        }
    }

    fn give_up(self) -> Result<Attempt> {
        match self.if_locked {
            IfLocked::Skip => Ok(Attempt::Passed),
            _ => Err(LOCK_NOT_AVAILABLE),
        }
    }
}

impl Postgresql {
    pub(super) fn lock_row(
        &mut self,
        me: Writer,
        tid: Tid,
        claim: Claim,
        races: &mut dyn Races,
    ) -> Result<Attempt> {
        let queued = self.transaction(me.conn).queued.take();
        let attempt = self.try_row(me, tid, claim, queued.filter(|own| own.tid == tid), races)?;
        let turn = Tag::Turn(tid);
        if !self.locks.held_on(turn).is_empty() {
            self.release(me.conn, Change::Released(None), |lock| lock.tag == turn);
        }
        Ok(attempt)
    }

    fn try_row(
        &mut self,
        me: Writer,
        tid: Tid,
        claim: Claim,
        queued: Option<Queued>,
        races: &mut dyn Races,
    ) -> Result<Attempt> {
        let (mode, waits) = (claim.mode, claim.if_locked == IfLocked::Wait);
        let ended = self.heaps[tid].ended;
        let next = ended.and_then(|ending| {
            Some(Tid {
                at: ending.next?,
                ..tid
            })
        });
        let gone = next.map_or(Attempt::Deleted, Attempt::Updated);
        match ended.map(|ending| ending.by) {
            Some(Stamp::Open(writer)) if writer.conn == me.conn => return Ok(Attempt::Passed),
            // On its way to the newest version it minds only writers, and waits for them in no queue.
            Some(by) if claim.is_following && queued.is_none() => {
                return match by {
                    Stamp::Committed(_) => Ok(gone),
                    Stamp::Open(_) if !waits => claim.give_up(),
                    Stamp::Open(writer) => Err(self.wait_for(me.conn, writer, tid, Some(mode))),
                };
            }
            _ => {}
        }
        let mut blockers = self.row_blockers(me, tid, mode);
        let is_outdated = ended.is_some_and(|ending| ending.outdates_for(mode));
        // A version is in use while anyone holds it, even after its update has been committed.
        let is_in_use = !blockers.is_empty()
            || is_outdated && self.holders(tid).next().is_some()
            || ended.is_none() && self.seems_taken(tid, mode);
        let goes_ahead =
            |queued: &Queued| queued.was_ended && is_outdated && claim.purpose == Purpose::Read;
        let is_awaited = |blocker: &Writer| blockers.contains(blocker);
        let queued =
            queued.filter(|queued| goes_ahead(queued) || queued.blockers.iter().any(is_awaited));
        let queued = queued.or_else(|| {
            is_in_use.then(|| Queued {
                tid,
                was_ended: ended.is_some(),
                blockers: blockers.clone(),
            })
        });
        blockers.retain(|blocker| {
            queued
                .iter()
                .any(|queued| queued.blockers.contains(blocker))
        });
        let mut go_on = || {
            if is_in_use && !((waits || blockers.is_empty()) && self.take_turn(me, tid, claim)?) {
                return claim.give_up();
            }
            if !blockers.is_empty() {
                let blocker = blockers[races.first_holder(blockers.len())];
                return Err(self.wait_for(me.conn, blocker, tid, Some(mode)));
            }
            if !is_outdated {
                if !self.has_later_versions_free(me, tid, mode, races)? {
                    return Ok(gone);
                }
                self.hold_row(me, tid, claim);
                return Ok(Attempt::Got(tid));
            }
            if let Some(next) = next
                && queued.as_ref().is_some_and(goes_ahead)
                && self.has_later_versions_free(me, tid, mode, races)?
            {
                self.hold_row(me, next, claim);
            }
            Ok(gone)
        };
        go_on().inspect_err(|_| self.transaction(me.conn).queued = queued)
    }

    /// Those who hold this version.
    pub(super) fn holders(&self, tid: Tid) -> impl Iterator<Item = &Holder> {
        let holders = self.row_locks.get(&self.row_of(tid)).into_iter().flatten();
        holders.filter(move |holder| holder.from <= tid.at)
    }

    fn row_of(&self, tid: Tid) -> Tid {
        Tid {
            at: self.heaps[tid].first,
            ..tid
        }
    }

    /// Of each other transaction that is in the way, the first statement that is.
    fn row_blockers(&self, me: Writer, tid: Tid, mode: RowMode) -> SmallVec<[Writer; 2]> {
        let mut blockers = SmallVec::<[Writer; 2]>::new();
        for Holder { by, mode: held, .. } in self.holders(tid) {
            let is_new = blockers.iter().all(|known| known.conn != by.conn);
            if by.conn != me.conn && held.conflicts_with(mode) && is_new {
                blockers.push(*by);
            }
        }
        blockers
    }

    /// Whether it is the next to get the version. One that holds it already does not queue behind its waiters.
    fn take_turn(&mut self, me: Writer, tid: Tid, claim: Claim) -> Result<bool> {
        if self.holders(tid).any(|holder| holder.by.conn == me.conn) {
            return Ok(true);
        }
        let modes = [
            TableMode::AccessShare,
            TableMode::RowShare,
            TableMode::Exclusive,
            TableMode::AccessExclusive,
        ];
        let turn = Lock {
            tag: Tag::Turn(tid),
            conn: me.conn,
            mode: modes[claim.mode as usize],
            since: Some(me.command),
            name: SmolStr::new_static(claim.mode.clause()),
        };
        self.acquire(turn, claim.if_locked == IfLocked::Wait)
    }

    /// False if a commit has put one of them out of reach. For their holders it waits, even under NOWAIT.
    fn has_later_versions_free(
        &mut self,
        me: Writer,
        tid: Tid,
        mode: RowMode,
        races: &mut dyn Races,
    ) -> Result<bool> {
        let later = self.heaps.chain(tid).skip(1);
        for (at, ended) in Vec::from_iter(later.map(|version| (version.at, version.ended))) {
            let blockers = self.row_blockers(me, Tid { at, ..tid }, mode);
            // Its writer counts among its holders.
            let is_outdated = ended.is_some_and(|ending| ending.outdates_for(mode));
            match blockers.get(races.first_holder(blockers.len() + usize::from(is_outdated))) {
                Some(blocker) => return Err(self.wait_for(me.conn, *blocker, tid, Some(mode))),
                None if is_outdated => return Ok(false),
                None => {}
            }
        }
        Ok(true)
    }

    /// A shared claim passes the queue by a mark on the row, and that may still be of a holder that has gone.
    fn seems_taken(&self, tid: Tid, mode: RowMode) -> bool {
        let mut marks = self.stale_marks.get(&self.row_of(tid)).into_iter();
        mode <= RowMode::Share && marks.any(|mark| mark.conflicts_with(mode))
    }

    fn hold_row(&mut self, me: Writer, tid: Tid, Claim { mode, purpose, .. }: Claim) {
        let (row, from, is_implied) = (self.row_of(tid), tid.at, purpose == Purpose::Write);
        let holders = self.row_locks.entry(row).or_default();
        let is_enough =
            |own: &&mut Holder| own.by.conn == me.conn && own.mode >= mode && own.from <= from;
        if let Some(own) = holders.iter_mut().find(is_enough) {
            own.is_implied &= is_implied || own.mode > mode;
            return;
        }
        holders.push(Holder {
            by: me,
            mode,
            from,
            is_implied,
        });
        // A write hands the old marks on to its new version.
        if !is_implied {
            self.stale_marks.remove(&row);
        }
        let log = &mut self.transaction(me.conn).log;
        log.push((me.command, Logged::Locked(row)));
    }

    /// Frees what this statement of a transaction, and its later ones, hold of a row.
    pub(super) fn unlock_row(&mut self, row: Tid, from: Writer, commits: bool) {
        let Some(holders) = self.row_locks.get_mut(&row) else {
            return;
        };
        let is_freed =
            |holder: &Holder| holder.by.conn == from.conn && holder.by.command >= from.command;
        // The mark of a committed write stays behind on the old version.
        let marks = holders
            .iter()
            .filter(|holder| is_freed(holder) && !(commits && holder.is_implied));
        let mark = marks.map(|holder| holder.mode).max();
        holders.retain(|holder| !is_freed(holder));
        if holders.is_empty() {
            self.row_locks.remove(&row);
            self.stale_marks.remove(&row);
        } else if let Some(mark) = mark.filter(|mark| *mark > RowMode::Share) {
            let known = self.stale_marks.entry(row).or_insert(mark);
            *known = mark.max(*known);
        }
    }
}
