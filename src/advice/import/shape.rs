//! Parts a statement or a command into its shape and its values. In a shape, the values' places are
//! *holes*: `:p0`, `:p1` and so on in SQL, and `{p0}` in a key.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use locklab_models::servers::database::{Dialect, Row, Rows, Statement, Value, Verb};
use regex::{Captures, Regex};
use smol_str::SmolStr;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use super::authors::method_in;
use super::logs::Position;
use super::outline::Outline;
use super::postgresql::{locks, spelling};
use super::schema::Schema;
use super::values;
use super::words::{is_word, pattern};
use crate::advice::sql::Sql;
use crate::base::text::printable;

/// Each is kept for good, so a log of ever new statements must not make them without end.
const SHAPES_MAX: usize = 20_000;

/// A lock of the catalogue, as a log shows it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LockKind {
    pub name: &'static str,
    pub lease_millis: Option<u64>,
    pub wait_seconds: Option<u64>,
    /// It is taken to have Redisson's watchdog, whose commands are those of a lease of 30 s.
    pub may_have_a_lease: bool,
}

pub(super) enum Form {
    Sql(Box<Sql>, Statement),
    Redis(Vec<String>),
    Lock(LockKind, String),
    /// No step can stand for it. The shape's text says what it is, and why.
    LeftOut,
}

/// What calls have in common that differ only in their values.
pub(super) struct Shape {
    pub id: usize,
    /// The same for shapes that differ only in the lengths of their lists.
    pub family: usize,
    pub text: SmolStr,
    pub form: Form,
    pub outline: Outline,
}

/// What the model answered to a call.
#[derive(Clone, Debug, Default)]
pub(super) enum Outcome {
    #[default]
    Unknown,
    Read(Rows),
    Written {
        matched: u64,
        generated_key: Option<i64>,
    },
    Failed,
}

/// A statement, a command or the taking of a lock.
#[derive(Clone)]
pub(super) struct Call {
    pub shape: Rc<Shape>,
    pub values: Vec<Value>,
    pub outcome: Outcome,
    /// What a comment in it says of its sender.
    pub method: Option<SmolStr>,
}

impl Call {
    pub fn outline(&self) -> &Outline {
        &self.shape.outline
    }

    /// Whose SQL it is, if it is SQL.
    pub fn dialect(&self) -> Option<Dialect> {
        match self.shape.form {
            Form::Sql(_, statement) => Some(statement.dialect()),
            _ => None,
        }
    }

    /// How many rows a write found.
    pub fn matched(&self) -> Option<u64> {
        match &self.outcome {
            Outcome::Written { matched, .. } => Some(*matched),
            Outcome::Read(rows) => Some(rows.len() as u64),
            Outcome::Unknown | Outcome::Failed => None,
        }
    }

    pub fn writes(&self) -> bool {
        matches!(
            self.outline().verb,
            Verb::Insert | Verb::Update | Verb::Delete
        )
    }

    pub fn reads(&self) -> bool {
        self.outline().verb == Verb::Select
    }

    pub fn is_like(&self, other: &Call) -> bool {
        self.shape.id == other.shape.id
    }

    pub fn has(&self, value: &Value) -> bool {
        self.values.iter().any(|own| values::same(own, value))
    }

    pub fn shares_a_value_with(&self, other: &Call) -> bool {
        other
            .values
            .iter()
            .any(|value| !value.is_null() && self.has(value))
    }

    /// Its values as the model takes them.
    pub fn bound(&self) -> Vec<Value> {
        let values = self.values.iter().zip(&self.outline().holds_uuid);
        let bound = values.map(|(value, is_uuid)| {
            if *is_uuid {
                values::packed(value)
            } else {
                value.clone()
            }
        });
        bound.collect()
    }

    pub fn rows(&self) -> &[Row] {
        match &self.outcome {
            Outcome::Read(rows) => rows,
            _ => &[],
        }
    }

    /// A column of the first row that it read.
    pub fn output(&self, nth: usize) -> Option<&Value> {
        self.rows().first()?.get(nth)
    }
}

/// The shapes so far, or why the model cannot run one.
pub(super) struct Shapes<'a> {
    schema: &'a Schema,
    known: HashMap<String, Result<Rc<Shape>, String>>,
    families: HashMap<String, usize>,
}

impl<'a> Shapes<'a> {
    pub fn new(schema: &'a Schema) -> Shapes<'a> {
        Shapes {
            schema,
            known: HashMap::new(),
            families: HashMap::new(),
        }
    }

    fn call(
        &mut self,
        text: String,
        values: Vec<Value>,
        make: impl FnOnce(&str) -> Result<(Form, Outline), String>,
    ) -> Result<Call, String> {
        let id = self.known.len();
        if id >= SHAPES_MAX && !self.known.contains_key(&text) {
            return Err(format!(
                "the log has more than {SHAPES_MAX} shapes of statement"
            ));
        }
        let shape = self.known.entry(text).or_insert_with_key(|text| {
            let family = *self.families.entry(without_lists(text)).or_insert(id);
            make(text).map(|(form, outline)| {
                Rc::new(Shape {
                    id,
                    family,
                    text: text.into(),
                    form,
                    outline,
                })
            })
        });
        Ok(Call {
            shape: shape.clone()?,
            values,
            outcome: Outcome::Unknown,
            method: None,
        })
    }

    pub fn sql(&mut self, statement: &str) -> Result<Call, String> {
        let (schema, dialect) = (self.schema, self.schema.server.dialect());
        let (text, values, method) = without_values(statement, dialect)?;
        let mut call = self.call(text, values, |text| {
            let statement = dialect.statement(text).map_err(|error| error.to_string())?;
            schema
                .server
                .check(statement)
                .map_err(|error| error.to_string())?;
            let sql = match dialect {
                Dialect::Mysql => Sql::parse(text).filter(|_| statement.verb() != Verb::Other),
                Dialect::Postgresql => locks::tree(text),
            };
            let sql = sql.ok_or("a step runs SELECT, INSERT, UPDATE or DELETE")?;
            let outline = Outline::of_sql(&sql, statement, schema);
            Ok((Form::Sql(Box::new(sql), statement), outline))
        })?;
        for (value, is_uuid) in call.values.iter_mut().zip(&call.shape.outline.holds_uuid) {
            *value = values::uuid(value)
                .filter(|_| *is_uuid)
                .unwrap_or(value.clone());
        }
        if dialect == Dialect::Postgresql {
            for (value, role) in call.values.iter_mut().zip(&call.shape.outline.holes) {
                *value = spelling::typed(value, role.column().map(|column| column.kind));
            }
        }
        Ok(Call { method, ..call })
    }

    /// A call for what no step can stand for. It is named without its values, so that it is one shape.
    pub fn left_out(&mut self, unusable: &Unusable) -> Call {
        static VALUE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?s)'(?:[^'\\]|\\.)*'|\b[0-9a-f-]{36}\b|\b\d[\d.]*\b|(/\*.*?\*/)")
        });
        let bare = VALUE.replace_all(&unusable.text, |found: &Captures<'_>| {
            found.get(1).map_or("?", |_| "")
        });
        let mut text = format!("`{}` is left out: {}", start_of(&bare), unusable.cause);
        if self.known.len() >= SHAPES_MAX {
            text = "a statement is left out: the log has too many shapes".to_owned();
        }
        let (id, verb) = (
            self.known.len(),
            if unusable.writes {
                Verb::Update
            } else {
                Verb::Select
            },
        );
        let shape = self
            .known
            .entry(format!("{verb:?} {text}"))
            .or_insert_with(|| {
                let (form, outline) = (Form::LeftOut, Outline::new(verb, Vec::new(), 0));
                Ok(Rc::new(Shape {
                    id,
                    family: id,
                    text: text.into(),
                    form,
                    outline,
                }))
            });
        Call {
            shape: shape.clone().expect("no statement has this text"),
            values: Vec::new(),
            outcome: Outcome::Unknown,
            method: method_in(&unusable.text),
        }
    }

    pub fn redis(&mut self, command: &[String]) -> Result<Call, String> {
        let mut values = Vec::new();
        let mut words = vec![command[0].to_uppercase()];
        words.extend(
            command
                .get(1)
                .map(|key| key_without_values(key, &mut values)),
        );
        let key_holes = values.len();
        for word in command.iter().skip(2) {
            let is_an_option = ["NX", "XX", "EX", "PX", "GET", "KEEPTTL", "WITHSCORES"]
                .contains(&word.to_uppercase().as_str());
            words.push(if is_an_option {
                word.clone()
            } else {
                hole(word, &mut values)
            });
        }
        let holes = values.len();
        self.call(words.join(" "), values, |_| {
            let outline = Outline::of_redis(
                command,
                words.get(1).map_or("", String::as_str),
                key_holes,
                holes,
            )?;
            Ok((Form::Redis(words), outline))
        })
    }

    pub fn lock(&mut self, kind: LockKind, key: &str) -> Result<Call, String> {
        let mut values = Vec::new();
        let key = key_without_values(key, &mut values);
        let outline = Outline::new(Verb::Other, Vec::new(), values.len());
        self.call(format!("{kind:?} {key}"), values, |_| {
            Ok((Form::Lock(kind, key), outline))
        })
    }
}

/// A statement that no step can stand for.
pub(super) struct Unusable {
    pub at: Position,
    pub text: String,
    pub cause: String,
    pub writes: bool,
}

/// Enough of a statement to know it by, on one line.
pub(super) fn start_of(statement: &str) -> String {
    let words: Vec<_> = statement.split_whitespace().take(20).collect();
    printable(&words.join(" ").chars().take(60).collect::<String>())
}

/// A shape's text with one hole for each list of holes, and one row for each list of rows.
fn without_lists(text: &str) -> String {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let list = r"\( ?:p\d+ (?:, ?:p\d+ )*\)";
        pattern(&format!(r"{list}(?: ?, ?{list})*|:p\d+"))
    });
    LIST.replace_all(text, "?").into_owned()
}

fn hole(word: &str, values: &mut Vec<Value>) -> String {
    let whole = word
        .parse()
        .ok()
        .filter(|int: &i64| int.to_string() == word);
    values.push(whole.map_or_else(|| word.into(), Value::Int));
    format!("{{p{}}}", values.len() - 1)
}

/// The holes of a key are its numbers, its UUIDs, and its last part.
fn key_without_values(key: &str, values: &mut Vec<Value>) -> String {
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(:)([^:{}_#]+)$|()([0-9a-fA-F]{8}-[0-9a-fA-F-]{27})|(^|[:_#{/-])(\d+)\b")
    });
    let replaced = PART.replace_all(key, |found: &Captures<'_>| {
        let (_, [before, part]) = found.extract();
        format!("{before}{}", hole(part, values))
    });
    replaced.into_owned()
}

/// A key or a word of a command, with this for each hole.
pub(super) fn filled(word: &str, fill: impl Fn(usize) -> String) -> String {
    static HOLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{p(\d{1,4})\}"));
    HOLE.replace_all(word, |found: &Captures<'_>| {
        fill(found[1].parse().unwrap_or_default())
    })
    .into_owned()
}

/// A time as p6spy and Java print it, as SQL does.
fn text_value(text: &str) -> Value {
    static ISO: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(\d{4}-\d\d-\d\d)T(\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)\d*(?:Z|[+-]\d\d:?\d\d)?$")
    });
    ISO.replace(text, "$1 $2").as_ref().into()
}

/// Whether a literal after these tokens is grammar, and no value.
fn is_grammar(before: &[Token]) -> bool {
    const SIZED: [&str; 8] = [
        "DECIMAL",
        "CHAR",
        "BINARY",
        "DATETIME",
        "NOW",
        "CURRENT_TIMESTAMP",
        "UTC_TIMESTAMP",
        "SYSDATE",
    ];
    let mut earlier = before.iter().rev();
    if is_word(
        earlier.clone().next(),
        &["IS", "NOT", "AS", "SEPARATOR", "ESCAPE", "OFFSET"],
    ) {
        return true;
    }
    match earlier.find(|token| !matches!(token, Token::Number(..) | Token::Comma)) {
        Some(Token::LParen) => is_word(earlier.next(), &SIZED),
        other => is_word(other, &["LIMIT", "BY"]),
    }
}

/// A statement's shape, its values, and the method that a comment in it names.
fn without_values(
    statement: &str,
    dialect: Dialect,
) -> Result<(String, Vec<Value>, Option<SmolStr>), String> {
    static SHARE_MODE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\block in share mode\b"));
    static INTO: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^(insert(?: ignore)?|replace) (?:into )?"));
    let is_postgresql = dialect == Dialect::Postgresql;
    let statement = if is_postgresql {
        spelling::with_lists(statement)
    } else {
        statement.into()
    };
    let tokens = Tokenizer::new(dialect.grammar(), &statement).tokenize();
    let tokens = tokens.map_err(|error| format!("cannot read this SQL: {}", error.message))?;
    let (mut text, mut values, mut before) = (String::new(), Vec::new(), Vec::<Token>::new());
    let mut method = None;
    for mut token in tokens {
        // A bound LIMIT is logged as text.
        if let Token::SingleQuotedString(digits) = &token
            && is_word(before.last(), &["LIMIT", "OFFSET", "FIRST"])
            && digits.parse::<u64>().is_ok()
        {
            token = Token::Number(digits.clone(), false);
        }
        if let Token::Whitespace(Whitespace::MultiLineComment(comment)) = &token {
            method = method.or_else(|| method_in(comment));
        }
        let mut value = match &token {
            Token::Whitespace(_) | Token::SemiColon => {
                if !text.ends_with(' ') {
                    text.push(' ');
                }
                continue;
            }
            Token::Placeholder(_) | Token::Colon => {
                return Err("its values are not in the log".to_owned());
            }
            _ if is_grammar(&before) || is_postgresql && spelling::is_grammar(&before) => None,
            Token::Number(digits, _) => digits.parse().ok().map(values::of_number),
            Token::SingleQuotedString(quoted)
            | Token::DoubleQuotedString(quoted)
            | Token::EscapedStringLiteral(quoted)
            | Token::NationalStringLiteral(quoted) => Some(text_value(quoted)),
            Token::HexStringLiteral(digits) => {
                values::from_hex(digits).map(|bytes| bytes.as_str().into())
            }
            _ if is_word(Some(&token), &["NULL"]) => Some(Value::Null),
            _ if is_word(Some(&token), &["TRUE", "FALSE"]) => {
                Some(is_word(Some(&token), &["TRUE"]).into())
            }
            _ => None,
        };
        // A sign, or a word such as `_binary`, belongs to the value.
        let prefix = match (&token, &before[..]) {
            _ if value.is_none() => None,
            (
                Token::Number(..),
                [
                    ..,
                    Token::Eq | Token::Comma | Token::LParen | Token::Plus | Token::Minus,
                    Token::Minus,
                ],
            ) => {
                value = value
                    .as_ref()
                    .and_then(values::number)
                    .map(|number| values::of_number(-number));
                before.pop()
            }
            (Token::SingleQuotedString(_) | Token::HexStringLiteral(_), [.., word])
                if is_word(
                    Some(word),
                    &["_binary", "_utf8", "_utf8mb4", "TIMESTAMP", "DATE"],
                ) =>
            {
                before.pop()
            }
            _ => None,
        };
        if let Some(prefix) = prefix {
            text.truncate(text.trim_end().len() - prefix.to_string().len());
        }
        match (value, &token) {
            (None, _) => text.push_str(&token.to_string()),
            (Some(value), _) => {
                let is_boolean = is_postgresql && is_word(Some(&token), &["TRUE", "FALSE"]);
                let cast = if is_boolean { spelling::AS_BOOLEAN } else { "" };
                text.push_str(&format!(":p{}{cast} ", values.len()));
                values.push(value);
            }
        }
        before.push(token);
    }
    // The parser lacks these two spellings.
    let text = SHARE_MODE.replace(text.trim(), "FOR SHARE");
    Ok((INTO.replace(&text, "$1 INTO ").into_owned(), values, method))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_leave_their_statement_and_grammar_stays() {
        let (text, values, _) = without_values(
            "/* a */ update t set a=-5, b=null, c=c - 2.50,d=_binary'x''y' where e is not null\r\n and f=now(6) limit 2;",
            Dialect::Mysql,
        )
        .unwrap();
        assert_eq!(
            text,
            "update t set a=:p0 , b=:p1 , c=c - :p2 ,d=:p3 where e is not null and f=now(6) limit 2"
        );
        assert_eq!(
            values.iter().map(Value::to_string).collect::<Vec<_>>(),
            ["-5", "NULL", "2.5", "'x''y'"]
        );
    }

    #[test]
    fn a_keys_numbers_and_its_last_part_are_holes() {
        let shape = |key| key_without_values(key, &mut Vec::new());
        assert_eq!(shape("lock:order:7:user:ab"), "lock:order:{p0}:user:{p1}");
        assert_eq!(shape("stock_12"), "stock_{p0}");
        assert_eq!(shape("v2stock"), "v2stock");
    }
}
