//! EVAL, and the cache of scripts that EVALSHA calls by name.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::integer;
use crate::lua::{self, CompileError, Invocation};
use crate::servers::redis::store::Part;
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, ScriptCalls, Word};

/// Sources by their SHA-1. It is neither saved nor replicated.
pub(in crate::servers::redis) type ScriptCache = BTreeMap<Word, Word>;

/// Splits `numkeys key... arg...`.
pub(in crate::servers::redis) fn keys_and_args(
    words: &[Word],
) -> Result<(&[Word], &[Word]), Refusal> {
    let count = usize::try_from(integer(&words[0])?)
        .or(Err(Refusal::new("ERR Number of keys can't be negative")))?;
    words[1..].split_at_checked(count).ok_or(Refusal::new(
        "ERR Number of keys can't be greater than number of args",
    ))
}

pub(in crate::servers::redis) fn run_lua(
    redis: &mut Keyspace,
    source: &[u8],
    (keys, args): (&[Word], &[Word]),
    read_only: bool,
) -> Answer {
    // Two calls draw different numbers from `math.random`, and a seed still names one run.
    let seed = FxBuildHasher.hash_one((redis.by, redis.cx.now().wall)) as u32;
    let invocation = Invocation {
        source,
        keys,
        args,
        seed,
        read_only,
    };
    let mut calls = ScriptCalls::default();
    let answer = lua::run(&invocation, &mut |command| {
        let answer = redis.run(&command);
        calls.push(command, &answer);
        Some(answer)
    });
    redis.cx.note(calls);
    answer
}

pub(super) fn eval(redis: &mut Keyspace, words: &[Word], read_only: bool) -> Answer {
    let (source, given) = (&words[0], keys_and_args(&words[1..])?);
    load(redis, source)?;
    source.with_bytes(|source| run_lua(redis, source, given, read_only))
}

pub(super) fn evalsha(redis: &mut Keyspace, words: &[Word], read_only: bool) -> Answer {
    const UNKNOWN: Refusal = Refusal::new("NOSCRIPT No matching script. Please use EVAL.");
    if words[0].with_bytes(<[u8]>::len) != 40 {
        return Err(UNKNOWN);
    }
    let given = keys_and_args(&words[1..])?;
    let source = cached(redis, &words[0]).ok_or(UNKNOWN)?;
    source.with_bytes(|source| run_lua(redis, source, given, read_only))
}

pub(super) fn script(redis: &mut Keyspace, words: &[Word]) -> Answer {
    let (verb, args) = (&words[0], &words[1..]);
    match args {
        [source] if verb.is("LOAD") => Ok(Reply::from(&load(redis, source)?)),
        [_, ..] if verb.is("EXISTS") => {
            let known = args.iter().map(|sha| cached(redis, sha).is_some());
            Ok(Reply::List(known.map(Reply::flag).collect()))
        }
        _ => flush(redis, args),
    }
}

fn flush(redis: &mut Keyspace, args: &[Word]) -> Answer {
    if args.len() > 1 || args.iter().any(|how| !how.is("SYNC") && !how.is("ASYNC")) {
        return Err(Refusal::new(
            "ERR SCRIPT FLUSH only support SYNC|ASYNC option",
        ));
    }
    redis.cx.parts().write(Part::Scripts);
    redis.scripts.clear();
    Ok(Reply::Ok)
}

fn cached(redis: &Keyspace, sha: &Word) -> Option<Word> {
    redis.cx.parts().read(Part::Scripts);
    let sha = Word::from(sha.text().to_ascii_lowercase());
    redis.scripts.get(&sha).cloned()
}

/// Returns the script's SHA-1.
fn load(redis: &mut Keyspace, source: &Word) -> Result<Word, Refusal> {
    redis.cx.parts().read(Part::Scripts);
    if let Some((sha, _)) = redis.scripts.iter().find(|(_, known)| *known == source) {
        return Ok(sha.clone());
    }
    source
        .with_bytes(lua::check_syntax)
        .map_err(CompileError::refusal)?;
    let sha = Word::from(source.with_bytes(lua::sha1_hex));
    redis.cx.parts().write(Part::Scripts);
    redis.scripts.insert(sha.clone(), source.clone());
    Ok(sha)
}
