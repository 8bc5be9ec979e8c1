//! Which of the changes that hold are shown, in which order, and why.

use std::collections::BTreeSet;

use locklab_properties::{Gap, Target};
use locklab_sim::Faults;

use super::Weakness;
use super::candidate::{Candidate, Sketch};
use super::confirm::{Confirming, Evidence};
use super::service::{Likeness, Service};
use super::trial::{Damage, Survives};
use crate::base::text::listed;
use crate::design::Built;

/// The most changes that get the full check and then are not among the fixes.
const DISAPPOINTMENTS_MAX: usize = 6;

/// What a change makes worse.
#[derive(Clone)]
pub(super) struct Trade {
    /// Completes "it is a trade: ...".
    pub words: String,
    /// If not, it only changes which of two writes a crash can leave alone.
    pub is_grave: bool,
}

/// A fix.
pub(super) struct Verified {
    pub candidate: Candidate,
    pub likeness: Likeness,
    pub evidence: Evidence,
    pub trade: Option<Trade>,
}

/// What counts before all else. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Plain,
    /// A grave trade that survives the everyday faults.
    SturdyTrade,
    /// A new lock that does not: it has all of a lock's costs, and a crash still does harm.
    FrailLock,
    FrailTrade,
}

/// Less is better: its tier, how much it leaves broken, and whether it is any trade.
type Class = (Tier, u8, bool);

fn class(sketch: &Sketch, survives: Survives, trade: Option<&Trade>) -> Class {
    // To make all requests wait is too high a price for the rare faults.
    let lack = match (survives, sketch.is_a_last_resort()) {
        (Survives::All, false) => 0,
        (Survives::Stalls, false) => 1,
        (Survives::EverydayFaults, false) => 2,
        (Survives::Nothing | Survives::Races, false) => 4,
        (Survives::Nothing | Survives::Races, true) => 5,
        (_, true) => 3,
    };
    let tier = match (
        trade.is_some_and(|own| own.is_grave),
        survives < Survives::EverydayFaults,
    ) {
        (true, false) => Tier::SturdyTrade,
        (true, true) => Tier::FrailTrade,
        (false, true) if sketch.is_a_last_resort() => Tier::FrailLock,
        (false, _) => Tier::Plain,
    };
    (tier, lack, trade.is_some())
}

impl Trade {
    fn of(gap: &Gap) -> Trade {
        let Gap { done, undone } = gap;
        let (done_name, undone_name) = (done.to_string(), undone.to_string());
        let words = match (done, undone) {
            _ if undone.is_outside() => {
                format!("a crash after {done_name} now loses {undone_name}, which is at most once")
            }
            _ if done.is_outside() => format!(
                "a crash before {undone_name} now leaves {done_name} done, and a retry repeats it"
            ),
            (Target::Table(one), Target::Table(other)) if one == other => {
                format!("a crash can now leave the writes to {one} half done in a new way")
            }
            _ => format!("a crash can now leave {done_name} without {undone_name}"),
        };
        Trade {
            words,
            is_grave: gap.is_outside(),
        }
    }
}

impl Verified {
    fn class(&self) -> Class {
        let sketch = &self.candidate.sketch;
        class(sketch, self.evidence.survives, self.trade.as_ref())
    }
}

/// The fixes so far, the best first.
pub(super) struct Choice<'a> {
    confirming: Confirming<'a>,
    /// The original under every fault.
    original: Built,
    /// The sets of selected faults that break the original.
    causes: Vec<Faults>,
    fixes_max: usize,
    checked: Vec<String>,
    fixes: Vec<Verified>,
}

impl<'a> Choice<'a> {
    pub fn new(confirming: Confirming<'a>, original: Built, fixes_max: usize) -> Choice<'a> {
        let mut weaknesses = Weakness::all_of(confirming.before);
        weaknesses.retain(|own| confirming.trial.minds(&own.property));
        let needs = BTreeSet::from_iter(weaknesses.iter().flat_map(|own| &own.needs));
        Choice {
            causes: needs
                .iter()
                .map(|own| own.iter().copied().collect())
                .collect(),
            confirming,
            original,
            fixes_max,
            checked: Vec::new(),
            fixes: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fixes.is_empty()
    }

    pub fn has_a_whole_fix(&self) -> bool {
        let is_whole =
            |fix: &Verified| fix.evidence.survives == Survives::All && fix.class().0 == Tier::Plain;
        self.fixes.iter().any(is_whole)
    }

    /// Whether a change of this class would be shown after these fixes.
    fn is_worth_showing(&self, sketch: &Sketch, class: Class, fixes: &[Verified]) -> bool {
        let rank = (class, sketch.burden.weight());
        let better: Vec<_> = (fixes.iter())
            .filter(|fix| (fix.class(), fix.candidate.sketch.burden.weight()) <= rank)
            .collect();
        let is_outdone_by = |fix: &&Verified| {
            let (other, (_, lack, is_a_trade)) = (&fix.candidate.sketch, fix.class());
            let has_no_edge = lack <= class.1;
            has_no_edge && (sketch.includes(other) || sketch.is_a_last_resort())
                || has_no_edge && class.2 && !is_a_trade
                || lack < class.1 && other.burden.weight() <= rank.1
        };
        // A trade that mends more than all the others is the user's to weigh.
        let mends_more = self.fixes_max > 1 && better.iter().all(|fix| fix.class().1 > class.1);
        (better.len() < self.fixes_max || mends_more) && !better.iter().any(is_outdone_by)
    }

    /// Whether it would be shown if it survived so much, with no trade.
    pub fn wants(&self, sketch: &Sketch, survives: Survives) -> bool {
        self.is_worth_showing(sketch, class(sketch, survives, None), &self.fixes)
    }

    /// A property that some faults break now, and did not in the original.
    fn new_weakness(&self, evidence: &Evidence) -> Option<Trade> {
        let trial = self.confirming.trial;
        let is_known = |weakness: &&Weakness| {
            (self.original.properties.iter()).any(|own| own.name == weakness.property)
        };
        let mut known = evidence.still_breaks.iter().filter(is_known);
        known.find_map(|Weakness { property, needs }| {
            let before = self.confirming.before.property(property);
            let old = before.into_iter().flat_map(|own| &own.needs);
            let is_new = |need: &&Vec<_>| {
                let was_enough = |old: &Vec<_>| old.iter().all(|kind| need.contains(kind));
                // Sets of several faults are too rare for their absence to mean anything.
                need.len() == 1
                    && !trial.excuses(property, Faults::of(need))
                    && !old.clone().any(was_enough)
                    && !trial.breaks(&self.original, Faults::of(need), Some(property))
            };
            let faults: Vec<_> = needs.iter().filter(is_new).flatten().collect();
            (!faults.is_empty()).then(|| Trade {
                words: format!("{} can now break {property}", listed(faults)),
                is_grave: true,
            })
        })
    }

    /// Gives a change the full check, unless it would not be shown. Returns it if it is a fix.
    pub fn consider(
        &mut self,
        candidate: &Candidate,
        likeness: Likeness,
        hope: Survives,
    ) -> Option<&Verified> {
        let (sketch, trade) = (&candidate.sketch, likeness.gap.as_ref().map(Trade::of));
        if !self.is_worth_showing(sketch, class(sketch, hope, trade.as_ref()), &self.fixes)
            || self.checked.contains(&sketch.draft.text())
            || self.checked.len() >= self.fixes_max + DISAPPOINTMENTS_MAX
        {
            return None;
        }
        self.checked.push(sketch.draft.text());
        let evidence = (self.confirming).confirm(&candidate.design, &candidate.built, hope)?;
        let is_mended = |cause: &Faults| cause.difference(evidence.faults).is_empty();
        if evidence.survives < Survives::All && !self.causes.iter().any(is_mended) {
            return None;
        }
        let trades = self.new_weakness(&evidence).into_iter().chain(trade);
        let fix = Verified {
            candidate: candidate.clone(),
            trade: trades.max_by_key(|own| own.is_grave),
            likeness,
            evidence,
        };
        let rank = |fix: &Verified| (fix.class(), fix.candidate.sketch.burden.weight());
        let place = self.fixes.partition_point(|own| rank(own) <= rank(&fix));
        self.fixes.insert(place, fix);
        Some(&self.fixes[place])
    }

    /// As [`Choice::consider`], for one that some faults break.
    pub fn consider_in_part(&mut self, candidate: &Candidate, hope: Survives, service: &Service) {
        if self.wants(&candidate.sketch, hope)
            && let Ok(likeness) = service.compare(&candidate.sketch.draft)
            && let Some(Damage { survives, .. }) = self.confirming.trial.look(&candidate.built)
            && survives > Survives::Nothing
        {
            self.consider(candidate, likeness, survives.min(hope));
        }
    }

    /// Of the faults that alone break the original, how many everyday ones a change survives, and how many in all.
    pub fn mended_by(&self, candidate: &Candidate) -> (usize, usize) {
        let is_mended = |cause: &&Faults| {
            cause.len() == 1
                && !self
                    .confirming
                    .trial
                    .breaks(&candidate.built, **cause, None)
        };
        let mended: Vec<_> = self.causes.iter().filter(is_mended).collect();
        let everyday = (mended.iter()).filter(|own| Survives::short_of(***own) == Survives::Races);
        (everyday.count(), mended.len())
    }

    /// The fixes to show, and what completes "the first is first because ...".
    pub fn finish(mut self) -> (Vec<Verified>, Option<String>) {
        let mut shown = Vec::new();
        for fix in std::mem::take(&mut self.fixes) {
            if self.is_worth_showing(&fix.candidate.sketch, fix.class(), &shown) {
                shown.push(fix);
            }
        }
        let reason = match &shown[..] {
            [] => None,
            [only] => Some(only.candidate.sketch.burden.told()),
            [first, second, ..] => Some(match (first.class(), second.class()) {
                (one, other) if !one.2 && other.2 && (one.0 < other.0 || one.1 == other.1) => {
                    "fix 2 is a trade, and it is none".to_owned()
                }
                (one, other) if one.0 < other.0 && one.1 >= other.1 => {
                    "the trade of fix 2 is the graver".to_owned()
                }
                (one, other) if one.1 < other.1 => "it survives more faults than fix 2".to_owned(),
                _ => (first.candidate.sketch.burden).beside(&second.candidate.sketch.burden),
            }),
        };
        (shown, reason)
    }
}
