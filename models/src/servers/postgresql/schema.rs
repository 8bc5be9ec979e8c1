//! Tables, indexes, foreign keys and sequences: as a set-up defines them, and as statements use them.

use std::ops::RangeInclusive;

use smol_str::SmolStr;

use super::plan;
use super::types::{Labels, Type};
use crate::servers::database::Statement;
use crate::sql::sqlstate::{
    INVALID_FOREIGN_KEY, UNDEFINED_COLUMN, UNDEFINED_OBJECT, UNDEFINED_TABLE,
};
use crate::sql::tree::{Expr, ForeignKeyDef, IndexDef, IndexRule, Reaction, Timing, TypeName};
use crate::sql::{Dialect, SqlError};

type Result<T> = std::result::Result<T, SqlError>;

pub type TableId = usize;

#[rustfmt::skip]
const TYPES_OF_MYSQL: [&str; 12] = [
    "datetime", "tinyint", "mediumint", "double", "longtext", "mediumtext", "tinytext", "blob", "longblob", "binary", "varbinary", "enum",
];

/// All that a set-up has defined. Its expressions are not bound.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub tables: Vec<TableDef>,
    pub sequences: Vec<Sequence>,
    pub enums: Vec<&'static Labels>,
    /// Views, domains and the like, each with its kind.
    pub unmodelled: Vec<(SmolStr, &'static str)>,
    /// An extension may have brought types of its own.
    pub has_unknown_extension: bool,
    /// Its keys have been taken away, so ON CONFLICT may name one that is not there.
    pub is_unguarded: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TableDef {
    pub name: SmolStr,
    pub columns: Vec<Column>,
    pub indexes: Vec<IndexDef>,
    pub checks: Vec<(SmolStr, Expr)>,
    pub foreign_keys: Vec<ForeignKeyDef>,
    /// What it has and the model does not run, and whether that bears on reads too.
    pub unmodelled: Vec<(SmolStr, bool)>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: SmolStr,
    pub kind: Type,
    pub nullable: bool,
    pub default: Option<Expr>,
    pub generated: Option<Expr>,
    /// GENERATED ALWAYS AS IDENTITY.
    pub refuses_values: bool,
    /// The name of the sequence of a serial or an identity column.
    pub sequence: Option<SmolStr>,
}

#[derive(Clone, Debug)]
pub struct Sequence {
    pub name: SmolStr,
    pub start: i64,
    pub increment: i64,
    pub limits: RangeInclusive<i64>,
    pub cycles: bool,
    /// Each session would take a batch of values for itself.
    pub is_cached: bool,
}

#[derive(Debug, Default)]
pub struct Schema {
    pub catalog: Catalog,
    /// One for each table of the catalog.
    pub keys: Vec<Keys>,
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Debug, Default)]
pub struct Keys {
    pub indexes: Vec<Index>,
    /// The columns that a foreign key could refer to. Changing one takes the strongest row lock.
    pub referable: Vec<usize>,
    /// The columns that some index looks at.
    pub indexed: Vec<usize>,
    /// Why its constraints cannot be checked.
    pub refusal: Option<SqlError>,
}

/// Its expressions read the fields of one row.
#[derive(Debug)]
pub struct Index {
    pub name: SmolStr,
    pub rule: IndexRule,
    pub timing: Timing,
    pub parts: Vec<Expr>,
    /// The column of each part, if all are plain columns.
    pub columns: Option<Vec<usize>>,
    pub predicate: Vec<Expr>,
    /// Of an exclusion constraint: whether two rows, one after the other in a frame, conflict.
    pub conflict: Vec<Expr>,
}

/// As in PostgreSQL, it is enforced by statements, which take the values of a key.
#[derive(Debug)]
pub struct ForeignKey {
    pub name: SmolStr,
    pub child: TableId,
    pub parent: TableId,
    pub columns: Vec<usize>,
    pub parent_columns: Vec<usize>,
    pub timing: Timing,
    pub finds_parent: Statement,
    pub on_delete: (Reaction, Statement),
    /// A cascade takes the new key and then the old.
    pub on_update: (Reaction, Statement),
    pub finds_child: Statement,
}

impl Column {
    /// Whether its default comes from a sequence.
    pub fn is_counted(&self) -> bool {
        self.default.as_ref().and_then(Expr::called) == Some("nextval")
    }
}

impl Index {
    pub fn is_unique(&self) -> bool {
        matches!(self.rule, IndexRule::Primary | IndexRule::Unique { .. })
    }

    /// The columns of a unique key that holds for every row.
    pub fn whole_key(&self) -> Option<&[usize]> {
        self.columns
            .as_deref()
            .filter(|_| self.is_unique() && self.predicate.is_empty())
    }
}

impl TableDef {
    pub fn column(&self, name: &str) -> Result<usize> {
        self.columns
            .iter()
            .position(|column| column.name == name)
            .ok_or_else(|| {
                let known = self.columns.iter().map(|column| column.name.as_str());
                SqlError::unknown(
                    UNDEFINED_COLUMN,
                    format_args!("table `{}` has no column `{name}`", self.name),
                    name,
                    known,
                )
            })
    }

    fn places(&self, names: &[SmolStr]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.column(name)).collect()
    }
}

impl Catalog {
    pub fn table(&self, name: &str) -> Result<TableId> {
        self.tables
            .iter()
            .position(|table| table.name == name)
            .ok_or_else(|| {
                if let Some((_, kind)) = self.unmodelled.iter().find(|(known, _)| known == name) {
                    return SqlError::unsupported(format!("the {kind} `{name}`"));
                }
                if name.starts_with("pg_") {
                    return SqlError::unsupported(format!("the system table {name}"));
                }
                let known = self.tables.iter().map(|table| table.name.as_str());
                SqlError::unknown(
                    UNDEFINED_TABLE,
                    format_args!("there is no table `{name}`"),
                    name,
                    known,
                )
            })
    }

    pub fn sequence(&self, name: &str) -> Result<usize> {
        self.sequences
            .iter()
            .position(|sequence| sequence.name == name)
            .ok_or_else(|| {
                let known = self.sequences.iter().map(|sequence| sequence.name.as_str());
                SqlError::unknown(
                    UNDEFINED_TABLE,
                    format_args!("there is no sequence `{name}`"),
                    name,
                    known,
                )
            })
    }

    pub fn kind(&self, written: &TypeName) -> Result<Type> {
        let name = &written.name;
        let own = self
            .enums
            .iter()
            .find(|labels| labels.name == *name)
            .map(|labels| Type::Enum(labels));
        let kind = match own.or_else(|| Type::built_in(written)) {
            Some(kind) => kind,
            None if TYPES_OF_MYSQL.contains(&name.as_str()) => {
                return Err(SqlError::of_dialect(
                    Dialect::Mysql,
                    format!("the type {name}"),
                ));
            }
            None if self.has_unknown_extension
                || self.unmodelled.iter().any(|(known, _)| known == name) =>
            {
                Type::Opaque(name.to_string().leak())
            }
            None => {
                return Err(SqlError::new(
                    UNDEFINED_OBJECT,
                    format!("the type {name} is not defined, or is outside the SQL subset"),
                ));
            }
        };
        Ok(if written.is_array { kind.array() } else { kind })
    }
}

impl Schema {
    /// It is kept for the life of the process, as the statements that are bound to it are.
    pub fn build(catalog: Catalog) -> Result<&'static Schema> {
        let mut schema = Schema {
            catalog,
            ..Schema::default()
        };
        schema.keys = (0..schema.catalog.tables.len())
            .map(|table| schema.keys_of(table))
            .collect::<Result<_>>()?;
        for (child, table) in schema.catalog.tables.iter().enumerate() {
            for key in &table.foreign_keys {
                schema.foreign_keys.push(schema.foreign_key(child, key)?);
            }
        }
        Ok(Box::leak(Box::new(schema)))
    }

    pub fn table(&self, id: TableId) -> &TableDef {
        &self.catalog.tables[id]
    }

    pub fn primary_key(&self, table: TableId) -> Option<&[usize]> {
        let mut indexes = self.keys[table].indexes.iter();
        indexes
            .find(|index| index.rule == IndexRule::Primary)?
            .whole_key()
    }

    fn keys_of(&self, id: TableId) -> Result<Keys> {
        let (table, mut keys) = (self.table(id), Keys::default());
        for def in &table.indexes {
            let named = |name: &SmolStr| {
                let is_it = |part: &Expr| matches!(part, Expr::Name(own) if own.column == *name);
                def.included.contains(name)
                    || def
                        .parts
                        .iter()
                        .chain(&def.predicate)
                        .any(|part| part.any(&is_it))
            };
            keys.indexed.extend(
                (0..table.columns.len()).filter(|column| named(&table.columns[*column].name)),
            );
            match plan::index(self, id, def) {
                Ok(index) => {
                    keys.referable
                        .extend(index.whole_key().into_iter().flatten());
                    keys.indexes.push(index);
                }
                Err(error) if error.code == UNDEFINED_COLUMN => return Err(error),
                // An index that forbids nothing only offers a plan.
                Err(_) if def.rule == IndexRule::Nothing => {}
                Err(error) => keys.refusal = Some(error),
            }
        }
        Ok(keys)
    }

    fn foreign_key(&self, child: TableId, def: &ForeignKeyDef) -> Result<ForeignKey> {
        let parent = self.catalog.table(&def.parent)?;
        let columns = self.table(child).places(&def.columns)?;
        let parent_columns = match &def.parent_columns[..] {
            [] => self.primary_key(parent).unwrap_or_default().to_vec(),
            names => self.table(parent).places(names)?,
        };
        let is_its_key = |key: &[usize]| {
            key.len() == columns.len() && key.iter().all(|column| parent_columns.contains(column))
        };
        if !self.keys[parent]
            .indexes
            .iter()
            .filter_map(Index::whole_key)
            .any(is_its_key)
        {
            let message = format!(
                "no unique key of `{}` has the columns that `{}` refers to",
                def.parent,
                self.table(child).name
            );
            return Err(SqlError::new(INVALID_FOREIGN_KEY, message));
        }
        let quote = |name: &str| Dialect::Postgresql.quote(name);
        let each = |table, columns: &[usize], value: &str, joint| {
            let terms = columns.iter().map(|column| {
                format!(
                    "{} = {value}",
                    quote(&self.table(table).columns[*column].name)
                )
            });
            terms.collect::<Vec<_>>().join(joint)
        };
        let finds = |table, columns| {
            let (name, filter) = (
                quote(&self.table(table).name),
                each(table, columns, "?", " AND "),
            );
            Dialect::Postgresql.statement(&format!(
                "SELECT 1 FROM {name} WHERE {filter} LIMIT 1 FOR KEY SHARE"
            ))
        };
        let finds_child = finds(child, &columns)?;
        let (name, filter) = (
            quote(&self.table(child).name),
            each(child, &columns, "?", " AND "),
        );
        let react = |reaction, deletes: bool| {
            let set = |value| {
                format!(
                    "UPDATE {name} SET {} WHERE {filter}",
                    each(child, &columns, value, ", ")
                )
            };
            let text = match reaction {
                Reaction::NoAction | Reaction::Restrict => return Ok((reaction, finds_child)),
                Reaction::Cascade if deletes => format!("DELETE FROM {name} WHERE {filter}"),
                Reaction::Cascade => set("?"),
                Reaction::SetNull => set("NULL"),
                Reaction::SetDefault => set("DEFAULT"),
            };
            Dialect::Postgresql
                .statement(&text)
                .map(|statement| (reaction, statement))
        };
        Ok(ForeignKey {
            name: def.name.clone().unwrap_or_default(),
            timing: def.timing,
            finds_parent: finds(parent, &parent_columns)?,
            on_delete: react(def.on_delete, true)?,
            on_update: react(def.on_update, false)?,
            finds_child,
            child,
            parent,
            columns,
            parent_columns,
        })
    }
}
