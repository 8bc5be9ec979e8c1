//! Reads transaction control and SET.

use sqlparser::ast::{self, Statement as S, TransactionIsolationLevel as Level, TransactionMode};

use super::expr::{refuse_columns, user_variable};
use super::{Reader, Result, each, nothing_left};
use crate::sql::tree::{Command, Control, Expr, Isolation, Item, Select, Setting, Variable};
use crate::sql::{SqlError, Value};

/// What drivers and dumps set, and what changes no result or lock of the model's.
const INERT: [&str; 16] = [
    "character_set_client",
    "character_set_connection",
    "character_set_results",
    "collation_connection",
    "information_schema_stats_expiry",
    "interactive_timeout",
    "lock_wait_timeout",
    "net_read_timeout",
    "net_write_timeout",
    "session_track_schema",
    "sql_auto_is_null",
    "sql_big_selects",
    "sql_log_bin",
    "sql_notes",
    "sql_quote_show_create",
    "unique_checks",
];

pub fn transaction(mut statement: S, snapshot: bool) -> Result<Control> {
    let savepoint = |name: &ast::Ident| name.value.to_lowercase().into();
    Ok(match &mut statement {
        S::StartTransaction {
            modes,
            begin,
            transaction,
            ..
        } => {
            let (None, read_only) = characteristics(&std::mem::take(modes))? else {
                return Err(SqlError::invalid(
                    "MySQL takes an isolation level only in SET TRANSACTION",
                ));
            };
            (*begin, *transaction) = (true, None);
            nothing_left(&statement, "BEGIN")?;
            Control::Begin {
                isolation: None,
                read_only,
                deferrable: None,
                snapshot,
            }
        }
        S::Commit {
            chain: false,
            end: false,
            modifier: None,
        } => Control::Commit,
        S::Rollback {
            chain: false,
            savepoint: None,
        } => Control::Rollback,
        S::Rollback {
            chain: false,
            savepoint: Some(name),
        } => Control::RollbackTo(savepoint(name)),
        S::Savepoint { name } => Control::Savepoint(savepoint(name)),
        S::ReleaseSavepoint { name } => Control::Release(savepoint(name)),
        _ => return Err(SqlError::unsupported(format!("`{statement}`"))),
    })
}

/// One of the session's system variables, with or without `@@` and its scope.
pub fn system_variable(written: &str) -> Option<Variable> {
    let written = written.to_lowercase();
    let scoped = ["@@session.", "@@local.", "@@"]
        .iter()
        .find_map(|scope| written.strip_prefix(scope));
    Some(Variable::System(match scoped.unwrap_or(&written) {
        "autocommit" => Setting::Autocommit,
        "innodb_lock_wait_timeout" => Setting::LockWaitTimeout,
        "wait_timeout" => Setting::WaitTimeout,
        "transaction_isolation" => Setting::Isolation,
        "sql_mode" => Setting::SqlMode,
        "foreign_key_checks" => Setting::ForeignKeyChecks,
        "time_zone" => Setting::TimeZone,
        "group_concat_max_len" => Setting::GroupConcatLength,
        other if INERT.contains(&other) => Setting::Inert,
        _ => return None,
    }))
}

impl Reader {
    pub(super) fn set(&mut self, set: ast::Set) -> Result<Command> {
        let assignments = match set {
            ast::Set::SetTransaction {
                modes,
                snapshot: None,
                session,
            } => {
                let (isolation, read_only) = characteristics(&modes)?;
                return Ok(Command::Control(Control::SetTransaction {
                    session,
                    isolation,
                    read_only,
                    deferrable: None,
                }));
            }
            ast::Set::SetNames { .. } | ast::Set::SetNamesDefault {} => Vec::new(),
            ast::Set::SingleAssignment {
                scope,
                hivevar: false,
                variable,
                mut values,
            } if values.len() == 1 => {
                let value = values.remove(0);
                // Spelled so, it is for the next transaction only.
                if variable
                    .to_string()
                    .eq_ignore_ascii_case("@@transaction_isolation")
                {
                    let level = Isolation::named(value.to_string().trim_matches(['\'', '"']));
                    let level = level.ok_or_else(|| {
                        SqlError::unsupported(format!("the isolation level {value}"))
                    })?;
                    let isolation = Some(level);
                    return Ok(Command::Control(Control::SetTransaction {
                        session: false,
                        isolation,
                        read_only: None,
                        deferrable: None,
                    }));
                }
                vec![ast::SetAssignment {
                    scope,
                    name: variable,
                    value,
                }]
            }
            ast::Set::MultipleAssignments { assignments } => assignments,
            other => return Err(SqlError::unsupported(format!("`{other}`"))),
        };
        let assignments = each(assignments, |assignment| self.assignment(assignment))?;
        let is_users = |(variable, _): &(Variable, Expr)| matches!(variable, Variable::User(_));
        if assignments.is_empty() || !assignments.iter().all(is_users) {
            let needs_server =
                |part: &Expr| matches!(part, Expr::Subquery(_)) || part.has_effects();
            if assignments
                .iter()
                .any(|(_, value)| value.any(&needs_server))
            {
                return Err(SqlError::unsupported(
                    "a subquery or UUID() in a SET of a system variable",
                ));
            }
            return Ok(Command::Control(Control::Set(assignments)));
        }
        let (variables, values): (_, Vec<_>) = assignments.into_iter().unzip();
        let items = values.into_iter().map(|expr| Item {
            expr,
            label: "".into(),
        });
        let select = Select {
            items: items.collect(),
            ..Select::default()
        };
        Ok(Command::Store {
            select,
            variables,
            by_set: true,
        })
    }

    fn assignment(&mut self, assignment: ast::SetAssignment) -> Result<(Variable, Expr)> {
        let name = assignment.name.to_string();
        let variable = user_variable(&name).or_else(|| system_variable(&name));
        let variable = variable
            .filter(|_| assignment.scope != Some(ast::ContextModifier::Global))
            .ok_or_else(|| SqlError::unsupported(format!("SET {}", name.to_lowercase())))?;
        let written = assignment.value.to_string();
        let word = written.trim_matches(['\'', '"']).to_uppercase();
        // A dump saves each setting that it changes, to put it back later.
        let is_inert = written.starts_with("@@")
            && system_variable(&written) == Some(Variable::System(Setting::Inert));
        let value = match (&variable, word.as_str()) {
            (Variable::System(Setting::Inert), _) => Expr::NULL,
            _ if is_inert => Expr::NULL,
            (Variable::System(_), "ON" | "OFF") => Expr::Value((word == "ON").into()),
            (Variable::System(_), _) => self.stored(assignment.value)?,
            _ => self.expr(assignment.value)?,
        };
        refuse_columns(&value)?;
        if let (Variable::System(setting), Expr::Value(Value::Text(text))) = (&variable, &value)
            && !setting.takes(text)
        {
            return Err(SqlError::unsupported(format!("SET {name} = {written}")));
        }
        Ok((variable, value))
    }
}

fn characteristics(modes: &[TransactionMode]) -> Result<(Option<Isolation>, Option<bool>)> {
    let (mut isolation, mut read_only) = (None, None);
    for mode in modes {
        match mode {
            TransactionMode::AccessMode(access) => {
                read_only = Some(*access == ast::TransactionAccessMode::ReadOnly);
            }
            TransactionMode::IsolationLevel(level) => {
                isolation = Some(match level {
                    Level::ReadUncommitted => Isolation::ReadUncommitted,
                    Level::ReadCommitted => Isolation::ReadCommitted,
                    Level::RepeatableRead => Isolation::RepeatableRead,
                    Level::Serializable => Isolation::Serializable,
                    Level::Snapshot => return Err(SqlError::unsupported(mode)),
                });
            }
        }
    }
    Ok((isolation, read_only))
}
