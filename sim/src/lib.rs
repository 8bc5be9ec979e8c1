//! The simulation kernel of locklab. It knows nothing of locks, Redis or SQL.

#![allow(dead_code)]

mod choices;
mod fault;
mod ids;
mod message;
mod rig;
mod rng;
mod server;
mod time;

pub use choices::{Choice, Choices, Series};
pub use fault::{Fault, Faults};
pub use ids::{Addr, Call, ConnId, NodeId, RequestId};
pub use message::{DynHash, Message, Note, shape_of};
pub use rig::{Rig, Sent};
pub use rng::Rng;
pub use server::{Aftermath, AnyServer, Context, Erased, Exhibit, Output, Server, Turn};
pub use time::{Deadline, Mono, Now, Span, Spoken, Time, Wall, micros};
