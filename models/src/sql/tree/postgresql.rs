//! The syntax that only PostgreSQL has.

use smol_str::SmolStr;

use super::{Command, Comparison, Expr, Op};

/// An operation as it is written. What it does depends on types, which only the binder knows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Overloaded {
    /// A function, or an operator.
    Function(SmolStr),
    Cast(TypeName),
    /// The comparison holds for some element of an array.
    Any(Comparison),
}

impl Overloaded {
    /// It is kept for the life of the process, as its statement is.
    pub fn of(self, args: impl Into<Vec<Expr>>) -> Expr {
        Expr::apply(Op::Overloaded(Box::leak(Box::new(self))), args)
    }
}

impl Expr {
    pub fn call(function: &str, args: impl Into<Vec<Expr>>) -> Expr {
        Overloaded::Function(function.into()).of(args)
    }

    pub fn cast(self, to: &str) -> Expr {
        Overloaded::Cast(TypeName::plain(to)).of([self])
    }

    /// The name of the function or the operator that it is a call of, before binding.
    pub fn called(&self) -> Option<&'static str> {
        match self {
            Expr::Apply(Op::Overloaded(Overloaded::Function(name)), ..) => Some(name),
            _ => None,
        }
    }

    /// Whether it is a call that reads or changes the state of the session or of a sequence.
    pub fn calls_the_session(&self) -> bool {
        let others = [
            "nextval",
            "currval",
            "lastval",
            "setval",
            "set_config",
            "current_setting",
        ];
        self.called()
            .is_some_and(|name| name.contains("_advisory_") || others.contains(&name))
    }

    /// Whether it is a call that makes up a value.
    pub fn is_random(&self) -> bool {
        let names = [
            "random",
            "gen_random_uuid",
            "uuid_generate_v4",
            "uuidv4",
            "uuidv7",
        ];
        self.called().is_some_and(|name| names.contains(&name))
    }

    /// Whether it is a call that reads the clock.
    pub fn is_the_time(&self) -> bool {
        #[rustfmt::skip]
        let names = [
            "now", "current_timestamp", "localtimestamp", "current_date", "transaction_timestamp",
            "statement_timestamp", "clock_timestamp",
        ];
        matches!(self, Expr::Apply(Op::Now { .. }, ..))
            || self.called().is_some_and(|name| names.contains(&name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TypeName {
    /// Without its schema.
    pub name: SmolStr,
    /// The numbers in brackets.
    pub modifiers: Vec<u32>,
    pub is_array: bool,
}

impl TypeName {
    pub fn plain(name: &str) -> TypeName {
        TypeName {
            name: name.into(),
            modifiers: Vec::new(),
            is_array: false,
        }
    }
}

/// A table of the WITH that begins a statement. It is computed once, and may write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommonTable {
    pub name: SmolStr,
    pub columns: Vec<SmolStr>,
    pub command: Command,
}

/// ON CONFLICT, without its assignments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OnConflict {
    pub arbiter: Arbiter,
    /// The WHERE of DO UPDATE.
    pub filter: Option<Expr>,
}

/// The keys whose conflicts an INSERT forgives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Arbiter {
    All,
    Constraint(SmolStr),
    Parts {
        parts: Vec<Expr>,
        predicate: Option<Expr>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Utility {
    Lock {
        tables: Vec<SmolStr>,
        mode: TableMode,
        waits: bool,
    },
    /// SET CONSTRAINTS. With no names, it is for all.
    Constraints {
        names: Vec<SmolStr>,
        are_deferred: bool,
    },
    /// With no value, back to the default.
    Set {
        name: SmolStr,
        value: Option<Expr>,
        is_local: bool,
    },
    Show(SmolStr),
}

/// The modes of LOCK TABLE, the weakest first. Advisory locks use two of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TableMode {
    AccessShare,
    RowShare,
    RowExclusive,
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}

impl TableMode {
    pub const NAMES: [(&str, TableMode); 8] = [
        ("ACCESS SHARE", TableMode::AccessShare),
        ("ROW SHARE", TableMode::RowShare),
        ("ROW EXCLUSIVE", TableMode::RowExclusive),
        ("SHARE UPDATE EXCLUSIVE", TableMode::ShareUpdateExclusive),
        ("SHARE", TableMode::Share),
        ("SHARE ROW EXCLUSIVE", TableMode::ShareRowExclusive),
        ("EXCLUSIVE", TableMode::Exclusive),
        ("ACCESS EXCLUSIVE", TableMode::AccessExclusive),
    ];
}

/// A statement of a set-up that changes what the database has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SchemaChange {
    CreateTable {
        name: SmolStr,
        if_not_exists: bool,
        changes: Vec<TableChange>,
    },
    AlterTable {
        name: SmolStr,
        if_exists: bool,
        changes: Vec<TableChange>,
    },
    /// Of tables, indexes, sequences or types.
    Drop {
        names: Vec<SmolStr>,
        if_exists: bool,
    },
    Truncate {
        names: Vec<SmolStr>,
        restarts_sequences: bool,
    },
    Sequence {
        name: SmolStr,
        options: SequenceOptions,
        is_new: bool,
    },
    Enum {
        name: SmolStr,
        labels: Vec<SmolStr>,
    },
    AddLabel {
        name: SmolStr,
        label: SmolStr,
        before: Option<SmolStr>,
        after: Option<SmolStr>,
    },
    /// A view, a domain or another object of this `kind` that no statement of the subset may use.
    Unmodelled {
        name: SmolStr,
        kind: &'static str,
    },
    Extension(SmolStr),
    /// CREATE SCHEMA. The model keeps all tables in one.
    Namespace,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TableChange {
    AddColumn {
        name: SmolStr,
        kind: TypeName,
        if_not_exists: bool,
    },
    Column(SmolStr, ColumnChange),
    AddIndex(IndexDef),
    AddCheck {
        name: Option<SmolStr>,
        condition: Expr,
    },
    AddForeignKey(ForeignKeyDef),
    DropConstraint {
        name: SmolStr,
        if_exists: bool,
    },
    Rename(SmolStr),
    /// It gets something that the model does not run, which bears on its writes or on its reads too.
    Unmodelled {
        what: SmolStr,
        bears_on_reads: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ColumnChange {
    Nullable(bool),
    Default(Option<Expr>),
    Generated(Expr),
    Identity {
        is_always: bool,
        options: SequenceOptions,
    },
    Type(TypeName),
    Rename(SmolStr),
    Drop,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SequenceOptions {
    pub name: Option<SmolStr>,
    pub kind: Option<TypeName>,
    pub start: Option<i64>,
    pub restart: Option<Option<i64>>,
    pub increment: Option<i64>,
    pub min: Option<i64>,
    pub max: Option<i64>,
    pub cycles: Option<bool>,
    pub cache: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndexDef {
    pub name: Option<SmolStr>,
    pub rule: IndexRule,
    pub parts: Vec<Expr>,
    /// The columns after INCLUDE.
    pub included: Vec<SmolStr>,
    pub predicate: Option<Expr>,
    pub timing: Timing,
}

/// What an index forbids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IndexRule {
    Nothing,
    Primary,
    Unique {
        nulls_collide: bool,
    },
    /// Two rows for which each part's operator holds.
    Exclusion(Vec<SmolStr>),
}

/// When a constraint is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Timing {
    #[default]
    Immediate,
    /// At the end of the statement, unless SET CONSTRAINTS says otherwise.
    Deferrable,
    Deferred,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ForeignKeyDef {
    pub name: Option<SmolStr>,
    pub columns: Vec<SmolStr>,
    pub parent: SmolStr,
    /// With none, it refers to the primary key.
    pub parent_columns: Vec<SmolStr>,
    pub on_delete: Reaction,
    pub on_update: Reaction,
    pub timing: Timing,
}

/// What becomes of the children of a parent row whose key goes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reaction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}
