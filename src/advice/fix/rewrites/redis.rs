//! Redis commands that check and change in one step, and ones that undo another.

use locklab_models::servers::database::Value;

use super::{Proposals, exits, gates};
use crate::advice::fix::draft::{Edit, Edits, quoted, word_list};
use crate::advice::fix::sites::{Flow, Routine, Site, plain, variables_in};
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

/// The steps that take a value of this one, other than by way of a `set`.
fn users(routine: &Routine, source: usize) -> Vec<usize> {
    let is_direct = |nth: &usize| {
        let between = &routine.sites[source + 1..*nth];
        let own = &routine.sites[source].dataflow.sets;
        routine.sites[*nth].takes_from(&routine.sites[source])
            && !between
                .iter()
                .any(|site| site.dataflow.sets.iter().any(|set| own.contains(set)))
    };
    (source + 1..routine.sites.len())
        .filter(is_direct)
        .collect()
}

/// What an expression adds to a variable, as a word of a command.
fn amount(sum: &str, variable: &str) -> Option<String> {
    let sum = sum.trim_matches(['{', '}']).replace([' ', ':'], "");
    let zeroed = ["COALESCE", "IFNULL"].map(|call| format!("{call}({variable},0)"));
    let mut names = zeroed.iter().map(String::as_str).chain([variable]);
    let by = names
        .find_map(|name| sum.strip_prefix(name))
        .filter(|by| by.starts_with(['+', '-']))?;
    Some(match (by.parse::<i64>(), by.strip_prefix('+')) {
        (Ok(number), _) => number.to_string(),
        (_, Some(more)) => format!("{{{more}}}"),
        (_, None) => format!("{{0 {by}}}"),
    })
}

fn incremented(routine: &Routine, read: usize, write: usize) -> Option<(String, Edits)> {
    let (sites, site, mut edits) = (&routine.sites, &routine.sites[write], Edits::default());
    let (old, mut words) = (sites[read].text("into")?, site.words());
    let (command, value, expiry) = match (site.command().as_str(), words.len()) {
        ("SET", 3) => ("INCRBY", 2, None),
        ("SET", 5) if has_option(&words, &["EX"]) => ("INCRBY", 2, Some(("EXPIRE", words.pop()?))),
        ("SET", 5) if has_option(&words, &["PX"]) => ("INCRBY", 2, Some(("PEXPIRE", words.pop()?))),
        ("SETEX", 4) => ("INCRBY", 2, Some(("EXPIRE", words.remove(2)))),
        ("HSET", 4) => ("HINCRBY", 3, None),
        _ => return None,
    };
    words.truncate(value + 1);
    // A sum that has a name is what the reply gives.
    let named = |sum: usize| {
        let assigned = sites[sum]
            .step
            .get("set")?
            .as_table()
            .filter(|own| own.len() == 1)?;
        let (name, expression) = assigned.iter().next()?;
        let is_plain =
            words[value] == format!("{{{name}}}") && !sites[sum].has("if") && !site.has("if");
        (is_plain && users(routine, sum).first() == Some(&write))
            .then(|| (sum, name.clone(), plain(expression)))
    };
    let (users, mut into) = (users(routine, read), None);
    words[value] = match users.first().and_then(|first| named(*first)) {
        Some((sum, name, expression)) => {
            edits.add(&sites[sum].place, Edit::Remove);
            into = Some(name);
            amount(&expression, old)?
        }
        None => amount(&words[value], old)?,
    };
    if users.len() == 1 && !site.has("if") {
        edits.add(&sites[read].place, Edit::Remove);
    }
    words[0] = command.to_owned();
    if command == "INCRBY" && words[value] == "1" {
        words = vec!["INCR".to_owned(), words[1].clone()];
    }
    let what = format!("change {} with {}", words[1], words[0]);
    let Some((expire, time)) = expiry else {
        edits.add(&site.place, Edit::Set("redis", word_list(&words)));
        if let Some(name) = into {
            edits.add(&site.place, Edit::Set("into", quoted(&name)));
        }
        return Some((what, edits));
    };
    // As two commands, a crash between them would leave a key that never expires.
    let (by, args) = (
        if words.len() > 2 { ", ARGV[2]" } else { "" },
        [&[time], &words[2..]].concat(),
    );
    let script = format!(
        "local count = redis.call('{}', KEYS[1]{by}); redis.call('{expire}', KEYS[1], ARGV[1]); return count",
        words[0]
    );
    let keys = [("into", into.as_deref()), ("if", site.text("if"))].into_iter();
    let keys = keys.filter_map(|(key, text)| Some(format!(", {key} = {}", quoted(text?))));
    let step = format!(
        "{{ lua = {}, keys = {}, args = {}{} }}",
        quoted(&script),
        word_list(&words[1..2]),
        word_list(&args),
        String::from_iter(keys)
    );
    edits.add(&site.place, Edit::Before(vec![step]));
    edits.add(&site.place, Edit::Remove);
    let what = format!("{what}, in one script with its {expire}");
    Some((what, edits.described_by("increment-and-expire")))
}

pub(super) fn increment(flow: &Flow<'_>) -> Proposals {
    let proposal = |(routine, read, write)| incremented(routine, read, write);
    pairs(flow).filter_map(proposal).collect()
}

/// ZADD can itself keep the higher of two scores, or the lower.
pub(super) fn best_score(flow: &Flow<'_>) -> Proposals {
    let proposal = |(routine, read, write): (&Routine, usize, usize)| {
        let (asked, site) = (&routine.sites[read], &routine.sites[write]);
        let (old, mut words) = (asked.text("into")?.to_lowercase(), site.words());
        let is_the_pair =
            asked.command() == "ZSCORE" && site.command() == "ZADD" && words.len() == 4;
        let new = variables_in(words.get(2).filter(|_| is_the_pair)?).pop()?;
        let replaces = |before: i64, after: i64| {
            let value = |name: &str| {
                let own = [(&old, before), (&new, after)]
                    .into_iter()
                    .find(|own| own.0 == name);
                Some(own?.1.into())
            };
            gates::let_through(routine, (read, write), &value)
        };
        let option = match (replaces(1, 2)?, replaces(2, 1)?) {
            (true, false) => "GT",
            (false, true) => "LT",
            _ => return None,
        };
        words.insert(2, option.to_owned());
        let mut edits = Edits::default().with(&site.place, Edit::Set("redis", word_list(&words)));
        if users(routine, read) == [write] {
            edits.add(&site.place, Edit::Unset("if"));
            edits.add(&asked.place, Edit::Remove);
        }
        Some((
            format!("let ZADD {option} compare the scores in {}", words[1]),
            edits,
        ))
    };
    pairs(flow).filter_map(proposal).collect()
}

/// The check, if a read only asks whether its key is there, and nothing else keeps a request from the write.
fn only_check(routine: &Routine, read: usize, write: usize) -> Option<&Site> {
    let (sites, [check]) = (&routine.sites, &users(routine, read)[..]) else {
        return None;
    };
    let between = || {
        sites[read..=write]
            .iter()
            .enumerate()
            .map(|(nth, site)| (read + nth, site))
    };
    let is_in_the_way = |(nth, site): (usize, &Site)| {
        nth != *check && (site.exit().is_some() || site.has("if")) || routine.feeds(nth, write)
    };
    let passes =
        |reply: Value| gates::let_through(routine, (read, write), &|_| Some(reply.clone()));
    let replies: [Value; 2] = match sites[read].command().as_str() {
        "EXISTS" => [0.into(), 1.into()],
        _ => [Value::Null, "0".into()],
    };
    let is_plain = routine.list_of(read).contains(&write)
        && routine.tests_of(read) == [*check]
        && variables_in(sites[*check].exit()?).len() == 1
        && !between().any(is_in_the_way);
    (is_plain && replies.map(passes) == [Some(true), Some(false)]).then(|| &sites[*check])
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
        // What only the winner may do must come after the claim.
        let acts = |nth: &usize| *nth > read && routine.inside(*nth).any(|(_, own)| own.acts());
        let first = routine
            .list_of(write)
            .into_iter()
            .find(acts)
            .unwrap_or(write);
        let (check, is_a_set) = (routine.checks(read, write).next_back(), command == "SET NX");
        let mut edits = Edits::default();
        edits.advice = (!is_a_set).then_some("claim-by-count");
        if first < write {
            edits.note("claim-first");
        }
        if let Some(check) = only_check(routine, read, write).filter(|_| is_a_set) {
            let key = if check.has("refuse_if") {
                "refuse_if"
            } else {
                "if"
            };
            edits.add(&sites[read].place, Edit::Set("redis", word_list(&words)));
            edits.add(&sites[read].place, Edit::Set("into", quoted(&claimed)));
            edits.add(&check.place, Edit::Set(key, quoted(&tests[1])));
            edits.add(&site.place, Edit::Remove);
            proposals.push((format!("{what}, in place of the read"), edits));
        } else if first < write {
            let step = format!(
                "{{ redis = {}, into = {} }}",
                word_list(&words),
                quoted(&claimed)
            );
            edits.add(&site.place, Edit::Remove);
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
            edits.add(&site.place, Edit::Set("redis", word_list(&words)));
            edits.add(&site.place, Edit::Set("into", quoted(&claimed)));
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
        let Some((last, second)) = routine
            .main()
            .find(is_on_its_key)
            .filter(|own| !own.1.has("into"))
        else {
            continue;
        };
        // A request that a wrong guess ends must leave the key alone.
        let compares = |check: &Site| {
            let used = variables_in(check.exit().unwrap_or_default());
            used.iter().any(|own| !first.destinations().contains(own))
        };
        if first.command() == "GET" && routine.checks(nth, last).any(compares) {
            continue;
        }
        if let Some((words, into, after)) = joined(flow, first, second) {
            let mut edits = Edits::default()
                .with(&first.place, Edit::Set("redis", word_list(&words)))
                .with(&second.place, Edit::Remove);
            if !after.is_empty() {
                edits.add(&first.place, Edit::Set("into", quoted(&into)));
                edits.add(&first.place, Edit::After(after));
            }
            edits.advice = (words[0] == "GETDEL").then_some("get-and-delete");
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
