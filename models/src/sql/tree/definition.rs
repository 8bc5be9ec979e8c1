//! Tables, and the statements of a set-up that shape them.

use smol_str::SmolStr;

use super::{Expr, SchemaChange};
use crate::sql::collation::Collation;
use crate::sql::types::Type;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Definition {
    Create {
        table: TableDef,
        if_not_exists: bool,
    },
    Alter {
        table: SmolStr,
        changes: Vec<Alteration>,
    },
    Drop {
        tables: Vec<SmolStr>,
        if_exists: bool,
    },
    Truncate(SmolStr),
    Routine(Routine),
    DropRoutine(SmolStr),
    /// CREATE DATABASE or ALTER DATABASE. Later tables have this collation, which is `spelled` so.
    Database {
        collation: Collation,
        spelled: SmolStr,
    },
    /// It begins with these words, and changes no table: `USE`, `LOCK TABLES` or a view.
    Skipped(SmolStr),
    /// Any of PostgreSQL's.
    Schema(SchemaChange),
}

/// A trigger, a procedure, a function or an event. The model runs none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    pub kind: SmolStr,
    pub name: SmolStr,
    /// The table whose writes set a trigger off.
    pub on: Option<SmolStr>,
    /// Every name in the statements of its body that write.
    pub writes: Vec<SmolStr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Alteration {
    Constrain(Constraint),
    /// Adds a column, or with `former` replaces one.
    PutColumn {
        former: Option<SmolStr>,
        column: Column,

        place: Option<Place>,
    },
    RenameColumn {
        from: SmolStr,
        to: SmolStr,
    },
    SetDefault {
        column: SmolStr,
        default: Option<Expr>,
    },
    DropColumn(SmolStr),
    DropPrimaryKey,
    DropIndex(SmolStr),
    DropForeignKey(SmolStr),
    /// A key, a foreign key or a CHECK.
    DropConstraint(SmolStr),
    Rename(SmolStr),
    AutoIncrement(i64),
    /// The collation of later columns, and if it `converts` of those that there are.
    Collate {
        collation: Collation,
        converts: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    First,
    After(SmolStr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableDef {
    pub name: SmolStr,
    pub columns: Vec<Column>,
    pub constraints: Vec<Constraint>,
    pub first_id: i64,
    /// That of text columns which name none.
    pub collation: Collation,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: SmolStr,
    pub kind: Type,
    pub nullable: bool,
    pub auto_increment: bool,
    pub default: Option<Expr>,
    pub on_update: Option<Expr>,
    pub generated: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Constraint {
    Key {
        kind: KeyKind,
        name: Option<SmolStr>,
        parts: Vec<KeyPart>,
    },
    Foreign(Reference),
    Check {
        name: Option<SmolStr>,
        condition: Expr,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyPart {
    pub column: SmolStr,
    /// How many characters of the column are indexed, if not all.
    pub prefix: Option<usize>,
    pub descending: bool,
}

impl KeyPart {
    pub fn whole(column: &SmolStr) -> KeyPart {
        KeyPart {
            column: column.clone(),
            prefix: None,
            descending: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyKind {
    Primary,
    Unique,
    Plain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub name: Option<SmolStr>,
    pub columns: Vec<SmolStr>,
    pub parent: SmolStr,
    pub parent_columns: Vec<SmolStr>,
    pub on_delete: Action,
    pub on_update: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Restrict,
    Cascade,
    SetNull,
}

impl Definition {
    /// What a message calls it.
    pub fn words(&self) -> &str {
        match self {
            Definition::Skipped(words) => words,
            Definition::Database { .. } => "CREATE DATABASE",
            _ => "a definition",
        }
    }
}

impl Column {
    /// Gives it a collation, if it names none.
    pub fn inherit(&mut self, collation: Collation) {
        if let Some(own @ &mut Collation::INHERITED) = self.kind.collation_mut() {
            *own = collation;
        }
    }
}
