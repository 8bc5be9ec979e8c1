//! What travels between nodes, and what models tell the checkers.

use std::any::Any;
use std::fmt::Display;
use std::hash::{Hash, Hasher};

use crate::keys::Keys;

/// `Hash` for trait objects. Every `Hash` type has it.
pub trait DynHash {
    /// A 128-bit hash of the whole value.
    fn hash_whole(&self) -> u128;
}

impl<T: Hash> DynHash for T {
    fn hash_whole(&self) -> u128 {
        crate::fingerprint::fingerprint(self)
    }
}

/// `Clone` for boxed messages. Every message that is `Clone` has it.
pub trait DynClone {
    /// A copy of the whole message.
    fn clone_boxed(&self) -> Box<dyn Message>;
}

impl<M: Message + Clone> DynClone for M {
    fn clone_boxed(&self) -> Box<dyn Message> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Message> {
    fn clone(&self) -> Self {
        (**self).clone_boxed()
    }
}

/// A request to a server, or its reply. `Display` is how a story quotes it.
pub trait Message: Any + Send + Sync + DynHash + DynClone + Display {
    /// Equal for messages that play the same part, whatever their arguments: one statement, or
    /// "refused" as against "granted". Faults are spread evenly over shapes, so that a thousand
    /// retries draw no more of them than one commit. It must not differ between processes.
    fn shape(&self) -> u32 {
        0
    }

    /// A hash of what this reply tells of the data. A call whose findings vary is a check, and sampling
    /// aims at what follows it.
    fn findings(&self) -> u64 {
        self.hash_whole() as u64
    }

    /// Whether this call changes nothing. Sampling likes to let others in between a read and a write.
    fn only_reads(&self) -> bool {
        false
    }

    /// Whether this call only leads up to a race, as BEGIN does. Exhaustive search numbers like requests in
    /// the order of their first calls of another sort. Any answer is sound; a good one saves time.
    fn is_preliminary(&self) -> bool {
        self.only_reads()
    }

    /// Lists the keys and values that this call names. Sampling lets requests race that share some.
    fn keys(&self, _keys: &mut Keys) {}

    /// What this call is, for stories. Hot runs never ask.
    fn summary(&self) -> CallSummary {
        CallSummary::new(CallRole::Other, "call")
    }

    /// What `reply` means as the answer to this call, for stories.
    fn result(&self, _reply: &dyn Message) -> CallResult {
        CallResult::Done
    }
}

/// What a story must know of a call, beyond its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSummary {
    /// The part that it plays.
    pub role: CallRole,
    /// One word for it, such as `UPDATE` or `renew`.
    pub verb: String,
    /// The tables or keys that it names. With none, it may touch any.
    pub keys: Vec<String>,
}

/// The part that a call plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallRole {
    /// It opens a transaction, or sets the isolation level of the next.
    Begin,
    /// It ends a transaction, and keeps its writes.
    Commit,
    /// It ends a transaction, and undoes its writes.
    Rollback,
    /// It sets a savepoint, or goes back to one.
    Savepoint,
    /// It reads, and takes no lock.
    Read,
    /// It reads, and locks what it has read.
    LockingRead,
    /// It may change data.
    Write,
    /// It takes, frees or tests a lock that belongs to its connection.
    NamedLock,
    /// A lock library's own script, which takes the lock at its first key.
    Acquire,
    /// Likewise, and frees it. Any further keys are the library's own bookkeeping.
    Release,
    /// Likewise, and extends its lease.
    Renew,
    /// It starts to listen for messages.
    Subscribe,
    /// It waits for a message.
    Receive,
    /// A client library sends it for its own sake, and it bears on no property.
    Housekeeping,
    /// Any other call.
    Other,
}

/// What came of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    /// It did what it was sent for.
    Done,
    /// The server said no, and changed nothing: the key was taken, or no row matched.
    Denied,
    /// A re-entered lock was left once, and is still held.
    StillHeld,
    /// The reply is an error.
    Failed,
}

impl CallSummary {
    /// Of a call that names no keys.
    pub fn new(role: CallRole, verb: &str) -> CallSummary {
        let (verb, keys) = (verb.to_owned(), Vec::new());
        CallSummary { role, verb, keys }
    }
}

/// A fact that a model reports to checkers and stories. `Display` is a sentence without its subject.
pub trait Note: Any + Send + Display {
    /// As [`Message::keys`], for what a server has stored.
    fn keys(&self, _keys: &mut Keys) {}
}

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
    /// The message, if it is an `M`.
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
    /// The note, if it is an `N`.
    pub fn downcast<N: Note>(&self) -> Option<&N> {
        (self as &dyn Any).downcast_ref()
    }
}
