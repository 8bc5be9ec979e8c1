//! Requests go to one partition of a Kafka-like log, so that one consumer at a time does the joins.

use std::sync::Arc;
use std::time::Duration;

use locklab_sim::{Addr, Conn, Failure, Host, Mono, RequestId};

use super::GROUP;
use crate::clients::Propagation;
use crate::flow::Flow;
use crate::notes::{Life, Outcome};
use crate::servers::mysql::Reply as SqlReply;
use crate::servers::queue::{Member, Position, Queue, Reply, Request};
use crate::{App, Plan, Result, Workload, sql};

const SERVER: &str = "queue";
const HEARTBEAT_EVERY: Duration = Duration::from_secs(3);
/// `max.poll.interval.ms`.
const POLL_INTERVAL_MAX: Duration = Duration::from_secs(300);
/// Spring Kafka tries a failed record so often, with no pause, and then skips it.
const ATTEMPTS: u32 = 10;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The strategy `partitioned-queue`, around the flow that admits one member.
pub struct PartitionedQueue {
    join: Arc<Flow>,
    /// The work's transaction first moves a stored offset, and a failed record is never skipped.
    idempotent: bool,
}

/// When the consumer's thread must poll again, while it works on a batch.
#[derive(Default, Hash)]
struct NextPollDue(Option<Mono>);

/// A connection to the broker that is opened again whenever it resets.
struct Broker(Addr<Queue>, Conn<Queue>);

impl Broker {
    fn connect(host: &Host, server: Addr<Queue>) -> Broker {
        Broker(server, host.connect(server))
    }

    async fn call(&mut self, host: &Host, request: Request) -> Result<Reply, Failure> {
        loop {
            match self.1.call(host, request.clone()).await {
                Err(Failure::Reset) => host.sleep(RETRY_DELAY).await?,
                answered => return answered,
            }
            self.1 = host.connect(self.0);
        }
    }
}

impl PartitionedQueue {
    /// Adds the log, and the table of offsets if the consumer is idempotent.
    pub fn plan(plan: &mut Plan<'_>, join: Arc<Flow>, idempotent: bool) -> PartitionedQueue {
        plan.add_server(SERVER, Queue::default());
        if idempotent {
            plan.setup("CREATE TABLE consumer (id INT PRIMARY KEY, next_offset BIGINT NOT NULL)");
            plan.setup("INSERT INTO consumer VALUES (1, 0)");
        } else {
            plan.expect_tries(ATTEMPTS);
        }
        PartitionedQueue { join, idempotent }
    }

    async fn consume(&self, app: &App, offset: i64, request: RequestId) -> Result<()> {
        let handle = async |app: &App| {
            let body = async || {
                if self.idempotent && !move_offset(app, offset).await? {
                    return Err(crate::Refusal::Duplicate.into());
                }
                self.join.call(app, &[]).await
            };
            app.transaction(Propagation::Required, body).await
        };
        let mut attempts = 1;
        while let Outcome::Failed(_) | Outcome::Unknown(_) = app.settle(request, handle).await {
            if self.idempotent {
                app.host().sleep(RETRY_DELAY).await?;
            } else if attempts == ATTEMPTS {
                break;
            }
            attempts += 1;
        }
        Ok(())
    }

    async fn poll_for_ever(&self, app: &App, member: Member) -> Result<()> {
        let host = app.host();
        let mut broker = Broker::connect(host, app.server(SERVER));
        let mut position = Position::default();
        while let Reply::Records(from, records) =
            broker.call(host, Request::Poll(member, position)).await?
        {
            position = from;
            host.ask_shared(|NextPollDue(due)| *due = Some(host.now().mono + POLL_INTERVAL_MAX));
            for request in records {
                self.consume(app, position.offset as i64, request).await?;
                position.offset += 1;
            }
            broker.call(host, Request::Commit(member, position)).await?;
            host.ask_shared(|NextPollDue(due)| *due = None);
        }
        Ok(())
    }
}

/// False if this record has been done. The row stays locked, so a zombie's work cannot interleave.
async fn move_offset(app: &App, offset: i64) -> Result<bool> {
    let advance = sql!("UPDATE consumer SET next_offset = ? WHERE id = 1 AND next_offset <= ?");
    let reply = app
        .sql(advance, [(offset + 1).into(), offset.into()])
        .await?;
    Ok(matches!(reply, SqlReply::Done { matched: 1, .. }))
}

async fn heartbeat(host: Host, (server, member): (Addr<Queue>, Member)) {
    let mut broker = Broker::connect(&host, server);
    let mut has_left = false;
    loop {
        let is_overdue =
            host.ask_shared(|NextPollDue(due)| due.is_some_and(|due| host.now().mono > due));
        // Nothing stops the consumer's thread, which goes on with a batch that another now repeats.
        let request = match (is_overdue, std::mem::replace(&mut has_left, is_overdue)) {
            (false, _) => Some(Request::Heartbeat(member)),
            (true, false) => Some(Request::Leave(member)),
            (true, true) => None,
        };
        if let Some(request) = request {
            let _daemons_are_not_interrupted = broker.call(&host, request).await;
        }
        let _daemons_are_not_interrupted = host.sleep(HEARTBEAT_EVERY).await;
    }
}

impl Workload for PartitionedQueue {
    async fn serve(&self, app: &App) -> Result<()> {
        let host = app.host();
        app.asks(app.number(), GROUP);
        host.note(Life::Deferred);
        let mut broker = Broker::connect(host, app.server(SERVER));
        let record = RequestId(app.number() as u32 - 1);
        let produced = broker.call(host, Request::Produce(record)).await;
        broker.1.close(host);
        Ok(produced.map(drop)?)
    }

    async fn background(&self, app: &App) {
        let host = app.host();
        let member = Member(host.node(), host.life());
        host.daemon(heartbeat, (app.server(SERVER), member));
        let _daemons_are_not_interrupted = self.poll_for_ever(app, member).await;
    }
}
