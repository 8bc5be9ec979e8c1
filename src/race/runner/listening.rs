//! Hears a request out, and decides whose each call is.

use std::time::{Duration, Instant};

use super::Runner;
use crate::base::Error;
use crate::race::call::Role;
use crate::race::habits::{Burst, Habit};
use crate::race::process::is_traffic_under_way;
use crate::race::proxy::{Arrival, Event};
use crate::race::schedule::{Racer, What};
use crate::race::wording::short;

const POLL: Duration = Duration::from_millis(1);
/// An application that is idle for so long has sent all that it sends side by side.
const GLANCE: Duration = Duration::from_millis(4);
/// The first time that a request is silent at a place, it may only be asleep.
const SLEEP_MAX: Duration = Duration::from_secs(1);
/// A request that is silent for longer than usual by this much may be waiting for background work.
const BACKGROUND_WAIT: Duration = Duration::from_millis(100);
/// Time counts for this much less while the application is at work, which a thread of it may always be.
const BUSY_SHARE: u32 = 100;

impl Runner<'_, '_> {
    /// Takes in what has happened. If nothing has, it returns for how long the application was idle.
    pub(super) fn poll(&mut self) -> Result<Option<Duration>, Error> {
        self.harness.go_on()?;
        let start = Instant::now();
        if self.take_events(POLL) {
            return Ok(None);
        }
        // In the order in which a message travels, so that none slips between two looks.
        let is_busy = self.harness.proxy.hub.lock().is_busy()
            || is_traffic_under_way()
            || self.harness.application.is_at_work()
            || is_traffic_under_way()
            || self.harness.proxy.hub.lock().is_busy();
        // A poll that took longer was itself kept from the CPU, and has seen nothing of that time.
        let idle = if is_busy {
            start.elapsed() / BUSY_SHARE
        } else {
            start.elapsed().min(2 * POLL)
        };
        Ok((!self.take_events(Duration::ZERO)).then_some(idle))
    }

    /// Returns whether any was about a racer.
    pub(super) fn take_events(&mut self, limit: Duration) -> bool {
        let mut matters = false;
        for event in self.harness.proxy.hub.events(limit) {
            match event {
                Event::Arrived(arrival) => matters |= self.arrived(arrival),
                Event::Replied(ticket, reply) => {
                    self.replied(ticket, reply);
                    matters = true;
                }
                Event::Pushed(ticket, instance) => self.messages.push((ticket, instance)),
                Event::Closed(link) => {
                    self.transactions.remove(&link);
                    for request in &mut self.requests {
                        request.held.retain(|arrival| arrival.link != link);
                        request.sent.retain(|arrival| arrival.link != link);
                    }
                }
                Event::Responded(number, response) => {
                    if let Some(racer) = self
                        .requests
                        .iter()
                        .position(|own| own.number == Some(number))
                    {
                        let kind = &self.harness.file.kinds[self.stage.lineup.racers[racer].kind];
                        self.run.ends[racer] = Some((kind.outcome(&response), response));
                        self.tell(racer, What::Responds);
                        matters = true;
                    }
                }
            }
        }
        matters
    }

    /// Returns whether it is a racer's.
    fn arrived(&mut self, arrival: Arrival) -> bool {
        let habits = &self.harness.habits;
        let mut candidates = self.candidates(&arrival);
        if candidates.is_empty() {
            // It may come late from one that was taken to have said all.
            let sends_it = |racer: &&Racer| {
                let request = &self.requests[**racer];
                request.number.is_some()
                    && habits
                        .calls_of(request.place.kind)
                        .any(|own| own.shape == arrival.call.shape)
            };
            candidates.extend(self.last.iter().chain(self.order).find(sends_it));
        }
        match (self.transactions.get(&arrival.link), &candidates[..]) {
            (Some(open), _) if arrival.continues => self.give(open.owner, arrival),
            // Its transaction may have locks that a racer needs.
            (None, _) if arrival.continues => {
                self.free(&arrival);
                return false;
            }
            _ if candidates.is_empty() || habits.background.contains_key(&arrival.call.shape) => {
                if habits
                    .all_calls()
                    .all(|own| own.shape != arrival.call.shape)
                {
                    (self.harness.habits.background)
                        .insert(arrival.call.shape.clone(), arrival.call.clone());
                }
                self.background.push(arrival);
                return false;
            }
            (_, [only]) => self.give(*only, arrival),
            _ => self.unowned.push(arrival),
        }
        true
    }

    /// Those whose code may be running, the likeliest first.
    fn candidates(&self, arrival: &Arrival) -> Vec<Racer> {
        let running = self
            .running
            .filter(|racer| self.instance_of(*racer) == arrival.instance);
        running
            .into_iter()
            .chain(self.silent(arrival.instance))
            .collect()
    }

    fn give(&mut self, racer: Racer, arrival: Arrival) {
        let (habits, request) = (&mut self.harness.habits, &mut self.requests[racer]);
        let shape = &arrival.call.shape;
        habits
            .calls
            .entry(request.place.kind)
            .or_default()
            .insert(shape.clone(), arrival.call.clone());
        habits
            .places
            .entry(request.place.clone())
            .or_default()
            .next
            .insert(shape.clone());
        request.calls += 1;
        request.held.push_back(arrival);
    }

    /// A request that a rival's step has woken sends its call beside that rival's next.
    fn sort_out_owners(&mut self) {
        let has_many = self.unowned.len() > 1;
        for arrival in std::mem::take(&mut self.unowned) {
            let all = self.candidates(&arrival);
            let is_unheard =
                |racer: &Racer| self.is_idle(*racer) && self.run.ends[*racer].is_none();
            let expects = |racer: &Racer| {
                let request = &self.requests[*racer];
                let habit = self.harness.habits.places.get(&request.place);
                habit.is_some_and(|habit| habit.next.contains(&arrival.call.shape))
                    || request
                        .recent
                        .iter()
                        .any(|(earlier, _)| arrival.call.repeats(earlier))
            };
            let rank = |racer: &Racer| (!expects(racer), !is_unheard(racer));
            let best = all.iter().map(rank).min();
            let equals = Vec::from_iter(
                all.iter()
                    .copied()
                    .filter(|racer| Some(rank(racer)) == best),
            );
            let Some(&owner) = equals.first().or(self.last.as_ref()) else {
                continue;
            };
            // The one that runs must say something, and two at one place are as good as each other.
            let is_sure = Some(owner) == self.running && (!has_many || expects(&owner))
                || equals
                    .iter()
                    .all(|other| self.requests[*other].place == self.requests[owner].place);
            if !is_sure {
                self.run.doubt.get_or_insert(format!(
                    "{} could be the call of either of two requests. Give each a process of its own, with `instances`",
                    short(&arrival.call)
                ));
            }
            self.give(owner, arrival);
        }
    }

    fn free(&self, arrival: &Arrival) {
        let mut hub = self.harness.proxy.hub.lock();
        if arrival.call.role == Role::Write {
            hub.written.extend(arrival.call.names.iter().cloned());
        }
        hub.free(arrival.ticket);
    }

    pub(super) fn free_background(&mut self) {
        for arrival in std::mem::take(&mut self.background) {
            self.free(&arrival);
        }
    }

    /// For how long the application must be idle before a racer is taken to have said all that it will.
    fn patience(&self, racer: Racer, habit: &Habit, burst: Burst) -> Duration {
        let usual = GLANCE + 2 * habit.gap;
        let may_wake_others = !self.silent(self.instance_of(racer)).is_empty();
        if self.is_idle(racer) && !burst.has_responded && self.unowned.is_empty() {
            match (self.has_rivals(racer), habit.has_waited) {
                (false, _) => self.harness.file.timeout,
                (true, false) => usual.max(SLEEP_MAX),
                (true, true) => usual,
            }
        } else if habit.ends_with(burst) {
            if may_wake_others || !self.unowned.is_empty() {
                GLANCE
            } else {
                Duration::ZERO
            }
        } else if self.is_done(racer)
            && (habit.visits == 0
                || !habit.next.is_empty() && self.requests[racer].place.has_responded)
        {
            let linger = self
                .harness
                .habits
                .linger
                .get(&self.requests[racer].place.kind);
            linger.map_or(SLEEP_MAX, |linger| usual.max(*linger))
        } else if self.is_idle(racer) {
            usual
        } else {
            GLANCE
        }
    }

    /// Waits until a racer has sent its next calls, has ended, or waits for a rival.
    pub(super) fn listen(&mut self, racer: Racer) -> Result<(), Error> {
        self.requests[racer].place.has_responded = self.run.ends[racer].is_some();
        let (place, calls) = (
            self.requests[racer].place.clone(),
            self.requests[racer].calls,
        );
        let habit = self
            .harness
            .habits
            .places
            .get(&place)
            .cloned()
            .unwrap_or_default();
        let burst = |own: &Self| Burst {
            calls: own.requests[racer].calls - calls,
            has_responded: own.run.ends[racer].is_some(),
        };
        let (start, mut idle, mut gap, mut freed) =
            (Instant::now(), Duration::ZERO, Duration::ZERO, None);
        let mut heard = start;
        loop {
            let before = burst(self);
            if idle >= self.patience(racer, &habit, before)
                || start.elapsed() > self.harness.file.timeout
            {
                if self.unowned.is_empty() {
                    break;
                }
                self.sort_out_owners();
            } else if idle > BACKGROUND_WAIT + 2 * habit.gap
                && !before.has_responded
                && !self.background.is_empty()
            {
                freed = freed.or(Some((self.background[0].call.clone(), idle)));
                self.free_background();
            } else if let Some(time) = self.poll()? {
                idle += time;
            } else {
                match freed.take() {
                    Some((call, at)) if idle < at + 5 * GLANCE => {
                        self.run.needed_background = Some(call)
                    }
                    // A sleep is as long as the clock says, however little of it a busy machine has shown.
                    _ if burst(self) != before && idle > GLANCE => gap = gap.max(heard.elapsed()),
                    _ if burst(self) != before => gap = gap.max(idle),
                    _ => {}
                }
                (idle, heard) = (Duration::ZERO, Instant::now());
            }
        }
        let (burst, is_silent) = (burst(self), self.is_idle(racer) && !self.is_done(racer));
        let habit = self.harness.habits.places.entry(place).or_default();
        (habit.visits, habit.gap) = (habit.visits + 1, habit.gap.max(gap));
        habit.has_waited |= is_silent;
        habit.bursts.extend((!is_silent).then_some(burst));
        if is_silent {
            self.requests[racer].silent_since = self.run.trace.len();
            self.tell(racer, What::Waits);
        }
        // What is sent side by side comes in any order. The sort keeps that of each connection.
        let held = self.requests[racer].held.make_contiguous();
        let firsts = Vec::from_iter(held.iter().map(|own| (own.link, own.call.shape.clone())));
        held.sort_by_cached_key(|own| {
            firsts
                .iter()
                .find(|(link, _)| *link == own.link)
                .map(|(_, shape)| shape.clone())
        });
        Ok(())
    }

    /// Nobody can move. Leases that nobody will release run out; then those who spin try again.
    pub(super) fn let_time_pass(&mut self) -> Result<(), Error> {
        self.free_background();
        let orphans = self.orphans();
        if orphans.is_empty() {
            while self.poll()?.is_none() {}
            self.sort_out_owners();
        }
        self.requests
            .iter_mut()
            .for_each(|request| request.recent.clear());
        self.expire(orphans)
    }
}
