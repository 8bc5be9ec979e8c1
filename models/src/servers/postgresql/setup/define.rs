//! What each definition does to the catalog, and to the rows that are there already.

use smol_str::{SmolStr, format_smolstr};

use super::super::schema::{Column, Sequence, TableDef, TableId};
use super::super::types::cast::{self, Coercion};
use super::super::types::{Labels, Type};
use super::{Result, Setup, failed};
use crate::sql::sqlstate::{
    DUPLICATE_COLUMN, DUPLICATE_TABLE, INVALID_PARAMETER, UNDEFINED_OBJECT,
};
use crate::sql::tree::{
    ColumnChange, Expr, IndexRule, Name, SchemaChange, SequenceOptions, TableChange, TypeName,
};
use crate::sql::{Dialect, SqlError, Value};

/// Those that bring no type, or only one that the model has.
const KNOWN_EXTENSIONS: [&str; 8] = [
    "plpgsql",
    "btree_gist",
    "btree_gin",
    "citext",
    "pgcrypto",
    "uuid-ossp",
    "pg_trgm",
    "pg_stat_statements",
];

fn taken(name: &str) -> SqlError {
    SqlError::new(
        DUPLICATE_TABLE,
        format!("`{name}` exists already; locklab keeps the tables of all schemas in one"),
    )
}

fn names(expr: &Expr, column: &str) -> bool {
    expr.any(&|part| matches!(part, Expr::Name(name) if name.column == column))
}

/// What PostgreSQL would call a constraint or an index that has no name.
fn default_name<'c>(
    table: &TableDef,
    columns: impl Iterator<Item = &'c str>,
    suffix: &str,
) -> SmolStr {
    let stem = [table.name.as_str()]
        .into_iter()
        .chain(columns.map(|column| -> &str { column }))
        .chain([suffix])
        .collect::<Vec<_>>()
        .join("_");
    let keys = table
        .indexes
        .iter()
        .map(|index| &index.name)
        .chain(table.foreign_keys.iter().map(|key| &key.name));
    let known = keys
        .flatten()
        .chain(table.checks.iter().map(|(name, _)| name));
    let mut candidates = (0..).map(|nth| {
        if nth == 0 {
            stem.as_str().into()
        } else {
            format_smolstr!("{stem}{nth}")
        }
    });
    candidates
        .find(|name| known.clone().all(|own| own != name))
        .unwrap_or_default()
}

impl Setup {
    pub(super) fn define(&mut self, change: &SchemaChange) -> Result {
        match change {
            SchemaChange::CreateTable {
                name,
                if_not_exists,
                ..
            } if self.catalog.table(name).is_ok() => {
                return if_not_exists.then_some(()).ok_or_else(|| taken(name));
            }
            SchemaChange::CreateTable { name, changes, .. } => {
                self.catalog.tables.push(TableDef {
                    name: name.clone(),
                    ..TableDef::default()
                });
                self.rows.push(Vec::new());
                self.alter(self.rows.len() - 1, changes)?;
            }
            SchemaChange::AlterTable {
                name,
                if_exists,
                changes,
            } => match self.catalog.table(name) {
                Ok(table) => self.alter(table, changes)?,
                Err(_)
                    if *if_exists
                        || self
                            .catalog
                            .unmodelled
                            .iter()
                            .any(|(known, _)| known == name) => {}
                Err(error) => return Err(error),
            },
            SchemaChange::Drop { names, if_exists } => {
                for name in names {
                    if !self.drop(name) && !if_exists {
                        return Err(SqlError::new(
                            UNDEFINED_OBJECT,
                            format!("there is no `{name}` to drop"),
                        ));
                    }
                }
            }
            SchemaChange::Truncate {
                names,
                restarts_sequences,
            } => {
                for name in names {
                    let table = self.catalog.table(name)?;
                    self.rows[table].clear();
                    for sequence in self.catalog.tables[table]
                        .columns
                        .iter()
                        .flat_map(|column| &column.sequence)
                        .filter(|_| *restarts_sequences)
                    {
                        let nth = self.catalog.sequence(sequence)?;
                        self.sequences[nth] = (self.catalog.sequences[nth].start, false);
                    }
                }
            }
            SchemaChange::Sequence {
                name,
                options,
                is_new: true,
            } => {
                if self.catalog.sequence(name).is_err() {
                    self.new_sequence(name.clone(), Type::BIGINT, options)?;
                }
            }
            SchemaChange::Sequence { name, options, .. } => {
                self.alter_sequence(self.catalog.sequence(name)?, options)?
            }
            SchemaChange::Enum { name, labels } => {
                self.catalog.enums.push(Box::leak(Box::new(Labels {
                    name: name.clone(),
                    labels: labels.clone(),
                })))
            }
            SchemaChange::AddLabel {
                name,
                label,
                before,
                after,
            } => self.add_label(
                name,
                label,
                before.as_ref().or(after.as_ref()),
                after.is_some(),
            )?,
            SchemaChange::Unmodelled { name, kind } => {
                self.catalog.unmodelled.push((name.clone(), kind))
            }
            SchemaChange::Extension(name) => {
                self.catalog.has_unknown_extension |= !KNOWN_EXTENSIONS.contains(&name.as_str())
            }
            SchemaChange::Namespace => {}
        }
        Ok(())
    }

    /// Whether there was anything of this name.
    fn drop(&mut self, name: &SmolStr) -> bool {
        let catalog = &mut self.catalog;
        if let Ok(table) = catalog.table(name) {
            self.rows.remove(table);
            let owned = catalog
                .tables
                .remove(table)
                .columns
                .into_iter()
                .flat_map(|column| column.sequence);
            catalog
                .tables
                .iter_mut()
                .for_each(|other| other.foreign_keys.retain(|key| key.parent != *name));
            return owned.fold(true, |found, sequence| self.drop(&sequence) | found);
        }
        if let Ok(sequence) = catalog.sequence(name) {
            catalog.sequences.remove(sequence);
            self.sequences.remove(sequence);
            return true;
        }
        let indexes: usize = catalog
            .tables
            .iter_mut()
            .map(|table| {
                table
                    .indexes
                    .extract_if(.., |index| index.name.as_ref() == Some(name))
                    .count()
            })
            .sum();
        indexes
            + catalog
                .enums
                .extract_if(.., |own| own.name == *name)
                .count()
            + catalog
                .unmodelled
                .extract_if(.., |(own, _)| own == name)
                .count()
            > 0
    }

    fn add_label(
        &mut self,
        name: &SmolStr,
        label: &SmolStr,
        beside: Option<&SmolStr>,
        is_after: bool,
    ) -> Result {
        let found = self.catalog.enums.iter_mut().find(|own| own.name == *name);
        let own = found
            .ok_or_else(|| SqlError::new(UNDEFINED_OBJECT, format!("there is no enum `{name}`")))?;
        let (old, mut labels) = (Type::Enum(own), own.labels.clone());
        if !labels.contains(label) {
            let place = labels.iter().position(|known| Some(known) == beside);
            labels.insert(
                place.map_or(labels.len(), |place| place + usize::from(is_after)),
                label.clone(),
            );
        }
        *own = Box::leak(Box::new(Labels {
            name: name.clone(),
            labels,
        }));
        let new = Type::Enum(own);
        for Column { kind, .. } in self
            .catalog
            .tables
            .iter_mut()
            .flat_map(|table| &mut table.columns)
        {
            *kind = match *kind {
                Type::Array(element) if *element == old => new.array(),
                other => Some(other).filter(|other| *other != old).unwrap_or(new),
            };
        }
        Ok(())
    }

    fn new_sequence(&mut self, name: SmolStr, kind: Type, options: &SequenceOptions) -> Result {
        let Type::Int(bytes) = options
            .kind
            .as_ref()
            .map_or(Ok(kind), |kind| self.catalog.kind(kind))?
        else {
            return Err(SqlError::new(
                INVALID_PARAMETER,
                "a sequence gives smallint, integer or bigint",
            ));
        };
        let (most, descends) = (
            i64::MAX >> (64 - 8 * bytes),
            options.increment.is_some_and(i64::is_negative),
        );
        let limits = options.min.unwrap_or(if descends { -most - 1 } else { 1 })
            ..=options.max.unwrap_or(if descends { -1 } else { most });
        let start = options.start.unwrap_or(if descends {
            *limits.end()
        } else {
            *limits.start()
        });
        self.catalog.sequences.push(Sequence {
            name,
            start,
            increment: 1,
            limits,
            cycles: false,
            is_cached: false,
        });
        self.sequences.push((start, false));
        self.alter_sequence(self.sequences.len() - 1, options)
    }

    fn alter_sequence(&mut self, nth: usize, options: &SequenceOptions) -> Result {
        let own = &mut self.catalog.sequences[nth];
        (own.start, own.increment) = (
            options.start.unwrap_or(own.start),
            options.increment.unwrap_or(own.increment),
        );
        own.limits =
            options.min.unwrap_or(*own.limits.start())..=options.max.unwrap_or(*own.limits.end());
        (own.cycles, own.is_cached) = (
            options.cycles.unwrap_or(own.cycles),
            options.cache.map_or(own.is_cached, |cache| cache > 1),
        );
        if let Some(restart) = options.restart {
            self.sequences[nth] = (restart.unwrap_or(own.start), false);
        }
        let is_sound = own.increment != 0 && own.limits.contains(&own.start);
        is_sound.then_some(()).ok_or_else(|| {
            SqlError::new(
                INVALID_PARAMETER,
                "a sequence must move, and start within its limits",
            )
        })
    }

    /// Gives a column a sequence of its own.
    fn count(&mut self, table: TableId, column: usize, options: &SequenceOptions) -> Result {
        let def = &mut self.catalog.tables[table];
        let own = &mut def.columns[column];
        let name = options
            .name
            .clone()
            .unwrap_or_else(|| format_smolstr!("{}_{}_seq", def.name, own.name));
        own.default = Some(Expr::call(
            "nextval",
            [Expr::Value(
                Dialect::Postgresql.quote(&name).as_str().into(),
            )],
        ));
        (own.sequence, own.nullable) = (Some(name.clone()), false);
        let kind = own.kind;
        self.new_sequence(name, kind, options)
    }

    fn alter(&mut self, table: TableId, changes: &[TableChange]) -> Result {
        let before: Vec<_> = self.catalog.tables[table]
            .columns
            .iter()
            .map(|column| column.name.clone())
            .collect();
        changes
            .iter()
            .try_for_each(|change| self.change(table, change))?;
        let (def, quote) = (&self.catalog.tables[table], |name: &str| {
            Dialect::Postgresql.quote(name)
        });
        let is_added = |column: &&Column| {
            !before.contains(&column.name) && changes.iter().any(|change| matches!(change, TableChange::AddColumn { name, .. } if *name == column.name))
        };
        let filled = def
            .columns
            .iter()
            .filter(is_added)
            .filter(|column| column.default.is_some() || column.generated.is_some());
        let filled: Vec<_> = filled
            .map(|column| format!("{} = DEFAULT", quote(&column.name)))
            .collect();
        if !filled.is_empty() && !self.rows[table].is_empty() {
            let update = format!("UPDATE {} SET {}", quote(&def.name), filled.join(", "));
            self.run(Dialect::Postgresql.statement(&update)?)?;
        }
        Ok(())
    }

    fn change(&mut self, table: TableId, change: &TableChange) -> Result {
        let def = &mut self.catalog.tables[table];
        match change {
            TableChange::AddColumn {
                name,
                if_not_exists,
                ..
            } if def.column(name).is_ok() => {
                return if_not_exists.then_some(()).ok_or_else(|| {
                    SqlError::new(
                        DUPLICATE_COLUMN,
                        format!("the column `{name}` exists already"),
                    )
                });
            }
            TableChange::AddColumn { name, kind, .. } => return self.add_column(table, name, kind),
            TableChange::Column(name, change) => {
                return self.change_column(table, self.catalog.tables[table].column(name)?, change);
            }
            TableChange::AddIndex(index) => {
                let columns = index.parts.iter().map(|part| {
                    if let Expr::Name(name) = part {
                        name.column.as_str()
                    } else {
                        part.called().unwrap_or("expr")
                    }
                });
                let name = index.name.clone().unwrap_or_else(|| match index.rule {
                    IndexRule::Primary => default_name(def, [].into_iter(), "pkey"),
                    IndexRule::Unique { .. } => default_name(def, columns, "key"),
                    IndexRule::Exclusion(_) => default_name(def, columns, "excl"),
                    IndexRule::Nothing => default_name(def, columns, "idx"),
                });
                for column in def
                    .columns
                    .iter_mut()
                    .filter(|_| index.rule == IndexRule::Primary)
                {
                    column.nullable &= !index.parts.iter().any(|part| names(part, &column.name));
                }
                if def
                    .indexes
                    .iter()
                    .all(|known| known.name.as_ref() != Some(&name))
                {
                    def.indexes.push(crate::sql::tree::IndexDef {
                        name: Some(name),
                        ..index.clone()
                    });
                }
            }
            TableChange::AddCheck { name, condition } => {
                let used: Vec<_> = def
                    .columns
                    .iter()
                    .map(|column| column.name.as_str())
                    .filter(|column| names(condition, column))
                    .collect();
                let name = name.clone().unwrap_or_else(|| {
                    default_name(
                        def,
                        used.iter().copied().filter(|_| used.len() == 1),
                        "check",
                    )
                });
                def.checks.push((name, condition.clone()));
            }
            TableChange::AddForeignKey(key) => {
                let name = key.name.clone().unwrap_or_else(|| {
                    default_name(def, key.columns.iter().map(SmolStr::as_str), "fkey")
                });
                def.foreign_keys.push(crate::sql::tree::ForeignKeyDef {
                    name: Some(name),
                    ..key.clone()
                });
                self.catalog.table(&key.parent)?;
            }
            TableChange::DropConstraint { name, if_exists } => {
                let keys = def
                    .indexes
                    .extract_if(.., |index| index.name.as_ref() == Some(name))
                    .count()
                    + def
                        .foreign_keys
                        .extract_if(.., |key| key.name.as_ref() == Some(name))
                        .count();
                if keys + def.checks.extract_if(.., |(own, _)| own == name).count() == 0
                    && !if_exists
                {
                    return Err(SqlError::new(
                        UNDEFINED_OBJECT,
                        format!("`{}` has no constraint `{name}`", def.name),
                    ));
                }
            }
            TableChange::Rename(name) => {
                let old = std::mem::replace(&mut def.name, name.clone());
                let keys = self
                    .catalog
                    .tables
                    .iter_mut()
                    .flat_map(|table| &mut table.foreign_keys);
                keys.filter(|key| key.parent == old)
                    .for_each(|key| key.parent = name.clone());
            }
            TableChange::Unmodelled {
                what,
                bears_on_reads,
            } => def.unmodelled.push((what.clone(), *bears_on_reads)),
        }
        Ok(())
    }

    fn add_column(&mut self, table: TableId, name: &SmolStr, written: &TypeName) -> Result {
        let serial = match written.name.as_str() {
            "smallserial" | "serial2" => Some(Type::Int(2)),
            "serial" | "serial4" => Some(Type::INT),
            "bigserial" | "serial8" => Some(Type::BIGINT),
            _ => None,
        };
        let kind = serial.map_or_else(|| self.catalog.kind(written), Ok)?;
        let def = &mut self.catalog.tables[table];
        if self
            .catalog
            .unmodelled
            .contains(&(written.name.clone(), "domain"))
        {
            def.unmodelled.push((
                format_smolstr!("a column of the domain `{}`", written.name),
                false,
            ));
        }
        def.columns.push(Column {
            name: name.clone(),
            kind,
            nullable: true,
            default: None,
            generated: None,
            refuses_values: false,
            sequence: None,
        });
        self.rows[table]
            .iter_mut()
            .for_each(|row| *row = row.iter().cloned().chain([Value::Null]).collect());
        let column = def.columns.len() - 1;
        serial.map_or(Ok(()), |_| {
            self.count(table, column, &SequenceOptions::default())
        })
    }

    fn change_column(&mut self, table: TableId, nth: usize, change: &ColumnChange) -> Result {
        let def = &mut self.catalog.tables[table];
        let (old, table_name, column) = (
            def.columns[nth].name.clone(),
            def.name.clone(),
            &mut def.columns[nth],
        );
        match change {
            ColumnChange::Nullable(nullable) => column.nullable = *nullable,
            ColumnChange::Default(default) => column.default = default.clone(),
            ColumnChange::Generated(value) => column.generated = Some(value.clone()),
            ColumnChange::Identity { is_always, options } => {
                column.refuses_values = *is_always;
                self.count(table, nth, options)?;
            }
            ColumnChange::Type(written) => {
                let to = self.catalog.kind(written)?;
                let from = std::mem::replace(&mut self.catalog.tables[table].columns[nth].kind, to);
                for row in &mut self.rows[table] {
                    let mut values = row.to_vec();
                    values[nth] =
                        cast::convert(&row[nth], from, to, Coercion::Assignment).map_err(failed)?;
                    *row = values.into_iter().collect();
                }
            }
            ColumnChange::Rename(new) => {
                column.name = new.clone();
                let rename = |name: &mut SmolStr| {
                    *name = if *name == old {
                        new.clone()
                    } else {
                        name.clone()
                    }
                };
                let indexed = def
                    .indexes
                    .iter_mut()
                    .flat_map(|index| index.parts.iter_mut().chain(&mut index.predicate));
                let generated = def
                    .columns
                    .iter_mut()
                    .flat_map(|column| &mut column.generated);
                for expr in indexed
                    .chain(generated)
                    .chain(def.checks.iter_mut().map(|(_, check)| check))
                {
                    *expr = expr.map(&mut |part| {
                        matches!(part, Expr::Name(name) if name.column == old).then(|| {
                            Expr::Name(Name {
                                table: None,
                                column: new.clone(),
                            })
                        })
                    });
                }
                def.foreign_keys
                    .iter_mut()
                    .flat_map(|key| &mut key.columns)
                    .for_each(rename);
                let keys = self
                    .catalog
                    .tables
                    .iter_mut()
                    .flat_map(|table| &mut table.foreign_keys);
                keys.filter(|key| key.parent == table_name)
                    .flat_map(|key| &mut key.parent_columns)
                    .for_each(rename);
            }
            ColumnChange::Drop => {
                def.columns.remove(nth);
                def.indexes.retain(|index| {
                    !index
                        .parts
                        .iter()
                        .chain(&index.predicate)
                        .any(|part| names(part, &old))
                });
                def.checks.retain(|(_, check)| !names(check, &old));
                def.foreign_keys.retain(|key| !key.columns.contains(&old));
                self.rows[table].iter_mut().for_each(|row| {
                    *row = row[..nth].iter().chain(&row[nth + 1..]).cloned().collect()
                });
            }
        }
        Ok(())
    }
}
