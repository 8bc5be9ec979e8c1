//! A fault that persists: it strikes again whenever its step is tried again, until the tries run out.
//! Or it comes back once, some steps later, in the midst of the request's recovery.
//!
//! It needs no aim of its own. Where nothing is tried again, the run is that of a fault which strikes once.

use super::fault_plan::name_of;
use crate::faults::{Fault, Faults, Site};
use crate::rng::Rng;
use crate::system::Setup;

/// The kinds that a request sees as an error or a time-out.
const ERRORS: Faults = Faults::of(&[Fault::Throw, Fault::Drop, Fault::Cancel, Fault::Delay]);
/// Clients, Rust code and counters in the data also try again, and do not say how often.
const UNSTATED_TRIES: u64 = 8;
/// Twice as many repeats are half as likely, so that each doubling costs the same.
const USUAL_REPEATS: u64 = 32;
/// A few transactions.
const GAP_MAX: u64 = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct Persistence {
    repeats: u64,
    /// If not, it keeps to the request that it struck first.
    strikes_anyone: bool,
    /// If set, it comes back at any site, once its request has passed so many.
    gap: Option<u64>,
    first: Option<(Fault, Site)>,
}

impl Persistence {
    pub fn draw(rng: &mut Rng, setup: &Setup) -> Persistence {
        let enough = u64::from(setup.tries).max(UNSTATED_TRIES);
        let (repeats, gap) = match rng.up_to(11) {
            0 => (rng.scale(1, UNSTATED_TRIES), None),
            1..4 => (enough.min(USUAL_REPEATS << (rng.few(16) - 1)), None),
            4..8 if setup.tries > 1 => (1, Some(rng.up_to(GAP_MAX))),
            4 => (1, Some(rng.up_to(GAP_MAX))),
            _ => (0, None),
        };
        Persistence {
            repeats,
            strikes_anyone: rng.one_in(8),
            gap,
            first: None,
        }
    }

    /// The first fault that can persist does.
    pub fn note(&mut self, kind: Fault, site: Site) {
        if self.repeats > 0 && ERRORS.contains(kind) {
            self.first.get_or_insert((kind, site));
        }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.first.is_some()
    }

    /// The fault that strikes again at this visit, if any.
    #[inline]
    pub fn again(&mut self, site: Site, offered: Faults) -> Option<Fault> {
        let (kind, first) = self.first?;
        let is_its_place = self.gap.is_some() || name_of(first) == name_of(site);
        if !is_its_place || !self.strikes_anyone && first.by != site.by || !offered.contains(kind) {
            return None;
        }
        if let Some(gap @ 1..) = &mut self.gap {
            *gap -= 1;
            return None;
        }
        self.repeats -= 1;
        self.first.take_if(|_| self.repeats == 0);
        Some(kind)
    }
}
