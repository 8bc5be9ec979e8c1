//! The databases that locklab models, each with its own SQL.

use std::fmt;

/// A database, and so a dialect of SQL: what the setting `database` names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dialect {
    /// MySQL 8.4 with InnoDB.
    #[default]
    Mysql,
    /// PostgreSQL 18.
    Postgresql,
}

impl Dialect {
    /// Each of them.
    pub const ALL: [Dialect; 2] = [Dialect::Mysql, Dialect::Postgresql];

    /// As the setting takes it.
    pub fn name(self) -> &'static str {
        match self {
            Dialect::Mysql => "mysql",
            Dialect::Postgresql => "postgresql",
        }
    }

    /// The product and the version that the model follows.
    pub fn release(self) -> &'static str {
        match self {
            Dialect::Mysql => "MySQL 8.4",
            Dialect::Postgresql => "PostgreSQL 18",
        }
    }

    /// The one that it is not.
    pub fn other(self) -> Dialect {
        match self {
            Dialect::Mysql => Dialect::Postgresql,
            Dialect::Postgresql => Dialect::Mysql,
        }
    }

    /// A name in quotes, so that it keeps its case and may be a keyword.
    pub fn quote(self, name: &str) -> String {
        let mark = match self {
            Dialect::Mysql => "`",
            Dialect::Postgresql => "\"",
        };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    /// Its rules for `sqlparser`.
    pub fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Dialect::Mysql => &sqlparser::dialect::MySqlDialect {},
            Dialect::Postgresql => &sqlparser::dialect::PostgreSqlDialect {},
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Dialect::Mysql => "MySQL",
            Dialect::Postgresql => "PostgreSQL",
        })
    }
}
