//! Redis commands that check and change in one step, and ones that undo another.

use super::{Proposals, exits};
use crate::advice::fix::draft::{Edit, Edits, quoted, word_list};
use crate::advice::fix::sites::{Flow, Routine, Site, variables_in};
use crate::design::scenario::Access;

fn has_option(words: &[String], options: &[&str]) -> bool {
    let is_one = |word: &String| options.iter().any(|own| word.eq_ignore_ascii_case(own));
    words.iter().skip(3).any(is_one)
}

/// Each read of a key, with each later write of that key.
fn pairs<'f>(flow: &'f Flow<'_>) -> impl Iterator<Item = (&'f Routine, usize, usize)> {
    let reads = flow
        .main()
        .filter(|(.., site)| site.access == Access::ReadsRedis);
    reads.flat_map(|(routine, read, site)| {
        let writes_it = move |(nth, own): &(usize, &Site)| {
            *nth > read && own.access == Access::WritesRedis && own.redis_key() == site.redis_key()
        };
        (routine.main().filter(writes_it)).map(move |(write, _)| (routine, read, write))
    })
}

pub(super) fn increment(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, read, write) in pairs(flow) {
        let (variable, write) = (routine.sites[read].text("into"), &routine.sites[write]);
        let mut words = write.words();
        let (command, value) = match (write.command().as_str(), words.len()) {
            ("SET", 3) => ("INCRBY", 2),
            ("HSET", 4) => ("HINCRBY", 3),
            _ => continue,
        };
        let sum = words[value].trim_matches(['{', '}']).replace(' ', "");
        let by = variable.and_then(|variable| {
            let zeroed = ["COALESCE", "IFNULL"].map(|call| format!("{call}({variable},0)"));
            let mut names = zeroed.iter().map(String::as_str).chain([variable]);
            names.find_map(|name| sum.strip_prefix(name))
        });
        let Some(by) = by.filter(|by| by.starts_with(['+', '-'])) else {
            continue;
        };
        words[0] = command.to_owned();
        words[value] = match by.parse::<i64>() {
            Ok(number) => number.to_string(),
            Err(_) => format!(
                "{{{}}}",
                by.strip_prefix('+')
                    .map_or(format!("0 {by}"), str::to_owned)
            ),
        };
        let edits = Edits::default().with(&write.place, Edit::Set("redis", word_list(&words)));
        proposals.push((format!("change {} with {command}", words[1]), edits));
    }
    proposals
}

/// The write that follows a check says itself whether it was the first.
pub(super) fn claim(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, read, write) in pairs(flow) {
        let (sites, site) = (&routine.sites, &routine.sites[write]);
        let (mut words, claimed) = (site.words(), flow.fresh("claimed"));
        let mut tests = [format!(":{claimed} > 0"), format!(":{claimed} = 0")];
        match site.command().as_str() {
            _ if site.has("into") => continue,
            "SET"
                if !has_option(&words, &["NX", "XX"]) && !routine.feeds(read, write)
                    || site.has("if") && site.command() == "SET" =>
            {
                words.insert(3, "NX".to_owned());
                tests = [
                    format!(":{claimed} IS NOT NULL"),
                    format!(":{claimed} IS NULL"),
                ];
            }
            "SETEX" | "PSETEX" if words.len() == 4 => {
                let unit = if site.command() == "SETEX" {
                    "EX"
                } else {
                    "PX"
                };
                words = ["SET", &words[1], &words[3], "NX", unit, &words[2]]
                    .map(str::to_owned)
                    .to_vec();
                tests = [
                    format!(":{claimed} IS NOT NULL"),
                    format!(":{claimed} IS NULL"),
                ];
            }
            "HSET" if words.len() == 4 => words[0] = "HSETNX".to_owned(),
            "SADD" | "DEL" | "UNLINK" | "SREM" | "ZREM" | "HDEL" | "LREM" => {}
            _ => continue,
        }
        let command = if words[0].eq_ignore_ascii_case("SET") {
            "SET NX".to_owned()
        } else {
            words[0].to_uppercase()
        };
        let what = format!(
            "let the reply of {command} on {} decide who goes on",
            words[1]
        );
        let mut edits = Edits::default()
            .with(&site.place, Edit::Set("redis", word_list(&words)))
            .with(&site.place, Edit::Set("into", quoted(&claimed)));
        // What only the winner may do must come after the claim.
        let acts = |nth: &usize| *nth > read && routine.inside(*nth).any(|(_, own)| own.acts());
        let first = routine
            .list_of(write)
            .into_iter()
            .find(acts)
            .unwrap_or(write);
        let check = routine.checks(read, write).next_back();
        if first < write {
            let step = format!(
                "{{ redis = {}, into = {} }}",
                word_list(&words),
                quoted(&claimed)
            );
            edits = Edits::default().with(&site.place, Edit::Remove);
            edits.add(&sites[first].place, Edit::Before(vec![step]));
            exits::admit_the_winner(
                routine,
                (first, write),
                check,
                (&tests[0], &tests[1]),
                &mut edits,
            );
            proposals.push((format!("{what}, before the work"), edits));
        } else {
            exits::stop_the_loser(routine, write, check, (&tests[0], &tests[1]), &mut edits);
            proposals.push((what, edits));
        }
    }
    proposals
}

/// The command that does what these two do, and the steps that must follow it.
fn joined(
    flow: &Flow<'_>,
    first: &Site,
    second: &Site,
) -> Option<(Vec<String>, String, Vec<String>)> {
    let (mut words, later) = (first.words(), second.words());
    let mut into = first.text("into").map(str::to_owned);
    let mut after = Vec::new();
    match (
        first.command().as_str(),
        second.command().as_str(),
        later.len(),
    ) {
        ("GET", "DEL" | "UNLINK", 2) => words[0] = "GETDEL".to_owned(),
        (command @ ("SET" | "SETNX"), expiry @ ("EXPIRE" | "PEXPIRE"), 3) => {
            if command == "SETNX" {
                words[0] = "SET".to_owned();
                words.push("NX".to_owned());
                // SET answers OK or nil, where SETNX answers 1 or 0.
                let reply = flow.fresh("reply");
                if let Some(old) = into.replace(reply.clone()) {
                    let value = quoted(&format!(":{reply} IS NOT NULL"));
                    after.push(format!("{{ set = {{ {old} = {value} }} }}"));
                }
            }
            let unit = if expiry == "EXPIRE" { "EX" } else { "PX" };
            words.extend([unit.to_owned(), later[2].clone()]);
        }
        _ => return None,
    }
    Some((words, into.unwrap_or_default(), after))
}

/// Redis has one command for some pairs.
pub(super) fn in_one_command(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, nth, first) in flow.main().filter(|(.., site)| site.kind == "redis") {
        let is_on_its_key =
            |(own, site): &(usize, &Site)| *own > nth && site.redis_key() == first.redis_key();
        let Some((_, second)) = routine
            .main()
            .find(is_on_its_key)
            .filter(|own| !own.1.has("into"))
        else {
            continue;
        };
        if let Some((words, into, after)) = joined(flow, first, second) {
            let mut edits = Edits::default()
                .with(&first.place, Edit::Set("redis", word_list(&words)))
                .with(&second.place, Edit::Remove);
            if !after.is_empty() {
                edits.add(&first.place, Edit::Set("into", quoted(&into)));
                edits.add(&first.place, Edit::After(after));
            }
            let (one, other) = (first.command(), second.command());
            proposals.push((
                format!(
                    "make the {one} and the {other} of {} one {}",
                    words[1], words[0]
                ),
                edits,
            ));
        }
    }
    proposals
}

/// Each lock of the flow's own making: a SET NX, and the DELs of its key.
fn own_locks<'f>(flow: &'f Flow<'_>) -> impl Iterator<Item = (&'f Site, Vec<&'f Site>)> {
    flow.main().filter_map(|(routine, nth, site)| {
        let takes = site.command() == "SETNX"
            || site.command() == "SET" && has_option(&site.words(), &["NX"]);
        let frees = |own: &&Site| own.command() == "DEL" && own.words()[1..] == site.words()[1..2];
        let later = routine.sites[nth..].iter().filter(|_| takes);
        let releases: Vec<_> = later.filter(frees).collect();
        (!releases.is_empty()).then_some((site, releases))
    })
}

pub(super) fn expiry(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for (site, _) in own_locks(flow).filter(|(site, _)| site.command() == "SET") {
        let mut words = site.words();
        if !has_option(&words, &["EX", "PX", "EXAT", "PXAT"]) {
            words.extend(["EX", "30"].map(str::to_owned));
            edits.add(&site.place, Edit::Set("redis", word_list(&words)));
        }
    }
    vec![(
        "give the key that stands for a lock an expiry".to_owned(),
        edits,
    )]
}

pub(super) fn owner_checked(flow: &Flow<'_>) -> Proposals {
    const RELEASE: &str =
        "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
    let mut edits = Edits::default();
    for (site, releases) in own_locks(flow) {
        let mut words = site.words();
        if variables_in(&words[2]).is_empty() {
            words[2] = "{n}".to_owned();
            edits.add(&site.place, Edit::Set("redis", word_list(&words)));
        }
        for release in releases {
            let only_if = release
                .text("if")
                .map(|own| format!(", if = {}", quoted(own)));
            let (keys, args) = (word_list(&words[1..2]), word_list(&words[2..3]));
            let (script, only_if) = (quoted(RELEASE), only_if.unwrap_or_default());
            let step = format!("{{ lua = {script}, keys = {keys}, args = {args}{only_if} }}");
            edits.add(&release.place, Edit::Before(vec![step]));
            edits.add(&release.place, Edit::Remove);
        }
    }
    vec![(
        "delete the lock's key only if it still has this request's token".to_owned(),
        edits,
    )]
}

pub(super) fn compensate(flow: &Flow<'_>) -> Proposals {
    const OPPOSITES: [(&str, &str); 5] = [
        ("DECR", "INCR"),
        ("INCR", "DECR"),
        ("DECRBY", "INCRBY"),
        ("INCRBY", "DECRBY"),
        ("SADD", "SREM"),
    ];
    let mut proposals = Vec::new();
    for (routine, nth, site) in flow.main() {
        let (mut words, command) = (site.words(), site.command());
        match OPPOSITES.iter().find(|(own, _)| *own == command) {
            Some((_, opposite)) => words[0] = opposite.to_string(),
            None if command == "SET" && has_option(&words, &["NX"]) => {
                words = vec!["DEL".to_owned(), words[1].clone()]
            }
            None => continue,
        }
        let sites = &routine.sites;
        // A number that is handed on is an id, which must never be given twice.
        let stores_it = |(own, site): (usize, &Site)| {
            site.acts() && site.dataflow.tests.is_empty() && routine.feeds(nth, own)
        };
        if routine.all().any(stores_it) {
            continue;
        }
        let tests_the_reply =
            |own: &usize| !sites[*own].dataflow.tests.is_empty() && routine.feeds(nth, *own);
        let rest = routine.list_of(nth).into_iter().filter(|own| *own > nth);
        let rest: Vec<_> = rest.skip_while(tests_the_reply).collect();
        let acts = |own: &usize| {
            routine
                .inside(*own)
                .any(|(_, site)| site.writes() || site.sends())
        };
        if let (Some(first), Some(last), true) = (rest.first(), rest.last(), rest.iter().any(acts))
        {
            let undo = word_list(&words);
            let wrap = Edit::Wrap {
                last: sites[*last].place.nth,
                step: format!(
                    "{{ try = [], catch = {{ any = [{{ redis = {undo} }}, {{ rethrow = true }}] }} }}"
                ),
                key: "try",
            };
            let what = format!("undo the {command} if what follows it fails");
            proposals.push((what, Edits::default().with(&sites[*first].place, wrap)));
        }
    }
    proposals
}
