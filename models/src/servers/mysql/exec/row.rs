//! Builds the row that a write will store.

use smallvec::SmallVec;

use crate::servers::mysql::plan::schema::Table;
use crate::servers::mysql::{ErrorCode, Row, Value};
use crate::sql::datetime::MICROS_PER_DAY;
use crate::sql::eval::{Outcome, Scope};
use crate::sql::fit::Misfit;
use crate::sql::functions::Function;
use crate::sql::tree::{Column, Expr};
use crate::sql::types::Type;
use crate::sql::watch;

pub type Draft = SmallVec<[Value; 8]>;

/// The value that an expression stores in a column. Outside strict mode, which is to say under
/// IGNORE, one that does not fit becomes the nearest that does.
pub fn stored(column: &Column, expr: &Expr, scope: &Scope<'_>, may_be_null: bool) -> Outcome {
    let fitted = match expr {
        Expr::Default => Err(Misfit(ErrorCode::NO_DEFAULT, Some(column.kind.zero()))),
        _ => match scope.value(expr)? {
            Value::Null if !may_be_null => {
                Err(Misfit(ErrorCode::NOT_NULL, Some(column.kind.zero())))
            }
            value => {
                if watch::is_on() {
                    report_dropped_parts(&column.kind, expr, &value);
                }
                column.kind.fit(value)
            }
        },
    };
    fitted.or_else(|Misfit(code, nearest)| nearest.filter(|_| !scope.strict).ok_or(code))
}

/// Storing a moment in one of these types does what a function does.
#[cold]
fn report_dropped_parts(kind: &Type, expr: &Expr, value: &Value) {
    let name = match kind {
        Type::Time { .. } => "TIME",

        Type::DateTime {
            resolution: MICROS_PER_DAY,
            ..
        } => "DATE",
        _ => return,
    };
    watch::called(expr, Function::builtin(name), std::slice::from_ref(value));
}

/// Computes the generated columns.
pub fn generate(table: &Table, draft: &mut Draft, scope: &Scope<'_>) -> Result<(), ErrorCode> {
    for (at, column) in table.columns.iter().enumerate() {
        if let Some(expr) = &column.generated {
            draft[at] = stored(column, expr, &scope.on(draft), column.nullable)?;
        }
    }
    Ok(())
}

/// A CHECK fails only if it is false: NULL passes.
pub fn check(table: &Table, row: &[Value], scope: &Scope<'_>) -> Result<(), ErrorCode> {
    for check in &table.checks {
        let verdict = scope.on(row).value(check)?;
        if !verdict.is_null() && !verdict.is_true() {
            return Err(ErrorCode::CHECK_VIOLATED);
        }
    }
    Ok(())
}

/// The row after assignments, each of which sees those before it. `None` if nothing changes.
pub fn assign(
    table: &Table,
    old: &[Value],
    assignments: &[(usize, Expr)],
    scope: &Scope<'_>,
) -> Result<Option<Row>, ErrorCode> {
    let mut draft: Draft = old.iter().cloned().collect();
    for (at, expr) in assignments {
        let column = &table.columns[*at];
        draft[*at] = stored(
            column,
            expr,
            &scope.on(&draft),
            column.nullable || column.generated.is_some(),
        )?;
    }
    generate(table, &mut draft, scope)?;
    if *draft == *old {
        return Ok(None);
    }
    for (at, column) in table.columns.iter().enumerate() {
        if let Some(expr) = &column.on_update
            && assignments.iter().all(|(assigned, _)| *assigned != at)
        {
            draft[at] = stored(column, expr, scope, column.nullable)?;
        }
    }
    check(table, &draft, scope)?;
    Ok(Some(Row::from(&draft[..])))
}
