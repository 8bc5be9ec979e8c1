//! A race file that has been read and checked. `docs/reference/race.md` is the reference.

use std::collections::BTreeMap;
use std::time::Duration;

use locklab_models::nearest::suggest;
use locklab_models::promise::OutcomeKind;
use locklab_models::servers::database::Dialect;
use locklab_models::settings::DATABASE;
use serde_json::Value;

use super::curl;
use super::http::{Body, Http, Response, placeholders};
use super::invariant::Invariant;
use super::syntax::{self, Refusal};
use crate::base::Error;
use crate::design::scenario::syntax::{Scalar, Text};
use crate::design::scenario::{At, Beside, Flaw, parse_toml, setup_text};

const INSTANCES_MAX: usize = 8;
const COUNT_MAX: u32 = 1000;
/// Each is raced against each other.
const DRAWS_MAX: usize = 64;
/// With these in its `env`, a file could choose the code that runs.
#[rustfmt::skip]
const LOADS_CODE: [&str; 12] = [
    "PATH", "LD_", "DYLD_", "BASH_ENV", "NODE_OPTIONS", "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "RUBYOPT",
    "PERL5OPT", "PYTHONSTARTUP", "LOCKLAB_",
];

/// A kind of request.
#[derive(Clone)]
pub(super) struct Kind {
    pub name: String,
    pub count: u32,
    /// The `{n}` of its first request.
    pub first: u32,
    /// Each combination of its `with` values. There is at least one.
    pub draws: Vec<BTreeMap<String, Value>>,
    pub before: Vec<Http>,
    pub http: Http,
    refusals: Vec<Refusal>,
}

#[derive(Clone)]
pub(super) struct RaceFile {
    pub name: String,
    pub text: String,
    /// The name and the text of its `setup_file`.
    pub includes: BTreeMap<String, String>,
    pub setup: Vec<Text>,
    pub redis_setup: Vec<Vec<String>>,
    pub tolerate: Vec<Text>,
    pub ignore: Vec<String>,
    pub database: Dialect,
    pub instances: usize,
    pub ready: Option<String>,
    pub env: BTreeMap<String, String>,
    pub startup: Duration,
    /// The longest that a request may be silent.
    pub timeout: Duration,
    pub kinds: Vec<Kind>,
    pub invariants: Vec<Invariant>,
}

impl Kind {
    pub fn outcome(&self, response: &Response) -> OutcomeKind {
        let has = |text: Option<&String>, parts: &Option<syntax::OneOrMany<String>>| {
            (parts.as_ref()).is_none_or(|parts| {
                parts
                    .all()
                    .iter()
                    .any(|part| text.is_some_and(|own| own.contains(part)))
            })
        };
        let fits = |rule: &Refusal| {
            (rule.status.as_ref())
                .is_none_or(|all| response.status.is_some_and(|own| all.all().contains(&own)))
                && has(Some(&response.body), &rule.contains)
                && has(response.location.as_ref(), &rule.location)
        };
        match response.status {
            None => OutcomeKind::Unknown,
            Some(_) if self.refusals.iter().any(fits) => OutcomeKind::Refused,
            Some(..400) => OutcomeKind::Succeeded,
            Some(400..500) => OutcomeKind::Refused,
            Some(_) => OutcomeKind::Failed,
        }
    }

    /// Whether its calls of `before`, or with `with_its_own` any of its calls, use one of these names.
    pub fn uses(&self, with_its_own: bool, is_meant: impl Fn(&str) -> bool) -> bool {
        let calls = Vec::from_iter(self.before.iter().chain(with_its_own.then_some(&self.http)));
        placeholders(&format!("{calls:?}")).any(is_meant)
    }
}

fn path_of(written: &Text) -> Result<String, Flaw> {
    match written.starts_with('/') {
        true => Ok((**written).clone()),
        false => Err(written.flaw("a path begins with /. locklab knows the host and the port")),
    }
}

fn call_of(written: &At<syntax::Call>) -> Result<Http, Flaw> {
    let texts = |table: &BTreeMap<String, Scalar>| {
        Vec::from_iter(
            table
                .iter()
                .map(|(name, value)| (name.clone(), value.to_string())),
        )
    };
    let bodies = [
        written.json.clone().map(Body::Json),
        written.form.as_ref().map(texts).map(Body::Form),
        written.body.clone().map(Body::Text),
    ];
    let mut bodies = bodies.into_iter().flatten();
    let (body, has_more) = (
        bodies.next(),
        written.method.is_some() || !written.headers.is_empty(),
    );
    let mut call = match (&written.path, &written.http, &written.curl, bodies.next()) {
        (.., Some(_)) => {
            return Err(written.flaw("a call has only one of `json`, `form` and `body`"));
        }
        (Some(path), None, None, _) => Http {
            method: (written.method.as_deref())
                .unwrap_or(if body.is_some() { "POST" } else { "GET" })
                .to_uppercase(),
            path: path_of(path)?,
            headers: texts(&written.headers),
            body,
            keep: BTreeMap::new(),
        },
        (None, Some(inner), None, _) if body.is_none() && !has_more => call_of(inner)?,
        (None, None, Some(line), _) if body.is_none() && !has_more => {
            curl::read(line).map_err(|why| line.flaw(why))?
        }
        _ => {
            return Err(
                written.flaw("a call has a `path` with its other keys, or else `http` or `curl`")
            );
        }
    };
    call.keep.extend(written.keep.clone());
    Ok(call)
}

fn draws_of(request: &syntax::Request) -> Result<Vec<BTreeMap<String, Value>>, Flaw> {
    let mut groups = Vec::from_iter(request.together.iter().map(Vec::from_iter));
    let is_alone = |name: &&Text| {
        !request
            .together
            .iter()
            .flatten()
            .any(|own| **own == ***name)
    };
    groups.extend(request.with.keys().filter(is_alone).map(|name| vec![name]));
    let mut draws = vec![BTreeMap::new()];
    for group in groups.iter().filter(|group| !group.is_empty()) {
        let list = |name: &&Text| {
            let found = request.with.iter().find(|(own, _)| ***own == ***name);
            found
                .map(|(_, list)| list)
                .ok_or_else(|| name.flaw("`with` has no such list"))
        };
        let lists = group.iter().map(list).collect::<Result<Vec<_>, _>>()?;
        let length = lists[0].len();
        if let Some(odd) = lists
            .iter()
            .find(|list| list.is_empty() || list.len() != length)
        {
            return Err(
                odd.flaw("a list has at least one value, and those that go together have as many")
            );
        }
        if draws.len() * length > DRAWS_MAX {
            return Err(lists[0].flaw(format!(
                "a request can have at most {DRAWS_MAX} combinations of values"
            )));
        }
        let extended = |(draw, nth): (&BTreeMap<String, Value>, usize)| {
            let values = group
                .iter()
                .zip(&lists)
                .map(|(name, list)| (name.to_string(), list[nth].clone()));
            draw.clone().into_iter().chain(values).collect()
        };
        draws = draws
            .iter()
            .flat_map(|draw| (0..length).map(move |nth| (draw, nth)))
            .map(extended)
            .collect();
    }
    Ok(draws)
}

fn kind_of(written: &At<syntax::Request>, file: &syntax::File) -> Result<Kind, Flaw> {
    let http = match (&written.http, &written.curl) {
        (Some(call), None) => call_of(call)?,
        (None, Some(line)) => curl::read(line).map_err(|why| line.flaw(why))?,
        _ => return Err(written.name.flaw("a request has one of `http` and `curl`")),
    };
    let rules = file.refused_when.iter().chain(&written.refused_when);
    let kind = Kind {
        name: written.name.to_string(),
        count: written.count.as_deref().copied().unwrap_or(2),
        first: 0,
        draws: draws_of(written)?,
        before: written
            .before
            .iter()
            .map(call_of)
            .collect::<Result<_, _>>()?,
        refusals: rules.flat_map(|rules| rules.all()).cloned().collect(),
        http,
    };
    if kind
        .refusals
        .iter()
        .any(|rule| rule.status.is_none() && rule.contains.is_none() && rule.location.is_none())
    {
        return Err(written
            .name
            .flaw("`refused_when` needs a `status`, a `contains` or a `location`"));
    }
    let mut known = Vec::from_iter(kind.draws[0].keys().map(String::as_str).chain(["n"]));
    for call in kind.before.iter().chain([&kind.http]) {
        // A body of text may be in a language that has braces of its own.
        let body = call
            .body
            .as_ref()
            .filter(|body| !matches!(body, Body::Text(_)));
        let texts = format!("{} {:?} {body:?}", call.path, call.headers);
        let is_known = |name: &&str| {
            known.contains(name) || name.starts_with("cookie.") || name.starts_with("env.")
        };
        if let Some(name) = placeholders(&texts).find(|name| !is_known(name)) {
            let hint = suggest(name, known.iter().copied());
            return Err(written.name.flaw(format!(
                "{} {} uses {{{name}}}, which has no value.{hint}",
                call.method, call.path
            )));
        }
        known.extend(call.keep.keys().map(String::as_str));
    }
    Ok(kind)
}

impl RaceFile {
    /// `given` are the settings of `--set`.
    pub fn read(
        name: &str,
        text: &str,
        beside: Beside<'_>,
        given: &BTreeMap<String, String>,
    ) -> Result<RaceFile, Error> {
        let text = text.trim_start_matches('\u{feff}');
        let mut file =
            RaceFile::checked(name, text, beside).map_err(|flaw| flaw.in_file(name, text))?;
        for (key, value) in given {
            file.set(key, value).map_err(Error::new)?;
        }
        let mut first = 1;
        for kind in &mut file.kinds {
            (kind.first, first) = (first, first + kind.count);
        }
        Ok(file)
    }

    fn checked(name: &str, text: &str, beside: Beside<'_>) -> Result<RaceFile, Flaw> {
        let written: syntax::File = parse_toml(text)?;
        let duration = |given: &Option<Text>, seconds| match given {
            Some(text) => humantime::parse_duration(text).map_err(|why| text.flaw(why)),
            None => Ok(Duration::from_secs(seconds)),
        };
        let application = &written.application;
        let loads_code = |name: &&Text| {
            LOADS_CODE
                .iter()
                .any(|own| name.as_str() == *own || own.ends_with('_') && name.starts_with(own))
        };
        if let Some(name) = application.env.keys().find(loads_code) {
            return Err(name.flaw(
                "a file cannot set this, since it chooses what runs. Set it before the command",
            ));
        }
        let mut file = RaceFile {
            name: name.to_owned(),
            text: text.to_owned(),
            includes: (written.setup_file.iter())
                .map(|name| Ok((name.to_string(), setup_text(name, beside)?)))
                .collect::<Result<_, Flaw>>()?,
            setup: written.setup.clone(),
            redis_setup: (written.redis_setup.iter())
                .map(|words| words.iter().map(Scalar::to_string).collect())
                .collect(),
            tolerate: written.tolerate.clone(),
            ignore: written.ignore.clone(),
            database: Dialect::default(),
            instances: 1,
            ready: application.ready.as_ref().map(path_of).transpose()?,
            env: application
                .env
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            startup: duration(&application.startup, 120)?,
            timeout: duration(&application.timeout, 15)?,
            kinds: Vec::new(),
            invariants: Vec::new(),
        };
        for request in &written.request {
            if file.kinds.iter().any(|kind| kind.name == *request.name) {
                return Err(request.name.flaw("another request has this name"));
            }
            let kind = kind_of(request, &written)?;
            let (key, count) = (format!("count.{}", kind.name), kind.count.to_string());
            file.kinds.push(kind);
            file.set(&key, &count)
                .map_err(|why| request.name.flaw(why))?;
        }
        if file.kinds.is_empty() {
            return Err(Flaw::new(
                0..0,
                "a race file needs a [[request]]. `locklab init --race` writes a starter",
            ));
        }
        for (key, value) in &written.settings {
            file.set(key, &value.to_string())
                .map_err(|why| value.flaw(why))?;
        }
        let kinds = Vec::from_iter(file.kinds.iter().map(|kind| kind.name.as_str()));
        let invariants = written
            .invariant
            .iter()
            .map(|own| Invariant::read(own, &kinds));
        file.invariants = invariants.collect::<Result<_, _>>()?;
        Ok(file)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let number = |range: std::ops::RangeInclusive<u32>| {
            let number = value
                .trim()
                .parse()
                .ok()
                .filter(|number| range.contains(number));
            number.ok_or(format!(
                "{key} is a number from {} to {}",
                range.start(),
                range.end()
            ))
        };
        let kind =
            (self.kinds.iter_mut()).find(|kind| key.strip_prefix("count.") == Some(&kind.name));
        match (key, kind) {
            (_, Some(kind)) => kind.count = number(0..=COUNT_MAX)?,
            ("database", _) => self.database = (DATABASE.parse)(value)?,
            ("instances", _) => self.instances = number(1..=INSTANCES_MAX as u32)? as usize,
            _ => {
                return Err(format!(
                    "a race has no setting {key:?}. It has database, instances and count.NAME"
                ));
            }
        }
        Ok(())
    }

    pub fn error_at(&self, text: &Text, message: impl ToString) -> Error {
        text.flaw(message).in_file(&self.name, &self.text)
    }
}
