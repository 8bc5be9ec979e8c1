//! The trait of checkers, and what they are shown.

use std::hash::Hash;

use locklab_models::Stack;
use locklab_models::flow::Defect;
use locklab_models::notes::{Hazard, Life, Locking};
use locklab_models::servers::mysql::Committed;
use locklab_sim::{Event, EventKind, Note, RequestId, Time, View};

use crate::custodies::{Custodies, Handover};
use crate::ledger::Ledger;
use crate::serial::History;
use crate::topic::Topic;

/// A violation, as a sentence that can end a story.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breach(pub String);

/// An event, sorted once for all checkers.
#[derive(Clone, Copy)]
pub enum Fact<'a> {
    /// A step in a request's life.
    Life(RequestId, &'a Life),
    /// A step of a request with a lock.
    Locking(RequestId, &'a Locking),
    /// What a request, or background work, ran into.
    Hazard(Option<RequestId>, Hazard),
    /// An entry that stands for a lock changed hands. [`Scene::custodies`] has not taken it in yet.
    Handover(&'a Handover),
    /// MySQL has committed these changes.
    Committed(&'a Committed),
    /// Arrivals, ends, faults and all other notes but the pool's.
    Other(&'a Event<'a>),
}

impl<'a> Fact<'a> {
    /// A request's note of a type that has no variant here, such as one of your own.
    pub fn noted<N: Note>(&self) -> Option<(RequestId, &'a N)> {
        match *self {
            Fact::Other(&Event {
                kind: EventKind::Noted(note),
                by,
                ..
            }) => by.zip(note.downcast()),
            _ => None,
        }
    }

    /// The request that this fact reports dead in a crash.
    pub fn killed(&self) -> Option<RequestId> {
        match self {
            Fact::Other(Event {
                kind: EventKind::Killed,
                by,
                ..
            }) => *by,
            _ => None,
        }
    }
}

/// What all checkers know.
pub struct Scene<'a> {
    /// The true time.
    pub now: Time,
    /// Committed data.
    pub view: &'a dyn View,
    /// The design's servers and client settings.
    pub stack: &'a Stack,
    /// What each request has done so far.
    pub ledger: &'a Ledger,
    /// Who really holds each lock.
    pub custodies: &'a Custodies,
    pub(crate) history: Option<&'a History>,
}

/// Judges one property over one run. Each run starts from a clone, and stops asking at the first
/// breach.
///
/// `Hash` must cover all that a later finding depends on: exhaustive search merges equal states.
pub trait Checker: Clone + Hash + Send + Sync + 'static {
    /// Which facts it is shown. Exhaustive search tries all orders of these and not of others, so a
    /// checker that reads the ledger or the custodies must heed what changes the part that it reads.
    fn heeds(&self) -> &'static [Topic] {
        Topic::ALL
    }

    /// Takes in one fact. An error is a violation.
    fn observe(&mut self, _fact: Fact<'_>, _scene: &Scene<'_>) -> Result<(), Breach> {
        Ok(())
    }

    /// All faults have healed and the run is over.
    fn finish(&mut self, _scene: &Scene<'_>) -> Result<(), Breach> {
        Ok(())
    }

    /// Whether [`Checker::finish`] means something only once every request has come. If not, it is also
    /// asked when all has come to rest before the last ones, and such a run need not go on.
    fn needs_all_requests(&self) -> bool {
        true
    }

    /// Whether this run could have broken the property. If none could, the verdict is undecided.
    fn witnessed(&self, ledger: &Ledger, _custodies: &Custodies) -> bool {
        ledger.was_at_risk()
    }

    /// Whether a run for which [`Checker::witnessed`] is true is proof enough that the property could
    /// have broken. If not, it has held only if the design breaks it once its protection is taken away.
    fn is_proven_by_witness(&self) -> bool {
        false
    }

    /// Whether this run was too large for it to judge. A property that decides has then not held.
    fn gave_up(&self) -> bool {
        false
    }

    /// A mistake in the property itself that this run has shown. It is wrong input, and no verdict.
    fn defect(&self) -> Option<&Defect> {
        None
    }
}
