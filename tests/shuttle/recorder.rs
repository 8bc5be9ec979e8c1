//! Keeps a scheduler's last schedule. shuttle itself only prints a failing one, or writes it where
//! the first test of the process asked.

use std::cell::RefCell;
use std::rc::Rc;

use shuttle::scheduler::{Schedule, Scheduler, Task, TaskId};

pub struct Recorder<S> {
    scheduler: S,
    last: Rc<RefCell<Schedule>>,
}

impl<S> Recorder<S> {
    pub fn of(scheduler: S) -> (Recorder<S>, Rc<RefCell<Schedule>>) {
        let last = Rc::<RefCell<Schedule>>::default();
        let handle = last.clone();
        (Recorder { scheduler, last }, handle)
    }
}

impl<S: Scheduler> Scheduler for Recorder<S> {
    fn new_execution(&mut self) -> Option<Schedule> {
        let schedule = self.scheduler.new_execution()?;
        self.last.replace(schedule.clone());
        Some(schedule)
    }

    fn next_task(
        &mut self,
        runnable: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let task = self.scheduler.next_task(runnable, current, is_yielding)?;
        self.last.borrow_mut().push_task(task);
        Some(task)
    }

    fn next_u64(&mut self) -> u64 {
        self.last.borrow_mut().push_random();
        self.scheduler.next_u64()
    }
}
