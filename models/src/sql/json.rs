//! JSON documents: how they are read, printed and ordered.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use smol_str::SmolStr;

use super::collation::Collation;
use super::json_number::{read_as_mysql, respell_numbers};
use super::value::Value;

pub const DEPTH_MAX: usize = 100;

/// A JSON document.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Json {
    /// `null`, a number, a string, or a date or a time that SQL has put there.
    Scalar(Value),
    /// `true` or `false`.
    Bool(bool),
    /// An array.
    Array(Vec<Json>),
    /// An object. MySQL lists shorter names first, so each is under its length and itself.
    Object(BTreeMap<(usize, SmolStr), Json>),
}

pub fn member(name: &str) -> (usize, SmolStr) {
    (name.len(), name.into())
}

impl Json {
    pub(crate) const NULL: Json = Json::Scalar(Value::Null);

    /// Reads a document as MySQL does.
    pub fn parse(text: &str) -> Option<Json> {
        Json::parse_with(text, |number| Value::from_double(read_as_mysql(number)))
    }

    /// `read` gives the value of each number that is no integer of 64 bits.
    pub(crate) fn parse_with(text: &str, read: impl Fn(&str) -> Option<Value>) -> Option<Json> {
        // The parser keeps no number's text, so it is given the places of their values.
        let mut numbers = Vec::new();
        let text = respell_numbers(text, |written| {
            if written == "-0" {
                return Some("0".to_owned());
            }
            let number: serde_json::Number = written.parse().ok()?;
            number.is_f64().then(|| {
                numbers.push(read(written));
                format!("{}.0", numbers.len() - 1)
            })
        });
        let numbers: Vec<_> = numbers.into_iter().collect::<Option<_>>()?;
        Some(Json::from_tree(serde_json::from_str(&text).ok()?, &numbers))
    }

    fn from_tree(tree: serde_json::Value, numbers: &[Value]) -> Json {
        use serde_json::Value as Tree;
        let inner = |tree| Json::from_tree(tree, numbers);
        match tree {
            Tree::Null => Json::NULL,
            Tree::Bool(truth) => Json::Bool(truth),
            Tree::Number(number) => Json::Scalar(match number.as_i128() {
                Some(whole) => Value::whole(whole),
                None => number
                    .as_f64()
                    .map(|place| numbers[place as usize].clone())
                    .into(),
            }),
            Tree::String(text) => Json::Scalar(text.as_str().into()),
            Tree::Array(items) => Json::Array(items.into_iter().map(inner).collect()),
            Tree::Object(members) => Json::Object(
                members
                    .into_iter()
                    .map(|(name, value)| (member(&name), inner(value)))
                    .collect(),
            ),
        }
    }

    /// A value as a part of a document. Text is a string, and is not read.
    pub(crate) fn of(value: &Value) -> Json {
        match value {
            Value::Json(json) => Json::clone(json),
            Value::Double(double) => Json::Scalar(Value::from_double(double.get()).into()),
            Value::Decimal(decimal) => Json::Scalar(Value::Decimal(decimal.unrounded())),
            other => Json::Scalar(other.clone()),
        }
    }

    fn children(&self) -> Box<dyn Iterator<Item = &Json> + '_> {
        match self {
            Json::Array(items) => Box::new(items.iter()),
            Json::Object(members) => Box::new(members.values()),
            Json::Scalar(_) | Json::Bool(_) => Box::new(std::iter::empty()),
        }
    }

    pub(crate) fn depth(&self) -> usize {
        1 + self.children().map(Json::depth).max().unwrap_or(0)
    }

    /// Roughly, in memory.
    pub(crate) fn bytes(&self) -> usize {
        let own = match self {
            Json::Scalar(value) => value.text_bytes(),
            Json::Object(members) => members.keys().map(|(length, _)| length).sum(),
            Json::Bool(_) | Json::Array(_) => 0,
        };
        size_of::<Json>() + own + self.children().map(Json::bytes).sum::<usize>()
    }

    /// The rank of its type among those that it may be compared with, and that type's name.
    pub(crate) fn kind(&self) -> (u8, &'static str) {
        match self {
            Json::Scalar(Value::Null) => (0, "NULL"),
            Json::Scalar(Value::Int(_)) => (1, "INTEGER"),
            Json::Scalar(Value::Decimal(_)) => (1, "DECIMAL"),
            Json::Scalar(Value::Double(_)) => (1, "DOUBLE"),
            Json::Scalar(Value::Text(_) | Value::Json(_)) => (2, "STRING"),
            Json::Object(_) => (3, "OBJECT"),
            Json::Array(_) => (4, "ARRAY"),
            Json::Bool(_) => (5, "BOOLEAN"),
            Json::Scalar(Value::DateTime(at)) if at.places().is_none() => (6, "DATE"),
            Json::Scalar(Value::Time(_)) => (7, "TIME"),
            Json::Scalar(Value::DateTime(_)) => (8, "DATETIME"),
        }
    }

    /// As SQL compares documents: by type first, and with all numbers as one type.
    pub(crate) fn compare(&self, other: &Json) -> Ordering {
        self.kind()
            .0
            .cmp(&other.kind().0)
            .then_with(|| match (self, other) {
                (Json::Scalar(left), Json::Scalar(right)) => match (left.exact(), right.exact()) {
                    (Ok(left), Ok(right)) if self.kind().0 == 1 => left.cmp(&right),
                    _ => left.sort_order(right, Collation::BINARY),
                },
                (Json::Array(left), Json::Array(right)) => {
                    let first = left
                        .iter()
                        .zip(right)
                        .map(|(left, right)| left.compare(right))
                        .find(|order| order.is_ne());
                    first.unwrap_or(left.len().cmp(&right.len()))
                }
                (Json::Object(left), Json::Object(right)) => {
                    left.len().cmp(&right.len()).then_with(|| {
                        let mut orders = left.iter().zip(right).map(|(left, right)| {
                            left.0
                                .1
                                .cmp(&right.0.1)
                                .then_with(|| left.1.compare(right.1))
                        });
                        orders
                            .find(|order| order.is_ne())
                            .unwrap_or(Ordering::Equal)
                    })
                }
                _ => self.cmp(other),
            })
    }
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Json::Scalar(Value::Null) => f.write_str("null"),
            Json::Scalar(Value::Text(text)) => f.write_str(&quoted(text)),
            Json::Scalar(Value::Double(double)) if !double.to_string().contains(['.', 'e']) => {
                write!(f, "{double}.0")
            }
            Json::Scalar(Value::Double(double)) => write!(f, "{double:#}"),
            Json::Scalar(Value::DateTime(at)) => {
                write!(f, "\"{}\"", at.showing(at.places().map(|_| 6)).text())
            }
            Json::Scalar(Value::Time(time)) => write!(f, "\"{}\"", time.round(1)),
            Json::Scalar(number) => number.fmt(f),
            Json::Bool(truth) => truth.fmt(f),
            Json::Array(items) => write!(
                f,
                "[{}]",
                Vec::from_iter(items.iter().map(Json::to_string)).join(", ")
            ),
            Json::Object(members) => {
                let members = members
                    .iter()
                    .map(|((_, name), value)| format!("{}: {value}", quoted(name)));
                write!(f, "{{{}}}", Vec::from_iter(members).join(", "))
            }
        }
    }
}
