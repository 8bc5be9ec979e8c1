//! Work beside the requests: consumers, jobs, async steps, and outside effects.
//!
//! Each delivery, firing and async step is a request of its own, so that it can own locks and meet faults.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use locklab_sim::{Failure, Host, Mono, RequestId};
use smol_str::SmolStr;

use super::exception::{Ended, Exit, Source};
use super::interpreter::Interpreter;
use super::locking::HandedOver;
use super::notes::Introduction;
use super::tree::{Flow, Frame, Job, PairId, Routine, Step, Trigger};
use super::variables::{Bound, Variables};
use crate::app::App;
use crate::error::Result;
use crate::notes::Life;
use crate::servers::mysql::{self, Query, Value};
use crate::sql;
use crate::stack::DATABASE;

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

/// The thread of a consumer or a job.
pub(super) struct Worker<'a> {
    pub app: &'a App,
    pub flow: &'a Arc<Flow>,
    kind: u16,
    pub routine: &'a Routine,
}

pub(super) fn settle(app: &App, result: Result<()>) {
    app.return_thread();
    app.host().note(Life::Settled(app.outcome(result)));
    app.host().end_request();
}

impl Worker<'_> {
    pub fn begin(
        &self,
        parent: Option<RequestId>,
        values: Vec<(SmolStr, Value)>,
    ) -> (App, Variables) {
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
        let mark = host.mark();
        for tick in 1..=job.ticks {
            // A firing leaves nothing in its thread for the next.
            host.forget_since(mark, tick);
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
}

type AsyncWork = Inheritance<(i64, u32, Variables), Arc<Frame>>;

async fn work(
    Inheritance {
        identity,
        app,
        flow,
        code,
    }: AsyncWork,
    locks: Vec<HandedOver>,
) {
    if locks.is_empty() {
        app.take_thread();
    }
    let mut interpreter = Interpreter::new(&flow, &app, identity.2, &[]);
    locks
        .into_iter()
        .for_each(|lock| interpreter.take_over(lock));
    let result = interpreter.run(&code).await;
    settle(&app, result);
}

impl Interpreter<'_> {
    /// Begins a request that works beside this one. It must [`settle`].
    pub(super) fn begin_thread(&mut self, step: &Step) -> Result<App, Exit> {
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
        Ok(child)
    }

    /// The step `async`.
    pub(super) fn fork(
        &mut self,
        step: &Step,
        frame: &Arc<Frame>,
        pairs: &[(PairId, PairId)],
    ) -> Ended {
        let (host, child) = (self.app.host(), self.begin_thread(step)?);
        let locks = pairs
            .iter()
            .filter_map(|pair| self.hand_over(*pair, &child));
        let locks: Vec<_> = locks.collect();
        let inheritance = Inheritance {
            identity: (child.number(), step.shape, self.variables.clone()),
            app: child,
            flow: self.flow.clone(),
            code: frame.clone(),
        };
        if locks.is_empty() {
            host.daemon(|_, inheritance| work(inheritance, Vec::new()), inheritance);
        } else {
            // It is taken now, while the starter is still on its own.
            inheritance.app.take_thread();
            // A lock's guard cannot be hashed, so the search must know the thread by its starter's past.
            host.spawn(work(inheritance, locks));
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
        let mut conn = host.connect(DATABASE);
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
