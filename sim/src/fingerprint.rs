//! 128-bit hashes of state, by which exhaustive search knows where it has been.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

/// Collects what is hashed, then digests it at once: far cheaper than streaming small writes.
#[derive(Default)]
pub(crate) struct Digest(SmallVec<[u8; 256]>);

impl Digest {
    pub fn value(&self) -> u128 {
        xxh3_128(&self.0)
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.value() as u64
    }
}

pub(crate) fn digest(write: impl FnOnce(&mut Digest)) -> u128 {
    let mut digest = Digest::default();
    write(&mut digest);
    digest.value()
}

pub(crate) fn fingerprint(value: impl Hash) -> u128 {
    digest(|digest| value.hash(digest))
}

/// Combines the fingerprints of things whose order means nothing.
pub(crate) fn unordered(parts: impl Iterator<Item = u128>) -> u128 {
    parts.fold(0, u128::wrapping_add)
}
