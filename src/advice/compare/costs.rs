//! What a strategy costs in fault-free runs under a stated load.

use std::time::Duration;

use locklab_models::MYSQL;
use locklab_models::notes::{Hazard, Life, Outcome, Pooling};
use locklab_models::servers::mysql::Stalled;
use locklab_models::servers::redis;
use locklab_models::settings::Values;
use locklab_sim::{
    Call, Choices, ConnId, Ending, Event, EventKind, Note, Observer, RequestId, Schedule, Time,
    View,
};
use serde::Serialize;

use crate::base::Error;
use crate::check::{Progress, Sampling};
use crate::design::Design;

/// Means over runs, unless a field says otherwise. All times are simulated.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// The strategy; none for a file.
    pub strategy: Option<String>,
    /// All settings in effect: the load and the service times that the figures assume.
    pub settings: Values,
    /// How many runs were measured.
    pub runs: u64,
    /// Whether all seeds were run to their end.
    pub complete: bool,
    /// The requests of one run.
    pub requests: u32,
    /// Requests whose work was done, at once or by a queue.
    pub served: f64,
    /// Requests that the application turned away.
    pub refused: f64,
    /// Requests that an error ended.
    pub failed: f64,
    /// From arrival to the caller's answer, over all requests of all runs.
    pub latency_p50_ms: f64,
    /// The 99th percentile of the same.
    pub latency_p99_ms: f64,
    /// How long database connections were held, for each request.
    pub connection_ms: f64,
    /// The most that were held at once, by all processes together, in any run.
    pub peak_connections: u32,
    /// With BEGIN and COMMIT.
    pub statements: f64,
    /// Statements that waited for a row lock or a named lock.
    pub lock_waits: f64,
    /// A script is one command.
    pub redis_commands: f64,
    /// To ZooKeeper, a queue or a server of your own.
    pub other_calls: f64,
    /// Victims of a deadlock.
    pub deadlocks: f64,
    /// Waits for a lock that ran out.
    pub lock_timeouts: f64,
    /// Waits for a connection that ran out.
    pub pool_timeouts: f64,
}

/// The use of servers, which background work would add to for as long as a run goes on.
#[derive(Clone, Copy, Default)]
struct Usage {
    statements: u64,
    lock_waits: u64,
    redis_commands: u64,
    other_calls: u64,
    connections_held: Duration,
}

/// Adds up any number of runs.
#[derive(Default)]
struct Meter {
    /// Up to the last moment at which a request ended.
    usage: Usage,
    served: u64,
    refused: u64,
    failed: u64,
    deadlocks: u64,
    lock_timeouts: u64,
    pool_timeouts: u64,
    peak_connections: u32,
    latencies: Vec<Duration>,
    run: Current,
}

#[derive(Default)]
struct Current {
    usage: Usage,
    arrivals: Vec<Time>,
    deferred: Vec<bool>,
    connections: u32,
    counted_to: Time,
    statements_began: std::collections::BTreeMap<ConnId, Time>,
}

impl Meter {
    fn begin_run(&mut self, requests: u32) {
        self.run = Current {
            usage: self.usage,
            arrivals: vec![Time::default(); requests as usize],
            deferred: vec![false; requests as usize],
            ..Current::default()
        };
    }

    fn count_connections_to(&mut self, now: Time) {
        let run = &mut self.run;
        run.usage.connections_held += (now - run.counted_to) * run.connections;
        run.counted_to = now;
    }

    fn statement(&mut self, call: Call, at: Time, answered: bool) {
        let run = &mut self.run;
        if answered {
            // The server takes no time over a statement unless it waits, or is held up.
            let began = run.statements_began.remove(&call.conn);
            run.usage.lock_waits += u64::from(began.is_some_and(|began| began < at));
        } else {
            run.usage.statements += 1;
            run.statements_began.insert(call.conn, at);
        }
    }

    fn life(&mut self, request: RequestId, life: &Life, at: Time) {
        // A delivery, a firing or async work: its calls count, but nobody waits for its answer.
        if request.index() >= self.run.arrivals.len() {
            self.count_connections_to(at);
            self.usage = self.run.usage;
            return;
        }
        if let Life::Answered(_) = life {
            self.latencies.push(at - self.run.arrivals[request.index()]);
        }
        match life {
            Life::Deferred => self.run.deferred[request.index()] = true,
            Life::Answered(Outcome::Succeeded) if self.run.deferred[request.index()] => {}
            Life::Answered(outcome) | Life::Settled(outcome) => {
                *match outcome {
                    Outcome::Succeeded => &mut self.served,
                    Outcome::Refused(_) => &mut self.refused,
                    Outcome::Failed(_) | Outcome::Unknown(_) => &mut self.failed,
                } += 1;
                self.count_connections_to(at);
                self.usage = self.run.usage;
            }
            _ => {}
        }
    }

    fn note(&mut self, event: &Event<'_>, note: &dyn Note) {
        if let Some((request, life)) = event.by.zip(note.downcast::<Life>()) {
            self.life(request, life, event.at);
        } else if let Some(pooling) = note.downcast::<Pooling>() {
            self.count_connections_to(event.at);
            match pooling {
                Pooling::Borrows => self.run.connections += 1,
                Pooling::Returns => self.run.connections -= 1,
                Pooling::Waits | Pooling::StopsWaiting => {}
            }
            self.peak_connections = self.peak_connections.max(self.run.connections);
        } else if let Some(Stalled { conn, length, .. }) = note.downcast() {
            (self.run.statements_began.entry(*conn)).and_modify(|began| *began = *began + *length);
        } else if let Some(hazard) = note.downcast::<Hazard>() {
            match hazard {
                Hazard::Deadlock => self.deadlocks += 1,
                Hazard::LockTimeout => self.lock_timeouts += 1,
                Hazard::PoolTimeout => self.pool_timeouts += 1,
                Hazard::NoReply => {}
            }
        }
    }
}

impl Observer for Meter {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        let at_mysql = event.node == MYSQL.node();
        match (event.kind, event.by) {
            (EventKind::Arrived, Some(request)) => {
                if let Some(arrival) = self.run.arrivals.get_mut(request.index()) {
                    *arrival = event.at;
                }
            }
            (EventKind::Served(call, _), _) if at_mysql => self.statement(call, event.at, false),
            (EventKind::Replied(call, _), _) if at_mysql => self.statement(call, event.at, true),
            (EventKind::Served(_, message), _) => match message.downcast::<redis::Command>() {
                Some(_) => self.run.usage.redis_commands += 1,
                None => self.run.usage.other_calls += 1,
            },
            (EventKind::Noted(note), _) => self.note(event, note),
            _ => {}
        }
    }

    fn wants_traffic(&self) -> bool {
        true
    }
}

/// Past this many requests in all, further runs add nothing to a mean but time and memory.
const REQUESTS_MAX: u64 = 100_000;

impl Design {
    /// The costs of this design over up to `seeds` fault-free runs. Requests come as one burst
    /// unless `arrival` or `rate` is set.
    ///
    /// ```
    /// let design = locklab::Design::new("first-come").strategy("for-update");
    /// assert_eq!(design.costs(3)?.served, 20.0);
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn costs(&self, seeds: u64) -> Result<Costs, Error> {
        self.costs_watched(seeds, Sampling::of(0..0).progress)
    }

    pub(crate) fn costs_watched(&self, seeds: u64, progress: &Progress) -> Result<Costs, Error> {
        if seeds == 0 {
            return Err(Error::new("there are no seeds to run"));
        }
        let built = self
            .under_stated_load()
            .stopped_by(progress.signal())
            .faults("none")
            .build()?;
        let requests = built.blueprint.setup.requests;
        let seeds = seeds.min(REQUESTS_MAX.div_ceil(u64::from(requests.max(1))));
        let (mut meter, mut runs, mut ended) = (Meter::default(), 0, 0);
        for seed in (0..seeds).take_while(|_| !progress.is_stopped()) {
            meter.begin_run(requests);
            let choices = &mut Choices::seeded(seed);
            let run = locklab_sim::run(&built.blueprint, Schedule::Timed, choices, &mut meter);
            progress.count_run();
            runs += 1;
            ended += u64::from(run.ending != Ending::CutShort);
        }
        meter.latencies.sort_unstable();
        let millis = |duration: Duration| duration.as_micros() as f64 / 1000.0;
        let percentile = |percent: usize| {
            let rank = (meter.latencies.len() * percent).div_ceil(100);
            (meter.latencies.get(rank.saturating_sub(1))).map_or(0.0, |latency| millis(*latency))
        };
        let mean = |total: u64| total as f64 / runs.max(1) as f64;
        let all_requests = (runs * u64::from(requests)).max(1) as f64;
        Ok(Costs {
            strategy: self.strategy_name().map(str::to_owned),
            settings: built.settings.clone(),
            runs,
            complete: ended == seeds,
            requests,
            served: mean(meter.served),
            refused: mean(meter.refused),
            failed: mean(meter.failed),
            latency_p50_ms: percentile(50),
            latency_p99_ms: percentile(99),
            connection_ms: millis(meter.usage.connections_held) / all_requests,
            peak_connections: meter.peak_connections,
            statements: mean(meter.usage.statements),
            lock_waits: mean(meter.usage.lock_waits),
            redis_commands: mean(meter.usage.redis_commands),
            other_calls: mean(meter.usage.other_calls),
            deadlocks: mean(meter.deadlocks),
            lock_timeouts: mean(meter.lock_timeouts),
            pool_timeouts: mean(meter.pool_timeouts),
        })
    }
}
