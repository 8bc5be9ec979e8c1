//! Reads transaction control and SET.

use sqlparser::ast::{self, Statement as S, TransactionIsolationLevel as Level, TransactionMode};

use super::dml::refuse_columns;
use super::{Reader, Result, nothing_left};
use crate::servers::mysql::SqlError;
use crate::servers::mysql::sql::tree::{Control, Expr, Isolation, Setting};

impl Reader {
    pub(super) fn control(&mut self, mut statement: S, snapshot: bool) -> Result<Control> {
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
                    read_only,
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
            S::Set(ast::Set::SetTransaction {
                modes,
                snapshot: None,
                session,
            }) => {
                let (isolation, read_only) = characteristics(modes)?;
                Control::SetTransaction {
                    session: *session,
                    isolation,
                    read_only,
                }
            }
            S::Set(ast::Set::SingleAssignment {
                scope,
                hivevar: false,
                variable,
                values,
            }) if *scope != Some(ast::ContextModifier::Global) && values.len() == 1 => {
                self.set(&variable.to_string().to_lowercase(), values.remove(0))?
            }
            _ => return Err(SqlError::unsupported(format!("`{statement}`"))),
        })
    }

    fn set(&mut self, variable: &str, value: ast::Expr) -> Result<Control> {
        let word = value.to_string().trim_matches(['\'', '"']).to_uppercase();
        let name = (variable.strip_prefix("@@session."))
            .or_else(|| variable.strip_prefix("@@"))
            .unwrap_or(variable);
        let setting = match name {
            "autocommit" => Setting::Autocommit,
            "innodb_lock_wait_timeout" => Setting::LockWaitTimeout,
            "wait_timeout" => Setting::WaitTimeout,
            "transaction_isolation" => {
                let isolation = Some(match word.as_str() {
                    "READ-UNCOMMITTED" => Isolation::ReadUncommitted,
                    "READ-COMMITTED" => Isolation::ReadCommitted,
                    "REPEATABLE-READ" => Isolation::RepeatableRead,
                    "SERIALIZABLE" => Isolation::Serializable,
                    _ => {
                        return Err(SqlError::unsupported(format!(
                            "the isolation level {value}"
                        )));
                    }
                });
                let session = variable != "@@transaction_isolation";
                return Ok(Control::SetTransaction {
                    session,
                    isolation,
                    read_only: None,
                });
            }
            _ => return Err(SqlError::unsupported(format!("SET {variable}"))),
        };
        let value = match (setting, word.as_str()) {
            (Setting::Autocommit, "ON" | "OFF") => Expr::Value((word == "ON").into()),
            _ => self.stored(value)?,
        };
        refuse_columns(&value)?;
        Ok(Control::Set(setting, value))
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
