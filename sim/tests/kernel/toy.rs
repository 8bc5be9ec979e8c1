//! A counter server, and a system whose requests are given as a closure.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use locklab_sim::*;

pub const COUNTERS: [Addr<Counter>; 2] = [Addr::new(NodeId(0)), Addr::new(NodeId(1))];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number(pub u64);

impl Message for Number {}
impl Note for Number {}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Replies with its value, then appends the request to it as a digit. It forgets after 15 ms.
#[derive(Clone, Default, Hash)]
pub struct Counter {
    value: u64,
    expires: Option<Wall>,
}

impl Server for Counter {
    type Request = Number;
    type Reply = Number;

    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, Number(digit): Number, cx: &mut Context<'_, Self>) {
        cx.reply(call, Number(self.value));
        self.value = self.value.wrapping_mul(10).wrapping_add(digit);
        self.expires = Some(cx.now().wall + Duration::from_millis(15));
    }

    fn deadline(&self) -> Option<Deadline> {
        self.expires.map(Deadline::Wall)
    }

    fn wake(&mut self, _: &mut Context<'_, Self>) {
        *self = Counter::default();
    }
}

type Serve = Arc<dyn Fn(Host) -> Job + Send + Sync>;

#[derive(Clone)]
pub struct Toy {
    pub setup: Setup,
    pub servers: fn() -> Vec<Box<dyn AnyServer>>,
    serve: Serve,
}

impl Toy {
    pub fn new<F: Future<Output = ()> + 'static>(
        requests: u32,
        serve: impl Fn(Host) -> F + Send + Sync + 'static,
    ) -> Toy {
        Toy {
            setup: Setup::new(vec!["x".to_owned(), "y".to_owned()], 1, requests),
            servers: || {
                COUNTERS
                    .map(|_| Box::new(Erased(Counter::default())) as _)
                    .into()
            },
            serve: Arc::new(move |host| Box::pin(serve(host))),
        }
    }

    pub fn under(mut self, fault: Fault) -> Toy {
        self.setup.faults = Faults::of(&[fault]);
        self.setup.max_faults = 1;
        self
    }

    pub fn sample(&self, seed: u64) -> (Run, Log) {
        let mut log = Log::default();
        (
            run(self, Schedule::Timed, &mut Choices::seeded(seed), &mut log),
            log,
        )
    }
}

impl System for Toy {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn servers(&self, _: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        (self.servers)()
    }

    fn program(&self) -> Rc<dyn Program> {
        Rc::new(self.clone())
    }
}

impl Program for Toy {
    fn serve(self: Rc<Self>, host: Host) -> Job {
        (self.serve)(host)
    }
}

/// The numbers that tasks noted, in order, and the requests that were killed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Log {
    pub noted: Vec<(Option<RequestId>, u64)>,
    pub killed: u32,
}

impl Log {
    pub fn numbers(&self) -> Vec<u64> {
        self.noted.iter().map(|(_, number)| *number).collect()
    }
}

impl Observer for Log {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        match event.kind {
            EventKind::Noted(note) => self
                .noted
                .extend(note.downcast().map(|Number(number)| (event.by, *number))),
            EventKind::Killed => self.killed += 1,
            _ => {}
        }
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }
}
