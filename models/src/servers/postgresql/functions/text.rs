//! Functions of text.

use super::super::types::{Type, int, list, string};
use super::Body::{Own, Shared};
use super::Overload;
use crate::sql::Value;
use crate::sql::eval::Outcome;
use crate::sql::sqlstate::{INVALID_PARAMETER, SUBSTRING_ERROR};

const TEXT: Type = Type::TEXT;
const INT: Type = Type::INT;

#[rustfmt::skip]
pub(super) const ALL: &[Overload] = &[
    Overload("||", &[TEXT, TEXT], TEXT, Shared("CONCAT")),
    Overload("lower", &[TEXT], TEXT, Shared("LOWER")),
    Overload("upper", &[TEXT], TEXT, Shared("UPPER")),
    Overload("length char_length character_length", &[TEXT], INT, Shared("CHAR_LENGTH")),
    Overload("replace", &[TEXT, TEXT, TEXT], TEXT, Shared("REPLACE")),
    Overload("repeat", &[TEXT, INT], TEXT, Shared("REPEAT")),
    Overload("reverse", &[TEXT], TEXT, Shared("REVERSE")),
    Overload("lpad", &[TEXT, INT, TEXT], TEXT, Shared("LPAD")),
    Overload("rpad", &[TEXT, INT, TEXT], TEXT, Shared("RPAD")),
    Overload("strpos", &[TEXT, TEXT], INT, Shared("INSTR")),
    Overload("md5", &[TEXT], TEXT, Shared("MD5")),
    Overload("starts_with", &[TEXT, TEXT], Type::Bool, Own(|args| Ok(string(&args[0]).starts_with(string(&args[1])).into()))),
    Overload("substr substring", &[TEXT, INT], TEXT, Own(substring)),
    Overload("substr substring", &[TEXT, INT, INT], TEXT, Own(substring)),
    Overload("left", &[TEXT, INT], TEXT, Own(|args| Ok(letters(&args[0], 0, kept(args))))),
    Overload("right", &[TEXT, INT], TEXT, Own(|args| Ok(letters(&args[0], length(&args[0]) - kept(args), i64::MAX)))),
    Overload("btrim", &[TEXT], TEXT, Own(|args| Ok(string(&args[0]).trim_matches(' ').into()))),
    Overload("ltrim", &[TEXT], TEXT, Own(|args| Ok(string(&args[0]).trim_start_matches(' ').into()))),
    Overload("rtrim", &[TEXT], TEXT, Own(|args| Ok(string(&args[0]).trim_end_matches(' ').into()))),
    Overload("btrim", &[TEXT, TEXT], TEXT, Own(|args| Ok(string(&args[0]).trim_matches(among(&args[1])).into()))),
    Overload("ltrim", &[TEXT, TEXT], TEXT, Own(|args| Ok(string(&args[0]).trim_start_matches(among(&args[1])).into()))),
    Overload("rtrim", &[TEXT, TEXT], TEXT, Own(|args| Ok(string(&args[0]).trim_end_matches(among(&args[1])).into()))),
    Overload("split_part", &[TEXT, TEXT, INT], TEXT, Own(split_part)),
    Overload("string_to_array", &[TEXT, TEXT], Type::Array(&TEXT), Own(|args| Ok(list(parts(args).into_iter().map(Value::from))))),
];

fn length(text: &Value) -> i64 {
    string(text).chars().count() as i64
}

/// How many letters `left` and `right` keep. A negative count is of those that they drop.
fn kept(args: &[Value]) -> i64 {
    match int(&args[1]) {
        count @ 0.. => count,
        dropped => length(&args[0]) + dropped,
    }
}

fn letters(text: &Value, start: i64, end: i64) -> Value {
    let kept = string(text)
        .chars()
        .take(end.max(0) as usize)
        .skip(start.max(0) as usize);
    kept.collect::<String>().as_str().into()
}

fn among(letters: &Value) -> impl Fn(char) -> bool {
    |letter| string(letters).contains(letter)
}

fn substring(args: &[Value]) -> Outcome {
    let start = int(&args[1]) - 1;
    match args.get(2).map(int) {
        Some(..0) => Err(SUBSTRING_ERROR),
        count => Ok(letters(
            &args[0],
            start,
            count.map_or(i64::MAX, |count| start + count),
        )),
    }
}

fn parts(args: &[Value]) -> Vec<&str> {
    match (string(&args[0]), string(&args[1])) {
        ("", _) => Vec::new(),
        (text, "") => vec![text],
        (text, separator) => text.split(separator).collect(),
    }
}

fn split_part(args: &[Value]) -> Outcome {
    let parts = parts(args);
    let at = match int(&args[2]) {
        0 => return Err(INVALID_PARAMETER),
        nth @ 1.. => nth - 1,
        from_the_end => parts.len() as i64 + from_the_end,
    };
    Ok(usize::try_from(at)
        .ok()
        .and_then(|at| parts.get(at))
        .copied()
        .unwrap_or_default()
        .into())
}
