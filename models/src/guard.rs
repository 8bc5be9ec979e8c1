//! Puts any lock in any place against the transaction, around any work.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::app::App;
use crate::clients::Propagation::{self, Required, RequiresNew};
use crate::error::Result;
use crate::lock::{AnyLock, Claim, Held, Locker, Profile};
use crate::plan::{Plan, PlanError};
use crate::{settings, sql};

/// Where the lock stands against the transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Outside,
    Inside,
    AfterRead,
    Joined,
    RequiresNew,
    SelfCall,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Begin(Propagation),
    ReadSomethingElse,
    Lock,
    Work,
    Unlock,
    Commit,
}

impl Placement {
    pub const ALL: [Placement; 6] = {
        use Placement::*;
        [Outside, Inside, AfterRead, Joined, RequiresNew, SelfCall]
    };

    pub fn name(self) -> &'static str {
        self.row().0
    }

    /// The order of steps, in words.
    pub fn about(self) -> &'static str {
        self.row().1
    }

    #[rustfmt::skip]
    fn row(self) -> (&'static str, &'static str, &'static [Step]) {
        use Step::*;
        match self {
            Placement::Outside => ("outside", "lock, begin, work, commit, unlock",
                &[Lock, Begin(Required), Work, Commit, Unlock]),
            Placement::Inside => ("inside", "begin, lock, work, unlock, commit",
                &[Begin(Required), Lock, Work, Unlock, Commit]),
            Placement::AfterRead => ("after-read", "begin, a plain read of something else, lock, work, commit, unlock",
                &[Begin(Required), ReadSomethingElse, Lock, Work, Commit, Unlock]),
            Placement::Joined => ("joined", "as outside, but the caller has a transaction open and REQUIRED joins it",
                &[Begin(Required), Lock, Begin(Required), Work, Commit, Unlock, Commit]),
            Placement::RequiresNew => ("requires-new", "outer begin, lock, begin (REQUIRES_NEW), work, commit, unlock, outer commit",
                &[Begin(Required), Lock, Begin(RequiresNew), Work, Commit, Unlock, Commit]),
            Placement::SelfCall => ("self-call", "as outside, but the proxy is bypassed, so each statement commits by itself",
                &[Lock, Work, Unlock]),
        }
    }
}

/// A lock, or none, with its terms and its placement.
pub struct Guard {
    locker: Option<Locker>,
    steps: Vec<Step>,
    pub wait: Duration,
    pub lease: Duration,
}

impl Guard {
    /// Reads `placement`, and `wait` and `lease` if the lock uses them.
    pub fn plan(
        plan: &mut Plan<'_>,
        lock: Option<Arc<dyn AnyLock>>,
        wait: &str,
        lease: &str,
    ) -> Result<Guard, PlanError> {
        let placement = plan.settings.get(&settings::PLACEMENT, "outside")?;
        let profile = lock.as_ref().map(|lock| lock.profile());
        let read = |uses: fn(Profile) -> bool, setting, default| match profile.is_some_and(uses) {
            true => plan.settings.get(setting, default),
            false => Ok(Duration::ZERO),
        };
        let wait = read(|profile| profile.waits, &settings::WAIT, wait)?;
        let lease = read(|profile| profile.leases, &settings::LEASE, lease)?;
        Guard::placed(plan, lock, placement, wait, lease)
    }

    /// Reads no setting.
    pub fn placed(
        plan: &mut Plan<'_>,
        lock: Option<Arc<dyn AnyLock>>,
        placement: Placement,
        wait: Duration,
        lease: Duration,
    ) -> Result<Guard, PlanError> {
        plan.allow_for(wait);
        plan.expect_lease(lease);
        let locker = lock.map(|lock| plan.install(lock)).transpose()?;
        let mut steps = placement.row().2.to_vec();
        if locker
            .as_ref()
            .is_some_and(|locker| locker.profile.released_inside)
        {
            steps.retain(|step| *step != Step::Unlock);
            let work = steps.iter().take_while(|step| **step != Step::Work).count();
            steps.insert(work + 1, Step::Unlock);
        }
        if placement == Placement::AfterRead {
            plan.setup_once("CREATE TABLE feature (id INT PRIMARY KEY, enabled INT NOT NULL)");
            plan.setup_once("INSERT INTO feature VALUES (1, 1)");
        }
        Ok(Guard {
            locker,
            steps,
            wait,
            lease,
        })
    }

    /// Runs `work` under the lock `key` and in a transaction, as the placement orders them.
    pub async fn run(
        &self,
        app: &App,
        key: SmolStr,
        work: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        self.run_then(app, key, work, async || Ok(())).await
    }

    /// As [`Guard::run`], with `then` run last thing before the unlock.
    pub async fn run_then(
        &self,
        app: &App,
        key: SmolStr,
        work: impl AsyncFn() -> Result<()>,
        then: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let mut scopes = SmallVec::<[_; 2]>::new();
        let mut held: Option<Held<'_>> = None;
        let mut result = Ok(());
        // After an error nothing more is opened, and what is open is closed in the order written.
        for step in &self.steps {
            match step {
                Step::Begin(propagation) if result.is_ok() => {
                    let scope = app.begin(*propagation, None).await;
                    scopes.push(scope.map_err(|error| result = Err(error)).ok());
                }
                Step::Begin(_) => scopes.push(None),
                Step::Commit => {
                    if let Some(Some(scope)) = scopes.pop() {
                        result = app.finish(scope, result).await;
                    }
                }
                Step::Unlock => {
                    if result.is_ok() {
                        result = then().await;
                    }
                    if let Some(held) = held.take() {
                        held.release(app).await;
                    }
                }
                _ if result.is_err() => {}
                Step::ReadSomethingElse => {
                    let statement = sql!("SELECT enabled FROM feature WHERE id = 1");
                    result = app.sql(statement, []).await.map(drop);
                }
                Step::Lock => {
                    if let Some(locker) = &self.locker {
                        let (key, wait, lease) = (key.clone(), self.wait, self.lease);
                        let won = locker.acquire(app, Claim { key, wait, lease }).await;
                        result = won.map(|lock| held = Some(lock));
                    }
                }
                Step::Work => result = app.do_work(&work).await,
            }
        }
        result
    }
}
