//! A first sentence for each event that may need one.

use std::collections::BTreeSet;

use locklab_models::clients::Isolation;
use locklab_models::custody::Change;
use locklab_models::flow::Origin;
use locklab_models::notes::{Hazard, Outcome, Phase, Works};
use locklab_sim::{CallResult, CallRole, ConnId, InjectedFault, RequestId, Wait};

use super::{Line, Mark, Trace};
use crate::base::text::listed;
use crate::story::construct::Construct;
use crate::story::exchange::Exchange;
use crate::story::trace::{CustodyChange, Grant, Kind, Recovery, TraceEvent};
use crate::story::words;

/// Follows a call that arrived after its sender had been stopped.
pub(super) const OVERTAKEN: &str = " (it was already on its way)";

/// A line for each event from `first` on that is worth one.
pub(super) fn all(trace: Trace<'_>, first: usize) -> Vec<Line> {
    let line = |(nth, event): (usize, &TraceEvent)| {
        let (peers, label) = match (&event.kind, event.exchange()) {
            (_, Some(exchange)) => match exchange.construct {
                Some(Construct::Script(_)) => (vec![exchange.server], "script"),
                Some(Construct::Effect(_)) => (Vec::new(), "effect"),
                _ => (vec![exchange.server], exchange.verb.as_str()),
            },
            (Kind::Introduced(introduced), _) => match introduced.origin {
                Origin::Message => (Vec::new(), "message"),
                Origin::AsyncStep => (Vec::new(), "async"),
                Origin::Caller | Origin::Timer => (Vec::new(), ""),
            },
            (Kind::Pushed(process, _), _) => (vec![*process], "message"),
            _ => (Vec::new(), ""),
        };
        Some(Line {
            place: nth,
            subject: nth,
            tells: vec![nth],
            text: sentence(trace, nth)?,
            mark: match event.kind {
                Kind::Struck(..) => Mark::Fault,
                Kind::Custody(_) => Mark::Loss,
                Kind::Dropped(..) => Mark::Cause,
                _ => Mark::Plain,
            },
            peers,
            label: label.to_owned(),
        })
    };
    trace
        .events
        .iter()
        .enumerate()
        .skip(first)
        .filter_map(line)
        .collect()
}

fn sentence(trace: Trace<'_>, nth: usize) -> Option<String> {
    let event = &trace.events[nth];
    Some(match &event.kind {
        // A consumer's own first line tells of the message.
        Kind::Call(call) | Kind::LateReply(call, _)
            if call.role == CallRole::Housekeeping || call.construct == Some(Construct::Poll) =>
        {
            return None;
        }
        Kind::Call(call) if call.overtaken => quote(trace, nth) + OVERTAKEN,
        Kind::Call(_) => quote(trace, nth),
        Kind::LateReply(call, _) => format!("its {} ends -> {}", call.verb, call.reply.as_ref()?),
        Kind::Pushed(process, message) => format!("sends {} {message}", trace.setup.name(*process)),
        Kind::Locking(locking, grant) => match (&locking.phase, grant) {
            (Phase::Won { .. }, Grant::NotKept) => format!(
                "believes that it has won {}, which it does not hold",
                locking.key
            ),
            (Phase::Won { .. }, Grant::SharedWith(owner)) => {
                let last_call = trace.events[..nth]
                    .iter()
                    .filter(|call| call.same_actor(event))
                    .filter_map(TraceEvent::exchange)
                    .next_back();
                let shared = if last_call.is_some_and(|call| call.is_sql()) {
                    "connection"
                } else {
                    "thread"
                };
                format!("{locking} too, since its {shared} still holds it for {owner}")
            }
            (Phase::Won { .. } | Phase::Asleep | Phase::Releasing, _) => locking.to_string(),
            (Phase::Wanted { entry, .. }, _) => {
                let holder = holder_in_the_process(trace, nth, entry)?;
                format!("waits for {entry}, which {holder} holds")
            }
            _ => return None,
        },
        Kind::Custody(change) => return change.is_loss().then(|| loss(change)),
        Kind::Answered(Outcome::Succeeded, true) => {
            "is told that it succeeded; its work is queued".to_owned()
        }
        Kind::Answered(outcome, _) => ending(outcome),
        Kind::Settled(outcome) => format!("its queued work {}", ending(outcome)),
        Kind::Introduced(introduced) => introduced.text.clone(),
        Kind::Caught(error, recovery) => match (recovery, follows_its_error(trace, nth)) {
            (Recovery::Catch, true) => "catches that error".to_owned(),
            (Recovery::Catch, false) => format!("catches an error: {error}"),
            (Recovery::Retry, true) => "tries again".to_owned(),
            (Recovery::Retry, false) => format!("tries again after an error: {error}"),
            (Recovery::SameMessage, true) => "the message is tried again".to_owned(),
            (Recovery::SameMessage, false) => {
                format!("the message is tried again after an error: {error}")
            }
        },
        Kind::IgnoredLevel(named, level) => {
            let why = match level {
                Some(level) => format!(
                    "joins its open transaction, which is at {}",
                    level.name().replace('-', " ")
                ),
                None => "starts no transaction".to_owned(),
            };
            format!("{why}, so {}", ignored(*named))
        }
        Kind::Hazard(Hazard::Deadlock) => return None,
        Kind::Hazard(hazard @ Hazard::LockTimeout) => {
            match trace.before(nth).and_then(TraceEvent::locking) {
                Some(missed) if missed.phase == Phase::Missed => format!("{hazard} {}", missed.key),
                _ => hazard.to_string(),
            }
        }
        Kind::Hazard(hazard) => hazard.to_string(),
        Kind::PoolWait(borrowers) => pool_wait(event.by, borrowers),
        Kind::Works(length) => Works(*length).to_string(),
        Kind::Deadlocked(waiter, wait) => deadlocked(*waiter, wait),
        Kind::Said(text) | Kind::Incident(text) | Kind::Dropped(_, text) => text.clone(),
        Kind::Struck(strike, end, inside) => {
            words::struck(*strike, end.map(|end| end - event.at), inside, trace.setup)
        }
        Kind::Healed(strike, _) => words::healed(*strike)?.to_owned(),
    })
}

pub(super) fn ignored(level: Isolation) -> String {
    format!("its isolation = \"{}\" is ignored", level.name())
}

fn deadlocked(waiter: Option<RequestId>, wait: &Wait) -> String {
    let name = |by: Option<RequestId>| by.map_or("background work".to_owned(), |by| by.to_string());
    let (waiter, blocker, wanted) = (name(waiter), name(wait.blocker_request), &wait.wanted);
    match &wait.held {
        Some(held) if held == wanted => {
            format!("deadlock: {waiter} waits for {wanted}, which {blocker} has")
        }
        Some(held) => format!("deadlock: {waiter} waits for {wanted}, and {blocker} has {held}"),
        None => format!("deadlock: {waiter} waits for {wanted}, behind {blocker} in the queue"),
    }
}

fn ending(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Unknown(error) => format!("fails, and may be half done: {error}"),
        _ => outcome.to_string(),
    }
}

/// Whether the request's last line already tells of the error that it catches at `nth`.
fn follows_its_error(trace: Trace<'_>, nth: usize) -> bool {
    let is_told = |event: &&TraceEvent| {
        event.same_actor(&trace.events[nth])
            && (event.exchange()).is_none_or(|call| call.construct != Some(Construct::Poll))
    };
    trace.events[..nth]
        .iter()
        .rfind(is_told)
        .is_some_and(|before| match &before.kind {
            Kind::Struck(InjectedFault::Throw(_), ..) => true,
            _ => before.exchange().is_some_and(Exchange::has_failed),
        })
}

/// The other request that has a lock of the process's own, when one asks for it at `nth`.
fn holder_in_the_process(trace: Trace<'_>, nth: usize, entry: &str) -> Option<RequestId> {
    let asks = &trace.events[nth];
    let here = trace.events[..nth]
        .iter()
        .filter(|event| event.node == asks.node);
    let last = here
        .filter_map(TraceEvent::custody)
        .rfind(|change| change.custody.name == entry)?;
    let has_died = trace.events[..nth].iter().any(|event| match &event.kind {
        Kind::Struck(strike, _, inside) => {
            words::kills(*strike)
                && inside
                    .iter()
                    .any(|dead| last.custody.change == Change::Taken(Some(*dead)))
        }
        _ => false,
    });
    match last.custody.change {
        Change::Taken(holder) if holder != asks.by && !has_died => holder,
        _ => None,
    }
}

/// A flow's step, in the flow's words.
fn construct(trace: Trace<'_>, nth: usize, call: &Exchange) -> Option<String> {
    let reply = call.reply.as_ref()?;
    let refusal = if call.is_done() {
        String::new()
    } else {
        format!(" -> {reply}")
    };
    Some(match call.construct.as_ref()? {
        // A lock's own script is explained by the line that tells who has the lock.
        Construct::Script(about) => {
            let inside = call
                .inside
                .as_ref()
                .filter(|_| trace.events[nth].operation.is_none());
            match inside.and_then(|inside| inside.told([trace.judged_keys, trace.raced_keys])) {
                Some(inside) => format!("runs {about} -> {reply} [in it: {inside}]"),
                None => format!("runs {about} -> {reply}"),
            }
        }
        Construct::Publish(record) => format!("publishes a message to {record}{refusal}"),
        Construct::Acknowledge => format!("acknowledges the message{refusal}"),
        Construct::Effect(about) => {
            let earlier = trace.events[..nth].iter().find_map(|event| {
                let same = event
                    .exchange()
                    .filter(|other| other.construct == call.construct);
                same.and(event.by)
            });
            let again = earlier.map(|first| format!(", as {first} did before"));
            format!(
                "causes the outside effect {about}{}",
                again.unwrap_or_default()
            )
        }
        Construct::Poll => return None,
    })
}

/// The request for which a connection already had the named lock that it is granted at `nth`. A lock
/// step says so in its own words.
fn earlier_owner(trace: Trace<'_>, nth: usize, call: &Exchange) -> Option<RequestId> {
    let event = &trace.events[nth];
    let is_its_last = |earlier: &&TraceEvent| {
        earlier.exchange().is_some_and(|other| {
            (other.conn, other.role) == (call.conn, CallRole::NamedLock) && other.reply.is_some()
        })
    };
    let earlier = trace.events[..nth].iter().rfind(is_its_last)?;
    let is_granted_again = call.verb == "GET_LOCK"
        && event.operation.is_none()
        && earlier
            .exchange()
            .is_some_and(|other| other.call == call.call && other.is_done());
    earlier
        .by
        .filter(|_| is_granted_again && earlier.by != event.by)
}

/// The call at `nth`, with its reply.
pub(super) fn quote(trace: Trace<'_>, nth: usize) -> String {
    use CallResult::{Denied, Done, StillHeld};
    let exchange = trace.events[nth].exchange().expect("only calls are quoted");
    if let Some(told) = construct(trace, nth, exchange) {
        return told;
    }
    let mut call = words::one_line(&exchange.call);
    if exchange.role == CallRole::NamedLock {
        call += &format!(" on connection {}", connection_number(trace, exchange.conn));
    }
    let Some((reply, result)) = exchange.reply.as_ref().zip(exchange.result) else {
        let why = exchange.wait.as_ref().map(|wait| match &wait.held {
            Some(held) => format!(", which has {held}"),
            None => format!(", to get {}", wait.wanted),
        });
        return format!(
            "{call} -> waits for {}{}",
            blocker(trace, nth),
            why.unwrap_or_default()
        );
    };
    let key = exchange.keys.first().map_or("", String::as_str);
    match (exchange.role, result) {
        (CallRole::Begin | CallRole::Commit | CallRole::Rollback | CallRole::Savepoint, Done) => {
            call
        }
        (CallRole::Acquire, Done) => format!("is granted {key}, and does not know it yet"),
        (CallRole::Acquire, Denied) => match exchange.rival {
            Some(rival) => format!("finds {key} taken by {rival}"),
            None => format!("finds {key} taken"),
        },
        (CallRole::Release, Done) => format!("frees {key}"),
        (CallRole::Release, StillHeld) => format!("leaves {key} once, and still holds it"),
        (CallRole::Release, Denied) => format!("cannot free {key}, which it no longer holds"),
        (CallRole::NamedLock, Done) if let Some(owner) = earlier_owner(trace, nth, exchange) => {
            format!("{call} -> {reply}, since that connection still holds it for {owner}")
        }
        (CallRole::Renew, Done) => format!("renews {key}"),
        (CallRole::Renew, Denied) => format!("cannot renew {key}, which is lost"),
        _ => match &exchange.fresher {
            Some(fresher) => {
                format!("{call} -> {reply} in its old snapshot; by now it is {fresher}")
            }
            None => format!("{call} -> {reply}"),
        },
    }
}

/// What the call at `asked` waits for.
pub(super) fn blocker(trace: Trace<'_>, asked: usize) -> String {
    let event = &trace.events[asked];
    let call = event.exchange().expect("only calls wait");
    let Some(wait) = &call.wait else {
        return match call.role {
            CallRole::Receive => "a message".to_owned(),
            _ if call.is_redis() && !call.keys.is_empty() => {
                format!("something to be added to {}", listed(&call.keys))
            }
            _ => format!("{}'s answer", trace.setup.name(call.server)),
        };
    };
    // A transaction is suspended if its request cannot go on with it until this call is answered.
    let meanwhile = trace.events[asked + 1..]
        .iter()
        .filter_map(TraceEvent::exchange);
    let mut meanwhile = meanwhile.take_while(|later| later.conn != call.conn);
    let is_suspended =
        wait.blocker.client == event.node && meanwhile.all(|later| later.conn != wait.blocker);
    match wait.blocker_request {
        None => format!(
            "background work on {}",
            trace.setup.name(wait.blocker.client)
        ),
        Some(other) if Some(other) != event.by => other.to_string(),
        Some(_) if is_suspended && call.role != CallRole::NamedLock => {
            "its own suspended transaction".to_owned()
        }
        Some(_) => "another connection of its own".to_owned(),
    }
}

/// Counts from 1, in the order in which connections first touch a named lock.
fn connection_number(trace: Trace<'_>, conn: ConnId) -> usize {
    let exchanges = trace.events.iter().filter_map(TraceEvent::exchange);
    let users = exchanges
        .filter(|other| other.role == CallRole::NamedLock)
        .map(|other| other.conn);
    users
        .take_while(|other| *other != conn)
        .collect::<BTreeSet<_>>()
        .len()
        + 1
}

pub(super) fn loss(change: &CustodyChange) -> String {
    let custody = &change.custody;
    match change.from {
        Some(holder) if change.unaware => format!("{custody} while {holder} is still inside"),
        Some(holder) => format!("{holder}'s {custody}"),
        None => custody.to_string(),
    }
}

fn pool_wait(waiter: Option<RequestId>, borrowers: &[RequestId]) -> String {
    let name = |borrower: &RequestId| {
        let itself = if Some(*borrower) == waiter {
            " itself"
        } else {
            ""
        };
        format!("{borrower}{itself}")
    };
    let names = listed(BTreeSet::from_iter(borrowers).into_iter().map(name));
    let by = if names.is_empty() { "" } else { ", by " };
    format!("waits for a connection: all are in use{by}{names}")
}
