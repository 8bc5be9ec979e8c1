//! Finds the deadlines that an application keeps as values: a DATETIME in a column, a number in Redis,
//! a time of day, or whatever a script compares.
//!
//! No timer and no server reports those. So two requests run, and at one step all wall clocks leap.
//! Evaluators [report](crate::watch) each comparison, and bisection finds the millisecond at which one
//! flips. Of Rust code only the path can be seen, so that is also tried at many leaps.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::calendar::Moves;
use super::scout::observe;
use super::staging::Staging;
use super::visits::Scouting;
use crate::cast::{History, Requests};
use crate::faults::Place;
use crate::fingerprint::fingerprint;
use crate::survey::{Cap, Survey};
use crate::system::System;
use crate::time::Time;
use crate::watch::{self, Cycle, Seen};

/// All lengths here are in milliseconds.
const DAY: u64 = 86_400_000;
/// After each of these some part of the calendar repeats. A leap that is cut at a multiple of one leaves
/// all that is shorter as it was, so a time of day does not hide a date.
const STRIDES: [u64; 8] = [
    10_227 * DAY,
    1461 * DAY,
    7 * DAY,
    DAY,
    3_600_000,
    60_000,
    1000,
    1,
];
/// 84 years.
const LEAP_MAX: u64 = 3 * STRIDES[0];
/// From 2038 on, times no longer fit their columns. A path that changes so late shows no deadline.
const PATH_LEAP_MAX: u64 = 3650 * DAY;
/// A part of the calendar may become a key or be matched as text, and then no comparison tells where its
/// path changes. So each is tried: the seconds of a minute, the minutes of a day, the hours of a week and
/// the days of four years.
const SWEEPS: [(u64, u64); 4] = [(1000, 60), (60_000, 1440), (3_600_000, 168), (DAY, 1461)];
const DEADLINES_MAX: usize = 64;
/// So many leaps, spread over a race, show whether it compares times at all.
const FIRST_STEPS: usize = 64;
/// In messages, and in comparisons at a tenth of that.
const WORK_MAX: u64 = 3_000_000;

/// The first of these leaps changes each part of the time of day and leaves the date. The second changes
/// each part of the date, and leaves the time and the day of the week.
const TIME_AND_DATE: [u64; 2] = [((13 * 60 + 1) * 60 + 1) * 1000, 420 * DAY];

/// Adds them to the survey. `reach` is the most time that can pass in a run.
pub(super) fn find(system: &dyn System, survey: &mut Survey, reach: Duration) {
    let mut finder = Finder {
        system,
        far: reach.min(Duration::from_millis(LEAP_MAX)).as_millis() as u64,
        found: Vec::new(),
        work: 0,
        swept: FxHashSet::default(),
        swept_dates: FxHashSet::default(),
        joins_date_and_time: false,
    };
    let near = survey.boundaries.iter().map(|lead| History {
        prefix: lead.history.prefix - 1,
        ..lead.history.clone()
    });
    let histories = [History::alike()]
        .into_iter()
        .chain(near.filter(|history| history.prefix > 0));
    let at_boundaries = histories.flat_map(|history| {
        let pairs = pairs(survey, history.prefix).into_iter();
        pairs.map(move |racers| Staging::of(history.clone(), racers))
    });
    let after_sequences = (survey.sequences.iter()).map(|lead| Staging::alike(survey, lead, 2));
    let searched = at_boundaries
        .chain(after_sequences)
        .try_for_each(|staging| {
            finder.search(&Staging {
                is_patient: true,
                is_in_order: true,
                ..staging
            })
        });
    let searched = searched.and_then(|()| {
        let mut leads = survey.beginnings().chain(survey.sequences.iter().cloned());
        leads.try_for_each(|lead| finder.sweep(&Staging::alike(survey, &lead, 1)))
    });
    finder.found.sort_unstable();
    let found = finder.found.into_iter().map(Duration::from_millis);
    (survey.deadlines, survey.cap) = (found.collect(), searched.err());
    survey.joins_date_and_time = finder.joins_date_and_time;
}

/// For each kind and each kind that may follow it, their next requests from `first` on.
fn pairs(survey: &Survey, first: u32) -> Vec<Requests> {
    let mut pairs = Vec::new();
    let next_of = |kind: usize| {
        let all = &survey.requests[kind];
        let later = all.partition_point(|request| request.0 < first);
        all[later.min(all.len().saturating_sub(2))..]
            .iter()
            .copied()
    };
    for one in 0..survey.requests.len() {
        for other in 0..survey.requests.len() {
            let second = next_of(other).nth(usize::from(one == other));
            pairs.push(next_of(one).take(1).chain(second).collect());
        }
    }
    if pairs.is_empty() {
        // Only background work runs.
        pairs.push(Requests::new());
    }
    pairs
}

/// A `share` of `length`, in whole strides of the longest kind that is shorter than it.
fn in_strides(length: u64, share: u64) -> u64 {
    let stride = STRIDES.into_iter().find(|stride| *stride < length);
    stride.map_or(length, |stride| (length / stride / share).max(1) * stride)
}

struct Finder<'a> {
    system: &'a dyn System,
    far: u64,
    found: Vec<u64>,
    work: u64,
    swept: FxHashSet<Cycle>,
    swept_dates: FxHashSet<watch::Place>,
    joins_date_and_time: bool,
}

/// A run with one leap.
#[derive(Clone)]
struct Probe {
    leap: u64,
    /// A hash of its messages.
    path: u128,
    seen: Seen,
}

impl Probe {
    /// Equal for runs that went the same way.
    fn course(&self) -> u128 {
        fingerprint((self.path, &self.seen.truths))
    }
}

/// The search at one step of one race.
struct Leaps<'f, 'a> {
    finder: &'f mut Finder<'a>,
    staging: &'f Staging,
    step: usize,
    /// The servers' own deadlines at that step.
    reported: Vec<u64>,
    /// How long the race takes.
    elapsed: u64,
    /// From one course to another. A time of day has the same ones every day.
    changes: FxHashSet<(u128, u128)>,
    courses: FxHashSet<u128>,
    /// The first run of each course whose cycles are still to be followed.
    pending: Vec<Probe>,
}

impl<'a> Finder<'a> {
    fn run(
        &mut self,
        staging: &Staging,
        leap: Option<(usize, u64)>,
    ) -> Result<(Probe, Scouting), Cap> {
        if self.work > WORK_MAX || self.system.setup().stop.is_set() {
            return Err(Cap::Scouting);
        }
        let mut scouting = Scouting {
            leap: leap.map(|(step, millis)| (step, Duration::from_millis(millis))),
            ..Scouting::default()
        };
        let run = || observe(self.system, staging.clone().into(), &mut scouting, 0).0;
        let (messages, seen) = watch::during(run);
        self.work += messages + seen.truths.len() as u64 / 10;
        let sites = scouting.visits.iter().map(|visit| visit.site);
        let messages =
            sites.filter(|site| site.by.is_some() && matches!(site.place, Place::Message { .. }));
        let path = messages.fold(0, |path, site| fingerprint((path, site.by, site.shape)));
        let leap = leap.map_or(0, |(_, millis)| millis);
        Ok((Probe { leap, path, seen }, scouting))
    }

    /// Leaps at both ends of each stretch in which no clock is read, and where a server has just changed.
    fn search(&mut self, staging: &Staging) -> Result<(), Cap> {
        let (_, mut plain) = self.run(staging, None)?;
        plain.note_reading(self.is_opaque());
        let is_known_to = self.system.setup().reads_clock == Some(true);
        if plain.readings.is_empty() && !is_known_to && !self.is_opaque() {
            return Ok(());
        }
        let effects = plain.visits.iter().filter(|visit| visit.has_effect);
        let after_effects = effects.flat_map(|visit| [visit.step + 1, visit.step + 2]);
        let at_readings = plain.readings.iter().flat_map(|step| [*step, step + 1]);
        let mut steps = BTreeSet::from_iter(at_readings.chain(after_effects).chain([0]));
        steps.retain(|step| *step < plain.steps);
        let stride = steps.len().div_ceil(FIRST_STEPS);
        let (first, rest): (Vec<_>, Vec<_>) =
            (steps.into_iter().enumerate()).partition(|(nth, _)| nth % stride == 0);
        let mut compares_times = self.is_opaque();
        for (_, step) in first {
            compares_times |= self.search_at(staging, step)?;
        }
        for (_, step) in rest.into_iter().filter(|_| compares_times) {
            self.search_at(staging, step)?;
        }
        Ok(())
    }

    /// Whether some code may compare times and not report it.
    fn is_opaque(&self) -> bool {
        self.system.setup().has_opaque_code
    }

    /// Returns whether a leap at this step moves anything that is compared.
    fn search_at(&mut self, staging: &Staging, step: usize) -> Result<bool, Cap> {
        let (mut leaps, start) = self.leaps_at(staging, step)?;
        let moves = leaps.follow(&start)?;
        if step == 0 && leaps.finder.is_opaque() {
            leaps.climb(start)?;
        }
        leaps.follow_the_rest()?;
        Ok(moves)
    }

    /// Makes the [`SWEEPS`], if time turns a cycle that has not been swept. For a date that is only moved by
    /// months, the days will do.
    fn sweep(&mut self, staging: &Staging) -> Result<(), Cap> {
        let (mut leaps, start) = self.leaps_at(staging, 0)?;
        if start.seen.cycles.is_empty() && start.seen.dates.is_empty() {
            return Ok(());
        }
        let far = leaps.probe(leaps.finder.far.min(PATH_LEAP_MAX))?;
        let turning = (start.seen.cycles.iter())
            .filter(|(cycle, turn)| far.seen.turn_of(*cycle) != Some(*turn));
        let cycles = turning
            .filter(|(cycle, _)| leaps.finder.swept.insert(*cycle))
            .count();
        let moving = far
            .seen
            .moves_since(&start.seen)
            .filter(|(_, way)| way.is_ne());
        let dates = moving
            .filter(|(place, _)| leaps.finder.swept_dates.insert(*place))
            .count();
        if cycles + dates == 0 {
            return Ok(());
        }
        let mut joins = true;
        for leap in TIME_AND_DATE {
            let later = leaps.probe(leap.min(leaps.finder.far))?;
            joins &= later
                .seen
                .moves_since(&start.seen)
                .any(|(_, way)| way.is_ne());
        }
        leaps.finder.joins_date_and_time |= joins;
        let (mut moves, mut odd) = (Moves::default(), Vec::new());
        for (stride, count) in SWEEPS
            .into_iter()
            .filter(|(stride, _)| cycles > 0 || *stride == DAY)
        {
            let mut short = start.clone();
            for nth in 1..=count.min(leaps.finder.far / stride) {
                let long = leaps.probe(nth * stride)?;
                let change = (short.course(), long.course());
                if change.0 != change.1 && !leaps.changes.contains(&change) {
                    leaps.bisect(&short, &long, None)?;
                    leaps.changes.insert(change);
                }
                for (place, way) in moves.news(&short.seen, &long.seen, nth == 1) {
                    odd.push(leaps.moment_of_move(place, &short, long.leap)?);
                    // A fall shows only beside a value from before it, which is seldom near the start.
                    odd.extend((way.is_lt() && stride == DAY).then_some(short.leap));
                }
                short = long;
            }
        }
        leaps.follow_the_rest()?;
        odd.into_iter().try_for_each(|leap| leaps.keep(leap))
    }

    /// With the run that has no leap.
    fn leaps_at<'f>(
        &'f mut self,
        staging: &'f Staging,
        step: usize,
    ) -> Result<(Leaps<'f, 'a>, Probe), Cap> {
        let (start, scouting) = self.run(staging, Some((step, 0)))?;
        let reported = scouting.reported.iter();
        let leaps = Leaps {
            reported: reported.map(|away| away.as_millis() as u64).collect(),
            elapsed: (scouting.ended_at - Time::default()).as_millis() as u64,
            changes: FxHashSet::default(),
            courses: FxHashSet::from_iter([start.course()]),
            pending: Vec::new(),
            finder: self,
            staging,
            step,
        };
        Ok((leaps, start))
    }
}

impl Leaps<'_, '_> {
    fn probe(&mut self, leap: u64) -> Result<Probe, Cap> {
        Ok(self.finder.run(self.staging, Some((self.step, leap)))?.0)
    }

    /// Finds the deadlines after a leap: first in one round of each cycle, and then at the same point
    /// of all later rounds. Returns whether time moves anything that is compared.
    fn follow(&mut self, from: &Probe) -> Result<bool, Cap> {
        let left = self.finder.far.saturating_sub(from.leap);
        let far = self.probe(from.leap + in_strides(left + 1, 1))?;
        for &(cycle, turn) in &from.seen.cycles {
            if far.seen.turn_of(cycle) == Some(turn) {
                continue;
            }
            let (mut length, mut end) = (1, from.clone());
            while length < 2 * left && end.seen.turn_of(cycle) <= Some(turn + cycle.turns) {
                length *= 2;
                end = self.probe(from.leap + in_strides(length, 1).min(left))?;
            }
            self.bisect(from, &end, Some(cycle))?;
        }
        self.bisect(from, &far, None)?;
        Ok((from.seen.operands, &from.seen.cycles) != (far.seen.operands, &far.seen.cycles))
    }

    fn follow_the_rest(&mut self) -> Result<(), Cap> {
        while let Some(next) = self.pending.pop() {
            self.follow(&next)?;
        }
        Ok(())
    }

    /// Tries ever longer leaps, each a quarter more than the last, to meet a window that nobody reports.
    fn climb(&mut self, mut short: Probe) -> Result<(), Cap> {
        while short.leap < self.finder.far.min(PATH_LEAP_MAX) {
            let long = self.probe((short.leap + short.leap / 4).max(1000))?;
            self.bisect(&short, &long, None)?;
            short = long;
        }
        Ok(())
    }

    /// Adds the deadlines between two leaps, the nearest first. It also stops at each turn of a `cycle`.
    fn bisect(&mut self, short: &Probe, long: &Probe, cycle: Option<Cycle>) -> Result<(), Cap> {
        let state = |probe: &Probe| {
            let turn = cycle.and_then(|cycle| probe.seen.turn_of(cycle));
            (probe.path, probe.seen.positions, turn)
        };
        let is_too_late = short.leap >= PATH_LEAP_MAX && short.seen.operands == long.seen.operands;
        if state(short) == state(long) || is_too_late {
            return Ok(());
        }
        if long.leap - short.leap == 1 {
            return self.add(short, long);
        }
        let known = self.finder.found.iter().chain(&self.reported);
        let mut guesses = known.flat_map(|known| [*known, known.saturating_sub(1)]);
        // Another point of a cycle would differ from both ends.
        let guess = guesses
            .find(|guess| (short.leap + 1..long.leap).contains(guess))
            .filter(|_| short.seen.cycles.is_empty() || long.leap - short.leap <= DAY);
        let middle = guess.unwrap_or(short.leap + in_strides(long.leap - short.leap, 2));
        let middle = self.probe(middle)?;
        self.bisect(short, &middle, cycle)?;
        self.bisect(&middle, long, cycle)
    }

    /// The least leap past `short` at which a function of the calendar gives another result, or else `long`.
    fn moment_of_move(
        &mut self,
        place: watch::Place,
        short: &Probe,
        mut long: u64,
    ) -> Result<u64, Cap> {
        let mut before = short.leap;
        while long - before > 1 {
            let middle = self.probe(before.midpoint(long))?;
            let mut moves = middle.seen.moves_since(&short.seen);
            match moves.any(|(own, way)| own == place && way.is_ne()) {
                true => long = middle.leap,
                false => before = middle.leap,
            }
        }
        Ok(long)
    }

    fn add(&mut self, before: &Probe, after: &Probe) -> Result<(), Cap> {
        let change = (before.course(), after.course());
        let counts = after.leap < PATH_LEAP_MAX || before.seen.parts_from(&after.seen);
        if change.0 == change.1 || !counts || !self.changes.insert(change) {
            return Ok(());
        }
        if self.courses.insert(change.1) && !after.seen.cycles.is_empty() {
            self.pending.push(after.clone());
        }
        self.keep(after.leap)
    }

    fn keep(&mut self, leap: u64) -> Result<(), Cap> {
        // A leap that comes later in the race has less far to go to the same deadline.
        let is_same = |known: &u64| (leap..=leap + self.elapsed).contains(known);
        if self.finder.found.iter().chain(&self.reported).any(is_same) {
            return Ok(());
        }
        if self.finder.found.len() == DEADLINES_MAX {
            return Err(Cap::Deadlines(DEADLINES_MAX));
        }
        self.finder.found.push(leap);
        Ok(())
    }
}
