//! Prepares tokens for the parser: numbers the placeholders, bounds the depth of the tree, and
//! respells the phrases of MySQL that `sqlparser` lacks.

use std::ops::Range;

use smol_str::SmolStr;
use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::{NESTING_MAX, Result, too_deep};
use crate::servers::mysql::SqlError;

const BYTES_MAX: usize = 1 << 20;
const PARAMETERS_MAX: usize = 1000;
/// The parser builds `1 + 1 + ...` in a loop, but printing and dropping it recurse.
const CHAIN_MAX: usize = 400;

const REFUSED: [&str; 7] = [
    "JOIN",
    "STRAIGHT_JOIN",
    "UNION",
    "INTERSECT",
    "EXCEPT",
    "MINUS",
    "HAVING",
];

pub struct Lexed {
    pub tokens: Vec<TokenWithSpan>,
    pub parameters: Vec<SmolStr>,
    pub placeholders: Vec<(Range<usize>, usize)>,
    pub consistent_snapshot: bool,
}

pub fn lex(text: &str) -> Result<Lexed> {
    if text.len() > BYTES_MAX {
        return Err(SqlError::invalid("a statement may be at most 1 MiB long"));
    }
    if text.contains("/*!") {
        return Err(SqlError::unsupported("a versioned comment, `/*!`,"));
    }
    let mut tokens = Tokenizer::new(&MySqlDialect {}, text)
        .tokenize_with_location()
        .map_err(|error| SqlError::invalid(format!("cannot read this SQL: {error}")))?;
    // A hint looks like a comment, yet a real server acts on it.
    let hinted = |token: &TokenWithSpan| matches!(&token.token, Token::Whitespace(space) if space.to_string().starts_with("/*+"));
    if tokens.iter().any(hinted) {
        return Err(SqlError::unsupported("an optimizer hint"));
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut lexed = number_placeholders(text, tokens)?;
    let tokens = &mut lexed.tokens;
    if let Some(word) = REFUSED.iter().find(|word| find(tokens, word).is_some()) {
        return Err(SqlError::unsupported(word));
    }
    bound_depth(tokens)?;
    respell(tokens, "LOCK IN SHARE MODE", "FOR SHARE");
    // The parser would drop these scopes without a word.
    if find(tokens, "SET GLOBAL").is_some() {
        return Err(SqlError::unsupported("SET GLOBAL"));
    }
    for scope in ["SET SESSION TRANSACTION", "SET LOCAL TRANSACTION"] {
        respell(tokens, scope, "SET SESSION CHARACTERISTICS AS TRANSACTION");
    }
    lexed.consistent_snapshot = respell(
        tokens,
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        "BEGIN",
    );
    Ok(lexed)
}

fn number_placeholders(text: &str, tokens: Vec<TokenWithSpan>) -> Result<Lexed> {
    let mut lexed = Lexed {
        tokens: Vec::new(),
        parameters: Vec::new(),
        placeholders: Vec::new(),
        consistent_snapshot: false,
    };
    let mut offsets = offsets(text);
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        let name = match (&token.token, tokens.peek()) {
            (Token::Placeholder(mark), _) if mark == "?" => SmolStr::new("?"),
            (Token::Placeholder(mark), _) => {
                return Err(SqlError::unsupported(format!("the placeholder {mark}")));
            }
            (
                Token::Colon,
                Some(TokenWithSpan {
                    token: Token::Word(word),
                    span,
                }),
            ) if span.start == token.span.end && word.quote_style.is_none() => {
                let name = SmolStr::new(&word.value);
                tokens.next();
                name
            }
            (Token::Colon, _) => return Err(SqlError::invalid("a name must follow `:` at once")),
            _ => {
                lexed.tokens.push(token);
                continue;
            }
        };
        let written = if name == "?" {
            name.to_string()
        } else {
            format!(":{name}")
        };
        let start = (offsets.find(|(location, _)| *location == token.span.start))
            .map(|(_, start)| start)
            .ok_or_else(|| SqlError::invalid("a placeholder cannot stand here"))?;
        let known = (lexed.parameters.iter()).position(|known| *known == name && name != "?");
        let parameter = known.unwrap_or(lexed.parameters.len());
        if parameter == PARAMETERS_MAX {
            return Err(SqlError::invalid(
                "a statement may have at most 1000 parameters",
            ));
        }
        lexed.parameters.extend(known.is_none().then_some(name));
        lexed
            .placeholders
            .push((start..start + written.len(), parameter));
        token.token = Token::Placeholder(format!("?{parameter}"));
        lexed.tokens.push(token);
    }
    Ok(lexed)
}

/// Each character's line and column, with its byte offset.
fn offsets(text: &str) -> impl Iterator<Item = (Location, usize)> {
    (text.char_indices()).scan(Location::new(1, 1), |next, (offset, letter)| {
        let here = *next;
        *next = match letter {
            '\n' => Location::new(here.line + 1, 1),
            _ => Location::new(here.line, here.column + 1),
        };
        Some((here, offset))
    })
}

/// Cuts a script at its semicolons. Text that cannot be read stays whole, for the parser to refuse.
pub fn split(script: &str) -> Vec<&str> {
    let Ok(tokens) = Tokenizer::new(&MySqlDialect {}, script).tokenize_with_location() else {
        return vec![script];
    };
    let mut offsets = offsets(script);
    let mut offset_of = |token: &TokenWithSpan| {
        let found = offsets.find(|(location, _)| *location == token.span.start);
        found.map_or(script.len(), |(_, offset)| offset)
    };
    let (mut statements, mut start, mut has_words) = (Vec::new(), 0, false);
    for token in &tokens {
        match token.token {
            Token::SemiColon => {
                let end = script.len().min(offset_of(token) + 1);
                statements.extend(has_words.then(|| script[start..end].trim()));
                (start, has_words) = (end, false);
            }
            Token::Whitespace(_) => {}
            _ => has_words = true,
        }
    }
    statements.extend(has_words.then(|| script[start..].trim()));
    statements
}

/// No tree is taller than the tokens between two commas, plus the tallest bracket among them.
fn bound_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    #[derive(Default)]
    struct Level {
        chain: usize,
        inner: usize,
        tallest: usize,
    }
    let mut outer = Vec::new();
    let mut level = Level::default();
    for token in tokens {
        match token.token {
            Token::LParen => outer.push(std::mem::take(&mut level)),
            Token::RParen => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.inner = level.inner.max(closed.tallest + 1);
            }
            Token::Comma => (level.chain, level.inner) = (0, 0),
            // MySQL has neither, and commas inside them would hide a chain.
            Token::LBracket | Token::LBrace => {
                return Err(SqlError::unsupported(format!("`{}`", token.token)));
            }
            _ => level.chain += 1,
        }
        level.tallest = level.tallest.max(level.chain + level.inner);
        if level.tallest > CHAIN_MAX || outer.len() > NESTING_MAX {
            return Err(too_deep());
        }
    }
    Ok(())
}

fn find(tokens: &[TokenWithSpan], phrase: &str) -> Option<Range<usize>> {
    let words: Vec<_> = phrase.split(' ').collect();
    let is = |(token, wanted): (&TokenWithSpan, &&str)| {
        matches!(&token.token, Token::Word(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    };
    let start = (tokens.windows(words.len())).position(|run| run.iter().zip(&words).all(is))?;
    Some(start..start + words.len())
}

fn respell(tokens: &mut Vec<TokenWithSpan>, phrase: &str, spelling: &str) -> bool {
    let Some(place) = find(tokens, phrase) else {
        return false;
    };
    let span = tokens[place.start].span;
    let words =
        (spelling.split(' ')).map(|word| TokenWithSpan::new(Token::make_keyword(word), span));
    tokens.splice(place, words);
    true
}
