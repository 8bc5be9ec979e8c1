//! A connection's state, and the statements that change it.

use std::collections::VecDeque;

use locklab_sim::{Call, ConnId, Mono};
use smol_str::SmolStr;

use super::exec::Run;
use super::innodb::transaction::{Effect, Mark, TrxId};
use super::server::{Cx, Mysql};
use super::sql::eval::Scope;
use super::sql::tree::{Control, Expr, Isolation, Setting};
use super::{ErrorCode, Query, Value};
use crate::custody::{Change, Custody};

const LOCK_WAIT_SECONDS: u64 = 50;
const LOCK_WAIT_SECONDS_MAX: i64 = 1 << 30;
const IDLE_SECONDS_MAX: i64 = 365 * 86_400;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Characteristics {
    pub isolation: Isolation,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub session: Characteristics,
    /// Those of the open transaction, or else of the next.
    pub current: Characteristics,
    pub autocommit: bool,
    /// BEGIN has opened a transaction.
    pub begun: bool,
    /// One that was set before any table was used has no mark, and rolls back locks too.
    pub savepoints: Vec<(SmolStr, Option<Mark>)>,
    pub lock_wait_seconds: u64,
    /// The default of 8 hours is beyond any run, and would only distract the search for faults.
    pub idle_seconds: Option<u64>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            session: Characteristics::default(),
            current: Characteristics::default(),
            autocommit: true,
            begun: false,
            savepoints: Vec::new(),
            lock_wait_seconds: LOCK_WAIT_SECONDS,
            idle_seconds: None,
        }
    }
}

impl Settings {
    /// Whether a transaction outlasts its statement.
    pub fn spans_statements(&self) -> bool {
        self.begun || !self.autocommit
    }
}

#[derive(Clone, Default, Hash)]
pub enum Activity {
    #[default]
    Idle,
    Running(Box<Run>),
    AwaitingName {
        call: Call,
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
    /// When the wait, or the idle connection, times out.
    pub timer: Option<Mono>,
    /// The keys of the named locks that it holds.
    pub names: Vec<SmolStr>,
}

impl Session {
    pub fn new(conn: ConnId) -> Session {
        Session {
            conn,
            settings: Settings::default(),
            activity: Activity::Idle,
            inbox: VecDeque::new(),
            abandoned: false,
            timer: None,
            names: Vec::new(),
        }
    }
}

impl Mysql {
    pub(super) fn control(
        &mut self,
        id: TrxId,
        control: &Control,
        scope: &Scope<'_>,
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
            Control::Begin {
                read_only,
                snapshot,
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
            Control::Set(setting, value) => {
                let value = match value {
                    Expr::Default => None,
                    _ => match scope.value(value)? {
                        Value::Int(value) => Some(value),
                        _ => return Err(ErrorCode::WRONG_SETTING),
                    },
                };
                self.set(id, *setting, value, cx)?;
            }
        }
        Ok(())
    }

    fn set(
        &mut self,
        id: TrxId,
        setting: Setting,
        value: Option<i64>,
        cx: &mut Cx<'_>,
    ) -> Result<(), ErrorCode> {
        let settings = &mut self.session_mut(id).settings;
        let seconds = |max: i64| value.map(|seconds| seconds.clamp(1, max).unsigned_abs());
        match (setting, value) {
            (Setting::LockWaitTimeout, _) => {
                settings.lock_wait_seconds =
                    seconds(LOCK_WAIT_SECONDS_MAX).unwrap_or(LOCK_WAIT_SECONDS);
            }
            (Setting::WaitTimeout, _) => settings.idle_seconds = seconds(IDLE_SECONDS_MAX),
            (Setting::Autocommit, Some(0)) => settings.autocommit = false,
            (Setting::Autocommit, Some(1) | None) => {
                if !std::mem::replace(&mut settings.autocommit, true) {
                    self.commit(id, cx);
                }
            }
            (Setting::Autocommit, _) => return Err(ErrorCode::WRONG_SETTING),
        }
        Ok(())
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
            let (column, _) = self.db.schema.indexes[entry.index].parts[0];
            let name = entry.newest().row[column].to_text().unwrap_or_default();
            cx.note(Custody { name, change });
        }
        if let Some(committed) = self.db.commit(id) {
            cx.note(committed);
        }
        self.leave_transaction(id);
    }

    pub(super) fn roll_back(&mut self, id: TrxId) {
        self.db.roll_back(id);
        self.leave_transaction(id);
    }

    fn leave_transaction(&mut self, id: TrxId) {
        let settings = &mut self.session_mut(id).settings;
        (settings.begun, settings.current) = (false, settings.session);
        settings.savepoints.clear();
    }
}
