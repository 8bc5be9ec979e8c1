//! Commands that pick members at random. Each pick is a choice of the run, so a search tries them all.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::rankings::score_reply;
use super::{integer, pop_count, sets};
use crate::servers::redis::store::{Fields, Ranking, Set};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

/// The steps that a choice stands for: the run keeps each one.
const CHOICE: usize = 2000;

/// The [counter](locklab_sim::Source::Counter) under which picks are given, so that another run can repeat them.
const PICKS: u32 = locklab_sim::shape_of("random member");

fn hashes<'a>(members: impl IntoIterator<Item = &'a Word>) -> Vec<u64> {
    let hash = |member| FxBuildHasher.hash_one(member);
    members.into_iter().map(hash).collect()
}

/// Places among `members`: one if there is no count, and with repeats if it is negative.
fn draw(
    redis: &mut Keyspace,
    members: Vec<u64>,
    count: Option<i64>,
) -> Result<Vec<usize>, Refusal> {
    let (len, count) = (members.len(), count.unwrap_or(1));
    let wanted = count.unsigned_abs() as usize;
    redis.work.spend(4 * len)?;
    let mut places: Vec<_> = (0..len).collect();
    if len == 0 || count > 0 && wanted >= len {
        redis.view().lists_unordered(len);
        return Ok(places);
    }
    redis.work.spend(wanted.saturating_mul(CHOICE))?;
    let by = redis.by;
    let draw_one = |_| {
        let nth = redis.cx.pick("random member", places.len());
        let given = redis.cx.give(by, PICKS, members[places[nth]]);
        let is_given = |place: &usize| members[*place] == given;
        let nth = match is_given(&places[nth]) {
            true => nth,
            false => places.iter().position(is_given).unwrap_or(nth),
        };
        if count < 0 {
            nth
        } else {
            places.swap_remove(nth)
        }
    };
    Ok((0..wanted).map(draw_one).collect())
}

fn one_or_all(mut replies: Vec<Reply>, count: Option<i64>) -> Reply {
    match count {
        Some(_) => Reply::List(replies),
        None => replies.pop().unwrap_or(Reply::Nil),
    }
}

/// The count, and whether `option` follows it.
fn count_and(option: &str, args: &[Word]) -> Result<(Option<i64>, bool), Refusal> {
    let count = args.get(1).map(integer).transpose()?;
    if count == Some(i64::MIN) {
        return Err(Refusal::new(
            "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807",
        ));
    }
    match args {
        [_] | [_, _] => Ok((count, false)),
        [_, _, given] if given.is(option) => match count.map(i64::abs) > Some(i64::MAX / 2) {
            true => Err(Refusal::new("ERR value is out of range")),
            false => Ok((count, true)),
        },
        _ => Err(Refusal::SYNTAX),
    }
}

fn draw_from_set(
    redis: &mut Keyspace,
    key: &Word,
    count: Option<i64>,
) -> Result<Vec<Word>, Refusal> {
    let places = draw(redis, hashes(redis.view().members::<Set>(key)?), count)?;
    let members = Vec::from_iter(redis.view().members::<Set>(key)?);
    Ok(places.into_iter().map(|at| members[at].clone()).collect())
}

pub(super) fn srandmember(redis: &mut Keyspace, args: &[Word]) -> Answer {
    if args.len() > 2 {
        return Err(Refusal::SYNTAX);
    }
    let (count, _) = count_and("", args)?;
    let drawn = draw_from_set(redis, &args[0], count)?;
    Ok(one_or_all(drawn.iter().map(Reply::from).collect(), count))
}

pub(super) fn spop(redis: &mut Keyspace, args: &[Word]) -> Answer {
    if args.len() > 2 {
        return Err(Refusal::SYNTAX);
    }
    let count = args
        .get(1)
        .map(pop_count)
        .transpose()?
        .map(|count| count as i64);
    let drawn = draw_from_set(redis, &args[0], count)?;
    sets::remove(redis, &args[0], &drawn)?;
    Ok(one_or_all(drawn.iter().map(Reply::from).collect(), count))
}

pub(super) fn hrandfield(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (count, with_values) = count_and("WITHVALUES", args)?;
    let places = draw(
        redis,
        hashes(
            redis
                .view()
                .members::<Fields>(&args[0])?
                .iter()
                .map(|(name, _)| name),
        ),
        count,
    )?;
    let fields = redis.view().members::<Fields>(&args[0])?;
    let replies = places.into_iter().flat_map(|at| {
        let (name, value) = &fields[at];
        std::iter::once(name.into()).chain(with_values.then(|| value.into()))
    });
    Ok(one_or_all(replies.collect(), count))
}

pub(super) fn zrandmember(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (count, with_scores) = count_and("WITHSCORES", args)?;
    let places = draw(
        redis,
        hashes(
            redis
                .view()
                .members::<Ranking>(&args[0])?
                .iter()
                .map(|(_, name)| name),
        ),
        count,
    )?;
    let ranking = redis.view().members::<Ranking>(&args[0])?;
    let replies = places.into_iter().flat_map(|at| {
        let (score, name) = &ranking[at];
        std::iter::once(name.into()).chain(with_scores.then(|| score_reply(Some(*score))))
    });
    Ok(one_or_all(replies.collect(), count))
}
