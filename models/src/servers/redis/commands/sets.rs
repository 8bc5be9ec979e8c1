//! Commands for sets.

use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::store::{Set, View};
use crate::servers::redis::{Answer, Keyspace, Reply, Word};

pub(super) fn scard(view: View, args: &[Word]) -> Answer {
    Ok(Reply::count(view.members::<Set>(&args[0])?.len()))
}

pub(super) fn sismember(view: View, args: &[Word]) -> Answer {
    Ok(Reply::flag(
        view.members::<Set>(&args[0])?.contains(&args[1]),
    ))
}

pub(super) fn smismember(view: View, args: &[Word]) -> Answer {
    let set = view.members::<Set>(&args[0])?;
    let flags = args[1..]
        .iter()
        .map(|member| Reply::flag(set.contains(member)));
    Ok(Reply::List(flags.collect()))
}

pub(super) fn smembers(view: View, args: &[Word]) -> Answer {
    let set = view.members::<Set>(&args[0])?;
    view.lists(set);
    Ok(Reply::words(set))
}

pub(super) fn sadd(redis: &mut Keyspace, args: &[Word]) -> Answer {
    redis.edit(&args[0], |set: &mut Set| {
        let added = args[1..]
            .iter()
            .filter(|&member| set.insert(member.clone()));
        Ok(Edit::counted(added.count()))
    })
}

pub(super) fn remove(redis: &mut Keyspace, key: &Word, members: &[Word]) -> Answer {
    redis.edit(key, |set: &mut Set| {
        let removed = members.iter().filter(|member| set.remove(member));
        Ok(Edit::counted(removed.count()))
    })
}

pub(super) fn smove(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (source, target, member) = (&args[0], &args[1], &args[2]);
    if redis.view().entry(source).is_none() {
        return Ok(Reply::Int(0));
    }
    redis.view().members::<Set>(target)?;
    let is_there = redis.view().members::<Set>(source)?.contains(member);
    if is_there && source != target {
        remove(redis, source, &args[2..])?;
        sadd(redis, &args[1..])?;
    }
    Ok(Reply::flag(is_there))
}
