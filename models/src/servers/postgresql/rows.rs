//! Locks and writes one row version. Each call here is one step, and after a wait is made again.

use std::cmp::Ordering;

use locklab_sim::ConnId;
use smol_str::SmolStr;

use super::Postgresql;
use super::locks::{Lock, Tag};
use super::schema::{Index, Schema, TableId};
use super::session::Logged;
use super::storage::{Ending, RowMode, Stamp, Tid, Version, Writer, digest};
use crate::custody::Change;
use crate::sql::collation::Collation;
use crate::sql::eval::{Scope, Values};
use crate::sql::sqlstate::LOCK_NOT_AVAILABLE;
use crate::sql::tree::{IfLocked, IndexRule, TableMode};
use crate::sql::{DateTime, ErrorCode, Row, Value};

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

/// A version with the same key as another.
#[derive(Clone, Copy)]
pub struct Rival {
    pub tid: Tid,
    /// Whose end decides whether it stays.
    pub writer: Option<Writer>,
}

pub fn order(left: &[Value], right: &[Value]) -> Ordering {
    let mut each = left
        .iter()
        .zip(right)
        .map(|(left, right)| left.sort_order(right, Collation::EXACT));
    each.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

fn scope<'a>() -> Scope<'a> {
    Scope::new(&[], DateTime::from(locklab_sim::Wall::START))
}

impl Index {
    /// `None` if a partial index leaves the row out.
    pub fn key(&self, row: &[Value]) -> Result<Option<Values>> {
        let scope = scope().on(row);
        scope
            .passes(&self.predicate)?
            .then(|| scope.values(&self.parts))
            .transpose()
    }

    fn forbids(&self, (row, key): (&[Value], &[Value]), other: &[Value]) -> Result<bool> {
        let Some(other_key) = self.key(other)? else {
            return Ok(false);
        };
        if self.is_unique() {
            return Ok(order(key, &other_key).is_eq());
        }
        let frame = [row, &[Value::Null], other].concat();
        Scope {
            frame: &frame,
            ..scope()
        }
        .passes(&self.conflict)
    }
}

fn digests(schema: &Schema, table: TableId, row: &Row) -> impl Iterator<Item = u64> {
    let indexes = schema.keys[table].indexes.iter().enumerate();
    indexes.filter_map(|(nth, index)| Some(digest(nth, &index.key(row).ok()??)))
}

impl Postgresql {
    /// With `is_following`, it has come here from an older version of the row.
    pub(super) fn lock_row(
        &mut self,
        me: Writer,
        tid: Tid,
        (mode, if_locked): (RowMode, IfLocked),
        is_following: bool,
    ) -> Result<Attempt> {
        let attempt = self.try_row(me, tid, (mode, if_locked), is_following)?;
        let turn = Tag::Turn(tid);
        if self.locks.held.iter().any(|lock| lock.tag == turn) {
            self.release(me.conn, Change::Released(None), |lock| lock.tag == turn);
        }
        Ok(attempt)
    }

    fn try_row(
        &mut self,
        me: Writer,
        tid: Tid,
        (mode, mut if_locked): (RowMode, IfLocked),
        is_following: bool,
    ) -> Result<Attempt> {
        let version = &self.heaps[tid];
        let row = Tid {
            at: version.first,
            ..tid
        };
        let holders = self.row_locks.get(&row).map_or(&[][..], |holders| holders);
        let held = holders
            .iter()
            .filter(|(holder, _)| holder.conn == me.conn)
            .map(|(_, mode)| *mode)
            .max();
        let mut blocker = holders
            .iter()
            .find(|(holder, held)| holder.conn != me.conn && held.conflicts_with(mode))
            .map(|(holder, _)| *holder);
        // One that has the row already does not queue behind those that wait for it.
        let mut takes_its_turn = held.is_none();
        if let Some(ending) = version.ended {
            let mut endings = self.heaps.chain(tid).filter_map(|version| version.ended);
            let has_lost_its_key = endings
                .any(|ending| ending.changes_key && matches!(ending.by, Stamp::Committed(_)));
            match ending.by {
                Stamp::Open(writer) if writer.conn == me.conn => return Ok(Attempt::Passed),
                Stamp::Open(writer) if is_following => {
                    (blocker, takes_its_turn) = (Some(writer), false)
                }
                // It locks the later versions too, and for those it always waits.
                _ if mode == RowMode::KeyShare
                    && !is_following
                    && !ending.changes_key
                    && !has_lost_its_key =>
                {
                    let is_of_a_later_version = |holder: Writer| !matches!(ending.by, Stamp::Open(writer) if writer.conn == holder.conn && writer.command >= holder.command);
                    if blocker.is_some_and(is_of_a_later_version) {
                        (if_locked, takes_its_turn) = (IfLocked::Wait, false);
                    }
                }
                Stamp::Committed(_) => {
                    return Ok(ending
                        .next
                        .map_or(Attempt::Deleted, |at| Attempt::Updated(Tid { at, ..tid })));
                }
                Stamp::Open(_) => {}
            }
        }
        match (blocker, if_locked) {
            (None, _) => {}
            (Some(_), IfLocked::Skip) => return Ok(Attempt::Passed),
            (Some(_), IfLocked::Fail) => return Err(LOCK_NOT_AVAILABLE),
            (Some(blocker), IfLocked::Wait) => {
                if takes_its_turn {
                    let modes = [
                        TableMode::AccessShare,
                        TableMode::RowShare,
                        TableMode::Exclusive,
                        TableMode::AccessExclusive,
                    ];
                    let name = SmolStr::new_static(mode.clause());
                    self.acquire(
                        Lock {
                            tag: Tag::Turn(tid),
                            conn: me.conn,
                            mode: modes[mode as usize],
                            since: Some(me.command),
                            name,
                        },
                        true,
                    )?;
                }
                return Err(self.wait_for(me.conn, blocker, tid, Some(mode)));
            }
        }
        if held < Some(mode) {
            self.row_locks.entry(row).or_default().push((me, mode));
            self.transaction(me.conn)
                .log
                .push((me.command, Logged::Locked(row)));
        }
        Ok(Attempt::Got(tid))
    }

    /// Frees what this statement of a transaction, and its later ones, hold of a row.
    pub(super) fn unlock_row(&mut self, row: Tid, from: Writer) {
        if let Some(holders) = self.row_locks.get_mut(&row) {
            holders.retain(|(holder, _)| holder.conn != from.conn || holder.command < from.command);
            if holders.is_empty() {
                self.row_locks.remove(&row);
            }
        }
    }

    /// Adds a version that is in no index yet, unless it follows one with the same indexed values.
    pub(super) fn add_version(
        &mut self,
        table: TableId,
        row: &Row,
        created: Stamp,
        follows: Option<Tid>,
    ) -> Result<Tid> {
        let bytes = row
            .iter()
            .map(|value| size_of::<Value>() + value.text_bytes())
            .sum();
        self.room = self
            .room
            .checked_sub(bytes)
            .ok_or(ErrorCode::TOO_MUCH_DATA)?;
        let at = self.heaps.0[table].end();
        let mut version = Version {
            at,
            row: row.clone(),
            created,
            ended: None,
            first: at,
            root: at,
            indexed: 0,
        };
        if let Some(old) = follows.map(|tid| &self.heaps[tid]) {
            version.first = old.first;
            if self.schema.keys[table]
                .indexed
                .iter()
                .all(|column| old.row[*column] == row[*column])
            {
                (version.root, version.indexed) = (old.root, old.indexed);
            }
        }
        self.heaps.0[table].push(version, digests(self.schema, table, row));
        let tid = Tid { table, at };
        if let Stamp::Open(me) = created {
            self.transaction(me.conn)
                .log
                .push((me.command, Logged::Created(tid)));
        }
        Ok(tid)
    }

    pub(super) fn remove_version(&mut self, tid: Tid) {
        let row = self.heaps[tid].row.clone();
        self.heaps.0[tid.table].remove(tid.at, digests(self.schema, tid.table, &row));
    }

    /// Updates or deletes a version that it has locked. Returns the new one.
    pub(super) fn end_version(
        &mut self,
        me: Writer,
        tid: Tid,
        new: Option<&Row>,
    ) -> Result<Option<Tid>> {
        let next = new
            .map(|row| self.add_version(tid.table, row, Stamp::Open(me), Some(tid)))
            .transpose()?;
        let holders = &self.row_locks[&Tid {
            at: self.heaps[tid].first,
            ..tid
        }];
        let changes_key = holders.iter().any(|(_, mode)| *mode == RowMode::Update);
        self.heaps[tid].ended = Some(Ending {
            by: Stamp::Open(me),
            next: next.map(|next| next.at),
            changes_key,
        });
        self.transaction(me.conn)
            .log
            .push((me.command, Logged::Ended(tid)));
        Ok(next)
    }

    /// The first version, other than `own`, that an index does not allow beside this row. It looks past any snapshot.
    pub(super) fn rival(
        &self,
        conn: ConnId,
        (table, nth): (TableId, usize),
        row: &[Value],
        own: Option<Tid>,
    ) -> Result<Option<Rival>> {
        let index = &self.schema.keys[table].indexes[nth];
        let can_collide = |key: &Values| {
            index.rule
                == IndexRule::Unique {
                    nulls_collide: true,
                }
                || !key.iter().any(Value::is_null)
        };
        let Some(key) = index
            .key(row)?
            .filter(can_collide)
            .filter(|_| index.rule != IndexRule::Nothing)
        else {
            return Ok(None);
        };
        for version in self.heaps.0[table].from(0, index.is_unique().then(|| digest(nth, &key))) {
            let tid = Tid {
                table,
                at: version.at,
            };
            let writer = match (version.created, version.ended.map(|ending| ending.by)) {
                _ if version.indexed <= nth || Some(tid) == own => continue,
                (Stamp::Open(writer), _) | (_, Some(Stamp::Open(writer)))
                    if writer.conn != conn =>
                {
                    Some(writer)
                }
                (_, Some(_)) => continue,
                (_, None) => None,
            };
            if index.forbids((row, &key), &version.row)? {
                return Ok(Some(Rival { tid, writer }));
            }
        }
        Ok(None)
    }

    /// The same, once it is sure to stay.
    pub(super) fn lasting_rival(
        &mut self,
        conn: ConnId,
        index: (TableId, usize),
        row: &[Value],
        own: Option<Tid>,
    ) -> Result<Option<Tid>> {
        match self.rival(conn, index, row, own)? {
            Some(Rival {
                tid,
                writer: Some(writer),
            }) => Err(self.wait_for(conn, writer, tid, None)),
            other => Ok(other.map(|rival| rival.tid)),
        }
    }
}
