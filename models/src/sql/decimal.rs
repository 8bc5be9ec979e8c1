//! Exact fractions, with the digits that MySQL keeps of each result.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use ethnum::I256;

use crate::sql::ErrorCode;

pub const DIGITS_MAX: u32 = 65;
pub const PLACES_MAX: u32 = 30;
/// MySQL computes in words of nine digits, and a quotient fills its last word.
const WORD: u32 = 9;
const SCALE_MAX: u32 = 4 * WORD;
/// The places that a division adds: `div_precision_increment`.
const DIVISION_PLACES: u32 = 4;

/// An exact fraction of up to 65 digits. Equal numbers are equal, however many places they show.
#[derive(Clone)]
pub struct Decimal(Repr);

/// Most fit in a word, and so cost no allocation.
#[derive(Clone)]
enum Repr {
    Small { units: i64, scale: u8, places: u8 },
    Wide(Arc<Parts>),
}

#[derive(Clone, Copy)]
struct Parts {
    /// The number times ten to the power of `scale`.
    units: I256,
    scale: u32,
    /// How many it shows. Inside an expression a quotient has more digits than that.
    places: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    HalfAway,
    ToZero,
    Down,
    Up,
}

fn power(exponent: u32) -> Option<I256> {
    match 10_i128.checked_pow(exponent) {
        Some(power) => Some(power.into()),
        None => I256::new(10).checked_pow(exponent),
    }
}

impl Parts {
    /// `None` if it has too many digits for that.
    fn units_at(self, scale: u32, rounding: Rounding) -> Option<I256> {
        if scale == self.scale || self.units == 0 {
            return Some(self.units);
        }
        if scale > self.scale {
            return self.units.checked_mul(power(scale - self.scale)?);
        }
        let unit = power(self.scale - scale).unwrap_or(I256::MAX);
        let rest = self.units % unit;
        let moves = match rounding {
            Rounding::HalfAway => rest.abs() >= unit / 2,
            Rounding::ToZero => false,
            Rounding::Down => rest < 0,
            Rounding::Up => rest > 0,
        };
        Some(self.units / unit + if moves { rest.signum() } else { I256::ZERO })
    }

    fn pack(self) -> Decimal {
        let (scale, places) = (self.scale as u8, self.places as u8);
        Decimal(match self.units.try_into() {
            Ok(units) => Repr::Small {
                units,
                scale,
                places,
            },
            Err(_) => Repr::Wide(Arc::new(self)),
        })
    }

    fn checked(self) -> Option<Decimal> {
        let (scale, places) = (self.scale.min(SCALE_MAX), self.places.min(PLACES_MAX));
        let units = self.units_at(scale, Rounding::ToZero)?;
        let fits = i128::try_from(units).is_ok()
            || units / power(scale)? / power(DIGITS_MAX - places)? == 0;
        fits.then(|| {
            Parts {
                units,
                scale,
                places,
            }
            .pack()
        })
    }
}

impl Decimal {
    /// So many units of the last of `places` places.
    pub(crate) fn new(units: i128, places: u32) -> Decimal {
        Parts {
            units: units.into(),
            scale: places,
            places,
        }
        .pack()
    }

    /// The greatest that a `DECIMAL(digits, places)` holds.
    pub(crate) fn greatest(digits: u32, places: u32) -> Decimal {
        let units = power(digits).expect("a type has 65 digits at most") - 1;
        Parts {
            units,
            scale: places,
            places,
        }
        .pack()
    }

    fn parts(&self) -> Parts {
        match self.0 {
            Repr::Small {
                units,
                scale,
                places,
            } => Parts {
                units: units.into(),
                scale: scale.into(),
                places: places.into(),
            },
            Repr::Wide(ref parts) => **parts,
        }
    }

    pub(crate) fn places(&self) -> u32 {
        self.parts().places
    }

    pub(crate) fn showing(&self, places: u32) -> Decimal {
        Parts {
            places,
            ..self.parts()
        }
        .pack()
    }

    /// Showing all the digits that it has, as a text column or a document stores it.
    pub(crate) fn unrounded(&self) -> Decimal {
        self.showing(self.parts().scale)
    }

    pub(crate) fn sign(&self) -> i64 {
        self.parts().units.signum().as_i64()
    }

    pub(crate) fn negated(&self) -> Decimal {
        let parts = self.parts();
        Parts {
            units: -parts.units,
            ..parts
        }
        .pack()
    }

    /// The number, if it is whole and not too large.
    pub(crate) fn whole(&self) -> Option<i128> {
        let Parts { units, scale, .. } = self.normalized().parts();
        units.try_into().ok().filter(|_| scale == 0)
    }

    /// To exactly so many places, or with fewer than none to tens or hundreds.
    pub(crate) fn round(&self, places: i64, rounding: Rounding) -> Option<Decimal> {
        let (mut parts, kept) = (self.parts(), places.clamp(0, PLACES_MAX.into()) as u32);
        let zeros = (-places.clamp(-70, 0)) as u32;
        parts.scale += zeros;
        let units = parts.units_at(kept, rounding)?.checked_mul(power(zeros)?)?;
        Parts {
            units,
            scale: kept,
            places: kept,
        }
        .checked()
    }

    /// Without the digits that it does not show.
    pub(crate) fn settled(&self) -> Decimal {
        let parts = self.parts();
        if parts.scale == parts.places {
            return self.clone();
        }
        self.round(parts.places.into(), Rounding::HalfAway)
            .unwrap_or_else(|| self.clone())
    }

    /// Without zeros at the end of its fraction.
    pub(crate) fn normalized(&self) -> Decimal {
        let Parts {
            mut units,
            mut scale,
            ..
        } = self.parts();
        while scale > 0 && units % 10 == 0 {
            (units, scale) = (units / 10, scale - 1);
        }
        Parts {
            units,
            scale,
            places: scale.min(PLACES_MAX),
        }
        .pack()
    }

    fn combine(&self, other: &Decimal, how: fn(I256, I256) -> Option<I256>) -> Option<Decimal> {
        let (left, right) = (self.parts(), other.parts());
        let scale = left.scale.max(right.scale);
        let units = how(
            left.units_at(scale, Rounding::ToZero)?,
            right.units_at(scale, Rounding::ToZero)?,
        )?;
        Parts {
            units,
            scale,
            places: left.places.max(right.places),
        }
        .checked()
    }

    pub(crate) fn add(&self, other: &Decimal) -> Option<Decimal> {
        let sum = self.combine(other, I256::checked_add)?;
        Some(if self.sign() != 0 {
            sum.without_digits_if_zero()
        } else {
            sum
        })
    }

    pub(crate) fn subtract(&self, other: &Decimal) -> Option<Decimal> {
        self.combine(other, I256::checked_sub)
            .map(Decimal::without_digits_if_zero)
    }

    fn without_digits_if_zero(self) -> Decimal {
        if self.sign() == 0 {
            Decimal::from(0).showing(self.places())
        } else {
            self
        }
    }

    pub(crate) fn remainder(&self, other: &Decimal) -> Option<Decimal> {
        self.combine(other, I256::checked_rem)
            .map(Decimal::without_digits_if_zero)
    }

    pub(crate) fn multiply(&self, other: &Decimal) -> Option<Decimal> {
        let (left, right) = (self.parts(), other.parts());
        let units = left.units.checked_mul(right.units)?;
        let product = Parts {
            units,
            scale: left.scale + right.scale,
            places: left.places + right.places,
        }
        .checked()?;
        Some(product.without_digits_if_zero())
    }

    pub(crate) fn divide(&self, other: &Decimal) -> Option<Decimal> {
        let (left, right) = (self.parts(), other.parts());
        let filled = left.scale.next_multiple_of(WORD) + right.scale.next_multiple_of(WORD);
        let wanted = (left.scale + right.scale + DIVISION_PLACES).next_multiple_of(WORD);
        let scale = filled.max(wanted).min(SCALE_MAX);
        let units =
            (left.units_at(scale + right.scale, Rounding::ToZero)?).checked_div(right.units)?;
        let quotient = Parts {
            units,
            scale,
            places: left.places + DIVISION_PLACES,
        };
        quotient.checked().map(Decimal::without_digits_if_zero)
    }

    /// The quotient, rounded to so many places.
    pub(crate) fn divide_to(&self, other: &Decimal, places: u32) -> Option<Decimal> {
        let (left, right, scale) = (self.parts(), other.parts(), places + 1);
        let units =
            (left.units_at(scale + right.scale, Rounding::ToZero)?).checked_div(right.units)?;
        let quotient = Parts {
            units,
            scale,
            places,
        }
        .pack();
        quotient
            .round(places.into(), Rounding::HalfAway)
            .filter(|_| places <= PLACES_MAX)
    }

    /// The nearest binary floating-point number.
    pub(crate) fn double(&self) -> f64 {
        let Parts { units, scale, .. } = self.parts();
        format!("{units}e-{scale}")
            .parse()
            .expect("it prints as a number")
    }

    /// Bytes that sort as the numbers do.
    pub(crate) fn key(&self) -> impl Iterator<Item = u8> {
        let parts = self.parts();
        let unit = power(parts.scale).expect("a scale is small");
        let fraction = Parts {
            units: parts.units.rem_euclid(unit),
            ..parts
        }
        .units_at(SCALE_MAX, Rounding::ToZero);
        let whole = (parts.units.div_euclid(unit) ^ I256::MIN).to_be_bytes();
        whole
            .into_iter()
            .chain(fraction.unwrap_or_default().as_u128().to_be_bytes())
    }
}

impl From<i64> for Decimal {
    fn from(units: i64) -> Decimal {
        Decimal(Repr::Small {
            units,
            scale: 0,
            places: 0,
        })
    }
}

/// Reads `-1.50` or `15e-1`.
impl FromStr for Decimal {
    type Err = ErrorCode;

    fn from_str(text: &str) -> Result<Decimal, ErrorCode> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i16 = exponent.parse().or(Err(ErrorCode::NOT_A_NUMBER))?;
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(ErrorCode::NOT_A_NUMBER);
        }
        let read = || {
            let shift = i64::from(exponent) - fraction.len() as i64;
            let units = digits
                .parse::<I256>()
                .ok()?
                .checked_mul(power(shift.max(0) as u32)?)?;
            let scale = (-shift).max(0) as u32;
            Parts {
                units: if number.starts_with('-') {
                    -units
                } else {
                    units
                },
                scale,
                places: scale,
            }
            .checked()
        };
        read().ok_or(ErrorCode::TOO_MANY_DIGITS)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Decimal) -> Ordering {
        let (left, right) = (self.parts(), other.parts());
        let scale = left.scale.max(right.scale);
        // Only one is scaled up, and if that overflows it is the further from zero.
        let units = |parts: Parts| {
            parts
                .units_at(scale, Rounding::ToZero)
                .unwrap_or_else(|| I256::MAX * parts.units.signum())
        };
        units(left).cmp(&units(right))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Decimal) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Decimal) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl Hash for Decimal {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Parts { units, scale, .. } = self.normalized().parts();
        (units, scale).hash(hasher);
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { units, scale, .. } = self.settled().parts();
        let digits = format!(
            "{:0>1$}",
            units.unsigned_abs().to_string(),
            scale as usize + 1
        );
        let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
        let (sign, point) = (
            if units < 0 { "-" } else { "" },
            if scale > 0 { "." } else { "" },
        );
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
