//! `struct`: values as the bytes of a C struct on x86-64. Its formats are older than those of
//! `string.pack`, and no crate reads them.

use mlua::{MultiValue, Value};

use super::{Call, Function, VALUE, complaint};

pub(super) const FUNCTIONS: &[(&str, Function)] =
    &[("pack", pack), ("unpack", unpack), ("size", size)];

const INTEGER_MAX: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of 0, as many as the string has, or as the value before it says.
    Chars,
    /// A string that ends in a zero.
    Terminated,
}

struct Field {
    kind: Kind,
    size: usize,
    alignment: usize,
    is_big_endian: bool,
}

impl Field {
    /// Where it starts, if the field before it ends at `end`.
    fn start(&self, end: usize) -> usize {
        let mask = self.alignment - 1;
        end + ((self.alignment - (end & mask)) & mask)
    }

    /// Turns its bytes from little-endian order into its own, or back.
    fn reorder(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }

    fn pack(&self, number: f64) -> Vec<u8> {
        let mut bytes = match self.kind {
            Kind::Float if self.size == 4 => (number as f32).to_le_bytes().to_vec(),
            Kind::Float => number.to_le_bytes().to_vec(),
            _ if number < 0.0 => (number as i64).to_le_bytes().to_vec(),
            _ => (number as u64).to_le_bytes().to_vec(),
        };
        bytes.resize(self.size, 0);
        self.reorder(bytes)
    }

    fn unpack(&self, bytes: &[u8]) -> f64 {
        let bytes = self.reorder(bytes.to_vec());
        let bits = (bytes.iter().rev()).fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte));
        let spare = 64 - 8 * self.size.clamp(1, 8);
        match self.kind {
            Kind::Float if self.size == 4 => f32::from_bits(bits as u32).into(),
            Kind::Float => f64::from_bits(bits),
            Kind::Signed => ((bits << spare) as i64 >> spare) as f64,
            _ => bits as f64,
        }
    }
}

fn take_number(format: &mut &[u8], default: usize) -> mlua::Result<usize> {
    let count = format
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let digits = format.split_off(..count).expect("they were counted");
    match String::from_utf8_lossy(digits).parse::<i32>() {
        Ok(number) => Ok(number as usize),
        Err(_) if count == 0 => Ok(default),
        Err(_) => complaint("integral size overflow"),
    }
}

fn fields(call: &Call) -> mlua::Result<Vec<Field>> {
    let whole = call.string(1)?.as_bytes();
    call.budget.spend(VALUE * whole.len())?;
    let mut format = whole.split(|byte| *byte == 0).next().unwrap_or_default();
    let (mut fields, mut is_big_endian, mut most_aligned) = (Vec::new(), false, 1);
    while let Some(&option) = format.split_off_first() {
        let integer = match option.is_ascii_lowercase() {
            true => Kind::Signed,
            false => Kind::Unsigned,
        };
        let (kind, size) = match option {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match take_number(&mut format, 4)? {
                size @ ..=INTEGER_MAX => (integer, size),
                size => {
                    return complaint(format_args!(
                        "integral size {size} is larger than limit of {INTEGER_MAX}"
                    ));
                }
            },
            b'f' => (Kind::Float, 4),
            b'd' => (Kind::Float, 8),
            b'x' => (Kind::Padding, 1),
            b'c' => (Kind::Chars, take_number(&mut format, 1)?),
            b's' => (Kind::Terminated, 0),
            b' ' => continue,
            b'<' | b'>' => {
                is_big_endian = option == b'>';
                continue;
            }
            b'!' => {
                most_aligned = take_number(&mut format, 8)?;
                if !most_aligned.is_power_of_two() {
                    return complaint(format_args!("alignment {most_aligned} is not a power of 2"));
                }
                continue;
            }
            _ => {
                let option = char::from(option);
                return call.bad_argument(1, format_args!("invalid format option '{option}'"));
            }
        };
        let alignment = if kind == Kind::Chars {
            1
        } else {
            size.clamp(1, most_aligned)
        };
        fields.push(Field {
            kind,
            size,
            alignment,
            is_big_endian,
        });
    }
    Ok(fields)
}

fn pack(call: &Call) -> mlua::Result<MultiValue> {
    let (mut packed, mut nth) = (Vec::new(), 1);
    for field in fields(call)? {
        packed.resize(field.start(packed.len()), 0);
        nth += usize::from(field.kind != Kind::Padding);
        match field.kind {
            Kind::Padding => packed.push(0),
            Kind::Chars | Kind::Terminated => {
                let text = call.string(nth)?.as_bytes();
                let size = if field.size == 0 {
                    text.len()
                } else {
                    field.size
                };
                let Some(text) = text.get(..size) else {
                    return call.bad_argument(nth + 1, "string too short");
                };
                packed.extend(text);
                packed.extend((field.kind == Kind::Terminated).then_some(0));
            }
            _ => packed.extend(field.pack(call.number(nth)?)),
        }
    }
    call.gives_bytes(&packed)
}

/// The last result is the place after what was read.
fn unpack(call: &Call) -> mlua::Result<MultiValue> {
    let (fields, packed) = (fields(call)?, call.string(2)?.as_bytes());
    let Some(mut at) = (call.integer_or(3, 1)? as u32 as usize).checked_sub(1) else {
        return call.bad_argument(3, "offset must be 1 or greater");
    };
    let mut values = MultiValue::new();
    for field in fields {
        at = field.start(at);
        let rest = packed.get(at..);
        let size = match (field.kind, rest) {
            (Kind::Chars, Some(_)) if field.size == 0 => {
                match call
                    .lua
                    .coerce_number(values.pop_back().unwrap_or(Value::Nil))?
                {
                    Some(size) => size as i64 as usize,
                    None => return complaint("format 'c0' needs a previous size"),
                }
            }
            (Kind::Terminated, Some(rest)) => match rest.iter().position(|byte| *byte == 0) {
                Some(len) => len + 1,
                None => return complaint("unfinished string in data"),
            },
            _ => field.size,
        };
        let Some(bytes) = rest.and_then(|rest| rest.get(..size)) else {
            return call.bad_argument(2, "data string too short");
        };
        at += size;
        values.push_back(match field.kind {
            Kind::Padding => continue,
            Kind::Chars => Value::String(call.lua.create_string(bytes)?),
            Kind::Terminated => Value::String(call.lua.create_string(&bytes[..size - 1])?),
            _ => Value::Number(field.unpack(bytes)),
        });
    }
    values.push_back(Value::Integer(at as i64 + 1));
    Ok(values)
}

fn size(call: &Call) -> mlua::Result<MultiValue> {
    let mut end = 0;
    for field in fields(call)? {
        end = match (field.kind, field.size) {
            (Kind::Terminated, _) => return call.bad_argument(1, "option 's' has no fixed size"),
            (Kind::Chars, 0) => return call.bad_argument(1, "option 'c0' has no fixed size"),
            (_, size) => field.start(end) + size,
        };
    }
    call.gives(end)
}
