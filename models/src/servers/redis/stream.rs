//! A stream: entries in the order of their ids, and the groups that consume them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use smol_str::ToSmolStr;

use super::reply::{Refusal, Reply};
use super::store::Millis;
use super::word::Word;

/// Milliseconds in the upper half, and a sequence number in the lower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId(u128);

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Stream {
    /// Each entry's fields and values, in turn.
    pub entries: BTreeMap<EntryId, Vec<Word>>,
    /// The greatest id that it has ever had.
    pub last: EntryId,
    /// The greatest id that XDEL has removed.
    pub last_deleted: EntryId,
    /// How many entries it has ever had.
    pub added: i64,
    pub groups: BTreeMap<Word, Group>,
}

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Group {
    pub last_delivered: EntryId,
    /// How many of the stream's entries it has passed, if that is known.
    pub entries_read: Option<i64>,
    pub pending: BTreeMap<EntryId, Delivery>,
    pub consumers: BTreeSet<Word>,
}

/// An entry that was delivered and not acknowledged.
#[derive(Clone, Debug, Hash)]
pub(super) struct Delivery {
    pub consumer: Word,
    pub at: Millis,
    pub count: i64,
}

impl EntryId {
    pub const MIN: EntryId = EntryId(0);
    pub const MAX: EntryId = EntryId(u128::MAX);
    pub const INVALID: Refusal =
        Refusal::new("ERR Invalid stream ID specified as stream command argument");

    pub fn new(millis: u64, sequence: u64) -> EntryId {
        EntryId(u128::from(millis) << 64 | u128::from(sequence))
    }

    pub fn millis(self) -> u64 {
        (self.0 >> 64) as u64
    }

    pub fn next(self) -> Option<EntryId> {
        self.0.checked_add(1).map(EntryId)
    }

    pub fn parse(word: &Word) -> Result<EntryId, Refusal> {
        EntryId::read(&word.text(), 0)
    }

    /// `sequence` stands in for one that is left out.
    fn read(text: &str, sequence: u64) -> Result<EntryId, Refusal> {
        let (millis, sequence) = match text.split_once('-') {
            Some((millis, sequence)) => (millis.parse(), sequence.parse()),
            None => (text.parse(), Ok(sequence)),
        };
        let (millis, sequence) = millis.ok().zip(sequence.ok()).ok_or(EntryId::INVALID)?;
        Ok(EntryId::new(millis, sequence))
    }

    /// The first id of a range. A leading `(` leaves the given one out.
    pub fn parse_start(word: &Word) -> Result<EntryId, Refusal> {
        let invalid = Refusal::new("ERR invalid start ID for the interval");
        EntryId::bound(word, 0, 1)?.ok_or(invalid)
    }

    pub fn parse_end(word: &Word) -> Result<EntryId, Refusal> {
        let invalid = Refusal::new("ERR invalid end ID for the interval");
        EntryId::bound(word, u64::MAX, -1)?.ok_or(invalid)
    }

    fn bound(word: &Word, sequence: u64, inward: i128) -> Result<Option<EntryId>, Refusal> {
        let text = word.text();
        Ok(match (text.as_str(), text.strip_prefix('(')) {
            ("-", _) => Some(EntryId::MIN),
            ("+", _) => Some(EntryId::MAX),
            (_, Some(outside)) => {
                let EntryId(outside) = EntryId::read(outside, sequence)?;
                outside.checked_add_signed(inward).map(EntryId)
            }
            (_, None) => Some(EntryId::read(&text, sequence)?),
        })
    }

    pub fn reply(self) -> Reply {
        Reply::Text(self.to_smolstr())
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.millis(), self.0 as u64)
    }
}

/// As `BTreeMap::range`, but a range that runs backwards is empty.
pub(super) fn within<T>(
    map: &BTreeMap<EntryId, T>,
    ids: RangeInclusive<EntryId>,
) -> impl DoubleEndedIterator<Item = (&EntryId, &T)> {
    let members = (!ids.is_empty()).then(|| map.range(ids));
    members.into_iter().flatten()
}

pub(super) fn after<T>(
    map: &BTreeMap<EntryId, T>,
    id: EntryId,
) -> impl Iterator<Item = (&EntryId, &T)> {
    map.range(id..).skip_while(move |(first, _)| **first == id)
}

/// An entry as Redis lists it. One that was deleted has nil for its fields.
pub(super) fn entry_reply(id: EntryId, fields: Option<&Vec<Word>>) -> Reply {
    Reply::List(vec![id.reply(), fields.map_or(Reply::Nil, Reply::words)])
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a stream of {}", self.entries.len())?;
        for (name, group) in &self.groups {
            write!(f, ", {} pending in {name}", group.pending.len())?;
        }
        Ok(())
    }
}
