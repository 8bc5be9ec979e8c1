//! What each thread of a run had done for good after each of its writes: all that a crash could leave.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use locklab_sim::RequestId;
use smol_str::SmolStr;

/// What a thread can change for good.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// Rows of this table.
    Table(SmolStr),
    /// This key in Redis.
    Key(SmolStr),
    /// The outside world, by the effect of this name.
    Effect(SmolStr),
    /// This topic, by a message.
    Topic(SmolStr),
    /// Another thread, by starting it.
    AsyncWork,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Table(name) => write!(f, "the write to {name}"),
            Target::Key(name) => write!(f, "the write to the key {name}"),
            Target::Effect(name) => write!(f, "the effect {name}"),
            Target::Topic(name) => write!(f, "the message to {name}"),
            Target::AsyncWork => f.write_str("the async work"),
        }
    }
}

/// A moment at which a crash leaves one thing done and the next undone.
#[derive(Clone, Debug)]
pub struct Gap {
    /// The last that is done.
    pub done: Target,
    /// The first that is not.
    pub undone: Target,
}

impl Target {
    /// Whether it is neither a row nor a key, so that no later write can put it right.
    pub fn is_outside(&self) -> bool {
        !matches!(self, Target::Table(_) | Target::Key(_))
    }
}

impl Gap {
    /// Whether an effect or a message is lost or repeated there.
    pub fn is_outside(&self) -> bool {
        self.done.is_outside() || self.undone.is_outside()
    }
}

/// By a digest of each value: those that have come, counted up, and those that have gone, counted down.
type Done = BTreeMap<(Target, u128), i64>;

/// For each thread, what each of its writes changed, and all that it had done by then.
#[derive(Default)]
pub(super) struct Trails(BTreeMap<RequestId, Vec<(Target, Done)>>);

impl Trails {
    /// Adds changes that are made as one.
    pub fn add(&mut self, by: RequestId, changes: Vec<(Target, u128, i64)>) {
        let mut net = Done::new();
        for (target, digest, count) in changes {
            *net.entry((target, digest)).or_default() += count;
        }
        net.retain(|_, count| *count != 0);
        let Some(target) = net.keys().next().map(|(target, _)| target.clone()) else {
            return;
        };
        let trail = self.0.entry(by).or_default();
        for (value, count) in trail.last().into_iter().flat_map(|(_, done)| done) {
            *net.entry(value.clone()).or_default() += count;
        }
        net.retain(|_, count| *count != 0);
        trail.push((target, net));
    }

    pub fn new_gap(&self, old: &Trails) -> Option<Gap> {
        let known: BTreeSet<_> = old.0.values().flatten().map(|(_, done)| done).collect();
        let pairs = self.0.values().flat_map(|trail| trail.windows(2));
        let new = pairs.filter(|pair| !pair[0].1.is_empty() && !known.contains(&pair[0].1));
        // A crash between the same two things does the same harm, however much of each is done.
        let kind = |pair: &[(Target, Done)]| {
            let done = BTreeSet::from_iter(pair[0].1.keys().map(|(target, _)| target.clone()));
            (done, pair[0].0.clone(), pair[1].0.clone())
        };
        let kinds =
            BTreeSet::from_iter(old.0.values().flat_map(|trail| trail.windows(2)).map(kind));
        let gaps = new
            .filter(|pair| !kinds.contains(&kind(pair)))
            .map(|pair| Gap {
                done: pair[0].0.clone(),
                undone: pair[1].0.clone(),
            });
        gaps.min_by_key(|gap| !gap.is_outside())
    }
}
