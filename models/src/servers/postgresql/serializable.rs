//! Serializable snapshot isolation. Reads block nobody, but are remembered. Where one transaction reads
//! what a concurrent one writes, the reader must come first. Two such conflicts in a row, of which the
//! last transaction commits first, might close a cycle, so one of them fails.

use locklab_sim::ConnId;

use super::plan::paths::Bound;
use super::schema::TableId;
use super::storage::{CommitNo, Stamp, Tid};
use crate::sql::sqlstate::SERIALIZATION_FAILURE;
use crate::sql::{ErrorCode, Value};

type Result<T = ()> = std::result::Result<T, ErrorCode>;
type Id = u32;

/// One more read of a page's rows, and the whole page counts as read: `max_pred_locks_per_page`.
const ROWS_OF_A_PAGE: usize = 2;

/// What a transaction has read.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Read {
    Table(TableId),
    /// All rows that a small table has, and none that it will get.
    Page(TableId),
    Row(Tid),
    /// The keys of an index that lie within bounds.
    Keys(TableId, usize, Vec<Bound<Value>>),
}

impl Read {
    /// A writer meets the readers of its row first, and those of its table last.
    fn width(&self) -> u8 {
        match self {
            Read::Row(_) => 0,
            Read::Page(_) | Read::Keys(..) => 1,
            Read::Table(_) => 2,
        }
    }
}

#[derive(Clone, Default, Hash)]
struct Member {
    id: Id,
    /// While it is open.
    conn: Option<ConnId>,
    snapshot: CommitNo,
    commit: Option<CommitNo>,
    is_read_only: bool,
    has_written: bool,
    /// It fails at its next read, write or commit.
    is_doomed: bool,
    /// The first commit, before its own, of a transaction that it must come before.
    earliest_out: Option<CommitNo>,
    /// Each with its turn among the transactions that have read the same.
    reads: Vec<(Read, u32)>,
}

/// A DEFERRABLE reader, and the writers that could still spoil its snapshot.
#[derive(Clone, Hash)]
struct Deferred {
    conn: ConnId,
    snapshot: CommitNo,
    writers: Vec<Id>,
    is_unsafe: bool,
}

#[derive(Clone, Default, Hash)]
pub struct Serializable {
    members: Vec<Member>,
    /// Each is a reader and a writer. The oldest is first, which can decide who fails.
    conflicts: Vec<(Id, Id)>,
    deferred: Vec<Deferred>,
}

impl Serializable {
    fn open(&self, conn: ConnId) -> Option<usize> {
        self.members
            .iter()
            .position(|member| member.conn == Some(conn))
    }

    fn place(&self, id: Id) -> usize {
        self.members.partition_point(|member| member.id < id)
    }

    fn readers_before(&self, id: Id) -> impl Iterator<Item = &Member> {
        self.conflicts
            .iter()
            .filter(move |(_, writer)| *writer == id)
            .map(|(reader, _)| &self.members[self.place(*reader)])
    }

    fn writers_after(&self, id: Id) -> impl Iterator<Item = &Member> {
        self.conflicts
            .iter()
            .filter(move |(reader, _)| *reader == id)
            .map(|(_, writer)| &self.members[self.place(*writer)])
    }

    pub fn watches(&self, conn: ConnId) -> bool {
        self.open(conn).is_some()
    }

    /// Whether it may go on. A reader with no writer beside it needs no watching.
    pub fn begin(
        &mut self,
        conn: ConnId,
        snapshot: CommitNo,
        is_read_only: bool,
        is_deferrable: bool,
    ) -> bool {
        let writers = self
            .members
            .iter()
            .filter(|member| member.conn.is_some() && !member.is_read_only && !member.is_doomed);
        let writers: Vec<_> = writers.map(|member| member.id).collect();
        if is_read_only && is_deferrable && !writers.is_empty() {
            self.deferred.push(Deferred {
                conn,
                snapshot,
                writers,
                is_unsafe: false,
            });
            return false;
        }
        if !is_read_only || !writers.is_empty() {
            let id = self.members.last().map_or(0, |last| last.id + 1);
            self.members.push(Member {
                id,
                conn: Some(conn),
                snapshot,
                is_read_only,
                ..Member::default()
            });
        }
        true
    }

    /// The DEFERRABLE readers whose wait is over.
    pub fn take_ready(&mut self) -> Vec<ConnId> {
        let ready = self
            .deferred
            .iter()
            .filter(|reader| reader.is_unsafe || reader.writers.is_empty());
        ready.map(|reader| reader.conn).collect()
    }

    /// Ends a DEFERRABLE reader's wait, and tells whether it needs another snapshot.
    pub fn drop_if_unsafe(&mut self, conn: ConnId) -> bool {
        self.deferred
            .extract_if(.., |reader| reader.conn == conn)
            .any(|reader| reader.is_unsafe || !reader.writers.is_empty())
    }

    /// With `is_small`, all rows of the table are on one page.
    pub fn remember(&mut self, conn: ConnId, read: Read, is_small: bool) {
        let Some(me) = self.open(conn) else {
            return;
        };
        let own = || self.members[me].reads.iter().map(|(read, _)| read);
        let has = |read: &Read| own().any(|own| own == read);
        let neighbours = |table| {
            own()
                .filter(|other| matches!(other, Read::Row(other) if other.table == table))
                .count()
        };
        let read = match read {
            _ if has(&read) => return,
            Read::Row(tid) if has(&Read::Page(tid.table)) => return,
            Read::Row(tid) if is_small && neighbours(tid.table) >= ROWS_OF_A_PAGE => {
                Read::Page(tid.table)
            }
            other => other,
        };
        let all = self.members.iter().flat_map(|member| &member.reads);
        let last = all
            .filter(|(other, _)| *other == read)
            .map(|(_, turn)| *turn)
            .max();
        self.members[me]
            .reads
            .push((read, last.map_or(0, |last| last + 1)));
    }

    fn undoomed(&self, conn: ConnId) -> Result<Option<usize>> {
        match self.open(conn) {
            Some(me) if self.members[me].is_doomed => Err(SERIALIZATION_FAILURE),
            other => Ok(other),
        }
    }

    /// It has come upon a row version, and perhaps upon a change of it that its snapshot does not include.
    pub fn read(&mut self, conn: ConnId, unseen: Option<Stamp>) -> Result {
        let (Some(me), Some(unseen)) = (self.undoomed(conn)?, unseen) else {
            return Ok(());
        };
        let has_written_it = |member: &Member| match unseen {
            Stamp::Open(writer) => member.conn == Some(writer.conn),
            Stamp::Committed(commit) => member.commit == Some(commit),
        };
        let Some(other) = self
            .members
            .iter()
            .position(has_written_it)
            .filter(|other| *other != me)
        else {
            return Ok(());
        };
        let (reader, writer) = (&self.members[me], &self.members[other]);
        let is_harmless = reader.is_read_only
            && writer.commit.is_some()
            && writer.earliest_out.is_none_or(|out| reader.snapshot < out);
        if writer.is_doomed || is_harmless {
            Ok(())
        } else {
            self.conflict(me, other, me)
        }
    }

    /// It is about to write what these reads cover.
    pub fn write(&mut self, conn: ConnId, covers: impl Fn(&Read) -> bool) -> Result {
        let Some(me) = self.undoomed(conn)? else {
            return Ok(());
        };
        self.members[me].has_written = true;
        let snapshot = self.members[me].snapshot;
        let mut readers = Vec::new();
        for (other, reader) in self.members.iter().enumerate() {
            if other != me
                && !reader.is_doomed
                && reader.commit.is_none_or(|commit| commit > snapshot)
            {
                let covering = reader.reads.iter().filter(|(read, _)| covers(read));
                readers.extend(covering.map(|(read, turn)| (read.width(), *turn, other)));
            }
        }
        readers.sort_unstable();
        (readers.into_iter()).try_for_each(|(.., reader)| self.conflict(reader, me, me))
    }

    /// Its own write lock now guards a row that it has read.
    pub fn forget_row(&mut self, conn: ConnId, tid: Tid) {
        if let Some(me) = self.open(conn) {
            self.members[me]
                .reads
                .retain(|(read, _)| *read != Read::Row(tid));
        }
    }

    fn conflict(&mut self, reader: usize, writer: usize, me: usize) -> Result {
        let (first, second) = (&self.members[reader], &self.members[writer]);
        let pair = (first.id, second.id);
        if self.conflicts.contains(&pair) {
            return Ok(());
        }
        let is_after = |member: &Member, commit| member.commit.is_none_or(|own| commit <= own);
        let can_follow = |member: &Member, commit| {
            is_after(member, commit) && (!member.is_read_only || commit <= member.snapshot)
        };
        let writer_is_pivot = second.earliest_out.is_some()
            || self
                .writers_after(second.id)
                .filter_map(|third| third.commit)
                .any(|commit| can_follow(first, commit) && is_after(second, commit));
        let reader_is_pivot = !first.is_read_only
            && second.commit.is_some_and(|commit| {
                self.readers_before(first.id)
                    .any(|other| !other.is_doomed && can_follow(other, commit))
            });
        if writer_is_pivot || reader_is_pivot {
            if writer == me || second.commit.is_some() {
                return Err(SERIALIZATION_FAILURE);
            }
            self.members[writer].is_doomed = true;
        }
        self.conflicts.push(pair);
        Ok(())
    }

    /// Its last chance to fail. It dooms each pivot that its commit would put in danger.
    pub fn prepare(&mut self, conn: ConnId) -> Result {
        let Some(me) = self.undoomed(conn)?.map(|me| self.members[me].id) else {
            return Ok(());
        };
        let is_live = |member: &Member| member.commit.is_none() && !member.is_doomed;
        for pivot in self
            .readers_before(me)
            .map(|pivot| pivot.id)
            .collect::<Vec<_>>()
        {
            let place = self.place(pivot);
            if is_live(&self.members[place])
                && self
                    .readers_before(pivot)
                    .any(|far| far.id == me || is_live(far) && !far.is_read_only)
            {
                self.members[place].is_doomed = true;
            }
        }
        Ok(())
    }

    /// Whether it was watched, and so uses up this number.
    pub fn commit(&mut self, conn: ConnId, commit: CommitNo) -> bool {
        let Some(me) = self.open(conn) else {
            return false;
        };
        let (id, has_written) = (self.members[me].id, self.members[me].has_written);
        let earliest_out = self
            .writers_after(id)
            .filter_map(|writer| writer.commit)
            .min()
            .filter(|_| has_written);
        let member = &mut self.members[me];
        (
            member.conn,
            member.commit,
            member.is_read_only,
            member.earliest_out,
        ) = (None, Some(commit), !has_written, earliest_out);
        let ended = |other: &&Member| other.commit.is_some();
        let writers = self
            .writers_after(id)
            .filter(ended)
            .map(|writer| (id, writer.id));
        let readers = self
            .readers_before(id)
            .filter(|reader| ended(reader) || reader.is_read_only)
            .map(|reader| (reader.id, id));
        let settled: Vec<_> = writers.chain(readers).collect();
        self.conflicts.retain(|pair| !settled.contains(pair));
        for reader in self
            .deferred
            .iter_mut()
            .filter(|reader| reader.writers.contains(&id))
        {
            reader.is_unsafe |= earliest_out.is_some_and(|out| out <= reader.snapshot);
            reader.writers.retain(|writer| *writer != id);
        }
        true
    }

    pub fn abort(&mut self, conn: ConnId) {
        self.drop_if_unsafe(conn);
        self.remove(|member| member.conn == Some(conn));
    }

    /// Drops those that every snapshot includes.
    pub fn forget(&mut self, horizon: CommitNo) {
        self.remove(|member| member.commit.is_some_and(|commit| commit <= horizon));
    }

    fn remove(&mut self, is_gone: impl Fn(&Member) -> bool) {
        for Member { id, .. } in self.members.extract_if(.., |member| is_gone(member)) {
            self.conflicts
                .retain(|(reader, writer)| *reader != id && *writer != id);
            self.deferred
                .iter_mut()
                .for_each(|reader| reader.writers.retain(|writer| *writer != id));
        }
    }
}
