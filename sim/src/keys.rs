//! What a request names and writes, so that a scout can find the requests that would meet.

use std::collections::BTreeMap;
use std::hash::Hash;

use crate::event::{Event, EventKind, Observer, View};
use crate::fingerprint::short_hash;

/// The keys of one run, each with a hash of the places that used it.
#[derive(Default)]
pub struct Keys(pub(crate) BTreeMap<u64, u64>);

impl Keys {
    /// `key` is a name or a value, with the table that it belongs to. `place` is its part in the code, such
    /// as the second parameter of some statement.
    pub fn add(&mut self, place: impl Hash, key: impl Hash) {
        let places = self.0.entry(short_hash(key)).or_default();
        *places = short_hash((*places, place));
    }
}

impl Observer for Keys {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        match event.kind {
            EventKind::Served(_, call) => call.keys(self),
            EventKind::Noted(note) => note.keys(self),
            _ => {}
        }
    }

    fn wants_traffic(&self) -> bool {
        true
    }

    fn is_content(&mut self, _: &dyn View) -> bool {
        true
    }
}
