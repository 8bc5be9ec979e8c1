//! Recognises the other database's dialect, to explain why a statement was refused.

use sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::tokens::{is_word, starts_with};

use crate::sql::Dialect;

#[rustfmt::skip]
const OF_MYSQL: [&str; 20] = [
    "AUTO_INCREMENT", "ON DUPLICATE KEY", "INSERT IGNORE", "REPLACE INTO", "LOCK IN SHARE MODE", "ENGINE", "UNSIGNED", "UNIQUE KEY",
    "ON UPDATE CURRENT_TIMESTAMP", "STRAIGHT_JOIN", "FORCE INDEX", "USE INDEX", "LOCK TABLES", "UNLOCK TABLES", "DIV", "SEPARATOR",
    "WITH CONSISTENT SNAPSHOT", "SESSION TRANSACTION", "DEFAULT CHARSET", "DELIMITER",
];

const OF_POSTGRESQL: [&str; 32] = [
    "SMALLSERIAL",
    "UUID PRIMARY KEY",
    "DEFERRABLE",
    "EXCLUDE USING",
    "CREATE TYPE",
    "SET CONSTRAINTS",
    "ON CONFLICT",
    "RETURNING",
    "ILIKE",
    "DISTINCT ON",
    "IS DISTINCT FROM",
    "IS NOT DISTINCT FROM",
    "NULLS FIRST",
    "NULLS LAST",
    "FOR NO KEY UPDATE",
    "FOR KEY SHARE",
    "BIGSERIAL",
    "JSONB",
    "BYTEA",
    "TIMESTAMPTZ",
    "WITH TIME ZONE",
    "WITHOUT TIME ZONE",
    "AS IDENTITY",
    "CHARACTER VARYING",
    "NEXTVAL",
    "GEN_RANDOM_UUID",
    "CREATE SEQUENCE",
    "CREATE EXTENSION",
    "OWNER TO",
    "SEARCH_PATH",
    "STATEMENT_TIMEOUT",
    "SET LOCAL LOCK_TIMEOUT",
];

/// The first thing in a statement that only this dialect has.
pub fn mark(tokens: &[TokenWithSpan], dialect: Dialect) -> Option<String> {
    let phrase = |phrases: &[&str], at: usize| {
        let phrase = phrases
            .iter()
            .find(|phrase| starts_with(&tokens[at..], phrase))?;
        Some((*phrase).to_owned())
    };
    (0..tokens.len()).find_map(|at| match &tokens[at].token {
        other if dialect == Dialect::Mysql => match other.to_string().starts_with('`') {
            true => Some("a name in backticks".to_owned()),
            false => phrase(&OF_MYSQL, at),
        },
        Token::DoubleColon => Some("a cast with ::".to_owned()),
        Token::Word(word) if word.value.to_lowercase().starts_with("pg_") => {
            Some(word.value.clone())
        }
        Token::Word(_) => phrase(&OF_POSTGRESQL, at),
        Token::SingleQuotedString(text)
            if at > 0
                && is_word(tokens.get(at - 1), "INTERVAL")
                && text.contains(char::is_alphabetic) =>
        {
            Some(format!("INTERVAL '{text}'"))
        }
        _ => None,
    })
}

/// `$1`, which MySQL would take for a column.
pub fn is_placeholder(word: &Word) -> bool {
    let number = word
        .value
        .strip_prefix('$')
        .filter(|_| word.quote_style.is_none());
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}
