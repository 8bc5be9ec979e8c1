//! Values as PostgreSQL's logs spell them, and as its SQL must.

use std::borrow::Cow;
use std::sync::LazyLock;

use locklab_models::servers::database::{ColumnKind, Value};
use regex::{Captures, Regex};
use sqlparser::tokenizer::Token;

use super::super::values::{number, of_number, uuid};
use super::super::words::{is_word, pattern};

/// What follows the hole of a TRUE or a FALSE, since its value is 1 or 0.
pub(in super::super) const AS_BOOLEAN: &str = "::BOOLEAN";

pub(super) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A statement with IN for each `= ANY` of a constant array, so that each element is a value.
pub(in super::super) fn with_lists(statement: &str) -> Cow<'_, str> {
    static ANY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)\s*= ?ANY ?\((?:'\{([\w.,-]+)\}'|ARRAY\[([\w.,' -]+)\])(?:::\w+\[\])?\)")
    });
    ANY.replace_all(statement, |found: &Captures<'_>| match found.get(1) {
        Some(list) if list.as_str().contains("NULL") => found[0].to_owned(),
        Some(list) => format!(
            " IN ({})",
            Vec::from_iter(list.as_str().split(',').map(quoted)).join(", ")
        ),
        None => format!(" IN ({})", &found[2]),
    })
}

/// Whether a literal after these tokens must stay in its statement.
pub(in super::super) fn is_grammar(before: &[Token]) -> bool {
    #[rustfmt::skip]
    const TAKES_GRAMMAR: [&str; 12] = [
        "VARCHAR", "VARYING", "NUMERIC", "TIMESTAMP", "TIMESTAMPTZ", "LOCALTIMESTAMP", "NEXTVAL", "CURRVAL", "DATE_TRUNC",
        "DATE_PART", "TIMEZONE", "PG_GET_SERIAL_SEQUENCE",
    ];
    let mut earlier = before.iter().rev();
    let clause = earlier
        .clone()
        .find(|token| is_word(Some(token), &["CONFLICT", "DO", "VALUES", "SET"]));
    let follows_a_keyword = is_word(before.last(), &["INTERVAL", "ZONE", "FIRST", "NEXT"]);
    let is_a_path = matches!(
        before.last(),
        Some(Token::Arrow | Token::LongArrow | Token::HashArrow | Token::HashLongArrow)
    );
    let opening = earlier.find(|token| !matches!(token, Token::Number(..) | Token::Comma));
    is_word(clause, &["CONFLICT"])
        || follows_a_keyword
        || is_a_path
        || opening == Some(&Token::LParen) && is_word(earlier.next(), &TAKES_GRAMMAR)
}

/// A value as the model gives that of a column. The server logs each bound value as text.
pub(in super::super) fn typed(value: &Value, kind: Option<ColumnKind>) -> Value {
    static ZONED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{1,6})?)\d* ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$",
        )
    });
    let Value::Text(text) = value else {
        return value.clone();
    };
    let known = match kind {
        Some(ColumnKind::Number) => number(value).map(of_number),
        Some(ColumnKind::Flag) => Some(text.starts_with(['t', 'T', '1', 'y', 'Y']).into()),
        Some(ColumnKind::Formatted) if text.len() > 16 => uuid(value),
        Some(ColumnKind::Time) | None => Some(ZONED.replace(text, "$1").as_ref().into()),
        _ => None,
    };
    known.unwrap_or(value.clone())
}

/// A value of a column of this kind.
pub(in super::super) fn literal(value: &Value, kind: Option<ColumnKind>) -> String {
    match value {
        Value::Int(int) if kind == Some(ColumnKind::Flag) => {
            if *int == 0 { "FALSE" } else { "TRUE" }.to_owned()
        }
        Value::Text(_) | Value::Json(_) => quoted(&value.to_text().unwrap_or_default()),
        _ => value.to_string(),
    }
}

/// A term that may read the application's clock, which unlike `now()` goes on in a transaction.
pub(in super::super) fn with_clock(term: &str) -> String {
    static AHEAD: LazyLock<Regex> = LazyLock::new(|| pattern(r"INTERVAL (\d+) SECOND"));
    AHEAD
        .replace(term, "INTERVAL '$1 seconds'")
        .replace("NOW(6)", "clock_timestamp()")
}
