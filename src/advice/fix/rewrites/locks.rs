//! Where a lock is taken and released, and which lock it is.

use super::{Proposals, new_locks, reads};
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site};

/// Each lock that has a known flaw, and the nearest one without it.
const SOUNDER: [(&str, &str); 10] = [
    ("setnx-then-expire", "setnx"),
    ("setnx-bare-delete", "setnx"),
    ("setnx", "redisson-watchdog"),
    ("redisson", "redisson-watchdog"),
    ("pubsub-no-recheck", "redisson"),
    ("redlock", "redlock-delayed-restart"),
    ("named-lock-shared-pool", "named-lock"),
    ("named-lock-unpinned", "named-lock"),
    ("lock-table-release-joins", "lock-table"),
    ("lock-table-release-new", "lock-table"),
];

fn locks(routine: &Routine) -> impl DoubleEndedIterator<Item = (usize, &Site)> {
    routine.main().filter(|(_, site)| site.has("lock"))
}

fn is_beside(one: &Site, other: &Site) -> bool {
    one.place.block == other.place.block
}

fn moved_outside(flow: &Flow<'_>, mut edits: Edits) -> Edits {
    for routine in &flow.routines {
        let sites = &routine.sites;
        for (_, lock) in locks(routine) {
            if let Some(begin) = lock
                .transaction
                .map(|begin| &sites[begin])
                .filter(|begin| is_beside(begin, lock))
            {
                edits.add(&lock.place, Edit::MoveBefore(begin.place.nth));
            }
            let Some(unlock) = lock.end.map(|unlock| &sites[unlock]) else {
                continue;
            };
            if let Some(commit) = unlock
                .transaction
                .and_then(|begin| sites[begin].end)
                .filter(|commit| is_beside(&sites[*commit], unlock))
            {
                edits.add(&unlock.place, Edit::MoveAfter(sites[commit].place.nth));
            }
        }
    }
    edits
}

pub(super) fn outside_the_transaction(flow: &Flow<'_>) -> Proposals {
    let what = "take the lock before the transaction begins, and release it after the commit";
    vec![(what.to_owned(), moved_outside(flow, Edits::default()))]
}

pub(super) fn before_the_reads(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for routine in &flow.routines {
        let is_plain_read =
            |(_, site): &(usize, &Site)| site.reads() && !site.is_locking() || site.has("redis");
        let takes_a_lock = |(_, site): &(usize, &Site)| site.has("lock") || site.is_locking();
        let (Some((read, _)), Some((lock, _))) = (
            routine.main().find(is_plain_read),
            routine.main().find(takes_a_lock),
        ) else {
            continue;
        };
        // A lock stays on its side of the transaction's start.
        let start = routine.sites[read]
            .transaction
            .filter(|_| routine.sites[lock].transaction.is_none())
            .unwrap_or(read);
        if let Some((start, lock)) = routine
            .siblings(start, lock)
            .filter(|(_, own)| read < lock && *own == lock)
        {
            edits.add(
                &routine.sites[lock].place,
                Edit::MoveBefore(routine.sites[start].place.nth),
            );
        }
    }
    vec![("read only once the lock is held".to_owned(), edits)]
}

pub(super) fn released_after_the_writes(flow: &Flow<'_>) -> Proposals {
    let (mut later, mut in_callback) = (Edits::default(), Edits::default());
    for routine in &flow.routines {
        let sites = &routine.sites;
        let last = routine
            .main()
            .rfind(|(_, site)| site.writes() || site.has("commit") || site.has("redis"));
        for (lock, unlock) in locks(routine).filter_map(|(_, lock)| Some((lock, lock.end?))) {
            if let Some((own, last)) = last.and_then(|(last, _)| routine.siblings(unlock, last))
                && own == unlock
                && last > unlock
            {
                later.add(&sites[unlock].place, Edit::MoveAfter(sites[last].place.nth));
                // A lock that crosses the end of its transaction is harder to write than one around it.
                later.reach += 2 * usize::from(lock.transaction.is_some());
            } else if lock.transaction.is_some() && sites[unlock].transaction.is_some() {
                let key = quoted(sites[unlock].text("unlock").unwrap_or_default());
                in_callback.add(
                    &lock.place,
                    Edit::After(vec![format!(
                        "{{ after_completion = [{{ unlock = {key} }}] }}"
                    )]),
                );
                in_callback.add(&sites[unlock].place, Edit::Remove);
            }
        }
    }
    vec![
        (
            "release the lock after the last write has been committed".to_owned(),
            later,
        ),
        (
            "release the lock when the caller's transaction has ended".to_owned(),
            in_callback.described_by("unlock-on-completion"),
        ),
    ]
}

/// Gives every step that takes `from` the lock `to`.
fn swapped(flow: &Flow<'_>, is_meant: impl Fn(&str) -> bool, to: &str) -> Edits {
    let mut edits = Edits::default();
    for site in flow
        .sites()
        .filter(|site| site.text("lock").is_some_and(&is_meant))
    {
        edits.add(&site.place, Edit::Set("lock", quoted(to)));
        if ["redisson-watchdog", "named-lock", "advisory-lock"].contains(&to) {
            edits.add(&site.place, Edit::Unset("lease"));
        } else if !site.has("lease") && to.starts_with("redisson") {
            edits.add(&site.place, Edit::Set("lease", quoted("30s")));
        }
    }
    edits
}

pub(super) fn sounder(flow: &Flow<'_>) -> Proposals {
    // A lock in the process gives way to one in a store that the flow has.
    let stores = [
        flow.uses_sql().then(|| new_locks::of_the_database(flow)),
        flow.sites()
            .any(Site::calls_redis)
            .then_some("redisson-watchdog"),
    ];
    let shared = stores.into_iter().flatten();
    let shared = shared.flat_map(|to| [("monitor", to), ("local-lock", to)]);
    let proposals = shared.chain(SOUNDER).map(|(from, to)| {
        let mut edits = swapped(flow, |own| own == from, to);
        edits.advice = match to {
            "redisson-watchdog" => Some("renewed-lock"),
            "named-lock" | "advisory-lock" => Some("session-lock"),
            "setnx" => Some("token-lock"),
            _ => None,
        };
        (format!("use the lock {to} in place of {from}"), edits)
    });
    proposals.collect()
}

pub(super) fn leased_permit(flow: &Flow<'_>) -> Proposals {
    let lacks_one = |lock: &str| lock == "redisson-semaphore";
    let edits = swapped(flow, lacks_one, "redisson-expirable-semaphore");
    vec![("give each permit a lease".to_owned(), edits)]
}

/// Double-checked locking, which keeps the requests that the first check ends away from the lock.
pub(super) fn read_again(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for routine in &flow.routines {
        let (sites, Some((lock, _))) = (&routine.sites, locks(routine).next()) else {
            continue;
        };
        let is_read = |site: &Site| site.reads() || site.calls_redis() && !site.acts();
        let Some(read) = sites[..lock].iter().position(is_read) else {
            continue;
        };
        let last = routine.tests_of(lock).pop().unwrap_or(lock);
        let earlier = routine.list_of(read).into_iter().filter(|nth| *nth >= read);
        let earlier = earlier.take_while(|nth| routine.inside(*nth).all(|(own, _)| own < lock));
        let is_of_the_check = |nth: &usize| {
            routine
                .inside(*nth)
                .all(|(_, own)| !own.acts() && !own.has("begin"))
        };
        let again = |nth: usize| match sites[nth].step.contains_key("entity") {
            true => format!(
                "{}, refresh = true }}",
                sites[nth].written.trim_end_matches([' ', '}'])
            ),
            false => sites[nth].written.clone(),
        };
        let steps: Vec<_> = earlier.take_while(is_of_the_check).map(again).collect();
        let rest = routine.list_of(lock).into_iter().filter(|nth| *nth > last);
        let rest: Vec<_> = rest
            .take_while(|nth| sites[*nth].kind != "unlock")
            .collect();
        edits.add(&sites[last].place, Edit::After(steps));
        // In the branch for a miss, the branch's own condition is the check.
        let miss = sites[lock].parent.filter(|_| sites[lock].list == "then");
        if let (Some(miss), Some(first), Some(last)) = (miss, rest.first(), rest.last()) {
            let condition = quoted(sites[miss].text("if").unwrap_or_default());
            let wrap = Edit::Wrap {
                last: sites[*last].place.nth,
                step: format!("{{ if = {condition}, then = [] }}"),
                key: "then",
            };
            edits.add(&sites[*first].place, wrap);
        }
    }
    vec![(
        "read and check again once the lock is held".to_owned(),
        edits,
    )]
}

pub(super) fn fenced(flow: &Flow<'_>) -> Proposals {
    let is_in_redis = |lock: &str| {
        ["redisson", "redlock", "setnx", "pubsub"]
            .iter()
            .any(|family| lock.starts_with(family))
            && lock != "redisson-fenced"
    };
    let is_inside = !moved_outside(flow, Edits::default()).is_empty();
    let place = if is_inside {
        "put the lock around the transaction and give it"
    } else {
        "give the lock"
    };
    let what =
        format!("{place} a fencing token, so that the database refuses a holder that has lost it");
    let swaps = [
        swapped(flow, is_in_redis, "redisson-fenced"),
        swapped(flow, |lock| lock == "zookeeper", "zookeeper-fenced")
            .described_by("fence-by-zookeeper"),
    ];
    let swaps = swaps
        .into_iter()
        .filter(|edits| !edits.is_empty() && flow.uses_sql());
    swaps
        .map(|edits| (what.clone(), moved_outside(flow, edits)))
        .collect()
}

/// The lock that the database has anyway takes the place of one that can be lost.
pub(super) fn replaced_by_row_locks(flow: &Flow<'_>) -> Proposals {
    let first = reads::row_locked_first(flow).into_iter();
    let first = first.map(|(what, edits)| (what, edits.described_by("lock-row-first")));
    replaced(flow, [reads::for_update(flow), first.collect()].concat())
}

pub(super) fn replaced_by_a_range_lock(flow: &Flow<'_>) -> Proposals {
    replaced(flow, reads::range_for_update(flow))
}

fn replaced(flow: &Flow<'_>, others: Proposals) -> Proposals {
    let is_named_lock = |site: &Site| {
        site.text("sql")
            .is_some_and(|text| text.to_lowercase().contains("_lock(") && site.table().is_none())
    };
    let mut proposals = Vec::new();
    for (what, mut edits) in others {
        let mut has_a_lock = false;
        for routine in &flow.routines {
            for (nth, site) in routine.all() {
                let tests_it = |text| {
                    routine.last_setter(nth, text, flow).is_some_and(|setter| {
                        is_named_lock(&routine.sites[setter]) || routine.sites[setter].has("lock")
                    })
                };
                if site.has("lock")
                    || site.has("unlock")
                    || is_named_lock(site)
                    || site.exit().is_some_and(tests_it)
                {
                    // A loop or a `try` that is left with no step goes too.
                    let is_only_child = |child: &usize| {
                        routine
                            .sites
                            .iter()
                            .filter(|other| other.parent == routine.sites[*child].parent)
                            .count()
                            == 1
                    };
                    let holder = routine
                        .ancestors(nth)
                        .find(|own| !is_only_child(own) || routine.sites[*own].parent.is_none());
                    edits.add(&routine.sites[holder.unwrap_or(nth)].place, Edit::Remove);
                    has_a_lock = true;
                }
            }
        }
        if has_a_lock {
            edits.note("drop-the-lock");
            proposals.push((format!("{what}, in place of the other lock"), edits));
        }
    }
    proposals
}
