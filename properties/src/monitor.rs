//! Runs the checkers of a design over one run.

use std::hash::{Hash, Hasher};

use locklab_models::custody::Custody;
use locklab_models::flow::{Defect, Visit};
use locklab_models::notes::{Hazard, Life, Locking, Outcome, Phase, Pooling};
use locklab_models::servers::database::Deadlock;
use locklab_models::servers::mysql::Committed;
use locklab_models::servers::redis::ScriptCalls;
use locklab_models::{Approximation, Approximations, Blueprint, Stack};
use locklab_sim::{
    Event, EventKind, Faults, Given, InjectedFault, NodeId, Observer, RequestId, View,
};
use smol_str::SmolStr;

use crate::checker::{Breach, Checker, Fact, Scene};
use crate::coverage::{Coverage, Tracker};
use crate::custodies::Custodies;
use crate::ledger::Ledger;
use crate::property::Property;
use crate::serial::History;
use crate::topic::Topic;

/// A [`Checker`] of any type.
pub(crate) trait AnyChecker: Send + Sync {
    fn fresh(&self) -> Box<dyn AnyChecker>;
    fn heeds(&self) -> &'static [Topic];
    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach>;
    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach>;
    fn needs_all_requests(&self) -> bool;
    fn witnessed(&self, ledger: &Ledger, custodies: &Custodies) -> bool;
    fn gave_up(&self) -> bool;
    fn defect(&self) -> Option<&Defect>;
    fn hash_state(&self, hasher: &mut dyn Hasher);
}

impl Clone for Box<dyn AnyChecker> {
    fn clone(&self) -> Self {
        (**self).fresh()
    }
}

impl<C: Checker> AnyChecker for C {
    fn fresh(&self) -> Box<dyn AnyChecker> {
        Box::new(self.clone())
    }

    fn heeds(&self) -> &'static [Topic] {
        Checker::heeds(self)
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        Checker::observe(self, fact, scene)
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        Checker::finish(self, scene)
    }

    fn needs_all_requests(&self) -> bool {
        Checker::needs_all_requests(self)
    }

    fn witnessed(&self, ledger: &Ledger, custodies: &Custodies) -> bool {
        Checker::witnessed(self, ledger, custodies)
    }

    fn gave_up(&self) -> bool {
        Checker::gave_up(self)
    }

    fn defect(&self) -> Option<&Defect> {
        Checker::defect(self)
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }
}

/// The parts of a judge's state. Witnesses are none, since they decide no breach.
#[derive(Hash)]
enum Part<'a> {
    Checker(usize),
    Ledger(RequestId),
    /// Whether any fault has struck.
    Struck,
    /// Whether an entry is watched.
    Watch(&'a SmolStr),
    Copy(&'a SmolStr, NodeId),
}

/// What one run says about one property.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Its first violation.
    pub breach: Option<Breach>,
    /// The kinds of fault that had struck by then.
    pub struck: Faults,
    /// See [`Checker::witnessed`].
    pub witnessed: bool,
    /// See [`Checker::gave_up`].
    pub gave_up: bool,
}

/// The observer that turns a run into one [`Finding`] for each property.
#[derive(Clone)]
pub struct Monitor<'a> {
    stack: &'a Stack,
    ledger: Ledger,
    custodies: Custodies,
    checks: Vec<Check>,
    /// Kept only for the properties that compare a run with one-by-one orders.
    history: Option<History>,
    tracker: Tracker,
    defect: Option<Defect>,
    approximations: Approximations,
}

#[derive(Clone)]
struct Check {
    /// See [`Topic::bits`].
    topics: u16,
    checker: Box<dyn AnyChecker>,
    breach: Option<Breach>,
    struck: Faults,
    /// Whether a run goes on to its last request for the sake of this check.
    needs_whole_runs: bool,
}

impl<'a> Monitor<'a> {
    /// A monitor of these properties, for one run.
    pub fn new<'p>(
        blueprint: &'a Blueprint,
        properties: impl IntoIterator<Item = &'p Property>,
    ) -> Monitor<'a> {
        let mut needs_history = false;
        let check = |property: &Property| {
            needs_history |= property.serial.is_some();
            Check {
                topics: Topic::bits(property.checker.heeds()),
                checker: property.checker.fresh(),
                breach: None,
                struck: Faults::NONE,
                needs_whole_runs: true,
            }
        };
        Monitor {
            stack: blueprint.stack(),
            ledger: Ledger::new(&blueprint.setup),
            custodies: Custodies::default(),
            checks: properties.into_iter().map(check).collect(),
            history: needs_history.then(History::default),
            tracker: Tracker::default(),
            defect: None,
            approximations: Approximations::default(),
        }
    }

    /// Lets a staged run end early whatever the properties marked `false` would say of its end. Those
    /// are then judged at the end of the other runs only.
    pub fn finishing_for(mut self, are_wanted: &[bool]) -> Monitor<'a> {
        for (check, is_wanted) in self.checks.iter_mut().zip(are_wanted) {
            check.needs_whole_runs = *is_wanted;
        }
        self
    }

    /// Leaves the run unjudged by the properties that [compare orders](Property::compares_orders).
    pub fn without_orders(self) -> Monitor<'a> {
        Monitor {
            history: None,
            ..self
        }
    }

    /// Which of a flow's steps the run has got to.
    pub fn coverage(&self) -> &Coverage {
        &self.tracker.coverage
    }

    /// A mistake in the design or in a property that this run has shown.
    pub fn defect(&self) -> Option<&Defect> {
        let of_checkers = || self.checks.iter().find_map(|check| check.checker.defect());
        self.defect.as_ref().or_else(of_checkers)
    }

    /// Those that the models have made in this run.
    pub fn approximations(&self) -> Approximations {
        self.approximations
    }

    /// What each request has done so far.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Who really holds each lock.
    pub fn custodies(&self) -> &Custodies {
        &self.custodies
    }

    /// The breaches so far, in the order of the properties.
    pub fn breaches(&self) -> impl Iterator<Item = Option<&Breach>> {
        self.checks.iter().map(|check| check.breach.as_ref())
    }

    /// In the order of the properties.
    pub fn findings(&self) -> Vec<Finding> {
        let finding = |check: &Check| Finding {
            breach: check.breach.clone(),
            struck: check.struck,
            witnessed: check.checker.witnessed(&self.ledger, &self.custodies),
            gave_up: check.checker.gave_up(),
        };
        self.checks.iter().map(finding).collect()
    }

    fn show(&mut self, fact: Fact<'_>, view: &dyn View) {
        let topic = Topic::bits(&[Topic::of(fact)]);
        let heeds = |check: &Check| check.topics & topic != 0;
        self.ask(view, heeds, |checker, scene| checker.observe(fact, scene));
    }

    fn ask(
        &mut self,
        view: &dyn View,
        is_concerned: impl Fn(&Check) -> bool,
        ask: impl Fn(&mut dyn AnyChecker, &Scene<'_>) -> Result<(), Breach>,
    ) {
        let mut checks = std::mem::take(&mut self.checks);
        let scene = self.scene(view);
        let parts = view.parts();
        for (nth, check) in checks.iter_mut().enumerate() {
            if !is_concerned(check) {
                continue;
            }
            parts.write(Part::Checker(nth));
            if check.breach.is_none()
                && let Err(found) = ask(check.checker.as_mut(), &scene)
            {
                (check.breach, check.struck) = (Some(found), self.ledger.struck);
            }
        }
        self.checks = checks;
    }

    #[inline]
    fn scene<'s>(&'s self, view: &'s dyn View) -> Scene<'s> {
        Scene {
            now: view.now(),
            view,
            stack: self.stack,
            ledger: &self.ledger,
            custodies: &self.custodies,
            history: self.history.as_ref(),
        }
    }
}

pub(crate) fn sort<'e>(event: &'e Event<'e>) -> Fact<'e> {
    let EventKind::Noted(note) = event.kind else {
        return Fact::Other(event);
    };
    let of_request = |request| {
        let life = note
            .downcast::<Life>()
            .map(|life| Fact::Life(request, life));
        life.or_else(|| Some(Fact::Locking(request, note.downcast::<Locking>()?)))
    };
    (event.by.and_then(of_request))
        .or_else(|| note.downcast::<Committed>().map(Fact::Committed))
        .or_else(|| Some(Fact::Hazard(event.by, *note.downcast::<Hazard>()?)))
        .unwrap_or(Fact::Other(event))
}

impl Observer for Monitor<'_> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        match event.kind {
            EventKind::Served(..)
            | EventKind::Replied(..)
            | EventKind::Pushed(..)
            | EventKind::Disconnected(_) => {
                return;
            }
            EventKind::Struck(fault) => {
                view.parts().write(Part::Struck);
                let is_of_a_server = event.node.0 < self.stack.server_count();
                self.tracker.fault(event, &self.ledger, is_of_a_server);
                if let InjectedFault::Crash(node) | InjectedFault::Vanish(node) = fault {
                    self.custodies.forget(node);
                }
            }
            // The commonest notes, and no property turns on them.
            EventKind::Noted(note) if note.downcast::<Pooling>().is_some() => return,
            // These are only for stories.
            EventKind::Noted(note)
                if note.downcast::<ScriptCalls>().is_some()
                    || note.downcast::<Deadlock>().is_some() =>
            {
                return;
            }
            EventKind::Noted(note) => {
                if let Some(visit) = note.downcast::<Visit>() {
                    return self.tracker.visit(*visit, event, &self.ledger);
                }
                if let Some(given) = note.downcast::<Given>() {
                    return self
                        .history
                        .iter_mut()
                        .for_each(|history| history.give(*given));
                }
                if let Some(one) = note.downcast::<Approximation>() {
                    self.approximations = self.approximations.with(*one);
                    return;
                }
                if let Some(defect) = note.downcast::<Defect>() {
                    self.defect.get_or_insert_with(|| defect.clone());
                    return;
                }
                if let Some(custody) = note.downcast::<Custody>() {
                    view.parts().read(Part::Watch(&custody.name));
                    if let Some(handover) = self.custodies.handover(event.node, custody) {
                        view.parts().write(Part::Copy(&custody.name, event.node));
                        self.show(Fact::Handover(&handover), view);
                        self.custodies.apply(&handover);
                    }
                    return;
                }
            }
            _ => {}
        }
        let fact = sort(event);
        if let Fact::Locking(
            _,
            Locking {
                phase:
                    Phase::Wanted {
                        entry,
                        quorum,
                        sharing,
                    },
                ..
            },
        ) = fact
        {
            match self.custodies.watch(entry, *quorum, *sharing) {
                true => view.parts().write(Part::Watch(entry)),
                false => view.parts().read(Part::Watch(entry)),
            }
        }
        if let Some(request) = event.by {
            view.parts().write(Part::Ledger(request));
        }
        if let Fact::Life(
            _,
            Life::Answered(Outcome::Failed(_)) | Life::Settled(Outcome::Failed(_)),
        ) = fact
        {
            view.parts().read(Part::Struck);
        }
        self.ledger.record(fact);
        if let EventKind::Arrived = event.kind {
            self.tracker.arrival(&self.ledger);
        }
        if let Some(history) = &mut self.history {
            history.record(fact, self.ledger.was_at_risk());
        }
        self.show(fact, view);
    }

    fn finish(&mut self, view: &dyn View) {
        self.ask(view, |_| true, |checker, scene| checker.finish(scene));
    }

    fn is_content(&mut self, view: &dyn View) -> bool {
        let scene = self.scene(view);
        let mut demanding = self.checks.iter().filter(|check| {
            check.needs_whole_runs && check.breach.is_none() && check.checker.needs_all_requests()
        });
        let is_content = demanding.all(|check| {
            let mut copy = check.checker.fresh();
            copy.finish(&scene).is_ok() && copy.defect().is_none()
        });
        if is_content {
            let can_judge = |check: &Check| !check.checker.needs_all_requests();
            self.ask(view, can_judge, |checker, scene| checker.finish(scene));
        }
        is_content
    }

    fn names_parts(&self) -> bool {
        true
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        (&self.ledger, &self.custodies).hash(&mut hasher);
        (self.history.iter()).for_each(|history| history.hash_outcomes(&mut hasher));
        for Check {
            checker, breach, ..
        } in &self.checks
        {
            // A broken checker has stopped watching, so its run cannot stand for an unbroken one.
            breach.is_some().hash(&mut hasher);
            if breach.is_none() {
                checker.hash_state(hasher);
            }
        }
    }
}
