//! Abridges a run's beats to the lines that a reader needs.

use locklab_models::custody::{Change, Custody};
use locklab_models::notes::{Life, Mishap, Outcome, Phase};
use locklab_sim::{NodeId, RequestId, Setup, Time};

use super::narrator::{Beat, Exchange, Kind};
use super::{Line, words};

/// Calls and keys that client libraries keep for themselves, and that bear on no property.
fn is_housekeeping(text: &str) -> bool {
    text.starts_with("UNSUBSCRIBE")
        || text.contains("redisson_unlock_latch")
        || text == "ping"
        || text == "heartbeat"
}

/// A line in the making.
struct Draft {
    at: Time,
    node: NodeId,
    by: Option<RequestId>,
    text: String,
    call: Option<Exchange>,
    /// What makes a later line a mere repeat of this one.
    pattern: Option<Pattern>,
    repeats: u32,
    last_at: Time,
}

#[derive(Clone, PartialEq)]
enum Pattern {
    /// Within one acquire, which this numbers, tokens and TTLs do not matter.
    Retry(usize, Option<(NodeId, (u32, u32))>),
    /// Periodic work repeats itself to the letter.
    Verbatim,
}

pub(super) fn lines(beats: &[Beat], setup: &Setup) -> Vec<Line> {
    let mut drafts = Vec::new();
    let mut told = vec![false; beats.len()];
    for (nth, beat) in beats.iter().enumerate() {
        if !told[nth] {
            let text = tell(beats, nth, &mut told, setup);
            drafts.extend(text.map(|text| draft(beats, nth, beat, text)));
        }
    }
    let drafts = join_endings(join_begins(join_broadcasts(fold_repeats(drafts), setup)));
    let line = |draft: Draft| Line {
        at: draft.at,
        actor: draft
            .by
            .map_or_else(|| setup.name(draft.node), |request| request.to_string()),
        text: match draft.repeats {
            0 => draft.text,
            more => format!(
                "{} ({} times, until {})",
                draft.text,
                more + 1,
                draft.last_at
            ),
        },
    };
    drafts.into_iter().map(line).collect()
}

fn draft(beats: &[Beat], nth: usize, beat: &Beat, text: String) -> Draft {
    let call = match &beat.kind {
        Kind::Call(exchange) => Some(exchange.clone()),
        _ => None,
    };
    let mut phases = (0..nth)
        .rev()
        .filter_map(|earlier| Some((earlier, beats[earlier].phase_of(beat.by)?.1)));
    let acquire = phases.find(|(_, phase)| !matches!(phase, Phase::Asleep | Phase::Awake));
    let pattern = match (acquire, &beat.kind) {
        (_, Kind::Struck(..) | Kind::Healed(_) | Kind::Custody(..)) => None,
        (Some((began, Phase::Wanted { .. })), _) => Some(Pattern::Retry(
            began,
            call.as_ref().map(|call| (call.server, call.shapes)),
        )),
        _ => beat.by.is_none().then_some(Pattern::Verbatim),
    };
    Draft {
        at: beat.at,
        node: beat.node,
        by: beat.by,
        text,
        call,
        pattern,
        repeats: 0,
        last_at: beat.at,
    }
}

fn quote(exchange: &Exchange) -> String {
    match exchange.reply.as_deref() {
        None => format!("{} -> waits", exchange.call),
        // These say nothing that their success does not.
        Some("no rows" | "ok") if is_control(&exchange.call) => exchange.call.clone(),
        Some(reply) => format!("{} -> {reply}", exchange.call),
    }
}

fn is_control(call: &str) -> bool {
    [
        "BEGIN",
        "COMMIT",
        "ROLLBACK",
        "SAVEPOINT",
        "SET TRANSACTION",
    ]
    .iter()
    .any(|word| call.starts_with(word))
}

/// The sentence for a beat. It may stand for later beats too, which it marks as told.
fn tell(beats: &[Beat], nth: usize, told: &mut [bool], setup: &Setup) -> Option<String> {
    let beat = &beats[nth];
    match &beat.kind {
        Kind::Call(exchange) if is_housekeeping(&exchange.call) => None,
        Kind::Call(exchange) => {
            Some(tell_call(beats, nth, told).unwrap_or_else(|| quote(exchange)))
        }
        Kind::LateReply(Exchange { call, reply, .. }) => {
            let verb = call
                .split([' ', '('])
                .find(|word| *word != "SELECT" || !call.contains("GET_LOCK"))?;
            Some(format!("its {verb} ends -> {}", reply.as_ref()?))
        }
        Kind::Locking(locking) => match locking.phase {
            Phase::Won { .. } | Phase::Asleep => Some(locking.to_string()),
            Phase::Releasing => Some(match skip_plain_release(beats, nth, told) {
                true => format!("releases {}", locking.key),
                false => locking.to_string(),
            }),
            _ => None,
        },
        Kind::Custody(custody, holder) => tell_custody(beats, nth, custody, *holder),
        Kind::Life(life @ (Life::Answered(_) | Life::Settled(_))) => {
            Some(tell_end(beats, nth, life))
        }
        Kind::Life(_) | Kind::Mishap(Mishap::Deadlock) => None,
        Kind::Mishap(mishap) => Some(mishap.to_string()),
        Kind::Said(text) => Some(text.clone()),
        Kind::Struck(strike, end, inside) => Some(words::struck(
            *strike,
            end.map(|end| end - beat.at),
            inside,
            setup,
        )),
        Kind::Healed(strike) => words::healed(*strike).map(str::to_owned),
    }
}

/// The later beats that concern the request of the one at `nth`, faults of its process included.
fn sequel(beats: &[Beat], nth: usize) -> impl Iterator<Item = (usize, &Beat)> {
    let Beat { by, node, .. } = beats[nth];
    let concerns = move |beat: &Beat| {
        beat.by == by || (beat.node == node && matches!(beat.kind, Kind::Struck(..)))
    };
    beats
        .iter()
        .enumerate()
        .skip(nth + 1)
        .filter(move |(_, beat)| concerns(beat))
}

/// A call that wins a lock is one line with the win, unless something came between them.
fn tell_call(beats: &[Beat], nth: usize, told: &mut [bool]) -> Option<String> {
    let (Kind::Call(exchange), (next, won)) = (&beats[nth].kind, sequel(beats, nth).next()?) else {
        return None;
    };
    let Kind::Locking(locking) = &won.kind else {
        return None;
    };
    let lost_meanwhile = beats[nth..next]
        .iter()
        .any(|beat| matches!(beat.kind, Kind::Custody(_, Some(_))));
    let alone = beats[..nth]
        .iter()
        .rev()
        .find(|beat| beat.by == won.by)
        .is_none_or(
            |before| !matches!(&before.kind, Kind::Call(other) if other.server != exchange.server),
        );
    if !matches!(locking.phase, Phase::Won { .. })
        || lost_meanwhile
        || !alone
        || exchange.call == "COMMIT"
    {
        return None;
    }
    told[next] = true;
    // A script's own reply means nothing to a reader.
    let how = if exchange.call.starts_with("script") {
        String::new()
    } else {
        format!(" ({})", quote(exchange))
    };
    Some(format!("{locking}{how}"))
}

/// Hides the calls of a release that simply freed the request's own lock, and returns whether it did.
fn skip_plain_release(beats: &[Beat], nth: usize, told: &mut [bool]) -> bool {
    let by = beats[nth].by;
    let own: Vec<_> = sequel(beats, nth)
        .take_while(|(_, beat)| beat.phase_of(by).is_none())
        .collect();
    let end = own.last().map_or(nth, |(last, _)| *last);
    let freed = (beats[nth..].iter().take(end - nth + 3))
        .any(|beat| matches!(&beat.kind, Kind::Custody(Custody { change: Change::Released(who), .. }, holder) if *who == by && *holder == by));
    let is_plain = |beat: &Beat| matches!(&beat.kind, Kind::Call(Exchange { reply: Some(_), .. }));
    let plain = freed && own.iter().all(|(_, beat)| is_plain(beat));
    own.iter().for_each(|(call, _)| told[*call] |= plain);
    plain
}

fn tell_custody(
    beats: &[Beat],
    nth: usize,
    custody: &Custody,
    holder: Option<RequestId>,
) -> Option<String> {
    if matches!(custody.change, Change::Taken(_) | Change::Released(_))
        || is_housekeeping(&custody.name)
    {
        return None;
    }
    let last_phase = beats[..nth].iter().rev().find_map(|beat| {
        beat.phase_of(holder)
            .filter(|(key, _)| custody.name.contains(key.as_str()))
    });
    let crashed = beats[..nth].iter().any(|beat| match (&beat.kind, holder) {
        (Kind::Struck(locklab_sim::Strike::Crash(_), _, inside), Some(holder)) => {
            inside.contains(&holder)
        }
        _ => false,
    });
    Some(match (holder, last_phase) {
        (Some(holder), Some((_, Phase::Won { .. }))) if !crashed => {
            format!("{custody} while {holder} is still inside")
        }
        (Some(holder), _) => format!("{holder}'s {custody}"),
        (None, _) => custody.to_string(),
    })
}

fn tell_end(beats: &[Beat], nth: usize, life: &Life) -> String {
    let deferred = beats[..nth]
        .iter()
        .any(|beat| beat.by == beats[nth].by && matches!(beat.kind, Kind::Life(Life::Deferred)));
    match life {
        Life::Answered(Outcome::Succeeded) if deferred => {
            "is told that it succeeded; its work is queued".to_owned()
        }
        Life::Settled(outcome) => format!("its queued work {outcome}"),
        life => life.to_string(),
    }
}

/// Retries and renewals become one line each, with a count.
fn fold_repeats(drafts: Vec<Draft>) -> Vec<Draft> {
    let mut kept: Vec<Draft> = Vec::new();
    for draft in drafts {
        let same = |earlier: &&mut Draft| {
            let by_shape = matches!(draft.pattern, Some(Pattern::Retry(_, Some(_))));
            (earlier.by, earlier.node, &earlier.pattern) == (draft.by, draft.node, &draft.pattern)
                && ((by_shape && !draft.text.starts_with("takes")) || earlier.text == draft.text)
        };
        match kept
            .iter_mut()
            .rev()
            .find(same)
            .filter(|_| draft.pattern.is_some())
        {
            Some(earlier) => (earlier.repeats, earlier.last_at) = (earlier.repeats + 1, draft.at),
            None => kept.push(draft),
        }
    }
    kept
}

/// One command sent to several servers at once becomes one line.
fn join_broadcasts(drafts: Vec<Draft>, setup: &Setup) -> Vec<Draft> {
    let mut groups: Vec<(Draft, Vec<Exchange>)> = Vec::new();
    for draft in drafts {
        let last_own = groups
            .iter_mut()
            .rev()
            .find(|(earlier, _)| earlier.by == draft.by && earlier.node == draft.node);
        match (last_own, &draft.call) {
            (Some((_, calls)), Some(call))
                if !calls.is_empty()
                    && calls
                        .iter()
                        .all(|other| other.call == call.call && other.server != call.server) =>
            {
                calls.push(call.clone());
            }
            (_, call) => {
                let calls = Vec::from_iter(call.clone());
                groups.push((draft, calls));
            }
        }
    }
    let join = |(draft, mut calls): (Draft, Vec<Exchange>)| {
        if calls.len() < 2 {
            return draft;
        }
        calls.sort_by_key(|call| (call.reply.clone(), call.server));
        let answer = |same: &[Exchange]| {
            let names: Vec<_> = same.iter().map(|call| setup.name(call.server)).collect();
            format!(
                "{} from {}",
                same[0].reply.as_deref().unwrap_or("nothing"),
                words::listed(&names)
            )
        };
        let answers: Vec<_> = calls
            .chunk_by(|a, b| a.reply == b.reply)
            .map(answer)
            .collect();
        Draft {
            text: format!("{} -> {}", calls[0].call, answers.join("; ")),
            ..draft
        }
    };
    groups.into_iter().map(join).collect()
}

/// BEGIN does nothing until the next statement, so it opens that statement's line.
fn join_begins(drafts: Vec<Draft>) -> Vec<Draft> {
    let mut kept: Vec<Draft> = Vec::new();
    for mut draft in drafts {
        let opens = |earlier: &Draft| {
            let same_conn = earlier
                .call
                .as_ref()
                .zip(draft.call.as_ref())
                .is_some_and(|(a, b)| a.conn == b.conn);
            same_conn
                && (earlier.text.ends_with("BEGIN")
                    || earlier.text.starts_with("SET TRANSACTION") && !earlier.text.contains(';'))
        };
        let last_own = kept
            .iter()
            .rposition(|earlier| earlier.by == draft.by && earlier.node == draft.node);
        if let Some(at) = last_own.filter(|at| opens(&kept[*at])) {
            draft.text = format!("{}; {}", kept.remove(at).text, draft.text);
        }
        kept.push(draft);
    }
    kept
}

/// A commit, a rollback or a plain end closes the line before it, if nobody came between.
fn join_endings(drafts: Vec<Draft>) -> Vec<Draft> {
    let mut kept: Vec<Draft> = Vec::new();
    for draft in drafts {
        let closes = ["COMMIT", "ROLLBACK", "succeeds"].contains(&draft.text.as_str());
        match kept.last_mut() {
            Some(last)
                if closes
                    && (last.by, last.node, last.repeats)
                        == (draft.by, draft.node, draft.repeats) =>
            {
                last.text = format!("{}; {}", last.text, draft.text);
            }
            _ => kept.push(draft),
        }
    }
    kept
}
