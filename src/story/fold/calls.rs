//! Joins the calls that are one act: a short wait, a broadcast, a transaction's opening.

use std::collections::BTreeSet;

use locklab_models::servers::mysql::{ErrorCode, Reply};
use locklab_sim::{Message, Spoken};

use super::phrase::quote;
use super::{Line, Run};
use crate::story::beat::{Beat, Kind};
use crate::story::exchange::{Exchange, Sort};
use crate::story::words::listed;

/// A wait in which nothing went wrong is told once, where it ends. So is a background job's.
pub(super) fn join_waits(run: Run<'_>, lines: Vec<Line>) -> Vec<Line> {
    // A duplicate key is how a lock table says "not now".
    let is_trouble = |call: &Exchange| {
        call.is_sql()
            && call.refused
            && call.shapes.1 != Reply::Error(ErrorCode::DUPLICATE_KEY).shape()
    };
    let went_wrong = |beat: &Beat| {
        matches!(beat.kind, Kind::Mishap(_) | Kind::PoolWait(_))
            || beat.exchange().is_some_and(is_trouble)
    };
    let mut kept: Vec<Line> = Vec::new();
    for mut line in lines {
        let beat = run.beat(&line);
        if let Kind::LateReply(exchange, asked) = &beat.kind
            && let Ok(at) = kept.binary_search_by_key(asked, |earlier| earlier.beat)
        {
            // A deadlock's other victim is answered in the same instant.
            let mut meanwhile = run.beats[*asked..]
                .iter()
                .take_while(|other| other.at <= beat.at);
            let is_uneventful = run.is_calm(*asked, line.beat) && !meanwhile.any(went_wrong);
            if beat.by.is_none() || is_uneventful {
                let (text, wait) = (quote(run, exchange), beat.at - run.beats[*asked].at);
                line.text = match (&exchange.obstacle, run.is_near(*asked, line.beat)) {
                    (Some(obstacle), true) => format!("{text}, after waiting for {}", obstacle.who),
                    (Some(obstacle), false) => format!(
                        "{text}, after waiting {} for {}",
                        Spoken(wait),
                        obstacle.who
                    ),
                    (None, false) if beat.by.is_some() => format!("{text}, after {}", Spoken(wait)),
                    (None, _) => text,
                };
                kept.remove(at);
            }
        }
        kept.push(line);
    }
    kept
}

/// One command sent to several servers at once becomes one line.
pub(super) fn join_broadcasts(run: Run<'_>, lines: Vec<Line>) -> Vec<Line> {
    let mut kept: Vec<Line> = Vec::new();
    for line in lines {
        let echoes = |at: &usize| {
            let (earlier, calls) = (
                &kept[*at],
                run.beat(&kept[*at])
                    .exchange()
                    .zip(run.beat(&line).exchange()),
            );
            calls.is_some_and(|(first, call)| {
                first.call == call.call && !earlier.peers.contains(&call.server)
            }) && run.is_near(earlier.beat, line.beat)
        };
        match run.last_own(&kept, &line).filter(echoes) {
            Some(at) => kept[at].absorb(line),
            None => kept.push(line),
        }
    }
    // Where one command went to several servers, a lone copy must name its server too.
    let calls_of = |line: &Line| run.exchanges(line).collect::<Vec<_>>();
    let broadcast: BTreeSet<_> = (kept.iter().filter(|line| line.peers.len() > 1))
        .flat_map(|line| line.peers.clone())
        .collect();
    for line in kept
        .iter_mut()
        .filter(|line| line.peers.iter().any(|peer| broadcast.contains(peer)))
    {
        let mut calls = calls_of(line);
        calls.sort_by_key(|call| (&call.reply, call.server));
        let answers = calls.chunk_by(|a, b| a.reply == b.reply).map(|same| {
            let servers = match same.len() {
                count @ 2.. if count == broadcast.len() => format!("all {count} servers"),
                _ => listed(same.iter().map(|call| run.setup.name(call.server))),
            };
            format!(
                "{} from {servers}",
                same[0].reply.as_deref().unwrap_or("nothing")
            )
        });
        line.text = format!(
            "{} -> {}",
            calls[0].call,
            answers.collect::<Vec<_>>().join("; ")
        );
    }
    kept
}

/// BEGIN does nothing until the next statement, so it opens that statement's line, unless
/// connections are scarce. A lock's own small transaction is one line, whole.
pub(super) fn join_transactions(run: Run<'_>, lines: Vec<Line>) -> Vec<Line> {
    let scarce = run
        .beats
        .iter()
        .any(|beat| matches!(beat.kind, Kind::PoolWait(_)));
    let mut kept: Vec<Line> = Vec::new();
    for mut line in lines {
        let beat = run.beat(&line);
        let continues = |at: &usize| {
            let earlier = &kept[*at];
            let (Some(last), Some(call)) = (run.exchanges(earlier).last(), beat.exchange()) else {
                return false;
            };
            let opens =
                run.is_only(earlier, &[Sort::Opening]) && (!scarce || call.sort == Sort::Opening);
            let closes = call.sort == Sort::Closing
                && beat.episode.is_some()
                && run
                    .exchanges(earlier)
                    .next()
                    .is_some_and(|first| first.sort == Sort::Opening)
                && !kept[*at..]
                    .iter()
                    .any(|other| run.exchanges(other).any(|call| call.reply.is_none()))
                && run.is_calm(earlier.beat, line.beat);
            last.conn == call.conn && run.episode(earlier) == beat.episode && (opens || closes)
        };
        let is_own_act = |earlier: &Line| {
            let earlier = run.beat(earlier);
            earlier.same_actor(beat) && !matches!(earlier.kind, Kind::Struck(..) | Kind::Healed(..))
        };
        if let Some(at) = kept.iter().rposition(is_own_act).filter(continues) {
            let mut earlier = kept.remove(at);
            if run.is_only(&earlier, &[Sort::Opening]) {
                // That it was on its way matters as little as the BEGIN itself.
                let calls: Vec<_> = run
                    .exchanges(&earlier)
                    .map(|call| call.call.as_str())
                    .collect();
                (earlier.text, earlier.label) = (calls.join("; "), line.label.clone());
            }
            (earlier.beat, earlier.actor) = (line.beat, line.actor);
            earlier.append(line);
            line = earlier;
        }
        kept.push(line);
    }
    for line in kept
        .iter_mut()
        .filter(|line| scarce && run.is_only(line, &[Sort::Opening]))
    {
        line.text = format!("takes a connection: {}", line.text);
    }
    kept
}
