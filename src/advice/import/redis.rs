//! Finds the locks in MONITOR's output. A script is known by the commands that it ran, so neither its
//! text nor its version matters.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::logs::{Event, Position, Record};
use super::shape::{LockKind, Shapes, Unusable};
use super::timeline::{Action, Hold, Op};

const KEPT_BYTES_MAX: usize = 32 << 20;
/// The lease that Redisson's watchdog renews.
const WATCHDOG_MILLIS: u64 = 30_000;
const CHATTER: [&str; 24] = [
    "PING",
    "AUTH",
    "HELLO",
    "CLIENT",
    "SELECT",
    "INFO",
    "CONFIG",
    "COMMAND",
    "QUIT",
    "SCRIPT",
    "CLUSTER",
    "ECHO",
    "TIME",
    "SUBSCRIBE",
    "UNSUBSCRIBE",
    "PSUBSCRIBE",
    "PUNSUBSCRIBE",
    "PUBLISH",
    "WAIT",
    "WAITAOF",
    "READONLY",
    "ROLE",
    "FLUSHALL",
    "FLUSHDB",
];

struct Command {
    at: Position,
    client: SmolStr,
    /// The first is in upper case.
    words: Vec<String>,
    /// A script has just read its key.
    follows_a_get: bool,
}

impl Command {
    fn is_in_a_script(&self) -> bool {
        self.client == "lua"
    }

    fn key(&self) -> &str {
        let is_a_script = self.words[0].starts_with("EVAL");
        self.words
            .get(if is_a_script { 3 } else { 1 })
            .map_or("", String::as_str)
    }

    /// By how much it changes the count of a Redisson lock's owner, who is a UUID and a thread.
    fn entries(&self) -> Option<i64> {
        let [name, _, owner, by] = &self.words[..] else {
            return None;
        };
        let is_an_owner = owner
            .split_once(':')
            .is_some_and(|(client, _)| client.len() == 36);
        by.parse().ok().filter(|_| {
            self.is_in_a_script() && is_an_owner && (name == "HINCRBY" || name == "HSET")
        })
    }

    fn deletes(&self) -> bool {
        self.words[0] == "DEL" || self.words[0] == "UNLINK"
    }

    fn sets_if_absent(&self) -> bool {
        // As Spring Integration's script does. Only the key's name tells that from a change of data.
        let has_checked = self.follows_a_get && self.key().to_lowercase().contains("lock");
        self.words[0] == "SETNX"
            || self.words[0] == "SET" && has_checked
            || self.words[0] == "SET"
                && self
                    .words
                    .iter()
                    .skip(3)
                    .any(|word| word.eq_ignore_ascii_case("NX"))
    }

    /// The time to live that it gives, in milliseconds.
    fn lease(&self) -> Option<u64> {
        let after = |option: &str| {
            let mut rest = self
                .words
                .iter()
                .skip_while(|word| !word.eq_ignore_ascii_case(option));
            rest.nth(if option.len() == 2 { 1 } else { 2 })?
                .parse::<u64>()
                .ok()
        };
        let seconds = after("EX")
            .or(after("EXPIRE"))
            .map(|seconds| seconds.saturating_mul(1000));
        after("PX").or(after("PEXPIRE")).or(seconds)
    }
}

/// The start of MONITOR's output, without its chatter.
#[derive(Default)]
pub(super) struct Commands {
    commands: Vec<Command>,
    bytes: usize,
}

/// What the commands come to.
#[derive(Default)]
pub(super) struct Traffic {
    pub holds: Vec<Hold>,
    /// The commands that belong to no lock, each with its client.
    pub others: Vec<(SmolStr, Op)>,
}

struct Held {
    from: Position,
    name: &'static str,
    lease: Option<u64>,
    entries: i64,
}

impl Commands {
    pub fn add(&mut self, Record { at, session, event }: Record) {
        let Event::Redis(mut words) = event else {
            return;
        };
        words[0].make_ascii_uppercase();
        let follows_a_get = self.commands.last().is_some_and(|last| {
            last.is_in_a_script() && last.words[0] == "GET" && last.words.get(1) == words.get(1)
        });
        let command = Command {
            at,
            follows_a_get: follows_a_get && session == "lua",
            client: session,
            words,
        };
        if self.bytes < KEPT_BYTES_MAX
            && !CHATTER.contains(&command.words[0].as_str())
            && !command.key().contains("redisson_")
        {
            self.bytes += command
                .words
                .iter()
                .map(|word| word.len() + 32)
                .sum::<usize>();
            self.commands.push(command);
        }
    }

    /// The times of the first and the last command.
    pub fn span(&self) -> Option<(i64, i64)> {
        Some((
            self.commands.first()?.at.time,
            self.commands.last()?.at.time,
        ))
    }

    pub fn shift(&mut self, micros: i64) {
        for command in &mut self.commands {
            command.at.time += micros;
        }
    }

    pub fn times(&self) -> impl Iterator<Item = i64> {
        self.commands.iter().map(|command| command.at.time)
    }

    /// Redisson's keys, and those that are set if absent and also deleted.
    fn lock_keys(&self) -> BTreeSet<&str> {
        let deleted = self.commands.iter().filter(|command| command.deletes());
        let deleted: BTreeSet<_> = deleted.map(Command::key).collect();
        let takes = |command: &&Command| {
            command.entries().is_some()
                || command.sets_if_absent() && deleted.contains(command.key())
        };
        self.commands
            .iter()
            .filter(takes)
            .map(Command::key)
            .collect()
    }

    pub fn traffic(&self, shapes: &mut Shapes<'_>, unusable: &mut Vec<Unusable>) -> Traffic {
        let (lock_keys, mut traffic) = (self.lock_keys(), Traffic::default());
        let (mut held, mut modes) = (BTreeMap::<&str, Held>::new(), BTreeMap::new());
        for command in &self.commands {
            let (at, key) = (command.at, command.key());
            if !lock_keys.contains(key) {
                if command.is_in_a_script() {
                    continue;
                }
                let call = match command.words[0].starts_with("EVAL") {
                    true => Err("a script that is no lock's; add it as a `lua` step".to_owned()),
                    false => shapes.redis(&command.words),
                };
                let action = Action::Call(call.unwrap_or_else(|cause| {
                    let text = format!("{} {key}", command.words[0]);
                    unusable.push(Unusable {
                        at,
                        text,
                        cause,
                        writes: true,
                    });
                    shapes.left_out(&unusable[unusable.len() - 1])
                }));
                traffic
                    .others
                    .push((command.client.clone(), Op { at, action }));
                continue;
            }
            if let [name, _, field, mode] = &command.words[..]
                && name == "HSET"
                && field == "mode"
            {
                modes.insert(
                    key,
                    if mode == "read" {
                        "redisson-read"
                    } else {
                        "redisson-write"
                    },
                );
            }
            let has_expired = |hold: &Held| {
                hold.lease
                    .is_some_and(|lease| (at.time - hold.from.time) as u64 / 1000 > lease)
            };
            if command.sets_if_absent() && held.get(key).is_none_or(has_expired) {
                let name = if command.lease().is_some() {
                    "setnx"
                } else {
                    "setnx-then-expire"
                };
                held.insert(
                    key,
                    Held {
                        from: at,
                        name,
                        lease: command.lease(),
                        entries: 1,
                    },
                );
            } else if let Some(entries) = command
                .entries()
                .filter(|by| *by > 0 || held.contains_key(key))
            {
                held.entry(key)
                    .or_insert(Held {
                        from: at,
                        name: modes.get(key).copied().unwrap_or("redisson"),
                        lease: None,
                        entries: 0,
                    })
                    .entries += entries;
            }
            let Some(hold) = held.get_mut(key) else {
                continue;
            };
            hold.lease = hold.lease.or(command.lease());
            if command.deletes() || hold.entries == 0 {
                let (name, lease_millis) = match (hold.name, hold.lease) {
                    ("redisson", Some(WATCHDOG_MILLIS)) => ("redisson-watchdog", None),
                    (name @ ("redisson-read" | "redisson-write"), Some(WATCHDOG_MILLIS)) => {
                        (name, None)
                    }
                    ("setnx", lease) if !command.follows_a_get => ("setnx-bare-delete", lease),
                    other => other,
                };
                let lock = shapes.lock(
                    LockKind {
                        name,
                        lease_millis,
                        wait_seconds: None,
                        may_have_a_lease: hold.lease != lease_millis,
                    },
                    key,
                );
                traffic.holds.extend(lock.map(|lock| Hold {
                    lock,
                    from: hold.from,
                    until: at,
                }));
                held.remove(key);
            }
        }
        traffic
    }
}
