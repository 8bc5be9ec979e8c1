//! Commands for lists.

use super::{integer, places, pop_count};
use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::store::{List, View};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

pub(super) fn llen(view: View, args: &[Word]) -> Answer {
    Ok(Reply::count(view.members::<List>(&args[0])?.len()))
}

pub(super) fn lindex(view: View, args: &[Word]) -> Answer {
    let list = view.members::<List>(&args[0])?;
    if list.is_empty() {
        return Ok(Reply::Nil);
    }
    let place = integer(&args[1])?;
    Ok(Reply::word(
        list.range(places(place, place, list.len())).next(),
    ))
}

pub(super) fn lrange(view: View, args: &[Word]) -> Answer {
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    let list = view.members::<List>(&args[0])?;
    Ok(Reply::words(list.range(places(first, last, list.len()))))
}

pub(super) fn push(redis: &mut Keyspace, args: &[Word], push: fn(&mut List, Word)) -> Answer {
    redis.edit(&args[0], |list| {
        args[1..].iter().for_each(|item| push(list, item.clone()));
        Ok(Edit::wrote(Reply::count(list.len())))
    })
}

pub(super) fn pop(
    redis: &mut Keyspace,
    args: &[Word],
    pop: fn(&mut List) -> Option<Word>,
    command: &str,
) -> Answer {
    if args.len() > 2 {
        return Err(Refusal::arity(command));
    }
    let count = args.get(1).map(pop_count).transpose()?;
    redis.edit(&args[0], |list: &mut List| {
        let reply = match count {
            Some(count) if !list.is_empty() => {
                let items = (0..count).map_while(|_| pop(list));
                Reply::List(items.map(|item| Reply::Text(item.text())).collect())
            }
            _ => Reply::word(pop(list).as_ref()),
        };
        let wrote = count != Some(0);
        Ok(Edit { reply, wrote })
    })
}

pub(super) fn lrem(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (count, unwanted) = (integer(&args[1])?, &args[2]);
    redis.edit(&args[0], |list: &mut List| {
        let matches = list.iter().filter(|item| *item == unwanted).count();
        let removed = match count.unsigned_abs() {
            0 => matches,
            most => most.min(matches as u64) as usize,
        };
        let spared = if count < 0 { matches - removed } else { 0 };
        let mut doomed = (0..matches).map(|nth| (spared..spared + removed).contains(&nth));
        list.retain(|item| item != unwanted || doomed.next() != Some(true));
        Ok(Edit::counted(removed))
    })
}

pub(super) fn ltrim(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    redis.edit(&args[0], |list: &mut List| {
        let kept = places(first, last, list.len());
        list.truncate(kept.end);
        list.drain(..kept.start);
        Ok(Edit::wrote(Reply::Ok))
    })
}
