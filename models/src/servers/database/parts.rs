//! Which statements commute, for exhaustive search.
//!
//! One that only prepares its session commutes with those of all others. A read that locks nothing
//! commutes with all but a commit. Every other statement conflicts with its like.

use locklab_sim::ConnId;

use super::Query;
use crate::sql::tree::{Command, Control};

#[derive(Hash)]
pub enum Part {
    Session(ConnId),
    /// All locks, and all rows with their open changes.
    Storage,
    /// What a new snapshot sees.
    Commits,
    /// Whether anything is left to purge. Any statement may then set that off.
    Garbage,
}

/// Whether it opens a transaction or sets up the next, and leaves the storage alone.
pub fn only_prepares(query: &Query) -> bool {
    !query.statement.probes_locks()
        && matches!(
            query.statement.command(),
            Command::Control(
                Control::Begin {
                    snapshot: false,
                    ..
                } | Control::SetTransaction { .. }
            )
        )
}
