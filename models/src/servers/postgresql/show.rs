//! The server's state in words.

use locklab_sim::{ConnId, StateLine, Wait};

use super::Postgresql;
use super::locks::{Lock, Tag};
use super::session::Awaited;
use super::storage::{Holder, Snapshot, Stamp, Tid};
use super::types::text::for_client;
use crate::sql::Row;
use crate::sql::tree::TableMode;

/// A table shows this many rows, and then how many more it has.
const ROWS_SHOWN: usize = 50;

impl Postgresql {
    /// Who waits for which lock, in the order of the connections.
    pub fn lock_waits(&self) -> Vec<Wait> {
        self.sessions
            .keys()
            .filter_map(|conn| self.awaited(*conn, self.blockers(*conn).first()?.blocker))
            .collect()
    }

    /// By its primary key, if it has one. The place may be that of a first version which is gone.
    fn row_name(&self, tid: Tid) -> String {
        let mut versions = self.heaps.0[tid.table].versions();
        let row = versions
            .find(|version| version.at == tid.at || version.first == tid.at)
            .map(|version| match self.schema.primary_key(tid.table) {
                Some(key) => key
                    .iter()
                    .map(|column| version.row[*column].clone())
                    .collect(),
                None => version.row.clone(),
            });
        format!(
            "row {} of {}",
            row.as_ref().map_or("?".to_owned(), Row::to_string),
            self.schema.table(tid.table).name
        )
    }

    fn lock_name(&self, lock: &Lock) -> String {
        match lock.tag {
            Tag::Table(table) => format!(
                "the table {} in {} mode",
                self.schema.table(table).name,
                TableMode::NAMES[lock.mode as usize].0
            ),
            Tag::Turn(tid) => format!("{} {}", self.row_name(tid), lock.name),
            Tag::Advisory(..) => format!(
                "the {}advisory lock {}",
                if lock.mode == TableMode::Share {
                    "shared "
                } else {
                    ""
                },
                lock.name
            ),
        }
    }

    pub(super) fn awaited(&self, waiter: ConnId, blocker: ConnId) -> Option<Wait> {
        let (wanted, held) = match self.sessions[&waiter].wait?.on {
            Awaited::Transaction {
                row, mode: None, ..
            } => (
                format!("the key of {}", self.row_name(row)),
                Some(format!("an uncommitted write of {}", self.row_name(row))),
            ),
            Awaited::Transaction {
                row,
                mode: Some(mode),
                ..
            } => {
                let holders = self
                    .row_locks
                    .get(&Tid {
                        at: self.heaps[row].first,
                        ..row
                    })
                    .into_iter()
                    .flatten();
                let held = holders
                    .filter(|holder| holder.by.conn == blocker)
                    .map(|holder| holder.mode)
                    .max();
                (
                    format!("{} {}", self.row_name(row), mode.clause()),
                    held.map(|held| format!("{} {}", self.row_name(row), held.clause())),
                )
            }
            _ => {
                let wanted = self.locks.queue.iter().find(|lock| lock.conn == waiter)?;
                let held = self.locks.held.iter().find(|lock| {
                    lock.conn == blocker && lock.blocks(wanted) && !matches!(lock.tag, Tag::Turn(_))
                });
                (
                    self.lock_name(wanted),
                    held.map(|held| self.lock_name(held)),
                )
            }
        };
        let blocker = self.last_client(blocker).unwrap_or(blocker);
        Some(Wait {
            waiter,
            blocker,
            blocker_request: self.sessions.get(&blocker).and_then(|session| session.by),
            wanted,
            held,
        })
    }

    fn name_of(&self, conn: ConnId) -> String {
        let conn = self.last_client(conn).unwrap_or(conn);
        let request = self.sessions.get(&conn).and_then(|session| session.by);
        request.map_or_else(
            || format!("connection {}", conn.serial),
            |request| request.to_string(),
        )
    }

    pub(super) fn state_lines(&self) -> Vec<StateLine> {
        let (mut lines, mut uncommitted) = (Vec::new(), Vec::new());
        for (table, heap) in self.schema.catalog.tables.iter().zip(&self.heaps.0) {
            let spell = |row: &Row| {
                let cells = table.columns.iter().zip(row.iter()).map(|(column, value)| {
                    format!("{} = {}", column.name, for_client(value, column.kind))
                });
                cells.collect::<Vec<_>>().join(", ")
            };
            let mut rows: Vec<_> = heap
                .versions()
                .filter(|version| Snapshot::LATEST.sees(version))
                .collect();
            rows.sort_by_key(|version| version.first);
            lines.extend(
                rows.iter()
                    .take(ROWS_SHOWN)
                    .map(|version| StateLine::new(&table.name, spell(&version.row))),
            );
            if let more @ 1.. = rows.len().saturating_sub(ROWS_SHOWN) {
                lines.push(StateLine::new(&table.name, format!("and {more} more")));
            }
            for version in heap.versions() {
                let (verb, writer) = match (
                    version.created,
                    version.ended.map(|ending| (ending.by, ending.next)),
                ) {
                    (Stamp::Open(writer), None) => (
                        if version.first == version.at {
                            "inserts into"
                        } else {
                            "updates"
                        },
                        writer,
                    ),
                    (_, Some((Stamp::Open(writer), None))) => ("deletes from", writer),
                    _ => continue,
                };
                uncommitted.push(StateLine::new(
                    "uncommitted",
                    format!(
                        "{} {verb} {}: {}",
                        self.name_of(writer.conn),
                        table.name,
                        spell(&version.row)
                    ),
                ));
            }
        }
        lines.append(&mut uncommitted);
        for (row, holders) in &self.row_locks {
            let line = |holder: &Holder| {
                format!(
                    "{} has {} {}",
                    self.name_of(holder.by.conn),
                    self.row_name(*row),
                    holder.mode.clause()
                )
            };
            lines.extend(
                holders
                    .iter()
                    .map(|held| StateLine::new("row locks", line(held))),
            );
        }
        for lock in &self.locks.held {
            let (name, user) = (self.lock_name(lock), self.name_of(lock.conn));
            lines.push(match (lock.tag, lock.since) {
                (Tag::Advisory(..), None) => StateLine::new(
                    "advisory locks",
                    format!("{name}, held by the connection that {user} used last"),
                ),
                (Tag::Advisory(..), _) => StateLine::new(
                    "advisory locks",
                    format!("{name}, held by the transaction of {user}"),
                ),
                (Tag::Table(_), _) if lock.mode > TableMode::RowExclusive => {
                    StateLine::new("table locks", format!("{user} has {name}"))
                }
                _ => continue,
            });
        }
        for wait in self.lock_waits() {
            let line = format!(
                "{} waits behind {} for {}",
                self.name_of(wait.waiter),
                self.name_of(wait.blocker),
                wait.wanted
            );
            lines.push(StateLine {
                wait: Some(wait),
                ..StateLine::new("waiting", line)
            });
        }
        lines
    }
}
