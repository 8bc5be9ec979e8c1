//! Checks your real code, written on `redis` and `tokio`, as it is. It needs the feature `redis-rs`.
//!
//! Give [`Design::real_code`] an async closure. Each request of each run calls it, with a [`Request`]
//! that opens connections to the model's Redis. tokio's timers follow simulated time.
//!
//! ```
//! use locklab::Design;
//! use redis::AsyncCommands;
//!
//! let design = Design::real_code("my lock", async |request| {
//!     let mut redis = request.connect().await?;
//!     let mut lock = redis::cmd("SET");
//!     lock.arg(&["lock", "mine", "NX", "PX", "5000"]);
//!     if lock.query_async::<bool>(&mut redis).await? {
//!         request.critical_section("lock", async {}).await;
//!         let _: () = redis.del("lock").await?;
//!     }
//!     Ok(())
//! });
//! design.clone().faults("none").seeds(20).assert_holds();
//! design.faults("slow").assert_breaks("mutual-exclusion");
//! ```
//!
//! `docs/reference/rust.md` has the rest, and names what locklab cannot control.

mod driver;
mod dry_run;
mod execution;
mod invariant;
mod link;
mod mailbox;
mod panics;
mod phases;
mod replay;
mod request;
mod resp;
mod session;
mod stream;
mod tokens;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use locklab_models::servers::redis::Redis;
use locklab_models::settings::{self, Setting};
use locklab_models::{Plan, PlanError, Profile, REDIS};
use locklab_properties::{Needs, Property};

use self::driver::Bridge;
use self::dry_run::{DryRun, Stage};
use self::invariant::{Invariant, When};
use self::panics::NoPanic;
use self::replay::Subject;
use crate::base::Error;
use crate::design::{Design, Target};

pub use invariant::Snapshot;
pub use request::Request;
pub use stream::Stream;

/// With no fault, a thread may still be held up for nearly so long before it sends.
const HOLD_UP: Duration = Duration::from_millis(6);

const MASTERS: Setting<'static, u32> = Setting {
    name: "masters",
    about: "Independent Redis masters, for a quorum",
    parse: settings::count::<1, 9>,
};
const REAL_WAIT: Setting<'static, Duration> = Setting {
    name: "real-wait",
    about: "How long a request that never gives up on a lock is watched in real time (5s)",
    parse: settings::duration,
};

/// The user's code. One search plans its design many times, so its dry runs are kept.
struct RealCode {
    subject: Subject,
    dry_runs: Mutex<Vec<(Stage, Arc<DryRun>)>>,
}

impl Design {
    /// A workload whose requests each run `code`. See [`real_code`](crate::real_code).
    ///
    /// There are 3 requests unless the setting `requests` says otherwise. An error fails only its own
    /// request; a panic breaks the property `no-panic`.
    pub fn real_code(
        name: &str,
        code: impl AsyncFn(Request) -> Result<(), Box<dyn std::error::Error>> + Send + Sync + 'static,
    ) -> Design {
        let code = Arc::new(code);
        let subject = Subject {
            code: Arc::new(move |request| {
                let code = code.clone();
                Box::pin(async move { code(request).await })
            }),
            findings: Arc::default(),
        };
        let dry_runs = Mutex::default();
        let real = RealCode { subject, dry_runs };
        let mut design = Design::workload(name, move |plan| real.plan(plan));
        let mut no_panic = Property::new("no-panic", NoPanic);
        no_panic.needs = Needs::Nothing;
        no_panic.witness = "two requests under way at once, or a fault";
        design.checkers.push(no_panic);
        design
    }

    /// Runs a command on Redis before each run of [`Design::real_code`], to give it its first data.
    pub fn redis_setup(mut self, command: &redis::Cmd) -> Design {
        let command = invariant::to_command(command);
        self.target = self.target.and_then(|target| match target {
            Target::Custom(planner) => Ok(Target::Custom(Arc::new(move |plan| {
                plan.redis_setup_first(command.clone())?;
                planner(plan)
            }))),
            _ => Err(Error::new("redis_setup is for Design::real_code")),
        });
        self
    }

    /// Adds a property to [`Design::real_code`]: `invariant` is true after every change to Redis.
    pub fn always(
        self,
        name: &str,
        invariant: impl Fn(&Snapshot<'_>) -> bool + Send + Sync + 'static,
    ) -> Design {
        self.invariant(name, Invariant::new(When::Always, invariant))
    }

    /// As [`Design::always`], but only at the end: when all faults have healed, all requests have
    /// ended and all TTLs have run out.
    pub fn finally(
        self,
        name: &str,
        invariant: impl Fn(&Snapshot<'_>) -> bool + Send + Sync + 'static,
    ) -> Design {
        self.invariant(name, Invariant::new(When::Finally, invariant))
    }

    fn invariant(mut self, name: &str, invariant: Invariant) -> Design {
        let mut property = Property::new(name, invariant);
        property.needs = Needs::Data;
        property.witness = "a change to what it reads, with two requests at once or a fault";
        self.checkers.push(property);
        self
    }
}

impl RealCode {
    fn plan(&self, plan: &mut Plan<'_>) -> Result<Bridge, PlanError> {
        if tokio::runtime::Handle::try_current().is_ok() {
            let advice = "locklab brings its own tokio runtimes: use #[test], not #[tokio::test]";
            return Err(PlanError::Conflict(advice.to_owned()));
        }
        plan.requests(3)?;
        plan.watch_redis()?;
        plan.do_without_sql();
        let given = plan.settings;
        let mut servers = vec![REDIS.to_owned()];
        for number in 1..=given.optional(&MASTERS)?.unwrap_or(0) {
            let name = format!("{REDIS}-{number}");
            plan.add_server(&name, Redis::independent());
            servers.push(name);
        }
        let dry_run = self.run_dry(Stage {
            setup: plan.redis_setup_so_far().to_vec(),
            masters: servers.len() - 1,
            real_wait: given
                .optional(&REAL_WAIT)?
                .unwrap_or(Duration::from_secs(5)),
        });
        for section in &dry_run.sections {
            let quorum = section.quorum;
            plan.declare_lock(Profile {
                quorum,
                ..Profile::UNLEASED
            });
        }
        let work = given.get(&settings::WORK, "1ms")?;
        plan.allow_for(work.max);
        let latency = given.get(&settings::LATENCY, "200us..2ms")?;
        Ok(Bridge {
            subject: self.subject.clone(),
            dry_run,
            servers,
            work,
            round_trip: 2 * latency.max + HOLD_UP,
        })
    }

    fn run_dry(&self, stage: Stage) -> Arc<DryRun> {
        let mut kept = (self.dry_runs.lock()).unwrap_or_else(PoisonError::into_inner);
        if let Some((_, dry_run)) = kept.iter().find(|(known, _)| *known == stage) {
            return dry_run.clone();
        }
        let dry_run = Arc::new(DryRun::of(&self.subject, &stage));
        kept.push((stage, dry_run.clone()));
        dry_run
    }
}
