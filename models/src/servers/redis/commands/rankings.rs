//! Commands for sorted sets.

use std::cmp::Ordering;
use std::ops::{Bound, Range, RangeBounds};

use smol_str::ToSmolStr;

use super::{integer, places, pop_count, timeout};
use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::score::Score;
use crate::servers::redis::store::{Ranking, View};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Rising,
    Falling,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum By {
    Rank,
    Score,
    Lex,
}

fn rank(ranking: &Ranking, member: &Word) -> Option<usize> {
    ranking.iter().position(|(_, other)| other == member)
}

pub(super) fn score_reply(score: Option<Score>) -> Reply {
    score.map_or(Reply::Nil, |score| Reply::Text(score.to_smolstr()))
}

pub(super) fn listing<'a>(
    members: impl IntoIterator<Item = &'a (Score, Word)>,
    with_scores: bool,
) -> Reply {
    let items = members.into_iter().flat_map(|(score, member)| {
        let score = with_scores.then(|| score_reply(Some(*score)));
        std::iter::once(Reply::from(member)).chain(score)
    });
    Reply::List(items.collect())
}

/// A leading `(` leaves the bound itself out.
fn score_range(min: &Word, max: &Word) -> Result<(Bound<Score>, Bound<Score>), Refusal> {
    let bound = |word: &Word| {
        let text = word.text();
        let (number, bound): (_, fn(_) -> _) = match text.strip_prefix('(') {
            Some(number) => (number, Bound::Excluded),
            None => (text.as_str(), Bound::Included),
        };
        let score = if number.is_empty() {
            Ok(0.0)
        } else {
            number.parse::<f64>()
        };
        Some(bound(Score(score.ok().filter(|score| !score.is_nan())?)))
    };
    (bound(min).zip(bound(max))).ok_or(Refusal::new("ERR min or max is not a float"))
}

/// One end of a range of members, in the order of their bytes.
enum LexBound {
    Least,
    Greatest,
    At { name: Word, is_included: bool },
}

impl LexBound {
    fn parse(word: &Word) -> Result<LexBound, Refusal> {
        word.with_bytes(|bytes| match bytes {
            b"-" => Ok(LexBound::Least),
            b"+" => Ok(LexBound::Greatest),
            [mark @ (b'[' | b'('), name @ ..] => Ok(LexBound::At {
                name: name.into(),
                is_included: *mark == b'[',
            }),
            _ => Err(Refusal::new("ERR min or max not valid string range item")),
        })
    }

    /// Whether a member is on the given side of it.
    fn admits(&self, member: &Word, side: Ordering) -> bool {
        match self {
            LexBound::Least => side.is_gt(),
            LexBound::Greatest => side.is_lt(),
            LexBound::At { name, is_included } => match member.cmp_bytes(name) {
                Ordering::Equal => *is_included,
                order => order == side,
            },
        }
    }
}

/// The places of the members from one bound to another. It is meant for members with equal scores.
/// Among others Redis promises nothing, and this does what it does in a small sorted set.
fn lex_places(ranking: &Ranking, [min, max]: &[LexBound; 2], order: Order) -> Range<usize> {
    let is_above = |(_, member): &(Score, Word)| min.admits(member, Ordering::Greater);
    let is_below = |(_, member): &(Score, Word)| max.admits(member, Ordering::Less);
    if !ranking.last().is_some_and(is_above) || !ranking.first().is_some_and(is_below) {
        return 0..0;
    }
    let members = ranking.iter();
    if order == Order::Rising {
        let start = members.take_while(|member| !is_above(member)).count();
        return start
            ..start
                + ranking[start..]
                    .iter()
                    .take_while(|member| is_below(member))
                    .count();
    }
    let end = ranking.len() - members.rev().take_while(|member| !is_below(member)).count();
    end - ranking[..end]
        .iter()
        .rev()
        .take_while(|member| is_above(member))
        .count()..end
}

fn lex_range(min: &Word, max: &Word) -> Result<[LexBound; 2], Refusal> {
    Ok([LexBound::parse(min)?, LexBound::parse(max)?])
}

pub(super) fn zlexcount(view: View, args: &[Word]) -> Answer {
    let range = lex_range(&args[1], &args[2])?;
    Ok(Reply::count(
        lex_places(view.members(&args[0])?, &range, Order::Rising).len(),
    ))
}

pub(super) fn zmscore(view: View, args: &[Word]) -> Answer {
    let ranking = view.members(&args[0])?;
    let scores = args[1..]
        .iter()
        .map(|member| rank(ranking, member).map(|at| ranking[at].0));
    Ok(Reply::List(scores.map(score_reply).collect()))
}

pub(super) fn zcard(view: View, args: &[Word]) -> Answer {
    Ok(Reply::count(view.members::<Ranking>(&args[0])?.len()))
}

pub(super) fn zscore(view: View, args: &[Word]) -> Answer {
    let ranking = view.members(&args[0])?;
    Ok(score_reply(rank(ranking, &args[1]).map(|at| ranking[at].0)))
}

pub(super) fn zrank(view: View, args: &[Word], order: Order) -> Answer {
    let ranking = view.members(&args[0])?;
    Ok(match (rank(ranking, &args[1]), order) {
        (None, _) => Reply::Nil,
        (Some(at), Order::Rising) => Reply::count(at),
        (Some(at), Order::Falling) => Reply::count(ranking.len() - 1 - at),
    })
}

pub(super) fn zcount(view: View, args: &[Word]) -> Answer {
    let range = score_range(&args[1], &args[2])?;
    let ranking = view.members::<Ranking>(&args[0])?.iter();
    Ok(Reply::count(
        ranking.filter(|(score, _)| range.contains(score)).count(),
    ))
}

/// `fixed` is for the commands whose name says what ZRANGE takes as options.
pub(super) fn zrange(view: View, args: &[Word], fixed: Option<(By, Order)>) -> Answer {
    let (mut by, mut order) = fixed.unzip();
    let (mut with_scores, mut offset, mut limit) = (false, 0, -1);
    let mut options = &args[3..];
    while let [option, rest @ ..] = options {
        options = rest;
        match rest {
            _ if option.is("WITHSCORES") => with_scores = true,
            [from, count, rest @ ..] if option.is("LIMIT") => {
                (offset, limit, options) = (integer(from)?, integer(count)?, rest);
            }
            _ if option.is("REV") && order.is_none() => order = Some(Order::Falling),
            _ if option.is("BYSCORE") && by.is_none() => by = Some(By::Score),
            _ if option.is("BYLEX") && by.is_none() => by = Some(By::Lex),
            _ => return Err(Refusal::SYNTAX),
        }
    }
    let falling = order == Some(Order::Falling);
    let ordered = || {
        let mut members: Vec<_> = view.members::<Ranking>(&args[0])?.iter().collect();
        if falling {
            members.reverse();
        }
        Ok(members)
    };
    let (min, max) = if falling { (2, 1) } else { (1, 2) };
    // A negative offset skips everything, and a negative limit is none.
    let [skipped, most] = [offset, limit].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
    if by == Some(By::Lex) {
        if with_scores {
            return Err(Refusal::new(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        let range = lex_range(&args[min], &args[max])?;
        let ranking = view.members(&args[0])?;
        let places = lex_places(ranking, &range, order.unwrap_or(Order::Rising));
        let mut within = Vec::from_iter(&ranking[places]);
        if falling {
            within.reverse();
        }
        return Ok(listing(within.into_iter().skip(skipped).take(most), false));
    }
    if by == Some(By::Score) {
        let range = score_range(&args[min], &args[max])?;
        let within = (ordered()?.into_iter()).filter(|(score, _)| range.contains(score));
        return Ok(listing(within.skip(skipped).take(most), with_scores));
    }
    if limit != -1 {
        return Err(Refusal::new(
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    }
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    let members = ordered()?;
    let within = &members[places(first, last, members.len())];
    Ok(listing(within.iter().copied(), with_scores))
}

pub(super) fn zadd(redis: &mut Keyspace, args: &[Word], increment: bool) -> Answer {
    const OPTIONS: [&str; 6] = ["NX", "XX", "GT", "LT", "CH", "INCR"];
    let is_option = |word: &&Word| OPTIONS.iter().any(|name| word.is(name));
    let (options, rest) = args[1..].split_at(args[1..].iter().take_while(is_option).count());
    let [nx, xx, gt, lt, ch, incr] = OPTIONS.map(|name| options.iter().any(|word| word.is(name)));
    let increment = increment || incr;
    let (pairs @ [_, ..], []) = rest.as_chunks() else {
        return Err(Refusal::SYNTAX);
    };
    if nx && xx {
        return Err(Refusal::new(
            "ERR XX and NX options at the same time are not compatible",
        ));
    }
    if nx && (gt || lt) || gt && lt {
        return Err(Refusal::new(
            "ERR GT, LT, and/or NX options at the same time are not compatible",
        ));
    }
    if increment && pairs.len() > 1 {
        return Err(Refusal::new(
            "ERR INCR option supports a single increment-element pair",
        ));
    }
    let scored = (pairs.iter())
        .map(|[score, member]| Some((Score::parse(score)?, member)))
        .collect::<Option<Vec<_>>>()
        .ok_or(Refusal::new("ERR value is not a valid float"))?;

    redis.edit(&args[0], |ranking: &mut Ranking| {
        let (mut added, mut moved, mut latest) = (0, 0, None);
        for (mut score, member) in scored {
            match rank(ranking, member) {
                None if xx => continue,
                Some(_) if nx => continue,
                None => added += 1,
                Some(at) => {
                    let old = ranking[at].0;
                    if increment {
                        score.0 += old.0;
                    }
                    if score.0.is_nan() {
                        return Err(Refusal::new("ERR resulting score is not a number (NaN)"));
                    }
                    if gt && score <= old || lt && score >= old {
                        continue;
                    }
                    if score == old {
                        latest = Some(score);
                        continue;
                    }
                    ranking.remove(at);
                    moved += 1;
                }
            }
            latest = Some(score);
            let at = ranking.partition_point(|(its_score, other)| {
                *its_score < score || *its_score == score && other.cmp_bytes(member).is_lt()
            });
            // Adding zero drops the sign of -0, as Redis does when it stores one.
            ranking.insert(at, (Score(score.0 + 0.0), member.clone()));
        }
        let reply = match (increment, ch) {
            (true, _) => score_reply(latest),
            (false, true) => Reply::count(added + moved),
            (false, false) => Reply::count(added),
        };
        let wrote = added + moved > 0;
        Ok(Edit { reply, wrote })
    })
}

pub(super) fn zrem(redis: &mut Keyspace, args: &[Word]) -> Answer {
    redis.edit(&args[0], |ranking: &mut Ranking| {
        let removed = ranking.extract_if(.., |(_, member)| args[1..].contains(member));
        Ok(Edit::counted(removed.count()))
    })
}

pub(super) fn zremrangebyscore(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let range = score_range(&args[1], &args[2])?;
    redis.edit(&args[0], |ranking: &mut Ranking| {
        let removed = ranking.extract_if(.., |(score, _)| range.contains(score));
        Ok(Edit::counted(removed.count()))
    })
}

pub(super) fn zremrangebyrank(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    redis.edit(&args[0], |ranking: &mut Ranking| {
        Ok(Edit::counted(
            ranking.drain(places(first, last, ranking.len())).count(),
        ))
    })
}

pub(super) fn zremrangebylex(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let range = lex_range(&args[1], &args[2])?;
    redis.edit(&args[0], |ranking: &mut Ranking| {
        Ok(Edit::counted(
            ranking
                .drain(lex_places(ranking, &range, Order::Rising))
                .count(),
        ))
    })
}

pub(super) fn zpop(redis: &mut Keyspace, args: &[Word], order: Order) -> Answer {
    if args.len() > 2 {
        return Err(Refusal::SYNTAX);
    }
    let count = args.get(1).map_or(Ok(1), pop_count)?;
    redis.edit(&args[0], |ranking: &mut Ranking| {
        let count = count.min(ranking.len());
        let popped: Ranking = match order {
            Order::Rising => ranking.drain(..count).collect(),
            Order::Falling => ranking.drain(ranking.len() - count..).rev().collect(),
        };
        let (reply, wrote) = (listing(&popped, true), count > 0);
        Ok(Edit { reply, wrote })
    })
}

/// BZPOPMIN and BZPOPMAX, without the waiting.
pub(super) fn zpop_first(redis: &mut Keyspace, args: &[Word], order: Order) -> Answer {
    let (limit, keys) = args.split_last().expect("the arity is checked");
    timeout(limit)?;
    for key in keys {
        if let Reply::List(mut popped) = zpop(redis, std::slice::from_ref(key), order)?
            && !popped.is_empty()
        {
            popped.insert(0, key.into());
            return Ok(Reply::List(popped));
        }
    }
    Ok(Reply::Nil)
}
