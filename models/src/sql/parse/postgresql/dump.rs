//! The output of `pg_dump`: where its statements end, its COPY blocks, and the objects other than tables.

use std::ops::Range;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::super::tokens::Offsets;
use super::super::{Reader, Result};
use super::expr::type_name;
use super::{eat, eat_any, skip_past, skip_the_rest};
use crate::sql::tree::{ColumnChange, Definition, SchemaChange, SequenceOptions, TableChange};
use crate::sql::{Dialect, SqlError};

/// What changes no result and no lock of a statement in the subset.
#[rustfmt::skip]
const INERT: [&str; 36] = [
    "COMMENT ON", "GRANT", "REVOKE", "SECURITY LABEL", "ANALYZE", "VACUUM", "REFRESH MATERIALIZED VIEW", "CREATE DATABASE",
    "CREATE FUNCTION", "CREATE OR REPLACE FUNCTION", "CREATE PROCEDURE", "CREATE OR REPLACE PROCEDURE", "CREATE AGGREGATE",
    "CREATE POLICY", "CREATE PUBLICATION", "CREATE STATISTICS", "CREATE TEXT SEARCH", "CREATE COLLATION", "CREATE ROLE",
    "CREATE EVENT TRIGGER", "ALTER DEFAULT PRIVILEGES", "ALTER FUNCTION", "ALTER PROCEDURE", "ALTER AGGREGATE", "ALTER SCHEMA",
    "ALTER VIEW", "ALTER MATERIALIZED VIEW", "ALTER DOMAIN", "ALTER INDEX", "ALTER PUBLICATION", "ALTER STATISTICS",
    "DROP FUNCTION", "DROP EXTENSION", "DROP SCHEMA", "DROP POLICY", "DROP TRIGGER",
];

/// Whether a line begins a COPY whose rows follow it.
fn begins_copy(line: &str) -> bool {
    let line = line.trim().to_uppercase();
    line.starts_with("COPY ") && line.ends_with("FROM STDIN;")
}

/// The bytes of each statement. A COPY keeps its rows, and the commands of `psql` are left out.
pub fn split(script: &str) -> Vec<Range<usize>> {
    let mut statements = Vec::new();
    let (mut start, mut at) = (
        script.len() - script.trim_start_matches('\u{feff}').len(),
        0,
    );
    let mut is_in_copy = false;
    for line in script.split_inclusive('\n') {
        let bytes = at..at + line.len();
        at = bytes.end;
        if is_in_copy {
            if line.trim_end() == "\\." {
                statements.push(start..bytes.start + 2);
                (start, is_in_copy) = (bytes.end, false);
            }
        } else if begins_copy(line) || line.starts_with('\\') {
            cut(script, start.min(bytes.start)..bytes.start, &mut statements);
            is_in_copy = begins_copy(line);
            start = if is_in_copy { bytes.start } else { bytes.end };
        } else if let Some(prefix) = super::super::script::log_prefix(line) {
            cut(script, start.min(bytes.start)..bytes.start, &mut statements);
            start = bytes.start + prefix;
        }
    }
    cut(script, start..script.len(), &mut statements);
    statements
}

fn cut(script: &str, within: Range<usize>, statements: &mut Vec<Range<usize>>) {
    let (text, mut tokens) = (&script[within.clone()], Vec::new());
    // What cannot be read is left whole, for the parser to refuse.
    let _ = Tokenizer::new(Dialect::Postgresql.grammar(), text)
        .tokenize_with_location_into_buf(&mut tokens);
    let mut keep =
        |start: usize, end: usize| statements.push(within.start + start..within.start + end);
    let (mut offsets, mut start, mut read) = (Offsets::new(text), None, 0);
    // The body of a function or of a rule may have semicolons of its own.
    let (mut brackets, mut blocks) = (0, 0);
    for token in tokens {
        let begins = offsets.of(token.span.start);
        read = offsets.of(token.span.end);
        let is = |word: &str| text[begins..read].eq_ignore_ascii_case(word);
        brackets += i32::from(is("(")) - i32::from(is(")"));
        blocks += i32::from(is("ATOMIC") || blocks > 0 && is("CASE"))
            - i32::from(blocks > 0 && is("END"));
        match token.token {
            Token::SemiColon if brackets <= 0 && blocks == 0 => {
                start.take().into_iter().for_each(|start| keep(start, read))
            }
            Token::Whitespace(_) => {}
            _ => start = start.or(Some(begins)),
        }
    }
    if let Some(start) = start.or((!text[read..].trim().is_empty()).then_some(read)) {
        keep(start, text.trim_end().len());
    }
}

/// A COPY with its rows, as the INSERT that does the same. With no rows, that is a SELECT of none.
pub fn copy_as_insert(text: &str) -> Option<String> {
    let (first, rows) = text
        .split_once('\n')
        .filter(|(first, _)| begins_copy(first))?;
    let first = first.trim();
    let target = &first["COPY ".len()..first.len() - "FROM stdin;".len()];
    let row = |line: &str| {
        format!(
            "({})",
            line.split('\t').map(literal).collect::<Vec<_>>().join(", ")
        )
    };
    let rows: Vec<_> = rows
        .lines()
        .take_while(|line| *line != "\\.")
        .map(row)
        .collect();
    Some(match rows.is_empty() {
        true => "SELECT 1 WHERE false".to_owned(),
        false => format!(
            "INSERT INTO {target} OVERRIDING SYSTEM VALUE VALUES {}",
            rows.join(", ")
        ),
    })
}

fn literal(field: &str) -> String {
    if field == "\\N" {
        return "NULL".to_owned();
    }
    let (mut text, mut letters) = (String::new(), field.chars());
    while let Some(letter) = letters.next() {
        text.push(match (letter, letters.clone().next()) {
            ('\\', Some(escaped)) => {
                letters.next();
                "bfnrtv"
                    .find(escaped)
                    .map_or(escaped, |at| b"\x08\x0c\n\r\t\x0b"[at].into())
            }
            _ => letter,
        });
    }
    format!("'{}'", text.replace('\'', "''"))
}

fn number(parser: &mut Parser<'_>) -> Result<i64> {
    let sign = if parser.consume_token(&Token::Minus) {
        "-"
    } else {
        ""
    };
    let written = format!("{sign}{}", parser.next_token());
    written
        .parse()
        .map_err(|_| SqlError::invalid(format!("expected a number, not {written}")))
}

impl Reader {
    fn one_name(&mut self, parser: &mut Parser<'_>) -> Result<smol_str::SmolStr> {
        eat_any(parser, &["IF NOT EXISTS", "IF EXISTS"]);
        self.table_name(&parser.parse_object_name(false)?)
    }

    pub(super) fn dumped(&mut self, parser: &mut Parser<'_>) -> Result<Option<Definition>> {
        #[rustfmt::skip]
        let openings = [
            "CREATE SEQUENCE", "CREATE UNLOGGED SEQUENCE", "ALTER SEQUENCE", "CREATE EXTENSION", "CREATE SCHEMA", "CREATE VIEW",
            "CREATE OR REPLACE VIEW", "CREATE MATERIALIZED VIEW", "CREATE FOREIGN TABLE", "CREATE DOMAIN", "CREATE TYPE", "ALTER TYPE",
            "CREATE TRIGGER", "CREATE OR REPLACE TRIGGER", "CREATE CONSTRAINT TRIGGER", "CREATE RULE", "CREATE OR REPLACE RULE",
            "ALTER TABLE", "SELECT * FROM pg_catalog",
        ];
        let skipped = |parser: &mut Parser<'_>, words: &str| {
            skip_the_rest(parser);
            Ok(Some(Definition::Skipped(words.into())))
        };
        if let Some(words) = eat_any(parser, &INERT) {
            return skipped(parser, words);
        }
        let is_of_statistics = (0..8).any(|at| {
            parser
                .peek_nth_token_ref(at)
                .to_string()
                .starts_with("pg_restore_")
        });
        if is_of_statistics {
            return skipped(parser, "restoring statistics");
        }
        let start = parser.index();
        let Some(opening) = eat_any(parser, &openings) else {
            return Ok(None);
        };
        let name = self.one_name(parser)?;
        if eat_any(parser, &["OWNER TO", "CLUSTER ON", "REPLICA IDENTITY"]).is_some() {
            return skipped(parser, opening);
        }
        let on_table = |name, change| SchemaChange::AlterTable {
            name,
            if_exists: false,
            changes: vec![change],
        };
        let change = match opening.rsplit(' ').next().unwrap_or_default() {
            "SEQUENCE" => SchemaChange::Sequence {
                name,
                options: self.sequence_options(parser)?,
                is_new: opening.starts_with("CREATE"),
            },
            "EXTENSION" => SchemaChange::Extension(name),
            "SCHEMA" => SchemaChange::Namespace,
            "VIEW" => SchemaChange::Unmodelled { name, kind: "view" },
            "DOMAIN" => SchemaChange::Unmodelled {
                name,
                kind: "domain",
            },
            "TYPE" => Reader::enum_change(parser, name, opening == "CREATE TYPE")?,
            kind @ ("TRIGGER" | "RULE") => {
                skip_past(parser, if kind == "RULE" { "TO" } else { "ON" });
                let what = format!("the {} `{name}`", kind.to_lowercase()).into();
                on_table(
                    self.one_name(parser)?,
                    TableChange::Unmodelled {
                        what,
                        bears_on_reads: false,
                    },
                )
            }
            _ if opening == "CREATE FOREIGN TABLE" => SchemaChange::Unmodelled {
                name,
                kind: "foreign table",
            },
            _ => {
                let column = eat_any(parser, &["ALTER COLUMN", "ALTER"])
                    .map(|_| parser.parse_identifier())
                    .transpose()?;
                let identities = [
                    "ADD GENERATED ALWAYS AS IDENTITY",
                    "ADD GENERATED BY DEFAULT AS IDENTITY",
                ];
                let storage = ["SET STATISTICS", "SET STORAGE", "SET COMPRESSION"];
                match column {
                    Some(column) if let Some(words) = eat_any(parser, &identities) => {
                        let identity = ColumnChange::Identity {
                            is_always: words == identities[0],
                            options: self.sequence_options(parser)?,
                        };
                        on_table(name, TableChange::Column(column.value.into(), identity))
                    }
                    Some(_) if eat_any(parser, &storage).is_some() => {
                        return skipped(parser, opening);
                    }
                    _ => {
                        while parser.index() > start {
                            parser.prev_token();
                        }
                        self.qualifiers.clear();
                        return Ok(None);
                    }
                }
            }
        };
        skip_the_rest(parser);
        Ok(Some(Definition::Schema(change)))
    }

    fn enum_change(
        parser: &mut Parser<'_>,
        name: smol_str::SmolStr,
        is_new: bool,
    ) -> Result<SchemaChange> {
        let label =
            |parser: &mut Parser<'_>| parser.parse_literal_string().map(smol_str::SmolStr::from);
        if eat(parser, "AS ENUM") {
            parser.expect_token(&Token::LParen)?;
            return Ok(SchemaChange::Enum {
                name,
                labels: parser.parse_comma_separated0(label, Token::RParen)?,
            });
        }
        if is_new {
            return Ok(SchemaChange::Unmodelled { name, kind: "type" });
        }
        if eat_any(parser, &["ADD VALUE IF NOT EXISTS", "ADD VALUE"]).is_none() {
            return Err(SqlError::unsupported("this form of ALTER TYPE"));
        }
        Ok(SchemaChange::AddLabel {
            name,
            label: label(parser)?,
            before: eat(parser, "BEFORE").then(|| label(parser)).transpose()?,
            after: eat(parser, "AFTER").then(|| label(parser)).transpose()?,
        })
    }

    pub(super) fn sequence_options(&mut self, parser: &mut Parser<'_>) -> Result<SequenceOptions> {
        #[rustfmt::skip]
        let words = [
            "SEQUENCE NAME", "AS", "START WITH", "START", "RESTART WITH", "RESTART", "INCREMENT BY", "INCREMENT", "MINVALUE",
            "MAXVALUE", "NO MINVALUE", "NO MAXVALUE", "NO CYCLE", "CYCLE", "CACHE", "OWNED BY",
        ];
        let mut options = SequenceOptions::default();
        let _optional = parser.consume_token(&Token::LParen);
        while let Some(option) = eat_any(parser, &words) {
            match option {
                "SEQUENCE NAME" => options.name = Some(self.one_name(parser)?),
                "AS" => options.kind = Some(type_name(&parser.parse_data_type()?)?),
                "START WITH" | "START" => options.start = Some(number(parser)?),
                "RESTART WITH" | "RESTART" => {
                    let has_value =
                        matches!(parser.peek_token().token, Token::Number(..) | Token::Minus);
                    options.restart = Some(has_value.then(|| number(parser)).transpose()?);
                }
                "INCREMENT BY" | "INCREMENT" => options.increment = Some(number(parser)?),
                "MINVALUE" => options.min = Some(number(parser)?),
                "MAXVALUE" => options.max = Some(number(parser)?),
                "CYCLE" | "NO CYCLE" => options.cycles = Some(option == "CYCLE"),
                "CACHE" => options.cache = Some(number(parser)?),
                "OWNED BY" => drop(parser.parse_object_name(false)?),
                _ => {}
            }
        }
        match parser.peek_token().token {
            Token::EOF | Token::SemiColon | Token::RParen => Ok(options),
            other => Err(SqlError::unsupported(format!("`{other}` for a sequence"))),
        }
    }
}
