//! Named locks: GET_LOCK and its kin. They belong to sessions and know nothing of transactions.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use locklab_sim::Call;
use smol_str::{SmolStr, StrExt};

use super::innodb::transaction::TrxId;
use super::server::{Cx, Mysql};
use super::session::Activity;
use super::{ErrorCode, Query, Value};
use crate::custody::{Change, Custody};
use crate::sql::tree::NamedLockCall;

const NAME_CHARS_MAX: usize = 64;

/// By name in lower case.
pub type NamedLocks = BTreeMap<SmolStr, NamedLock>;

#[derive(Clone, Debug)]
pub struct NamedLock {
    /// As its holder spelled it.
    pub name: SmolStr,
    pub holder: TrxId,
    pub count: u64,
    pub waiting: VecDeque<TrxId>,
}

fn lock_name(value: &Value) -> Result<SmolStr, ErrorCode> {
    match value.to_text() {
        Some(name) if name.chars().count() > NAME_CHARS_MAX => Err(ErrorCode::LOCK_NAME_TOO_LONG),
        Some(name) if !name.is_empty() => Ok(name),
        _ => Err(ErrorCode::WRONG_LOCK_NAME),
    }
}

impl Mysql {
    /// Returns `None` if the session now waits.
    pub(super) fn named_lock(
        &mut self,
        id: TrxId,
        (call, query): (Call, &Query),
        function: NamedLockCall,
        args: &[Value],
        cx: &mut Cx<'_>,
    ) -> Result<Option<Value>, ErrorCode> {
        let released = Change::Released(call.by);
        if function == NamedLockCall::ReleaseAll {
            return Ok(Some(
                Value::Int(self.release_names(id, released, cx) as i64),
            ));
        }
        let name = lock_name(&args[0])?;
        let key = name.to_lowercase_smolstr();
        let answer = match (function, self.named.get_mut(&key)) {
            (NamedLockCall::Get, None) => {
                self.hold_name(id, call, key, name, VecDeque::new(), cx);
                true
            }
            (NamedLockCall::Get, Some(lock)) if lock.holder == id => {
                lock.count += 1;
                true
            }
            (NamedLockCall::Get, Some(_)) => match args[1].rounded() {
                0 => false,
                seconds => {
                    self.await_name(id, (call, query), key, name, seconds, cx)?;
                    return Ok(None);
                }
            },
            (NamedLockCall::IsFree, lock) => lock.is_none(),
            (_, None) => return Ok(Some(Value::Null)),
            (NamedLockCall::IsUsed, Some(&mut NamedLock { holder, .. })) => {
                return Ok(Some(self.connection_id(holder).into()));
            }
            (_, Some(lock)) if lock.holder != id => false,
            (_, Some(lock)) => {
                lock.count -= 1;
                if lock.count == 0 {
                    self.session_mut(id).names.retain(|held| *held != key);
                    self.pass_name_on(key, released, cx);
                }
                true
            }
        };
        Ok(Some(answer.into()))
    }

    fn hold_name(
        &mut self,
        holder: TrxId,
        call: Call,
        key: SmolStr,
        name: SmolStr,
        waiting: VecDeque<TrxId>,
        cx: &mut Cx<'_>,
    ) {
        cx.note(Custody {
            name: name.clone(),
            change: Change::Taken(call.by),
        });
        self.session_mut(holder).names.push(key.clone());
        self.named.insert(
            key,
            NamedLock {
                name,
                holder,
                count: 1,
                waiting,
            },
        );
    }

    fn await_name(
        &mut self,
        id: TrxId,
        (call, query): (Call, &Query),
        key: SmolStr,
        name: SmolStr,
        seconds: i64,
        cx: &mut Cx<'_>,
    ) -> Result<(), ErrorCode> {
        let holder_of = |key: &SmolStr| self.named.get(key).map(|lock| lock.holder);
        let next = |holder: &TrxId| match &self.session(*holder).activity {
            Activity::AwaitingName { key, .. } => holder_of(key),
            _ => None,
        };
        let closes_a_cycle =
            std::iter::successors(holder_of(&key), next).any(|holder| holder == id);
        self.session_mut(id).activity = Activity::AwaitingName {
            call,
            query: Box::new(query.clone()),
            key: key.clone(),
            name,
        };
        if closes_a_cycle {
            cx.note(self.cycle(id));
            self.session_mut(id).activity = Activity::default();
            return Err(ErrorCode::NAMED_LOCK_DEADLOCK);
        }
        if let Some(lock) = self.named.get_mut(&key) {
            lock.waiting.push_back(id);
        }
        // A negative timeout has no limit.
        self.set_timer(id, u64::try_from(seconds).ok().map(Duration::from_secs), cx);
        Ok(())
    }

    pub(super) fn stop_awaiting_name(&mut self, id: TrxId, key: &SmolStr) {
        if let Some(lock) = self.named.get_mut(key)
            && let Some(at) = lock.waiting.iter().position(|waiter| *waiter == id)
        {
            lock.waiting.remove(at);
        }
    }

    /// Frees all of a session's names, and tells how many times they were held.
    pub(super) fn release_names(&mut self, id: TrxId, change: Change, cx: &mut Cx<'_>) -> u64 {
        let mut keys = std::mem::take(&mut self.session_mut(id).names);
        keys.sort();
        keys.into_iter()
            .map(|key| self.pass_name_on(key, change, cx))
            .sum()
    }

    fn pass_name_on(&mut self, key: SmolStr, change: Change, cx: &mut Cx<'_>) -> u64 {
        let Some(mut lock) = self.named.remove(&key) else {
            return 0;
        };
        cx.note(Custody {
            name: lock.name,
            change,
        });
        if let Some(next) = lock.waiting.pop_front()
            && let Activity::AwaitingName {
                call, query, name, ..
            } = std::mem::take(&mut self.session_mut(next).activity)
        {
            self.hold_name(next, call, key, name, lock.waiting, cx);
            self.answer_named(next, call, *query, Value::Int(1), cx);
        }
        lock.count
    }
}
