//! Commands for strings and counters.

use super::integer;
use super::keys::{Expiry, expire_at, persist};
use crate::servers::redis::store::{Value, View};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

pub(super) fn get(view: View, args: &[Word]) -> Answer {
    view.text(&args[0]).map(Reply::word)
}

pub(super) fn mget(view: View, keys: &[Word]) -> Answer {
    let texts = keys.iter().map(|key| view.text(key).unwrap_or(None));
    Ok(Reply::List(texts.map(Reply::word).collect()))
}

pub(super) fn strlen(view: View, args: &[Word]) -> Answer {
    Ok(Reply::count(
        view.text(&args[0])?
            .map_or(0, |word| word.with_bytes(<[u8]>::len)),
    ))
}

#[derive(Default)]
struct SetOptions<'a> {
    if_absent: bool,
    if_present: bool,
    get: bool,
    keep_ttl: bool,
    expiry: Option<(Expiry, &'a Word)>,
}

impl<'a> SetOptions<'a> {
    fn parse(words: &'a [Word]) -> Option<Self> {
        let mut options = SetOptions::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if word.is("NX") {
                options.if_absent = true;
            } else if word.is("XX") {
                options.if_present = true;
            } else if word.is("GET") {
                options.get = true;
            } else if word.is("KEEPTTL") {
                options.keep_ttl = true;
            } else {
                let how = Expiry::named(word)?;
                let earlier = options.expiry.replace((how, words.next()?));
                if earlier.is_some_and(|(earlier, _)| earlier != how) {
                    return None;
                }
            }
        }
        let conflict =
            options.if_absent && options.if_present || options.keep_ttl && options.expiry.is_some();
        (!conflict).then_some(options)
    }
}

pub(super) fn set(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let key = &args[0];
    let options = SetOptions::parse(&args[2..]).ok_or(Refusal::SYNTAX)?;
    let mut expires = (options.expiry)
        .map(|(how, amount)| how.for_set(amount, redis.now(), "set"))
        .transpose()?;
    let previous = options.get.then(|| get(redis.view(), args)).transpose()?;
    let old = redis.view().entry(key);
    if options.if_absent && old.is_some() || options.if_present && old.is_none() {
        return Ok(previous.unwrap_or(Reply::Nil));
    }
    if options.keep_ttl {
        expires = old.and_then(|old| old.expires);
    }
    redis.put(key, Value::Text(args[1].clone()), expires);
    Ok(previous.unwrap_or(Reply::Ok))
}

pub(super) fn setex(redis: &mut Keyspace, args: &[Word], how: Expiry, command: &str) -> Answer {
    let expires = how.for_set(&args[1], redis.now(), command)?;
    redis.put(&args[0], Value::Text(args[2].clone()), Some(expires));
    Ok(Reply::Ok)
}

pub(super) fn mset(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (pairs, []) = args.as_chunks() else {
        return Err(Refusal::arity("mset"));
    };
    for [key, text] in pairs {
        redis.put(key, Value::Text(text.clone()), None);
    }
    Ok(Reply::Ok)
}

pub(super) fn msetnx(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (pairs, []) = args.as_chunks() else {
        return Err(Refusal::arity("msetnx"));
    };
    let all_free = (pairs.iter()).all(|[key, _]| redis.view().entry(key).is_none());
    if all_free {
        mset(redis, args)?;
    }
    Ok(Reply::flag(all_free))
}

pub(super) fn getset(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let previous = get(redis.view(), args)?;
    mset(redis, args)?;
    Ok(previous)
}

pub(super) fn getdel(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let previous = get(redis.view(), args)?;
    redis.delete(&args[0]);
    Ok(previous)
}

pub(super) fn getex(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (key, options) = (&args[0], &args[1..]);
    let persists = !options.is_empty() && options.iter().all(|option| option.is("PERSIST"));
    let options = SetOptions::parse(if persists { &[] } else { options })
        .filter(|set| !(set.if_absent || set.if_present || set.get || set.keep_ttl))
        .ok_or(Refusal::SYNTAX)?;
    let value = get(redis.view(), args)?;
    if value == Reply::Nil {
        return Ok(value);
    }
    if let Some((how, amount)) = options.expiry {
        let last = how.for_set(amount, redis.now(), "getex")?;
        expire_at(redis, key, last);
    } else if persists {
        persist(redis, args)?;
    }
    Ok(value)
}

pub(super) fn append(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let head = redis.view().text(&args[0])?;
    let mut whole = head.map_or_else(Vec::new, |head| head.with_bytes(<[u8]>::to_vec));
    args[1].with_bytes(|tail| whole.extend(tail));
    let len = whole.len();
    redis.amend(&args[0], whole[..].into());
    Ok(Reply::count(len))
}

pub(super) fn add(redis: &mut Keyspace, key: &Word, step: i64) -> Answer {
    let old = redis.view().text(key)?.map_or(Ok(0), integer)?;
    let new = old.checked_add(step).ok_or(Refusal::OVERFLOW)?;
    redis.amend(key, new.into());
    Ok(Reply::Int(new))
}

pub(super) fn decrby(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let step = integer(&args[1])?.checked_neg();
    add(
        redis,
        &args[0],
        step.ok_or(Refusal::new("ERR decrement would overflow"))?,
    )
}
