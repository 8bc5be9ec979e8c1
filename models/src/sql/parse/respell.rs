//! Respells the phrases of MySQL that `sqlparser` lacks or reads otherwise.

use std::ops::Range;

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Result;
use super::tokens::{Tokens, find, is_word, starts_with};
use crate::sql::SqlError;

/// What was taken out of a statement because the parser has no place for it.
#[derive(Clone, Copy, Default)]
pub struct Modifiers {
    pub consistent_snapshot: bool,
    /// Of an UPDATE or a DELETE.
    pub ignore: bool,
    /// It is a DO, which is read as a SELECT.
    pub discards: bool,
}

pub fn statement(tokens: &mut Tokens) -> Result<Modifiers> {
    // The parser would drop this scope without a word.
    if find(tokens, "SET GLOBAL").is_some() {
        return Err(SqlError::unsupported("SET GLOBAL"));
    }
    let discards = is_word(tokens.first(), "DO");
    if discards {
        replace(tokens, 0..1, "SELECT");
    }
    let mut write = tokens.split_off(past_common_tables(tokens));
    let ignore = write_modifiers(&mut write);
    lists(&mut write);
    tokens.append(&mut write);
    locked_tables(tokens);
    arrows(tokens);
    while respell(tokens, "LOCK IN SHARE MODE", "FOR SHARE") {}
    if is_any(tokens.first(), &["CREATE", "ALTER"]) {
        definition(tokens);
    } else {
        operators(tokens);
    }
    if is_word(tokens.first(), "SET") {
        set(tokens);
    }
    let snapshot = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
    Ok(Modifiers {
        consistent_snapshot: respell(tokens, snapshot, "BEGIN"),
        ignore,
        discards,
    })
}

/// JDBC's `{ts '...'}` and `{d '...'}`, in which jOOQ writes moments.
pub fn escapes(tokens: &mut Tokens) {
    for at in (0..tokens.len()).rev() {
        if is(tokens, at, &Token::LBrace) && is(tokens, at + 3, &Token::RBrace) {
            for (escape, kind) in [("ts", "TIMESTAMP"), ("d", "DATE")] {
                if is_word(tokens.get(at + 1), escape) {
                    tokens.remove(at + 3);
                    replace(tokens, at..at + 2, kind);
                    break;
                }
            }
        }
    }
}

/// Drops the modifiers that InnoDB disregards, and supplies INTO. Tells whether it took an IGNORE.
fn write_modifiers(tokens: &mut Tokens) -> bool {
    let inserts = is_any(tokens.first(), &["INSERT", "REPLACE"]);
    if !inserts && !is_any(tokens.first(), &["UPDATE", "DELETE"]) {
        return false;
    }
    while is_any(tokens.get(1), &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED"])
        || starts_with(tokens, "DELETE QUICK")
    {
        tokens.remove(1);
    }
    let ignores = is_word(tokens.get(1), "IGNORE");
    if inserts {
        let into = 1 + usize::from(ignores);
        if into < tokens.len() && !is_word(tokens.get(into), "INTO") {
            replace(tokens, into..into, "INTO");
        }
        return false;
    }
    if ignores {
        tokens.remove(1);
    }
    ignores
}

/// Respells the lists of tables that the parser takes only one of.
fn lists(tokens: &mut Tokens) {
    let until = |tokens: &Tokens, word| find(tokens, word).map_or(0, |place| place.start);
    if is_word(tokens.first(), "UPDATE") {
        let mut depth = 0;
        for at in (0..until(tokens, "SET")).rev() {
            match tokens[at].token {
                Token::RParen => depth += 1,
                Token::LParen => depth -= 1,
                Token::Comma if depth == 0 => replace(tokens, at..at + 1, "CROSS JOIN"),
                _ => {}
            }
        }
    }
    if is_word(tokens.first(), "DELETE") {
        for at in (2..until(tokens, "FROM")).rev() {
            if tokens[at].token == Token::Mul && tokens[at - 1].token == Token::Period {
                tokens.drain(at - 1..=at);
            }
        }
    }
}

/// Where the UPDATE or the DELETE begins that follows a WITH, or else 0.
fn past_common_tables(tokens: &Tokens) -> usize {
    let follows = |at: &usize| {
        is(tokens, at - 1, &Token::RParen) && is_any(tokens.get(*at), &["UPDATE", "DELETE"])
    };
    (1..tokens.len())
        .filter(|_| is_word(tokens.first(), "WITH"))
        .find(follows)
        .unwrap_or(0)
}

/// The parser would let `->` and `->>` take in more than a column and a path.
fn arrows(tokens: &mut Tokens) {
    while let Some(at) = (1..tokens.len().saturating_sub(1)).find(|at| {
        matches!(
            (
                &tokens[at - 1].token,
                &tokens[*at].token,
                &tokens[at + 1].token
            ),
            (
                Token::Word(_),
                Token::Arrow | Token::LongArrow,
                Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) | Token::Placeholder(_)
            )
        )
    }) {
        let mut start = at - 1;
        while start >= 2 && is(tokens, start - 1, &Token::Period) {
            start -= 2;
        }
        let (span, unquotes) = (tokens[at].span, tokens[at].token == Token::LongArrow);
        let like = |token| TokenWithSpan::new(token, span);
        tokens[at].token = Token::Comma;
        let names = &["JSON_UNQUOTE", "JSON_EXTRACT"][usize::from(!unquotes)..];
        tokens.splice(at + 2..at + 2, names.iter().map(|_| like(Token::RParen)));
        tokens.splice(
            start..start,
            names
                .iter()
                .flat_map(|name| [like(Token::make_keyword(name)), like(Token::LParen)]),
        );
    }
}

/// `OF a, b` becomes the one name `a.b`.
fn locked_tables(tokens: &mut Tokens) {
    for of in 1..tokens.len() {
        let locks = ["UPDATE", "SHARE"]
            .iter()
            .any(|word| is_word(tokens.get(of - 1), word));
        if locks && is_word(tokens.get(of), "OF") {
            let marks = tokens.iter_mut().skip(of + 2).step_by(2);
            marks
                .take_while(|mark| mark.token == Token::Comma)
                .for_each(|mark| mark.token = Token::Period);
        }
    }
}

fn operators(tokens: &mut Tokens) {
    for at in (0..tokens.len()).rev() {
        let follows_operand = at > 0 && ends_operand(&tokens[at - 1]);
        if is_word(tokens.get(at), "MOD")
            && (follows_operand || !is(tokens, at + 1, &Token::LParen))
        {
            tokens[at].token = Token::Mod;
        }
        // The parser would let BINARY take in all the rest of the expression.
        let names_type = at > 0 && is_word(tokens.get(at - 1), "AS");
        if is_word(tokens.get(at), "BINARY")
            && !names_type
            && !is(tokens, at + 1, &Token::RParen)
            && let Some(end) = operand_end(tokens, at + 1)
        {
            let like = |token| TokenWithSpan::new(token, tokens[at].span);
            let word = |word| like(Token::make_keyword(word));
            let after = [word("AS"), word("BINARY"), like(Token::RParen)];
            let before = [word("CAST"), like(Token::LParen)];
            tokens.splice(end..end, after);
            tokens.splice(at..=at, before);
        }
    }
}

fn ends_operand(token: &TokenWithSpan) -> bool {
    matches!(
        token.token,
        Token::RParen | Token::Number(..) | Token::Placeholder(_)
    )
}

/// Where a value, a name, a call or a bracket that begins at `start` ends.
fn operand_end(tokens: &Tokens, start: usize) -> Option<usize> {
    let mut end = start;
    if !is(tokens, start, &Token::LParen) {
        tokens.get(start)?;
        end += 1;
        while is(tokens, end, &Token::Period) && end + 1 < tokens.len() {
            end += 2;
        }
    }
    let mut depth = 0;
    while depth > 0 || is(tokens, end, &Token::LParen) {
        match tokens.get(end)?.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        end += 1;
    }
    Some(end)
}

fn definition(tokens: &mut Tokens) {
    for (phrase, spelling) in [
        ("DROP KEY", "DROP INDEX"),
        ("DROP CHECK", "DROP CONSTRAINT"),
        ("DEFAULT ENCRYPTION", "ENCRYPTION"),
        ("NATIONAL CHAR", "CHAR"),
        ("NATIONAL VARCHAR", "VARCHAR"),
    ] {
        while respell(tokens, phrase, spelling) {}
    }
    while let Some(place) = find(tokens, "WITH PARSER") {
        tokens.drain(place.start..tokens.len().min(place.end + 1));
    }
    for at in (1..tokens.len()).rev() {
        if is_word(tokens.get(at), "BINARY") && is(tokens, at - 1, &Token::RParen) {
            replace(tokens, at..at + 1, "COLLATE utf8mb4_bin");
        }
    }
}

fn set(tokens: &mut Tokens) {
    for scope in ["SET SESSION TRANSACTION", "SET LOCAL TRANSACTION"] {
        respell(tokens, scope, "SET SESSION CHARACTERISTICS AS TRANSACTION");
    }
    // Rails puts its settings after a SET NAMES, which changes nothing.
    if starts_with(tokens, "SET NAMES")
        && let Some(comma) = tokens.iter().position(|token| token.token == Token::Comma)
    {
        tokens.drain(1..=comma);
    }
    let mut depth = 0;
    for at in 2..tokens.len() {
        let is_first = at == 2 || is(tokens, at - 2, &Token::Comma);
        match tokens[at].token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::Assignment if depth == 0 && is_first => tokens[at].token = Token::Eq,
            _ => {}
        }
    }
}

fn is(tokens: &Tokens, at: usize, wanted: &Token) -> bool {
    tokens.get(at).is_some_and(|token| token.token == *wanted)
}

fn is_any(token: Option<&TokenWithSpan>, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(token, word))
}

fn respell(tokens: &mut Tokens, phrase: &str, spelling: &str) -> bool {
    let Some(place) = find(tokens, phrase) else {
        return false;
    };
    replace(tokens, place, spelling);
    true
}

fn replace(tokens: &mut Tokens, place: Range<usize>, spelling: &str) {
    let span = tokens[place.start].span;
    let words = spelling
        .split(' ')
        .map(|word| TokenWithSpan::new(Token::make_keyword(word), span));
    tokens.splice(place, words);
}
