//! MySQL 8.4 with InnoDB, taking SQL text. `docs/reference/sql.md` lists the subset and the locking rules.
//!
//! A statement is parsed once (`sql`), bound once to each schema (`plan`), and run (`exec`) on
//! indexes, row versions and a lock table (`innodb`). `server` adds sessions, time and races.

mod describe;
mod exec;
mod fingerprint;
mod innodb;
mod inspect;
mod named;
mod parts;
mod plan;
mod replica;
mod server;
mod session;
mod settings;
mod setup;
mod show;
#[cfg(test)]
mod tests;
mod unguarded;

pub use super::database::*;
pub use crate::sql::functions::binary::{bytes as bytes_of_text, text as text_of_bytes};
pub use server::Mysql;
pub use show::RowLock;

pub(super) use self::plan::{
    Plan, on_its_own,
    schema::{Schema, same_name},
};
