//! Binds INSERT, UPDATE and DELETE.

use std::ops::Range;

use smol_str::SmolStr;

use super::super::functions::{Coerce, Typed};
use super::super::schema::{Column, Index, TableId};
use super::super::storage::RowMode;
use super::super::types::Type;
use super::super::types::cast::Coercion;
use super::binder::{Binder, Origin};
use super::from::Search;
use super::{Columns, Result};
use crate::sql::SqlError;
use crate::sql::sqlstate::{
    DUPLICATE_COLUMN, GENERATED_ALWAYS, INVALID_COLUMN_REFERENCE, NOT_IN_PREREQUISITE_STATE,
    UNDEFINED_OBJECT, WRONG_OBJECT_TYPE,
};
use crate::sql::tree::{self, Arbiter, Expr, IndexRule, Item, Name, OnConflict, TableMode, Timing};

/// The table that a statement writes, and what it gives back of each row.
#[derive(Debug)]
pub struct Target {
    pub table: TableId,
    pub slots: Range<usize>,
    /// These two read the fields of the new row.
    pub generated: Vec<(usize, Expr)>,
    pub checks: Vec<Expr>,
    pub returning: Option<Returning>,
}

#[derive(Debug)]
pub struct Returning {
    pub items: Vec<Expr>,
    pub old: Range<usize>,
    pub new: Range<usize>,
}

#[derive(Debug)]
pub struct Insert {
    pub target: Target,
    /// Each has a value for every column. With a `source` there is one, which reads its slots.
    pub rows: Vec<Vec<Expr>>,
    pub source: Option<(usize, Range<usize>)>,
    /// The indexes whose conflicts are forgiven.
    pub arbiters: Vec<usize>,
    pub upsert: Option<Upsert>,
    /// The column whose value JDBC would give as the generated key.
    pub generated_key: Option<usize>,
}

/// DO UPDATE.
#[derive(Debug)]
pub struct Upsert {
    pub excluded: Range<usize>,
    pub mode: RowMode,
    pub filter: Vec<Expr>,
    pub assignments: Vec<(usize, Expr)>,
}

/// An UPDATE, or with no assignments a DELETE.
#[derive(Debug)]
pub struct Modify {
    pub target: Target,
    pub search: Search,
    pub assignments: Vec<(usize, Expr)>,
}

impl Binder<'_> {
    pub fn insert(&mut self, insert: &tree::Insert) -> Result<(Insert, Columns)> {
        let table = self.use_table(&insert.table, TableMode::RowExclusive)?;
        let def = self.schema.table(table);
        let listed: Vec<_> = insert
            .columns
            .iter()
            .map(|name| def.column(&name.column))
            .collect::<Result<_>>()?;
        if (1..listed.len()).any(|at| listed[..at].contains(&listed[at])) {
            return Err(SqlError::new(DUPLICATE_COLUMN, "a column is listed twice"));
        }
        self.in_block(|binder| {
            let mut defaults = vec![None; def.columns.len()];
            let mut complete = |binder: &mut Self, mut given: Vec<Option<Typed>>| {
                if given.len() > def.columns.len()
                    || !listed.is_empty() && given.len() != listed.len()
                {
                    return Err(SqlError::invalid(
                        "this INSERT has not as many values as columns",
                    ));
                }
                let each = def.columns.iter().enumerate().map(|(at, column)| {
                    let place = if listed.is_empty() {
                        Some(at)
                    } else {
                        listed.iter().position(|own| *own == at)
                    };
                    match (
                        place.and_then(|place| given.get_mut(place)?.take()),
                        &mut defaults[at],
                    ) {
                        (None, Some(known)) => Ok(Expr::clone(known)),
                        (None, unknown) => {
                            Ok(unknown.insert(binder.stored(column, None, true)?).clone())
                        }
                        (value, _) => binder.stored(column, value, insert.overrides_identity),
                    }
                });
                each.collect::<Result<Vec<_>>>()
            };
            let (mut rows, mut source) = (Vec::new(), None);
            for row in &insert.rows {
                let given = row
                    .iter()
                    .map(|value| binder.given(value))
                    .collect::<Result<_>>()?;
                rows.push(complete(binder, given)?);
            }
            if let Some(select) = &insert.select {
                let (id, columns, _) = binder.nest(std::slice::from_ref(select), true)?;
                let start = binder.slots.len();
                let mut given = Vec::new();
                for (at, (_, kind)) in columns.into_iter().enumerate() {
                    // A parameter takes the type of its column, as it does in VALUES.
                    let (item, slot) = (
                        binder.nested[id].parts[0].items[at].clone(),
                        Expr::Slot(binder.add_slot(kind)),
                    );
                    given.push(Some(Typed::new(
                        if matches!(item, Expr::Param(_)) {
                            item
                        } else {
                            slot
                        },
                        kind,
                    )));
                }
                source = Some((id, start..binder.slots.len()));
                rows.push(complete(binder, given)?);
            }
            let slots = binder.add_table(table, insert.alias.as_ref().unwrap_or(&insert.table))?;
            let arbiters = insert
                .on_conflict
                .as_ref()
                .map(|conflict| binder.arbiters(table, conflict, insert))
                .transpose()?;
            let upsert = insert
                .on_conflict
                .as_ref()
                .filter(|_| !insert.on_duplicate.is_empty());
            let upsert = upsert
                .map(|conflict| binder.upsert(table, conflict, &insert.on_duplicate))
                .transpose()?;
            let (target, columns) = binder.target(table, slots, &insert.returning, true, true)?;
            let generated_key = def.columns.iter().position(Column::is_counted);
            Ok((
                Insert {
                    target,
                    rows,
                    source,
                    arbiters: arbiters.unwrap_or_default(),
                    upsert,
                    generated_key,
                },
                columns,
            ))
        })
    }

    pub fn modify(&mut self, modify: &tree::Modify) -> Result<(Modify, Columns)> {
        let name = &modify
            .search
            .from
            .iter()
            .flat_map(tree::Source::tables)
            .next()
            .ok_or_else(|| SqlError::invalid("only a table can be written"))?
            .name;
        let table = self.use_table(name, TableMode::RowExclusive)?;
        self.in_block(|binder| {
            let first = binder.table_locks.len();
            let search = binder.search(&modify.search, true)?;
            let relation = binder.block().relations[0].clone();
            if relation.origin != Origin::Table(table) {
                return Err(SqlError::unsupported(
                    "a table of WITH that has the name of the table being written",
                ));
            }
            binder.table_locks.remove(first);
            let assignments = binder.assignments(table, &modify.assignments)?;
            let (target, columns) = binder.target(
                table,
                relation.slots(),
                &modify.returning,
                !assignments.is_empty(),
                false,
            )?;
            Ok((
                Modify {
                    target,
                    search,
                    assignments,
                },
                columns,
            ))
        })
    }

    /// `None` for DEFAULT.
    fn given(&mut self, value: &Expr) -> Result<Option<Typed>> {
        (*value != Expr::Default)
            .then(|| self.expr(value))
            .transpose()
    }

    /// What goes into a column: this value, or else its default.
    fn stored(
        &mut self,
        column: &Column,
        value: Option<Typed>,
        overrides_identity: bool,
    ) -> Result<Expr> {
        let within = |error: SqlError| SqlError {
            message: format!("for the column `{}`, {}", column.name, error.message),
            ..error
        };
        let value = match (value, &column.default) {
            (Some(_), _)
                if column.generated.is_some() || column.refuses_values && !overrides_identity =>
            {
                return Err(SqlError::new(
                    GENERATED_ALWAYS,
                    format!(
                        "the column `{}` is generated, and takes only DEFAULT",
                        column.name
                    ),
                ));
            }
            (Some(value), _) => value,
            (None, Some(default)) => self.expr(default).map_err(within)?,
            (None, None) => Typed::NULL,
        };
        self.coerce(value, column.kind, Coercion::Assignment)
            .map_err(within)
    }

    fn assignments(
        &mut self,
        table: TableId,
        written: &[(Name, Expr)],
    ) -> Result<Vec<(usize, Expr)>> {
        let (def, mut bound) = (self.schema.table(table), Vec::new());
        for (name, value) in written {
            let column = def.column(name.table.as_ref().unwrap_or(&name.column))?;
            if bound.iter().any(|(other, _)| *other == column) {
                return Err(SqlError::invalid(format!(
                    "the column `{}` is assigned twice",
                    name.column
                )));
            }
            let value = self.given(value)?;
            bound.push((column, self.stored(&def.columns[column], value, false)?));
        }
        bound.sort_by_key(|(column, _)| *column);
        Ok(bound)
    }

    fn target(
        &mut self,
        table: TableId,
        slots: Range<usize>,
        returning: &[Item],
        stores: bool,
        inserts: bool,
    ) -> Result<(Target, Columns)> {
        let def = self.schema.table(table);
        let mut target = Target {
            table,
            slots,
            generated: Vec::new(),
            checks: Vec::new(),
            returning: None,
        };
        for (at, column) in def.columns.iter().enumerate().filter(|_| stores) {
            if let Some(expr) = &column.generated {
                let computed = |binder: &mut Self| {
                    binder
                        .expr(expr)
                        .and_then(|value| binder.coerce(value, column.kind, Coercion::Assignment))
                };
                target.generated.push((at, self.on_row(table, computed)?));
            }
        }
        for (name, check) in def.checks.iter().filter(|_| stores) {
            let within = |error: SqlError| SqlError {
                message: format!("in the check `{name}`, {}", error.message),
                ..error
            };
            target.checks.push(
                self.on_row(table, |binder| binder.condition(check))
                    .map_err(within)?,
            );
        }
        if returning.is_empty() {
            return Ok((target, Vec::new()));
        }
        let mut version = |name: &str| {
            let is_taken = self
                .block()
                .relations
                .iter()
                .any(|relation| relation.called == name);
            let slots = self.add_table(
                table,
                &SmolStr::from(if is_taken {
                    name.to_uppercase()
                } else {
                    name.to_owned()
                }),
            )?;
            self.block()
                .relations
                .last_mut()
                .into_iter()
                .for_each(|relation| relation.hidden = (0..slots.len()).collect());
            Ok::<_, SqlError>(slots)
        };
        let (old, new) = (version("old")?, version("new")?);
        self.block().xmax = inserts.then_some(old.end);
        let (columns, items) = self
            .items(returning)?
            .into_iter()
            .map(|(label, item)| ((label, Type::or_text(item.kind)), item.expr))
            .unzip();
        Ok((
            Target {
                returning: Some(Returning { items, old, new }),
                ..target
            },
            columns,
        ))
    }

    fn arbiters(
        &mut self,
        table: TableId,
        conflict: &OnConflict,
        insert: &tree::Insert,
    ) -> Result<Vec<usize>> {
        let (indexes, updates) = (
            &self.schema.keys[table].indexes,
            !insert.on_duplicate.is_empty(),
        );
        let those = |test: &dyn Fn(&Index) -> bool| {
            Vec::from_iter(
                (0..indexes.len())
                    .filter(|nth| indexes[*nth].rule != IndexRule::Nothing && test(&indexes[*nth])),
            )
        };
        let arbiters = match &conflict.arbiter {
            _ if self.schema.catalog.is_unguarded => those(&|_| true),
            Arbiter::All if updates => {
                return Err(SqlError::invalid(
                    "DO UPDATE needs the columns or the name of a key after ON CONFLICT",
                ));
            }
            Arbiter::All => those(&|_| true),
            Arbiter::Constraint(name) => Some(those(&|index| index.name == *name))
                .filter(|found| !found.is_empty())
                .ok_or_else(|| {
                    SqlError::unknown(
                        UNDEFINED_OBJECT,
                        format_args!("`{}` has no key `{name}`", insert.table),
                        name,
                        indexes.iter().map(|index| index.name.as_str()),
                    )
                })?,
            Arbiter::Parts { parts, predicate } => {
                let (parts, predicate) = self.index_parts(table, parts, predicate.as_ref())?;
                let includes =
                    |all: &[Expr], some: &[Expr]| some.iter().all(|one| all.contains(one));
                let found = those(&|index| {
                    index.is_unique()
                        && includes(&index.parts, &parts)
                        && includes(&parts, &index.parts)
                        && includes(&predicate, &index.predicate)
                });
                let message = "no unique key has just these columns (42P10); for a partial one, repeat its WHERE as it is written";
                Some(found)
                    .filter(|found| !found.is_empty())
                    .ok_or_else(|| SqlError::new(INVALID_COLUMN_REFERENCE, message))?
            }
        };
        if arbiters
            .iter()
            .any(|nth| indexes[*nth].timing != Timing::Immediate)
        {
            return Err(SqlError::new(
                NOT_IN_PREREQUISITE_STATE,
                "ON CONFLICT cannot use a deferrable key (55000)",
            ));
        }
        if updates && arbiters.iter().any(|nth| !indexes[*nth].is_unique()) {
            return Err(SqlError::new(
                WRONG_OBJECT_TYPE,
                "DO UPDATE cannot use an exclusion constraint (42809)",
            ));
        }
        Ok(arbiters)
    }

    fn upsert(
        &mut self,
        table: TableId,
        conflict: &OnConflict,
        written: &[(Name, Expr)],
    ) -> Result<Upsert> {
        let excluded = self.add_table(table, &"excluded".into())?;
        let assignments = self.assignments(table, written)?;
        let filter = conflict
            .filter
            .iter()
            .map(|filter| self.condition(filter))
            .collect::<Result<_>>()?;
        self.block().relations.pop();
        let sets_a_key = assignments
            .iter()
            .any(|(column, _)| self.schema.keys[table].referable.contains(column));
        Ok(Upsert {
            excluded,
            mode: if sets_a_key {
                RowMode::Update
            } else {
                RowMode::NoKeyUpdate
            },
            filter,
            assignments,
        })
    }
}
