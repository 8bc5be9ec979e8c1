//! Seeded draws, in integers only, so that a seed means the same on every machine.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng as _, SeedableRng};

/// Raw Xoshiro output with its own range reduction: rand's helpers change between releases.
#[derive(Clone, Debug)]
pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    /// A generator that this seed fixes.
    pub fn new(seed: u64) -> Rng {
        Rng(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Another generator, for a decision that must leave the runs of the seeds that it passes over as they are.
    pub(crate) fn fork(&self) -> Rng {
        Rng::new(self.clone().bits())
    }

    /// The next 64 bits.
    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Uniform in `0..=max`.
    #[inline]
    pub fn up_to(&mut self, max: u64) -> u64 {
        ((u128::from(self.bits()) * (u128::from(max) + 1)) >> 64) as u64
    }

    /// True one time in `n`.
    #[inline]
    pub fn one_in(&mut self, n: u64) -> bool {
        self.up_to(n.saturating_sub(1)) == 0
    }

    /// In `min..=max`, with each doubling about as likely as any other.
    pub fn scale(&mut self, min: u64, max: u64) -> u64 {
        let (min, max) = (min.max(1), max.max(min).max(1));
        let low = min << self.up_to(u64::from((max / min).ilog2()));
        low + self.up_to(low.min(max - low))
    }

    /// In `1..=max`, each half as likely as the one before.
    pub(crate) fn few(&mut self, max: u64) -> u64 {
        max.min(1 + u64::from(self.bits().trailing_zeros()))
    }

    /// One of `items`, which must not be empty.
    pub fn among<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.up_to(items.len() as u64 - 1) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_reach_both_ends_and_no_further() {
        let mut rng = Rng::new(1);
        let mut ends = |draw: fn(&mut Rng) -> u64| {
            let drawn: Vec<u64> = (0..2000).map(|_| draw(&mut rng)).collect();
            (drawn.iter().min().copied(), drawn.iter().max().copied())
        };
        assert_eq!(ends(|rng| rng.up_to(6)), (Some(0), Some(6)));
        assert_eq!(ends(|rng| rng.few(5)), (Some(1), Some(5)));
        assert_eq!(ends(|rng| rng.scale(3, 40)), (Some(3), Some(40)));
    }
}
