//! `bit`: operations on numbers as signed integers of 32 bits.

use mlua::MultiValue;

use super::{Call, Function};

#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, Function)] = &[
    ("tobit", |call| call.gives(bits(call, 1)?)),
    ("bnot", |call| call.gives(!bits(call, 1)?)),
    ("bswap", |call| call.gives(bits(call, 1)?.swap_bytes())),
    ("band", |call| fold(call, |one, other| one & other)),
    ("bor", |call| fold(call, |one, other| one | other)),
    ("bxor", |call| fold(call, |one, other| one ^ other)),
    ("lshift", |call| shift(call, i32::wrapping_shl)),
    ("rshift", |call| shift(call, |bits, by| (bits as u32).wrapping_shr(by) as i32)),
    ("arshift", |call| shift(call, i32::wrapping_shr)),
    ("rol", |call| shift(call, i32::rotate_left)),
    ("ror", |call| shift(call, i32::rotate_right)),
    ("tohex", tohex),
];

/// Adding 2^52 + 2^51 rounds a number, and leaves it in the low bits of the double.
fn bits(call: &Call, nth: usize) -> mlua::Result<i32> {
    Ok((call.number(nth)? + (3_u64 << 51) as f64).to_bits() as i32)
}

fn fold(call: &Call, join: fn(i32, i32) -> i32) -> mlua::Result<MultiValue> {
    let mut joined = bits(call, 1)?;
    for nth in 2..=call.args.len() {
        joined = join(joined, bits(call, nth)?);
    }
    call.gives(joined)
}

fn shift(call: &Call, shift: fn(i32, u32) -> i32) -> mlua::Result<MultiValue> {
    call.gives(shift(bits(call, 1)?, bits(call, 2)? as u32))
}

/// A negative number of digits asks for capitals.
fn tohex(call: &Call) -> mlua::Result<MultiValue> {
    let value = bits(call, 1)?;
    let digits = if call.args.len() < 2 {
        8
    } else {
        bits(call, 2)?
    };
    let all = if digits < 0 {
        format!("{value:08X}")
    } else {
        format!("{value:08x}")
    };
    call.gives(&all[8 - digits.unsigned_abs().min(8) as usize..])
}
