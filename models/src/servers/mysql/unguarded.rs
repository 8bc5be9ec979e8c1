//! Takes the protection out of a table.

use crate::sql::tree::{Constraint, KeyKind, TableDef};
use crate::sql::types::Type;

/// See [`super::Mysql::unguarded`].
pub fn table(table: &mut TableDef) {
    table.constraints.retain_mut(|constraint| match constraint {
        Constraint::Key { kind, .. } => {
            *kind = KeyKind::Plain;
            true
        }
        Constraint::Foreign(_) | Constraint::Check { .. } => false,
    });
    for column in &mut table.columns {
        match &mut column.kind {
            Type::Int {
                min: min @ 0, max, ..
            } => *min = (-*max).max(i64::MIN.into()),
            Type::Decimal { unsigned, .. } | Type::Real { unsigned, .. } => *unsigned = false,
            _ => {}
        }
    }
}
