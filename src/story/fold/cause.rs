//! Marks the stale reads that were last acted on and the writes that they missed, and says why they did.

use locklab_models::clients::Isolation;
use locklab_models::custody::Change;
use locklab_models::notes::Phase;
use locklab_properties::Focus;
use smol_str::SmolStr;

use super::{Line, Mark, Trace, phrase};
use crate::story::stale::{StaleRead, StaleReads};
use crate::story::trace::{Kind, TraceEvent};

/// Opens the remark on a stale read.
pub(crate) const STALE_READ: &str = "[stale read:";

/// The last write that was silently dropped, as a clause.
pub(super) fn dropped_write(trace: Trace<'_>, lines: &[Line]) -> Option<String> {
    lines.iter().rev().find_map(|line| match trace.event(line) {
        TraceEvent {
            kind: Kind::Dropped(_, text),
            by: Some(by),
            ..
        } => Some(format!("{by} {text}")),
        _ => None,
    })
}

/// Returns the first of those reads as a clause, if there is any.
pub(super) fn mark(
    trace: Trace<'_>,
    stale_reads: &StaleReads,
    lines: &mut [Line],
) -> Option<String> {
    let is_cause = |(acted, reads): &&(usize, Vec<StaleRead>)| {
        *acted < trace.events.len()
            && match trace.focus {
                Focus::Data | Focus::Anything => true,
                Focus::Locks => trace.events[reads[0].read].operation.is_some(),
                Focus::Wakeups | Focus::Waits => false,
            }
    };
    let (acted, reads) = stale_reads.acted_on.iter().rfind(is_cause)?;
    let mut clause = None;
    for stale in reads {
        // If each has missed the other's write, the read to blame is the one that came after the write.
        let by = |event: usize| trace.events[event].by;
        let is_its_mirror = |other: &&StaleRead| {
            other.visible == *acted
                && by(other.read) == by(stale.writes[0])
                && other.read < stale.visible
        };
        let mirror = stale_reads.too_early.iter().find(is_its_mirror);
        let stale = mirror
            .filter(|_| stale.read < stale.writes[0])
            .unwrap_or(stale);
        let line_of = |event| lines.iter().position(|line| line.tells.contains(event));
        let writings: Vec<_> = stale.writes.iter().filter_map(line_of).collect();
        let reading = line_of(&stale.read).filter(|at| !lines[*at].text.contains(STALE_READ));
        let Some(reading) = reading.filter(|_| !writings.is_empty()) else {
            continue;
        };
        let (read, write) = (&trace.events[stale.read], &trace.events[stale.writes[0]]);
        let (query, change) = read
            .exchange()
            .zip(write.exchange())
            .expect("both are calls");
        let (reader, writer) = (name(trace, read, write), name(trace, write, read));
        let what = match stale.writes.len() {
            1 if change.construct.is_some() => "script",
            1 => &change.verb,
            _ => "writes",
        };
        let missed = if read.by == write.by {
            format!("the {what} of {writer}")
        } else {
            format!("{writer}'s {what}")
        };
        let effect = match (&stale.fresh, stale.writes.len()) {
            _ if query.fresher.is_some() => String::new(),
            (Some(fresh), 1) => format!(", which makes it {fresh}"),
            (Some(fresh), _) => format!(", which make it {fresh}"),
            (None, _) => ", not yet committed".to_owned(),
        };
        lines[reading].text += &format!(" {STALE_READ} it misses {missed}{effect}]");
        lines[reading].mark = Mark::Cause;
        let article = if stale.writes.len() == 1 { "the" } else { "a" };
        for writing in writings {
            if lines[writing].mark != Mark::Cause {
                lines[writing].text += &format!(" [{article} write that {reader} misses]");
            }
            lines[writing].mark = Mark::Cause;
        }
        clause.get_or_insert_with(|| {
            let why = why(trace, stale, *acted).map(|why| format!(", because {why}"));
            format!(
                "{reader} acts on a stale read: its {} misses {missed}{}",
                query.verb,
                why.unwrap_or_default()
            )
        });
    }
    clause
}

/// Queued work may run twice, and then only its processes tell it from the `other`.
fn name(trace: Trace<'_>, event: &TraceEvent, other: &TraceEvent) -> String {
    let process = trace.setup.name(event.node);
    match event.by {
        Some(request) if event.by == other.by => format!("{request} on {process}"),
        Some(request) => request.to_string(),
        None => process,
    }
}

/// The lock that an event gives up, or else takes. Whether a step or the flow's own calls do so is all one.
fn handed(event: &TraceEvent, gives_up: bool) -> Option<&SmolStr> {
    match &event.kind {
        Kind::Locking(locking, _) => match (&locking.phase, gives_up) {
            (Phase::Releasing, true) | (Phase::Won { .. }, false) => Some(&locking.key),
            _ => None,
        },
        Kind::Custody(change) => match (&change.custody.change, gives_up) {
            (Change::Released(_), true) | (Change::Taken(_), false) => Some(&change.custody.name),
            _ => None,
        },
        _ => None,
    }
}

/// What let the two overlap although they had a lock or a transaction, where the trace shows it.
fn why(trace: Trace<'_>, stale: &StaleRead, acted: usize) -> Option<String> {
    let events = trace.events;
    let (read, write) = (&events[stale.read], &events[stale.writes[0]]);
    let wins = |event: &TraceEvent| matches!(event.phase(), Some(Phase::Won { .. }));
    let takes = |by, key, events: &[TraceEvent]| {
        (events.iter()).any(|event| event.by == by && handed(event, false) == Some(key))
    };
    for released in stale.writes[0]..stale.visible.min(stale.read) {
        if let Some(key) = handed(&events[released], true)
            && events[released].by == write.by
            && takes(write.by, key, &events[..released])
            && takes(read.by, key, &events[released..stale.read])
        {
            let writer = name(trace, write, read);
            return Some(format!("{writer} releases {key} before it commits"));
        }
    }
    for event in events[..stale.read].iter().filter(|own| own.by == read.by) {
        if let Kind::IgnoredLevel(named @ Isolation::Serializable, _) = event.kind {
            return Some(phrase::ignored(named));
        }
    }
    if read.exchange()?.fresher.is_some() {
        return Some("its transaction's snapshot is older than that".to_owned());
    }
    events[..acted].iter().enumerate().find_map(|(nth, event)| {
        let lost = event
            .custody()
            .filter(|change| change.is_loss() && change.unaware)?;
        let other = [(read.by, write.by), (write.by, read.by)]
            .into_iter()
            .find_map(|(loser, other)| (lost.from == loser).then_some(other))?;
        let gets_in = events[nth..acted]
            .iter()
            .any(|later| later.by == other && wins(later));
        gets_in.then(|| phrase::loss(lost))
    })
}
