//! The classic ways to break a design with one fault.
//!
//! The fault's kind, site and length and the racers' timing all have to agree for these. Drawn one by
//! one they would do so once in many thousands of seeds, so some seeds draw them together.

use std::time::Duration;

use super::lengths::Pending;
use crate::faults::{Fault, Faults};
use crate::rng::Rng;
use crate::survey::Survey;
use crate::system::Setup;

pub(super) const STALLS: Faults = Faults::STALLS.with(Fault::Slow);
/// These hold up one request, and not its process.
const OWN_STALLS: Faults = Faults::of(&[Fault::Slow, Fault::Delay]);
/// Shorter than the clients' time-outs.
const OVERTAKING: Duration = Duration::from_millis(2500);
/// These take a lock or a mark away at once.
const LOSSES: Faults = Faults::OF_SERVERS.with(Fault::ClockJump);
const DEATHS: Faults = Faults::of(&[Fault::Crash, Fault::Vanish, Fault::Cancel, Fault::Throw]);
/// After these a sender goes on, or is gone, while its call is still under way.
const ABANDONMENTS: Faults = Faults::of(&[Fault::Cancel, Fault::Drop, Fault::Delay, Fault::Crash]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Course {
    /// A holder stalls or dies, a deadline passes, and the others come.
    Lapse,
    /// A sender gives up on a call, which takes effect in the midst of the next racer's work.
    LateCall,
    /// A server loses data or a clock jumps amid a holder's work, and the others come before that goes on.
    Loss,
    /// A request stalls after a check, for as long as many others take one by one.
    Overtaken,
}

#[derive(Clone, Copy)]
pub(crate) struct Recipe {
    pub course: Course,
    pub kind: Fault,
    /// Picks one of the deadlines that are pending when the fault strikes.
    pick: u64,
    /// How long a stall goes on after that deadline.
    overrun: Duration,
}

impl Recipe {
    pub fn draw(rng: &mut Rng, setup: &Setup, survey: &Survey) -> Option<Recipe> {
        let (course, kinds) = match rng.up_to(9) {
            _ if setup.max_faults == 0 => return None,
            0 | 1 if !survey.longest.is_zero() => {
                let [stalls, deaths] = [STALLS, DEATHS].map(|all| all.intersection(setup.faults));
                let stalls_only = deaths.is_empty() || !stalls.is_empty() && !rng.one_in(3);
                (Course::Lapse, if stalls_only { stalls } else { deaths })
            }
            2 => (Course::LateCall, ABANDONMENTS.intersection(setup.faults)),
            3 if rng.one_in(2) => (Course::Loss, LOSSES.intersection(setup.faults)),
            _ => return None,
        };
        // A short overrun ends in the middle of the others' work, and a long one after it.
        let most = rng.among(&[20_000, 1_000_000, 1_000_000, 30_000_000]);
        (!kinds.is_empty()).then(|| Recipe {
            course,
            kind: kinds.draw(rng),
            pick: rng.bits(),
            overrun: Duration::from_micros(rng.scale(most / 20, most)),
        })
    }

    pub fn of_overtaking(rng: &mut Rng, setup: &Setup) -> Option<Recipe> {
        let kinds = OWN_STALLS.intersection(setup.faults);
        (setup.max_faults > 0 && !kinds.is_empty()).then(|| Recipe {
            course: Course::Overtaken,
            kind: kinds.draw(rng),
            pick: 0,
            overrun: OVERTAKING,
        })
    }

    /// How long from now until the deadline has just passed.
    pub fn deadline(self, pending: &Pending) -> Duration {
        let away = match self.course {
            Course::Lapse | Course::Loss => pending.nth(self.pick),
            Course::LateCall => pending.last_timer(),
            Course::Overtaken => 0,
        };
        Duration::from_micros(away + 1_000)
    }

    /// How long a stall lasts that begins now.
    pub fn length(self, pending: &Pending) -> Duration {
        self.deadline(pending) + self.overrun
    }
}
