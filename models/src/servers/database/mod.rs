//! What the models of MySQL and PostgreSQL have in common: statements, messages, and the server that is
//! either.

mod deadlock;
mod describe;
mod facts;
mod message;
pub(super) mod parts;
pub(super) mod races;
mod role;
mod server;
mod statement;
mod unguarded;

pub use deadlock::Deadlock;
pub use describe::{ColumnInfo, ColumnKind, ForeignKeyInfo, TableInfo};
pub use message::{Committed, Params, Query, Reply, RowChange, RowChanges};
pub use races::{PlanTaken, Stalled};
pub use server::SqlServer;
pub use statement::{Statement, Verb};

pub use crate::sql;
pub use crate::sql::parse::syntax;
pub use crate::sql::{
    DateTime, Decimal, Dialect, Double, ErrorClass, ErrorCode, Json, Row, Rows, SqlError, Time,
    Value, sqlstate,
};
