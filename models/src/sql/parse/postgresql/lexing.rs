//! PostgreSQL's tokens: names fold to lower case, and what `sqlparser` lacks is respelled.

use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};

use super::super::tokens::{Offsets, Tokens, find, is_word, starts_with};
use crate::sql::Dialect;

/// Stands first after OF for FOR NO KEY UPDATE and FOR KEY SHARE. No name can have this character.
pub const WEAKER: &str = "\0";
/// Begins a name that is the text of an expression in ON CONFLICT's brackets.
pub const EXPRESSION: char = '\0';
/// PostgreSQL cuts a longer name short.
const NAME_BYTES_MAX: usize = 63;

pub fn tokens_of(text: &str) -> Result<Tokens, TokenizerError> {
    let tokenize =
        |text: &str| Tokenizer::new(Dialect::Postgresql.grammar(), text).tokenize_with_location();
    let mut tokens = tokenize(text)?;
    if let Some(marked) = with_placeholders_marked(text, &tokens) {
        tokens = tokenize(&marked)?;
    }
    let mut apart = Vec::with_capacity(tokens.len());
    for mut token in tokens {
        match &mut token.token {
            Token::Placeholder(mark) if mark == "$" => *mark = "?".to_owned(),
            Token::Word(word) => {
                if word.quote_style.is_none() {
                    word.value.make_ascii_lowercase();
                }
                word.value
                    .truncate(word.value.floor_char_boundary(NAME_BYTES_MAX));
            }
            // `a>-1` has two operators.
            Token::CustomBinaryOperator(both) if let Some(first) = both.strip_suffix('-') => {
                let span = token.span;
                apart.extend(
                    tokenize(first)?
                        .into_iter()
                        .map(|part| TokenWithSpan { span, ..part }),
                );
                token.token = Token::Minus;
            }
            _ => {}
        }
        apart.push(token);
    }
    Ok(apart)
}

/// JDBC's `?` would be read as a part of an operator, so it becomes a `$`. A `?` that stands between
/// an operand and a string or an array is jsonb's.
fn with_placeholders_marked(text: &str, tokens: &Tokens) -> Option<String> {
    let (mut marked, mut offsets) = (
        text.contains('?').then(|| text.to_owned())?,
        Offsets::new(text),
    );
    for token in tokens {
        let bytes = offsets.of(token.span.start)..offsets.of(token.span.end);
        let (written, after) = (
            &text[bytes.clone()],
            text[bytes.end..].trim_start().to_lowercase(),
        );
        let is_operator = written
            .chars()
            .all(|letter| "+-*/<>=~!@#%^&|?".contains(letter));
        let is_of_jsonb = written.starts_with('?')
            && (after.starts_with('\'')
                || after.starts_with("array")
                || after.starts_with(':') && !after.starts_with("::"));
        if is_operator && !is_of_jsonb {
            marked.replace_range(bytes, &written.replace('?', "$"));
        }
    }
    Some(marked)
}

pub fn respell(tokens: &mut Tokens) {
    lock_clauses(tokens);
    conflict_expressions(tokens);
    // No table of the subset has children, so ONLY changes nothing.
    for at in (1..tokens.len()).rev() {
        let follows = ["FROM", "UPDATE", "JOIN", "TABLE", "ON", "EXISTS"]
            .iter()
            .any(|word| is_word(tokens.get(at - 1), word));
        if follows && is_word(tokens.get(at), "ONLY") {
            tokens.remove(at);
        }
    }
}

/// The parser takes two modes, and one name after OF. So the list becomes one name with dots in it.
fn lock_clauses(tokens: &mut Tokens) {
    let modes = [
        ("FOR NO KEY UPDATE", 2),
        ("FOR KEY SHARE", 1),
        ("FOR UPDATE", 0),
        ("FOR SHARE", 0),
    ];
    for at in (0..tokens.len()).rev() {
        let Some((_, extra)) = modes
            .iter()
            .find(|(mode, _)| starts_with(&tokens[at..], mode))
        else {
            continue;
        };
        tokens.drain(at + 1..at + 1 + extra);
        let has_list = is_word(tokens.get(at + 2), "OF");
        let mut next = at + 4;
        while has_list
            && let Some(comma) = tokens
                .get_mut(next)
                .filter(|token| token.token == Token::Comma)
        {
            comma.token = Token::Period;
            next += 2;
        }
        if *extra > 0 {
            let marker = [
                Token::make_keyword("OF"),
                Token::make_word(WEAKER, Some('"')),
                Token::Period,
            ];
            let marker = marker
                .into_iter()
                .take(2 + usize::from(has_list))
                .map(TokenWithSpan::wrap);
            tokens.splice(at + 2..at + 2 + usize::from(has_list), marker);
        }
    }
}

/// The parser takes only names in ON CONFLICT's brackets.
fn conflict_expressions(tokens: &mut Tokens) {
    let mut from = 0;
    while let Some(found) = find(&tokens[from..], "ON CONFLICT") {
        from += found.end;
        let (mut start, mut at, mut depth) = (from + 1, from, 0);
        while let Some(token) = tokens
            .get(at)
            .filter(|token| depth > 0 || at == from && token.token == Token::LParen)
        {
            let ends_a_part = depth == 1 && matches!(token.token, Token::Comma | Token::RParen);
            depth +=
                i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            if ends_a_part {
                if at > start + 1 {
                    let words: Vec<_> = tokens[start..at].iter().map(ToString::to_string).collect();
                    let name =
                        Token::make_word(&format!("{EXPRESSION}{}", words.join(" ")), Some('"'));
                    tokens.splice(start..at, [TokenWithSpan::wrap(name)]);
                    at = start + 1;
                }
                start = at + 1;
            }
            at += 1;
        }
    }
}
