//! Cuts what a connection did into requests. No log marks them, so this goes by what depends on what.
//!
//! A *unit* is a transaction, the span of a lock, or a statement outside both. Units make one request
//! when a later one writes what an earlier one read.

use std::collections::HashMap;

use locklab_models::servers::mysql::{Value, Verb};

use super::logs::{Begin, Evidence, Position};
use super::outline::Role;
use super::shape::{Call, Form};
use super::timeline::{Action, Op, Timeline};
use super::values::{is_rare, same};

/// How many units back a write looks for its read.
const REACH: usize = 200;
/// A read on another connection that is older than this belongs to another request.
const HANDOVER_MICROS: i64 = 100_000;

/// One run of a service method.
#[derive(Clone)]
pub(super) struct Request {
    pub ops: Vec<Op>,
    /// Its place among the timelines, if it has its connection from a pool.
    pooled: Option<usize>,
    /// That of its kind, if that is known.
    name: Option<String>,
}

/// A request that is known to have run alone, as no log can tell.
pub(crate) struct KnownRequest {
    pub name: String,
    /// When it began, in microseconds since 1970.
    pub start: i64,
}

impl Request {
    pub fn at(&self) -> Position {
        self.ops[0].at
    }

    /// Its statements, commands and locks.
    pub fn calls(&self) -> Vec<&Call> {
        let calls = self.ops.iter().filter_map(|op| match &op.action {
            Action::Call(call) | Action::Lock(call) => Some(call),
            _ => None,
        });
        calls.collect()
    }

    /// As `CouponService.issue`, or as the tags of a comment say.
    pub fn method(&self) -> Option<&str> {
        let mut methods = self.ops.iter().filter_map(|op| match &op.action {
            Action::Begin(begin) => {
                let is_own =
                    |name: &&str| name.contains('.') && !name.starts_with("org.springframework.");
                let name = begin.method.as_deref().filter(is_own)?;
                let package = name.rmatch_indices('.').nth(1);
                Some(&name[package.map_or(0, |(at, _)| at + 1)..])
            }
            _ => op.call()?.method.as_deref(),
        });
        self.name.as_deref().or_else(|| methods.next())
    }

    pub fn is_rolled_back(&self) -> bool {
        self.ops
            .iter()
            .any(|op| matches!(op.action, Action::Rollback))
    }

    /// Whether it committed a write.
    pub fn is_served(&self) -> bool {
        !self.is_rolled_back() && self.ops.iter().filter_map(Op::call).any(Call::writes)
    }
}

struct Unit<'a> {
    ops: &'a [Op],
    calls: Vec<&'a Call>,
    is_rolled_back: bool,
}

impl Unit<'_> {
    fn writes(&self) -> bool {
        self.calls.iter().any(|call| call.writes())
    }

    fn is_bare(&self) -> bool {
        self.ops.len() == 1
    }

    fn is_redis(&self) -> bool {
        self.is_bare() && matches!(self.calls[0].shape.form, Form::Redis(_))
    }

    fn shapes(&self) -> Vec<usize> {
        self.calls.iter().map(|call| call.shape.id).collect()
    }

    fn starts_like(&self, other: &Unit<'_>) -> bool {
        self.calls[0].is_like(other.calls[0])
    }
}

fn units(ops: &[Op]) -> Vec<Unit<'_>> {
    let (mut units, mut start, mut open) = (Vec::new(), 0, 0);
    for (nth, op) in ops.iter().enumerate() {
        match op.action {
            Action::Begin(_) | Action::Lock(_) => open += 1,
            Action::Commit | Action::Rollback | Action::Unlock(_) => open -= 1,
            Action::Call(_) => {}
        }
        if open == 0 {
            let ops = &ops[std::mem::replace(&mut start, nth + 1)..=nth];
            let calls: Vec<_> = ops.iter().filter_map(Op::call).collect();
            let is_rolled_back = ops.iter().any(|op| matches!(op.action, Action::Rollback));
            if !calls.is_empty() {
                units.push(Unit {
                    ops,
                    calls,
                    is_rolled_back,
                });
            }
        }
    }
    units
}

/// Whether a read is of the table that a write writes, and of no other row as far as their values show.
fn informs(read: &Call, write: &Call) -> bool {
    let table = write.outline().table();
    let mut agrees = None;
    for (nth, column) in read.outline().compared() {
        let mut holes = write.outline().holes.iter();
        if let Some(twin) = holes
            .position(|role| role.column() == Some(column))
            .filter(|_| column.is_id)
        {
            agrees = Some(agrees.unwrap_or(true) && same(&read.values[nth], &write.values[twin]));
        }
    }
    read.reads() && read.outline().tables.iter().any(|own| own == table) && agrees.unwrap_or(true)
}

fn stores_a_value(write: &Call) -> bool {
    let mut holes = write.outline().holes.iter();
    holes.any(|role| matches!(role, Role::Stored(_)))
}

/// Whether two units are about one thing. Small ids of different tables agree by chance.
fn are_related(one: &Unit<'_>, other: &Unit<'_>) -> bool {
    fn values(call: &Call) -> impl Iterator<Item = (&Role, &Value)> {
        call.outline().holes.iter().zip(&call.values)
    }
    let mut all = one.calls.iter().flat_map(|call| values(call));
    all.any(|(role, value)| {
        values(other.calls[0]).any(|(its_role, its)| {
            let columns = role.column().zip(its_role.column());
            let is_alike = columns.is_none_or(|(one, other)| one.subject == other.subject);
            !value.is_null() && same(value, its) && (is_alike || is_rare(value))
        })
    })
}

/// How often units of each shape occur, and how often right after those of another.
#[derive(Default)]
struct Habits {
    all: HashMap<Vec<usize>, usize>,
    after: HashMap<(Vec<usize>, Vec<usize>), usize>,
    /// Those of `after` that are about the same thing.
    related: HashMap<(Vec<usize>, Vec<usize>), usize>,
}

impl Habits {
    fn always_follows(&self, later: &Unit<'_>, earlier: &Unit<'_>) -> bool {
        self.after[&(earlier.shapes(), later.shapes())] * 5 >= self.all[&later.shapes()] * 4
    }

    fn always_continues(&self, later: &Unit<'_>, earlier: &Unit<'_>) -> bool {
        let all = self.all[&later.shapes()];
        all > 1 && self.related[&(earlier.shapes(), later.shapes())] * 5 >= all * 4
    }
}

/// The unit that read what `write`, of unit `nth`, depends on.
fn source(units: &[Unit<'_>], nth: usize, write: &Call) -> Option<usize> {
    let is_informed = |unit: &Unit<'_>| unit.calls.iter().any(|read| informs(read, write));
    if is_informed(&units[nth]) {
        return Some(nth);
    }
    for earlier in (nth.saturating_sub(REACH)..nth).rev() {
        let unit = &units[earlier];
        let repeats = |call: &&Call| {
            call.is_like(write)
                && (call.outline().verb == Verb::Insert || call.values == write.values)
        };
        // A transaction that read and wrote the table is a request of its own.
        let is_complete = unit
            .calls
            .iter()
            .any(|call| call.writes() && call.outline().table() == write.outline().table());
        if unit.is_rolled_back || unit.calls.iter().any(repeats) || is_complete && is_informed(unit)
        {
            return None;
        }
        if is_informed(unit) {
            // Nothing of that read is in this write, and other requests may lie between them.
            let is_remote = earlier + 1 < nth && unit.writes() && !stores_a_value(write);
            return Some(earlier).filter(|_| !is_remote);
        }
    }
    None
}

/// For each unit, whether it goes on with the request of the one before it.
fn joins(units: &[Unit<'_>], habits: &Habits) -> Vec<bool> {
    let mut joined = vec![false; units.len()];
    for (nth, unit) in units.iter().enumerate().skip(1) {
        for write in unit.calls.iter().filter(|call| call.writes()) {
            joined[source(units, nth, write).unwrap_or(nth) + 1..=nth].fill(true);
        }
        let before = &units[nth - 1];
        if !unit.writes() || before.is_rolled_back {
            continue;
        }
        let start = joined[..nth]
            .iter()
            .rposition(|joined| !joined)
            .unwrap_or(0);
        let is_new = !units[start..nth]
            .iter()
            .any(|earlier| earlier.shapes() == unit.shapes());
        let is_blind = !unit.calls.iter().any(|call| call.reads());
        let is_habit = habits.always_follows(unit, before);
        // As JPA's `findById` and then `save`, each in a transaction of its own.
        let reads_again = !before.writes()
            && matches!(unit.ops[0].action, Action::Begin(_))
            && unit.calls[0].reads()
            && before.calls.iter().any(|read| {
                read.outline().table() == unit.calls[0].outline().table()
                    && read.values == unit.calls[0].values
            });
        let goes_on = is_blind
            && is_new
            && before.writes()
            && (unit.is_bare() || habits.always_continues(unit, before));
        joined[nth] |= goes_on || reads_again && is_habit;
    }
    // The reads that lead up to a write belong to it, back to where they repeat themselves.
    let mut members: Vec<&Unit<'_>> = Vec::new();
    for (nth, unit) in units.iter().enumerate().rev() {
        if let Some(next) = units.get(nth + 1).filter(|_| !joined[nth + 1]) {
            let leads_up = !unit.writes()
                && !unit.is_rolled_back
                && (unit.is_bare() || habits.always_follows(next, unit));
            joined[nth + 1] = leads_up && !members.iter().any(|member| member.starts_like(unit));
            if !joined[nth + 1] {
                members.clear();
            }
        }
        members.push(unit);
    }
    // A Redis command that nothing ties goes with its nearer neighbour.
    let gap = |nth: usize| {
        Some(units.get(nth)?.ops[0].at.time - units.get(nth.checked_sub(1)?)?.ops.last()?.at.time)
    };
    for nth in (0..units.len()).filter(|nth| units[*nth].is_redis()) {
        let is_beside_sql = |other: &usize| units.get(*other).is_some_and(|unit| !unit.is_redis());
        let borders = [(nth, nth.wrapping_sub(1)), (nth + 1, nth + 1)];
        let nearest = borders
            .into_iter()
            .filter(|(_, other)| is_beside_sql(other))
            .min_by_key(|(border, _)| gap(*border));
        if let Some((border, _)) = nearest {
            joined[border] = true;
        }
    }
    joined
}

/// A connection that is opened for each request, as by PHP or Django, does no transaction twice.
fn is_one_request(timeline: &Timeline, units: &[Unit<'_>]) -> bool {
    let writing = units.iter().filter(|unit| unit.writes());
    let mut shapes: Vec<_> = writing.map(Unit::shapes).collect();
    let count = shapes.len();
    shapes.sort();
    shapes.dedup();
    timeline.is_whole_connection
        && shapes.len() * 3 > count * 2
        && !units.iter().any(|unit| unit.is_rolled_back)
}

/// Outside a transaction a pool may lend another connection for each statement. So a write that nothing
/// on its connection has prepared gets the read that came just before it on another.
fn join_across_connections(requests: &mut Vec<Request>) {
    for nth in 0..requests.len() {
        let (earlier, [own, ..]) = requests.split_at_mut(nth) else {
            continue;
        };
        let calls = own.calls();
        let is_blind = |write: &&&Call| {
            stores_a_value(write) && !calls.iter().any(|read| informs(read, write))
        };
        let blind = Vec::from_iter(calls.iter().filter(is_blind));
        let prepares = |other: &&mut Request| {
            let reads = other.calls();
            let has_just_ended = other
                .ops
                .last()
                .is_some_and(|last| (0..HANDOVER_MICROS).contains(&(own.at().time - last.at.time)));
            let informs_one = |read: &&Call| {
                blind
                    .iter()
                    .any(|write| informs(read, write) && read.shares_a_value_with(write))
            };
            other
                .pooled
                .zip(own.pooled)
                .is_some_and(|(one, other)| one != other)
                && has_just_ended
                && !other.is_rolled_back()
                && !reads.iter().any(|call| call.writes())
                && reads.iter().any(informs_one)
        };
        if let Some(reader) = earlier.iter_mut().rev().take(REACH).find(prepares) {
            reader.ops.append(&mut own.ops);
        }
    }
    requests.retain(|request| !request.ops.is_empty());
}

/// The requests, in the order of their starts. Those of a log that `shows_no_transactions` get one each.
pub(super) fn requests(
    timelines: &[Timeline],
    shows_no_transactions: impl Fn(usize) -> bool,
) -> Vec<Request> {
    let all: Vec<_> = timelines
        .iter()
        .map(|timeline| units(&timeline.ops))
        .collect();
    let mut habits = Habits::default();
    for units in &all {
        for (nth, unit) in units.iter().enumerate() {
            *habits.all.entry(unit.shapes()).or_default() += 1;
            if let Some(before) = nth.checked_sub(1) {
                let pair = (units[before].shapes(), unit.shapes());
                *habits.after.entry(pair.clone()).or_default() += 1;
                *habits.related.entry(pair).or_default() +=
                    usize::from(are_related(&units[before], unit));
            }
        }
    }
    let mut requests: Vec<Request> = Vec::new();
    for (place, (timeline, units)) in timelines.iter().zip(&all).enumerate() {
        let is_one = is_one_request(timeline, units);
        for (nth, (unit, joined)) in units.iter().zip(joins(units, &habits)).enumerate() {
            match requests.last_mut() {
                Some(request) if joined || is_one && nth > 0 => {
                    request.ops.extend_from_slice(unit.ops)
                }
                _ => requests.push(Request {
                    ops: unit.ops.to_vec(),
                    name: None,
                    pooled: Some(place).filter(|_| !timeline.is_whole_connection),
                }),
            }
        }
    }
    requests.sort_by_key(Request::at);
    join_across_connections(&mut requests);
    for Request { ops, .. } in &mut requests {
        let is_unmarked = |op: &Op| op.call().is_some() && shows_no_transactions(op.at.file);
        if let (Some(first), Some(last)) = (
            ops.iter().position(is_unmarked),
            ops.iter().rposition(is_unmarked),
        ) {
            ops.insert(
                last + 1,
                Op {
                    at: ops[last].at,
                    action: Action::Commit,
                },
            );
            ops.insert(
                first,
                Op {
                    at: ops[first].at,
                    action: Action::Begin(Begin {
                        evidence: Evidence::Nothing,
                        ..Begin::default()
                    }),
                },
            );
        }
    }
    requests
}

/// Joins all that was done from the start of each known request to that of the next.
pub(super) fn within(known: &[KnownRequest], guessed: Vec<Request>) -> Vec<Request> {
    let empty = |own: &KnownRequest| Request {
        ops: Vec::new(),
        pooled: None,
        name: Some(own.name.clone()),
    };
    let mut requests = Vec::from_iter(known.iter().map(empty));
    for part in guessed {
        if let Some(nth) = known
            .partition_point(|own| own.start <= part.at().time)
            .checked_sub(1)
        {
            let ops = &mut requests[nth].ops;
            // A transaction may have begun inside another.
            let place = ops.partition_point(|op| op.at <= part.at());
            ops.splice(place..place, part.ops);
        }
    }
    requests.retain(|request| !request.ops.is_empty());
    requests
}
