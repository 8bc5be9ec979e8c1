//! Commands for hashes.

use super::integer;
use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::store::{Fields, View};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

pub(super) fn field<'a>(fields: &'a Fields, name: &Word) -> Option<&'a Word> {
    (fields.iter()).find_map(|(other, value)| (other == name).then_some(value))
}

/// Returns whether the field is new.
pub(super) fn set_field(fields: &mut Fields, name: &Word, value: Word) -> bool {
    let at = fields.iter().position(|(other, _)| other == name);
    match at {
        Some(at) => fields[at].1 = value,
        None => fields.push((name.clone(), value)),
    }
    at.is_none()
}

pub(super) fn hget(view: View, args: &[Word]) -> Answer {
    Ok(Reply::word(field(view.members(&args[0])?, &args[1])))
}

pub(super) fn hmget(view: View, args: &[Word]) -> Answer {
    let fields = view.members(&args[0])?;
    let values = args[1..].iter().map(|name| field(fields, name));
    Ok(Reply::List(values.map(Reply::word).collect()))
}

pub(super) fn hexists(view: View, args: &[Word]) -> Answer {
    Ok(Reply::flag(
        field(view.members(&args[0])?, &args[1]).is_some(),
    ))
}

pub(super) fn hlen(view: View, args: &[Word]) -> Answer {
    Ok(Reply::count(view.members::<Fields>(&args[0])?.len()))
}

pub(super) fn hstrlen(view: View, args: &[Word]) -> Answer {
    let value = field(view.members(&args[0])?, &args[1]);
    Ok(Reply::count(
        value.map_or(0, |value| value.with_bytes(<[u8]>::len)),
    ))
}

pub(super) fn hgetall(view: View, args: &[Word]) -> Answer {
    let fields = view.listed_fields(&args[0])?.iter();
    Ok(Reply::words(fields.flat_map(|(name, value)| [name, value])))
}

pub(super) fn hkeys(view: View, args: &[Word]) -> Answer {
    let fields = view.listed_fields(&args[0])?.iter();
    Ok(Reply::words(fields.map(|(name, _)| name)))
}

pub(super) fn hvals(view: View, args: &[Word]) -> Answer {
    let fields = view.listed_fields(&args[0])?.iter();
    Ok(Reply::words(fields.map(|(_, value)| value)))
}

pub(super) fn hset(redis: &mut Keyspace, args: &[Word], command: &str) -> Answer {
    let (pairs, []) = args[1..].as_chunks() else {
        return Err(Refusal::arity(command));
    };
    redis.edit(&args[0], |fields| {
        let new = (pairs.iter()).filter(|[name, value]| set_field(fields, name, value.clone()));
        Ok(Edit::wrote(Reply::count(new.count())))
    })
}

pub(super) fn hsetnx(redis: &mut Keyspace, args: &[Word]) -> Answer {
    redis.edit(&args[0], |fields| {
        let new = field(fields, &args[1]).is_none() && set_field(fields, &args[1], args[2].clone());
        Ok(Edit::counted(new.into()))
    })
}

pub(super) fn hincrby(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let step = integer(&args[2])?;
    redis.edit(&args[0], |fields| {
        let old = (field(fields, &args[1]).map_or(Some(0), Word::as_int))
            .ok_or(Refusal::new("ERR hash value is not an integer"))?;
        let new = old.checked_add(step).ok_or(Refusal::OVERFLOW)?;
        set_field(fields, &args[1], new.into());
        Ok(Edit::wrote(Reply::Int(new)))
    })
}

pub(super) fn hdel(redis: &mut Keyspace, args: &[Word]) -> Answer {
    redis.edit(&args[0], |fields: &mut Fields| {
        let removed = fields.extract_if(.., |(name, _)| args[1..].contains(name));
        Ok(Edit::counted(removed.count()))
    })
}
