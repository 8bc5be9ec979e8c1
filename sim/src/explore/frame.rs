//! A state on the path of the search, and which of its transitions must be tried.
//!
//! This is the partial-order reduction. It tries one transition that has to be made before time moves on,
//! the *lead*. Take any schedule from this state. If nothing before the lead conflicts with it, the
//! lead can as well come first. Otherwise the first step that does is closed by the lead or races
//! with it, and a transition that leads to that step is tried too. If that transition cannot come first either,
//! an earlier step races with it, and so on, back to a transition that can.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::access::Access;
use super::summary::{Edge, Ranks, Summaries, Summary};
use super::{Bound, Key};
use crate::ordered::{Enabled, Name, Transition};

/// Whether a transition is in the backtrack set, and whether it is done.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backtrack {
    None,
    Due,
    Tried,
}

/// The state to which a transition has led.
#[derive(Default)]
pub(super) struct Successor {
    pub summary: Summary,
    pub names: Vec<Name>,
}

/// How much a run has recorded on its way to a state.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    pub transitions: usize,
    /// Of the choices inside steps.
    pub branches: usize,
}

pub(super) struct Frame {
    pub enabled: Enabled,
    /// The state's fingerprint, if it is remembered.
    pub key: Option<Key>,
    pub depth: Depth,
    /// How many delays come before it.
    delays: u32,
    chosen: usize,
    /// What the chosen transition touched.
    pub access: Access,
    backtrack: SmallVec<[Backtrack; 16]>,
    /// `None` if all transitions are to be tried.
    lead: Option<usize>,
    /// Of the transitions that have been tried, and of the lead alone.
    summary: Summary,
    lead_summary: Summary,
}

/// Whether its transitions are named, and few enough for a set of [`Ranks`].
fn has_ranks(enabled: &Enabled) -> bool {
    (1..=Ranks::BITS as usize).contains(&enabled.names.len())
}

impl Frame {
    pub fn new(
        enabled: Enabled,
        key: Option<Key>,
        depth: Depth,
        previous: Option<&Frame>,
        bound: Option<Bound>,
    ) -> Frame {
        let has_ranks = has_ranks(&enabled);
        let is_new = |name: &Name| previous.is_some_and(|earlier| earlier.has_opened(name));
        let forced = enabled
            .names
            .iter()
            .filter(|name| name.nth < enabled.forced);
        let lead = forced.min_by_key(|name| {
            let can_wait = match bound {
                // Requests that take turns overlap the most.
                Some(Bound::Prefix(_)) => is_new(name) && !enabled.transitions[name.nth].is_reply(),
                // Following the last transition's effects gets to the far end of a race in one run.
                _ => !is_new(name),
            };
            (can_wait, name.nth)
        });
        let lead = lead.filter(|_| has_ranks).map(|name| name.nth);
        let need = lead.map_or(Backtrack::Due, |_| Backtrack::None);
        // The longest faults break the most.
        let chosen = lead.or(enabled.prolonging).unwrap_or(0);
        Frame {
            backtrack: SmallVec::from_elem(need, enabled.transitions.len()),
            enabled,
            key,
            depth,
            delays: previous.map_or(0, Frame::delays),
            chosen,
            access: Access::default(),
            lead,
            summary: if has_ranks {
                Summary::EMPTY
            } else {
                Summary::UNKNOWN
            },
            lead_summary: Summary::EMPTY,
        }
    }

    pub fn chosen_transition(&self) -> Transition {
        self.enabled.transitions[self.chosen]
    }

    /// The same transition among those of another execution, whose timers have other tickets.
    pub fn chosen_among(&self, enabled: &Enabled) -> Option<Transition> {
        if !self.chosen_transition().is_timer() {
            return Some(self.chosen_transition());
        }
        let before = self.enabled.transitions[..self.chosen].iter();
        let mut timers = enabled.transitions.iter().filter(|open| open.is_timer());
        timers
            .nth(before.filter(|open| open.is_timer()).count())
            .copied()
    }

    fn rank_of(&self, name: &Name) -> Option<usize> {
        (self.enabled.names)
            .binary_search_by_key(&name.hash, |own| own.hash)
            .ok()
    }

    /// Whether a transition of the next state is there because of the chosen one.
    fn has_opened(&self, name: &Name) -> bool {
        self.rank_of(name)
            .is_none_or(|rank| self.enabled.names[rank].nth == self.chosen)
    }

    fn is_delay(&self, nth: usize) -> bool {
        self.enabled.forced > 0 && nth != self.lead.unwrap_or(0) && nth < self.enabled.first_strike
    }

    /// The delays so far, with the chosen transition.
    pub fn delays(&self) -> u32 {
        self.delays + u32::from(self.is_delay(self.chosen))
    }

    fn ranks_where(&self, wanted: impl Fn(usize) -> bool) -> Ranks {
        let ranked = self.enabled.names.iter().enumerate();
        (ranked.filter(|(_, name)| wanted(name.nth))).fold(0, |ranks, (rank, _)| ranks | 1 << rank)
    }

    /// Takes in where one outcome of the chosen transition led.
    pub fn learn(&mut self, successor: &Successor, summaries: &mut Summaries) {
        let names = &self.enabled.names;
        if !has_ranks(&self.enabled)
            || matches!(
                self.chosen_transition(),
                Transition::Advance(_) | Transition::End(_)
            )
        {
            return;
        }
        let earlier_ranks: SmallVec<_> = (successor.names.iter())
            .map(|name| self.rank_of(name).map(|rank| rank as u8))
            .collect();
        let still_open =
            (earlier_ranks.iter().flatten()).fold(0, |all: Ranks, rank: &u8| all | 1 << *rank);
        let mut due: Ranks = 0;
        for rank in (0..names.len()).filter(|rank| names[*rank].nth == self.chosen) {
            let edge = Edge {
                access: self.access,
                rank: rank as u8,
                earlier_ranks: earlier_ranks.clone(),
            };
            let (summary, races) = summaries.before(edge, successor.summary);
            self.summary = summaries.union(self.summary, summary);
            if self.lead == Some(self.chosen) {
                self.lead_summary = self.summary;
                due = races | !still_open;
            }
        }
        if self.lead.is_some_and(|lead| lead != self.chosen) {
            let chosen = self.ranks_where(|nth| self.backtrack[nth] != Backtrack::None);
            due = summaries.rivals(self.access, self.lead_summary, chosen);
        }
        for (rank, name) in names.iter().enumerate() {
            if due >> rank & 1 == 1 && self.backtrack[name.nth] == Backtrack::None {
                self.backtrack[name.nth] = Backtrack::Due;
            }
        }
    }

    /// Goes on to the next transition that must be tried, if there is one.
    pub fn choose_next(&mut self, bound: Option<Bound>) -> bool {
        self.backtrack[self.chosen] = Backtrack::Tried;
        let is_due = |&nth: &usize| match (bound, self.backtrack[nth]) {
            (_, Backtrack::Tried) => false,
            (None, need) => need == Backtrack::Due,
            (Some(Bound::Delays(most)), need) => {
                need == Backtrack::Due && !(self.delays == most && self.is_delay(nth))
            }
            (Some(Bound::Prefix(length)), need) => {
                match (self.depth.transitions + 1).cmp(&length) {
                    Ordering::Less => {
                        need == Backtrack::Due
                            && !(self.enabled.transitions[0].is_reply()
                                && nth < self.enabled.forced)
                    }
                    // Races bring arrivals and faults forward from here, as otherwise from the moment's end.
                    Ordering::Equal => nth >= self.enabled.forced,
                    Ordering::Greater => false,
                }
            }
        };
        let Some(next) = (0..self.backtrack.len()).find(is_due) else {
            return false;
        };
        self.chosen = next;
        true
    }

    pub fn finish(self) -> Successor {
        Successor {
            summary: self.summary,
            names: self.enabled.names,
        }
    }
}
