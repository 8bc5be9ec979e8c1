//! Applies the settings and the strategy to a built-in workload's file.

use std::collections::BTreeMap;
use std::sync::Arc;

use locklab_models::servers::database::Dialect;
use locklab_models::settings::{self, Settings};
use locklab_models::{AnyWorkload, Placement, Plan, PlanError, Profile};

use super::draft::{Draft, WorkloadEntry};
use crate::base::Error;
use crate::design::locks::LOCKS;
use crate::design::scenario::syntax::{File, Scalar};
use crate::design::scenario::{Outline, Planning, Strategy, rewrite};

/// A lock that a draft's steps take.
struct Locking<'a> {
    name: &'a str,
    profile: Option<Profile>,
}

/// A definition of a built-in file, which is written for MySQL, with its indexes as statements of their own.
fn for_postgresql(sql: &str) -> Vec<String> {
    let mut table = sql
        .replace("BIGINT AUTO_INCREMENT", "BIGSERIAL")
        .replace("UNIQUE KEY uk_member", "CONSTRAINT uk_member UNIQUE");
    let (name, mut indexes) = (sql.split(' ').nth(2).unwrap_or_default(), Vec::new());
    while let Some((before, (key, after))) = table
        .split_once(", KEY ")
        .and_then(|(before, rest)| Some((before, rest.split_once(')')?)))
    {
        indexes.push(format!(
            "CREATE INDEX {})",
            key.replacen(' ', &format!(" ON {name} "), 1)
        ));
        table = [before, after].concat();
    }
    [vec![table], indexes].concat()
}

impl WorkloadEntry {
    fn draft<'a, 'p>(
        &self,
        plan: &'a mut Plan<'p>,
        strategy: &str,
        lock: &Strategy,
    ) -> Result<Draft<'a, 'p>, PlanError> {
        let file = File::parse(self.text).expect("a built-in file is a scenario");
        let mut draft = Draft {
            file,
            plan,
            promises: Vec::new(),
            wrapper: None,
            is_queued: false,
        };
        (self.prepare)(&mut draft)?;
        if !draft.plan.work()?.max.is_zero() {
            let work = &draft.plan.settings.in_effect()[settings::WORK.name];
            for request in &mut draft.file.request {
                rewrite::add_work(&mut request.steps, work);
            }
        }
        if strategy != "serializable" {
            draft.plan.isolation()?;
        }
        match self
            .own
            .iter()
            .find(|own| own.name == strategy && lock.is_none())
        {
            Some(own) => (own.rewrite)(&mut draft)?,
            None => draft.lock_with(strategy, lock.as_ref().map(|lock| lock.profile()))?,
        }
        if draft.plan.database() == Dialect::Postgresql {
            let setup = draft.file.setup.iter().flat_map(|sql| for_postgresql(sql));
            draft.file.setup = setup.map(Into::into).collect();
        }
        Ok(draft)
    }

    /// `lock` is that of `strategy`, unless that is one of its own.
    pub(crate) fn plan(
        &self,
        plan: &mut Plan<'_>,
        strategy: &str,
        lock: Strategy,
    ) -> Result<(Box<dyn AnyWorkload>, Outline), Error> {
        let Draft {
            file,
            plan,
            promises,
            wrapper,
            is_queued,
        } = self.draft(plan, strategy, &lock)?;
        let planning = Planning {
            file: &file,
            setup: &file.setup,
            includes: &BTreeMap::new(),
            strategy: lock.map(Some),
            spare: &BTreeMap::new(),
            built_in: Some(self.asks.filter(|_| !is_queued)),
        };
        let (flow, outline) = planning
            .plan(plan)
            .map_err(|flaw| flaw.in_file(self.name, self.text))?;
        for promise in promises {
            plan.promise(promise);
        }
        let workload = match wrapper {
            Some(wrap) => {
                plan.set_interchangeable(false);
                // Its consumer or its timer never gives up.
                plan.allow_for(locklab_sim::FOREVER);
                wrap(plan, Arc::new(flow))
            }
            None => Box::new(Arc::new(flow)),
        };
        Ok((workload, outline))
    }

    /// The design as a scenario file to edit.
    pub(crate) fn to_toml(
        &self,
        settings: &Settings,
        strategy: &str,
        lock: Strategy,
    ) -> Result<String, Error> {
        let mut plan = Plan::new(settings, lock.clone())?;
        let mut draft = self.draft(&mut plan, strategy, &lock)?;
        if draft.wrapper.is_some() {
            return Err(Error::new(format!(
                "the strategy {strategy} has a queue or a timer of its own, which is written in Rust. \
                 Start from another, and add a [[consumer]] or a [[job]]"
            )));
        }
        let built_into_the_steps = [
            "requests",
            "items",
            "cancels",
            "rooms",
            "nested",
            "stay",
            "placement",
            "wait",
            "lease",
            "work",
        ];
        for (key, value) in settings.given() {
            if !built_into_the_steps.contains(&key.as_str())
                && !draft.file.params.keys().any(|name| **name == *key)
            {
                draft
                    .file
                    .settings
                    .insert(key.clone().into(), Scalar::Text(value.clone()).into());
            }
        }
        Ok(draft.file.to_toml())
    }
}

impl Draft<'_, '_> {
    /// Gives every lock step this lock and its terms, and puts it in its place.
    pub(super) fn lock_with(
        &mut self,
        name: &str,
        profile: Option<Profile>,
    ) -> Result<(), PlanError> {
        self.read_terms(Locking { name, profile })?;
        self.place(profile.is_some_and(|profile| profile.released_inside))
    }

    pub(super) fn place(&mut self, is_released_inside: bool) -> Result<(), PlanError> {
        let placement = self.plan.settings.get(&settings::PLACEMENT, "outside")?;
        for request in &mut self.file.request {
            *request.steps = rewrite::place(&request.steps, &placement.parts(is_released_inside));
        }
        if placement == Placement::AfterRead {
            self.file
                .setup
                .extend(Placement::OTHER_TABLE.map(|sql| sql.to_owned().into()));
        }
        Ok(())
    }

    pub(super) fn use_redisson(&mut self, waits: bool) -> Result<(), PlanError> {
        let profile = Some(Profile {
            waits,
            ..Profile::LEASED
        });
        self.read_terms(Locking {
            name: "redisson",
            profile,
        })?;
        for step in self
            .file
            .request
            .iter_mut()
            .flat_map(|request| request.steps.iter_mut())
        {
            if step.lock.is_some() && !waits {
                step.wait = Some(Scalar::Text("0s".to_owned()).into());
            }
        }
        Ok(())
    }

    fn read_terms(&mut self, Locking { name, profile }: Locking<'_>) -> Result<(), PlanError> {
        // A lock of the user's own has no name that a file could give.
        let name = LOCKS
            .iter()
            .find(|entry| entry.name == name)
            .map_or("none", |entry| entry.name);
        let given = self.plan.settings;
        for step in self
            .file
            .request
            .iter_mut()
            .flat_map(|request| request.steps.iter_mut())
        {
            let step = &mut **step;
            let Some(lock) = &mut step.lock else {
                continue;
            };
            **lock = name.to_owned();
            let terms = [
                (
                    &mut step.wait,
                    &settings::WAIT,
                    profile.is_some_and(|profile| profile.waits),
                ),
                (
                    &mut step.lease,
                    &settings::LEASE,
                    profile.is_some_and(|profile| profile.leases),
                ),
            ];
            for (term, setting, is_used) in terms {
                if let Some(default) = term.take().filter(|_| is_used) {
                    given.get(setting, &default.to_string())?;
                    *term = Some(Scalar::Text(given.in_effect()[setting.name].clone()).into());
                }
            }
        }
        Ok(())
    }
}
