//! Commands for the consumer groups of streams.

use std::collections::BTreeMap;

use smol_str::format_smolstr;

use super::integer;
use super::streams::{Reading, by_stream, entry_ids};
use crate::servers::redis::keyspace::Edit;
use crate::servers::redis::store::{Millis, Value, View};
use crate::servers::redis::stream::{Delivery, EntryId, Group, after, entry_reply, within};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

type Entries = BTreeMap<EntryId, Vec<Word>>;

fn group<'a>(view: View<'a>, key: &Word, name: &Word) -> Result<&'a Group, Refusal> {
    let group = view.stream(key)?.and_then(|stream| stream.groups.get(name));
    group.ok_or_else(|| {
        Refusal(format_smolstr!(
            "NOGROUP No such key '{key}' or consumer group '{name}'"
        ))
    })
}

/// Lends out a group that exists, with its stream's entries.
fn edit_group(
    redis: &mut Keyspace,
    key: &Word,
    name: &Word,
    change: impl FnOnce(&mut Group, &Entries) -> Edit,
) -> Answer {
    redis.edit_groups(key, |stream| {
        let group = stream.groups.get_mut(name).expect("the caller has looked");
        Ok(change(group, &stream.entries))
    })
}

pub(super) fn xgroup(redis: &mut Keyspace, words: &[Word]) -> Answer {
    let verb = words[0].text().to_ascii_lowercase();
    let (key, name, args) = (&words[1], &words[2], &words[3..]);
    let (mut options, mut makes_stream) = (args.get(1..).unwrap_or_default(), false);
    let mut entries_read = None;
    while !options.is_empty() {
        options = match options {
            [option, rest @ ..] if option.is("MKSTREAM") && verb == "create" => {
                makes_stream = true;
                rest
            }
            [option, count, rest @ ..] if option.is("ENTRIESREAD") => {
                entries_read = match integer(count)? {
                    ..-1 => {
                        return Err(Refusal::new(
                            "ERR value for ENTRIESREAD must be positive or -1",
                        ));
                    }
                    -1 => None,
                    count => Some(count),
                };
                rest
            }
            _ => {
                return Err(Refusal(format_smolstr!(
                    "ERR unknown subcommand or wrong number of arguments for '{}'. Try XGROUP HELP.",
                    words[0]
                )));
            }
        };
    }
    let stream = redis.view().stream(key)?;
    if stream.is_none() && !makes_stream {
        return Err(Refusal::new(
            "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.",
        ));
    }
    let exists = stream.is_some_and(|stream| stream.groups.contains_key(name));
    if !exists && verb != "create" && verb != "destroy" {
        return Err(Refusal(format_smolstr!(
            "NOGROUP No such consumer group '{name}' for key name '{key}'"
        )));
    }
    let last = stream.map_or(EntryId::MIN, |stream| stream.last);
    let start = || {
        if args[0].is("$") {
            Ok(last)
        } else {
            EntryId::parse(&args[0])
        }
    };
    match verb.as_str() {
        "create" => create(redis, key, name, start()?, entries_read),
        "setid" => {
            let start = start()?;
            edit_group(redis, key, name, |group, _| {
                (group.last_delivered, group.entries_read) = (start, entries_read);
                Edit::wrote(Reply::Ok)
            })
        }
        "destroy" => redis.edit_groups(key, |stream| {
            Ok(Edit::counted(stream.groups.remove(name).is_some().into()))
        }),
        "createconsumer" => edit_group(redis, key, name, |group, _| {
            Edit::counted(group.consumers.insert(args[0].clone()).into())
        }),
        _ => edit_group(redis, key, name, |group, _| {
            let wrote = group.consumers.remove(&args[0]);
            let dropped = group
                .pending
                .extract_if(.., |_, sent| sent.consumer == args[0]);
            let reply = Reply::count(dropped.count());
            Edit { reply, wrote }
        }),
    }
}

fn create(
    redis: &mut Keyspace,
    key: &Word,
    name: &Word,
    start: EntryId,
    entries_read: Option<i64>,
) -> Answer {
    if redis.view().stream(key)?.is_none() {
        redis.put(key, Value::Stream(Box::default()), None);
    }
    redis.edit_groups(key, |stream| {
        if stream.groups.contains_key(name) {
            return Err(Refusal::new("BUSYGROUP Consumer Group name already exists"));
        }
        let group = stream.groups.entry(name.clone()).or_default();
        (group.last_delivered, group.entries_read) = (start, entries_read);
        Ok(Edit::wrote(Reply::Ok))
    })
}

/// XREADGROUP, without the waiting.
pub(super) fn xreadgroup(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let reading = Reading::parse(args, true)?;
    let missing = Refusal::new("ERR Missing GROUP option for XREADGROUP");
    let (name, consumer) = reading.group.ok_or(missing)?;
    let mut starts = Vec::new();
    for (key, id) in reading.keys.iter().zip(reading.ids) {
        redis.view().stream(key)?;
        group(redis.view(), key, name).map_err(|refusal| {
            Refusal(format_smolstr!("{refusal} in XREADGROUP with GROUP option"))
        })?;
        starts.push(if id.is(">") {
            None
        } else {
            Some(EntryId::parse(id)?)
        });
    }
    let (at, mut found) = (redis.read_clock(), Vec::new());
    for (key, start) in reading.keys.iter().zip(starts) {
        let stream = redis.view().stream(key)?.expect("it has the group");
        let new = if start.is_none() { reading.count } else { 0 };
        let entries_read = stream.entries_read_after(&stream.groups[name], new);
        edit_group(redis, key, name, |group, entries| {
            group.entries_read = entries_read;
            let joined = group.consumers.insert(consumer.clone());
            let read = match start {
                None => deliver(group, entries, consumer, &reading, at),
                Some(start) => redeliver(group, entries, consumer, start, reading.count, at),
            };
            let (reply, wrote) = (Reply::Ok, joined || !read.is_empty());
            if start.is_some() || !read.is_empty() {
                found.push((key, read));
            }
            Edit { reply, wrote }
        })?;
    }
    Ok(by_stream(found))
}

/// Entries that the group has not seen.
fn deliver(
    group: &mut Group,
    entries: &Entries,
    consumer: &Word,
    reading: &Reading,
    at: Millis,
) -> Vec<Reply> {
    let mut read = Vec::new();
    for (id, fields) in after(entries, group.last_delivered).take(reading.count) {
        group.last_delivered = *id;
        if !reading.no_ack {
            let (consumer, count) = (consumer.clone(), 1);
            group.pending.insert(
                *id,
                Delivery {
                    consumer,
                    at,
                    count,
                },
            );
        }
        read.push(entry_reply(*id, Some(fields)));
    }
    read
}

/// The consumer's own pending entries.
fn redeliver(
    group: &mut Group,
    entries: &Entries,
    consumer: &Word,
    start: EntryId,
    count: usize,
    at: Millis,
) -> Vec<Reply> {
    let own = group
        .pending
        .iter_mut()
        .filter(|(id, sent)| **id > start && sent.consumer == *consumer);
    let mut read = Vec::new();
    for (id, sent) in own.take(count) {
        if entries.contains_key(id) {
            (sent.at, sent.count) = (at, sent.count + 1);
        }
        read.push(entry_reply(*id, entries.get(id)));
    }
    read
}

pub(super) fn xack(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (key, name) = (&args[0], &args[1]);
    redis.view().stream(key)?;
    if group(redis.view(), key, name).is_err() {
        return Ok(Reply::Int(0));
    }
    let ids = entry_ids(&args[2..])?;
    edit_group(redis, key, name, |group, _| {
        Edit::counted(ids.iter().filter_map(|id| group.pending.remove(id)).count())
    })
}

pub(super) fn xpending(view: View, args: &[Word]) -> Answer {
    let (least_idle, rest) = match &args[2..] {
        [] => return group(view, &args[0], &args[1]).map(summary),
        [option, idle, rest @ ..] if option.is("IDLE") => (integer(idle)?, rest),
        rest => (0, rest),
    };
    let ([start, end, count] | [start, end, count, _]) = rest else {
        return Err(Refusal::SYNTAX);
    };
    let count = integer(count)?.max(0) as usize;
    let ids = EntryId::parse_start(start)?..=EntryId::parse_end(end)?;
    let pending = within(&group(view, &args[0], &args[1])?.pending, ids).filter(|(_, sent)| {
        rest.get(3).is_none_or(|only| *only == sent.consumer) && is_idle(sent, least_idle, view.now)
    });
    let lines = pending.take(count).map(|(id, sent)| {
        let (idle, count) = (
            Reply::Int((view.now - sent.at).max(0)),
            Reply::Int(sent.count),
        );
        Reply::List(vec![id.reply(), (&sent.consumer).into(), idle, count])
    });
    Ok(Reply::List(lines.collect()))
}

fn is_idle(sent: &Delivery, least: Millis, now: Millis) -> bool {
    least <= 0 || now - sent.at >= least
}

fn summary(group: &Group) -> Reply {
    let mut names: Vec<_> = group.pending.values().map(|sent| &sent.consumer).collect();
    names.sort_by(|one, other| one.cmp_bytes(other));
    let counts = names.chunk_by(|one, other| one == other);
    let counts = counts.map(|same| Reply::words([same[0], &Word::from(same.len() as i64)]));
    let ids = || group.pending.keys().map(|id| id.reply());
    Reply::List(vec![
        Reply::count(names.len()),
        ids().next().unwrap_or(Reply::Nil),
        ids().next_back().unwrap_or(Reply::Nil),
        if names.is_empty() {
            Reply::Nil
        } else {
            Reply::List(counts.collect())
        },
    ])
}

/// What XCLAIM and XAUTOCLAIM do to each entry that they take.
struct Claim<'a> {
    consumer: &'a Word,
    at: Millis,
    count: Option<i64>,
    just_id: bool,
}

impl Claim<'_> {
    fn take(&self, group: &mut Group, id: EntryId, entries: &Entries) -> Reply {
        let before = group.pending.get(&id).map_or(1, |sent| sent.count);
        let count = self.count.unwrap_or(before + i64::from(!self.just_id));
        let (consumer, at) = (self.consumer.clone(), self.at);
        group.consumers.insert(consumer.clone());
        group.pending.insert(
            id,
            Delivery {
                consumer,
                at,
                count,
            },
        );
        if self.just_id {
            id.reply()
        } else {
            entry_reply(id, entries.get(&id))
        }
    }
}

fn least_idle(word: &Word, command: &str) -> Result<Millis, Refusal> {
    word.as_int().ok_or_else(|| {
        Refusal(format_smolstr!(
            "ERR Invalid min-idle-time argument for {command}"
        ))
    })
}

pub(super) fn xclaim(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (key, name, consumer, now) = (&args[0], &args[1], &args[2], redis.read_clock());
    group(redis.view(), key, name)?;
    let least_idle = least_idle(&args[3], "XCLAIM")?;
    let ids: Vec<_> = args[4..]
        .iter()
        .map_while(|id| EntryId::parse(id).ok())
        .collect();
    let mut claim = Claim {
        consumer,
        at: now,
        count: None,
        just_id: false,
    };
    let (mut force, mut last) = (false, EntryId::MIN);
    let mut options = args[4 + ids.len()..].iter();
    while let Some(option) = options.next() {
        let unknown = || Refusal(format_smolstr!("ERR Unrecognized XCLAIM option '{option}'"));
        let mut value = || options.next().ok_or_else(unknown);
        match option.text().to_ascii_uppercase().as_str() {
            "FORCE" => force = true,
            "JUSTID" => claim.just_id = true,
            "IDLE" => claim.at = now.saturating_sub(integer(value()?)?),
            "TIME" => claim.at = integer(value()?)?,
            "RETRYCOUNT" => claim.count = Some(integer(value()?)?).filter(|count| *count >= 0),
            "LASTID" => last = EntryId::parse(value()?)?,
            _ => return Err(unknown()),
        }
    }
    if !(0..=now).contains(&claim.at) {
        claim.at = now;
    }
    edit_group(redis, key, name, |group, entries| {
        let (mut taken, mut wrote) = (Vec::new(), last > group.last_delivered);
        group.last_delivered = group.last_delivered.max(last);
        for id in ids {
            if !entries.contains_key(&id) {
                wrote |= group.pending.remove(&id).is_some();
            } else if group
                .pending
                .get(&id)
                .map_or(force, |sent| is_idle(sent, least_idle, now))
            {
                taken.push(claim.take(group, id, entries));
                wrote = true;
            }
        }
        let reply = Reply::List(taken);
        Edit { reply, wrote }
    })
}

pub(super) fn xautoclaim(redis: &mut Keyspace, args: &[Word]) -> Answer {
    /// It looks at no more than this many pending entries for each that it may take.
    const LOOKS_EACH: usize = 10;
    let (key, name, consumer, now) = (&args[0], &args[1], &args[2], redis.read_clock());
    let (least_idle, start) = (
        least_idle(&args[3], "XAUTOCLAIM")?,
        EntryId::parse_start(&args[4])?,
    );
    let mut claim = Claim {
        consumer,
        at: now,
        count: None,
        just_id: false,
    };
    let (mut count, mut options) = (100, args[5..].iter());
    while let Some(option) = options.next() {
        if option.is("JUSTID") {
            claim.just_id = true;
        } else if let (true, Some(most)) = (option.is("COUNT"), options.next()) {
            let most = most
                .as_int()
                .filter(|most| (1..=i64::MAX / 16).contains(most));
            count = most.ok_or(Refusal::new("ERR COUNT must be > 0"))? as usize;
        } else {
            return Err(Refusal::SYNTAX);
        }
    }
    group(redis.view(), key, name)?;
    edit_group(redis, key, name, |group, entries| {
        let ids: Vec<_> = group.pending.range(start..).map(|(id, _)| *id).collect();
        let (mut taken, mut deleted, mut cursor) = (Vec::new(), Vec::new(), EntryId::MIN);
        for (looked, id) in ids.into_iter().enumerate() {
            if taken.len() + deleted.len() == count || looked == count * LOOKS_EACH {
                cursor = id;
                break;
            }
            if !entries.contains_key(&id) {
                group.pending.remove(&id);
                deleted.push(id.reply());
            } else if is_idle(&group.pending[&id], least_idle, now) {
                taken.push(claim.take(group, id, entries));
            }
        }
        let wrote = !taken.is_empty() || !deleted.is_empty();
        let reply = Reply::List(vec![
            cursor.reply(),
            Reply::List(taken),
            Reply::List(deleted),
        ]);
        Edit { reply, wrote }
    })
}
