//! Advisory locks, and the locking clauses that `sqlparser` lacks.

use std::sync::LazyLock;

use locklab_models::servers::database::{Dialect, syntax};
use regex::{Captures, Regex};

use super::super::logs::pattern;
use super::super::sessions::NamedLock;
use super::super::shape::FOR_EVER;
use crate::advice::sql::Sql;

/// The lock that the end of its transaction releases.
pub(in super::super) const OF_A_TRANSACTION: &str = "advisory-xact-lock";

static CLAUSE: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"(?:"[^"]+"|\w+)"#;
    pattern(&format!(
        r"(?i)\bFOR (?:NO KEY UPDATE|KEY SHARE|UPDATE|SHARE)\b(?: OF {name}(?: ?, ?{name})*)?"
    ))
});

/// A statement that only takes or releases an exclusive advisory lock, whose key is made of constants.
pub(in super::super) fn advisory(statement: &str) -> Option<NamedLock> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?is)^(?:\s|/\*.*?\*/)*select\s+(?:(?:\*|1)\s+from\s+)?(?:pg_catalog\.)?",
            r#"pg_(try_)?advisory_(lock|xact_lock|unlock)\s*\((.*)\)(?:[\s\w:";]|/\*.*?\*/)*$"#
        ))
    });
    static PART: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)'((?:[^']|'')*)'|(-?\b\d+)\b|\b(from|select)\b"));
    let call = CALL
        .captures(statement)
        .filter(|call| !call[3].contains("advisory_"))?;
    let parts = PART
        .captures_iter(&call[3])
        .map(|part| Some(part.get(1).or(part.get(2))?.as_str()));
    let verb = call[2].to_lowercase();
    Some(NamedLock {
        name: if verb == "xact_lock" {
            OF_A_TRANSACTION
        } else {
            "advisory-lock"
        },
        key: parts.collect::<Option<Vec<_>>>()?.join(":"),
        takes: verb != "unlock",
        wait_seconds: Some(if call.get(1).is_some() { 0 } else { FOR_EVER }),
    })
}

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
