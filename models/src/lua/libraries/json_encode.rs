//! `cjson.encode`, with the defaults that Redis gives it. No JSON library writes what it does, and
//! scripts compare and store its text.

use mlua::{MultiValue, Table, Value};

use super::{Call, DEPTH_MAX, VALUE, array_shape, complaint, type_name};

pub(super) fn encode(call: &Call) -> mlua::Result<MultiValue> {
    if call.args.len() != 1 {
        return call.bad_argument(1, "expected 1 argument");
    }
    let text = Vec::new();
    let mut encoder = Encoder { call, text };
    encoder.value(&call.arg(1), 0)?;
    call.gives_bytes(&encoder.text)
}

struct Encoder<'a> {
    call: &'a Call<'a>,
    text: Vec<u8>,
}

fn cannot<T>(what: &str) -> mlua::Result<T> {
    complaint(format_args!("Cannot serialise {what}"))
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> mlua::Result<()> {
        self.call.budget.spend(2 * VALUE)?;
        match value {
            _ if value.is_nil() || value.is_null() => self.text.extend(b"null"),
            Value::Boolean(flag) => self.text.extend(flag.to_string().bytes()),
            Value::Number(number) if !number.is_finite() => {
                return cannot("number: must not be NaN or Inf");
            }
            Value::Integer(_) | Value::Number(_) => self.text.extend(self.spelling(value)?),
            Value::String(text) => self.string(&text.as_bytes())?,
            Value::Table(_) if depth == DEPTH_MAX => return cannot("table: excessive nesting"),
            Value::Table(table) => self.table(table, depth + 1)?,
            other => return cannot(&format!("{}: type not supported", type_name(other))),
        }
        Ok(())
    }

    /// Lua and cjson both write a number as `%.14g`.
    fn spelling(&self, value: &Value) -> mlua::Result<Vec<u8>> {
        match self.call.lua.coerce_string(value.clone())? {
            Some(text) => Ok(text.as_bytes().to_vec()),
            None => cannot("table: table key must be a number or string"),
        }
    }

    fn string(&mut self, bytes: &[u8]) -> mlua::Result<()> {
        // A byte may be written as six.
        self.call.budget.spend(VALUE + 6 * bytes.len())?;
        self.text.push(b'"');
        for &byte in bytes {
            match byte {
                b'"' | b'\\' | b'/' => self.text.extend([b'\\', byte]),
                b'\x08' => self.text.extend(b"\\b"),
                b'\t' => self.text.extend(b"\\t"),
                b'\n' => self.text.extend(b"\\n"),
                b'\x0c' => self.text.extend(b"\\f"),
                b'\r' => self.text.extend(b"\\r"),
                ..0x20 | 0x7f => {
                    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
                    self.text.extend(b"\\u00");
                    self.text.extend([digit(byte >> 4), digit(byte & 15)]);
                }
                _ => self.text.push(byte),
            }
        }
        self.text.push(b'"');
        Ok(())
    }

    fn table(&mut self, table: &Table, depth: usize) -> mlua::Result<()> {
        if let Some((len @ 1.., count)) = array_shape(self.call, table)? {
            if len > 10 && len > 2 * count {
                return cannot("table: excessively sparse array");
            }
            for at in 1..=len {
                self.text.push(if at == 1 { b'[' } else { b',' });
                self.value(&table.raw_get(at)?, depth)?;
            }
            self.text.push(b']');
            return Ok(());
        }
        self.text.push(b'{');
        for (at, pair) in table.pairs().enumerate() {
            let (key, value) = pair?;
            if at > 0 {
                self.text.push(b',');
            }
            self.string(&self.spelling(&key)?)?;
            self.text.push(b':');
            self.value(&value, depth)?;
        }
        self.text.push(b'}');
        Ok(())
    }
}
