//! Redis's conversions between Lua values and commands or replies, as of RESP2.

use mlua::{Lua, LuaString, MultiValue, Table, Value};
use smallvec::SmallVec;
use smol_str::{SmolStr, ToSmolStr};

use super::budget::{Budget, VALUE};
use crate::servers::redis::{Answer, Command, Refusal, Reply, Score, Word};

/// Deeper tables than this refer to themselves.
const DEPTH_MAX: usize = 100;

/// The names that are looked up in every table of a reply, made once.
pub(super) struct Fields {
    err: LuaString,
    ok: LuaString,
}

impl Fields {
    pub fn new(lua: &Lua) -> mlua::Result<Fields> {
        let (err, ok) = (lua.create_string("err")?, lua.create_string("ok")?);
        Ok(Fields { err, ok })
    }
}

pub(super) fn strings(lua: &Lua, words: &[Word]) -> mlua::Result<Table> {
    let table = lua.create_table_with_capacity(words.len(), 0)?;
    for word in words {
        table.raw_push(word.with_bytes(|bytes| lua.create_string(bytes))?)?;
    }
    Ok(table)
}

/// The arguments of `redis.call`.
pub(super) fn command(
    budget: &Budget,
    values: &MultiValue,
) -> mlua::Result<Result<Command, Refusal>> {
    if values.is_empty() {
        return Ok(Err(Refusal::new(
            "ERR Please specify at least one argument for this redis lib call",
        )));
    }
    let mut words = SmallVec::new();
    for value in values {
        // A word may become a key, which Redis stores and tells the checkers of.
        budget.spend(2 * VALUE)?;
        words.push(match value {
            Value::String(text) => word(budget, text)?,
            // From here on `%.17g` writes an exponent.
            Value::Integer(number) if number.unsigned_abs() < 10_u64.pow(17) => Word::from(*number),
            Value::Integer(number) => Score(*number as f64).to_smolstr().into(),
            Value::Number(number) => Score(*number).to_smolstr().into(),
            _ => {
                return Ok(Err(Refusal::new(
                    "ERR Lua redis lib command arguments must be strings or integers",
                )));
            }
        });
    }
    Ok(Ok(Command::of(words)))
}

fn word(budget: &Budget, text: &LuaString) -> mlua::Result<Word> {
    let bytes = text.as_bytes();
    budget.spend(2 * bytes.len())?;
    Ok(Word::from(&bytes[..]))
}

/// A reply, as a script sees it.
pub(super) fn value(lua: &Lua, budget: &Budget, reply: &Reply) -> mlua::Result<Value> {
    budget.spend(VALUE)?;
    let string = |bytes: &[u8]| {
        budget.spend(bytes.len() / 4)?;
        lua.create_string(bytes).map(Value::String)
    };
    let field = |name: &str, text: &str| lua.create_table_from([(name, text)]).map(Value::Table);
    match reply {
        Reply::Ok => field("ok", "OK"),
        Reply::Status(text) => field("ok", text),
        Reply::Error(line) => field("err", line),
        Reply::Nil => Ok(Value::Boolean(false)),
        Reply::Int(number) => Ok(Value::Number(*number as f64)),
        Reply::Text(text) => string(text.as_bytes()),
        Reply::Bytes(bytes) => string(bytes),
        Reply::List(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items {
                table.raw_push(value(lua, budget, item)?)?;
            }
            Ok(Value::Table(table))
        }
        Reply::Message { .. } => unreachable!("a pushed message answers no call"),
    }
}

/// What a script returned, as its caller sees it.
pub(super) fn answer(budget: &Budget, fields: &Fields, value: &Value) -> mlua::Result<Answer> {
    Ok(match reply(budget, fields, value, 0)? {
        Reply::Error(line) => Err(Refusal(line)),
        reply => Ok(reply),
    })
}

/// A table that is reached in several ways is copied for each, so a reply can be exponentially large.
fn reply(budget: &Budget, fields: &Fields, value: &Value, depth: usize) -> mlua::Result<Reply> {
    budget.spend(VALUE)?;
    Ok(match value {
        Value::Boolean(true) => Reply::Int(1),
        Value::Integer(number) => Reply::Int(*number),
        Value::Number(number) if number.abs() < i64::MAX as f64 => Reply::Int(*number as i64),
        // What C's cast gives on x86.
        Value::Number(_) => Reply::Int(i64::MIN),
        Value::String(text) => Reply::from(&word(budget, text)?),
        Value::Table(table) => table_reply(budget, fields, table, depth)?,
        _ => Reply::Nil,
    })
}

fn table_reply(
    budget: &Budget,
    fields: &Fields,
    table: &Table,
    depth: usize,
) -> mlua::Result<Reply> {
    if depth == DEPTH_MAX {
        return budget.refuse("the script returned a table that contains itself");
    }
    budget.spend(4 * VALUE)?;
    if let Some(line) = line_in(table, &fields.err)? {
        budget.spend(line.len())?;
        return Ok(Reply::Error(line));
    }
    if let Some(status) = line_in(table, &fields.ok)? {
        budget.spend(status.len())?;
        let is_ok = status == "OK";
        return Ok(if is_ok {
            Reply::Ok
        } else {
            Reply::Status(status)
        });
    }
    let inner = |value: &Value| reply(budget, fields, value, depth + 1);
    let items = table.sequence_values().map(|item| inner(&item?));
    let items: Vec<_> = items.collect::<mlua::Result<_>>()?;
    if items.is_empty() && !table.is_empty() {
        budget.spend(4 * VALUE)?;
        return resp3_reply(table, inner);
    }
    Ok(Reply::List(items))
}

/// A table that stands for one of RESP3's types, as RESP2 has that type.
fn resp3_reply(
    table: &Table,
    inner: impl Fn(&Value) -> mlua::Result<Reply>,
) -> mlua::Result<Reply> {
    match table.raw_get("double")? {
        Value::Integer(number) => return Ok(Reply::Text(Score(number as f64).to_smolstr())),
        Value::Number(number) => return Ok(Reply::Text(Score(number).to_smolstr())),
        _ => {}
    }
    if let digits @ Value::String(_) = table.raw_get("big_number")? {
        return inner(&digits);
    }
    if let Value::Table(verbatim) = table.raw_get("verbatim_string")?
        && let Value::String(_) = verbatim.raw_get("format")?
        && let text @ Value::String(_) = verbatim.raw_get("string")?
    {
        return inner(&text);
    }
    let mut items = Vec::new();
    for (field, width) in [("map", 2), ("set", 1)] {
        if let Value::Table(members) = table.raw_get(field)? {
            for pair in members.pairs() {
                for value in &<[Value; 2]>::from(pair?)[..width] {
                    items.push(inner(value)?);
                }
            }
            break;
        }
    }
    Ok(Reply::List(items))
}

/// The text in a table's field, on one line as the protocol needs it.
fn line_in(table: &Table, field: &LuaString) -> mlua::Result<Option<SmolStr>> {
    let Value::String(text) = table.raw_get(field)? else {
        return Ok(None);
    };
    Ok(Some(
        text.to_string_lossy().replace(['\r', '\n'], " ").into(),
    ))
}

/// The error reply for a value that a script raised.
pub(super) fn problem(lua: &Lua, fields: &Fields, raised: Value) -> mlua::Result<SmolStr> {
    if let Value::Table(table) = &raised
        && let Some(line) = line_in(table, &fields.err)?
    {
        return Ok(line);
    }
    let text = lua.coerce_string(raised)?;
    let text = text.map_or("unknown error".into(), |text| text.to_string_lossy());
    Ok(format!("ERR {}", text.replace(['\r', '\n'], " ")).into())
}
