//! Locks that the flow lacks, or takes under too narrow a key. They are kept in a store that it has.

use std::collections::BTreeSet;

use locklab_models::servers::database::{Dialect, Verb};

use super::Proposals;
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site, variables_in};
use crate::design::scenario::Access;

/// The lock that a database has for any name.
pub(super) fn of_the_database(flow: &Flow<'_>) -> &'static str {
    match flow.dialect {
        Dialect::Mysql => "named-lock",
        Dialect::Postgresql => "advisory-lock",
    }
}

fn is_work(site: &Site) -> bool {
    site.calls_redis()
        || site.access == Access::Sends
        || ["sql", "begin", "commit"].contains(&&*site.kind)
}

/// If a routine begins with a look into Redis that may spare it all else: that read, and the step that decides.
pub(super) fn cache_check(routine: &Routine) -> Option<(usize, usize)> {
    let (read, first) = routine.main().find(|(_, site)| is_work(site))?;
    let mut later = routine.list_of(read).into_iter().filter(|nth| *nth > read);
    let decides = |nth: &usize| {
        let site = &routine.sites[*nth];
        site.has("if") && !site.has("respond") && routine.feeds(read, *nth)
    };
    let test = later
        .find(decides)
        .filter(|_| first.access == Access::ReadsRedis)?;
    Some((read, test))
}

/// Puts a lock around a routine's work. A hit in its cache stays outside, and a miss looks again inside.
fn locked(routine: &Routine, lock: &str, key: &str, edits: &mut Edits) -> Option<()> {
    let sites = &routine.sites;
    let mut work = routine
        .main()
        .filter(|(_, site)| is_work(site))
        .map(|(nth, _)| nth);
    let first = work.next()?;
    let outermost = |nth| {
        let holders = routine
            .ancestors(nth)
            .take_while(|own| !sites[*own].is_aside);
        holders.last().unwrap_or(nth)
    };
    let (first, last) = (
        outermost(first),
        outermost(work.next_back().unwrap_or(first)),
    );
    let cache = cache_check(routine).filter(|(read, _)| *read == first);
    if cache.is_some() {
        edits.note("look-again");
    }
    match cache {
        Some((read, test)) if routine.inside(test).any(|(_, site)| is_work(site)) => {
            let condition = sites[test].text("if")?;
            let is_a_miss = routine
                .inside(test)
                .any(|(nth, own)| is_work(own) && (nth == test || own.list == "then"));
            let miss = quoted(&if is_a_miss {
                condition.to_owned()
            } else {
                format!("({condition}) IS NOT TRUE")
            });
            let only_then =
                |step: &str| format!("{}, if = {miss} }}", step.trim_end_matches([' ', '}']));
            let steps = vec![only_then(lock), only_then(&sites[read].written)];
            edits.add(&sites[test].place, Edit::Before(steps));
        }
        Some((read, test)) => {
            let again = routine
                .list_of(read)
                .into_iter()
                .filter(|nth| (read..=test).contains(nth));
            let steps = [lock.to_owned()]
                .into_iter()
                .chain(again.map(|nth| sites[nth].written.clone()));
            edits.add(&sites[test].place, Edit::After(steps.collect()));
        }
        None => edits.add(&sites[first].place, Edit::Before(vec![lock.to_owned()])),
    }
    let unlock = format!("{{ unlock = {} }}", quoted(key));
    edits.add(&sites[last].place, Edit::After(vec![unlock]));
    Some(())
}

/// A key for what the flow changes: its name, and the variables by which every step tells one from another.
pub(super) fn subject(flow: &Flow<'_>) -> (String, BTreeSet<String>) {
    let is_contested = |site: &&Site| match site.table() {
        Some(table) => site.verb != Verb::Insert && flow.is_written(&table),
        None => site.kind == "redis",
    };
    let picking = |site: &Site| {
        let terms = site
            .sql
            .iter()
            .flat_map(|sql| sql.equalities())
            .map(|(_, value)| value.to_string());
        let texts = terms.chain(site.redis_key());
        BTreeSet::from_iter(texts.flat_map(|text| variables_in(&text)))
    };
    let shared = flow
        .sites()
        .filter(is_contested)
        .map(picking)
        .reduce(|all, own| &all & &own);
    let mut shared = shared.unwrap_or_default();
    shared.retain(|name| name != "n" && name != "now");
    let table = flow
        .sites()
        .filter(|site| site.writes())
        .find_map(Site::table);
    let key = flow.sites().find_map(Site::redis_key);
    let stem = key.and_then(|key| Some(key.split([':', '{']).next()?.to_owned()));
    (table.or(stem).unwrap_or("flow".to_owned()), shared)
}

fn key_of(name: &str, variables: &BTreeSet<String>) -> String {
    let parts = variables.iter().map(|own| format!(":{{{own}}}"));
    format!("lock:{name}{}", String::from_iter(parts))
}

fn added(flow: &Flow<'_>, lock: &str, is_by_key: bool) -> Proposals {
    let ((name, mut variables), mut edits) = (subject(flow), Edits::default());
    // A message that overtakes its commit is no matter for a lock.
    let sends_early = |site: &Site| {
        site.transaction.is_some() && !site.is_aside && ["publish", "async"].contains(&&*site.kind)
    };
    if is_by_key && variables.is_empty()
        || flow
            .sites()
            .any(|site| site.has("lock") || sends_early(site))
    {
        return Vec::new();
    }
    variables.retain(|_| is_by_key);
    let key = key_of(&name, &variables);
    let step = format!(
        r#"{{ lock = "{lock}", key = {}, wait = "10s" }}"#,
        quoted(&key)
    );
    for routine in &flow.routines {
        locked(routine, &step, &key, &mut edits);
    }
    let place = if lock.starts_with("redis") {
        "Redis"
    } else {
        "the database"
    };
    let what = match is_by_key {
        true => format!(
            "run the requests for one {} one at a time, under a lock in {place}",
            Vec::from_iter(variables).join(" and ")
        ),
        false => format!("run all requests one at a time, under a lock in {place}"),
    };
    vec![(what, edits)]
}

fn in_the_database(flow: &Flow<'_>, is_by_key: bool) -> Proposals {
    match flow.uses_sql() {
        true => added(flow, of_the_database(flow), is_by_key),
        false => Vec::new(),
    }
}

fn in_redis(flow: &Flow<'_>, is_by_key: bool) -> Proposals {
    match flow.sites().any(Site::calls_redis) {
        true => added(flow, "redisson-watchdog", is_by_key),
        false => Vec::new(),
    }
}

pub(super) fn by_key_in_the_database(flow: &Flow<'_>) -> Proposals {
    in_the_database(flow, true)
}

pub(super) fn by_key_in_redis(flow: &Flow<'_>) -> Proposals {
    in_redis(flow, true)
}

pub(super) fn for_all_in_the_database(flow: &Flow<'_>) -> Proposals {
    in_the_database(flow, false)
}

pub(super) fn for_all_in_redis(flow: &Flow<'_>) -> Proposals {
    in_redis(flow, false)
}

/// A lock keeps out only those who take it.
pub(super) fn taken_everywhere(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for lock in flow
        .sites()
        .filter(|site| site.has("lock") && !site.has("into") && !site.has("if"))
    {
        let (key, mut edits) = (lock.text("key").unwrap_or_default(), Edits::default());
        let lacks_it = |routine: &&Routine| {
            routine.sites.iter().any(Site::acts)
                && !routine.sites.iter().any(|site| site.has("lock"))
        };
        for routine in flow.routines.iter().filter(lacks_it) {
            locked(routine, &lock.written, key, &mut edits);
        }
        proposals.push((
            format!("take the lock {key} wherever its data are changed"),
            edits,
        ));
    }
    proposals
}

/// Requests that change one thing must lock one key.
pub(super) fn wider(flow: &Flow<'_>) -> Proposals {
    let ((name, variables), mut edits) = (subject(flow), Edits::default());
    let keys: BTreeSet<_> = (flow
        .sites()
        .filter(|site| site.has("lock"))
        .filter_map(|site| site.text("key")))
    .collect();
    let is_too_narrow = |key: &&str| {
        variables_in(&key.replace(':', " "))
            .iter()
            .any(|own| !variables.contains(own))
    };
    let takes_one =
        |routine: &Routine| routine.sites.iter().filter(|site| site.has("lock")).count() <= 1;
    let key = key_of(&name, &variables);
    if flow.routines.iter().all(takes_one) && (keys.len() > 1 || keys.iter().any(is_too_narrow)) {
        for site in flow.sites() {
            match site.kind.as_str() {
                "lock" => edits.add(&site.place, Edit::Set("key", quoted(&key))),
                "unlock" => edits.add(&site.place, Edit::Set("unlock", quoted(&key))),
                _ => {}
            }
        }
    }
    vec![(format!("lock {key}, which all rivals share"), edits)]
}
