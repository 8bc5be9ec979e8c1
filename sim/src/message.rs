//! What travels between nodes, and what models tell the checkers.

use std::any::Any;
use std::fmt::Display;
use std::hash::{Hash, Hasher};

/// `Hash` for trait objects. Every `Hash` type has it.
pub trait DynHash {
    fn hash_whole(&self) -> u128;
}

impl<T: Hash> DynHash for T {
    fn hash_whole(&self) -> u128 {
        crate::fingerprint::fingerprint(self)
    }
}

/// A request to a server, or its reply. `Display` is how a story quotes it.
pub trait Message: Any + Send + Sync + DynHash + Display {
    /// Equal for messages that play the same part, whatever their arguments: one statement, or
    /// "refused" as against "granted". Faults are spread evenly over shapes, so that a thousand
    /// retries draw no more of them than one commit. It must not differ between processes.
    fn shape(&self) -> u32 {
        0
    }
}

/// A fact that a model reports to checkers and stories. `Display` is a sentence without its subject.
pub trait Note: Any + Send + Display {}

/// A [`Message::shape`] made from a name or a statement's text (FNV-1a).
pub const fn shape_of(text: &str) -> u32 {
    let bytes = text.as_bytes();
    let mut shape = 0x811c_9dc5_u32;
    let mut at = 0;
    while at < bytes.len() {
        shape = (shape ^ bytes[at] as u32).wrapping_mul(0x0100_0193);
        at += 1;
    }
    shape
}

impl Hash for dyn Message {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.hash_whole().hash(hasher);
    }
}

impl dyn Message {
    pub fn downcast<M: Message>(&self) -> Option<&M> {
        (self as &dyn Any).downcast_ref()
    }

    /// Recovers a type that a typed address has already vouched for.
    #[inline]
    pub(crate) fn unerase<M: Message>(self: Box<Self>) -> M {
        *(self as Box<dyn Any>)
            .downcast()
            .expect("an address names a server of its own type")
    }
}

impl dyn Note {
    pub fn downcast<N: Note>(&self) -> Option<&N> {
        (self as &dyn Any).downcast_ref()
    }
}
