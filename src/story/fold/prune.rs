//! Leaves out what plays no part in the broken property.

use std::collections::BTreeMap;

use locklab_models::notes::{Life, Mishap, Outcome, Phase};

use super::{Line, MOMENT, Run};
use crate::story::beat::{Beat, Episode, Kind};
use crate::story::exchange::{Exchange, Sort, is_housekeeping};
use crate::story::words::listed;

/// What a property is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Focus {
    /// What is committed. Locks matter only as they let requests in.
    Data,
    /// Who has a lock. The work matters only as it takes time.
    Locks,
    /// As `Locks`, with the subscriptions and their messages.
    Wakeups,
    /// It may be anything, as for a user's own property.
    Unknown,
}

impl Focus {
    pub fn of(property: &str) -> Focus {
        match property {
            "capacity"
            | "uniqueness"
            | "no-lost-update"
            | "rejoin"
            | "allocated-xor-cancelled"
            | "batch-completes"
            | "no-empty-seat"
            | "no-deadlock" => Focus::Data,
            "mutual-exclusion" | "no-leaked-lock" | "no-orphaned-lock" | "no-foreign-release" => {
                Focus::Locks
            }
            "no-lost-wakeup" => Focus::Wakeups,
            _ => Focus::Unknown,
        }
    }
}

pub(super) fn drop_asides(run: Run<'_>, focus: Focus, mut lines: Vec<Line>) -> Vec<Line> {
    let mut last_acts = BTreeMap::new();
    let mut last_tries = BTreeMap::new();
    for (nth, beat) in run.beats.iter().enumerate() {
        if !matches!(beat.kind, Kind::Life(Life::Wrote) | Kind::Custody(_)) {
            last_acts.insert((beat.by, beat.node), nth);
        }
        if let Some(Episode::Acquire(began)) = beat.episode
            && let Some(locking) = run.beats[began].locking()
            && let Phase::Wanted { entry, .. } = &locking.phase
        {
            last_tries.extend([(&locking.key, nth), (entry, nth)]);
        }
    }
    let is_wanted_after = |name, nth| last_tries.get(name).is_some_and(|last| *last > nth);
    // Without its release, a holder would seem to keep its lock for all that time.
    let is_long_before_the_end = |beat: &Beat| {
        run.beats
            .last()
            .is_some_and(|last| last.at - beat.at >= MOMENT)
    };
    let is_scarce = run
        .beats
        .iter()
        .any(|beat| matches!(beat.kind, Kind::PoolWait(_)));
    let matters = |line: &Line| {
        let beat = run.beat(line);
        let is_last_act = last_acts.get(&(beat.by, beat.node)) == Some(&line.actor);
        let is_own = |other: &&Beat| other.same_actor(beat);
        let locks_next = || {
            let mut later = run.beats[line.actor + 1..].iter().filter(is_own);
            later
                .find(|later| later.exchange().is_some() || later.locking().is_some())
                .is_some_and(|next| next.locking().is_some())
        };
        let works_on = || {
            let is_work =
                |call: &Exchange| call.sort != Sort::Closing && !is_housekeeping(&call.call);
            let mut later = run.beats[line.actor + 1..].iter().filter(is_own);
            later.any(|later| {
                !matches!(later.episode, Some(Episode::Release(_)))
                    && later.exchange().is_some_and(is_work)
            })
        };
        let follows_an_error = || {
            (run.beats[..line.actor].iter().rfind(is_own))
                .is_some_and(|last| last.exchange().is_some_and(|call| call.refused))
        };
        match &beat.kind {
            Kind::Call(call) if call.reply.is_none() => beat.by.is_some() || call.is_sql(),
            Kind::Call(call) if call.call.starts_with("SUBSCRIBE redisson_") => {
                focus == Focus::Wakeups
            }
            // A BEGIN that stands alone matters only if it comes before a lock, or takes a connection.
            Kind::Call(_) if run.is_only(line, &[Sort::Opening]) => {
                is_scarce || (focus != Focus::Locks && locks_next())
            }
            Kind::LateReply(call, _)
                if call.sort == Sort::Statement && line.text.starts_with("its ") =>
            {
                call.refused || !is_last_act
            }
            Kind::Pushed(..) => focus == Focus::Wakeups,
            Kind::Locking(locking, _) => match locking.phase {
                Phase::Asleep => matches!(focus, Focus::Wakeups | Focus::Unknown),
                Phase::Releasing => {
                    focus != Focus::Data
                        || works_on()
                        || line.label.is_empty() && !is_last_act
                        || frees(run, line)
                            && (is_wanted_after(&locking.key, line.beat)
                                || is_long_before_the_end(beat))
                }
                _ => true,
            },
            Kind::Custody(shift) if shift.from.is_some() => {
                focus != Focus::Data || is_wanted_after(&shift.custody.name, line.beat)
            }
            Kind::Life(Life::Answered(Outcome::Succeeded)) => {
                focus == Focus::Unknown || line.text != Outcome::Succeeded.to_string()
            }
            Kind::Life(Life::Settled(Outcome::Succeeded)) => focus != Focus::Data,
            // The server's error, the request's failure or the breach says the same.
            Kind::Mishap(Mishap::LockTimeout | Mishap::PoolTimeout) => {
                line.actor + 1 < run.beats.len()
                    && !follows_an_error()
                    && !fails_next(run, line.actor)
            }
            _ => true,
        }
    };
    lines.retain(matters);
    lines
}

/// Whether a release did anything: it freed an entry, or it wrote to the database.
fn frees(run: Run<'_>, line: &Line) -> bool {
    line.tells
        .iter()
        .any(|nth| matches!(run.beats[*nth].kind, Kind::Custody(_)))
        || run.exchanges(line).any(|call| call.is_sql())
}

fn fails_next(run: Run<'_>, nth: usize) -> bool {
    let is_cleanup = |beat: &&Beat| {
        beat.exchange()
            .is_some_and(|call| call.sort == Sort::Closing || is_housekeeping(&call.call))
    };
    let mut own = run.beats[nth + 1..]
        .iter()
        .filter(|beat| beat.same_actor(&run.beats[nth]));
    own.find(|beat| !is_cleanup(beat))
        .is_some_and(|next| matches!(next.kind, Kind::Life(Life::Answered(Outcome::Failed(_)))))
}

/// In a story about locks, a stretch of work that met no obstacle is named and not quoted.
pub(super) fn abridge_work(run: Run<'_>, focus: Focus, lines: Vec<Line>) -> Vec<Line> {
    if !matches!(focus, Focus::Locks | Focus::Wakeups) {
        return lines;
    }
    let is_work = |line: &Line| {
        run.beat(line).by.is_some()
            && run.episode(line).is_none()
            && run.is_only(line, &[Sort::Opening, Sort::Statement, Sort::Closing])
            && !run.is_only(line, &[Sort::Opening])
            && run.exchanges(line).all(|call| call.obstacle.is_none())
    };
    let mut kept: Vec<Line> = Vec::new();
    for mut line in lines {
        if is_work(&line) {
            let continues =
                |at: &usize| is_work(&kept[*at]) && run.is_near(kept[*at].beat, line.beat);
            if let Some(at) = run.last_own(&kept, &line).filter(continues) {
                let mut earlier = kept.remove(at);
                earlier.beat = line.beat;
                earlier.absorb(line);
                line = earlier;
            }
            let mut verbs: Vec<_> = run
                .exchanges(&line)
                .filter(|call| call.sort != Sort::Opening)
                .map(|call| call.verb())
                .collect();
            verbs.dedup();
            if line.tells.len() > 1 || !run.is_only(&line, &[Sort::Closing]) {
                (line.text, line.label) = (format!("runs its {}", listed(verbs)), "SQL".to_owned());
            }
        }
        kept.push(line);
    }
    kept
}
