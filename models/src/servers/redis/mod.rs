//! A model of Redis 7.0: keys with TTLs, streams, transactions, pub/sub, scripts, and replicas that lag.
//!
//! As on a real server, a connection with a subscription takes only SUBSCRIBE, UNSUBSCRIBE and
//! PING, and one that is blocked, as in WAIT or BLPOP, runs nothing else until that ends.
//!
//! ```
//! use locklab_models::servers::redis::{Redis, Reply, command};
//! use locklab_sim::{Choices, Rig, Sent};
//!
//! let mut rig = Rig::new(Redis::single(), Choices::plain());
//! rig.send(0, command!["SET", "lock", "A", "NX", "PX", 5000]);
//! rig.send(1, command!["SET", "lock", "B", "NX", "PX", 5000]);
//! assert_eq!(rig.take_sent(), [(0, Sent::Reply(Reply::Ok)), (1, Sent::Reply(Reply::Nil))]);
//! ```

mod blocking;
mod clients;
mod command;
mod commands;
mod contents;
mod faults;
mod keyspace;
mod limits;
mod replication;
mod reply;
mod role;
mod score;
mod script_calls;
mod server;
mod setup;
mod store;
mod stream;
#[cfg(test)]
mod tests;
mod waiting;
mod word;

pub use crate::__redis_command as command;
pub use command::{Command, CommandName, Script, Unsupported};
pub use commands::{Names, known_commands};
pub use contents::StoredKey;
pub use faults::Eviction;
pub use keyspace::Keyspace;
pub use reply::{Answer, Refusal, Reply};
#[cfg(feature = "lua")]
pub(crate) use score::Score;
pub use script_calls::ScriptCalls;
pub use server::Redis;
pub use setup::{DataChanged, SetupError};
pub use word::Word;
