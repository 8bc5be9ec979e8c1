//! The steps that come in pairs: `lock` and `unlock`, `begin` and `commit`.

use std::time::Duration;

use locklab_models::clients::{Isolation, Propagation};
use locklab_models::flow::{Action, Begin, LockStep, Variable};
use locklab_models::settings::{self, Setting};

use super::super::flaw::{At, Flaw};
use super::super::outline::Starts;
use super::super::syntax::{Names, Scalar, Step, Text};
use super::super::{LEASE_DEFAULT, WAIT_DEFAULT};
use super::Compiler;
use crate::base::Error;
use crate::design::locks::{LOCAL_LOCK, LOCKS, LockEntry, WITHOUT_A_LEASE};

pub(super) fn entry(name: &str) -> Result<&'static LockEntry, Error> {
    let all = || LOCKS.iter().chain([&LOCAL_LOCK]);
    let found = all().find(|entry| entry.name.eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| Error::unknown("lock", name, all().map(|entry| entry.name)))
}

impl<'a> Compiler<'a, '_> {
    /// A step's own value, or else that of `[settings]`.
    fn term(
        &self,
        own: &Option<At<Scalar>>,
        setting: &Setting<'_, Duration>,
    ) -> Result<Option<Duration>, Flaw> {
        let fallback = self
            .source
            .file
            .settings
            .iter()
            .find(|(key, _)| ***key == setting.name);
        self.optional(
            &own.clone().or(fallback.map(|(_, value)| value.clone())),
            setting.parse,
        )
    }

    pub(super) fn lock(&mut self, written: &'a At<Step>, name: &Text) -> Result<Action, Flaw> {
        let mut named = entry(name)
            .map_err(|error| name.flaw(format!("{error} `locklab list` explains them all")))?;
        let key = written
            .key
            .as_ref()
            .ok_or_else(|| written.flaw("a lock step needs a `key`"))?;
        let (wait, lease) = (
            self.term(&written.wait, &settings::WAIT)?,
            self.term(&written.lease, &settings::LEASE)?,
        );
        if lease.is_none() && named.name == "redisson" {
            return Err(written.flaw("`redisson` needs a `lease`. For tryLock without one, the lock is `redisson-watchdog`"));
        }
        if written.lease.is_some() && named.name == "redisson-watchdog" {
            // Redisson starts no watchdog for a lock that is given a lease.
            named = entry("redisson").expect("it is in the catalogue");
        }
        if let Some((_, renewed)) = WITHOUT_A_LEASE
            .iter()
            .find(|(name, _)| lease.is_none() && *name == named.name)
        {
            named = renewed;
        }
        let mut step = LockStep {
            pair: self.pairs.lock((key, self.site_id()))?,
            locker: self.locker(named)?,
            key: self
                .names
                .template(key)
                .map_err(|complaint| key.flaw(complaint))?,
            wait: wait.unwrap_or(WAIT_DEFAULT),
            lease: lease.unwrap_or(LEASE_DEFAULT),
            is_for_one_process: !named.is_shared
                && self.has_a_shared_lock
                && self.source.strategy.is_none(),
            into: None,
        };
        step.into = self.only_variable(written, "a lock sets one variable: whether it was got")?;
        if let Some(profile) = step.locker.map(|nth| self.needs.locks[nth].1.profile()) {
            let given = |setting| {
                if self.source.is_built_in {
                    Ok(None)
                } else {
                    self.plan.settings.optional(setting)
                }
            };
            if profile.waits {
                step.wait = given(&settings::WAIT)?.unwrap_or(step.wait);
            }
            if profile.leases {
                step.lease = given(&settings::LEASE)?.unwrap_or(step.lease);
                self.plan.expect_lease(step.lease);
            }
            self.plan.allow_for(step.wait * u32::from(profile.waits));
            if profile.released_inside && !self.source.is_built_in {
                self.released_inside.push(step.pair);
            }
        }
        Ok(Action::Lock(step))
    }

    /// That of `into`, for a step that sets no more than one.
    pub(super) fn only_variable(
        &mut self,
        written: &Step,
        complaint: &str,
    ) -> Result<Option<Variable>, Flaw> {
        let declare = |into: &At<Names>| match &**into {
            Names::One(name) => self.names.declare(name).map_err(|why| into.flaw(why)),
            Names::Several(_) => Err(into.flaw(complaint)),
        };
        written.into.as_ref().map(declare).transpose()
    }

    fn locker(&mut self, named: &'static LockEntry) -> Result<Option<usize>, Flaw> {
        let locks = &mut self.needs.locks;
        if let Some(known) = locks.iter().position(|(name, _)| *name == named.name) {
            return Ok(Some(known));
        }
        let Some(lock) = self
            .source
            .strategy
            .clone()
            .map_or_else(|| (named.make)(self.plan.settings), Ok)?
        else {
            return Ok(None);
        };
        locks.push((named.name, lock));
        Ok(Some(locks.len() - 1))
    }

    pub(super) fn unlock(&mut self, key: &'a Text) -> Result<Action, Flaw> {
        let pair = self.pairs.unlock(key)?;
        self.unlocks.push(pair);
        if let Some(opener) = self.pairs.opener(pair) {
            self.close(opener);
        }
        let key = self
            .names
            .template(key)
            .map_err(|complaint| key.flaw(complaint))?;
        Ok(Action::Unlock { pair, key })
    }

    pub(super) fn begin(&mut self, written: &Step, text: &'a Text) -> Result<Action, Flaw> {
        let propagation = self.source.params.parse(text, Propagation::parse)?;
        let mut begin = Begin::new(
            self.pairs.begin(
                (text, self.site_id()),
                propagation,
                written.condition.is_some(),
            )?,
            propagation,
        );
        begin.isolation = self.optional(&written.isolation, Isolation::parse)?;
        let outer = self.site().transaction;
        let may_be_first = outer.is_none_or(|outer| self.needs.outline[outer].is_conditional);
        self.site().isolation = begin.isolation;
        self.site().starts = match propagation {
            Propagation::RequiresNew => Starts::Always,
            Propagation::Required | Propagation::Nested if may_be_first => Starts::UnlessInOne,
            _ => Starts::Never,
        };
        self.plan.use_transactions()?;
        if begin.isolation.is_none() {
            self.plan.isolation()?;
        }
        begin.is_read_only = written.read_only == Some(true);
        begin.timeout = self.optional(&written.timeout, settings::positive_duration)?;
        for (kinds, rolls_back) in [
            (&written.rollback_for, true),
            (&written.no_rollback_for, false),
        ] {
            for kind in kinds.iter().flatten() {
                begin.rules.push((self.error_kind(kind)?, rolls_back));
            }
        }
        Ok(Action::Begin(begin))
    }

    pub(super) fn commit(&mut self, written: &Step, flag: &At<bool>) -> Result<Action, Flaw> {
        if !**flag {
            return Err(flag.flaw(
                "`commit` is always true. To roll back, put a `throw` or a `refuse_if` before it",
            ));
        }
        let begun = self.pairs.commit(written.condition.is_some());
        let (begin, depth) =
            begun.ok_or_else(|| flag.flaw("this `commit` matches no `begin` of its method"))?;
        self.close(begin);
        Ok(Action::Commit { depth })
    }
}
