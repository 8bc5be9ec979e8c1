//! When the requests of a timed run arrive.
//!
//! By the time that a lease runs out, every waiter of a burst has given up. So a seed may hold some
//! requests back, and let them in just after a server's deadline or a fault.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Kernel;
use super::agenda::Step;
use crate::choices::{Choices, Series};
use crate::ids::RequestId;
use crate::rng::Rng;
use crate::system::{Arrivals, Setup};
use crate::time::{Span, Time, micros};

const WINDOW_MICROS_MAX: u64 = 32_000_000;

/// The odds of a sampled run's arrivals.
#[derive(Default)]
struct Pattern {
    window: u64,
    /// Requests come in groups of this many, each group within `spread`.
    group: u32,
    spread: u64,
    group_at: u64,
    /// How many requests in 8 are held back.
    held_eighths: u64,
    /// The first few are not.
    never_held: u32,
}

impl Pattern {
    fn draw(rng: &mut Rng, requests: u32, faults_ahead: bool) -> Pattern {
        let (window, group, spread) = match rng.up_to(7) {
            0..2 => (0, 1, 0),
            2..6 => (rng.scale(2_000, WINDOW_MICROS_MAX), 1, 0),
            _ => (
                WINDOW_MICROS_MAX,
                rng.among(&[2, 2, 3, 5]),
                rng.scale(4_000, 64_000),
            ),
        };
        let holds_back = rng.up_to(7) < if faults_ahead { 7 } else { 1 };
        Pattern {
            window,
            group,
            spread,
            group_at: 0,
            held_eighths: u64::from(holds_back) * rng.among(&[2, 4, 5, 6, 8]),
            never_held: rng.among(&[1, 2, 3]).min(requests.saturating_sub(1)).max(1),
        }
    }

    fn time_of(&mut self, rng: &mut Rng, request: RequestId) -> u64 {
        if request.0.is_multiple_of(self.group.max(1)) {
            self.group_at = rng.up_to(self.window);
        }
        self.group_at + rng.up_to(self.spread)
    }
}

/// An engine, as far as arrivals concern it.
pub(crate) trait Entrance {
    fn setup(&self) -> &Setup;
    fn choices(&self) -> Rc<RefCell<Choices>>;
    fn now(&self) -> Time;
    /// Lets a request in at that time, and then calls [`Waiting::arrived`].
    fn expect(&mut self, at: Time, request: RequestId);
}

impl Entrance for Kernel<'_> {
    fn setup(&self) -> &Setup {
        self.setup
    }

    fn choices(&self) -> Rc<RefCell<Choices>> {
        self.choices.clone()
    }

    fn now(&self) -> Time {
        self.world.now
    }

    fn expect(&mut self, at: Time, request: RequestId) {
        self.agenda.push(at, Step::Arrive(request));
    }
}

/// The requests that have not arrived yet.
#[derive(Default)]
pub(crate) struct Waiting {
    /// Latest first. Only the next is on the agenda, which keeps that small.
    planned: Vec<(Time, RequestId)>,
    held_back: VecDeque<RequestId>,
    /// How many are planned or on the agenda.
    pub coming: u32,
}

impl Waiting {
    pub fn plan(engine: &mut impl Entrance, faults_ahead: bool) -> Waiting {
        let mut waiting = Waiting::default();
        let choices = engine.choices();
        let choices = &mut *choices.borrow_mut();
        let drawn = choices
            .rng()
            .map(|rng| Pattern::draw(rng, engine.setup().requests, faults_ahead));
        let mut pattern = drawn.unwrap_or_default();
        pattern.held_eighths *= u64::from(engine.setup().aimed);
        for request in (0..engine.setup().requests).map(RequestId) {
            let series = Series::new("arrival", request.0);
            let after = match &engine.setup().arrivals {
                Arrivals::Window(max) => {
                    let (min, max) = (Duration::ZERO, *max);
                    choices.jitter(series, Span { min, max })
                }
                Arrivals::Slots(slots) => choices.jitter(series, slots[request.index()]),
                Arrivals::Aimed => {
                    let held = choices.choose(Series::new("held back", request.0), 1, |rng| {
                        u64::from(
                            request.0 >= pattern.never_held && rng.up_to(7) < pattern.held_eighths,
                        )
                    });
                    if held == 1 {
                        waiting.held_back.push_back(request);
                        continue;
                    }
                    let max = micros(engine.setup().reach());
                    let at = choices.choose(series, max, |rng| pattern.time_of(rng, request));
                    Duration::from_micros(at)
                }
            };
            waiting.planned.push((Time::default() + after, request));
        }
        waiting.planned.sort_unstable_by(|a, b| b.cmp(a));
        waiting.coming = waiting.planned.len() as u32;
        waiting.schedule_next(engine);
        waiting
    }

    fn schedule_next(&mut self, engine: &mut impl Entrance) {
        if let Some((at, request)) = self.planned.last() {
            engine.expect(*at, *request);
        }
    }

    pub fn arrived(&mut self, engine: &mut impl Entrance, request: RequestId) {
        self.coming -= 1;
        if self.planned.pop_if(|(_, next)| *next == request).is_some() {
            self.schedule_next(engine);
        }
    }

    pub fn holds_back_any(&self) -> bool {
        !self.held_back.is_empty()
    }

    /// Something has happened that a late request might meet. `promise` in 8 is how likely it is
    /// that any are let in.
    pub fn cue(&mut self, engine: &mut impl Entrance, label: &'static str, promise: u64) {
        let all = self.held_back.len() as u64;
        let series = Series::new(label, Series::NODES);
        let count = engine.choices().borrow_mut().choose(series, all, |rng| {
            match (rng.up_to(7) < promise, rng.one_in(2)) {
                (false, _) => 0,
                (true, true) => all,
                (true, false) => rng.scale(1, all),
            }
        });
        self.let_in(engine, count as usize);
    }

    pub fn let_all_in(&mut self, engine: &mut impl Entrance) {
        self.let_in(engine, self.held_back.len());
    }

    fn let_in(&mut self, engine: &mut impl Entrance, count: usize) {
        if count == 0 {
            return;
        }
        let choices = engine.choices();
        let choices = &mut *choices.borrow_mut();
        let spread = choices.rng().map_or(0, |rng| rng.scale(500, 500_000));
        for (nth, request) in self.held_back.drain(..count).enumerate() {
            let series = Series::new("arrival", request.0);
            let lag = choices.choose(series, WINDOW_MICROS_MAX, |rng| {
                rng.up_to(if nth == 0 { spread.min(2_000) } else { spread })
            });
            let at = engine.now() + Duration::from_micros(lag);
            engine.expect(at, request);
            self.coming += 1;
        }
    }
}
