//! Leaves out what plays no part in the broken property. Whatever changes who holds a lock stays.

use std::collections::BTreeSet;

use locklab_models::flow::Origin;
use locklab_models::notes::{Hazard, Outcome, Phase};
use locklab_properties::Focus;
use locklab_sim::CallRole::{
    self, Begin, Commit, Housekeeping, LockingRead, Read, Rollback, Write,
};

use locklab_sim::RequestId;

use super::phrase::OVERTAKEN;
use super::{Line, Trace};
use crate::base::text::listed;
use crate::story::exchange::Exchange;
use crate::story::trace::{Introduced, Kind, TraceEvent};
use crate::story::words;

pub(super) fn drop_asides(trace: Trace<'_>, mut lines: Vec<Line>) -> Vec<Line> {
    let places: Vec<_> = lines.iter().map(|line| line.place).collect();
    let idle = idle_background_work(trace);
    lines.retain(|line| {
        matters(trace, line, &places) && !trace.event(line).by.is_some_and(|by| idle.contains(&by))
    });
    lines
}

/// Jobs and async work that have done nothing yet, and that nothing has befallen.
fn idle_background_work(trace: Trace<'_>) -> BTreeSet<RequestId> {
    let mut idle = BTreeSet::new();
    for event in trace.events.iter().filter(|_| trace.focus != Focus::Waits) {
        match &event.kind {
            Kind::Introduced(Introduced { origin, parent, .. }) => {
                idle.retain(|other| Some(*other) != *parent);
                if matches!(origin, Origin::Timer | Origin::AsyncStep) {
                    idle.extend(event.by);
                }
            }
            Kind::Works(_) => {}
            Kind::Struck(_, _, inside) if event.by.is_none() => {
                idle.retain(|other| !inside.contains(other));
            }
            _ => idle.retain(|other| Some(*other) != event.by),
        }
    }
    idle
}

/// `places` are those of all lines.
fn matters(trace: Trace<'_>, line: &Line, places: &[usize]) -> bool {
    let (event, focus) = (trace.event(line), trace.focus);
    let is_own = |other: &&TraceEvent| other.same_actor(event) && other.custody().is_none();
    let later = || trace.events[line.subject + 1..].iter().filter(is_own);
    match &event.kind {
        Kind::Call(call) if call.reply.is_none() => event.by.is_some() || call.is_sql(),
        // A library's subscription goes with its scripts.
        Kind::Call(call) if call.role == CallRole::Subscribe => {
            let mut calls = trace.events.iter().filter_map(TraceEvent::exchange);
            focus == Focus::Wakeups || !calls.any(Exchange::is_lock_script)
        }
        // A BEGIN that stands alone matters only if it comes before a lock, or takes a connection.
        Kind::Call(_) if trace.is_only(line, &[Begin]) => {
            let next = later().find(|next| next.exchange().is_some() || next.locking().is_some());
            trace.is_short_of_connections()
                || focus != Focus::Locks && next.is_some_and(|next| next.locking().is_some())
        }
        // The end of a wait that has its own line matters if something comes of it.
        Kind::LateReply(call, asked) if call.is_sql() && call.role != CallRole::NamedLock => {
            !places.contains(asked) || !call.is_done() || later().next().is_some()
        }
        Kind::Pushed(..) => focus == Focus::Wakeups,
        Kind::Locking(locking, _) if locking.phase == Phase::Asleep => {
            !matches!(focus, Focus::Data | Focus::Locks)
        }
        Kind::Dropped(..) | Kind::IgnoredLevel(..) => {
            matches!(focus, Focus::Data | Focus::Anything)
        }
        // A process that is back matters once it does something.
        Kind::Healed(strike, _) if words::kills(*strike) => {
            let later = &places[places.partition_point(|place| *place <= line.place)..];
            later.iter().map(|place| &trace.events[*place]).any(|next| {
                next.node == event.node && next.exchange().is_none_or(|call| !call.overtaken)
            })
        }
        Kind::Answered(Outcome::Succeeded, queued) => {
            *queued || matches!(focus, Focus::Anything | Focus::Waits)
        }
        Kind::Settled(Outcome::Succeeded) => focus != Focus::Data,
        // The server's error, the request's failure or the violation says the same.
        Kind::Hazard(Hazard::LockTimeout | Hazard::PoolTimeout) => {
            let before = trace.events[..line.subject].iter().rfind(is_own);
            let next = later().find(|next| !next.exchange().is_some_and(is_cleanup));
            line.subject + 1 < trace.events.len()
                && !before
                    .and_then(TraceEvent::exchange)
                    .is_some_and(Exchange::has_failed)
                && !next
                    .is_some_and(|next| matches!(next.kind, Kind::Answered(Outcome::Failed(_), _)))
        }
        _ => true,
    }
}

fn is_cleanup(call: &Exchange) -> bool {
    matches!(call.role, Commit | Rollback | Housekeeping)
}

/// In a story about locks, a stretch of SQL that met no obstacle is named and not quoted.
pub(super) fn abridge_work(trace: Trace<'_>, lines: Vec<Line>) -> Vec<Line> {
    if !matches!(trace.focus, Focus::Locks | Focus::Wakeups) {
        return lines;
    }
    let is_work = |line: &Line| {
        trace.event(line).by.is_some()
            && trace.operation(line).is_none()
            && trace.is_only(line, &[Begin, Read, LockingRead, Write, Commit, Rollback])
            && !trace.is_only(line, &[Begin])
            && trace
                .exchanges(line)
                .all(|call| call.is_sql() && call.wait.is_none())
    };
    let mut kept: Vec<Line> = Vec::new();
    for mut line in lines {
        if is_work(&line) {
            let is_overtaken = |line: &Line| {
                trace
                    .event(line)
                    .exchange()
                    .is_some_and(|call| call.overtaken)
            };
            let is_late = is_overtaken(&line);
            let continues = |at: &usize| {
                is_work(&kept[*at])
                    && trace.is_near(kept[*at].place, line.place)
                    && is_overtaken(&kept[*at]) == is_late
            };
            if let Some(at) = trace.last_own(&kept, &line).filter(continues) {
                let mut earlier = kept.remove(at);
                earlier.place = line.place;
                earlier.absorb(line);
                line = earlier;
            }
            let calls = trace.exchanges(&line).filter(|call| call.role != Begin);
            let mut verbs: Vec<_> = calls.map(|call| &call.verb).collect();
            verbs.dedup();
            if line.tells.len() > 1 || !trace.is_only(&line, &[Commit, Rollback]) {
                (line.text, line.label) = (format!("runs its {}", listed(verbs)), "SQL".to_owned());
                if is_late {
                    line.text += OVERTAKEN;
                }
            }
        }
        kept.push(line);
    }
    kept
}
