//! The score of a sorted set's member.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use locklab_sim::watch::{self, Place};

use super::word::Word;

/// A double. One that is stored is never NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Score(pub f64);

impl Score {
    /// Refuses NaN, and numbers too large or too small for a double.
    pub fn parse(word: &Word) -> Option<Score> {
        let text = word.text();
        let score: f64 = text.parse().ok()?;
        let mantissa = text.split(['e', 'E']).next()?;
        let written_nonzero = mantissa.contains(|c| matches!(c, '1'..='9'));
        let out_of_range = written_nonzero && (score == 0.0 || score.is_infinite());
        (!score.is_nan() && !out_of_range).then_some(Score(score))
    }
}

/// A score is often a time, so a scout hears of each comparison.
impl PartialOrd for Score {
    fn partial_cmp(&self, other: &Score) -> Option<Ordering> {
        let ordering = self.0.partial_cmp(&other.0);
        if watch::is_on() {
            let is_less = ordering == Some(Ordering::Less);
            watch::compared(Place::ANY, (self, other), ordering, is_less);
        }
        ordering
    }
}

impl Hash for Score {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.to_bits().hash(hasher);
    }
}

/// As C's `%.17g`, which Redis 7.0 prints scores with.
impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn trimmed(number: &str) -> &str {
            if number.contains('.') {
                number.trim_end_matches('0').trim_end_matches('.')
            } else {
                number
            }
        }
        if self.0.is_nan() {
            return f.write_str("nan");
        }
        let scientific = format!("{:.16e}", self.0);
        let Some((mantissa, exponent)) = scientific.split_once('e') else {
            return f.write_str(&scientific);
        };
        let exponent: i32 = exponent.parse().map_err(|_| fmt::Error)?;
        if (-4..17).contains(&exponent) {
            let decimals = (16 - exponent) as usize;
            f.write_str(trimmed(&format!("{:.decimals$}", self.0)))
        } else {
            write!(f, "{}e{exponent:+03}", trimmed(mantissa))
        }
    }
}
