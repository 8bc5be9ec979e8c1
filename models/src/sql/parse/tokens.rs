//! Prepares tokens for the parser: numbers the placeholders, and bounds the depth of the tree.

use std::ops::Range;

use smol_str::SmolStr;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::respell::{self, Modifiers};
use super::{NESTING_MAX, Result, too_deep};
use crate::sql::{Dialect, SqlError};

const PARAMETERS_MAX: usize = 1000;
/// The parser builds `1 + 1 + ...` in a loop, but printing and dropping it recurse.
const CHAIN_MAX: usize = 400;

/// The same goes for a row of joins or of UNIONs.
const LINKS_MAX: usize = 100;

pub type Tokens = Vec<TokenWithSpan>;

pub struct Lexed {
    pub tokens: Vec<TokenWithSpan>,
    pub parameters: Vec<SmolStr>,
    pub placeholders: Vec<(Range<usize>, usize)>,
    pub modifiers: Modifiers,
}

/// A statement's tokens, without spaces and comments.
pub fn tokenize(text: &str, dialect: Dialect) -> Result<Tokens> {
    let mut tokens = match dialect {
        Dialect::Mysql => Tokenizer::new(
            dialect.grammar(),
            &super::script::open_versioned_comments(text),
        )
        .tokenize_with_location(),
        Dialect::Postgresql => super::postgresql::tokens_of(text),
    }
    .map_err(|error| SqlError::invalid(format!("cannot read this SQL: {error}")))?;
    // A hint looks like a comment, yet a real server acts on it.
    let hinted = |token: &TokenWithSpan| matches!(&token.token, Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('+'));
    if tokens.iter().any(hinted) {
        return Err(SqlError::unsupported("an optimizer hint"));
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

pub fn prepare(text: &str, tokens: Tokens, dialect: Dialect) -> Result<Lexed> {
    let mut lexed = number_placeholders(text, tokens, dialect)?;
    respell::escapes(&mut lexed.tokens);
    bound_depth(&lexed.tokens, dialect)?;
    match dialect {
        Dialect::Mysql => lexed.modifiers = respell::statement(&mut lexed.tokens)?,
        Dialect::Postgresql => super::postgresql::respell(&mut lexed.tokens),
    }
    Ok(lexed)
}

fn number_placeholders(text: &str, tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Lexed> {
    let mut lexed = Lexed {
        tokens: Vec::new(),
        parameters: Vec::new(),
        placeholders: Vec::new(),
        modifiers: Modifiers::default(),
    };
    let mut offsets = Offsets::new(text);
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        let name = match (&token.token, tokens.peek()) {
            (Token::Placeholder(mark), _) if mark == "?" => SmolStr::new("?"),
            (Token::Placeholder(mark), _)
                if dialect == Dialect::Postgresql && mark[1..].parse::<u16>().is_ok() =>
            {
                mark.into()
            }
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
                // As it is written, though PostgreSQL's names are folded.
                let start = offsets.clone().of(span.start);
                let name = SmolStr::new(&text[start..start + word.value.len()]);
                tokens.next();
                name
            }
            (Token::Word(word), _) if super::other_dialect::is_placeholder(word) => {
                return Err(SqlError::postgres(format!("the placeholder {word}")));
            }
            (Token::Colon, _) => return Err(SqlError::invalid("a name must follow `:` at once")),
            _ => {
                lexed.tokens.push(token);
                continue;
            }
        };
        let written = if name.starts_with(['?', '$']) {
            name.to_string()
        } else {
            format!(":{name}")
        };
        let start = offsets.of(token.span.start);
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

/// Turns lines and columns, which must be asked for in order, into byte offsets.
#[derive(Clone)]
pub struct Offsets<'a> {
    text: &'a str,
    location: Location,
    offset: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(text: &'a str) -> Offsets<'a> {
        Offsets {
            text,
            location: Location::new(1, 1),
            offset: 0,
        }
    }

    pub fn of(&mut self, wanted: Location) -> usize {
        let mut letters = self.text[self.offset..].chars();
        while self.location < wanted
            && let Some(letter) = letters.next()
        {
            self.offset += letter.len_utf8();
            self.location = match letter {
                '\n' => Location::new(self.location.line + 1, 1),
                _ => Location::new(self.location.line, self.location.column + 1),
            };
        }
        self.offset
    }
}

/// No tree is taller than the tokens between two commas, plus the tallest bracket among them.
fn bound_depth(tokens: &[TokenWithSpan], dialect: Dialect) -> Result<()> {
    #[derive(Default)]
    struct Level {
        chain: usize,
        inner: usize,
        tallest: usize,
    }
    let mut outer = Vec::new();
    let mut level = Level::default();
    let mut links = 0;
    for token in tokens {
        match token.token {
            // MySQL has neither, and commas inside them would hide a chain.
            Token::LBracket | Token::LBrace
                if dialect == Dialect::Mysql || token.token == Token::LBrace =>
            {
                return Err(SqlError::unsupported(format!("`{}`", token.token)));
            }
            Token::LParen | Token::LBracket => {
                level.chain += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBracket => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.inner = level.inner.max(closed.tallest + 1);
            }
            Token::Comma => (level.chain, level.inner) = (0, 0),
            _ if ["JOIN", "UNION", "EXCEPT", "INTERSECT", "MINUS"]
                .iter()
                .any(|word| is_word(Some(token), word)) =>
            {
                (level.chain, level.inner) = (0, 0);
                links += 1;
            }
            _ => level.chain += 1,
        }
        level.tallest = level.tallest.max(level.chain + level.inner);
        if level.tallest > CHAIN_MAX || outer.len() > NESTING_MAX || links > LINKS_MAX {
            return Err(too_deep());
        }
    }
    Ok(())
}

pub fn is_word(token: Option<&TokenWithSpan>, wanted: &str) -> bool {
    matches!(token.map(|token| &token.token), Some(Token::Word(word))
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

/// Whether the tokens begin with these words.
pub fn starts_with(tokens: &[TokenWithSpan], phrase: &str) -> bool {
    phrase
        .split(' ')
        .enumerate()
        .all(|(at, word)| is_word(tokens.get(at), word))
}

pub fn find(tokens: &[TokenWithSpan], phrase: &str) -> Option<Range<usize>> {
    let is_start = |at: &usize| {
        matches!(tokens[*at].token, Token::Word(_)) && starts_with(&tokens[*at..], phrase)
    };
    let start = (0..tokens.len()).find(is_start)?;
    Some(start..start + phrase.split(' ').count())
}
