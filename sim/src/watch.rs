//! What a model's evaluator tells a scout of its comparisons.
//!
//! A window of time has two ends, so a run before it and a run after it take the same path. But each
//! of its two comparisons flips only once, and a scout that sees them can find both moments.
//!
//! An evaluator is called from everywhere and has no handle on its run, so the record is the thread's.
//! Nothing in a run can read it.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::hash::Hash;

use crate::fingerprint::short_hash;

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static SEEN: RefCell<Seen> = RefCell::default();
    static HAS_READ_A_CLOCK: Cell<bool> = const { Cell::new(false) };
    static HAS_ASKED_THE_TIME: Cell<bool> = const { Cell::new(false) };
}

/// Tells one place in the code from others, within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place(usize);

impl Place {
    /// For comparisons that need not be told apart.
    pub const ANY: Place = Place(0);

    /// Named by a value that stays where it is, such as a node of a parsed expression.
    pub fn of<T>(code: &T) -> Place {
        Place(std::ptr::from_ref(code).addr())
    }
}

/// A value that starts over as time goes on, as the hour does each day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cycle {
    pub place: Place,
    /// Tells apart the cycles of one place.
    pub unit: i64,
    /// After so many turns it has had all its values.
    pub turns: i64,
}

/// The comparisons of one run.
#[derive(Clone, Default)]
pub(crate) struct Seen {
    /// A hash of all that was compared.
    pub operands: u64,
    /// A hash of where each left side stood.
    pub positions: u64,
    pub truths: Vec<(Place, bool)>,
    /// Each with the latest turn that it was in.
    pub cycles: Vec<(Cycle, i64)>,
    /// What each function of the calendar gave last.
    pub dates: Vec<(Place, i128)>,
}

/// Whether a scout is watching. If not, there is no need to report.
#[inline]
pub fn is_on() -> bool {
    IS_ON.get()
}

/// Reports that a clock's reading is put to use. Between two of those it makes no difference when time passes.
#[inline]
pub fn read_clock() {
    HAS_READ_A_CLOCK.set(true);
}

/// A process's code asks for the time. A built-in lock only sets its own timers by that.
#[inline]
pub(crate) fn ask_the_time() {
    HAS_ASKED_THE_TIME.set(true);
}

/// Whether any clock was read on this thread since this was last asked. Opaque code reports no reading, so
/// there it counts that the time was asked for.
pub(crate) fn take_reading(is_opaque: bool) -> bool {
    HAS_READ_A_CLOCK.take() | (HAS_ASKED_THE_TIME.take() && is_opaque)
}

/// Reports a comparison. As one side grows, `position` must never come back to a value that it has
/// left: the sign of a difference will do, or a place in an index.
#[cold]
pub fn compared(place: Place, operands: impl Hash, position: impl Hash, holds: bool) {
    SEEN.with_borrow_mut(|seen| {
        seen.operands = short_hash((seen.operands, operands));
        seen.positions = short_hash((seen.positions, position));
        seen.truths.push((place, holds));
    });
}

/// Reports a value from which whole `unit`s were dropped, `turn` of them. Within a turn it only grows,
/// and after so many `turns` it repeats.
#[cold]
pub fn wrapped(place: Place, unit: i64, turn: i64, turns: i64) {
    let cycle = Cycle { place, unit, turns };
    SEEN.with_borrow_mut(
        |seen| match seen.cycles.iter_mut().find(|(known, _)| *known == cycle) {
            Some((_, latest)) => *latest = turn.max(*latest),
            None => seen.cycles.push((cycle, turn)),
        },
    );
}

/// Reports what a function of the calendar has given, as a number that sorts as the result does.
#[cold]
pub fn dated(place: Place, result: i128) {
    SEEN.with_borrow_mut(|seen| {
        seen.dates.retain(|(known, _)| *known != place);
        seen.dates.push((place, result));
    });
}

/// Records the comparisons that `run` makes on this thread.
pub(crate) fn during<T>(run: impl FnOnce() -> T) -> (T, Seen) {
    /// A model may panic, and its thread go on to other runs.
    struct Off;
    impl Drop for Off {
        fn drop(&mut self) {
            IS_ON.set(false);
        }
    }
    SEEN.take();
    IS_ON.set(true);
    let _off = Off;
    (run(), SEEN.take())
}

impl Seen {
    pub fn turn_of(&self, cycle: Cycle) -> Option<i64> {
        let found = self.cycles.iter().find(|(known, _)| *known == cycle);
        found.map(|(_, turn)| *turn)
    }

    /// For each function of the calendar that both runs have called, which way its result has moved.
    pub fn moves_since(&self, earlier: &Seen) -> impl Iterator<Item = (Place, Ordering)> {
        self.dates.iter().filter_map(|(place, now)| {
            let (_, then) = earlier.dates.iter().find(|(own, _)| own == place)?;
            Some((*place, now.cmp(then)))
        })
    }

    /// Whether the two runs part at a comparison that both make, and not for another reason.
    pub fn parts_from(&self, other: &Seen) -> bool {
        let mut pairs = self.truths.iter().zip(&other.truths);
        let first = pairs.find(|(one, other)| one != other);
        first.is_some_and(|(one, other)| one.0 == other.0)
    }
}
