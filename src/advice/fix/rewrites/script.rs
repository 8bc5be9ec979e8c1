//! Redis commands and the tests between them, as one Lua script.
//!
//! The script returns the replies, and the flow's own `refuse_if` and `return` steps stay to act on them.

use std::collections::BTreeSet;

use locklab_models::flow::{Store, Variable};

use super::Proposals;
use super::lua::{Holds, Scope, identifier};
use crate::advice::fix::dialect::expression;
use crate::advice::fix::draft::{Edit, Edits, quoted, word_list};
use crate::advice::fix::sites::{Flow, Routine, Site, plain};
use crate::base::text::listed;
use crate::design::scenario::Access;

/// The commands that a script cannot run, or whose meaning it would change.
const BARRED: &str = "MULTI EXEC DISCARD WATCH UNWATCH WAIT PUBLISH EVAL EVALSHA BLPOP BRPOP BLMOVE \
    BRPOPLPUSH BZPOPMIN BZPOPMAX XREAD XREADGROUP";
/// Those whose reply is always a whole number.
const COUNTING: &str = "EXISTS INCR INCRBY DECR DECRBY HINCRBY SETNX HSETNX HSET HDEL HEXISTS HLEN SADD SREM \
    SCARD SISMEMBER ZADD ZREM ZCARD ZCOUNT ZREMRANGEBYSCORE LLEN LPUSH RPUSH LREM DEL TTL PTTL EXPIRE PEXPIRE \
    STRLEN GETBIT SETBIT";
/// Those whose second word is a key too.
const MOVING: &str = "RPOPLPUSH LMOVE SMOVE RENAME RENAMENX COPY";
/// Stands for the script's results until all are known.
const RESULTS: &str = "\0";

fn is_among(list: &str, command: &str) -> bool {
    list.split_whitespace().any(|own| own == command)
}

/// Whether a step would move into the script, and not merely be repeated there.
fn moves(site: &Site) -> bool {
    ["redis", "set", "for_each"].contains(&site.kind.as_str())
}

fn fits(routine: &Routine, step: usize) -> bool {
    let is_shared = |store: &Store| matches!(store, Store::Variable(Variable::Process(_)));
    let is_a_loop = routine.sites[step].kind == "for_each";
    routine
        .inside(step)
        .all(|(_, site)| match site.kind.as_str() {
            "redis" => !is_among(BARRED, &site.command()) && site.destinations().len() < 2,
            "set" => !site.dataflow.sets.iter().any(is_shared),
            "then" | "for_each" => true,
            "refuse_if" | "return" | "throw" | "respond" | "work" => !is_a_loop,
            _ => false,
        })
}

struct Script<'a> {
    routine: &'a Routine,
    scope: Scope,
    /// Those that are set inside a branch, and so are declared at the top.
    early: Vec<String>,
    lines: Vec<String>,
    depth: usize,
    /// Each variable that it sets, with the step that does.
    results: Vec<(String, usize)>,
}

impl Script<'_> {
    fn line(&mut self, text: impl AsRef<str>) {
        self.lines
            .push(format!("{}{}", "  ".repeat(self.depth), text.as_ref()));
    }

    fn assign(&mut self, step: usize, name: &str, holds: Holds, value: &str) {
        let name = name.to_lowercase();
        let is_new = self.scope.locals.insert(name.clone(), holds).is_none();
        if is_new && self.depth > 0 {
            self.early.push(name.clone());
        }
        let keyword = if is_new && self.depth == 0 {
            "local "
        } else {
            ""
        };
        self.line(format!("{keyword}{} = {value}", identifier(&name)));
        self.results.push((name, step));
    }

    fn block(&mut self, opening: String, holder: usize, list: &str) -> Option<()> {
        self.line(opening);
        self.depth += 1;
        let routine = self.routine;
        let held = routine
            .inside(holder)
            .filter(|(_, own)| own.parent == Some(holder) && own.list == list);
        for (nth, _) in held {
            self.step(nth)?;
        }
        self.depth -= 1;
        Some(())
    }

    fn command(&mut self, nth: usize, site: &Site) -> Option<()> {
        let (command, keys) = (
            site.command(),
            1 + usize::from(is_among(MOVING, &site.command())),
        );
        let mut words = vec![format!("'{command}'")];
        for (place, word) in site.words().iter().enumerate().skip(1) {
            words.push(self.scope.word(word, place <= keys || command == "DEL")?);
        }
        let call = format!("redis.call({})", words.join(", "));
        match (site.destinations().pop(), site.text("rows")) {
            (None, None) => self.line(call),
            (None, Some(list)) => self.assign(nth, list, Holds::List, &call),
            (Some(name), None) if is_among(COUNTING, &command) => {
                self.assign(nth, &name, Holds::Number, &call)
            }
            (Some(name), None) if command == "SET" => {
                self.assign(nth, &name, Holds::Text, &format!("{call} and 'OK'"))
            }
            (Some(name), None) if command.contains("RANGE") => {
                self.assign(nth, &name, Holds::Text, &format!("{call}[1] or false"))
            }
            (Some(name), None) => self.assign(nth, &name, Holds::Text, &call),
            (Some(_), Some(_)) => return None,
        }
        Some(())
    }

    fn step(&mut self, nth: usize) -> Option<()> {
        let (routine, site) = (self.routine, &self.routine.sites[nth]);
        if ["respond", "work"].contains(&site.kind.as_str()) {
            return Some(());
        }
        let conditions = [site.text("if"), site.text("refuse_if")]
            .into_iter()
            .flatten();
        let conditions: Vec<_> = conditions
            .filter(|own| !own.eq_ignore_ascii_case("TRUE"))
            .collect();
        let condition = match conditions[..] {
            [] => None,
            [only] => Some(self.scope.condition(only)?),
            _ => Some(
                self.scope
                    .condition(&format!("({})", conditions.join(") AND (")))?,
            ),
        };
        if site.kind == "then" {
            self.block(format!("if {} then", condition?), nth, "then")?;
            if site.has("else") {
                self.block("else".to_owned(), nth, "else")?;
            }
            self.line("end");
            return Some(());
        }
        if !moves(site) {
            match condition {
                Some(condition) => self.line(format!("if {condition} then return{RESULTS} end")),
                None => self.line(format!("return{RESULTS}")),
            }
            return Some(());
        }
        if let Some(condition) = &condition {
            self.line(format!("if {condition} then"));
            self.depth += 1;
        }
        if let Some(list) = site.text("for_each").map(str::to_lowercase) {
            (self.scope.locals.get(&list) == Some(&Holds::List)).then_some(())?;
            self.scope.locals.insert("value".to_owned(), Holds::Text);
            self.block(
                format!("for _, value in ipairs({}) do", identifier(&list)),
                nth,
                "do",
            )?;
            self.line("end");
        } else if let Some(assignments) = routine.sites[nth].step.get("set") {
            for (name, value) in assignments.as_table()? {
                let value = expression(&plain(value))?;
                let is_a_number = self.scope.is_a_number(&value);
                let value = self.scope.value(&value, is_a_number)?;
                self.assign(
                    nth,
                    name,
                    if is_a_number {
                        Holds::Number
                    } else {
                        Holds::Text
                    },
                    &value,
                );
            }
        } else {
            self.command(nth, site)?;
        }
        if condition.is_some() {
            self.depth -= 1;
            self.line("end");
        }
        Some(())
    }

    /// As a step that sets the variables that are `wanted`.
    fn finished(mut self, wanted: &[String]) -> Option<String> {
        let names = Vec::from_iter(wanted.iter().map(|own| identifier(own)));
        let is_a_list = |name: &String| self.scope.locals[name] == Holds::List;
        let (results, destination) = match wanted {
            [] => (String::new(), String::new()),
            [list] if is_a_list(list) => (
                format!(" {}", names[0]),
                format!(", rows = {}", quoted(list)),
            ),
            [only] => (
                format!(" {}", names[0]),
                format!(", into = {}", quoted(only)),
            ),
            _ if wanted.iter().any(is_a_list) => return None,
            _ => (
                format!(" {{{}}}", names.join(", ")),
                format!(", into = {}", word_list(wanted)),
            ),
        };
        // An early return names results that are not set yet, and a nil would end their list.
        for (name, own) in wanted.iter().zip(&names) {
            let declared = self
                .lines
                .iter()
                .position(|line| line.starts_with(&format!("local {own} =")));
            if let Some(at) =
                declared.filter(|at| self.lines[..*at].iter().any(|line| line.contains(RESULTS)))
            {
                self.lines[at] = self.lines[at].replacen("local ", "", 1);
                self.early.push(name.clone());
            }
        }
        let declaration = |name: &String| format!("local {} = false", identifier(name));
        let last = Some(format!("return{RESULTS}")).filter(|_| !wanted.is_empty());
        let lines = self
            .early
            .iter()
            .map(declaration)
            .chain(self.lines)
            .chain(last);
        let source = String::from_iter(
            lines.map(|line| format!("      {}\n", line.replace(RESULTS, &results))),
        );
        let list = |key: &str, words: &[String]| match words {
            [] => String::new(),
            _ => format!(", {key} = {}", word_list(words)),
        };
        let (keys, args) = (
            list("keys", &self.scope.keys),
            list("args", &self.scope.args),
        );
        Some(format!(
            "{{ lua = '''\n{source}    '''{keys}{args}{destination} }}"
        ))
    }
}

/// Puts one script in the place of the commands among these steps of one list. Returns their names.
fn scripted(routine: &Routine, steps: &[usize], edits: &mut Edits) -> Option<Vec<String>> {
    let sites = &routine.sites;
    let calls = |step: &usize| routine.inside(*step).any(|(_, site)| site.calls_redis());
    let steps = &steps[steps.iter().position(calls)?..=steps.iter().rposition(calls)?];
    let all = || steps.iter().flat_map(|step| routine.inside(*step));
    let commands: Vec<_> = all()
        .map(|(_, site)| site)
        .filter(|site| site.calls_redis())
        .collect();
    if commands.len() < 2
        || commands
            .iter()
            .all(|site| site.access == Access::ReadsRedis)
    {
        return None;
    }
    let mut script = Script {
        routine,
        scope: Scope::default(),
        early: Vec::new(),
        lines: Vec::new(),
        depth: 0,
        results: Vec::new(),
    };
    steps.iter().try_for_each(|step| script.step(*step))?;
    let is_emptied = |step: usize| {
        routine
            .inside(step)
            .all(|(_, own)| moves(own) || own.kind == "then")
    };
    let gone: BTreeSet<_> = all()
        .map(|(nth, _)| nth)
        .filter(|nth| is_emptied(*nth))
        .collect();
    let mut wanted = Vec::new();
    for (name, setter) in &script.results {
        let mut later = routine
            .all()
            .skip(setter + 1)
            .filter(|(nth, _)| !gone.contains(nth));
        if later.any(|(_, site)| site.takes_from(&sites[*setter])) && !wanted.contains(name) {
            wanted.push(name.clone());
        }
    }
    edits.add(
        &sites[steps[0]].place,
        Edit::Before(vec![script.finished(&wanted)?]),
    );
    for nth in gone
        .iter()
        .filter(|nth| sites[**nth].parent.is_none_or(|own| !gone.contains(&own)))
    {
        edits.add(&sites[*nth].place, Edit::Remove);
    }
    let mut names: Vec<_> = commands.iter().map(|site| site.command()).collect();
    names.dedup();
    Some(names)
}

/// The steps of a list that fit, if need be without those between them that they do not depend on.
fn runs(routine: &Routine, list: &[usize], skips_others: bool) -> Vec<Vec<usize>> {
    let (mut runs, mut skipped) = (vec![Vec::<usize>::new()], Vec::<&Site>::new());
    for step in list.iter().copied() {
        let depends = routine
            .inside(step)
            .any(|(_, site)| skipped.iter().any(|own| site.takes_from(own)));
        let has_begun = runs
            .last()
            .is_some_and(|run: &Vec<_>| run.iter().any(|own| routine.sites[*own].calls_redis()));
        if fits(routine, step) && !depends {
            runs.last_mut().into_iter().for_each(|run| run.push(step));
        } else if skips_others && has_begun && !fits(routine, step) {
            skipped.extend(routine.inside(step).map(|(_, site)| site));
        } else {
            runs.push(Vec::from_iter(fits(routine, step).then_some(step)));
            skipped.clear();
        }
    }
    runs
}

pub(super) fn in_one_script(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for skips_others in [false, true] {
        let (mut together, mut all) = (Edits::default(), Vec::new());
        for routine in &flow.routines {
            let mut done = Vec::new();
            for (first, _) in routine.all().filter(|(_, site)| site.place.nth == 0) {
                for run in runs(routine, &routine.list_of(first), skips_others) {
                    let mut edits = Edits::default();
                    let Some(names) = scripted(routine, &run, &mut edits) else {
                        continue;
                    };
                    let what = listed(names);
                    if !routine.ancestors(first).any(|own| done.contains(&own)) {
                        scripted(routine, &run, &mut together);
                        all.push(what.clone());
                        done.extend(run);
                    }
                    proposals.push((format!("run {what} as one Lua script"), edits));
                }
            }
        }
        proposals.push((
            format!("run {} each as one Lua script", all.join(", and ")),
            together,
        ));
    }
    proposals
}
