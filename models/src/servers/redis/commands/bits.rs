//! Commands for parts of a string: its bytes and its bits.

use std::ops::Range;

use super::integer;
use crate::servers::redis::store::View;
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

const REDIS_STRING_MAX: usize = 512 << 20;
/// One short command can ask for a string of any length.
const PADDED_MAX: usize = 32 << 20;

/// Lends out a string's bytes. A missing key has none.
fn read<T>(view: View, key: &Word, read: impl FnOnce(&[u8]) -> T) -> Result<T, Refusal> {
    Ok(view.text(key)?.unwrap_or(&"".into()).with_bytes(read))
}

/// A copy of a string, with zeros added to make it at least `len` long.
fn padded(view: View, key: &Word, len: usize) -> Result<Vec<u8>, Refusal> {
    let mut bytes = read(view, key, <[u8]>::to_vec)?;
    if len > REDIS_STRING_MAX {
        return Err(Refusal::new(
            "ERR string exceeds maximum allowed size (proto-max-bulk-len)",
        ));
    }
    if len > PADDED_MAX {
        return Err(Refusal::beyond_the_model(format_args!(
            "the Redis model takes no offset beyond {} MiB",
            PADDED_MAX >> 20
        )));
    }
    view.work.spend(bytes.len().max(len))?;
    bytes.resize(bytes.len().max(len), 0);
    Ok(bytes)
}

/// Unlike a list's places, a `last` that lies before the start stands for the first place.
fn span(first: i64, last: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let from_start = |place: i64| {
        if place < 0 {
            (place + len).max(0)
        } else {
            place
        }
    };
    let end = from_start(last).min(len - 1) + 1;
    from_start(first).min(end) as usize..end as usize
}

pub(super) fn getrange(view: View, args: &[Word]) -> Answer {
    let (first, last) = (integer(&args[1])?, integer(&args[2])?);
    let part = read(view, &args[0], |bytes| match first < 0 && first > last {
        true => Word::from(""),
        false => Word::from(&bytes[span(first, last, bytes.len())]),
    })?;
    view.work.spend(part.stored_len())?;
    Ok(Reply::from(&part))
}

pub(super) fn setrange(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let offset =
        usize::try_from(integer(&args[1])?).or(Err(Refusal::new("ERR offset is out of range")))?;
    let patch = args[2].with_bytes(<[u8]>::to_vec);
    if patch.is_empty() {
        return read(redis.view(), &args[0], |bytes| Reply::count(bytes.len()));
    }
    let mut bytes = padded(redis.view(), &args[0], offset + patch.len())?;
    bytes[offset..][..patch.len()].copy_from_slice(&patch);
    redis.amend(&args[0], bytes[..].into());
    Ok(Reply::count(bytes.len()))
}

fn bit_offset(word: &Word) -> Result<usize, Refusal> {
    let offset = word.as_int().and_then(|offset| u32::try_from(offset).ok());
    let refusal = Refusal::new("ERR bit offset is not an integer or out of range");
    Ok(offset.ok_or(refusal)? as usize)
}

/// The first bit of a byte is its highest. `None` is beyond the string.
fn bit(bytes: &[u8], offset: usize) -> Option<bool> {
    bytes
        .get(offset / 8)
        .map(|byte| byte & 0x80 >> (offset % 8) != 0)
}

pub(super) fn getbit(view: View, args: &[Word]) -> Answer {
    let offset = bit_offset(&args[1])?;
    read(view, &args[0], |bytes| {
        Reply::flag(bit(bytes, offset) == Some(true))
    })
}

pub(super) fn setbit(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (key, offset) = (&args[0], bit_offset(&args[1])?);
    let Some(new @ (0 | 1)) = args[2].as_int() else {
        return Err(Refusal::new("ERR bit is not an integer or out of range"));
    };
    let old = read(redis.view(), key, |bytes| bit(bytes, offset))?;
    if old != Some(new == 1) {
        let (mut bytes, mask) = (
            padded(redis.view(), key, offset / 8 + 1)?,
            0x80 >> (offset % 8),
        );
        bytes[offset / 8] = bytes[offset / 8] & !mask | (mask * new as u8);
        redis.amend(key, bytes[..].into());
    }
    Ok(Reply::flag(old == Some(true)))
}

/// How many bits the places of a range stand for.
fn unit(word: Option<&Word>) -> Result<usize, Refusal> {
    match word {
        Some(unit) if unit.is("BIT") => Ok(1),
        Some(unit) if !unit.is("BYTE") => Err(Refusal::SYNTAX),
        _ => Ok(8),
    }
}

/// The offsets of the bits in a range, which the caller will look at.
fn bit_span(
    view: View,
    (first, last, unit): (i64, i64, usize),
    bytes: &[u8],
) -> Result<Range<usize>, Refusal> {
    let places = span(first, last, bytes.len() * 8 / unit);
    view.work.spend(places.len() * unit / 2)?;
    Ok(places.start * unit..places.end * unit)
}

pub(super) fn bitcount(view: View, args: &[Word]) -> Answer {
    let Some(text) = view.text(&args[0])? else {
        return Ok(Reply::Int(0));
    };
    let range = match &args[1..] {
        [] => (0, -1, 8),
        [first, last] | [first, last, _] => match (integer(first)?, integer(last)?) {
            (first @ ..0, last) if first > last => return Ok(Reply::Int(0)),
            (first, last) => (first, last, unit(args.get(3))?),
        },
        _ => return Err(Refusal::SYNTAX),
    };
    text.with_bytes(|bytes| {
        let ones = bit_span(view, range, bytes)?.filter(|at| bit(bytes, *at) == Some(true));
        Ok(Reply::count(ones.count()))
    })
}

pub(super) fn bitpos(view: View, args: &[Word]) -> Answer {
    let wanted = match integer(&args[1])? {
        wanted @ (0 | 1) => wanted == 1,
        _ => return Err(Refusal::new("ERR The bit argument must be 1 or 0.")),
    };
    let Some(text) = view.text(&args[0])? else {
        return Ok(Reply::Int(-i64::from(wanted)));
    };
    if args.len() > 5 {
        return Err(Refusal::SYNTAX);
    }
    let (first, unit) = (args.get(2).map_or(Ok(0), integer)?, unit(args.get(4))?);
    let last = args.get(3).map(integer).transpose()?;
    text.with_bytes(|bytes| {
        let offsets = bit_span(view, (first, last.unwrap_or(-1), unit), bytes)?;
        // With no end given, zeros follow the string.
        let beyond = (!wanted && last.is_none() && !offsets.is_empty()).then_some(offsets.end);
        let found = offsets
            .into_iter()
            .find(|at| bit(bytes, *at) == Some(wanted));
        Ok(found.or(beyond).map_or(Reply::Int(-1), Reply::count))
    })
}
