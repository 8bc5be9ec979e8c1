//! The subset's syntax. Whatever can be said with these types, the model can run.

mod definition;
mod expr;
mod postgresql;

use smol_str::SmolStr;

pub use self::definition::*;
pub use self::expr::*;
pub use self::postgresql::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    Select(Select),
    /// `SELECT ... INTO @a`, or `SET @a = ...`.
    Store {
        select: Select,
        variables: Vec<Variable>,
        by_set: bool,
    },
    Insert(Insert),
    Modify(Modify),
    NamedLock {
        call: NamedLockCall,
        args: Vec<Expr>,
        label: SmolStr,
        /// What the statement makes of the answer, which it has as one more parameter. With none, that is its result.
        rest: Option<Box<Command>>,
    },
    Control(Control),
    Define(Definition),
}

impl Command {
    pub fn may_allow_dirty_reads(&self) -> bool {
        match self {
            Command::Control(Control::SetTransaction { isolation, .. }) => {
                *isolation == Some(Isolation::ReadUncommitted)
            }
            Command::Control(Control::Set(assignments)) => assignments
                .iter()
                .any(|(variable, _)| *variable == Variable::System(Setting::Isolation)),
            _ => false,
        }
    }

    pub fn column_names(&self) -> Vec<SmolStr> {
        match self {
            Command::Select(select) => select.labels(),
            Command::NamedLock {
                rest: Some(rest), ..
            } => rest.column_names(),
            Command::NamedLock { label, .. }
            | Command::Control(Control::Utility(Utility::Show(label))) => vec![label.clone()],
            Command::Insert(Insert { returning, .. })
            | Command::Modify(Modify { returning, .. }) => {
                returning.iter().map(|item| item.label.clone()).collect()
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NamedLockCall {
    Get,
    Release,
    ReleaseAll,
    IsFree,
    IsUsed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    Begin {
        isolation: Option<Isolation>,
        read_only: Option<bool>,
        deferrable: Option<bool>,
        snapshot: bool,
    },
    Commit,
    Rollback,
    Savepoint(SmolStr),
    RollbackTo(SmolStr),
    Release(SmolStr),
    SetTransaction {
        session: bool,
        isolation: Option<Isolation>,
        read_only: Option<bool>,
        deferrable: Option<bool>,
    },
    Set(Vec<(Variable, Expr)>),
    Utility(Utility),
}

/// The system variables that the model knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Setting {
    Autocommit,
    LockWaitTimeout,
    WaitTimeout,
    Isolation,
    SqlMode,
    ForeignKeyChecks,
    TimeZone,
    GroupConcatLength,
    /// One that changes nothing that is modelled, such as a character set.
    Inert,
}

impl Setting {
    /// Whether the model can follow it when it is set to this text.
    pub fn takes(self, text: &str) -> bool {
        let text = text.to_uppercase();
        match self {
            Setting::Isolation => Isolation::named(&text).is_some(),
            Setting::TimeZone => {
                ["+00:00", "+0:00", "-00:00", "UTC", "SYSTEM"].contains(&text.as_str())
            }
            // These change how a statement is read.
            Setting::SqlMode => ![
                "ANSI",
                "PIPES_AS_CONCAT",
                "NO_BACKSLASH_ESCAPES",
                "HIGH_NOT_PRECEDENCE",
                "NO_UNSIGNED_SUBTRACTION",
            ]
            .iter()
            .any(|mode| text.contains(mode)),
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
    #[default]
    RepeatableRead,
    Serializable,
}

impl Isolation {
    /// As `transaction_isolation` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Isolation::ReadUncommitted => "READ-UNCOMMITTED",
            Isolation::ReadCommitted => "READ-COMMITTED",
            Isolation::RepeatableRead => "REPEATABLE-READ",
            Isolation::Serializable => "SERIALIZABLE",
        }
    }

    pub fn named(name: &str) -> Option<Isolation> {
        use Isolation::{ReadCommitted, ReadUncommitted, RepeatableRead, Serializable};
        let mut all = [ReadUncommitted, ReadCommitted, RepeatableRead, Serializable].into_iter();
        all.find(|level| level.name().eq_ignore_ascii_case(name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableRef {
    pub name: SmolStr,
    pub alias: Option<SmolStr>,
    pub hints: Vec<Hint>,
}

impl TableRef {
    /// The name by which the statement refers to it.
    pub fn called(&self) -> &SmolStr {
        self.alias.as_ref().unwrap_or(&self.name)
    }
}

/// `USE INDEX`, `FORCE INDEX` or `IGNORE INDEX`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hint {
    pub kind: HintKind,
    pub indexes: Vec<SmolStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HintKind {
    Use,
    Force,
    Ignore,
}

/// What stands in FROM.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Table(TableRef),
    /// The rows of each part in turn. A UNION is a SELECT from one of these.
    Derived {
        parts: Vec<Select>,
        alias: SmolStr,
        /// With none, they have the labels of the first part.
        columns: Vec<SmolStr>,
        /// It sees the tables to its left.
        is_lateral: bool,
    },
    Join(Box<Join>),
}

impl Source {
    /// The tables that it joins, from left to right.
    pub fn tables(&self) -> Vec<&TableRef> {
        match self {
            Source::Table(table) => vec![table],
            Source::Derived { .. } => Vec::new(),
            Source::Join(join) => [join.left.tables(), join.right.tables()].concat(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Join {
    pub left: Source,
    pub right: Source,
    pub kind: JoinKind,
    pub on: Option<Expr>,
    pub using: Vec<SmolStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JoinKind {
    Inner,
    /// An inner join that reads its left side first.
    Straight,
    Left,
    Right,
}

/// Which rows a statement is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Search {
    pub from: Option<Source>,
    /// `SELECT STRAIGHT_JOIN`: the tables are read in the order written.
    pub straight: bool,
    pub filter: Option<Expr>,
    pub order: Vec<Order>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Order {
    pub by: Expr,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Select {
    pub items: Vec<Item>,
    pub distinct: bool,
    pub distinct_on: Vec<Expr>,
    pub search: Search,
    pub group: Vec<Expr>,
    pub having: Option<Expr>,
    pub locks: Vec<LockClause>,
}

impl Select {
    /// `SELECT * FROM (parts)`.
    pub fn over(parts: Vec<Select>) -> Select {
        let alias = SmolStr::default();
        Select {
            items: vec![Item {
                expr: Expr::Wildcard(None),
                label: "*".into(),
            }],
            search: Search {
                from: Some(Source::Derived {
                    parts,
                    alias,
                    columns: Vec::new(),
                    is_lateral: false,
                }),
                ..Search::default()
            },
            ..Select::default()
        }
    }

    fn labels(&self) -> Vec<SmolStr> {
        match &self.search.from {
            Some(Source::Derived { parts, alias, .. }) if alias.is_empty() => parts[0].labels(),
            _ => self.items.iter().map(|item| item.label.clone()).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub expr: Expr,
    pub label: SmolStr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LockClause {
    pub locking: Locking,
    /// FOR NO KEY UPDATE in place of FOR UPDATE, or FOR KEY SHARE in place of FOR SHARE.
    pub is_weaker: bool,
    /// The tables after OF. With none, it is for all.
    pub of: Vec<SmolStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Locking {
    pub exclusive: bool,
    pub if_locked: IfLocked,
}

impl Locking {
    pub const SHARED: Locking = Locking {
        exclusive: false,
        if_locked: IfLocked::Wait,
    };
    pub const EXCLUSIVE: Locking = Locking {
        exclusive: true,
        if_locked: IfLocked::Wait,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IfLocked {
    Wait,
    Fail,
    Skip,
}

/// INSERT or REPLACE.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Insert {
    pub table: SmolStr,
    pub columns: Vec<Name>,
    /// Empty if there is a `select`.
    pub rows: Vec<Vec<Expr>>,
    pub select: Option<Select>,
    pub ignore: bool,
    pub replace: bool,
    /// The assignments of ON DUPLICATE KEY UPDATE, or of DO UPDATE.
    pub on_duplicate: Vec<(Name, Expr)>,
    pub on_conflict: Option<Box<OnConflict>>,
    pub alias: Option<SmolStr>,
    /// OVERRIDING SYSTEM VALUE.
    pub overrides_identity: bool,
    pub returning: Vec<Item>,
}

/// An UPDATE, or with no assignments a DELETE. PostgreSQL's changes the first table of its search.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Modify {
    pub search: Search,
    pub assignments: Vec<(Name, Expr)>,
    /// The tables that a DELETE lists before FROM.
    pub deleted: Vec<SmolStr>,
    pub returning: Vec<Item>,
    pub ignore: bool,
}
