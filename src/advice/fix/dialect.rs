//! Where the SQL that a rewrite writes differs between the databases.

use locklab_models::servers::database::Dialect;
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;

use crate::advice::sql::Sql;

/// Each locking clause, and the nearest that the parser knows.
const LOCKING: [(&str, &str); 5] = [
    ("for update", "FOR UPDATE"),
    ("for no key update", "FOR UPDATE"),
    ("for share", "FOR SHARE"),
    ("for key share", "FOR SHARE"),
    ("lock in share mode", "FOR SHARE"),
];

/// A statement up to its own locking clause, that clause in lower case, and what follows it.
pub(super) fn parted(statement: &str) -> (&str, Option<&'static str>, &str) {
    let statement = statement.trim_end_matches([';', ' ', '\n']);
    let lower = statement.to_ascii_lowercase();
    let found = LOCKING.iter().find_map(|(clause, _)| {
        let at = lower.rfind(clause)?;
        let rest = &statement[at + clause.len()..];
        (!rest.contains([')', '\''])).then(|| (statement[..at].trim_end(), Some(*clause), rest))
    });
    found.unwrap_or((statement, None, ""))
}

/// An INSERT with a clause for its conflicts, which stands before any RETURNING.
pub(super) fn with_clause(insert: &str, clause: &str) -> String {
    let insert = insert.trim_end_matches([';', ' ', '\n']);
    let at = insert.to_ascii_lowercase().rfind(" returning ");
    let (head, tail) = insert.split_at(at.unwrap_or(insert.len()));
    format!("{head} {clause}{tail}")
}

pub(super) fn parse(dialect: Dialect, statement: &str) -> Option<Sql> {
    let mut text = statement.to_owned();
    for (clause, known) in LOCKING
        .iter()
        .filter(|(own, known)| !own.eq_ignore_ascii_case(known))
    {
        while let Some(at) = text.to_ascii_lowercase().find(clause) {
            text.replace_range(at..at + clause.len(), known);
        }
    }
    let statements = Parser::parse_sql(dialect.grammar(), &text);
    statements.ok()?.pop().map(Sql)
}

/// The clause by which an INSERT whose `key` is taken makes these assignments instead. A partial index has a
/// `condition`.
pub(super) fn on_conflict(
    dialect: Dialect,
    key: &[String],
    condition: Option<String>,
    assignments: &[String],
) -> String {
    let (columns, first, all) = (key.join(", "), &key[0], assignments.join(", "));
    let only = String::from_iter(condition.map(|own| format!(" WHERE {own}")));
    match (dialect, assignments) {
        (Dialect::Mysql, []) => format!("ON DUPLICATE KEY UPDATE {first} = {first}"),
        (Dialect::Mysql, _) => format!("ON DUPLICATE KEY UPDATE {all}"),
        (Dialect::Postgresql, []) => format!("ON CONFLICT ({columns}){only} DO NOTHING"),
        (Dialect::Postgresql, _) => format!("ON CONFLICT ({columns}){only} DO UPDATE SET {all}"),
    }
}

/// A table or a column as SQL must name it.
pub(super) fn name(dialect: Dialect, plain: &str) -> String {
    const RESERVED: &str = "key order group index limit lock rank read release row rows table to from \
        usage condition user end desc check default offset window";
    let is_plain = |letter: char| match dialect {
        Dialect::Mysql => letter.is_alphanumeric() || letter == '_',
        Dialect::Postgresql => letter.is_lowercase() || letter.is_numeric() || letter == '_',
    };
    let is_reserved = RESERVED
        .split(' ')
        .any(|own| own.eq_ignore_ascii_case(plain));
    match plain.chars().all(is_plain) && !is_reserved {
        true => plain.to_owned(),
        false => dialect.quote(plain),
    }
}

/// One of a flow's own conditions, which are the same on every database.
pub(super) fn expression(text: &str) -> Option<Expr> {
    let mut parser = Parser::new(Dialect::Mysql.grammar())
        .try_with_sql(text)
        .ok()?;
    let expr = parser.parse_expr().ok()?;
    (parser.peek_token().token == sqlparser::tokenizer::Token::EOF).then_some(expr)
}
