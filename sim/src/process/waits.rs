//! Everything that a task can wait for is an entry in one table, named by a ticket.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::history::FamilyId;
use super::tasks::TaskId;
use super::{Core, Semaphore, State};
use crate::fingerprint::unordered;
use crate::footprint::Part;
use crate::ids::RequestId;
use crate::message::Message;

/// Why a sleep, call or wait did not end as hoped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Failure {
    /// The request was cancelled. A command that it had sent still runs.
    #[error("interrupted")]
    Interrupted,
    /// The time limit has passed.
    #[error("timed out")]
    TimedOut,
    /// The connection ended. A command that was sent on it may or may not have run.
    #[error("connection reset")]
    Reset,
    /// The `throw` fault struck.
    #[error("exception in the work")]
    Thrown,
}

/// Names one wait, and is never valid for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    slot: u32,
    serial: u32,
}

impl Ticket {
    pub(super) fn serial(self) -> u32 {
        self.serial
    }

    /// Stands for a wait of a cached process. No wait has the number 0.
    pub(crate) fn numbered(serial: u32) -> Ticket {
        Ticket { slot: 0, serial }
    }

    /// Stands for the wait at a place in a list, or for one that is over.
    pub(super) fn of_place(place: Option<usize>) -> Ticket {
        Ticket::numbered(place.map_or(0, |place| place as u32 + 1))
    }

    pub(crate) fn place(self) -> Option<usize> {
        Some(self.serial.checked_sub(1)? as usize)
    }
}

pub(super) type Outcome = Result<Option<Box<dyn Message>>, Failure>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Sleep,
    /// The timer of a time-out, which an interrupt leaves alone.
    Limit,
    /// On the connection with this serial.
    Message {
        serial: u32,
        interruptible: bool,
    },
    Point,
    Permit {
        semaphore: Semaphore,
        interruptible: bool,
    },
}

impl Kind {
    pub fn interruptible(self) -> bool {
        match self {
            Kind::Sleep | Kind::Point => true,
            Kind::Limit => false,
            Kind::Message { interruptible, .. } | Kind::Permit { interruptible, .. } => {
                interruptible
            }
        }
    }

    /// Where else the wait is entered.
    fn queue(self) -> Option<Part> {
        match self {
            Kind::Sleep | Kind::Limit | Kind::Point => None,
            Kind::Message { serial, .. } => Some(Part::ClientEnd(serial)),
            Kind::Permit { semaphore, .. } => Some(semaphore.part()),
        }
    }
}

/// See [`Host::sleep_to_retry`](super::Host::sleep_to_retry).
#[derive(Clone, Copy)]
pub(crate) struct Retry {
    pub pause: Duration,
    pub left: Duration,
}

#[derive(Default)]
pub(super) struct Wait {
    /// 0 while the slot is vacant.
    serial: u32,
    pub kind: Kind,
    pub task: TaskId,
    pub family: FamilyId,
    pub by: Option<RequestId>,
    pub retry: Option<Retry>,
    identity: u128,
    /// Set only if the wait was polled with a waker other than its task's own.
    waker: Option<Waker>,
    outcome: Option<Outcome>,
}

#[derive(Default)]
pub(super) struct Waits {
    slots: Vec<Wait>,
    vacant: Vec<u32>,
    last_serial: u32,
    pub ready: VecDeque<TaskId>,
}

impl Waits {
    pub fn successor(&self) -> Waits {
        Waits {
            last_serial: self.last_serial,
            ..Waits::default()
        }
    }

    #[inline]
    pub fn pending(&self, ticket: Ticket) -> Option<&Wait> {
        let wait = self.slots.get(ticket.slot as usize)?;
        (wait.serial == ticket.serial && wait.outcome.is_none()).then_some(wait)
    }

    pub fn identity(&self, ticket: Ticket) -> Option<u128> {
        Some(self.pending(ticket)?.identity)
    }

    pub fn all_pending(&self) -> impl Iterator<Item = (Ticket, &Wait)> {
        let slots = (0..).zip(&self.slots);
        slots
            .filter(|(_, wait)| wait.serial != 0 && wait.outcome.is_none())
            .map(|(slot, wait)| {
                let serial = wait.serial;
                (Ticket { slot, serial }, wait)
            })
    }

    /// Names a family's waits, unless one has ended and the family has yet to see how.
    pub fn all_pending_of(&self, family: FamilyId) -> Option<u128> {
        let own = (self.slots.iter()).filter(|wait| wait.serial != 0 && wait.family == family);
        (own.clone().all(|wait| wait.outcome.is_none()))
            .then(|| unordered(own.map(|wait| wait.identity)))
    }

    #[cold]
    fn add_slot(&mut self) -> u32 {
        self.slots.push(Wait::default());
        self.slots.len() as u32 - 1
    }

    #[inline]
    fn vacate(&mut self, ticket: Ticket) -> Option<Outcome> {
        let wait = &mut self.slots[ticket.slot as usize];
        wait.serial = 0;
        wait.waker = None;
        self.vacant.push(ticket.slot);
        wait.outcome.take()
    }
}

impl State {
    /// Enters a wait for the running task.
    #[inline]
    pub(super) fn begin(&mut self, kind: Kind, by: Option<RequestId>) -> Ticket {
        let (task, family) = (self.running.task, self.running.family);
        let identity = self.families.fold(family, ());
        let waits = &mut self.waits;
        waits.last_serial += 1;
        let slot = waits.vacant.pop().unwrap_or_else(|| waits.add_slot());
        // Filled in place: building it elsewhere and copying it stalls the processor.
        let (wait, serial) = (&mut waits.slots[slot as usize], waits.last_serial);
        (wait.serial, wait.kind, wait.identity) = (serial, kind, identity);
        (wait.task, wait.family, wait.by, wait.retry) = (task, family, by, None);
        Ticket { slot, serial }
    }

    /// The step under way ends this wait, or gives it up.
    #[inline]
    fn touch_wait(&self, ticket: Ticket) {
        let parts = self.parts();
        if parts.are_recorded() {
            std::hint::cold_path();
            let wait = &self.waits.slots[ticket.slot as usize];
            self.touch_family(wait.family);
            wait.kind
                .queue()
                .into_iter()
                .for_each(|part| parts.write(part));
        }
    }

    /// Ends a wait and wakes its task. Returns false if nobody waits any more.
    #[inline(always)]
    pub(super) fn complete(&mut self, ticket: Ticket, outcome: Outcome) -> bool {
        if self.waits.pending(ticket).is_none() {
            return false;
        }
        self.touch_wait(ticket);
        let wait = &mut self.waits.slots[ticket.slot as usize];
        wait.outcome = Some(outcome);
        (self.families).fold(wait.family, (wait.identity, &wait.outcome));
        match wait.waker.take() {
            Some(waker) => waker.wake(),
            None => self.waits.ready.push_back(wait.task),
        }
        true
    }
}

/// The future of one wait. Dropping it gives the wait up, and sends nothing.
pub(super) struct Waiting<'a> {
    core: &'a Core,
    ticket: Option<Ticket>,
}

impl<'a> Waiting<'a> {
    pub fn new(core: &'a Core, ticket: Ticket) -> Self {
        let ticket = Some(ticket);
        Waiting { core, ticket }
    }

    pub fn before(self, retry: Retry) -> Self {
        let slot = self.ticket.expect("it has just begun").slot as usize;
        self.core.state.borrow_mut().waits.slots[slot].retry = Some(retry);
        self
    }
}

impl Future for Waiting<'_> {
    type Output = Outcome;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let ticket = self.ticket.expect("a wait is not polled after its end");
        let state = &mut *self.core.state.borrow_mut();
        let wait = &mut state.waits.slots[ticket.slot as usize];
        if wait.outcome.is_none() {
            let own = std::ptr::from_ref(cx.waker()).addr() == state.running.waker_address;
            wait.task = state.running.task;
            wait.waker = (!own).then(|| cx.waker().clone());
            return Poll::Pending;
        }
        self.ticket = None;
        state.families.count_act(state.running.family);
        (state.waits.vacate(ticket)).map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Waiting<'_> {
    #[inline]
    fn drop(&mut self) {
        let (Some(ticket), Ok(mut state)) = (self.ticket, self.core.state.try_borrow_mut()) else {
            return;
        };
        state.touch_wait(ticket);
        let kind = state.waits.slots[ticket.slot as usize].kind;
        let outcome = state.waits.vacate(ticket);
        if let (Kind::Permit { semaphore, .. }, Some(Ok(_))) = (kind, outcome) {
            // Granted but never seen, so the next waiter must have it.
            state.release(semaphore);
        }
    }
}
