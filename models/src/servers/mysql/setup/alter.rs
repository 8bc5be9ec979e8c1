//! Carries out ALTER TABLE.

use locklab_sim::Wall;
use smol_str::SmolStr;

use super::failed;
use super::tables::Stored;
use crate::servers::mysql::plan::schema::same_name;
use crate::sql::eval::Scope;
use crate::sql::fit::Misfit;
use crate::sql::tree::{Alteration, Column, Constraint, KeyKind, KeyPart, Place, Reference};

use crate::servers::mysql::{ErrorCode, SqlError, Value};

type Result<T = ()> = std::result::Result<T, SqlError>;

/// Changes one of the tables, and the foreign keys that name what it renames.
pub fn alter(tables: &mut [Stored], at: usize, change: &Alteration) -> Result {
    let table = &mut tables[at];
    let constraints = &mut table.definition.constraints;
    match change {
        Alteration::Constrain(constraint) => constraints.push(constraint.clone()),
        Alteration::PutColumn {
            former,
            column,
            place,
        } => {
            let mut column = column.clone();
            column.inherit(table.definition.collation);
            if let Some(former) = former {
                rename_column(tables, at, former, &column.name)?;
            }
            tables[at].put_column(column, former.is_some(), place.as_ref())?;
        }
        Alteration::RenameColumn { from, to } => rename_column(tables, at, from, to)?,
        Alteration::SetDefault { column, default } => {
            let at = table.column(column)?;
            table.definition.columns[at].default.clone_from(default);
        }
        Alteration::DropColumn(name) => table.drop_column(name)?,
        Alteration::DropPrimaryKey => {
            table.drop_constraint("PRIMARY", |found| matches!(found, Constraint::Key { .. }))?
        }
        Alteration::DropIndex(name) => {
            table.drop_constraint(name, |found| matches!(found, Constraint::Key { .. }))?
        }
        Alteration::DropForeignKey(name) => {
            table.drop_constraint(name, |found| matches!(found, Constraint::Foreign(_)))?
        }
        Alteration::DropConstraint(name) => table
            .drop_constraint(name, |found| !matches!(found, Constraint::Key { .. }))
            .or_else(|_| table.drop_constraint(name, |_| true))?,
        Alteration::Rename(name) => {
            if tables.iter().any(|other| other.is_named(name)) {
                return Err(super::exists_already(name));
            }
            let former = std::mem::replace(&mut tables[at].definition.name, name.clone());
            references_to(tables, &former).for_each(|reference| reference.parent = name.clone());
        }
        Alteration::Collate {
            collation,
            converts,
        } => {
            table.definition.collation = *collation;
            for mut column in table
                .definition
                .columns
                .clone()
                .into_iter()
                .filter(|_| *converts)
            {
                if let Some(own) = column.kind.collation_mut() {
                    *own = *collation;
                    table.put_column(column, true, None)?;
                }
            }
        }
        Alteration::AutoIncrement(next) => table.definition.first_id = (*next).max(1),
    }
    Ok(())
}

fn references_to<'a>(
    tables: &'a mut [Stored],
    parent: &'a str,
) -> impl Iterator<Item = &'a mut Reference> {
    let constraints = tables
        .iter_mut()
        .flat_map(|table| &mut table.definition.constraints);
    constraints.filter_map(move |constraint| match constraint {
        Constraint::Foreign(reference) if same_name(&reference.parent, parent) => Some(reference),
        _ => None,
    })
}

fn rename_column(tables: &mut [Stored], at: usize, from: &str, to: &SmolStr) -> Result {
    let rename = |name: &mut SmolStr| {
        if same_name(name, from) {
            name.clone_from(to);
        }
    };
    let column = tables[at].column(from)?;
    let definition = &mut tables[at].definition;
    rename(&mut definition.columns[column].name);
    for constraint in &mut definition.constraints {
        match constraint {
            Constraint::Key { parts, .. } => {
                parts.iter_mut().for_each(|part| rename(&mut part.column))
            }
            Constraint::Foreign(reference) => reference.columns.iter_mut().for_each(rename),
            Constraint::Check { .. } => {}
        }
    }
    let table = definition.name.clone();
    references_to(tables, &table)
        .flat_map(|reference| &mut reference.parent_columns)
        .for_each(rename);
    Ok(())
}

impl Stored {
    fn column(&self, name: &str) -> Result<usize> {
        let names = || {
            self.definition
                .columns
                .iter()
                .map(|column| column.name.as_str())
        };
        names()
            .position(|known| same_name(known, name))
            .ok_or_else(|| {
                let what = format_args!("table `{}` has no column `{name}`", self.definition.name);
                SqlError::unknown(ErrorCode::UNKNOWN_COLUMN, what, name, names())
            })
    }

    /// If it `replaces` one, that has its name already.
    fn put_column(&mut self, column: Column, replaces: bool, place: Option<&Place>) -> Result {
        let former = replaces.then(|| self.column(&column.name)).transpose()?;
        if let Some(former) = former {
            self.definition.columns.remove(former);
        }
        let at = match place {
            Some(Place::First) => 0,
            Some(Place::After(other)) => self.column(other)? + 1,
            None => former.unwrap_or(self.definition.columns.len()),
        };
        for (nth, row) in (1..).zip(&mut self.rows) {
            let value = match (former, &column.default) {
                (Some(former), _) => row.remove(former),
                (None, _) if column.auto_increment => Value::Int(nth),
                (None, Some(default)) => Scope::new(&[], Wall::START.into())
                    .value(default)
                    .map_err(failed)?,
                (None, None) if column.nullable => Value::Null,
                (None, None) => column.kind.zero(),
            };
            row.insert(
                at,
                column
                    .kind
                    .fit(value)
                    .map_err(|Misfit(code, _)| failed(code))?,
            );
        }
        self.definition.columns.insert(at, column);
        Ok(())
    }

    fn drop_column(&mut self, name: &str) -> Result {
        let at = self.column(name)?;
        self.definition.columns.remove(at);
        self.rows.iter_mut().for_each(|row| drop(row.remove(at)));
        self.definition
            .constraints
            .retain_mut(|constraint| match constraint {
                Constraint::Key { parts, .. } => {
                    parts.retain(|part| !same_name(&part.column, name));
                    !parts.is_empty()
                }
                Constraint::Foreign(_) | Constraint::Check { .. } => true,
            });
        Ok(())
    }

    /// Each constraint's name, which MySQL makes up where none was given.
    fn constraint_names(&self) -> Vec<SmolStr> {
        let (mut foreign, mut checks) = (0, 0);
        let numbered = |kind: &str, count: &mut usize| {
            *count += 1;
            SmolStr::from(format!("{}_{kind}_{count}", self.definition.name))
        };
        let name = |constraint: &Constraint| match constraint {
            Constraint::Key {
                kind: KeyKind::Primary,
                ..
            } => "PRIMARY".into(),
            Constraint::Key { name, parts, .. } => {
                name.clone().unwrap_or_else(|| parts[0].column.clone())
            }
            Constraint::Foreign(reference) => reference
                .name
                .clone()
                .unwrap_or_else(|| numbered("ibfk", &mut foreign)),
            Constraint::Check { name, .. } => {
                name.clone().unwrap_or_else(|| numbered("chk", &mut checks))
            }
        };
        self.definition.constraints.iter().map(name).collect()
    }

    fn drop_constraint(&mut self, name: &str, is_of_kind: fn(&Constraint) -> bool) -> Result {
        let names = self.constraint_names();
        let constraints = &mut self.definition.constraints;
        let of_kind = || (0..names.len()).filter(|at| is_of_kind(&constraints[*at]));
        let at = of_kind()
            .find(|at| same_name(&names[*at], name))
            .ok_or_else(|| {
                let what = format_args!(
                    "table `{}` has no such key or constraint as `{name}`",
                    self.definition.name
                );
                SqlError::unknown(
                    ErrorCode::UNKNOWN_CONSTRAINT,
                    what,
                    name,
                    of_kind().map(|at| names[at].as_str()),
                )
            })?;
        // The others keep the names that were made up for them.
        for (constraint, known) in constraints.iter_mut().zip(&names) {
            if let Constraint::Foreign(Reference { name, .. }) | Constraint::Check { name, .. } =
                constraint
            {
                *name = Some(known.clone());
            }
        }
        // The index that was made for a foreign key outlives it.
        if let Constraint::Foreign(reference) = constraints.remove(at) {
            let wanted: Vec<_> = reference.columns.iter().map(KeyPart::whole).collect();
            if !constraints.iter().any(|other| matches!(other, Constraint::Key { parts, .. } if parts.starts_with(&wanted))) {
                constraints.insert(at, Constraint::Key { kind: KeyKind::Plain, name: reference.name, parts: wanted });
            }
        }
        Ok(())
    }
}
