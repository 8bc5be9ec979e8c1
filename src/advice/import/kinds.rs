//! Makes one kind of the requests that have the same shape, and finds those that were turned away.

use std::collections::{BTreeMap, BTreeSet};

use super::requests::Request;
use super::shape::{Call, Form, Shape};
use super::timeline::{Action, Op};

/// More requests of a kind tell nothing new.
const SAMPLES_MAX: usize = 64;
/// A request with more calls loses the reads that bear on no write.
const CALLS_TO_KEEP_ALL: usize = 12;

/// The most calls in one turn of a loop.
const TURN_MAX: usize = 8;

/// The requests of one shape.
pub(super) struct Kind<'a> {
    pub name: String,
    /// How many the log has, as far as it was kept.
    pub seen: usize,
    /// The calls of some that ran to their end.
    pub samples: Vec<Sample<'a>>,
    /// Some that began alike, and stopped with nothing written.
    pub stopped: Vec<Sample<'a>>,
}

#[derive(Clone)]
pub(super) struct Sample<'a> {
    pub request: &'a Request,
    pub calls: Vec<&'a Call>,
}

impl<'a> Kind<'a> {
    pub fn ops(&self) -> &'a [Op] {
        &self.samples[0].request.ops
    }

    /// Whether a read gave several rows in any sample.
    pub fn reads_many(&self, call: usize) -> bool {
        self.samples
            .iter()
            .any(|sample| sample.calls[call].rows().len() > 1)
    }

    /// The first sample's calls, for their shapes.
    pub fn calls(&self) -> &[&'a Call] {
        &self.samples[0].calls
    }
}

/// Drops the reads of a long request, such as a page's, whose tables no request writes. The first read of
/// a transaction stays, since it makes the snapshot.
pub(super) fn drop_idle_reads(requests: &mut [Request]) {
    let calls = requests.iter().flat_map(Request::calls);
    let written = calls
        .filter(|call| call.writes())
        .map(|call| call.outline().table().to_owned());
    let written = BTreeSet::from_iter(written);
    for request in requests {
        if request.calls().len() > CALLS_TO_KEEP_ALL && request.is_served() {
            drop_reads_outside(&written, request);
        }
    }
}

fn drop_reads_outside(written: &BTreeSet<String>, request: &mut Request) {
    let (mut makes_snapshot, mut kept) = (false, Vec::<Call>::new());
    request.ops.retain(|op| {
        match &op.action {
            Action::Begin(_) => makes_snapshot = true,
            Action::Commit | Action::Rollback => makes_snapshot = false,
            Action::Call(call) if call.reads() && !call.outline().is_locking => {
                let tables = &call.outline().tables;
                let bears = tables.is_empty()
                    || tables.iter().any(|table| written.contains(table.as_str()));
                let is_repeat = kept
                    .iter()
                    .any(|earlier| earlier.is_like(call) && earlier.values == call.values);
                kept.push(call.clone());
                return std::mem::take(&mut makes_snapshot) || bears && !is_repeat;
            }
            Action::Call(_) | Action::Lock(_) | Action::Unlock(_) => kept.clear(),
        }
        true
    });
    while let Some(empty) = request.ops.windows(2).position(|pair| {
        matches!(
            (&pair[0].action, &pair[1].action),
            (Action::Begin(_), Action::Commit)
        )
    }) {
        request.ops.drain(empty..empty + 2);
    }
}

type Signature = Vec<(u8, usize, Option<&'static str>)>;

fn signature(request: &Request, id: fn(&Shape) -> usize) -> Signature {
    let parts = request.ops.iter().map(|op| match &op.action {
        Action::Begin(begin) => (0, 0, begin.isolation),
        Action::Commit | Action::Rollback => (1, 0, None),
        Action::Call(call) | Action::Lock(call) => (2, id(&call.shape), None),
        Action::Unlock(call) => (3, id(&call.shape), None),
    });
    parts.collect()
}

/// Its signature with one turn of each loop, and with lists of any length.
fn folded(request: &Request) -> Signature {
    let mut folded = Signature::new();
    for part in signature(request, |shape| shape.family) {
        folded.push(part);
        let end = folded.len();
        let repeats = |turn: &usize| folded[end - 2 * turn..end - turn] == folded[end - turn..];
        folded.truncate(end - (1..=TURN_MAX.min(end / 2)).find(repeats).unwrap_or(0));
    }
    folded
}

type Group<'s, 'a> = Vec<&'s Sample<'a>>;

/// The served requests by method and shape, each group with the number that it stands for. Of a loop
/// only the requests with the fewest turns above one stay: two turns race as more do.
fn groups<'s, 'a>(all: &'s [Sample<'a>]) -> Vec<(Group<'s, 'a>, usize)> {
    let mut families = BTreeMap::<_, BTreeMap<_, Group<'_, '_>>>::new();
    for sample in all.iter().filter(|sample| sample.request.is_served()) {
        let (request, values) = (
            sample.request,
            sample.calls.iter().map(|call| call.values.len()),
        );
        let family = families.entry((request.method(), folded(request)));
        let key = (values.sum::<usize>(), signature(request, |shape| shape.id));
        family.or_default().entry(key).or_default().push(sample);
    }
    let mut groups = Vec::new();
    for ((method, folded), by_size) in families {
        let mut own = Vec::from_iter(by_size.into_values());
        // With no name, one turn and two may as well be two methods, as a withdrawal and a transfer.
        if own.len() > 2 || own.len() == 2 && method.is_some() {
            let seen = own.iter().map(Vec::len).sum();
            let has_one_turn = own[0][0].request.ops.len() == folded.len();
            groups.push((own.swap_remove(usize::from(has_one_turn)), seen));
        } else {
            groups.extend(own.into_iter().map(|group| (group.clone(), group.len())));
        }
    }
    groups.sort_by_key(|(group, seen)| (std::cmp::Reverse(*seen), group[0].request.at()));
    groups
}

fn has_changed_rows(request: &Request) -> bool {
    let changed = |call: &&Call| call.writes() && call.matched() != Some(0);
    !request.is_rolled_back() && request.calls().iter().any(changed)
}

/// The kinds that write, the most frequent first. `watched` is the time that MONITOR's output covers.
pub(super) fn kinds(requests: &[Request], watched: Option<(i64, i64)>) -> Vec<Kind<'_>> {
    let all: Vec<_> = requests
        .iter()
        .map(|request| Sample {
            request,
            calls: request.calls(),
        })
        .collect();
    let groups = groups(&all);
    let begins = |short: &Sample<'_>, long: &Sample<'_>| {
        short.calls.len() <= long.calls.len()
            && short
                .calls
                .iter()
                .zip(&long.calls)
                .all(|(one, other)| one.is_like(other))
    };
    let statements = |sample: &Sample<'_>| {
        let sql = sample
            .calls
            .iter()
            .filter(|call| matches!(call.shape.form, Form::Sql(..)));
        sql.map(|call| call.shape.id).collect::<Vec<_>>()
    };
    let mut kinds: Vec<Kind<'_>> = Vec::new();
    for (group, seen) in &groups {
        let longer = || {
            groups
                .iter()
                .map(|(other, _)| other[0])
                .filter(|other| other.calls.len() > group[0].calls.len())
        };
        let only_stops = group.iter().all(|sample| !has_changed_rows(sample.request))
            && longer().any(|other| begins(group[0], other));
        // Outside MONITOR's time, a request lacks its locks only because nobody watched.
        let is_unwatched = |sample: &&Sample<'_>| {
            watched.is_some_and(|(from, until)| !(from..=until).contains(&sample.request.at().time))
        };
        if only_stops
            || group.iter().all(is_unwatched)
                && longer().any(|other| statements(other) == statements(group[0]))
        {
            continue;
        }
        let has_stopped = |sample: &&Sample<'_>| {
            let is_short =
                sample.request.is_rolled_back() || sample.calls.len() < group[0].calls.len();
            let methods = sample.request.method().zip(group[0].request.method());
            is_short
                && begins(sample, group[0])
                && methods.is_none_or(|(one, other)| one == other)
                && !has_changed_rows(sample.request)
        };
        let stopped: Vec<_> = all
            .iter()
            .filter(has_stopped)
            .take(SAMPLES_MAX)
            .cloned()
            .collect();
        // Those up to the first that stopped show the limit at which it did.
        let before = stopped.first().map_or(0, |first| {
            group.partition_point(|sample| sample.request.at() < first.request.at())
        });
        let samples = group
            .iter()
            .skip(before.saturating_sub(SAMPLES_MAX / 2))
            .take(SAMPLES_MAX);
        kinds.push(Kind {
            name: String::new(),
            seen: *seen,
            samples: samples.map(|sample| (*sample).clone()).collect(),
            stopped,
        });
    }
    kinds
}
