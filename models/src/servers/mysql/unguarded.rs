//! Takes the protection out of a table.

use super::plan::schema::same_name;
use crate::sql::tree::{Constraint, KeyKind, TableDef};
use crate::sql::types::Type;

/// See [`super::Mysql::unguarded`].
pub fn table(table: &mut TableDef) {
    let generated = table.columns.iter().find(|column| column.auto_increment);
    let generated = generated.map(|column| column.name.clone());
    table.constraints.retain_mut(|constraint| match constraint {
        Constraint::Key { kind, parts, .. } => {
            let is_generated = matches!((&parts[..], &generated), ([only], Some(id)) if same_name(&only.column, id));
            if *kind != KeyKind::Primary || !is_generated {
                *kind = KeyKind::Plain;
            }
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
