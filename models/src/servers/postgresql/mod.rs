//! PostgreSQL 18, taking SQL text. `docs/reference/postgresql.md` lists the subset and the rules.
//!
//! A statement is bound to the `schema` (`plan`), and run (`exec`) on row versions (`storage`) under
//! `row_locks`, other `locks` and the checks of `serializable`. `server` adds time and races.

mod astray;
mod collation;
mod control;
mod deadlock;
mod describe;
mod exec;
mod functions;
mod locks;
mod plan;
mod pooler;
mod row_locks;
mod rows;
mod schema;
mod serializable;
mod server;
mod session;
mod settings;
mod setup;
mod show;
mod storage;
mod transaction;
mod types;
mod wire;

pub(super) use self::plan::Plans;
pub use self::server::Postgresql;
