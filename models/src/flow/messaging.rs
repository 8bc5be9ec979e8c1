//! Kafka's clients as Spring runs them: the step `publish`, and the loop around a listener.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use locklab_sim::{Addr, Conn, ConnId, Failure, Host, Semaphore, Span};
use smol_str::SmolStr;

use super::background::{Worker, settle};
use super::exception::Ended;
use super::interpreter::Interpreter;
use super::notes::Defect;
use super::tree::{Ack, Consumer, Publish, Step};
use super::variables::Variables;
use crate::Approximation;
use crate::app::App;
use crate::error::{Error, Result};
use crate::notes::{Life, Remark};
use crate::servers::broker::{Broker, MESSAGES_MAX, Record, Reply, Request};
use crate::servers::mysql::Value;

/// The name of the server that keeps a flow's messages.
pub const BROKER: &str = "broker";

const RECONNECT_AFTER: Duration = Duration::from_millis(100);
/// How long a message stays in the producer's buffer.
const LINGER: Span = Span::millis(0, 20);
/// `max.poll.records`.
const POLL_MAX: u16 = 500;
/// Kafka's `heartbeat.interval.ms` would multiply the moments that exhaustive search visits.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(15);

/// For each topic and key, the last message in a process's buffer. Its semaphore opens once it has left.
#[derive(Default, Hash)]
struct Buffered(BTreeMap<(SmolStr, SmolStr), Semaphore>);

/// A message whose sender has gone on.
struct Unsent {
    app: App,
    record: Record,
    /// For one with a key: the semaphore of the one before it, and its own.
    turn: Option<(Option<Semaphore>, Semaphore)>,
}

impl Hash for Unsent {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.app.number(), &self.record, self.turn).hash(hasher);
    }
}

fn too_many() -> String {
    format!("a run has at most {MESSAGES_MAX} messages. Does a consumer feed itself?")
}

/// Waits until a buffered message has left.
async fn follow(host: &Host, earlier: Option<Semaphore>) {
    if let Some(earlier) = earlier {
        earlier.acquire_uninterruptibly(host).await;
        earlier.release(host);
    }
}

/// The producer's own thread. Nobody interrupts it, and nobody hears of its failure.
async fn send_later(daemon: Host, Unsent { app, record, turn }: Unsent) {
    let (host, partition) = (app.host(), record.partition());
    let _daemons_are_not_interrupted = daemon.sleep(host.jitter("linger", LINGER)).await;
    follow(host, turn.and_then(|(earlier, _)| earlier)).await;
    let mut conn = host.connect(app.server::<Broker>(BROKER));
    match conn
        .call_uninterruptibly(host, Request::Publish(record))
        .await
    {
        Ok(Reply::Full) => host.note(Defect {
            message: too_many(),
            bytes: 0..0,
        }),
        Ok(_) => {}
        Err(_) => {
            host.note(Approximation::FailedSend);
            host.note(Remark("fails to send, and nothing is thrown"))
        }
    }
    conn.close(host);
    if let Some((partition, (_, own))) = partition.zip(turn) {
        own.release(host);
        host.ask_shared(|Buffered(last)| {
            last.retain(|other, last| (other, *last) != (&partition, own))
        });
    }
    settle(&app, Ok(()));
}

impl Interpreter<'_> {
    pub(super) async fn publish(&mut self, step: &Step, publish: &Publish) -> Ended {
        self.point(step).await?;
        let host = self.app.host();
        let value = |(name, bound): &(SmolStr, _)| Ok((name.clone(), self.evaluate(bound)?));
        let key = publish.key.as_ref().map(|key| self.evaluate(key));
        let record = Record {
            topic: publish.topic.clone(),
            key: key.transpose()?.and_then(|key| key.to_text()),
            values: publish.values.iter().map(value).collect::<Result<_>>()?,
            publisher: host.request(),
        };
        self.took_effect = true;
        if !publish.waits {
            let app = self.begin_thread(step)?;
            app.host()
                .note(Remark("has a message in the producer's buffer"));
            let turn = record.partition().map(|partition| {
                let own = Semaphore::new(host, 0);
                (
                    host.ask_shared(|Buffered(last)| last.insert(partition, own)),
                    own,
                )
            });
            host.daemon(send_later, Unsent { app, record, turn });
            return Ok(());
        }
        let last_of = |partition| host.ask_shared(|Buffered(last)| last.get(&partition).copied());
        follow(host, record.partition().and_then(last_of)).await;
        let mut conn = host.connect(self.app.server::<Broker>(BROKER));
        let reply = conn.call(host, Request::Publish(record)).await;
        conn.close(host);
        if reply
            .as_ref()
            .is_err_and(|failure| *failure != Failure::Interrupted)
        {
            host.note(Approximation::FailedSend);
        }
        if reply? == Reply::Full {
            return Err(self.defect(step, too_many()));
        }
        Ok(())
    }
}

/// A consumer's connection. A reset costs it nothing: it connects again, and repeats its call.
struct Member<'a> {
    daemon: &'a Host,
    broker: Addr<Broker>,
    conn: Conn<Broker>,
}

impl Member<'_> {
    /// `host` says for whom it calls.
    async fn call(&mut self, host: &Host, request: Request) -> Reply {
        loop {
            if let Ok(reply) = self.conn.call_uninterruptibly(host, request.clone()).await {
                return reply;
            }
            let _daemons_are_not_interrupted = self.daemon.sleep(RECONNECT_AFTER).await;
            self.conn = self.daemon.connect(self.broker);
        }
    }
}

/// Keeps a poll's messages with their consumer until it `is_done`. A process that stands still sends none.
async fn heartbeat(host: Host, (broker, poll, is_done): (Addr<Broker>, ConnId, Semaphore)) {
    while host
        .timeout(HEARTBEAT_EVERY, is_done.acquire(&host))
        .await
        .is_err()
    {
        let mut conn = host.connect(broker);
        let _the_next_may_arrive = conn.post(&host, Request::Heartbeat(poll));
        conn.close(&host);
    }
}

impl Worker<'_> {
    pub(super) async fn consume(&self, consumer: &Consumer) -> Result<(), Failure> {
        let (daemon, broker) = (self.app.host(), self.app.server::<Broker>(BROKER));
        let (conn, is_done) = (daemon.connect(broker), Semaphore::new(daemon, 0));
        let mut member = Member {
            daemon,
            broker,
            conn,
        };
        // What is acknowledged one by one is never repeated with others, so it may as well come alone.
        let most = if consumer.ack == Ack::Batch {
            POLL_MAX
        } else {
            1
        };
        let poll = Request::Poll {
            group: consumer.group,
            most,
        };
        let mark = daemon.mark();
        while let Reply::Records(records) = member.call(daemon, poll.clone()).await {
            daemon.daemon(heartbeat, (broker, member.conn.id(), is_done));
            self.handle_all(consumer, &mut member, &records).await;
            is_done.release(daemon);
            daemon.forget_since(mark, member.conn.id());
        }
        unreachable!("a poll is answered with records")
    }

    async fn handle_all(&self, consumer: &Consumer, member: &mut Member<'_>, records: &[Record]) {
        let poll = member.conn.id();
        for (nth, record) in records.iter().enumerate() {
            let (app, variables) = self.receive(consumer, record);
            let (host, mut is_revoked) = (app.host(), false);
            if consumer.ack == Ack::Before
                && member.call(host, Request::Acknowledge(poll)).await == Reply::TooLate
            {
                // Another consumer has it by now.
                return settle(&app, Err(Error::other("CommitFailedException")));
            }
            let mut attempts = 0;
            let result = loop {
                let mut interpreter = Interpreter::new(self.flow, &app, variables.clone(), &[]);
                let result = interpreter.run(&self.routine.frame).await;
                attempts += 1;
                let Err(error) = &result else { break result };
                if Some(attempts) == consumer.attempts {
                    break result;
                }
                // Spring's error handler commits what came before the message, and polls for it again.
                let retry = Request::Retry {
                    poll,
                    left: (records.len() - nth) as u16,
                };
                is_revoked =
                    consumer.ack != Ack::Before && member.call(host, retry).await == Reply::TooLate;
                if is_revoked {
                    break result;
                }
                host.note(Life::Catches(error.clone()));
                host.progress();
            };
            if nth + 1 == records.len() && consumer.ack != Ack::Before && !is_revoked {
                member.call(host, Request::Acknowledge(poll)).await;
            }
            settle(&app, result);
            if is_revoked {
                return;
            }
        }
    }

    fn receive(&self, consumer: &Consumer, record: &Record) -> (App, Variables) {
        let (app, mut variables) = self.begin(record.publisher, record.values.to_vec());
        for (name, slot) in &consumer.fields {
            let field = record.values.iter().find(|(own, _)| own == name);
            variables.put(*slot, field.map_or(Value::Null, |(_, value)| value.clone()));
        }
        (app, variables)
    }
}
