//! A beam search over changes, the fewest first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::Attempt;
use super::candidate::{Candidate, Sketch};
use super::choice::{Choice, Verified};
use super::rewrites::proposals;
use super::service::Service;
use super::trial::{Damage, Survives, Trial};
use crate::base::text::listed;

/// How many candidates with one change get a second, and how many of any other size get one more. Two
/// changes may each be of no use alone, so the first beam is the wider.
const BEAMS: [usize; 2] = [8, 4];
/// Once some survive more than the file does, only so many of those get another change.
const BEAM_OF_THE_BETTER: usize = 3;
/// The most changed files that are tried with each number of changes.
const CANDIDATES_MAX: usize = 120;

pub(super) struct Search<'a> {
    trial: &'a Trial<'a>,
    service: &'a Service<'a>,
    original: &'a Candidate,
    start: Damage,
    seen: HashSet<String>,
    /// The candidates that get one more change next.
    beam: Vec<Candidate>,
    /// What is tried with the next size.
    postponed: Vec<Sketch>,
    /// All that fail under some selected fault.
    broken: Vec<(Candidate, Damage)>,
    /// The most that a change has survived with no trade.
    best: Survives,
    /// How each single change fared.
    pub attempts: Vec<Attempt>,
    pub candidates: u64,
}

fn told(damage: &Damage) -> String {
    match damage.broken.is_empty() {
        true => format!("makes requests fail of {}", listed(&damage.new_errors)),
        false => format!("still breaks {}", listed(&damage.broken)),
    }
}

impl<'a> Search<'a> {
    pub fn new(
        original: &'a Candidate,
        start: Damage,
        trial: &'a Trial<'a>,
        service: &'a Service<'a>,
    ) -> Search<'a> {
        Search {
            trial,
            service,
            original,
            seen: HashSet::from([original.sketch.draft.text()]),
            beam: vec![original.clone()],
            postponed: Vec::new(),
            broken: Vec::new(),
            best: start.survives,
            start,
            attempts: Vec::new(),
            candidates: 0,
        }
    }

    /// Shows `choice` what may be a fix: first what survives all, and if that is not enough, the rest.
    pub fn run(&mut self, changes_max: usize, choice: &mut Choice<'_>) {
        for depth in 1..=changes_max {
            let (best, known) = (self.best, self.broken.len());
            self.deepen(choice);
            // What one more change has not mended, two more rarely do, and nobody would merge them.
            let is_stuck = depth > 1 && best == self.best && best > self.start.survives;
            if choice.has_a_whole_fix() || is_stuck || depth == changes_max {
                break;
            }
            self.fill_the_beam(known, BEAMS[usize::from(depth > 1)]);
        }
        self.broken.sort_by_key(|(candidate, damage)| {
            let sketch = &candidate.sketch;
            let is_last = sketch.is_a_last_resort() && damage.survives < Survives::EverydayFaults;
            (is_last, Reverse(damage.survives), sketch.burden.weight())
        });
        for (candidate, damage) in &self.broken {
            if damage.survives > self.start.survives {
                choice.consider_in_part(candidate, damage.survives, self.service);
            }
        }
        if !choice.is_empty() || self.start.survives == Survives::Nothing {
            return;
        }
        // With no race to mend, the most that a change or two can do is to mend what some of the faults break.
        let no_worse =
            (self.broken.iter()).filter(|(_, damage)| damage.survives == self.start.survives);
        let (singles, mut pairs): (Vec<_>, Vec<_>) =
            no_worse.partition(|(own, _)| own.sketch.changes.len() == 1);
        pairs.retain(|(own, _)| own.sketch.changes.len() == 2);
        pairs.sort_by_key(|(_, damage)| damage.weight());
        let hopeful = singles.into_iter().chain(pairs.into_iter().take(BEAMS[0]));
        let mut helpful = Vec::from_iter(hopeful.map(|(own, _)| (choice.mended_by(own), own)));
        helpful.sort_by_key(|(mended, _)| Reverse(*mended));
        for equals in helpful.chunk_by(|one, other| one.0 == other.0) {
            let is_needed = choice.is_empty();
            for (_, candidate) in equals.iter().filter(|own| is_needed && own.0 != (0, 0)) {
                choice.consider_in_part(candidate, self.start.survives, self.service);
            }
        }
    }

    /// The beam with one more change each, the lightest first.
    fn sketches(&mut self) -> Vec<Sketch> {
        let mut next = std::mem::take(&mut self.postponed);
        for parent in std::mem::take(&mut self.beam) {
            for proposal in parent
                .flow()
                .iter()
                .flat_map(|flow| proposals(flow, self.trial.can_lose_its_lock))
            {
                let is_needless =
                    !proposal.edits.tolerate.is_empty() && !self.trial.minds_deadlocks;
                // A check that is made twice only narrows a race.
                let is_repeated =
                    proposal.edits.only_adds() && parent.sketch.changes.contains(&proposal.change);
                if is_needless || is_repeated {
                    continue;
                }
                // A new part must not win merely by being one change, so it counts as two.
                let list = match proposal.burden.parts.is_empty() {
                    true => &mut next,
                    false => &mut self.postponed,
                };
                let sketch = parent.sketch.with(proposal);
                list.extend(sketch.filter(|own| self.seen.insert(own.draft.text())));
            }
        }
        next.sort_by_key(|own| (own.changes.len(), own.burden.weight()));
        next.truncate(CANDIDATES_MAX);
        next.sort_by_key(|own| (own.is_a_last_resort(), own.burden.weight()));
        next
    }

    fn deepen(&mut self, choice: &mut Choice<'_>) {
        for sketch in self.sketches() {
            let is_needless = sketch.is_a_last_resort() && self.best >= Survives::EverydayFaults;
            if is_needless || !choice.wants(&sketch, Survives::All) {
                continue;
            }
            let only = Some(sketch.changes[0].clone()).filter(|_| sketch.changes.len() == 1);
            // What does not load was never a change that anybody could make.
            let Some(candidate) = self.original.changed(sketch, self.trial) else {
                continue;
            };
            let outcome = self.try_out(candidate, choice).err();
            // What was cut short shows nothing.
            if self.trial.progress.is_stopped() {
                return;
            }
            self.candidates += 1;
            let attempt = |(change, outcome)| Attempt { change, outcome };
            self.attempts.extend(only.zip(outcome).map(attempt));
        }
    }

    /// The error says why it is no whole fix.
    fn try_out(&mut self, candidate: Candidate, choice: &mut Choice<'_>) -> Result<(), String> {
        const ENDLESS: &str = "has a run that does not end";
        let mut damage = self.trial.glance(&candidate.built).ok_or(ENDLESS)?;
        if damage.survives == Survives::All || damage.survives > self.best {
            let likeness = self.service.compare(&candidate.sketch.draft)?;
            damage = self.trial.look(&candidate.built).ok_or(ENDLESS)?;
            let is_a_trade = likeness.gap.as_ref().is_some_and(|gap| gap.is_outside());
            if damage.survives == Survives::All {
                match choice.consider(&candidate, likeness, Survives::All) {
                    Some(Verified { evidence, .. }) => {
                        let left = evidence.still_breaks.iter().map(|own| own.property.clone());
                        (damage.survives, damage.broken) = (evidence.survives, left.collect());
                        damage.failing = 1;
                    }
                    None => {
                        damage = Damage {
                            failing: 1,
                            ..self.start.clone()
                        }
                    }
                }
            }
            if !is_a_trade && !candidate.sketch.is_a_last_resort() {
                self.best = self.best.max(damage.survives);
            }
        }
        if damage.survives == Survives::All {
            return Ok(());
        }
        let outcome = told(&damage);
        self.broken.push((candidate, damage));
        Err(outcome)
    }

    /// Picks among the candidates that have come since so many were `known`.
    fn fill_the_beam(&mut self, known: usize, mut width: usize) {
        let mut latest: Vec<_> = self.broken[known..].iter().collect();
        if self.best > self.start.survives {
            latest.retain(|(_, damage)| damage.survives > self.start.survives);
            width = BEAM_OF_THE_BETTER;
        }
        latest.sort_by_key(|(own, damage)| (damage.weight(), own.sketch.burden.weight()));
        // One change may mend one property and another the rest, so each kind of damage gets a place first.
        let mut alike = BTreeMap::<_, usize>::new();
        let mut ranked = Vec::new();
        for (candidate, damage) in latest {
            let earlier = alike.entry((damage.survives, &damage.broken)).or_default();
            *earlier += 1;
            ranked.push((earlier.div_ceil(2), candidate));
        }
        ranked.sort_by_key(|(earlier, _)| *earlier);
        let candidates = ranked.into_iter().map(|(_, candidate)| candidate);
        let faithful = candidates.filter(|own| self.service.compare(&own.sketch.draft).is_ok());
        self.beam = faithful.take(width).cloned().collect();
    }

    /// The change that leaves the fewest properties broken, if that is fewer than the file does.
    pub fn closest(&self) -> Option<&Candidate> {
        let mut better: Vec<_> = (self.broken.iter())
            .filter(|(own, damage)| {
                own.sketch.changes.len() <= 2
                    && damage.survives >= self.start.survives
                    && damage.new_errors.is_empty()
                    && damage.broken.len() < self.start.broken.len()
            })
            .collect();
        better.sort_by_key(|(own, damage)| {
            (
                damage.broken.len(),
                own.sketch.changes.len(),
                own.sketch.burden.weight(),
            )
        });
        let mut candidates = better.into_iter().map(|(candidate, _)| candidate);
        candidates.find(|own| {
            let likeness = self.service.compare(&own.sketch.draft);
            likeness.is_ok_and(|likeness| likeness.gap.is_none())
        })
    }
}
