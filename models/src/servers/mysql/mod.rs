//! MySQL 8.4 with InnoDB, taking SQL text. `docs/sql.md` lists the subset and the locking rules.
//!
//! A statement is parsed once (`sql`), bound once to each schema (`plan`), and run (`exec`) on
//! indexes, row versions and a lock table (`innodb`). `server` adds sessions, time and races.

mod describe;
mod error;
mod exec;
mod facts;
mod fingerprint;
mod innodb;
mod inspect;
mod message;
mod named;
mod parts;
mod plan;
mod races;
mod replica;
mod role;
mod server;
mod session;
mod settings;
mod setup;
mod show;
mod sql;
mod statement;
#[cfg(test)]
mod tests;
mod unguarded;

pub use describe::{ColumnInfo, ColumnKind, ForeignKeyInfo, TableInfo};
pub use error::{ErrorCode, SqlError};
pub use exec::PlanTaken;
pub use message::{Committed, Params, Query, Reply, Row, RowChange, RowChanges, Rows};
pub use races::Stalled;
pub use server::Mysql;
pub use show::RowLock;
pub use sql::datetime::DateTime;
pub use sql::decimal::Decimal;
pub use sql::double::Double;
pub use sql::json::Json;
pub use sql::time::Time;
pub use sql::value::Value;
pub use statement::{Statement, Verb};

pub use crate::sql;
