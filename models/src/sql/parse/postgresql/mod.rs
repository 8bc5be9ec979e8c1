//! What PostgreSQL's dialect adds to the syntax that both databases share.

mod alter;
mod ddl;
mod dump;
mod expr;
mod lexing;
mod utility;
mod write;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub use self::dump::{copy_as_insert, split};
pub(super) use self::lexing::{WEAKER, respell, tokens_of};
use super::{Reader, Result};
use crate::sql::tree::{Command, Definition};

impl Reader {
    /// Reads the statements that `sqlparser` knows only in part, word by word.
    pub(super) fn own_statement(&mut self, parser: &mut Parser<'_>) -> Result<Option<Command>> {
        if let Some(control) = self.utility(parser)? {
            return Ok(Some(Command::Control(control)));
        }
        let definition: Option<Definition> = self.dumped(parser)?;
        Ok(definition.map(Command::Define))
    }
}

/// Takes these words, if they come next.
fn eat(parser: &mut Parser<'_>, phrase: &str) -> bool {
    let is_next = phrase
        .split(' ')
        .enumerate()
        .all(|(at, word)| super::tokens::is_word(Some(parser.peek_nth_token_ref(at)), word));
    if is_next {
        phrase.split(' ').for_each(|_| parser.advance_token());
    }
    is_next
}

/// Takes the first of these phrases that comes next.
fn eat_any<'p>(parser: &mut Parser<'_>, phrases: &[&'p str]) -> Option<&'p str> {
    phrases.iter().copied().find(|phrase| eat(parser, phrase))
}

/// Takes all up to and with these words, or else all that is left.
fn skip_past(parser: &mut Parser<'_>, phrase: &str) -> bool {
    while !eat(parser, phrase) {
        if parser.next_token().token == Token::EOF {
            return false;
        }
    }
    true
}

fn skip_the_rest(parser: &mut Parser<'_>) {
    while parser.next_token().token != Token::EOF {}
}
