//! Recognises statements that follow one another with no `;` between them.

use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{NESTING_MAX, tokens};
use crate::sql::SqlError;

const VERBS: [&str; 14] = [
    "SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "TRUNCATE",
    "SET", "BEGIN", "START", "COMMIT", "ROLLBACK",
];
/// Each try parses all that comes before.
const TRIES_MAX: usize = 8;

/// For a text that cannot be read: whether that is because a second statement begins in it.
pub fn missing_semicolon(text: &str) -> Option<SqlError> {
    let all = tokens::tokenize(text, crate::sql::Dialect::Mysql).ok()?;
    let mut depth = 0;
    let starts = all.iter().enumerate().filter_map(|(at, token)| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        let verb = VERBS.iter().find(|verb| tokens::is_word(Some(token), verb));
        verb.filter(|_| depth == 0 && at > 0).map(|verb| (at, verb))
    });
    let is_statement = |tokens: &[TokenWithSpan]| {
        let Ok(lexed) = tokens::prepare(text, tokens.to_vec(), crate::sql::Dialect::Mysql) else {
            return false;
        };
        let mut parser = Parser::new(&MySqlDialect {})
            .with_recursion_limit(NESTING_MAX)
            .with_tokens_with_locations(lexed.tokens);
        parser.parse_statement().is_ok() && super::end(&mut parser).is_ok()
    };
    let starts: Vec<_> = starts.take(TRIES_MAX).collect();
    let ends = || starts.iter().map(|(at, _)| *at).chain([all.len()]);
    let (at, verb) = starts.iter().find(|(at, _)| {
        all[at - 1].token != Token::SemiColon
            && is_statement(&all[..*at])
            && ends().any(|end| end > *at && is_statement(&all[*at..end]))
    })?;
    let line = all[*at].span.start.line;
    (!is_statement(&all)).then(|| {
        SqlError::invalid(format!(
            "a `;` is missing between two statements, before the {verb} in line {line} of this SQL"
        ))
    })
}
