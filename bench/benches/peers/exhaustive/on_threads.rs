//! The problem on threads, with each server behind a mutex of its own: one step for each call.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::{Bounds, Searched, TERMS};
use crate::problem::{Client, Fate, Request, Store, contend};

struct Direct<F>(F);

impl<F: Fn(Request) -> u8> Client for Direct<F> {
    async fn call(&mut self, request: Request) -> u8 {
        self.0(request)
    }

    async fn sleep(&mut self, _: Duration) {}
}

/// One execution with this engine's threads and mutexes. The calling thread is a client too.
macro_rules! execute_with {
    ($engine:ident) => {
        |clients: u8| {
            let stores = Arc::new([(); 2].map(|()| $engine::sync::Mutex::new(Store::default())));
            let client = |token| {
                let stores = stores.clone();
                let call = move |request: Request| {
                    (stores[request.server()].lock().unwrap()).apply(request, Duration::ZERO)
                };
                move || {
                    contend(Direct(call), token, TERMS)
                        .now_or_never()
                        .unwrap()
                        .0
                }
            };
            let others: Vec<_> = (1..clients)
                .map(client)
                .map($engine::thread::spawn)
                .collect();
            let mut fates = vec![client(0)()];
            fates.extend(others.into_iter().map(|thread| thread.join().unwrap()));
            fates
        }
    };
}

type Model = Box<dyn Fn() + Send + Sync>;

fn search(bounds: Bounds, execute: fn(u8) -> Vec<Fate>, check: impl FnOnce(Model)) -> Searched {
    let seen = Arc::new(Mutex::new((BTreeSet::new(), 0)));
    let (seeing, began) = (seen.clone(), Instant::now());
    check(Box::new(move || {
        let fates = execute(bounds.clients);
        let (outcomes, work) = &mut *seeing.lock().unwrap();
        outcomes.insert(fates);
        *work += 1;
    }));
    let (outcomes, work) = std::mem::take(&mut *seen.lock().unwrap());
    Searched {
        outcomes,
        work,
        // Neither engine says whether its time limit stopped it.
        finished: began.elapsed() < bounds.cut_off,
    }
}

pub fn under_loom(bounds: Bounds) -> Searched {
    let mut loom = loom::model::Builder::new();
    (loom.max_duration, loom.checkpoint_interval) = (Some(bounds.cut_off), 1_000);
    search(bounds, execute_with!(loom), |model| loom.check(model))
}

pub fn under_shuttle(bounds: Bounds) -> Searched {
    let mut config = shuttle::Config::new();
    config.max_time = Some(bounds.cut_off);
    let runner = shuttle::Runner::new(shuttle::scheduler::DfsScheduler::new(None, false), config);
    search(bounds, execute_with!(shuttle), |model| {
        runner.run(model);
    })
}
