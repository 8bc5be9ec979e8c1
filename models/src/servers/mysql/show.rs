//! The server's state in words.

use std::fmt;

use locklab_sim::{ConnId, StateLine, Wait};
use smol_str::SmolStr;

use super::innodb::entry::{Entry, Sight};
use super::innodb::lock::{Extent, Lock};
use super::innodb::transaction::TrxId;
use super::session::Activity;
use super::{Mysql, Row, Value};
use crate::servers::database::Deadlock;

/// A table shows this many rows, and then how many more it has.
const ROWS_SHOWN: usize = 50;

/// A lock on an index entry, much as `performance_schema.data_locks` lists it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowLock {
    /// The table's name.
    pub table: SmolStr,
    /// The index that the lock is on.
    pub index: SmolStr,
    /// The entry's values, or `None` for the end of the index.
    pub entry: Option<Row>,
    lock: Lock,
}

impl RowLock {
    /// The `LOCK_MODE` of `data_locks`, such as `X,REC_NOT_GAP`.
    pub fn mode(&self) -> String {
        let extent = match (self.lock.extent, &self.entry) {
            (Extent::InsertIntention, None) => ",INSERT_INTENTION",
            (Extent::InsertIntention, _) => ",GAP,INSERT_INTENTION",
            (Extent::NextKey, _) | (_, None) => "",
            (Extent::Record, _) => ",REC_NOT_GAP",
            (Extent::Gap, _) => ",GAP",
        };
        format!("{}{extent}", if self.lock.exclusive { "X" } else { "S" })
    }
}

impl fmt::Display for RowLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = if self.lock.exclusive {
            "an exclusive"
        } else {
            "a shared"
        };
        match (self.lock.extent, &self.entry) {
            (Extent::InsertIntention, None) => write!(f, "an insert at the end"),
            (Extent::InsertIntention, Some(at)) => write!(f, "an insert before {at}"),
            (_, None) => write!(f, "{mode} lock on the gap at the end"),
            (Extent::Gap, Some(at)) => write!(f, "{mode} lock on the gap before {at}"),
            (Extent::Record, Some(at)) => write!(f, "{mode} lock on {at}"),
            (Extent::NextKey, Some(at)) => write!(f, "{mode} lock on {at} and the gap before it"),
        }?;
        write!(f, " in {}.{}", self.table, self.index)
    }
}

impl Mysql {
    /// Who waits for which row lock or named lock, in the order of the connections.
    pub fn lock_waits(&self) -> Vec<Wait> {
        let sessions = self.open_sessions().into_iter();
        sessions
            .filter_map(|id| Some(self.awaited(id)?.1))
            .collect()
    }

    /// The explicit row locks that are held or awaited. A row's open writer also has an implicit one.
    pub fn row_locks(&self) -> Vec<(ConnId, RowLock)> {
        let awaited = self.open_sessions().into_iter().filter_map(|id| {
            let wait = self.db[id].wait?;
            Some((id, self.row_lock(&self.db[wait.at], wait.lock)))
        });
        let mut locks: Vec<_> = self
            .held()
            .chain(awaited)
            .map(|(owner, lock)| (self.session(owner).conn, lock))
            .collect();
        locks.sort();
        locks.dedup();
        locks
    }

    fn held(&self) -> impl Iterator<Item = (TrxId, RowLock)> {
        (0..self.db.schema.indexes.len())
            .flat_map(|index| self.db.walk(index))
            .flat_map(|(_, entry)| {
                entry
                    .granted
                    .iter()
                    .map(|held| (held.owner, self.row_lock(entry, held.lock)))
            })
    }

    fn row_lock(&self, entry: &Entry, lock: Lock) -> RowLock {
        let index = &self.db.schema.indexes[entry.index];
        let values = |row: &Row| {
            index
                .parts
                .iter()
                .map(|part| part.indexed(&row[part.column]))
                .collect()
        };
        RowLock {
            table: self.db.schema.tables[index.table].name.clone(),
            index: index.name.clone(),
            entry: entry.versions.last().map(|newest| values(&newest.row)),
            lock,
        }
    }

    /// What a session waits for, with the session in its way.
    fn awaited(&self, id: TrxId) -> Option<(TrxId, Wait)> {
        let (blocker, wanted, held);
        if let Activity::AwaitingName { key, name, .. } = &self.session(id).activity {
            blocker = self.named.get(key)?.holder;
            wanted = format!("the named lock {}", Value::Text(name.clone()));
            held = Some(wanted.clone());
        } else {
            let wait = self.db[id].wait?;
            let entry = &self.db[wait.at];
            let mut granted = entry.granted.iter();
            let in_the_way =
                granted.rfind(|held| held.owner == wait.blocker && held.lock != Lock::INSERT);
            blocker = wait.blocker;
            wanted = self.row_lock(entry, wait.lock).to_string();
            held = in_the_way.map(|held| self.row_lock(entry, held.lock).to_string());
        }
        let wait = Wait {
            waiter: self.session(id).conn,
            blocker: self.session(blocker).conn,
            blocker_request: self.db[blocker].by,
            wanted,
            held,
        };
        Some((blocker, wait))
    }

    /// The waits that lead from a victim back to it.
    pub(super) fn cycle(&self, victim: TrxId) -> Deadlock {
        let next =
            |(blocker, _): &(TrxId, Wait)| (*blocker != victim).then(|| self.awaited(*blocker))?;
        let waits = std::iter::successors(self.awaited(victim), next);
        Deadlock(waits.map(|(_, wait)| wait).collect())
    }

    fn name_of(&self, id: TrxId) -> String {
        match self.db[id].by {
            Some(request) => request.to_string(),
            None => format!("connection {}", self.session(id).conn.serial),
        }
    }

    pub(super) fn state_lines(&self) -> Vec<StateLine> {
        let mut lines = Vec::new();
        let mut show = |heading: &str, line: String| lines.push(StateLine::new(heading, line));
        let mut uncommitted = Vec::new();
        for table in &self.db.schema.tables {
            let spell = |row: &Row| {
                let cells = (table.columns.iter().zip(row.iter()))
                    .map(|(column, value)| format!("{} = {value}", column.name));
                cells.collect::<Vec<_>>().join(", ")
            };
            let entries = || self.db.walk(table.indexes.start).map(|(_, entry)| entry);
            let mut rows = entries().filter_map(|entry| entry.seen(Sight::COMMITTED));
            rows.by_ref()
                .take(ROWS_SHOWN)
                .for_each(|row| show(&table.name, spell(row)));
            if let more @ 1.. = rows.count() {
                show(&table.name, format!("and {more} more"));
            }
            for entry in entries() {
                let Some(writer) = entry.writer() else {
                    continue;
                };
                let (verb, row) = match (entry.seen(Sight::COMMITTED), entry.seen(Sight::Newest)) {
                    (None, Some(row)) => ("inserts into", row),
                    (Some(_), Some(row)) => ("updates", row),
                    (Some(row), None) => ("deletes from", row),
                    (None, None) => continue,
                };
                uncommitted.push(format!(
                    "{} {verb} {}: {}",
                    self.name_of(writer),
                    table.name,
                    spell(row)
                ));
            }
        }
        uncommitted
            .into_iter()
            .for_each(|line| show("uncommitted", line));
        for (owner, lock) in self.held().filter(|(_, held)| held.lock != Lock::INSERT) {
            show("row locks", format!("{} has {lock}", self.name_of(owner)));
        }
        for lock in self.named.values() {
            let (name, user) = (&lock.name, self.name_of(lock.holder));
            let times = match lock.count {
                1 => String::new(),
                count => format!(" {count} times"),
            };
            show(
                "named locks",
                format!("{name}, held{times} by the connection that {user} used last"),
            );
        }
        for id in self.open_sessions() {
            if let Some((blocker, wait)) = self.awaited(id) {
                let (waiter, blocker) = (self.name_of(id), self.name_of(blocker));
                let line = format!("{waiter} waits behind {blocker} for {}", wait.wanted);
                lines.push(StateLine {
                    wait: Some(wait),
                    ..StateLine::new("waiting", line)
                });
            }
        }
        lines
    }
}
