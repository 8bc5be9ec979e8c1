//! `cmsgpack`: MessagePack, without its types for binary data and extensions.

use mlua::{MultiValue, Table, Value};
use rmp::encode;
use rmpv::ValueRef;
use rmpv::decode::{self, read_value_ref_with_max_depth};

use super::{Call, DEPTH_MAX, Function, VALUE, array_shape, complaint};

/// A table that lies deeper is packed as nil.
const NESTING_MAX: usize = 16;

#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, Function)] = &[
    ("pack", pack),
    ("unpack", |call| unpack(call, 0, 0)),
    ("unpack_one", |call| unpack(call, 1, call.integer_or(2, 0)?)),
    ("unpack_limit", |call| unpack(call, call.number(2)? as i64, call.integer_or(3, 0)?)),
];

fn pack(call: &Call) -> mlua::Result<MultiValue> {
    if call.args.is_empty() {
        return call.bad_argument(0, "MessagePack pack needs input.");
    }
    let mut packed = Vec::new();
    for value in &call.args {
        write(call, value, 0, &mut packed)?;
    }
    call.gives_bytes(&packed)
}

fn written<T, E: std::fmt::Debug>(result: Result<T, E>) {
    result.expect("a Vec takes all bytes");
}

fn write(call: &Call, value: &Value, depth: usize, out: &mut Vec<u8>) -> mlua::Result<()> {
    call.budget.spend(VALUE)?;
    match *value {
        Value::Boolean(flag) => written(encode::write_bool(out, flag)),
        Value::Integer(number) => written(encode::write_sint(out, number)),
        Value::Number(0.0) => written(encode::write_sint(out, 0)),
        Value::Number(number) if f64::from(number as f32) == number => {
            written(encode::write_f32(out, number as f32));
        }
        Value::Number(number) => written(encode::write_f64(out, number)),
        Value::String(ref text) => {
            let bytes = text.as_bytes();
            call.budget.spend(bytes.len())?;
            written(encode::write_str_len(out, bytes.len() as u32));
            out.extend(&bytes[..]);
        }
        Value::Table(ref table) if depth < NESTING_MAX => write_table(call, table, depth + 1, out)?,
        _ => written(encode::write_nil(out)),
    }
    Ok(())
}

fn write_table(call: &Call, table: &Table, depth: usize, out: &mut Vec<u8>) -> mlua::Result<()> {
    if let Some((len, count)) = array_shape(call, table)?
        && len == count
    {
        written(encode::write_array_len(out, len as u32));
        return (1..=len).try_for_each(|at| write(call, &table.raw_get(at)?, depth, out));
    }
    let count = table.pairs::<Value, Value>().count();
    written(encode::write_map_len(out, count as u32));
    table.for_each(|key: Value, value: Value| {
        write(call, &key, depth, out)?;
        write(call, &value, depth, out)
    })
}

/// With a limit or an offset, the values follow the next offset, which is -1 at the end.
fn unpack(call: &Call, limit: i64, offset: i64) -> mlua::Result<MultiValue> {
    let packed = call.string(1)?.as_bytes();
    let len = packed.len();
    if limit < 0 || offset < 0 {
        return complaint(format_args!(
            "Invalid request to unpack with offset of {offset} and limit of {len}."
        ));
    }
    let Some(mut rest) = packed.get(offset as usize..) else {
        return complaint(format_args!(
            "Start offset {offset} greater than input length {len}."
        ));
    };
    // Each byte may be a value, and the whole tree is read before any of it is paid for.
    call.budget.spend(VALUE / 4 * rest.len())?;
    let (takes_all, mut values) = (limit == 0 && offset == 0, MultiValue::new());
    while !rest.is_empty() && (takes_all || values.len() < limit as usize) {
        // The decoder counts each level twice.
        values.push_back(
            match read_value_ref_with_max_depth(&mut rest, 2 * DEPTH_MAX) {
                Ok(value) => value_of(call, value)?,
                Err(decode::Error::DepthLimitExceeded) => return call.too_deep(),
                Err(_) => return complaint("Missing bytes in input."),
            },
        );
    }
    if !takes_all {
        let next = if rest.is_empty() {
            -1
        } else {
            (len - rest.len()) as i64
        };
        values.push_front(Value::Integer(next));
    }
    Ok(values)
}

fn value_of(call: &Call, value: ValueRef) -> mlua::Result<Value> {
    call.budget.spend(VALUE)?;
    Ok(match value {
        ValueRef::Nil => Value::Nil,
        ValueRef::Boolean(flag) => Value::Boolean(flag),
        // Redis takes every integer for a signed one.
        ValueRef::Integer(number) => {
            let signed = number.as_u64().map(u64::cast_signed).or(number.as_i64());
            Value::Number(signed.expect("it has 64 bits") as f64)
        }
        ValueRef::F32(number) => Value::Number(number.into()),
        ValueRef::F64(number) => Value::Number(number),
        ValueRef::String(text) => Value::String(call.lua.create_string(text.into_bytes())?),
        ValueRef::Array(items) => {
            let table = call.lua.create_table()?;
            for (at, item) in (1..).zip(items) {
                table.raw_set(at, value_of(call, item)?)?;
            }
            Value::Table(table)
        }
        ValueRef::Map(pairs) => {
            let table = call.lua.create_table()?;
            for (key, value) in pairs {
                table.raw_set(value_of(call, key)?, value_of(call, value)?)?;
            }
            Value::Table(table)
        }
        ValueRef::Binary(_) | ValueRef::Ext(..) => return complaint("Bad data format in input."),
    })
}
