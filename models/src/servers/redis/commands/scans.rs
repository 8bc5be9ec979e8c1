//! KEYS, and the commands that list keys or members a page at a time.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::integer;
use super::listing::Listed;
use super::rankings::score_reply;
use crate::servers::redis::limits::Work;
use crate::servers::redis::store::{Fields, Ranking, Set, View};
use crate::servers::redis::{Answer, Refusal, Reply, Word};

/// Whether `byte` fits the first item of a pattern, and the rest of the pattern.
fn fits(pattern: &[u8], byte: u8) -> Option<(bool, &[u8])> {
    let (is_negated, mut members) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some((true, rest)),
        [b'[', b'^', members @ ..] => (true, members),
        [b'[', members @ ..] => (false, members),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            return Some((*literal == byte, rest));
        }
    };
    let mut is_among = false;
    loop {
        let (one, other, rest) = match members {
            [] => return Some((is_among != is_negated, members)),
            [b']', rest @ ..] => return Some((is_among != is_negated, rest)),
            [b'\\', member, rest @ ..] => (member, member, rest),
            [one, b'-', other, rest @ ..] => (one, other, rest),
            [member, rest @ ..] => (member, member, rest),
        };
        is_among |= (one.min(other)..=one.max(other)).contains(&&byte);
        members = rest;
    }
}

fn glob(mut pattern: &[u8], mut text: &[u8], work: &Work) -> Result<bool, Refusal> {
    if text.is_empty() {
        return Ok(matches!(pattern, b"" | b"*"));
    }
    // What follows the latest `*`, and the text that it was last tried on.
    let mut star = None;
    loop {
        work.spend(2)?;
        if let [b'*', rest @ ..] = pattern {
            (pattern, star) = (rest, Some((rest, text)));
            continue;
        }
        let Some((byte, after)) = text.split_first() else {
            return Ok(pattern.is_empty());
        };
        let (is_fit, rest) = fits(pattern, *byte).unwrap_or_default();
        work.spend(pattern.len() - rest.len())?;
        (pattern, text) = match &mut star {
            _ if is_fit => (rest, after),
            Some((after_star, tried)) => {
                *tried = &tried[1..];
                (*after_star, *tried)
            }
            None => return Ok(false),
        };
    }
}

fn is_match(view: View, pattern: &Word, name: &Word) -> Result<bool, Refusal> {
    pattern.with_bytes(|pattern| name.with_bytes(|name| glob(pattern, name, view.work)))
}

pub(super) fn keys(view: View, args: &[Word]) -> Answer {
    let mut found = Vec::new();
    for (key, _) in view.all()? {
        if is_match(view, &args[0], key)? {
            found.push(key);
        }
    }
    view.lists_unordered(found.len());
    Ok(Reply::words(found))
}

fn cursor(word: &Word) -> Result<u64, Refusal> {
    let text = word.text();
    let cursor = (text.parse().ok()).or_else(|| word.as_int().map(|negative| negative as u64));
    (cursor.or(text.is_empty().then_some(0))).ok_or(Refusal::new("ERR invalid cursor"))
}

struct Options<'a> {
    count: usize,
    pattern: Option<&'a Word>,
    kind: Option<&'a Word>,
}

impl<'a> Options<'a> {
    fn parse(words: &'a [Word], of_keys: bool) -> Result<Options<'a>, Refusal> {
        let (mut count, mut pattern, mut kind) = (10, None, None);
        for option in words.chunks(2) {
            match option {
                [name, most] if name.is("COUNT") && integer(most)? > 0 => {
                    count = integer(most)? as usize;
                }
                [name, value] if name.is("MATCH") => pattern = Some(value),
                [name, value] if name.is("TYPE") && of_keys => kind = Some(value),
                _ => return Err(Refusal::SYNTAX),
            }
        }
        Ok(Options {
            count,
            pattern,
            kind,
        })
    }

    /// Members come in the order of their hashes, and a cursor is a hash. So one that stays throughout
    /// a scan is listed, whatever else comes and goes. As in Redis, a page is cut before it is filtered.
    fn page<T>(
        &self,
        view: View,
        start: Option<u64>,
        mut members: Vec<(&Word, T)>,
        list: impl Fn(&Word, T) -> Vec<Reply>,
    ) -> Answer {
        let place = |name: &Word| 1 + (FxBuildHasher.hash_one(name) >> 1) % u64::from(u32::MAX);
        let mut next = 0;
        if let Some(start) = start {
            view.lists_unordered(members.len());
            view.work.spend(
                members
                    .iter()
                    .map(|(name, _)| 8 + name.stored_len() / 2)
                    .sum(),
            )?;
            members.retain(|(name, _)| place(name) >= start);
            view.work.spend(16 * members.len())?;
            members.sort_by_cached_key(|(name, _)| place(name));
            if let Some((last, _)) = members.get(self.count - 1) {
                let last = place(last);
                let len = members.partition_point(|(name, _)| place(name) <= last);
                next = members.get(len).map_or(0, |(name, _)| place(name));
                members.truncate(len);
            }
        }
        let mut page = Vec::new();
        for (name, member) in members {
            if self
                .pattern
                .map_or(Ok(true), |pattern| is_match(view, pattern, name))?
            {
                page.extend(list(name, member));
            }
        }
        let next = Reply::from(&Word::from(next as i64));
        Ok(Reply::List(vec![next, Reply::List(page)]))
    }
}

pub(super) fn scan(view: View, args: &[Word]) -> Answer {
    let (start, options) = (cursor(&args[0])?, Options::parse(&args[1..], true)?);
    options.page(view, Some(start), view.all()?, |key, entry| {
        let is_wanted = (options.kind).is_none_or(|kind| kind.is(entry.value.kind()));
        Vec::from_iter(is_wanted.then(|| key.into()))
    })
}

/// Each member comes with what follows it in the reply.
fn scan_key<'a>(
    view: View,
    args: &[Word],
    is_compact: bool,
    members: impl Iterator<Item = (&'a Word, Option<Reply>)>,
    start: u64,
) -> Answer {
    let members: Vec<_> = members.collect();
    view.work.spend(32 * members.len())?;
    let options = if members.is_empty() { &[] } else { &args[2..] };
    let start = (!is_compact).then_some(start);
    Options::parse(options, false)?.page(view, start, members, |name, value| {
        std::iter::once(name.into()).chain(value).collect()
    })
}

pub(super) fn hscan(view: View, args: &[Word]) -> Answer {
    let (start, fields) = (cursor(&args[1])?, view.members::<Fields>(&args[0])?);
    let members = fields
        .iter()
        .map(|(name, value)| (name, Some(value.into())));
    scan_key(view, args, fields.is_compact(), members, start)
}

pub(super) fn sscan(view: View, args: &[Word]) -> Answer {
    let (start, set) = (cursor(&args[1])?, view.members::<Set>(&args[0])?);
    scan_key(
        view,
        args,
        set.is_compact(),
        set.iter().map(|member| (member, None)),
        start,
    )
}

pub(super) fn zscan(view: View, args: &[Word]) -> Answer {
    let (start, ranking) = (cursor(&args[1])?, view.members::<Ranking>(&args[0])?);
    // Printing a score is slow.
    view.work.spend(200 * ranking.len())?;
    let members = (ranking.iter()).map(|(score, name)| (name, Some(score_reply(Some(*score)))));
    scan_key(view, args, ranking.is_compact(), members, start)
}
