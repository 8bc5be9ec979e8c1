//! Sets each long scene once, for all the seeds that race after it.
//!
//! The servers and the observer are copied. A process cannot be, so a new one is given the inputs that
//! the first had, up to the first moment at which that was in its last state. As a rule that is after
//! a request or two, since requests leave nothing in a process but its pools.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::plan;
use super::retries::Retries;
use super::scheduler::Scheduler;
use crate::cast::Requests;
use crate::choices::Choices;
use crate::event::{Lent, Observer};
use crate::faults::Faults;
use crate::kernel::{InputLog, KernelSnapshot, Run};
use crate::system::System;

/// The scenes that are kept have at most so many requests together.
const REQUESTS_KEPT_MAX: u32 = 100_000;
const KEYS_MAX: usize = 4096;

/// All that a scene depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SceneKey {
    pub position: u32,
    pub bias: Option<u8>,
    pub gap: Duration,
    /// Those before the position that race.
    pub left_out: Requests,
    /// The faults that last the whole run.
    pub faults: Faults,
    /// Its own choices are drawn from this.
    pub seed: u64,
}

/// A run whose scene has just been set.
pub(super) struct SetScene {
    kernel: KernelSnapshot,
    inputs: Vec<InputLog>,
    retries: Retries,
    idle_steps: (u64, Option<u64>),
}

pub(super) enum Recalled {
    /// The observer has been put in its state too.
    Set(Arc<SetScene>),
    /// It has been asked for before, so it is worth keeping.
    Wanted,
    Unknown,
}

/// The same for every type of observer, so that the scheduler is compiled once.
pub(super) trait SceneStore {
    fn recall(&self, key: &SceneKey) -> Recalled;
    fn keep(&self, key: SceneKey, scene: SetScene);
}

enum Entry<O> {
    SeenOnce,
    /// A thread is setting it, or it did not end as planned.
    Asked,
    Set(Arc<SetScene>, Arc<O>),
}

struct Kept<O> {
    entries: FxHashMap<SceneKey, Entry<O>>,
    requests: u32,
}

/// Makes the sampled runs of one system, and sets no long scene more than twice.
pub struct Sampler<'s, O> {
    system: &'s dyn System,
    kept: Mutex<Kept<O>>,
}

impl<'s, O: Observer + Clone> Sampler<'s, O> {
    /// A sampler that has set no scene yet.
    pub fn new(system: &'s dyn System) -> Sampler<'s, O> {
        let (entries, requests) = (FxHashMap::default(), 0);
        let kept = Mutex::new(Kept { entries, requests });
        Sampler { system, kept }
    }

    /// Whether a seed's plan has any fault. It costs far less than the run.
    pub fn plans_a_fault(&self, seed: u64) -> bool {
        let (plan, _) = plan::draw(self.system, &mut Choices::seeded(seed));
        !plan.faults.mix.is_empty()
    }

    /// The same run as [`run`](crate::run) makes of this seed. `fresh` must be alike in all calls.
    pub fn run(&self, seed: u64, fresh: O) -> (Run, O) {
        let observer = RefCell::new(fresh);
        let (store, mut choices) = ((self, &observer), Choices::seeded(seed));
        let run = plan::run(
            self.system,
            Some(&store),
            &mut choices,
            &mut Lent(&observer),
        );
        (run, observer.into_inner())
    }
}

impl<O: Clone> SceneStore for (&Sampler<'_, O>, &RefCell<O>) {
    fn recall(&self, key: &SceneKey) -> Recalled {
        let (sampler, observer) = self;
        let mut kept = sampler.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let (has_room, is_full) = (
            kept.requests + key.position <= REQUESTS_KEPT_MAX,
            kept.entries.len() == KEYS_MAX,
        );
        match kept.entries.get_mut(key) {
            Some(Entry::Set(scene, seen)) => {
                let (scene, seen) = (scene.clone(), seen.clone());
                drop(kept);
                observer.replace(O::clone(&seen));
                return Recalled::Set(scene);
            }
            Some(entry @ Entry::SeenOnce) if has_room => {
                *entry = Entry::Asked;
                kept.requests += key.position;
                return Recalled::Wanted;
            }
            None if !is_full => drop(kept.entries.insert(key.clone(), Entry::SeenOnce)),
            _ => {}
        }
        Recalled::Unknown
    }

    fn keep(&self, key: SceneKey, scene: SetScene) {
        let (sampler, observer) = self;
        let entry = Entry::Set(Arc::new(scene), Arc::new(observer.borrow().clone()));
        let mut kept = sampler.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.entries.insert(key, entry);
    }
}

impl Scheduler<'_, '_> {
    /// `None` if the scene has not ended as planned.
    pub(super) fn save_scene(&mut self) -> Option<SetScene> {
        let inputs = self.kernel.take_input_logs();
        (!self.waiting.racing.is_empty()).then(|| SetScene {
            kernel: self.kernel.snapshot(),
            inputs,
            retries: self.retries.clone(),
            idle_steps: self.idle_steps,
        })
    }

    pub(super) fn restore_scene(&mut self, scene: &SetScene) {
        self.kernel.repeat_inputs(&scene.inputs);
        self.kernel.restore(&scene.kernel);
        (self.retries, self.idle_steps) = (scene.retries.clone(), scene.idle_steps);
        self.waiting.first.clear();
        self.kernel.pace = self.pace;
    }
}
