//! What a session has been told with SET, and what it remembers between statements.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::innodb::transaction::Mark;
use super::{DateTime, ErrorCode, Value};
use crate::sql::eval::{Host, Outcome, Scope};
use crate::sql::tree::{Expr, Isolation, Setting, Variable};

const LOCK_WAIT_SECONDS: u64 = 50;
const LOCK_WAIT_SECONDS_MAX: i64 = 1 << 30;
const IDLE_SECONDS: u64 = 8 * 3600;
const IDLE_SECONDS_MAX: i64 = 365 * 86_400;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Characteristics {
    pub isolation: Isolation,
    pub read_only: bool,
}

/// The parts of `sql_mode` that the model follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SqlMode {
    pub strict: bool,
    /// NO_AUTO_VALUE_ON_ZERO, which a dump sets.
    pub keeps_zero_ids: bool,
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
    pub mode: SqlMode,
    pub foreign_key_checks: bool,
    pub group_concat_bytes: usize,
    /// These two are filled in only for a statement that asks, since they tell states apart.
    pub row_count: i64,
    pub connection_id: i64,
    last_insert_id: i64,
    variables: BTreeMap<SmolStr, Value>,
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
            mode: SqlMode {
                strict: true,
                keeps_zero_ids: false,
            },
            foreign_key_checks: true,
            group_concat_bytes: 1024,
            row_count: 0,
            connection_id: 0,
            last_insert_id: 0,
            variables: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Whether a transaction outlasts its statement.
    pub fn spans_statements(&self) -> bool {
        self.begun || !self.autocommit
    }

    /// For expressions that read no table.
    pub fn scope<'a>(&'a self, params: &'a [Value], now: DateTime) -> Scope<'a> {
        Scope {
            host: self,
            ..Scope::new(params, now)
        }
    }

    /// Stores what an expression has assigned.
    pub fn remember(&mut self, variable: Variable, value: Value) {
        match variable {
            Variable::User(name) if value.is_null() => drop(self.variables.remove(&name)),
            Variable::User(name) => drop(self.variables.insert(name, value)),
            Variable::LastInsertId => self.last_insert_id = value.rounded(),
            Variable::Discarded => {}
            _ => unreachable!("only SET assigns a system variable"),
        }
    }

    /// Runs a SET. All values are worked out first. `in_transaction` keeps the current level.
    pub fn set(
        &mut self,
        assignments: &[(Variable, Expr)],
        params: &[Value],
        now: DateTime,
        in_transaction: bool,
    ) -> Result<(), ErrorCode> {
        let mut next = self.clone();
        for (variable, value) in assignments {
            let value = match value {
                Expr::Default => None,
                _ => Some(self.scope(params, now).value(value)?),
            };
            match variable {
                Variable::System(setting) => next.set_system(*setting, value)?,
                _ => next.remember(variable.clone(), value.into()),
            }
            if *variable == Variable::System(Setting::Isolation) && !in_transaction {
                next.current.isolation = next.session.isolation;
            }
        }
        *self = next;
        Ok(())
    }

    /// With no value, it is set to its default.
    fn set_system(&mut self, setting: Setting, value: Option<Value>) -> Result<(), ErrorCode> {
        let Some(value) = value else {
            if setting == Setting::WaitTimeout {
                self.idle_seconds = None;
                return Ok(());
            }
            return self.set_system(
                setting,
                Some(Settings::default().get(&Variable::System(setting))?),
            );
        };
        let seconds = |seconds: i64, max| seconds.clamp(1, max).unsigned_abs();
        match (setting, value) {
            (Setting::Inert, _) => {}
            (Setting::GroupConcatLength, bytes) if bytes.integer().is_some() => {
                self.group_concat_bytes = bytes.rounded().max(4) as usize
            }
            (Setting::LockWaitTimeout, Value::Int(int)) => {
                self.lock_wait_seconds = seconds(int, LOCK_WAIT_SECONDS_MAX)
            }
            (Setting::WaitTimeout, Value::Int(int)) => {
                self.idle_seconds = Some(seconds(int, IDLE_SECONDS_MAX))
            }
            (Setting::Autocommit, Value::Int(int @ (0 | 1))) => self.autocommit = int == 1,
            (Setting::ForeignKeyChecks, Value::Int(int @ (0 | 1))) => {
                self.foreign_key_checks = int == 1
            }
            (Setting::Isolation, Value::Text(text))
                if let Some(level) = Isolation::named(&text) =>
            {
                self.session.isolation = level
            }
            (Setting::TimeZone, Value::Text(text)) if setting.takes(&text) => {}
            (Setting::SqlMode, Value::Text(text)) if setting.takes(&text) => {
                let has = |mode| text.to_uppercase().contains(mode);
                self.mode = SqlMode {
                    strict: has("STRICT_") || has("TRADITIONAL"),
                    keeps_zero_ids: has("NO_AUTO_VALUE_ON_ZERO"),
                };
            }
            _ => return Err(ErrorCode::WRONG_SETTING),
        }
        Ok(())
    }
}

impl Host for Settings {
    fn get(&self, variable: &Variable) -> Outcome {
        Ok(match variable {
            Variable::User(name) => self.variables.get(name).cloned().into(),
            Variable::LastInsertId => self.last_insert_id.into(),
            Variable::System(Setting::Autocommit) => self.autocommit.into(),
            Variable::System(Setting::ForeignKeyChecks) => self.foreign_key_checks.into(),
            Variable::System(Setting::LockWaitTimeout) => {
                self.lock_wait_seconds.cast_signed().into()
            }
            Variable::System(Setting::WaitTimeout) => self
                .idle_seconds
                .unwrap_or(IDLE_SECONDS)
                .cast_signed()
                .into(),
            Variable::System(Setting::Isolation) => self.session.isolation.name().into(),
            Variable::System(Setting::TimeZone) => "+00:00".into(),
            Variable::System(Setting::SqlMode) => {
                let modes = [
                    (self.mode.keeps_zero_ids, "NO_AUTO_VALUE_ON_ZERO"),
                    (self.mode.strict, "STRICT_TRANS_TABLES"),
                ];
                let set: Vec<_> = modes
                    .into_iter()
                    .filter_map(|(is_set, name)| is_set.then_some(name))
                    .collect();
                set.join(",").as_str().into()
            }
            Variable::RowCount => self.row_count.into(),
            Variable::ConnectionId => self.connection_id.into(),
            Variable::System(Setting::GroupConcatLength) => {
                Value::Int(self.group_concat_bytes as i64)
            }
            Variable::System(Setting::Inert) | Variable::Discarded => Value::Null,
        })
    }
}
