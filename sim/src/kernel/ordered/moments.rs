//! The moments that time stops at, and those at which a fault can end.

use std::time::Duration;

use crate::event::Strike;
use crate::kernel::{Hold, Kernel};
use crate::time::{Time, micros};

/// "Just before" a deadline: the resolution of Redis's and Java's clocks.
const MOMENT: Duration = Duration::from_millis(1);

impl Kernel<'_> {
    /// The earliest end of a fault. A stall of no length would be no fault at all.
    pub(super) fn ends_from(&self, hold: &Hold) -> Time {
        match (hold.strike, self.setup.pause) {
            (Strike::Crash(_) | Strike::Server(..), _) => hold.earliest_end,
            (Strike::Pause(_), Some(length)) => hold.since + length.min,
            _ => hold.since + Duration::from_micros(1),
        }
    }

    fn ends_by(&self, hold: &Hold) -> Time {
        match (hold.strike, self.setup.pause) {
            (Strike::Pause(_), Some(length)) => hold.since + length.max,
            _ => hold.earliest_end + self.setup.reach(),
        }
    }

    /// Where time may move when nothing can be delivered, given the next deadline and whether an
    /// arrival or a healing is open now.
    pub(super) fn next_moment(&self, deadline: Option<Time>, options_open: bool) -> Option<Time> {
        let now = self.now();
        if self.holds.is_empty() && !options_open {
            return deadline.filter(|at| *at <= self.horizon());
        }
        let limits = self.holds.iter().map(|hold| self.ends_by(hold));
        let limit = limits
            .min()
            .unwrap_or(self.progress_at + self.setup.reach());
        let before =
            deadline.map(|at| Time::from_micros(at.as_micros().saturating_sub(micros(MOMENT))));
        let near = [before, deadline].into_iter().flatten();
        let near = near.filter(|_| deadline <= Some(limit + MOMENT));
        // A fault that cannot end yet must get to a moment at which it can, deadline or not.
        let firsts = self
            .holds
            .iter()
            .map(|hold| self.ends_from(hold))
            .filter(|at| *at > now);
        let firsts = firsts.map(|at| at.max(now + MOMENT).min(limit));
        let set_ends = (self.holds.iter())
            .filter(|hold| matches!(hold.strike, Strike::Pause(_)) && self.setup.pause.is_some())
            .flat_map(|hold| [self.ends_from(hold), self.ends_by(hold)]);
        let ahead = |at: &Time| *at > now && *at <= limit;
        (near.chain(set_ends).filter(ahead).min()).or(firsts.filter(ahead).min())
    }
}
