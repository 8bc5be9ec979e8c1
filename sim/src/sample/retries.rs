//! Skips the tries of a spin lock that are bound to fail, so that a wait costs the same however long it is.
//!
//! After a try has failed, the next can go otherwise only once there is *news*: a server has made a
//! note, or a fault has struck or healed. So a thread that has tried since the last news sleeps on until
//! the next, or until its wait ends.

use std::time::Duration;

use super::arrivals::Entrance;
use super::scheduler::Scheduler;
use crate::choices::{Choice, Series};
use crate::ids::{NodeId, RequestId};
use crate::kernel::{ProcessNode, QueuedEvent};
use crate::process::Ticket;
use crate::system::Arrivals;
use crate::time::Span;

const SKIPS: Series = Series::new("skips tries", Series::NODES);

impl Choice {
    /// Whether it leaves out tries that are bound to fail.
    pub fn skips_tries(&self) -> bool {
        self.label == SKIPS.label
    }
}

#[derive(Clone, Default)]
pub(super) struct Retries {
    /// Chosen when it first matters.
    are_skipped: Option<bool>,
    /// For each request, the news when its last try began.
    tried_at: Vec<(RequestId, u64)>,
    /// The timers that have been put off, each with its usual pause, and the news by then.
    sleepers: Vec<(QueuedEvent, Duration)>,
    news: u64,
}

impl Scheduler<'_, '_> {
    fn news(&self) -> u64 {
        let (struck, active) = (
            u64::from(self.kernel.strikes),
            self.kernel.active.len() as u64,
        );
        self.kernel.server_notes + 2 * struck - active
    }

    /// Returns whether this timer, which is due, has been put off.
    #[inline]
    pub(super) fn skips_try(&mut self, node: NodeId, ticket: Ticket) -> bool {
        let (ProcessNode::Real(process), setup) = (self.kernel.process(node), self.kernel.setup)
        else {
            unreachable!("sampling runs real processes");
        };
        let (Some(retry), Some(by)) = (process.retry(ticket), process.waiter(ticket)) else {
            return false;
        };
        // Under a stated load the tries are part of what is measured.
        let max = u64::from(setup.arrivals == Arrivals::Aimed && setup.hints.futile_tries);
        if !*self
            .retries
            .are_skipped
            .get_or_insert_with(|| self.kernel.choose(SKIPS, max, |_| 1) == 1)
        {
            return false;
        }
        let (news, step, retries) = (
            self.news(),
            QueuedEvent::Timer(node, ticket),
            &mut self.retries,
        );
        let last = retries.tried_at.iter().position(|(own, _)| *own == by);
        let is_futile = last.is_some_and(|nth| retries.tried_at.swap_remove(nth).1 == news);
        if !is_futile || retry.left <= retry.pause {
            retries.tried_at.push((by, news));
            return false;
        }
        retries.sleepers.push((step, retry.pause));
        retries.news = news;
        self.kernel
            .queue
            .push(self.kernel.now() + (retry.left - retry.pause), step);
        true
    }

    /// After news, each sleeper's next try falls anywhere within one pause.
    #[inline]
    pub(super) fn wake_sleepers(&mut self) {
        if self.retries.sleepers.is_empty() || self.retries.news == self.news() {
            return;
        }
        for (step, max) in self.retries.sleepers.drain(..) {
            let (series, min) = (Series::new("next try", Series::NODES), Duration::ZERO);
            let after = self
                .kernel
                .choices
                .borrow_mut()
                .jitter(series, Span { min, max });
            self.kernel.queue.push(self.kernel.now() + after, step);
        }
    }
}
