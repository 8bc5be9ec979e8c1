//! For writing a lock, a workload, a server or a checker of your own. The built-in ones use nothing
//! else. `docs/reference/extending.md` is the guide, and `examples/own_lock.rs` a whole lock.
//!
//! ```
//! use locklab::model::redis::{Reply, command};
//! use locklab::model::{App, Claim, Lock, Result};
//!
//! /// Tries once, and deletes the key whoever holds it.
//! struct Careless;
//!
//! impl Lock for Careless {
//!     type Guard = ();
//!
//!     async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<()>> {
//!         let set = command!["SET", &claim.key, "taken", "NX", "PX", claim.lease_ms()];
//!         Ok((app.redis(set).await? == Reply::Ok).then_some(()))
//!     }
//!
//!     async fn release(&self, app: &App, claim: &Claim, (): ()) -> Result<()> {
//!         app.redis(command!["DEL", &claim.key]).await.map(drop)
//!     }
//! }
//!
//! let design = locklab::Design::new("first-come").lock(Careless).faults("slow");
//! design.assert_breaks("no-foreign-release");
//! ```

pub use locklab_models::servers::{database, mysql, postgresql, queue, redis, zookeeper};
pub use locklab_models::{
    App, Blueprint, Claim, DATABASE, Error, Fencing, Guard, Held, Lock, Locker, MYSQL, Placement,
    Plan, PlanError, Profile, REDIS, Refusal, Result, Sharing, Workload, clients, custody, locks,
    lua, notes, promise, scripts, settings, sql,
};
pub use locklab_properties::{
    Breach, Checker, Custodies, Fact, Handover, Ledger, Property, Scene, Topic,
};
/// The kernel: servers, messages, time, faults and events.
pub use locklab_sim as sim;
pub use locklab_sim::{Failure, Host, Semaphore, Span};
pub use smol_str::{SmolStr, format_smolstr};
