//! Makes one kind of the requests that have the same shape, and finds those that were turned away.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::servers::mysql::Verb;

use super::requests::Request;
use super::shape::{Call, Outcome};
use super::timeline::{Action, Op};

/// More requests of a kind tell nothing new.
const SAMPLES_MAX: usize = 64;
/// A request with more calls loses the reads that bear on no write.
const CALLS_TO_KEEP_ALL: usize = 12;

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

    /// The first sample's calls, for their shapes.
    pub fn calls(&self) -> &[&'a Call] {
        &self.samples[0].calls
    }
}

/// Drops the reads of a long request, such as a page's, whose tables it does not write. The first read
/// of a transaction stays, since it makes the snapshot.
pub(super) fn drop_idle_reads(request: &mut Request) {
    let calls = request.calls();
    if calls.len() <= CALLS_TO_KEEP_ALL {
        return;
    }
    let written: BTreeSet<_> = calls
        .iter()
        .filter(|call| call.writes())
        .map(|call| call.outline().table().to_owned())
        .collect();
    let (mut makes_snapshot, mut kept) = (false, Vec::<Call>::new());
    request.ops.retain(|op| {
        match &op.action {
            Action::Begin(_) => makes_snapshot = true,
            Action::Commit | Action::Rollback => makes_snapshot = false,
            Action::Call(call) if call.reads() && !call.outline().is_locking => {
                let bears = call
                    .outline()
                    .tables
                    .iter()
                    .any(|table| written.contains(table.as_str()));
                let is_repeat = kept
                    .iter()
                    .any(|earlier| earlier.is_like(call) && earlier.values == call.values);
                kept.push(call.clone());
                return std::mem::take(&mut makes_snapshot)
                    || bears && !is_repeat
                    || written.is_empty();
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

fn signature(request: &Request) -> Vec<(u8, usize, Option<&'static str>)> {
    let parts = request.ops.iter().map(|op| match &op.action {
        Action::Begin(begin) => (0, 0, begin.isolation),
        Action::Commit | Action::Rollback => (1, 0, None),
        Action::Call(call) | Action::Lock(call) => (2, call.shape.id, None),
        Action::Unlock(call) => (3, call.shape.id, None),
    });
    parts.collect()
}

fn has_changed_rows(request: &Request) -> bool {
    let changed = |call: &&Call| {
        call.writes()
            && !matches!(
                call.outcome,
                Outcome::Written { matched: 0, .. } | Outcome::Read(None)
            )
    };
    !request.is_rolled_back() && request.calls().iter().any(changed)
}

/// The Java method, or else what is written first.
fn name(request: &Request) -> String {
    let mut methods = request.ops.iter().filter_map(|op| match &op.action {
        Action::Begin(begin) => begin.method.as_deref(),
        _ => None,
    });
    let own =
        methods.find(|method| method.contains('.') && !method.starts_with("org.springframework."));
    let words = own
        .and_then(|method| method.rsplit('.').next())
        .map(str::to_owned)
        .unwrap_or_else(|| {
            let calls = request.calls();
            let writes = || {
                calls
                    .iter()
                    .filter(|call| call.writes())
                    .map(|call| call.outline())
            };
            let main = writes()
                .find(|write| write.verb == Verb::Update)
                .or(writes().next());
            main.map(|write| {
                format!(
                    "{:?}-{}",
                    write.verb,
                    write.table().split('{').next().unwrap_or_default()
                )
                .to_lowercase()
            })
            .unwrap_or_default()
        });
    let mut name = String::new();
    for letter in words.chars() {
        if (letter.is_uppercase() || !letter.is_alphanumeric())
            && !name.is_empty()
            && !name.ends_with('-')
        {
            name.push('-');
        }
        name.extend(
            letter
                .to_lowercase()
                .filter(|letter| letter.is_alphanumeric()),
        );
    }
    name.trim_end_matches('-').to_owned()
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
    let mut groups = BTreeMap::<_, Vec<&Sample<'_>>>::new();
    for sample in all.iter().filter(|sample| sample.request.is_served()) {
        groups
            .entry(signature(sample.request))
            .or_default()
            .push(sample);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.len()), group[0].request.at()));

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
            .filter(|call| matches!(call.shape.form, super::shape::Form::Sql(..)));
        sql.map(|call| call.shape.id).collect::<Vec<_>>()
    };
    let mut kinds: Vec<Kind<'_>> = Vec::new();
    for group in &groups {
        let longer = || {
            groups
                .iter()
                .map(|other| other[0])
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
            is_short && begins(sample, group[0]) && !has_changed_rows(sample.request)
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
        let stem = name(group[0].request);
        let mut names =
            std::iter::once(stem.clone()).chain((2..).map(|nth| format!("{stem}-{nth}")));
        kinds.push(Kind {
            name: names
                .find(|name| kinds.iter().all(|kind| kind.name != *name))
                .unwrap_or_default(),
            seen: group.len(),
            samples: samples.map(|sample| (*sample).clone()).collect(),
            stopped,
        });
    }
    kinds
}
