//! Leaves out the schedules that only rename requests of one kind.
//!
//! Every run has a twin in which those requests are numbered in the order in which a server first hears
//! from them. So a request's first call is held back until all earlier ones of its kind have made theirs.
//! [Preliminary](crate::Message::is_preliminary) calls do not count.

use super::Execution;
use crate::ids::RequestId;
use crate::kernel::{Packet, Pipe, QueuedEvent};

impl Execution<'_, '_> {
    /// The request of which this step would give a server the first word.
    #[inline]
    fn first_heard_in(&self, step: QueuedEvent) -> Option<RequestId> {
        let QueuedEvent::Deliver(
            pipe @ Pipe {
                toward_server: true,
                ..
            },
        ) = step
        else {
            return None;
        };
        if self.unheard.is_empty() {
            return None;
        }
        let Packet::Call(call, message) = self.kernel.network.first(pipe)? else {
            return None;
        };
        (call.by).filter(|by| self.unheard.contains(by) && !message.is_preliminary())
    }

    #[inline]
    pub(super) fn is_held_back(&self, step: QueuedEvent) -> bool {
        self.first_heard_in(step).is_some_and(|request| {
            let kind_of = |request: &RequestId| self.kernel.setup.kind_of(*request);
            let mut earlier = self.unheard.iter().take_while(|other| **other != request);
            earlier.any(|other| kind_of(other) == kind_of(&request))
        })
    }

    /// Call it just before a step is taken.
    #[inline]
    pub(super) fn hear(&mut self, step: QueuedEvent) {
        if let Some(request) = self.first_heard_in(step) {
            self.unheard.retain(|other| *other != request);
        }
    }

    /// Call it before the first transition, if the requests of each kind are interchangeable.
    pub fn break_symmetry(&mut self) {
        self.unheard = self.cast.racers.iter().copied().collect();
    }
}
