//! What clients tell the checkers and the story. A model reports; it never gives a verdict.

use std::fmt;
use std::time::Duration;

use locklab_sim::{Note, RequestId, Spoken};
use smol_str::SmolStr;

use crate::error::{Error, Refusal};
use crate::lock::Sharing;

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// Its work was done.
    Succeeded,
    /// The application turned it away.
    Refused(Refusal),
    /// An error ended it.
    Failed(Error),
    /// It failed without learning whether its write was committed.
    Unknown(Error),
}

/// The life of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    /// It is this user's, and asks for a seat in this place.
    Asks {
        /// Who asks.
        user: i64,
        /// The event or room.
        place: i64,
    },
    /// Its work is left to a queue, and goes on after its answer.
    Deferred,
    /// A statement of its work has changed a row.
    Wrote,
    /// A write that it has asked for is silently dropped.
    LosesWrite,
    /// It handles an error, or tries again after it.
    Catches(Error),
    /// It meets an error after something that it did was there to stay.
    PartlyDone,
    /// It ends without unlocking.
    LeavesLocks,
    /// It is async work, and is to unlock what another thread has locked.
    TakesOver {
        /// The lock's key.
        key: SmolStr,
        /// The request that has started it.
        from: RequestId,
    },
    /// It waits for a statement that may end the transaction which holds the lock of this key, as any error does.
    /// Meanwhile it does not count on the lock.
    Risks(SmolStr),
    /// That transaction goes on.
    Keeps(SmolStr),
    /// What its caller was told.
    Answered(Outcome),
    /// How its deferred work ended.
    Settled(Outcome),
}

/// A request and a lock, as the request sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locking {
    /// The lock's key.
    pub key: SmolStr,
    /// How far the request has come.
    pub phase: Phase,
}

/// The steps from wanting a lock to having let it go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It holds the lock once `quorum` nodes keep an entry of this name for it.
    Wanted {
        /// The name under which servers keep it.
        entry: SmolStr,
        /// How many servers must.
        quorum: usize,
        /// Whom it would admit beside itself.
        sharing: Sharing,
    },
    /// It believes that it holds the lock.
    Won {
        /// For how long, unless that is open-ended.
        lease: Option<Duration>,
        /// Its fencing token, if the lock gives one.
        token: Option<i64>,
        /// Whom it admits beside itself.
        sharing: Sharing,
    },
    /// It gave up or failed.
    Missed,
    /// It has left the critical section, and begins to unlock.
    Releasing,
    /// The unlock has returned.
    Released,
    /// It sleeps until a message says that the lock is free, or until its own timer.
    Asleep,
    /// That sleep is over.
    Awake,
}

/// Something that a request ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hazard {
    /// MySQL chose it as a deadlock's victim.
    Deadlock,
    /// Its wait for a lock ran out.
    LockTimeout,
    /// Its wait for a connection ran out.
    PoolTimeout,
    /// Redis did not answer in time.
    NoReply,
}

/// The use of a pool's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// No connection is free, so it queues.
    Waits,
    /// It has left the queue.
    StopsWaiting,
    /// It has a connection.
    Borrows,
    /// It gives the connection back.
    Returns,
}

/// A sentence for the story alone, without its subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark(pub &'static str);

/// Only a design without its protection says this.
pub const LOST_WRITE: Remark = Remark("loses its write");

/// The work takes this long between two statements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Works(pub Duration);

impl Note for Life {}
impl Note for Locking {}
impl Note for Hazard {}
impl Note for Pooling {}
impl Note for Remark {}
impl Note for Works {}

impl Outcome {
    /// The outcome of a request that returned `result`. `in_doubt` says that a write's reply was lost.
    pub fn of(result: Result<(), Error>, in_doubt: bool) -> Outcome {
        match result {
            Ok(()) => Outcome::Succeeded,
            Err(Error::Refused(refusal)) => Outcome::Refused(refusal),
            Err(error) if in_doubt => Outcome::Unknown(error),
            Err(error) => Outcome::Failed(error),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outcome::Succeeded => f.write_str("succeeds"),
            Outcome::Refused(refusal) => write!(f, "is refused: {refusal}"),
            Outcome::Failed(error) => write!(f, "fails: {error}"),
            Outcome::Unknown(error) => write!(f, "fails, not knowing if it committed: {error}"),
        }
    }
}

impl fmt::Display for Life {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Life::Asks { user, place } => write!(f, "is user {user}, asking for {place}"),
            Life::Deferred => f.write_str("leaves its work to the queue"),
            Life::Wrote => f.write_str("changes a row"),
            Life::LosesWrite => f.write_str("loses a write"),
            Life::Catches(error) => write!(f, "catches: {error}"),
            Life::PartlyDone => f.write_str("has already changed something for good"),
            Life::LeavesLocks => f.write_str("never unlocks"),
            Life::TakesOver { key, from } => {
                write!(f, "is to unlock {key} for {from}, on another thread")
            }
            Life::Risks(key) => write!(f, "runs a statement that may free {key}"),
            Life::Keeps(key) => write!(f, "still has {key}"),
            Life::Answered(outcome) => outcome.fmt(f),
            Life::Settled(outcome) => write!(f, "(queued) {outcome}"),
        }
    }
}

impl fmt::Display for Locking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.phase {
            Phase::Wanted { .. } => write!(f, "asks for {key}"),
            Phase::Won {
                lease,
                token,
                sharing,
            } => {
                match sharing {
                    Sharing::Exclusive => write!(f, "takes the lock {key}")?,
                    Sharing::Readers => write!(f, "takes the read lock {key}")?,
                    Sharing::Permits(_) => write!(f, "takes a permit of {key}")?,
                }
                lease.map_or(Ok(()), |lease| write!(f, " for {}", Spoken(lease)))?;
                token.map_or(Ok(()), |token| write!(f, ", with token {token}"))
            }
            Phase::Missed => write!(f, "does not get {key}"),
            Phase::Releasing => write!(f, "starts to release {key}"),
            Phase::Released => write!(f, "releases {key}"),
            Phase::Asleep => write!(f, "sleeps until told that {key} is free"),
            Phase::Awake => f.write_str("wakes"),
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Hazard::Deadlock => "is the victim of a deadlock",
            Hazard::LockTimeout => "gives up waiting for the lock",
            Hazard::PoolTimeout => "gives up waiting for a connection",
            Hazard::NoReply => "gets no reply from Redis in time",
        })
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Pooling::Waits => "waits for a connection: the pool is empty",
            Pooling::StopsWaiting => "stops waiting for a connection",
            Pooling::Borrows => "takes a connection",
            Pooling::Returns => "returns a connection",
        })
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl fmt::Display for Works {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "works for {}", Spoken(self.0))
    }
}
