//! What each connection did, as calls with shapes. What the model cannot run is marked as left out.

use std::sync::LazyLock;

use regex::Regex;

use super::logs::{Begin, Event, Position};
use super::named_locks::{OF_A_TRANSACTION, named_lock};
use super::sessions::Burst;
use super::shape::{Call, LockKind, Shapes, Unusable};
use super::words::pattern;

#[derive(Clone)]
pub(super) enum Action {
    Begin(Begin),
    Commit,
    Rollback,
    Call(Call),
    Lock(Call),
    /// With the call of its lock.
    Unlock(Call),
}

/// One action, and where the log has it.
#[derive(Clone)]
pub(super) struct Op {
    pub at: Position,
    pub action: Action,
}

impl Op {
    /// Its statement or command. A lock is none.
    pub fn call(&self) -> Option<&Call> {
        match &self.action {
            Action::Call(call) => Some(call),
            _ => None,
        }
    }
}

/// A [`Burst`], resolved.
pub(super) struct Timeline {
    pub ops: Vec<Op>,
    pub is_whole_connection: bool,
}

/// A lock, from when it was got until it was released.
pub(super) struct Hold {
    pub lock: Call,
    pub from: Position,
    pub until: Position,
}

/// Resolves a burst. A named lock that has a connection to itself goes to `holds`.
pub(super) fn resolve(
    burst: Burst,
    shapes: &mut Shapes<'_>,
    holds: &mut Vec<Hold>,
    unusable: &mut Vec<Unusable>,
) -> Timeline {
    static READ: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?is)^(\s|\(|/\*.*?\*/)*(select|set)\b"));
    let mut ops: Vec<Op> = Vec::new();
    // Each with its name, and the place in `ops` where it was asked for.
    let mut asked: Vec<(String, usize, Op)> = Vec::new();
    // The locks that end with the open transaction, if there is one.
    let mut until_its_end: Option<Vec<Call>> = None;
    for (at, event) in burst.records {
        if let Event::Begin(_) | Event::Commit | Event::Rollback = event {
            let next = matches!(event, Event::Begin(_)).then(Vec::new);
            let held = std::mem::replace(&mut until_its_end, next).unwrap_or_default();
            ops.extend(held.into_iter().rev().map(|lock| Op {
                at,
                action: Action::Unlock(lock),
            }));
        }
        let action = match event {
            Event::Begin(begin) => Action::Begin(begin),
            Event::Commit => Action::Commit,
            Event::Rollback => Action::Rollback,
            Event::Sql(ref text) if let Some(named) = named_lock(text) => {
                let kind = LockKind {
                    name: named.name,
                    lease_millis: None,
                    wait_seconds: named.wait_seconds,
                    may_have_a_lease: false,
                };
                if named.name == OF_A_TRANSACTION {
                    if let (Some(held), Ok(lock)) =
                        (&mut until_its_end, shapes.lock(kind, &named.key))
                        && !held
                            .iter()
                            .any(|own| own.is_like(&lock) && own.values == lock.values)
                    {
                        held.push(lock.clone());
                        ops.push(Op {
                            at,
                            action: Action::Lock(lock),
                        });
                    }
                    continue;
                }
                let earlier = asked
                    .iter()
                    .position(|(name, ..)| *name == named.key)
                    .map(|nth| asked.remove(nth));
                if named.takes {
                    let lock = shapes.lock(kind, &named.key);
                    asked.extend(lock.map(|lock| {
                        (
                            named.key,
                            ops.len(),
                            Op {
                                at,
                                action: Action::Lock(lock),
                            },
                        )
                    }));
                    continue;
                }
                let Some((_, place, taking)) = earlier else {
                    continue;
                };
                let Action::Lock(lock) = taking.action.clone() else {
                    continue;
                };
                if ops[place..].iter().all(|op| op.call().is_none()) {
                    holds.push(Hold {
                        lock,
                        from: taking.at,
                        until: at,
                    });
                    continue;
                }
                ops.insert(place, taking);
                for (_, later, other) in &mut asked {
                    *later += usize::from(other.at > ops[place].at);
                }
                Action::Unlock(lock)
            }
            Event::Sql(text) => match shapes.sql(&text) {
                Ok(call) => Action::Call(call),
                Err(cause) => {
                    let writes = !READ.is_match(&text) || !text.to_lowercase().contains("from");
                    unusable.push(Unusable {
                        at,
                        text,
                        cause,
                        writes,
                    });
                    Action::Call(shapes.left_out(&unusable[unusable.len() - 1]))
                }
            },
            Event::Connect | Event::Quit | Event::Redis(_) => continue,
        };
        ops.push(Op { at, action });
    }
    Timeline {
        ops,
        is_whole_connection: burst.is_whole_connection,
    }
}
