//! What the statements of PostgreSQL's scripts are about, and the statements that store a set-up's rows.

use std::sync::LazyLock;

use locklab_models::servers::database::{Dialect, SqlServer, TableInfo};
use regex::Regex;

use super::super::script::{Purpose, Script, Trigger};
use super::super::words::pattern;
use super::spelling::quoted;

const NAME: &str = r#"(?:"?[\w$]+"?\.)?"?([\w$-]+)"#;

/// What a statement does, and to which table, type or sequence. `None` if no run depends on it.
pub(in super::super) fn purpose(statement: &str) -> Option<(Purpose, &str)> {
    #[rustfmt::skip]
    const OPENINGS: [(Purpose, &str); 5] = [
        (Purpose::Table, r"(?:create\s+(?:unlogged\s+)?|alter\s+)table\s|create\s+(?:unique\s+)?index\s(?:.*?\s)??on\s"),
        (Purpose::Shared, r"(?:create|alter)\s+(?:type|sequence|domain|extension)\s"),
        (Purpose::Rows, r"(?:copy|insert\s+into|update|delete\s+from)\s"),
        (Purpose::Sequence, r"select\s+(?:pg_catalog\.)?setval\s*\((?:pg_get_serial_sequence\()?'"),
        (Purpose::Drop, r"drop\s+(?:table|sequence|type)\s"),
    ];
    static PATTERNS: LazyLock<[(Purpose, Regex); 5]> = LazyLock::new(|| {
        OPENINGS.map(|(purpose, opening)| {
            let options = r"\s*(?:if\s+(?:not\s+)?exists\s+)?(?:only\s+)?";
            (
                purpose,
                pattern(&format!(
                    r#"(?is)^(?:{opening}){options}{NAME}"?(\s+owner\s+to\b)?"#
                )),
            )
        })
    });
    PATTERNS.iter().find_map(|(purpose, opening)| {
        let found = opening
            .captures(statement)
            .filter(|found| found.get(2).is_none())?;
        Some((*purpose, found.get(1)?.as_str()))
    })
}

/// One for each verb of each trigger or rule.
pub(in super::super) fn triggers(script: &Script) -> Vec<Trigger> {
    static TRIGGER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r#"(?i)\b(?:trigger|rule)\s+{NAME}"?\s+(?:before|after|as\s+on)\s+([^;]*?)\s+(?:on|to)\s+{NAME}"#
        ))
    });
    let mut triggers = Vec::new();
    for (_, [name, events, table]) in TRIGGER
        .captures_iter(&script.text)
        .map(|found| found.extract())
    {
        let verbs = ["insert", "update", "delete"].into_iter();
        triggers.extend(
            verbs
                .filter(|verb| events.to_lowercase().contains(verb))
                .map(|verb| Trigger {
                    name: name.to_owned(),
                    verb: verb.to_owned(),
                    table: table.to_owned(),
                }),
        );
    }
    triggers
}

/// Whether a definition can wait until the rows are there, so that tables may refer to each other.
pub(in super::super) fn adds_a_foreign_key(definition: &str) -> bool {
    static ADDS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)^alter\s+table\s[^(,]*\sadd\s+(constraint\s+\S+\s+)?foreign\s+key\b")
    });
    ADDS.is_match(definition)
}

/// The end of an INSERT that replaces the rows with the same primary key.
pub(in super::super) fn replacing(table: &TableInfo) -> String {
    let name = |nth: usize| Dialect::Postgresql.quote(&table.columns[nth].name);
    let others = (0..table.columns.len())
        .filter(|nth| !table.primary_key.contains(nth) && !table.columns[*nth].is_computed);
    let assignments = Vec::from_iter(others.map(|nth| format!("{0} = excluded.{0}", name(nth))));
    if table.primary_key.is_empty() || assignments.is_empty() {
        return " ON CONFLICT DO NOTHING".to_owned();
    }
    let key = Vec::from_iter(table.primary_key.iter().copied().map(name));
    format!(
        " ON CONFLICT ({}) DO UPDATE SET {}",
        key.join(", "),
        assignments.join(", ")
    )
}

/// The statement that moves a table's sequence past its ids, since a row that brings its own id does not.
pub(in super::super) fn sequence_past_ids(server: &SqlServer, table: &TableInfo) -> Option<String> {
    let (SqlServer::Postgresql(server), Some(column)) = (server, table.auto_increment) else {
        return None;
    };
    let quote = |name: &str| Dialect::Postgresql.quote(name);
    let sequence = quoted(&quote(&server.sequence_of(&table.name, column)?));
    Some(format!(
        "SELECT setval({sequence}, GREATEST(nextval({sequence}), (SELECT max({}) + 1 FROM {})), false)",
        quote(&table.columns[column].name),
        quote(&table.name)
    ))
}
