//! The statements that concern only a session or its transaction.

use locklab_sim::ConnId;
use smol_str::SmolStr;

use super::Postgresql;
use super::session::Savepoint;
use super::settings::{flag, flag_name, level, level_name};
use crate::servers::database::Reply;
use crate::sql::sqlstate::{ACTIVE_TRANSACTION, NO_TRANSACTION, UNKNOWN_SAVEPOINT};
use crate::sql::tree::{Control, Expr, Isolation, Utility};
use crate::sql::{ErrorCode, Value};

type Result<T = ()> = std::result::Result<T, ErrorCode>;

impl Postgresql {
    /// Any but those that can wait: COMMIT, LOCK and SET CONSTRAINTS.
    pub(super) fn control(
        &mut self,
        conn: ConnId,
        control: &Control,
        params: &[Value],
    ) -> Result<Reply> {
        match control {
            Control::Begin {
                snapshot: false,
                isolation,
                read_only,
                deferrable,
            } => {
                self.transaction(conn).is_explicit = true;
                self.set_modes(conn, *isolation, *read_only, *deferrable)?;
            }
            Control::SetTransaction {
                session: false,
                isolation,
                read_only,
                deferrable,
            } => self.set_modes(conn, *isolation, *read_only, *deferrable)?,
            Control::SetTransaction {
                isolation,
                read_only,
                deferrable,
                ..
            } => {
                let values = [
                    isolation.map(level_name),
                    read_only.map(flag_name),
                    deferrable.map(flag_name),
                ];
                for (name, value) in ["isolation", "read_only", "deferrable"]
                    .into_iter()
                    .zip(values)
                {
                    if let Some(value) = value {
                        self.set(
                            conn,
                            &format!("default_transaction_{name}"),
                            Some(&value),
                            false,
                        )?;
                    }
                }
            }
            Control::Rollback => self.roll_back(conn),
            Control::Savepoint(name) => {
                self.require_block(conn)?;
                let settings = self.session(conn).memory.settings.clone();
                let transaction = self.transaction(conn);
                let (name, command, state) =
                    (name.clone(), transaction.command, transaction.state.clone());
                transaction.savepoints.push(Savepoint {
                    name,
                    command,
                    state,
                    settings,
                });
                transaction.command += 1;
            }
            Control::RollbackTo(name) => {
                let nth = self.savepoint(conn, name)?;
                self.transaction(conn).savepoints.truncate(nth + 1);
                self.undo_innermost(conn);
                self.transaction(conn).is_aborted = false;
            }
            Control::Release(name) => {
                let nth = self.savepoint(conn, name)?;
                self.release_savepoints(conn, nth);
            }
            Control::Utility(Utility::Set {
                name,
                value,
                is_local,
            }) => {
                let value = value.as_ref().and_then(|value| match value {
                    Expr::Param(nth) => params[*nth].to_text(),
                    Expr::Value(value) => value.to_text(),
                    _ => None,
                });
                self.set(conn, name, value.as_deref(), *is_local)?;
            }
            Control::Utility(Utility::Show(name)) => {
                return Ok(Reply::of(self.setting(conn, name)?.into()));
            }
            _ => return Err(ErrorCode::UNSUPPORTED),
        }
        Ok(Reply::OK)
    }

    pub(super) fn require_block(&mut self, conn: ConnId) -> Result {
        self.transaction(conn)
            .is_explicit
            .then_some(())
            .ok_or(NO_TRANSACTION)
    }

    fn savepoint(&mut self, conn: ConnId, name: &str) -> Result<usize> {
        self.require_block(conn)?;
        let mut savepoints = self.transaction(conn).savepoints.iter();
        savepoints
            .rposition(|savepoint| savepoint.name == name)
            .ok_or(UNKNOWN_SAVEPOINT)
    }

    fn set_modes(
        &mut self,
        conn: ConnId,
        isolation: Option<Isolation>,
        read_only: Option<bool>,
        deferrable: Option<bool>,
    ) -> Result {
        let transaction = self.transaction(conn);
        let is_too_late = transaction.has_queried || !transaction.savepoints.is_empty();
        let loosens = read_only == Some(false) && transaction.state.is_read_only;
        if is_too_late
            && (loosens
                || deferrable.is_some()
                || isolation.is_some_and(|level| level != transaction.isolation))
        {
            return Err(ACTIVE_TRANSACTION);
        }
        transaction.isolation = isolation.unwrap_or(transaction.isolation);
        transaction.is_deferrable = deferrable.unwrap_or(transaction.is_deferrable);
        transaction.state.is_read_only = read_only.unwrap_or(transaction.state.is_read_only);
        Ok(())
    }

    pub(super) fn set(
        &mut self,
        conn: ConnId,
        name: &str,
        value: Option<&str>,
        is_local: bool,
    ) -> Result {
        match (name, value) {
            ("transaction_isolation", Some(value)) => {
                self.set_modes(conn, Some(level(value)?), None, None)
            }
            ("transaction_read_only", Some(value)) => {
                self.set_modes(conn, None, Some(flag(value)?), None)
            }
            _ => {
                self.session(conn).memory.settings.set(name, value)?;
                if is_local {
                    Ok(())
                } else {
                    self.transaction(conn).state.lasting.set(name, value)
                }
            }
        }
    }

    pub(super) fn setting(&mut self, conn: ConnId, name: &str) -> Result<SmolStr> {
        match name {
            "transaction_isolation" => Ok(level_name(self.transaction(conn).isolation)),
            "transaction_read_only" => Ok(flag_name(self.transaction(conn).state.is_read_only)),
            _ => self.session(conn).memory.settings.get(name),
        }
    }
}
