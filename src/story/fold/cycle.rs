//! Requests that wait for each other at the end of a run, in a deadlock that no server can see.

use std::collections::BTreeMap;

use locklab_models::notes::Phase;
use locklab_sim::RequestId;

use crate::base::text::listed;
use crate::story::lock_state::{Interval, Stance};
use crate::story::trace::{Kind, TraceEvent};
use crate::story::words;

/// Each request with what it waits for. The next one has that, and the first has the last's.
pub(in crate::story) struct Cycle(Vec<(RequestId, String)>);

/// For each live request that still waits: who is in its way, and with what.
fn waits(
    events: &[TraceEvent],
    intervals: &[Interval],
) -> BTreeMap<RequestId, (RequestId, String)> {
    let (mut locks, mut calls) = (BTreeMap::new(), BTreeMap::new());
    for event in events {
        match (&event.kind, event.by) {
            (Kind::Locking(locking, _), Some(by)) => match locking.phase {
                Phase::Wanted { .. } => drop(locks.insert(by, &locking.key)),
                Phase::Won { .. } | Phase::Missed => drop(locks.remove(&by)),
                _ => {}
            },
            (Kind::Call(call) | Kind::LateReply(call, _), Some(by)) => {
                calls.insert(by, call.wait.as_ref().filter(|_| call.reply.is_none()));
            }
            (Kind::Answered(_, false) | Kind::Settled(_), Some(by)) => drop(calls.remove(&by)),
            (Kind::Struck(strike, _, dead), _) if words::kills(*strike) => {
                locks.retain(|by, _| !dead.contains(by));
                calls.retain(|by, _| !dead.contains(by));
            }
            _ => {}
        }
    }
    let for_servers = calls.into_iter().filter_map(|(by, wait)| {
        let held = wait?.held.as_ref().unwrap_or(&wait?.wanted);
        Some((by, (wait?.blocker_request?, held.to_string())))
    });
    let for_locks = locks.into_iter().filter_map(|(by, key)| {
        let holders = (intervals.iter())
            .filter(|own| own.stance == Stance::Believes && own.key == *key && own.to.is_none());
        let holder = holders.min_by_key(|holder| holder.request == by)?;
        Some((by, (holder.request, key.to_string())))
    });
    for_servers.chain(for_locks).collect()
}

impl Cycle {
    /// `events` are all of a run that has ended.
    pub fn find(events: &[TraceEvent], intervals: &[Interval]) -> Option<Cycle> {
        let waits = waits(events, intervals);
        waits.keys().find_map(|first| {
            let (mut cycle, mut waiter) = (Vec::new(), *first);
            while cycle.len() < waits.len() {
                let (holder, what) = waits.get(&waiter)?;
                cycle.push((waiter, what.clone()));
                if holder == first {
                    return Some(Cycle(cycle));
                }
                waiter = *holder;
            }
            None
        })
    }

    /// As `A and B wait for each other`.
    pub fn who(&self) -> String {
        match &self.0[..] {
            [(only, _)] => format!("{only} waits for itself"),
            all => format!(
                "{} wait for each other",
                listed(all.iter().map(|(by, _)| by))
            ),
        }
    }

    /// The same, with each wait.
    pub fn clause(&self) -> String {
        let holders = self.0.iter().cycle().skip(1);
        let waits = (self.0.iter().zip(holders)).map(|((waiter, what), (holder, _))| {
            format!("{waiter} waits for {what}, which {holder} has")
        });
        format!(
            "{} in a deadlock: {}",
            self.who(),
            Vec::from_iter(waits).join("; ")
        )
    }
}
