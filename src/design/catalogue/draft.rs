//! A built-in workload on its way from its file to a flow.

use std::sync::Arc;

use locklab_models::flow::Flow;
use locklab_models::servers::database::Dialect;
use locklab_models::settings::{self, Setting, Size};
use locklab_models::{AnyWorkload, Plan, PlanError};

use crate::design::locks::locks_on;
use crate::design::scenario::syntax::{File, Scalar, Steps};

pub(super) type Rewrite = fn(&mut Draft<'_, '_>) -> Result<(), PlanError>;
/// Rust code that stands around a flow.
pub(super) type Wrapper = fn(&mut Plan<'_>, Arc<Flow>) -> Box<dyn AnyWorkload>;

/// A workload of the catalogue.
pub struct WorkloadEntry {
    /// As commands take it.
    pub name: &'static str,
    /// One line.
    pub about: &'static str,
    /// The settings of the small instance that exhaustive search takes.
    pub small: &'static [(&'static str, &'static str)],
    /// Its strategies beside the locks.
    pub own: &'static [StrategyEntry],
    /// Its scenario file, whose lock steps take no lock.
    pub(super) text: &'static str,
    /// Applies its own settings, and states its promises.
    pub(super) prepare: Rewrite,
    /// Whose request it is and what it asks for, as expressions. See [`App::asks`](locklab_models::App::asks).
    pub(super) asks: Option<(&'static str, &'static str)>,
}

/// A strategy that is part of a workload.
pub struct StrategyEntry {
    /// As `--strategy` takes it.
    pub name: &'static str,
    /// One line.
    pub about: &'static str,
    pub(super) rewrite: Rewrite,
}

impl WorkloadEntry {
    /// The names of all strategies that it takes on MySQL.
    pub fn strategies(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.strategies_on(Dialect::Mysql)
    }

    /// The names of all strategies that it takes on this database.
    pub fn strategies_on(&self, database: Dialect) -> impl Iterator<Item = &'static str> + use<> {
        locks_on(database).chain(self.own.iter().map(|own| own.name))
    }
}

pub(super) struct Draft<'a, 'p> {
    pub file: File,
    pub plan: &'a mut Plan<'p>,
    /// Those that are given to the plan last, since a strategy may change them.
    pub promises: Vec<locklab_models::promise::Promise>,
    pub wrapper: Option<Wrapper>,
    /// Whether the wrapper says what each request asks for.
    pub is_queued: bool,
}

impl Draft<'_, '_> {
    /// Those of its first kind of request.
    pub fn steps(&mut self) -> &mut Steps {
        &mut self.file.request[0].steps
    }

    /// Reads `requests`, with the file's count as its default.
    pub fn read_requests(&mut self) -> Result<(), PlanError> {
        let count = &mut self.file.request[0].count;
        **count = Scalar::Whole(self.plan.requests(whole(count))?.into());
        Ok(())
    }

    /// Reads a setting into the count of one kind.
    pub fn read_count(
        &mut self,
        kind: usize,
        setting: &Setting<'_, u32>,
    ) -> Result<u32, PlanError> {
        let written = &mut self.file.request[kind].count;
        let count = self
            .plan
            .settings
            .size(setting, whole(written), Size::Load)?;
        **written = Scalar::Whole(count.into());
        Ok(count)
    }

    /// Reads a setting into the parameter of its name.
    pub fn read_param(&mut self, setting: &Setting<'_, u32>) -> Result<u32, PlanError> {
        let found = self
            .file
            .params
            .iter_mut()
            .find(|(name, _)| ***name == setting.name);
        let (given, (_, written)) = (
            self.plan.settings,
            found.expect("the file has this parameter"),
        );
        let value = if setting.name == settings::CAPACITY.name {
            given.size(setting, whole(written), Size::Room)?
        } else {
            given.get(setting, &written.to_string())?
        };
        **written = Scalar::Whole(value.into());
        Ok(value)
    }
}

fn whole(written: &Scalar) -> u32 {
    written
        .to_string()
        .parse()
        .expect("a built-in file's counts are whole numbers")
}
