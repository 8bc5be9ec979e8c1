//! Commands for streams, apart from their consumer groups.

use std::time::Duration;

use super::integer;
use crate::Approximation;
use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::store::{Value, View};
use crate::servers::redis::stream::{EntryId, Stream, after, entry_reply, within};
use crate::servers::redis::{Answer, Command, Keyspace, Refusal, Reply, Word};

/// Redis keeps entries in nodes of this many, and `~` trims only whole ones.
pub(super) const NODE_ENTRIES: usize = 100;
/// A node also ends at this size, which the model does not follow.
const NODE_BYTES: usize = 4096;

pub(super) fn xlen(view: View, args: &[Word]) -> Answer {
    let stream = view.stream(&args[0])?;
    Ok(Reply::count(
        stream.map_or(0, |stream| stream.entries.len()),
    ))
}

pub(super) fn xrange(view: View, args: &[Word], backwards: bool) -> Answer {
    let (start, end) = if backwards { (2, 1) } else { (1, 2) };
    let ids = EntryId::parse_start(&args[start])?..=EntryId::parse_end(&args[end])?;
    let mut count = usize::MAX;
    for option in args[3..].chunks(2) {
        count = match option {
            [name, count] if name.is("COUNT") => integer(count)?.max(0) as usize,
            _ => return Err(Refusal::SYNTAX),
        };
    }
    let Some(stream) = view.stream(&args[0])? else {
        return Ok(Reply::List(Vec::new()));
    };
    if count == 0 {
        return Ok(Reply::Nil);
    }
    let entries = within(&stream.entries, ids).map(|(id, fields)| entry_reply(*id, Some(fields)));
    Ok(Reply::List(if backwards {
        entries.rev().take(count).collect()
    } else {
        entries.take(count).collect()
    }))
}

#[derive(Clone, Copy)]
enum Threshold {
    MaxLen(usize),
    MinId(EntryId),
}

/// The options that XADD and XTRIM share.
#[derive(Default)]
struct Trim {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<usize>,
    must_exist: bool,
}

impl Trim {
    /// Also returns the words from the first that is no option.
    fn parse(mut words: &[Word], adding: bool) -> Result<(Trim, &[Word]), Refusal> {
        let natural =
            |word, refusal| usize::try_from(integer(word)?).or(Err(Refusal::new(refusal)));
        let mut trim = Trim::default();
        loop {
            words = match words {
                [name, rest @ ..] if adding && name.is("NOMKSTREAM") => {
                    trim.must_exist = true;
                    rest
                }
                [name, limit, rest @ ..] if name.is("LIMIT") => {
                    trim.limit = Some(natural(limit, "ERR The LIMIT argument must be >= 0.")?);
                    rest
                }
                [name, first, rest @ ..] if name.is("MAXLEN") || name.is("MINID") => {
                    let (value, rest) = match rest {
                        [value, rest @ ..] if first.is("~") || first.is("=") => (value, rest),
                        _ => (first, rest),
                    };
                    trim.approximate = first.is("~");
                    trim.threshold = Some(if name.is("MINID") {
                        Threshold::MinId(EntryId::parse(value)?)
                    } else {
                        Threshold::MaxLen(natural(value, "ERR The MAXLEN argument must be >= 0.")?)
                    });
                    rest
                }
                _ => break,
            };
        }
        if trim.limit.is_some() && !trim.approximate {
            return Err(Refusal::new(
                "ERR syntax error, LIMIT cannot be used without the special ~ option",
            ));
        }
        Ok((trim, words))
    }

    /// Returns how many entries went. `keeps_more` is set if Redis may have a whole node of those that stay.
    fn apply(&self, stream: &mut Stream, keeps_more: &mut bool) -> usize {
        let len = stream.entries.len();
        let mut excess = match self.threshold {
            None => 0,
            Some(Threshold::MaxLen(most)) => len.saturating_sub(most),
            Some(Threshold::MinId(least)) => stream.entries.range(..least).count(),
        };
        if let Some(limit @ 1..) = self.limit {
            excess = excess.min(limit);
        }
        if self.approximate && excess < len {
            let spared = excess % NODE_ENTRIES;
            excess -= spared;
            let words = stream
                .entries
                .values()
                .skip(excess)
                .take(spared + 1)
                .flatten();
            let bytes: usize = words.map(|word| word.with_bytes(<[u8]>::len) + 2).sum();
            *keeps_more = spared > 0 && bytes >= NODE_BYTES;
        }
        for _ in 0..excess {
            stream.entries.pop_first();
        }
        excess
    }
}

pub(super) fn xadd(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (key, (trim, rest)) = (&args[0], Trim::parse(&args[1..], true)?);
    let (id, fields) = rest.split_first().ok_or(Refusal::arity("xadd"))?;
    let (text, now) = (id.text(), redis.read_clock() as u64);
    // The least and the greatest id that the entry may get.
    let (least, most) = if text == "*" {
        (EntryId::new(now, 0), EntryId::MAX)
    } else if let Some(millis) = text.strip_suffix("-*") {
        let millis = millis.parse().or(Err(EntryId::INVALID))?;
        (EntryId::new(millis, 0), EntryId::new(millis, u64::MAX))
    } else {
        let id = EntryId::parse(id)?;
        (id, id)
    };
    if fields.is_empty() || !fields.len().is_multiple_of(2) {
        return Err(Refusal::arity("xadd"));
    }
    if most == EntryId::MIN {
        return Err(Refusal::new(
            "ERR The ID specified in XADD must be greater than 0-0",
        ));
    }
    if redis.view().stream(key)?.is_none() {
        if trim.must_exist {
            return Ok(Reply::Nil);
        }
        redis.put(key, Value::Stream(Box::default()), None);
    }
    let mut keeps_more = false;
    let answer = redis.edit_stream(key, |stream| {
        let id = stream.last.next().map(|next| next.max(least));
        let id = id.filter(|id| *id <= most).ok_or(Refusal::new(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        ))?;
        stream.entries.insert(id, fields.to_vec());
        (stream.last, stream.added) = (id, stream.added + 1);
        trim.apply(stream, &mut keeps_more);
        Ok(Edit::wrote(id.reply()))
    });
    trimmed(redis, answer, keeps_more)
}

fn trimmed(redis: &mut Keyspace, answer: Answer, keeps_more: bool) -> Answer {
    if keeps_more {
        redis.cx.note(Approximation::StreamNodes);
    }
    answer
}

pub(super) fn xtrim(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (trim, []) = Trim::parse(&args[1..], false)? else {
        return Err(Refusal::SYNTAX);
    };
    if redis.view().stream(&args[0])?.is_none() {
        return Ok(Reply::Int(0));
    }
    let mut keeps_more = false;
    let trim = |stream: &mut Stream| Ok(Edit::counted(trim.apply(stream, &mut keeps_more)));
    let answer = redis.edit_stream(&args[0], trim);
    trimmed(redis, answer, keeps_more)
}

pub(super) fn xdel(redis: &mut Keyspace, args: &[Word]) -> Answer {
    if redis.view().stream(&args[0])?.is_none() {
        return Ok(Reply::Int(0));
    }
    let ids = entry_ids(&args[1..])?;
    redis.edit_stream(&args[0], |stream| {
        let removed = ids.iter().filter(|id| stream.entries.remove(id).is_some());
        let removed = removed.inspect(|id| stream.last_deleted = stream.last_deleted.max(**id));
        Ok(Edit::counted(removed.count()))
    })
}

pub(super) fn entry_ids(words: &[Word]) -> Result<Vec<EntryId>, Refusal> {
    words.iter().map(EntryId::parse).collect()
}

/// The arguments of XREAD and XREADGROUP.
pub(super) struct Reading<'a> {
    pub count: usize,
    pub block: Option<Duration>,
    /// The group and the consumer.
    pub group: Option<(&'a Word, &'a Word)>,
    pub no_ack: bool,
    pub keys: &'a [Word],
    pub ids: &'a [Word],
}

impl<'a> Reading<'a> {
    pub fn parse(mut words: &'a [Word], grouped: bool) -> Result<Reading<'a>, Refusal> {
        let (mut count, mut block, mut group, mut no_ack) = (usize::MAX, None, None, false);
        let streams = loop {
            words = match words {
                [name, rest @ ..] if name.is("STREAMS") && !rest.is_empty() => break rest,
                [name, most, rest @ ..] if name.is("COUNT") => {
                    let most = integer(most)?;
                    count = if most > 0 { most as usize } else { usize::MAX };
                    rest
                }
                [name, millis, rest @ ..] if name.is("BLOCK") => {
                    block = Some(super::timeout_in_millis(millis)?);
                    rest
                }
                [name, its_name, consumer, rest @ ..] if grouped && name.is("GROUP") => {
                    group = Some((its_name, consumer));
                    rest
                }
                [name, rest @ ..] if grouped && name.is("NOACK") => {
                    no_ack = true;
                    rest
                }
                _ => return Err(Refusal::SYNTAX),
            };
        };
        if !streams.len().is_multiple_of(2) {
            return Err(Refusal::new(
                "ERR Unbalanced XREAD list of streams: for each stream key an ID or '$' must be specified.",
            ));
        }
        let (keys, ids) = streams.split_at(streams.len() / 2);
        Ok(Reading {
            count,
            block,
            group,
            no_ack,
            keys,
            ids,
        })
    }
}

/// What a read of several streams comes to. A stream with nothing to say is left out.
pub(super) fn by_stream(found: Vec<(&Word, Vec<Reply>)>) -> Reply {
    if found.is_empty() {
        return Reply::Nil;
    }
    let pair = |(key, entries): (&Word, _)| Reply::List(vec![key.into(), Reply::List(entries)]);
    Reply::List(found.into_iter().map(pair).collect())
}

/// XREAD, without the waiting.
pub(super) fn xread(view: View, args: &[Word]) -> Answer {
    let reading = Reading::parse(args, false)?;
    let mut found = Vec::new();
    for (key, id) in reading.keys.iter().zip(reading.ids) {
        let stream = view.stream(key)?;
        let seen = if id.is("$") {
            EntryId::MAX
        } else {
            EntryId::parse(id)?
        };
        let entries = stream
            .iter()
            .flat_map(|stream| after(&stream.entries, seen));
        let entries = entries.map(|(id, fields)| entry_reply(*id, Some(fields)));
        let entries: Vec<_> = entries.take(reading.count).collect();
        if !entries.is_empty() {
            found.push((key, entries));
        }
    }
    Ok(by_stream(found))
}

/// Replaces each `$` of an XREAD that is about to wait with the id that it stands for now.
pub(in crate::servers::redis) fn pin_latest(view: View, command: &mut Command) {
    if command.name() != Some("XREAD") {
        return;
    }
    let reading = Reading::parse(&command.words[1..], false);
    let streams = reading.expect("it has run without an error").keys.len();
    for at in command.words.len() - streams..command.words.len() {
        if command.words[at].is("$") {
            let stream = view.stream(&command.words[at - streams]).ok().flatten();
            let last = stream.map_or(EntryId::MIN, |stream| stream.last);
            command.words[at] = last.to_string().into();
        }
    }
}

/// How long XREAD or XREADGROUP waits for data.
pub(in crate::servers::redis) fn block_option(command: &Command) -> Option<Duration> {
    let grouped = match command.name()? {
        "XREAD" => false,
        "XREADGROUP" => true,
        _ => return None,
    };
    Reading::parse(&command.words[1..], grouped).ok()?.block
}
