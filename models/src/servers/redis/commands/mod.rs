//! The commands that the model knows. Each checks its arguments in the order that Redis does, so
//! that a command with two mistakes gets the same error.

mod hashes;
mod keys;
mod lists;
mod rankings;
mod sets;
mod strings;

use std::ops::Range;

use self::Action::{Read, Write};
use self::Arity::{AtLeast, Exactly};
use self::keys::Expiry;
use self::rankings::{By, Order};
use super::keyspace::Keyspace;
use super::reply::{Answer, Refusal, Reply};
use super::store::{List, View};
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
    None,
    First,
    All,
    /// The first, the third and so on.
    EveryOther,
}

/// Functions get the arguments after the name, as many as the arity promises.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Read(fn(View, &[Word]) -> Answer),
    Write(fn(&mut Keyspace, &[Word]) -> Answer),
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
    pub fn check_arity(&self, words: usize) -> Result<(), Refusal> {
        match self.arity {
            Exactly(count) if words == count => Ok(()),
            AtLeast(count) if words >= count => Ok(()),
            _ => Err(Refusal::arity(self.name)),
        }
    }
}

const fn spec(name: &'static str, arity: Arity, names: Names, action: Action) -> Spec {
    Spec {
        name,
        arity,
        names,
        action,
    }
}

/// Sorted by name.
#[rustfmt::skip]
static SPECS: &[Spec] = &[
    spec("APPEND", Exactly(3), Names::First, Write(strings::append)),
    spec("DECR", Exactly(2), Names::First, Write(|redis, args| strings::add(redis, &args[0], -1))),
    spec("DECRBY", Exactly(3), Names::First, Write(strings::decrby)),
    spec("DEL", AtLeast(2), Names::All, Write(keys::del)),
    spec("DISCARD", Exactly(1), Names::None, Action::Session(Session::Discard)),
    spec("EXEC", Exactly(1), Names::None, Action::Session(Session::Exec)),
    spec("EXISTS", AtLeast(2), Names::All, Read(keys::exists)),
    spec("EXPIRE", AtLeast(3), Names::First, Write(|redis, args| keys::expire(redis, args, Expiry::EX, "expire"))),
    spec("EXPIREAT", AtLeast(3), Names::First, Write(|redis, args| keys::expire(redis, args, Expiry::EXAT, "expireat"))),
    spec("GET", Exactly(2), Names::First, Read(strings::get)),
    spec("GETDEL", Exactly(2), Names::First, Write(strings::getdel)),
    spec("GETSET", Exactly(3), Names::First, Write(strings::getset)),
    spec("HDEL", AtLeast(3), Names::First, Write(hashes::hdel)),
    spec("HEXISTS", Exactly(3), Names::First, Read(hashes::hexists)),
    spec("HGET", Exactly(3), Names::First, Read(hashes::hget)),
    spec("HGETALL", Exactly(2), Names::First, Read(hashes::hgetall)),
    spec("HINCRBY", Exactly(4), Names::First, Write(hashes::hincrby)),
    spec("HKEYS", Exactly(2), Names::First, Read(hashes::hkeys)),
    spec("HLEN", Exactly(2), Names::First, Read(hashes::hlen)),
    spec("HMGET", AtLeast(3), Names::First, Read(hashes::hmget)),
    spec("HMSET", AtLeast(4), Names::First, Write(|redis, args| hashes::hset(redis, args, "hmset").and(Ok(Reply::Ok)))),
    spec("HSET", AtLeast(4), Names::First, Write(|redis, args| hashes::hset(redis, args, "hset"))),
    spec("HSETNX", Exactly(4), Names::First, Write(hashes::hsetnx)),
    spec("HVALS", Exactly(2), Names::First, Read(hashes::hvals)),
    spec("INCR", Exactly(2), Names::First, Write(|redis, args| strings::add(redis, &args[0], 1))),
    spec("INCRBY", Exactly(3), Names::First, Write(|redis, args| strings::add(redis, &args[0], integer(&args[1])?))),
    spec("LINDEX", Exactly(3), Names::First, Read(lists::lindex)),
    spec("LLEN", Exactly(2), Names::First, Read(lists::llen)),
    spec("LPOP", AtLeast(2), Names::First, Write(|redis, args| lists::pop(redis, args, List::pop_front, "lpop"))),
    spec("LPUSH", AtLeast(3), Names::First, Write(|redis, args| lists::push(redis, args, List::push_front))),
    spec("LRANGE", Exactly(4), Names::First, Read(lists::lrange)),
    spec("LREM", Exactly(4), Names::First, Write(lists::lrem)),
    spec("LTRIM", Exactly(4), Names::First, Write(lists::ltrim)),
    spec("MGET", AtLeast(2), Names::All, Read(strings::mget)),
    spec("MSET", AtLeast(3), Names::EveryOther, Write(strings::mset)),
    spec("MSETNX", AtLeast(3), Names::EveryOther, Write(strings::msetnx)),
    spec("MULTI", Exactly(1), Names::None, Action::Session(Session::Multi)),
    spec("PERSIST", Exactly(2), Names::First, Write(keys::persist)),
    spec("PEXPIRE", AtLeast(3), Names::First, Write(|redis, args| keys::expire(redis, args, Expiry::PX, "pexpire"))),
    spec("PEXPIREAT", AtLeast(3), Names::First, Write(|redis, args| keys::expire(redis, args, Expiry::PXAT, "pexpireat"))),
    spec("PING", AtLeast(1), Names::None, Action::Session(Session::Ping)),
    spec("PSETEX", Exactly(4), Names::First, Write(|redis, args| strings::setex(redis, args, Expiry::PX, "psetex"))),
    spec("PTTL", Exactly(2), Names::First, Read(|view, args| keys::ttl(view, args, 1))),
    spec("PUBLISH", Exactly(3), Names::First, Write(|redis, args| Ok(Reply::count(redis.publish(&args[0], &args[1]))))),
    spec("RPOP", AtLeast(2), Names::First, Write(|redis, args| lists::pop(redis, args, List::pop_back, "rpop"))),
    spec("RPUSH", AtLeast(3), Names::First, Write(|redis, args| lists::push(redis, args, List::push_back))),
    spec("SADD", AtLeast(3), Names::First, Write(sets::sadd)),
    spec("SCARD", Exactly(2), Names::First, Read(sets::scard)),
    spec("SET", AtLeast(3), Names::First, Write(strings::set)),
    spec("SETEX", Exactly(4), Names::First, Write(|redis, args| strings::setex(redis, args, Expiry::EX, "setex"))),
    spec("SETNX", Exactly(3), Names::First, Write(strings::msetnx)),
    spec("SISMEMBER", Exactly(3), Names::First, Read(sets::sismember)),
    spec("SMEMBERS", Exactly(2), Names::First, Read(sets::smembers)),
    spec("SREM", AtLeast(3), Names::First, Write(sets::srem)),
    spec("STRLEN", Exactly(2), Names::First, Read(strings::strlen)),
    spec("SUBSCRIBE", AtLeast(2), Names::All, Action::Session(Session::Subscribe)),
    spec("TTL", Exactly(2), Names::First, Read(|view, args| keys::ttl(view, args, 1000))),
    spec("TYPE", Exactly(2), Names::First, Read(keys::kind)),
    spec("UNLINK", AtLeast(2), Names::All, Write(keys::del)),
    spec("UNSUBSCRIBE", AtLeast(1), Names::All, Action::Session(Session::Unsubscribe)),
    spec("UNWATCH", Exactly(1), Names::None, Action::Session(Session::Unwatch)),
    spec("WAIT", Exactly(3), Names::None, Action::Session(Session::Wait)),
    spec("WATCH", AtLeast(2), Names::All, Action::Session(Session::Watch)),
    spec("ZADD", AtLeast(4), Names::First, Write(|redis, args| rankings::zadd(redis, args, false))),
    spec("ZCARD", Exactly(2), Names::First, Read(rankings::zcard)),
    spec("ZCOUNT", Exactly(4), Names::First, Read(rankings::zcount)),
    spec("ZINCRBY", Exactly(4), Names::First, Write(|redis, args| rankings::zadd(redis, args, true))),
    spec("ZPOPMAX", AtLeast(2), Names::First, Write(|redis, args| rankings::zpop(redis, args, Order::Falling))),
    spec("ZPOPMIN", AtLeast(2), Names::First, Write(|redis, args| rankings::zpop(redis, args, Order::Rising))),
    spec("ZRANGE", AtLeast(4), Names::First, Read(|view, args| rankings::zrange(view, args, None))),
    spec("ZRANGEBYSCORE", AtLeast(4), Names::First, Read(|view, args| rankings::zrange(view, args, Some((By::Score, Order::Rising))))),
    spec("ZRANK", Exactly(3), Names::First, Read(|view, args| rankings::zrank(view, args, Order::Rising))),
    spec("ZREM", AtLeast(3), Names::First, Write(rankings::zrem)),
    spec("ZREMRANGEBYSCORE", Exactly(4), Names::First, Write(rankings::zremrangebyscore)),
    spec("ZREVRANGE", AtLeast(4), Names::First, Read(|view, args| rankings::zrange(view, args, Some((By::Rank, Order::Falling))))),
    spec("ZREVRANK", Exactly(3), Names::First, Read(|view, args| rankings::zrank(view, args, Order::Falling))),
    spec("ZSCORE", Exactly(3), Names::First, Read(rankings::zscore)),
];

pub(super) const fn find(name: &str) -> Option<&'static Spec> {
    let mut at = 0;
    while at < SPECS.len() {
        if SPECS[at].name.eq_ignore_ascii_case(name) {
            return Some(&SPECS[at]);
        }
        at += 1;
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
