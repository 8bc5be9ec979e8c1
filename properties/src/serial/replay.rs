//! Runs some of a design's requests one by one, in a given order and with no fault.

use std::rc::Rc;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use locklab_models::flow::DRAW;
use locklab_models::servers::mysql::TableInfo;
use locklab_models::servers::redis::Redis;
use locklab_models::{Blueprint, REDIS};
use locklab_sim::{
    AnyServer, Arrivals, AtRest, Choice, Choices, DynHash, Event, EventKind, Faults, Given, Host,
    Job, Mono, Observer, Program, RequestId, Schedule, Server, Setup, Source, System, View,
};
use rustc_hash::FxHashMap;

use super::Reference;
use super::data::Data;
use super::history::{Draws, History, Member};

/// The memory of past orders is emptied when it has this many requests in it.
const REMEMBERED_MAX: usize = 100_000;

/// One request of an order.
#[derive(Clone)]
pub(super) struct Turn {
    pub request: RequestId,
    pub kind: u16,
    pub draws: Draws,
    pub given: Vec<(Source, u64)>,
    /// It waits until so long after the start of the run.
    pub at: Duration,
}

/// What an order comes to.
pub(super) struct Ending {
    /// In that order. One that never ended is `None`.
    pub turns: Vec<Option<Member>>,
    pub data: Data,
    /// Whether it can matter when its requests come: the flow reads a clock, or Redis has had a TTL.
    pub minds_time: bool,
}

pub(super) struct Prepared {
    blueprint: Blueprint,
    /// All but the locks' own.
    pub tables: Vec<TableInfo>,
    /// By [`History::origin`], the choices that lead to each set-up.
    beginnings: FxHashMap<u64, Vec<Choice>>,
}

#[derive(Default)]
struct Memory {
    endings: FxHashMap<u128, Arc<Ending>>,
    requests: usize,
}

/// Shared by all runs of a design.
pub(crate) struct Serial {
    pub reference: Reference,
    prepared: OnceLock<Option<Prepared>>,
    memory: RwLock<Memory>,
}

pub(super) struct InOrder<'a> {
    blueprint: &'a Blueprint,
    pub setup: Setup,
    turns: &'a [Turn],
}

impl<'a> InOrder<'a> {
    /// So many `requests` arrive. Those after the last turn do nothing.
    pub fn new(blueprint: &'a Blueprint, turns: &'a [Turn], requests: u32) -> InOrder<'a> {
        let mut setup = blueprint.setup.clone();
        setup.requests = requests;
        if !setup.kinds.is_empty() {
            setup.kinds.resize(requests as usize, 0);
        }
        (setup.arrivals, setup.faults, setup.spare_requests) =
            (Arrivals::OneByOne, Faults::NONE, 0);
        InOrder {
            blueprint,
            setup,
            turns,
        }
    }

    /// The choices that lead to a set-up, and then those by which the turns draw their values.
    pub fn tape(&self, beginning: &[Choice]) -> Vec<Choice> {
        let mut tape = beginning.to_vec();
        for Turn { request, draws, .. } in self.turns {
            let choice = |(nth, place): (u32, &u16)| Choice {
                label: DRAW.into(),
                owner: request.0,
                site: 0,
                nth,
                value: (*place).into(),
            };
            tape.extend((0..).zip(draws).map(choice));
        }
        tape
    }
}

impl System for InOrder<'_> {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn servers(&self, choices: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        self.blueprint.servers(choices)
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
        let Some(turn) = host.request().and_then(|nth| self.1.get(nth.index())) else {
            return Box::pin(async {});
        };
        host.supply(turn.given.iter().copied());
        let (at, work) = (turn.at, host.on_behalf_of(turn.request));
        if at.is_zero() {
            return self.0.clone().serve(work);
        }
        Box::pin(async move {
            let wait = Mono::default() + at - host.now().mono;
            let _nothing_interrupts_it = host.sleep(wait).await;
            self.0.clone().serve(work).await
        })
    }
}

struct Recorder<'a> {
    serial: &'a Serial,
    prepared: &'a Prepared,
    history: History,
    /// How many requests come from outside, and how many turns have yet to.
    requests: u32,
    turns_left: usize,
    /// As it is once they are done, before any TTL runs out.
    data: Option<Data>,
    /// Whether Redis has had a key with a TTL between two turns.
    has_left_a_ttl: bool,
}

impl Observer for Recorder<'_> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        match event.kind {
            _ if self.data.is_some() => return,
            EventKind::Arrived if event.by.is_some_and(|by| by.0 < self.requests) => {
                self.turns_left = self.turns_left.saturating_sub(1);
            }
            EventKind::Noted(note) if let Some(given) = note.downcast::<Given>() => {
                return self.history.give(*given);
            }
            EventKind::Noted(note) if note.downcast::<AtRest>().is_some() => {
                let redis = self.prepared.blueprint.stack().server::<Redis>(REDIS);
                let redis = redis.and_then(|redis| view.server(redis));
                self.has_left_a_ttl |= redis.is_some_and(|(redis, _)| redis.deadline().is_some());
                if self.turns_left == 0 {
                    self.finish(view);
                }
            }
            _ => {}
        }
        self.history.record(crate::monitor::sort(event), false);
    }

    fn finish(&mut self, view: &dyn View) {
        if self.data.is_none() {
            let (
                Prepared {
                    blueprint, tables, ..
                },
                uses_redis,
            ) = (self.prepared, self.serial.reference.uses_redis);
            self.data = Some(Data::of(
                &self.history,
                tables,
                (view, blueprint.stack()),
                uses_redis,
            ));
        }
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
        prepared: &Prepared,
        beginning: &[Choice],
        turns: &[Turn],
    ) -> Option<(History, Ending)> {
        let blueprint = &prepared.blueprint;
        let numbers = turns.iter().map(|turn| turn.request.0 + 1);
        let mut system = InOrder::new(blueprint, turns, numbers.max().unwrap_or(1));
        self.ask_for_notes(&mut system.setup);
        let mut recorder = Recorder {
            serial: self,
            prepared,
            history: History::default(),
            requests: system.setup.requests,
            turns_left: turns.len(),
            data: None,
            has_left_a_ttl: false,
        };
        let mut choices = Choices::replaying(&system.tape(beginning));
        locklab_sim::run(&system, Schedule::Timed, &mut choices, &mut recorder);
        let mut members = recorder.history.members();
        let member = |turn: &Turn| members.get_mut(turn.request.index())?.take();
        let ending = Ending {
            turns: turns.iter().map(member).collect(),
            data: recorder.data?,
            minds_time: recorder.has_left_a_ttl || blueprint.setup.reads_clock != Some(false),
        };
        Some((recorder.history, ending))
    }

    /// Has a design's runs note all that is needed to repeat their requests.
    pub fn ask_for_notes(&self, setup: &mut Setup) {
        (setup.notes_rest, setup.notes_ids) = (true, true);
        setup.noted_clocks.clone_from(&self.reference.clocks);
    }

    fn prepare(&self) -> Option<Prepared> {
        let blueprint = (self.reference.build)()?;
        let mut tables = blueprint.database.mysql.tables();
        tables.retain(|table| !blueprint.tables_of_locks.contains(&table.name));
        let mut prepared = Prepared {
            blueprint,
            tables,
            beginnings: FxHashMap::default(),
        };
        for beginning in prepared.blueprint.beginnings() {
            let (history, _) = self.play(&prepared, &beginning, &[])?;
            prepared
                .beginnings
                .entry(history.origin)
                .or_insert(beginning);
        }
        Some(prepared)
    }

    pub(super) fn prepared(&self) -> Option<&Prepared> {
        self.prepared.get_or_init(|| self.prepare()).as_ref()
    }

    /// An order that is given no times comes again and again, so its ending is remembered.
    pub(super) fn run(&self, origin: u64, turns: &[Turn]) -> Option<Arc<Ending>> {
        let prepared = self.prepared()?;
        let beginning = prepared.beginnings.get(&origin)?;
        let play = || Some(Arc::new(self.play(prepared, beginning, turns)?.1));
        let mut sources = turns.iter().flat_map(|turn| &turn.given);
        if sources.any(|(source, _)| source.is_clock()) {
            return play();
        }
        let number = |turn: &Turn| self.reference.uses_numbers.then_some(turn.request);
        let key = turns.iter().fold(u128::from(origin), |key, turn| {
            (key, turn.kind, number(turn), &turn.draws, &turn.given).hash_whole()
        });
        let memory = self.memory.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = memory.endings.get(&key) {
            return Some(known.clone());
        }
        drop(memory);
        let ending = play()?;
        let mut memory = self.memory.write().unwrap_or_else(PoisonError::into_inner);
        if memory.requests > REMEMBERED_MAX {
            *memory = Memory::default();
        }
        memory.requests += turns.len();
        memory.endings.insert(key, ending.clone());
        Some(ending)
    }
}
