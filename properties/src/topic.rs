//! The kinds of fact, by which a checker says what it needs to see.

use locklab_models::notes::{Life, Phase};
use locklab_models::servers::redis::DataChanged;
use locklab_sim::{AtRest, EventKind};

use crate::checker::Fact;

/// Each [`Fact`] has one. See [`Checker::heeds`](crate::Checker::heeds).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// A request arrives, or says what it asks for.
    Arrival,
    /// It changes a row, leaves its work to a queue, or catches an error.
    Writing,
    /// Its caller is answered, or its queued work is settled.
    Answer,
    /// Its own task returns.
    End,
    /// It dies with its process.
    Death,
    /// It asks for a lock, misses it, or has released it.
    Wanting,
    /// It wins a lock, or starts to release it.
    Holding,
    /// It falls asleep on a lock, or wakes.
    Sleeping,
    /// Deadlocks and time-outs.
    Hazard,
    /// Locks that change hands on a server.
    Handover,
    /// MySQL's commits.
    Commit,
    /// The data of a Redis that [is watched](locklab_models::Plan::watch_redis) changes.
    RedisData,
    /// A fault strikes or heals.
    Fault,
    /// All work has come to rest. It is noted only for a [`Property`](crate::Property) that asks for it.
    Rest,
    /// Any other note, such as one of your own.
    Other,
}

impl Topic {
    /// Every topic.
    pub const ALL: &[Topic] = {
        use Topic::*;
        &[
            Arrival, Writing, Answer, End, Death, Wanting, Holding, Sleeping, Hazard, Handover,
            Commit, RedisData, Fault, Rest, Other,
        ]
    };

    /// The topic that a fact belongs to.
    pub fn of(fact: Fact<'_>) -> Topic {
        match fact {
            Fact::Life(_, Life::Asks { .. }) => Topic::Arrival,
            Fact::Life(
                _,
                Life::Wrote
                | Life::LosesWrite
                | Life::Deferred
                | Life::Catches(_)
                | Life::PartlyDone,
            ) => Topic::Writing,
            Fact::Life(
                _,
                Life::LeavesLocks | Life::TakesOver { .. } | Life::Risks(_) | Life::Keeps(_),
            ) => Topic::Holding,
            Fact::Life(_, Life::Answered(_) | Life::Settled(_)) => Topic::Answer,
            Fact::Locking(_, locking) => match locking.phase {
                Phase::Wanted { .. } | Phase::Missed | Phase::Released => Topic::Wanting,
                Phase::Won { .. } | Phase::Releasing => Topic::Holding,
                Phase::Asleep | Phase::Awake => Topic::Sleeping,
            },
            Fact::Hazard(..) => Topic::Hazard,
            Fact::Handover(_) => Topic::Handover,
            Fact::Committed(_) => Topic::Commit,
            Fact::Other(event) => match event.kind {
                EventKind::Arrived => Topic::Arrival,
                EventKind::Ended => Topic::End,
                EventKind::Killed => Topic::Death,
                EventKind::Struck(_) | EventKind::Healed(_) => Topic::Fault,
                EventKind::Noted(note) if note.downcast::<DataChanged>().is_some() => {
                    Topic::RedisData
                }
                EventKind::Noted(note) if note.downcast::<AtRest>().is_some() => Topic::Rest,
                _ => Topic::Other,
            },
        }
    }

    /// A set of topics, one bit for each.
    pub(crate) fn bits(topics: &[Topic]) -> u16 {
        (topics.iter()).fold(0, |bits, topic| bits | 1 << *topic as u16)
    }
}
