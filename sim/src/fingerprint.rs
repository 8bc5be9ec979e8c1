//! 128-bit hashes of state, by which exhaustive search knows where it has been.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::FxBuildHasher;
use xxhash_rust::xxh3::xxh3_128;

/// The longest input that XXH3 hashes without its slow start.
const BLOCK: usize = 240;

/// Collects what is hashed, and digests a block at a time: far cheaper than streaming small writes.
pub(crate) struct Digest {
    block: [u8; BLOCK],
    len: usize,
}

impl Digest {
    fn value(&self) -> u128 {
        xxh3_128(&self.block[..self.len])
    }

    /// Each further block begins with the digest of the one before.
    #[cold]
    fn write_across_blocks(&mut self, bytes: &[u8]) {
        let (now, later) = bytes.split_at(BLOCK - self.len);
        self.write(now);
        let earlier = self.value();
        self.len = 0;
        self.write_u128(earlier);
        self.write(later);
    }
}

impl Hasher for Digest {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        match self.block.get_mut(self.len..self.len + bytes.len()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.len += bytes.len();
            }
            None => self.write_across_blocks(bytes),
        }
    }

    /// Lengths and discriminants are nearly all small.
    #[inline]
    fn write_usize(&mut self, value: usize) {
        self.write_u8(value.min(255) as u8);
        if value >= 255 {
            self.write_u64(value as u64);
        }
    }

    fn finish(&self) -> u64 {
        self.value() as u64
    }
}

#[inline]
pub(crate) fn digest(write: impl FnOnce(&mut Digest)) -> u128 {
    let (block, len) = ([0; BLOCK], 0);
    let mut digest = Digest { block, len };
    write(&mut digest);
    digest.value()
}

#[inline]
pub(crate) fn fingerprint(value: impl Hash) -> u128 {
    digest(|digest| value.hash(digest))
}

/// A quicker hash, for the few small names that one search has at a time.
#[inline]
pub(crate) fn short_hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// Combines the fingerprints of things whose order means nothing.
pub(crate) fn unordered(parts: impl Iterator<Item = u128>) -> u128 {
    parts.fold(0, u128::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_a_long_value_counts() {
        let with_one_at =
            |at| fingerprint((0..1000).map(|nth| u8::from(nth == at)).collect::<Vec<_>>());
        let distinct: std::collections::BTreeSet<_> = (0..=1000).map(with_one_at).collect();
        assert_eq!(distinct.len(), 1001);
    }
}
