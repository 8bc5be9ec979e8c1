//! The commands that the model knows. Each checks its arguments in the order that Redis does, so
//! that a command with two mistakes gets the same error.

mod algebra;
mod bits;
mod floats;
mod groups;
mod hashes;
mod info;
mod keys;
mod listing;
mod lists;
mod random;
mod rankings;
mod scans;
pub(super) mod scripting;
mod sets;
pub(super) mod streams;
mod strings;
mod table;

use std::ops::Range;
use std::time::Duration;

use self::Arity::{AtLeast, Exactly};
use self::table::SPECS;
use super::keyspace::Keyspace;
use super::reply::{Answer, Refusal};
use super::score::Score;
use super::store::View;
use super::word::Word;

pub(super) struct Spec {
    pub name: &'static str,
    arity: Arity,
    pub names: Names,
    pub action: Action,
}

/// The number of words, the command's name included.
enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

/// Which of a command's arguments are keys or channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    /// It names no key.
    None,
    /// The first argument.
    First,
    /// Every argument.
    All,
    /// The first, the third and so on.
    EveryOther,
    /// The second, after a subcommand.
    Second,
    /// A source and a target.
    FirstTwo,
    /// The last is a time-out.
    AllButLast,
    /// After a script, a count and that many.
    Counted,
    /// A count, and that many.
    CountedFirst,
    /// A target, a count and that many.
    TargetAndCounted,
    /// The first half of what follows `STREAMS`.
    Streams,
}

/// Functions get the arguments after the name, as many as the arity promises.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Read(fn(View, &[Word]) -> Answer),
    /// Only reads, but needs the run's chance.
    Draw(fn(&mut Keyspace, &[Word]) -> Answer),
    Write(fn(&mut Keyspace, &[Word]) -> Answer),
    /// Waits for as long as its last argument says, while the function gives nil.
    Pop(fn(&mut Keyspace, &[Word]) -> Answer),
    Scripting(fn(&mut Keyspace, &[Word]) -> Answer),
    Session(Session),
}

/// A command about the connection itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Session {
    Discard,
    Exec,
    Multi,
    Ping,
    Subscribe,
    Unsubscribe,
    Unwatch,
    Wait,
    Watch,
}

impl Names {
    /// Whether `words[at]` is one, in a command whose name is `words[0]`.
    pub(super) fn include(self, at: usize, words: &[Word]) -> bool {
        let is_counted_by = |place: usize| {
            let count = words.get(place).and_then(Word::as_int);
            at > place && count.is_some_and(|count| (at - place) as i64 <= count)
        };
        match self {
            Names::None => false,
            Names::First => at == 1,
            Names::All => at >= 1,
            Names::EveryOther => at % 2 == 1,
            Names::Second => at == 2,
            Names::FirstTwo => at == 1 || at == 2,
            Names::AllButLast => at >= 1 && at + 1 < words.len(),
            Names::Counted => is_counted_by(2),
            Names::CountedFirst => is_counted_by(1),
            Names::TargetAndCounted => at == 1 || is_counted_by(2),
            Names::Streams => {
                let reading = streams::Reading::parse(&words[1..], words[0].is("XREADGROUP"));
                let count = reading.map_or(0, |reading| reading.keys.len());
                (words.len() - 2 * count..words.len() - count).contains(&at)
            }
        }
    }
}

impl Action {
    pub fn session(self) -> Option<Session> {
        match self {
            Action::Session(session) => Some(session),
            _ => None,
        }
    }
}

impl Session {
    pub fn can_be_queued(self) -> bool {
        !matches!(self, Self::Discard | Self::Exec | Self::Multi | Self::Watch)
    }

    pub fn suits_a_subscriber(self) -> bool {
        matches!(self, Self::Ping | Self::Subscribe | Self::Unsubscribe)
    }
}

impl Spec {
    #[inline]
    fn subcommands(&self) -> &'static [(&'static str, Arity)] {
        match self.name {
            "SCRIPT" => &[
                ("LOAD", Exactly(3)),
                ("EXISTS", AtLeast(3)),
                ("FLUSH", AtLeast(2)),
            ],
            "XINFO" => &[("GROUPS", Exactly(3)), ("STREAM", AtLeast(3))],
            "XGROUP" => &[
                ("CREATE", AtLeast(5)),
                ("SETID", AtLeast(5)),
                ("DESTROY", Exactly(4)),
                ("CREATECONSUMER", Exactly(5)),
                ("DELCONSUMER", Exactly(5)),
            ],
            _ => &[],
        }
    }

    #[inline]
    pub fn lacks_subcommand(&self, verb: &Word) -> bool {
        let known = self.subcommands();
        !known.is_empty() && !known.iter().any(|(name, _)| verb.is(name))
    }

    /// Among the words after the first two arguments, one that the model does not follow.
    pub fn lacking_option<'a>(&self, options: &'a [Word]) -> Option<&'a Word> {
        match self.name {
            "COPY" => options.iter().find(|option| option.is("DB")),
            "XINFO" => options.first(),
            _ => None,
        }
    }

    pub fn check_arity(&self, words: &[Word]) -> Result<(), Refusal> {
        if !self.arity.admits(words) {
            return Err(Refusal::arity(self.name));
        }
        match self
            .subcommands()
            .iter()
            .find(|(name, _)| words[1].is(name))
        {
            Some((name, arity)) if !arity.admits(words) => {
                Err(Refusal::arity(&format!("{}|{name}", self.name)))
            }
            _ => Ok(()),
        }
    }
}

impl Arity {
    fn admits(&self, words: &[Word]) -> bool {
        match *self {
            Exactly(count) => words.len() == count,
            AtLeast(count) => words.len() >= count,
        }
    }
}

/// A binary search by hand, since `command!` runs it at compile time.
pub(super) const fn find(name: &str) -> Option<&'static Spec> {
    let (mut low, mut high) = (0, SPECS.len());
    while low < high {
        let middle = low.midpoint(high);
        let (mut known, mut given) = (SPECS[middle].name.as_bytes(), name.as_bytes());
        while let ([one, known_rest @ ..], [other, given_rest @ ..]) = (known, given)
            && *one == other.to_ascii_uppercase()
        {
            (known, given) = (known_rest, given_rest);
        }
        match (known, given) {
            ([], []) => return Some(&SPECS[middle]),
            ([], _) => low = middle + 1,
            ([one, ..], [other, ..]) if *one < other.to_ascii_uppercase() => low = middle + 1,
            _ => high = middle,
        }
    }
    None
}

/// Every command that the model knows, by name, with where its keys and channels stand.
pub fn known_commands() -> impl Iterator<Item = (&'static str, Names)> {
    SPECS.iter().map(|spec| (spec.name, spec.names))
}

pub(super) fn integer(word: &Word) -> Result<i64, Refusal> {
    (word.as_int()).ok_or(Refusal::new("ERR value is not an integer or out of range"))
}

/// The seconds that a blocking pop may wait. Redis counts whole milliseconds.
pub(super) fn timeout(word: &Word) -> Result<Duration, Refusal> {
    let seconds =
        Score::parse(word).ok_or(Refusal::new("ERR timeout is not a float or out of range"))?;
    let millis = u64::try_from((seconds.0 * 1000.0).ceil() as i64)
        .or(Err(Refusal::new("ERR timeout is negative")))?;
    Ok(Duration::from_millis(millis))
}

pub(super) fn timeout_in_millis(word: &Word) -> Result<Duration, Refusal> {
    let millis = word.as_int().ok_or(Refusal::new(
        "ERR timeout is not an integer or out of range",
    ))?;
    let millis = u64::try_from(millis).or(Err(Refusal::new("ERR timeout is negative")))?;
    Ok(Duration::from_millis(millis))
}

/// How many members to pop.
fn pop_count(word: &Word) -> Result<usize, Refusal> {
    (word.as_int().and_then(|count| count.try_into().ok()))
        .ok_or(Refusal::new("ERR value is out of range, must be positive"))
}

/// The places from `first` to `last` among `len`. Negative places count from the end.
fn places(first: i64, last: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let from_start = |place: i64| if place < 0 { place + len } else { place };
    let start = from_start(first).clamp(0, len);
    let end = from_start(last).saturating_add(1).clamp(start, len);
    start as usize..end as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_found_in_any_case() {
        for (name, _) in known_commands() {
            assert_eq!(find(&name.to_lowercase()).map(|spec| spec.name), Some(name));
        }
    }
}
