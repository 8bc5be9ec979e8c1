//! The moments that time stops at, and those at which a fault can end.

use std::time::Duration;

use super::{Execution, Transition};
use crate::faults::InjectedFault;
use crate::ids::NodeId;
use crate::kernel::{ActiveFault, QueuedEvent, Stage};
use crate::process::Ticket;
use crate::time::{Time, YEAR, micros};

/// "Just before" a deadline: the resolution of Redis's and Java's clocks.
const MOMENT: Duration = Duration::from_millis(1);

impl Execution<'_, '_> {
    /// Whether a request acts in this transition, and so may store a time.
    pub(super) fn may_store_deadlines(&self, transition: Transition) -> bool {
        !self.survey.deadlines.is_empty()
            && match transition {
                Transition::Take(QueuedEvent::Arrive(_)) => true,
                Transition::Take(step) => {
                    let site = self.kernel.site_before(step);
                    site.is_some_and(|site| site.by.is_some())
                }
                _ => false,
            }
    }

    /// Any of the surveyed deadlines may be counted from now.
    pub(super) fn store_deadlines(&mut self) {
        for length in &self.survey.deadlines {
            let at = self.kernel.now() + *length;
            if let Err(place) = self.stored_deadlines.binary_search(&at) {
                self.stored_deadlines.insert(place, at);
            }
        }
    }

    pub(super) fn pending_stored_deadlines(&self) -> &[Time] {
        let now = self.kernel.now();
        &self.stored_deadlines[self.stored_deadlines.partition_point(|at| *at <= now)..]
    }

    /// The earliest end of a fault. A stall of no length would be no fault at all.
    pub(super) fn ends_from(&self, fault: &ActiveFault) -> Time {
        match (fault.strike, self.kernel.setup.pause) {
            (InjectedFault::Crash(_) | InjectedFault::Vanish(_) | InjectedFault::Server(..), _) => {
                fault.earliest_end
            }
            (InjectedFault::Pause(_), Some(length)) => fault.since + length.min,
            _ => fault.since + Duration::from_micros(1),
        }
    }

    /// The latest moment that the user's settings allow, if they set one.
    fn set_limit(&self, is_anyone_late: bool) -> Option<Time> {
        let setup = self.kernel.setup;
        let of_fault = |fault: &ActiveFault| match (fault.strike, setup.pause) {
            (InjectedFault::Pause(_), Some(length)) => Some(fault.since + length.max),
            _ => Some(fault.earliest_end + setup.longest_delay?),
        };
        let of_arrivals = setup.longest_delay.filter(|_| is_anyone_late);
        let of_faults = self.kernel.active.iter().filter_map(of_fault);
        of_faults
            .chain(of_arrivals.map(|delay| Time::default() + delay))
            .min()
    }

    /// Whether a delay goes on to a deadline. It does for as long as a request waits for a timer of its
    /// own, since that may lead it anywhere. Only periodic work has no last deadline. It is left once all
    /// others have had time to pass twice since the last request came or went.
    fn is_worth_waiting_for(&self, deadline: Time) -> bool {
        let kernel = &*self.kernel;
        let enough = kernel.setup.long_delay().max(self.survey.longest * 2);
        let ends = kernel.active.iter().map(|fault| fault.earliest_end);
        // Code that never gives up makes progress of a kind for as long as a fault lasts.
        let since = match ends.max() {
            Some(end) if !kernel.setup.requests_give_up => end,
            end => end.unwrap_or_default().max(kernel.progress_at),
        };
        let is_of_a_request = |&(at, node, ticket): &(Time, NodeId, Ticket)| {
            let by = kernel.process(node).waiter(ticket);
            at > kernel.now() && by.is_some_and(|by| kernel.stages[by.index()] != Stage::Over)
        };
        let is_periodic = self.timers.iter().any(|(at, ..)| *at == deadline)
            && !(kernel.setup.requests_give_up && self.timers.iter().any(is_of_a_request));
        let is_worth_it = !is_periodic || deadline <= since + enough + MOMENT;
        if !is_worth_it && kernel.longest > enough {
            kernel.fell_short.set(true);
        }
        is_worth_it
    }

    /// Where time may move when nothing can be delivered, given the next deadline of a timer or a
    /// server, and whether a request could arrive now.
    pub(super) fn next_moment(&self, deadline: Option<Time>, is_anyone_late: bool) -> Option<Time> {
        let (kernel, now) = (&*self.kernel, self.kernel.now());
        if kernel.active.is_empty() && !is_anyone_late {
            return deadline.filter(|at| *at <= kernel.horizon());
        }
        let limit = self.set_limit(is_anyone_late);
        let is_ahead = |at: &Time| *at > now && limit.is_none_or(|limit| *at <= limit);
        let stored = self.pending_stored_deadlines().first().copied();
        let next = deadline.into_iter().chain(stored).min();
        let is_in_reach = |at: &Time| limit.is_none_or(|limit| *at <= limit + MOMENT);
        let near = next
            .filter(is_in_reach)
            .filter(|at| self.is_worth_waiting_for(*at));
        let before =
            near.map(|at| Time::from_micros(at.as_micros().saturating_sub(micros(MOMENT))));
        let pauses = kernel
            .active
            .iter()
            .filter(|fault| matches!(fault.strike, InjectedFault::Pause(_)));
        let set_ends = pauses.flat_map(|fault| {
            let lengths = kernel
                .setup
                .pause
                .into_iter()
                .flat_map(|span| [span.min, span.max]);
            lengths.map(|length| fault.since + length)
        });
        let moments = before.into_iter().chain(near).chain(set_ends);
        // A fault that cannot end yet must get to a moment at which it can, deadline or not.
        let firsts = kernel.active.iter().map(|fault| self.ends_from(fault));
        let firsts = firsts.filter(|at| *at > now).map(|at| at.max(now + MOMENT));
        let first = firsts
            .min()
            .map(|at| limit.map_or(at, |limit| at.min(limit)));
        let moment = moments.filter(is_ahead).min().or(first.filter(is_ahead));
        moment.or_else(|| self.far_moment(deadline, limit).filter(is_ahead))
    }

    /// Code that reads the clock may keep a deadline that scouting has not seen. One leap crosses those.
    fn far_moment(&self, deadline: Option<Time>, limit: Option<Time>) -> Option<Time> {
        let far = limit.unwrap_or(Time::default() + YEAR + YEAR / 10);
        let is_clear = deadline.is_none_or(|at| at > far);
        (self.kernel.setup.reads_clock == Some(true) && is_clear).then_some(far)
    }
}
