//! How long faults last and how late requests come. A critical section of 5 ms under a lease of 5 s
//! is almost never hit by chance, so lengths are drawn around the deadlines that are pending.

use crate::rng::Rng;
use crate::survey::Survey;
use crate::system::{Aim, Setup};
use crate::time::{Time, YEAR, micros};

/// How far off the pending deadlines are. All lengths here are in microseconds.
pub(crate) struct Pending {
    /// What servers report, and what the application may have stored as a value.
    pub of_data: Vec<u64>,
    of_timers: Vec<u64>,
    /// For a length that is aimed at none of them.
    long: u64,
    is_aimed: bool,
}

impl Pending {
    pub fn new(
        (setup, survey, now): (&Setup, &Survey, Time),
        of_servers: impl Iterator<Item = Time>,
        of_timers: impl Iterator<Item = Time>,
    ) -> Pending {
        let is_in_reach = |away: &u64| (1..micros(setup.delay_max())).contains(away);
        let away = |at: Time| micros(at - now);
        // A stored deadline counts from a step a moment ago, or from the set-up.
        let stored = survey.deadlines.iter();
        let stored = stored.flat_map(|length| [micros(*length), away(Time::default() + *length)]);
        let of_data = of_servers.map(away).chain(stored).filter(is_in_reach);
        let of_timers: Vec<u64> = of_timers.map(away).filter(is_in_reach).collect();
        let mut of_data: Vec<u64> = of_data.collect();
        // Code that reads the clock may keep a deadline that scouting has not seen.
        if setup.reads_clock == Some(true) && of_timers.is_empty() && now.as_micros() < micros(YEAR)
        {
            of_data.push(micros(YEAR.min(setup.delay_max())));
        }
        Pending {
            of_data,
            of_timers,
            long: micros(setup.long_delay()),
            is_aimed: setup.aim != Aim::Even,
        }
    }

    /// One of the deadlines, with those of the data first in line. 0 if there is none.
    pub fn nth(&self, pick: u64) -> u64 {
        let deadlines = if self.of_data.is_empty() {
            &self.of_timers
        } else {
            &self.of_data
        };
        pick.checked_rem(deadlines.len() as u64)
            .map_or(0, |nth| deadlines[nth as usize])
    }

    /// The timer that is furthest off, such as a call's time-out. 0 if there is none.
    pub fn last_timer(&self) -> u64 {
        self.of_timers.iter().copied().max().unwrap_or(0)
    }

    /// A length that ends just before a deadline, at it, or after it.
    pub fn draw(&self, rng: &mut Rng) -> u64 {
        if !self.is_aimed {
            return rng.up_to(self.long);
        }
        let deadlines = match rng.up_to(7) {
            0..5 if !self.of_data.is_empty() => &self.of_data,
            0..7 if !self.of_timers.is_empty() => &self.of_timers,
            5..7 if !self.of_data.is_empty() => &self.of_data,
            _ => return rng.scale(1_000, self.long),
        };
        let deadline = rng.among(deadlines);
        match rng.up_to(7) {
            0 => deadline.saturating_sub(rng.scale(100, 20_000)),
            1 => deadline,
            // In the middle of the work of whoever enters at the deadline.
            2..5 => deadline + rng.up_to(20_000),
            _ => deadline + rng.scale(10_000, deadline.max(2_000_000)),
        }
    }
}

/// An outage's length. Most are short, since a holder sleeps through those.
pub(super) fn outage(rng: &mut Rng) -> u64 {
    let max = rng.among(&[20_000, 1_000_000, 30_000_000]);
    rng.scale(1_000, max)
}

/// An error of up to `max` either way, as [`signed`] reads it. The extremes find the most.
pub(super) fn error(rng: &mut Rng, max: u64) -> u64 {
    let size = if rng.one_in(2) { max } else { rng.up_to(max) };
    (2 * size).saturating_sub(rng.up_to(1))
}

/// Reads 0, 1, 2, 3, 4 as 0, +1, -1, +2, -2, so that a smaller choice is a smaller error.
pub(super) fn signed(choice: u64) -> i64 {
    let size = choice.div_ceil(2) as i64;
    if choice % 2 == 1 { size } else { -size }
}
