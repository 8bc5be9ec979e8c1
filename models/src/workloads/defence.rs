//! The ways of protecting a read-then-write that several workloads share.

use smol_str::SmolStr;

use crate::clients::{Isolation, Propagation};
use crate::{App, Error, Guard, Plan, PlanError, Result};

const OPTIMISTIC_TRIES: u32 = 3;

/// How the work is protected. The last three also change its SQL, which is the workload's part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defence {
    /// The strategy's lock, or none, in its placement.
    Lock,
    /// A transaction and nothing else, for work that its schema protects.
    Schema,
    Serializable,
    ForUpdate,
    Optimistic,
    AtomicUpdate,
}

/// A defence, ready to run.
pub(super) struct Defender {
    pub defence: Defence,
    guard: Option<Guard>,
}

impl Defender {
    pub fn plan(
        plan: &mut Plan<'_>,
        defence: Defence,
        wait: &str,
        lease: &str,
    ) -> Result<Defender, PlanError> {
        plan.work()?;
        if defence != Defence::Serializable {
            plan.isolation()?;
        }
        let guard = (defence == Defence::Lock)
            .then(|| plan.guard(wait, lease))
            .transpose()?;
        Ok(Defender { defence, guard })
    }

    pub async fn run(
        &self,
        app: &App,
        key: SmolStr,
        work: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        if let Some(guard) = &self.guard {
            return guard.run(app, key, work).await;
        }
        let isolation = (self.defence == Defence::Serializable).then_some(Isolation::Serializable);
        let mut tries = 0;
        loop {
            // A retry needs a new transaction: the old snapshot would show the old version.
            let scope = app.begin(Propagation::Required, isolation).await?;
            let result = app.do_work(&work).await;
            let result = app.finish(scope, result).await;
            tries += 1;
            if result != Err(Error::VersionConflict) || tries == OPTIMISTIC_TRIES {
                return result;
            }
        }
    }
}
