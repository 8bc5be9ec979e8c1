//! The models of locklab: servers, client libraries, locks and workloads.
//!
//! Servers are state machines without I/O. Everything else is ordinary async Rust against an
//! [`App`], and reads like the library or the service that it models. A model reports what happened
//! in [`notes`]; it never gives a verdict.
//!
//! A [`Workload`] and its [`Lock`] say what they need in a [`Plan`], which becomes a [`Blueprint`] that
//! any engine can run. A workload that is written as steps is a [`flow`].
//!
//! ```
//! use locklab_models::settings::Settings;
//! use locklab_models::{App, Plan, Result, Workload, sql};
//! use locklab_sim::{Choices, Faults, Schedule};
//!
//! struct Visit;
//!
//! impl Workload for Visit {
//!     async fn serve(&self, app: &App) -> Result<()> {
//!         app.write(sql!("INSERT INTO visit VALUES (?)"), [app.number().into()]).await.map(drop)
//!     }
//! }
//!
//! let settings = Settings::default();
//! let mut plan = Plan::new(&settings, None)?;
//! plan.setup("CREATE TABLE visit (id INT PRIMARY KEY)");
//! plan.requests(3)?;
//! let blueprint = plan.finish(Box::new(Visit), Faults::NONE)?;
//!
//! // Each request has sent one statement, and had its reply.
//! let run = locklab_sim::run(&blueprint, Schedule::Timed, &mut Choices::plain(), &mut ());
//! assert_eq!(run.messages, 6);
//! # Ok::<(), locklab_models::PlanError>(())
//! ```

mod app;
mod approximation;
mod blueprint;
pub mod clients;
pub mod custody;
mod error;
pub mod flow;
mod guard;
mod lock;
pub mod locks;
pub mod lua;
pub mod nearest;
pub mod notes;
pub mod placement;
mod plan;
pub mod promise;
pub mod scripts;
pub mod servers;
pub mod settings;
mod sql;
mod stack;
mod workload;
pub mod workloads;

pub use app::App;
pub use approximation::{Approximation, Approximations};
pub use blueprint::{Blueprint, Database};
pub use error::{Error, Refusal, Result};
pub use guard::Guard;
pub use lock::{AnyLock, Claim, Fencing, Held, Lock, Locker, Profile, Sharing};
pub use placement::Placement;
pub use plan::{Plan, PlanError, database_after};
pub use stack::{DATABASE, MYSQL, REDIS, Stack};
pub use workload::{AnyWorkload, Workload};
