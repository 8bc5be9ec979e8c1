//! Binary floating-point numbers, and how MySQL prints them.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

/// Beyond so many digits from the point, a number is printed with an exponent.
const PLAIN_DIGITS_MAX: i32 = 15;
/// The room that MySQL gives a DOUBLE as text.
const WIDTH: usize = 22;

/// A DOUBLE or a FLOAT. It is finite.
#[derive(Clone, Copy, Debug)]
pub struct Double {
    value: f64,
    /// A FLOAT shows six digits, and computes with all that it has.
    is_float: bool,
}

impl Double {
    /// `None` unless it is finite.
    pub fn new(value: f64) -> Option<Double> {
        value.is_finite().then_some(Double {
            value,
            is_float: false,
        })
    }

    pub(crate) fn float(value: f64) -> Option<Double> {
        (value.abs() <= f32::MAX.into()).then_some(Double {
            value: (value as f32).into(),
            is_float: true,
        })
    }

    /// The number.
    pub fn get(self) -> f64 {
        self.value
    }

    pub(crate) fn is_float(self) -> bool {
        self.is_float
    }

    /// Bytes that sort as the numbers do.
    pub(crate) fn key(self) -> [u8; 8] {
        // The sum turns -0 into 0.
        let bits = (self.value + 0.0).to_bits();
        (if bits >> 63 == 1 {
            !bits
        } else {
            bits | 1 << 63
        })
        .to_be_bytes()
    }
}

impl Ord for Double {
    fn cmp(&self, other: &Double) -> Ordering {
        self.value.total_cmp(&other.value)
    }
}

impl PartialOrd for Double {
    fn partial_cmp(&self, other: &Double) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Double {
    fn eq(&self, other: &Double) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Double {}

impl Hash for Double {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key().hash(hasher);
    }
}

/// Of two shortest spellings that are equally near, MySQL takes the even one, as rounding does.
fn to_even(value: f64, shortest: String, round: impl Fn(usize) -> String) -> String {
    let Some((_, rest)) = shortest.split_once('.') else {
        return shortest;
    };
    let rounded = round(rest.find('e').unwrap_or(rest.len()));
    if rounded.parse() == Ok(value) {
        rounded
    } else {
        shortest
    }
}

/// With `{:#}` it has all the room that it needs, as in JSON.
impl fmt::Display for Double {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = match self.is_float {
            true => format!("{:.5e}", self.value).parse().or(Err(fmt::Error))?,
            false => self.value,
        };
        let scientific = to_even(value, format!("{value:e}"), |places| {
            format!("{value:.places$e}")
        });
        let exponent = scientific
            .split_once('e')
            .and_then(|(_, exponent)| exponent.parse().ok());
        let is_near = (-PLAIN_DIGITS_MAX..PLAIN_DIGITS_MAX).contains(&exponent.unwrap_or(0));
        let plain = (is_near || value.abs() > 1.0 && value.fract() != 0.0).then(|| {
            to_even(value, value.to_string(), |places| {
                format!("{value:.places$}")
            })
        });
        f.write_str(
            &plain
                .filter(|plain| plain.len() <= WIDTH || f.alternate())
                .unwrap_or(scientific),
        )
    }
}
