//! A connection's state: its settings, its open transaction, and what it waits for.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use locklab_sim::{Call, ConnId, Mono, RequestId};
use smol_str::SmolStr;

use super::Postgresql;
use super::exec::{Event, Run, SUSPENDED};
use super::locks::Tag;
use super::row_locks::Queued;
use super::settings::Settings;
use super::storage::{CommandNo, CommitNo, RowMode, Tid, Writer};
use crate::servers::database::Query;
use crate::sql::tree::Isolation;
use crate::sql::{DateTime, ErrorCode};

#[derive(Clone, Default)]
pub struct Session {
    pub memory: Memory,
    pub transaction: Option<Transaction>,
    /// A statement that waits, or is held up.
    pub run: Option<Box<Run>>,
    pub wait: Option<Wait>,
    pub inbox: VecDeque<(Call, Query)>,
    /// Its client has gone, which it notices only when it is idle.
    pub is_abandoned: bool,
    /// When a statement that is held up goes on, or when an idle session is ended.
    pub timer: Option<Mono>,
    /// The request that used it last.
    pub by: Option<RequestId>,
    /// Only for stories: which request has taken each of the session's advisory locks. Some are freed by now.
    pub takers: Vec<(Tag, RequestId)>,
}

/// What outlasts a transaction, besides advisory locks.
#[derive(Clone, Default, PartialEq, Hash)]
pub struct Memory {
    pub settings: Settings,
    /// The last value from each sequence, if any statement asks for those.
    pub drawn: BTreeMap<usize, i64>,
    pub last_drawn: Option<usize>,
}

#[derive(Clone, Copy, Hash)]
pub struct Wait {
    pub on: Awaited,
    pub since: Mono,
    pub has_sought_a_deadlock: bool,
}

#[derive(Clone, Copy, Hash)]
pub enum Awaited {
    /// It is in the queue of [`super::locks::Locks`].
    Lock,
    /// The end of a transaction, or of its savepoint that began with this statement. With no mode, it
    /// wants to know whether the key of that row stays taken.
    Transaction {
        writer: Writer,
        row: Tid,
        mode: Option<RowMode>,
    },
    SafeSnapshot,
}

#[derive(Clone, Hash)]
pub struct Transaction {
    /// BEGIN has opened it. Otherwise it ends with its statement.
    pub is_explicit: bool,
    pub is_aborted: bool,
    pub isolation: Isolation,
    pub is_deferrable: bool,
    pub began: DateTime,
    pub has_queried: bool,
    /// At READ COMMITTED, that of the statement under way.
    pub snapshot: Option<CommitNo>,
    /// The number of its next statement.
    pub command: CommandNo,
    pub log: Vec<(CommandNo, Logged)>,
    pub state: Restorable,
    pub savepoints: Vec<Savepoint>,
    /// The statements of savepoints that have been released.
    pub released: Vec<Range<CommandNo>>,
    pub settings_before: Settings,
    pub queued: Option<Queued>,
}

/// What a rollback to a savepoint puts back as it was.
#[derive(Clone, Default, Hash)]
pub struct Restorable {
    pub is_read_only: bool,
    /// The settings after a commit: the current ones, without those of SET LOCAL.
    pub lasting: Settings,
    pub deferred: Vec<Event>,
    /// What SET CONSTRAINTS has said: whether this one, or each, is deferred. The last prevails.
    pub timings: Vec<(Option<SmolStr>, bool)>,
}

#[derive(Clone, Hash)]
pub struct Savepoint {
    pub name: SmolStr,
    pub command: CommandNo,
    pub state: Restorable,
    pub settings: Settings,
}

#[derive(Clone, Copy, Hash)]
pub enum Logged {
    Created(Tid),
    Ended(Tid),
    /// By the row's first version.
    Locked(Tid),
    Work(RequestId),
}

impl Transaction {
    pub fn new(settings: &Settings, began: DateTime) -> Transaction {
        Transaction {
            is_explicit: false,
            is_aborted: false,
            isolation: settings.default_isolation(),
            is_deferrable: settings.is_on("default_transaction_deferrable"),
            began,
            has_queried: false,
            snapshot: None,
            command: 1,
            log: Vec::new(),
            state: Restorable {
                is_read_only: settings.is_on("default_transaction_read_only"),
                lasting: settings.clone(),
                ..Restorable::default()
            },
            savepoints: Vec::new(),
            released: Vec::new(),
            settings_before: settings.clone(),
            queued: None,
        }
    }

    pub fn keeps_its_snapshot(&self) -> bool {
        self.isolation >= Isolation::RepeatableRead
    }
}

impl Postgresql {
    pub(super) fn session(&mut self, conn: ConnId) -> &mut Session {
        self.sessions.get_mut(&conn).expect("the session is open")
    }

    pub(super) fn transaction(&mut self, conn: ConnId) -> &mut Transaction {
        self.session(conn)
            .transaction
            .as_mut()
            .expect("each statement is in a transaction")
    }

    /// Has a session wait, and returns what suspends its statement.
    pub(super) fn wait(&mut self, conn: ConnId, on: Awaited) -> ErrorCode {
        self.session(conn).wait = Some(Wait {
            on,
            since: self.now,
            has_sought_a_deadlock: false,
        });
        SUSPENDED
    }

    /// Waits until what this writer did is committed or undone.
    pub(super) fn wait_for(
        &mut self,
        conn: ConnId,
        writer: Writer,
        row: Tid,
        mode: Option<RowMode>,
    ) -> ErrorCode {
        let other = self.transaction(writer.conn);
        let is_released = other
            .released
            .iter()
            .any(|commands| commands.contains(&writer.command));
        let savepoint = other
            .savepoints
            .iter()
            .rfind(|savepoint| savepoint.command <= writer.command && !is_released);
        let writer = Writer {
            command: savepoint.map_or(0, |savepoint| savepoint.command),
            ..writer
        };
        self.wait(conn, Awaited::Transaction { writer, row, mode })
    }

    pub(super) fn wake_up(&mut self, conn: ConnId) {
        if self.session(conn).wait.take().is_some() {
            self.runnable.push_back(conn);
        }
    }

    /// Wakes those that wait for this statement of a transaction or for a later one, the oldest wait first.
    pub(super) fn wake_waiters(&mut self, from: Writer) {
        let waits = self
            .sessions
            .iter()
            .filter_map(|(conn, session)| match session.wait? {
                Wait {
                    on: Awaited::Transaction { writer, .. },
                    since,
                    ..
                } if writer.conn == from.conn && writer.command >= from.command => {
                    Some((since, *conn))
                }
                _ => None,
            });
        let mut waits: Vec<_> = waits.collect();
        waits.sort_unstable();
        waits.into_iter().for_each(|(_, conn)| self.wake_up(conn));
    }
}
