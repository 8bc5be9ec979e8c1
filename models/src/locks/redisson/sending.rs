//! How Redisson sends a lock's script: by itself to a single server, or else in one batch with a WAIT.

use std::time::Duration;

use locklab_sim::Failure;

use crate::clients::RedisClient;
use crate::servers::redis::{Command, Reply, command};
use crate::{Approximation, Error, Result};

const REPLICA_SYNC_MS: i64 = 1_000;

/// Whether a script is sent again when its reply does not come.
#[derive(Clone, Copy)]
pub(super) enum Resend {
    Always,
    /// It is marked as not to be repeated, but the batch that carries it loses the mark.
    OnlyWithReplicas,
}

pub(super) async fn send(
    redis: &RedisClient,
    replicas: u32,
    script: Box<Command>,
    resend: Resend,
) -> Result<Reply> {
    match (replicas, resend) {
        (0, Resend::OnlyWithReplicas) => {
            let answer = redis.send_boxed(RedisClient::TIMEOUT, script).await;
            if matches!(answer, Err(Error::Host(Failure::TimedOut))) {
                redis.host.note(Approximation::FailedConnect);
            }
            answer
        }
        (0, Resend::Always) => Box::pin(redis.send(*script)).await,
        _ => Ok(Box::pin(with_wait(redis, replicas, script)).await?.0),
    }
}

/// Also returns whether any one replica has acknowledged it, though another may be promoted.
pub(super) async fn with_wait(
    redis: &RedisClient,
    replicas: u32,
    script: Box<Command>,
) -> Result<(Reply, bool)> {
    let limit = RedisClient::TIMEOUT + Duration::from_millis(REPLICA_SYNC_MS as u64);
    let batch = async || {
        let reply = redis
            .send_boxed(RedisClient::TIMEOUT, script.clone())
            .await?;
        let wait = command!["WAIT", i64::from(replicas), REPLICA_SYNC_MS];
        Ok((
            reply,
            redis.send_within(limit, wait).await? != Reply::Int(0),
        ))
    };
    redis.resending(batch).await
}
