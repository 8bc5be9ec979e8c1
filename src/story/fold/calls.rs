//! Joins the calls that are one act: a short wait, a broadcast, a transaction's opening.

use std::collections::BTreeSet;

use locklab_sim::{CallRole, NodeId, Spoken};

use super::phrase::{OVERTAKEN, blocker, quote};
use super::{Line, Trace};
use crate::base::text::listed;
use crate::story::exchange::Exchange;
use crate::story::trace::{Kind, TraceEvent};

/// A wait in which nothing went wrong is told once, where it ends. So is a background job's.
pub(super) fn join_waits(trace: Trace<'_>, lines: Vec<Line>) -> Vec<Line> {
    let went_wrong = |event: &TraceEvent| {
        matches!(event.kind, Kind::Hazard(_) | Kind::PoolWait(_))
            || event
                .exchange()
                .is_some_and(|call| call.is_sql() && call.has_failed())
    };
    let mut kept: Vec<Line> = Vec::new();
    for mut line in lines {
        let event = trace.event(&line);
        if let Kind::LateReply(exchange, asked) = &event.kind
            && let Ok(at) = kept.binary_search_by_key(asked, |earlier| earlier.place)
        {
            // A deadlock's other victim is answered in the same instant.
            let mut meanwhile = trace.events[*asked..]
                .iter()
                .take_while(|other| other.at <= event.at);
            let is_uneventful = trace.is_calm(*asked, line.place) && !meanwhile.any(went_wrong);
            if event.by.is_none() || is_uneventful {
                let (text, length) = (quote(trace, line.place), event.at - trace.events[*asked].at);
                let whom = blocker(trace, *asked);
                let is_short = trace.is_near(*asked, line.place);
                line.text = match exchange.wait {
                    None if is_short || event.by.is_none() => text,
                    _ if is_short => format!("{text}, after waiting for {whom}"),
                    _ => format!("{text}, after waiting {} for {whom}", Spoken(length)),
                };
                kept.remove(at);
            }
        }
        kept.push(line);
    }
    kept
}

/// One command sent to several servers at once becomes one line. A copy keeps its own line if
/// another's call reached its server in between, so that each server's order is told as it was.
pub(super) fn join_broadcasts(trace: Trace<'_>, lines: Vec<Line>) -> Vec<Line> {
    let mut kept: Vec<Line> = Vec::new();
    for line in lines {
        let echoes = |at: &usize| {
            let calls = trace
                .event(&kept[*at])
                .exchange()
                .zip(trace.event(&line).exchange());
            calls.is_some_and(|(first, call)| {
                first.call == call.call
                    && !kept[*at..]
                        .iter()
                        .any(|since| since.peers.contains(&call.server))
            }) && trace.is_near(kept[*at].place, line.place)
        };
        match trace.last_own(&kept, &line).filter(echoes) {
            Some(at) => kept[at].absorb(line),
            None => kept.push(line),
        }
    }
    // Where one command went to several servers, a lone copy must name its server too.
    let reached = kept.iter().filter(|line| line.peers.len() > 1);
    let reached: Vec<_> = reached.flat_map(|line| line.peers.clone()).collect();
    // A story may end before a command has reached all of `redis-1`, `redis-2` and so on.
    let family = |node: &NodeId| {
        let name = trace.setup.name(*node);
        name.trim_end_matches(char::is_numeric).to_owned()
    };
    let families: BTreeSet<_> = reached.iter().map(family).collect();
    let nodes = trace.setup.nodes();
    let broadcast: BTreeSet<_> = nodes.filter(|it| families.contains(&family(it))).collect();
    for line in kept
        .iter_mut()
        .filter(|line| line.peers.iter().any(|peer| broadcast.contains(peer)))
    {
        let mut calls = trace.exchanges(line).collect::<Vec<_>>();
        calls.sort_by_key(|call| (&call.reply, call.server));
        let answers = calls.chunk_by(|a, b| a.reply == b.reply).map(|same| {
            let servers = match same.len() {
                count @ 2.. if count == broadcast.len() => format!("all {count} servers"),
                _ => listed(same.iter().map(|call| trace.setup.name(call.server))),
            };
            format!(
                "{} from {servers}",
                same[0].reply.as_deref().unwrap_or("no answer yet")
            )
        });
        line.text = format!(
            "{} -> {}",
            calls[0].call,
            answers.collect::<Vec<_>>().join("; ")
        );
        if calls.iter().all(|call| call.overtaken) {
            line.text += OVERTAKEN;
        }
    }
    kept
}

/// BEGIN does nothing until the next statement, so it opens that statement's line, unless
/// connections are scarce. A lock's own small transaction is one line, whole.
pub(super) fn join_transactions(trace: Trace<'_>, lines: Vec<Line>) -> Vec<Line> {
    let scarce = trace.is_short_of_connections();
    let mut kept: Vec<Line> = Vec::new();
    for mut line in lines {
        let event = trace.event(&line);
        let continues = |at: &usize| {
            let earlier = &kept[*at];
            let (Some(last), Some(call)) = (trace.exchanges(earlier).last(), event.exchange())
            else {
                return false;
            };
            let opens = trace.is_only(earlier, &[CallRole::Begin])
                && (!scarce || call.role == CallRole::Begin);
            let closes = call.ends_a_transaction()
                && event.operation.is_some()
                && trace
                    .exchanges(earlier)
                    .next()
                    .is_some_and(|first| first.role == CallRole::Begin)
                && !kept[*at..]
                    .iter()
                    .any(|other| trace.exchanges(other).any(|call| call.reply.is_none()))
                && trace.is_calm(earlier.place, line.place);
            last.conn == call.conn
                && trace.operation(earlier) == event.operation
                && (opens || closes)
        };
        let is_own_act = |earlier: &Line| {
            let earlier = trace.event(earlier);
            earlier.same_actor(event)
                && !matches!(earlier.kind, Kind::Struck(..) | Kind::Healed(..))
        };
        if let Some(at) = kept.iter().rposition(is_own_act).filter(continues) {
            let mut earlier = kept.remove(at);
            if trace.is_only(&earlier, &[CallRole::Begin]) {
                // That it was on its way matters as little as the BEGIN itself.
                let calls: Vec<_> = trace
                    .exchanges(&earlier)
                    .map(|call| call.call.as_str())
                    .collect();
                (earlier.text, earlier.label) = (calls.join("; "), line.label.clone());
            }
            (earlier.place, earlier.subject) = (line.place, line.subject);
            earlier.append(line);
            line = earlier;
        }
        kept.push(line);
    }
    if scarce {
        tell_borrowings(trace, &mut kept);
    }
    kept
}

/// A BEGIN stands for its connection. That was taken before the BEGIN reached the server, so it goes
/// ahead of a wait that it is to blame for.
fn tell_borrowings(trace: Trace<'_>, lines: &mut Vec<Line>) {
    for nth in 0..lines.len() {
        if !trace.is_only(&lines[nth], &[CallRole::Begin]) {
            continue;
        }
        lines[nth].text = format!("takes a connection: {}", lines[nth].text);
        let event = trace.event(&lines[nth]);
        let since = trace
            .last_own(&lines[..nth], &lines[nth])
            .map_or(0, |own| own + 1);
        let has_called = trace.events[..lines[nth].subject]
            .iter()
            .filter(|earlier| earlier.same_actor(event))
            .any(|earlier| earlier.exchange().is_some_and(Exchange::is_sql));
        let blames_it = |other: &usize| match &trace.event(&lines[*other]).kind {
            Kind::PoolWait(borrowers) => event.by.is_some_and(|by| borrowers.contains(&by)),
            _ => false,
        };
        if let Some(wait) = (since..nth).find(blames_it).filter(|_| !has_called) {
            let mut line = lines.remove(nth);
            line.place = lines[wait].place;
            lines.insert(wait, line);
        }
    }
}
