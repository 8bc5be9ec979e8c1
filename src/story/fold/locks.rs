//! An acquire that simply won, and a release that simply ran, become one line each.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::custody::Change;
use locklab_models::notes::{Locking, Phase};
use locklab_sim::CallRole;

use super::{Line, Mark, Trace};
use crate::story::trace::{CustodyChange, Grant, Kind, Operation, TraceEvent};

pub(super) fn collapse(trace: Trace<'_>, lines: Vec<Line>) -> Vec<Line> {
    let mut operations: BTreeMap<Operation, Vec<Line>> = BTreeMap::new();
    let mut kept = Vec::new();
    for line in lines {
        match trace.operation(&line).filter(|_| line.mark == Mark::Plain) {
            Some(operation) => operations.entry(operation).or_default().push(line),
            None => kept.push(line),
        }
    }
    for (operation, mut lines) in operations {
        match operation {
            Operation::Acquire(began) => {
                collapse_win(trace, began, &mut lines);
                name_rival(trace, &mut lines);
            }
            Operation::Release(began) => collapse_release(trace, began, &mut lines),
        }
        kept.extend(lines);
    }
    kept.sort_by_key(|line| line.place);
    kept
}

/// The events of the operation that begins at `began`.
fn own_events(trace: Trace<'_>, began: usize) -> impl Iterator<Item = (usize, &TraceEvent)> {
    let TraceEvent { by, operation, .. } = trace.events[began];
    (trace.events.iter().enumerate().skip(began))
        .filter(move |(_, event)| event.by == by)
        .take_while(move |(_, event)| event.operation == operation)
}

/// The changes that an operation made to its lock's entries.
fn changes(trace: Trace<'_>, began: usize) -> impl Iterator<Item = (usize, &CustodyChange)> {
    own_events(trace, began).filter_map(|(nth, event)| Some((nth, event.custody()?)))
}

/// Lets `line` stand for `calls`, and quotes them unless they are the built-in lock's scripts.
fn swallow(trace: Trace<'_>, line: &mut Line, calls: Vec<Line>) {
    let is_script = |call: &Line| trace.exchanges(call).any(|call| call.is_lock_script());
    if let [commit] = &calls[..]
        && trace.is_only(commit, &[CallRole::Commit, CallRole::Rollback])
    {
        line.text = format!("{}, and so {}", commit.text, line.text);
    } else if !calls.is_empty() && !calls.iter().any(is_script) {
        let quoted: Vec<_> = calls.iter().map(|call| call.text.as_str()).collect();
        line.text = format!("{} ({})", line.text, quoted.join("; "));
    }
    for call in calls {
        line.absorb(call);
    }
}

fn is_answered_call(trace: Trace<'_>, line: &Line) -> bool {
    trace.event(line).exchange().is_some() && trace.exchanges(line).all(|call| call.reply.is_some())
}

/// Whether these lines call several servers, and another's call reaches one of those in between. As
/// one line they would show an order that cannot be.
fn are_interleaved(trace: Trace<'_>, lines: &[Line]) -> bool {
    let servers: BTreeSet<_> = lines.iter().flat_map(|line| &line.peers).collect();
    let calls = lines.iter().flat_map(|line| line.tells.iter().copied());
    let Some((first, last)) = calls.clone().min().zip(calls.max()) else {
        return false;
    };
    let is_anothers = |event: &TraceEvent| {
        let server = event.exchange().map(|call| call.server);
        event.by != trace.events[first].by && server.is_some_and(|it| servers.contains(&it))
    };
    servers.len() > 1 && trace.events[first..last].iter().any(is_anothers)
}

fn collapse_win(trace: Trace<'_>, began: usize, lines: &mut Vec<Line>) {
    let Some(mut won) =
        lines.pop_if(|line| matches!(trace.event(line).phase(), Some(Phase::Won { .. })))
    else {
        return;
    };
    let TraceEvent { by, node, kind, .. } = trace.event(&won);
    let grant = changes(trace, began)
        .filter(|(_, change)| change.custody.change == Change::Taken(*by))
        .last();
    let first = match grant {
        Some((nth, change)) => lines.partition_point(|line| {
            line.place < nth
                && !change
                    .cause
                    .is_some_and(|cause| line.tells.contains(&cause))
        }),
        None => lines.len().saturating_sub(1),
    };
    let since = lines.get(first).map_or(won.place, |call| call.place);
    // A quorum is not won in one step if another's call comes between its parts.
    let granted = grant.map_or(since, |(nth, _)| nth.max(since));
    let is_split = trace.events[since..granted]
        .iter()
        .any(|event| event.by != *by && matches!(event.kind, Kind::Call(_)));
    if trace.is_calm(since, won.place)
        && !is_split
        && !are_interleaved(trace, &lines[first..])
        && lines[first..]
            .iter()
            .all(|line| is_answered_call(trace, line))
    {
        if let Some((nth, change)) = grant {
            let is_named_apart = |locking: &Locking| locking.key != change.custody.name;
            if trace.events[nth].node == *node
                && trace.event(&won).locking().is_some_and(is_named_apart)
            {
                won.text += &format!(" ({} of {})", change.custody.name, trace.setup.name(*node));
            }
            won.tells.push(nth);
        }
        // Told when the server grants it, a win explains others' refusals. That must not make it
        // seem to overlap a holder who left before the reply came.
        let one_left = (trace.events[since..won.place].iter())
            .any(|event| event.phase() == Some(&Phase::Releasing));
        if !one_left {
            won.place = since;
        }
        won.label = "lock".to_owned();
        swallow(trace, &mut won, lines.split_off(first));
    } else if let Kind::Locking(locking, Grant::Kept) = kind
        && first < lines.len()
    {
        won.text = format!("learns that it has the lock {}", locking.key);
    }
    lines.push(won);
}

/// Says who is in the way, at the first try that does not say so itself.
fn name_rival(trace: Trace<'_>, lines: &mut [Line]) {
    let rival = |line: &Line| {
        let call = trace
            .event(line)
            .exchange()
            .filter(|_| line.peers.len() == 1)?;
        call.rival.filter(|_| {
            !call.is_sql() && !call.is_lock_script() && call.role != CallRole::Subscribe
        })
    };
    if let Some((rival, line)) = lines.iter_mut().find_map(|line| Some((rival(line)?, line))) {
        line.text += &format!(", while {rival} has the lock");
    }
}

fn collapse_release(trace: Trace<'_>, began: usize, lines: &mut Vec<Line>) {
    let (by, Some(locking)) = (trace.events[began].by, trace.events[began].locking()) else {
        return;
    };
    let key = &locking.key;
    let freed: Vec<_> = changes(trace, began)
        .filter(|(_, change)| change.custody.change == Change::Released(by))
        .collect();
    let has_ended =
        own_events(trace, began).any(|(_, event)| event.phase() == Some(&Phase::Released));
    let own = freed.iter().rfind(|(_, change)| change.from == by);
    let last = own.map_or(lines[lines.len() - 1].place, |(nth, _)| *nth);
    let blocks_another = trace.events[began..last]
        .iter()
        .any(|event| matches!(&event.kind, Kind::Call(call) if call.wait.is_some()));
    if !trace.is_calm(began, last)
        || blocks_another
        || are_interleaved(trace, &lines[1..])
        || !lines[1..].iter().all(|line| is_answered_call(trace, line))
    {
        return;
    }
    let is_its_acquire = |event: &&TraceEvent| {
        let asks = event
            .locking()
            .filter(|asks| asks.key == *key && event.by == by);
        asks.is_some_and(|asks| matches!(asks.phase, Phase::Wanted { .. }))
    };
    let since = trace.events[..began]
        .iter()
        .rev()
        .take_while(|event| !is_its_acquire(event));
    let lost = since
        .filter_map(TraceEvent::custody)
        .any(|change| change.from == by && change.is_loss());
    let starter = trace.events[..began]
        .iter()
        .find_map(|event| match &event.kind {
            Kind::Introduced(introduced) if event.by == by => introduced.parent,
            _ => None,
        });
    let text = match (own, freed.iter().find_map(|(_, change)| change.from)) {
        (Some(_), _) => format!("releases {key}"),
        (None, Some(other)) if starter == Some(other) => format!("releases {key} for {other}"),
        (None, Some(other)) => format!("releases {key}, which is now {other}'s"),
        (None, None) if !has_ended => return,
        (None, None) if lost => format!("goes to release {key}, which it no longer holds"),
        (None, None) => format!("goes to release {key}, which stays locked for now"),
    };
    let calls = lines.split_off(1);
    let line = &mut lines[0];
    (line.text, line.label) = (text, "unlock".to_owned());
    // As with a win, it is told when the server acts, unless that would feign an overlap.
    let one_won = trace.events[began..last]
        .iter()
        .any(|event| matches!(event.phase(), Some(Phase::Won { .. })));
    if !freed.is_empty() && !one_won {
        line.place = own.map_or(last, |(nth, change)| change.cause.unwrap_or(*nth));
    }
    line.tells.extend(freed.iter().map(|(nth, _)| *nth));
    swallow(trace, line, calls);
}
