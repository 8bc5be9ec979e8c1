//! Work beside the requests: messages and their consumers, jobs, async steps, and outside effects.
//!
//! Each delivery, firing and async step is a request of its own, so that it can own locks and meet faults.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use locklab_sim::{Failure, Host, Mono, RequestId};
use smol_str::SmolStr;

use super::exception::{Ended, Source};
use super::interpreter::Interpreter;
use super::notes::Introduction;
use super::tree::{Consumer, Flow, Frame, Job, Routine, Step, Trigger};
use super::variables::{Bound, Variables};
use crate::app::App;
use crate::error::{Error, Result};
use crate::notes::Life;
use crate::servers::broker::{Broker, MESSAGES_MAX, Record, Reply, Request};
use crate::servers::mysql::{self, Query, Value};
use crate::sql;
use crate::stack::MYSQL;

/// The name of the server that keeps a flow's messages.
pub const BROKER: &str = "broker";
/// The table in which invariants see the effects so far.
pub const EFFECTS: &str = "locklab_effect";
/// Its definition.
pub const EFFECT_TABLE: &str =
    "CREATE TABLE locklab_effect (name VARCHAR(255) NOT NULL, subject VARCHAR(1000))";

/// Of async steps, deliveries and firings together. Async steps in loops would otherwise fill the memory.
const THREADS_MAX: i64 = 20_000;
const THREADS_PER_REQUEST: i64 = 100;
/// Where the `:n` of a delivery or a firing comes from.
const NUMBERS: u32 = u32::MAX;

const RECONNECT_AFTER: Duration = Duration::from_millis(100);

/// What a new thread takes from the one that starts it. Only `identity` can differ between two starts.
struct Inheritance<I, T> {
    identity: I,
    app: App,
    flow: Arc<Flow>,
    code: T,
}

impl<I: Hash, T> Hash for Inheritance<I, T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity.hash(hasher);
    }
}

/// Starts a process's consumers and jobs.
pub(super) fn start(flow: &Arc<Flow>, app: &App) {
    for (kind, routine) in (0..).zip(&flow.routines) {
        let is_here = match &routine.trigger {
            Trigger::Request(_) => false,
            Trigger::Consumer(_) => true,
            Trigger::Job(job) => job.is_in_every_process || app.is_first_instance(),
        };
        if is_here {
            let (app, flow) = (app.fork(), flow.clone());
            let host = app.host().clone();
            host.daemon(
                serve,
                Inheritance {
                    identity: kind,
                    app,
                    flow,
                    code: (),
                },
            );
        }
    }
}

async fn serve(
    _: Host,
    Inheritance {
        identity: kind,
        app,
        flow,
        ..
    }: Inheritance<u16, ()>,
) {
    let worker = Worker {
        app: &app,
        flow: &flow,
        kind,
        routine: &flow.routines[usize::from(kind)],
    };
    let _daemons_are_not_interrupted = match &worker.routine.trigger {
        Trigger::Consumer(consumer) => worker.consume(consumer).await,
        Trigger::Job(job) => worker.fire(job).await,
        Trigger::Request(_) => unreachable!("requests come from outside"),
    };
}

struct Worker<'a> {
    app: &'a App,
    flow: &'a Arc<Flow>,
    kind: u16,
    routine: &'a Routine,
}

fn settle(app: &App, result: Result<()>) {
    app.return_thread();
    app.host().note(Life::Settled(app.outcome(result)));
    app.host().end_request();
}

impl Worker<'_> {
    fn begin(&self, parent: Option<RequestId>, values: Vec<(SmolStr, Value)>) -> (App, Variables) {
        let app = self.app.on(self.app.host().begin_request());
        let mut introduction = Introduction::of(self.kind, self.routine, values);
        introduction.parent = parent;
        app.host().note(introduction);
        app.take_thread();
        let number = (app.host()).give(locklab_sim::Source::Counter(NUMBERS), app.number() as u64);
        let variables = Variables::new(self.routine, number as i64);
        (app, variables)
    }

    /// As Spring's fixed rate: a firing that is late runs at once, and none overlaps the one before.
    async fn fire(&self, job: &Job) -> Result<(), Failure> {
        let host = self.app.host();
        let booted = host.now().mono;
        for tick in 1..=job.ticks {
            let due = Mono::default() + job.every * tick;
            if due < booted {
                continue;
            }
            host.sleep(due - host.now().mono).await?;
            let tick = Value::Int(tick.into());
            let (app, mut variables) = self.begin(None, vec![("tick".into(), tick.clone())]);
            variables.put(job.tick, tick);
            let result = Interpreter::new(self.flow, &app, variables, &[])
                .run(&self.routine.frame)
                .await;
            settle(&app, result);
        }
        Ok(())
    }

    async fn consume(&self, consumer: &Consumer) -> Result<(), Failure> {
        let host = self.app.host();
        loop {
            let mut conn = host.connect(self.app.server::<Broker>(BROKER));
            let mut request = Request::Poll(consumer.group);
            while let Ok(Reply::Delivery(record)) = conn.call(host, request).await {
                let (app, mut variables) = self.begin(record.publisher, record.values.to_vec());
                for (name, slot) in &consumer.fields {
                    let field = record.values.iter().find(|(own, _)| own == name);
                    variables.put(*slot, field.map_or(Value::Null, |(_, value)| value.clone()));
                }
                let mut result = Ok(());
                if consumer.acknowledges_first {
                    result = conn
                        .call(app.host(), Request::Acknowledge)
                        .await
                        .map(drop)
                        .map_err(Error::from);
                }
                if result.is_ok() {
                    result = self.handle(&app, consumer.attempts, variables).await;
                }
                if !consumer.acknowledges_first {
                    let _repeated_if_lost = conn.call(app.host(), Request::Acknowledge).await;
                }
                settle(&app, result);
                request = Request::Poll(consumer.group);
            }
            host.sleep(RECONNECT_AFTER).await?;
        }
    }

    /// A refusal is an answer, and is not tried again.
    async fn handle(&self, app: &App, attempts: u32, variables: Variables) -> Result<()> {
        for attempt in 1.. {
            let mut interpreter = Interpreter::new(self.flow, app, variables.clone(), &[]);
            match interpreter.run(&self.routine.frame).await {
                Err(error) if attempt < attempts && !matches!(error, Error::Refused(_)) => {
                    app.host().note(Life::Catches(error));
                }
                result => return result,
            }
        }
        unreachable!("the attempts are counted")
    }
}

type AsyncWork = Inheritance<(i64, u32, Variables), Arc<Frame>>;

async fn work(
    _: Host,
    Inheritance {
        identity,
        app,
        flow,
        code,
    }: AsyncWork,
) {
    app.take_thread();
    let result = Interpreter::new(&flow, &app, identity.2, &[])
        .run(&code)
        .await;
    settle(&app, result);
}

impl Interpreter<'_> {
    /// The step `async`.
    pub(super) fn fork(&mut self, step: &Step, frame: &Arc<Frame>) -> Ended {
        let host = self.app.host();
        let child = self.app.on(host.begin_request());
        child
            .host()
            .note(Introduction::of_async_work(host.request()));
        let most = THREADS_MAX + THREADS_PER_REQUEST * self.flow.requests.len() as i64;
        if child.number() > most {
            child.host().end_request();
            let complaint = format!(
                "a run starts at most {THREADS_MAX} threads, and {THREADS_PER_REQUEST} more for each request"
            );
            return Err(self.defect(step, complaint));
        }
        let inheritance = Inheritance {
            identity: (child.number(), step.shape, self.variables.clone()),
            app: child,
            flow: self.flow.clone(),
            code: frame.clone(),
        };
        host.daemon(work, inheritance);
        Ok(())
    }

    pub(super) async fn publish(
        &mut self,
        step: &Step,
        topic: &SmolStr,
        values: &[(SmolStr, Bound)],
    ) -> Ended {
        self.point(step).await?;
        let (host, value) = (self.app.host(), |(name, bound): &(SmolStr, _)| {
            Ok((name.clone(), self.evaluate(bound)?))
        });
        let values = values.iter().map(value).collect::<Result<_>>()?;
        let record = Record {
            topic: topic.clone(),
            values,
            publisher: host.request(),
        };
        self.took_effect = true;
        let mut conn = host.connect(self.app.server::<Broker>(BROKER));
        let reply = conn.call(host, Request::Publish(record)).await;
        conn.close(host);
        if reply? == Reply::Full {
            return Err(self.defect(
                step,
                format!("a run has at most {MESSAGES_MAX} messages. Does a consumer feed itself?"),
            ));
        }
        Ok(())
    }

    /// The outside world is a table, written on a connection that no transaction and no pool knows of.
    pub(super) async fn effect(
        &mut self,
        step: &Step,
        name: &SmolStr,
        subject: Option<&Bound>,
    ) -> Ended {
        self.point(step).await?;
        let subject = subject.map_or(Ok(Value::Null), |subject| self.evaluate(subject))?;
        let query = Query::new(
            sql!("INSERT INTO locklab_effect VALUES (?, ?)"),
            [name.clone().into(), subject],
        );
        let host = self.app.host();
        self.took_effect = true;
        let mut conn = host.connect(MYSQL);
        let reply = conn.call(host, query).await;
        conn.close(host);
        match reply.map_err(|failure| Source::Application.throws(failure))? {
            mysql::Reply::Error(code) => {
                Err(self.defect(step, format!("this effect cannot be recorded: {code}")))
            }
            _ => Ok(()),
        }
    }
}
