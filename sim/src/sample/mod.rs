//! Sampling: each seed draws a plan, and drawn latencies order the steps.
//!
//! Most bugs need two or three requests at the right state. So most seeds are *staged*: some requests
//! come one by one to set the scene, a few race, and the rest come afterwards. The racers take turns
//! and are preempted at drawn steps, as in probabilistic concurrency testing (PCT). The other seeds send the
//! whole crowd at once, for pools and queues. [`scout`] finds what the plans aim at.
//!
//! A plan shapes only what is drawn. Every decision is a choice on the tape, so a replay needs no plan.

mod arrivals;
mod calendar;
mod deadlines;
mod fault_plan;
mod formation;
mod inject;
mod learning;
mod lengths;
mod meetings;
mod persistence;
mod plan;
mod preemption;
mod recipe;
mod retries;
mod scenes;
mod scheduler;
mod scout;
mod sites;
mod staging;
mod striking;
mod swarm;
mod turns;
mod visits;

#[cfg(all(madsim, feature = "madsim"))]
pub(crate) use self::arrivals::{Entrance, Waiting};
#[cfg(all(madsim, feature = "madsim"))]
pub(crate) use self::fault_plan::{FaultPlan, Racers};
#[cfg(all(madsim, feature = "madsim"))]
pub(crate) use self::inject::{Sampled, choose_faults};
pub use self::scenes::Sampler;
pub use self::scout::scout;

use crate::choices::Choices;
use crate::event::Observer;
use crate::kernel::Run;
use crate::system::System;

/// Runs the timed schedule that `choices` gives.
pub(crate) fn run(system: &dyn System, choices: &mut Choices, observer: &mut dyn Observer) -> Run {
    plan::run(system, None, choices, observer)
}
