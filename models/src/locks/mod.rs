//! The built-in locks, one family a file. A flawed variant is a field that one line reads.

mod advisory;
mod local;
mod lock_table;
mod named_lock;
mod redisson;
mod redlock;
mod registry;
mod setnx;
mod synchronized;
mod zookeeper;

pub use advisory::{AdvisoryLock, AdvisoryTransactionLock};
pub use local::LocalLock;
pub use lock_table::{LockTable, Release};
pub use named_lock::NamedLock;
pub use redisson::{Redisson, RedissonKind, RedissonMulti, RedissonSemaphore, Waiting};
pub use redlock::Redlock;
pub use registry::RedisLockRegistry;
pub use setnx::{Flaw, Setnx};
pub use synchronized::Synchronized;
pub use zookeeper::ZookeeperLock;
