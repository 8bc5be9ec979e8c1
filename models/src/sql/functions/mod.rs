//! The functions whose result follows from the values of their arguments.
//!
//! A signature such as `ti[i] t` has a letter for each argument, those in brackets being optional and
//! with a `*` repeatable, and then one for the result. Arguments are converted before the body sees them.
//!
//! | Letter | An argument | A result |
//! | --- | --- | --- |
//! | `t` | Text | Text, in the collation of its text arguments |
//! | `w`, `x`, `b` | | Text in the default collation, bytes, or text in JSON's collation |
//! | `i`, `u` | A BIGINT, or its 64 bits | An integer, signed or not |
//! | `n`, `f` | Any number, or a DOUBLE | A number like its first argument, or a DOUBLE |
//! | `d`, `c`, `m` | A date, a time, or whichever it is | A DATE |
//! | `j`, `v` | A JSON document, or a value for one, which may be NULL | A document |
//! | `a` | Anything | Its type follows from those of its arguments |

pub mod binary;
mod cast;
mod clock;
mod date;
mod format;
mod hash;
mod json;
pub mod like;
mod number;
mod text;

use std::fmt;
use std::hash::{Hash, Hasher};

use super::convert::Context;
use super::datetime::MICROS_PER_DAY;
use super::eval::{Outcome, Values};
use super::json::{DEPTH_MAX, Json};
use super::limits;
use super::value::Value;
use crate::sql::ErrorCode;

type Body = fn(&[Value], Context) -> Outcome;

struct Entry {
    /// Its name and synonyms in capitals, with spaces between. The parser's own are in lower case.
    names: &'static str,
    required: &'static [u8],
    optional: &'static [u8],
    repeats: bool,
    result: u8,
    /// Most functions are NULL if any argument is, and never see one.
    takes_null: bool,
    /// Its cost is the product of the sizes of its first two arguments.
    searches: bool,
    body: Body,
}

const fn entry(names: &'static str, signature: &'static str, body: Body) -> Entry {
    let (mut required, result) = signature.as_bytes().split_at(signature.len() - 2);
    let (mut optional, mut at): (&[u8], _) = (&[], 0);
    let repeats = matches!(required, [.., b'*']);
    while at < required.len() {
        if required[at] == b'[' {
            (required, optional) = required.split_at(at);
            optional = optional
                .split_at(optional.len() - 1 - repeats as usize)
                .0
                .split_at(1)
                .1;
        }
        at += 1;
    }
    Entry {
        names,
        required,
        optional,
        repeats,
        result: result[1],
        takes_null: false,
        searches: false,
        body,
    }
}

const fn taking_null(names: &'static str, signature: &'static str, body: Body) -> Entry {
    Entry {
        takes_null: true,
        ..entry(names, signature, body)
    }
}

const fn searching(names: &'static str, signature: &'static str, body: Body) -> Entry {
    Entry {
        searches: true,
        ..entry(names, signature, body)
    }
}

/// One of the functions.
#[derive(Clone, Copy)]
pub struct Function(&'static Entry);

impl Function {
    pub fn named(name: &str) -> Option<Function> {
        let tables = [
            text::ALL,
            binary::ALL,
            hash::ALL,
            number::ALL,
            cast::ALL,
            date::ALL,
            clock::ALL,
            format::ALL,
            json::ALL,
        ];
        let mut all = tables.into_iter().flatten();
        all.find(|entry| entry.names.split(' ').any(|known| known == name))
            .map(Function)
    }

    /// One that is known to exist.
    pub fn builtin(name: &str) -> Function {
        Function::named(name).expect("the model names only functions that exist")
    }

    /// The first of its names.
    pub fn name(self) -> &'static str {
        self.0.names.split(' ').next().unwrap_or_default()
    }

    pub fn takes(self, count: usize) -> bool {
        let Entry {
            required,
            optional,
            repeats,
            ..
        } = self.0;
        count.checked_sub(required.len()).is_some_and(|more| {
            if *repeats {
                more % optional.len() == 0
            } else {
                more <= optional.len()
            }
        })
    }

    /// The letter of an argument.
    pub fn parameter(self, at: usize) -> u8 {
        let Entry {
            required, optional, ..
        } = self.0;
        at.checked_sub(required.len())
            .map_or_else(|| required[at], |more| optional[more % optional.len()])
    }

    /// The letter of its result.
    pub fn result(self) -> u8 {
        self.0.result
    }

    pub fn steps(self, args: &[Value]) -> usize {
        let reading: usize = args.iter().map(limits::steps_to_read).sum();
        match args {
            [first, rest @ ..] if self.0.searches => {
                reading
                    + limits::steps_to_search(
                        first.text_bytes(),
                        rest.iter().map(Value::text_bytes).sum(),
                    )
            }
            _ => reading,
        }
    }

    pub fn call(self, mut args: Values, cx: Context) -> Outcome {
        for (at, arg) in args.iter_mut().enumerate() {
            let letter = self.parameter(at);
            if !arg.is_null() || letter == b'v' {
                convert(arg, letter, cx)?;
            }
            if arg.is_null() && !self.0.takes_null {
                return Ok(Value::Null);
            }
        }
        match (self.0.body)(&args, cx)? {
            Value::Json(json) if json.depth() > DEPTH_MAX => Err(ErrorCode::JSON_TOO_DEEP),
            // Its parts may have been cut inside a character, or may join to one.
            Value::Text(text) if cx.collation.is_binary() && !text.is_ascii() => {
                string(binary::text(&binary::bytes(&text)))
            }
            result => Ok(result),
        }
    }
}

fn convert(arg: &mut Value, letter: u8, cx: Context) -> Result<(), ErrorCode> {
    *arg = match letter {
        b't' if cx.collation.is_binary() => binary::byte_by_byte(&text_of(arg)).into(),
        b'i' => Value::Int(
            cx.integer(arg)?
                .try_into()
                .or(Err(ErrorCode::TOO_MANY_DIGITS))?,
        ),
        b'u' => Value::Int(cx.integer(arg)? as i64),
        b'n' => cx.number(arg)?,
        b'f' => Value::from_double(cx.number(arg)?.double()).into(),
        b'd' => cx.datetime(arg)?.map(Value::DateTime).into(),
        b'c' => cx.time(arg)?.map(Value::Time).into(),
        b'm' => cx.datetime_or_time(arg)?,
        b'j' => cx.json(arg)?,
        // In a document MySQL takes it modulo a day.
        b'v' if matches!(arg, Value::Time(time) if !(0..MICROS_PER_DAY).contains(&time.as_micros())) =>
        {
            return Err(ErrorCode::ODD_JSON);
        }
        b'v' => Json::of(arg).into(),
        _ => return Ok(()),
    };
    Ok(())
}

/// An argument as text. NULL is empty.
fn text_of(value: &Value) -> smol_str::SmolStr {
    value.to_text().unwrap_or_default()
}

fn string(text: impl AsRef<str>) -> Outcome {
    Ok(text.as_ref().into())
}

/// Refuses a text before it is made.
fn afford(bytes: usize) -> Result<(), ErrorCode> {
    if bytes > limits::TEXT_BYTES {
        Err(ErrorCode::TEXT_TOO_LONG)
    } else {
        Ok(())
    }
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
