//! A connection's state, and the statements that change it.

use std::collections::VecDeque;
use std::sync::Arc;

use locklab_sim::{Call, ConnId, Mono};
use smol_str::SmolStr;

use super::exec::Run;
use super::innodb::transaction::{Effect, TrxId};
use super::replica::Snapshot;
use super::server::{Cx, Mysql};
use super::settings::Settings;
use super::{ErrorCode, Query, Value};
use crate::custody::{Change, Custody};
use crate::sql::tree::{Control, Isolation};

#[derive(Clone, Default, Hash)]
pub enum Activity {
    #[default]
    Idle,
    Running(Box<Run>),
    AwaitingName {
        call: Call,
        query: Box<Query>,
        key: SmolStr,
        name: SmolStr,
    },
}

#[derive(Clone)]
pub struct Session {
    pub conn: ConnId,
    pub settings: Settings,
    pub activity: Activity,
    /// What was sent before the reply to an earlier statement.
    pub inbox: VecDeque<(Call, Query)>,
    /// The client has gone. The server notices once it has run what was sent.
    pub abandoned: bool,
    /// What `ROW_COUNT()` would give.
    pub row_count: i64,
    /// When the wait, or the idle connection, times out.
    pub timer: Option<Mono>,
    /// The keys of the named locks that it holds.
    pub names: Vec<SmolStr>,
    /// What its read-only transaction sees on the replica.
    pub(super) replica_view: Option<Arc<Snapshot>>,
}

impl Session {
    pub fn new(conn: ConnId) -> Session {
        Session {
            conn,
            settings: Settings::default(),
            activity: Activity::Idle,
            inbox: VecDeque::new(),
            abandoned: false,
            row_count: 0,
            timer: None,
            names: Vec::new(),
            replica_view: None,
        }
    }
}

impl Mysql {
    pub(super) fn control(
        &mut self,
        id: TrxId,
        control: &Control,
        params: &[Value],
        cx: &mut Cx<'_>,
    ) -> Result<(), ErrorCode> {
        let started = self.db[id].isolation.is_some();
        let mark = started.then(|| self.db[id].mark());
        let settings = &mut self.session_mut(id).settings;
        let is_open = settings.begun || started;
        let find = |settings: &Settings, name: &SmolStr| {
            (settings
                .savepoints
                .iter()
                .position(|(known, _)| known == name))
            .ok_or(ErrorCode::UNKNOWN_SAVEPOINT)
        };
        match control {
            Control::Utility(_) => return Err(ErrorCode::UNSUPPORTED),
            Control::Begin {
                read_only,
                snapshot,
                ..
            } => {
                let mut current = settings.current;
                current.read_only = read_only.unwrap_or(current.read_only);
                self.commit(id, cx);
                let settings = &mut self.session_mut(id).settings;
                (settings.begun, settings.current) = (true, current);
                if *snapshot {
                    self.db[id].isolation = Some(current.isolation);
                    if current.isolation == Isolation::RepeatableRead {
                        self.db.sight(id);
                    }
                }
            }
            Control::Commit => self.commit(id, cx),
            Control::Rollback => self.roll_back(id),
            Control::Savepoint(name) if settings.spans_statements() => {
                settings.savepoints.retain(|(known, _)| known != name);
                settings.savepoints.push((name.clone(), mark));
            }
            Control::Savepoint(_) => {}
            Control::RollbackTo(name) => {
                let at = find(settings, name)?;
                settings.savepoints.truncate(at + 1);
                match settings.savepoints[at].1 {
                    Some(mark) => self.db.undo_to(id, mark),
                    None => self.db.roll_back(id),
                }
            }
            Control::Release(name) => settings.savepoints.truncate(find(settings, name)?),
            Control::SetTransaction { session: false, .. } if is_open => {
                return Err(ErrorCode::IN_TRANSACTION);
            }
            Control::SetTransaction {
                session,
                isolation,
                read_only,
                ..
            } => {
                let targets = [
                    session.then_some(&mut settings.session),
                    (!is_open).then_some(&mut settings.current),
                ];
                for target in targets.into_iter().flatten() {
                    target.isolation = isolation.unwrap_or(target.isolation);
                    target.read_only = read_only.unwrap_or(target.read_only);
                }
            }
            Control::Set(assignments) => {
                let was_autocommit = settings.autocommit;
                settings.set(assignments, params, cx.now().wall.into(), is_open)?;
                if settings.autocommit && !was_autocommit {
                    self.commit(id, cx);
                }
            }
        }
        Ok(())
    }

    /// It is drawn when it is first asked for, so that it does not depend on how connections are numbered.
    pub(super) fn connection_id(&mut self, id: TrxId) -> i64 {
        let own = &mut self.sessions[id.slot()].settings.connection_id;
        if *own == 0 {
            self.db.serial += 1;
            *own = self.db.serial;
        }
        *own
    }

    pub(super) fn commit(&mut self, id: TrxId, cx: &mut Cx<'_>) {
        for undo in self.db[id].undo.iter().filter(|_| !self.watched.is_empty()) {
            let entry = &self.db[undo.entry];
            let change = match undo.effect {
                _ if !self.watched.contains(&entry.index) => continue,
                Effect::Insert => Change::Taken(undo.by),
                Effect::Delete => Change::Released(undo.by),
                Effect::Update => continue,
            };
            let column = self.db.schema.indexes[entry.index].parts[0].column;
            let name = entry.newest().row[column].to_text().unwrap_or_default();
            cx.note(Custody { name, change });
        }
        if let Some(committed) = self.db.commit(id) {
            self.replicate(&committed, cx);
            cx.note(committed);
        }
        self.leave_transaction(id);
    }

    pub(super) fn roll_back(&mut self, id: TrxId) {
        self.db.roll_back(id);
        self.leave_transaction(id);
    }

    fn leave_transaction(&mut self, id: TrxId) {
        self.session_mut(id).replica_view = None;
        let settings = &mut self.session_mut(id).settings;
        (settings.begun, settings.current) = (false, settings.session);
        settings.savepoints.clear();
    }
}
