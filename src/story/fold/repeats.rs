//! Retries and periodic work become one line each, with a count.

use std::collections::BTreeMap;

use locklab_sim::{NodeId, RequestId};

use super::{Line, Run};
use crate::story::beat::{Episode, Kind};

/// What makes a later line a mere repeat of an earlier one, given one subject and no upset between.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Pattern {
    /// Within one acquire, tokens and TTLs do not matter, but the holder in the way does.
    Retry(Episode, Vec<(NodeId, (u32, u32))>, Option<RequestId>),
    Verbatim(Option<Episode>, String),
}

fn pattern(run: Run<'_>, line: &Line) -> Option<Pattern> {
    let beat = run.beat(line);
    match (&beat.kind, beat.episode) {
        (Kind::Call(call) | Kind::LateReply(call, _), Some(episode @ Episode::Acquire(_))) => {
            let mut shapes: Vec<_> = run
                .exchanges(line)
                .map(|call| (call.server, call.shapes))
                .collect();
            shapes.sort_unstable();
            let rival = call.rival.filter(|_| line.peers.len() == 1);
            Some(Pattern::Retry(episode, shapes, rival))
        }
        (Kind::Struck(..) | Kind::Healed(..) | Kind::Custody(_), _) => None,
        (Kind::Mishap(_), episode) | (_, episode @ Some(_)) => {
            Some(Pattern::Verbatim(episode, line.text.clone()))
        }
        (_, None) => beat
            .by
            .is_none()
            .then(|| Pattern::Verbatim(None, line.text.clone())),
    }
}

pub(super) fn fold(run: Run<'_>, lines: Vec<Line>) -> Vec<Line> {
    let mut kept: Vec<(Line, u32, usize)> = Vec::new();
    let mut firsts = BTreeMap::new();
    for line in lines {
        let (beat, last) = (run.beat(&line), line.beat);
        let key = pattern(run, &line)
            .map(|pattern| (beat.by, beat.node, run.beats[last].upsets, pattern));
        let first = key.map(|key| *firsts.entry(key).or_insert(kept.len()));
        match first.and_then(|first| kept.get_mut(first)) {
            Some((_, count, until)) => (*count, *until) = (*count + 1, last),
            None => kept.push((line, 1, last)),
        }
    }
    let counted = |(mut line, count, until): (Line, u32, usize)| {
        let times = if count == 2 {
            "twice".to_owned()
        } else {
            format!("{count} times")
        };
        line.tells.extend(Some(until).filter(|_| count > 1));
        match count {
            1 => {}
            _ if run.is_near(line.beat, until) => line.text += &format!(" ({times})"),
            _ => line.text += &format!(" ({times}, until {})", run.beats[until].at),
        }
        line
    };
    kept.into_iter().map(counted).collect()
}
