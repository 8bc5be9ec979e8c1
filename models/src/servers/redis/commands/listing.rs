//! Which listings have a fixed order. Redis keeps a small key in one piece, and else in a hash table.

use crate::servers::redis::store::{Fields, Ranking, Set, View};
use crate::servers::redis::{Refusal, Word};

const MEMBERS_MAX: usize = 128;
const BYTES_MAX: usize = 64;
const INTEGERS_MAX: usize = 512;

fn is_short(word: &Word) -> bool {
    word.with_bytes(<[u8]>::len) <= BYTES_MAX
}

pub(super) trait Listed {
    /// Whether Redis lists it in the model's order, and a scan of it has one page.
    fn is_compact(&self) -> bool;
}

impl Listed for Fields {
    fn is_compact(&self) -> bool {
        self.len() <= MEMBERS_MAX
            && (self.iter()).all(|(name, value)| is_short(name) && is_short(value))
    }
}

impl Listed for Ranking {
    fn is_compact(&self) -> bool {
        self.len() <= MEMBERS_MAX && self.iter().all(|(_, name)| is_short(name))
    }
}

impl Listed for Set {
    fn is_compact(&self) -> bool {
        self.len() <= INTEGERS_MAX && self.iter().all(|member| member.as_int().is_some())
    }
}

impl<'a> View<'a> {
    /// Records that so many things are listed from a hash table.
    pub(super) fn lists_unordered(self, count: usize) {
        self.work.has_listed.update(|has| has || count > 1);
    }

    pub(super) fn lists(self, set: &Set) {
        if !set.is_compact() {
            self.lists_unordered(set.len());
        }
    }

    /// All the fields of a hash, to be listed.
    pub(super) fn listed_fields(self, key: &Word) -> Result<&'a Fields, Refusal> {
        let fields = self.members::<Fields>(key)?;
        if !fields.is_compact() {
            self.lists_unordered(fields.len());
        }
        Ok(fields)
    }
}
