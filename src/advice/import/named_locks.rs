//! The locks that a database keeps by name: `GET_LOCK`, and advisory locks.

use std::sync::LazyLock;

use regex::Regex;

use super::words::pattern;

/// The `wait_seconds` of a wait with no limit.
pub(super) const FOR_EVER: u64 = u64::MAX;

/// The lock that the end of its transaction releases.
pub(super) const OF_A_TRANSACTION: &str = "advisory-xact-lock";

/// A statement that takes or releases a lock which the database keeps by name.
pub(super) struct NamedLock {
    /// In the catalogue.
    pub name: &'static str,
    pub key: String,
    pub takes: bool,
    pub wait_seconds: Option<u64>,
}

pub(super) fn named_lock(statement: &str) -> Option<NamedLock> {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?is)^(?:\s|/\*.*?\*/)*(?:select|do)\s+(?:(?:coalesce|ifnull)\s*\(\s*)?",
            r#"(get|release)_lock\s*\(\s*['"](.*?)['"]\s*(?:,\s*(\d+))?"#
        ))
    });
    let Some(found) = NAMED.captures(statement) else {
        return advisory(statement);
    };
    Some(NamedLock {
        name: "named-lock",
        key: found[2].to_owned(),
        takes: found[1].eq_ignore_ascii_case("get"),
        wait_seconds: found.get(3).and_then(|wait| wait.as_str().parse().ok()),
    })
}

/// A statement that only takes or releases an exclusive advisory lock, whose key is made of constants.
fn advisory(statement: &str) -> Option<NamedLock> {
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
