//! The client libraries that application code uses: ordinary async Rust against a `Host`.

mod fence;
mod lent;
mod lettuce;
mod pool;
mod pubsub;
mod redis;
mod statements;
mod threads;
mod transaction_locks;
mod transactions;
mod zookeeper;

pub(crate) use fence::FENCE_TABLE;
pub use pool::{Connection, Pool};
pub use pubsub::Subscription;
pub use redis::RedisClient;
pub(crate) use threads::PooledThread;
pub(crate) use transactions::ThreadLocals;
pub use transactions::{Isolation, Propagation, Scope};
pub use zookeeper::ZookeeperClient;
