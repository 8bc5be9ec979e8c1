//! A state on the path of the search, and which of its moves must be tried.
//!
//! This is the partial-order reduction. It tries one move that has to be made before time moves on,
//! the *lead*. Take any schedule from this state. If nothing before the lead conflicts with it, the
//! lead can as well come first. Otherwise the first step that does is closed by the lead or races
//! with it, and a move that leads to that step is tried too. If that move cannot come first either,
//! an earlier step races with it, and so on, back to a move that can.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::access::Access;
use super::outlook::{Edge, Outlook, Outlooks, Ranks};
use super::{Key, Shortcut};
use crate::kernel::ordered::{Menu, Move, Name};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    None,
    Due,
    Tried,
}

/// What lies beyond a move.
#[derive(Default)]
pub(super) struct Beyond {
    pub outlook: Outlook,
    pub names: Vec<Name>,
}

/// How much a run has recorded on its way to a state.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    pub moves: usize,
    /// Of the choices inside steps.
    pub branches: usize,
    pub histories: usize,
}

pub(super) struct Crossing {
    pub menu: Menu,
    /// The state's fingerprint, if it is remembered.
    pub key: Option<Key>,
    pub depth: Depth,
    /// How many detours come before it.
    detours: u32,
    chosen: usize,
    /// What the chosen move touched.
    pub access: Access,
    needs: SmallVec<[Need; 16]>,
    /// `None` if all moves are to be tried.
    lead: Option<usize>,
    /// Of the moves that have been tried, and of the lead alone.
    outlook: Outlook,
    lead_outlook: Outlook,
}

/// Whether its moves are named, and few enough for a set of [`Ranks`].
fn has_ranks(menu: &Menu) -> bool {
    (1..=Ranks::BITS as usize).contains(&menu.names.len())
}

impl Crossing {
    pub fn new(
        menu: Menu,
        key: Option<Key>,
        depth: Depth,
        previous: Option<&Crossing>,
        shortcut: Option<Shortcut>,
    ) -> Crossing {
        let has_ranks = has_ranks(&menu);
        let is_new = |name: &Name| previous.is_some_and(|earlier| earlier.has_opened(name));
        let forced = menu.names.iter().filter(|name| name.nth < menu.forced);
        let lead = forced.min_by_key(|name| {
            let can_wait = match shortcut {
                // Requests that take turns overlap the most.
                Some(Shortcut::Opening(_)) => is_new(name) && !menu.moves[name.nth].is_reply(),
                // Following the last move's effects gets to the far end of a race in one run.
                _ => !is_new(name),
            };
            (can_wait, name.nth)
        });
        let lead = lead.filter(|_| has_ranks).map(|name| name.nth);
        let need = lead.map_or(Need::Due, |_| Need::None);
        // The longest faults break the most.
        let chosen = lead.or(menu.prolonging).unwrap_or(0);
        Crossing {
            needs: SmallVec::from_elem(need, menu.moves.len()),
            menu,
            key,
            depth,
            detours: previous.map_or(0, Crossing::detours),
            chosen,
            access: Access::default(),
            lead,
            outlook: if has_ranks {
                Outlook::EMPTY
            } else {
                Outlook::UNKNOWN
            },
            lead_outlook: Outlook::EMPTY,
        }
    }

    pub fn chosen_move(&self) -> Move {
        self.menu.moves[self.chosen]
    }

    fn rank_of(&self, name: &Name) -> Option<usize> {
        (self.menu.names)
            .binary_search_by_key(&name.hash, |own| own.hash)
            .ok()
    }

    /// Whether a move of the next state is there because of the chosen one.
    fn has_opened(&self, name: &Name) -> bool {
        self.rank_of(name)
            .is_none_or(|rank| self.menu.names[rank].nth == self.chosen)
    }

    fn is_detour(&self, nth: usize) -> bool {
        self.menu.forced > 0 && nth != self.lead.unwrap_or(0) && nth < self.menu.first_strike
    }

    /// The detours so far, with the chosen move.
    pub fn detours(&self) -> u32 {
        self.detours + u32::from(self.is_detour(self.chosen))
    }

    fn ranks_where(&self, wanted: impl Fn(usize) -> bool) -> Ranks {
        let ranked = self.menu.names.iter().enumerate();
        (ranked.filter(|(_, name)| wanted(name.nth))).fold(0, |ranks, (rank, _)| ranks | 1 << rank)
    }

    /// Takes in where one outcome of the chosen move led.
    pub fn learn(&mut self, beyond: &Beyond, outlooks: &mut Outlooks) {
        let names = &self.menu.names;
        if !has_ranks(&self.menu) || matches!(self.chosen_move(), Move::Advance(_) | Move::End(_)) {
            return;
        }
        let earlier_ranks: SmallVec<_> = (beyond.names.iter())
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
            let (outlook, races) = outlooks.before(edge, beyond.outlook);
            self.outlook = outlooks.union(self.outlook, outlook);
            if self.lead == Some(self.chosen) {
                self.lead_outlook = self.outlook;
                due = races | !still_open;
            }
        }
        if self.lead.is_some_and(|lead| lead != self.chosen) {
            let chosen = self.ranks_where(|nth| self.needs[nth] != Need::None);
            due = outlooks.rivals(self.access, self.lead_outlook, chosen);
        }
        for (rank, name) in names.iter().enumerate() {
            if due >> rank & 1 == 1 && self.needs[name.nth] == Need::None {
                self.needs[name.nth] = Need::Due;
            }
        }
    }

    /// Goes on to the next move that must be tried, if there is one.
    pub fn choose_next(&mut self, shortcut: Option<Shortcut>) -> bool {
        self.needs[self.chosen] = Need::Tried;
        let is_due = |&nth: &usize| match (shortcut, self.needs[nth]) {
            (_, Need::Tried) => false,
            (None, need) => need == Need::Due,
            (Some(Shortcut::Detours(most)), need) => {
                need == Need::Due && !(self.detours == most && self.is_detour(nth))
            }
            (Some(Shortcut::Opening(length)), need) => match (self.depth.moves + 1).cmp(&length) {
                Ordering::Less => {
                    need == Need::Due && !(self.menu.moves[0].is_reply() && nth < self.menu.forced)
                }
                // Races bring arrivals and faults forward from here, as otherwise from the moment's end.
                Ordering::Equal => nth >= self.menu.forced,
                Ordering::Greater => false,
            },
        };
        let next = (0..self.needs.len()).find(is_due);
        next.inspect(|next| self.chosen = *next).is_some()
    }

    pub fn finish(self) -> Beyond {
        Beyond {
            outlook: self.outlook,
            names: self.menu.names,
        }
    }
}
