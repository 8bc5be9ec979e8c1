//! A run ends as some one-by-one order of its requests would. This is serializability of whole requests,
//! judged by the final state and by what the callers are told.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use locklab_models::promise::OutcomeKind;

use crate::serial::{FEW, History, Judge, Judgement, Serial};
use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

/// A long run comes to rest many times. Past so many of those it is judged only as it doubles.
const RESTS_MAX: u32 = 4;

/// What must be as in some order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aspect {
    /// Who is served, what each is told, and the data.
    Outcome,
    /// What the reads give that no step uses.
    UnusedReads,
    /// The errors that requests fail with, in a run with no fault.
    Errors,
}

#[derive(Clone)]
pub(crate) struct OneAtATime {
    serial: Arc<Serial>,
    aspect: Aspect,
    /// A hazard must be cheap, so it looks only at runs in which few requests took effect.
    is_cheap: bool,
    /// The run's risks and changes when it was last judged, and how often it has been.
    risks: u32,
    changes: u32,
    rests: u32,
    is_judged: bool,
    is_unjudged: bool,
}

impl OneAtATime {
    pub fn new(serial: Arc<Serial>, aspect: Aspect, is_cheap: bool) -> OneAtATime {
        OneAtATime {
            serial,
            aspect,
            is_cheap,
            risks: 0,
            changes: 0,
            rests: 0,
            is_judged: false,
            is_unjudged: false,
        }
    }

    fn judgement(&self, history: &History, scene: &Scene<'_>) -> Judgement {
        if self.aspect == Aspect::Errors && history.failures == 0 {
            return Judgement::Fits;
        }
        let served = scene.ledger.outcomes().count(None, OutcomeKind::Succeeded);
        let judge = (!self.is_cheap || served <= FEW as u64)
            .then(|| Judge::new(&self.serial, history, scene));
        match judge
            .flatten()
            .filter(|judge| !self.is_cheap || judge.requests() <= FEW)
        {
            None => Judgement::Unknown,
            Some(judge) => match self.aspect {
                Aspect::Outcome => judge.outcome(),
                Aspect::UnusedReads => judge.unused_reads(),
                Aspect::Errors => judge.errors(),
            },
        }
    }
}

/// The [`History`] is in the monitor's state, and the data are in the servers'.
impl Hash for OneAtATime {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Checker for OneAtATime {
    /// All that the [`History`] is made of.
    fn heeds(&self) -> &'static [Topic] {
        use Topic::*;
        if self.serial.reference.uses_redis {
            &[Arrival, Writing, Answer, Commit, Other, Rest, Wanting]
        } else {
            &[Arrival, Writing, Answer, Commit, Other, Rest]
        }
    }

    /// It judges as soon as a race is over, before a TTL or a later request wipes out what that has left.
    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        let ledger = scene.ledger;
        if Topic::of(fact) != Topic::Rest || ledger.has_work() {
            return Ok(());
        }
        let has_doubled = || {
            scene
                .history
                .is_some_and(|history| history.changes > 2 * self.changes)
        };
        if ledger.have_all_come()
            || ledger.risks > self.risks && (self.rests < RESTS_MAX || has_doubled())
        {
            self.rests += 1;
            return self.finish(scene);
        }
        Ok(())
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        let (Some(history), ledger) = (scene.history, scene.ledger) else {
            return Ok(());
        };
        let minds_only_races =
            self.serial.reference.minds_only_races || self.aspect == Aspect::Errors;
        let is_harmed = history.has_lost_a_write || !ledger.struck.is_empty();
        if !ledger.was_at_risk() || is_harmed && minds_only_races || history.changes == self.changes
        {
            return Ok(());
        }
        (self.risks, self.changes) = (ledger.risks, history.changes);
        match self.judgement(history, scene) {
            Judgement::Fits => self.is_judged = true,
            Judgement::Unknown => self.is_unjudged = true,
            Judgement::Misfit(breach) => {
                self.is_judged = true;
                return Err(breach);
            }
        }
        Ok(())
    }

    fn needs_all_requests(&self) -> bool {
        false
    }

    fn witnessed(&self, _: &Ledger, _: &Custodies) -> bool {
        self.is_judged
    }

    fn gave_up(&self) -> bool {
        self.is_unjudged
    }
}
