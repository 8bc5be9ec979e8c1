//! Lettuce, which is Spring Boot's Redis client. It sends a command again after a reconnect, unless the
//! setting `redis-client` says that it is a plain client.

use std::pin::pin;
use std::time::Duration;

use locklab_sim::Failure;

use super::RedisClient;
use crate::error::Result;
use crate::notes::Remark;
use crate::servers::redis::{Command, Reply};
use crate::{App, Approximation};

const TIMEOUT: Duration = Duration::from_secs(60);
/// One tick of its timer.
const RECONNECT_MIN: Duration = Duration::from_millis(100);
const RECONNECT_MAX: Duration = Duration::from_secs(30);

impl App {
    /// Runs a Redis command as Lettuce does. If its connection ends before the reply, the command runs
    /// again or fails. A reply may take a minute more than the command itself may block.
    pub fn lettuce(&self, command: Command) -> impl Future<Output = Result<Reply>> {
        self.lettuce_on(self.redis_client(), Box::new(command))
    }

    pub(crate) async fn lettuce_on(
        &self,
        redis: &RedisClient,
        command: Box<Command>,
    ) -> Result<Reply> {
        let limit = command.blocks_for();
        let call = pin!(self.call_until_answered(redis, command));
        let answer = match limit {
            Some(Duration::ZERO) => call.await,
            _ => {
                let limit = TIMEOUT.saturating_add(limit.unwrap_or_default());
                self.host().timeout(limit, call).await
            }
        };
        let is_given_up = matches!(answer, Err(Failure::TimedOut | Failure::Interrupted));
        if is_given_up && self.stack().resends_to_redis && !self.stack().shares_redis_connection {
            self.host().note(Approximation::OwnConnection);
        }
        redis.conclude(answer)
    }

    async fn call_until_answered(
        &self,
        redis: &RedisClient,
        command: Box<Command>,
    ) -> Result<Reply, Failure> {
        let host = self.host();
        let mut answer = redis.call(command.clone()).await;
        // Never to resend is a protection too.
        let resends = self.stack().resends_to_redis || self.stack().is_unprotected;
        // A RST fails the command under way. After a FIN it is kept, and replayed.
        if answer != Err(Failure::Reset) || !resends || host.random("fails at a reset", 2) == 1 {
            return answer;
        }
        host.note(Remark("reconnects, and its client sends the command again"));
        redis.has_resent.set(true);
        let mut delay = RECONNECT_MIN;
        while answer == Err(Failure::Reset) {
            host.sleep(delay).await?;
            delay = RECONNECT_MAX.min(delay * 2);
            answer = redis.call(command.clone()).await;
        }
        answer
    }
}
