//! The requests of a [`Cast`] that come one by one. They meet no fault, and each of their choices has
//! one answer.

use std::time::Duration;

use super::{Execution, Transition};
use crate::cast::{Cast, History};
use crate::choices::Series;
use crate::event::Ending;
use crate::ids::RequestId;
use crate::kernel::{Kernel, QueuedEvent, Stage};
use crate::time::{Time, micros};

/// A request races, comes last, or has this place in the history and 2 more.
const TURN: &str = "turn";
const GAP: Series = Series::new("gap", Series::NODES);
const GOES_ON: Series = Series::new("goes on", Series::NODES);

impl Kernel<'_> {
    fn set_plain(&mut self, is_plain: bool) {
        self.is_plain = is_plain;
        (self.choices.borrow_mut()).keep_to(self.setup.history().filter(|_| is_plain));
    }

    /// Puts the set-up's cast on the tape, or takes one from it. With none, all requests race.
    pub(super) fn state_cast(&mut self) -> Cast {
        let (given, choices) = (self.setup.cast.as_ref(), &mut *self.choices.borrow_mut());
        let mut turns = vec![u64::from(given.is_some()); self.setup.requests as usize];
        for cast in given.iter() {
            cast.racers
                .iter()
                .for_each(|racer| turns[racer.index()] = 0);
            for (turn, request) in (2..).zip(cast.history.requests()) {
                turns[request.index()] = turn;
            }
        }
        let stated = (0..).zip(turns).map(|(request, turn)| {
            (
                choices.state(Series::new(TURN, request), turn),
                RequestId(request),
            )
        });
        let mut stated: Vec<_> = stated.collect();
        stated.sort_unstable();
        let having = |is_wanted: fn(u64) -> bool| {
            let wanted = stated.iter().filter(move |(turn, _)| is_wanted(*turn));
            wanted.map(|(_, request)| *request)
        };
        let gap = given.map_or(0, |cast| micros(cast.history.gap));
        Cast {
            history: History {
                then: having(|turn| turn > 1).collect(),
                gap: Duration::from_micros(choices.state(GAP, gap)),
                ..History::default()
            },
            racers: having(|turn| turn == 0).collect(),
        }
    }
}

impl Execution<'_, '_> {
    pub(super) fn play_history(&mut self) {
        self.kernel.set_plain(true);
        let history = self.cast.history.clone();
        for request in history.requests() {
            self.play_alone(request);
            let until = self.kernel.now() + history.gap;
            self.play_until(|_, next| next > until);
            self.kernel.world.now = until;
        }
        self.kernel.set_plain(false);
    }

    /// The race is over, and every deadline has passed. Returns how the run ends.
    pub(super) fn play_the_rest(&mut self, ending: Ending) -> Ending {
        let is_left = |request: &RequestId| self.kernel.stages[request.index()] == Stage::Expected;
        let rest = (0..self.kernel.setup.requests).map(RequestId);
        let rest: Vec<_> = rest.filter(is_left).collect();
        if rest.is_empty() {
            return ending;
        }
        // A replay judges one property, and must go on as the search did for all.
        let kernel = &mut *self.kernel;
        let is_asked = kernel
            .choices
            .borrow_mut()
            .state(GOES_ON, self.goes_on.into())
            > 0;
        if !is_asked && kernel.running == 0 && kernel.observer.is_content(&kernel.world) {
            return Ending::Partial;
        }
        self.kernel.set_plain(true);
        rest.into_iter()
            .for_each(|request| self.play_alone(request));
        let is_cut = self.play_until(|kernel, next| next > kernel.horizon());
        self.kernel.set_plain(false);
        if is_cut {
            Ending::Horizon
        } else {
            Ending::Quiet
        }
    }

    fn play_alone(&mut self, request: RequestId) {
        self.make(Transition::Take(QueuedEvent::Arrive(request)));
        self.play_until(|kernel, next| kernel.running == 0 || next > kernel.horizon());
    }

    /// Takes the steps that are due, and lets time pass until the next deadline `is_too_late`. Returns
    /// whether any deadline is left.
    fn play_until(&mut self, is_too_late: impl Fn(&Kernel<'_>, Time) -> bool) -> bool {
        while !self.kernel.is_spent() {
            self.list_timers();
            let (step, next) = (self.due_steps().next(), self.next_deadline());
            match (step, next) {
                (Some(step), _) => self.make(Transition::Take(step)),
                (None, Some(next)) if is_too_late(self.kernel, next) => return true,
                (None, Some(next)) => self.make(Transition::Advance(next)),
                (None, None) => break,
            };
        }
        false
    }
}
