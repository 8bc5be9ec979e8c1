//! Writes one row version, and finds those that an index does not allow beside it.

use std::cmp::Ordering;

use locklab_sim::ConnId;
use smallvec::SmallVec;

use super::Postgresql;
use super::schema::{Index, Schema, TableId};
use super::session::Logged;
use super::storage::{Ending, RowMode, Stamp, Tid, Version, Writer, digest};
use crate::sql::collation::Collation;
use crate::sql::eval::{Scope, Values};
use crate::sql::tree::{Expr, IndexRule};
use crate::sql::{DateTime, ErrorCode, Row, Value};

type Result<T> = std::result::Result<T, ErrorCode>;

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

/// A quick test, which knows only the commonest kinds of key.
pub fn surely_differ(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => left != right,
        (Value::Text(left), Value::Text(right)) => left != right,
        _ => false,
    }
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
        let differs =
            |part: &Expr| matches!(part, Expr::Field(at) if surely_differ(&row[*at], &other[*at]));
        if self.is_unique() && self.parts.iter().any(differs) {
            return Ok(false);
        }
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
            is_of_set_up: !self.is_set_up,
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
        let changes_key = self
            .holders(tid)
            .any(|holder| holder.mode == RowMode::Update);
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

    /// The version, other than `own`, that an index does not allow beside this row, and has the first entry for.
    /// It looks past any snapshot.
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
        let mut rivals = SmallVec::<[_; 2]>::new();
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
                rivals.push((version.root, Rival { tid, writer }));
            }
        }
        let first = rivals.into_iter().min_by_key(|(root, _)| *root);
        Ok(first.map(|(_, rival)| rival))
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
