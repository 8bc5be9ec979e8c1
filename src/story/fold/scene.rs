//! The requests that only set the scene are summed up.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::custody;
use locklab_models::notes::Outcome;
use locklab_properties::Focus;
use locklab_sim::RequestId;

use super::{Line, Mark, Trace};
use crate::base::text::listed;
use crate::story::exchange::Exchange;
use crate::story::lock_state::Stance;
use crate::story::stale::StaleReads;
use crate::story::trace::Kind;
use crate::story::words;

/// So many requests can be followed one by one.
const FEW: usize = 4;

/// How each request ended, if it has.
type Outcomes<'a> = BTreeMap<RequestId, Option<&'a Outcome>>;

/// For each consumer's run and each async work, the request or the job that it goes back to. A family
/// is told or summed up as a whole.
struct Families(BTreeMap<RequestId, RequestId>);

impl Families {
    fn of(trace: Trace<'_>) -> Families {
        let mut families = Families(BTreeMap::new());
        for event in trace.events {
            if let Some((child, parent)) = event
                .by
                .zip(event.introduction().and_then(|own| own.parent))
            {
                families.0.insert(child, families.head(parent));
            }
        }
        families
    }

    fn head(&self, request: RequestId) -> RequestId {
        self.0.get(&request).copied().unwrap_or(request)
    }
}

pub(super) fn fold(trace: Trace<'_>, stale_reads: &StaleReads, lines: Vec<Line>) -> Vec<Line> {
    let requests = lines.iter().filter_map(|line| trace.event(line).by);
    let mut outcomes: Outcomes<'_> = requests.map(|by| (by, None)).collect();
    for event in trace.events {
        if let (Kind::Answered(outcome, false) | Kind::Settled(outcome), Some(by)) =
            (&event.kind, event.by)
        {
            outcomes.insert(by, Some(outcome));
        }
    }
    let families = Families::of(trace);
    let heads: BTreeSet<_> = outcomes.keys().map(|by| families.head(*by)).collect();
    // Once the cause is known, even a few others are only in the way.
    if heads.len() <= FEW && lines.iter().all(|line| line.mark != Mark::Cause) {
        return lines;
    }
    let involved = involved(trace, &lines, &outcomes);
    let mut involved: BTreeSet<_> = involved.into_iter().map(|by| families.head(by)).collect();
    let changes = changes_seen(trace, stale_reads, |by| {
        involved.contains(&families.head(by))
    });
    // A request that is turned away or fails is not expected to leave anything, so what it does leave needs telling.
    let is_odd =
        |change: &&Change<'_>| outcomes.get(&change.by) != Some(&Some(&Outcome::Succeeded));
    let odd = changes
        .iter()
        .rev()
        .filter(is_odd)
        .map(|change| families.head(change.by));
    let most = involved.len() + FEW / 2;
    for head in odd {
        if involved.len() < most {
            involved.insert(head);
        }
    }
    let bystander = |line: &Line| {
        let head = families.head(trace.event(line).by?);
        (!involved.contains(&head)).then_some(head)
    };
    // A bystander is counted where it ends. Each has the places of its first and last lines.
    let mut spans = BTreeMap::new();
    for line in &lines {
        if let Some(by) = bystander(line) {
            spans.entry(by).or_insert((line.place, 0)).1 = line.place;
        }
    }
    let (mut kept, mut group): (Vec<Line>, Vec<RequestId>) = (Vec::new(), Vec::new());
    for mut line in lines {
        match bystander(&line) {
            Some(by) if spans[&by].1 == line.place => {
                if kept.pop_if(|last| last.mark == Mark::Scene).is_none() {
                    group.clear();
                }
                group.push(by);
                let in_turn = group
                    .windows(2)
                    .all(|pair| spans[&pair[0]].1 < spans[&pair[1]].0);
                let own = changes
                    .iter()
                    .filter(|change| group.contains(&families.head(change.by)));
                line.text = summary(trace, &group, in_turn, &outcomes) + &what_changed(&group, own);
                (line.mark, line.peers, line.label) = (Mark::Scene, Vec::new(), String::new());
                kept.push(line);
            }
            Some(_) => {}
            None => kept.push(line),
        }
    }
    kept
}

/// A write of one of the other requests, which a request that is followed then meets.
struct Change<'a> {
    by: RequestId,
    call: &'a Exchange,
    /// The tables or keys of it that are met.
    keys: Vec<&'a String>,
    /// Whether a request that is followed had begun before it.
    is_in_the_race: bool,
}

fn changes_seen<'a>(
    trace: Trace<'a>,
    stale_reads: &StaleReads,
    is_followed: impl Fn(RequestId) -> bool,
) -> Vec<Change<'a>> {
    let (mut first_call, mut last_uses) = (usize::MAX, BTreeMap::new());
    for (nth, event) in trace.events.iter().enumerate() {
        if let Some(call) = event
            .exchange()
            .filter(|_| event.by.is_some_and(&is_followed))
        {
            first_call = first_call.min(nth);
            let keys = call
                .keys
                .iter()
                .chain(call.touches(true))
                .chain(call.touches(false));
            last_uses.extend(keys.map(|key| ((call.server, key), nth)));
        }
    }
    let change = |(write, visible): &(usize, usize)| {
        let event = trace
            .events
            .get(*write)
            .filter(|own| own.operation.is_none())?;
        let (by, call) = (event.by.filter(|by| !is_followed(*by))?, event.exchange()?);
        let mut keys = call.touches(false);
        keys.retain(|key| last_uses.get(&(call.server, *key)) > Some(visible));
        (!keys.is_empty()).then_some(Change {
            by,
            call,
            keys,
            is_in_the_race: first_call < *visible,
        })
    };
    stale_reads.published.iter().filter_map(change).collect()
}

/// The end of a group's summary: one request's writes in the midst of the race, or else what was written to.
fn what_changed<'a>(group: &[RequestId], changes: impl Iterator<Item = &'a Change<'a>>) -> String {
    let changes = Vec::from_iter(changes);
    let keys = BTreeSet::from_iter(changes.iter().flat_map(|change| &change.keys));
    let is_quoted = |change: &&Change<'_>| change.is_in_the_race && change.call.construct.is_none();
    let subject = if group.len() == 1 {
        "it writes"
    } else {
        "they write"
    };
    match keys.len() {
        0 => String::new(),
        _ if group.len() == 1 && changes.len() <= FEW && changes.iter().all(is_quoted) => {
            let calls = changes.iter().map(|own| words::one_line(&own.call.call));
            format!(": {}", Vec::from_iter(calls).join("; "))
        }
        1..=FEW => format!("; {subject} to {}", listed(keys)),
        count => format!("; {subject} to {count} keys"),
    }
}

/// The requests that a reader must follow.
fn involved(trace: Trace<'_>, lines: &[Line], outcomes: &Outcomes<'_>) -> BTreeSet<RequestId> {
    let mut involved = BTreeSet::new();
    // The last to act, and the first to fail.
    involved.extend(lines.iter().rev().find_map(|line| trace.event(line).by));
    let failed = outcomes
        .iter()
        .find(|(_, outcome)| matches!(outcome, Some(Outcome::Failed(_) | Outcome::Unknown(_))));
    involved.extend(failed.map(|(by, _)| *by));
    // Those that a fault, a loss or a stale read befalls.
    for line in lines.iter().filter(|line| line.mark != Mark::Plain) {
        let event = trace.event(line);
        involved.extend(event.by);
        match &event.kind {
            Kind::Struck(_, _, inside) if inside.len() <= FEW => involved.extend(inside),
            Kind::Custody(change) => involved.extend(change.from),
            _ => {}
        }
    }
    // Those that free the lock of one who is still inside.
    for event in trace.events {
        if let Some(change) = event
            .custody()
            .filter(|own| own.unaware && own.from != event.by && !own.is_loss())
        {
            let is_freed = matches!(change.custody.change, custody::Change::Released(_));
            involved.extend(event.by.filter(|_| is_freed));
        }
    }
    // Those that cause one outside effect between them.
    let mut effects = BTreeMap::new();
    for event in trace.events {
        if let Some((call, by)) = event
            .exchange()
            .filter(|call| call.is_effect())
            .zip(event.by)
            && let Some(first) = effects.insert(&call.call, by)
        {
            involved.extend([first, by]);
        }
    }
    // Those that have a lock at the end, or believe so.
    let open = trace.intervals.iter().filter(|interval| {
        let end = trace.events.len();
        interval.stance != Stance::Stalled
            && interval.from < end
            && interval.to.is_none_or(|to| to >= end)
    });
    involved.extend(open.map(|interval| interval.request));
    // In a story of waits, those that are stuck and those in their way.
    if trace.focus == Focus::Waits {
        let stuck = outcomes.iter().filter(|(_, outcome)| outcome.is_none());
        involved.extend(stuck.map(|(by, _)| *by));
        let own = trace
            .events
            .iter()
            .filter(|event| event.by.is_some_and(|by| involved.contains(&by)));
        let blockers: Vec<_> = own
            .filter_map(|event| event.exchange()?.wait.as_ref()?.blocker_request)
            .collect();
        involved.extend(blockers);
    }
    involved
}

/// As `99 requests run one after another: 97 succeed and 2 are refused`.
fn summary(
    trace: Trace<'_>,
    group: &[RequestId],
    in_turn: bool,
    outcomes: &Outcomes<'_>,
) -> String {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for by in group {
        let verbs = match outcomes.get(by).copied().flatten() {
            Some(Outcome::Succeeded) => (0, "succeeds", "succeed"),
            Some(Outcome::Refused(_)) => (1, "is refused", "are refused"),
            Some(_) => (2, "fails", "fail"),
            None => (3, "is still under way", "are still under way"),
        };
        *counts.entry(verbs).or_default() += 1;
    }
    let ends = listed(counts.iter().map(|((_, one, many), count)| match count {
        1 if group.len() == 1 => one.to_string(),
        1 => format!("1 {one}"),
        2 if group.len() == 2 => format!("both {many}"),
        all if *all == group.len() => format!("all {many}"),
        count => format!("{count} {many}"),
    }));
    let is_a_job = |by: &&RequestId| by.0 >= trace.setup.requests;
    let who = match group.iter().filter(is_a_job).count() {
        0 => "requests",
        jobs if jobs == group.len() => "jobs",
        _ => "requests and jobs",
    };
    match group {
        [one] => format!("{one} runs, and {ends}"),
        _ if in_turn => format!("{} {who} run one after another: {ends}", group.len()),
        _ => format!("{} {who} run side by side: {ends}", group.len()),
    }
}
