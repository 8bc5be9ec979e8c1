//! INCRBYFLOAT and HINCRBYFLOAT. Redis adds in C's `long double` and prints 17 decimals, so that
//! 0.1 + 0.2 is 0.3, but 1000.1 + 0.1 is not 1000.2. This follows x86-64, where that type has 64 bits
//! of precision.

use std::fmt;

use smol_str::ToSmolStr;

use super::hashes::{field, set_field};
use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

const NOT_A_FLOAT: Refusal = Refusal::new("ERR value is not a valid float");
const NOT_FINITE: Refusal = Refusal::new("ERR increment would produce NaN or Infinity");
/// Twice a number of so many digits fits in 128 bits.
const DIGITS_MAX: u32 = 37;

pub(super) fn incrbyfloat(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let old = parse(
        redis.view().text(&args[0])?.unwrap_or(&0.into()),
        NOT_A_FLOAT,
    )?;
    let new = sum(old, parse(&args[1], NOT_A_FLOAT)?)?;
    redis.amend(&args[0], new.clone());
    Ok(Reply::from(&new))
}

pub(super) fn hincrbyfloat(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let step = parse(&args[2], NOT_A_FLOAT)?.ok_or(Refusal::new("ERR value is NaN or Infinity"))?;
    redis.edit(&args[0], |fields| {
        let refusal = Refusal::new("ERR hash value is not a float");
        let old = parse(field(fields, &args[1]).unwrap_or(&0.into()), refusal)?;
        let new = sum(old, Some(step))?;
        set_field(fields, &args[1], new.clone());
        Ok(Edit::wrote(Reply::from(&new)))
    })
}

fn sum(one: Option<LongDouble>, other: Option<LongDouble>) -> Result<Word, Refusal> {
    let (one, other) = one.zip(other).ok_or(NOT_FINITE)?;
    Ok(one.plus(other).to_smolstr().into())
}

/// `None` is an infinity.
fn parse(word: &Word, otherwise: Refusal) -> Result<Option<LongDouble>, Refusal> {
    // Redis copies the text into a buffer of this size.
    if word.stored_len() >= 5 << 10 {
        return Err(otherwise);
    }
    let text = word.text();
    if !text.parse().is_ok_and(|number: f64| !number.is_nan()) {
        return Err(otherwise);
    }
    if text.contains(['i', 'I']) {
        return Ok(None);
    }
    LongDouble::read(&text).map(Some).ok_or_else(|| {
        Refusal::beyond_the_model(format_args!(
            "the Redis model adds no float of more than {DIGITS_MAX} digits, such as {text}"
        ))
    })
}

/// `mantissa * 2^exponent`. Unless it is zero, the mantissa has 64 bits.
#[derive(Clone, Copy)]
struct LongDouble {
    mantissa: i128,
    exponent: i32,
}

/// Divides by `2^bits`, to the nearest, and from halfway to the even one.
fn shift_rounding(number: u128, bits: u32) -> u128 {
    let Some(kept) = number.checked_shr(bits) else {
        return 0;
    };
    let (lost, half) = (number - (kept << bits), (1 << bits) / 2);
    kept + u128::from(lost > half || bits > 0 && lost == half && kept % 2 == 1)
}

impl LongDouble {
    fn nearest(exact: i128, exponent: i32) -> LongDouble {
        let size = exact.unsigned_abs();
        let excess = 64 - size.leading_zeros() as i32;
        let rounded = match u32::try_from(excess) {
            Ok(bits) => shift_rounding(size, bits),
            Err(_) => size << -excess,
        };
        LongDouble {
            mantissa: exact.signum() * rounded as i128,
            exponent: exponent + excess,
        }
    }

    /// Of a decimal that is well formed.
    fn read(text: &str) -> Option<LongDouble> {
        let (digits, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
        let power = power
            .parse::<i64>()
            .ok()?
            .checked_sub(decimals.len() as i64)?;
        let scale = 10_i128.checked_pow(power.unsigned_abs().try_into().ok()?)?;
        let digits: i128 = [whole, decimals].concat().parse().ok()?;
        let (dividend, divisor) = match power {
            ..0 => (digits.checked_abs()?, scale),
            _ => (digits.checked_abs()?.checked_mul(scale)?, 1),
        };
        if dividend.max(divisor) > 10_i128.pow(DIGITS_MAX) {
            return None;
        }
        let (mut quotient, mut left, mut exponent) = (dividend / divisor, dividend % divisor, 0);
        while left > 0 && quotient < 1 << 66 {
            (quotient, left) = (2 * quotient + 2 * left / divisor, 2 * left % divisor);
            exponent -= 1;
        }
        // A remainder must only keep the rounding from seeing a tie.
        let exact = digits.signum() * (quotient | i128::from(left > 0));
        Some(LongDouble::nearest(exact, exponent))
    }

    fn plus(self, other: LongDouble) -> LongDouble {
        let size = |number: &LongDouble| (number.mantissa != 0, number.exponent);
        let [small, large] = if size(&self) < size(&other) {
            [self, other]
        } else {
            [other, self]
        };
        let gap = large.exponent - small.exponent;
        if small.mantissa == 0 || gap > 66 {
            return large;
        }
        let (raised, lowered) = (gap.min(62), (gap - 62).max(0));
        let kept = small.mantissa >> lowered;
        let kept = kept | i128::from(kept << lowered != small.mantissa);
        LongDouble::nearest((large.mantissa << raised) + kept, large.exponent - raised)
    }
}

/// As C's `%.17Lf`, without the zeros at its end.
impl fmt::Display for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNIT: u128 = 10_u128.pow(17);
        let (size, bits) = (self.mantissa.unsigned_abs(), self.exponent.unsigned_abs());
        let (whole, decimals) = if self.exponent >= 0 {
            (size << bits, 0)
        } else {
            let units = shift_rounding(size * UNIT, bits);
            (units / UNIT, units % UNIT)
        };
        let sign = if self.mantissa < 0 && whole + decimals > 0 {
            "-"
        } else {
            ""
        };
        let text = format!("{sign}{whole}.{decimals:017}");
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}
