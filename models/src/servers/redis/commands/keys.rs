//! Commands for keys of any type.

use smol_str::format_smolstr;

use super::integer;
use crate::servers::redis::store::{Millis, View};
use crate::servers::redis::{Answer, Keyspace, Refusal, Reply, Word};

/// One of the four ways to say when a key expires.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Expiry {
    unit: Millis,
    from_now: bool,
}

impl Expiry {
    pub const EX: Expiry = Expiry::new(1000, true);
    pub const PX: Expiry = Expiry::new(1, true);
    pub const EXAT: Expiry = Expiry::new(1000, false);
    pub const PXAT: Expiry = Expiry::new(1, false);

    const fn new(unit: Millis, from_now: bool) -> Expiry {
        Expiry { unit, from_now }
    }

    pub fn named(option: &Word) -> Option<Expiry> {
        [
            ("PX", Self::PX),
            ("EX", Self::EX),
            ("PXAT", Self::PXAT),
            ("EXAT", Self::EXAT),
        ]
        .into_iter()
        .find_map(|(name, expiry)| option.is(name).then_some(expiry))
    }

    fn deadline(self, amount: i64, now: Millis) -> Option<Millis> {
        (amount.checked_mul(self.unit)?).checked_add(if self.from_now { now } else { 0 })
    }

    /// SET and its kin take only an amount above zero.
    pub fn for_set(self, amount: &Word, now: Millis, command: &str) -> Result<Millis, Refusal> {
        let amount = integer(amount)?;
        (self.deadline(amount, now).filter(|_| amount > 0)).ok_or_else(|| invalid_time(command))
    }
}

fn invalid_time(command: &str) -> Refusal {
    Refusal(format_smolstr!(
        "ERR invalid expire time in '{command}' command"
    ))
}

pub(super) fn del(redis: &mut Keyspace, keys: &[Word]) -> Answer {
    Ok(Reply::count(
        keys.iter().filter(|key| redis.delete(key)).count(),
    ))
}

pub(super) fn exists(view: View, keys: &[Word]) -> Answer {
    Ok(Reply::count(
        keys.iter().filter_map(|key| view.entry(key)).count(),
    ))
}

pub(super) fn kind(view: View, args: &[Word]) -> Answer {
    let name = (view.entry(&args[0])).map_or("none", |entry| entry.value.kind());
    Ok(Reply::Status(name.into()))
}

pub(super) fn ttl(view: View, args: &[Word], unit: Millis) -> Answer {
    locklab_sim::watch::read_clock();
    Ok(Reply::Int(
        match view.entry(&args[0]).map(|entry| entry.expires) {
            None => -2,
            Some(None) => -1,
            Some(Some(last)) => (last - view.now).saturating_add(unit / 2) / unit,
        },
    ))
}

pub(super) fn persist(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let had_ttl = (redis.view().entry(&args[0])).is_some_and(|entry| entry.expires.is_some());
    if had_ttl {
        redis.set_expiry(&args[0], None);
    }
    Ok(Reply::flag(had_ttl))
}

pub(super) fn expire(redis: &mut Keyspace, args: &[Word], how: Expiry, command: &str) -> Answer {
    const CONDITIONS: [&str; 4] = ["NX", "XX", "GT", "LT"];
    let (key, options) = (&args[0], &args[2..]);
    if let Some(odd) =
        (options.iter()).find(|option| !CONDITIONS.iter().any(|name| option.is(name)))
    {
        return Err(Refusal(format_smolstr!("ERR Unsupported option {odd}")));
    }
    let [nx, xx, gt, lt] = CONDITIONS.map(|name| options.iter().any(|option| option.is(name)));
    if nx && (xx || gt || lt) {
        return Err(Refusal::new(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if gt && lt {
        return Err(Refusal::new(
            "ERR GT and LT options at the same time are not compatible",
        ));
    }
    let now = redis.now();
    let new = (how.deadline(integer(&args[1])?, now)).ok_or_else(|| invalid_time(command))?;
    let applies = redis
        .view()
        .entry(key)
        .is_some_and(|entry| match entry.expires {
            None => !xx && !gt,
            Some(old) => !nx && (!gt || new > old) && (!lt || new < old),
        });
    if applies {
        expire_at(redis, key, new);
    }
    Ok(Reply::flag(applies))
}

pub(super) fn expire_at(redis: &mut Keyspace, key: &Word, last: Millis) {
    if last <= redis.now() {
        redis.delete(key);
    } else {
        redis.set_expiry(key, Some(last));
    }
}

/// Returns whether it did. The TTL goes along.
fn duplicate(redis: &mut Keyspace, source: &Word, target: &Word, replaces: bool) -> bool {
    let may_write = replaces || redis.view().entry(target).is_none();
    let Some(entry) = redis.view().entry(source).filter(|_| may_write).cloned() else {
        return false;
    };
    redis.put(target, entry.value, entry.expires);
    true
}

/// Replies as RENAMENX does.
pub(super) fn rename(redis: &mut Keyspace, args: &[Word], replaces: bool) -> Answer {
    let (source, target) = (&args[0], &args[1]);
    redis.view().entry(source).ok_or(Refusal::NO_SUCH_KEY)?;
    let moves = source != target && duplicate(redis, source, target, replaces);
    Ok(Reply::flag(moves && redis.delete(source)))
}

pub(super) fn copy(redis: &mut Keyspace, args: &[Word]) -> Answer {
    let (source, target, options) = (&args[0], &args[1], &args[2..]);
    if !options.iter().all(|option| option.is("REPLACE")) {
        return Err(Refusal::SYNTAX);
    }
    if source == target {
        return Err(Refusal::new(
            "ERR source and destination objects are the same",
        ));
    }
    Ok(Reply::flag(duplicate(
        redis,
        source,
        target,
        !options.is_empty(),
    )))
}

pub(super) fn time(view: View, _: &[Word]) -> Answer {
    locklab_sim::watch::read_clock();
    let parts = [view.micros / 1_000_000, view.micros % 1_000_000];
    Ok(Reply::words(&parts.map(Word::from)))
}
