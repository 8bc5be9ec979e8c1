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

pub(super) fn smembers(view: View, args: &[Word]) -> Answer {
    view.members::<Set>(&args[0]).map(Reply::words)
}

pub(super) fn sadd(redis: &mut Keyspace, args: &[Word]) -> Answer {
    redis.edit(&args[0], |set: &mut Set| {
        let added = args[1..]
            .iter()
            .filter(|&member| set.insert(member.clone()));
        Ok(Edit::counted(added.count()))
    })
}

pub(super) fn srem(redis: &mut Keyspace, args: &[Word]) -> Answer {
    redis.edit(&args[0], |set: &mut Set| {
        let removed = args[1..].iter().filter(|member| set.remove(member));
        Ok(Edit::counted(removed.count()))
    })
}
