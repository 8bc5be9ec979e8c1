//! Deadlines on madsim's timers. Those cannot be cancelled and most time-outs never fire, so each
//! task sets one only for its earliest deadline.

use std::collections::BTreeMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::time::Time;

/// Wakes one task. Any task can set it.
#[derive(Default)]
pub(super) struct Alarm {
    sleeper: Option<Waker>,
    set_for: Option<Time>,
}

impl Alarm {
    /// The task is awake. It must set the alarm again before it goes back to sleep.
    pub fn answer(&mut self, now: Time, cx: &Context<'_>) {
        if !(self.sleeper.as_ref()).is_some_and(|sleeper| sleeper.will_wake(cx.waker())) {
            (self.sleeper, self.set_for) = (Some(cx.waker().clone()), None);
        }
        self.set_for.take_if(|at| *at <= now);
    }

    pub fn ring_at(&mut self, now: Time, at: Time) {
        let Some(sleeper) = &self.sleeper else { return };
        if at <= now {
            sleeper.wake_by_ref();
        } else if self.set_for.is_none_or(|earliest| at < earliest) {
            self.set_for = Some(at);
            // Polling registers the timer, which outlives the future.
            let _pending =
                pin!(madsim::time::sleep(at - now)).poll(&mut Context::from_waker(sleeper));
        }
    }
}

/// What one task has to do, and when.
pub(super) struct Timetable<T> {
    /// Ties go by the order of adding.
    entries: BTreeMap<(Time, u64), T>,
    added: u64,
    alarm: Alarm,
}

impl<T> Default for Timetable<T> {
    fn default() -> Self {
        Timetable {
            entries: BTreeMap::new(),
            added: 0,
            alarm: Alarm::default(),
        }
    }
}

impl<T> Timetable<T> {
    pub fn add(&mut self, now: Time, at: Time, entry: T) {
        self.added += 1;
        self.entries.insert((at, self.added), entry);
        self.alarm.ring_at(now, at);
    }

    /// Wakes the task even if nothing is due then.
    pub fn ring_at(&mut self, now: Time, at: Time) {
        self.alarm.ring_at(now, at);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Time, &T)> {
        self.entries.iter().map(|((at, _), entry)| (*at, entry))
    }

    /// Takes the next entry that is due, and discards those that no longer mean anything.
    pub fn poll_due(
        &mut self,
        now: Time,
        cx: &Context<'_>,
        is_live: impl Fn(&T) -> bool,
    ) -> Poll<T> {
        self.alarm.answer(now, cx);
        while let Some(first) = self.entries.first_entry() {
            let (at, _) = *first.key();
            if !is_live(first.get()) {
                first.remove();
            } else if at <= now {
                return Poll::Ready(first.remove());
            } else {
                self.alarm.ring_at(now, at);
                break;
            }
        }
        Poll::Pending
    }
}
