//! A small problem whose outcomes two searches must agree on: clients race for one seat.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use locklab::Design;
use locklab::model::locks::{NamedLock, Redisson, Setnx, Synchronized};
use locklab::model::notes::Life;
use locklab::model::sim::{
    AnyServer, Choices, Ending, Event, EventKind, Explorer, Host, Job, Note, Observer, Program,
    Reductions, RequestId, Setup, System, View,
};
use locklab::model::{
    App, Blueprint, Claim, Guard, Lock, Plan, PlanError, Refusal, Result, Span, Workload, clients,
    sql,
};

use super::pump;

/// What each client was told.
pub type Outcome = BTreeMap<RequestId, String>;

/// The answer in a note, if it is one.
pub fn answer_in(note: &dyn Note) -> Option<String> {
    match note.downcast()? {
        Life::Answered(answer) => Some(answer.to_string()),
        _ => None,
    }
}

/// Counts the rows, and inserts one if there is none.
struct OneSeat(Guard);

impl OneSeat {
    fn plan(plan: &mut Plan<'_>) -> Result<OneSeat, PlanError> {
        plan.requests(2)?;
        plan.isolation()?;
        plan.setup("CREATE TABLE seat (member BIGINT PRIMARY KEY)");
        plan.guard("0s", "5s").map(OneSeat)
    }
}

impl Workload for OneSeat {
    async fn serve(&self, app: &App) -> Result<()> {
        let work = async || {
            if app.read_one(sql!("SELECT COUNT(*) FROM seat"), []).await? != [0] {
                return Err(Refusal::Full.into());
            }
            let insert = sql!("INSERT INTO seat VALUES (?)");
            app.write(insert, [app.number().into()]).await.map(drop)
        };
        self.0.run(app, "seat".into(), work).await
    }
}

/// Threads have no clock, so a spinning lock gets a number of attempts in place of a wait.
struct Twice<L>(L);

impl<L: Lock> Lock for Twice<L> {
    type Guard = L::Guard;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<L::Guard>> {
        match self.0.acquire(app, claim).await? {
            None => self.0.acquire(app, claim).await,
            won => Ok(won),
        }
    }

    async fn release(&self, app: &App, claim: &Claim, guard: L::Guard) -> Result<()> {
        self.0.release(app, claim, guard).await
    }
}

const SETNX: Setnx = Setnx {
    backoff: Span::ZERO,
    flaw: None,
};

/// One client in each process, no fault, and no timer that fires.
pub struct Instance {
    design: Design,
    /// Whether two clients can both get the seat.
    broken: bool,
}

impl Instance {
    /// Unless a case says otherwise, each statement commits by itself and a lock is tried once.
    fn new(clients: u32, broken: bool, vary: impl FnOnce(Design) -> Design) -> Instance {
        let design = Design::workload("one-seat", OneSeat::plan).faults("none");
        let design = design.set("requests", clients).set("instances", clients);
        let design = vary(design.set("placement", "self-call"));
        Instance { design, broken }
    }

    /// Each process has a monitor of its own.
    pub fn monitor(clients: u32) -> Instance {
        Instance::new(clients, true, |design| design.lock(Synchronized))
    }

    pub fn setnx(clients: u32) -> Instance {
        Instance::new(clients, false, |design| design.lock(SETNX))
    }

    pub fn setnx_twice(clients: u32) -> Instance {
        Instance::new(clients, false, |design| design.lock(Twice(SETNX)))
    }

    pub fn unlock_before_commit(clients: u32) -> Instance {
        Instance::new(clients, true, |design| {
            design.lock(SETNX).set("placement", "inside")
        })
    }

    /// Waiters subscribe, and sleep until a release is published.
    pub fn redisson(clients: u32) -> Instance {
        Instance::new(clients, false, |design| {
            design.lock(Redisson::LEASED).set("wait", "2s")
        })
    }

    /// Waiters block inside MySQL.
    pub fn named_lock(clients: u32) -> Instance {
        let pinned_from = Some(clients::Pool::Locks);
        Instance::new(clients, false, |design| {
            design.lock(NamedLock { pinned_from }).set("wait", "2s")
        })
    }

    /// Row locks alone, with their deadlocks.
    pub fn serializable(clients: u32) -> Instance {
        Instance::new(clients, false, |design| {
            design
                .set("placement", "outside")
                .set("isolation", "serializable")
        })
    }

    /// `search` must run its argument under every schedule of threads.
    pub fn assert_same_outcomes(self, search: impl FnOnce(Box<dyn Fn() + Send + Sync>)) {
        let blueprint = Arc::new(self.design.build().unwrap().blueprint);
        let explored = explore(&blueprint);
        let won = |answer: &&String| *answer == "succeeds";
        let most = (explored.iter()).map(|outcome| outcome.values().filter(won).count());
        assert_eq!(most.max() > Some(1), self.broken, "{explored:#?}");
        assert!(explored.len() > 1, "nothing raced: {explored:#?}");

        let threaded = Arc::new(Mutex::new(BTreeSet::new()));
        let found = threaded.clone();
        search(Box::new(move || {
            let outcome = pump::run(&blueprint);
            found.lock().unwrap().insert(outcome);
        }));
        assert_eq!(*threaded.lock().unwrap(), explored);
    }
}

#[derive(Clone, Default)]
struct Answers(Outcome);

impl Observer for Answers {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        if let EventKind::Noted(note) = event.kind {
            self.0.extend(event.by.zip(answer_in(note)));
        }
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.0.hash(&mut hasher);
    }

    /// Each client has an entry of its own.
    fn names_parts(&self) -> bool {
        true
    }
}

/// Each process serves one request as it starts, in place of those that a load balancer would send.
struct OneEach<'a>(&'a Blueprint, Setup);

struct ServeAtBoot {
    program: Rc<dyn Program>,
    servers: usize,
}

impl System for OneEach<'_> {
    fn setup(&self) -> &Setup {
        &self.1
    }

    fn servers(&self, choices: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        self.0.servers(choices)
    }

    fn program(&self) -> Rc<dyn Program> {
        let (program, servers) = (self.0.program(), self.1.servers.len());
        Rc::new(ServeAtBoot { program, servers })
    }
}

impl Program for ServeAtBoot {
    fn boot(self: Rc<Self>, host: Host) -> Option<Job> {
        let request = RequestId((host.node().index() - self.servers) as u32);
        Some(self.serve(host.on_behalf_of(request)))
    }

    fn serve(self: Rc<Self>, host: Host) -> Job {
        self.program.clone().serve(host)
    }
}

/// The outcomes of `explore`'s search, with all its reductions.
fn explore(blueprint: &Blueprint) -> BTreeSet<Outcome> {
    let mut setup = blueprint.setup.clone();
    setup.requests = 0;
    let system = OneEach(blueprint, setup);
    let mut explorer = Explorer::new(&system, Reductions::ALL);
    let (mut outcomes, mut answers) = (BTreeSet::new(), Answers::default());
    while let Some(run) = explorer.run_next(&mut answers) {
        assert_ne!(run.ending, Ending::CutShort);
        let outcome = std::mem::take(&mut answers.0);
        outcomes.extend((run.ending != Ending::Known).then_some(outcome));
    }
    outcomes
}
