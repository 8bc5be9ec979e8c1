//! How much one command may do, and how much the server may hold. A real server has no such limits,
//! so a run that passes one proves nothing. Both are counted, and never timed or measured.

use std::cell::Cell;

use super::reply::Refusal;
use super::store::{Entry, Value};
use super::word::Word;

/// A step is about one look at a member: a few nanoseconds.
const STEPS_MAX: usize = 200_000_000;
const HELD_MAX: usize = 256 << 20;
/// Weighing walks over all the data, so it waits until this much may have been added.
const UNWEIGHED_MAX: usize = 16 << 20;

/// The work of one command, or of all that one script calls.
#[derive(Default)]
pub(super) struct Work {
    steps: Cell<usize>,
    /// How many members the command under way may look for.
    lookups: Cell<usize>,
    /// It has listed things that Redis lists in an order of its own.
    pub has_listed: Cell<bool>,
}

impl Work {
    #[inline]
    pub fn begin(&self, args: &[Word]) {
        self.lookups.set(args.len() / 2);
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> Result<(), Refusal> {
        self.steps.update(|spent| spent.saturating_add(steps));
        if self.steps.get() > STEPS_MAX {
            return Err(too_much_work());
        }
        Ok(())
    }

    /// Pays for what most commands do with a value. One that does more pays for that itself.
    #[inline]
    pub fn visit(&self, value: &Value) -> Result<(), Refusal> {
        let lookups = self.lookups.get().max(1);
        self.spend(match value {
            Value::Text(_) | Value::Set(_) => 0,
            Value::Fields(fields) => fields.len() * lookups / 2,
            Value::Ranking(ranking) => ranking.len() * lookups / 2,
            Value::List(list) => list.len() / 2,
            Value::Stream(stream) => {
                let groups = stream.groups.values();
                let pending: usize = groups.map(|group| 1 + group.pending.len()).sum();
                stream.entries.len() / 4 + 4 * pending
            }
        })
    }
}

#[cold]
fn too_much_work() -> Refusal {
    Refusal::beyond_the_model(
        "Redis does too much work for one command or script: look for a very large key or count",
    )
}

/// Whether the server is full. It is no part of the state that searches compare.
#[derive(Clone, Debug, Default)]
pub(super) struct Fill {
    unweighed: usize,
    is_full: bool,
}

impl Fill {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.unweighed += bytes;
    }

    #[inline]
    pub fn needs_weighing(&self) -> bool {
        self.unweighed > UNWEIGHED_MAX
    }

    pub fn set(&mut self, held: usize) {
        (self.unweighed, self.is_full) = (0, held > HELD_MAX);
    }

    #[inline]
    pub fn check(&self) -> Result<(), Refusal> {
        if self.is_full {
            return Err(full());
        }
        Ok(())
    }
}

#[cold]
fn full() -> Refusal {
    Refusal::beyond_the_model(format_args!(
        "Redis holds more than {} MiB, with the old values that a failover or a restart could bring back: use less data",
        HELD_MAX >> 20
    ))
}

impl Word {
    /// About how many bytes it takes. Copies share their text, so only a long one's is counted.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        let len = self.stored_len();
        size_of::<Word>() + if len > 64 { len } else { 0 }
    }
}

pub(super) fn weight_of<'a>(words: impl IntoIterator<Item = &'a Word>) -> usize {
    words.into_iter().map(Word::weight).sum()
}

impl Entry {
    pub fn weight(&self) -> usize {
        let members = match &self.value {
            Value::Text(text) => text.weight(),
            Value::Fields(fields) => {
                weight_of(fields.iter().flat_map(|(name, value)| [name, value]))
            }
            Value::List(list) => weight_of(list),
            Value::Set(set) => weight_of(set),
            Value::Ranking(ranking) => weight_of(ranking.iter().map(|(_, member)| member)),
            Value::Stream(stream) => {
                let groups = stream.groups.iter().map(|(name, group)| {
                    let owners = group.pending.values().map(|sent| &sent.consumer);
                    name.weight() + weight_of(&group.consumers) + weight_of(owners)
                });
                weight_of(stream.entries.values().flatten()) + groups.sum::<usize>()
            }
        };
        size_of::<Entry>() + members
    }
}
