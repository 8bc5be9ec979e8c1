//! Commands for lists.

use std::num::NonZero;

use super::{integer, places, pop_count, timeout};
use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::store::{List, View};
use crate::servers::redis::{Answer, Command, Keyspace, Refusal, Reply, Word};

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

/// LPUSHX and RPUSHX.
pub(super) fn push_if_any(redis: &mut Keyspace, args: &[Word], end: fn(&mut List, Word)) -> Answer {
    if redis.view().members::<List>(&args[0])?.is_empty() {
        return Ok(Reply::Int(0));
    }
    push(redis, args, end)
}

pub(super) fn lpos(view: View, args: &[Word]) -> Answer {
    let natural = |word: &Word, refusal| pop_count(word).or(Err(Refusal::new(refusal)));
    let (mut rank, mut count, mut looks) = (1, None, 0);
    for option in args[2..].chunks(2) {
        match option {
            [name, nth] if name.is("RANK") => {
                rank = NonZero::new(integer(nth)?).map(i64::from).ok_or(Refusal::new(
                    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
                ))?;
            }
            [name, most] if name.is("COUNT") => {
                count = Some(natural(most, "ERR COUNT can't be negative")?);
            }
            [name, most] if name.is("MAXLEN") => {
                looks = natural(most, "ERR MAXLEN can't be negative")?;
            }
            _ => return Err(Refusal::SYNTAX),
        }
    }
    let list = view.members::<List>(&args[0])?;
    let or_all = |most: usize| if most == 0 { usize::MAX } else { most };
    let places = (0..list.len()).map(|nth| if rank < 0 { list.len() - 1 - nth } else { nth });
    let matches = places.take(or_all(looks)).filter(|at| list[*at] == args[1]);
    let mut found = matches
        .skip(rank.unsigned_abs() as usize - 1)
        .map(Reply::count);
    Ok(match count {
        Some(count) => Reply::List(found.take(or_all(count)).collect()),
        None => found.next().unwrap_or(Reply::Nil),
    })
}

pub(super) fn lset(redis: &mut Keyspace, args: &[Word]) -> Answer {
    redis.edit(&args[0], |list: &mut List| {
        if list.is_empty() {
            return Err(Refusal::NO_SUCH_KEY);
        }
        let place = integer(&args[1])?;
        let item = list.range_mut(places(place, place, list.len())).next();
        *item.ok_or(Refusal::new("ERR index out of range"))? = args[2].clone();
        Ok(Edit::wrote(Reply::Ok))
    })
}

pub(super) fn linsert(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let is_after = args[1].is("AFTER");
    if !is_after && !args[1].is("BEFORE") {
        return Err(Refusal::SYNTAX);
    }
    redis.edit(&args[0], |list: &mut List| {
        let Some(pivot) = list.iter().position(|item| *item == args[2]) else {
            let (reply, wrote) = (Reply::Int(if list.is_empty() { 0 } else { -1 }), false);
            return Ok(Edit { reply, wrote });
        };
        list.insert(pivot + usize::from(is_after), args[3].clone());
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
                Reply::List(items.map(|item| Reply::from(&item)).collect())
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

/// BLPOP and BRPOP, without the waiting.
pub(super) fn pop_first(
    redis: &mut Keyspace,
    args: &[Word],
    end: fn(&mut List) -> Option<Word>,
) -> Answer {
    let (limit, keys) = args.split_last().expect("the arity is checked");
    timeout(limit)?;
    for key in keys {
        let item = pop(redis, std::slice::from_ref(key), end, "pop")?;
        if item != Reply::Nil {
            return Ok(Reply::List(vec![key.into(), item]));
        }
    }
    Ok(Reply::Nil)
}

/// LMOVE, RPOPLPUSH, and their blocking forms without the waiting.
pub(super) fn transfer(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let is_left = |end: &Word| {
        let known = end.is("LEFT") || end.is("RIGHT");
        known.then(|| end.is("LEFT")).ok_or(Refusal::SYNTAX)
    };
    let (source, target) = (&args[0], &args[1]);
    let (from_left, to_left, limit) = match &args[2..] {
        [from, to, limit @ ..] => (is_left(from)?, is_left(to)?, limit.first()),
        limit => (false, true, limit.first()),
    };
    limit.map(timeout).transpose()?;
    let list = redis.view().members::<List>(source)?;
    let Some(item) = if from_left { list.front() } else { list.back() }.cloned() else {
        return Ok(Reply::Nil);
    };
    // The push comes first, so that a list of one that is rotated keeps its key and its TTL.
    let (put, take) = (
        if to_left {
            List::push_front
        } else {
            List::push_back
        },
        if from_left {
            List::pop_front
        } else {
            List::pop_back
        },
    );
    push(redis, &[target.clone(), item], put)?;
    pop(redis, &args[..1], take, "pop")
}

impl Keyspace<'_, '_> {
    /// Whether this is a blocking move whose source has an item.
    pub(in crate::servers::redis) fn can_move(&self, command: &Command) -> bool {
        let source = self.view().members::<List>(&command.words()[1]);
        matches!(command.name(), Some("BLMOVE" | "BRPOPLPUSH"))
            && source.is_ok_and(|list| !list.is_empty())
    }
}
