//! Recognises, by their first words, the statements of a dump that need no parsing.

use smol_str::SmolStr;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Result;
use super::tokens::{find, is_word, starts_with};
use crate::sql::collation::Collation;
use crate::sql::tree::{Alteration, Definition, Routine};

const SKIPPED: [&str; 18] = [
    "USE",
    "CREATE DATABASE",
    "CREATE SCHEMA",
    "ALTER DATABASE",
    "DROP DATABASE",
    "DROP SCHEMA",
    "LOCK TABLES",
    "LOCK TABLE",
    "UNLOCK TABLES",
    "DROP VIEW",
    "CREATE FULLTEXT INDEX",
    "CREATE SPATIAL INDEX",
    "CREATE USER",
    "GRANT",
    "FLUSH",
    "ANALYZE TABLE",
    "OPTIMIZE TABLE",
    "SET CHARACTER SET",
];
pub const ROUTINES: [&str; 4] = ["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"];

pub fn definition(tokens: &[TokenWithSpan]) -> Option<Result<Definition>> {
    with_a_collation(tokens).or_else(|| without_options(tokens).map(Ok))
}

/// One that gives a database or a table its character set or its collation.
fn with_a_collation(tokens: &[TokenWithSpan]) -> Option<Result<Definition>> {
    let begins = |phrases: &[&str], tokens| phrases.iter().any(|words| starts_with(tokens, words));
    let is_database = begins(
        &[
            "CREATE DATABASE",
            "CREATE SCHEMA",
            "ALTER DATABASE",
            "ALTER SCHEMA",
        ],
        tokens,
    );
    let options = [
        "CONVERT TO",
        "DEFAULT",
        "CHARSET",
        "CHARACTER SET",
        "COLLATE",
    ];
    let is_table = starts_with(tokens, "ALTER TABLE")
        && begins(&options, tokens.get(3..)?)
        && tokens.iter().all(|token| token.token != Token::Comma);
    if !is_database && !is_table {
        return None;
    }
    let option = |words| {
        let name = tokens[find(tokens, words)?.end..]
            .iter()
            .find(|token| token.token != Token::Eq)?;
        let name = name.to_string().trim_matches(['\'', '"', '`']).to_owned();
        name.chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
            .then_some(name)
    };
    let (collation, spelled) = match option("COLLATE") {
        Some(name) => (Collation::named(&name), format!("COLLATE {name}")),
        None => option("CHARACTER SET")
            .or_else(|| option("CHARSET"))
            .map(|name| (Ok(Collation::of_charset(&name)), format!("CHARSET {name}")))?,
    };
    let table = word(&tokens[2]).unwrap_or_default();
    Some(collation.map(|collation| match is_database {
        true => Definition::Database {
            collation,
            spelled: spelled.into(),
        },
        false => Definition::Alter {
            table,
            changes: vec![Alteration::Collate {
                collation,
                converts: starts_with(&tokens[3..], "CONVERT TO"),
            }],
        },
    }))
}

fn without_options(tokens: &[TokenWithSpan]) -> Option<Definition> {
    let skipped = |words: &str| Some(Definition::Skipped(words.into()));
    if let Some(words) = SKIPPED.iter().find(|words| starts_with(tokens, words)) {
        return skipped(words);
    }
    if starts_with(tokens, "ALTER TABLE") {
        // Only if that is all that it does.
        if tokens.iter().any(|token| token.token == Token::Comma) {
            return None;
        }
        let name_length = if tokens.get(3)?.token == Token::Period {
            3
        } else {
            1
        };
        let mut change = tokens.get(2 + name_length..)?.to_vec();
        change.retain(|token| token.token != Token::Eq);
        let idle = [
            "DISABLE KEYS",
            "ENABLE KEYS",
            "ENGINE InnoDB",
            "COMMENT",
            "ROW_FORMAT",
            "FORCE",
        ];
        return skipped(idle.into_iter().find(|words| starts_with(&change, words))?);
    }
    if starts_with(tokens, "SET")
        && tokens
            .iter()
            .take(5)
            .any(|token| is_word(Some(token), "GTID_PURGED"))
    {
        return skipped("SET GTID_PURGED");
    }
    let is_routine = |token| ROUTINES.iter().any(|kind| is_word(token, kind));
    if starts_with(tokens, "DROP") && is_routine(tokens.get(1)) {
        return Some(Definition::DropRoutine(name(&tokens[2..])?));
    }
    if !starts_with(tokens, "CREATE") {
        return None;
    }
    // A DEFINER or an ALGORITHM may come first.
    let others = ["TABLE", "INDEX", "VIEW"];
    let kind = tokens.iter().position(|token| {
        is_routine(Some(token)) || others.iter().any(|kind| is_word(Some(token), kind))
    })?;
    if is_word(tokens.get(kind), "VIEW") {
        return skipped("CREATE VIEW");
    }
    is_routine(tokens.get(kind))
        .then(|| routine(&tokens[kind..]))?
        .map(Definition::Routine)
}

fn routine(tokens: &[TokenWithSpan]) -> Option<Routine> {
    let mut on = None;
    if is_word(tokens.first(), "TRIGGER") {
        on = Some(name(&tokens[find(tokens, "ON")?.end..])?);
    }
    let body = find(tokens, "FOR EACH ROW").map_or(tokens, |head| &tokens[head.end..]);
    let mut writes = Vec::new();
    for (at, verb) in body.iter().enumerate() {
        if !["INSERT", "REPLACE", "UPDATE", "DELETE", "TRUNCATE"]
            .iter()
            .any(|word| is_word(Some(verb), word))
        {
            continue;
        }
        let is_past_tables = |token: &TokenWithSpan| {
            matches!(token.token, Token::SemiColon | Token::LParen)
                || ["SET", "WHERE", "VALUES", "SELECT"]
                    .iter()
                    .any(|word| is_word(Some(token), word))
        };
        writes.extend(
            body[at + 1..]
                .iter()
                .take_while(|token| !is_past_tables(token))
                .filter_map(word),
        );
    }
    let kind = word(&tokens[0])?.to_lowercase().into();
    Some(Routine {
        kind,
        name: name(&tokens[1..])?,
        on,
        writes,
    })
}

fn word(token: &TokenWithSpan) -> Option<SmolStr> {
    match &token.token {
        Token::Word(word) => Some(word.value.as_str().into()),
        _ => None,
    }
}

/// The name that the tokens begin with, after any `IF EXISTS` and without its schema.
fn name(tokens: &[TokenWithSpan]) -> Option<SmolStr> {
    let condition = ["IF NOT EXISTS", "IF EXISTS"]
        .into_iter()
        .find(|words| starts_with(tokens, words));
    match &tokens[condition.map_or(0, |words| words.split(' ').count())..] {
        [_, dot, name, ..] if dot.token == Token::Period => word(name),
        rest => word(rest.first()?),
    }
}
