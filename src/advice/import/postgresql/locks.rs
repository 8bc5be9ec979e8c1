//! The locking clauses that `sqlparser` lacks, and the locks of a session.

use std::sync::LazyLock;

use locklab_models::servers::database::{Dialect, syntax};
use regex::{Captures, Regex};

use super::super::words::pattern;
use crate::advice::sql::Sql;

static CLAUSE: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"(?:"[^"]+"|\w+)"#;
    pattern(&format!(
        r"(?i)\bFOR (?:NO KEY UPDATE|KEY SHARE|UPDATE|SHARE)\b(?: OF {name}(?: ?, ?{name})*)?"
    ))
});

/// The tree of a shape, with FOR UPDATE for each locking clause.
pub(in super::super) fn tree(shape: &str) -> Option<Sql> {
    syntax(
        &CLAUSE.replace_all(shape, "FOR UPDATE"),
        Dialect::Postgresql,
    )
    .map(Sql)
}

/// Gives what was printed from a [`tree`] its shape's own locking clauses.
pub(in super::super) fn with_clauses_of(shape: &str, printed: &str) -> String {
    let mut own = CLAUSE.find_iter(shape);
    let restored = CLAUSE.replace_all(printed, |plain: &Captures<'_>| {
        own.next()
            .map_or(&plain[0], |clause| clause.as_str())
            .to_owned()
    });
    restored.into_owned()
}

/// Whether a statement takes an advisory lock that outlasts its transaction.
pub(in super::super) fn locks_its_session(statement: &str) -> bool {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\bpg_(try_)?advisory_lock(_shared)?\s*\("));
    CALL.is_match(statement)
}
