//! The server's data, for checkers that compare two runs.

use std::fmt;
use std::time::Duration;

use locklab_sim::{DynHash, Wall};
use smol_str::SmolStr;

use super::Redis;
use super::store::Value;

/// A key and what it holds. `Display` gives both.
#[derive(Clone)]
pub struct StoredKey {
    /// The key.
    pub name: SmolStr,
    /// Equal for equal values, in whatever order a hash got its fields.
    pub digest: u128,
    /// When its TTL runs out.
    pub expires: Option<Wall>,
    value: Value,
}

impl Redis {
    /// Every key, in order. One whose TTL has just run out may be among them.
    pub fn contents(&self) -> Vec<StoredKey> {
        let stored = self.store.sorted().into_iter().map(|(key, entry)| {
            let mut value = entry.value.clone();
            if let Value::Fields(fields) = &mut value {
                fields.sort_unstable();
            }
            let moment =
                |millis: i64| Wall::default() + Duration::from_millis(millis.max(0) as u64);
            StoredKey {
                name: key.text(),
                digest: value.hash_whole(),
                expires: entry.expires.map(moment),
                value,
            }
        });
        stored.collect()
    }
}

impl fmt::Display for StoredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.name, self.value)
    }
}
