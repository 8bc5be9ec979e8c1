//! What an import does otherwise for PostgreSQL.

pub(super) mod dump;
pub(super) mod locks;
pub(super) mod spelling;
