//! Lettuce, which is Spring Boot's Redis client. It sends a command again after a reconnect.

use std::pin::pin;
use std::time::Duration;

use locklab_sim::Failure;

use crate::App;
use crate::error::Result;
use crate::notes::Remark;
use crate::servers::redis::{Command, Reply};

const TIMEOUT: Duration = Duration::from_secs(60);
/// One tick of its timer.
const RECONNECT_MIN: Duration = Duration::from_millis(100);
const RECONNECT_MAX: Duration = Duration::from_secs(30);

impl App {
    /// Runs a Redis command as Lettuce does. If its connection ends before the reply, the command runs
    /// again or fails. A reply may take a minute more than the command itself may block.
    pub fn lettuce(&self, command: Command) -> impl Future<Output = Result<Reply>> {
        self.lettuce_boxed(Box::new(command))
    }

    pub(crate) async fn lettuce_boxed(&self, command: Box<Command>) -> Result<Reply> {
        let (limit, redis) = (command.blocks_for(), self.redis_client());
        let call = pin!(self.call_until_answered(command));
        let answer = match limit {
            Some(Duration::ZERO) => call.await,
            _ => {
                let limit = TIMEOUT.saturating_add(limit.unwrap_or_default());
                self.host().timeout(limit, call).await
            }
        };
        redis.conclude(answer)
    }

    async fn call_until_answered(&self, command: Box<Command>) -> Result<Reply, Failure> {
        let (host, redis) = (self.host(), self.redis_client());
        let mut answer = redis.call(command.clone()).await;
        // A RST fails the command under way. After a FIN it is kept, and replayed.
        if answer != Err(Failure::Reset) || host.random("fails at a reset", 2) == 1 {
            return answer;
        }
        host.note(Remark("reconnects, and its client sends the command again"));
        let mut delay = RECONNECT_MIN;
        while answer == Err(Failure::Reset) {
            host.sleep(delay).await?;
            delay = RECONNECT_MAX.min(delay * 2);
            answer = redis.call(command.clone()).await;
        }
        answer
    }
}
