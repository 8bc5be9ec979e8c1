//! The simulation kernel of locklab: choices, virtual time, clocks, network and faults, and the
//! searches over them. It knows nothing of locks, Redis or SQL.
//!
//! A [`System`] has [`Server`]s, which are state machines, and a [`Program`], which is async Rust against a
//! [`Host`]. [`run`] runs it once under some [`Choices`], and shows an [`Observer`] what happens. An
//! [`Explorer`] runs every schedule of it, and [`shrink`] makes a failing run plainer.
//!
//! ```
//! use std::rc::Rc;
//! use locklab_sim::*;
//!
//! /// Two requests, each of which sleeps for a while.
//! struct Naps(Setup);
//! struct Nap;
//!
//! impl System for Naps {
//!     fn setup(&self) -> &Setup { &self.0 }
//!     fn servers(&self, _: &mut Choices) -> Vec<Box<dyn AnyServer>> { Vec::new() }
//!     fn program(&self) -> Rc<dyn Program> { Rc::new(Nap) }
//! }
//!
//! impl Program for Nap {
//!     fn serve(self: Rc<Self>, host: Host) -> Job {
//!         Box::pin(async move {
//!             let _may_be_interrupted = host.sleep(host.within("nap", Span::millis(1, 9))).await;
//!         })
//!     }
//! }
//!
//! let naps = Naps(Setup::new(Vec::new(), 1, 2));
//! let sampled = run(&naps, Schedule::Timed, &mut Choices::seeded(7), &mut ());
//! assert_eq!(sampled.ending, Ending::Quiet);
//!
//! let mut explorer = Explorer::new(&naps, Reductions::ALL);
//! assert!(std::iter::from_fn(|| explorer.run_next(&mut ())).count() > 1);
//! ```

mod cast;
mod choices;
mod event;
mod explore;
mod faults;
mod fingerprint;
mod footprint;
mod given;
mod hints;
mod ids;
mod kernel;
mod keys;
mod message;
#[cfg(all(madsim, feature = "madsim"))]
mod on_madsim;
mod ordered;
mod process;
mod relay;
mod rig;
mod rng;
mod sample;
mod server;
mod shrink;
mod stop;
mod survey;
mod sweep;
mod system;
mod time;
pub mod watch;

pub use cast::{Cast, History};
pub use choices::{Choice, Choices, Series};
pub use event::{AtRest, Ending, Event, EventKind, Observer, View};
pub use explore::{Bound, Explorer, Reductions};
pub use faults::{Fault, Faults, InjectedFault};
pub use footprint::Parts;
pub use given::{Given, Source};
pub use hints::{Hints, Traits};
pub use ids::{Addr, Call, ConnId, NodeId, RequestId};
pub use kernel::{Run, Schedule};
pub use keys::Keys;
pub use message::{CallResult, CallRole, CallSummary, DynClone, DynHash, Message, Note, shape_of};
#[cfg(all(madsim, feature = "madsim"))]
pub use on_madsim::run_on_madsim;
pub use process::{
    Command, Conn, Failure, Host, Inbound, Job, Mark, Options, Process, Semaphore, Ticket,
};
pub use rig::{Rig, Sent};
pub use rng::Rng;
pub use sample::{Sampler, scout};
pub use server::{AnyServer, Context, Erased, FaultEffect, Output, Server, StateLine, Turn, Wait};
pub use shrink::shrink;
pub use stop::Stop;
pub use survey::{Cap, Survey, shape_of_reply};
pub use sweep::sweep;
pub use system::{Aim, Arrivals, Program, Setup, System, Variant};
pub use time::{Deadline, FOREVER, Mono, Now, Span, Spoken, Time, Wall, micros};

/// Runs a system once. `choices` is left holding its record, if it keeps one.
pub fn run(
    system: &dyn System,
    schedule: Schedule,
    choices: &mut Choices,
    observer: &mut dyn Observer,
) -> Run {
    match schedule {
        Schedule::Timed => sample::run(system, choices, observer),
        Schedule::Ordered => ordered::run(system, choices, observer),
    }
}
