//! The libraries that Redis adds to Lua, and the other Rust functions that the sandbox is built on.

mod bit;
mod cmsgpack;
mod json_decode;
mod json_encode;
mod patterns;
mod structs;

use std::fmt::Display;
use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use super::budget::{Budget, VALUE};
use super::sha1_hex;

/// Rust's stack must hold a value that is nested this deeply.
const DEPTH_MAX: usize = 100;

/// One call of a library's function.
struct Call<'a> {
    lua: &'a Lua,
    budget: &'a Budget,
    name: &'static str,
    args: MultiValue,
}

/// A [`complaint`] is an error that the script may catch. Any other error halts it.
type Function = fn(&Call) -> mlua::Result<MultiValue>;

const LIBRARIES: [(&str, &[(&str, Function)]); 5] = [
    ("bit", bit::FUNCTIONS),
    (
        "cjson",
        &[
            ("decode", json_decode::decode),
            ("encode", json_encode::encode),
        ],
    ),
    ("cmsgpack", cmsgpack::FUNCTIONS),
    ("redis", &[("sha1hex", sha1hex)]),
    ("struct", structs::FUNCTIONS),
];

fn complaint<T>(message: impl Display) -> mlua::Result<T> {
    Err(mlua::Error::runtime(message))
}

impl Call<'_> {
    /// Arguments count from 1, as in Lua's messages.
    fn arg(&self, nth: usize) -> Value {
        self.args.get(nth - 1).cloned().unwrap_or(Value::Nil)
    }

    fn bad_argument<T>(&self, nth: usize, why: impl Display) -> mlua::Result<T> {
        complaint(format!("bad argument #{nth} to '{}' ({why})", self.name))
    }

    fn expected<T>(&self, nth: usize, kind: &str) -> mlua::Result<T> {
        let given = self.args.get(nth - 1).map_or("no value", type_name);
        self.bad_argument(nth, format_args!("{kind} expected, got {given}"))
    }

    fn number(&self, nth: usize) -> mlua::Result<f64> {
        let number = self.lua.coerce_number(self.arg(nth))?;
        number.map_or_else(|| self.expected(nth, "number"), Ok)
    }

    fn integer_or(&self, nth: usize, default: i64) -> mlua::Result<i64> {
        match self.arg(nth) {
            Value::Nil => Ok(default),
            _ => Ok(self.number(nth)? as i64),
        }
    }

    fn string(&self, nth: usize) -> mlua::Result<LuaString> {
        let string = self.lua.coerce_string(self.arg(nth))?;
        string.map_or_else(|| self.expected(nth, "string"), Ok)
    }

    fn gives(&self, results: impl IntoLuaMulti) -> mlua::Result<MultiValue> {
        results.into_lua_multi(self.lua)
    }

    fn gives_bytes(&self, bytes: &[u8]) -> mlua::Result<MultiValue> {
        self.gives(self.lua.create_string(bytes)?)
    }

    fn too_deep<T>(&self) -> mlua::Result<T> {
        self.budget.refuse(format_args!(
            "the script decodes a value that is nested more than {DEPTH_MAX} deep"
        ))
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) => "userdata",
        other => other.type_name(),
    }
}

/// The greatest key and the number of keys, if all are whole numbers from 1.
fn array_shape(call: &Call, table: &Table) -> mlua::Result<Option<(usize, usize)>> {
    let (mut greatest, mut count) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        call.budget.spend(VALUE)?;
        let Some(index @ 1..) = pair?.0.as_usize() else {
            return Ok(None);
        };
        (greatest, count) = (greatest.max(index), count + 1);
    }
    Ok(Some((greatest, count)))
}

fn sha1hex(call: &Call) -> mlua::Result<MultiValue> {
    if call.args.len() != 1 {
        return complaint("wrong number of arguments");
    }
    let text = call.lua.coerce_string(call.arg(1))?;
    call.gives(text.map_or_else(|| sha1_hex(b""), |text| sha1_hex(&text.as_bytes())))
}

/// The libraries by name. Each function returns its complaint or nil, and then its results, since an
/// error that Rust raises would not reach the script as text.
pub(super) fn libraries(lua: &Lua, budget: &Rc<Budget>) -> mlua::Result<Table> {
    let libraries = lua.create_table()?;
    for (library, functions) in LIBRARIES {
        let table = lua.create_table()?;
        for &(name, function) in functions {
            let function = bind(lua, budget, name, move |call| {
                let strings = call.args.iter().filter_map(Value::as_string);
                let bytes: usize = strings.map(|string| string.as_bytes().len()).sum();
                call.budget.spend(VALUE * call.args.len() + bytes)?;
                match function(call) {
                    Ok(results) => call.gives((Value::Nil, results)),
                    Err(mlua::Error::RuntimeError(complaint)) => call.gives(complaint),
                    Err(other) => Err(other),
                }
            });
            table.set(name, function?)?;
        }
        libraries.set(library, table)?;
    }
    Ok(libraries)
}

/// What `metering.lua` pays with.
pub(super) fn meters(lua: &Lua, budget: &Rc<Budget>) -> mlua::Result<Table> {
    let meters = lua.create_table()?;
    for name in ["find", "match", "gmatch", "gsub"] {
        meters.set(name, bind(lua, budget, name, patterns::pay)?)?;
    }
    let budget = budget.clone();
    let spend = move |_: &Lua, steps: f64| budget.spend(steps as usize);
    meters.set("spend", lua.create_function(spend)?)?;
    Ok(meters)
}

fn bind<R: IntoLuaMulti>(
    lua: &Lua,
    budget: &Rc<Budget>,
    name: &'static str,
    function: impl Fn(&Call) -> mlua::Result<R> + 'static,
) -> mlua::Result<mlua::Function> {
    let budget = budget.clone();
    lua.create_function(move |lua, args| {
        function(&Call {
            lua,
            budget: &budget,
            name,
            args,
        })
    })
}
