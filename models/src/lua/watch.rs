//! Lets a script tell a scout what it compares. See [`locklab_sim::watch`].
//!
//! Lua has no hook on a comparison of numbers. But `..` binds just tighter than `<` and does have one, so
//! a scout runs `a < b` as `a .. __watched.lt .. b`, and `a % b` as `a % __watched.mod % b`.

use locklab_sim::watch::{self, Place};
use mlua::{Lua, Table};

/// Each comes before those that it begins with.
const COMPARISONS: [(&str, &str); 6] = [
    ("<=", "le"),
    (">=", "ge"),
    ("==", "eq"),
    ("~=", "ne"),
    ("<", "lt"),
    (">", "gt"),
];
const TURNING: [&str; 3] = [".abs(", ".max(", ".min("];
/// After these a new operand of a comparison begins.
const SEPARATORS: [&str; 9] = [
    "and", "or", "if", "elseif", "while", "until", "return", ",", "=",
];

/// The operators, for the global `__watched`.
pub(super) fn operators(lua: &Lua) -> mlua::Result<Table> {
    let compared = |_: &Lua, (operands, side, holds): (mlua::LuaString, i8, bool)| {
        watch::compared(Place::ANY, &*operands.as_bytes(), side, holds);
        Ok(())
    };
    let divided = |_: &Lua, (left, right): (f64, f64)| {
        watch::wrapped(Place::ANY, right as i64, (left / right).floor() as i64, 1);
        Ok(())
    };
    let reports = (
        lua.create_function(compared)?,
        lua.create_function(divided)?,
    );
    let chunk = lua.load(include_str!("watch.lua")).set_name("=sandbox");
    chunk.call(reports)
}

/// The same script, with operators that report.
pub(super) fn reporting(mut source: &[u8]) -> Vec<u8> {
    // For each open bracket, whether the operand so far has a `..`. The rewriting would regroup that.
    let (mut text, mut joins) = (Vec::new(), vec![false]);
    while !source.is_empty() {
        let token;
        (token, source) = source.split_at(token_length(source));
        let is = |word: &str| token == word.as_bytes();
        let has_join = joins.last_mut().expect("the outermost stays");
        match COMPARISONS.iter().find(|(sign, _)| is(sign)) {
            Some((_, name)) if !std::mem::replace(has_join, true) => {
                text.extend(format!(" .. __watched.{name} .. ").bytes());
                continue;
            }
            _ if is("math")
                && TURNING
                    .iter()
                    .any(|name| source.starts_with(name.as_bytes())) =>
            {
                text.extend(b"__watched");
                continue;
            }
            _ if is("%") => text.extend(b"% __watched.mod "),
            _ if is("..") => *has_join = true,
            _ if SEPARATORS.into_iter().any(is) => *has_join = false,
            _ if ["(", "[", "{"].into_iter().any(is) => joins.push(false),
            _ if [")", "]", "}"].into_iter().any(is) && joins.len() > 1 => drop(joins.pop()),
            _ => {}
        }
        text.extend(token);
    }
    text
}

fn token_length(text: &[u8]) -> usize {
    let until = |from: usize, end: &[u8]| {
        let found = text[from..].windows(end.len()).position(|part| part == end);
        found.map_or(text.len(), |at| from + at + end.len())
    };
    let long_string = |from: usize| {
        let level = text
            .get(from + 1..)?
            .iter()
            .position(|byte| *byte != b'=')?;
        let end = format!("]{}]", "=".repeat(level));
        (text[from] == b'[' && text[from + 1 + level] == b'[').then(|| until(from, end.as_bytes()))
    };
    let is_of_a_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    match text {
        [b'-', b'-', ..] | [b'#', b'!', ..] => long_string(2).unwrap_or_else(|| until(2, b"\n")),
        [quote @ (b'"' | b'\''), ..] => {
            let mut at = 1;
            while text.get(at).is_some_and(|byte| byte != quote) {
                at += 1 + usize::from(text[at] == b'\\');
            }
            text.len().min(at + 1)
        }
        [b'.', b'.', b'.', ..] => 3,
        [b'.', b'.', ..] | [b'<' | b'>' | b'=' | b'~', b'=', ..] => 2,
        _ => long_string(0).unwrap_or_else(|| text.iter().take_while(is_of_a_word).count().max(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::{LuaScript, Progress};
    use super::reporting;

    #[test]
    fn a_script_that_reports_gives_the_same_answer() {
        for (expression, reports) in [
            ("1 + 2 < 2 * 2 and 7 % 4 * 2 >= 6", 3),
            ("-7 % (9 % 5) ^ 2 ~= 9 or not 1 == 2", 4),
            ("nil == false or 'a' <= 'b' .. 'c'", 2),
            ("'a' .. 'b' == 'ab' and #('a' .. 'b') > 1", 1),
            ("1 < 2 == true", 1),
            ("math.max(1, math.abs(-3), 2) + math.floor(1.5)", 2),
            ("'<\\'%' --[=[ < ]] ]=] .. [[>]] -- it's\n", 0),
        ] {
            let plain = format!("return tostring({expression})");
            let rewritten = String::from_utf8(reporting(plain.as_bytes())).unwrap();
            assert_eq!(
                rewritten.matches("__watched").count(),
                reports,
                "{rewritten}"
            );
            let [plain, rewritten]: [Progress; 2] = [plain, rewritten].map(|source| {
                LuaScript::compile("s", &source)
                    .unwrap()
                    .step(&[], &[], &[])
            });
            assert_eq!(plain, rewritten, "{expression}");
        }
    }
}
