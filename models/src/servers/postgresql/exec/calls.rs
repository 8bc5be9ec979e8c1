//! The functions that the server answers: advisory locks, sequences, clocks and settings.

use smol_str::{SmolStr, format_smolstr};

use super::super::locks::{Lock, Tag};
use super::super::plan::{Advisory, Call};
use super::super::schema::Sequence;
use super::super::storage::Writer;
use super::super::types::{int, string};
use super::{Exec, Live, Result, Step};
use crate::custody::Change;
use crate::servers::database::races::Counter;
use crate::sql::eval::Outcome;
use crate::sql::sqlstate::{
    NOT_IN_PREREQUISITE_STATE, OUT_OF_RANGE, READ_ONLY, SEQUENCE_EXHAUSTED,
};
use crate::sql::tree::TableMode;
use crate::sql::{ErrorCode, Value};

/// What a function of the type `void` gives.
const VOID: Value = Value::Text(SmolStr::new_static(""));

impl Sequence {
    fn after(&self, (last, is_called): (i64, bool)) -> Result<i64> {
        let next = if is_called {
            last.checked_add(self.increment)
        } else {
            Some(last)
        };
        let first = if self.increment > 0 {
            self.limits.start()
        } else {
            self.limits.end()
        };
        next.filter(|next| self.limits.contains(next))
            .or(self.cycles.then_some(*first))
            .ok_or(SEQUENCE_EXHAUSTED)
    }
}

impl Exec<'_, '_> {
    pub(super) fn hosted(&self, call: Call, args: &[Value]) -> Outcome {
        let me = self.me();
        let step = match call {
            Call::StatementTime | Call::ClockTime if me.is_err() => {
                locklab_sim::watch::read_clock();
                return Ok(Value::DateTime(self.now));
            }
            Call::Advisory(_) if args[..args.len() - 1].iter().any(Value::is_null) => {
                return Ok(Value::Null);
            }
            Call::SetValue(_) | Call::SetConfig | Call::CurrentSetting
                if args.iter().any(Value::is_null) =>
            {
                return Err(ErrorCode::ODD_VALUE);
            }
            Call::Advisory(advisory)
                if advisory.ends_with_transaction
                    || !advisory.waits
                    || self.plan.calls.len() > 1
                    || self.plan.trusts_its_snapshot
                    || self.keeps_its_snapshot =>
            {
                self.act(|live, me| live.advisory(me, advisory, args).map(Step::Value))
            }
            _ => self
                .store
                .once(|live| live.answer(me?, call, args).map(Step::Value)),
        };
        match step? {
            Step::Value(value) => Ok(value),
            _ => unreachable!("a statement takes the same steps each time"),
        }
    }
}

impl Live<'_> {
    fn answer(&mut self, me: Writer, call: Call, args: &[Value]) -> Outcome {
        let by = self.run.call.by;
        if matches!(call, Call::NextValue(_) | Call::SetValue(_))
            && self.db.transaction(me.conn).state.is_read_only
        {
            return Err(READ_ONLY);
        }
        Ok(match call {
            Call::Advisory(advisory) => self.advisory(me, advisory, args)?,
            Call::UnlockAll => {
                self.db
                    .release(me.conn, Change::Released(by), |lock| lock.since.is_none());
                VOID
            }
            Call::NextValue(nth) => {
                let sequence = &self.db.schema.catalog.sequences[nth];
                let next = sequence.after(self.db.sequences[nth])?;
                let given = self.races.give(by, Counter::Key(nth), next);
                self.db.sequences[nth] = (
                    if sequence.increment > 0 {
                        given.max(next)
                    } else {
                        given.min(next)
                    },
                    true,
                );
                if self.db.is_probed {
                    let memory = &mut self.db.session(me.conn).memory;
                    memory.drawn.insert(nth, given);
                    memory.last_drawn = Some(nth);
                }
                given.into()
            }
            Call::CurrentValue(_) | Call::LastValue => {
                let memory = &self.db.session(me.conn).memory;
                let nth = if let Call::CurrentValue(nth) = call {
                    Some(nth)
                } else {
                    memory.last_drawn
                };
                (*nth
                    .and_then(|nth| memory.drawn.get(&nth))
                    .ok_or(NOT_IN_PREREQUISITE_STATE)?)
                .into()
            }
            Call::SetValue(nth) => {
                let (value, is_called) = (int(&args[0]), args.get(1).is_none_or(Value::is_true));
                if !self.db.schema.catalog.sequences[nth]
                    .limits
                    .contains(&value)
                {
                    return Err(OUT_OF_RANGE);
                }
                self.db.sequences[nth] = (value, is_called);
                if is_called && self.db.is_probed {
                    self.db.session(me.conn).memory.drawn.insert(nth, value);
                }
                value.into()
            }
            Call::Serial | Call::Random => {
                let given = self.races.give(by, Counter::Serial, self.db.serial + 1);
                self.db.serial = given.max(self.db.serial + 1);
                let given = given | i64::from(self.db.salt) << 32;
                let scattered = (given as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 11;
                if call == Call::Serial {
                    given.into()
                } else {
                    Value::from_double(scattered as f64 / (1_u64 << 53) as f64).into()
                }
            }
            Call::StatementTime | Call::ClockTime => {
                locklab_sim::watch::read_clock();
                Value::DateTime(if call == Call::ClockTime {
                    self.races.clock().into()
                } else {
                    self.run.started
                })
            }
            Call::SetConfig if !self.db.is_set_up => args[1].clone(),
            Call::SetConfig | Call::CurrentSetting => {
                let name = string(&args[0]).to_lowercase();
                if let [_, value, is_local] = args {
                    self.db
                        .set(me.conn, &name, Some(string(value)), is_local.is_true())?;
                }
                self.db.setting(me.conn, &name)?.into()
            }
        })
    }

    fn advisory(&mut self, me: Writer, how: Advisory, args: &[Value]) -> Outcome {
        let (tag, name) = match args {
            [key, Value::Text(name)] => (Tag::Advisory(int(key), None), name.clone()),
            [high, low, _] => (
                Tag::Advisory(int(high), Some(int(low))),
                format_smolstr!("({high}, {low})"),
            ),
            _ => (
                Tag::Advisory(int(&args[0]), None),
                format_smolstr!("{}", args[0]),
            ),
        };
        let mode = if how.is_shared {
            TableMode::Share
        } else {
            TableMode::Exclusive
        };
        if how.unlocks {
            let mut is_found = false;
            let is_the_first = |lock: &Lock| {
                (lock.tag, lock.mode, lock.since) == (tag, mode, None)
                    && !std::mem::replace(&mut is_found, true)
            };
            self.db
                .release(me.conn, Change::Released(self.run.call.by), is_the_first);
            if !is_found {
                self.db.note_failed_unlock(me.conn, tag);
            }
            return Ok(is_found.into());
        }
        let lock = Lock {
            tag,
            conn: me.conn,
            mode,
            since: how.ends_with_transaction.then_some(me.command),
            name,
        };
        // Its wait has ended with the lock.
        let is_held = self.run.has_waited || self.db.acquire(lock, how.waits)?;
        if is_held && !how.ends_with_transaction {
            self.db.note_session_lock(me.conn, tag);
        }
        Ok(if how.waits { VOID } else { is_held.into() })
    }
}
