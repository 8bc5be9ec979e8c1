//! Finds the parts of SQL text that a flow gives a meaning of its own. Quotes and comments hide them.

use std::ops::Range;

use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

/// A call such as `REDIS('GET', 'stock')`.
pub struct FunctionCall {
    /// As the caller spells it.
    pub name: &'static str,
    /// Each is text in quotes, without those, or else as it is written.
    pub arguments: Vec<String>,
    /// From its name to its closing bracket.
    pub bytes: Range<usize>,
}

/// All but space and comments. Text that is no SQL has none, and the parser will say why.
fn tokens(text: &str) -> Vec<(Token, Range<usize>)> {
    let all = Tokenizer::new(&MySqlDialect {}, text).tokenize_with_location();
    let (mut letters, mut at) = (text.chars(), (1, 1));
    let (mut tokens, mut start) = (Vec::new(), 0);
    for token in all.unwrap_or_default() {
        while at < (token.span.end.line, token.span.end.column) {
            at = match letters.next() {
                Some('\n') => (at.0 + 1, 1),
                _ => (at.0, at.1 + 1),
            };
        }
        let end = text.len() - letters.as_str().len();
        if !matches!(token.token, Token::Whitespace(_)) {
            tokens.push((token.token, start..end));
        }
        start = end;
    }
    tokens
}

fn is_word(token: &Token, name: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(name))
}

/// The place of the bracket that closes the first token.
fn closing(tokens: &[(Token, Range<usize>)]) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().position(|(token, _)| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0
    })
}

fn placeholder(tokens: &[(Token, Range<usize>)]) -> Option<Range<usize>> {
    match tokens {
        [(Token::Colon, colon), (Token::Word(_), name), ..] if colon.end == name.start => {
            Some(colon.start..name.end)
        }
        _ => None,
    }
}

/// Replaces each `:name` for which `with` has something.
pub fn replace_placeholders(text: &str, mut with: impl FnMut(&str) -> Option<String>) -> String {
    let (tokens, mut replaced, mut written) = (tokens(text), String::new(), 0);
    for bytes in (0..tokens.len()).filter_map(|nth| placeholder(&tokens[nth..])) {
        if let Some(new) = with(&text[bytes.start + 1..bytes.end]) {
            replaced.extend([&text[written..bytes.start], &new]);
            written = bytes.end;
        }
    }
    replaced + &text[written..]
}

/// Where the first of these words stands, outside all brackets.
pub(super) fn find_clause(text: &str, words: &[&str]) -> Option<usize> {
    let mut depth = 0;
    let found = tokens(text).into_iter().find(|(token, _)| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0 && words.iter().any(|word| is_word(token, word))
    });
    found.map(|(_, bytes)| bytes.start)
}

/// The calls of these functions, in order.
pub fn calls_in(text: &str, names: &[&'static str]) -> Vec<FunctionCall> {
    let (tokens, mut calls) = (tokens(text), Vec::<FunctionCall>::new());
    for (nth, (token, first)) in tokens.iter().enumerate() {
        let (name, rest) = (
            names.iter().find(|name| is_word(token, name)),
            &tokens[nth + 1..],
        );
        let is_nested = calls
            .last()
            .is_some_and(|outer| outer.bytes.end > first.start);
        let (Some(name), Some(end @ 1..), false) = (name, closing(rest), is_nested) else {
            continue;
        };
        let argument = |tokens: &[(Token, Range<usize>)]| match tokens {
            [(Token::SingleQuotedString(text) | Token::DoubleQuotedString(text), _)] => {
                Some(text.clone())
            }
            _ => Some(text[tokens.first()?.1.start..tokens.last()?.1.end].to_owned()),
        };
        let arguments = rest[1..end].split(|(token, _)| *token == Token::Comma);
        calls.push(FunctionCall {
            name,
            arguments: arguments.filter_map(argument).collect(),
            bytes: first.start..rest[end].1.end,
        });
    }
    calls
}

/// The outermost scalar subqueries and placeholders of an expression: what a story shows as values.
pub fn operands(text: &str) -> Vec<Range<usize>> {
    let (tokens, mut found, mut nth) = (tokens(text), Vec::new(), 0);
    while let Some((token, first)) = tokens.get(nth) {
        let rest = &tokens[nth..];
        found.extend(placeholder(rest));
        if *token == Token::LParen
            && rest.get(1).is_some_and(|(next, _)| is_word(next, "SELECT"))
            && let Some(end) = closing(rest)
        {
            let follows = |word| nth > 0 && is_word(&tokens[nth - 1].0, word);
            if !["EXISTS", "IN", "ANY", "ALL", "SOME"]
                .into_iter()
                .any(follows)
            {
                found.push(first.start..rest[end].1.end);
            }
            nth += end;
        }
        nth += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_hide_what_they_hold() {
        let text =
            "'방 :a' /* :a */ = :a AND\r\nredis('GET', :b) + (SELECT 'REDIS(1)', :a) IN (SELECT 1)";
        let replaced = replace_placeholders(text, |name| (name == "a").then(|| "7".to_owned()));
        assert_eq!(replaced.matches('7').count(), 2);
        let [call] = &calls_in(text, &["REDIS"])[..] else {
            panic!("there is one call");
        };
        assert_eq!(call.arguments, ["GET", ":b"]);
        assert_eq!(&text[call.bytes.clone()], "redis('GET', :b)");
        let shown: Vec<_> = operands(text)
            .into_iter()
            .map(|bytes| &text[bytes])
            .collect();
        assert_eq!(shown, [":a", ":b", "(SELECT 'REDIS(1)', :a)"]);
    }
}
