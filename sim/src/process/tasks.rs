//! The executor: tasks run in the order in which they were woken.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Wake, Waker};

use super::history::FamilyId;
use super::{Command, Job, State};
use crate::ids::RequestId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TaskId(u32);

/// The task being polled.
#[derive(Clone, Copy, Default)]
pub(super) struct Running {
    pub task: TaskId,
    pub family: FamilyId,
    /// Where the task's own waker lives. A wait that is polled with it can skip cloning it.
    pub waker_address: usize,
}

pub(super) struct Spawned {
    job: Job,
    family: FamilyId,
    /// Set if this is a request's own task.
    request: Option<RequestId>,
}

impl State {
    pub(super) fn spawn(&mut self, job: Job, family: FamilyId, request: Option<RequestId>) {
        self.families.task_began(family);
        self.spawned.push(Spawned {
            job,
            family,
            request,
        });
    }
}

/// Tasks woken through a standard waker, as a user's channel or `join` does it.
#[derive(Default)]
struct Woken {
    any: AtomicBool,
    tasks: Mutex<Vec<TaskId>>,
}

struct TaskWaker(TaskId, Arc<Woken>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let TaskWaker(task, woken) = &*self;
        let tasks = woken.tasks.lock();
        tasks.unwrap_or_else(PoisonError::into_inner).push(*task);
        woken.any.store(true, Ordering::Relaxed);
    }
}

struct Slot {
    task: Option<Spawned>,
    waker: Waker,
}

#[derive(Default)]
pub(super) struct Tasks {
    slots: Vec<Slot>,
    vacant: Vec<TaskId>,
    woken: Arc<Woken>,
}

impl Tasks {
    pub fn of_request(&self, request: RequestId) -> Option<(TaskId, FamilyId)> {
        (0..).zip(&self.slots).find_map(|(nth, slot)| {
            let task = slot
                .task
                .as_ref()
                .filter(|task| task.request == Some(request))?;
            Some((TaskId(nth), task.family))
        })
    }

    pub fn requests(&self) -> impl Iterator<Item = RequestId> {
        (self.slots.iter()).filter_map(|slot| slot.task.as_ref()?.request)
    }

    pub fn poll_ready(&mut self, state: &RefCell<State>, budget: &mut u64) {
        while *budget > 0 {
            let Some(id) = self.next_ready(&mut state.borrow_mut()) else {
                return;
            };
            let Slot { task: slot, waker } = &mut self.slots[id.0 as usize];
            let Some(task) = slot else { continue };
            *budget -= 1;
            state.borrow_mut().running = Running {
                task: id,
                family: task.family,
                waker_address: std::ptr::from_ref(&*waker).addr(),
            };
            state.borrow().touch_family(task.family);
            let mut cx = Context::from_waker(waker);
            if task.job.as_mut().poll(&mut cx).is_ready() {
                let (family, request) = (task.family, task.request);
                *slot = None;
                self.vacant.push(id);
                let mut state = state.borrow_mut();
                state.families.task_ended(family);
                state.commands.extend(request.map(Command::Ended));
            }
        }
    }

    fn next_ready(&mut self, state: &mut State) -> Option<TaskId> {
        if !state.spawned.is_empty() {
            for task in state.spawned.drain(..) {
                state.waits.ready.push_back(self.admit(task));
            }
        }
        if self.woken.any.load(Ordering::Relaxed) {
            self.woken.any.store(false, Ordering::Relaxed);
            let mut woken = (self.woken.tasks.lock()).unwrap_or_else(PoisonError::into_inner);
            state.waits.ready.extend(woken.drain(..));
        }
        state.waits.ready.pop_front()
    }

    fn admit(&mut self, task: Spawned) -> TaskId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            let id = TaskId(self.slots.len() as u32);
            let waker = Arc::new(TaskWaker(id, self.woken.clone())).into();
            self.slots.push(Slot { task: None, waker });
            id
        });
        self.slots[id.0 as usize].task = Some(task);
        id
    }
}
