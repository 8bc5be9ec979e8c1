//! The functions whose result follows from the values of their arguments.

pub mod binary;
mod clock;
pub mod like;
mod number;
mod text;
mod time;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;

use super::collation::Collation;
use super::eval::Outcome;
use super::value::Value;

const MANY: usize = usize::MAX;

type Body = fn(&[Value], Collation) -> Outcome;

struct Entry {
    /// Its name and synonyms in capitals, with spaces between. The parser's own are in lower case.
    names: &'static str,
    arity: RangeInclusive<usize>,
    /// Most functions are NULL if any argument is, and never see one.
    takes_null: bool,
    body: Body,
}

const fn entry(names: &'static str, arity: RangeInclusive<usize>, body: Body) -> Entry {
    Entry {
        names,
        arity,
        takes_null: false,
        body,
    }
}

const fn taking_null(names: &'static str, arity: RangeInclusive<usize>, body: Body) -> Entry {
    Entry {
        names,
        arity,
        takes_null: true,
        body,
    }
}

/// One of the functions.
#[derive(Clone, Copy)]
pub struct Function(&'static Entry);

impl Function {
    pub fn named(name: &str) -> Option<Function> {
        let mut all = [text::ALL, binary::ALL, number::ALL, time::ALL, clock::ALL]
            .into_iter()
            .flatten();
        all.find(|entry| entry.names.split(' ').any(|known| known == name))
            .map(Function)
    }

    /// The first of its names.
    pub fn name(self) -> &'static str {
        self.0.names.split(' ').next().unwrap_or_default()
    }

    pub fn arity(self) -> RangeInclusive<usize> {
        self.0.arity.clone()
    }

    pub fn call(self, args: &[Value], collation: Collation) -> Outcome {
        if !self.0.takes_null && args.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        (self.0.body)(args, collation)
    }
}

/// An argument as text. NULL is empty.
fn text_of(value: &Value) -> smol_str::SmolStr {
    value.to_text().unwrap_or_default()
}

fn string(text: impl AsRef<str>) -> Outcome {
    Ok(text.as_ref().into())
}

impl PartialEq for Function {
    fn eq(&self, other: &Function) -> bool {
        self.0.names == other.0.names
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.names.hash(hasher);
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.names)
    }
}
