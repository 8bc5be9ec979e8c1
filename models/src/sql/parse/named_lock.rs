//! Reads GET_LOCK and its kin. The call is made first, and the rest of its statement gets the answer.

use super::call::Call;
use super::expr::refuse_columns;
use super::{Form, Reader, Result, each};
use crate::sql::SqlError;
use crate::sql::tree::{Command, Expr, NamedLockCall, Op, Search};

pub fn named(name: &str) -> Option<(NamedLockCall, usize)> {
    Some(match name {
        "GET_LOCK" => (NamedLockCall::Get, 2),
        "RELEASE_LOCK" => (NamedLockCall::Release, 1),
        "IS_FREE_LOCK" => (NamedLockCall::IsFree, 1),
        "IS_USED_LOCK" => (NamedLockCall::IsUsed, 1),
        "RELEASE_ALL_LOCKS" => (NamedLockCall::ReleaseAll, 0),
        _ => return None,
    })
}

/// Whether an expression evaluates a part of itself whatever the other parts are.
fn always_reaches(expr: &Expr, part: &Expr) -> bool {
    match expr {
        Expr::Apply(Op::Case { .. } | Op::Coalesce | Op::And | Op::Or | Op::In, args, _) => {
            always_reaches(&args[0], part)
        }
        Expr::Apply(_, args, _) => args.iter().any(|arg| always_reaches(arg, part)),
        _ => expr == part,
    }
}

impl Reader {
    pub(super) fn named_lock(
        &mut self,
        call: Call,
        (function, count): (NamedLockCall, usize),
    ) -> Result<Expr> {
        call.takes(count..=count)?;
        let args = each(call.args, |arg| self.expr(arg))?;
        if self.lock_call.replace((function, args)).is_some() {
            return Err(SqlError::unsupported(format!(
                "{} beside another call on a named lock",
                call.name
            )));
        }
        Ok(Expr::Param(self.parameters))
    }

    pub(super) fn around_named_lock(&mut self, command: Command, form: Form) -> Result<Command> {
        let Some((call, args)) = self.lock_call.take() else {
            return Ok(command);
        };
        let answer = Expr::Param(self.parameters);
        let select = match &command {
            Command::Select(select) | Command::Store { select, .. }
                if form == Form::Statement && self.tables.is_empty() =>
            {
                Some(select)
            }
            _ => None,
        };
        let is_plain = |search: &Search| search.from.is_none() && search.filter.is_none();
        let select = select.filter(|select| {
            is_plain(&select.search)
                && select
                    .items
                    .iter()
                    .any(|item| always_reaches(&item.expr, &answer))
        });
        let select = select.ok_or_else(|| {
            SqlError::unsupported(
                "GET_LOCK or its kin beside a table, under a condition or outside a statement",
            )
        })?;
        args.iter().try_for_each(refuse_columns)?;
        let is_alone = matches!((&command, &select.items[..]), (Command::Select(_), [only]) if only.expr == answer)
            && select.search.limit.is_none();
        let label = select.items[0].label.clone();
        Ok(Command::NamedLock {
            call,
            args,
            label,
            rest: (!is_alone).then(|| Box::new(command)),
        })
    }
}
