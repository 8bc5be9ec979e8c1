//! Cuts a script into statements: plain SQL, the output of `mysqldump`, or Hibernate's log.

use std::any::TypeId;
use std::borrow::Cow;
use std::ops::Range;

use sqlparser::dialect::{Dialect, MySqlDialect};
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use super::tokens::Offsets;

/// A comment such as `/*!80400 ... */` is code for a server of that version or a later one.
const VERSION: u32 = 80_499;

/// MySQL's quotes and comments, but with versioned comments left closed: `sqlparser` opens even
/// those for later versions, and loses the places of what is in them.
#[derive(Debug)]
struct ClosedComments;

impl Dialect for ClosedComments {
    fn dialect(&self) -> TypeId {
        TypeId::of::<MySqlDialect>()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        MySqlDialect {}.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        MySqlDialect {}.is_identifier_part(letter)
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn supports_hash_comment(&self) -> bool {
        true
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        true
    }
}

/// Each token with its bytes, up to where the text cannot be read.
fn tokens(text: &str) -> Vec<(Token, Range<usize>)> {
    let mut tokens = Vec::new();
    // The rest is left whole, for the parser to refuse.
    let _ = Tokenizer::new(&ClosedComments, text).tokenize_with_location_into_buf(&mut tokens);
    let mut offsets = Offsets::new(text);
    let placed = tokens.into_iter().map(|token| {
        (
            token.token,
            offsets.of(token.span.start)..offsets.of(token.span.end),
        )
    });
    placed.collect()
}

/// If a token is a comment that the server runs, the length of its `!` and its version.
fn versioned(token: &Token) -> Option<usize> {
    let Token::Whitespace(Whitespace::MultiLineComment(comment)) = token else {
        return None;
    };
    let code = comment.strip_prefix('!')?;
    let digits = code.bytes().take_while(u8::is_ascii_digit).count();
    (digits == 0
        || code[..digits]
            .parse()
            .is_ok_and(|version: u32| version <= VERSION))
    .then_some(1 + digits)
}

/// Blanks out the marks of the comments that the server runs. Every byte keeps its place.
pub fn open_versioned_comments(text: &str) -> Cow<'_, str> {
    if !text.contains("/*!") {
        return text.into();
    }
    let mut opened = text.to_owned();
    let mut blank =
        |bytes: Range<usize>| opened.replace_range(bytes.clone(), &" ".repeat(bytes.len()));
    for (token, Range { start, end }) in tokens(text) {
        if let Some(mark) = versioned(&token) {
            blank(start..start + 2 + mark);
            blank(end - 2..end);
        } else if text[start..end].starts_with("/*!") {
            blank(start + 2..start + 3);
        }
    }
    opened.into()
}

/// The bytes of each statement, without the comments before it.
pub fn split(script: &str) -> Vec<Range<usize>> {
    let mut statements = Vec::new();
    let (mut delimiter, mut in_log) = (";", false);
    // Where the SQL that has not been cut yet begins. There is none in the other lines of a log.
    let mut start = Some(script.len() - script.trim_start_matches('\u{feff}').len());
    let mut at = 0;
    for line in script.split_inclusive('\n') {
        let bytes = at..at + line.len();
        at = bytes.end;
        let former = delimiter;
        let next = if let Some(chosen) = new_delimiter(line) {
            delimiter = chosen;
            Some(bytes.end)
        } else if let Some(prefix) = log_prefix(line) {
            in_log = true;
            Some(bytes.start + prefix)
        } else if in_log && is_log_line(line) {
            None
        } else if in_log && begins_statement(line) {
            Some(bytes.start)
        } else {
            continue;
        };
        if let Some(start) = std::mem::replace(&mut start, next) {
            cut(
                script,
                start.min(bytes.start)..bytes.start,
                former,
                &mut statements,
            );
        }
    }
    if let Some(start) = start {
        cut(script, start..script.len(), delimiter, &mut statements);
    }
    statements
}

/// The `mysql` client's `DELIMITER ;;`, under which a routine's body keeps its semicolons.
fn new_delimiter(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    let is_command = words.next()?.eq_ignore_ascii_case("DELIMITER");
    let delimiter = words
        .next()
        .filter(|mark| is_command && !mark.contains(char::is_alphanumeric))?;
    words.next().is_none().then_some(delimiter)
}

/// The length of what `show_sql`, or the logger `org.hibernate.SQL`, puts before a statement.
pub fn log_prefix(line: &str) -> Option<usize> {
    let shown = line.trim_start_matches('\u{feff}').trim_start();
    let shown = ["Hibernate:", "[Hibernate]"]
        .iter()
        .find_map(|prefix| shown.strip_prefix(prefix));
    let logged = || {
        let (before, after) = line.split_once("org.hibernate.SQL")?;
        // In quotes it is data.
        (!before.contains('\'')).then(|| after.trim_start_matches([' ', ']', ':', '-']))
    };
    Some(line.len() - shown.or_else(logged)?.len())
}

fn is_log_line(line: &str) -> bool {
    let levels = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR"];
    let mut first_words = line.split_whitespace().take(4);
    first_words.any(|word| levels.contains(&word.trim_matches(['[', ']'])))
}

/// Plain SQL after a log. Hibernate indents the lines that it breaks a statement into.
fn begins_statement(line: &str) -> bool {
    let first = line.split([' ', '\r', '\n']).next().unwrap_or_default();
    ["INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP"]
        .iter()
        .any(|verb| first.eq_ignore_ascii_case(verb))
}

/// Follows the blocks of a routine, in which a semicolon does not end the statement.
#[derive(Default)]
struct Body {
    words: usize,
    /// `None` until the statement's first words have told.
    is_routine: Option<bool>,
    after_end: bool,
    depth: i32,
}

impl Body {
    fn follow(&mut self, word: &str) {
        let is = |words: &[&str]| words.iter().any(|known| word.eq_ignore_ascii_case(known));
        self.words += 1;
        match self.is_routine {
            None if self.words == 1 && !is(&["CREATE"]) || is(&["TABLE", "INDEX", "VIEW"]) => {
                self.is_routine = Some(false)
            }
            None if is(&super::dump::ROUTINES) => self.is_routine = Some(true),
            Some(true) if self.after_end => {
                self.depth += i32::from(is(&["IF", "WHILE", "LOOP", "REPEAT"]))
            }
            Some(true) => self.depth += i32::from(is(&["BEGIN", "CASE"])) - i32::from(is(&["END"])),
            None | Some(false) => {}
        }
        self.after_end = is(&["END"]);
    }
}

fn cut(script: &str, within: Range<usize>, delimiter: &str, statements: &mut Vec<Range<usize>>) {
    let text = &script[within.clone()];
    let mut keep = |start: usize, end: usize| {
        let end = start + text[start..end].trim_end().len();
        statements.push(within.start + start..within.start + end);
    };
    let (mut start, mut read) = (None, 0);
    let mut body = Body::default();
    for (token, bytes) in tokens(text) {
        if bytes.start < read {
            continue;
        }
        read = bytes.end;
        let is_space = matches!(token, Token::Whitespace(_));
        // `END$$` is one word.
        let is_bare = matches!(&token, Token::Word(word) if word.quote_style.is_none());
        let mark = if text[bytes.start..].starts_with(delimiter) {
            Some(bytes.start)
        } else {
            (is_bare && text[bytes.clone()].ends_with(delimiter))
                .then(|| bytes.end - delimiter.len())
        };
        if !is_space {
            body.follow(if is_bare { &text[bytes.clone()] } else { "" });
        }
        if let Some(mark) = mark.filter(|_| delimiter != ";" || body.depth <= 0) {
            body = Body::default();
            read = mark + delimiter.len();
            if let Some(start) = start.take() {
                keep(start, if delimiter == ";" { read } else { mark });
            }
        } else if !is_space || versioned(&token).is_some() {
            start.get_or_insert(bytes.start);
        }
    }
    if let Some(start) = start.or((!text[read..].trim().is_empty()).then_some(read)) {
        keep(start, text.len());
    }
}
