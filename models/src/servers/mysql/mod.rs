//! MySQL 8.4 with InnoDB, taking SQL text. `docs/sql.md` lists the subset and the locking rules.
//!
//! A statement is parsed once (`sql`), bound once to each schema (`plan`), and run (`exec`) on
//! indexes, row versions and a lock table (`innodb`). `server` adds sessions, time and races.

mod describe;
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
mod statement;
#[cfg(test)]
mod tests;
mod unguarded;

pub use describe::{ColumnInfo, ColumnKind, ForeignKeyInfo, TableInfo};
pub use exec::PlanTaken;
pub use message::{Committed, Params, Query, Reply, RowChange, RowChanges};
pub use races::Stalled;
pub use server::Mysql;
pub use show::RowLock;
pub use statement::{Statement, Verb};

pub use crate::sql;
pub use crate::sql::functions::binary::{bytes as bytes_of_text, text as text_of_bytes};
pub use crate::sql::{
    DateTime, Decimal, Double, ErrorCode, Json, Row, Rows, SqlError, Time, Value,
};
