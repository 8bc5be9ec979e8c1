//! What the scheduler records and does for a scout.

use std::time::Duration;

use super::inject::Sampled;
use super::scheduler::Scheduler;
use crate::faults::{Place, Site};
use crate::kernel::{Packet, QueuedEvent};
use crate::keys::Keys;
use crate::time::{Time, micros};
use crate::watch;

/// What a scout wants of a run, and what it has seen.
#[derive(Default)]
pub(super) struct Scouting {
    /// At this message or arrival of the race, all wall clocks leap so far.
    pub leap: Option<(usize, Duration)>,
    /// How many of those there have been.
    pub steps: usize,
    /// Those at which a clock was read.
    pub readings: Vec<usize>,
    /// How far off the servers' own deadlines were at the leap.
    pub reported: Vec<Duration>,
    pub visits: Vec<Visit>,
    /// They are gathered only if this is set.
    pub keys: Option<Keys>,
    pub longest: Duration,
    /// When the last request ended.
    pub ended_at: Time,
}

pub(super) struct Visit {
    pub site: Site,
    /// The [findings](crate::Message::findings) of the reply that arrives there.
    pub reply: Option<u64>,
    /// Whether the step made a server report a change.
    pub has_effect: bool,
    /// See [`Scouting::steps`].
    pub step: usize,
}

impl Visit {
    pub fn is_call(&self) -> bool {
        matches!(self.site.place, Place::Message { toward_server, .. } if toward_server)
    }

    pub fn is_reply(&self) -> bool {
        matches!(self.site.place, Place::Message { toward_server, .. } if !toward_server)
    }
}

impl Scouting {
    /// Called after each step.
    pub fn note_reading(&mut self, is_opaque: bool) {
        let last = self.steps.checked_sub(1);
        self.readings
            .extend(watch::take_reading(is_opaque).then_some(last).flatten());
    }
}

impl Scheduler<'_, '_> {
    #[inline]
    pub(super) fn log_visit(&mut self, site: Site, step: Option<QueuedEvent>) {
        let Some(scouting) = &mut self.scouting else {
            return;
        };
        let packet = match step {
            Some(QueuedEvent::Deliver(pipe)) if !pipe.toward_server => {
                self.kernel.network.first(pipe)
            }
            _ => None,
        };
        let reply = match packet {
            Some(Packet::Call(_, reply)) => Some(reply.findings()),
            _ => None,
        };
        scouting.visits.push(Visit {
            site,
            reply,
            has_effect: false,
            step: scouting.steps,
        });
    }

    /// Counts a step of a scout's race, and makes the leap if it is due. Returns whether it was.
    #[inline]
    pub fn leaps_now(&mut self) -> bool {
        let Some(scouting) = &mut self.scouting else {
            return false;
        };
        scouting.note_reading(self.kernel.setup.has_opaque_code);
        scouting.steps += 1;
        let Some((_, size)) = scouting.leap.filter(|(step, _)| step + 1 == scouting.steps) else {
            return false;
        };
        let now = self.kernel.now();
        scouting.reported = self
            .kernel
            .server_deadlines()
            .map(|due| due - now)
            .collect();
        for node in self.kernel.setup.nodes() {
            self.kernel.shift_clock(node, micros(size) as i64);
        }
        true
    }
}
