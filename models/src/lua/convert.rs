//! Redis's conversions between Lua values and commands or replies, as of RESP2.

use mlua::{Lua, MultiValue, Table, Value};
use smol_str::{SmolStr, ToSmolStr};

use crate::servers::redis::{Answer, Command, Refusal, Reply, Score, Word};

/// Deeper tables than this refer to themselves.
const DEPTH_MAX: usize = 100;

pub(super) fn strings(lua: &Lua, words: &[Word]) -> mlua::Result<Table> {
    let table = lua.create_table_with_capacity(words.len(), 0)?;
    for word in words {
        table.raw_push(word.with_bytes(|bytes| lua.create_string(bytes))?)?;
    }
    Ok(table)
}

/// The arguments of `redis.call`.
pub(super) fn command(values: &MultiValue) -> Result<Command, Refusal> {
    if values.is_empty() {
        return Err(Refusal::new(
            "ERR Please specify at least one argument for this redis lib call",
        ));
    }
    let word = |value: &Value| match value {
        Value::String(text) => Ok(Word::from(&text.as_bytes()[..])),
        // From here on `%.17g` writes an exponent.
        Value::Integer(number) if number.unsigned_abs() < 10_u64.pow(17) => Ok(Word::from(*number)),
        Value::Integer(number) => Ok(Score(*number as f64).to_smolstr().into()),
        Value::Number(number) => Ok(Score(*number).to_smolstr().into()),
        _ => Err(Refusal::new(
            "ERR Lua redis lib command arguments must be strings or integers",
        )),
    };
    values.iter().map(word).collect()
}

/// A reply, as a script sees it.
pub(super) fn value(lua: &Lua, reply: &Reply) -> mlua::Result<Value> {
    let field = |name: &str, text: &str| lua.create_table_from([(name, text)]).map(Value::Table);
    match reply {
        Reply::Ok => field("ok", "OK"),
        Reply::Status(text) => field("ok", text),
        Reply::Error(line) => field("err", line),
        Reply::Nil => Ok(Value::Boolean(false)),
        Reply::Int(number) => Ok(Value::Number(*number as f64)),
        Reply::Text(text) => lua.create_string(text.as_bytes()).map(Value::String),
        Reply::Bytes(bytes) => lua.create_string(bytes).map(Value::String),
        Reply::List(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items {
                table.raw_push(value(lua, item)?)?;
            }
            Ok(Value::Table(table))
        }
        Reply::Message { .. } => unreachable!("a pushed message answers no call"),
    }
}

/// What a script returned, as its caller sees it.
pub(super) fn answer(value: &Value) -> mlua::Result<Answer> {
    Ok(match reply(value, 0)? {
        Reply::Error(line) => Err(Refusal(line)),
        reply => Ok(reply),
    })
}

fn reply(value: &Value, depth: usize) -> mlua::Result<Reply> {
    Ok(match value {
        Value::Boolean(true) => Reply::Int(1),
        Value::Integer(number) => Reply::Int(*number),
        Value::Number(number) if number.abs() < i64::MAX as f64 => Reply::Int(*number as i64),
        // What C's cast gives on x86.
        Value::Number(_) => Reply::Int(i64::MIN),
        Value::String(text) => Reply::from(&Word::from(&text.as_bytes()[..])),
        Value::Table(table) => table_reply(table, depth)?,
        _ => Reply::Nil,
    })
}

fn table_reply(table: &Table, depth: usize) -> mlua::Result<Reply> {
    if depth == DEPTH_MAX {
        return Err(mlua::Error::runtime(
            "the script returned a table that contains itself",
        ));
    }
    if let Some(line) = line_in(table, "err")? {
        return Ok(Reply::Error(line));
    }
    if let Some(status) = line_in(table, "ok")? {
        let is_ok = status == "OK";
        return Ok(if is_ok {
            Reply::Ok
        } else {
            Reply::Status(status)
        });
    }
    let items = table.sequence_values().map(|item| reply(&item?, depth + 1));
    items.collect::<mlua::Result<_>>().map(Reply::List)
}

/// The text in a table's field, on one line as the protocol needs it.
fn line_in(table: &Table, field: &str) -> mlua::Result<Option<SmolStr>> {
    let Value::String(text) = table.raw_get(field)? else {
        return Ok(None);
    };
    Ok(Some(
        text.to_string_lossy().replace(['\r', '\n'], " ").into(),
    ))
}

/// The error reply for a value that a script raised.
pub(super) fn problem(lua: &Lua, raised: Value) -> mlua::Result<SmolStr> {
    if let Value::Table(table) = &raised
        && let Some(line) = line_in(table, "err")?
    {
        return Ok(line);
    }
    let text = lua.coerce_string(raised)?;
    let text = text.map_or("unknown error".into(), |text| text.to_string_lossy());
    Ok(format!("ERR {}", text.replace(['\r', '\n'], " ")).into())
}
