//! Unions, intersections and differences, of sets and of sorted sets.

use std::collections::BTreeMap;

use smol_str::format_smolstr;

use super::integer;
use super::rankings::listing;
use crate::servers::redis::score::Score;
use crate::servers::redis::store::{Collection, Ranking, Set, Value, View};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Union,
    Inter,
    Diff,
}

/// A set counts as a sorted set whose scores are all 1.
type Operand<'a> = BTreeMap<&'a Word, f64>;

fn operand<'a>(view: View<'a>, key: &Word, takes_scores: bool) -> Result<Operand<'a>, Refusal> {
    let members: Vec<_> = match view.entry(key).map(|entry| &entry.value) {
        None => Vec::new(),
        Some(Value::Set(set)) => set.iter().map(|member| (member, 1.0)).collect(),
        Some(Value::Ranking(ranking)) if takes_scores => ranking
            .iter()
            .map(|(score, member)| (member, score.0))
            .collect(),
        Some(_) => return Err(Refusal::WRONG_TYPE),
    };
    view.work.spend(
        members
            .iter()
            .map(|(member, _)| 300 + member.stored_len())
            .sum(),
    )?;
    Ok(members.into_iter().collect())
}

fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// Each operand comes with the weight of its scores.
fn combine<'a>(
    operation: Operation,
    mut operands: Vec<(Operand<'a>, f64)>,
    aggregate: fn(f64, f64) -> f64,
) -> Operand<'a> {
    // Redis starts with the smallest, and the order of a sum of floats shows.
    if operation != Operation::Diff {
        operands.sort_by_key(|(members, _)| members.len());
    }
    let (mut result, weight) = operands.remove(0);
    result
        .values_mut()
        .for_each(|score| *score = or_zero(*score * weight));
    for (members, weight) in operands {
        match operation {
            Operation::Union => {
                for (member, score) in members {
                    let score = or_zero(score * weight);
                    let entry = result.entry(member);
                    entry
                        .and_modify(|sum| *sum = aggregate(*sum, score))
                        .or_insert(score);
                }
            }
            Operation::Inter => result.retain(|member, sum| {
                let score = members.get(member);
                score
                    .inspect(|score| *sum = aggregate(*sum, *score * weight))
                    .is_some()
            }),
            Operation::Diff => {
                for member in members.keys() {
                    result.remove(member);
                }
            }
        }
    }
    result
}

fn store(redis: &mut Keyspace, key: &Word, members: impl Collection, len: usize) -> Answer {
    if members.is_empty() {
        redis.delete(key);
    } else {
        redis.put(key, members.into_value(), None);
    }
    Ok(Reply::count(len))
}

fn of_sets(view: View, keys: &[Word], operation: Operation) -> Result<Set, Refusal> {
    let operands = keys.iter().map(|key| Ok((operand(view, key, false)?, 1.0)));
    let result = combine(operation, operands.collect::<Result<_, _>>()?, f64::max);
    Ok(result.into_keys().cloned().collect())
}

pub(super) fn list_sets(view: View, keys: &[Word], operation: Operation) -> Answer {
    let set = of_sets(view, keys, operation)?;
    view.lists(&set);
    Ok(Reply::words(&set))
}

pub(super) fn store_sets(redis: &mut Keyspace, args: &[Word], operation: Operation) -> Answer {
    let set = of_sets(redis.view(), &args[1..], operation)?;
    let len = set.len();
    store(redis, &args[0], set, len)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    List,
    Store,
    Count,
}

struct Combined {
    ranking: Ranking,
    with_scores: bool,
    /// Zero is none.
    limit: usize,
}

/// `args` are the number of keys, the keys and the options.
fn of_rankings(
    view: View,
    args: &[Word],
    operation: Operation,
    outcome: Outcome,
) -> Result<Combined, Refusal> {
    let count = integer(&args[0])?;
    if count < 1 {
        let operation = ["zunion", "zinter", "zdiff"][operation as usize];
        let outcome = ["", "store", "card"][outcome as usize];
        return Err(Refusal(format_smolstr!(
            "ERR at least 1 input key is needed for '{operation}{outcome}' command"
        )));
    }
    let (keys, mut options) =
        (args[1..].split_at_checked(count as usize)).ok_or(Refusal::SYNTAX)?;
    let operands = keys.iter().map(|key| Ok((operand(view, key, true)?, 1.0)));
    let mut operands: Vec<_> = operands.collect::<Result<_, _>>()?;
    let sum: fn(f64, f64) -> f64 = |one, other| or_zero(one + other);
    let (mut aggregate, mut with_scores, mut limit) = (sum, false, 0);
    let joins_scores = operation != Operation::Diff && outcome != Outcome::Count;
    while let [option, rest @ ..] = options {
        options = match rest {
            _ if option.is("WEIGHTS") && joins_scores && rest.len() >= keys.len() => {
                for ((_, weight), word) in operands.iter_mut().zip(rest) {
                    let refusal = Refusal::new("ERR weight value is not a float");
                    *weight = Score::parse(word).ok_or(refusal)?.0;
                }
                &rest[keys.len()..]
            }
            [how, rest @ ..] if option.is("AGGREGATE") && joins_scores => {
                aggregate = match how {
                    _ if how.is("SUM") => sum,
                    _ if how.is("MIN") => |least, next| if next < least { next } else { least },
                    _ if how.is("MAX") => |most, next| if next > most { next } else { most },
                    _ => return Err(Refusal::SYNTAX),
                };
                rest
            }
            _ if option.is("WITHSCORES") && outcome == Outcome::List => {
                with_scores = true;
                rest
            }
            [most, rest @ ..] if option.is("LIMIT") && outcome == Outcome::Count => {
                let most = most.as_int().and_then(|most| most.try_into().ok());
                limit = most.ok_or(Refusal::new("ERR LIMIT can't be negative"))?;
                rest
            }
            _ => return Err(Refusal::SYNTAX),
        };
    }
    let result = combine(operation, operands, aggregate).into_iter();
    let mut ranking: Ranking = result
        .map(|(member, score)| (Score(score), member.clone()))
        .collect();
    ranking.sort_by(|(score, member), (its_score, other)| {
        let order = score.partial_cmp(its_score).expect("no score is NaN");
        order.then_with(|| member.cmp_bytes(other))
    });
    Ok(Combined {
        ranking,
        with_scores,
        limit,
    })
}

pub(super) fn list_rankings(view: View, args: &[Word], operation: Operation) -> Answer {
    let combined = of_rankings(view, args, operation, Outcome::List)?;
    Ok(listing(&combined.ranking, combined.with_scores))
}

pub(super) fn store_rankings(redis: &mut Keyspace, args: &[Word], operation: Operation) -> Answer {
    let mut ranking = of_rankings(redis.view(), &args[1..], operation, Outcome::Store)?.ranking;
    // Adding zero drops the sign of -0, as Redis does when it stores one.
    ranking.iter_mut().for_each(|(score, _)| score.0 += 0.0);
    let len = ranking.len();
    store(redis, &args[0], ranking, len)
}

pub(super) fn zintercard(view: View, args: &[Word]) -> Answer {
    let combined = of_rankings(view, args, Operation::Inter, Outcome::Count)?;
    Ok(Reply::count(match combined.limit {
        0 => combined.ranking.len(),
        limit => combined.ranking.len().min(limit),
    }))
}
