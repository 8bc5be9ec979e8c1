//! The keys, their values and their deadlines.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::hash::{Hash, Hasher};

use locklab_sim::{Parts, RequestId, Wall};
use rustc_hash::FxHashMap;

use super::limits::{Fill, Work};
use super::reply::Refusal;
use super::score::Score;
use super::stream::Stream;
use super::word::Word;

/// Milliseconds since the Unix epoch on the server's wall clock.
pub(super) type Millis = i64;

pub(super) fn millis(wall: Wall) -> Millis {
    wall.as_millis() as Millis
}

/// In the order of insertion, which is how Redis lists a small hash.
pub(super) type Fields = Vec<(Word, Word)>;
pub(super) type List = VecDeque<Word>;
pub(super) type Set = BTreeSet<Word>;
/// Sorted by score, then by the member's text.
pub(super) type Ranking = Vec<(Score, Word)>;

#[derive(Clone, Debug, Hash)]
pub(super) enum Value {
    Text(Word),
    Fields(Fields),
    List(List),
    Set(Set),
    Ranking(Ranking),
    /// Its key exists even while it has no entries.
    Stream(Box<Stream>),
}

impl Value {
    /// As TYPE names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Value::Text(_) => "string",
            Value::Fields(_) => "hash",
            Value::List(_) => "list",
            Value::Set(_) => "set",
            Value::Ranking(_) => "zset",
            Value::Stream(_) => "stream",
        }
    }
}

/// A value that holds members. Its key exists only while it has some.
pub(super) trait Collection: Default + 'static {
    const EMPTY: &'static Self;

    fn of(value: &Value) -> Option<&Self>;
    fn of_mut(value: &mut Value) -> Option<&mut Self>;
    fn into_value(self) -> Value;
    fn is_empty(&self) -> bool;
}

macro_rules! collections {
    ($($kind:ident),*) => {$(
        impl Collection for $kind {
            const EMPTY: &'static Self = &Self::new();

            fn of(value: &Value) -> Option<&Self> {
                if let Value::$kind(members) = value { Some(members) } else { None }
            }

            fn of_mut(value: &mut Value) -> Option<&mut Self> {
                if let Value::$kind(members) = value { Some(members) } else { None }
            }

            fn into_value(self) -> Value {
                Value::$kind(self)
            }

            fn is_empty(&self) -> bool {
                self.len() == 0
            }
        }
    )*};
}

collections!(Fields, List, Set, Ranking);

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, members, close): (_, Vec<_>, _) = match self {
            Value::Text(text) => return text.fmt(f),
            Value::Stream(stream) => return stream.fmt(f),
            Value::Fields(fields) => {
                let fields = fields
                    .iter()
                    .map(|(name, value)| format!("{name}: {value}"));
                ('{', fields.collect(), '}')
            }
            Value::List(list) => ('[', list.iter().map(Word::to_string).collect(), ']'),
            Value::Set(set) => ('{', set.iter().map(Word::to_string).collect(), '}'),
            Value::Ranking(ranking) => {
                let ranking = ranking
                    .iter()
                    .map(|(score, name)| format!("{name}: {score}"));
                ('[', ranking.collect(), ']')
            }
        };
        write!(f, "{open}{}{close}", members.join(", "))
    }
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Entry {
    pub value: Value,
    /// The last millisecond in which the key exists.
    pub expires: Option<Millis>,
    /// Whose command made the key, in case a failover brings it back.
    pub taker: Option<RequestId>,
}

impl Entry {
    pub fn is_alive(&self, now: Millis) -> bool {
        self.expires.is_none_or(|last| now <= last)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Store {
    entries: FxHashMap<Word, Entry>,
    expiries: BTreeSet<(Millis, Word)>,
    /// Within this turn.
    changed: bool,
    pub fill: Fill,
}

impl Store {
    pub fn get(&self, key: &Word) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn value_mut(&mut self, key: &Word) -> Option<&mut Value> {
        self.entries.get_mut(key).map(|entry| &mut entry.value)
    }

    /// Sets or removes a key, and returns what it held.
    pub fn replace(&mut self, key: &Word, entry: Option<Entry>) -> Option<Entry> {
        let expires = entry.as_ref().and_then(|entry| entry.expires);
        let old = match entry {
            Some(entry) => self.entries.insert(key.clone(), entry),
            None => self.entries.remove(key),
        };
        self.reindex(key, old.as_ref().and_then(|old| old.expires), expires);
        old
    }

    pub fn mark_changed(&mut self) {
        self.changed = true;
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn forget_takers(&mut self) {
        for entry in self.entries.values_mut() {
            entry.taker = None;
        }
    }

    pub fn set_expiry(&mut self, key: &Word, expires: Option<Millis>) {
        if let Some(entry) = self.entries.get_mut(key) {
            let old = std::mem::replace(&mut entry.expires, expires);
            self.reindex(key, old, expires);
        }
    }

    fn reindex(&mut self, key: &Word, old: Option<Millis>, new: Option<Millis>) {
        if let Some(old) = old {
            self.expiries.remove(&(old, key.clone()));
        }
        if let Some(new) = new {
            self.expiries.insert((new, key.clone()));
        }
    }

    /// The keys that have a TTL, the soonest to expire first.
    pub fn expiries(&self) -> &BTreeSet<(Millis, Word)> {
        &self.expiries
    }

    pub fn weight(&self) -> usize {
        let entries = self.entries.iter();
        entries
            .map(|(key, entry)| key.weight() + entry.weight())
            .sum()
    }

    pub fn sorted(&self) -> Vec<(&Word, &Entry)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        entries
    }
}

impl Hash for Store {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.sorted().hash(hasher);
    }
}

/// What a plain command may use. Commands that use different parts commute.
#[derive(Hash)]
pub(super) enum Part<'a> {
    Key(&'a Word),
    Subscribers(&'a Word),
    Scripts,
    /// A command that lists keys writes this, and every write reads it. So a listing commutes with no
    /// write, while writes still commute with each other.
    Listing,
}

/// The keys as a reader sees them at one moment.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub store: &'a Store,
    pub now: Millis,
    /// The same moment, more finely.
    pub micros: i64,
    pub parts: Parts<'a>,
    pub work: &'a Work,
}

impl<'a> View<'a> {
    pub fn new(store: &'a Store, wall: Wall, parts: Parts<'a>, work: &'a Work) -> View<'a> {
        View {
            store,
            now: millis(wall),
            micros: wall.as_micros() as i64,
            parts,
            work,
        }
    }

    pub fn entry(self, key: &Word) -> Option<&'a Entry> {
        self.parts.read(Part::Key(key));
        self.store.get(key).filter(|entry| entry.is_alive(self.now))
    }

    /// Every key, in a fixed order.
    pub fn all(self) -> Result<Vec<(&'a Word, &'a Entry)>, Refusal> {
        self.parts.write(Part::Listing);
        self.work.spend(100 * self.store.entries.len())?;
        let mut all = self.store.sorted();
        all.retain(|(_, entry)| entry.is_alive(self.now));
        Ok(all)
    }

    pub fn text(self, key: &Word) -> Result<Option<&'a Word>, Refusal> {
        match self.entry(key).map(|entry| &entry.value) {
            None => Ok(None),
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(_) => Err(Refusal::WRONG_TYPE),
        }
    }

    pub fn stream(self, key: &Word) -> Result<Option<&'a Stream>, Refusal> {
        match self.entry(key).map(|entry| &entry.value) {
            None => Ok(None),
            Some(value @ Value::Stream(stream)) => self.work.visit(value).and(Ok(Some(stream))),
            Some(_) => Err(Refusal::WRONG_TYPE),
        }
    }

    /// A missing key reads as empty.
    pub fn members<C: Collection>(self, key: &Word) -> Result<&'a C, Refusal> {
        self.entry(key).map_or(Ok(C::EMPTY), |entry| {
            self.work.visit(&entry.value)?;
            C::of(&entry.value).ok_or(Refusal::WRONG_TYPE)
        })
    }
}
