//! The odds of a sampled run's faults. They shape what is drawn and nothing else, so a replay,
//! which reads its choices from a tape, does without them.
//!
//! A critical section of 5 ms under a lease of 5 s is almost never hit by chance. So each seed arms
//! a few *sites*, one for each shape of message, and lengths are drawn around pending deadlines.

use rustc_hash::FxHashMap;

use crate::fault::{Fault, Faults};
use crate::rng::Rng;
use crate::system::{Arrivals, Setup};

#[derive(Default)]
pub(crate) struct Aim {
    /// The kinds that this seed uses.
    pub mix: Faults,
    /// How many more sites may fire.
    left: u64,
    /// One site in this many is armed.
    odds: u64,
    /// An armed site fires at one of its first this-many visits.
    visits: u64,
    /// For each site seen, the visits until it fires; 0 if it never will.
    fuses: FxHashMap<u32, u64>,
    /// Whether faults come in groups, as when one bad time source steps several clocks.
    echoes: bool,
    /// In place of all this, each visit of any site fires with one chance in so many.
    evenly: Option<u64>,
}

/// Roughly; it makes for about one evenly placed fault in a run.
const VISITS_A_REQUEST: u64 = 20;
const LASTING_ALL_RUN: Faults = Faults::of(&[Fault::ClockSkew, Fault::ClockDrift]);

impl Aim {
    /// Draws a mix: sometimes none, most often one kind, otherwise several.
    pub fn draw(rng: &mut Rng, setup: &Setup) -> Aim {
        let (allowed, requests) = (setup.faults, setup.requests);
        if allowed.is_empty() || rng.one_in(16) {
            return Aim::default();
        }
        let kinds = [1, 1, 1, 1, 2, 2, 3, Fault::ALL.len()];
        let mix: Faults = (0..rng.among(&kinds))
            .map(|_| one_of(rng, allowed))
            .collect();
        let at_sites = !mix.difference(LASTING_ALL_RUN).is_empty();
        Aim {
            mix,
            left: rng.among(&[1, 2, 4, 8]) * u64::from(at_sites),
            odds: rng.among(&[2, 4, 8]),
            visits: rng.among(&[requests.min(3), requests]).into(),
            echoes: rng.one_in(2) && setup.aimed,
            evenly: (!setup.aimed).then_some(VISITS_A_REQUEST * u64::from(requests)),
            ..Aim::default()
        }
    }

    /// Whether no site will fire any more.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.left == 0
    }

    /// The fault to strike at this visit of a site, if any.
    #[inline]
    pub fn at_site(&mut self, rng: &mut Rng, site: u32, offered: Faults) -> Option<Fault> {
        let kinds = offered.intersection(self.mix);
        if self.left == 0 || kinds.is_empty() {
            return None;
        }
        let fires = match self.evenly {
            Some(odds) => rng.one_in(odds),
            None => {
                let fuse = self.fuses.entry(site).or_insert_with(|| {
                    let armed = rng.one_in(self.odds);
                    u64::from(armed) * rng.scale(1, self.visits)
                });
                std::mem::replace(fuse, fuse.saturating_sub(1)) == 1
            }
        };
        fires.then(|| {
            self.left -= 1;
            one_of(rng, kinds)
        })
    }

    /// Whether the fault that has just struck one server strikes another at the same moment.
    pub fn echo(&self, rng: &mut Rng) -> bool {
        self.echoes && !rng.one_in(4)
    }
}

/// Which requests are slow in a run in which all others are quick: one bit for each of 64.
/// Some races need one thread to lose several steps in a row, which independent jitter rarely does.
pub(super) fn stragglers(rng: &mut Rng, setup: &Setup) -> Option<u64> {
    let wanted = setup.aimed && setup.arrivals == Arrivals::Aimed && rng.one_in(4);
    wanted.then(|| rng.bits() & (rng.bits() | rng.bits()))
}

fn one_of(rng: &mut Rng, kinds: Faults) -> Fault {
    let nth = rng.up_to(kinds.len() as u64 - 1) as usize;
    kinds.iter().nth(nth).unwrap_or(Fault::Delay)
}

/// A fault's length in microseconds, given how far off the pending deadlines are.
pub(crate) fn length(rng: &mut Rng, of_servers: &[u64], of_clients: &[u64], reach: u64) -> u64 {
    let deadlines = match rng.up_to(7) {
        0..5 if !of_servers.is_empty() => of_servers,
        0..6 if !of_clients.is_empty() => of_clients,
        _ => return rng.scale(1_000, reach),
    };
    let deadline = rng.among(deadlines);
    match rng.up_to(7) {
        0 => deadline.saturating_sub(rng.scale(100, 20_000)),
        // In the middle of the work of whoever enters at the deadline.
        1..4 => deadline + rng.up_to(20_000),
        _ => deadline + rng.scale(10_000, deadline.max(2_000_000)),
    }
}

/// An outage's length in microseconds. Most are short, since a holder sleeps through those.
pub(crate) fn outage(rng: &mut Rng) -> u64 {
    let max = rng.among(&[20_000, 1_000_000, 30_000_000]);
    rng.scale(1_000, max)
}

/// An error of up to `max` either way, as [`signed`] reads it. The extremes find the most.
pub(super) fn error(rng: &mut Rng, max: u64) -> u64 {
    let size = if rng.one_in(2) { max } else { rng.up_to(max) };
    (2 * size).saturating_sub(rng.up_to(1))
}

/// Reads 0, 1, 2, 3, 4 as 0, +1, -1, +2, -2, so that a smaller choice is a smaller error.
pub(super) fn signed(choice: u64) -> i64 {
    let size = choice.div_ceil(2) as i64;
    if choice % 2 == 1 { size } else { -size }
}
