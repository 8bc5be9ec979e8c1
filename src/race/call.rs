//! What the application sends to a server, and what it gets back, in the terms of no protocol.

use std::collections::BTreeSet;
use std::fmt;

use locklab_models::servers::database::Dialect;
use locklab_models::servers::redis::{Command, Word};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::data::{Catalog, Key, text_of};

/// The commands that read and change no key.
#[rustfmt::skip]
const REDIS_CHATTER: [&str; 25] = [
    "AUTH", "CLIENT", "CLUSTER", "COMMAND", "CONFIG", "DISCARD", "ECHO", "FUNCTION", "HELLO", "INFO", "MULTI", "PING",
    "PSUBSCRIBE", "PUNSUBSCRIBE", "QUIT", "READONLY", "RESET", "ROLE", "SCRIPT", "SELECT", "SUBSCRIBE", "TIME",
    "UNSUBSCRIBE", "UNWATCH", "WAIT",
];
const WRITES: [&str; 8] = [
    "insert", "update", "delete", "replace", "merge", "truncate", "copy", "load",
];

/// The two kinds of server that an application can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Server {
    Database,
    Redis,
}

/// What a client sends in one go, and then waits for.
#[derive(Clone, Debug)]
pub(super) enum Content {
    /// Statements with their values in place. A ping has none.
    Sql(Vec<String>),
    /// One command, or those from MULTI to EXEC, and the number of their database.
    Redis(Vec<Vec<Vec<u8>>>, u32),
}

/// Of several statements in one call, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It touches no data, so it is never held: BEGIN, SET, a ping.
    Chatter,
    Read,
    Rollback,
    Commit,
    /// A locking read, or a named lock's function.
    Lock,
    Write,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub content: Content,
    pub role: Role,
    /// Equal for calls that differ only in their values.
    pub shape: String,
    /// The tables that it may touch, or the shapes of its keys.
    pub names: BTreeSet<String>,
    pub keys: Vec<Key>,
    /// It runs several statements on the server, where nothing can hold them.
    pub is_opaque: bool,
    /// It writes on the strength of a subquery that locks nothing.
    pub has_plain_subquery: bool,
    /// Redis may keep its reply until there is data.
    pub blocks: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    /// A reply of Redis is one row.
    pub rows: Option<Vec<Vec<Option<String>>>>,
    pub changed: u64,
    /// Its code, and its message.
    pub error: Option<(String, String)>,
    pub in_transaction: bool,
}

fn tokens(sql: &str, dialect: Dialect) -> Vec<Token> {
    let mut tokens = Vec::new();
    // What cannot be read is the server's to refuse.
    let _ = Tokenizer::new(dialect.grammar(), sql)
        .with_unescape(false)
        .tokenize_with_location_into_buf(&mut tokens);
    Vec::from_iter(tokens.into_iter().map(|token| token.token))
}

/// A prepared statement, with literals in the place of `?` or `$1`.
pub(super) fn with_values(sql: &str, dialect: Dialect, literals: &[String]) -> String {
    let mut next = 0..;
    let spelt = tokens(sql, dialect).into_iter().map(|token| {
        let nth = match &token {
            Token::Placeholder(name) if name == "?" && dialect == Dialect::Mysql => next.next(),
            Token::Placeholder(name) => (name.strip_prefix('$'))
                .and_then(|digits| digits.parse::<usize>().ok()?.checked_sub(1)),
            _ => None,
        };
        let literal = nth.and_then(|nth| literals.get(nth));
        literal.cloned().unwrap_or_else(|| token.to_string())
    });
    spelt.collect()
}

/// A key's name, with `*` for each part that has a digit or may be random.
pub(super) fn shape_of_key(name: &[u8]) -> String {
    const RANDOM_LETTERS_MIN: usize = 20;
    let name = text_of(name);
    let parts = name.split_inclusive(|letter| ":/{}|. ".contains(letter));
    let shaped = parts.map(|part| {
        let word = part.trim_end_matches(|letter| ":/{}|. ".contains(letter));
        let is_random = word.len() >= RANDOM_LETTERS_MIN && !word.contains('_');
        match is_random || word.contains(|letter: char| letter.is_ascii_digit()) {
            true => format!("*{}", &part[word.len()..]),
            false => part.to_owned(),
        }
    });
    shaped.collect()
}

/// A command's name, in capitals.
pub(super) fn name_of(words: &[Vec<u8>]) -> String {
    (words.first()).map_or(String::new(), |name| text_of(name).to_uppercase())
}

/// The keys of a command that runs a script.
fn script_of(words: &[Vec<u8>]) -> Option<&[Vec<u8>]> {
    let name = name_of(words);
    let count = words
        .get(2)
        .filter(|_| name.starts_with("EVAL") || name.starts_with("FCALL"))?;
    words[3..].get(..text_of(count).parse().ok()?)
}

impl Call {
    pub fn new(content: Content, catalog: &Catalog) -> Call {
        let mut call = Call {
            content: content.clone(),
            role: Role::Chatter,
            shape: String::new(),
            names: BTreeSet::new(),
            keys: Vec::new(),
            is_opaque: false,
            has_plain_subquery: false,
            blocks: false,
        };
        match &content {
            Content::Sql(texts) => texts.iter().for_each(|text| call.add_sql(text, catalog)),
            Content::Redis(commands, db) => {
                (commands.iter()).for_each(|words| call.add_command(words, *db))
            }
        }
        call
    }

    fn add_sql(&mut self, text: &str, catalog: &Catalog) {
        let mut tokens = tokens(text, catalog.dialect);
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        let statements = tokens.split(|token| *token == Token::SemiColon);
        let steps = statements.filter(|tokens| self.add_statement(tokens, catalog));
        self.is_opaque |= steps.count() > 1;
    }

    /// Returns whether it touches data.
    fn add_statement(&mut self, tokens: &[Token], catalog: &Catalog) -> bool {
        let word = |token: &Token| match token {
            Token::Word(word) => Some(word.value.to_lowercase()),
            _ => None,
        };
        let words = Vec::from_iter(tokens.iter().filter_map(word));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let Some(&verb) = words.first() else {
            return false;
        };
        let calls = tokens.windows(2).filter(|pair| pair[1] == Token::LParen);
        let calls = Vec::from_iter(calls.filter_map(|pair| word(&pair[0])));
        let is_opaque = matches!(verb, "call" | "execute")
            || verb == "do" && catalog.dialect == Dialect::Postgresql
            || calls.iter().any(|name| catalog.routines.contains(name));
        let names = match is_opaque || words.iter().any(|word| catalog.views.contains(*word)) {
            true => BTreeSet::from_iter(catalog.tables.iter().map(|table| table.name.clone())),
            false => (catalog.tables.iter())
                .filter(|table| words.contains(&table.word.as_str()))
                .map(|table| table.name.clone())
                .collect(),
        };
        let locks_rows = (words.windows(2)).any(|pair| {
            matches!(
                pair,
                ["for", "update" | "share" | "no" | "key"] | ["share", "mode"]
            )
        });
        let is_named_lock = |name: &String| {
            [
                "get_lock",
                "release_lock",
                "release_all_locks",
                "is_free_lock",
                "is_used_lock",
            ]
            .contains(&name.as_str())
                || name.starts_with("pg_") && name.contains("advisory")
        };
        let writes_in_with = verb == "with"
            && (words.windows(2))
                .any(|pair| WRITES[..3].contains(&pair[1]) && !["for", "key"].contains(&pair[0]));
        // A table may have a name that is also a word of SET or of the server's catalogue, such as `session`.
        let mut sources = words
            .windows(2)
            .filter(|pair| ["from", "join"].contains(&pair[0]));
        let is_from_a_table =
            sources.any(|pair| !pair[1].starts_with("pg_") && pair[1] != "information_schema");
        let role = match verb {
            "commit" | "end" => Role::Commit,
            "set" if words.contains(&"autocommit") => Role::Commit,
            "rollback" | "abort" if !words.contains(&"to") => Role::Rollback,
            _ if is_opaque => Role::Write,
            _ if calls.iter().any(is_named_lock) && !WRITES.contains(&verb) => Role::Lock,
            _ if names.is_empty() => Role::Chatter,
            _ if WRITES.contains(&verb) || writes_in_with => Role::Write,
            _ if locks_rows || verb == "lock" => Role::Lock,
            "table" => Role::Read,
            "select" | "with" | "set" | "declare" if is_from_a_table => Role::Read,
            _ => Role::Chatter,
        };
        self.role = self.role.max(role);
        if role == Role::Chatter {
            return false;
        }
        let reads_a_table = (words.iter().skip_while(|word| **word != "select"))
            .skip_while(|word| **word != "from")
            .any(|word| catalog.tables.iter().any(|table| table.word == *word));
        self.has_plain_subquery |= role == Role::Write && reads_a_table && !locks_rows;
        self.is_opaque |= is_opaque;
        self.names.extend(names);
        let spelt = words
            .iter()
            .filter(|word| !["null", "true", "false"].contains(word));
        self.shape.extend(spelt.flat_map(|word| [word, " "]));
        !matches!(role, Role::Commit | Role::Rollback)
    }

    fn add_command(&mut self, words: &[Vec<u8>], db: u32) {
        let name = name_of(words);
        if REDIS_CHATTER.contains(&name.as_str()) {
            return;
        }
        let (name, role, keys) = match script_of(words) {
            Some(keys) => {
                // A client may send a script's text one time, and its hash the next.
                let script = text_of(&words[1]);
                let has_text = name.starts_with("EVAL") && !name.contains("SHA");
                let hash = if has_text {
                    redis::Script::new(&script).get_hash().to_owned()
                } else {
                    script
                };
                (format!("EVAL {hash}"), Role::Write, keys.to_vec())
            }
            None => {
                let command = Command::new(words.iter().map(|word| Word::from(&word[..])));
                let is_known = command.name().is_some();
                let is_key = |at: &usize| {
                    if is_known {
                        command.names_at(*at)
                    } else {
                        *at == 1
                    }
                };
                let keys = (0..words.len()).filter(is_key).map(|at| words[at].clone());
                self.blocks |= is_known && command.blocks();
                let reads = name == "WATCH" || is_known && command.is_read();
                let role = if reads { Role::Read } else { Role::Write };
                (name, role, keys.collect())
            }
        };
        self.role = self.role.max(role);
        self.shape += &name;
        for name in keys {
            self.shape += &format!(" {} ", shape_of_key(&name));
            self.names.insert(shape_of_key(&name));
            self.keys.push(Key { db, name });
        }
    }

    pub fn server(&self) -> Server {
        match self.content {
            Content::Sql(_) => Server::Database,
            Content::Redis(..) => Server::Redis,
        }
    }

    pub fn ends_a_transaction(&self) -> bool {
        matches!(self.role, Role::Commit | Role::Rollback)
    }

    /// Whether it does that for all later transactions of its session.
    pub fn sets_the_isolation_level(&self) -> bool {
        let text = self.to_string().to_lowercase();
        text.starts_with("set ")
            && text.contains("isolation")
            && !text.starts_with("set transaction")
            && !text.starts_with("set local")
    }

    pub fn overlaps(&self, other: &Call) -> bool {
        !self.names.is_disjoint(&other.names)
    }

    /// Whether it tries once more what `earlier` tried. A lock's token may be new each time.
    pub fn repeats(&self, earlier: &Call) -> bool {
        match (&self.content, &earlier.content) {
            (Content::Sql(own), Content::Sql(other)) => own == other,
            _ => self.shape == earlier.shape && self.keys == earlier.keys,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spaced =
            |words: &[Vec<u8>]| Vec::from_iter(words.iter().map(|word| text_of(word))).join(" ");
        let parts = match &self.content {
            Content::Sql(texts) => texts.clone(),
            Content::Redis(commands, _) => {
                Vec::from_iter(commands.iter().map(|words| match script_of(words) {
                    Some(keys) => format!("runs a script on {}", spaced(keys)),
                    None => spaced(words),
                }))
            }
        };
        f.write_str(&Vec::from_iter(parts.join("; ").split_whitespace()).join(" "))
    }
}

impl Reply {
    pub fn is_deadlock(&self) -> bool {
        (self.error.as_ref()).is_some_and(|(code, _)| ["1213", "40P01"].contains(&code.as_str()))
    }

    /// Whether it has no rows, nil or 0. Code often takes another path then.
    pub fn is_empty(&self) -> bool {
        match &self.rows {
            Some(rows) => (rows.iter().flatten().flatten()).all(|cell| cell == "0"),
            None => self.changed == 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::data::Table;
    use super::*;

    fn sql(text: &str) -> Call {
        let catalog = Catalog {
            dialect: Dialect::Postgresql,
            tables: vec![Table::named("wallet"), Table::named("entry")],
            views: BTreeSet::from(["totals".to_owned()]),
            routines: BTreeSet::from(["settle".to_owned()]),
        };
        Call::new(Content::Sql(vec![text.to_owned()]), &catalog)
    }

    #[test]
    fn a_statement_has_the_role_of_what_it_does_to_tables() {
        for (text, role, tables) in [
            ("BEGIN", Role::Chatter, 0),
            ("SET entry = 1", Role::Chatter, 0),
            (
                "SELECT oid AS entry FROM pg_catalog.pg_type",
                Role::Chatter,
                0,
            ),
            ("SELECT nextval('wallet')", Role::Chatter, 0),
            ("/* x */ SELECT * FROM \"wallet\"", Role::Read, 1),
            ("SELECT * FROM totals", Role::Read, 2),
            ("SELECT 1 FROM wallet FOR NO KEY UPDATE", Role::Lock, 1),
            (
                "WITH w AS (SELECT 1 FROM wallet FOR UPDATE) SELECT 1",
                Role::Lock,
                1,
            ),
            ("SELECT pg_advisory_xact_lock(1)", Role::Lock, 0),
            (
                "WITH w AS (DELETE FROM entry RETURNING 1) SELECT 1",
                Role::Write,
                1,
            ),
            ("SELECT settle(1)", Role::Write, 2),
            ("ROLLBACK TO SAVEPOINT s1", Role::Chatter, 0),
            ("COMMIT", Role::Commit, 0),
        ] {
            assert_eq!(
                (sql(text).role, sql(text).names.len()),
                (role, tables),
                "{text}"
            );
        }
    }

    #[test]
    fn what_the_server_runs_in_one_go_is_known_as_such() {
        assert!(sql("SELECT 1 FROM wallet; UPDATE wallet SET a = 1").is_opaque);
        assert!(!sql("BEGIN; UPDATE wallet SET a = 1; COMMIT").is_opaque);
        assert!(
            sql("INSERT INTO entry SELECT 1 WHERE (SELECT count(*) FROM entry) < 2")
                .has_plain_subquery
        );
        assert!(!sql("INSERT INTO entry SELECT 1").has_plain_subquery);
    }

    #[test]
    fn values_go_only_where_placeholders_are() {
        let literals = ["7".to_owned(), "'b'".to_owned()];
        let filled = with_values("SELECT $2, 'it''s $1', $1", Dialect::Postgresql, &literals);
        assert_eq!(filled, "SELECT 'b', 'it''s $1', 7");
        let filled = with_values("SELECT `?`, ?, '\\'?', ?", Dialect::Mysql, &literals);
        assert_eq!(filled, "SELECT `?`, 7, '\\'?', 'b'");
    }
}
