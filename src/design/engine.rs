//! What can run a design: the simulator, or a second opinion.

use locklab_models::Blueprint;
use locklab_properties::Property;
use locklab_sim::{Choices, Faults, Observer, Run, Schedule};

use crate::base::Error;

/// Runs a design's models, one seed at a time. The defaults suit a simulator.
pub trait Engine: Sync {
    /// The name that `--engine` takes.
    fn name(&self) -> &'static str;

    /// The kinds of fault that it can inject.
    fn faults(&self) -> Faults;

    /// Refuses a design that it cannot run.
    fn admit(&self, _blueprint: &Blueprint) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it shows this property's checker all that it needs.
    fn can_judge(&self, _property: &Property) -> bool {
        true
    }

    /// What can be done with a run after it has ended.
    fn reruns(&self) -> Reruns;

    /// Whether its runs are those of [`Simulator`], which a search can make more quickly by itself.
    fn is_simulator(&self) -> bool {
        false
    }

    /// Makes the run that `seed` names, and shows its events to the observer.
    fn run(
        &self,
        blueprint: &Blueprint,
        seed: u64,
        observer: &mut dyn Observer,
    ) -> Result<Run, Error>;
}

/// How far an [`Engine`] can repeat a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reruns {
    /// Not at all, so every run is narrated as it happens.
    Never,
    /// The same seed gives the same run.
    BySeed,
    /// Its choices can be edited too, so stories are shrunk and can be saved.
    ByChoices,
}

/// locklab's own kernel: the default engine.
pub struct Simulator;

impl Engine for Simulator {
    fn name(&self) -> &'static str {
        "sim"
    }

    fn faults(&self) -> Faults {
        Faults::ALL
    }

    fn reruns(&self) -> Reruns {
        Reruns::ByChoices
    }

    fn is_simulator(&self) -> bool {
        true
    }

    fn run(
        &self,
        blueprint: &Blueprint,
        seed: u64,
        observer: &mut dyn Observer,
    ) -> Result<Run, Error> {
        Ok(locklab_sim::run(
            blueprint,
            Schedule::Timed,
            &mut Choices::seeded(seed),
            observer,
        ))
    }
}
