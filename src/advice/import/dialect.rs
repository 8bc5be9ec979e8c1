//! Tells which database a log is of.

use std::sync::LazyLock;

use locklab_models::servers::database::Dialect;
use regex::Regex;

use super::logs::{Event, Format};
use super::script::Script;
use super::sessions::Sessions;
use super::words::pattern;

/// The database of a server's log. That of an application's is told from its SQL and the schema's.
pub(super) fn database_of(formats: &[Format], scripts: &[Script], sessions: &Sessions) -> Dialect {
    static MYSQL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?im-u)^\s*create table (if not exists )?`|\bengine ?=|\bauto_increment\b")
    });
    static POSTGRESQL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"(?im-u)\bpg_[a-z]+|::[a-z]|\b(bigserial|serial primary key|timestamptz|jsonb|bytea|int4|int8)\b|\bnextval ?\('"#,
            r#"|\b(with(out)? time zone|as identity|character varying|on conflict|for no key update|for key share)\b"#,
            r#"|\) returning |\bfetch first |^\s*create table (if not exists )?"|^\s*create (type|extension) "#,
        ))
    });
    if formats.contains(&Format::Postgresql) {
        return Dialect::Postgresql;
    }
    let records = sessions.bursts.iter().flat_map(|burst| &burst.records);
    let statements = records.filter_map(|(_, event)| match event {
        Event::Sql(statement) => Some(statement),
        _ => None,
    });
    let definitions = sessions.definitions.iter().map(|(_, text)| text);
    let schemas = Vec::from_iter(scripts.iter().map(|script| &script.text).chain(definitions));
    // What stands in quotes is the user's data, and may be anything.
    let has_postgresqls_words = |text: &String| {
        text.split_inclusive('\'')
            .step_by(2)
            .any(|code| POSTGRESQL.is_match(code))
    };
    let is_of_mysql =
        formats.contains(&Format::General) || schemas.iter().any(|text| MYSQL.is_match(text));
    match !is_of_mysql
        && schemas
            .into_iter()
            .chain(statements)
            .any(has_postgresqls_words)
    {
        true => Dialect::Postgresql,
        false => Dialect::Mysql,
    }
}
