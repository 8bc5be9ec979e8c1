//! Where transactions begin, how they are isolated, and whether they are tried again.

use locklab_models::servers::database::{Dialect, Verb};

use super::{Proposals, ensure_transaction};
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine};

pub(super) fn around_the_writes(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for routine in &flow.routines {
        let mut held = routine
            .main()
            .filter(|(_, site)| site.writes() || site.is_locking());
        if let (Some((first, _)), Some(_)) = (held.next(), held.next()) {
            ensure_transaction(routine, first, &mut edits);
        }
    }
    vec![("put the statements in one transaction".to_owned(), edits)]
}

pub(super) fn propagation(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for routine in &flow.routines {
        for (nth, inner) in routine
            .all()
            .filter(|(_, site)| site.has("begin"))
            .filter(|(_, site)| site.transaction.is_some() || site.list.starts_with("after_"))
        {
            let (what, propagation) =
                if routine.transactions().any(|(begin, _)| begin == nth) && !inner.is_aside {
                    (
                        "let the inner method join its caller's transaction",
                        "required",
                    )
                } else {
                    (
                        "give the inner method a transaction of its own",
                        "requires-new",
                    )
                };
            proposals.push((
                what.to_owned(),
                Edits::default().with(&inner.place, Edit::Set("begin", quoted(propagation))),
            ));
        }
    }
    proposals
}

fn isolated(flow: &Flow<'_>, level: &str) -> Edits {
    let mut edits = Edits::default();
    for routine in &flow.routines {
        for (begin, _) in routine.transactions() {
            let set = Edit::Set("isolation", quoted(level));
            edits.add(&routine.sites[begin].place, set);
        }
    }
    edits
}

pub(super) fn read_committed(flow: &Flow<'_>) -> Proposals {
    let what = "run the transactions at READ COMMITTED".to_owned();
    vec![(what, isolated(flow, "read-committed"))]
}

/// The errors by which a database ends one of two rivals.
fn conflicts(flow: &Flow<'_>) -> &'static str {
    match flow.dialect {
        Dialect::Mysql => r#""deadlock""#,
        Dialect::Postgresql => r#""serialization", "deadlock""#,
    }
}

fn retried(flow: &Flow<'_>, kinds: &str, mut edits: Edits) -> Edits {
    for (routine, nth, _) in flow.main().filter(|(.., site)| site.writes()) {
        retry_around(routine, nth, kinds, &mut edits);
    }
    edits
}

pub(super) fn serializable(flow: &Flow<'_>) -> Proposals {
    let edits = retried(flow, conflicts(flow), isolated(flow, "serializable"));
    let what = "run the transactions at SERIALIZABLE, and try them again on a conflict";
    Vec::from_iter(edits.mention("retry").then(|| (what.to_owned(), edits)))
}

/// A read-only transaction goes to a replica, if there is one.
pub(super) fn on_the_primary(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    let acts = |routine: &Routine| routine.sites.iter().any(|site| site.acts());
    for (_, _, site) in flow
        .main()
        .filter(|(routine, _, site)| site.has("read_only") && acts(routine))
    {
        edits.add(&site.place, Edit::Unset("read_only"));
    }
    vec![("read from the primary before a write".to_owned(), edits)]
}

/// Puts a retry on these kinds of error around the whole transaction of a step.
pub(super) fn retry_around(
    routine: &Routine,
    site: usize,
    kinds: &str,
    edits: &mut Edits,
) -> Option<()> {
    // With no transaction, only a routine's one write can be made again.
    let (begin, end) = match routine.sites[site].transaction {
        Some(begin) => (begin, routine.sites[begin].end?),
        None if routine.sites[..site].iter().any(|own| own.acts()) => return None,
        None => (
            (routine.sites[..site].iter().position(|own| own.reads())).unwrap_or(site),
            site,
        ),
    };
    let (first, last) = routine.siblings(begin, end)?;
    if routine
        .ancestors(begin)
        .all(|own| !routine.sites[own].has("retry"))
    {
        let step = format!(r#"{{ retry = 10, on = [{kinds}], backoff = "10ms..50ms", do = [] }}"#);
        edits.add(
            &routine.sites[first].place,
            Edit::Wrap {
                last: routine.sites[last].place.nth,
                step,
                key: "do",
            },
        );
    }
    Some(())
}

/// The deadlocks stay, and no request fails of one.
pub(super) fn outlast_deadlocks(flow: &Flow<'_>) -> Proposals {
    let mut edits = retried(flow, conflicts(flow), Edits::default());
    edits
        .tolerate
        .extend((!edits.is_empty()).then(|| "no-deadlock".to_owned()));
    vec![(
        "try the whole transaction again on a deadlock".to_owned(),
        edits,
    )]
}

pub(super) fn retry(flow: &Flow<'_>) -> Proposals {
    let mut kinds = conflicts(flow).to_owned();
    if flow.sites().any(|site| site.has("versioned")) {
        kinds.insert_str(0, r#""optimistic", "#);
    }
    let retry = |what: &str, kinds: &str| {
        let what = format!("try the whole transaction again on {what}");
        (what, retried(flow, kinds, Edits::default()))
    };
    let mut proposals = vec![retry("a conflict", &kinds)];
    if flow.sites().any(|site| site.verb == Verb::Insert) {
        let (what, edits) = retry("a duplicate key", r#""duplicate-key""#);
        proposals.push((what, edits.described_by("retry-duplicate")));
    }
    proposals
}
