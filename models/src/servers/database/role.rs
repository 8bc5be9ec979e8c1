//! What a statement is and what its reply means, for stories.

use locklab_sim::{CallResult, CallRole, CallSummary, Message};

use super::{ErrorClass, Query, Reply, Value};
use crate::sql::tree::{Command, Control, NamedLockCall};

pub(super) fn summary(query: &Query) -> CallSummary {
    let (role, verb) = match query.statement.main_command() {
        Command::Select(_) if let Some(call) = query.statement.advisory_call() => {
            (CallRole::NamedLock, call)
        }
        // A read's only protection is a locking clause, which may be in a subquery.
        Command::Select(_) | Command::Store { by_set: false, .. } => {
            if query.statement.unguarded() == query.statement {
                (CallRole::Read, "SELECT")
            } else {
                (CallRole::LockingRead, "SELECT")
            }
        }
        Command::Insert(insert) if insert.replace => (CallRole::Write, "REPLACE"),
        Command::Insert(_) => (CallRole::Write, "INSERT"),
        Command::Modify(modify) if modify.assignments.is_empty() => (CallRole::Write, "DELETE"),
        Command::Modify(_) => (CallRole::Write, "UPDATE"),
        Command::NamedLock { call, .. } => (
            CallRole::NamedLock,
            match call {
                NamedLockCall::Get => "GET_LOCK",
                NamedLockCall::IsFree => "IS_FREE_LOCK",
                NamedLockCall::IsUsed => "IS_USED_LOCK",
                _ => "RELEASE_LOCK",
            },
        ),
        Command::Control(Control::Begin { .. }) => (CallRole::Begin, "BEGIN"),
        Command::Control(Control::SetTransaction { session: false, .. }) => {
            (CallRole::Begin, "SET")
        }
        Command::Control(Control::Commit) => (CallRole::Commit, "COMMIT"),
        Command::Control(Control::Rollback) => (CallRole::Rollback, "ROLLBACK"),
        Command::Control(Control::Savepoint(_)) => (CallRole::Savepoint, "SAVEPOINT"),
        Command::Control(Control::RollbackTo(_)) => (CallRole::Savepoint, "ROLLBACK"),
        _ => (CallRole::Other, "SQL"),
    };
    let tables = query.statement.tables().iter();
    CallSummary {
        keys: tables.map(|table| table.to_lowercase()).collect(),
        ..CallSummary::new(role, verb)
    }
}

pub(super) fn result(query: &Query, reply: &dyn Message) -> CallResult {
    let reply: &Reply = reply.downcast().expect("a database answers a query");
    let is_named_lock = matches!(query.statement.command(), Command::NamedLock { .. });
    match reply {
        // A duplicate key is how a lock table says "not now".
        Reply::Error(code) if code.class() == ErrorClass::DuplicateKey => CallResult::Denied,
        Reply::Error(_) => CallResult::Failed,
        _ if reply.count() == 0 && query.statement.writes() => CallResult::Denied,
        _ if query.statement.advisory_call().is_some()
            && reply.scalar() == Some(&Value::Int(0)) =>
        {
            CallResult::Denied
        }
        Reply::Rows(_) if is_named_lock && reply.scalar() != Some(&Value::Int(1)) => {
            CallResult::Denied
        }
        _ => CallResult::Done,
    }
}
