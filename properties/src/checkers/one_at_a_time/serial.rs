//! Runs some of a design's requests one by one, in a given order and with no fault.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use locklab_models::Blueprint;
use locklab_models::flow::DRAW;
use locklab_models::notes::Outcome;
use locklab_sim::{
    AnyServer, Arrivals, Choice, Choices, Erased, Event, EventKind, Faults, Host, Job, Mono,
    Observer, Program, RequestId, Schedule, Setup, System, View,
};

use super::Reference;
use super::data::{self, Data, Masks};
use super::history::{Draws, History, Member};

/// The memory of past orders is emptied when it has this many requests in it.
const REMEMBERED_MAX: usize = 200_000;
/// How far MySQL's generated ids are moved, to see which columns they reach. TINYINT must hold it.
const SHIFT: i64 = 37;
/// The requests of each kind that are run for that, each with other draws.
const TRIALS: usize = 4;

/// When each request of an order starts, if the one before it has ended by then.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    AtOnce,
    AsArrived,
    AsEnded,
}

/// What an order comes to.
pub(super) struct Ending {
    /// In that order.
    pub outcomes: Vec<Option<Outcome>>,
    pub data: Data,
    /// Whether it can matter when its requests come: the flow reads the clock, or one meets a key with a TTL.
    pub minds_time: bool,
}

#[derive(Clone)]
struct Turn {
    request: RequestId,
    draws: Draws,
    start: Duration,
}

struct Prepared {
    blueprint: Blueprint,
    masks: Masks,
    first_rows: usize,
}

#[derive(Default)]
struct Memory {
    endings: HashMap<Vec<(u32, Draws)>, Arc<Ending>>,
    requests: usize,
}

/// Shared by all runs of a design.
pub(super) struct Serial {
    pub reference: Reference,
    prepared: OnceLock<Option<Prepared>>,
    memory: RwLock<Memory>,
}

struct InOrder<'a> {
    blueprint: &'a Blueprint,
    setup: Setup,
    turns: &'a [Turn],
    shift: i64,
}

impl System for InOrder<'_> {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn servers(&self, choices: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        let mut servers = self.blueprint.servers(choices);
        if self.shift != 0 {
            let mut mysql = self.blueprint.database.mysql.clone();
            mysql.skip_ids(self.shift);
            servers[0] = Box::new(Erased(mysql));
        }
        servers
    }

    fn program(&self) -> Rc<dyn Program> {
        Rc::new(Turns(self.blueprint.program(), self.turns.to_vec()))
    }
}

/// The request that arrives as the nth does the work of the nth turn, under that one's number.
struct Turns(Rc<dyn Program>, Vec<Turn>);

impl Program for Turns {
    fn boot(self: Rc<Self>, host: Host) -> Option<Job> {
        self.0.clone().boot(host)
    }

    fn serve(self: Rc<Self>, host: Host) -> Job {
        Box::pin(async move {
            let Some(turn) = host.request().and_then(|nth| self.1.get(nth.index())) else {
                return;
            };
            let (start, now) = (Mono::default() + turn.start, host.now().mono);
            if start <= now || host.sleep(start - now).await.is_ok() {
                self.0.clone().serve(host.on_behalf_of(turn.request)).await;
            }
        })
    }
}

struct Recorder<'a> {
    history: History,
    data: Option<Data>,
    blueprint: &'a Blueprint,
    masks: &'a Masks,
    uses_redis: bool,
    has_met_a_ttl: bool,
}

impl Observer for Recorder<'_> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        if let EventKind::Arrived = event.kind
            && self.uses_redis
            && !self.has_met_a_ttl
        {
            self.has_met_a_ttl = data::has_expiring_keys(view, self.blueprint.stack());
        }
        self.history.record(crate::monitor::sort(event), view.now());
    }

    fn finish(&mut self, view: &dyn View) {
        self.data = Some(Data::of(
            &self.history,
            self.masks,
            view,
            self.blueprint.stack(),
            self.uses_redis,
        ));
    }
}

impl Serial {
    pub fn new(reference: Reference) -> Serial {
        Serial {
            reference,
            prepared: OnceLock::new(),
            memory: RwLock::default(),
        }
    }

    /// `None` if the run does not end.
    fn play(
        &self,
        blueprint: &Blueprint,
        masks: &Masks,
        turns: &[Turn],
        shift: i64,
    ) -> Option<(History, Ending)> {
        let mut setup = blueprint.setup.clone();
        setup.requests = turns
            .iter()
            .map(|turn| turn.request.0 + 1)
            .max()
            .unwrap_or(1);
        setup.kinds.truncate(setup.requests as usize);
        (setup.arrivals, setup.faults, setup.spare_requests) =
            (Arrivals::OneByOne, Faults::NONE, 0);
        let mut tape = Vec::new();
        for Turn { request, draws, .. } in turns {
            let choice = |(nth, place): (u32, &u16)| Choice {
                label: DRAW.into(),
                owner: request.0,
                site: 0,
                nth,
                value: (*place).into(),
            };
            tape.extend((0..).zip(draws).map(choice));
        }
        let uses_redis = self.reference.uses_redis;
        let mut recorder = Recorder {
            history: History::default(),
            data: None,
            blueprint,
            masks,
            uses_redis,
            has_met_a_ttl: false,
        };
        let system = InOrder {
            blueprint,
            setup,
            turns,
            shift,
        };
        locklab_sim::run(
            &system,
            Schedule::Timed,
            &mut Choices::replaying(&tape),
            &mut recorder,
        );
        let outcome = |turn: &Turn| recorder.history.outcome(turn.request);
        let ending = Ending {
            outcomes: turns.iter().map(outcome).collect(),
            data: recorder.data?,
            minds_time: recorder.has_met_a_ttl || blueprint.setup.reads_clock != Some(false),
        };
        Some((recorder.history, ending))
    }

    fn prepare(&self) -> Option<Prepared> {
        let blueprint = (self.reference.build)()?;
        let mut masks = Masks::new(&blueprint);
        let mut turns: Vec<Turn> = Vec::new();
        for request in (0..blueprint.setup.requests).map(RequestId) {
            let alike = turns.iter().filter(|turn| {
                blueprint.setup.kind_of(turn.request) == blueprint.setup.kind_of(request)
            });
            if let nth @ ..TRIALS = alike.count() {
                turns.push(Turn {
                    request,
                    draws: Draws::from_elem(nth as u16, 8),
                    start: Duration::ZERO,
                });
            }
        }
        // A kind that needs another's rows gets them in one of the two directions. One that a rival shuts
        // out gets its turn alone.
        let backwards = turns.iter().rev().cloned().collect();
        let alone = turns
            .iter()
            .filter(|turn| turn.draws[0] == 0)
            .map(|turn| vec![turn.clone()]);
        let mut first_rows = 0;
        for turns in alone.chain([turns.clone(), backwards]) {
            let (history, plain) = self.play(&blueprint, &masks, &turns, 0)?;
            let (_, shifted) = self.play(&blueprint, &masks, &turns, SHIFT)?;
            masks.learn(&plain.data, &shifted.data);
            first_rows = history.first_rows;
        }
        Some(Prepared {
            blueprint,
            masks,
            first_rows,
        })
    }

    fn prepared(&self) -> Option<&Prepared> {
        self.prepared.get_or_init(|| self.prepare()).as_ref()
    }

    /// `None` for a run that began with other data than the orders do.
    pub fn masks(&self, run: &History) -> Option<&Masks> {
        let prepared = self
            .prepared()
            .filter(|prepared| prepared.first_rows == run.first_rows)?;
        Some(&prepared.masks)
    }

    pub fn run<'a>(
        &self,
        order: impl Iterator<Item = &'a Member> + Clone,
        timing: Timing,
    ) -> Option<Arc<Ending>> {
        let key: Vec<_> = order
            .clone()
            .map(|member| (member.class, member.draws.clone()))
            .collect();
        if timing == Timing::AtOnce
            && let Some(known) = self
                .memory
                .read()
                .unwrap_or_else(PoisonError::into_inner)
                .endings
                .get(&key)
        {
            return Some(known.clone());
        }
        let turn = |member: &Member| {
            let start = match timing {
                Timing::AtOnce => Duration::ZERO,
                Timing::AsArrived => member.began_at,
                Timing::AsEnded => member.ended_at,
            };
            Turn {
                request: member.request,
                draws: member.draws.clone(),
                start,
            }
        };
        let (
            turns,
            Prepared {
                blueprint, masks, ..
            },
        ) = (order.map(turn).collect::<Vec<_>>(), self.prepared()?);
        let ending = Arc::new(self.play(blueprint, masks, &turns, 0)?.1);
        if timing == Timing::AtOnce {
            let mut memory = self.memory.write().unwrap_or_else(PoisonError::into_inner);
            if memory.requests > REMEMBERED_MAX {
                *memory = Memory::default();
            }
            memory.requests += key.len();
            memory.endings.insert(key, ending.clone());
        }
        Some(ending)
    }
}
